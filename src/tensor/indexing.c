/* Reading and writing at positions that a value gives. */
#include "ops/indexing.h"

#include "ops/selection.h"
#include "tensor/value.h"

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

sprat_value *sprat_scatter_reduce(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates,
                                  sprat_combination how) {
    ENTER(GRAPH_OF(x, indices, updates));
    return value_wrap(g, scatter(g, combination_from(g, how), x, axis, indices, updates));
}

sprat_value *sprat_gather_nd(sprat_value *x, sprat_value *coordinates) {
    ENTER(GRAPH_OF(x, coordinates));
    return value_wrap(g, ops_gather_nd(g, node_of(g, x), indices_of(g, coordinates), 0));
}

sprat_value *sprat_scatter_nd(sprat_value *x, sprat_value *coordinates, sprat_value *updates) {
    ENTER(GRAPH_OF(x, coordinates, updates));
    const Node *node = node_of(g, x), *values = node_of(g, updates);
    require_same_type(g, "scatter_nd", node, values);
    return value_wrap(g, ops_scatter_nd(g, OP_SELECT, node, indices_of(g, coordinates), values));
}

sprat_value *sprat_nonzero(sprat_value *x) {
    ENTER(GRAPH_OF(x));
    const Node *mask = node_cast(g, node_of(g, x), DT_BOOL);
    const Node *positions = ops_select_true(g, ops_flatten(g, mask));
    if (mask->shape.rank == 1) return value_wrap(g, ops_unsqueeze(g, positions, 1));
    return value_wrap(g, ops_transpose(g, ops_coordinates(g, positions, mask->shape)));
}
