#include "ops/quantise.h"

#include "graph/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"

const Node *ops_quantise(Graph *g, const Node *x, const Node *zero, sprat_dtype type, bool saturate_floats) {
    bool to_float = type_is_narrow_float(type);
    x = to_float ? widen(g, x) : node_unary(g, OP_ROUND, widen(g, x));
    if (zero) {
        const Node *offset = node_expand(g, node_cast(g, ops_decode(g, zero, type), x->dtype), x->shape);
        x = sub(g, x, sub(g, like(g, x, 0), offset)); /* adding 0 would lose the sign of -0 */
    }
    if (to_float) return ops_encode(g, x, type, (Narrowing){.saturate = saturate_floats});
    REQUIRE(g, dtype_is_int(dtype_holding(type)), "cannot quantise to %s", sprat_dtype_name(type));
    if (type_is_narrow(type)) x = clamp(g, x, integer_range(type).low, integer_range(type).high);
    return node_cast(g, x, dtype_holding(type));
}

static const Node *centred(Graph *g, Factor f, DType t) {
    const Node *x = node_cast(g, f.stored, t);
    return f.zero ? sub(g, x, node_expand(g, node_cast(g, f.zero, t), x->shape)) : x;
}

const Node *ops_dequantise(Graph *g, const Node *x, const Node *scale, const Node *zero, sprat_dtype type) {
    x = centred(g, (Factor){ops_decode(g, x, type), zero ? ops_decode(g, zero, type) : NULL}, DT_F32);
    return mul(g, x, node_expand(g, node_cast(g, scale, DT_F32), x->shape));
}

static const Node *over_all(Graph *g, Op combine, const Node *x) {
    return node_reshape(g, node_reduce(g, combine, x, axes_between(0, x->shape.rank)), SCALAR_SHAPE);
}

Quantised ops_quantise_to_range(Graph *g, const Node *x) {
    x = node_cast(g, x, DT_F32);
    const Node *zero = like(g, x, 0), *low = minimum(g, over_all(g, OP_MIN, x), zero);
    const Node *span = sub(g, maximum(g, over_all(g, OP_MAX, x), zero), low);
    Quantised q = {.scale = node_select(g, equal(g, span, zero), like(g, x, 1), divide(g, span, like(g, x, 255)))};
    q.zero = ops_quantise(g, divide(g, sub(g, zero, low), q.scale), NULL, SPRAT_UINT8, true);
    q.stored = ops_quantise(g, divide(g, x, q.scale), q.zero, SPRAT_UINT8, true);
    return q;
}

static bool float_is_exact(Graph *g, Factor x, Factor weights, uint32_t axes) {
    if (dtype_size(x.stored->dtype) > 1 || dtype_size(weights.stored->dtype) > 1) return false;
    double largest_sum = 255, limit = 0x1p24 / 255;
    for (int i = 0; i < weights.stored->shape.rank; i++)
        largest_sum *= axes >> i & 1 ? (double)weights.stored->shape.dims[i] : 1;
    const Node *w = centred(g, weights, DT_F32);
    if (largest_sum <= limit || !w->constant) return largest_sum <= limit;
    const Node *sums = node_reduce(g, OP_ADD, node_unary(g, OP_ABS, w), axes);
    return scalar_load(DT_F32, node_values(g, over_all(g, OP_MAX, sums)), 0).f <= limit;
}

void ops_centre_factors(Graph *g, Factor *x, Factor *weights, uint32_t axes) {
    bool any_float = dtype_is_float(x->stored->dtype) || dtype_is_float(weights->stored->dtype);
    DType t = any_float || float_is_exact(g, *x, *weights, axes) ? DT_F32 : DT_I32;
    *x = (Factor){centred(g, *x, t), NULL};
    *weights = (Factor){centred(g, *weights, t), NULL};
}
