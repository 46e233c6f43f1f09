#include "ops/product.h"

#include "ops/indexing.h"
#include "ops/reduction.h"

const Node *ops_matmul(Graph *g, const Node *a, const Node *b) {
    bool row = a->shape.rank == 1, column = b->shape.rank == 1;
    const Node *y = node_matmul(g, row ? ops_unsqueeze(g, a, 0) : a, column ? ops_unsqueeze(g, b, 1) : b);
    return ops_squeeze(g, y, (uint32_t)(row | column << 1) << (y->shape.rank - 2));
}

/* A few rows fetch their own matrices. Many rows go through every matrix, which then is read only once. */
const Node *ops_matmul_by_group(Graph *g, const Node *x, const Node *matrices, const Node *chosen) {
    if (size_less(g, chosen->count, matrices->shape.dims[0]) == 1) {
        const Node *rows = ops_unsqueeze(g, ops_unsqueeze(g, x, 1), 1);
        return ops_at(g, node_matmul(g, rows, ops_take(g, matrices, chosen, 0)), 2, 0);
    }
    const Node *all = ops_move_axis(g, node_matmul(g, x, matrices), 0, 1);
    return ops_gather_broadcast(g, all, ops_unsqueeze(g, node_cast(g, chosen, DT_I32), 2), 1);
}

const Node *ops_scale(Graph *g, const Node *x, double alpha) {
    return alpha == 1 ? x : node_cast(g, times(g, ops_to_float(g, x), alpha), x->dtype);
}

/* Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller. */
const Node *ops_determinant(Graph *g, const Node *x) {
    const int rank = x->shape.rank;
    REQUIRE(g, rank >= 2 && size_equal(g, x->shape.dims[rank - 1], x->shape.dims[rank - 2]),
            "det: shape %s is not of square matrices", shape_text(x->shape).text);
    int64_t side = size_fixed(g, size_plainer(x->shape.dims[rank - 1], x->shape.dims[rank - 2]), "a matrix's side");
    x = node_assume(g, x, shape_with(shape_with(x->shape, rank - 1, side), rank - 2, side));
    const Node *m = ops_merge_axes(g, ops_to_float(g, x), 0, rank - 2);
    const Node *product = node_full(g, m->dtype, SHAPE(m->shape.dims[0], 1, 1), (Scalar){.f = 1});
    for (int64_t rest = side - 1; rest >= 0; rest--) {
        const Node *best = ops_arg_extreme(g, OP_MAX, node_unary(g, OP_ABS, node_slice(g, m, 2, 0, 1, 1)), 1, false);
        const Node *top = ops_gather_broadcast(g, m, best, 1), *pivot = node_slice(g, top, 2, 0, 1, 1);
        product =
            mul(g, product, node_select(g, equal(g, best, like(g, best, 0)), pivot, node_unary(g, OP_NEG, pivot)));

        const Node *swapped =
            node_select(g, equal(g, ops_positions(g, m->shape, 1), best), node_slice(g, m, 1, 0, 1, 1), m);
        const Node *others = node_slice(g, swapped, 1, 1, rest, 1);
        const Node *safe_pivot = node_select(g, equal(g, pivot, like(g, pivot, 0)), like(g, pivot, 1), pivot);
        const Node *factors = divide(g, node_slice(g, others, 2, 0, 1, 1), safe_pivot);
        m = sub(g, node_slice(g, others, 2, 1, rest, 1), mul(g, factors, node_slice(g, top, 2, 1, rest, 1)));
    }
    return node_cast(g, node_reshape(g, product, shape_remove(shape_remove(x->shape, rank - 1), rank - 2)), x->dtype);
}
