/* Rewrites of a kernel's float32 arithmetic that are quicker. Each moves a rounding that was there already. */
#include "backend/cpu/vector.h"

#include <math.h>

enum { MOST_DEPTH = 4 };

static const Expr *number(Exprs *x, double value) { return expr_const(x, DT_F32, (Scalar){.f = value}); }

static bool is_one(const Expr *e) { return e->op == OP_CONST && e->value.f == 1; }

/* Whether a constant has too many digits for products with it to be exact, and is far from the ends of the range. */
static bool is_inexact(const Expr *e) {
    if (e->op != OP_CONST || !(fabs(e->value.f) > 0x1p-60 && fabs(e->value.f) < 0x1p60)) return false;
    int exponent = 0;
    double digits = ldexp(frexp(e->value.f, &exponent), 20);
    return digits != rint(digits);
}

/* e * factor with no more operations than e has, or NULL. */
static const Expr *scaled_for_nothing(Exprs *x, const Expr *e, double factor, int depth) {
    if (is_inexact(e)) return number(x, e->value.f * factor);
    if ((e->op != OP_MUL && e->op != OP_ADD) || !depth) return NULL;
    const Expr *a = scaled_for_nothing(x, e->sources[0], factor, depth - 1);
    const Expr *b = scaled_for_nothing(x, e->sources[1], factor, depth - 1);
    if (e->op == OP_ADD) return a && b ? expr_binary(x, OP_ADD, a, b) : NULL;
    if (b) return expr_binary(x, OP_MUL, e->sources[0], b);
    return a ? expr_binary(x, OP_MUL, a, e->sources[1]) : NULL;
}

const Expr *exponent_of_two(const Expr *e) {
    if (e->op != OP_EXP || e->dtype != DT_F32 || e->sources[0]->op != OP_MUL) return NULL;
    const Expr *factor = e->sources[0]->sources[1];
    return factor->op == OP_CONST && factor->value.f == (float)M_LN2 ? e->sources[0]->sources[0] : NULL;
}

/* The last digit of such a value depends on the order of the sum, so nobody can count on how its ties are quantised. */
static bool is_unrounded_sum(const Kernel *k, const Expr *value) {
    ExprList all = expr_reach(k->exprs, &value, 1);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_ROUND) return false;
    return k->product && expr_depends(value, k->product->sum);
}

/* e * factor, where that can go into constants such as a layer's scales and biases; else NULL. */
static const Expr *with_factor_inside(const Kernel *k, const Expr *e, double factor, int depth) {
    Exprs *x = k->exprs;
    Graph *g = k->schedule->graph;
    if (e->op == OP_CONST) return number(x, e->value.f * factor);
    const Node *constant = e->op == OP_LOAD ? e->buffer.tensor->constant : NULL;
    if (constant && constant->dtype == DT_F32) {
        const Node *scaled = node_binary(g, OP_MUL, constant, node_float(g, DT_F32, factor));
        return expr_load(x, (Buffer){schedule_constant(k->schedule, scaled), e->buffer.base}, e->sources[0],
                         e->sources[1]);
    }
    bool takes_both = e->op == OP_ADD || ((e->op == OP_MIN || e->op == OP_MAX) && factor > 0);
    const Expr *b =
        depth && (takes_both || e->op == OP_MUL) ? with_factor_inside(k, e->sources[1], factor, depth - 1) : NULL;
    const Expr *a = b && takes_both ? with_factor_inside(k, e->sources[0], factor, depth - 1) : NULL;
    return a || (b && !takes_both) ? expr_binary(x, e->op, a ? a : e->sources[0], b) : NULL;
}

static const Expr *cheaper(const Kernel *k, const Expr *e) {
    Exprs *x = k->exprs;
    if (e->op == OP_EXP && !exponent_of_two(e)) {
        const Expr *exponent = scaled_for_nothing(x, e->sources[0], M_LOG2E, MOST_DEPTH);
        if (exponent) return expr_unary(x, OP_EXP, expr_binary(x, OP_MUL, exponent, number(x, M_LN2)));
    }

    /* x * sigmoid(y) */
    for (int s = 0; e->op == OP_MUL && s < 2; s++) {
        const Expr *ratio = e->sources[s], *below = ratio->op == OP_DIV ? ratio->sources[1] : NULL;
        if (below && is_one(ratio->sources[0]) && below->op == OP_ADD && below->sources[0]->op == OP_EXP &&
            is_one(below->sources[1]))
            return expr_binary(x, OP_DIV, e->sources[!s], below);
    }
    const Expr *quotient = e->op == OP_ROUND && e->sources[0]->op == OP_DIV ? e->sources[0] : NULL;
    if (!quotient || !is_inexact(quotient->sources[1]) || !is_unrounded_sum(k, quotient->sources[0])) return e;
    double inverse = 1 / quotient->sources[1]->value.f;
    const Expr *scaled = with_factor_inside(k, quotient->sources[0], inverse, MOST_DEPTH);
    return expr_unary(x, OP_ROUND, scaled ? scaled : expr_binary(x, OP_MUL, quotient->sources[0], number(x, inverse)));
}

void cheapen_arithmetic(Kernel *k) {
    ExprList all = kernel_expressions(k);
    Substitution s = {.exprs = k->exprs};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->dtype == DT_F32) substitution_set(&s, all.items[i], cheaper(k, substitute(&s, all.items[i])));
    kernel_substitute(k, &s);
}
