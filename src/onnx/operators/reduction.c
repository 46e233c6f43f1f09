/* Reductions, normalisations and losses. */
#include "ops/reduction.h"
#include "onnx/operators/shared.h"
#include "ops/indexing.h"

#include <inttypes.h>

static const Node *drop_unless_kept(const Call *c, const Node *y, uint32_t axes) {
    return attr_int(c, "keepdims", 1) ? y : ops_squeeze(c->g, y, axes);
}

uint32_t reduced_axes(const Call *c) {
    int rank = input_node(c, 0)->shape.rank;
    Ints axes = ints_either_way(c, 1, "axes");
    return axes.count || attr_int(c, "noop_with_empty_axes", 0) ? axes_mask(c, axes, rank) : axes_between(0, rank);
}

static const Node *reduce(Call *c) {
    uint32_t axes = reduced_axes(c);
    return drop_unless_kept(c, ops_reduce(c->g, (Reduction)c->op->variant, input_node(c, 0), axes), axes);
}

static const Node *arg_extreme(Call *c) {
    const Node *x = input_node(c, 0);
    int axis = attr_axis(c, 0, x->shape.rank);
    const Node *at = ops_arg_extreme(c->g, (Op)c->op->variant, x, axis, attr_int(c, "select_last_index", 0));
    return drop_unless_kept(c, node_cast(c->g, at, DT_I64), 1U << axis);
}

static const Node *running(Call *c) {
    const Node *x = input_node(c, 0);
    require_input(c, 1);
    return ops_running(c->g, (Op)c->op->variant, x, axis_within(c, known_int(c, 1, 0), x->shape.rank),
                       attr_int(c, "exclusive", 0), attr_int(c, "reverse", 0));
}

static const Node *running_log_sum_exp(Call *c) {
    return ops_running_log_sum_exp(c->g, input_node(c, 0), attr_axis(c, 0, input_node(c, 0)->shape.rank));
}

uint32_t softmax_axes(const Call *c) {
    int rank = input_node(c, 0)->shape.rank;
    return c->opset >= 13 ? 1U << attr_axis(c, -1, rank) : axes_between(flatten_axis(c), rank);
}

static const Node *softmax(Call *c) { return ops_softmax(c->g, input_node(c, 0), softmax_axes(c)); }
static const Node *log_softmax(Call *c) { return ops_log_softmax(c->g, input_node(c, 0), softmax_axes(c)); }

static const Node *hardmax(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    if (x->count == 0) return x;
    int axis = attr_axis(c, c->opset < 13 ? 1 : -1, x->shape.rank);
    const Node *lines = c->opset < 13 ? ops_merge_axes(g, x, axis, x->shape.rank) : x;
    const Node *never_empty = ops_pad_axis(g, lines, axis, 0, size_equal(g, lines->shape.dims[axis], 0), NULL);
    const Node *wins =
        equal(g, ops_positions(g, lines->shape, axis), ops_arg_extreme(g, OP_MAX, never_empty, axis, false));
    return node_reshape(g, node_cast(g, wins, x->dtype), x->shape);
}

static double epsilon(const Call *c) { return attr_float(c, "epsilon", 1e-5F); }

static const Node *layer_norm(Call *c) {
    const Node *x = input_node(c, 0), *scale = input_node(c, 1);
    bool centred = c->op->variant;
    Moments m =
        ops_standardise(c->g, x, axes_between(attr_axis(c, -1, x->shape.rank), x->shape.rank), epsilon(c), centred);
    DType stash = dtype_holding(attr_type(c, "stash_type", SPRAT_FLOAT32));
    if (wants_output(c, 1)) set_output(c, 1, node_cast(c->g, centred ? m.mean : m.inverse_deviation, stash));
    if (wants_output(c, 2)) set_output(c, 2, node_cast(c->g, m.inverse_deviation, stash));
    return ops_scale_and_shift(c->g, m.standardised, scale, input_or_null(c, 2), scale->dtype);
}

static const Node *updated_statistic(const Call *c, int index, const Node *current) {
    const Node *old = input_node(c, index);
    double momentum = attr_float(c, "momentum", 0.9F);
    const Node *kept = times(c->g, node_cast(c->g, old, current->dtype), momentum);
    return node_cast(c->g, add(c->g, kept, times(c->g, current, 1 - momentum)), old->dtype);
}

