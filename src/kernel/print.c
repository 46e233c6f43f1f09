#include "kernel/print.h"

#include "kernel/emit.h"
#include <inttypes.h>

static void print_buffer(Text *text, Buffer buffer) {
    static const char *const kinds[] = {"scratch", "constant", "input", "output"};
    const Tensor *t = buffer.tensor;
    bool is_port = t->kind == TENSOR_INPUT || t->kind == TENSOR_OUTPUT;
    text_printf(text, " %s %d %s %" PRId64 " from %" PRId64, kinds[t->kind], is_port ? t->port : t->id,
                value_type(t->dtype), t->count, buffer.base);
}

static void print_expression(Text *text, const Expr *e) {
    if (e->op == OP_VAR) return;
    text_printf(text, "  %%%d = %s %s", e->id, value_type(e->dtype), op_info[e->op].name);
    if (e->op == OP_CONST) text_printf(text, " %s", render_constant(text->job, e->dtype, e->value));
    if (e->op == OP_LOAD) print_buffer(text, e->buffer);
    for (int s = 0; s < e->count; s++) {
        text_printf(text, " %%%d", e->sources[s]->id);
        if (e->scales) text_printf(text, " %" PRId64, e->scales[s]);
    }
    if (e->op == OP_SUM || e->op == OP_QUOTIENT || e->op == OP_MODULO) text_printf(text, " %" PRId64, e->value.i);
    if (dtype_is_half(e->via)) text_printf(text, " via %s", value_type(e->via));
    text_append(text, "\n");
}

static void print_axes(Text *text, const char *role, const Axis *axes, int count) {
    for (int i = 0; i < count; i++)
        if (axes[i].extent > 1)
            text_printf(text, "  %%%d = %s %" PRId64 "\n", axes[i].variable->id, role, axes[i].extent);
}

void kernel_print(Text *text, const Kernel *k) {
    if (k->kind == KERNEL_CUSTOM) return;
    text_printf(text, "kernel %s\n", kernel_summary(k));
    print_axes(text, "outer", k->outer.items, k->outer.count);
    print_axes(text, "inner", k->inner.items, k->inner.count);
    if (k->product) print_axes(text, "axis", (Axis[]){k->product->g, k->product->m, k->product->n, k->product->k}, 4);
    if (k->scores) print_axes(text, "axis", &k->scores->k, 1);
    if (k->line) print_axes(text, "axis", (Axis[]){k->line->position, k->line->step}, 2);
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++) print_expression(text, all.items[i]);
    const Contraction *contractions[] = {k->product, k->scores};
    for (int i = 0; i < COUNT(contractions) && contractions[i]; i++)
        text_printf(text, "  %%%d = contract %%%d %%%d\n", contractions[i]->sum->id, contractions[i]->a->id,
                    contractions[i]->b->id);
    for (const Reduction *r = k->reductions.items; r && r < k->reductions.items + k->reductions.count; r++)
        text_printf(text, "  %%%d = reduce %s %%%d\n", r->result->id, op_info[r->combine].name, r->term->id);
    text_append(text, "  store");
    print_buffer(text, k->target);
    text_printf(text, " %%%d %%%d\n\n", k->index->id, k->value ? k->value->id : k->index->id);
}
