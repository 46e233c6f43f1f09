/* Rewrites that give CUDA's templates the operands that they are fast on. */
#include "backend/cuda/wgmma.h"

#include "graph/live.h"
#include "graph/packed.h"
#include "schedule/pieces.h"

enum { LEAST_SPLIT_DEPTH = 512, MOST_SPLITS = 16, FEW_CHANNELS = 12 };

bool is_large_matmul(const Cuda *cuda, const Node *node) {
    const int64_t *dims = node->shape.dims;
    return node->op == OP_MATMUL && is_large(cuda, node->dtype, dims[0], dims[1], dims[2],
                                             node->sources[0]->shape.dims[2], node->sources[1]->constant);
}

static bool rows_are_aligned(const Node *matrix, int along) {
    View view = matrix->op == OP_VIEW ? matrix->as.view : view_identity(matrix->shape);
    return view.strides[along] == 1 &&
           (view.offset | view.strides[0] * (matrix->shape.dims[0] > 1) | view.strides[3 - along]) % 8 == 0;
}

/* The same matrix, from a copy whose rows run along this axis and start on 16 bytes. */
static const Node *with_aligned_rows(Graph *g, const Node *matrix, int along) {
    const int order[] = {0, 3 - along, along};
    int64_t length = matrix->shape.dims[along];
    const Node *copy = node_pad(g, node_permute(g, matrix, order), (int64_t[]){0, 0, 0},
                                (int64_t[]){0, 0, 8 - length % 8}, (Scalar){0});
    return node_permute(g, node_slice(g, copy, 2, 0, length, 1), order);
}

/* The copy engine needs aligned rows along either axis, and mma's fragments need them along the depth. */
static const Node *align_operands(Graph *g, const Node *matmul, const Cuda *cuda) {
    const Node *sources[] = {matmul->sources[0], matmul->sources[1]};
    for (int s = 0; s < 2; s++) {
        const Node *x = sources[s];
        int along = !has_wgmma_for(cuda, x->dtype) ? 2 - s : x->op == OP_VIEW && x->as.view.strides[1] == 1 ? 1 : 2;
        if (!(s == 1 && x->constant) && !rows_are_aligned(x, along)) sources[s] = with_aligned_rows(g, x, along);
    }
    return node_with_sources(g, matmul, sources);
}

/* A fragment is 16 bytes of one pixel, so a first layer's three channels are padded to fill one. */
static const Node *fill_fragments(Graph *g, const Node *node) {
    int64_t channels = node->sources[0]->shape.dims[3],
            missing = round_up(channels, step_depth(node->dtype) / 4) - channels;
    const int64_t none[5] = {0}, after[5] = {[3] = missing};
    return node_conv(g, node_pad(g, node->sources[0], none, after, (Scalar){0}),
                     node_pad(g, node->sources[1], none, after, (Scalar){0}), node->as.window);
}

static bool is_large_conv(const Cuda *cuda, const Node *conv) {
    const Node *weights = conv->sources[1];
    const int64_t *w = weights->shape.dims;
    int64_t pixels = conv->count / conv->shape.dims[3], depth = w[1] * w[2] * round_up(w[3], 8);
    return weights->constant && is_large(cuda, conv->dtype, w[0], pixels, w[4], depth, true) &&
           conv->count * depth >= LEAST_CONV_PRODUCTS;
}

/* The copy engine takes a group's channels in slabs of at least 16. */
static const Node *fill_slabs(Graph *g, const Node *conv) {
    const Node *x = conv->sources[0], *weights = conv->sources[1];
    const int64_t *in = x->shape.dims, *w = weights->shape.dims;
    const int64_t none[5] = {0}, missing = round_up(w[3], 16) - w[3];
    if (!missing || w[1] * w[2] == 1) return conv;
    x = node_pad(g, node_reshape(g, x, SHAPE(in[0], in[1], in[2], w[0], w[3])), none, (int64_t[5]){[4] = missing},
                 (Scalar){0});
    return node_conv(g, node_reshape(g, x, SHAPE(in[0], in[1], in[2], w[0] * (w[3] + missing))),
                     node_pad(g, weights, none, (int64_t[5]){[3] = missing}, (Scalar){0}), conv->as.window);
}

/* Windows that do not overlap, as a transformer's patches, are copied out as the rows of a matmul. Channels go first in
 * a row, as they do in a model's input. */
static const Node *patches_as_rows(Graph *g, const Node *conv) {
    const Node *x = conv->sources[0];
    const int64_t *w = conv->sources[1]->shape.dims, *out = conv->shape.dims, *stride = conv->as.window.stride;
    const int64_t depth = w[1] * w[2] * w[3], none[3] = {0}, missing = round_up(depth, 16) - depth;
    const View image = view_identity(x->shape);
    const int64_t *s = image.strides;
    x = node_view(g, x, SHAPE(out[0], out[1], out[2], w[3], w[1], w[2]),
                  (View){0, {s[0], s[1] * stride[0], s[2] * stride[1], 1, s[1], s[2]}});
    x = node_pad(g, node_reshape(g, x, SHAPE(1, x->count / depth, depth)), none, (int64_t[]){0, 0, missing},
                 (Scalar){0});
    const Node *weights =
        node_reshape(g, node_permute(g, conv->sources[1], (int[]){0, 3, 1, 2, 4}), SHAPE(1, depth, w[4]));
    const Node *rows = node_matmul(g, x, node_pad(g, weights, none, (int64_t[]){0, missing, 0}, (Scalar){0}));
    return node_reshape(g, rows, conv->shape);
}

