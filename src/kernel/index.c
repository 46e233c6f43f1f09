#include "kernel/index.h"

#include <stdlib.h>

typedef struct {
    const Expr *expr;
    int64_t scale;
} Term;

typedef struct {
    LIST(Term) terms;
    int64_t offset;
} Linear;

const Expr *index_const(Exprs *x, int64_t value) { return expr_const(x, DT_I32, (Scalar){.i = value}); }

static void add_scaled(Exprs *x, Linear *sum, const Expr *e, int64_t scale) {
    if (e->op == OP_CONST || e->op == OP_SUM) {
        sum->offset += e->value.i * scale;
        for (int s = 0; s < e->count; s++) add_scaled(x, sum, e->sources[s], e->scales[s] * scale);
        return;
    }
    for (int i = 0; i < sum->terms.count; i++) {
        if (sum->terms.items[i].expr != e) continue;
        if ((sum->terms.items[i].scale += scale) == 0) sum->terms.items[i] = sum->terms.items[--sum->terms.count];
        return;
    }
    if (scale) PUSH(x->job, sum->terms, (Term){e, scale});
}

static Linear linear_of(Exprs *x, const Expr *e) {
    Linear sum = {0};
    add_scaled(x, &sum, e, 1);
    return sum;
}

/* (a / d) * d + a % d is a, and (a / d % e) * d + a % d is a % (d * e). These undo a reshape. */
static bool rejoin_digits(Exprs *x, Linear *sum) {
    for (int i = 0; i < sum->terms.count; i++) {
        Term low = sum->terms.items[i];
        if (low.expr->op != OP_MODULO) continue;
        const Expr *a = low.expr->sources[0];
        int64_t d = low.expr->value.i;
        for (int j = 0; j < sum->terms.count; j++) {
            Term high = sum->terms.items[j];
            if (high.scale != low.scale * d || (high.expr->op != OP_QUOTIENT && high.expr->op != OP_MODULO)) continue;
            bool wraps = high.expr->op == OP_MODULO;
            if ((wraps ? high.expr->sources[0] : high.expr) != index_div(x, a, d)) continue;
            if (wraps && a->op == OP_SUM) continue; /* index_mod may take a sum apart again */
            add_scaled(x, sum, low.expr, -low.scale);
            add_scaled(x, sum, high.expr, -high.scale);
            add_scaled(x, sum, wraps ? index_mod(x, a, d * high.expr->value.i) : a, low.scale);
            return true;
        }
    }
    return false;
}

static int largest_scale_first(const void *first, const void *second) {
    const Term *a = first, *b = second;
    if (llabs(a->scale) != llabs(b->scale)) return llabs(a->scale) > llabs(b->scale) ? -1 : 1;
    return a->expr->id - b->expr->id;
}

static const Expr *finish(Exprs *x, Linear sum) {
    while (rejoin_digits(x, &sum)) continue;
    int count = sum.terms.count;
    if (count == 0) return index_const(x, sum.offset);
    if (count == 1 && sum.terms.items[0].scale == 1 && sum.offset == 0) return sum.terms.items[0].expr;
    qsort(sum.terms.items, (size_t)count, sizeof(Term), largest_scale_first);
    const Expr *few[8], **sources = count > COUNT(few) ? NEW(x->job, const Expr *, count) : few;
    int64_t few_scales[COUNT(few)], *scales = count > COUNT(few) ? NEW(x->job, int64_t, count) : few_scales;
    int64_t low = sum.offset, high = sum.offset;
    for (int i = 0; i < count; i++) {
        const Expr *term = sources[i] = sum.terms.items[i].expr;
        int64_t scale = scales[i] = sum.terms.items[i].scale;
        low += scale * (scale > 0 ? term->low : term->high);
        high += scale * (scale > 0 ? term->high : term->low);
    }
    return expr_intern(x, (Expr){.op = OP_SUM,
                                 .dtype = DT_I32,
                                 .count = count,
                                 .sources = sources,
                                 .scales = scales,
                                 .value.i = sum.offset,
                                 .low = low,
                                 .high = high});
}

