/* The graph's elementwise operations as expressions, with the cases that C leaves undefined guarded. */
#pragma once

#include "kernel/expr.h"

const Expr *operate(Exprs *x, const Node *node, const Expr *const *operands);

/* A value to store as type `t`. A store rounds by itself, so a cast that only rounds the same way is dropped. */
const Expr *without_final_rounding(const Expr *value, DType t);

/* A half that a kernel carries as float32 may hold more digits than its type. Whatever must see the stored value, and
 * not just a close one, rounds it first. */
const Expr *as_stored(Exprs *x, const Expr *a, DType t);
