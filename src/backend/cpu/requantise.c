/* Quicker forms of a kernel's work on codes. Each gives the same values. */
#include "backend/cpu/vector.h"

#include "graph/evaluate.h"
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

static const double rounding_offset = 0x1.8p23;

static const Expr *number(Exprs *x, double value) { return expr_const(x, DT_F32, (Scalar){.f = value}); }

static bool has_constant(const Expr *e, Op op) { return e->op == op && e->sources[1]->op == OP_CONST; }

static bool is_whole(double value) { return value == rint(value) && fabs(value) <= UINT16_MAX; }

/* A bound on a float's size, which is infinite if it may be NaN. */
static double largest(const Kernel *k, const Expr *e, int depth) {
    if (e->op == OP_CONST) return isnan(e->value.f) ? INFINITY : fabs(e->value.f);
    if (e->op == OP_CAST) return dtype_is_int(e->sources[0]->dtype) && e->via == DT_F32 ? 0x1p64 : INFINITY;
    if (e->op == OP_LOAD)
        return e->buffer.tensor->constant ? largest_of(k->schedule->graph, e->buffer.tensor->constant) : INFINITY;
    bool is_product = e->op == OP_MUL || e->op == OP_ROUNDED_MUL;
    if (!depth || (!is_product && e->op != OP_ADD && e->op != OP_SUB && e->op != OP_MIN && e->op != OP_MAX))
        return INFINITY;
    double a = largest(k, e->sources[0], depth - 1), b = largest(k, e->sources[1], depth - 1);
    double bound = is_product ? a * b : a + b;
    return bound < 0x1p120 ? bound : INFINITY;
}

/* A code is the low bits of `sum`, plus `odd`. Adding an odd zero point before rounding would turn ties the wrong way.
 */
typedef struct {
    const Expr *sum; /* NULL if it is no such code */
    int odd;
} Rounded;

/* Recognises the saturating cast of rint(y) + zero. */
static Rounded rounded_code(const Kernel *k, const Expr *code, Substitution *s) {
    enum { MOST_DEPTH = 6 };
    Exprs *x = k->exprs;
    if (code->op != OP_CAST || !is_narrow_int(code->dtype) || !has_constant(code->sources[0], OP_MIN))
        return (Rounded){0};
    const Expr *raised = code->sources[0]->sources[0], *y = NULL;
    if (raised->dtype == DT_F32 && has_constant(raised, OP_MAX)) y = unless_nan(raised->sources[0], number(x, 0));
    if (!y) return (Rounded){0};
    double zero = has_constant(y, OP_SUB) ? -y->sources[1]->value.f : 0;
    double low = raised->sources[1]->value.f - zero, high = code->sources[0]->sources[1]->value.f - zero;
    if (has_constant(y, OP_SUB)) y = y->sources[0];
    if (y->op != OP_ROUND || !is_whole(zero) || !is_whole(low) || !is_whole(high)) return (Rounded){0};
    y = y->sources[0];
    bool is_number = isfinite(largest(k, y, MOST_DEPTH));
    for (; is_number && (has_constant(y, OP_MIN) || has_constant(y, OP_MAX)); y = y->sources[0])
        *(y->op == OP_MIN ? &high : &low) = fmin(fmax(y->sources[1]->value.f, low), high);
    y = substitute(s, y);
    if (!is_number) y = expr_select(x, expr_binary(x, OP_EQ, y, y), y, number(x, 0 - zero));
    y = expr_binary(x, OP_MIN, expr_binary(x, OP_MAX, y, number(x, low + 0)), number(x, high));
    int odd = (int)zero & 1;
    return (Rounded){expr_binary(x, OP_ADD, y, number(x, rounding_offset + zero - odd)), odd};
}

static const Expr *quicker(const Kernel *k, const Expr *e, Substitution *s) {
    Exprs *x = k->exprs;
    Rounded code = rounded_code(k, e, s);
    if (code.sum) {
        const Expr *bits = expr_convert(x, OP_BITCAST, code.sum, DT_I32, DT_I32);
        if (code.odd) bits = expr_binary(x, OP_ADD, bits, index_const(x, 1));
        return expr_convert(x, OP_CAST, bits, e->dtype, e->dtype);
    }

    /* A code that turns back into a number need not leave its float. */
    bool is_centred = e->dtype == DT_F32 && has_constant(e, OP_SUB) && is_whole(e->sources[1]->value.f);
    const Expr *cast = is_centred ? e->sources[0] : e;
    if (cast->op == OP_CAST && cast->via == DT_F32) code = rounded_code(k, cast->sources[0], s);
    if (!code.sum) return substitute(s, e);
    double offset = rounding_offset - code.odd + (is_centred ? e->sources[1]->value.f : 0);
    return expr_binary(x, OP_SUB, code.sum, number(x, offset));
}

void round_codes_by_adding(Kernel *k) {
    ExprList all = kernel_expressions(k);
    Substitution s = {.exprs = k->exprs};
    for (int i = 0; i < all.count; i++) substitution_set(&s, all.items[i], quicker(k, all.items[i], &s));
    kernel_substitute(k, &s);
}
