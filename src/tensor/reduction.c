/* Work along axes: reductions, softmax and the normalisations. */
#include "ops/reduction.h"

#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include "tensor/value.h"
#include <inttypes.h>

uint32_t axes_from(Graph *g, Shape shape, sprat_ints axes) {
    Shape list = shape_of_ints(g, axes);
    uint32_t mask = list.rank ? 0 : axes_between(0, shape.rank);
    for (int i = 0; i < list.rank; i++) {
        uint32_t bit = 1U << axis_from(g, shape, list.dims[i]);
        REQUIRE(g, !(mask & bit), "the axes %s name one twice", shape_text(list).text);
        mask |= bit;
    }
    return mask;
}

static sprat_value *wrap_reduced(Graph *g, const Node *reduced, uint32_t axes, bool keep) {
    return value_wrap(g, keep ? reduced : ops_squeeze(g, reduced, axes));
}

#define REDUCTION(name, kind)                                                   \
    sprat_value *sprat_##name(sprat_value *x, sprat_ints axes, bool keep) {     \
        ENTER(GRAPH_OF(x));                                                     \
        uint32_t mask = axes_from(g, node_of(g, x)->shape, axes);               \
        return wrap_reduced(g, ops_reduce(g, kind, x->node, mask), mask, keep); \
    }
REDUCTION(sum, REDUCE_SUM)
REDUCTION(product, REDUCE_PRODUCT)
REDUCTION(mean, REDUCE_MEAN)
REDUCTION(min, REDUCE_MIN)
REDUCTION(max, REDUCE_MAX)
REDUCTION(log_sum_exp, REDUCE_LOG_SUM_EXP)

sprat_value *sprat_argmin(sprat_value *x, int axis, bool keep) {
    ENTER(GRAPH_OF(x));
    axis = axis_from(g, node_of(g, x)->shape, axis);
    return wrap_reduced(g, ops_arg_extreme(g, OP_MIN, x->node, axis, false), 1U << axis, keep);
}

sprat_value *sprat_argmax(sprat_value *x, int axis, bool keep) {
    ENTER(GRAPH_OF(x));
    axis = axis_from(g, node_of(g, x)->shape, axis);
    return wrap_reduced(g, ops_arg_extreme(g, OP_MAX, x->node, axis, false), 1U << axis, keep);
}

sprat_value *sprat_argsort(sprat_value *x, int axis, bool descending) {
    ENTER(GRAPH_OF(x));
    axis = axis_from(g, node_of(g, x)->shape, axis);
    return value_wrap(g, node_sort(g, x->node, axis, descending, x->node->shape.dims[axis]));
}

sprat_value *sprat_top(sprat_value *x, int axis, sprat_value *count, bool largest) {
    ENTER(GRAPH_OF(x, count));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    Size length = node->shape.dims[axis], asked = size_from(g, count), wanted = size_clamp(g, asked, 0, length);
    node =
        node_check(g, node, size_equal(g, asked, wanted), length, asked, "an axis of {1} does not have {2} elements");
    return value_wrap(g, ops_stretch(g, node_sort(g, node, axis, largest, wanted), axis, 0, wanted, 1));
}

sprat_value *sprat_cumsum(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    axis = axis_from(g, node_of(g, x)->shape, axis);
    return value_wrap(g, ops_running(g, OP_ADD, x->node, axis, false, false));
}

sprat_value *sprat_running(sprat_value *x, int axis, sprat_combination how) {
    ENTER(GRAPH_OF(x));
    REQUIRE(g, how != SPRAT_REPLACE, "it takes a sum, a product, a minimum or a maximum");
    axis = axis_from(g, node_of(g, x)->shape, axis);
    return value_wrap(g, ops_running(g, combination_from(g, how), x->node, axis, false, false));
}

sprat_value *sprat_running_log_sum_exp(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = floats_of(g, x);
    return value_wrap(g, ops_running_log_sum_exp(g, node, axis_from(g, node->shape, axis)));
}

sprat_value *sprat_softmax(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = floats_of(g, x);
    return value_wrap(g, ops_softmax(g, node, 1U << axis_from(g, node->shape, axis)));
}

sprat_value *sprat_log_softmax(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = floats_of(g, x);
    return value_wrap(g, ops_log_softmax(g, node, 1U << axis_from(g, node->shape, axis)));
}

/* A number for each position along an axis of x, which is `otherwise` if none is given. */
static const Node *parameter_along(Graph *g, const Node *x, int axis, const sprat_value *given, double otherwise) {
    Shape wanted = SHAPE(x->shape.dims[axis_from(g, x->shape, axis)]);
    if (!given) return node_expand(g, like(g, x, otherwise), wanted);
    REQUIRE(g, shapes_may_match(g, node_of(g, given)->shape, wanted),
            "a parameter of shape %s does not fit axis %d of %s", shape_text(given->node->shape).text, axis,
            shape_text(x->shape).text);
    return node_assume(g, given->node, wanted);
}

static const Node *normalise_rows(Graph *g, const Node *x, const sprat_value *scale, const sprat_value *bias,
                                  double epsilon, bool centred) {
    const Node *y = ops_standardise(g, x, 1U << axis_from(g, x->shape, -1), epsilon, centred).standardised;
    return ops_scale_and_shift(g, y, parameter_along(g, x, -1, scale, 1),
                               bias ? parameter_along(g, x, -1, bias, 0) : NULL, x->dtype);
}

sprat_value *sprat_layer_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, double epsilon) {
    ENTER(GRAPH_OF(x, scale, bias));
    return value_wrap(g, normalise_rows(g, floats_of(g, x), scale, bias, epsilon, true));
}

sprat_value *sprat_rms_norm(sprat_value *x, sprat_value *scale, double epsilon) {
    ENTER(GRAPH_OF(x, scale));
    return value_wrap(g, normalise_rows(g, floats_of(g, x), scale, NULL, epsilon, false));
}

sprat_value *sprat_group_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, int64_t groups, double epsilon) {
    ENTER(GRAPH_OF(x, scale, bias));
    const Node *node = floats_of(g, x), *factors = parameter_along(g, node, 1, scale, 1);
    REQUIRE(g, groups > 0 && size_fixed(g, factors->count, "the number of channels") % groups == 0,
            "the channels of %s do not make %" PRId64 " groups", shape_text(node->shape).text, groups);
    return value_wrap(
        g, ops_group_norm(g, node, factors, parameter_along(g, node, 1, bias, 0), size_number(groups), epsilon));
}

sprat_value *sprat_batch_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, sprat_value *mean,
                              sprat_value *variance, double epsilon) {
    ENTER(GRAPH_OF(x, mean, variance));
    const Node *node = floats_of(g, x);
    REQUIRE(g, mean && variance, "the mean or the variance is NULL");
    return value_wrap(g, ops_batch_norm(g, node, parameter_along(g, node, 1, scale, 1),
                                        parameter_along(g, node, 1, bias, 0), parameter_along(g, node, 1, mean, 0),
                                        parameter_along(g, node, 1, variance, 1), epsilon));
}
