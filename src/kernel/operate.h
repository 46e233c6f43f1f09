/* The graph's elementwise operations as expressions, with the cases that C leaves undefined guarded. */
#pragma once

#include "kernel/expr.h"

const Expr *operate(Exprs *x, const Node *node, const Expr *const *operands);

/* A value to store as type `t`. A store rounds by itself, so a cast that only rounds the same way is dropped. */
const Expr *without_final_rounding(const Expr *value, DType t);
