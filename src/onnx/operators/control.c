/* If, Loop and Scan. Loops are unrolled. A condition that only the data decides becomes a select between results. */
#include "onnx/extents.h"
#include "onnx/operators/shared.h"
#include "onnx/sizes.h"

#include <inttypes.h>

void require_trips(const Call *c, int64_t trips) {
    if (trips > c->im->limits.loop_trips)
        job_fail(c->g->job, SPRAT_LIMIT, "unrolling it is past the limit of %" PRId64 " loop trips (max_loop_trips)",
                 c->im->limits.loop_trips);
}

Values import_body(const Call *c, const OnnxGraph *body, Values inputs) {
    count_visit(c->im);
    Scope scope = {.graph = body, .outer = c->scope, .opset = c->opset, .arguments = c->scope->arguments};
    return import_graph(c->im, scope, inputs);
}

static const Node *as_condition(const Call *c, const Value *value) {
    REQUIRE(c->g, value->kind == VALUE_TENSOR && value->node->count == 1, "the condition is not a single value");
    return node_cast(c->g, node_reshape(c->g, value->node, SCALAR_SHAPE), DT_BOOL);
}

static bool is_true(const Call *c, const Node *condition) {
    Scalar value = {0};
    node_is_uniform(fold_if_small(c->g, specialise(c->im, condition)), &value);
    return value.i;
}

static const Node *padded_to(Graph *g, const Node *x, Shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        x = ops_pad_axis(g, x, axis, 0, shape.dims[axis] - x->shape.dims[axis], NULL);
    return x;
}

/* Tensors of different sizes make one that is sized at run time. */
static const Value *choose(const Call *c, const Node *condition, const Value *a, const Value *b) {
    Graph *g = c->g;
    if (a == b) return a;
    if (a->kind != VALUE_TENSOR || b->kind != VALUE_TENSOR || a->type != b->type ||
        a->node->shape.rank != b->node->shape.rank)
        REFUSE(c, "the kind, type or rank of a result depends on the data");
    Shape shape = a->node->shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = max64(shape.dims[axis], b->node->shape.dims[axis]);
    const Value *result = value_typed(
        c->im, node_select(g, condition, padded_to(g, a->node, shape), padded_to(g, b->node, shape)), a->type);
    for (int axis = 0; axis < shape.rank; axis++)
        result =
            value_counted(c->im, result, axis, node_select(g, condition, true_size(g, a, axis), true_size(g, b, axis)));
    return result;
}

/* Runs `attempt`, which keeps a condition for run time. Returns false if that failed and specialising might not. */
static bool try_without_specialising(Call *c, void (*attempt)(void *), void *context, const bool *kept_condition) {
    int depth = c->im->depth;
    sprat_error err;
    sprat_status status = job_try(c->g->job, attempt, context, &err);
    c->im->depth = depth;
    if (status == SPRAT_NO_MEMORY || status == SPRAT_LIMIT || (status && !*kept_condition)) job_raise(c->g->job, &err);
    return status == SPRAT_OK;
}

/* ---- If ---- */

static Values import_branch(const Call *c, bool taken) {
    return import_body(c, attr_graph(c, taken ? "then_branch" : "else_branch"), (Values){0});
}

static void import_both_branches(void *context) {
    Call *c = context;
    Values yes = import_branch(c, true), no = import_branch(c, false);
    REQUIRE(c->g, yes.count == no.count, "its branches have %d and %d outputs", yes.count, no.count);
    for (int i = 0; i < yes.count; i++)
        set_output_value(c, i, choose(c, as_condition(c, input_value(c, 0)), yes.items[i], no.items[i]));
}

static const Node *branch(Call *c) {
    const Node *condition = as_condition(c, input_value(c, 0));
    if (!depends_on_settings(c->im, condition) && try_without_specialising(c, import_both_branches, c, &(bool){true}))
        return NULL;
    Values outputs = import_branch(c, is_true(c, condition));
    for (int i = 0; i < outputs.count; i++) set_output_value(c, i, outputs.items[i]);
    return NULL;
}

/* ---- What Loop and Scan share ---- */

