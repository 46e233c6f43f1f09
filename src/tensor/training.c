/* Variables and their gradients. */
#include "sprat/training.h"

#include "gradient/gradient.h"
#include "graph/mark.h"
#include "ops/reduction.h"
#include "tensor/value.h"

sprat_value *sprat_variable(sprat_value *x) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_watched(g, floats_of(g, x)));
}

sprat_value *sprat_detach(sprat_value *x) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_detach(g, node_of(g, x)));
}

sprat_value *sprat_with_gradient_of(sprat_value *x, sprat_value *stand_in) {
    ENTER(GRAPH_OF(x, stand_in));
    const Node *value = node_of(g, x), *other = node_of(g, stand_in);
    REQUIRE(g, value->dtype == other->dtype, "types %s and %s differ", dtype_name(value->dtype),
            dtype_name(other->dtype));
    return value_wrap(g, node_like(g, value, node_assume(g, other, value->shape)));
}

static const Node **gradients_of(Graph *g, const sprat_value *loss, sprat_value *const *variables, int count) {
    const Node *result = floats_of(g, loss), **gradients = NEW(g->job, const Node *, max64(count, 0));
    NodeList list = {nodes_of(g, variables, count), count, count};
    for (int i = 0; i < count; i++)
        REQUIRE(g, node_is_marked(list.items[i], MARK_VARIABLE) || !list.items[i]->count,
                "value %d is not what sprat_variable or sprat_parameter gave", i);
    gradient_of(g, result, node_full(g, result->dtype, result->shape, (Scalar){.f = 1}), list, gradients);
    return gradients;
}

static sprat_value **gradient(sprat_value *loss, sprat_value *const *variables, int count) {
    ENTER_AS("gradient", loss ? loss->graph : graph_among(variables, count));
    return values_wrap(g, gradients_of(g, loss, variables, count), count);
}

void sprat_gradient(sprat_value *loss, sprat_value *const *variables, int count, sprat_value **gradients) {
    values_give(gradients, gradient(loss, variables, count), count);
}

sprat_value *sprat_standardise(sprat_value *x, sprat_ints axes, double epsilon) {
    ENTER(GRAPH_OF(x));
    const Node *node = floats_of(g, x);
    const Node *y = ops_standardise(g, node, axes_from(g, node->shape, axes), epsilon, true).standardised;
    return value_wrap(g, node_narrow(g, y, node->dtype));
}
