/* Compositions with a rule of their own. Through their primitives the gradient would be slower, wrong at a kink, or NaN
 * where a step overflows that the result does not show. */
#include "gradient/rules.h"

#include "ops/activation.h"
#include "ops/reduction.h"
#include <math.h>

static const Node *sigmoid(Graph *g, const Node *x) { return ops_activate(g, x, (Activation){ACTIVATION_SIGMOID}); }
static const Node *exponential(Graph *g, const Node *x) { return node_unary(g, OP_EXP, x); }

static const Node *is_between(Graph *g, const Node *x, double low, double high) {
    return both(g, less(g, like(g, x, low), x), less(g, x, like(g, x, high)));
}

static const Node *slope_of_elu(Graph *g, const Node *x, double alpha, double rate) {
    const Node *below = times(g, exponential(g, times(g, minimum(g, x, like(g, x, 0)), rate)), alpha * rate);
    return node_select(g, less(g, like(g, x, 0), x), like(g, x, 1), below);
}

/* Of x * sigmoid(u), given x times u's slope. */
static const Node *slope_of_gating(Graph *g, const Node *u, const Node *growth) {
    const Node *gate = sigmoid(g, u);
    return add(g, gate, mul(g, mul(g, gate, one_minus(g, gate)), growth));
}

static const Node *slope_of_gelu(Graph *g, const Node *x) {
    const Node *below = times(g, plus(g, node_unary(g, OP_ERF, times(g, x, M_SQRT1_2)), 1), 0.5);
    return add(g, below, mul(g, times(g, x, 1 / sqrt(2 * M_PI)), exponential(g, times(g, square(g, x), -0.5))));
}

static const Node *slope_of_gelu_tanh(Graph *g, const Node *x) {
    const double scale = 2 * sqrt(M_2_PI), cubic = 0.044715 * scale;
    return slope_of_gating(g, mul(g, x, plus(g, times(g, square(g, x), cubic), scale)),
                           mul(g, x, plus(g, times(g, square(g, x), 3 * cubic), scale)));
}

static const Node *slope_of_mish(Graph *g, const Node *x) {
    const Node *gate = node_unary(g, OP_TANH, ops_activate(g, x, (Activation){ACTIVATION_SOFTPLUS}));
    return add(g, gate, mul(g, mul(g, x, sigmoid(g, x)), one_minus(g, square(g, gate))));
}

static const Node *slope_of_hard_swish(Graph *g, const Node *x) {
    const Node *outside = node_cast(g, less(g, like(g, x, 0), x), x->dtype);
    return node_select(g, is_between(g, x, -3, 3), plus(g, times(g, x, 1.0 / 3), 0.5), outside);
}

/* NULL if the primitives give it as it should be. */
static const Node *slope_of(Graph *g, Activation a, const Node *x, const Node *y) {
    switch (a.kind) {
    case ACTIVATION_CELU: return slope_of_elu(g, x, a.alpha, 1 / a.alpha);
    case ACTIVATION_ELU: return slope_of_elu(g, x, a.alpha, 1);
    case ACTIVATION_SELU: return times(g, slope_of_elu(g, x, a.alpha, 1), a.beta);
    case ACTIVATION_GELU: return slope_of_gelu(g, x);
    case ACTIVATION_GELU_TANH: return slope_of_gelu_tanh(g, x);
    case ACTIVATION_HARD_SIGMOID: return or_zero(g, is_between(g, y, 0, 1), like(g, x, a.alpha));
    case ACTIVATION_HARD_SWISH: return slope_of_hard_swish(g, x);
    case ACTIVATION_MISH: return slope_of_mish(g, x);
    case ACTIVATION_SIGMOID: return mul(g, y, one_minus(g, y));
    case ACTIVATION_SOFTPLUS: return sigmoid(g, x);
    case ACTIVATION_SWISH: return slope_of_gating(g, times(g, x, a.alpha), times(g, x, a.alpha));
    default: return NULL;
    }
}

