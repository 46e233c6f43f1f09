/* The gradients of matrix products and convolutions, which are more of the same. */
#include "gradient/rules.h"

#include "ops/window.h"

/* Whether a matrix lies in memory column by column, as a linear layer's weight does. */
static bool is_transposed(const Node *x) {
    return x->op == OP_VIEW && x->as.view.strides[1] == 1 && x->as.view.strides[2] > 1;
}

/* Each gradient is made to lie as its operand does, so that an update reads both in order. */
const Node *pull_matmul(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *left = source ? ops_transpose(g, y->sources[0]) : dy;
    const Node *right = source ? dy : ops_transpose(g, y->sources[1]);
    if (!is_transposed(y->sources[source])) return node_matmul(g, left, right);
    return ops_transpose(g, node_matmul(g, ops_transpose(g, right), ops_transpose(g, left)));
}

static const Node *pull_image(Graph *g, const Node *y, const Node *dy) {
    const Node *x = y->sources[0], *weights = y->sources[1];
    const Window *w = &y->as.window;
    Sliding sliding = {.rank = 2};
    for (int i = 0; i < 2; i++) {
        Slide *s = &sliding.axes[i];
        *s = (Slide){weights->shape.dims[1 + i], w->stride[i], w->dilation[i], w->pad_before[i], 0};
        Size covered = size_add(g, size_mul(g, y->shape.dims[1 + i], s->stride), slide_reach(*s) - s->stride);
        s->after = size_sub(g, covered, size_add(g, x->shape.dims[1 + i], s->before));
    }
    const Node *filters = ops_merge_axes(g, PERMUTE(g, weights, 0, 4, 3, 1, 2), 0, 2);
    return PERMUTE(g, ops_conv_transpose(g, PERMUTE(g, dy, 0, 3, 1, 2), filters, NULL, weights->shape.dims[0], sliding),
                   0, 2, 3, 1);
}

/* [batch, height', width', rows, columns, channels] */
static const Node *windows_of(Graph *g, const Node *conv) {
    const Window *w = &conv->as.window;
    const Size before[MAX_RANK] = {0, w->pad_before[0], w->pad_before[1]};
    const Size after[MAX_RANK] = {0, w->pad_after[0], w->pad_after[1]};
    const Node *padded = node_pad(g, conv->sources[0], before, after, (Scalar){0});
    const Size *out = conv->shape.dims, *taps = conv->sources[1]->shape.dims + 1;
    const Stride along[MAX_RANK] = {{1, 1},
                                    {(int32_t)w->stride[0], 2},
                                    {(int32_t)w->stride[1], 4},
                                    {(int32_t)w->dilation[0], 2},
                                    {(int32_t)w->dilation[1], 4},
                                    {1, 8}};
    return node_arrange(g, padded, SHAPE(out[0], out[1], out[2], taps[0], taps[1], padded->shape.dims[3]), along, NULL);
}

static const Node *pull_weights(Graph *g, const Node *y, const Node *dy) {
    const Shape shape = y->sources[1]->shape;
    const int64_t groups = shape.dims[0], taps = shape.dims[1] * shape.dims[2], in = shape.dims[3], out = shape.dims[4];
    const Node *windows = windows_of(g, y);
    if (in == 1 && out == 1) {
        const Node *each = mul(g, widen(g, windows), widen(g, ops_unsqueeze(g, ops_unsqueeze(g, dy, 3), 3)));
        const Node *sums = node_narrow(g, node_reduce(g, OP_ADD, each, axes_between(0, 3)), dy->dtype);
        return node_reshape(g, ops_transpose(g, node_reshape(g, sums, SHAPE(taps, groups))), shape);
    }
    Size pixels = size_span(g, y->shape, 0, 3);
    const Node *rows = PERMUTE(g, node_reshape(g, windows, SHAPE(pixels, taps, groups, in)), 2, 0, 1, 3);
    const Node *columns = PERMUTE(g, node_reshape(g, dy, SHAPE(pixels, groups, out)), 1, 0, 2);
    return node_reshape(g, node_matmul(g, ops_transpose(g, ops_merge_axes(g, rows, 2, 4)), columns), shape);
}

const Node *pull_conv(Graph *g, const Node *y, const Node *dy, int source) {
    return source ? pull_weights(g, y, dy) : pull_image(g, y, dy);
}
