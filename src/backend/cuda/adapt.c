/* Rewrites that give CUDA's templates the operands that they are fast on. */
#include "backend/cuda/cuda.h"

enum { LEAST_SPLIT_DEPTH = 512, MOST_SPLITS = 16 };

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

/* A small, deep result would leave most multiprocessors idle, so slices of the depth become a batch. */
static const Node *split_depth(Graph *g, const Node *matmul, const Cuda *cuda) {
    const Node *a = matmul->sources[0], *b = matmul->sources[1];
    int64_t rows = a->shape.dims[1], depth = a->shape.dims[2], columns = b->shape.dims[2];
    int64_t idle = cuda->gpu.units / (ceil_div(rows, 128) * ceil_div(columns, 128));
    int64_t splits =
        depth % 64 ? 1 : lanes_dividing(depth / 64, min64(min64(idle, MOST_SPLITS), depth / LEAST_SPLIT_DEPTH));
    if (a->shape.dims[0] > 1 || rows < 64 || splits < 4 || depth < 8 * LEAST_SPLIT_DEPTH)
        return align_operands(g, matmul, cuda);
    a = node_permute(g, node_reshape(g, a, SHAPE(rows, splits, depth / splits)), (int[]){1, 0, 2});
    const Node *parts =
        align_operands(g, node_matmul(g, a, node_reshape(g, b, SHAPE(splits, depth / splits, columns))), cuda);
    return node_cast(g, node_reduce(g, OP_ADD, node_cast(g, parts, DT_F32), 1), matmul->dtype);
}

const Node *cuda_adapt(Graph *g, const Node *node, const void *target) {
    const Cuda *cuda = target;
    if (node->op == OP_REDUCE) return split_long_rows(g, node, &cuda->gpu);
    if (is_large_matmul(cuda, node)) return split_depth(g, node, cuda);
    bool is_dense_conv = node->op == OP_CONV && node->sources[1]->shape.dims[0] == 1;
    return is_dense_conv && has_tensor_cores_for(cuda, node->dtype) ? fill_fragments(g, node) : node;
}
