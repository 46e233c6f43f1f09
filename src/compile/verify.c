/* Comparing a compiled model with the evaluator. */
#include "compile/build.h"
#include "compile/compare.h"
#include "compile/oracle.h"
#include "runtime/session.h"
#include "runtime/tensor.h"
#include <math.h>

/* A model on its device beside the same one on the evaluator. */
typedef struct {
    Job *job;
    const char *path;
    const sprat_options *options;
    double tolerance, worst;
    sprat_model *model;
    sprat_session *got, *want;
    const sprat_tensor *inputs; /* for a trace */
    int input_count;
    sprat_error err;
} Comparison;

static void must(Comparison *c, sprat_status status) {
    if (status != SPRAT_OK) job_raise(c->job, &c->err);
}

static void free_model(void *model) { sprat_model_free(model); }
static void free_session(void *session) { sprat_session_free(session); }

static sprat_session *start(Comparison *c, sprat_model *model) {
    sprat_session *session;
    must(c, sprat_session_create(model, NULL, &session, &c->err));
    job_defer(c->job, free_session, session);
    return session;
}

static sprat_session *open_and_start(Comparison *c, const sprat_options *options) {
    sprat_model *model;
    must(c, sprat_model_open(c->path, options, &model, &c->err));
    job_defer(c->job, free_model, model);
    return start(c, model);
}

static sprat_session *start_oracle(Comparison *c, const sprat_options *options) {
    sprat_options *plain = options_copy(c->job, options, 1U << OPTION_DEVICE | 1U << OPTION_FP16);
    options_append(plain, &(Option){.key = OPTION_DEVICE, .text = "ref"});
    plain->progress = NULL;
    return open_and_start(c, plain);
}

static void run(Comparison *c, sprat_session *session, const sprat_tensor *inputs) {
    for (int i = 0; i < session->model->inputs.count; i++)
        must(c, sprat_session_set_input(session, i, &inputs[i], &c->err));
    must(c, sprat_session_run(session, &c->err));
}

static double tolerance_of(const Comparison *c) {
    if (c->tolerance > 0) return c->tolerance;
    return usual_tolerance(oracle_function(c->want->steps[0].plan->executable.plan), c->options);
}

/* The error of one output, which is left in *got. */
static double output_error(Comparison *c, int index, sprat_tensor *got) {
    sprat_tensor want;
    must(c, sprat_session_output(c->got, index, got, &c->err));
    must(c, sprat_session_output(c->want, index, &want, &c->err));
    return tensor_distance(got, &want);
}

static void require_same_ports(const Comparison *c) {
    const sprat_model *a = c->got->model, *b = c->want->model;
    if (a->inputs.count != b->inputs.count || a->outputs.count != b->outputs.count)
        job_fail(c->job, SPRAT_INVALID, "the model does not have the inputs and outputs of '%s' under these options",
                 c->path);
}

static sprat_status compare(Comparison *c, void (*body)(void *), sprat_error *err) {
    if (!c->path) return error_set(err, SPRAT_INVALID, "the path is NULL");
    c->job = job_create();
    sprat_status status = c->job ? job_try(c->job, body, c, err) : out_of_memory(err);
    job_destroy(c->job);
    return status;
}

/* ---- Verifying ---- */

/* A near tie may fall either way, and then an index or a count is far off by no fault of the kernels. That is rare, so
 * a model with such outputs is tried on other inputs before it fails. */
static bool has_discrete_output(const Executable *executable) {
    for (int i = 0; i < executable->outputs.count; i++)
        if (executable->outputs.items[i].sized_at_run_time ||
            !dtype_is_float(dtype_holding(executable->outputs.items[i].type)))
            return true;
    return false;
}

/* Returns the worst output. */
static int try_random_inputs(Comparison *c, const ModelPlan *plan, uint64_t seed, double *worst) {
    const sprat_tensor *inputs = random_inputs(c->job, &plan->info, plan->executable.inputs.count, seed);
    int culprit = 0;
    run(c, c->got, inputs);
    run(c, c->want, inputs);
    *worst = 0;
    for (int i = 0; i < plan->executable.outputs.count; i++) {
        double error = output_error(c, i, &(sprat_tensor){0});
        if (error > *worst) *worst = error, culprit = i;
    }
    return culprit;
}

