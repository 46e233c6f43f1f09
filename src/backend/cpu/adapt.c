/* Rewrites of the graph that suit the CPU's templates. */
#include "backend/cpu/cpu.h"

#include "schedule/domain.h"
#include "schedule/pieces.h"

enum { FEW_CHANNELS = 12, LEAST_SEPARATED_TAPS = 5, LEAST_LONG_SUM = 32 << 10 };

const Node *pad_beforehand(Graph *g, const Node *x, const Node *weights, Window *window, Scalar fill) {
    if (weights->shape.dims[0] > 1 || x->shape.dims[3] > FEW_CHANNELS || window->dilation[1] > 1) return x;
    if ((!window->pad_before[1] && !window->pad_after[1]) || window->ends[0] || window->ends[1] || live_of(g, x))
        return x;
    int64_t before[4] = {0}, after[4] = {0};
    for (int i = 1; i < 3; i++) {
        before[i] = window->pad_before[i - 1];
        after[i] = window->pad_after[i - 1];
        if (before[i] < 0 || after[i] < 0 || before[i] + after[i] > 4 * x->shape.dims[i]) return x;
    }
    for (int i = 0; i < 2; i++) window->pad_before[i] = window->pad_after[i] = 0;
    return node_pad(g, x, before, after, fill);
}

/* Leaves out the taps at the window's edges that are in the padding wherever the window is. */
static const Node *without_idle_taps(Graph *g, const Node *conv) {
    const Node *x = conv->sources[0], *weights = conv->sources[1];
    Window w = conv->as.window;
    for (int i = 0; i < 2 && weights->constant; i++) {
        int64_t taps = weights->shape.dims[i + 1], travel = (conv->shape.dims[i + 1] - 1) * w.stride[i];
        int64_t first = ceil_div(max64(w.pad_before[i] - travel, 0), w.dilation[i]);
        int64_t end = min64(ceil_div(w.pad_before[i] + x->shape.dims[i + 1], w.dilation[i]), taps);
        int64_t before = w.pad_before[i] - first * w.dilation[i], after = w.pad_after[i] - (taps - end) * w.dilation[i];
        if (w.ends[i] || first >= end || end - first == taps || before < 0 || after < 0) continue;
        weights = node_slice(g, weights, i + 1, first, end - first, 1);
        w.pad_before[i] = before;
        w.pad_after[i] = after;
    }
    if (weights == conv->sources[1] || (dtype_is_float(conv->dtype) && !are_finite(g, conv->sources[1]))) return conv;
    return node_conv(g, x, weights, w);
}

/* A network's last layer may have too few columns to fill a vector. Then each tap across the window gets columns of its
 * own, and their results are shifted and added. */
static const Node *with_taps_as_columns(Graph *g, const Node *conv, int lanes) {
    enum { SHIFTING_COST = 4 }; /* of an element, in a tile's multiplications */
    const Node *x = conv->sources[0], *weights = conv->sources[1];
    const int64_t *w = weights->shape.dims, taps = w[2], columns = w[4], depth = w[1] * w[3];
    Window window = conv->as.window;
    bool suits =
        conv->dtype == DT_F32 && weights->constant && w[0] == 1 && window.stride[1] == 1 && 4 * columns <= lanes + 4;
    int64_t cost = depth * ceil_div(taps * columns, lanes) + SHIFTING_COST * taps * columns;
    if (!suits || 3 * cost > 2 * depth * taps || window.ends[0] || window.ends[1] || live_of(g, x)) return conv;
    weights =
        node_reshape(g, node_permute(g, weights, (int[]){0, 1, 3, 2, 4}), SHAPE(1, w[1], 1, w[3], taps * columns));
    int64_t dilation = window.dilation[1];
    window.dilation[1] = 1;
    const Node *apart = node_conv(g, x, weights, window);
    const int64_t *out = conv->shape.dims, pixel = taps * columns;
    const Node *shifted = node_view(g, apart, SHAPE(out[0] * out[1], out[2], columns, taps),
                                    (View){0, {apart->shape.dims[2] * pixel, pixel, 1, dilation * pixel + columns}});
    return node_reshape(g, node_reduce(g, OP_ADD, shifted, 1U << 3), conv->shape);
}

/* Sums wrap alike at any width, and tiles have no lanes narrower than 32 bits. */
static const Node *contract_wider(Graph *g, const Node *node) {
    const Node *a = node_cast(g, node->sources[0], DT_I32), *b = node_cast(g, node->sources[1], DT_I32);
    return node_cast(g, node->op == OP_CONV ? node_conv(g, a, b, node->as.window) : node_matmul(g, a, b), node->dtype);
}

/* A tile's lanes run along the columns. With only one of those, or with one row against a transposed operand that would
 * have to be packed, lanes along the depth do better: each result is a sum of products. */
static const Node *as_dot_products(Graph *g, const Node *matmul, int lanes) {
    const Node *a = matmul->sources[0], *b = matmul->sources[1];
    int64_t groups = b->shape.dims[0], rows = a->shape.dims[1], depth = b->shape.dims[1], columns = b->shape.dims[2];
    bool is_turned = !b->constant && b->op == OP_VIEW && b->as.view.strides[1] == 1;
    if (depth < 4 * lanes || !(columns == 1 || (rows == 1 && is_turned))) return matmul;
    DType t = dtype_widened(matmul->dtype);
    b = node_reshape(g, node_permute(g, b, (int[]){0, 2, 1}), SHAPE(groups, columns, depth));
    const Node *sums = node_reduce(g, OP_ADD, node_binary(g, OP_MUL, node_cast(g, a, t), node_cast(g, b, t)), 4);
    return node_cast(g, node_reshape(g, sums, matmul->shape), matmul->dtype);
}

