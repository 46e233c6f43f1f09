/* Operators that make a tensor from sizes and attributes, or draw random numbers. */
#include "onnx/call.h"
#include "ops/narrow.h"
#include "ops/random.h"

#include <math.h>

static const Node *constant(Call *c) {
    Graph *g = c->g;
    if (attr_find(c, "value_int")) return node_int(g, DT_I64, attr_int(c, "value_int", 0));
    if (attr_find(c, "value_float")) return node_float(g, DT_F32, attr_float(c, "value_float", 0));
    Ints ints = attr_ints(c, "value_ints");
    if (attr_find(c, "value_ints")) return node_const(g, DT_I64, SHAPE(ints.count), ints.items);
    Floats floats = attr_floats(c, "value_floats");
    if (attr_find(c, "value_floats"))
        return node_cast(g, node_const(g, DT_F64, SHAPE(floats.count), floats.items), DT_F32);
    if (attr_find(c, "value_string") || attr_find(c, "value_strings")) REFUSE(c, "strings are not supported");
    set_output_value(c, 0,
                     value_of_tensor(c->im, attr_tensor(c, attr_find(c, "sparse_value") ? "sparse_value" : "value")));
    return NULL;
}

static const Node *constant_of_shape(Call *c) {
    const Value *fill = attr_find(c, "value") ? value_of_tensor(c->im, attr_tensor(c, "value"))
                                              : value_of(c->im, node_float(c->g, DT_F32, 0));
    require_input(c, 0);
    const Node *scalar = node_reshape(c->g, fill->node, SCALAR_SHAPE);
    Shape shape = checked_shape(c->g, &scalar, input_sizes(c, 0));
    const Node *filled = node_expand(c->g, scalar, shape);
    set_output_value(c, 0, value_typed(c->im, filled, fill->type));
    return NULL;
}

static DType result_type(const Call *c, sprat_dtype otherwise) {
    sprat_dtype type = attr_type(c, "dtype", otherwise);
    if (type_is_narrow(type)) REFUSE(c, "it cannot make %s", sprat_dtype_name(type));
    return dtype_holding(type);
}

static const Node *eye_like(Call *c) {
    Shape shape = input_of_rank(c, 0, 2)->shape;
    const Node *diagonal = node_int(c->g, DT_I32, clamp64(attr_int(c, "k", 0), -INT32_MAX, INT32_MAX));
    const Node *ones = equal(c->g, ops_diagonals(c->g, shape.dims[0], shape.dims[1]), diagonal);
    return node_cast(c->g, ones, result_type(c, input_value(c, 0)->type));
}

typedef struct {
    const Node *start, *end, *step;
} Range;

static int64_t fixed_length(Graph *g, Range r) {
    Scalar start, end, step;
    DType t = dtype_is_int(r.start->dtype) ? DT_I64 : DT_F64;
    node_is_uniform(fold_if_small(g, node_cast(g, r.start, t)), &start);
    node_is_uniform(fold_if_small(g, node_cast(g, r.end, t)), &end);
    node_is_uniform(fold_if_small(g, node_cast(g, r.step, t)), &step);
    if (t == DT_I64) {
        int64_t span;
        REQUIRE(g, step.i != 0, "the step is zero");
        if (__builtin_sub_overflow(end.i, start.i, &span) || span == INT64_MIN) return SIZE_ENDLESS;
        return clamp64(ceil_div(span, max64(step.i, -INT64_MAX)), 0, SIZE_ENDLESS);
    }
    /* In double, as in ONNX's reference and ONNX Runtime, so float32 0 to 0.3 by 0.1 has 4 steps. */
    double steps = ceil((end.f - start.f) / step.f);
    REQUIRE(g, isfinite(steps), "the step is zero, or a bound is not finite");
    return (int64_t)fmin(fmax(steps, 0), (double)SIZE_ENDLESS);
}

