/* Turns each of a schedule's groups into a kernel. */
#include "base/text.h"
#include "kernel/attention.h"
#include "kernel/live.h"
#include "kernel/operate.h"
#include "kernel/packed.h"
#include "kernel/rounding.h"
#include "kernel/value.h"

#include <string.h>

static Axis new_axis(Exprs *x, int64_t extent) { return (Axis){index_variable(x, extent), extent}; }

static const Expr *add_axis(Exprs *x, AxisList *axes, int64_t extent) {
    Axis axis = new_axis(x, extent);
    if (extent > 1) PUSH(x->job, *axes, axis);
    return axis.variable;
}

/* ---- Sizes that vary ---- */

static const Expr *count_of(Lowering *l, Digit digit) { return value_of_size(l, digit.size, 0, digit.extent); }

static AxisList digits_of(Lowering *l, const Live *live) {
    AxisList digits = {0};
    for (int i = 0; live && i < live->count; i++) {
        Digit digit = live->digits[i];
        int64_t below = i + 1 < live->count ? live->digits[i + 1].stride * live->digits[i + 1].extent : 1;
        if (digit.extent > 1) PUSH(l->exprs->job, digits, (Axis){.extent = digit.extent, .live = count_of(l, digit)});
        if (digit.stride > below) PUSH(l->exprs->job, digits, (Axis){.extent = digit.stride / below});
    }
    return digits;
}

/* Cuts what lies in [stride, stride * extent) of a flattened tensor at the digits there. Empty if there are none. */
static AxisList digits_within(Lowering *l, const Live *live, int64_t stride, int64_t extent) {
    AxisList within = digits_between(l->exprs, digits_of(l, live), stride, extent);
    return within.count == 1 && !within.items[0].live ? (AxisList){0} : within;
}

/* Adds one axis, or one for each digit, and returns the position along them all. */
static const Expr *add_axes(Lowering *l, AxisList *axes, const Live *live, int64_t stride, int64_t extent) {
    Exprs *x = l->exprs;
    AxisList digits = digits_within(l, live, stride, extent);
    const Expr *position = digits.count ? index_const(x, 0) : add_axis(x, axes, extent);
    for (int i = 0; i < digits.count; i++) {
        Axis axis = new_axis(x, digits.items[i].extent);
        axis.live = digits.items[i].live;
        PUSH(x->job, *axes, axis);
        position = index_scale_add(x, position, axis.extent, axis.variable);
    }
    return position;
}

/* The count of an axis that is exactly one digit, or NULL. */
static const Expr *live_along(Lowering *l, const Live *live, int64_t stride, int64_t extent) {
    for (int i = 0; live && i < live->count; i++)
        if (live->digits[i].stride == stride && live->digits[i].extent == extent) return count_of(l, live->digits[i]);
    return NULL;
}

/* What the root wants of the node that an aligned access reads. */
static const Live *live_at(const Lowering *l, const Access *access) {
    Graph *g = l->schedule->graph;
    return access && access->view ? live_before(g, live_at(l, access->parent), access->view)
                                  : live_of(g, l->group->root);
}

static const Live *common_digits(Graph *g, const Live *a, const Live *b) {
    const Live *common = NULL;
    for (int i = 0; a && b && i < a->count * b->count; i++)
        if (!memcmp(&a->digits[i / b->count], &b->digits[i % b->count], sizeof(Digit)))
            common = live_with(g, common, b->digits[i % b->count]);
    return common;
}

static const Expr *whether_counted(Lowering *l, const Live *counted, const Expr *element) {
    Exprs *x = l->exprs;
    const Expr *counts = counted ? expr_bool(x, true) : NULL;
    for (int i = 0; counted && i < counted->count; i++) {
        Digit digit = counted->digits[i];
        const Expr *position = index_mod(x, index_div(x, element, digit.stride), digit.extent);
        counts = expr_binary(x, OP_AND, counts, expr_binary(x, OP_LT, position, count_of(l, digit)));
    }
    return counts;
}

/* ---- Kernels ---- */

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