/* Stacks one value from each trip. With no trips, the body's declaration gives the type and the other sizes. */
static const Value *stack_trips(const Call *c, Values trips, const OnnxPort *declared) {
    NodeList parts = {0};
    for (int i = 0; i < trips.count; i++) {
        REQUIRE(c->g, trips.items[i]->kind == VALUE_TENSOR, "its body's output '%s' is not a tensor", declared->name);
        PUSH(c->g->job, parts, value_settled(c->im, trips.items[i])->node);
    }
    if (parts.count) return value_typed(c->im, ops_stack(c->g, parts.items, parts.count, 0), trips.items[0]->type);
    if (!declared->type)
        REFUSE(c, "it makes no trips, and its body's output '%s' has no declared type", declared->name);
    Shape shape = SHAPE(0);
    for (int i = 0; i < declared->shape.rank; i++)
        shape = shape_insert(c->g, shape, i + 1, max64(declared->shape.dims[i], 0));
    return value_typed(c->im, node_const(c->g, dtype_holding(declared->type), shape, NULL), declared->type);
}

static Values inputs_from(const Call *c, int first, int end) {
    Values values = {0};
    for (int i = first; i < end; i++) PUSH(c->g->job, values, input_value(c, i));
    return values;
}

/* ---- Loop ---- */

typedef struct {
    Call *c;
    const Node *limit; /* on trips; NULL for none */
    int64_t most;      /* that the limit can be */
    bool may_mask, masked;
} Loop;

static Values import_trip(const Call *c, const OnnxGraph *body, int64_t trip, Values carried) {
    Values inputs = {0};
    PUSH(c->g->job, inputs, value_of(c->im, node_int(c->g, DT_I64, trip)));
    PUSH(c->g->job, inputs, value_of(c->im, node_int(c->g, DT_BOOL, 1)));
    for (int i = 0; i < carried.count; i++) PUSH(c->g->job, inputs, carried.items[i]);
    for (int i = 0; i < 2 && i < body->inputs.count; i++)
        if (body->inputs.items[i].shape.rank == 1)
            inputs.items[i] = value_of(c->im, ops_flatten(c->g, inputs.items[i]->node));
    return import_body(c, body, inputs);
}

/* A trip that may not happen is computed anyway, and its results are kept only if it does. */
static void unroll(void *context) {
    Loop *loop = context;
    Call *c = loop->c;
    Graph *g = c->g;
    const OnnxGraph *body = attr_graph(c, "body");
    Values carried = inputs_from(c, 2, c->inputs.count), *scanned = NEW(g->job, Values, body->outputs.count);
    REQUIRE(g, body->outputs.count > carried.count, "its body has too few outputs");
    const Node *active = has_input(c, 1) ? as_condition(c, input_value(c, 1)) : node_int(g, DT_BOOL, 1);
    const Node *trips = node_int(g, DT_I64, 0);
    for (int64_t trip = 0; trip < loop->most; trip++) {
        if (loop->limit) active = both(g, active, less(g, node_int(g, DT_I64, trip), loop->limit));
        if (!loop->may_mask || depends_on_settings(c->im, active)) {
            if (!is_true(c, active)) break;
            active = node_int(g, DT_BOOL, 1);
        }
        loop->masked |= !active->constant;
        require_trips(c, trip + 1);
        Values outputs = import_trip(c, body, trip, carried);
        for (int i = 0; i < carried.count; i++)
            carried.items[i] =
                active->constant ? outputs.items[1 + i] : choose(c, active, outputs.items[1 + i], carried.items[i]);
        for (int i = 1 + carried.count; i < outputs.count; i++) PUSH(g->job, scanned[i], outputs.items[i]);
        trips = add(g, trips, node_cast(g, active, DT_I64));
        if (has_input(c, 1)) active = both(g, active, as_condition(c, outputs.items[0]));
    }
    for (int i = 0; i < carried.count; i++) set_output_value(c, i, carried.items[i]);
    for (int i = 1 + carried.count; i < body->outputs.count; i++) {
        const Value *stacked = stack_trips(c, scanned[i], &body->outputs.items[i]);
        set_output_value(c, i - 1, value_counted(c->im, stacked, 0, trips));
    }
}

static const Node *loop(Call *c) {
    Loop plan = {.c = c, .most = INT64_MAX};
    if (has_input(c, 0)) {
        plan.limit = size_element(c->im, node_cast(c->g, input_scalar(c, 0), DT_I64), 0);
        plan.most = extent_bounds(c->im, plan.limit).high;
        if (plan.most > c->im->limits.loop_trips || depends_on_settings(c->im, plan.limit)) {
            plan.most = known_int(c, 0, 0);
            plan.limit = NULL;
        }
    }
    if (!has_input(c, 1)) require_trips(c, plan.most);
    plan.may_mask = plan.most <= c->im->limits.loop_trips;
    if (plan.may_mask && try_without_specialising(c, unroll, &plan, &plan.masked)) return NULL;
    plan.may_mask = false;
    unroll(&plan);
    return NULL;
}

