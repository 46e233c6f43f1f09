#include "schedule/bytes.h"

#include "graph/evaluate.h"
#include <math.h>

enum {
    MOST_STEPS = 12,
    MOST_MOVES = 6,
    MOST_DEPTH = INT32_MAX / (255 * 255) /* no sum overflows */
};

static bool is_byte(DType t) { return dtype_is_int(t) && dtype_size(t) == 1; }

static bool widens(const Node *node) { return node->op == OP_CAST && (node->dtype == DT_F32 || node->dtype == DT_I32); }

static const Node *viewed_like(Graph *g, const Node *x, const Node *view) {
    return x ? node_view(g, x, view->shape, view->as.view) : NULL;
}

const Node *bytes_under(Graph *g, const Node *node, DType t) {
    Scalar value;
    if (node->dtype == t) return node;
    if (node_is_uniform(node, &value)) {
        double number = scalar_cast(node->dtype, DT_F64, value).f;
        return scalar_cast(t, DT_F64, scalar_cast(node->dtype, t, value)).f == number ? node_cast(g, node, t) : NULL;
    }
    if (node->op == OP_VIEW) return viewed_like(g, bytes_under(g, node->sources[0], t), node);
    return widens(node) && node->sources[0]->dtype == t ? node->sources[0] : NULL;
}

/* ---- Contractions ---- */

/* A node is (codes - zero) * scale, all of one shape. The last two may be NULL. */
typedef struct {
    const Node *codes, *zero, *scale;
} Coded;

static Coded coded(Graph *g, const Node *node, DType t, int steps) {
    Coded c = {bytes_under(g, node, t)};
    if (c.codes || !steps) return c;
    if (node->op == OP_SUB) {
        c.zero = bytes_under(g, node->sources[1], t);
        c.codes = c.zero ? bytes_under(g, node->sources[0], t) : NULL;
    } else if (node->op == OP_MUL && node->dtype == DT_F32 && node->sources[1]->constant) {
        c = coded(g, node->sources[0], t, steps - 1);
        if (c.codes) c.scale = c.scale ? node_binary(g, OP_MUL, c.scale, node->sources[1]) : node->sources[1];
    } else if (node->op == OP_VIEW) {
        c = coded(g, node->sources[0], t, steps - 1);
        c = (Coded){viewed_like(g, c.codes, node), viewed_like(g, c.zero, node), viewed_like(g, c.scale, node)};
    }
    return c;
}

static Coded coded_either_way(Graph *g, const Node *node) {
    Coded c = coded(g, node, DT_I8, MOST_STEPS);
    return c.codes ? c : coded(g, node, DT_U8, MOST_STEPS);
}

static int64_t count_true(Graph *g, const Node *flags) {
    const bool *values = node_values(g, flags);
    int64_t count = 0;
    for (int64_t i = 0; i < flags->count; i++) count += values[i];
    return count;
}

/* The one value that a node has along these axes, or NULL. */
static const Node *common_along(Graph *g, const Node *node, uint32_t axes) {
    const Node *first = node, *source = node;
    while (source->op == OP_VIEW) source = source->sources[0];
    bool repeats = true;
    for (int i = 0; i < node->shape.rank; i++) {
        if (!(axes >> i & 1) || node->shape.dims[i] == 1) continue;
        repeats &= source->count == 1 || (node->op == OP_VIEW && node->as.view.strides[i] == 0);
        first = node_slice(g, first, i, 0, 1, 1);
    }
    if (repeats) return first;
    return node->constant && count_true(g, node_binary(g, OP_EQ, node, first)) == node->count ? first : NULL;
}

static const Node *for_each_column(Graph *g, const Node *node) {
    const Node *common = common_along(g, node, (1U << (node->shape.rank - 1)) - 2);
    return common && common->shape.rank > 3 ? node_reshape(g, common, SHAPE(common->count)) : common;
}

static const Node *for_all(Graph *g, const Node *node) {
    const Node *common = common_along(g, node, ~0U);
    return common ? node_reshape(g, common, SCALAR_SHAPE) : NULL;
}

static bool is_all(Graph *g, const Node *node, int64_t number) {
    return count_true(g, node_binary(g, OP_EQ, node, node_int(g, node->dtype, number))) == node->count;
}

static bool take_scales(Graph *g, ByteProduct *p, const Node *of_codes, const Node *of_weights) {
    if (of_codes && !(of_codes = for_all(g, of_codes))) return false;
    if (of_weights && !(of_weights = for_each_column(g, of_weights))) return false;
    p->scale = of_codes && of_weights ? node_binary(g, OP_MUL, of_weights, of_codes) : of_codes ? of_codes : of_weights;
    return !p->scale || is_all(g, node_binary(g, OP_SUB, p->scale, p->scale), 0); /* finite */
}

/* int8 as uint8 that is 128 more, or the reverse. */
static const Node *with_other_sign(Graph *g, const Node *x) {
    const Node *wide = node_binary(g, OP_ADD, node_cast(g, x, DT_I32), node_int(g, DT_I32, 128));
    return node_cast(g, wide, x->dtype == DT_I8 ? DT_U8 : DT_I8);
}

