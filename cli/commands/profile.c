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
static const char *compare_with_step(Job *job, const Report *report) {
    enum { LAUNCH_MICROSECONDS = 20 };
    double sum = report->total_us, step = report->step_us;
    if (fabs(sum - step) < fmax(fmin(sum, step) / 4, LAUNCH_MICROSECONDS)) return NULL;
    return job_format(job, "the kernels add up to %s, but a step takes %s: %s", time_text(sum).text,
                      time_text(step).text,
                      sum > step ? "they overlap in a step, or the machine is busy"
                                 : "the rest is copies and waits, or the machine is busy");
}

static void time_kernels(Job *job, const Arguments *arguments, Report *report) {
    sprat_session *session = report->runner.session;
    MUST(job, sprat_session_prepare, session);
    const sprat_tensor *states = states_note(job, &report->runner);
    progress_clear();
    double start = now_microseconds();
    MUST(job, sprat_session_run, session);
    double repeats = fmin(fmax(PROFILE_MICROSECONDS / (now_microseconds() - start), FEWEST_REPEATS), MOST_REPEATS);
    Schedule schedule = {.steps = (int)flag_number(arguments, FLAG_STEPS, repeats)};
    states_restore(job, &report->runner, states);
    report->step_us = time_steps(job, &report->runner, schedule).p50;
    MUST(job, sprat_session_profile, session, schedule.steps);
    report->plan = sprat_session_plan(session);
    for (const sprat_kernel *kernel; (kernel = sprat_session_kernel(session, report->kernel_count));
         report->kernel_count++)
        report->total_us += kernel->microseconds;
    report->warning = compare_with_step(job, report);
    if (!report->plan) job_fail(job, SPRAT_UNSUPPORTED, "the evaluator has no kernels to profile");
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

static void write_file(Job *job, const char *path, void (*write)(FILE *, const Report *), const Report *report) {
    if (!path) return;
    Draft *draft = draft_open(job, path);
    write(draft->stream, report);
    draft_publish(job, draft);
}

void command_profile(Job *job, Arguments *arguments) {
    const char *page = flag_value(arguments, FLAG_HTML), *dump = flag_value(arguments, FLAG_DUMP);
    sprat_options *options = make_options(job, arguments, NULL);
    if (page && !dump && (dump = temporary_folder())) MUST(job, sprat_options_set, options, "dump", dump);

    Report report = {.name = arguments->operands.items[0]};
    report.runner = open_runner(job, report.name, flag_value(arguments, FLAG_INPUT_DIR), options);
    inputs_give(job, &report.runner, inputs_invent(job, arguments, &report.runner));
    time_kernels(job, arguments, &report);
    if (flag_value(arguments, FLAG_DUMP) && !is_folder(dump))
        notice("nothing was dumped: only an ONNX file has IR and source");
    Peaks peaks;
    if (peaks_recall(job, arguments, report.runner.model, &peaks)) {
        report.peaks = &peaks;
        report.peak_gflops =
            computes_in_halves(arguments, report.runner.model) ? peaks.float16_gflops : peaks.float32_gflops;
    }

    (flag_value(arguments, FLAG_JSON) ? report_write_json : report_write_table)(stdout, &report);
    if (report.warning) notice("%s", report.warning);
    if (page && dump) find_sources(job, dump, &report);
    write_file(job, flag_value(arguments, FLAG_TRACE_FILE), report_write_trace, &report);
    write_file(job, page, report_write_html, &report);
}
