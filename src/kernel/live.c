#include "kernel/live.h"

bool axes_vary(AxisList axes) {
    for (int i = 0; i < axes.count; i++)
        if (axes.items[i].live) return true;
    return false;
}

static bool contraction_varies(const Contraction *c) {
    return c && (axes_vary(c->groups) || axes_vary(c->rows) || c->n.live || c->k.live || c->ends[0] || c->ends[1]);
}

bool kernel_varies(const Kernel *k) {
    for (int i = 0; i < k->reductions.count; i++)
        if (k->reductions.items[i].counts) return true;
    const Attention *a = k->attention;
    if (a) return a->group.live || a->query.live || a->key.live;
    return k->wanted || axes_vary(k->outer) || axes_vary(k->inner) || contraction_varies(k->product) ||
           contraction_varies(k->scores) || (k->line && (k->line->position.live || k->line->step.live));
}

const Expr *live_count(Exprs *x, Axis axis) { return axis.live ? axis.live : index_const(x, axis.extent); }

const Expr *live_points(Exprs *x, AxisList axes) {
    const Expr *points = index_const(x, 1);
    for (int i = 0; i < axes.count; i++) points = index_mul(x, points, live_count(x, axes.items[i]));
    return points;
}

void live_coordinates(Exprs *x, AxisList axes, const Expr *ordinal, const Expr **coordinates) {
    for (int i = axes.count - 1; i >= 0; i--) {
        const Expr *count = live_count(x, axes.items[i]);
        coordinates[i] = index_below_extent(x, i ? index_mod_by(x, ordinal, count) : ordinal, axes.items[i].extent);
        ordinal = index_div_by(x, ordinal, count);
    }
}

const Expr *live_position(Exprs *x, AxisList axes, const Expr *ordinal) {
    const Expr **coordinates = NEW(x->job, const Expr *, axes.count), *position = index_const(x, 0);
    live_coordinates(x, axes, ordinal, coordinates);
    for (int i = 0; i < axes.count; i++) position = index_scale_add(x, position, axes.items[i].extent, coordinates[i]);
    return position;
}

const Expr *position_is_live(Exprs *x, AxisList axes, const Expr *position) {
    const Expr *is_live = expr_bool(x, true);
    for (int i = axes.count - 1; i >= 0; position = index_div(x, position, axes.items[i--].extent)) {
        const Expr *digit = i ? index_mod(x, position, axes.items[i].extent) : position;
        if (axes.items[i].live)
            is_live = expr_binary(x, OP_AND, is_live, expr_binary(x, OP_LT, digit, axes.items[i].live));
    }
    return is_live;
}

AxisList digits_between(Exprs *x, AxisList digits, int64_t stride, int64_t extent) {
    AxisList within = {0};
    int64_t top = stride * extent, span = axes_points(digits);
    for (int i = 0; i < digits.count; span /= digits.items[i++].extent) {
        int64_t below = span / digits.items[i].extent;
        if (!digits.items[i].live || below % stride || top % span) continue;
        if (top > span) PUSH(x->job, within, (Axis){.extent = top / span});
        PUSH(x->job, within, digits.items[i]);
        top = below;
    }
    if (top > stride) PUSH(x->job, within, (Axis){.extent = top / stride});
    return within;
}

Axis digits_joined(Exprs *x, AxisList digits) {
    Axis all = {.extent = axes_points(digits)};
    if (digits.count && digits.items[0].live)
        all.live = index_mul(x, digits.items[0].live, index_const(x, all.extent / digits.items[0].extent));
    return all;
}

LiveImages live_images(Exprs *x, const Contraction *c) {
    int64_t pixels = c->height * c->width;
    return (LiveImages){digits_between(x, c->rows, pixels, c->m.extent / pixels),
                        digits_joined(x, digits_between(x, c->rows, c->width, c->height)),
                        digits_joined(x, digits_between(x, c->rows, 1, c->width))};
}
