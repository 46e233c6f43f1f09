#include "arrays/array.h"
#include "commands/commands.h"
#include "inputs.h"
#include "profile/sources.h"
#include "support/console.h"
#include "support/temporary.h"
#include "timing.h"

#include <math.h>

enum { FEWEST_REPEATS = 3, MOST_REPEATS = 200, PROFILE_MICROSECONDS = 500000 };

/* Far apart is by a quarter, and by more than starting a step can explain. */
static const char *compare_with_step(Pool *pool, const Report *report) {
    enum { LAUNCH_MICROSECONDS = 20 };
    double sum = report->total_us, step = report->step_us;
    if (fabs(sum - step) < fmax(fmin(sum, step) / 4, LAUNCH_MICROSECONDS)) return NULL;
    return pool_format(pool, "the kernels add up to %s, but a step takes %s: %s", time_text(sum).text,
                       time_text(step).text,
                       sum > step ? "they overlap in a step, or the machine is busy"
                                  : "the rest is copies and waits, or the machine is busy");
}

static bool time_kernels(Pool *pool, const Arguments *arguments, Report *report, sprat_error *err) {
    sprat_session *session = report->runner.session;
    sprat_tensor *states;
    if (sprat_session_prepare(session, err) || !states_note(pool, &report->runner, &states, err)) return false;
    progress_clear();
    double start = now_microseconds();
    if (sprat_session_run(session, err)) return false;
    double repeats = fmin(fmax(PROFILE_MICROSECONDS / (now_microseconds() - start), FEWEST_REPEATS), MOST_REPEATS);
    Schedule schedule = {.steps = (int)flag_number(arguments, FLAG_STEPS, repeats)};
    Timing timing;
    if (!states_restore(&report->runner, states, err) || !time_steps(pool, &report->runner, schedule, &timing, err) ||
        sprat_session_profile(session, schedule.steps, err))
        return false;
    report->step_us = timing.p50;
    report->plan = sprat_session_plan(session);
    for (const sprat_kernel *kernel; (kernel = sprat_session_kernel(session, report->kernel_count));
         report->kernel_count++)
        report->total_us += kernel->microseconds;
    report->warning = compare_with_step(pool, report);
    return report->plan || FAIL(err, SPRAT_UNSUPPORTED, "the evaluator has no kernels to profile");
}

static bool computes_in_halves(const Arguments *arguments, const sprat_model *model) {
    bool has_halves = flag_value(arguments, FLAG_FP16);
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(model, i)); i++)
        has_halves |= type_is_float(port->dtype) && type_bits(port->dtype) == 16;
    for (int i = 0; (port = sprat_model_output(model, i)); i++)
        has_halves |= type_is_float(port->dtype) && type_bits(port->dtype) == 16;
    return has_halves;
}

static bool write_file(Pool *pool, const char *path, void (*write)(FILE *, const Report *), const Report *report,
                       sprat_error *err) {
    if (!path) return true;
    Draft *draft = pool_draft(pool);
    if (!draft_open(draft, path, err)) return false;
    write(draft->stream, report);
    return draft_publish(draft, err);
}

bool command_profile(Pool *pool, Arguments *arguments, sprat_error *err) {
    const char *page = flag_value(arguments, FLAG_HTML), *dump = flag_value(arguments, FLAG_DUMP);
    sprat_options *options;
    if (!make_options(pool, arguments, NULL, &options, err)) return false;
    if (page && !dump && (dump = temporary_folder()) && sprat_options_set(options, "dump", dump, err)) return false;

    Report report = {.name = arguments->operands[0]};
    if (!open_runner(pool, report.name, flag_value(arguments, FLAG_INPUT_DIR), options, &report.runner, err) ||
        !inputs_give_from_flags(pool, arguments, &report.runner, true, err) ||
        !time_kernels(pool, arguments, &report, err))
        return false;
    if (flag_value(arguments, FLAG_DUMP) && !is_folder(dump))
        notice("nothing was dumped: only an ONNX file has IR and source");
    Peaks peaks;
    if (peaks_recall(pool, arguments, report.runner.model, &peaks)) {
        report.peaks = &peaks;
        report.peak_gflops =
            computes_in_halves(arguments, report.runner.model) ? peaks.float16_gflops : peaks.float32_gflops;
    }

    (flag_value(arguments, FLAG_JSON) ? report_write_json : report_write_table)(stdout, &report);
    if (report.warning) notice("%s", report.warning);
    if (page && dump) find_sources(pool, dump, &report);
    return write_file(pool, flag_value(arguments, FLAG_TRACE_FILE), report_write_trace, &report, err) &&
           write_file(pool, page, report_write_html, &report, err);
}
