#include "schedule/pieces.h"

#include "schedule/domain.h"

static int64_t divisor_up_to(int64_t length, int64_t most) {
    while (most > 1 && length % most) most--;
    return max64(most, 1);
}

/* The axes of the domain in `late` are left for the second reduction. */
static const Node *reduce_twice(Graph *g, const Node *reduce, int64_t least, int64_t most, uint32_t late) {
    const Node *x = reduce->sources[0];
    Domain domain = domain_of_reduce(reduce);
    int axis = __builtin_ctz(domain.reduced);
    int64_t pieces = divisor_up_to(domain.shape.dims[axis], most);
    if (pieces < least || pieces == x->count / reduce->count || domain.shape.rank == MAX_RANK) return reduce;
    Shape shape = domain.shape;
    for (int i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = pieces;
    shape.dims[axis + 1] /= pieces;
    Op combine = (Op)reduce->as.combine;
    const Node *partial = node_reduce(g, combine, node_cast(g, node_reshape(g, x, shape), dtype_widened(x->dtype)),
                                      (domain.reduced & ~late) << 1);
    return node_cast(g, node_reshape(g, node_reduce(g, combine, partial, 1U << axis | late << 1), reduce->shape),
                     x->dtype);
}

const Node *reduce_in_pieces(Graph *g, const Node *reduce, int64_t least, int64_t most) {
    return reduce_twice(g, reduce, least, most, 0);
}

const Node *reduce_columns_in_pieces(Graph *g, const Node *reduce, int64_t least, int64_t most) {
    return reduce_twice(g, reduce, least, most, 1U << (domain_of_reduce(reduce).shape.rank - 1));
}

const Node *matmul_pieces(Graph *g, const Node *matmul, int64_t pieces) {
    const Node *a = matmul->sources[0], *b = matmul->sources[1];
    int64_t groups = a->shape.dims[0], rows = a->shape.dims[1], depth = a->shape.dims[2] / pieces;
    a = node_permute(g, node_reshape(g, a, SHAPE(groups, rows, pieces, depth)), (int[]){0, 2, 1, 3});
    return node_matmul(g, node_reshape(g, a, SHAPE(groups * pieces, rows, depth)),
                       node_reshape(g, b, SHAPE(groups * pieces, depth, b->shape.dims[2])));
}

const Node *sum_of_pieces(Graph *g, const Node *matmul, const Node *pieces) {
    const int64_t *dims = matmul->shape.dims;
    pieces = node_reshape(g, pieces, SHAPE(dims[0], pieces->count / matmul->count, dims[1], dims[2]));
    const Node *sums = node_reduce(g, OP_ADD, node_cast(g, pieces, dtype_widened(matmul->dtype)), 1U << 1);
    return node_cast(g, node_reshape(g, sums, matmul->shape), matmul->dtype);
}

const Node *matmul_in_pieces(Graph *g, const Node *matmul, int64_t most) {
    enum { LEAST_PIECES = 4, STEP = 16 };
    const Node *a = matmul->sources[0], *b = matmul->sources[1];
    if (a->constant || b->constant || (a->shape.dims[0] > 1 && !lies_by_columns(a))) return matmul;
    int64_t depth = a->shape.dims[2];
    most = min64(most, (a->count + b->count) / matmul->count);
    int64_t pieces = divisor_up_to(depth % STEP ? depth : depth / STEP, most);
    return pieces < LEAST_PIECES ? matmul : sum_of_pieces(g, matmul, matmul_pieces(g, matmul, pieces));
}
