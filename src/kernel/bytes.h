/* The operands of a contraction that schedule/bytes.h built. */
#pragma once

#include "kernel/kernel.h"

/* The sum is that of (codes - zero) * weights. Where the guard of `codes` fails, the code counts as `zero`. */
typedef struct {
    const Expr *codes;   /* a LOAD of int8 or uint8; NULL for any other contraction */
    const Expr *zero;    /* int32, and the same at every point */
    const Node *weights; /* int8 [g, k, n] */
} ByteOperands;

ByteOperands byte_operands(const Kernel *k);
