#include "kernel/attention.h"

#include <math.h>

enum { MOST_INDEX_DEPTH = 8, MOST_TESTS = 4, HIDING_LOGIT = -1000 };

static bool is_small(const Expr *index) { return index && index->low > -(1 << 30) && index->high < 1 << 30; }

/* An integer as an index, if its bounds are known to be small; else NULL. */
static const Expr *as_index(Exprs *x, const Expr *e, int depth) {
    if (e->dtype == DT_I32 && is_small(e)) return e;
    if ((e->dtype != DT_I32 && e->dtype != DT_I64) || !depth) return NULL;
    if (e->op == OP_CONST) return e->value.i > -(1 << 30) && e->value.i < 1 << 30 ? index_const(x, e->value.i) : NULL;
    if (e->op == OP_CAST) return as_index(x, e->sources[0], depth - 1);
    if (e->op != OP_ADD && e->op != OP_SUB) return NULL;
    const Expr *a = as_index(x, e->sources[0], depth - 1), *b = as_index(x, e->sources[1], depth - 1);
    const Expr *sum = a && b ? index_scale_add(x, b, e->op == OP_ADD ? 1 : -1, a) : NULL;
    return is_small(sum) ? sum : NULL;
}

static bool is_scaled(const Expr *e) { return e->op == OP_MUL && e->sources[1]->op == OP_CONST; }

static const Expr *simpler(const Kernel *k, const Expr *e) {
    Exprs *x = k->exprs;
    if (is_scaled(e) && is_scaled(e->sources[0]) && e->sources[0]->sources[0] == k->attention->score)
        return expr_binary(x, OP_MUL, k->attention->score,
                           expr_binary(x, OP_MUL, e->sources[0]->sources[1], e->sources[1]));
    if (!op_is_comparison(e->op)) return e;
    const Expr *a = as_index(x, e->sources[0], MOST_INDEX_DEPTH), *b = as_index(x, e->sources[1], MOST_INDEX_DEPTH);
    return a && b ? expr_binary(x, e->op, a, b) : e;
}

void attention_simplify(Kernel *k) {
    ExprList all = expr_reach(k->exprs, (const Expr *[]){k->attention->logit, k->attention->share}, 2);
    Substitution s = {.exprs = k->exprs};
    for (int i = 0; i < all.count; i++) substitution_set(&s, all.items[i], simpler(k, substitute(&s, all.items[i])));
    kernel_substitute(k, &s);
}

static uint64_t point_variables(const Attention *a) {
    return a->query.variable->variables | a->key.variable->variables;
}

/* The comparisons that read nothing but the key's position, the query's, and what a whole block shares. */
static ExprList tests_of_position(const Kernel *k) {
    const Attention *a = k->attention;
    ExprList all = expr_reach(k->exprs, &a->logit, 1), tests = {0};
    bool *is_ruled_out = NEW(k->exprs->job, bool, k->exprs->count);
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        bool *own = &is_ruled_out[e->id];
        *own = e == a->score || (e->op == OP_LOAD && e->variables & point_variables(a));
        for (int s = 0; s < e->count; s++) *own |= is_ruled_out[e->sources[s]->id];
        if (*own || !op_is_comparison(e->op) || !expr_depends(e, a->key.variable)) continue;
        PUSH(k->exprs->job, tests, e);
        *own = true;
    }
    return tests;
}

bool attention_is_masked(const Kernel *k) {
    const Attention *a = k->attention;
    ExprList share = expr_reach(k->exprs, &a->share, 1);
    for (int i = 0; i < share.count; i++) {
        const Expr *e = share.items[i];
        bool may_spoil_zero = e->op == OP_MUL || e->op == OP_ROUNDED_MUL || e->op == OP_DIV;
        if (may_spoil_zero && expr_depends(e, a->weight) && expr_depends(e, a->key.variable)) return false;
    }
    return expr_depends(a->logit, a->key.variable);
}

bool attention_is_masked_by_position(const Kernel *k) { return attention_is_masked(k) && tests_of_position(k).count; }

static Ranges ranges_over(const Kernel *k, AttentionBlock block) {
    Ranges r = {.exprs = k->exprs};
    ranges_set(&r, k->attention->query.variable, block.queries);
    ranges_set(&r, k->attention->key.variable, block.keys);
    return r;
}

const Expr *attention_ceiling(const Kernel *k, AttentionBlock block, const Expr *score_limit) {
    Exprs *x = k->exprs;
    Ranges r = ranges_over(k, block);
    ranges_set(&r, k->attention->score, (Range){expr_unary(x, OP_NEG, score_limit), score_limit});
    const Expr *ceiling = range_of(&r, k->attention->logit).high;
    return r.is_sound ? expr_select(x, r.is_sound, ceiling, expr_const(x, DT_F32, (Scalar){.f = NAN})) : ceiling;
}

/* Higher for a logit that hides fewer keys. */
static int openness(const Kernel *k, const Expr *logit) {
    if (!expr_depends(logit, k->attention->score)) return INT32_MIN;
    ExprList all = expr_reach(k->exprs, &logit, 1);
    bool is_constantly_low = false;
    for (int i = 0; i < all.count; i++)
        for (int s = 0; (all.items[i]->op == OP_ADD || all.items[i]->op == OP_SUB) && s < 2; s++) {
            const Expr *term = all.items[i]->sources[s];
            is_constantly_low |= term->op == OP_CONST && term->dtype == DT_F32 && fabs(term->value.f) > -HIDING_LOGIT;
        }
    return is_constantly_low ? -1 : all.count;
}

/* What is left of score * scale + mask is a product again, which must not be fused with taking off the top. */
static const Expr *without_added_zero(Exprs *x, const Expr *logit) {
    if (logit->op == OP_ADD && expr_is_int(logit->sources[1], 0)) logit = logit->sources[0];
    return logit->op == OP_MUL ? expr_binary(x, OP_ROUNDED_MUL, logit->sources[0], logit->sources[1]) : logit;
}

/* Tries each way that the tests can come out, to learn which one shows the keys. */
Unmasked attention_unmasked(const Kernel *k, AttentionBlock block) {
    Exprs *x = k->exprs;
    ExprList tests = tests_of_position(k);
    Unmasked best = {expr_bool(x, true), k->attention->logit};
    if (!tests.count || tests.count > MOST_TESTS) return best;
    int outcomes = 0;
    for (int tried = 0; tried < 1 << tests.count; tried++) {
        Substitution s = {.exprs = x};
        for (int i = 0; i < tests.count; i++) substitution_set(&s, tests.items[i], expr_bool(x, tried >> i & 1));
        const Expr *logit = substitute(&s, k->attention->logit);
        if (!tried || openness(k, logit) > openness(k, best.logit)) best.logit = logit, outcomes = tried;
    }
    Ranges r = ranges_over(k, block);
    for (int i = 0; i < tests.count; i++) {
        Range test = range_of(&r, tests.items[i]);
        best.holds =
            expr_binary(x, OP_AND, best.holds, outcomes >> i & 1 ? test.low : expr_unary(x, OP_NOT, test.high));
    }
    if (r.is_sound) best.holds = expr_binary(x, OP_AND, best.holds, r.is_sound);
    return (Unmasked){best.holds, without_added_zero(x, best.logit)};
}
