#include "compile/specialise.h"

#include "base/pages.h"
#include "compile/ranges.h"
#include "runtime/tensor.h"
#include <string.h>

enum {
    MOST_OFFERED = 64, /* elements of an input whose value a plan may be made for */
    MOST_PLANS = 32,   /* that are kept */
    MOST_REFUSALS = 2, /* of ranges, after which none is tried */
    ROOM_FACTOR = 4,
    LEAST_ROOM = 16
};

typedef enum {
    VALUE_OFFERED,
    VALUE_WITHHELD, /* it was pinned, and moved */
    VALUE_NEEDED    /* it moved, but the model does not compile without it */
} ValueUse;

/* What a model has learnt from its compilations. */
typedef struct {
    Source source;
    LIST(History) histories;
    ValueUse *uses; /* by input */
    int refusals;
} Policy;

/* One call for a plan. */
typedef struct {
    sprat_model *model;
    Policy *policy;
    Job *job;
    const sprat_tensor *inputs;
    int64_t step, least_room, room;
    History history;
    ValueUse *uses;

    /* The latest attempt. */
    Source source;
    int variant;
    bool shares_weights;
    ModelPlan *plan;
    sprat_error err;
} Request;

static bool is_live(const ModelPlan *plan) { return plan->ready && !plan->superseded; }

/* ---- One attempt ---- */

static Variants import_one(Job *job, void *context) {
    const Request *r = context;
    Variants variants = {0};
    PUSH(job, variants, source_import(job, &r->source, r->model->waits_for_inputs ? 0 : r->variant));
    return variants;
}

static void compile_one(void *context) {
    Request *r = context;
    r->plan = model_compile_variant(r->model, import_one, r, r->source.options, r->variant, r->shares_weights);
}

static bool is_too_large(const Request *r) { return r->err.status == SPRAT_LIMIT || r->err.status == SPRAT_NO_MEMORY; }

static bool compile(Request *r) {
    sprat_status status = job_try(r->model->job, compile_one, r, &r->err);
    r->source.quiet = r->policy->source.quiet = r->source.quiet || status != SPRAT_UNPINNED;
    const OnnxSummary *summary = onnx_summary(r->source.onnx);
    for (int i = 0; r->source.path && i < summary->files.count; i++) /* steps read little or none of it */
        pages_discard(summary->files.items[i].data, summary->files.items[i].size);
    return status == SPRAT_OK;
}

/* Several axes may each take the room, so it is tried smaller if that is too much. */
static bool compile_with_room(Request *r) {
    r->source.room = r->room;
    if (compile(r)) return true;
    r->source.room = max64(r->least_room, LEAST_ROOM);
    return is_too_large(r) && r->source.room < r->room && compile(r);
}

/* ---- A model whose shapes are settled ---- */

static bool has_live_plan(const sprat_model *model, int variant) {
    for (int i = 0; i < model->plans.count; i++)
        if (is_live(model->plans.items[i]) && model->plans.items[i]->info.variant == variant) return true;
    return false;
}

static void replace_outgrown(Request *r) {
    int variants = (int)max64(source_set_count(&r->source), 1);
    r->shares_weights = variants > 1;
    for (r->variant = 0; r->variant < variants; r->variant++) {
        if (has_live_plan(r->model, r->variant)) continue;
        if (!compile_with_room(r)) job_raise(r->model->job, &r->err);
        r->policy->source.room = r->source.room;
    }
}

/* ---- A model that follows its inputs ---- */

static bool has_ranges(const Executable *executable) {
    for (int i = 0; i < executable->inputs.count; i++)
        if (port_has_formulas(&executable->inputs.items[i])) return true;
    return false;
}

/* A lone flag has only two values, and a plan for each is faster than one for both. */
static void note_moved_values(Request *r) {
    for (int p = 0; p < r->model->plans.count; p++) {
        const ModelPlan *plan = r->model->plans.items[p];
        for (int i = 0; is_live(plan) && i < r->model->inputs.count; i++) {
            const Port *port = &plan->executable.inputs.items[i];
            const sprat_tensor *given = &r->inputs[i];
            if (!port->pinned || !given->dtype || r->uses[i] != VALUE_OFFERED) continue;
            if (port->type == SPRAT_BOOL && port_bytes(port) == 1) continue;
            if (given->data && shape_equal(port->shape, tensor_shape(given)) &&
                !memcmp(port->pinned, given->data, port_bytes(port)))
                continue;
            r->uses[i] = VALUE_WITHHELD;
        }
    }
}

