/* Expressions over single values: what a kernel computes at one point of its loops.
 *
 * They are immutable and interned, and simplify as they are made. Halves appear only as the type of memory; a LOAD
 * widens them. Every operation is one that C defines for its operands, as operate.h guards the others. */
#pragma once

#include "schedule/schedule.h"

/* What a kernel gets a pointer to: a tensor from element `base` on. */
typedef struct {
    const Tensor *tensor;
    int64_t base;
} Buffer;

/* Besides the elementwise operations:
 *   CONST      `value`
 *   VAR        a loop's counter or an accumulator; each is distinct
 *   LOAD       buffer[sources[0]] if the guard sources[1] holds, and else 0 without touching memory
 *   SUM        value + scales[0] * sources[0] + ...; index arithmetic, which never overflows
 *   QUOTIENT   sources[0] / value, of an index that is not negative
 *   MODULO     sources[0] % value, likewise
 *   ROUNDED_MUL  a MUL of floats that is never fused into a sum
 * A CAST has `via` set to the half type that it rounds through, or else to its own type. So has a BITCAST from or to
 * a half. */
typedef struct Expr Expr;
struct Expr {
    Op op;
    DType dtype, via;
    int count;
    const Expr *const *sources;
    const int64_t *scales;
    Scalar value;
    Buffer buffer;

    int id;
    int64_t low, high;  /* inclusive bounds of an int32 */
    uint64_t variables; /* a bit for each variable that it depends on */
};
typedef LIST(const Expr *) ExprList;

/* Owns one kernel's expressions. */
typedef struct {
    Job *job;
    Table interned;
    int count, variable_count;
} Exprs;

const Expr *expr_intern(Exprs *x, Expr like);

const Expr *expr_const(Exprs *x, DType t, Scalar value);
const Expr *expr_bool(Exprs *x, bool value);
const Expr *expr_variable(Exprs *x, DType t);

/* `guard` may be NULL. */
const Expr *expr_load(Exprs *x, Buffer buffer, const Expr *index, const Expr *guard);

const Expr *expr_unary(Exprs *x, Op op, const Expr *a);
const Expr *expr_binary(Exprs *x, Op op, const Expr *a, const Expr *b);
const Expr *expr_select(Exprs *x, const Expr *condition, const Expr *if_true, const Expr *if_false);
const Expr *expr_convert(Exprs *x, Op cast_or_bitcast, const Expr *a, DType t, DType via);

static inline bool expr_is_int(const Expr *e, int64_t value) { return e->op == OP_CONST && e->value.i == value; }
static inline bool expr_is_guarded(const Expr *load) { return !expr_is_int(load->sources[1], 1); }

static inline bool expr_depends(const Expr *e, const Expr *variable) { return e->variables & variable->variables; }

/* Everything below the roots (which may be NULL), and the roots, each once, sources first. */
ExprList expr_reach(Exprs *x, const Expr *const *roots, int count);
int count_loads(ExprList list);

/* Replaces any expressions by others, and simplifies again. Start with {.exprs = x}; results are remembered. */
typedef struct {
    Exprs *exprs;
    Table images;
} Substitution;
void substitution_set(Substitution *s, const Expr *from, const Expr *to);
const Expr *substitute(Substitution *s, const Expr *e);
const Expr *expr_replace(Exprs *x, const Expr *e, const Expr *from, const Expr *to);

/* Brings an expression of another kernel into s->exprs. `s` must replace all of its variables. */
const Expr *expr_import(Substitution *s, const Expr *foreign);
