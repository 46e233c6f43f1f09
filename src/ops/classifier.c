#include "ops/classifier.h"

#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include <math.h>

/* Winitzki's approximation to the inverse of erf, by which ONNX's reference defines this transform. */
static const Node *probit(Graph *g, const Node *p) {
    const double a = 0.147;
    const Node *x = plus(g, times(g, p, 2), -1);
    const Node *logarithm = node_unary(g, OP_LOG1P, times(g, square(g, x), -1));
    const Node *middle = plus(g, times(g, logarithm, 0.5), 2 / (M_PI * a));
    const Node *root = node_unary(g, OP_SQRT, sub(g, square(g, middle), times(g, logarithm, 1 / a)));
    return mul(g, ops_sign(g, x), node_unary(g, OP_SQRT, times(g, sub(g, root, middle), 2)));
}

static const Node *softmax_of_nonzero(Graph *g, const Node *scores) {
    const Node *zero = at_most(g, node_unary(g, OP_ABS, scores), like(g, scores, 1e-7));
    return ops_softmax(g, node_select(g, zero, like(g, scores, -INFINITY), scores), 1U << 1);
}

const Node *ops_transform_scores(Graph *g, const Node *scores, ScoreTransform transform) {
    switch (transform) {
    case SCORES_SOFTMAX: return ops_softmax(g, scores, 1U << 1);
    case SCORES_LOGISTIC: return ops_activate(g, scores, (Activation){.kind = ACTIVATION_SIGMOID});
    case SCORES_SOFTMAX_OF_NONZERO: return softmax_of_nonzero(g, scores);
    case SCORES_PROBIT: return probit(g, scores);
    default: return scores;
    }
}

/* [rows, classes, classes]: each pair's value above the diagonal, 1 less it below, and 0 on it. */
static const Node *pair_matrix(Graph *g, const Node *pairs, int classes) {
    int32_t *columns = NEW(g->job, int32_t, (int64_t)classes * classes);
    for (int64_t a = 0; a < classes; a++)
        for (int64_t b = 0; b < classes; b++)
            columns[a * classes + b] = a == b ? 0 : (int32_t)pair_column(a, b, classes);
    const Node *m = ops_take(g, pairs, node_const(g, DT_I32, SHAPE(classes, classes), columns), 1);
    const Node *above = ops_diagonals(g, classes, classes);
    return node_select(g, is_negative(g, above), sub(g, like(g, m, 1), m),
                       or_zero(g, less(g, like(g, above, 0), above), m));
}

static const Node *sum_last(Graph *g, const Node *x) { return node_reduce(g, OP_ADD, x, 1U << (x->shape.rank - 1)); }

const Node *ops_count_wins(Graph *g, const Node *scores, int classes) {
    const Node *wins = node_cast(g, less(g, like(g, scores, 0), scores), DT_I32);
    return ops_at(g, sum_last(g, pair_matrix(g, wins, classes)), 2, 0);
}

/* The second method of Wu, Lin and Weng, which minimises p'Qp one class at a time. Trained models' answers depend on
 * where libsvm stops it, so a row stops there too: when every (Qp)[i] is within 0.005 / classes of p'Qp. */
const Node *ops_couple_pairs(Graph *g, const Node *chances, int classes) {
    enum { MOST_SWEEPS = 12 };
    const Node *wins = pair_matrix(g, clamp(g, chances, 1e-7, 1 - 1e-7), classes), *losses = ops_transpose(g, wins);
    const Node *own = sum_last(g, square(g, losses)), *index = ops_count(g, classes);
    const Node *q =
        node_select(g, equal(g, index, ops_unsqueeze(g, index, 1)), own, times(g, mul(g, wins, losses), -1));
    const Node *p = node_expand(g, like(g, chances, 1.0 / classes), shape_with(chances->shape, 1, classes));
    const Node *unsettled = NULL;
    for (int64_t step = 0; step < (int64_t)MOST_SWEEPS * classes; step++) {
        int64_t i = step % classes;
        const Node *qp = ops_at(g, sum_last(g, mul(g, q, ops_unsqueeze(g, p, 1))), 2, 0);
        const Node *gaps = sub(g, sum_last(g, mul(g, p, qp)), qp);
        if (i == 0)
            unsettled =
                at_most(g, like(g, p, 0.005 / classes), node_reduce(g, OP_MAX, node_unary(g, OP_ABS, gaps), 1U << 1));
        const Node *change = or_zero(g, unsettled, divide(g, node_slice(g, gaps, 1, i, 1, 1), ops_at(g, own, 1, i)));
        p = divide(g, add(g, p, or_zero(g, equal(g, index, node_int(g, DT_I32, i)), change)), plus(g, change, 1));
    }
    return p;
}
