#include "ops/experts.h"

#include "ops/indexing.h"
#include "ops/reduction.h"

const Node *ops_choose_experts(Graph *g, const Node *scores, int64_t count) {
    const Node *best = node_slice(g, node_sort(g, scores, 1, true, count), 1, 0, count, 1);
    const Node *hits = equal(g, ops_unsqueeze(g, best, 1), ops_unsqueeze(g, ops_count(g, scores->shape.dims[1]), 1));
    return ops_squeeze(g, node_reduce(g, OP_MAX, hits, 1U << 2), 1U << 2);
}

/* [rows, 1] */
static const Node *column(Graph *g, const Node *x, int64_t number) { return node_slice(g, x, 1, number, 1, 1); }

const Node *ops_mix_experts(Graph *g, const Node *x, const Node *chosen, const Node *weights, Expert *expert,
                            void *context) {
    const Size rows = x->shape.dims[0];
    const int64_t experts = size_fixed(g, chosen->shape.dims[1], "the number of experts");
    const Node *takes = node_cast(g, chosen, DT_I32), *counts = node_cast(g, node_reduce(g, OP_ADD, takes, 1), DT_I64);
    const Node *takers = node_sort(g, takes, 0, true, rows), *places = ops_running(g, OP_ADD, takes, 0, true, false);
    const Node *total = node_expand(g, like(g, widen(g, x), 0), x->shape);
    for (int64_t e = 0; e < experts; e++) {
        Size count = size_decided(g, ops_squeeze(g, column(g, counts, e), 3), (Bounds){0, size_bounds(g, rows).high});
        const Node *own = ops_gather_broadcast(g, x, ops_stretch(g, column(g, takers, e), 0, 0, count, 1), 0);
        const Node *results = widen(g, ops_gather_broadcast(g, expert(context, e, own), column(g, places, e), 0));
        total = add(g, total, or_zero(g, column(g, chosen, e), mul(g, results, column(g, weights, e))));
    }
    return node_narrow(g, total, x->dtype);
}
