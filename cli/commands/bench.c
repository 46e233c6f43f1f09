#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"
#include "support/json.h"
#include "timing.h"

/* An input that was only set could stay on a GPU between steps. One in the session's host buffer has to travel. */
static void keep_inputs_on_host(Job *job, const Runner *runner) {
    sprat_tensor buffer;
    for (int i = 0; i < sprat_model_input_count(runner->model); i++)
        if (sprat_model_input(runner->model, i)->state < 0)
            MUST(job, sprat_session_input, runner->session, i, SPRAT_HOST, &buffer);
}

void command_bench(Job *job, Arguments *arguments) {
    const char *source = arguments->operands.items[0];
    sprat_options *options = make_options(job, arguments, NULL);
    locate_model(job, source);

    /* Loading counts neither the download nor the reading of inputs, which a model may need before it can compile. */
    double load = -now_microseconds();
    Runner runner = open_runner(job, source, flag_value(arguments, FLAG_INPUT_DIR), options);
    load += now_microseconds();
    inputs_give(job, &runner, inputs_invent(job, arguments, &runner));
    load -= now_microseconds();
    MUST(job, sprat_session_prepare, runner.session);
    load += now_microseconds();
    progress_clear();

    Schedule schedule = {.steps = (int)flag_number(arguments, FLAG_STEPS, 0),
                         .rate = flag_number(arguments, FLAG_RATE, 0),
                         .is_armed = flag_value(arguments, FLAG_ARMED)};
    schedule.seconds = flag_number(arguments, FLAG_SECONDS, schedule.rate > 0 ? 3 : 1);
    keep_inputs_on_host(job, &runner);
    Timing timing = time_steps(job, &runner, schedule);
    const sprat_plan *plan = sprat_session_plan(runner.session);
    const char *device = sprat_model_device(runner.model), *target = sprat_model_target(runner.model);
    int kernels = plan ? plan->kernels : 0;
    if (flag_value(arguments, FLAG_JSON))
        json_print(stdout, json_pack("{ss ss si si sf sf sf sf sf}", "device", device, "target", target, "kernels",
                                     kernels, "steps", timing.steps, "load_ms", load / 1e3, "enqueue_us",
                                     timing.enqueue, "p50_us", timing.p50, "p99_us", timing.p99, "max_us", timing.max));
    else
        printf(
            "device   %s (%s), %d kernels\nload     %s\nenqueue  %s\nstep     p50 %s, p99 %s, max %s, over %d steps\n",
            device, target, kernels, time_text(load).text, time_text(timing.enqueue).text, time_text(timing.p50).text,
            time_text(timing.p99).text, time_text(timing.max).text, timing.steps);
}
