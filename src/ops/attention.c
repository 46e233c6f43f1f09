#include "ops/attention.h"

#include "graph/mark.h"
#include "ops/arithmetic.h"
#include "ops/reduction.h"
#include "ops/shaping.h"
#include <math.h>

/* Queries that share a key head become more rows of one product, so that no keys are copied. */
static const Node *grouped_matmul(Graph *g, const Node *a, const Node *b) {
    REQUIRE(g, a->shape.rank == 4 && b->shape.rank == 4, "attention: shapes %s and %s must each have 4 axes",
            shape_text(a->shape).text, shape_text(b->shape).text);
    Shape shape = shape_with(a->shape, 3, b->shape.dims[3]);
    return node_reshape(g, node_matmul(g, ops_merge_axes(g, ops_split_axis(g, a, 1, b->shape.dims[1]), 2, 4), b),
                        shape);
}

double attention_scale(Graph *g, const Node *queries) {
    return 1 / sqrt((double)size_fixed(g, queries->shape.dims[3], "the width of a head"));
}

const Node *ops_attention_scores(Graph *g, const Node *queries, const Node *keys, double scale) {
    /* Unscaled products can overflow a half, so there the queries take the nearest power of two first, exactly. */
    double early = dtype_is_half(queries->dtype) && scale > 0 ? fmin(exp2(round(log2(scale))), 1) : 1;
    return times(g, widen(g, grouped_matmul(g, times(g, queries, early), ops_transpose(g, keys))), scale / early);
}

const Node *ops_attention_sum(Graph *g, const Node *weights, const Node *values) {
    return grouped_matmul(g, node_cast(g, weights, values->dtype), values);
}

/* This reads only the masks, so the softmax between the two products still fuses. */
const Node *ops_sees_a_key(Graph *g, AttentionOptions options) {
    const Node *visible = options.mask ? options.mask : node_int(g, DT_BOOL, 1);
    if (options.bias) visible = both(g, visible, invert(g, equal(g, options.bias, like(g, options.bias, -INFINITY))));
    return visible->shape.rank ? node_reduce(g, OP_MAX, visible, 1U << (visible->shape.rank - 1)) : visible;
}

enum { HAS_BIAS = 1, HAS_MASK = 2, ZERO_IF_BLIND = 4, IN_FLOAT64 = 8 };

static const Node *marked(Graph *g, const Node *output, const Node *queries, const Node *keys, const Node *values,
                          AttentionOptions o) {
    const Node *nothing = node_int(g, DT_BOOL, 1);
    const Node *operands[] = {queries, keys, values, o.bias ? o.bias : nothing, o.mask ? o.mask : nothing};
    int flags =
        (o.bias ? HAS_BIAS : 0) | (o.mask ? HAS_MASK : 0) | o.zero_if_blind * ZERO_IF_BLIND | o.in_float64 * IN_FLOAT64;
    return node_marked(g, output, (Mark){MARK_ATTENTION, flags, o.scale, o.cap}, operands, COUNT(operands));
}

AttentionOptions attention_of_mark(const Node *marked) {
    Mark mark = marked->as.mark;
    return (AttentionOptions){mark.alpha,
                              mark.beta,
                              mark.number & HAS_BIAS ? marked->sources[4] : NULL,
                              mark.number & HAS_MASK ? marked->sources[5] : NULL,
                              mark.number & ZERO_IF_BLIND,
                              mark.number & IN_FLOAT64};
}

const Node *ops_softmax_with_sinks(Graph *g, const Node *logits, const Node *sinks) {
    const uint32_t last = 1U << (logits->shape.rank - 1);
    const Node *x = widen(g, logits), *top = node_reduce(g, OP_MAX, x, last);
    sinks = node_expand(g, node_cast(g, sinks, x->dtype), top->shape);
    top = maximum(g, top, sinks);
    const Node *weights = node_unary(g, OP_EXP, sub(g, x, top));
    const Node *total = add(g, node_reduce(g, OP_ADD, weights, last), node_unary(g, OP_EXP, sub(g, sinks, top)));
    return node_cast(g, mul(g, weights, reciprocal(g, total)), logits->dtype);
}

static const Node *without_casts(const Node *x) {
    while (x->op == OP_CAST && dtype_is_float(x->sources[0]->dtype)) x = x->sources[0];
    return x;
}

