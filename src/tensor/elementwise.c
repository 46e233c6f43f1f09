/* Operations on each element, and random numbers. */
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include "tensor/value.h"
#include <math.h>

#define UNARY(name, result)                     \
    sprat_value *sprat_##name(sprat_value *x) { \
        ENTER(GRAPH_OF(x));                     \
        const Node *node = node_of(g, x);       \
        return value_wrap(g, result);           \
    }
#define PRIMITIVE(name, op) UNARY(name, node_unary(g, op, node))
#define ROUNDING(name, op) UNARY(name, dtype_is_int(node->dtype) ? node : node_unary(g, op, node))
#define ACTIVATION(name, which) UNARY(name, activate(g, node, (Activation){.kind = (which), .alpha = 1}))

static const Node *activate(Graph *g, const Node *x, Activation activation) {
    REQUIRE(g, dtype_is_float(x->dtype), "the operand is %s, not a float", dtype_name(x->dtype));
    return ops_activate(g, x, activation);
}

PRIMITIVE(neg, OP_NEG)
PRIMITIVE(abs, OP_ABS)
PRIMITIVE(not, OP_NOT)
PRIMITIVE(sqrt, OP_SQRT)
PRIMITIVE(exp, OP_EXP)
PRIMITIVE(log, OP_LOG)
PRIMITIVE(sin, OP_SIN)
PRIMITIVE(cos, OP_COS)
PRIMITIVE(tanh, OP_TANH)
PRIMITIVE(expm1, OP_EXPM1)
PRIMITIVE(log1p, OP_LOG1P)
PRIMITIVE(tan, OP_TAN)
PRIMITIVE(asin, OP_ASIN)
PRIMITIVE(acos, OP_ACOS)
PRIMITIVE(atan, OP_ATAN)
PRIMITIVE(sinh, OP_SINH)
PRIMITIVE(cosh, OP_COSH)
PRIMITIVE(asinh, OP_ASINH)
PRIMITIVE(acosh, OP_ACOSH)
PRIMITIVE(atanh, OP_ATANH)
PRIMITIVE(erf, OP_ERF)
ROUNDING(floor, OP_FLOOR)
ROUNDING(ceil, OP_CEIL)
ROUNDING(round, OP_ROUND)
UNARY(sign, ops_sign(g, node))
UNARY(relu, ops_activate(g, node, (Activation){ACTIVATION_RELU}))
ACTIVATION(sigmoid, ACTIVATION_SIGMOID)
ACTIVATION(silu, ACTIVATION_SWISH)
ACTIVATION(softplus, ACTIVATION_SOFTPLUS)
ACTIVATION(gelu, ACTIVATION_GELU)
ACTIVATION(gelu_tanh, ACTIVATION_GELU_TANH)
ACTIVATION(mish, ACTIVATION_MISH)
ACTIVATION(softsign, ACTIVATION_SOFTSIGN)
ACTIVATION(hard_swish, ACTIVATION_HARD_SWISH)

sprat_value *sprat_hard_sigmoid(sprat_value *x, double slope, double offset) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, activate(g, node_of(g, x), (Activation){ACTIVATION_HARD_SIGMOID, slope, offset}));
}

sprat_value *sprat_elu(sprat_value *x, double alpha) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, activate(g, node_of(g, x), (Activation){.kind = ACTIVATION_ELU, .alpha = alpha}));
}

sprat_value *sprat_celu(sprat_value *x, double alpha) {
    ENTER(GRAPH_OF(x));
    REQUIRE(g, alpha != 0, "alpha is 0");
    return value_wrap(g, activate(g, node_of(g, x), (Activation){.kind = ACTIVATION_CELU, .alpha = alpha}));
}

/* Checks the operands here, so that a failure names what the caller asked for and not a step of it. */
static void meet(Graph *g, const Node **a, const Node **b) {
    shape_broadcast(g, owner_of(g)->operation, (*a)->shape, (*b)->shape);
    require_same_type(g, owner_of(g)->operation, *a, *b);
    *a = node_stretch(g, *a, (*b)->shape);
    *b = node_stretch(g, *b, (*a)->shape);
}

#define COMPOSED(name, result)                                                  \
    sprat_value *sprat_##name(sprat_value *a, sprat_value *b) {                 \
        ENTER(GRAPH_OF(a, b));                                                  \
        const Node *left = node_beside(g, a, b), *right = node_beside(g, b, a); \
        meet(g, &left, &right);                                                 \
        return value_wrap(g, result);                                           \
    }
