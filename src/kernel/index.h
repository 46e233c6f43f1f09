/* Index arithmetic. Results are kept as sums of scaled terms, and use bounds to drop divisions, so an index that went
 * through reshapes and transposes comes out as plain strides wherever it can. */
#pragma once

#include "kernel/expr.h"

const Expr *index_const(Exprs *x, int64_t value);

/* A new variable in [0, extent). An extent of 1 gives the constant 0. */
const Expr *index_variable(Exprs *x, int64_t extent);

/* a * scale + b */
const Expr *index_scale_add(Exprs *x, const Expr *a, int64_t scale, const Expr *b);
const Expr *index_add(Exprs *x, const Expr *a, const Expr *b);
const Expr *index_offset(Exprs *x, const Expr *a, int64_t offset);
const Expr *index_sum(Exprs *x, const Expr *const *terms, const int64_t *scales, int count, int64_t offset);

/* Rounding down, for a divisor above 0. */
const Expr *index_div(Exprs *x, const Expr *a, int64_t divisor);
const Expr *index_mod(Exprs *x, const Expr *a, int64_t divisor);

/* For a factor or a divisor that may be known only at run time. A divisor of 0 counts as 1. */
const Expr *index_mul(Exprs *x, const Expr *a, const Expr *factor);
const Expr *index_div_by(Exprs *x, const Expr *a, const Expr *divisor);
const Expr *index_mod_by(Exprs *x, const Expr *a, const Expr *divisor);

const Expr *index_ceil_div(Exprs *x, const Expr *a, int64_t divisor);

/* Clamps to [0, extent). */
const Expr *index_below_extent(Exprs *x, const Expr *a, int64_t extent);

/* first <= a < end, as a bool. */
const Expr *index_within(Exprs *x, const Expr *a, int64_t first, int64_t end);
const Expr *index_below(Exprs *x, const Expr *a, int64_t end);
const Expr *index_min(Exprs *x, const Expr *a, int64_t most);

/* Whether a = base + stride * variable, with a base that does not depend on the variable. */
bool index_split(Exprs *x, const Expr *a, const Expr *variable, const Expr **base, int64_t *stride);

/* Whether an index is certain to be a multiple of `step`. */
bool index_is_multiple(const Expr *a, int64_t step);
