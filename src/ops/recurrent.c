#include "ops/recurrent.h"

#include "ops/arithmetic.h"
#include "ops/recurrence.h"
#include "ops/shaping.h"

/* One direction of a layer, or both as a batch. Tensors are widened, and start with [directions, batch or 1]. */
typedef struct {
    Graph *g;
    const Recurrent *layer;
    int first, count; /* directions */
    int64_t size;     /* of the state */
    const Node *state_weights, *late_bias, *peepholes;
    const Node *hidden, *memory;
} Pass;

static int gate_count(Cell cell) { return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1; }

static const Node *gates(const Pass *p, const Node *x, int first, int count) {
    return node_slice(p->g, x, 2, first * p->size, count * p->size, 1);
}

static const Node *activate(const Pass *p, int which, const Node *x) {
    double clip = p->layer->clip;
    return ops_activate(p->g, clip > 0 && which < 2 ? clamp(p->g, x, -clip, clip) : x,
                        p->layer->activations[p->first][which]);
}

static void step_plain(Pass *p, const Node *input) {
    p->hidden = activate(p, 0, add(p->g, node_matmul(p->g, p->hidden, p->state_weights), input));
}

static void step_gru(Pass *p, const Node *input) {
    enum { UPDATE, RESET, CANDIDATE };
    Graph *g = p->g;
    bool after = p->layer->reset_after_product;
    const Node *products = node_matmul(g, p->hidden, gates(p, p->state_weights, 0, after ? 3 : 2));
    const Node *update = activate(p, 0, add(g, gates(p, products, UPDATE, 1), gates(p, input, UPDATE, 1)));
    const Node *reset = activate(p, 0, add(g, gates(p, products, RESET, 1), gates(p, input, RESET, 1)));
    const Node *recalled = after ? mul(g, reset, accumulate(g, gates(p, products, CANDIDATE, 1), p->late_bias))
                                 : node_matmul(g, mul(g, reset, p->hidden), gates(p, p->state_weights, CANDIDATE, 1));
    const Node *candidate = activate(p, 1, add(g, recalled, gates(p, input, CANDIDATE, 1)));
    p->hidden = add(g, mul(g, sub(g, like(g, update, 1), update), candidate), mul(g, update, p->hidden));
}

static const Node *lstm_gate(const Pass *p, const Node *sums, int gate) {
    const Node *peep = p->peepholes ? mul(p->g, gates(p, p->peepholes, gate, 1), p->memory) : NULL;
    return activate(p, 0, accumulate(p->g, gates(p, sums, gate, 1), peep));
}

static void step_lstm(Pass *p, const Node *input) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    Graph *g = p->g;
    const Node *sums = add(g, node_matmul(g, p->hidden, p->state_weights), input);
    const Node *admit = lstm_gate(p, sums, INPUT);
    const Node *keep = p->layer->couples_forget_gate ? sub(g, like(g, admit, 1), admit) : lstm_gate(p, sums, FORGET);
    p->memory = add(g, mul(g, keep, p->memory), mul(g, admit, activate(p, 1, gates(p, sums, CANDIDATE, 1))));
    p->hidden = mul(g, lstm_gate(p, sums, OUTPUT), activate(p, 2, p->memory));
}

static const Node *parameter(const Pass *p, const char *name, const Node *x, Shape shape) {
    if (!x) return NULL;
    shape = shape_insert(p->g, shape, 0, p->layer->direction == RUN_BOTH_WAYS ? 2 : 1);
    REQUIRE(p->g, shapes_may_match(p->g, x->shape, shape), "the %s have shape %s, but must have %s", name,
            shape_text(x->shape).text, shape_text(shape).text);
    x = node_slice(p->g, widen(p->g, node_assume(p->g, x, shape)), 0, p->first, p->count, 1);
    return shape.rank == 2 ? ops_unsqueeze(p->g, x, 1) : x;
}

static const Node *initial_state(const Pass *p, const Node *given, const Node *x) {
    if (given) return parameter(p, "initial states", given, SHAPE(x->shape.dims[1], p->size));
    return node_full(p->g, x->dtype, SHAPE(p->count, x->shape.dims[1], p->size), (Scalar){0});
}

/* Turns [directions, time, ...] from the order of time to the order of work, or back. */
static const Node *flip_reverse_direction(const Pass *p, const Node *x) {
    const Node *parts[2];
    for (int d = 0; d < p->count; d++) {
        parts[d] = node_slice(p->g, x, 0, x->shape.dims[0] > 1 ? d : 0, 1, 1);
        if (p->first + d == 1 || p->layer->direction == RUN_REVERSE) parts[d] = ops_flip(p->g, parts[d], 1);
    }
    return node_concat(p->g, parts, p->count, 0);
}