/* Sizes saturate, so a bound that is too large for one must not pass for it. */
static Size exact_size(Graph *g, const Node *x, const Node **checked) {
    Size size = size_of_element(g, x, 0);
    Size exact = size_min(g, size_less(g, -SIZE_ENDLESS, size), size_less(g, size, SIZE_ENDLESS));
    *checked = node_check(g, *checked, exact, SIZE_ENDLESS, 0, "a range that varies must stay within {1} of 0");
    return size;
}

static Size length_in_integers(Graph *g, Range *r) {
    Range given = *r;
    Size start = exact_size(g, given.start, &r->start), span = size_sub(g, exact_size(g, given.end, &r->start), start);
    Size step = size_of_element(g, given.step, 0), falls = size_less(g, step, 0);
    r->start = node_check(g, r->start, size_sub(g, 1, size_equal(g, step, 0)), 0, 0, "the step is zero");
    span = size_max(g, size_select(g, falls, size_mul(g, span, -1), span), 0);
    return size_ceil_div(g, span, size_max(g, size_max(g, step, size_mul(g, step, -1)), 1));
}

static Size length_in_floats(Graph *g, Range *r) {
    const Node *span = sub(g, node_cast(g, r->end, DT_F64), node_cast(g, r->start, DT_F64));
    const Node *steps = node_unary(g, OP_CEIL, divide(g, span, node_cast(g, r->step, DT_F64)));
    const Node *is_finite = less(g, node_unary(g, OP_ABS, steps), like(g, steps, INFINITY));
    Size length = size_max(g, size_of_element(g, node_cast(g, steps, DT_I64), 0), 0);
    if (size_is_given(g, length)) return length;
    Size sound = size_of_element(g, is_finite, 0);
    r->start = node_check(g, r->start, sound, 0, 0, "the step is zero, or a bound is not finite");
    return size_select(g, sound, length, 0);
}

static const Node *range(Call *c) {
    Graph *g = c->g;
    Range r;
    r.start = pin_if_setting(c->im, input_scalar(c, 0));
    r.end = pin_if_setting(c->im, input_scalar(c, 1));
    r.step = pin_if_setting(c->im, input_scalar(c, 2));
    Size length = r.start->constant && r.end->constant && r.step->constant ? fixed_length(g, r)
                  : dtype_is_float(r.start->dtype)                         ? length_in_floats(g, &r)
                                                                           : length_in_integers(g, &r);
    const Node *start = r.start, *step = r.step;
    bool in_float64 = attr_type(c, "stash_type", SPRAT_FLOAT32) == SPRAT_FLOAT64 && dtype_is_half(start->dtype);
    DType t = in_float64 ? DT_F64 : dtype_widened(start->dtype);
    const Node *counted = node_cast(g, ops_count(g, length), t);
    return node_cast(g, add(g, node_cast(g, start, t), mul(g, counted, node_cast(g, step, t))), start->dtype);
}

/* Without a seed, each node of the model gets its own. A node that is imported again, for another trip of an unrolled
 * loop or another call of a function, goes on to other numbers. */
static Draw next_draw(const Call *c) {
    const void **slot = table_slot(c->g->job, &c->im->draws, &c->node, sizeof c->node);
    const uint64_t *last = *slot;
    uint64_t seed = attr_find(c, "seed") ? (Scalar){.f = attr_float(c, "seed", 0)}.u : (uint64_t)c->im->visits;
    if (last) seed = hash_mix(hash_mix(*last, 1), 1);
    *slot = job_copy(c->g->job, &seed, sizeof seed);
    const Node *step = node_step(c->g), *trips = c->im->trips;
    return (Draw){seed, .counter = trips ? add(c->g, step, mul(c->g, trips, node_int(c->g, DT_I64, 0x1e3779b97f4a7c15)))
                                         : step};
}

enum { UNIFORM, NORMAL };