/* Unsigned weights become signed ones, 128 less, and so does their zero point. */
static bool take_weights(Graph *g, ByteProduct *p, Coded weights) {
    bool is_unsigned = weights.codes->dtype == DT_U8;
    const Node *zero = weights.zero ? for_each_column(g, weights.zero) : node_int(g, DT_I32, 0);
    if (!zero) return false;
    zero = node_binary(g, OP_SUB, node_cast(g, zero, DT_I32), node_int(g, DT_I32, is_unsigned ? 128 : 0));
    p->weight_zero = is_all(g, zero, 0) ? NULL : zero;
    p->weights = is_unsigned ? with_other_sign(g, weights.codes) : weights.codes;
    return true;
}

bool byte_product_of(Graph *g, const Node *node, ByteProduct *p) {
    const Node *right = node->sources[1];
    int last = right->shape.rank - 1;
    if (!right->constant || (node->dtype != DT_F32 && node->dtype != DT_I32)) return false;
    if (shape_span(right->shape, 1, last) > MOST_DEPTH) return false;
    Coded x = coded_either_way(g, node->sources[0]), weights = x.codes ? coded_either_way(g, right) : x;
    if (!weights.codes) return false;
    *p = (ByteProduct){node, x.codes, x.zero ? for_all(g, x.zero) : node_int(g, x.codes->dtype, 0),
                       .window = node->as.window, .channels = right->shape.dims[last - 1]};
    return p->zero && take_scales(g, p, x.scale, weights.scale) && take_weights(g, p, weights);
}

void byte_product_unsign(Graph *g, ByteProduct *p) {
    if (p->codes->dtype == DT_U8) return;
    p->codes = with_other_sign(g, p->codes);
    p->zero = with_other_sign(g, p->zero);
}

static const Node *filled_to(Graph *g, const Node *node, int axis, int64_t size) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[axis] = size - node->shape.dims[axis];
    return node_pad(g, node, before, after, (Scalar){0});
}

void byte_product_fill(Graph *g, ByteProduct *p, int64_t unit) {
    if (p->channels % unit == 0) return;
    p->codes = filled_to(g, p->codes, p->codes->shape.rank - 1, round_up(p->channels, unit));
    p->weights = filled_to(g, p->weights, p->weights->shape.rank - 2, round_up(p->channels, unit));
}

static const Node *contract(Graph *g, const ByteProduct *p, const Node *weights) {
    const Node *left = node_binary(g, OP_SUB, node_cast(g, p->codes, DT_I32), node_cast(g, p->zero, DT_I32));
    const Node *right = node_cast(g, weights, DT_I32);
    return p->node->op == OP_CONV ? node_conv(g, left, right, p->window) : node_matmul(g, left, right);
}

/* The sum of the codes under each result, which is the product with one column of ones. */
static const Node *sums_of_codes(Graph *g, const ByteProduct *p) {
    Shape ones = p->weights->shape;
    int last = ones.rank - 1;
    int64_t columns = ones.dims[last], channels = ones.dims[last - 1];
    ones.dims[last - 1] = p->channels;
    ones.dims[last] = 1;
    const Node *sums = contract(g, p, filled_to(g, node_full(g, DT_I8, ones, (Scalar){.i = 1}), last - 1, channels));
    sums = node_expand(g, node_reshape(g, sums, SHAPE(sums->count, 1)), SHAPE(sums->count, columns));
    return node_reshape(g, sums, p->node->shape);
}

const Node *byte_product_build(Graph *g, const ByteProduct *p) {
    const Node *excess = p->weight_zero ? node_binary(g, OP_MUL, sums_of_codes(g, p), p->weight_zero) : NULL;
    const Node *sums = contract(g, p, p->weights);
    sums = node_cast(g, excess ? node_binary(g, OP_SUB, sums, excess) : sums, p->node->dtype);
    return p->scale ? node_binary(g, OP_MUL, sums, p->scale) : sums;
}

const Node *codes_under(const Node *operand, const Node **zero) {
    const Node *cast = operand->op == OP_SUB ? operand->sources[0] : operand;
    if (cast->op != OP_CAST || cast->dtype != DT_I32 || !is_byte(cast->sources[0]->dtype) || cast->constant)
        return NULL;
    *zero = cast == operand || operand->sources[1]->constant ? NULL : operand->sources[1];
    while (*zero && ((*zero)->op == OP_VIEW || widens(*zero))) *zero = (*zero)->sources[0];
    return !*zero || is_byte((*zero)->dtype) ? cast->sources[0] : NULL;
}

/* ---- Between contractions ---- */

