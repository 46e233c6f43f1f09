#include "ops/activation.h"

#include "graph/mark.h"
#include "ops/arithmetic.h"
#include <math.h>

static const Node *relu(Graph *g, const Node *x) { return maximum(g, x, like(g, x, 0)); }

static const Node *sigmoid(Graph *g, const Node *x) {
    return reciprocal(g, plus(g, node_unary(g, OP_EXP, node_unary(g, OP_NEG, x)), 1));
}

static const Node *hard_sigmoid(Graph *g, const Node *x, double slope, double offset) {
    return clamp(g, plus(g, times(g, x, slope), offset), 0, 1);
}

/* exp never sees a positive number, so it cannot overflow. */
static const Node *softplus(Graph *g, const Node *x) {
    const Node *small = node_unary(g, OP_EXP, node_unary(g, OP_NEG, node_unary(g, OP_ABS, x)));
    return add(g, relu(g, x), node_unary(g, OP_LOG1P, small));
}

static const Node *elu(Graph *g, const Node *x, double alpha, double rate) {
    return node_select(g, is_negative(g, x), times(g, node_unary(g, OP_EXPM1, times(g, x, rate)), alpha), x);
}

static const Node *gelu(Graph *g, const Node *x) {
    return mul(g, times(g, x, 0.5), plus(g, node_unary(g, OP_ERF, times(g, x, M_SQRT1_2)), 1));
}

/* (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel where x is very negative. */
static const Node *gelu_tanh(Graph *g, const Node *x) {
    double scale = -2 * sqrt(M_2_PI);
    const Node *exponent = mul(g, x, plus(g, times(g, square(g, x), 0.044715 * scale), scale));
    return divide(g, x, plus(g, node_unary(g, OP_EXP, exponent), 1));
}

static const Node *shrink(Graph *g, const Node *x, double bound, double bias) {
    const Node *above = or_zero(g, less(g, like(g, x, bound), x), plus(g, x, -bias));
    return node_select(g, less(g, x, like(g, x, -bound)), plus(g, x, bias), above);
}

static const Node *activate_float(Graph *g, const Node *x, Activation a) {
    switch (a.kind) {
    case ACTIVATION_AFFINE: return plus(g, times(g, x, a.alpha), a.beta);
    case ACTIVATION_CELU: return elu(g, x, a.alpha, 1 / a.alpha);
    case ACTIVATION_ELU: return elu(g, x, a.alpha, 1);
    case ACTIVATION_GELU: return gelu(g, x);
    case ACTIVATION_GELU_TANH: return gelu_tanh(g, x);
    case ACTIVATION_HARD_SIGMOID: return hard_sigmoid(g, x, a.alpha, a.beta);
    case ACTIVATION_HARD_SWISH: return mul(g, x, hard_sigmoid(g, x, 1.0 / 6, 0.5));
    case ACTIVATION_LEAKY_RELU: return ops_prelu(g, x, like(g, x, a.alpha));
    case ACTIVATION_MISH: return mul(g, x, node_unary(g, OP_TANH, softplus(g, x)));
    case ACTIVATION_SCALED_TANH: return times(g, node_unary(g, OP_TANH, times(g, x, a.beta)), a.alpha);
    case ACTIVATION_SELU: return times(g, elu(g, x, a.alpha, 1), a.beta);
    case ACTIVATION_SHRINK: return shrink(g, x, a.alpha, a.beta);
    case ACTIVATION_SIGMOID: return sigmoid(g, x);
    case ACTIVATION_SOFTPLUS: return softplus(g, x);
    case ACTIVATION_SOFTSIGN: return divide(g, x, plus(g, node_unary(g, OP_ABS, x), 1));
    case ACTIVATION_SWISH: return mul(g, x, sigmoid(g, times(g, x, a.alpha)));
    case ACTIVATION_THRESHOLDED_RELU: return or_zero(g, less(g, like(g, x, a.alpha), x), x);
    default: return node_unary(g, OP_TANH, x);
    }
}

static const Node *activate(Graph *g, const Node *x, Activation activation) {
    if (activation.kind == ACTIVATION_RELU) return relu(g, x);
    if (activation.kind == ACTIVATION_CLIP) return clamp(g, x, activation.alpha, activation.beta);
    return node_narrow(g, activate_float(g, ops_to_float(g, x), activation), x->dtype);
}

const Node *ops_activate(Graph *g, const Node *x, Activation a) {
    return node_marked(g, activate(g, x, a), (Mark){MARK_ACTIVATION, a.kind, a.alpha, a.beta}, &x, 1);
}

/* Zero has the gradient of the negative side. */
const Node *ops_prelu(Graph *g, const Node *x, const Node *slope) {
    const Node *scaled = mul(g, x, slope);
    return node_like(g, node_select(g, is_negative(g, x), scaled, x),
                     node_select(g, less(g, like(g, x, 0), x), x, scaled));
}