static const Node *random_tensor(Call *c) {
    Graph *g = c->g;
    Shape shape = has_input(c, 0) ? input_node(c, 0)->shape : shape_from(c->g, attr_ints(c, "shape"));
    DType t = result_type(c, has_input(c, 0) ? input_value(c, 0)->type : SPRAT_FLOAT32);
    bool normal = c->op->variant == NORMAL;
    double offset = attr_float(c, normal ? "mean" : "low", 0);
    double scale = normal ? attr_float(c, "scale", 1) : attr_float(c, "high", 1) - offset;
    const Node *x = (normal ? ops_random_normal : ops_random_uniform)(g, shape, next_draw(c));
    return node_cast(g, plus(g, times(g, x, scale), offset), t);
}

static const Node *bernoulli(Call *c) {
    const Node *chance = node_cast(c->g, input_node(c, 0), DT_F32);
    const Node *hits = less(c->g, ops_random_uniform(c->g, chance->shape, next_draw(c)), chance);
    return node_cast(c->g, hits, result_type(c, input_value(c, 0)->type));
}

static const Node *multinomial(Call *c) {
    const Node *choices =
        ops_random_choice(c->g, input_of_rank(c, 0, 2), attr_count(c, "sample_size", 1), next_draw(c));
    return node_cast(c->g, choices, result_type(c, SPRAT_INT32));
}

static const Node *dropout(Call *c) {
    enum { DATA, RATIO, TRAINING };
    Graph *g = c->g;
    const Node *x = input_node(c, DATA), *kept = node_expand(g, node_int(g, DT_BOOL, 1), x->shape);
    const Node *training = has_input(c, TRAINING) ? node_cast(g, input_scalar(c, TRAINING), DT_BOOL)
                                                  : node_int(g, DT_BOOL, !attr_int(c, "is_test", 1));
    const Node *ratio =
        has_input(c, RATIO) ? input_scalar(c, RATIO) : node_float(g, DT_F32, attr_float(c, "ratio", 0.5));
    if (!training->constant || known_int(c, TRAINING, !attr_int(c, "is_test", 1))) {
        if (!dtype_is_float(x->dtype) || !dtype_is_float(ratio->dtype))
            REFUSE(c, "training mode needs floats of at least 16 bits");
        ratio = or_zero(g, training, node_cast(g, ratio, dtype_widened(x->dtype)));
        kept = at_most(g, node_cast(g, ratio, DT_F32), ops_random_uniform(g, x->shape, next_draw(c)));
        const Node *factors = or_zero(g, kept, reciprocal(g, sub(g, like(g, ratio, 1), ratio)));
        x = node_narrow(g, mul(g, widen(g, x), factors), x->dtype);
    }
    set_output(c, 1, node_cast(g, kept, c->opset < 10 ? x->dtype : DT_BOOL));
    return x;
}

#define DRAWN "From sprat's own generator."

const Operator onnx_constant_operators[] = {
    {"Bernoulli", bernoulli, .note = DRAWN, .attributes = "dtype seed"},
    {"Constant", constant, .flags = ANY_TYPE,
     .attributes = "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", constant_of_shape, .flags = ANY_TYPE, .attributes = "value"},
    {"Dropout", dropout, .flags = MOVES, .note = "In training mode, from sprat's own generator.",
     .attributes = "is_test ratio seed"},
    {"EyeLike", .handler = eye_like, .attributes = "dtype k"},
    {"Multinomial", multinomial, .note = DRAWN, .attributes = "dtype sample_size seed"},
    {"RandomNormal", random_tensor, NORMAL, .note = DRAWN, .attributes = "dtype mean scale seed shape"},
    {"RandomNormalLike", random_tensor, NORMAL, .note = DRAWN, .attributes = "dtype mean scale seed"},
    {"RandomUniform", random_tensor, UNIFORM, .note = DRAWN, .attributes = "dtype high low seed shape"},
    {"RandomUniformLike", random_tensor, UNIFORM, .note = DRAWN, .attributes = "dtype high low seed"},
    {"Range", .handler = range, .attributes = "stash_type"},
    {0},
};
