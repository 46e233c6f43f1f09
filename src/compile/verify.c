/* Comparing a compiled model with the evaluator. */
#include "compile/build.h"
#include "compile/compare.h"
#include "compile/oracle.h"
#include "compile/rounding.h"
#include "compile/ties.h"
#include "compile/trials.h"
#include "runtime/session.h"
#include "runtime/tensor.h"
#include <math.h>
#include <string.h>

enum { MARGIN = 2 }; /* on how far the evaluator's own outputs move */

/* A model on its device beside the same one on the evaluator. */
typedef struct {
    Job *job;
    const char *path;
    const sprat_options *options;
    double tolerance, worst;
    bool skipped;       /* some plan took none of the inputs */
    bool awaits_floats; /* the error of "weights" is still to be measured */
    sprat_model *model;
    sprat_session *got, *want;
    const sprat_tensor *inputs;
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

static sprat_session *start_evaluator(Comparison *c, const sprat_options *options, uint64_t dropped) {
    sprat_options *plain = options_copy(c->job, options, 1U << OPTION_DEVICE | dropped);
    options_append(plain, &(Option){.key = OPTION_MMAP, .number = 1});
    options_append(plain, &(Option){.key = OPTION_DEVICE, .text = "ref"});
    plain->progress = NULL;
    return open_and_start(c, plain);
}

static sprat_session *start_oracle(Comparison *c, const sprat_options *options) {
    return start_evaluator(c, options, 1U << OPTION_FP16);
}

/* That of the variant which an evaluator's session ran last. */
static const Function *function_of(const sprat_session *session) {
    return oracle_function(session->steps[0].plan->executable.plan);
}

static sprat_status try_run(Comparison *c, sprat_session *session, const sprat_tensor *inputs) {
    must(c, sprat_session_reset(session, &c->err));
    for (int i = 0; i < session->model->inputs.count; i++)
        must(c, sprat_session_set_input(session, i, &inputs[i], &c->err));
    return sprat_session_run(session, &c->err);
}

static void run(Comparison *c, sprat_session *session, const sprat_tensor *inputs) {
    must(c, try_run(c, session, inputs));
}

static double tolerance_of(const Comparison *c) {
    if (c->tolerance > 0) return c->tolerance;
    return usual_tolerance(function_of(c->want), c->options);
}

static sprat_tensor output_of(Comparison *c, sprat_session *session, int index) {
    sprat_tensor output;
    must(c, sprat_session_output(session, index, &output, &c->err));
    return output;
}

static double output_error(Comparison *c, sprat_session *session, sprat_session *judge, int index) {
    sprat_tensor got = output_of(c, session, index), want = output_of(c, judge, index);
    return tensor_distance(&got, &want);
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

/* The first output that is further from the judge's than the tolerance and any leeway allow, or -1. */
static int find_departure(Comparison *c, sprat_session *session, sprat_session *judge, const double *leeway,
                          double *error) {
    *error = 0;
    for (int i = 0; i < c->model->outputs.count; i++) {
        double own = output_error(c, session, judge, i);
        *error = fmax(*error, own);
        if (own > tolerance_of(c) + (leeway ? leeway[i] : 0)) return i;
    }
    return -1;
}

static _Noreturn void fail_to_match(Comparison *c, const ModelPlan *plan, const char *subject, double error) {
    c->worst = fmax(c->worst, error);
    job_fail(c->job, SPRAT_MISMATCH, "on %s, %s differs from the evaluator's by %.2g, past %.2g", plan->info.target,
             subject, error, tolerance_of(c));
}

static const char *name_output(const Comparison *c, int index) {
    return job_format(c->job, "output '%s'", c->model->outputs.items[index].name);
}

static void run_amended(Comparison *c, sprat_session *evaluator, Graph *g, void (*amend)(void *, const Node *, void *),
                        void *context) {
    g->amend = amend, g->amend_context = context;
    run(c, evaluator, c->inputs);
    g->amend = NULL;
}

/* Compiles the function again with its deciders as outputs, and runs it. */
static sprat_session *run_exposed(Comparison *c, const Function *function, Ties *ties) {
    sprat_options *options = options_copy(c->job, c->options, 1U << OPTION_DUMP | 1U << OPTION_TUNE);
    if (!option_find(options, OPTION_DEVICE))
        options_append(options, &(Option){.key = OPTION_DEVICE, .text = sprat_model_device(c->model)});
    const Function *exposed = ties_expose(ties, function);
    sprat_model *model;
    must(c, variants_load((Variants){.items = &exposed, .count = 1}, options, &model, &c->err));
    job_defer(c->job, free_model, model);
    sprat_session *session = start(c, model);
    run(c, session, c->inputs);
    for (int i = 0; i < ties->deciders.count; i++)
        ties->deciders.items[i].found = output_of(c, session, function->outputs.count + i).data;
    return session;
}

/* With every tie broken as on the device, all must be within the tolerance. Returns the worst error. */
static double judge_between_ties(Comparison *c, const ModelPlan *plan, sprat_session *exposed, sprat_session *evaluator,
                                 Ties *ties) {
    run_amended(c, evaluator, function_of(evaluator)->graph, ties_follow, ties);
    double worst = 0, error;
    for (const Decider *d = ties->deciders.items; d && d < ties->deciders.items + ties->deciders.count; d++) {
        if (d->distance > tolerance_of(c))
            fail_to_match(c, plan, job_format(c->job, "a value in node '%s'", d->node->origin), d->distance);
        worst = fmax(worst, d->distance);
    }
    int culprit = find_departure(c, exposed, evaluator, NULL, &error);
    if (culprit >= 0) fail_to_match(c, plan, name_output(c, culprit), error);
    return fmax(worst, error);
}

/* Whether the evaluator's own outputs move about as far as the model's have, when its near ties fall otherwise. Each
 * noise is tried with both signs, one of which turns any given tie. */
static bool moves_as_far(Comparison *c, sprat_session *evaluator, Ties *ties) {
    enum { MOST_TRIALS = 8 };
    int count = c->model->outputs.count;
    sprat_tensor *calm = NEW(c->job, sprat_tensor, count);
    double *leeway = NEW(c->job, double, count), error;
    run(c, evaluator, c->inputs);
    for (int i = 0; i < count; i++) {
        calm[i] = output_of(c, evaluator, i);
        calm[i].data = job_copy(c->job, calm[i].data, sprat_tensor_bytes(&calm[i]));
    }
    for (int trial = 0; trial < MOST_TRIALS; trial++) {
        ties->seed = (uint64_t)trial / 2, ties->direction = trial % 2 ? -1 : 1;
        run_amended(c, evaluator, function_of(evaluator)->graph, ties_shake, ties);
        for (int i = 0; i < count; i++) {
            sprat_tensor shaken = output_of(c, evaluator, i);
            leeway[i] = fmax(leeway[i], MARGIN * tensor_distance(&shaken, &calm[i]));
        }
        if (find_departure(c, c->got, c->want, leeway, &error) < 0) return true;
    }
    return false;
}

/* Whether near ties explain the model's departure; then *error is the worst between them. Exposing the deciders
 * changes the kernels a little, so the model itself must also agree with that build, or move no further than ties can.
 */
static bool ties_explain(Comparison *c, const ModelPlan *plan, double *error) {
    if (!ties_find(c->job, function_of(c->want)).deciders.count) return false;
    bool narrows = option_number(c->options, OPTION_FP16, 0);
    sprat_session *evaluator = start_evaluator(c, c->options, 0);
    run(c, evaluator, c->inputs);
    Ties ties = ties_find(c->job, function_of(evaluator));
    sprat_session *exposed = run_exposed(c, function_of(evaluator), &ties);
    double between = judge_between_ties(c, plan, exposed, evaluator, &ties), apart;
    bool agrees = !narrows && find_departure(c, c->got, exposed, NULL, &apart) < 0;
    if (narrows) ties.least_noise = tolerance_of(c); /* for the narrowing, which both sides above have shared */
    if (!agrees && !moves_as_far(c, evaluator, &ties)) return false;
    *error = between;
    return true;
}

/* Whether the model is no further off than rounding its products' rows to bytes explains. In a deep model, that moves
 * an output several times as far on one trial as on another. */
static bool rounding_explains(Comparison *c, double *error) {
    enum { MOST_TRIALS = 16 };
    Rounding rounding = {rounded_operands(c->job, function_of(c->want)->graph)};
    if (!rounding.operands || c->tolerance > 0) return false;
    sprat_session *rounded = start(c, c->want->model);
    double *leeway = NEW(c->job, double, c->model->outputs.count), moved = 0;
    for (; rounding.trial < MOST_TRIALS; rounding.trial++) {
        run_amended(c, rounded, function_of(c->want)->graph, round_operand, &rounding);
        for (int i = 0; i < c->model->outputs.count; i++) {
            leeway[i] = fmax(leeway[i], MARGIN * output_error(c, rounded, c->want, i));
            moved = fmax(moved, leeway[i] / MARGIN);
        }
        if (find_departure(c, c->got, c->want, leeway, error) >= 0) continue;
        options_log(c->options,
                    "rounding rows to bytes, as the model allows, moves an output by %.2g on these inputs; it moves "
                    "the evaluator's by %.2g",
                    *error, moved);
        return true;
    }
    return false;
}

static bool sample_fits(const Option *sample, const sprat_plan *plan, int input) {
    bool fits = sample->tensor.rank == plan->inputs[input].rank;
    for (int axis = 0; fits && axis < sample->tensor.rank; axis++)
        fits = sample->tensor.dims[axis] >= plan->least_inputs[input].dims[axis] &&
               sample->tensor.dims[axis] <= plan->inputs[input].dims[axis];
    return fits;
}

static int input_of_sample(const Comparison *c, const Option *sample) {
    int index = sprat_model_find_input(c->model, sample->text);
    if (index < 0) job_fail(c->job, SPRAT_INVALID, "there is a sample for '%s', which is no input", sample->text);
    return index;
}

static void require_samples_to_fit(const Comparison *c) {
    FOR_OPTIONS (option, c->options) {
        if (option->key != OPTION_SAMPLE) continue;
        int index = input_of_sample(c, option), p = 0;
        const sprat_plan *plan;
        while ((plan = sprat_model_plan(c->model, p++)) && !sample_fits(option, plan, index)) continue;
        if (!plan)
            job_fail(c->job, SPRAT_INVALID, "input '%s' was not compiled for its sample's shape, %s", option->text,
                     shape_text(tensor_shape(&option->tensor)).text);
    }
}

/* NULL if the plan takes no small sizes. */
static const sprat_tensor *choose_inputs(const Comparison *c, const ModelPlan *plan, uint64_t seed) {
    sprat_tensor *samples = NEW(c->job, sprat_tensor, c->model->inputs.count);
    FOR_OPTIONS (option, c->options) {
        int index = option->key == OPTION_SAMPLE ? input_of_sample(c, option) : -1;
        if (index >= 0 && !plan->info.inputs[index].data && sample_fits(option, &plan->info, index))
            samples[index] = option->tensor;
    }
    const sprat_plan *shapes = trial_shapes(c->job, plan, samples, false, seed);
    sprat_tensor *inputs = shapes ? random_inputs(c->job, shapes, c->model->inputs.count, seed) : NULL;
    for (int i = 0; inputs && i < c->model->inputs.count; i++)
        if (samples[i].dtype) inputs[i] = samples[i];
    return inputs;
}

/* For a model that refuses a mask with holes, as a decoder does that goes by its mask's sum. */
static const sprat_tensor *with_full_masks(const Comparison *c, const ModelPlan *plan) {
    const int count = c->model->inputs.count;
    sprat_tensor *inputs = job_copy(c->job, c->inputs, (size_t)count * sizeof *inputs);
    for (int i = 0; i < count; i++) {
        const DType t = dtype_holding(inputs[i].dtype);
        if (dtype_is_float(t) || plan->info.inputs[i].data || !strstr(c->model->inputs.items[i].name, "mask")) continue;
        const int64_t elements = shape_count(tensor_shape(&inputs[i]));
        inputs[i].data = job_alloc(c->job, (size_t)elements, (size_t)dtype_size(t));
        for (int64_t at = 0; at < elements; at++) scalar_store(t, inputs[i].data, at, (Scalar){.u = 1});
    }
    return inputs;
}

/* False, with the reason in c->err, if the inputs outgrow the room, or if the evaluator refuses them too. */
static bool run_if_taken(Comparison *c) {
    sprat_status status = try_run(c, c->got, c->inputs);
    sprat_error refusal = c->err;
    bool is_refused = status == SPRAT_LIMIT || (status == SPRAT_INVALID && try_run(c, c->want, c->inputs));
    c->err = refusal;
    if (is_refused) return false;
    must(c, status);
    run(c, c->want, c->inputs);
    return true;
}

static void judge_outputs(Comparison *c, const ModelPlan *plan) {
    double error;
    int culprit = find_departure(c, c->got, c->want, NULL, &error);
    if (culprit >= 0 && !rounding_explains(c, &error)) {
        double apart = error;
        if (!ties_explain(c, plan, &error)) fail_to_match(c, plan, name_output(c, culprit), error);
        options_log(c->options,
                    "%s differs by %.2g where near ties fell otherwise, so the values before those were judged",
                    name_output(c, culprit), apart);
    }
    c->worst = fmax(c->worst, error);
    for (int i = 0; i < c->model->outputs.count; i++) {
        sprat_tensor want = output_of(c, c->want, i);
        if (plan->executable.outputs.items[i].sized_at_run_time && !sprat_tensor_bytes(&want))
            options_log(c->options, "%s was empty, so its values were not verified; give inputs that fill it",
                        name_output(c, i));
    }
}

/* What "weights" costs is the user's to judge, so it fails only past a tolerance that was asked for. */
static void measure_quantising(Comparison *c, const ModelPlan *plan) {
    sprat_session *floats = start_evaluator(c, c->options, 1U << OPTION_FP16 | 1U << OPTION_WEIGHTS);
    run(c, floats, c->inputs);
    for (int i = 0; i < c->model->outputs.count; i++) {
        double error = output_error(c, c->got, floats, i);
        if (c->tolerance > 0 && error > c->tolerance) fail_to_match(c, plan, name_output(c, i), error);
        c->worst = fmax(c->worst, error);
    }
    c->awaits_floats = false;
}

/* The evaluator is slow, so a plan with ranges is tried at a few small sizes. */
static void verify_plan(Comparison *c, const ModelPlan *plan) {
    report_stage(c->options, "verifying", 0, 0);
    uint64_t sizes = 1;
    for (int i = 0; i < plan->executable.inputs.count; i++)
        if (port_has_formulas(&plan->executable.inputs.items[i])) sizes = 3;
    bool ran = false;
    error_set(&c->err, SPRAT_INVALID, "it takes no small sizes");
    for (uint64_t seed = 1; seed <= sizes; seed++) {
        if (!(c->inputs = choose_inputs(c, plan, seed))) continue;
        if (!run_if_taken(c)) {
            c->inputs = with_full_masks(c, plan);
            if (!run_if_taken(c)) continue;
        }
        judge_outputs(c, plan);
        if (c->awaits_floats) measure_quantising(c, plan);
        ran = true;
    }
    if (!ran) options_log(c->options, "variant %d was not verified: %s", plan->info.variant, c->err.message);
    c->skipped |= !ran;
}

static void verify_plans(void *context) {
    Comparison *c = context;
    if (!sprat_model_plan(c->model, 0)) job_fail(c->job, SPRAT_UNPINNED, "the model has no plan to verify yet");
    require_samples_to_fit(c);
    c->awaits_floats = option_find(c->options, OPTION_WEIGHTS);
    c->got = start(c, c->model);
    c->want = start_oracle(c, c->options);
    require_same_ports(c);
    const ModelPlan *plan;
    for (int p = 0; (plan = model_plan_from(c->model, p, false)); p++) {
        c->got->first_plan = p;
        c->got->chosen = false;
        if (plan->ready && !plan->superseded) verify_plan(c, plan);
    }
}

sprat_status sprat_options_set_sample(sprat_options *options, const char *input, const sprat_tensor *value,
                                      sprat_error *err) {
    return options_set_tensor(options, OPTION_SAMPLE, input, value, err);
}

sprat_status sprat_verify(sprat_model *model, const char *onnx_path, const sprat_options *options, double tolerance,
                          double *error, sprat_error *err) {
    Comparison c = {.path = onnx_path, .options = options, .tolerance = tolerance, .model = model};
    sprat_status status = model ? compare(&c, verify_plans, err) : error_set(err, SPRAT_INVALID, "the model is NULL");
    if (error) *error = c.skipped && !status ? NAN : c.worst;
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
        sprat_tensor got = output_of(c, c->got, i);
        double error = output_error(c, c->got, c->want, i);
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