/* Every step's input times the weights, in one product: [directions, time, batch, gates * size]. */
static const Node *project_inputs(Pass *p, const Node *x) {
    Graph *g = p->g;
    int64_t width = gate_count(p->layer->cell) * p->size;
    const Node *weights = parameter(p, "input weights", p->layer->input_weights, SHAPE(width, x->shape.dims[2]));
    const Node *rows = ops_merge_axes(g, flip_reverse_direction(p, ops_unsqueeze(g, x, 0)), 1, 3);
    const Node *y = node_matmul(g, rows, ops_transpose(g, weights));
    const Node *biases = parameter(p, "biases", p->layer->biases, SHAPE(2 * width));
    if (biases) {
        const Node *state_bias = ops_chunk(g, biases, 2, 1, 2);
        if (p->layer->cell == CELL_GRU && p->layer->reset_after_product) {
            p->late_bias = gates(p, state_bias, 2, 1);
            state_bias = ops_pad_axis(g, gates(p, state_bias, 0, 2), 2, 0, p->size, NULL);
        }
        y = add(g, y, add(g, ops_chunk(g, biases, 2, 0, 2), state_bias));
    }
    return node_reshape(g, y, SHAPE(p->count, x->shape.dims[0], x->shape.dims[1], width));
}

/* bool [directions, time, batch, 1], in the order of work. */
static const Node *within_lengths(const Pass *p, const Node *x) {
    Graph *g = p->g;
    const Node *lengths = p->layer->lengths;
    Scalar length;
    if (!lengths ||
        (node_is_uniform(lengths, &length) && size_at_most(g, x->shape.dims[0], size_number(length.i)) == 1))
        return NULL;
    lengths = node_reshape(g, node_cast(g, lengths, DT_I32), SHAPE(x->shape.dims[1], 1));
    return flip_reverse_direction(p, less(g, ops_along(g, ops_count(g, x->shape.dims[0]), 4, 1), lengths));
}

/* The slices are the projected input and, if there are lengths, whether the step is within them. */
static Bundle run_step(void *context, Bundle now, Bundle *carried) {
    static void (*const steps[])(Pass *, const Node *) = {
        [CELL_PLAIN] = step_plain, [CELL_GRU] = step_gru, [CELL_LSTM] = step_lstm};
    Pass p = *(const Pass *)context;
    const Node *active = now.of[1] ? now.of[1] : node_int(p.g, DT_BOOL, 1);
    p.hidden = carried->of[0];
    p.memory = carried->of[1];
    steps[p.layer->cell](&p, now.of[0]);
    *carried = (Bundle){
        {node_select(p.g, active, p.hidden, carried->of[0]), node_select(p.g, active, p.memory, carried->of[1])}};
    return (Bundle){{or_zero(p.g, active, p.hidden)}};
}

static RecurrentResult run_pass(Graph *g, const Node *x, const Recurrent *layer, int first, int count) {
    Pass p = {.g = g,
              .layer = layer,
              .first = first,
              .count = count,
              .size = size_fixed(g, layer->state_weights->shape.dims[2], "the width of the state")};
    p.state_weights = ops_transpose(
        g, parameter(&p, "state weights", layer->state_weights, SHAPE(gate_count(layer->cell) * p.size, p.size)));
    p.peepholes = parameter(&p, "peepholes", layer->peepholes, SHAPE(3 * p.size));
    Bundle states = {{initial_state(&p, layer->hidden, x), initial_state(&p, layer->memory, x)}};
    Bundle outputs = ops_recur(g, (Bundle){{project_inputs(&p, x), within_lengths(&p, x)}}, &states, run_step, &p);
    return (RecurrentResult){ops_move_axis(g, flip_reverse_direction(&p, outputs.of[0]), 1, 0), states.of[0],
                             states.of[1]};
}

static bool directions_match(const Recurrent *layer) {
    for (int i = 0; i < 3; i++) {
        Activation a = layer->activations[0][i], b = layer->activations[1][i];
        if (a.kind != b.kind || a.alpha != b.alpha || a.beta != b.beta) return false;
    }
    return true;
}

RecurrentResult ops_recurrent(Graph *g, const Node *x, const Recurrent *layer) {
    REQUIRE(g, x->shape.rank == 3, "a recurrent layer cannot take shape %s", shape_text(x->shape).text);
    bool both_ways = layer->direction == RUN_BOTH_WAYS, together = both_ways && directions_match(layer);
    RecurrentResult r = run_pass(g, widen(g, x), layer, 0, together ? 2 : 1);
    if (both_ways && !together) {
        RecurrentResult back = run_pass(g, widen(g, x), layer, 1, 1);
        r = (RecurrentResult){CONCAT(g, 1, r.steps, back.steps), CONCAT(g, 0, r.hidden, back.hidden),
                              CONCAT(g, 0, r.memory, back.memory)};
    }
    return (RecurrentResult){node_cast(g, r.steps, x->dtype), node_cast(g, r.hidden, x->dtype),
                             node_cast(g, r.memory, x->dtype)};
}
