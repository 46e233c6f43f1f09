#include "ops/reduction.h"

#include "graph/mark.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include <math.h>

static const Node *sum(Graph *g, const Node *x, uint32_t axes) { return node_reduce(g, OP_ADD, x, axes); }

static const Node *marked(Graph *g, MarkKind kind, const Node *x, uint32_t axes, const Node *result) {
    return node_marked(g, result, (Mark){kind, axes}, &x, 1);
}

static const Node *mean(Graph *g, const Node *x, uint32_t axes) {
    Size count = 1;
    for (int i = 0; i < x->shape.rank; i++) count = size_mul(g, count, axes >> i & 1 ? x->shape.dims[i] : 1);
    return divide(g, sum(g, x, axes), size_as(g, count, x->dtype));
}

static const Node *log_sum_exp(Graph *g, const Node *x, uint32_t axes) {
    const Node *top = node_reduce(g, OP_MAX, x, axes);
    const Node *shift = or_zero(g, less(g, node_unary(g, OP_ABS, top), like(g, top, INFINITY)), top);
    const Node *total = sum(g, node_unary(g, OP_EXP, sub(g, x, shift)), axes);
    return marked(g, MARK_LOG_SUM_EXP, x, axes, add(g, node_unary(g, OP_LOG, total), shift));
}

static const Node *reduce_wide(Graph *g, Reduction kind, const Node *x, uint32_t axes) {
    switch (kind) {
    case REDUCE_MEAN:
        return mean(g, dtype_is_int(x->dtype) && dtype_size(x->dtype) < 8 ? node_cast(g, x, DT_I64) : x, axes);
    case REDUCE_L1: return sum(g, node_unary(g, OP_ABS, x), axes);
    case REDUCE_SUM_SQUARE: return sum(g, square(g, x), axes);
    case REDUCE_L2:
        return marked(g, MARK_NORM, x, axes, node_unary(g, OP_SQRT, sum(g, square(g, ops_to_float(g, x)), axes)));
    case REDUCE_LOG_SUM: return node_unary(g, OP_LOG, sum(g, ops_to_float(g, x), axes));
    default: return log_sum_exp(g, ops_to_float(g, x), axes);
    }
}

const Node *ops_reduce(Graph *g, Reduction kind, const Node *x, uint32_t axes) {
    static const Op primitives[] = {
        [REDUCE_SUM] = OP_ADD, [REDUCE_PRODUCT] = OP_MUL, [REDUCE_MIN] = OP_MIN, [REDUCE_MAX] = OP_MAX};
    if ((int)kind < COUNT(primitives)) return node_reduce(g, primitives[kind], x, axes);
    return node_cast(g, reduce_wide(g, kind, widen(g, x), axes), x->dtype);
}

const Node *ops_arg_extreme(Graph *g, Op extreme, const Node *x, int axis, bool last) {
    require_axis(g, "argmax", x, axis);
    REQUIRE(g, x->shape.dims[axis] > 0, "argmax: axis %d of %s is empty", axis, shape_text(x->shape).text);
    REQUIRE_SIZES(g, x, size_less, 0, x->shape.dims[axis], "argmax: its axis is empty");
    const Node *wins = equal(g, x, node_reduce(g, extreme, x, 1U << axis));
    if (dtype_is_float(x->dtype)) wins = either(g, wins, is_nan(g, x));
    const Node *loser = size_as(g, last ? 0 : size_sub(g, x->shape.dims[axis], 1), DT_I32);
    return node_reduce(g, last ? OP_MAX : OP_MIN, node_select(g, wins, node_iota(g, x->shape, axis), loser),
                       1U << axis);
}

const Node *ops_running(Graph *g, Op combine, const Node *x, int axis, bool exclusive, bool reverse) {
    if (reverse) return ops_flip(g, ops_running(g, combine, ops_flip(g, x, axis), axis, exclusive, false), axis);
    if (exclusive) x = ops_pad_axis(g, x, axis, 1, -1, node_scalar(g, x->dtype, op_identity(combine, x->dtype)));
    return node_scan(g, combine, x, axis);
}

/* Each prefix is summed afresh below its own maximum, since no one shift keeps them all in range. */
const Node *ops_running_log_sum_exp(Graph *g, const Node *x, int axis) {
    const Node *terms = ops_unsqueeze(g, widen(g, x), axis);
    Shape pairs = shape_with(terms->shape, axis, x->shape.dims[axis]);
    const Node *earlier = at_most(g, ops_positions(g, pairs, axis + 1), ops_positions(g, pairs, axis));
    const Node *sums = log_sum_exp(g, node_select(g, earlier, terms, like(g, terms, -INFINITY)), 2U << axis);
    return node_cast(g, ops_squeeze(g, sums, 2U << axis), x->dtype);
}