static bool offer_again(Request *r) {
    bool any = false;
    for (int i = 0; i < r->model->inputs.count; i++) {
        any |= r->uses[i] == VALUE_WITHHELD;
        if (r->uses[i] == VALUE_WITHHELD) r->uses[i] = VALUE_NEEDED;
    }
    return any;
}

static void describe_inputs(Request *r, const History *ranges, int64_t most_offered) {
    r->source.inputs.count = 0;
    for (int i = 0; i < r->model->inputs.count; i++) {
        OnnxInput input = {.name = r->model->inputs.items[i].name};
        history_describe(ranges, i, &input);
        if (!r->inputs[i].dtype && !input.shape.rank) continue;
        bool is_offered = r->inputs[i].data && r->uses[i] != VALUE_WITHHELD && shape_count(input.shape) <= most_offered;
        for (int axis = 0; axis < input.shape.rank; axis++) is_offered &= !input.symbols[axis];
        input.use = is_offered ? ONNX_OFFERED : ONNX_SHAPE_ONLY;
        input.data = is_offered ? r->inputs[i].data : NULL;
        PUSH(r->job, r->source.inputs, input);
    }
    r->variant = r->model->plans.count;
    r->shares_weights = r->variant > 0;
}

/* On a GPU, all of a range's scratch memory is real. */
static bool crowds_device(const Request *r) {
    const Device *device = r->model->device;
    return !device->ops->runs_on_host && r->plan->info.scratch_bytes > device->facts.memory_bytes / 4;
}

/* A plan that these inputs break is kept all the same, for the others in its ranges. */
static bool try_ranges(Request *r) {
    for (Reach reach = REACH_GENEROUS; reach < REACH_EXACT; reach++) {
        History ranges = history_extend(r->job, &r->history, reach);
        describe_inputs(r, &ranges, MOST_OFFERED);
        if (!compile_with_room(r)) {
            if (reach == REACH_MODEST && !is_too_large(r)) return false;
            continue;
        }
        Fit fit = model_plan_fit(r->model, r->plan, r->inputs, r->step, &r->err);
        if ((fit && fit != FIT_FAILS_CHECK) || (reach < REACH_TIGHT && crowds_device(r))) {
            r->plan->superseded = true;
            model_sweep(r->model);
            if (fit) return false;
            continue;
        }
        r->history = ranges;
        return true;
    }
    return false;
}

static bool try_exact(Request *r, int64_t most_offered) {
    History exact = history_extend(r->job, &r->history, REACH_EXACT);
    describe_inputs(r, &exact, most_offered);
    return compile_with_room(r);
}

static bool breaks_a_ranged_plan(const Request *r) {
    for (int i = 0; i < r->model->plans.count; i++) {
        ModelPlan *plan = r->model->plans.items[i];
        if (is_live(plan) && model_plan_fit(r->model, plan, r->inputs, r->step, NULL) == FIT_FAILS_CHECK) return true;
    }
    return false;
}

static bool try_ranges_either_way(Request *r) {
    if (try_ranges(r)) return true;
    ValueUse *uses = job_copy(r->job, r->uses, (size_t)r->model->inputs.count * sizeof *uses);
    if (offer_again(r) && try_ranges(r)) return true;
    r->uses = uses;
    return false;
}

/* From the plan that would serve the most inputs, down to one that serves only these. */
static bool make_plan(Request *r, sprat_error *refusal) {
    if (history_has_moved(&r->history) && r->policy->refusals < MOST_REFUSALS && !breaks_a_ranged_plan(r)) {
        if (!try_ranges_either_way(r))
            *refusal = r->err;
        else if (!model_plan_fit(r->model, r->plan, r->inputs, r->step, &r->err))
            return true;
        else
            options_log(r->source.options, "compiling for exact shapes, since a plan with ranges %s", r->err.message);
    }
    if (try_exact(r, MOST_OFFERED) || (offer_again(r) && try_exact(r, MOST_OFFERED))) return true;
    return (r->err.status == SPRAT_UNPINNED || r->err.status == SPRAT_UNSUPPORTED || is_too_large(r)) &&
           try_exact(r, INT64_MAX);
}

