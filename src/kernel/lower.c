/* Turns each of a schedule's groups into a kernel. */
#include "base/text.h"
#include "kernel/operate.h"
#include "kernel/rounding.h"
#include "kernel/value.h"

#include <string.h>

static Axis new_axis(Exprs *x, int64_t extent) { return (Axis){index_variable(x, extent), extent}; }

static const Expr *add_axis(Exprs *x, AxisList *axes, int64_t extent) {
    Axis axis = new_axis(x, extent);
    if (extent > 1) PUSH(x->job, *axes, axis);
    return axis.variable;
}

static const Expr *flat_of_three(Exprs *x, Axis outer, Axis middle, Axis inner) {
    return index_scale_add(x, index_scale_add(x, outer.variable, middle.extent, middle.variable), inner.extent,
                           inner.variable);
}

/* Carries a position forward through the dense views between an aligned access and the root. */
static const Expr *position_in_root(Exprs *x, const Access *access, const Expr *flat) {
    for (; access && access->view; access = access->parent) {
        const Node *view = access->view;
        const Expr *coordinates[MAX_RANK];
        for (int i = 0; i < view->shape.rank; i++)
            coordinates[i] = index_mod(x, index_div(x, flat, max64(view->as.view.strides[i], 1)), view->shape.dims[i]);
        flat = flatten(x, coordinates, view->shape);
    }
    return flat;
}

static void lower_store(Lowering *l, Kernel *k, const Access *access, const Expr *flat) {
    flat = position_in_root(l->exprs, access, flat);
    k->index = home_address(l, l->group->home, flat, &k->target);
    k->value = without_final_rounding(value_at(l, l->group->root, flat), k->target.tensor->dtype);
}

static void lower_reductions(Lowering *l, Kernel *k, const Expr *element) {
    for (int i = l->group->reductions.count - 1; i >= 0; i--) {
        const Node *node = l->group->reductions.items[i];
        Reduction reduction = {(Op)node->as.combine, value_at(l, node->sources[0], element),
                               expr_variable(l->exprs, node->dtype)};
        value_bind(l, node, reduction.result);
        PUSH(l->exprs->job, k->reductions, reduction);
    }
}

/* Splits an axis that some index divides evenly, which takes that division out of the loop. */
static bool split_one_axis(Kernel *k, AxisList *axes) {
    Exprs *x = k->exprs;
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        for (int a = 0; (e->op == OP_QUOTIENT || e->op == OP_MODULO) && a < axes->count; a++) {
            Axis old = axes->items[a];
            if (e->sources[0] != old.variable || old.extent % e->value.i) continue;
            Axis high = new_axis(x, old.extent / e->value.i), low = new_axis(x, e->value.i);
            PUSH(x->job, *axes, low);
            memmove(&axes->items[a + 1], &axes->items[a], (size_t)(axes->count - 1 - a) * sizeof(Axis));
            axes->items[a] = high;
            axes->items[a + 1] = low;
            Substitution s = {.exprs = x};
            substitution_set(&s, old.variable, index_scale_add(x, high.variable, low.extent, low.variable));
            kernel_substitute(k, &s);
            return true;
        }
    }
    return false;
}

static void lower_map(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Group *group = l->group;
    k->kind = KERNEL_MAP;
    if (group->reductions.count == 0) {
        lower_store(l, k, NULL, add_axis(x, &k->outer, group->root->count));
    } else {
        const Expr *element = index_const(x, 0), *row = element;
        for (int i = 0; i < group->domain.shape.rank; i++) {
            int64_t extent = group->domain.shape.dims[i];
            bool reduced = group->domain.reduced >> i & 1;
            const Expr *variable = add_axis(x, reduced ? &k->inner : &k->outer, extent);
            element = index_scale_add(x, element, extent, variable);
            if (!reduced) row = index_scale_add(x, row, extent, variable);
        }
        lower_reductions(l, k, element);
        k->stores_inner = group->each_element->reach == REACH_ALIGNED;
        lower_store(l, k, k->stores_inner ? group->each_element : group->each_row, k->stores_inner ? element : row);
    }
    while (split_one_axis(k, &k->outer) || split_one_axis(k, &k->inner)) continue;
}

static Contraction *new_contraction(Lowering *l, const Node *node, Axis g, Axis m, Axis n) {
    Exprs *x = l->exprs;
    const Node *b = node->sources[1];
    Contraction *c = NEW(x->job, Contraction, 1);
    *c = (Contraction){.g = g, .m = m, .n = n, .k = new_axis(x, b->count / g.extent / n.extent), .dtype = node->dtype};
    c->sum = expr_variable(x, node->dtype);
    c->b = value_at(l, b, flat_of_three(x, g, c->k, n));
    if (b->constant) c->weights = node_reshape(l->schedule->graph, b, SHAPE(g.extent, c->k.extent, n.extent));
    c->height = c->taps[0] = c->taps[1] = 1;
    c->width = m.extent;
    c->channels = c->k.extent;
    c->window = (Window){.stride = {1, 1}, .dilation = {1, 1}};
    value_bind(l, node, c->sum);
    return c;
}

static void lower_matmul(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Node *node = l->group->anchor, *scores = l->group->scores;
    Axis g = new_axis(x, node->shape.dims[0]), m = new_axis(x, node->shape.dims[1]);
    Contraction *c = k->product = new_contraction(l, node, g, m, new_axis(x, node->shape.dims[2]));
    if (scores) {
        k->scores = new_contraction(l, scores, g, m, c->k);
        k->scores->a = value_at(l, scores->sources[0], flat_of_three(x, g, m, k->scores->k));
    }
    lower_reductions(l, k, flat_of_three(x, g, m, c->k));
    c->a = value_at(l, node->sources[0], flat_of_three(x, g, m, c->k));
    lower_store(l, k, l->group->anchor_access, flat_of_three(x, g, m, c->n));
}

