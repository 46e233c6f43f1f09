#include "peaks.h"
#include "base/file.h"
#include "inputs.h"
#include "sprat/tensor.h"
#include "support/console.h"
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PEAKS_HEADING "sprat peaks 1"

/* ---- Measuring ---- */

/* y = relu(x), or else x times square weights. */
typedef struct {
    bool multiplies;
    sprat_dtype dtype;
    int64_t rows, columns;
} Probe;

static void free_graph(void *graph) { sprat_graph_free(graph); }

static sprat_model *compile_probe(Job *job, const Probe *probe, const sprat_options *options) {
    sprat_graph *graph = sprat_graph_create();
    job_defer(job, free_graph, graph);
    sprat_value *x = sprat_input(graph, "x", probe->dtype, SPRAT_INTS(probe->rows, probe->columns));
    sprat_tensor w = {probe->dtype, 2, {probe->columns, probe->multiplies ? probe->columns : 0}};
    tensor_allocate(job, &w);
    for (size_t i = 0, size = sprat_tensor_bytes(&w); i < size; i++)
        ((uint8_t *)w.data)[i] = i % 2 ? 0x3c : i % 251; /* small in any float */
    sprat_output(graph, "y", probe->multiplies ? sprat_matmul(x, sprat_constant(graph, &w)) : sprat_relu(x));
    sprat_model *model;
    MUST(job, sprat_graph_compile, graph, options, &model);
    return own_model(job, model);
}

typedef enum { ON_HOST = 0, INPUT_ON_DEVICE = 1, OUTPUT_ON_DEVICE = 2, ON_DEVICE = 3 } Placement;

typedef struct {
    Job *job;
    Arguments *arguments;
    const char *device;
    char target[64];
    Peaks *peaks;
    Probe probe; /* the one that is running */
    Placement placement;
    double microseconds;
} Bench;

static void run_probe(Job *job, void *context) {
    Bench *bench = context;
    const sprat_options *options = make_options(job, bench->arguments, bench->device);
    Runner runner = {.model = compile_probe(job, &bench->probe, options)};
    runner.session = start_session(job, runner.model, options);
    inputs_give(job, &runner, inputs_invent(job, bench->arguments, &runner));
    sprat_tensor input, output = {.memory = bench->placement & OUTPUT_ON_DEVICE ? SPRAT_DEVICE : SPRAT_HOST};
    MUST(job, sprat_session_run, runner.session);
    MUST(job, sprat_session_input, runner.session, 0, bench->placement & INPUT_ON_DEVICE ? SPRAT_DEVICE : SPRAT_HOST,
         &input);
    MUST(job, sprat_session_bind_output, runner.session, 0, &output);
    bench->microseconds = time_steps(job, &runner, (Schedule){.seconds = 0.2}).p50;
    snprintf(bench->target, sizeof bench->target, "%s", sprat_model_target(runner.model));
}

/* The median step in microseconds. */
static double measure(Bench *bench, Probe probe, Placement placement) {
    bench->probe = probe, bench->placement = placement;
    MUST(bench->job, attempt, run_probe, bench);
    return bench->microseconds;
}

/* Doubles the matrices until a step is long enough that the launch does not count. */
static double measure_gflops(Bench *bench, sprat_dtype dtype) {
    double best = 0, step = 0;
    for (int64_t n = 512; n <= 4096 && step < 2000; n *= 2) {
        step = measure(bench, (Probe){true, dtype, n, n}, ON_DEVICE);
        best = fmax(best, 2e-3 * (double)(n * n * n) / step);
    }
    return best;
}

static void measure_all(Job *job, void *context) {
    Bench *bench = context;
    Peaks *peaks = bench->peaks;
    bool is_cpu = strcmp(bench->device, "cpu") == 0;
    bench->job = job;
    Probe large = {false, SPRAT_FLOAT32, 8192, 4096};
    double kilobytes = 4e-3 * (double)(large.rows * large.columns), in_place = measure(bench, large, ON_DEVICE);
    peaks->launch_us = measure(bench, (Probe){false, SPRAT_FLOAT32, 1, 1}, ON_HOST);
    peaks->memory_gbs = 2 * kilobytes / in_place;

    /* A copy takes what a step takes beyond its kernel. */
    peaks->to_device_gbs = is_cpu ? 0 : kilobytes / fmax(measure(bench, large, OUTPUT_ON_DEVICE) - in_place, 0);
    peaks->from_device_gbs = is_cpu ? 0 : kilobytes / fmax(measure(bench, large, INPUT_ON_DEVICE) - in_place, 0);
    peaks->float32_gflops = measure_gflops(bench, SPRAT_FLOAT32);
    peaks->float16_gflops = measure_gflops(bench, SPRAT_FLOAT16);
}

/* ---- Keeping ---- */

static const char *peaks_path(Job *job, const Arguments *arguments, const char *device) {
    int threads = strcmp(device, "cpu") == 0 ? (int)flag_number(arguments, FLAG_THREADS, 0) : 0;
    return cache_path(job, job_format(job, "peaks/%s-%d.txt", device, threads));
}

static void keep(Job *job, void *context) {
    const Bench *bench = context;
    const Peaks *p = bench->peaks;
    write_text(job, peaks_path(job, bench->arguments, bench->device),
               job_format(job, PEAKS_HEADING " %s\n%g\n%g\n%g\n%g\n%g\n%g\n", bench->target, p->launch_us,
                          p->to_device_gbs, p->from_device_gbs, p->memory_gbs, p->float32_gflops, p->float16_gflops));
}

bool peaks_measure(Arguments *arguments, const char *device, Peaks *peaks) {
    Bench bench = {.arguments = arguments, .device = device, .peaks = peaks};
    sprat_error err;
    if (attempt(measure_all, &bench, &err)) return notice("measuring %s: %s", device, err.message), false;
    if (attempt(keep, &bench, &err)) notice("%s", err.message);
    return true;
}

bool peaks_recall(Job *job, const Arguments *arguments, const sprat_model *model, Peaks *peaks) {
    char *text =
        default_cache_folder(job) ? read_text(job, peaks_path(job, arguments, sprat_model_device(model))) : NULL;
    const char *heading = job_format(job, PEAKS_HEADING " %s\n", sprat_model_target(model));
    if (!text || strncmp(text, heading, strlen(heading)) != 0) return false;
    text += strlen(heading);
    double *figures[] = {&peaks->launch_us,  &peaks->to_device_gbs,  &peaks->from_device_gbs,
                         &peaks->memory_gbs, &peaks->float32_gflops, &peaks->float16_gflops};
    for (int i = 0; i < COUNT(figures); i++) *figures[i] = strtod(text, &text);
    return peaks->memory_gbs > 0 && peaks->float32_gflops > 0 && peaks->float16_gflops > 0;
}

json_t *json_peaks(const Peaks *peaks) {
    return json_pack("{so so so so so so}", "launch_us", json_figure(peaks->launch_us), "to_device_gbs",
                     json_figure(peaks->to_device_gbs > 0 ? peaks->to_device_gbs : NAN), "from_device_gbs",
                     json_figure(peaks->from_device_gbs > 0 ? peaks->from_device_gbs : NAN), "memory_gbs",
                     json_figure(peaks->memory_gbs), "float32_gflops", json_figure(peaks->float32_gflops),
                     "float16_gflops", json_figure(peaks->float16_gflops));
}
