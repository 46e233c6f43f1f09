#include "ops/attention.h"

#include "ops/arithmetic.h"
#include "ops/reduction.h"
#include "ops/shaping.h"
#include <math.h>

/* Exporters hide a key with -10000, -1e9 or the lowest number. In bfloat16 the first of those is -9984. */
enum { MASKING_BIAS = -9984 };

/* Queries that share a key head become more rows of one product, so that no keys are copied. */
static const Node *grouped_matmul(Graph *g, const Node *a, const Node *b) {
    Shape shape = shape_with(a->shape, 3, b->shape.dims[3]);
    return node_reshape(g, node_matmul(g, ops_merge_axes(g, ops_split_axis(g, a, 1, b->shape.dims[1]), 2, 4), b),
                        shape);
}

AttentionResult ops_attention(Graph *g, const Node *queries, const Node *keys, const Node *values, Attention options) {
    REQUIRE(g, queries->shape.rank == 4 && keys->shape.rank == 4 && values->shape.rank == 4,
            "attention: shapes %s, %s and %s must each have 4 axes", shape_text(queries->shape).text,
            shape_text(keys->shape).text, shape_text(values->shape).text);
    AttentionResult r;
    /* Unscaled products can overflow a half, so there the queries take the nearest power of two first, exactly. */
    double early = dtype_is_half(queries->dtype) && options.scale > 0 ? fmin(exp2(round(log2(options.scale))), 1) : 1;
    const Node *products = grouped_matmul(g, times(g, queries, early), ops_transpose(g, keys));
    r.masked = r.scores = times(g, widen(g, products), options.scale / early);
    const Node *bias =
        options.bias ? node_expand(g, node_cast(g, options.bias, r.scores->dtype), r.scores->shape) : NULL;
    r.masked = accumulate(g, r.masked, bias);
    if (options.mask)
        r.masked =
            node_select(g, node_expand(g, options.mask, r.scores->shape), r.masked, like(g, r.masked, -INFINITY));
    r.capped = r.masked;
    if (options.cap > 0) {
        const Node *bounded = times(g, node_unary(g, OP_TANH, times(g, r.masked, 1 / options.cap)), options.cap);
        const Node *hidden = equal(g, r.masked, like(g, r.masked, -INFINITY));
        if (bias) hidden = either(g, hidden, at_most(g, bias, like(g, bias, MASKING_BIAS)));
        r.capped = node_select(g, hidden, r.masked, bounded);
    }
    r.weights = ops_softmax(g, r.capped, 1U << 3);
    r.output = node_cast(g, grouped_matmul(g, node_cast(g, r.weights, values->dtype), values), queries->dtype);
    return r;
}

const Node *ops_causal_mask(Graph *g, int64_t queries, int64_t keys, int64_t past) {
    return at_most(g, ops_diagonals(g, queries, keys), node_int(g, DT_I32, past));
}

const Node *ops_split_heads(Graph *g, const Node *x, int64_t heads) {
    return ops_move_axis(g, ops_split_axis(g, x, 2, heads), 2, 1);
}

const Node *ops_join_heads(Graph *g, const Node *x) { return ops_merge_axes(g, ops_move_axis(g, x, 1, 2), 2, 4); }

const Node *ops_rotate_pairs(Graph *g, const Node *x, const Node *cosines, const Node *sines, bool interleaved) {
    require_axis(g, "rotate", cosines, 0);
    int last = x->shape.rank - 1, step = interleaved ? 2 : 1;
    int64_t pairs = cosines->shape.dims[cosines->shape.rank - 1];
    const Node *a = widen(g, node_slice(g, x, last, 0, pairs, step));
    const Node *b = widen(g, node_slice(g, x, last, interleaved ? 1 : pairs, pairs, step));
    cosines = node_expand(g, node_cast(g, cosines, a->dtype), a->shape);
    sines = node_expand(g, node_cast(g, sines, a->dtype), a->shape);
    const Node *turned[] = {node_cast(g, sub(g, mul(g, cosines, a), mul(g, sines, b)), x->dtype),
                            node_cast(g, add(g, mul(g, sines, a), mul(g, cosines, b)), x->dtype)};
    const Node *rest = node_slice(g, x, last, 2 * pairs, x->shape.dims[last] - 2 * pairs, 1);
    if (!interleaved) return CONCAT(g, last, turned[0], turned[1], rest);
    return CONCAT(g, last, ops_merge_axes(g, ops_stack(g, turned, 2, last + 1), last, last + 2), rest);
}
