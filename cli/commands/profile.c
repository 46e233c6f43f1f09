#include "profile/profile.h"
#include "commands/commands.h"
#include "inputs.h"
#include "peaks.h"
#include "support/console.h"
#include "support/temporary.h"
#include "timing.h"

#include <math.h>
#include <string.h>

enum { FEWEST_REPEATS = 3, MOST_REPEATS = 200, PROFILE_MICROSECONDS = 500000 };

/* Far apart is by a quarter, and by more than starting a step can explain. */
static const char *compare_with_step(Job *job, double sum, double step) {
    enum { LAUNCH_MICROSECONDS = 20 };
    if (fabs(sum - step) < fmax(fmin(sum, step) / 4, LAUNCH_MICROSECONDS)) return NULL;
    return job_format(job, "the kernels add up to %s, but a step takes %s: %s", time_text(sum).text,
                      time_text(step).text,
                      sum > step ? "they overlap in a step, or the machine is busy"
                                 : "the rest is copies and waits, or the machine is busy");
}

/* Returns the median of whole steps. */
static double time_kernels(Job *job, const Arguments *arguments, const Runner *runner) {
    MUST(job, sprat_session_prepare, runner->session);
    const sprat_tensor *states = states_note(job, runner);
    progress_clear();
    double start = now_microseconds();
    MUST(job, sprat_session_run, runner->session);
    double repeats = fmin(fmax(PROFILE_MICROSECONDS / (now_microseconds() - start), FEWEST_REPEATS), MOST_REPEATS);
    Schedule schedule = {.steps = (int)flag_number(arguments, FLAG_STEPS, repeats)};
    states_restore(job, runner, states);
    double step = time_steps(job, runner, schedule).p50;
    MUST(job, sprat_session_profile, runner->session, schedule.steps);
    return step;
}

static bool computes_in_halves(const Arguments *arguments, const sprat_model *model) {
    bool has_halves = flag_value(arguments, FLAG_FP16);
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(model, i)); i++) has_halves |= type_is_half(port->dtype);
    for (int i = 0; (port = sprat_model_output(model, i)); i++) has_halves |= type_is_half(port->dtype);
    return has_halves;
}

static json_t *json_triple(const uint32_t values[3]) {
    return json_pack("[III]", (json_int_t)values[0], (json_int_t)values[1], (json_int_t)values[2]);
}

/* Its "roofline" is the share that it reaches of the nearer of the device's two limits, if those are known. */
static json_t *json_kernel(Job *job, const sprat_kernel *kernel, double peak_gflops, double peak_gbs) {
    json_t *nodes = json_array(), *scratch = json_array();
    for (char *rest = job_format(job, "%s", kernel->origins), *origin; (origin = strsep(&rest, "\n"));)
        if (*origin) json_array_append_new(nodes, json_text(origin));
    for (const sprat_span *span = kernel->scratch; span && span < kernel->scratch + kernel->scratch_count; span++)
        json_array_append_new(scratch,
                              json_pack("{sI sI}", "offset", (json_int_t)span->offset, "size", (json_int_t)span->size));
    double time = kernel->microseconds, nanoseconds = time > 0 ? 1e3 * time : INFINITY;
    double gflops = (double)kernel->flops / nanoseconds, gbs = (double)kernel->bytes / nanoseconds;
    return json_pack("{so so sf sI sI sf sf so* so so so so}", "name", json_text(kernel->name), "summary",
                     json_text(kernel->summary), "time_us", time, "flops", (json_int_t)kernel->flops, "bytes",
                     (json_int_t)kernel->bytes, "gflops", gflops, "gbs", gbs, "roofline",
                     peak_gflops > 0 ? json_figure(fmax(gflops / peak_gflops, gbs / peak_gbs)) : NULL, "grid",
                     json_triple(kernel->grid), "block", json_triple(kernel->block), "nodes", nodes, "scratch",
                     scratch);
}

static json_t *measure_profile(Job *job, const Arguments *arguments, const Runner *runner) {
    double step = time_kernels(job, arguments, runner), total = 0, gflops = 0;
    const sprat_plan *plan = sprat_session_plan(runner->session);
    if (!plan) job_fail(job, SPRAT_UNSUPPORTED, "the evaluator has no kernels to profile");
    Peaks peaks = {0};
    if (peaks_recall(job, arguments, runner->model, &peaks))
        gflops = computes_in_halves(arguments, runner->model) ? peaks.float16_gflops : peaks.float32_gflops;
    json_t *kernels = json_array();
    const sprat_kernel *kernel;
    for (int i = 0; (kernel = sprat_session_kernel(runner->session, i)); i++) {
        json_array_append_new(kernels, json_kernel(job, kernel, gflops, peaks.memory_gbs));
        total += kernel->microseconds;
    }
    return json_pack("{so ss ss sf sf ss* sI sI so* so* so so}", "model", json_text(arguments->operands.items[0]),
                     "device", sprat_model_device(runner->model), "target", sprat_model_target(runner->model),
                     "total_us", total, "step_us", step, "warning", compare_with_step(job, total, step), "weight_bytes",
                     (json_int_t)plan->weight_bytes, "scratch_bytes", (json_int_t)plan->scratch_bytes, "peaks",
                     gflops > 0 ? json_peaks(&peaks) : NULL, "peak_gflops", gflops > 0 ? json_figure(gflops) : NULL,
                     "modules", modules_of(kernels), "kernels", kernels);
}

static void write_file(Job *job, const char *path, void (*write)(FILE *, json_t *), json_t *profile) {
    if (!path) return;
    Draft *draft = draft_open(job, path);
    write(draft->stream, profile);
    draft_publish(job, draft);
}

static void free_json(void *json) { json_decref(json); }

void command_profile(Job *job, Arguments *arguments) {
    const char *page = flag_value(arguments, FLAG_HTML), *dump = flag_value(arguments, FLAG_DUMP);
    sprat_options *options = make_options(job, arguments, NULL);
    if (page && !dump && (dump = temporary_folder())) MUST(job, sprat_options_set, options, "dump", dump);

    Runner runner = open_runner(job, arguments->operands.items[0], flag_value(arguments, FLAG_INPUT_DIR), options);
    inputs_give(job, &runner, inputs_invent(job, arguments, &runner));
    json_t *profile = or_exit(measure_profile(job, arguments, &runner));
    job_defer(job, free_json, profile);
    if (flag_value(arguments, FLAG_DUMP) && !is_folder(dump))
        notice("nothing was dumped: only an ONNX file has IR and source");

    if (flag_value(arguments, FLAG_JSON))
        json_print(stdout, json_incref(profile));
    else
        report_write_table(stdout, profile);
    if (text_in(profile, "warning")) notice("%s", text_in(profile, "warning"));
    write_file(job, flag_value(arguments, FLAG_TRACE_FILE), report_write_trace, profile);
    if (page && dump) find_sources(job, dump, json_object_get(profile, "kernels"));
    write_file(job, page, report_write_html, profile);
}
