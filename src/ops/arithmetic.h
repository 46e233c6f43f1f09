/* Short names for the elementwise primitives, and the arithmetic that takes several of them. */
#pragma once

#include "graph/intern.h"
#include "graph/size.h"

#define BINARY_SHORTHAND(name, op) \
    static inline const Node *name(Graph *g, const Node *a, const Node *b) { return node_binary(g, op, a, b); }
BINARY_SHORTHAND(add, OP_ADD)
BINARY_SHORTHAND(sub, OP_SUB)
BINARY_SHORTHAND(mul, OP_MUL)
BINARY_SHORTHAND(divide, OP_DIV)
BINARY_SHORTHAND(minimum, OP_MIN)
BINARY_SHORTHAND(maximum, OP_MAX)
BINARY_SHORTHAND(equal, OP_EQ)
BINARY_SHORTHAND(less, OP_LT)
BINARY_SHORTHAND(at_most, OP_LE)
BINARY_SHORTHAND(both, OP_AND)
BINARY_SHORTHAND(either, OP_OR)

/* A scalar of x's type. */
static inline const Node *like(Graph *g, const Node *x, double value) { return node_float(g, x->dtype, value); }

static inline const Node *invert(Graph *g, const Node *x) { return node_unary(g, OP_NOT, x); }
static inline const Node *square(Graph *g, const Node *x) { return mul(g, x, x); }
static inline const Node *times(Graph *g, const Node *x, double factor) { return mul(g, x, like(g, x, factor)); }
static inline const Node *reciprocal(Graph *g, const Node *x) { return divide(g, like(g, x, 1), x); }
static inline const Node *is_nan(Graph *g, const Node *x) { return invert(g, equal(g, x, x)); }
static inline const Node *is_negative(Graph *g, const Node *x) { return less(g, x, like(g, x, 0)); }
static inline const Node *plus(Graph *g, const Node *x, double term) {
    return term == 0 ? x : add(g, x, like(g, x, term));
}
static inline const Node *clamp(Graph *g, const Node *x, double low, double high) {
    return minimum(g, maximum(g, x, like(g, x, low)), like(g, x, high));
}
static inline const Node *or_zero(Graph *g, const Node *condition, const Node *x) {
    return node_select(g, condition, x, like(g, x, 0));
}

/* The same with sizes, which may vary. x's type must hold them. */
static inline const Node *like_size(Graph *g, const Node *x, Size size) { return size_as(g, size, x->dtype); }
static inline const Node *times_size(Graph *g, const Node *x, Size factor) {
    return mul(g, x, like_size(g, x, factor));
}
static inline const Node *plus_size(Graph *g, const Node *x, Size term) {
    return term == 0 ? x : add(g, x, like_size(g, x, term));
}
static inline const Node *clamp_size(Graph *g, const Node *x, Size low, Size high) {
    return minimum(g, maximum(g, x, like_size(g, x, low)), like_size(g, x, high));
}

/* For sums that start from nothing: either side may be NULL. */
static inline const Node *accumulate(Graph *g, const Node *a, const Node *b) { return !a ? b : !b ? a : add(g, a, b); }

/* Halves become float32. NULL stays NULL. */
static inline const Node *widen(Graph *g, const Node *x) { return x ? node_cast(g, x, dtype_widened(x->dtype)) : NULL; }

/* The same, and integers become floats too. */
const Node *ops_to_float(Graph *g, const Node *x);

/* The way back: a cast that rounds to nearest if `t` is an integer type. */
const Node *ops_from_float(Graph *g, const Node *x, DType t);

/* The result has the base's type. */
const Node *ops_pow(Graph *g, const Node *base, const Node *exponent);

/* The remainder that has the divisor's sign. */
const Node *ops_mod(Graph *g, const Node *a, const Node *b);

const Node *ops_sign(Graph *g, const Node *x);
