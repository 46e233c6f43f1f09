/* Rewrites that give CUDA's templates the operands that they are fast on. */
#include "backend/cuda/wgmma.h"

#include "backend/cuda/layers.h"
#include "graph/live.h"
#include "graph/packed.h"
#include "schedule/bytes.h"
#include "schedule/pieces.h"

enum { LEAST_SPLIT_DEPTH = 512, MOST_SPLITS = 16, FEW_CHANNELS = 12, MOST_PAIRED_DEPTH = 128 };

bool is_large_matmul(const Cuda *cuda, const Node *node) {
    const int64_t *dims = node->shape.dims;
    return node->op == OP_MATMUL && has_tensor_cores_for(cuda, node->dtype) &&
           is_large(cuda, node->dtype, dims[0], dims[1], dims[2], node->sources[0]->shape.dims[2],
                    node->sources[1]->constant);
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
    if (weights->constant && w[0] == 1 && w[4] >= SPAN / 2 && conv->count >= LEAST_RESULTS) return true;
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

/* A convolution that is yet to be made. */
typedef struct {
    const Node *x, *weights;
    Window window;
} Convolution;

static int64_t piece_of(Convolution c) { return PIECE_BYTES / dtype_size(c.x->dtype); }

static int64_t window_row_channels(Convolution c) {
    return round_up(c.weights->shape.dims[3], piece_of(c) / lanes_dividing(c.window.stride[1], piece_of(c)));
}

static bool has_short_window_rows(Convolution c) {
    const int64_t *w = c.weights->shape.dims;
    return w[3] <= FEW_CHANNELS && w[2] > 1 && c.window.dilation[1] == 1 &&
           window_row_channels(c) < round_up(w[3], piece_of(c));
}

/* Each pixel takes the channels of those in the `rows` - 1 rows below it. */
static const Node *join_rows(Graph *g, const Node *images, int64_t rows) {
    const int64_t *in = images->shape.dims, height = in[1] / rows;
    const Node *x =
        node_reshape(g, node_slice(g, images, 1, 0, height * rows, 1), SHAPE(in[0] * height, rows, in[2], in[3]));
    return node_reshape(g, node_permute(g, x, (int[]){0, 2, 1, 3}), SHAPE(in[0], height, in[2], rows * in[3]));
}

/* With few channels, a whole row of the window is a short run in a padded image. It is read as one pixel's channels,
 * through a view in which pixels overlap. Each must start on 16 bytes. If that takes much padding, several `rows` of
 * the image fill it. */
static Convolution window_rows_as_pixels(Graph *g, Convolution c, int64_t rows, Scalar fill) {
    const int64_t *in = c.x->shape.dims, *w = c.weights->shape.dims;
    Window window = c.window;
    int64_t channels = window_row_channels(c), width = in[2] + window.pad_before[1] + window.pad_after[1];
    int64_t taps = ceil_div(w[1], rows), more[5] = {[1] = taps * rows - w[1], [3] = channels / rows - w[3]};
    int64_t before[4] = {0}, after[4] = {0, more[1], round_up(width, piece_of(c)) - width, more[3]};
    for (int axis = rows > 1 ? 0 : 1; axis < 2; axis++) {
        before[axis + 1] += window.pad_before[axis], after[axis + 1] += window.pad_after[axis];
        window.pad_before[axis] = window.pad_after[axis] = 0;
    }
    const Node *x = join_rows(g, node_pad(g, c.x, before, after, fill), rows);
    View view = view_identity(x->shape);
    view.strides[2] *= window.stride[1];
    x = node_view(g, x, SHAPE(in[0], x->shape.dims[1], (width - w[2]) / window.stride[1] + 1, w[2] * channels), view);
    const Node *weights = node_pad(g, c.weights, (int64_t[5]){0}, more, (Scalar){0});
    weights = join_rows(g, node_reshape(g, weights, SHAPE(1, taps * rows, w[2], channels / rows * w[4])), rows);
    window.stride[0] /= rows, window.stride[1] = 1;
    return (Convolution){x, node_reshape(g, weights, SHAPE(1, taps, 1, w[2] * channels, w[4])), window};
}

static bool is_fixed(Graph *g, const Node *conv) {
    return !conv->as.window.ends[0] && !conv->as.window.ends[1] && !live_of(g, conv->sources[0]);
}

static const Node *adapt_conv(Graph *g, const Node *conv, const Cuda *cuda) {
    const int64_t *w = conv->sources[1]->shape.dims;
    const Window *window = &conv->as.window;
    bool by_wgmma = is_fixed(g, conv) && has_wgmma_for(cuda, conv->dtype) && is_large_conv(cuda, conv);
    bool walks = by_wgmma && copy_engine_walks(window, w + 1), are_patches = by_wgmma;
    if (w[0] > 1) return walks && w[3] > 8 ? fill_slabs(g, conv) : conv;
    for (int i = 0; i < 2; i++)
        are_patches &= window->stride[i] >= w[i + 1] && window->dilation[i] == 1 && !window->pad_before[i] &&
                       !window->pad_after[i];
    if (are_patches && (w[3] % 8 || !walks)) return patches_as_rows(g, conv);
    Convolution c = {conv->sources[0], conv->sources[1], *window};
    if (!walks || !has_short_window_rows(c)) return fill_fragments(g, conv);
    c = window_rows_as_pixels(g, c, 1, (Scalar){0});
    return node_conv(g, c.x, c.weights, c.window);
}

/* How many rows would fit into the channels that a pixel is padded to. */
static int64_t rows_in_padding(Convolution c) {
    const int64_t *w = c.weights->shape.dims;
    bool can_join = w[1] > 1 && c.window.dilation[0] == 1 && min64(c.window.pad_before[0], c.window.pad_after[0]) >= 0;
    return can_join ? lanes_dividing(c.window.stride[0], window_row_channels(c) / w[3]) : 1;
}

/* Taps that count for nothing bring each row of the window to whole pieces. */
static void shorten_byte_windows(Graph *g, ByteProduct *p) {
    Convolution c = {p->codes, p->weights, p->window};
    Scalar zero;
    if (!has_short_window_rows(c) || p->weight_zero || !node_is_uniform(p->zero, &zero) ||
        min64(c.window.pad_before[1], c.window.pad_after[1]) < 0)
        return;
    int64_t taps = c.weights->shape.dims[2];
    int64_t more = round_up(taps, PIECE_BYTES / lanes_dividing(window_row_channels(c), PIECE_BYTES)) - taps;
    c.weights = node_pad(g, c.weights, (int64_t[5]){0}, (int64_t[5]){[2] = more}, (Scalar){0});
    c.window.pad_after[1] += more;
    c = window_rows_as_pixels(g, c, rows_in_padding(c), zero);
    p->codes = c.x, p->weights = c.weights, p->window = c.window, p->channels = c.x->shape.dims[3];
}

static bool has_short_rows(Graph *g, const ByteProduct *p) {
    const int64_t *w = p->weights->shape.dims;
    return p->channels % PIECE_BYTES == PIECE_BYTES / 2 && p->channels < MOST_PAIRED_DEPTH && w[0] == 1 &&
           p->codes->shape.dims[1] % 2 == 0 && !p->weight_zero && !live_of(g, p->codes);
}

/* Two rows together are whole pieces, which saves a padded copy. Each meets its own copy of the weights, and zeros. */
static const Node *two_rows_as_one(Graph *g, ByteProduct p) {
    const int64_t *out = p.node->shape.dims, none[3] = {0}, columns[3] = {0, 0, out[2]};
    const Node *halves[] = {node_pad(g, p.weights, none, columns, (Scalar){0}),
                            node_pad(g, p.weights, columns, none, (Scalar){0})};
    const Node *scale = p.scale;
    p.codes = node_reshape(g, p.codes, SHAPE(1, out[1] / 2, 2 * p.channels));
    p.weights = node_concat(g, halves, 2, 1);
    p.scale = NULL;
    const Node *sums = node_reshape(g, byte_product_build(g, &p), p.node->shape);
    return scale ? node_binary(g, OP_MUL, sums, scale) : sums;
}

/* NULL unless it multiplies bytes. */
static const Node *contract_as_bytes(Graph *g, const Node *node) {
    ByteProduct p;
    if (!byte_product_of(g, node, &p)) return NULL;
    bool is_conv = node->op == OP_CONV;
    if (is_conv && p.weights->shape.dims[0] > 1) return byte_product_build(g, &p);
    if (!is_conv && has_short_rows(g, &p)) return two_rows_as_one(g, p);
    if (is_conv && is_fixed(g, node)) shorten_byte_windows(g, &p);
    byte_product_fill(g, &p, PIECE_BYTES);
    return byte_product_build(g, &p);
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
    const Node *split = large && dtype_is_half(matmul->dtype) ? matmul : split_deep_matmul(g, matmul, &cuda->gpu);
    return large && split == matmul ? split_depth(g, matmul, cuda) : split;
}

const Node *cuda_adapt(Graph *g, const Node *node, const void *target) {
    const Cuda *cuda = target;
    if (node->op == OP_REDUCE) return split_long_rows(g, node, &cuda->gpu);
    if (node->op == OP_ADD) return join_layers(g, node, cuda);
    const Node *of_bytes = op_is_contraction(node->op) && has_byte_cores(cuda) ? contract_as_bytes(g, node) : NULL;
    if (of_bytes) return of_bytes;
    if (node->op == OP_MATMUL) return adapt_matmul(g, node, cuda);
    return node->op == OP_CONV && has_tensor_cores_for(cuda, node->dtype) ? adapt_conv(g, node, cuda) : node;
}
