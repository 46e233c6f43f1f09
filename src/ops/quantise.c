#include "ops/quantise.h"

#include "graph/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include <stdlib.h>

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

/* The largest sum of |weight - zero| over axes [first, end), or a bound on it if the weights are not known. */
static int64_t largest_sum(Graph *g, Factor w, int first, int end) {
    Shape shape = w.stored->shape, sums = shape;
    for (int i = first; i < end; i++) sums.dims[i] = 1;
    int64_t depth = size_bounds(g, size_span(g, shape, first, end)).high, largest = 0;
    const Node *zero = node_expand(g, w.zero ? w.zero : like(g, w.stored, 0), sums);
    if (!w.stored->constant || !zero->constant || w.stored->count == 0) return 255 * depth;
    int64_t inner = shape_span(shape, end, shape.rank);
    const void *weights = node_values(g, w.stored), *zeros = node_values(g, zero);
    for (int64_t i = 0; i < zero->count; i++) {
        int64_t sum = 0, start = i / inner * depth * inner + i % inner, centre = scalar_load(zero->dtype, zeros, i).i;
        for (int64_t k = 0; k < depth; k++)
            sum += llabs(scalar_load(w.stored->dtype, weights, start + k * inner).i - centre);
        largest = max64(largest, sum);
    }
    return largest;
}

static bool is_bytes(Factor f) {
    return dtype_size(f.stored->dtype) == 1 && (!f.zero || f.zero->dtype == f.stored->dtype);
}

void ops_centre_factors(Graph *g, Factor *x, Factor *weights, int first, int end) {
    require_axis(g, "product", weights->stored, end - 1);
    bool exact = is_bytes(*x) && is_bytes(*weights) && 255 * largest_sum(g, *weights, first, end) <= 1 << 24;
    bool any_float = dtype_is_float(x->stored->dtype) || dtype_is_float(weights->stored->dtype);
    DType t = any_float || exact ? DT_F32 : DT_I32;
    *x = (Factor){centred(g, *x, t), NULL};
    *weights = (Factor){centred(g, *weights, t), NULL};
}