static int64_t window_row_channels(const Node *conv) {
    return round_up(conv->sources[1]->shape.dims[3], 8 / lanes_dividing(conv->as.window.stride[1], 8));
}

/* With few channels, a whole row of the window is a short run in a padded image. It is read as one pixel's channels,
 * through a view in which pixels overlap. Each must start on 16 bytes. */
static const Node *window_rows_as_pixels(Graph *g, const Node *conv) {
    const int64_t *in = conv->sources[0]->shape.dims, *w = conv->sources[1]->shape.dims;
    Window window = conv->as.window;
    int64_t channels = window_row_channels(conv), width = in[2] + window.pad_before[1] + window.pad_after[1];
    const Node *x =
        node_pad(g, conv->sources[0], (int64_t[]){0, 0, window.pad_before[1], 0},
                 (int64_t[]){0, 0, window.pad_after[1] + round_up(width, 8) - width, channels - w[3]}, (Scalar){0});
    View view = view_identity(x->shape);
    view.strides[2] *= window.stride[1];
    x = node_view(g, x, SHAPE(in[0], in[1], conv->shape.dims[2], w[2] * channels), view);
    const Node *weights =
        node_pad(g, conv->sources[1], (int64_t[5]){0}, (int64_t[5]){[3] = channels - w[3]}, (Scalar){0});
    window.stride[1] = 1;
    window.pad_before[1] = window.pad_after[1] = 0;
    return node_conv(g, x, node_reshape(g, weights, SHAPE(1, w[1], 1, w[2] * channels, w[4])), window);
}

static const Node *adapt_conv(Graph *g, const Node *conv, const Cuda *cuda) {
    const int64_t *w = conv->sources[1]->shape.dims;
    const Window *window = &conv->as.window;
    bool is_fixed = !window->ends[0] && !window->ends[1] && !live_of(g, conv->sources[0]);
    bool by_wgmma = is_fixed && has_wgmma_for(cuda, conv->dtype) && is_large_conv(cuda, conv);
    bool walks = by_wgmma && copy_engine_walks(window, w + 1), are_patches = by_wgmma;
    if (w[0] > 1) return walks && w[3] > 8 ? fill_slabs(g, conv) : conv;
    for (int i = 0; i < 2; i++)
        are_patches &= window->stride[i] >= w[i + 1] && window->dilation[i] == 1 && !window->pad_before[i] &&
                       !window->pad_after[i];
    if (are_patches && (w[3] % 8 || !walks)) return patches_as_rows(g, conv);
    bool shortens = w[2] > 1 && window->dilation[1] == 1 && window_row_channels(conv) < round_up(w[3], 8);
    if (walks && w[3] <= FEW_CHANNELS && shortens) return window_rows_as_pixels(g, conv);
    return fill_fragments(g, conv);
}

/* A small, deep result would leave most multiprocessors idle, so slices of the depth become a batch. */
static const Node *split_depth(Graph *g, const Node *matmul, const Cuda *cuda) {
    const Node *a = matmul->sources[0], *b = matmul->sources[1];
    int64_t rows = a->shape.dims[1], depth = a->shape.dims[2], columns = b->shape.dims[2];
    int64_t idle = cuda->gpu.units / (ceil_div(rows, 128) * ceil_div(columns, 128));
    int64_t splits =
        depth % 64 ? 1 : lanes_dividing(depth / 64, min64(min64(idle, MOST_SPLITS), depth / LEAST_SPLIT_DEPTH));
    if ((cuda->is_nested && b->constant) || packed_columns(b) || a->shape.dims[0] > 1 || rows < 64 || splits < 4 ||
        depth < 8 * LEAST_SPLIT_DEPTH)
        return align_operands(g, matmul, cuda);
    return sum_of_pieces(g, matmul, align_operands(g, matmul_pieces(g, matmul, splits), cuda));
}

static const Node *adapt_matmul(Graph *g, const Node *matmul, const Cuda *cuda) {
    bool large = is_large_matmul(cuda, matmul);
    const Node *split = large && has_wgmma_for(cuda, matmul->dtype) ? matmul : split_deep_matmul(g, matmul, &cuda->gpu);
    return large && split == matmul ? split_depth(g, matmul, cuda) : split;
}

const Node *cuda_adapt(Graph *g, const Node *node, const void *target) {
    const Cuda *cuda = target;
    if (node->op == OP_REDUCE) return split_long_rows(g, node, &cuda->gpu);
    if (node->op == OP_MATMUL) return adapt_matmul(g, node, cuda);
    return node->op == OP_CONV && has_tensor_cores_for(cuda, node->dtype) ? adapt_conv(g, node, cuda) : node;
}
