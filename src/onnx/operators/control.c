/* If, Loop and Scan. */
#include "onnx/branch.h"
#include "onnx/loop.h"
#include "ops/recurrence.h"

static void set_outputs(Call *c, Values outputs) {
    for (int i = 0; i < outputs.count; i++) set_output_value(c, i, outputs.items[i]);
}

static Values inputs_from(const Call *c, int first, int end) {
    Values values = {0};
    for (int i = first; i < end; i++) PUSH(c->g->job, values, input_value(c, i));
    return values;
}

/* ---- If ---- */

static Values import_branch(Call *c, bool taken, UNUSED void *context) {
    return import_body(c, attr_graph(c, taken ? "then_branch" : "else_branch"), (Values){0});
}

static const Node *branch(Call *c) {
    const Node *condition = as_condition(c, input_value(c, 0));
    if (depends_on_settings(c->im, condition))
        set_outputs(c, import_branch(c, is_true(c, condition), NULL));
    else
        import_arms(c, condition, import_branch, NULL);
    return NULL;
}

/* ---- Loop ---- */

static Values loop_inputs(const Trips *t, Size trip, Values carried) {
    Graph *g = t->c->g;
    const Node *own[] = {size_node(g, trip), node_int(g, DT_BOOL, 1)};
    Values inputs = {0};
    for (int i = 0; i < COUNT(own); i++) {
        bool is_vector = i < t->body->inputs.count && t->body->inputs.items[i].shape.rank == 1;
        PUSH(g->job, inputs, value_of(t->c->im, is_vector ? ops_flatten(g, own[i]) : own[i]));
    }
    for (int i = 0; i < carried.count; i++) PUSH(g->job, inputs, carried.items[i]);
    return inputs;
}

static const Node *loop(Call *c) {
    Trips trips = {c, attr_graph(c, "body"), input_size(c, 0, SIZE_ENDLESS), .first_output = 1, .inputs = loop_inputs};
    trips.carried = inputs_from(c, 2, c->inputs.count);
    if (has_input(c, 0)) trips.given_limit = input_node(c, 0);
    if (has_input(c, 1)) trips.condition = as_condition(c, input_value(c, 1));
    if (!has_input(c, 0) && !has_input(c, 1))
        REFUSE(c, "it has neither a number of trips nor a condition, and so never ends");
    set_outputs(c, import_trips(&trips));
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

static Values scan_inputs(const Trips *t, Size trip, Values carried) {
    Values inputs = {0};
    for (int i = 0; i < carried.count; i++) PUSH(t->c->g->job, inputs, carried.items[i]);
    for (int i = 0; i < t->lines.count; i++)
        PUSH(t->c->g->job, inputs,
             with_node(t->c, t->lines.items[i], ops_at_trip(t->c->g, t->lines.items[i]->node, 0, trip)));
    return inputs;
}

/* `inputs` are the states and then the scanned tensors. So are the results. */
static Values scan_once(Call *c, Values inputs, const char *directions) {
    Graph *g = c->g;
    Trips trips = {c, attr_graph(c, "body"), .carried = inputs, .inputs = scan_inputs};
    int states = trips.carried.count = inputs.count - (int)attr_count(c, "num_scan_inputs", 0);
    REQUIRE(g, inputs.items && states >= 0 && states <= trips.body->outputs.count,
            "num_scan_inputs does not fit its inputs and its body");
    for (int i = 0; i < inputs.count - states; i++) {
        const Node *x = inputs.items[states + i]->node;
        x = ops_move_axis(g, x, axis_within(c, item_or_zero(c, "scan_input_axes", i), x->shape.rank), 0);
        if (i == 0) trips.limit = x->shape.dims[0];
        REQUIRE(g, size_equal(g, x->shape.dims[0], trips.limit), "the scanned inputs differ in length");
        x = node_assume(g, x, shape_with(x->shape, 0, trips.limit));
        PUSH(g->job, trips.lines,
             with_node(c, inputs.items[states + i], item_or_zero(c, directions, i) ? ops_flip(g, x, 0) : x));
    }
    Values results = import_trips(&trips);
    for (int i = 0; i < results.count - states; i++) {
        const Value *stacked = results.items[states + i];
        const Node *y = item_or_zero(c, "scan_output_directions", i) ? ops_flip(g, stacked->node, 0) : stacked->node;
        y = ops_move_axis(g, y, 0, axis_within(c, item_or_zero(c, "scan_output_axes", i), y->shape.rank));
        results.items[states + i] = with_node(c, stacked, y);
    }
    return results;
}

/* At opset 8 every tensor has a batch axis first. */
static void scan_each_of_batch(Call *c) {
    if (has_input(c, 0)) REFUSE(c, "sequence_lens is not supported");
    const OnnxGraph *body = attr_graph(c, "body");
    int64_t batch = size_fixed(c->g, input_from_rank(c, 1, 1)->shape.dims[0], "the batch of opset 8");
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
        set_output_value(c, i, stack_values(c, entries[i], &body->outputs.items[i]));
}

static const Node *scan(Call *c) {
    if (c->opset < 9) {
        scan_each_of_batch(c);
        return NULL;
    }
    set_outputs(c, scan_once(c, inputs_from(c, 0, c->inputs.count), "scan_input_directions"));
    return NULL;
}

const Operator onnx_control_operators[] = {
    {"If", branch, .flags = ANY_VALUE, .attributes = "else_branch then_branch"},
    {"Loop", loop, .flags = ANY_VALUE, .note = "Carrying a sequence needs a fixed number of trips.",
     .attributes = "body"},
    {"Scan", scan, .flags = ANY_TYPE, .note = "Opset 8's `sequence_lens` is refused.",
     .attributes = "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                   "scan_output_directions"},
    {0},
};
