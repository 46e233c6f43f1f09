#include "kernel/range.h"

#include <math.h>
#include <stdlib.h>

/* No range of integers is wide enough to wrap all the way around if factors and jumps are this small. */
enum { SMALL_FACTOR = 1 << 8, SMALL_JUMP = 1 << 16 };

#define BINARY(op, a, b) expr_binary(r->exprs, op, a, b)
#define NOT(a) expr_unary(r->exprs, OP_NOT, a)

static void remember(Ranges *r, const Expr *e, Range range) {
    *table_slot(r->exprs->job, &r->known, &e->id, sizeof e->id) = job_copy(r->exprs->job, &range, sizeof range);
}

void ranges_set(Ranges *r, const Expr *variable, Range range) {
    if (range.low == variable && range.high == variable) return;
    r->variables |= variable->variables;
    remember(r, variable, range);
}

static Range unknown(Ranges *r, DType t) {
    if (t == DT_BOOL) return (Range){expr_bool(r->exprs, false), expr_bool(r->exprs, true)};
    const Expr *nan = dtype_is_float(t) ? expr_const(r->exprs, t, (Scalar){.f = NAN}) : NULL;
    return (Range){nan, nan};
}

static void assume(Ranges *r, const Expr *condition) {
    r->is_sound = r->is_sound ? BINARY(OP_AND, r->is_sound, condition) : condition;
}

static Range unless_wrapped(Ranges *r, Range range) {
    if (dtype_is_int(range.low->dtype)) assume(r, BINARY(OP_LE, range.low, range.high));
    return range;
}

static Range of_sum(Ranges *r, const Expr *sum) {
    Range total = {index_const(r->exprs, sum->value.i), index_const(r->exprs, sum->value.i)};
    for (int s = 0; s < sum->count; s++) {
        Range term = range_of(r, sum->sources[s]);
        if (!term.low) return term;
        int64_t scale = sum->scales[s];
        total.low = index_scale_add(r->exprs, scale > 0 ? term.low : term.high, scale, total.low);
        total.high = index_scale_add(r->exprs, scale > 0 ? term.high : term.low, scale, total.high);
    }
    return total;
}

static Range of_division(Ranges *r, const Expr *e, Range a) {
    Exprs *x = r->exprs;
    int64_t divisor = e->value.i;
    Range quotient = {index_div(x, a.low, divisor), index_div(x, a.high, divisor)};
    if (e->op == OP_QUOTIENT) return quotient;
    const Expr *stays = BINARY(OP_EQ, quotient.low, quotient.high);
    return (Range){expr_select(x, stays, index_mod(x, a.low, divisor), index_const(x, 0)),
                   expr_select(x, stays, index_mod(x, a.high, divisor), index_const(x, divisor - 1))};
}

static Range converted(Ranges *r, Range a, DType t, DType via) {
    return (Range){expr_convert(r->exprs, OP_CAST, a.low, t, via), expr_convert(r->exprs, OP_CAST, a.high, t, via)};
}

static Range of_cast(Ranges *r, const Expr *e, Range a) {
    DType from = a.low->dtype;
    if (dtype_is_float(from) && !dtype_is_float(e->dtype)) return unknown(r, e->dtype);
    Range result = converted(r, a, e->dtype, e->via);
    if (!dtype_is_int(from) || !dtype_is_int(e->dtype)) return result;
    if (!dtype_is_signed(from) || !dtype_is_signed(e->dtype)) return unknown(r, e->dtype);
    if (dtype_size(e->dtype) >= dtype_size(from)) return result;
    Range back = converted(r, result, from, from);
    assume(r, BINARY(OP_AND, BINARY(OP_EQ, back.low, a.low), BINARY(OP_EQ, back.high, a.high)));
    return result;
}

/* Written so that NaN ends decide nothing. */
static Range of_comparison(Ranges *r, Op op, Range a, Range b) {
    if (a.low->dtype == DT_BOOL) a = converted(r, a, DT_I32, DT_I32), b = converted(r, b, DT_I32, DT_I32);
    if (op != OP_EQ) return (Range){BINARY(op, a.high, b.low), NOT(BINARY(op == OP_LT ? OP_LE : OP_LT, b.high, a.low))};
    return (Range){BINARY(OP_AND, BINARY(OP_LE, a.high, b.low), BINARY(OP_LE, b.high, a.low)),
                   NOT(BINARY(OP_OR, BINARY(OP_LT, a.high, b.low), BINARY(OP_LT, b.high, a.low)))};
}

static bool is_within(Range a, int64_t size) {
    return a.low == a.high && a.low->op == OP_CONST && a.low->value.i >= -size && a.low->value.i <= size;
}

