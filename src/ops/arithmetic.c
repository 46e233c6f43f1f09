#include "ops/arithmetic.h"

#include "graph/mark.h"
#include <math.h>

const Node *ops_to_float(Graph *g, const Node *x) {
    return dtype_is_float(x->dtype) ? widen(g, x) : node_cast(g, x, dtype_size(x->dtype) < 4 ? DT_F32 : DT_F64);
}

const Node *ops_from_float(Graph *g, const Node *x, DType t) {
    return node_cast(g, dtype_is_float(t) ? x : node_unary(g, OP_ROUND, x), t);
}

static const Node *power_by_squaring(Graph *g, const Node *x, int64_t exponent) {
    const Node *product = node_full(g, x->dtype, x->shape, op_identity(OP_MUL, x->dtype));
    for (; exponent; exponent >>= 1, x = square(g, x))
        if (exponent & 1) product = mul(g, product, x);
    return product;
}

static const Node *integer_power(Graph *g, const Node *base, const Node *exponent) {
    const Node *power = node_binary(g, OP_POW, node_cast(g, base, DT_F64), node_cast(g, exponent, DT_F64));
    if (dtype_is_float(exponent->dtype)) return power;
    /* A device's pow may fall just short of a whole number. */
    return node_select(g, is_negative(g, exponent), power, node_unary(g, OP_ROUND, power));
}

const Node *ops_pow(Graph *g, const Node *base, const Node *exponent) {
    DType t = base->dtype;
    const Node *x = widen(g, node_expand(g, base, shape_broadcast(g, "pow", base->shape, exponent->shape)));
    Scalar uniform;
    double known = node_is_uniform(exponent, &uniform) ? scalar_cast(exponent->dtype, DT_F64, uniform).f : NAN;
    if (known >= 0 && known <= (dtype_is_float(t) ? 4 : 64) && known == floor(known))
        return node_cast(g, power_by_squaring(g, x, (int64_t)known), t);
    if (!dtype_is_float(t)) return node_cast(g, integer_power(g, base, exponent), t);
    if (known == -1) return node_cast(g, reciprocal(g, x), t);
    if (known == 0.5) {
        const Node *root = node_select(g, equal(g, x, like(g, x, -INFINITY)), x, node_unary(g, OP_SQRT, x));
        return node_cast(g, node_like(g, node_unary(g, OP_ABS, root), node_unary(g, OP_SQRT, x)), t);
    }
    return node_cast(g, node_binary(g, OP_POW, x, node_cast(g, exponent, x->dtype)), t);
}

const Node *ops_mod(Graph *g, const Node *a, const Node *b) {
    const Node *rest = node_binary(g, OP_REM, a, b);
    if (dtype_is_unsigned(a->dtype)) return rest;
    const Node *signs_differ = node_binary(g, OP_XOR, is_negative(g, rest), is_negative(g, b));
    const Node *zero = like(g, rest, 0);
    if (dtype_is_float(a->dtype)) zero = or_zero(g, is_negative(g, b), like(g, rest, -0.0));
    const Node *is_zero = equal(g, rest, like(g, rest, 0)),
               *moved = node_select(g, signs_differ, add(g, rest, b), rest);
    return node_like(g, node_select(g, is_zero, zero, moved), node_select(g, is_zero, rest, moved));
}

const Node *ops_sign(Graph *g, const Node *x) {
    const Node *not_positive = node_select(g, is_negative(g, x), like(g, x, -1), x);
    return node_like(g, node_select(g, less(g, like(g, x, 0), x), like(g, x, 1), not_positive), like(g, x, 0));
}
