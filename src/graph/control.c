#include "graph/control.h"

#include "graph/intern.h"
#include <stdlib.h>

enum { DEEPEST_LOOP = 64 };

bool source_is_inner(const Node *node, int source) {
    int64_t count = node->as.control.count;
    if (node->op == OP_LOOP) return source > count && source <= 3 * count;
    return node->op == OP_BRANCH && source > 0;
}

static int by_id(const void *a, const void *b) { return (*(const Node *const *)a)->id - (*(const Node *const *)b)->id; }

typedef struct {
    Job *job;
    const Table *done;
    Table seen;
    NodeList found;
} Search;

static void visit(Search *s, const Node *node) {
    if (s->done && table_get(s->done, &node->id, sizeof node->id)) return;
    const void **slot = table_slot(s->job, &s->seen, &node->id, sizeof node->id);
    if (!*slot) PUSH(s->job, s->found, node);
    *slot = node;
}

static void visit_outer_sources(Search *s, const Graph *g, const Node *node) {
    for (int i = 0; i < node->source_count; i++)
        if (!source_is_inner(node, i)) visit(s, node->sources[i]);
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (size_varies(node->shape.dims[axis])) visit(s, g->nodes.items[size_id(node->shape.dims[axis])]);
}

NodeList graph_reach_outside(Job *job, const Graph *g, const Node *const *roots, int count, const Table *done) {
    Search s = {.job = job, .done = done};
    for (int i = 0; i < count; i++) visit(&s, roots[i]);
    for (int i = 0; i < s.found.count; i++)
        if (!table_get(&g->folded, &s.found.items[i]->id, sizeof(int))) visit_outer_sources(&s, g, s.found.items[i]);
    if (s.found.count) qsort(s.found.items, (size_t)s.found.count, sizeof(const Node *), by_id);
    return s.found;
}

static const Node *result_of(Graph *g, const Node *control, int index, DType t, Shape shape) {
    Attributes as = no_attributes;
    as.control.index = index;
    return node_intern(g, OP_RESULT, t, shape, &as, &control, 1);
}

const Node *loop_result(Graph *g, const Node *loop, int index) {
    return result_of(g, loop, index, loop_firsts(loop)[index]->dtype, loop_firsts(loop)[index]->shape);
}

static Size size_from(Graph *g, const Node *control, int index, Bounds bounds) {
    return size_decided(g, result_of(g, control, index, DT_I64, SCALAR_SHAPE),
                        (Bounds){max64(bounds.low, 0), bounds.high});
}

/* ---- Branches ---- */

/* A size that the data decides may be worked out inside an arm, so it leaves as a result even if the arms agree. */
static bool leaves_as_result(const Graph *g, Size yes, Size no) { return yes != no || !size_is_given(g, yes); }

void node_branch(Graph *g, const Node *condition, const Node *const *yes, const Node *const *no, int count,
                 const Node **results) {
    REQUIRE(g, condition->dtype == DT_BOOL && condition->shape.rank == 0, "branch: the condition is not one bool");
    Scalar known;
    if (node_is_uniform(condition, &known)) {
        for (int i = 0; i < count; i++) results[i] = (known.i ? yes : no)[i];
        return;
    }
    NodeList arms[2] = {0}, sources = {0};
    for (int i = 0; i < count; i++) {
        require_same_type(g, "branch", yes[i], no[i]);
        REQUIRE(g, yes[i]->shape.rank == no[i]->shape.rank, "branch: shapes %s and %s differ in rank",
                shape_text(yes[i]->shape).text, shape_text(no[i]->shape).text);
        for (int arm = 0; arm < 2 && yes[i] != no[i]; arm++) {
            const Node *x = (arm ? no : yes)[i];
            for (int axis = 0; axis < x->shape.rank; axis++)
                if (leaves_as_result(g, yes[i]->shape.dims[axis], no[i]->shape.dims[axis]))
                    PUSH(g->job, arms[arm], size_node(g, x->shape.dims[axis]));
            PUSH(g->job, arms[arm], x);
        }
    }
    PUSH(g->job, sources, condition);
    for (int i = 0; i < 2 * arms[0].count; i++) PUSH(g->job, sources, arms[i / arms[0].count].items[i % arms[0].count]);
    Attributes as = no_attributes;
    as.control.count = arms[0].count;
    const Node *branch = node_intern(g, OP_BRANCH, DT_BOOL, SCALAR_SHAPE, &as, sources.items, sources.count);
    for (int i = 0, index = 0; i < count; i++) {
        Shape shape = yes[i]->shape;
        for (int axis = 0; axis < shape.rank && yes[i] != no[i]; axis++) {
            if (!leaves_as_result(g, shape.dims[axis], no[i]->shape.dims[axis])) continue;
            Bounds a = size_bounds(g, shape.dims[axis]), b = size_bounds(g, no[i]->shape.dims[axis]);
            shape.dims[axis] = size_from(g, branch, index++, (Bounds){min64(a.low, b.low), max64(a.high, b.high)});
        }
        results[i] = yes[i] == no[i] ? yes[i] : result_of(g, branch, index++, yes[i]->dtype, shape);
    }
}

/* ---- Loops ---- */

typedef struct {
    int index; /* of the tensor among the values; the sizes that change come just before it */
    int64_t most[MAX_RANK];
} Carried;

struct Loop {
    Graph *g;
    int number, depth;
    Size limit, trip;
    NodeList firsts, leaves;
    LIST(Carried) carried;
};