static void lower_conv(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Node *node = l->group->anchor;
    const int64_t *w = node->sources[1]->shape.dims, *out = node->shape.dims;
    Axis g = new_axis(x, w[0]), m = new_axis(x, node->count / out[3]);
    Contraction *c = k->product = new_contraction(l, node, g, m, new_axis(x, w[4]));
    c->height = out[1];
    c->width = out[2];
    c->channels = w[3];
    c->window = node->as.window;
    const Expr *pixel[MAX_RANK], *tap[MAX_RANK];
    unflatten(x, m.variable, SHAPE(out[0], out[1], out[2]), pixel);
    unflatten(x, c->k.variable, SHAPE(w[1], w[2], w[3]), tap);
    for (int i = 0; i < 2; i++) {
        c->taps[i] = w[i + 1];
        pixel[i + 1] = index_sum(x, (const Expr *[]){pixel[i + 1], tap[i]},
                                 (int64_t[]){c->window.stride[i], c->window.dilation[i]}, 2, -c->window.pad_before[i]);
    }
    pixel[3] = index_scale_add(x, g.variable, w[3], tap[2]);
    c->a = value_or_fill(l, node->sources[0], pixel, (Scalar){0});
    lower_store(l, k, l->group->anchor_access, flat_of_three(x, m, g, c->n));
}

static void lower_line(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Node *node = l->group->anchor, *const *sources = node->sources;
    int axis = (int)node->as.axis;
    Axis before = {.extent = shape_span(node->shape, 0, axis)},
         after = {.extent = shape_span(node->shape, axis + 1, node->shape.rank)};
    before.variable = add_axis(x, &k->outer, before.extent);
    after.variable = add_axis(x, &k->outer, after.extent);
    Line *line = k->line = NEW(x->job, Line, 1);
    *line = (Line){.op = node->op, .combine = (Op)node->as.combine, .descending = node->as.descending};
    line->position = new_axis(x, node->shape.dims[axis]);
    line->step = new_axis(x, node->op == OP_SCATTER ? sources[1]->shape.dims[axis] : 1);
    const Expr *flat = flat_of_three(x, before, line->position, after);
    k->index = home_address(l, l->group->home, flat, &k->target);
    if (node->op == OP_SCATTER) {
        for (int i = 0; i < 2; i++)
            line->operands[i] = value_at(l, sources[i + 1], flat_of_three(x, before, line->step, after));
    } else if (node->op == OP_SUPPRESS) {
        for (int i = 0; i < 4; i++)
            line->operands[i] = value_at(l, sources[0], index_scale_add(x, flat, 4, index_const(x, i)));
        for (int i = 1; i < 4; i++) line->operands[3 + i] = value_at(l, sources[i], i == 1 ? flat : index_const(x, 0));
    } else {
        line->operands[0] = value_at(l, sources[0], flat);
        if (node->op == OP_SORT) line->operands[0] = as_stored(x, line->operands[0], sources[0]->dtype);
    }
}

static void lower_custom(const Group *group, Kernel *k) {
    const Schedule *s = k->schedule;
    k->kind = KERNEL_CUSTOM;
    for (int i = 0; i < group->anchor->source_count; i++) {
        const Node *source = without_reshapes(group->anchor->sources[i]);
        const Tensor *tensor = group->operands[i] ? group->operands[i] : s->homes[source->id]->tensor;
        PUSH(s->graph->job, k->arguments, tensor->dtype == source->dtype ? tensor : s->inputs[source->id]);
    }
    PUSH(s->graph->job, k->arguments, group->home->tensor);
}

static const char *origins_of(Job *job, const Group *group) {
    Text text = {.job = job};
    Table seen = {0};
    for (int i = group->members.count - 1; i >= -1; i--) {
        const char *origin = i < 0 ? group->root->origin : group->members.items[i]->origin;
        const void **slot = table_slot(job, &seen, origin, strlen(origin));
        if (!*slot && *origin) text_printf(&text, "%s%s", text.size ? "\n" : "", origin);
        *slot = origin;
    }
    return text_string(&text);
}

KernelList kernels_lower(Schedule *schedule) {
    Job *job = schedule->graph->job;
    KernelList kernels = {0};
    for (int i = 0; i < schedule->groups.count; i++) {
        const Group *group = schedule->groups.items[i];
        Lowering l = {
            .schedule = schedule, .group = group, .exprs = job_copy(job, &(Exprs){.job = job}, sizeof(Exprs))};
        Kernel *k = NEW(job, Kernel, 1);
        *k = (Kernel){
            .exprs = l.exprs, .schedule = schedule, .anchor = group->anchor, .origins = origins_of(job, group)};
        if (!group->anchor) {
            lower_map(&l, k);
        } else if (group->anchor->op == OP_CUSTOM) {
            lower_custom(group, k);
        } else {
            k->kind = op_is_line(group->anchor->op) ? KERNEL_LINE : KERNEL_CONTRACT;
            (k->kind == KERNEL_LINE ? lower_line : group->anchor->op == OP_CONV ? lower_conv : lower_matmul)(&l, k);
        }
        round_cancelling_products(k);
        PUSH(job, kernels, k);
    }
    return kernels;
}
