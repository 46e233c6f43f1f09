#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"
#include "support/json.h"
#include "timing.h"

static void print_json(const sprat_model *model, int kernels, double load, const Timing *timing) {
    json_print(stdout, json_pack("{ss ss si si sf sf sf sf sf}", "device", sprat_model_device(model), "target",
                                 sprat_model_target(model), "kernels", kernels, "steps", timing->steps, "load_ms",
                                 load / 1e3, "enqueue_us", timing->enqueue, "p50_us", timing->p50, "p99_us",
                                 timing->p99, "max_us", timing->max));
}

static void print_text(const sprat_model *model, int kernels, double load, const Timing *timing) {
    printf("device   %s (%s), %d kernels\n", sprat_model_device(model), sprat_model_target(model), kernels);
    printf("load     %s\n", time_text(load).text);
    printf("enqueue  %s\n", time_text(timing->enqueue).text);
    printf("step     p50 %s, p99 %s, max %s, over %d steps\n", time_text(timing->p50).text, time_text(timing->p99).text,
           time_text(timing->max).text, timing->steps);
}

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
                         .rate = flag_number(arguments, FLAG_RATE, 0)};
    schedule.seconds = flag_number(arguments, FLAG_SECONDS, schedule.rate > 0 ? 3 : 1);
    keep_inputs_on_host(job, &runner);
    Timing timing = time_steps(job, &runner, schedule);
    const sprat_plan *plan = sprat_session_plan(runner.session);
    (flag_value(arguments, FLAG_JSON) ? print_json : print_text)(runner.model, plan ? plan->kernels : 0, load, &timing);
}
