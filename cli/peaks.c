#include "peaks.h"
#include "arrays/message.h"
#include "inputs.h"
#include "support/console.h"
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PEAKS_HEADING "sprat peaks 1"
enum { PEAK_COUNT = sizeof(Peaks) / sizeof(double) };

/* ---- Models of one node ---- */

/* y = op(x), or op(x, w). A size of 0 leaves out w. */
typedef struct {
    const char *op;
    sprat_dtype dtype;
    int64_t x[2], w[2];
} Probe;

/* The numbers are those of the fields in onnx.proto. */
static void write_port(const Message *graph, int field, const char *name, sprat_dtype dtype, const int64_t *dims) {
    Message port, type, tensor, shape, dim;
    wire_write_string(message_begin(&port), 1, name);
    message_begin(&type);
    wire_write_number(message_begin(&tensor), 1, dtype);
    if (dims) {
        message_begin(&shape);
        for (int axis = 0; axis < 2; axis++) {
            wire_write_number(message_begin(&dim), 1, (uint64_t)dims[axis]);
            message_end(&dim, shape.stream, 1);
        }
        message_end(&shape, tensor.stream, 2);
    }
    message_end(&tensor, type.stream, 1);
    message_end(&type, port.stream, 2);
    message_end(&port, graph->stream, field);
}

static void write_weights(const Message *graph, const Probe *probe) {
    Message tensor;
    FILE *stream = message_begin(&tensor);
    for (int axis = 0; axis < 2; axis++) wire_write_number(stream, 1, (uint64_t)probe->w[axis]);
    wire_write_number(stream, 2, probe->dtype);
    wire_write_string(stream, 8, "w");
    uint64_t size = (uint64_t)(probe->w[0] * probe->w[1]) * sprat_dtype_size(probe->dtype);
    wire_begin_bytes(stream, 9, size);
    for (uint64_t i = 0; i < size; i++) fputc_unlocked(i % 2 ? 0x3c : (int)(i % 251), stream); /* small in any float */
    message_end(&tensor, graph->stream, 5);
}

static Span write_model(Pool *pool, const Probe *probe) {
    Message model, opset, graph, node;
    wire_write_number(message_begin(&model), 1, 8);
    wire_write_number(message_begin(&opset), 2, 17);
    message_end(&opset, model.stream, 8);
    message_begin(&graph);
    wire_write_string(message_begin(&node), 1, "x");
    if (probe->w[0]) wire_write_string(node.stream, 1, "w");
    wire_write_string(node.stream, 2, "y");
    wire_write_string(node.stream, 4, probe->op);
    message_end(&node, graph.stream, 1);
    if (probe->w[0]) write_weights(&graph, probe);
    write_port(&graph, 11, "x", probe->dtype, probe->x);
    write_port(&graph, 12, "y", probe->dtype, NULL);
    message_end(&graph, model.stream, 7);
    fclose(model.stream);
    pool_own(pool, free, model.data);
    return (Span){(const uint8_t *)model.data, model.size};
}

/* ---- Measuring ---- */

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
    Span file = write_model(pool, probe);
    Runner runner = {0};
    if (sprat_model_open_memory(file.data, file.size, bench->options, &runner.model, err)) return false;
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
           time_steps(pool, runner.session, (Schedule){.seconds = 0.2}, timing, err);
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
        step = measure(bench, (Probe){"MatMul", dtype, {n, n}, {n, n}}, ON_DEVICE);
        best = fmax(best, 2e-3 * (double)(n * n * n) / step);
    }
    return best;
}

static void measure_all(Bench *bench, bool is_cpu, Peaks *peaks) {
    Probe large = {"Relu", SPRAT_FLOAT32, {8192, 4096}, {0}};
    double kilobytes = 4e-3 * (double)(large.x[0] * large.x[1]), in_place = measure(bench, large, ON_DEVICE);
    peaks->launch_us = measure(bench, (Probe){"Relu", SPRAT_FLOAT32, {1, 1}, {0}}, ON_HOST);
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

void peaks_write_json(Json *json, const Peaks *peaks) {
    json_open(json, "peaks", '{');
    json_number(json, "launch_us", peaks->launch_us);
    json_number(json, "to_device_gbs", peaks->to_device_gbs > 0 ? peaks->to_device_gbs : NAN);
    json_number(json, "from_device_gbs", peaks->from_device_gbs > 0 ? peaks->from_device_gbs : NAN);
    json_number(json, "memory_gbs", peaks->memory_gbs);
    json_number(json, "float32_gflops", peaks->float32_gflops);
    json_number(json, "float16_gflops", peaks->float16_gflops);
    json_close(json, '}');
}