static const Node *pull_activation(Graph *g, const Node *y, const Node *x, const Node *dy) {
    Activation a = {(ActivationKind)y->as.mark.number, y->as.mark.alpha, y->as.mark.beta};
    /* Asking the result means that the operand need not be kept. */
    if (a.kind == ACTIVATION_RELU) return unless(g, at_most(g, y, like(g, y, 0)), dy);
    if (a.kind == ACTIVATION_CLIP) return or_zero(g, equal(g, x, y), dy);
    const Node *slope = slope_of(g, a, widen(g, x), widen(g, y));
    if (slope) return node_narrow(g, mul(g, widen(g, dy), slope), x->dtype);
    x = node_watched(g, x);
    return pull_to(g, (Shares){&(Share){ops_activate(g, x, a)->sources[0], dy}, 1, 1}, (NodeList){&x, 1, 1})[0];
}

static const Node *sum(Graph *g, const Node *x, uint32_t axes) { return node_reduce(g, OP_ADD, x, axes); }

static bool is_constant_along(const Node *x, uint32_t axes) {
    for (int i = 0; x->op == OP_VIEW && i < x->shape.rank; i++)
        if (!x->as.view.strides[i]) axes &= ~(1U << i);
    return !axes;
}

/* With batch norm's scale taken out of dy, the two sums are the gradients of its scale and bias, and are done once. */
static const Node *pull_standardised(Graph *g, const Node *y, const Node *x, const Node *dy, Mark mark) {
    uint32_t axes = (uint32_t)mark.number;
    if (dy->op == OP_MUL && is_constant_along(dy->sources[1], axes))
        return mul(g, pull_standardised(g, y, x, dy->sources[0], mark), dy->sources[1]);
    bool is_centred = mark.beta != 0;
    const Node *along_y = mul(g, y, ops_reduce(g, REDUCE_MEAN, mul(g, dy, y), axes));
    if (is_centred) dy = sub(g, dy, ops_reduce(g, REDUCE_MEAN, dy, axes));
    return mul(g, sub(g, dy, along_y), ops_standardise(g, x, axes, mark.alpha, is_centred).inverse_deviation);
}

/* The first of equal maxima gets it all. */
static const Node *pull_first_maximum(Graph *g, const Node *y, const Node *x, const Node *dy, uint32_t axes) {
    Shape taps = x->shape;
    for (int i = 0; i < taps.rank; i++) taps.dims[i] = axes >> i & 1 ? taps.dims[i] : 1;
    const Node *turn = node_reshape(g, ops_count(g, shape_count(taps)), taps);
    const Node *wins = either(g, equal(g, x, y), is_nan(g, x));
    const Node *first = node_reduce(g, OP_MIN, node_select(g, wins, turn, like(g, turn, INT32_MAX)), axes);
    return or_zero(g, equal(g, turn, first), dy);
}

static const Node *pull_widened(Graph *g, Mark mark, const Node *y, const Node *x, const Node *dy) {
    uint32_t axes = (uint32_t)mark.number;
    switch (mark.kind) {
    case MARK_SOFTMAX: return mul(g, y, sub(g, dy, sum(g, mul(g, dy, y), axes)));
    case MARK_LOG_SOFTMAX: return sub(g, dy, mul(g, exponential(g, y), sum(g, dy, axes)));
    case MARK_LOG_SUM_EXP: return mul(g, dy, exponential(g, sub(g, x, y)));
    case MARK_NORM: return mul(g, x, unless(g, equal(g, y, like(g, y, 0)), divide(g, dy, y)));
    case MARK_FIRST_MAXIMUM: return pull_first_maximum(g, y, x, dy, axes);
    default: return pull_standardised(g, y, x, dy, mark);
    }
}

const Node *pull_mark(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *x = y->sources[source];
    Mark mark = y->as.mark;
    if (mark.kind == MARK_VARIABLE || mark.kind == MARK_LIKE) return dy;
    if (mark.kind == MARK_MOVED) return node_moved(g, dy, node_device(g, x));
    if (mark.kind == MARK_ACTIVATION) return pull_activation(g, y, x, dy);
    return node_narrow(g, pull_widened(g, mark, widen(g, y), widen(g, x), widen(g, dy)), x->dtype);
}
