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
static bool keep_inputs_on_host(const Runner *runner, sprat_error *err) {
    sprat_tensor buffer;
    for (int i = 0; i < sprat_model_input_count(runner->model); i++)
        if (sprat_model_input(runner->model, i)->state < 0 &&
            sprat_session_input(runner->session, i, SPRAT_HOST, &buffer, err))
            return false;
    return true;
}

bool command_bench(Pool *pool, Arguments *arguments, sprat_error *err) {
    sprat_options *options;
    const char *path;
    if (!make_options(pool, arguments, NULL, &options, err) || !locate_model(pool, arguments->operands[0], &path, err))
        return false;

    /* Loading counts neither the download nor the reading of inputs, which a model may need before it can compile. */
    Runner runner;
    double load = -now_microseconds();
    if (!open_runner(pool, arguments->operands[0], flag_value(arguments, FLAG_INPUT_DIR), options, &runner, err))
        return false;
    load += now_microseconds();
    if (!inputs_give_from_flags(pool, arguments, &runner, true, err)) return false;
    load -= now_microseconds();
    if (sprat_session_prepare(runner.session, err)) return false;
    load += now_microseconds();
    progress_clear();

    Schedule schedule = {.steps = (int)flag_number(arguments, FLAG_STEPS, 0),
                         .rate = flag_number(arguments, FLAG_RATE, 0)};
    schedule.seconds = flag_number(arguments, FLAG_SECONDS, schedule.rate > 0 ? 3 : 1);
    Timing timing;
    if (!keep_inputs_on_host(&runner, err) || !time_steps(pool, &runner, schedule, &timing, err)) return false;
    const sprat_plan *plan = sprat_session_plan(runner.session);
    (flag_value(arguments, FLAG_JSON) ? print_json : print_text)(runner.model, plan ? plan->kernels : 0, load, &timing);
    return true;
}