/* Where a pool's large windows overlap, the sum, least or greatest along one axis serves many of them. */
static const Node *reduce_by_axis(Graph *g, const Node *reduce) {
    const Node *windows = reduce->sources[0];
    Op combine = (Op)reduce->as.combine;
    bool separates = combine == OP_MIN || combine == OP_MAX || (combine == OP_ADD && reduce->dtype == DT_F32);
    if (windows->op != OP_VIEW || !separates) return reduce;
    const int64_t *strides = windows->as.view.strides, *dims = windows->shape.dims;
    for (int taps = 0; taps < windows->shape.rank; taps++)
        for (int places = 0; places < windows->shape.rank; places++) {
            bool slides =
                reduce->as.axes >> taps & 1 && !(reduce->as.axes >> places & 1) && strides[taps] == strides[places];
            if (!slides || min64(dims[taps], dims[places]) < LEAST_SEPARATED_TAPS ||
                windows->count < 2 * dims[taps] * reduce->count)
                continue;

            /* The other axes are reduced first, at each place that this one's taps reach. */
            Shape shape = windows->shape;
            shape.dims[places] += dims[taps] - 1;
            shape.dims[taps] = 1;
            const Node *partial = node_reduce(g, combine, node_view(g, windows->sources[0], shape, windows->as.view),
                                              (uint32_t)reduce->as.axes);
            View view = view_identity(partial->shape);
            view.strides[taps] = view.strides[places];
            shape = reduce->shape;
            shape.dims[taps] = dims[taps];
            return node_reduce(g, combine, node_view(g, partial, shape, view), 1U << taps);
        }
    return reduce;
}

/* Each vector of columns makes its own pass down the rows, so those come in pieces that stay in the cache. So do a few
 * long rows, for threads to share. Short runs within each row, as a group's channels are, are left for last. */
static const Node *reduce_long_sums(Graph *g, const Node *reduce) {
    enum { LEAST_ELEMENTS = 128 << 10, PIECE_ELEMENTS = 8 << 10, LEAST_ROWS = 32, FEW_ROWS = 4 };
    if (reduce->op != OP_REDUCE || reduce->count == reduce->sources[0]->count) return reduce;
    const Node *x = reduce->sources[0];
    Op combine = (Op)reduce->as.combine;
    Domain domain = domain_of_reduce(reduce);
    int axis = __builtin_ctz(domain.reduced), rank = domain.shape.rank;
    int64_t length = domain.shape.dims[axis], each = shape_span(domain.shape, axis, rank);
    if (axis == rank - 1)
        return reduce->count <= FEW_ROWS && length >= (combine == OP_ADD ? LEAST_LONG_SUM : LEAST_ELEMENTS)
                   ? reduce_in_pieces(g, reduce, 4, length / PIECE_ELEMENTS)
                   : reduce;
    if (axis == rank - 2)
        return each >= LEAST_ELEMENTS
                   ? reduce_in_pieces(g, reduce, 4, min64(each / PIECE_ELEMENTS, length / LEAST_ROWS))
                   : reduce;
    if (axis != rank - 3 || each < LEAST_LONG_SUM || length < domain.shape.dims[rank - 1] || dtype_is_half(x->dtype))
        return reduce;
    const Node *columns = reduce_long_sums(g, node_reduce(g, combine, node_reshape(g, x, domain.shape), 1U << axis));
    return node_reshape(g, node_reduce(g, combine, columns, 1U << (rank - 1)), reduce->shape);
}

/* A weight's gradient sums over the batch. Both operands of a piece of that stay in the cache, and are read in place.
 */
static const Node *multiply_in_pieces(Graph *g, const Node *matmul) {
    enum { PIECE_DEPTH = 256 };
    const Node *a = matmul->sources[0];
    return lies_by_columns(a) ? matmul_in_pieces(g, matmul, a->shape.dims[2] / PIECE_DEPTH) : matmul;
}

const Node *cpu_adapt(Graph *g, const Node *node, const void *target) {
    if (node->count == 0) return node;
    if (node->op == OP_REDUCE) return reduce_long_sums(g, reduce_by_axis(g, node));
    if (!op_is_contraction(node->op)) return node;
    if (dtype_is_narrow_int(node->dtype)) return contract_wider(g, node);
    if (node->op == OP_CONV) node = without_idle_taps(g, node);
    const CpuTarget *cpu = ((const Cpu *)target)->target;
    const Node *quantised = contract_as_bytes(g, node, cpu);
    if (quantised) return quantised;
    if (node->op == OP_MATMUL) {
        const Node *sums = as_dot_products(g, node, cpu->lanes);
        return sums == node ? multiply_in_pieces(g, node) : sums;
    }
    const Node *spread = with_taps_as_columns(g, node, cpu->lanes);
    if (spread != node) return spread;
    Window window = node->as.window;
    const Node *x = pad_beforehand(g, node->sources[0], node->sources[1], &window, (Scalar){0});
    return node_conv(g, x, node->sources[1], window);
}
