/* Interning, leaves and walks. */
#include "graph/intern.h"

#include "graph/live.h"
#include "graph/size.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL_CONSTANT_BYTES = 256, INLINE_SOURCES = 4 };

const Attributes no_attributes;

Graph *graph_create(Job *job) {
    Graph *g = NEW(job, Graph, 1);
    *g = (Graph){.job = job, .origin = ""};
    g->limits = (GraphLimits){.nodes = 1000000, .tensor_bytes = 8LL << 30, .constant_bytes = 8LL << 30};
    return g;
}

Graph *graph_create_like(const Graph *other) {
    Graph *g = graph_create(other->job);
    g->limits = other->limits;
    g->room = other->room;
    g->files = other->files;
    return g;
}

void require_axis(Graph *g, const char *operation, const Node *x, int axis) {
    REQUIRE(g, axis >= 0 && axis < x->shape.rank, "%s: shape %s has no axis %d", operation, shape_text(x->shape).text,
            axis);
}

void require_same_type(Graph *g, const char *operation, const Node *a, const Node *b) {
    REQUIRE(g, a->dtype == b->dtype, "%s: types %s and %s differ", operation, dtype_name(a->dtype),
            dtype_name(b->dtype));
}

const Node *require_same_but_axis(Graph *g, const char *operation, const Node *a, const Node *b, int axis) {
    require_axis(g, operation, a, axis);
    Shape expected = a->shape;
    expected.dims[axis] = b->shape.dims[axis];
    REQUIRE(g, shapes_may_match(g, expected, b->shape), "%s: shapes %s and %s may differ only on axis %d", operation,
            shape_text(a->shape).text, shape_text(b->shape).text, axis);
    return node_assume(g, b, expected);
}

void require_shape(Graph *g, Shape shape) {
    if (shape.rank < 0 || shape.rank > MAX_RANK)
        job_fail(g->job, SPRAT_LIMIT, "a tensor has %d axes; the limit is %d", shape.rank, MAX_RANK);
    int64_t bound = 1; /* ignores empty axes, so that any part of a valid shape is valid too */
    for (int i = 0; i < shape.rank; i++) {
        if (size_varies(shape.dims[i])) shape.dims[i] = max64(size_bounds(g, shape.dims[i]).low, 0);
        REQUIRE(g, shape.dims[i] >= 0, "shape %s has a negative size", shape_text(shape).text);
        if (shape.dims[i] > INT32_MAX || (bound *= max64(shape.dims[i], 1)) > INT32_MAX)
            job_fail(g->job, SPRAT_LIMIT, "a tensor of shape %s is past the limit of %d elements",
                     shape_text(shape).text, INT32_MAX);
    }
}

Shape shape_in_room(Graph *g, Shape shape) {
    require_shape(g, shape);
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = size_in_room(g, shape.dims[i]);
    bool is_too_large = size_bounds(g, size_span(g, shape, 0, shape.rank)).high > INT32_MAX;
    for (int i = 0; is_too_large && i < shape.rank; i++)
        if (!size_is_given(g, shape.dims[i])) shape.dims[i] = size_within_room(g, shape.dims[i], graph_room(g));
    return shape;
}

static const void **find_slot(Graph *g, const Node *like) {
    enum { FIXED_WORDS = 3 + MAX_RANK + sizeof(Attributes) / sizeof(int64_t) };
    int64_t small[FIXED_WORDS + INLINE_SOURCES];
    int64_t *key = like->source_count > INLINE_SOURCES ? NEW(g->job, int64_t, FIXED_WORDS + like->source_count) : small;
    size_t words = 0;
    key[words++] = like->op | like->dtype << 8 | like->shape.rank << 16;
    key[words++] = like->source_count;
    key[words++] = (int64_t)live_id(like->live) << 32 | live_id(like->counted);
    for (int i = 0; i < like->shape.rank; i++) key[words++] = like->shape.dims[i];
    for (int i = 0; i < like->source_count; i++) key[words++] = like->sources[i]->id;
    memcpy(key + words, &like->as, sizeof like->as);
    words += sizeof like->as / sizeof *key;
    while (words > 2 && key[words - 1] == 0) words--;
    return table_slot(g->job, &g->interned, key, words * sizeof *key);
}

