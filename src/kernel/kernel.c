/* Questions about a whole kernel. */
#include "kernel/kernel.h"

#include "base/text.h"
#include "kernel/live.h"
#include <inttypes.h>

typedef LIST(const Expr **) Places;

static void add_lives(Job *job, Places *places, Axis *axes, int count) {
    for (int i = 0; i < count; i++) PUSH(job, *places, &axes[i].live);
}

static Places places_of(Kernel *k) {
    Job *job = k->exprs->job;
    Places places = {0};
    PUSH(job, places, &k->index);
    PUSH(job, places, &k->value);
    PUSH(job, places, &k->wanted);
    add_lives(job, &places, k->outer.items, k->outer.count);
    add_lives(job, &places, k->inner.items, k->inner.count);
    for (int i = 0; i < k->reductions.count; i++) {
        PUSH(job, places, &k->reductions.items[i].term);
        PUSH(job, places, &k->reductions.items[i].counts);
    }
    if (k->line) PUSH(job, places, &k->line->position.live);
    if (k->line) PUSH(job, places, &k->line->step.live);
    for (int i = 0; k->line && i < COUNT(k->line->operands); i++) PUSH(job, places, &k->line->operands[i]);
    Contraction *contractions[] = {k->product, k->scores, k->twin};
    for (int i = 0; i < COUNT(contractions); i++) {
        if (!contractions[i]) continue;
        PUSH(job, places, &contractions[i]->a);
        PUSH(job, places, &contractions[i]->b);
        PUSH(job, places, &contractions[i]->n.live);
        PUSH(job, places, &contractions[i]->k.live);
        add_lives(job, &places, contractions[i]->groups.items, contractions[i]->groups.count);
        add_lives(job, &places, contractions[i]->rows.items, contractions[i]->rows.count);
    }
    Attention *a = k->attention;
    if (!a) return places;
    const Expr **const own[] = {&a->queries, &a->keys,       &a->values,     &a->logit,
                                &a->share,   &a->group.live, &a->query.live, &a->key.live};
    for (int i = 0; i < COUNT(own); i++) PUSH(job, places, own[i]);
    return places;
}

ExprList kernel_expressions(const Kernel *k) {
    Places places = places_of((Kernel *)k);
    const Expr **roots = NEW(k->exprs->job, const Expr *, places.count);
    for (int i = 0; i < places.count; i++) roots[i] = *places.items[i];
    return expr_reach(k->exprs, roots, places.count);
}

void kernel_substitute(Kernel *k, Substitution *s) {
    Places places = places_of(k);
    for (int i = 0; i < places.count; i++) *places.items[i] = substitute(s, *places.items[i]);
}

const Expr *kernel_load_constant(const Kernel *k, const Node *constant, const Expr *index) {
    return expr_load(k->exprs, (Buffer){schedule_constant(k->schedule, constant), 0}, index, NULL);
}

int64_t axes_points(AxisList axes) {
    int64_t points = 1;
    for (int i = 0; i < axes.count; i++) points *= axes.items[i].extent;
    return points;
}

void axes_from_flat(Substitution *s, const Axis *axes, int count, const Expr *flat) {
    for (int i = count - 1; i >= 0; i--) {
        substitution_set(s, axes[i].variable, i ? index_mod(s->exprs, flat, axes[i].extent) : flat);
        flat = index_div(s->exprs, flat, axes[i].extent);
    }
}

static const char *attention_summary(Text *text, const Attention *a) {
    text_append(text, "attention ");
    if (a->group.extent > 1) text_printf(text, "%" PRId64 "*", a->group.extent);
    if (a->head.extent > 1) text_printf(text, "%" PRId64 "*", a->head.extent);
    text_printf(text, "%" PRId64 "x%" PRId64 "x%" PRId64, a->query.extent, a->column.extent, a->key.extent);
    return text_string(text);
}

const char *kernel_summary(const Kernel *k) {
    Text text = {.job = k->exprs->job};
    const Contraction *c = k->product;
    if (kernel_varies(k)) text_append(&text, "up to ");
    if (k->manner) text_printf(&text, "%s ", k->manner);
    if (k->twin) text_append(&text, "twin ");
    if (k->attention) return attention_summary(&text, k->attention);
    if (!c) {
        text_printf(&text, "%s %" PRId64,
                    k->line               ? op_info[k->line->op].name
                    : k->reductions.count ? "reduce"
                                          : "map",
                    axes_points(k->outer));
        if (k->line || k->inner.count)
            text_printf(&text, "x%" PRId64, k->line ? k->line->position.extent : axes_points(k->inner));
        return text_string(&text);
    }
    if (c->taps[0] * c->taps[1] > 1)
        text_printf(&text, "%s%" PRId64 "x%" PRId64 " ", c->channels == 1 && c->g.extent > 1 ? "depthwise" : "conv",
                    c->taps[0], c->taps[1]);
    else
        text_append(&text, k->scores ? "attention " : k->reductions.count ? "reduce+matmul " : "matmul ");
    if (c->g.extent > 1) text_printf(&text, "%" PRId64 "*", c->g.extent);
    text_printf(&text, "%" PRId64 "x%" PRId64 "x%" PRId64, c->m.extent, c->n.extent, c->k.extent);
    return text_string(&text);
}

static int64_t products_in(const Contraction *c) {
    return c ? c->g.extent * c->m.extent * c->n.extent * c->k.extent : 0;
}

static int64_t points_of(const Kernel *k) {
    const Attention *a = k->attention;
    if (a)
        return a->group.extent * a->head.extent * a->query.extent * a->key.extent *
               (a->depth.extent + a->column.extent);
    return k->product ? products_in(k->product)
                      : axes_points(k->outer) * (k->line ? k->line->position.extent : axes_points(k->inner));
}

int64_t kernel_flops(const Kernel *k) {
    if (k->attention) return 2 * points_of(k);
    if (k->product) return 2 * (products_in(k->product) + products_in(k->scores) + products_in(k->twin));
    ExprList all = kernel_expressions(k);
    int64_t operations = k->reductions.count;
    for (int i = 0; i < all.count; i++)
        operations += op_is_elementwise(all.items[i]->op) && dtype_is_float(all.items[i]->dtype);
    return operations * points_of(k);
}

static int64_t bytes_spanned(Buffer buffer, const Expr *index, int64_t most) {
    return min64(min64(index->high - index->low + 1, buffer.tensor->count), most) * dtype_size(buffer.tensor->dtype);
}

int64_t kernel_bytes(const Kernel *k) {
    ExprList all = kernel_expressions(k);
    const Contraction *c = k->product;
    int64_t bytes = bytes_spanned(k->target, k->index, c ? products_in(c) / c->k.extent : points_of(k));
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD)
            bytes += bytes_spanned(all.items[i]->buffer, all.items[i]->sources[0], points_of(k));
    return bytes;
}
