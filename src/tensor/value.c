/* Entering a graph, checking arguments, and the values that come from nothing. */
#include "tensor/value.h"

#include "graph/evaluate.h"
#include "ops/shaping.h"
#include "runtime/tensor.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

Graph *graph_among(sprat_value *const *values, int count) {
    for (int i = 0; values && i < count; i++)
        if (values[i]) return values[i]->graph;
    return NULL;
}

Graph *operation_begin(Graph *g, const char *name) {
    if (!g || owner_of(g)->error.status != SPRAT_OK) return NULL;
    g->origin = owner_of(g)->operation = name;
    job_escape_to(g->job, &owner_of(g)->escape);
    return g;
}

void *operation_fail(Graph *g) {
    sprat_error *error = &owner_of(g)->error;
    const char *name = owner_of(g)->operation;
    *error = *job_error(g->job);
    size_t length = strlen(name);
    if (strncmp(error->message, name, length) != 0 || !strchr(": ", error->message[length]))
        error_prefix(error, error->status, "%s", name);
    return NULL;
}

sprat_value *value_wrap(Graph *g, const Node *node) {
    const sprat_loop *loop = owner_of(g)->loop;
    while (loop && !(node->loops >> loop->depth & 1)) loop = loop->outer;
    return job_copy(g->job, &(sprat_value){.graph = g, .node = node, .loop = loop}, sizeof(sprat_value));
}

void values_give(sprat_value **results, sprat_value *const *made, int count) {
    for (int i = 0; results && i < count; i++) results[i] = made ? made[i] : NULL;
}

sprat_value **values_wrap(Graph *g, const Node *const *nodes, int count) {
    sprat_value **values = NEW(g->job, sprat_value *, count);
    for (int i = 0; i < count; i++) values[i] = value_wrap(g, nodes[i]);
    return values;
}

const Node *node_of(Graph *g, const sprat_value *x) {
    if (!x) job_fail(g->job, SPRAT_INVALID, "an operand is NULL");
    REQUIRE(g, x->graph == g, "an operand belongs to another graph");
    REQUIRE(g, !x->loop || !x->loop->has_ended, "an operand belongs to the body of a loop that has ended");
    return x->node;
}

const Node *node_beside(Graph *g, const sprat_value *x, const sprat_value *beside) {
    const Node *node = node_of(g, x);
    return x->is_number ? number_node(g, node_of(g, beside)->dtype, x->number) : node;
}

const Node *node_or_null(Graph *g, const sprat_value *x) { return x ? node_of(g, x) : NULL; }

const Node *node_cast_value(Graph *g, const sprat_value *x, DType t) {
    const Node *node = node_of(g, x);
    return x->is_number ? node_float(g, t, x->number) : node_cast(g, node, t);
}

const Node *floats_of(Graph *g, const sprat_value *x) {
    const Node *node = node_of(g, x);
    REQUIRE(g, dtype_is_float(node->dtype), "the operand is %s, not a float", dtype_name(node->dtype));
    return node;
}

const Node **nodes_of(Graph *g, sprat_value *const *values, int count) {
    REQUIRE(g, count >= 0 && (values || !count), "the list of operands is NULL, or of a negative length");
    const Node **nodes = NEW(g->job, const Node *, count);
    for (int i = 0; i < count; i++) nodes[i] = node_of(g, values[i]);
    return nodes;
}

const Node *number_node(Graph *g, DType t, double number) {
    Scalar held = scalar_cast(DT_F64, t, (Scalar){.f = number});
    REQUIRE(g, dtype_is_float(t) || scalar_cast(t, DT_F64, held).f == number, "%s cannot hold the number %.17g",
            dtype_name(t), number);
    return node_scalar(g, t, held);
}

DType dtype_from(Graph *g, sprat_dtype type) {
    REQUIRE(g, sprat_dtype_name(type), "%d is no type", (int)type);
    if (dtype_info[dtype_holding(type)].public_type != type)
        job_fail(g->job, SPRAT_UNSUPPORTED, "a value cannot be %s", sprat_dtype_name(type));
    return dtype_holding(type);
}

int64_t number_from(Graph *g, int64_t number) {
    if (number == SPRAT_VARIES) job_fail(g->job, SPRAT_UNPINNED, "a size varies at run time, and is given as a number");
    return size_number(number);
}

Shape shape_of_ints(Graph *g, sprat_ints ints) {
    REQUIRE(g, ints.count >= 0 && ints.count <= MAX_RANK, "a list has %d numbers; the most is %d", ints.count,
            MAX_RANK);
    Shape shape = {.rank = ints.count};
    for (int i = 0; i < ints.count; i++) shape.dims[i] = number_from(g, ints.at[i]);
    return shape;
}

int axis_from(Graph *g, Shape shape, int64_t axis) {
    REQUIRE(g, axis >= -shape.rank && axis < shape.rank, "shape %s has no axis %" PRId64, shape_text(shape).text, axis);
    return (int)(axis < 0 ? axis + shape.rank : axis);
}

Op combination_from(Graph *g, sprat_combination how) {
    static const Op ops[] = {[SPRAT_REPLACE] = OP_SELECT,
                             [SPRAT_SUM] = OP_ADD,
                             [SPRAT_PRODUCT] = OP_MUL,
                             [SPRAT_MINIMUM] = OP_MIN,
                             [SPRAT_MAXIMUM] = OP_MAX};
    REQUIRE(g, (unsigned)how < COUNT(ops), "%d is no way to combine", (int)how);
    return ops[how];
}

const char *name_from(Graph *g, const char *name) {
    if (!name) job_fail(g->job, SPRAT_INVALID, "a name is NULL");
    return job_format(g->job, "%s", name);
}

sprat_value *sprat_number(sprat_graph *graph, double number) {
    ENTER(graph_in(graph));
    sprat_value *x = value_wrap(g, node_float(g, DT_F32, number));
    x->is_number = true;
    x->number = number;
    return x;
}

sprat_value *sprat_constant(sprat_graph *graph, const sprat_tensor *tensor) {
    ENTER(graph_in(graph));
    sprat_error err;
    if (tensor_check(tensor, true, &err) != SPRAT_OK) job_raise(g->job, &err);
    DType t = dtype_from(g, tensor->dtype);
    Shape shape = tensor_shape(tensor);
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = number_from(g, shape.dims[i]);
    require_shape(g, shape);
    return value_wrap(g, node_const(g, t, shape, job_copy(g->job, tensor->data, sprat_tensor_bytes(tensor))));
}

sprat_value *sprat_full(sprat_graph *graph, sprat_dtype dtype, sprat_ints shape, double number) {
    ENTER(graph_in(graph));
    return value_wrap(g, node_expand(g, number_node(g, dtype_from(g, dtype), number), shape_of_ints(g, shape)));
}

sprat_value *sprat_arange(sprat_graph *graph, int64_t count) {
    ENTER(graph_in(graph));
    return value_wrap(g, ops_count(g, number_from(g, count)));
}

sprat_dtype sprat_dtype_of(const sprat_value *x) { return x ? dtype_info[x->node->dtype].public_type : 0; }

const void *sprat_elements_of(sprat_value *x) {
    ENTER(GRAPH_OF(x));
    REQUIRE(g, node_of(g, x)->constant, "the value is known only when a step runs");
    return node_values(g, x->node);
}