static const Node *add_value(Loop *loop, const Node *first, Shape shape) {
    Attributes as = no_attributes;
    as.control.index = loop->firsts.count, as.control.loop = loop->number, as.control.depth = loop->depth;
    const Node *leaf = node_intern(loop->g, OP_CARRIED, first->dtype, shape, &as, NULL, 0);
    PUSH(loop->g->job, loop->firsts, first);
    PUSH(loop->g->job, loop->leaves, leaf);
    return leaf;
}

static const Node *or_true(Graph *g, const Node *condition) {
    REQUIRE(g, !condition || (condition->dtype == DT_BOOL && condition->shape.rank == 0),
            "loop: the condition is not one bool");
    return condition ? condition : node_int(g, DT_BOOL, 1);
}

Loop *loop_open(Graph *g, Size limit, const Node *first_condition) {
    if (g->loop_depth == DEEPEST_LOOP)
        job_fail(g->job, SPRAT_LIMIT, "loops are nested past the limit of %d", DEEPEST_LOOP);
    Loop *loop = NEW(g->job, Loop, 1);
    *loop = (Loop){.g = g, .number = g->loop_count++, .depth = g->loop_depth++, .limit = size_max(g, limit, 0)};
    int64_t most = size_bounds(g, loop->limit).high;
    loop->trip = size_decided(g, add_value(loop, size_node(g, 0), SCALAR_SHAPE),
                              (Bounds){0, most == SIZE_ENDLESS ? most : max64(most - 1, 0)});
    add_value(loop, or_true(g, first_condition), SCALAR_SHAPE);
    return loop;
}

Size loop_trip(const Loop *loop) { return loop->trip; }

Size loop_limit(const Loop *loop) { return loop->limit; }
bool loop_changes(const Loop *loop, const Node *node) { return node->loops >> loop->depth & 1; }

void loop_abandon(Loop *loop) { loop->g->loop_depth = loop->depth; }

static const Node *size_within(Graph *g, Size size, int64_t most) {
    return size_node(g, size_within_room(g, size, most));
}

const Node *loop_carry(Loop *loop, const Node *first, const int64_t *most) {
    Graph *g = loop->g;
    Carried carried = {0};
    Shape shape = first->shape;
    for (int axis = 0; most && axis < shape.rank; axis++) {
        if (!most[axis]) continue;
        carried.most[axis] = bounds_need_room((Bounds){0, most[axis]}) ? graph_room(g) : most[axis];
        const Node *size = add_value(loop, size_within(g, shape.dims[axis], carried.most[axis]), SCALAR_SHAPE);
        shape.dims[axis] = size_decided(g, size, (Bounds){0, carried.most[axis]});
    }
    carried.index = loop->firsts.count;
    PUSH(g->job, loop->carried, carried);
    return add_value(loop, first, shape);
}

static void add_invariants(const Loop *loop, NodeList *sources, NodeList nexts) {
    Search s = {.job = loop->g->job};
    for (int i = 0; i < nexts.count; i++) visit(&s, nexts.items[i]);
    for (int i = 0; i < s.found.count; i++)
        if (loop_changes(loop, s.found.items[i]))
            visit_outer_sources(&s, loop->g, s.found.items[i]);
        else
            PUSH(s.job, *sources, s.found.items[i]);
}

static NodeList all_nexts(const Loop *loop, const Node *const *given, const Node *condition) {
    Graph *g = loop->g;
    NodeList nexts = {0};
    PUSH(g->job, nexts, node_binary(g, OP_ADD, loop->leaves.items[LOOP_TRIP], size_node(g, 1)));
    PUSH(g->job, nexts, or_true(g, condition));
    for (int i = 0; i < loop->carried.count; i++) {
        const Carried *carried = &loop->carried.items[i];
        const Node *leaf = loop->leaves.items[carried->index];
        Shape shape = leaf->shape;
        require_same_type(g, "loop", leaf, given[i]);
        for (int axis = 0; axis < shape.rank && shape.rank == given[i]->shape.rank; axis++)
            if (carried->most[axis])
                PUSH(g->job, nexts, size_within(g, shape.dims[axis] = given[i]->shape.dims[axis], carried->most[axis]));
        PUSH(g->job, nexts, node_assume(g, given[i], shape));
    }
    return nexts;
}

void loop_close(Loop *loop, const Node *const *given, const Node *next_condition, const Node **results) {
    Graph *g = loop->g;
    loop_abandon(loop);
    NodeList nexts = all_nexts(loop, given, next_condition), sources = {0};
    const NodeList lists[] = {loop->firsts, loop->leaves, nexts};
    PUSH(g->job, sources, size_node(g, loop->limit));
    for (int i = 0; i < 3 * nexts.count; i++) PUSH(g->job, sources, lists[i / nexts.count].items[i % nexts.count]);
    add_invariants(loop, &sources, nexts);
    Attributes as = no_attributes;
    as.control.count = nexts.count, as.control.loop = loop->number, as.control.depth = loop->depth;
    const Node *node = node_intern(g, OP_LOOP, DT_BOOL, SCALAR_SHAPE, &as, sources.items, sources.count);
    for (int i = 0; i < loop->carried.count; i++) {
        const Carried *carried = &loop->carried.items[i];
        const Node *first = loop->firsts.items[carried->index];
        Shape shape = first->shape;
        for (int axis = shape.rank - 1, index = carried->index; axis >= 0; axis--)
            if (carried->most[axis]) shape.dims[axis] = size_from(g, node, --index, (Bounds){0, carried->most[axis]});
        results[i] = result_of(g, node, carried->index, first->dtype, shape);
    }
}