static bool is_never_constant(const Node *node) {
    return node->op == OP_INPUT || node->op == OP_MARK || node->op == OP_CUSTOM || node->op >= OP_DIMENSION ||
           shape_varies(node->shape) || node->counted || (node->op == OP_IOTA && node->live) ||
           (node->op == OP_CONV && (node->as.window.ends[0] || node->as.window.ends[1]));
}

static uint64_t loops_of(const Graph *g, const Node *node) {
    uint64_t own = 1ULL << (node->op == OP_CARRIED || node->op == OP_LOOP ? node->as.control.depth : 0);
    uint64_t loops = node->op == OP_CARRIED ? own : 0;
    for (int i = 0; i < node->source_count; i++) loops |= node->sources[i]->loops;
    for (int i = 0; i < node->shape.rank; i++)
        if (size_varies(node->shape.dims[i])) loops |= g->nodes.items[size_id(node->shape.dims[i])]->loops;
    return node->op == OP_LOOP ? loops & ~own : loops;
}

const Node *node_intern_like(Graph *g, Node node) {
    require_shape(g, node.shape);
    for (int i = node.shape.rank; i < MAX_RANK; i++) node.shape.dims[i] = 0;
    node.count = size_span(g, node.shape, 0, node.shape.rank);
    if (node.count == 0 && node.op != OP_INPUT) {
        node = (Node){OP_CONST, node.dtype, node.shape, .as = no_attributes};
        node.as.data = &no_attributes;
    }
    node.constant = !is_never_constant(&node);
    for (int i = 0; i < node.source_count; i++) node.constant &= node.sources[i]->constant;
    if (node.constant) node.live = NULL;
    const void **slot = find_slot(g, &node);
    if (*slot) return *slot;
    if (g->nodes.count >= g->limits.nodes)
        job_fail(g->job, SPRAT_LIMIT, "the graph is past the limit of %" PRId64 " primitives (max_nodes)",
                 g->limits.nodes);
    node.id = g->nodes.count;
    node.origin = g->origin;
    node.loops = loops_of(g, &node);
    node.sources = job_copy(g->job, node.sources, (size_t)node.source_count * sizeof(const Node *));
    g->varies |= op_is_varying(node.op);
    const Node *made = job_copy(g->job, &node, sizeof node);
    PUSH(g->job, g->nodes, made);
    *slot = made;
    return made;
}

const Node *node_intern(Graph *g, Op op, DType t, Shape shape, const Attributes *as, const Node *const *sources,
                        int source_count) {
    Node node = {op, t, shape, .as = *as, .source_count = source_count, .sources = sources};
    if (g->lives.count) node.live = live_from_sources(g, &node);
    return node_intern_like(g, node);
}

static int by_id(const void *a, const void *b) { return (*(const Node *const *)a)->id - (*(const Node *const *)b)->id; }

static void visit_once(Graph *g, Table *seen, NodeList *found, const Node *node) {
    const void **slot = table_slot(g->job, seen, &node->id, sizeof node->id);
    if (!*slot) PUSH(g->job, *found, node);
    *slot = node;
}

NodeList graph_reach(Graph *g, const Node *const *roots, int count, bool (*is_leaf)(Graph *, const Node *)) {
    Table seen = {0};
    NodeList found = {0};
    for (int i = 0; i < count; i++) visit_once(g, &seen, &found, roots[i]);
    for (int i = 0; i < found.count; i++) {
        const Node *node = found.items[i];
        if (is_leaf && is_leaf(g, node)) continue;
        for (int s = 0; s < node->source_count; s++) visit_once(g, &seen, &found, node->sources[s]);
        for (int axis = 0; axis < node->shape.rank; axis++)
            if (size_varies(node->shape.dims[axis])) visit_once(g, &seen, &found, size_node(g, node->shape.dims[axis]));
    }
    if (found.count) qsort(found.items, (size_t)found.count, sizeof(const Node *), by_id);
    return found;
}