const Expr *index_sum(Exprs *x, const Expr *const *terms, const int64_t *scales, int count, int64_t offset) {
    Linear sum = {.offset = offset};
    for (int i = 0; i < count; i++) add_scaled(x, &sum, terms[i], scales[i]);
    return finish(x, sum);
}

const Expr *index_scale_add(Exprs *x, const Expr *a, int64_t scale, const Expr *b) {
    return index_sum(x, (const Expr *[]){a, b}, (int64_t[]){scale, 1}, 2, 0);
}

const Expr *index_add(Exprs *x, const Expr *a, const Expr *b) { return index_scale_add(x, a, 1, b); }

const Expr *index_offset(Exprs *x, const Expr *a, int64_t offset) {
    return index_sum(x, &a, (int64_t[]){1}, 1, offset);
}

/* a = whole * unit + rest, where the least that rest can be is in [0, unit). */
typedef struct {
    const Expr *whole, *rest;
} Parts;

static Parts take_multiples(Exprs *x, const Expr *a, int64_t unit) {
    Linear sum = linear_of(x, a), whole = {0}, rest = {0};
    int64_t least = sum.offset;
    for (int i = 0; i < sum.terms.count; i++) {
        Term term = sum.terms.items[i];
        if (term.scale % unit == 0) {
            add_scaled(x, &whole, term.expr, term.scale / unit);
        } else {
            add_scaled(x, &rest, term.expr, term.scale);
            least += term.scale * (term.scale > 0 ? term.expr->low : term.expr->high);
        }
    }
    whole.offset = floor_div(least, unit);
    rest.offset = sum.offset - whole.offset * unit;
    return (Parts){finish(x, whole), finish(x, rest)};
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : llabs(a); }

/* A factor of the divisor below which the small terms stay, as a lane's number does under a vector's start. */
static int64_t carry_free_unit(Exprs *x, const Expr *a, int64_t divisor) {
    int64_t unit = divisor;
    for (int s = 0; a->op == OP_SUM && s < a->count; s++) {
        unit = gcd(unit, a->scales[s]);
        if (unit > 1 && unit < divisor && take_multiples(x, a, unit).rest->high < unit) return unit;
    }
    return 0;
}

static const Expr *divided(Exprs *x, Op op, const Expr *a, int64_t divisor) {
    /* Rejoining digits can leave a sum with looser bounds than its terms had; it is still not negative. */
    int64_t low = op == OP_QUOTIENT ? max64(a->low, 0) / divisor : 0,
            high = op == OP_QUOTIENT ? a->high / divisor : divisor - 1;
    return expr_intern(
        x, (Expr){.op = op, .dtype = DT_I32, .count = 1, .sources = &a, .value.i = divisor, .low = low, .high = high});
}

static const Expr *divide_rest(Exprs *x, const Expr *a, int64_t divisor) {
    if (a->high < divisor) return index_const(x, 0);
    if (a->op == OP_QUOTIENT) return index_div(x, a->sources[0], a->value.i * divisor);
    if (a->op == OP_MODULO && a->value.i % divisor == 0)
        return index_mod(x, index_div(x, a->sources[0], divisor), a->value.i / divisor);
    int64_t unit = carry_free_unit(x, a, divisor);
    return unit ? index_div(x, take_multiples(x, a, unit).whole, divisor / unit) : divided(x, OP_QUOTIENT, a, divisor);
}

const Expr *index_div(Exprs *x, const Expr *a, int64_t divisor) {
    if (divisor == 1) return a;
    Parts parts = take_multiples(x, a, divisor);
    return index_add(x, parts.whole, divide_rest(x, parts.rest, divisor));
}

