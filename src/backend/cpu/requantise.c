/* Quicker forms of a kernel's work on codes. Each gives the same values. */
#include "backend/cpu/vector.h"

#include "graph/evaluate.h"
#include "kernel/codes.h"
#include <math.h>

/* ---- A code that follows from one other code is looked up ---- */

static bool is_byte(const Expr *e) { return dtype_is_int(e->dtype) && dtype_size(e->dtype) == 1; }

/* The value of `e` for each code that `origin` can be, as the evaluator would give it. */
static const Node *table_of(const Kernel *k, const Expr *e, const Expr *origin, const Expr *const *origins) {
    Job *job = k->exprs->job;
    ExprList all = expr_reach(k->exprs, &e, 1);
    Scalar *values = NEW(job, Scalar, e->id + 1);
    uint8_t *table = NEW(job, uint8_t, TABLE_BYTES);
    for (int code = 0; code <= UINT8_MAX; code++) {
        for (int i = 0; i < all.count; i++) {
            const Expr *step = all.items[i];
            Scalar operands[3] = {0}, *value = &values[step->id];
            if (step->op == OP_CONST) *value = step->value;
            if (step == origin) *value = scalar_narrow(origin->dtype, (Scalar){.i = code});
            if (step == origin || origins[step->id] != origin) continue;
            for (int s = 0; s < step->count; s++) operands[s] = values[step->sources[s]->id];
            Op op = step->op == OP_ROUNDED_MUL ? OP_MUL : step->op;
            *value = scalar_narrow(step->via, op_apply(op, step->sources[step->count - 1]->dtype, step->via, operands));
        }
        table[code] = (uint8_t)values[e->id].u;
    }
    return node_const(k->schedule->graph, e->dtype, SHAPE(TABLE_BYTES), table);
}

/* The earliest code that is all that an expression depends on, or NULL. */
static const Expr *origin_of(const Expr *e, const Expr *const *origins) {
    const Expr *origin = NULL;
    bool is_plain = e->op == OP_ROUNDED_MUL || (op_is_elementwise(e->op) && e->op != OP_BITCAST);
    for (int s = 0; is_plain && s < e->count; s++) {
        if (e->sources[s]->op == OP_CONST) continue;
        const Expr *own = origins[e->sources[s]->id];
        is_plain = own && (!origin || origin == own);
        origin = own;
    }
    return is_plain && origin ? origin : is_byte(e) && e->variables ? e : NULL;
}

void tabulate_codes(Kernel *k, const CpuTarget *target) {
    Exprs *x = k->exprs;
    ExprList all = kernel_expressions(k);
    const Expr **origins = NEW(x->job, const Expr *, x->count);
    const CpuRoutine costing = {.kernel = k, .target = target};
    Substitution s = {.exprs = x};
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i], *origin = origins[e->id] = origin_of(e, origins);
        if (!is_byte(e) || !origin || origin == e) continue;
        int64_t cost = vector_cost(&costing, e, origin->variables) - vector_cost(&costing, origin, origin->variables);
        if (cost < (target->lanes == 16 ? 12 : 30)) continue;
        const Expr *code = expr_convert(x, OP_CAST, substitute(&s, origin), DT_U8, DT_U8);
        const Expr *index = expr_convert(x, OP_CAST, code, DT_I32, DT_I32);
        substitution_set(&s, e, kernel_load_constant(k, table_of(k, e, origin, origins), index));
    }
    kernel_substitute(k, &s);
}

/* ---- A float is clamped first, and one addition then both rounds it and leaves the code in its low bits ---- */

static const Expr *number(Exprs *x, double value) { return expr_const(x, DT_F32, (Scalar){.f = value}); }

/* A bound on a float's size, which is infinite if it may be NaN. */
static double largest(const Kernel *k, const Expr *e, int depth) {
    if (e->op == OP_CONST) return isnan(e->value.f) ? INFINITY : fabs(e->value.f);
    if (e->op == OP_CAST) return dtype_is_int(e->sources[0]->dtype) && e->via == DT_F32 ? 0x1p64 : INFINITY;
    if (e->op == OP_LOAD)
        return e->buffer.tensor->constant ? largest_of(k->schedule->graph, e->buffer.tensor->constant) : INFINITY;
    bool is_product = e->op == OP_MUL || e->op == OP_ROUNDED_MUL, is_quotient = has_float_constant(e, OP_DIV);
    if (!depth ||
        (!is_product && !is_quotient && e->op != OP_ADD && e->op != OP_SUB && e->op != OP_MIN && e->op != OP_MAX))
        return INFINITY;
    double a = largest(k, e->sources[0], depth - 1), b = largest(k, e->sources[1], depth - 1);
    double bound = is_product ? a * b : is_quotient ? a / fabs(right_constant(e)) : a + b;
    return bound < 0x1p120 ? bound : INFINITY;
}

/* A code is the low bits of `sum`, plus `odd`. Adding an odd zero point before rounding would turn ties the wrong way.
 */
typedef struct {
    const Expr *sum;
    int odd;
} Rounded;

static Rounded rounded_code(const Kernel *k, Code code, Substitution *s) {
    enum { MOST_DEPTH = 6 };
    Exprs *x = k->exprs;
    const Expr *y = code.x;
    double zero = code.zero, low = code.low - zero, high = code.high - zero;
    bool is_number = isfinite(largest(k, y, MOST_DEPTH));
    for (; is_number && (has_float_constant(y, OP_MIN) || has_float_constant(y, OP_MAX)); y = y->sources[0])
        *(y->op == OP_MIN ? &high : &low) = fmin(fmax(right_constant(y), low), high);
    y = substitute(s, y);
    if (!is_number) y = expr_select(x, expr_binary(x, OP_EQ, y, y), y, number(x, 0 - zero));
    y = expr_binary(x, OP_MIN, expr_binary(x, OP_MAX, y, number(x, low + 0)), number(x, high));
    int odd = (int)zero & 1;
    return (Rounded){expr_binary(x, OP_ADD, y, number(x, ROUNDING_OFFSET + zero - odd)), odd};
}

static const Expr *quicker(const Kernel *k, const Expr *e, Substitution *s) {
    Exprs *x = k->exprs;
    Code code = code_of(e);
    if (code.x) {
        Rounded rounded = rounded_code(k, code, s);
        const Expr *bits = expr_convert(x, OP_BITCAST, rounded.sum, DT_I32, DT_I32);
        if (rounded.odd) bits = expr_binary(x, OP_ADD, bits, index_const(x, 1));
        return expr_convert(x, OP_CAST, bits, e->dtype, e->dtype);
    }

    /* A code that turns back into a number need not leave its float. */
    double centre;
    code = code_under(e, &centre);
    if (!code.x) return substitute(s, e);
    Rounded rounded = rounded_code(k, code, s);
    return expr_binary(x, OP_SUB, rounded.sum, number(x, ROUNDING_OFFSET - rounded.odd + centre));
}

void round_codes_by_adding(Kernel *k) {
    ExprList all = kernel_expressions(k);
    Substitution s = {.exprs = k->exprs};
    for (int i = 0; i < all.count; i++) substitution_set(&s, all.items[i], quicker(k, all.items[i], &s));
    kernel_substitute(k, &s);
}
