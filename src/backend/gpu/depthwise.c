/* A small depthwise convolution costs less than its launch. Written as a sum of shifted views, it is elementwise work,
 * which the matmul after it can do as it fetches its left operand. */
#include "backend/gpu/part.h"

enum { MOST_TAPS = 9, MOST_VISITS = 48 };

static bool is_small_depthwise(const Node *conv) {
    const Node *weights = conv->sources[1];
    const int64_t *w = weights->shape.dims;
    const Window *window = &conv->as.window;
    for (int axis = 0; axis < 2; axis++)
        if (window->ends[axis] || min64(window->pad_before[axis], window->pad_after[axis]) < 0) return false;
    return weights->constant && w[3] * w[4] == 1 && w[1] * w[2] <= MOST_TAPS;
}

/* [tap, channel], and stored so: a view alone would be read with the strides of the model's own weights. */
static const Node *by_taps(Graph *g, const Node *weights) {
    int64_t channels = weights->shape.dims[0];
    const Node *turned =
        node_permute(g, node_reshape(g, weights, SHAPE(channels, weights->count / channels)), (int[]){1, 0});
    return node_pad(g, turned, (int64_t[2]){0}, (int64_t[2]){1, 0}, (Scalar){0});
}

static const Node *sum_of_taps(Graph *g, const Node *conv) {
    g->origin = conv->origin;
    const Window *window = &conv->as.window;
    const int64_t *w = conv->sources[1]->shape.dims;
    const Node *x = node_pad(g, conv->sources[0], (int64_t[]){0, window->pad_before[0], window->pad_before[1], 0},
                             (int64_t[]){0, window->pad_after[0], window->pad_after[1], 0}, (Scalar){0});
    const Node *weights = by_taps(g, conv->sources[1]), *sum = NULL;
    for (int64_t tap = 0; tap < w[1] * w[2]; tap++) {
        const Node *shifted = x;
        for (int axis = 0; axis < 2; axis++)
            shifted = node_slice(g, shifted, axis + 1, (axis ? tap % w[2] : tap / w[2]) * window->dilation[axis],
                                 conv->shape.dims[axis + 1], window->stride[axis]);
        const Node *term = node_binary(g, OP_MUL, shifted, node_slice(g, weights, 0, tap, 1, 1));
        sum = sum ? node_binary(g, OP_ADD, sum, term) : term;
    }
    return sum;
}

typedef struct {
    const Node *conv;
    int visits;
} Search;

/* NULL unless `node` is made of constants and one such convolution. */
static const Node *respelled(Graph *g, const Node *node, Search *search) {
    if (node->constant) return node;
    if (node->live || node->counted || ++search->visits > MOST_VISITS) return NULL;
    if (node->op == OP_CONV)
        return (!search->conv || search->conv == node) && is_small_depthwise(node) ? sum_of_taps(g, search->conv = node)
                                                                                   : NULL;
    if (!op_is_elementwise(node->op) && !(node->op == OP_VIEW && view_is_reshape(node))) return NULL;
    const Node **sources = NEW(g->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++)
        if (!(sources[s] = respelled(g, node->sources[s], search))) return NULL;
    g->origin = node->origin;
    return node_with_sources(g, node, sources);
}

const Node *absorb_depthwise(Graph *g, const Node *matmul) {
    const char *origin = g->origin;
    const Node *a = respelled(g, matmul->sources[0], &(Search){0});
    g->origin = origin;
    return a ? node_with_sources(g, matmul, (const Node *[]){a, matmul->sources[1]}) : matmul;
}
