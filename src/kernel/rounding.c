/* Every target's compiler may fuse a product into the sum that reads it, which then sees the product unrounded. That is
 * harmless unless the other side of the sum is the same number, rounded: x * c - max(x * c) is then not 0 at the
 * maximum, but up to 1e12 under a mask of -1e20. */
#include "kernel/rounding.h"

typedef struct {
    int readers;
    bool is_summed, may_cancel;
} Use;

/* Compilers see a product through negations and selections. These are the sources that such a value may be. */
static int first_passed_on(const Expr *e) { return e->op == OP_NEG ? 0 : e->op == OP_SELECT ? 1 : e->count; }

static bool is_sum(const Expr *e) { return e->op == OP_ADD || e->op == OP_SUB; }

static bool is_product(const Expr *e) { return (e->op == OP_NEG ? e->sources[0] : e)->op == OP_MUL; }

static bool is_difference_of_products(const Expr *e) {
    if (!is_sum(e) || !is_product(e->sources[0]) || !is_product(e->sources[1])) return false;
    return e->op == OP_SUB || e->sources[0]->op == OP_NEG || e->sources[1]->op == OP_NEG;
}

static Use *find_uses(const Kernel *k, ExprList all) {
    Use *uses = NEW(k->exprs->job, Use, k->exprs->count);
    for (int i = 0; i < k->reductions.count; i++) uses[k->reductions.items[i].term->id].readers++;
    if (k->attention) uses[k->attention->logit->id].may_cancel = true; /* with the top, which is a logit too */
    for (int i = all.count - 1; i >= 0; i--) {
        const Expr *e = all.items[i];
        Use *use = &uses[e->id];
        use->may_cancel |= use->is_summed && use->readers > 1;
        for (int s = 0; s < e->count; s++) {
            Use *source = &uses[e->sources[s]->id];
            bool is_passed_on = s >= first_passed_on(e);
            source->readers++;
            source->is_summed |= is_sum(e) || (is_passed_on && use->is_summed);
            source->may_cancel |= is_difference_of_products(e) || (is_passed_on && use->may_cancel);
        }
    }
    return uses;
}

void round_cancelling_products(Kernel *k) {
    ExprList all = kernel_expressions(k);
    const Use *uses = find_uses(k, all);
    Substitution s = {.exprs = k->exprs};
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        if (e->op != OP_MUL || !dtype_is_float(e->dtype) || !uses[e->id].may_cancel) continue;
        const Expr *a = substitute(&s, e->sources[0]), *b = substitute(&s, e->sources[1]);
        substitution_set(&s, e, expr_binary(k->exprs, OP_ROUNDED_MUL, a, b));
    }
    kernel_substitute(k, &s);
}
