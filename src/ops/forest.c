#include "ops/forest.h"

#include "ops/indexing.h"
#include <math.h>

enum { DEEPEST_TREE = 10000 };

/* The most tests on any way from a root to a leaf. Nodes may be shared. */
static int depth_of(Graph *g, const Forest *forest) {
    int size = forest->nodes.count, count = forest->roots.count, depth = 0;
    int *reached_at = NEW(g->job, int, size), *levels[] = {NEW(g->job, int, size), NEW(g->job, int, size)};
    for (const int *level = forest->roots.items;; level = levels[depth++ % 2]) {
        int found = 0;
        for (int i = 0; i < 2 * count; i++) {
            int next = forest->nodes.items[level[i / 2]].next[i % 2];
            if (next == level[i / 2] || reached_at[next] == depth + 1) continue;
            reached_at[next] = depth + 1;
            levels[depth % 2][found++] = next;
        }
        if (!found) return depth;
        REQUIRE(g, depth < min64(size, DEEPEST_TREE), "a tree has a cycle, or is more than %d deep", DEEPEST_TREE);
        count = found;
    }
}

static double *filled_table(Graph *g, int64_t rows, int64_t columns, double fill) {
    if ((double)rows * (double)columns * sizeof fill > (double)g->limits.constant_bytes)
        job_fail(g->job, SPRAT_LIMIT,
                 "a table of the trees' nodes is past the limit on constants (max_constant_bytes)");
    double *table = NEW(g->job, double, rows *columns);
    for (int64_t i = 0; i < rows * columns; i++) table[i] = fill;
    return table;
}

static const Node *table_node(Graph *g, const double *table, Shape shape, DType t) {
    return node_cast(g, node_const(g, DT_F64, shape, table), t);
}

/* The nodes' fields, each as a vector. Row 0 of the sets is for the nodes that have none. */
typedef struct {
    const Node *feature, *next, *holds, *threshold, *set;
    const Node *sets; /* [sets, members], filled up with NaN; NULL if no node has one */
} Tables;

static Tables make_tables(Graph *g, const Forest *forest, DType t) {
    int64_t size = forest->nodes.count, set_count = 1, widest = 0;
    int32_t *feature = NEW(g->job, int32_t, size), *next = NEW(g->job, int32_t, 2 * size);
    int32_t *holds = NEW(g->job, int32_t, size), *set = NEW(g->job, int32_t, size);
    double *threshold = NEW(g->job, double, size);
    for (int64_t i = 0; i < size; i++) {
        const TreeNode *node = &forest->nodes.items[i];
        feature[i] = node->feature;
        next[2 * i] = node->next[0];
        next[2 * i + 1] = node->next[1];
        holds[i] = node->holds;
        threshold[i] = node->set ? NAN : node->threshold;
        set[i] = node->set ? (int32_t)set_count++ : 0;
        widest = max64(widest, node->set_size);
    }
    double *sets = filled_table(g, set_count, widest, NAN);
    for (int64_t i = 0; i < size; i++)
        for (int m = 0; forest->nodes.items[i].set && m < forest->nodes.items[i].set_size; m++)
            sets[set[i] * widest + m] = forest->nodes.items[i].set[m];
    return (Tables){
        node_const(g, DT_I32, SHAPE(size), feature), node_const(g, DT_I32, SHAPE(2 * size), next),
        node_const(g, DT_I32, SHAPE(size), holds),   table_node(g, threshold, SHAPE(size), t),
        node_const(g, DT_I32, SHAPE(size), set),     widest ? table_node(g, sets, SHAPE(set_count, widest), t) : NULL};
}

/* `at` is int32 [rows, trees]. */
static const Node *descend(Graph *g, const Node *x, const Tables *tables, const Node *at) {
    const Node *value = node_gather(g, x, ops_take(g, tables->feature, at, 0), 1);
    const Node *threshold = ops_take(g, tables->threshold, at, 0), *same = equal(g, value, threshold);
    if (tables->sets) {
        const Node *members = ops_take(g, tables->sets, ops_take(g, tables->set, at, 0), 0);
        same = either(g, same,
                      ops_at(g, node_reduce(g, OP_MAX, equal(g, members, ops_unsqueeze(g, value, 2)), 1U << 2), 2, 0));
    }
    const Node *outcome = node_select(g, less(g, threshold, value), like(g, at, WHEN_ABOVE), like(g, at, WHEN_BELOW));
    outcome = node_select(g, is_nan(g, value), like(g, at, WHEN_MISSING),
                          node_select(g, same, like(g, at, WHEN_EQUAL), outcome));
    const Node *holds = minimum(g, both(g, outcome, ops_take(g, tables->holds, at, 0)), like(g, at, 1));
    return ops_take(g, tables->next, add(g, times(g, at, 2), holds), 0);
}

const Node *ops_forest(Graph *g, const Node *x, const Forest *forest) {
    Tables tables = make_tables(g, forest, x->dtype);
    const Node *at = node_const(g, DT_I32, SHAPE(forest->roots.count), forest->roots.items);
    at = node_expand(g, at, shape_with(x->shape, 1, forest->roots.count));
    for (int level = depth_of(g, forest); level > 0; level--) at = descend(g, x, &tables, at);

    double none = op_identity(forest->combine, DT_F64).f;
    double *weights = filled_table(g, forest->nodes.count, forest->targets, none);
    for (int i = 0; i < forest->votes.count; i++) {
        TreeVote vote = forest->votes.items[i];
        double *weight = &weights[vote.node * forest->targets + vote.target];
        *weight = op_apply(forest->combine, DT_F64, DT_F64, (Scalar[]){{.f = *weight}, {.f = vote.weight}}).f;
    }
    const Node *votes =
        ops_take(g, table_node(g, weights, SHAPE(forest->nodes.count, forest->targets), x->dtype), at, 0);
    const Node *y = ops_at(g, node_reduce(g, forest->combine, votes, 1U << 1), 1, 0);
    return or_zero(g, invert(g, equal(g, y, like(g, y, none))), y);
}
