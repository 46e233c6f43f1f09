#include "kernel/index.h"

#include <stdlib.h>

static void find_bounds(Expr *e) {
    const Expr *a = e->count ? e->sources[e->op == OP_SELECT] : NULL, *b = e->count ? e->sources[e->count - 1] : NULL;
    if (e->op == OP_VAR || e->op == OP_SUM || e->op == OP_QUOTIENT || e->op == OP_MODULO) return; /* set by makers */
    e->low = INT32_MIN;
    e->high = INT32_MAX;
    if (e->dtype != DT_I32) return;
    if (e->op == OP_CONST) e->low = e->high = e->value.i;
    if (a && (e->op == OP_MIN || e->op == OP_MAX || e->op == OP_SELECT)) {
        e->low = (e->op == OP_MAX ? max64 : min64)(a->low, b->low);
        e->high = (e->op == OP_MIN ? min64 : max64)(a->high, b->high);
    }
    if (!a || e->count != 2 || a->low < 0 || b->low < 0 || max64(a->high, b->high) > INT32_MAX) return;
    if (e->op == OP_MUL && a->high * b->high <= INT32_MAX) e->low = a->low * b->low, e->high = a->high * b->high;
    if (e->op == OP_DIV && b->low) e->low = a->low / b->high, e->high = a->high / b->low;
    if (e->op == OP_REM && b->low) e->low = 0, e->high = min64(a->high, b->high - 1);
}

const Expr *expr_intern(Exprs *x, Expr like) {
    int64_t small[16], *key = like.count > 6 ? NEW(x->job, int64_t, 4 + 2 * like.count) : small;
    size_t words = 0;
    key[words++] = like.op | like.dtype << 8 | like.via << 16;
    key[words++] = like.value.i;
    key[words++] = like.buffer.tensor ? like.buffer.tensor->id : 0;
    key[words++] = like.op == OP_VAR ? like.high : like.buffer.base; /* a variable's number may be used again */
    for (int s = 0; s < like.count; s++) {
        key[words++] = like.sources[s]->id;
        key[words++] = like.scales ? like.scales[s] : 0;
        like.variables |= like.sources[s]->variables;
    }
    const void **slot = table_slot(x->job, &x->interned, key, words * sizeof *key);
    if (*slot) return *slot;
    find_bounds(&like);
    like.id = x->count++;
    if (like.count) like.sources = job_copy(x->job, like.sources, (size_t)like.count * sizeof(const Expr *));
    if (like.scales) like.scales = job_copy(x->job, like.scales, (size_t)like.count * sizeof(int64_t));
    return *slot = job_copy(x->job, &like, sizeof like);
}

const Expr *expr_const(Exprs *x, DType t, Scalar value) {
    return expr_intern(x, (Expr){.op = OP_CONST, .dtype = dtype_widened(t), .value = scalar_narrow(t, value)});
}

const Expr *expr_bool(Exprs *x, bool value) { return expr_const(x, DT_BOOL, (Scalar){.i = value}); }

static const Expr *new_variable(Exprs *x, DType t, int64_t low, int64_t high) {
    int number = x->variable_count++;
    Expr like = {.op = OP_VAR, .dtype = t, .value.i = number, .low = low, .high = high};
    if (number == 64) job_fail(x->job, SPRAT_LIMIT, "a kernel is past the limit of 64 loops and accumulators");
    like.variables = 1ULL << number;
    return expr_intern(x, like);
}

const Expr *expr_variable(Exprs *x, DType t) { return new_variable(x, dtype_widened(t), INT32_MIN, INT32_MAX); }

const Expr *index_variable(Exprs *x, int64_t extent) {
    return extent == 1 ? index_const(x, 0) : new_variable(x, DT_I32, 0, extent - 1);
}

const Expr *expr_load(Exprs *x, Buffer buffer, const Expr *index, const Expr *guard) {
    DType t = dtype_widened(buffer.tensor->dtype);
    if (guard && expr_is_int(guard, 0)) return expr_const(x, t, (Scalar){0});
    const Expr *sources[] = {index, guard ? guard : expr_bool(x, true)};
    return expr_intern(x, (Expr){.op = OP_LOAD, .dtype = t, .count = 2, .sources = sources, .buffer = buffer});
}

static const Expr *make(Exprs *x, Op op, DType t, DType via, const Expr *const *sources, int count) {
    Scalar values[3];
    bool known = op != OP_BITCAST;
    for (int s = 0; s < count; s++) {
        known &= sources[s]->op == OP_CONST;
        values[s] = sources[s]->value;
    }
    Op plain = op == OP_ROUNDED_MUL ? OP_MUL : op;
    if (known) return expr_const(x, via, op_apply(plain, sources[count - 1]->dtype, via, values));
    return expr_intern(x, (Expr){.op = op, .dtype = t, .via = via, .count = count, .sources = sources});
}

const Expr *expr_unary(Exprs *x, Op op, const Expr *a) { return make(x, op, a->dtype, a->dtype, &a, 1); }

static const Expr *decide_by_bounds(Exprs *x, Op op, const Expr *a, const Expr *b) {
    bool always_less = a->high < b->low, never_more = a->high <= b->low;
    bool always_more = a->low > b->high, never_less = a->low >= b->high;
    switch (op) {
    case OP_LT: return always_less || never_less ? expr_bool(x, always_less) : NULL;
    case OP_LE: return never_more || always_more ? expr_bool(x, never_more) : NULL;
    case OP_EQ: return always_less || always_more ? expr_bool(x, false) : NULL;
    case OP_MIN: return never_more ? a : never_less ? b : NULL;
    case OP_MAX: return never_more ? b : never_less ? a : NULL;
    default: return NULL;
    }
}

