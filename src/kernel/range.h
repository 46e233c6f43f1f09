/* Interval arithmetic that a kernel does at run time: expressions for the least and the most that another can be. */
#pragma once

#include "kernel/kernel.h"

/* Inclusive. Of a bool: whether it holds everywhere, and whether it may hold anywhere. */
typedef struct {
    const Expr *low, *high;
} Range;

/* Start with {.exprs = x}. */
typedef struct {
    Exprs *exprs;
    uint64_t variables;
    Table known;
    const Expr *is_sound; /* NULL, or a condition of all the answers so far: that no integer wrapped around */
} Ranges;

void ranges_set(Ranges *r, const Expr *variable, Range range);

/* If nothing is known, a float's ends are NaN and an integer's are NULL. A float that may be NaN has NaN or infinity
 * as its high end. */
Range range_of(Ranges *r, const Expr *e);
