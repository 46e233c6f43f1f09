/* The derivatives of the elementwise primitives. At a kink they are PyTorch's. */
#include "gradient/rules.h"

#include <math.h>

static const Node *root_of(Graph *g, const Node *x) { return node_unary(g, OP_SQRT, x); }

static const Node *pull_unary(Graph *g, Op op, const Node *x, const Node *y, const Node *dy) {
    switch (op) {
    case OP_NEG: return negate(g, dy);
    case OP_ABS: return mul(g, dy, ops_sign(g, x));
    case OP_SQRT: return divide(g, dy, times(g, y, 2));
    case OP_EXP: return mul(g, dy, y);
    case OP_EXPM1: return mul(g, dy, node_unary(g, OP_EXP, x));
    case OP_LOG: return divide(g, dy, x);
    case OP_LOG1P: return divide(g, dy, plus(g, x, 1));
    case OP_ERF: return mul(g, dy, times(g, node_unary(g, OP_EXP, negate(g, square(g, x))), M_2_SQRTPI));
    case OP_SIN: return mul(g, dy, node_unary(g, OP_COS, x));
    case OP_COS: return negate(g, mul(g, dy, node_unary(g, OP_SIN, x)));
    case OP_TAN: return mul(g, dy, plus(g, square(g, y), 1));
    case OP_ASIN: return divide(g, dy, root_of(g, one_minus(g, square(g, x))));
    case OP_ACOS: return negate(g, pull_unary(g, OP_ASIN, x, y, dy));
    case OP_ATAN: return divide(g, dy, plus(g, square(g, x), 1));
    case OP_SINH: return mul(g, dy, node_unary(g, OP_COSH, x));
    case OP_COSH: return mul(g, dy, node_unary(g, OP_SINH, x));
    case OP_TANH: return mul(g, dy, one_minus(g, square(g, y)));
    case OP_ASINH: return divide(g, dy, root_of(g, plus(g, square(g, x), 1)));
    case OP_ACOSH: return divide(g, dy, root_of(g, plus(g, square(g, x), -1)));
    case OP_ATANH: return divide(g, dy, one_minus(g, square(g, x)));
    default: return NULL; /* floor, ceil and round are flat */
    }
}

static const Node *pull_power(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *base = y->sources[0], *exponent = y->sources[1];
    if (source == 0) {
        const Node *slope = mul(g, exponent, ops_pow(g, base, plus(g, exponent, -1)));
        return unless(g, is_zero(g, exponent), mul(g, dy, slope));
    }
    const Node *is_flat = both(g, is_zero(g, base), at_most(g, like(g, base, 0), exponent));
    return mul(g, dy, unless(g, is_flat, mul(g, y, node_unary(g, OP_LOG, base))));
}

/* Equal operands get half each. */
static const Node *pull_extreme(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *own = y->sources[source], *other = y->sources[!source];
    const Node *loses = y->op == OP_MAX ? less(g, own, other) : less(g, other, own);
    return unless(g, loses, node_select(g, equal(g, own, other), times(g, dy, 0.5), dy));
}

/* A model's own cast to halves rounds on the way back too. */
static const Node *rounded(Graph *g, const Node *dy) { return node_cast(g, widen(g, dy), dy->dtype); }

const Node *pull_elementwise(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *const *x = y->sources;
    switch (y->op) {
    case OP_CAST: return node_narrow(g, y->as.is_loose ? dy : rounded(g, dy), x[0]->dtype);
    case OP_ADD: return dy;
    case OP_SUB: return source ? negate(g, dy) : dy;
    case OP_MUL: return mul(g, dy, x[!source]);
    case OP_DIV: return source ? negate(g, mul(g, dy, divide(g, y, x[1]))) : divide(g, dy, x[1]);
    case OP_REM: return source ? mul(g, dy, node_unary(g, OP_ROUND, divide(g, sub(g, y, x[0]), x[1]))) : dy;
    case OP_POW: return pull_power(g, y, dy, source);
    case OP_MIN:
    case OP_MAX: return pull_extreme(g, y, dy, source);
    case OP_SELECT: return source == 1 ? or_zero(g, x[0], dy) : unless(g, x[0], dy);
    default: return pull_unary(g, y->op, x[0], y, dy);
    }
}
