/* Rearranging elements, and indexing. */
#include "ops/indexing.h"
#include "tensor/value.h"
#include <inttypes.h>

sprat_value *sprat_reshape(sprat_value *x, sprat_ints shape) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    Shape given = shape_of_ints(g, shape), wanted = given;
    for (int i = 0; i < given.rank; i++) {
        int64_t others = given.dims[i] == -1 ? shape_count(shape_with(given, i, 1)) : 0;
        if (others > 0) wanted.dims[i] = node->count / others;
    }
    REQUIRE(g, shape_count(wanted) == node->count, "shape %s cannot become %s", shape_text(node->shape).text,
            shape_text(given).text);
    return value_wrap(g, node_reshape(g, node, wanted));
}

sprat_value *sprat_permute(sprat_value *x, sprat_ints order) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    REQUIRE(g, order.count == node->shape.rank, "%s is no order for the axes of shape %s",
            shape_text(shape_of_ints(g, order)).text, shape_text(node->shape).text);
    int axes[MAX_RANK] = {0};
    for (int i = 0; i < order.count; i++) axes[i] = axis_from(g, node->shape, order.at[i]);
    return value_wrap(g, node_permute(g, node, axes));
}

sprat_value *sprat_transpose(sprat_value *x, int axis, int other_axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    int a = axis_from(g, node->shape, axis), b = axis_from(g, node->shape, other_axis), order[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) order[i] = i == a ? b : i == b ? a : i;
    return value_wrap(g, node_permute(g, node, order));
}

sprat_value *sprat_unsqueeze(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    return value_wrap(g, ops_unsqueeze(g, node, axis_from(g, shape_insert(g, node->shape, 0, 1), axis)));
}

sprat_value *sprat_expand(sprat_value *x, sprat_ints shape) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_expand(g, node_of(g, x), shape_of_ints(g, shape)));
}

sprat_value *sprat_pad(sprat_value *x, int axis, int64_t before, int64_t after, double fill) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    return value_wrap(
        g, ops_pad_axis(g, node, axis_from(g, node->shape, axis), before, after, number_node(g, node->dtype, fill)));
}

sprat_value *sprat_concat(sprat_value *const *parts, int count, int axis) {
    ENTER(graph_among(parts, count));
    const Node *const *nodes = nodes_of(g, parts, count);
    return value_wrap(g, node_concat(g, nodes, count, axis_from(g, nodes[0]->shape, axis)));
}

sprat_value *sprat_slice(sprat_value *x, int axis, int64_t start, int64_t end, int64_t step) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    REQUIRE(g, step != 0, "the step is 0");
    int64_t size = node->shape.dims[axis], backward = step < 0;
    step = clamp64(step, -size - 1, size + 1);
    start = clamp64(start < 0 ? start + size : start, -backward, size - backward);
    end = clamp64(end < 0 ? end + size : end, -backward, size - backward);
    return value_wrap(g, node_slice(g, node, axis, start, max64(ceil_div(end - start, step), 0), step));
}

sprat_value *sprat_at(sprat_value *x, int axis, int64_t index) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    int64_t size = node->shape.dims[axis];
    REQUIRE(g, index >= -size && index < size, "index %" PRId64 " is outside axis %d of shape %s", index, axis,
            shape_text(node->shape).text);
    return value_wrap(g, ops_at(g, node, axis, index < 0 ? index + size : index));
}

static const Node *indices_of(Graph *g, const sprat_value *indices) {
    const Node *node = node_of(g, indices);
    REQUIRE(g, dtype_is_int(node->dtype), "the indices are %s, not integers", dtype_name(node->dtype));
    return node;
}

sprat_value *sprat_take(sprat_value *x, int axis, sprat_value *indices) {
    ENTER(GRAPH_OF(x, indices));
    const Node *node = node_of(g, x);
    return value_wrap(g, ops_take(g, node, indices_of(g, indices), axis_from(g, node->shape, axis)));
}

sprat_value *sprat_gather(sprat_value *x, int axis, sprat_value *indices) {
    ENTER(GRAPH_OF(x, indices));
    const Node *node = node_of(g, x);
    return value_wrap(g, ops_gather_elements(g, node, indices_of(g, indices), axis_from(g, node->shape, axis)));
}

static const Node *scatter(Graph *g, Op combine, sprat_value *x, int axis, sprat_value *indices, sprat_value *updates) {
    const Node *node = node_of(g, x), *places = indices_of(g, indices);
    const Node *values = node_expand(g, node_beside(g, updates, x), places->shape);
    return ops_scatter_elements(g, combine, node, places, values, axis_from(g, node->shape, axis));
}

sprat_value *sprat_scatter(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates) {
    ENTER(GRAPH_OF(x, indices, updates));
    return value_wrap(g, scatter(g, OP_SELECT, x, axis, indices, updates));
}

sprat_value *sprat_scatter_add(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates) {
    ENTER(GRAPH_OF(x, indices, updates));
    return value_wrap(g, scatter(g, OP_ADD, x, axis, indices, updates));
}