const Expr *index_mod(Exprs *x, const Expr *a, int64_t divisor) {
    a = take_multiples(x, a, divisor).rest;
    if (a->high < divisor) return a;
    if (a->op == OP_MODULO && a->value.i % divisor == 0) return index_mod(x, a->sources[0], divisor);
    int64_t unit = carry_free_unit(x, a, divisor);
    if (!unit) return divided(x, OP_MODULO, a, divisor);
    Parts parts = take_multiples(x, a, unit);
    return index_scale_add(x, index_mod(x, parts.whole, divisor / unit), unit, parts.rest);
}

/* unit * whole + rest < unit * end depends on `whole` alone, so a guard need not differ between a vector's lanes. */
const Expr *index_below(Exprs *x, const Expr *a, int64_t end) {
    if (a->high < end || a->low >= end) return expr_bool(x, a->high < end);
    if (a->op == OP_SUM && a->value.i) return index_below(x, index_offset(x, a, -a->value.i), end - a->value.i);
    int64_t unit = llabs(end);
    for (int s = 0; a->op == OP_SUM && s < a->count; s++) {
        if ((unit = gcd(unit, a->scales[s])) <= 1) break;
        Parts parts = take_multiples(x, a, unit);
        if (parts.rest->high < unit) return index_below(x, parts.whole, end / unit);
    }
    const Expr *sources[] = {a, index_const(x, end)};
    return expr_intern(x, (Expr){.op = OP_LT, .dtype = DT_BOOL, .via = DT_BOOL, .count = 2, .sources = sources});
}

const Expr *index_within(Exprs *x, const Expr *a, int64_t first, int64_t end) {
    return expr_binary(x, OP_AND, expr_unary(x, OP_NOT, index_below(x, a, first)), index_below(x, a, end));
}

const Expr *index_min(Exprs *x, const Expr *a, int64_t most) { return expr_binary(x, OP_MIN, a, index_const(x, most)); }

const Expr *index_ceil_div(Exprs *x, const Expr *a, int64_t divisor) {
    return index_div(x, index_offset(x, a, divisor - 1), divisor);
}

const Expr *index_below_extent(Exprs *x, const Expr *a, int64_t extent) {
    return index_min(x, expr_binary(x, OP_MAX, a, index_const(x, 0)), extent - 1);
}

const Expr *index_mul(Exprs *x, const Expr *a, const Expr *factor) {
    if (a->op == OP_CONST) return index_sum(x, &factor, &a->value.i, 1, 0);
    return factor->op == OP_CONST ? index_sum(x, &a, &factor->value.i, 1, 0) : expr_binary(x, OP_MUL, a, factor);
}

const Expr *index_div_by(Exprs *x, const Expr *a, const Expr *divisor) {
    divisor = expr_binary(x, OP_MAX, divisor, index_const(x, 1));
    return divisor->op == OP_CONST ? index_div(x, a, divisor->value.i) : expr_binary(x, OP_DIV, a, divisor);
}

const Expr *index_mod_by(Exprs *x, const Expr *a, const Expr *divisor) {
    divisor = expr_binary(x, OP_MAX, divisor, index_const(x, 1));
    return divisor->op == OP_CONST ? index_mod(x, a, divisor->value.i) : expr_binary(x, OP_REM, a, divisor);
}

bool index_split(Exprs *x, const Expr *a, const Expr *variable, const Expr **base, int64_t *stride) {
    Linear sum = linear_of(x, a);
    *stride = 0;
    for (int i = 0; i < sum.terms.count; i++)
        if (sum.terms.items[i].expr == variable) *stride = sum.terms.items[i].scale;
    *base = index_scale_add(x, variable, -*stride, a);
    return !expr_depends(*base, variable);
}

bool index_is_multiple(const Expr *a, int64_t step) {
    if (step == 1) return true;
    if (a->op != OP_CONST && a->op != OP_SUM) return false;
    for (int s = 0; s < a->count; s++)
        if (a->scales[s] % step) return false;
    return a->value.i % step == 0;
}