static bool port_covers(const Port *wide, const Port *narrow) {
    if (wide->shape.rank != narrow->shape.rank) return false;
    Shape low = port_least_shape(wide), narrow_low = port_least_shape(narrow);
    for (int axis = 0; axis < low.rank; axis++)
        if (narrow_low.dims[axis] < low.dims[axis] || narrow->shape.dims[axis] > wide->shape.dims[axis]) return false;
    return !wide->pinned || (narrow->pinned && !memcmp(wide->pinned, narrow->pinned, port_bytes(wide)));
}

static bool covers(const Request *r, const ModelPlan *older) {
    for (int i = 0; i < r->model->inputs.count; i++)
        if (!port_covers(&r->plan->executable.inputs.items[i], &older->executable.inputs.items[i])) return false;
    return has_ranges(&older->executable) || !model_plan_fit(r->model, r->plan, older->info.inputs, r->step, NULL);
}

static void retire_plans(const Request *r) {
    ModelPlan *oldest = NULL;
    int live = 0;
    for (int i = 0; i < r->model->plans.count; i++) {
        ModelPlan *plan = r->model->plans.items[i];
        if (plan == r->plan || !is_live(plan)) continue;
        if (covers(r, plan)) {
            plan->superseded = true;
            continue;
        }
        live++;
        if (!oldest || plan->last_found < oldest->last_found) oldest = plan;
    }
    if (oldest && live >= MOST_PLANS) oldest->superseded = true;
}

static History *history_like(const Policy *policy, const History *latest) {
    for (int i = 0; i < policy->histories.count; i++)
        if (history_has_same_ranks(&policy->histories.items[i], latest)) return &policy->histories.items[i];
    return NULL;
}

static void observe(Request *r) {
    r->uses = job_copy(r->job, r->policy->uses, (size_t)r->model->inputs.count * sizeof *r->uses);
    r->history = history_begin(r->job, r->model, &r->source, r->inputs);
    const History *earlier = history_like(r->policy, &r->history);
    if (earlier) history_continue(r->job, &r->history, earlier);
    note_moved_values(r);
}

static void remember(const Request *r) {
    Policy *policy = r->policy;
    size_t size = (size_t)r->history.count * sizeof(AxisHistory);
    History *kept = history_like(policy, &r->history);
    if (kept) {
        memcpy(kept->axes, r->history.axes, size);
        kept->growths = r->history.growths;
    } else {
        PUSH(r->model->job, policy->histories,
             (History){r->history.count, r->history.growths, job_copy(r->model->job, r->history.axes, size)});
    }
    memcpy(policy->uses, r->uses, (size_t)r->model->inputs.count * sizeof *r->uses);
    policy->source.room = r->source.room;
}

/* Inputs that the model refuses teach it nothing. */
static void follow_inputs(void *context) {
    Request *r = context;
    int first_new = r->model->plans.count;
    sprat_error refusal = {0};
    observe(r);
    if (make_plan(r, &refusal)) {
        if (refusal.status) options_log(r->source.options, "compiling for exact shapes: %s", refusal.message);
        r->policy->refusals += refusal.status != SPRAT_OK;
        retire_plans(r);
        return;
    }
    for (int i = first_new; i < r->model->plans.count; i++) r->model->plans.items[i]->superseded = true;
    job_raise(r->job, &r->err);
}

static void specialise(sprat_model *model, const sprat_tensor *inputs, int64_t step) {
    Policy *policy = model->source;
    Request r = {.model = model, .policy = policy, .inputs = inputs, .step = step, .source = policy->source};
    r.least_room = min64(atomic_exchange(&model->room_needed, 0), INT64_MAX / ROOM_FACTOR);
    r.room = r.source.room ? r.source.room : DEFAULT_ROOM;
    if (r.least_room > r.room) r.room = ROOM_FACTOR * r.least_room;
    if (!model->waits_for_inputs) {
        replace_outgrown(&r);
        return;
    }
    Job **job = job_create_within(model->job);
    r.job = *job;
    sprat_error err;
    sprat_status status = job_try(r.job, follow_inputs, &r, &err);
    if (status == SPRAT_OK) remember(&r);
    job_end_early(job);
    if (status != SPRAT_OK) job_raise(model->job, &err);
}

void model_keep_source(sprat_model *model, const Source *source) {
    Policy *policy = model->source = NEW(model->job, Policy, 1);
    *policy = (Policy){.source = *source, .uses = NEW(model->job, ValueUse, model->inputs.count)};
    policy->source.quiet = model->plans.count > 0;
    model->specialise = specialise;
}
