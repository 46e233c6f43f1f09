/* Finds the contractions whose operands are bytes less a zero point, perhaps times a scale. QLinear operators and
 * dequantised pairs both come to this. The differences fit int16, which x86 multiplies twice as fast as floats. */
#include "backend/cpu/cpu.h"
#include "graph/evaluate.h"

#include <math.h>

enum {
    MOST_STEPS = 8,
    LEAST_GROUP = 8,
    /* channels; narrower groups are quicker as floats */ MOST_DEPTH =
        INT32_MAX / (383 * 383) /* no sum overflows, whatever the bytes' signs */
};

/* A node is `shorts` times `scale`. */
typedef struct {
    const Node *shorts; /* NULL if it is not */
    const Node *scale;  /* of the same shape, or NULL for 1 */
} Factors;

/* A node as int16, if each of its values is a byte. */
static const Node *as_bytes(Graph *g, const Node *node, int steps) {
    Scalar value;
    if (dtype_is_int(node->dtype) && dtype_size(node->dtype) == 1) return node_cast(g, node, DT_I16);
    if (node_is_uniform(node, &value)) {
        double number = scalar_cast(node->dtype, DT_F64, value).f;
        return number == rint(number) && number >= INT8_MIN && number <= UINT8_MAX ? node_cast(g, node, DT_I16) : NULL;
    }
    bool keeps_values =
        node->op == OP_VIEW || (node->op == OP_CAST && (node->dtype == DT_F32 || node->dtype == DT_I32));
    const Node *source = keeps_values && steps ? as_bytes(g, node->sources[0], steps - 1) : NULL;
    return source && node->op == OP_VIEW ? node_view(g, source, node->shape, node->as.view) : source;
}

static Factors factors_of(Graph *g, const Node *node, int steps) {
    Factors f = {as_bytes(g, node, MOST_STEPS), NULL};
    if (f.shorts || !steps) return f;
    if (node->op == OP_SUB) {
        const Node *bytes = as_bytes(g, node->sources[0], MOST_STEPS),
                   *zero = as_bytes(g, node->sources[1], MOST_STEPS);
        if (bytes && zero) f.shorts = node_binary(g, OP_SUB, bytes, zero);
    } else if (node->op == OP_MUL && node->dtype == DT_F32 && node->sources[1]->constant) {
        f = factors_of(g, node->sources[0], steps - 1);
        if (f.shorts) f.scale = f.scale ? node_binary(g, OP_MUL, f.scale, node->sources[1]) : node->sources[1];
    } else if (node->op == OP_VIEW) {
        f = factors_of(g, node->sources[0], steps - 1);
        if (f.shorts) f.shorts = node_view(g, f.shorts, node->shape, node->as.view);
        if (f.shorts && f.scale) f.scale = node_view(g, f.scale, node->shape, node->as.view);
    }
    return f;
}

/* The one finite value that a scale has along these axes, or NULL. */
static const Node *common_scale(Graph *g, const Node *scale, uint32_t axes) {
    Scalar value;
    if (node_is_uniform(scale, &value)) return isfinite(value.f) ? node_scalar(g, DT_F32, value) : NULL;
    const Node *least = node_reduce(g, OP_MIN, scale, axes);
    const void *spreads = node_values(g, node_binary(g, OP_SUB, node_reduce(g, OP_MAX, scale, axes), least));
    for (int64_t i = 0; i < least->count; i++)
        if (scalar_load(DT_F32, spreads, i).f != 0) return NULL;
    return least;
}

static const Node *with_even(Graph *g, const Node *node, int axis) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[axis] = node->shape.dims[axis] % 2;
    return after[axis] ? node_pad(g, node, before, after, (Scalar){0}) : node;
}

const Node *contract_as_shorts(Graph *g, const Node *node) {
    const Node *weights = node->sources[1];
    bool is_conv = node->op == OP_CONV;
    int last = weights->shape.rank - 1;
    int64_t groups = weights->shape.dims[0], channels = weights->shape.dims[last - 1];
    if (!weights->constant || (node->dtype != DT_F32 && node->dtype != DT_I32)) return NULL;
    if (shape_span(weights->shape, 1, last) > MOST_DEPTH ||
        (is_conv && groups > 1 && (channels % 2 || channels < LEAST_GROUP)))
        return NULL;
    Factors a = factors_of(g, node->sources[0], MOST_STEPS);
    Factors b = a.shorts ? factors_of(g, weights, MOST_STEPS) : a;
    if (!b.shorts) return NULL;
    const Node *a_scale = a.scale ? common_scale(g, a.scale, (1U << a.scale->shape.rank) - 1) : NULL;
    const Node *scale = b.scale ? common_scale(g, b.scale, (1U << last) - 2) : NULL;
    if ((a.scale && !a_scale) || (b.scale && !scale)) return NULL;

    Window window = node->as.window;
    if (!is_conv || groups == 1) {
        a.shorts = with_even(g, a.shorts, a.shorts->shape.rank - 1);
        b.shorts = with_even(g, b.shorts, last - 1);
    }
    if (is_conv) a.shorts = pad_beforehand(g, a.shorts, weights, &window);
    const Node *left = node_cast(g, a.shorts, DT_I32), *right = node_cast(g, b.shorts, DT_I32);
    const Node *sums =
        node_cast(g, is_conv ? node_conv(g, left, right, window) : node_matmul(g, left, right), node->dtype);
    if (scale && is_conv) scale = node_reshape(g, scale, SHAPE(scale->count));
    if (a_scale) scale = scale ? node_binary(g, OP_MUL, scale, node_reshape(g, a_scale, SCALAR_SHAPE)) : a_scale;
    return scale ? node_binary(g, OP_MUL, sums, scale) : sums;
}