static Range of_product(Ranges *r, Op op, Range a, Range b) {
    DType t = a.low->dtype;
    if (op == OP_DIV && (b.low != b.high || b.low->op != OP_CONST)) return unknown(r, t);
    if (dtype_is_int(t)) {
        if (!(op == OP_DIV ? b.low->value.i > 0 : is_within(b, SMALL_FACTOR))) return unknown(r, t);
        const Expr *first = BINARY(op, a.low, b.low), *last = BINARY(op, a.high, b.low);
        return unless_wrapped(r, b.low->value.i < 0 ? (Range){last, first} : (Range){first, last});
    }
    const Expr *corners[] = {BINARY(op, a.low, b.high), BINARY(op, a.high, b.low), BINARY(op, a.high, b.high)};
    Range all = {BINARY(op, a.low, b.low), BINARY(op, a.low, b.low)};
    for (int i = 0; i < COUNT(corners); i++) {
        bool is_new = b.low != b.high ? a.low != a.high || i == 0 : i == 1;
        if (is_new) all = (Range){BINARY(OP_MIN, all.low, corners[i]), BINARY(OP_MAX, all.high, corners[i])};
    }
    return all;
}

/* For a function that would make a finite end of an infinite one, and so forget that there may be a NaN. */
static Range finite_or_unknown(Ranges *r, Range a) {
    if (!dtype_is_float(a.low->dtype) || a.low == a.high) return a;
    const Expr *zero_or_nan = BINARY(OP_SUB, a.high, a.high);
    return (Range){BINARY(OP_ADD, a.low, zero_or_nan), BINARY(OP_ADD, a.high, zero_or_nan)};
}

static Range of_select(Ranges *r, const Expr *e) {
    Exprs *x = r->exprs;
    Range test = range_of(r, e->sources[0]), yes = range_of(r, e->sources[1]), no = range_of(r, e->sources[2]);
    if (!yes.low || !no.low) return unknown(r, e->dtype);
    if (test.low == test.high)
        return (Range){expr_select(x, test.low, yes.low, no.low), expr_select(x, test.low, yes.high, no.high)};
    if (dtype_is_int(e->dtype) && !(is_within(yes, SMALL_JUMP) && is_within(no, SMALL_JUMP)))
        return unknown(r, e->dtype);
    Range either = {BINARY(OP_MIN, yes.low, no.low), BINARY(OP_MAX, yes.high, no.high)};
    return (Range){expr_select(x, test.low, yes.low, expr_select(x, test.high, either.low, no.low)),
                   expr_select(x, test.low, yes.high, expr_select(x, test.high, either.high, no.high))};
}

static Range find_range(Ranges *r, const Expr *e) {
    Exprs *x = r->exprs;
    if (e->op == OP_SUM) return of_sum(r, e);
    if (e->op == OP_SELECT) return of_select(r, e);
    if (e->op == OP_LOAD) return unknown(r, e->dtype);
    Range a = range_of(r, e->sources[0]), b = range_of(r, e->sources[e->count - 1]);
    bool is_logic = e->dtype == DT_BOOL;
    if (!a.low || !b.low) return unknown(r, e->dtype);
    switch (e->op) {
    case OP_QUOTIENT:
    case OP_MODULO: return of_division(r, e, a);
    case OP_CAST: return of_cast(r, e, a);
    case OP_EQ:
    case OP_LT:
    case OP_LE: return of_comparison(r, e->op, a, b);
    case OP_NOT: return is_logic ? (Range){NOT(a.high), NOT(a.low)} : unknown(r, e->dtype);
    case OP_AND:
    case OP_OR:
        return is_logic ? (Range){BINARY(e->op, a.low, b.low), BINARY(e->op, a.high, b.high)} : unknown(r, e->dtype);
    case OP_ADD: return unless_wrapped(r, (Range){BINARY(OP_ADD, a.low, b.low), BINARY(OP_ADD, a.high, b.high)});
    case OP_SUB: return unless_wrapped(r, (Range){BINARY(OP_SUB, a.low, b.high), BINARY(OP_SUB, a.high, b.low)});
    case OP_ROUNDED_MUL:
    case OP_MUL: return a.low->op == OP_CONST ? of_product(r, OP_MUL, b, a) : of_product(r, OP_MUL, a, b);
    case OP_DIV: return of_product(r, OP_DIV, a, b);
    case OP_MIN: a = finite_or_unknown(r, a), b = finite_or_unknown(r, b); /* falls through */
    case OP_MAX: return (Range){BINARY(e->op, a.low, b.low), BINARY(e->op, a.high, b.high)};
    case OP_TANH:
        a = finite_or_unknown(r, a);
        return (Range){expr_unary(x, OP_TANH, a.low), expr_unary(x, OP_TANH, a.high)};
    default: return unknown(r, e->dtype);
    }
}

Range range_of(Ranges *r, const Expr *e) {
    if (!(e->variables & r->variables)) return (Range){e, e};
    const Range *known = table_get(&r->known, &e->id, sizeof e->id);
    if (known) return *known;
    Range range = find_range(r, e);
    remember(r, e, range);
    return range;
}