/* Where an element of the root goes, under a piece that reads it in order. */
static const Expr *position_in_piece(Lowering *l, Kernel *k, const Expr *flat) {
    Exprs *x = l->exprs;
    const Piece *piece = l->group->piece;
    const Expr *to = value_of_size(l, piece->to_offset, -INT32_MAX, INT32_MAX);
    k->wanted = expr_binary(x, OP_LT, index_const(x, 0), value_of_size(l, piece->wanted, 0, 1));
    for (int i = piece->axes.count - 1; i >= 0; i--) {
        const PieceAxis *axis = &piece->axes.items[i];
        const Expr *position = index_mod(x, flat, axis->extent);
        if (!axis->size->constant)
            k->wanted = expr_binary(x, OP_AND, k->wanted,
                                    expr_binary(x, OP_LT, position, value_of_size(l, axis->size, 0, axis->extent)));
        to = index_add(x, to, index_mul(x, position, value_of_size(l, axis->to_stride, -INT32_MAX, INT32_MAX)));
        flat = index_div(x, flat, axis->extent);
    }
    return to;
}

static void lower_store(Lowering *l, Kernel *k, const Access *access, const Expr *flat) {
    flat = position_in_root(l->exprs, access, flat);
    k->index = home_address(l, l->group->home, l->group->piece ? position_in_piece(l, k, flat) : flat, &k->target);
    k->value = without_final_rounding(value_at(l, l->group->root, flat), k->target.tensor->dtype);
}

