#include "peaks.h"
#include "inputs.h"
#include "sprat/tensor.h"
#include "support/console.h"
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PEAKS_HEADING "sprat peaks 1"
enum { PEAK_COUNT = sizeof(Peaks) / sizeof(double) };

/* ---- Measuring ---- */

/* y = relu(x), or else x times square weights. */
typedef struct {
    bool multiplies;
    sprat_dtype dtype;
    int64_t rows, columns;
} Probe;

static bool compile_probe(Pool *pool, const Probe *probe, const sprat_options *options, sprat_model **model,
                          sprat_error *err) {
    sprat_graph *graph = sprat_graph_create();
    sprat_value *x = sprat_input(graph, "x", probe->dtype, SPRAT_INTS(probe->rows, probe->columns));
    sprat_tensor w = {probe->dtype, 2, {probe->columns, probe->multiplies ? probe->columns : 0}};
    tensor_allocate(pool, &w);
    for (size_t i = 0, size = sprat_tensor_bytes(&w); i < size; i++)
        ((uint8_t *)w.data)[i] = i % 2 ? 0x3c : i % 251; /* small in any float */
    sprat_output(graph, "y", probe->multiplies ? sprat_matmul(x, sprat_constant(graph, &w)) : sprat_relu(x));
    sprat_status status = sprat_graph_compile(graph, options, model, err);
    sprat_graph_free(graph);
    return status == SPRAT_OK;
}

typedef enum { ON_HOST = 0, INPUT_ON_DEVICE = 1, OUTPUT_ON_DEVICE = 2, ON_DEVICE = 3 } Placement;

typedef struct {
    const Arguments *arguments;
    const sprat_options *options;
    sprat_error *err;
    char target[64];
    bool failed;
} Bench;

static bool run_probe(Pool *pool, Bench *bench, const Probe *probe, Placement placement, Timing *timing) {
    sprat_error *err = bench->err;
    Runner runner = {0};
    if (!compile_probe(pool, probe, bench->options, &runner.model, err)) return false;
    own_model(pool, runner.model);
    snprintf(bench->target, sizeof bench->target, "%s", sprat_model_target(runner.model));
    if (!start_session(pool, bench->options, &runner, err) ||
        !inputs_give_from_flags(pool, bench->arguments, &runner, true, err))
        return false;
    sprat_tensor input, output = {.memory = placement & OUTPUT_ON_DEVICE ? SPRAT_DEVICE : SPRAT_HOST};
    return !sprat_session_run(runner.session, err) &&
           !sprat_session_input(runner.session, 0, placement & INPUT_ON_DEVICE ? SPRAT_DEVICE : SPRAT_HOST, &input,
                                err) &&
           !sprat_session_bind_output(runner.session, 0, &output, err) &&
           time_steps(pool, &runner, (Schedule){.seconds = 0.2}, timing, err);
}

/* The median step in microseconds, or NaN once any probe has failed. */
static double measure(Bench *bench, Probe probe, Placement placement) {
    Pool pool = {0};
    Timing timing;
    bench->failed = bench->failed || !run_probe(&pool, bench, &probe, placement, &timing);
    pool_clear(&pool);
    return bench->failed ? NAN : timing.p50;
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

static void measure_all(Bench *bench, bool is_cpu, Peaks *peaks) {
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

static bool peaks_path(Pool *pool, const Arguments *arguments, const char *device, char path[PATH_MAX],
                       sprat_error *err) {
    int threads = strcmp(device, "cpu") == 0 ? (int)flag_number(arguments, FLAG_THREADS, 0) : 0;
    return cache_path(pool_format(pool, "peaks/%s-%d.txt", device, threads), path, err);
}

static bool keep(Pool *pool, const Bench *bench, const char *device, const Peaks *peaks, sprat_error *err) {
    char path[PATH_MAX];
    Draft *draft = pool_draft(pool);
    if (!peaks_path(pool, bench->arguments, device, path, err) || !make_parents(path, err) ||
        !draft_open(draft, path, err))
        return false;
    double figures[PEAK_COUNT];
    memcpy(figures, peaks, sizeof figures);
    fprintf(draft->stream, PEAKS_HEADING " %s\n", bench->target);
    for (int i = 0; i < PEAK_COUNT; i++) fprintf(draft->stream, "%g\n", figures[i]);
    return draft_publish(draft, err);
}

bool peaks_measure(Arguments *arguments, const char *device, Peaks *peaks, sprat_error *err) {
    Pool pool = {0};
    sprat_options *options;
    bool ok = make_options(&pool, arguments, device, &options, err);
    Bench bench = {.arguments = arguments, .options = options, .err = err, .failed = !ok};
    measure_all(&bench, strcmp(device, "cpu") == 0, peaks);
    progress_clear();
    if (!bench.failed && !keep(&pool, &bench, device, peaks, err)) notice("%s", err->message);
    pool_clear(&pool);
    return !bench.failed || FAIL_IN(err, "measuring %s", device);
}

bool peaks_recall(Pool *pool, const Arguments *arguments, const sprat_model *model, Peaks *peaks) {
    char path[PATH_MAX];
    sprat_error ignored;
    if (!peaks_path(pool, arguments, sprat_model_device(model), path, &ignored)) return false;
    char *text = pool_read_text(pool, path);
    const char *heading = pool_format(pool, PEAKS_HEADING " %s\n", sprat_model_target(model));
    if (!text || strncmp(text, heading, strlen(heading)) != 0) return false;
    text += strlen(heading);
    double figures[PEAK_COUNT];
    for (int i = 0; i < PEAK_COUNT; i++) figures[i] = strtod(text, &text);
    memcpy(peaks, figures, sizeof figures);
    return peaks->memory_gbs > 0 && peaks->float32_gflops > 0 && peaks->float16_gflops > 0;
}

json_t *json_peaks(const Peaks *peaks) {
    return json_pack("{so so so so so so}", "launch_us", json_figure(peaks->launch_us), "to_device_gbs",
                     json_figure(peaks->to_device_gbs > 0 ? peaks->to_device_gbs : NAN), "from_device_gbs",
                     json_figure(peaks->from_device_gbs > 0 ? peaks->from_device_gbs : NAN), "memory_gbs",
                     json_figure(peaks->memory_gbs), "float32_gflops", json_figure(peaks->float32_gflops),
                     "float16_gflops", json_figure(peaks->float16_gflops));
}
