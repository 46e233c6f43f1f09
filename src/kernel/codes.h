/* Recognises quantising in a kernel's expressions, for back ends that have quicker ways to do it. */
#pragma once

#include "kernel/expr.h"

/* Adding it rounds a float, and leaves the whole number in its low bits. */
#define ROUNDING_OFFSET 0x1.8p23

/* Whether it is this operation on float32, with a constant on its right. */
static inline bool has_float_constant(const Expr *e, Op op) {
    return e->op == op && e->dtype == DT_F32 && e->sources[1]->op == OP_CONST;
}
static inline double right_constant(const Expr *e) { return e->sources[1]->value.f; }

/* x, if a value is x == x ? x : otherwise; else NULL. */
const Expr *unless_nan(const Expr *value, double otherwise);

/* An integer of 8 or 16 bits that is rint(x) + zero, kept from `low` to `high`, or 0 for NaN. */
typedef struct {
    const Expr *x; /* NULL if the expression is no such code */
    double zero, low, high;
} Code;

Code code_of(const Expr *e);

/* The code that a float32 is, less *centre. */
Code code_under(const Expr *number, double *centre);