static const Node *make_again(Graph *g, const Node *node, const Node *const *sources) {
    if (node->op == OP_VIEW) return node_view(g, sources[0], node->shape, node->as.view);
    if (node->op == OP_CAST) return (node->as.is_loose ? node_narrow : node_cast)(g, sources[0], node->dtype);
    if (node->op == OP_BITCAST) return node_bitcast(g, sources[0], node->dtype);
    if (node->op == OP_SELECT) return node_select(g, sources[0], sources[1], sources[2]);
    if (op_info[node->op].arity == 1) return node_unary(g, node->op, sources[0]);
    if (op_info[node->op].arity == 2) return node_binary(g, node->op, sources[0], sources[1]);
    Node like = *node;
    like.sources = sources;
    return node_intern_like(g, like);
}

const Node *node_with_sources(Graph *g, const Node *node, const Node *const *sources) {
    return node_with_live(g, make_again(g, node, sources), node->live);
}

const Node *node_input(Graph *g, int index, DType t, Shape shape) {
    Attributes as = no_attributes;
    as.input = index;
    return node_intern(g, OP_INPUT, t, shape, &as, NULL, 0);
}

const Node *node_const(Graph *g, DType t, Shape shape, const void *data) {
    require_shape(g, shape);
    size_t size = (size_t)(size_fixed(g, size_span(g, shape, 0, shape.rank), "a constant's shape") * dtype_size(t));
    Attributes as = no_attributes;
    as.data = data;
    if (size <= SMALL_CONSTANT_BYTES) {
        const void **shared = table_slot(g->job, &g->small_data, data, size);
        if (!*shared) *shared = job_copy(g->job, data, size);
        as.data = *shared;
    }
    return node_intern(g, OP_CONST, t, shape, &as, NULL, 0);
}

const Node *node_scalar(Graph *g, DType t, Scalar value) {
    uint64_t stored = 0;
    scalar_store(t, &stored, 0, value);
    return node_const(g, t, SCALAR_SHAPE, &stored);
}

const Node *node_float(Graph *g, DType t, double value) {
    return node_scalar(g, t, scalar_cast(DT_F64, t, (Scalar){.f = value}));
}

const Node *node_int(Graph *g, DType t, int64_t value) {
    return node_scalar(g, t, scalar_cast(DT_I64, t, (Scalar){.i = value}));
}

const Node *node_full(Graph *g, DType t, Shape shape, Scalar value) {
    return node_expand(g, node_scalar(g, t, value), shape);
}

const Node *node_iota(Graph *g, Shape shape, int axis) {
    REQUIRE(g, axis >= 0 && axis < shape.rank, "iota: shape %s has no axis %d", shape_text(shape).text, axis);
    shape = shape_in_room(g, shape);
    Stride along[MAX_RANK] = {0};
    along[axis] = (Stride){1, 1};
    return node_arrange(g, node_intern(g, OP_IOTA, DT_I32, SHAPE(shape.dims[axis]), &no_attributes, NULL, 0), shape,
                        along, NULL);
}

const Node *node_step(Graph *g) { return node_intern(g, OP_STEP, DT_I64, SCALAR_SHAPE, &no_attributes, NULL, 0); }

bool node_is_uniform(const Node *node, Scalar *value) {
    while (node->op == OP_VIEW || node->op == OP_ARRANGE || node->op == OP_RESHAPE) node = node->sources[0];
    if (node->op != OP_CONST || node->count == 0 || node->count > 4096) return false;
    *value = scalar_load(node->dtype, node->as.data, 0);
    for (int64_t i = 1; i < node->count; i++)
        if (scalar_load(node->dtype, node->as.data, i).u != value->u) return false;
    return true;
}