static const Node *batch_norm(Call *c) {
    const Node *x = input_from_rank(c, 0, 1), *mean = input_node(c, 3), *variance = input_node(c, 4);
    if (attr_int(c, "training_mode", !attr_int(c, "is_test", 1))) {
        Moments m = ops_standardise(c->g, x, axes_between(0, x->shape.rank) & ~2U, 0, true);
        mean = ops_flatten(c->g, m.mean);
        variance = ops_flatten(c->g, m.variance);
        set_output(c, 1, updated_statistic(c, 3, mean));
        set_output(c, 2, updated_statistic(c, 4, variance));
    }
    return ops_batch_norm(c->g, x, input_node(c, 1), input_node(c, 2), mean, variance, epsilon(c));
}

static const Node *instance_norm(Call *c) {
    const Node *x = input_from_rank(c, 0, 2);
    return ops_group_norm(c->g, x, input_node(c, 1), input_node(c, 2), x->shape.dims[1], epsilon(c));
}

/* Opset 18 has a parameter for each group, and later ones have one for each channel. */
static const Node *group_parameter(const Call *c, int index, int64_t groups) {
    const Node *parameter = input_of_rank(c, index, 1);
    bool per_group = c->opset < 21 && size_fixed(c->g, parameter->count, "the number of scales") == groups;
    return per_group ? ops_repeat(c->g, parameter, 0, size_div(c->g, input_node(c, 0)->shape.dims[1], groups))
                     : parameter;
}

static const Node *group_norm(Call *c) {
    const Node *x = input_from_rank(c, 0, 2);
    int64_t groups = attr_count(c, "num_groups", 0);
    return ops_group_norm(c->g, x, group_parameter(c, 1, groups), group_parameter(c, 2, groups), groups, epsilon(c));
}

static const Node *mean_variance_norm(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    Ints axes = attr_find(c, "axes") ? attr_ints(c, "axes") : (Ints){(int64_t[]){0, 2, 3}, 3, 3};
    Moments m = ops_standardise(g, x, axes_mask(c, axes_or_all(c, axes, x->shape.rank), x->shape.rank), 0, true);
    const Node *deviation = plus(g, node_unary(g, OP_SQRT, m.variance), attr_float(c, "epsilon", 1e-9F));
    return node_cast(g, divide(g, sub(g, widen(g, x), m.mean), deviation), x->dtype);
}

static const Node *lp_norm(Call *c) {
    Graph *g = c->g;
    const Node *x = widen(g, input_node(c, 0));
    int64_t p = attr_int(c, "p", 2);
    REQUIRE(g, p == 1 || p == 2, "p is %" PRId64 ", but must be 1 or 2", p);
    const Node *norm = ops_reduce(g, p == 1 ? REDUCE_L1 : REDUCE_L2, x, 1U << attr_axis(c, -1, x->shape.rank));
    const Node *divisor = node_select(g, equal(g, norm, like(g, norm, 0)), like(g, norm, 1), norm);
    return node_cast(g, divide(g, x, divisor), input_node(c, 0)->dtype);
}

static const Node *local_response_norm(Call *c) {
    return ops_local_response_norm(c->g, input_from_rank(c, 0, 2), attr_count(c, "size", 0),
                                   attr_float(c, "alpha", 1e-4F), attr_float(c, "beta", 0.75),
                                   attr_float(c, "bias", 1));
}