static const Node *below_top(Graph *g, const Node *x, uint32_t axes) {
    x = widen(g, x);
    return sub(g, x, node_reduce(g, OP_MAX, x, axes));
}

const Node *ops_softmax(Graph *g, const Node *x, uint32_t axes) {
    const Node *weights = node_unary(g, OP_EXP, below_top(g, x, axes));
    const Node *y = mul(g, weights, reciprocal(g, sum(g, weights, axes)));
    return node_cast(g, marked(g, MARK_SOFTMAX, x, axes, y), x->dtype);
}

/* The maximum's own term of 1 is kept out of the sum, in which it would swamp a probability that is nearly certain. */
const Node *ops_log_softmax(Graph *g, const Node *x, uint32_t axes) {
    const Node *shifted = below_top(g, x, axes), *is_top = equal(g, shifted, like(g, shifted, 0));
    const Node *lower = sum(g, or_zero(g, invert(g, is_top), node_unary(g, OP_EXP, shifted)), axes);
    const Node *ties = plus(g, sum(g, node_cast(g, is_top, shifted->dtype), axes), -1);
    const Node *y = sub(g, shifted, node_unary(g, OP_LOG1P, add(g, lower, ties)));
    return node_cast(g, marked(g, MARK_LOG_SOFTMAX, x, axes, y), x->dtype);
}

static const Node *inverse_deviation(Graph *g, const Node *variance, double epsilon) {
    return reciprocal(g, node_unary(g, OP_SQRT, plus(g, variance, epsilon)));
}

Moments ops_standardise(Graph *g, const Node *x, uint32_t axes, double epsilon, bool centred) {
    x = widen(g, x);
    Moments m = {.mean = centred ? mean(g, x, axes) : like(g, x, 0)};
    const Node *deviation = sub(g, x, m.mean);
    m.variance = mean(g, square(g, deviation), axes);
    m.inverse_deviation = inverse_deviation(g, m.variance, epsilon);
    m.standardised = node_marked(g, mul(g, deviation, m.inverse_deviation),
                                 (Mark){MARK_STANDARDISED, axes, epsilon, centred}, &x, 1);
    return m;
}

const Node *ops_scale_and_shift(Graph *g, const Node *x, const Node *scale, const Node *bias, DType t) {
    if (scale) x = mul(g, x, node_expand(g, node_cast(g, scale, x->dtype), x->shape));
    if (bias) x = add(g, x, node_expand(g, node_cast(g, bias, x->dtype), x->shape));
    return node_cast(g, x, t);
}

/* Old models may have a parameter for each position as well. */
static const Node *per_channel(Graph *g, const Node *x, const Node *parameter) {
    parameter = node_cast(g, parameter, dtype_widened(x->dtype));
    return parameter->shape.rank > 1 ? parameter : ops_along(g, parameter, x->shape.rank, x->shape.rank > 1);
}

const Node *ops_batch_norm(Graph *g, const Node *x, const Node *scale, const Node *bias, const Node *mean,
                           const Node *variance, double epsilon) {
    scale = mul(g, per_channel(g, x, scale), inverse_deviation(g, per_channel(g, x, variance), epsilon));
    bias = sub(g, per_channel(g, x, bias), mul(g, per_channel(g, x, mean), scale));
    return ops_scale_and_shift(g, widen(g, x), scale, bias, x->dtype);
}

/* PyTorch exports a group norm as an instance norm of [batch, groups, the rest], and that reshape would hide from
 * layout that the channels lie last. Returns what was reshaped, or NULL. */
static const Node *image_under(Graph *g, const Node *x) {
    if (x->shape.rank != 3 || !(x->op == OP_RESHAPE || (x->op == OP_VIEW && view_is_reshape(x)))) return NULL;
    const Node *image = x->sources[0];
    Size each;
    bool has_groups = image->shape.rank >= 3 && image->shape.rank < MAX_RANK &&
                      image->shape.dims[0] == x->shape.dims[0] && x->count > 0 &&
                      size_divides(g, image->shape.dims[1], x->shape.dims[1], &each);
    return has_groups ? image : NULL;
}

const Node *ops_group_norm(Graph *g, const Node *x, const Node *scale, const Node *bias, int64_t groups,
                           double epsilon) {
    const Node *image = groups == x->shape.dims[1] ? image_under(g, x) : NULL;
    if (image) {
        const Node *grouped = ops_split_axis(g, image, 1, groups);
        return node_reshape(g, ops_group_norm(g, grouped, scale, bias, groups, epsilon), x->shape);
    }
    const Node *grouped = groups == x->shape.dims[1] ? x : ops_split_axis(g, x, 1, groups);
    const Node *y = ops_standardise(g, grouped, axes_between(2, grouped->shape.rank), epsilon, true).standardised;
    return ops_scale_and_shift(g, node_reshape(g, y, x->shape), per_channel(g, x, scale), per_channel(g, x, bias),
                               x->dtype);
}
