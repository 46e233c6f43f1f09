/* Interning, leaves and walks. */
#include "graph/intern.h"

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

void require_axis(Graph *g, const char *operation, const Node *x, int axis) {
    REQUIRE(g, axis >= 0 && axis < x->shape.rank, "%s: shape %s has no axis %d", operation, shape_text(x->shape).text,
            axis);
}

void require_same_type(Graph *g, const char *operation, const Node *a, const Node *b) {
    REQUIRE(g, a->dtype == b->dtype, "%s: types %s and %s differ", operation, dtype_name(a->dtype),
            dtype_name(b->dtype));
}

void require_same_but_axis(Graph *g, const char *operation, const Node *a, const Node *b, int axis) {
    require_axis(g, operation, a, axis);
    Shape expected = a->shape;
    expected.dims[axis] = b->shape.dims[axis];
    REQUIRE(g, shape_equal(expected, b->shape), "%s: shapes %s and %s may differ only on axis %d", operation,
            shape_text(a->shape).text, shape_text(b->shape).text, axis);
}

void require_shape(Graph *g, Shape shape) {
    if (shape.rank < 0 || shape.rank > MAX_RANK)
        job_fail(g->job, SPRAT_LIMIT, "a tensor has %d axes; the limit is %d", shape.rank, MAX_RANK);
    int64_t bound = 1; /* ignores empty axes, so that any part of a valid shape is valid too */
    for (int i = 0; i < shape.rank; i++) {
        REQUIRE(g, shape.dims[i] >= 0, "shape %s has a negative size", shape_text(shape).text);
        if (shape.dims[i] > INT32_MAX || (bound *= max64(shape.dims[i], 1)) > INT32_MAX)
            job_fail(g->job, SPRAT_LIMIT, "a tensor of shape %s is past the limit of %d elements",
                     shape_text(shape).text, INT32_MAX);
    }
}

static const void **find_slot(Graph *g, const Node *like) {
    enum { FIXED_WORDS = 2 + MAX_RANK + sizeof(Attributes) / sizeof(int64_t) };
    int64_t small[FIXED_WORDS + INLINE_SOURCES];
    int64_t *key = like->source_count > INLINE_SOURCES ? NEW(g->job, int64_t, FIXED_WORDS + like->source_count) : small;
    size_t words = 0;
    key[words++] = like->op | like->dtype << 8 | like->shape.rank << 16;
    key[words++] = like->source_count;
    for (int i = 0; i < like->shape.rank; i++) key[words++] = like->shape.dims[i];
    for (int i = 0; i < like->source_count; i++) key[words++] = like->sources[i]->id;
    memcpy(key + words, &like->as, sizeof like->as);
    words += sizeof like->as / sizeof *key;
    while (words > 2 && key[words - 1] == 0) words--;
    return table_slot(g->job, &g->interned, key, words * sizeof *key);
}

const Node *node_intern(Graph *g, Op op, DType t, Shape shape, const Attributes *as, const Node *const *sources,
                        int source_count) {
    require_shape(g, shape);
    Node node = {op, t, shape, shape_count(shape), *as, source_count, sources, g->nodes.count, true, g->origin};
    for (int i = shape.rank; i < MAX_RANK; i++) node.shape.dims[i] = 0;
    if (node.count == 0 && op != OP_INPUT) {
        node.op = OP_CONST;
        node.as = no_attributes;
        node.as.data = &no_attributes;
        node.source_count = 0;
    }
    const void **slot = find_slot(g, &node);
    if (*slot) return *slot;
    if (g->nodes.count >= g->limits.nodes)
        job_fail(g->job, SPRAT_LIMIT, "the graph is past the limit of %" PRId64 " primitives (max_nodes)",
                 g->limits.nodes);
    node.constant = node.op != OP_INPUT && node.op != OP_CUSTOM;
    for (int i = 0; i < node.source_count; i++) node.constant &= sources[i]->constant;
    node.sources = job_copy(g->job, sources, (size_t)node.source_count * sizeof(const Node *));
    const Node *made = job_copy(g->job, &node, sizeof node);
    PUSH(g->job, g->nodes, made);
    *slot = made;
    return made;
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
    }
    if (found.count) qsort(found.items, (size_t)found.count, sizeof(const Node *), by_id);
    return found;
}

const Node *node_with_sources(Graph *g, const Node *node, const Node *const *sources) {
    if (node->op == OP_VIEW) return node_view(g, sources[0], node->shape, node->as.view);
    if (node->op == OP_CAST) return (node->as.is_loose ? node_narrow : node_cast)(g, sources[0], node->dtype);
    if (node->op == OP_BITCAST) return node_bitcast(g, sources[0], node->dtype);
    if (node->op == OP_SELECT) return node_select(g, sources[0], sources[1], sources[2]);
    if (op_info[node->op].arity == 1) return node_unary(g, node->op, sources[0]);
    if (op_info[node->op].arity == 2) return node_binary(g, node->op, sources[0], sources[1]);
    return node_intern(g, node->op, node->dtype, node->shape, &node->as, sources, node->source_count);
}

const Node *node_input(Graph *g, int index, DType t, Shape shape) {
    Attributes as = no_attributes;
    as.input = index;
    return node_intern(g, OP_INPUT, t, shape, &as, NULL, 0);
}

const Node *node_const(Graph *g, DType t, Shape shape, const void *data) {
    require_shape(g, shape);
    size_t size = (size_t)(shape_count(shape) * dtype_size(t));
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
    return node_view(g, node_scalar(g, t, value), shape, (View){0});
}

const Node *node_iota(Graph *g, Shape shape, int axis) {
    REQUIRE(g, axis >= 0 && axis < shape.rank, "iota: shape %s has no axis %d", shape_text(shape).text, axis);
    View along = {0};
    along.strides[axis] = 1;
    return node_view(g, node_intern(g, OP_IOTA, DT_I32, SHAPE(shape.dims[axis]), &no_attributes, NULL, 0), shape,
                     along);
}

bool node_is_uniform(const Node *node, Scalar *value) {
    while (node->op == OP_VIEW) node = node->sources[0];
    if (node->op != OP_CONST || node->count == 0 || node->count > 4096) return false;
    *value = scalar_load(node->dtype, node->as.data, 0);
    for (int64_t i = 1; i < node->count; i++)
        if (scalar_load(node->dtype, node->as.data, i).u != value->u) return false;
    return true;
}