/* ---- Scan ---- */

static int64_t item_or_zero(const Call *c, const char *name, int index) {
    Ints list = attr_ints(c, name);
    return index < list.count ? list.items[index] : 0;
}

static const Value *with_node(const Call *c, const Value *value, const Node *node) {
    return value_typed(c->im, node, value->type);
}

/* `inputs` are the states and then the scanned tensors. So are the results. */
static Values scan_once(const Call *c, Values inputs, const char *directions) {
    Graph *g = c->g;
    const OnnxGraph *body = attr_graph(c, "body");
    int states = inputs.count - (int)attr_count(c, "num_scan_inputs", 0);
    REQUIRE(g, inputs.items && states >= 0 && states <= body->outputs.count,
            "num_scan_inputs does not fit its inputs and its body");
    NodeList lines = {0};
    int64_t trips = 0;
    for (int i = 0; i < inputs.count - states; i++) {
        const Node *x = inputs.items[states + i]->node;
        x = ops_move_axis(g, x, axis_within(c, item_or_zero(c, "scan_input_axes", i), x->shape.rank), 0);
        PUSH(g->job, lines, item_or_zero(c, directions, i) ? ops_flip(g, x, 0) : x);
        REQUIRE(g, i == 0 || x->shape.dims[0] == trips, "the scanned inputs differ in length");
        trips = x->shape.dims[0];
    }
    require_trips(c, trips);
    Values results = {0}, *scanned = NEW(g->job, Values, body->outputs.count);
    for (int64_t trip = 0; trip < trips; trip++) {
        for (int i = 0; i < lines.count; i++)
            inputs.items[states + i] = with_node(c, inputs.items[states + i], ops_at(g, lines.items[i], 0, trip));
        Values outputs = import_body(c, body, inputs);
        for (int i = 0; i < states; i++) inputs.items[i] = outputs.items[i];
        for (int i = states; i < outputs.count; i++) PUSH(g->job, scanned[i], outputs.items[i]);
    }
    for (int i = 0; i < states; i++) PUSH(g->job, results, inputs.items[i]);
    for (int i = states; i < body->outputs.count; i++) {
        const Value *stacked = stack_trips(c, scanned[i], &body->outputs.items[i]);
        const Node *y =
            item_or_zero(c, "scan_output_directions", i - states) ? ops_flip(g, stacked->node, 0) : stacked->node;
        y = ops_move_axis(g, y, 0, axis_within(c, item_or_zero(c, "scan_output_axes", i - states), y->shape.rank));
        PUSH(g->job, results, with_node(c, stacked, y));
    }
    return results;
}

/* At opset 8 every tensor has a batch axis first. */
static void scan_each_of_batch(Call *c) {
    if (has_input(c, 0)) REFUSE(c, "sequence_lens is not supported");
    const OnnxGraph *body = attr_graph(c, "body");
    int64_t batch = input_from_rank(c, 1, 1)->shape.dims[0];
    require_trips(c, batch);
    Values *entries = NEW(c->g->job, Values, body->outputs.count);
    for (int64_t b = 0; b < batch; b++) {
        Values inputs = inputs_from(c, 1, c->inputs.count);
        for (int i = 0; i < inputs.count; i++)
            inputs.items[i] = with_node(c, inputs.items[i], ops_at(c->g, inputs.items[i]->node, 0, b));
        Values results = scan_once(c, inputs, "directions");
        for (int i = 0; i < results.count; i++) PUSH(c->g->job, entries[i], results.items[i]);
    }
    for (int i = 0; i < body->outputs.count; i++)
        set_output_value(c, i, stack_trips(c, entries[i], &body->outputs.items[i]));
}

static const Node *scan(Call *c) {
    if (c->opset < 9) {
        scan_each_of_batch(c);
        return NULL;
    }
    Values results = scan_once(c, inputs_from(c, 0, c->inputs.count), "scan_input_directions");
    for (int i = 0; i < results.count; i++) set_output_value(c, i, results.items[i]);
    return NULL;
}

const Operator onnx_control_operators[] = {
    {"If", branch, .flags = ANY_VALUE, .note = "One branch if the condition is known, and otherwise both.",
     .attributes = "else_branch then_branch"},
    {"Loop", loop, .flags = ANY_VALUE, .note = "Unrolled.", .attributes = "body"},
    {"Scan", scan, .flags = ANY_TYPE, .note = "Unrolled. Opset 8's `sequence_lens` is refused.",
     .attributes = "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                   "scan_output_directions"},
    {0},
};