static void verify_plans(void *context) {
    Comparison *c = context;
    if (!sprat_model_plan(c->model, 0)) job_fail(c->job, SPRAT_UNPINNED, "the model has no plan to verify yet");
    c->got = start(c, c->model);
    c->want = start_oracle(c, c->options);
    require_same_ports(c);
    const ModelPlan *plan;
    for (int p = 0; (plan = model_plan_from(c->model, p, false)); p++) {
        if (!plan->ready) continue;
        report_stage(c->options, "verifying", 0, 0);
        double error;
        int culprit, tries = has_discrete_output(&plan->executable) ? 3 : 1;
        do culprit = try_random_inputs(c, plan, (uint64_t)tries, &error);
        while (error > tolerance_of(c) && --tries);
        c->worst = fmax(c->worst, error);
        if (error > tolerance_of(c))
            job_fail(c->job, SPRAT_MISMATCH, "on %s, output '%s' differs from the evaluator's by %.2g, past %.2g",
                     plan->info.target, plan->executable.outputs.items[culprit].name, error, tolerance_of(c));
    }
}

sprat_status sprat_verify(sprat_model *model, const char *onnx_path, const sprat_options *options, double tolerance,
                          double *error, sprat_error *err) {
    Comparison c = {.path = onnx_path, .options = options, .tolerance = tolerance, .model = model};
    sprat_status status = model ? compare(&c, verify_plans, err) : error_set(err, SPRAT_INVALID, "the model is NULL");
    if (error) *error = c.worst;
    return status;
}

/* ---- Tracing ---- */

static sprat_options *pin_inputs(Comparison *c) {
    sprat_options *options = options_copy(c->job, c->options, 1U << OPTION_DEVICE);
    options_append(options, &(Option){.key = OPTION_DEVICE, .text = "none"});
    sprat_model *listed;
    must(c, sprat_model_open(c->path, options, &listed, &c->err));
    job_defer(c->job, free_model, listed);
    if (listed->inputs.count != c->input_count)
        job_fail(c->job, SPRAT_INVALID, "the model has %d inputs, and %d were given", listed->inputs.count,
                 c->input_count);

    options = options_copy(c->job, c->options, 0);
    for (int i = 0; i < c->input_count; i++) {
        must(c, tensor_check(&c->inputs[i], true, &c->err));
        options_append(
            options,
            &(Option){.key = OPTION_PINNED_INPUT, .text = listed->inputs.items[i].name, .tensor = c->inputs[i]});
    }
    return options;
}

/* Fails at the first bad output from `first` on. */
static void compare_outputs(Comparison *c, int first, bool nan_is_news, const char *remark) {
    const sprat_model *model = c->got->model;
    double tolerance = tolerance_of(c);
    for (int i = first; i < model->outputs.count; i++) {
        sprat_tensor got;
        double error = output_error(c, i, &got);
        const char *name = model->outputs.items[i].name, *device = sprat_model_device(model);
        if (nan_is_news && tensor_has_nan(&got))
            job_fail(c->job, SPRAT_MISMATCH, "%s is the first with NaN on %s%s%s", name, device,
                     error > tolerance ? "" : ", as it is on the evaluator", remark);
        if (error > tolerance)
            job_fail(c->job, SPRAT_MISMATCH,
                     "%s is the first to depart from the evaluator on %s, by %.2g (past %.2g)%s", name, device, error,
                     tolerance, remark);
    }
}

static void run_both(Comparison *c, sprat_session *session, const sprat_options *options) {
    c->got = session;
    c->want = start_oracle(c, options);
    require_same_ports(c);
    run(c, c->got, c->inputs);
    run(c, c->want, c->inputs);
}

/* Exposing every tensor undoes fusion, so the model is also run as it really is. */
static void trace_nodes(void *context) {
    Comparison *c = context;
    sprat_options *whole = pin_inputs(c), *exposed = options_copy(c->job, whole, 1U << OPTION_DUMP);
    options_append(exposed, &(Option){.key = OPTION_TRACE, .number = 1});
    bool nan_is_news = true;
    for (int i = 0; i < c->input_count; i++) nan_is_news &= !tensor_has_nan(&c->inputs[i]);

    sprat_session *fused = open_and_start(c, whole);
    run_both(c, open_and_start(c, exposed), exposed);
    compare_outputs(c, fused->model->outputs.count, nan_is_news, "");
    run_both(c, fused, whole);
    compare_outputs(c, 0, nan_is_news, "; no node does so alone, so the fault comes with fusing them");
}

sprat_status sprat_trace(const char *onnx_path, const sprat_options *options, const sprat_tensor *inputs,
                         int input_count, double tolerance, sprat_error *err) {
    if (input_count && !inputs) return error_set(err, SPRAT_INVALID, "the inputs are NULL");
    Comparison c = {
        .path = onnx_path, .options = options, .tolerance = tolerance, .inputs = inputs, .input_count = input_count};
    return compare(&c, trace_nodes, err);
}