static void lower_reductions(Lowering *l, Kernel *k, const Expr *element) {
    for (int i = l->group->reductions.count - 1; i >= 0; i--) {
        const Node *node = l->group->reductions.items[i];
        Reduction reduction = {(Op)node->as.combine, value_at(l, node->sources[0], element),
                               expr_variable(l->exprs, node->dtype), whether_counted(l, node->counted, element)};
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
            if (e->sources[0] != old.variable || old.extent % e->value.i || old.live) continue;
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

static void lower_piece(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Piece *piece = l->group->piece;
    const Expr *from = value_of_size(l, piece->from_offset, -INT32_MAX, INT32_MAX);
    const Expr *to = value_of_size(l, piece->to_offset, -INT32_MAX, INT32_MAX);
    k->wanted = expr_binary(x, OP_LT, index_const(x, 0), value_of_size(l, piece->wanted, 0, 1));
    for (const PieceAxis *axis = piece->axes.items; axis && axis < piece->axes.items + piece->axes.count; axis++) {
        const Expr *position = add_axis(x, &k->outer, axis->extent),
                   *count = value_of_size(l, axis->size, 0, axis->extent);
        if (axis->extent <= 1)
            k->wanted = expr_binary(x, OP_AND, k->wanted, expr_binary(x, OP_LT, index_const(x, 0), count));
        else if (!axis->size->constant)
            k->outer.items[k->outer.count - 1].live = count;
        from = index_add(x, from, index_mul(x, position, value_of_size(l, axis->from_stride, -INT32_MAX, INT32_MAX)));
        to = index_add(x, to, index_mul(x, position, value_of_size(l, axis->to_stride, -INT32_MAX, INT32_MAX)));
    }
    k->index = home_address(l, l->group->home, to, &k->target);
    k->value = without_final_rounding(value_at(l, l->group->root, from), k->target.tensor->dtype);
}

static void lower_rows(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    Graph *g = l->schedule->graph;
    const Group *group = l->group;
    k->stores_inner = group->each_element->reach == REACH_ALIGNED;
    const Live *wanted = live_at(l, k->stores_inner ? group->each_element : group->each_row);
    const Live *passed_over = k->stores_inner ? wanted : group->reductions.items[0]->counted;
    for (int i = 0; i < group->reductions.count; i++)
        passed_over = common_digits(g, passed_over, group->reductions.items[i]->counted);
    const Expr *element = index_const(x, 0), *row = element;
    int64_t stride = shape_count(group->domain.shape), row_stride = group->reductions.items[0]->count;
    for (int i = 0; i < group->domain.shape.rank; i++) {
        int64_t extent = group->domain.shape.dims[i];
        bool reduced = group->domain.reduced >> i & 1;
        stride /= extent;
        if (!reduced) row_stride /= extent;
        const Expr *position = reduced ? add_axes(l, &k->inner, passed_over, stride, extent)
                                       : add_axes(l, &k->outer, wanted, k->stores_inner ? stride : row_stride, extent);
        element = index_scale_add(x, element, extent, position);
        if (!reduced) row = index_scale_add(x, row, extent, position);
    }
    lower_reductions(l, k, element);
    lower_store(l, k, k->stores_inner ? group->each_element : group->each_row, k->stores_inner ? element : row);
}

static void lower_map(Lowering *l, Kernel *k) {
    k->kind = KERNEL_MAP;
    if (l->group->piece)
        lower_piece(l, k);
    else if (l->group->reductions.count)
        lower_rows(l, k);
    else
        lower_store(l, k, NULL, add_axes(l, &k->outer, live_at(l, NULL), 1, l->group->root->count));
    while (split_one_axis(k, &k->outer) || split_one_axis(k, &k->inner)) continue;
}

static Contraction *new_contraction(Lowering *l, const Node *node, Axis g, Axis m, Axis n) {
    Exprs *x = l->exprs;
    const Node *b = node->sources[1];
    Contraction *c = NEW(x->job, Contraction, 1);
    *c = (Contraction){.g = g, .m = m, .n = n, .k = new_axis(x, b->count / g.extent / n.extent), .dtype = node->dtype};
    c->k.live = live_along(l, node->counted, 1, c->k.extent);
    c->sum = expr_variable(x, node->dtype);
    c->packed = reads_packed(node, 1) ? packed_weights(l->schedule, b) : NULL;
    c->b = c->packed ? packed_element(l->schedule, x, c->packed, n.variable, c->k.variable, NULL)
                     : value_at(l, b, flat_of_three(x, g, c->k, n));
    if (b->constant && !c->packed)
        c->weights = node_reshape(l->schedule->graph, b, SHAPE(g.extent, c->k.extent, n.extent));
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
    const Live *live = live_at(l, l->group->anchor_access);
    c->groups = digits_within(l, live, m.extent * c->n.extent, g.extent);
    c->rows = digits_within(l, live, c->n.extent, m.extent);
    c->n.live = live_along(l, live, 1, c->n.extent);
    if (scores) {
        k->scores = new_contraction(l, scores, g, m, c->k);
        k->scores->a = value_at(l, scores->sources[0], flat_of_three(x, g, m, k->scores->k));
    }
    lower_reductions(l, k, flat_of_three(x, g, m, c->k));
    c->a = value_at(l, node->sources[0], flat_of_three(x, g, m, c->k));
    lower_store(l, k, l->group->anchor_access, flat_of_three(x, g, m, c->n));
    if (k->wanted) k->wanted = expr_replace(x, k->wanted, c->n.variable, index_const(x, 0));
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
    c->rows = digits_within(l, live_at(l, l->group->anchor_access), out[3], m.extent);
    const Expr *pixel[MAX_RANK], *tap[MAX_RANK], *inside = expr_bool(x, true);
    unflatten(x, m.variable, SHAPE(out[0], out[1], out[2]), pixel);
    unflatten(x, c->k.variable, SHAPE(w[1], w[2], w[3]), tap);
    for (int i = 0; i < 2; i++) {
        c->taps[i] = w[i + 1];
        pixel[i + 1] = index_sum(x, (const Expr *[]){pixel[i + 1], tap[i]},
                                 (int64_t[]){c->window.stride[i], c->window.dilation[i]}, 2, -c->window.pad_before[i]);
        if (!c->window.ends[i]) continue;
        c->ends[i] = value_of_size(l, c->window.ends[i], 0, node->sources[0]->shape.dims[i + 1]);
        inside = expr_binary(x, OP_AND, inside, expr_binary(x, OP_LT, pixel[i + 1], c->ends[i]));
    }
    pixel[3] = index_scale_add(x, g.variable, w[3], tap[2]);
    c->a = value_or_zero(l, node->sources[0], pixel, inside);
    lower_store(l, k, l->group->anchor_access, flat_of_three(x, m, g, c->n));
}

/* An axis that is live as far as its last live point. */
static Axis axis_within(Lowering *l, const Live *live, int64_t stride, int64_t extent) {
    Axis axis = new_axis(l->exprs, extent);
    axis.live = digits_joined(l->exprs, digits_within(l, live, stride, extent)).live;
    return axis;
}

/* Returns the factor of a row's sums. */
static const Expr *lower_formulas(const Lowering *outer, Attention *a, const Expr *row) {
    Exprs *x = outer->exprs;
    Lowering l = {.schedule = outer->schedule, .group = outer->group, .exprs = x};
    const Expr *holes[] = {
        [HOLE_SCORE] = a->score, [HOLE_WEIGHT] = a->weight, [HOLE_TOTAL] = a->total, [HOLE_TOP] = a->top};
    for (int i = 0; i < l.group->computed.count; i++) {
        const Node *node = l.group->computed.items[i];
        *table_slot(x->job, &l.computed, &node->id, sizeof node->id) = node;
        if (node->op == OP_HOLE) value_bind(&l, node, holes[node->as.hole.kind]);
    }
    const Node *const *sources = l.group->anchor->sources;
    const Expr *point = index_scale_add(x, row, a->key.extent, a->key.variable);
    a->logit = value_at(&l, sources[ATTEND_LOGIT], point);
    a->share = value_at(&l, sources[ATTEND_SHARE], point);
    const Expr *factor = value_at(&l, sources[ATTEND_FACTOR], row);
    if (!a->key.live) return factor;
    return expr_select(x, expr_binary(x, OP_LT, index_const(x, 0), a->key.live), factor,
                       expr_const(x, DT_F32, (Scalar){0}));
}

static void lower_attention(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Node *node = l->group->anchor, *queries = node->sources[ATTEND_QUERIES];
    const Live *live = live_at(l, l->group->anchor_access);
    AttentionSizes sizes = attention_sizes(node);
    Attention *a = k->attention = NEW(x->job, Attention, 1);
    k->kind = KERNEL_ATTEND;
    a->dtype = sizes.dtype;
    a->group = axis_within(l, live, node->count / sizes.groups, sizes.groups);
    a->head = new_axis(x, sizes.heads);
    a->query = axis_within(l, live, sizes.columns, sizes.queries);
    a->key = new_axis(x, sizes.keys);
    a->key.live = live_along(l, node->counted, 1, sizes.keys);
    a->split = new_axis(x, 1);
    a->depth = new_axis(x, sizes.depth);
    a->column = new_axis(x, sizes.columns);
    const Expr **const variables[] = {&a->score, &a->weight, &a->total, &a->sum, &a->top};
    for (int i = 0; i < COUNT(variables); i++) *variables[i] = expr_variable(x, DT_F32);

    const Expr *row = flat_of_three(x, a->group, a->head, a->query);
    const Expr *feature = index_scale_add(x, row, sizes.depth, a->depth.variable);
    a->queries = queries->constant ? kernel_load_constant(k, queries, feature) : value_at(l, queries, feature);
    a->keys = value_at(l, node->sources[ATTEND_KEYS], flat_of_three(x, a->group, a->key, a->depth));
    a->values = value_at(l, node->sources[ATTEND_VALUES], flat_of_three(x, a->group, a->key, a->column));
    value_bind(l, node, expr_binary(x, OP_MUL, a->sum, lower_formulas(l, a, row)));
    lower_store(l, k, l->group->anchor_access, index_scale_add(x, row, sizes.columns, a->column.variable));
    attention_simplify(k);
}

static void lower_boxes(Lowering *l, Line *line, const Expr *image) {
    Exprs *x = l->exprs;
    const Node *const *sources = l->group->anchor->sources;
    const Expr *score = line->operands[0], *zero = index_const(x, 0);
    const Expr *is_low = expr_binary(x, OP_LE, score, value_at(l, sources[3], zero));
    line->operands[2] = expr_binary(x, OP_AND, expr_binary(x, OP_EQ, score, score), expr_unary(x, OP_NOT, is_low));
    line->operands[3] = value_at(l, sources[4], zero);
    const Expr *box = index_scale_add(x, image, line->position.extent, line->position.variable);
    const int64_t numbers = sources[2]->shape.dims[2];
    for (int i = 0; i < numbers; i++)
        line->operands[4 + i] = value_at(l, sources[2], index_scale_add(x, box, numbers, index_const(x, i)));
}

static void lower_line(Lowering *l, Kernel *k) {
    Exprs *x = l->exprs;
    const Node *node = l->group->anchor, *const *sources = node->sources;
    int axis = (int)node->as.axis;
    Axis before = {.extent = shape_span(node->shape, 0, axis)},
         after = {.extent = shape_span(node->shape, axis + 1, node->shape.rank)};
    before.variable = add_axes(l, &k->outer, node->live, node->count / before.extent, before.extent);
    after.variable = add_axes(l, &k->outer, node->live, 1, after.extent);
    Line *line = k->line = NEW(x->job, Line, 1);
    *line = (Line){.op = node->op, .combine = (Op)node->as.combine, .descending = node->as.descending};
    line->position = new_axis(x, node->shape.dims[axis]);
    line->step = new_axis(x, node->op == OP_SCATTER ? sources[1]->shape.dims[axis] : 1);
    if (node->op == OP_SCATTER)
        line->step.live = live_along(l, node->counted, after.extent, line->step.extent);
    else
        line->position.live =
            live_along(l, node->op == OP_SCAN ? node->live : node->counted, after.extent, line->position.extent);
    const Expr *flat = flat_of_three(x, before, line->position, after);
    k->index = home_address(l, l->group->home, flat, &k->target);
    if (node->op == OP_SCATTER) {
        for (int i = 0; i < 2; i++)
            line->operands[i] = value_at(l, sources[i + 1], flat_of_three(x, before, line->step, after));
        return;
    }
    line->operands[0] = value_at(l, sources[0], flat);
    if (node->op == OP_SCAN) return;
    line->operands[0] = as_stored(x, line->operands[0], sources[0]->dtype);
    line->operands[1] = value_of_size(l, sources[1], 0, line->position.extent);
    if (node->op == OP_SUPPRESS) lower_boxes(l, line, index_div(x, before.variable, node->shape.dims[1]));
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

Kernel *kernel_lower(Schedule *schedule, const Group *group) {
    Job *job = schedule->graph->job;
    Lowering l = {.schedule = schedule, .group = group, .exprs = job_copy(job, &(Exprs){.job = job}, sizeof(Exprs))};
    Kernel *k = NEW(job, Kernel, 1);
    *k = (Kernel){.exprs = l.exprs, .schedule = schedule, .anchor = group->anchor, .origins = origins_of(job, group)};
    k->overwrites = group->home->overwritten;
    if (!group->anchor) {
        lower_map(&l, k);
    } else if (group->anchor->op == OP_CUSTOM) {
        lower_custom(group, k);
    } else if (group->anchor->op == OP_ATTEND) {
        lower_attention(&l, k);
    } else {
        k->kind = op_is_line(group->anchor->op) ? KERNEL_LINE : KERNEL_CONTRACT;
        (k->kind == KERNEL_LINE ? lower_line : group->anchor->op == OP_CONV ? lower_conv : lower_matmul)(&l, k);
    }
    round_cancelling_products(k);
    return k;
}

KernelList kernels_lower(Schedule *schedule) {
    KernelList kernels = {0};
    for (int i = 0; i < schedule->groups.count; i++)
        PUSH(schedule->graph->job, kernels, kernel_lower(schedule, schedule->groups.items[i]));
    return kernels;
}