/* Whether a node is a function of its first source alone that never falls, and that makes no NaN. */
static bool is_rising_step(const Node *node) {
    if (node->op == OP_CAST) return node->sources[0]->dtype == DT_F32 ? is_byte(node->dtype) : node->dtype == DT_F32;
    Scalar other;
    if (node->dtype != DT_F32) return false;
    if (node->op == OP_ROUND) return true;
    if (op_info[node->op].arity != 2 || !node_is_uniform(node->sources[1], &other) || !isfinite(other.f)) return false;
    if (node->op == OP_MUL || node->op == OP_DIV) return other.f > 0;
    return node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MIN || node->op == OP_MAX;
}

/* Goes back over such steps, no further than to bytes. */
static const Node *start_of_steps(const Node *node) {
    for (int steps = 0; steps < MOST_STEPS && is_rising_step(node); steps++)
        if (is_byte((node = node->sources[0])->dtype)) break;
    return node;
}

bool is_dequantising(const Node *node) {
    if (node->op == OP_MUL && is_rising_step(node)) node = node->sources[0];
    if (node->op == OP_SUB && is_rising_step(node)) node = node->sources[0];
    return node->op == OP_CAST && node->dtype == DT_F32 && is_byte(node->sources[0]->dtype);
}

/* The steps from `start` to `end`, taken from x. */
static const Node *same_steps(Graph *g, const Node *start, const Node *end, const Node *x) {
    if (end == start) return x;
    x = same_steps(g, start, end->sources[0], x);
    if (end->source_count == 1) return end->op == OP_CAST ? node_cast(g, x, end->dtype) : node_unary(g, end->op, x);
    Scalar other = {0};
    node_is_uniform(end->sources[1], &other);
    return node_binary(g, end->op, x, node_scalar(g, DT_F32, other));
}

static bool repeats_elements(const Node *node) {
    const Node *source = node;
    while (source->op == OP_VIEW) source = source->sources[0];
    return node->count > source->count;
}

/* Codes that follow from others are worked out before those are repeated, and not at all if they are the same. */
static const Node *with_least_work(Graph *g, const Node *codes) {
    const Node *start = start_of_steps(codes);
    if (start != codes && is_byte(start->dtype) && repeats_elements(start))
        return viewed_like(g, with_least_work(g, same_steps(g, start, codes, start->sources[0])), start);
    if (start->dtype != codes->dtype) return codes;
    const Node *each = node_cast(g, node_iota(g, SHAPE(256), 0), codes->dtype);
    return count_true(g, node_binary(g, OP_EQ, same_steps(g, start, codes, each), each)) == 256 ? start : codes;
}

/* How many of a node's first sources it only picks its elements from. */
static int moved_sources(const Node *node) {
    if (node->op == OP_REDUCE) return !node->counted && (node->as.combine == OP_MIN || node->as.combine == OP_MAX);
    if (node->op == OP_PAD) return !isnan(node->as.pad.fill.f);
    return node->op == OP_CONCAT ? node->source_count : node->op == OP_VIEW || node->op == OP_GATHER;
}

static bool comes_from_codes(const Node *node, int moves) {
    int count = moves ? moved_sources(node) : 0;
    for (int s = 0; s < count; s++)
        if (!comes_from_codes(node->sources[s], moves - 1)) return false;
    return count || is_byte(start_of_steps(node)->dtype);
}

/* x, quantised by the steps from `start` to `end`. */
static const Node *quantised_first(Graph *g, const Node *start, const Node *end, const Node *x) {
    int count = moved_sources(x);
    if (!count) return with_least_work(g, same_steps(g, start, end, x));
    const Node **parts = NEW(g->job, const Node *, count);
    for (int s = 0; s < count; s++) parts[s] = quantised_first(g, start, end, x->sources[s]);
    if (x->op == OP_CONCAT) return node_concat(g, parts, count, (int)x->as.axis);
    if (x->op == OP_REDUCE) return node_reduce(g, (Op)x->as.combine, parts[0], (uint32_t)x->as.axes);
    if (x->op == OP_GATHER) return node_gather(g, parts[0], x->sources[1], (int)x->as.axis);
    if (x->op == OP_VIEW) {
        const Node *whole = x->sources[0], *codes = start_of_steps(whole);
        bool wastes_work = x->count < whole->count && is_byte(codes->dtype) && parts[0] != codes;
        return wastes_work ? same_steps(g, start, end, same_steps(g, codes, whole, viewed_like(g, codes, x)))
                           : viewed_like(g, parts[0], x);
    }
    Scalar fill = {0};
    node_is_uniform(same_steps(g, start, end, node_scalar(g, DT_F32, x->as.pad.fill)), &fill);
    int64_t after[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) after[i] = x->shape.dims[i] - parts[0]->shape.dims[i] - x->as.pad.before[i];
    return node_pad(g, parts[0], x->as.pad.before, after, fill);
}

const Node *quantise_early(Graph *g, const Node *node, UNUSED const void *target) {
    if (!is_byte(node->dtype) || !is_rising_step(node) || node->count == 0) return node;
    const Node *start = start_of_steps(node);
    bool moves = start->dtype == DT_F32 && comes_from_codes(start, MOST_MOVES);
    return moves ? quantised_first(g, start, node, start) : with_least_work(g, node);
}