/* Nodes are interned, so each guess is confirmed by making it again. */
const Node *ops_softmax_without_last(Graph *g, const Node *weights) {
    const int last = weights->shape.rank - 1;
    const Node *softmax = without_casts(weights), *x = softmax;
    for (const Op *step = (const Op[]){OP_MUL, OP_EXP, OP_SUB, OP_CONST}; *step != OP_CONST; step++) {
        if (x->op != *step) return NULL;
        x = x->sources[0];
    }
    if (ops_softmax(g, x, 1U << last) != softmax) return NULL;
    x = without_casts(x);
    if (x->op == OP_SUB && sub(g, x->sources[0], ops_reduce(g, REDUCE_MAX, x->sources[0], 1U << last)) == x)
        x = without_casts(x->sources[0]);
    if (x->op != OP_CONCAT || x->as.axis != last || x->source_count != 2 || x->sources[1]->shape.dims[last] != 1)
        return NULL;
    return node_cast(g, ops_softmax_with_sinks(g, widen(g, x->sources[0]), x->sources[1]), weights->dtype);
}

AttentionResult ops_attention(Graph *g, const Node *queries, const Node *keys, const Node *values,
                              AttentionOptions options) {
    AttentionResult r;
    r.capped = r.scores = ops_attention_scores(g, queries, keys, options.scale);
    Shape shape = r.scores->shape;
    if (options.cap > 0) r.capped = times(g, node_unary(g, OP_TANH, times(g, r.scores, 1 / options.cap)), options.cap);
    r.masked = r.capped;
    if (options.bias) r.masked = add(g, r.masked, node_expand(g, node_cast(g, options.bias, r.masked->dtype), shape));
    if (options.mask)
        r.masked = node_select(g, node_expand(g, options.mask, shape), r.masked, like(g, r.masked, -INFINITY));
    const Node *logits = options.in_float64 ? node_cast(g, r.masked, DT_F64) : r.masked;
    r.weights = options.sinks ? ops_softmax_with_sinks(g, logits, ops_along(g, options.sinks, 4, 1))
                              : ops_softmax(g, logits, 1U << 3);
    r.output = node_cast(g, ops_attention_sum(g, r.weights, values), queries->dtype);
    if (options.zero_if_blind) {
        r.weights = or_zero(g, ops_sees_a_key(g, options), r.weights);
        r.output = or_zero(g, ops_sees_a_key(g, options), r.output);
    }
    if (!options.sinks) r.output = marked(g, r.output, queries, keys, values, options);
    return r;
}

const Node *ops_causal_mask(Graph *g, Size queries, Size keys, Size past) {
    return at_most(g, ops_diagonals(g, queries, keys), size_as(g, past, DT_I32));
}

const Node *ops_split_heads(Graph *g, const Node *x, int64_t heads) {
    return ops_move_axis(g, ops_split_axis(g, x, 2, heads), 2, 1);
}

const Node *ops_join_heads(Graph *g, const Node *x) { return ops_merge_axes(g, ops_move_axis(g, x, 1, 2), 2, 4); }

const Node *ops_rotate_pairs(Graph *g, const Node *x, const Node *cosines, const Node *sines, bool interleaved) {
    require_axis(g, "rotate", cosines, 0);
    int last = x->shape.rank - 1, step = interleaved ? 2 : 1;
    Size pairs = cosines->shape.dims[cosines->shape.rank - 1], rotated = size_mul(g, pairs, 2);
    const Node *a = widen(g, node_slice(g, x, last, 0, pairs, step));
    const Node *b = widen(g, node_slice(g, x, last, interleaved ? 1 : pairs, pairs, step));
    cosines = node_expand(g, node_cast(g, cosines, a->dtype), a->shape);
    sines = node_expand(g, node_cast(g, sines, a->dtype), a->shape);
    const Node *turned[] = {node_cast(g, sub(g, mul(g, cosines, a), mul(g, sines, b)), x->dtype),
                            node_cast(g, add(g, mul(g, sines, a), mul(g, cosines, b)), x->dtype)};
    const Node *rest = node_slice(g, x, last, rotated, size_sub(g, x->shape.dims[last], rotated), 1);
    if (!interleaved) return CONCAT(g, last, turned[0], turned[1], rest);
    return CONCAT(g, last, ops_merge_axes(g, ops_stack(g, turned, 2, last + 1), last, last + 2), rest);
}
