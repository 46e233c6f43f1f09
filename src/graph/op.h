/* The primitives. Kernels use the elementwise ones too, on single values. */
#pragma once

#include "base/dtype.h"

/* The kinds of element that an operation accepts. */
enum { ON_BOOL = 1, ON_INT = 2, ON_FLOAT = 4, ON_BITS = 3, ON_NUMBER = 6, ON_ANY = 7 };

/* Float functions that C, CUDA and OpenCL all know by this name. `rint` rounds ties to even. */
#define MATH_OPS(X) \
    X(SQRT, sqrt)   \
    X(EXP, exp)     \
    X(EXPM1, expm1) \
    X(LOG, log)     \
    X(LOG1P, log1p) \
    X(ERF, erf)     \
    X(SIN, sin)     \
    X(COS, cos)     \
    X(TAN, tan)     \
    X(ASIN, asin)   \
    X(ACOS, acos)   \
    X(ATAN, atan)   \
    X(SINH, sinh)   \
    X(COSH, cosh)   \
    X(TANH, tanh) X(ASINH, asinh) X(ACOSH, acosh) X(ATANH, atanh) X(FLOOR, floor) X(CEIL, ceil) X(ROUND, rint)

/* Integers wrap. Integer DIV truncates and REM takes the dividend's sign; both give 0 for a divisor of 0.
 * MIN and MAX give NaN if either side is NaN. A shift by the type's width or more shifts every bit out.
 * CAST is scalar_cast. */
#define ARITHMETIC_OPS(X)             \
    X(NEG, neg, 1, ON_NUMBER)         \
    X(ABS, abs, 1, ON_NUMBER)         \
    X(NOT, not, 1, ON_BITS)           \
    X(CAST, cast, 1, ON_ANY)          \
    X(BITCAST, bitcast, 1, ON_NUMBER) \
    X(ADD, add, 2, ON_NUMBER)         \
    X(SUB, sub, 2, ON_NUMBER)         \
    X(MUL, mul, 2, ON_NUMBER)         \
    X(DIV, div, 2, ON_NUMBER)         \
    X(REM, rem, 2, ON_NUMBER)         \
    X(POW, pow, 2, ON_FLOAT)          \
    X(MIN, min, 2, ON_ANY)            \
    X(MAX, max, 2, ON_ANY)            \
    X(AND, and, 2, ON_BITS)           \
    X(OR, or, 2, ON_BITS)             \
    X(XOR, xor, 2, ON_BITS)           \
    X(SHL, shl, 2, ON_INT)            \
    X(SHR, shr, 2, ON_INT)            \
    X(EQ, eq, 2, ON_ANY)              \
    X(LT, lt, 2, ON_NUMBER)           \
    X(LE, le, 2, ON_NUMBER)           \
    X(SELECT, select, 3, ON_ANY)

/* graph.h describes these at the functions that make them. */
#define STRUCTURAL_OPS(X) \
    X(INPUT, input)       \
    X(CONST, const)       \
    X(PACKED, packed)     \
    X(IOTA, iota)         \
    X(VIEW, view)         \
    X(PAD, pad)           \
    X(CONCAT, concat)     \
    X(GATHER, gather)     \
    X(REDUCE, reduce)     \
    X(MATMUL, matmul)     \
    X(CONV, conv)         \
    X(SCATTER, scatter)   \
    X(SCAN, scan)         \
    X(SORT, sort)         \
    X(SUPPRESS, suppress) \
    X(MARK, mark)         \
    X(CUSTOM, custom) VARYING_OPS(X) FITTED_OPS(X) KERNEL_OPS(X)

/* For sizes and control flow that vary. Fitting a graph replaces them all. */
#define VARYING_OPS(X)      \
    X(DIMENSION, dimension) \
    X(STEP, step)           \
    X(BOUND, bound)         \
    X(CHECK, check)         \
    X(RESHAPE, reshape)     \
    X(ARRANGE, arrange)     \
    X(UPDATE, update)       \
    X(BRANCH, branch) X(LOOP, loop) X(CARRIED, carried) X(RESULT, result)

/* Only in a fitted graph (script.h and schedule/attention.h), and only in kernels (kernel/expr.h). */
#define FITTED_OPS(X) X(VARIABLE, variable) X(ASSEMBLE, assemble) X(ATTEND, attend) X(HOLE, hole)
#define KERNEL_OPS(X) \
    X(VAR, var) X(LOAD, load) X(SUM, sum) X(QUOTIENT, quotient) X(MODULO, modulo) X(ROUNDED_MUL, rounded_mul)

#define OP_ENUM(name, ...) OP_##name,
typedef enum { MATH_OPS(OP_ENUM) ARITHMETIC_OPS(OP_ENUM) STRUCTURAL_OPS(OP_ENUM) OP_COUNT } Op;

typedef struct {
    const char *name;
    int arity; /* 0 unless elementwise */
    int accepts;
} OpInfo;
extern const OpInfo op_info[OP_COUNT];

static inline bool op_is_math(Op op) { return op < OP_NEG; }
static inline bool op_is_elementwise(Op op) { return op_info[op].arity > 0; }
static inline bool op_is_varying(Op op) { return op >= OP_DIMENSION && op <= OP_RESULT; }
static inline bool op_is_ordering(Op op) { return op == OP_MIN || op == OP_MAX || op == OP_LT || op == OP_LE; }
static inline bool op_is_comparison(Op op) { return op == OP_EQ || op == OP_LT || op == OP_LE; }

/* One elementwise operation, not yet narrowed to `result`. `operand` is the type of the last operand. */
Scalar op_apply(Op op, DType operand, DType result, const Scalar *operands);

/* The value that ADD, MUL, MIN or MAX starts from. */
Scalar op_identity(Op combine, DType t);