#define BINARY(name, op) COMPOSED(name, node_binary(g, op, left, right))

BINARY(add, OP_ADD)
BINARY(sub, OP_SUB)
BINARY(mul, OP_MUL)
BINARY(div, OP_DIV)
BINARY(fmod, OP_REM)
BINARY(minimum, OP_MIN)
BINARY(maximum, OP_MAX)
BINARY(and, OP_AND)
BINARY(or, OP_OR)
BINARY(xor, OP_XOR)
BINARY(shift_left, OP_SHL)
BINARY(shift_right, OP_SHR)
BINARY(equal, OP_EQ)
BINARY(less, OP_LT)
BINARY(less_equal, OP_LE)
COMPOSED(mod, ops_mod(g, left, right))
COMPOSED(pow, ops_pow(g, left, right))

sprat_value *sprat_cast(sprat_value *x, sprat_dtype dtype) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_cast_value(g, x, dtype_from(g, dtype)));
}

sprat_value *sprat_bitcast(sprat_value *x, sprat_dtype dtype) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_bitcast(g, node_of(g, x), dtype_from(g, dtype)));
}

sprat_value *sprat_clamp(sprat_value *x, double low, double high) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, ops_activate(g, node_of(g, x), (Activation){ACTIVATION_CLIP, low, high}));
}

sprat_value *sprat_where(sprat_value *condition, sprat_value *if_true, sprat_value *if_false) {
    ENTER(GRAPH_OF(condition, if_true, if_false));
    const Node *a = node_beside(g, if_true, if_false), *b = node_beside(g, if_false, if_true);
    meet(g, &a, &b);
    const Node *test = node_stretch(g, node_stretch(g, node_of(g, condition), a->shape), b->shape);
    return value_wrap(g, node_select(g, test, node_stretch(g, a, test->shape), node_stretch(g, b, test->shape)));
}

/* ---- Random numbers. Unlike those of ops/random.h, their seed may be known only at run time. ---- */

/* A bijection of uint32 in which each bit of x reaches every bit of the result. */
static const Node *scramble(Graph *g, const Node *x) {
    for (uint64_t turn = 1; turn <= 3; turn++) {
        x = node_binary(g, OP_XOR, x, node_binary(g, OP_SHR, x, like(g, x, 16)));
        if (turn < 3) x = times(g, x, (double)(hash_mix(0, turn) >> 32 | 1));
    }
    return x;
}

static const Node *uniform(Graph *g, const sprat_value *seed, Shape shape, int stream) {
    const Node *given = node_of(g, seed);
    if (seed->is_number) given = number_node(g, DT_I64, seed->number);
    REQUIRE(g, dtype_is_int(given->dtype) && given->count == 1, "the seed is %s %s, not one integer",
            dtype_name(given->dtype), shape_text(given->shape).text);
    require_shape(g, shape);
    const Node *wide = node_cast(g, node_reshape(g, given, SCALAR_SHAPE), DT_U64);
    const Node *high = node_cast(g, node_binary(g, OP_SHR, wide, like(g, wide, 32)), DT_U32);
    const Node *first = scramble(g, plus(g, node_cast(g, wide, DT_U32), 1));
    const Node *second = scramble(g, add(g, first, scramble(g, plus(g, high, 1 + stream * 0x9e3779b9p0))));
    const Node *x = scramble(g, add(g, node_cast(g, ops_count(g, shape_count(shape)), DT_U32), first));
    x = scramble(g, node_binary(g, OP_XOR, x, second));
    return node_reshape(g, times(g, node_cast(g, node_binary(g, OP_SHR, x, like(g, x, 8)), DT_F32), 0x1p-24), shape);
}

sprat_value *sprat_random_uniform(sprat_value *seed, sprat_ints shape) {
    ENTER(GRAPH_OF(seed));
    return value_wrap(g, uniform(g, seed, shape_of_ints(g, shape), 0));
}

/* Box and Muller's method. */
sprat_value *sprat_random_normal(sprat_value *seed, sprat_ints shape) {
    ENTER(GRAPH_OF(seed));
    const Node *u = uniform(g, seed, shape_of_ints(g, shape), 0), *turn = uniform(g, seed, u->shape, 1);
    const Node *radius = node_unary(g, OP_SQRT, times(g, node_unary(g, OP_LOG, sub(g, like(g, u, 1), u)), -2));
    return value_wrap(g, mul(g, radius, node_unary(g, OP_COS, times(g, turn, 2 * M_PI))));
}