static const Node *negative_log_likelihood(const Call *c, const Node *log_probabilities) {
    Graph *g = c->g;
    const Node *target = input_node(c, 1), *counted = node_int(g, DT_BOOL, 1);
    if (attr_find(c, "ignore_index"))
        counted =
            invert(g, equal(g, node_cast(g, target, DT_I64), node_int(g, DT_I64, attr_int(c, "ignore_index", 0))));
    target = or_zero(g, counted, target);
    const Node *picked = ops_at(g, ops_gather_elements(g, log_probabilities, ops_unsqueeze(g, target, 1), 1), 1, 0);
    const Node *weights =
        has_input(c, 2) ? ops_take(g, widen(g, input_of_rank(c, 2, 1)), target, 0) : like(g, picked, 1);
    weights = node_expand(g, or_zero(g, counted, weights), picked->shape);
    const Node *loss = or_zero(g, counted, node_unary(g, OP_NEG, mul(g, picked, weights)));

    enum { NONE, SUM, MEAN } reduction = attr_choice(c, "reduction", "none|sum|mean", MEAN);
    uint32_t all = axes_between(0, loss->shape.rank);
    if (reduction != NONE) loss = ops_squeeze(g, node_reduce(g, OP_ADD, loss, all), all);
    if (reduction == MEAN) loss = divide(g, loss, ops_squeeze(g, node_reduce(g, OP_ADD, weights, all), all));
    return node_cast(g, loss, input_node(c, 0)->dtype);
}

static const Node *likelihood_loss(Call *c) {
    return negative_log_likelihood(c, widen(c->g, input_from_rank(c, 0, 2)));
}

static const Node *cross_entropy_loss(Call *c) {
    const Node *scores = input_from_rank(c, 0, 2);
    const Node *log_probabilities = ops_log_softmax(c->g, widen(c->g, scores), 1U << 1);
    set_output(c, 1, node_cast(c->g, log_probabilities, scores->dtype));
    return negative_log_likelihood(c, log_probabilities);
}

const Operator onnx_reduction_operators[] = {
    {"ArgMax", arg_extreme, .variant = OP_MAX, .attributes = "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme, .variant = OP_MIN, .attributes = "axis keepdims select_last_index"},
    {"BatchNormalization", batch_norm, .note = "Training outputs are refused before opset 14.",
     .attributes = "epsilon is_test momentum spatial training_mode"},
    {"CumProd", running, .variant = OP_MUL, .attributes = "exclusive reverse"},
    {"CumSum", running, .variant = OP_ADD, .attributes = "exclusive reverse"},
    {"GroupNormalization", .handler = group_norm, .attributes = "epsilon num_groups stash_type"},
    {"Hardmax", .handler = hardmax, .attributes = "axis"},
    {"InstanceNormalization", .handler = instance_norm, .attributes = "epsilon"},
    {"LayerNormalization", layer_norm, .variant = true, .attributes = "axis epsilon stash_type"},
    {"LogCumSumExp", running_log_sum_exp, .note = "Its time grows with the square of the axis.", .attributes = "axis"},
    {"LogSoftmax", .handler = log_softmax, .attributes = "axis"},
    {"LpNormalization", .handler = lp_norm, .attributes = "axis p"},
    {"LRN", .handler = local_response_norm, .attributes = "alpha beta bias size"},
    {"MeanVarianceNormalization", mean_variance_norm, .oldest_opset = 9, .attributes = "axes epsilon"},
    {"NegativeLogLikelihoodLoss", .handler = likelihood_loss, .attributes = "ignore_index reduction"},
    {"ReduceL1", reduce, .variant = REDUCE_L1, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceL2", reduce, .variant = REDUCE_L2, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSum", reduce, .variant = REDUCE_LOG_SUM, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSumExp", reduce, .variant = REDUCE_LOG_SUM_EXP, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceMax", reduce, .variant = REDUCE_MAX, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceMean", reduce, .variant = REDUCE_MEAN, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceMin", reduce, .variant = REDUCE_MIN, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceProd", reduce, .variant = REDUCE_PRODUCT, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceSum", reduce, .variant = REDUCE_SUM, .attributes = "axes keepdims noop_with_empty_axes"},
    {"ReduceSumSquare", reduce, .variant = REDUCE_SUM_SQUARE, .attributes = "axes keepdims noop_with_empty_axes"},
    {"RMSNormalization", layer_norm, .variant = false, .attributes = "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", layer_norm, false, .note = "ONNX Runtime's name for RMSNormalization.",
     .attributes = "axis epsilon stash_type"},
    {"Softmax", .handler = softmax, .attributes = "axis"},
    {"SoftmaxCrossEntropyLoss", .handler = cross_entropy_loss, .attributes = "ignore_index reduction"},
    {0},
};