static const Expr *decide_logic(Op op, const Expr *a, const Expr *b) {
    if (op != OP_AND && op != OP_OR) return NULL;
    if (a == b || expr_is_int(b, op == OP_AND) || expr_is_int(a, op == OP_OR)) return a;
    return expr_is_int(a, op == OP_AND) || expr_is_int(b, op == OP_OR) ? b : NULL;
}

const Expr *expr_binary(Exprs *x, Op op, const Expr *a, const Expr *b) {
    if (a->dtype == DT_BOOL && (op == OP_MIN || op == OP_MAX)) op = op == OP_MIN ? OP_AND : OP_OR;
    if (op == OP_LT && a->op == OP_SUM && b->op == OP_CONST) return index_below(x, a, b->value.i);
    const Expr *decided = a->dtype == DT_I32    ? decide_by_bounds(x, op, a, b)
                          : a->dtype == DT_BOOL ? decide_logic(op, a, b)
                                                : NULL;
    DType t = op_is_comparison(op) ? DT_BOOL : a->dtype;
    return decided ? decided : make(x, op, t, t, (const Expr *[]){a, b}, 2);
}

const Expr *expr_select(Exprs *x, const Expr *condition, const Expr *if_true, const Expr *if_false) {
    if (condition->op == OP_CONST) return condition->value.i ? if_true : if_false;
    if (if_true == if_false) return if_true;
    return make(x, OP_SELECT, if_true->dtype, if_true->dtype, (const Expr *[]){condition, if_true, if_false}, 3);
}

const Expr *expr_convert(Exprs *x, Op cast_or_bitcast, const Expr *a, DType t, DType via) {
    return a->dtype == t && via == t ? a : make(x, cast_or_bitcast, t, via, &a, 1);
}

static int by_id(const void *a, const void *b) { return (*(const Expr *const *)a)->id - (*(const Expr *const *)b)->id; }

ExprList expr_reach(Exprs *x, const Expr *const *roots, int count) {
    ExprList found = {.items = job_borrow(x->job, (size_t)x->count * (sizeof(const Expr *) + sizeof(bool)))};
    bool *seen = (bool *)(found.items + x->count);
    for (int done = -1; done < found.count; done++) {
        const Expr *const *next = done < 0 ? roots : found.items[done]->sources;
        for (int s = 0, end = done < 0 ? count : found.items[done]->count; s < end; s++) {
            if (!next[s] || seen[next[s]->id]) continue;
            seen[next[s]->id] = true;
            found.items[found.count++] = next[s];
        }
    }
    qsort(found.items, (size_t)found.count, sizeof(const Expr *), by_id);
    ExprList kept = {job_copy(x->job, found.items, (size_t)found.count * sizeof(const Expr *)), found.count,
                     found.count};
    job_return(x->job, found.items);
    return kept;
}

int count_loads(ExprList list) {
    int loads = 0;
    for (int i = 0; i < list.count; i++) loads += list.items[i]->op == OP_LOAD;
    return loads;
}

void substitution_set(Substitution *s, const Expr *from, const Expr *to) {
    if (from->op != OP_CONST) *table_slot(s->exprs->job, &s->images, &from->id, sizeof from->id) = to;
}

static const Expr *with_sources(Exprs *x, const Expr *e, const Expr *const *sources) {
    switch (e->op) {
    case OP_LOAD: return expr_load(x, e->buffer, sources[0], sources[1]);
    case OP_SUM: return index_sum(x, sources, e->scales, e->count, e->value.i);
    case OP_QUOTIENT: return index_div(x, sources[0], e->value.i);
    case OP_MODULO: return index_mod(x, sources[0], e->value.i);
    case OP_SELECT: return expr_select(x, sources[0], sources[1], sources[2]);
    case OP_CAST:
    case OP_BITCAST: return expr_convert(x, e->op, sources[0], e->dtype, e->via);
    default: return e->count == 1 ? expr_unary(x, e->op, sources[0]) : expr_binary(x, e->op, sources[0], sources[1]);
    }
}

const Expr *substitute(Substitution *s, const Expr *e) {
    if (!e) return NULL;
    const Expr *image = table_get(&s->images, &e->id, sizeof e->id);
    if (image || !e->count) return image ? image : e;
    const Expr *few[4] = {e, e, e, e}, **sources = e->count > 4 ? NEW(s->exprs->job, const Expr *, e->count) : few;
    bool changed = false;
    for (int i = 0; i < e->count; i++) changed |= (sources[i] = substitute(s, e->sources[i])) != e->sources[i];
    image = changed ? with_sources(s->exprs, e, sources) : e;
    substitution_set(s, e, image);
    return image;
}

const Expr *expr_import(Substitution *s, const Expr *foreign) {
    if (foreign->op == OP_CONST) return expr_intern(s->exprs, *foreign);
    const Expr *image = table_get(&s->images, &foreign->id, sizeof foreign->id);
    if (image) return image;
    const Expr **sources = NEW(s->exprs->job, const Expr *, foreign->count);
    for (int i = 0; i < foreign->count; i++) sources[i] = expr_import(s, foreign->sources[i]);
    substitution_set(s, foreign, image = with_sources(s->exprs, foreign, sources));
    return image;
}

const Expr *expr_replace(Exprs *x, const Expr *e, const Expr *from, const Expr *to) {
    Substitution s = {.exprs = x};
    substitution_set(&s, from, to);
    return substitute(&s, e);
}
