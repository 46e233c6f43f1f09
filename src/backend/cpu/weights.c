/* What can be done to a contraction's weights before it runs. */
#include "backend/cpu/cpu.h"
#include "graph/evaluate.h"

#include <math.h>

bool are_whole_numbers(Graph *g, const Node *weights) {
    const void *values = node_values(g, weights);
    for (int64_t i = 0; i < weights->count; i++) {
        double value = scalar_load(weights->dtype, values, i).f;
        if (value != rint(value)) return false;
    }
    return true;
}

double largest_of(Graph *g, const Node *weights) {
    const void *values = node_values(g, weights);
    double largest = 0;
    for (int64_t i = 0; i < weights->count; i++) {
        double size = fabs(scalar_load(weights->dtype, values, i).f);
        if (!(size <= largest)) largest = isnan(size) ? INFINITY : size;
    }
    return largest;
}

bool are_finite(Graph *g, const Node *weights) { return isfinite(largest_of(g, weights)); }

/* The one expression that reads the sum, or NULL. */
static const Expr *only_reader(const Kernel *k) {
    ExprList all = expr_reach(k->exprs, &k->value, 1);
    const Expr *reader = NULL;
    for (int i = 0; i < all.count; i++)
        for (int s = 0; s < all.items[i]->count; s++) {
            if (all.items[i]->sources[s] != k->product->sum) continue;
            if (reader) return NULL;
            reader = all.items[i];
        }
    return reader;
}

/* Whether no weight that matters can overflow or vanish under these scales. */
static bool are_moderate(Graph *g, const Node *scales) {
    const void *values = node_values(g, scales);
    for (int64_t i = 0; i < scales->count; i++) {
        double size = fabs(scalar_load(DT_F32, values, i).f);
        if (!(size >= 0x1p-32 && size <= 0x1p32)) return false;
    }
    return true;
}

void fold_column_scales(Kernel *k) {
    Contraction *c = k->product;
    Graph *g = k->schedule->graph;
    const Expr *product = c->weights && c->dtype == DT_F32 ? only_reader(k) : NULL;
    if (!product || product->op != OP_MUL) return;
    const Expr *load = product->sources[product->sources[0] == c->sum];
    if (load->op != OP_LOAD || expr_is_guarded(load) || load->buffer.base) return;
    const Node *scales = load->buffer.tensor->constant;
    if (!scales || scales->dtype != DT_F32 || scales->count != c->g.extent * c->n.extent) return;
    if (load->sources[0] != index_scale_add(k->exprs, c->g.variable, c->n.extent, c->n.variable)) return;
    if (!are_moderate(g, scales) || are_whole_numbers(g, c->weights)) return;
    c->weights = node_binary(g, OP_MUL, c->weights, node_reshape(g, scales, SHAPE(c->g.extent, 1, c->n.extent)));
    k->value = expr_replace(k->exprs, k->value, product, c->sum);
}
