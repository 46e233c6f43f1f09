/* Fits a function's nodes, one kind at a time. */
#include "fit/fitter.h"

#include "graph/intern.h"

enum { FEW_CHANNELS = 4 };

static const void *recalled(const Fitter *f, const Node *node) {
    return table_get(&f->fitted, &node->id, sizeof node->id);
}

Fitted fitted(Fitter *f, const Node *node) { return *(const Fitted *)recalled(f, node); }

Size size_in(Fitter *f, const Node *scalar) { return size_of_element(f->g, scalar, 0); }

static Fitted fixed(Fitter *f, const Node *node) {
    Layout layout = plain_layout(f, node->shape);
    return fitted_as(f, node, &layout);
}

static Fitted computed(Fitter *f, const Node *node, const Layout *layout) {
    return fitted_as(f, node_with_live(f->g, node, layout_live(f, layout)), layout);
}

/* `layout`, but for one axis, which is x's own as one run. */
static Fitted convert_but_axis(Fitter *f, const Node *x, const Layout *layout, int axis) {
    Layout own = layout_copy(layout);
    own.axes[axis] = spread_of_one(x->shape.dims[axis], spread_room(&fitted(f, x).layout->axes[axis]));
    return convert(f, fitted(f, x), &own);
}

/* ---- Sizes and checks ---- */

static Fitted fit_bound(Fitter *f, const Node *node) {
    Graph *g = f->g;
    const Node *value = fitted(f, node->sources[0]).node, *high = node_int(g, DT_I64, node->as.size.high);
    if (node->as.size.is_room)
        add_reported_check(f, CHECK_ROOM, ROOM_MESSAGE,
                           (const Node *[]){node_binary(g, OP_LT, high, value), value, high});
    Bounds bounds = {node->as.size.low, node->as.size.high};
    const Node *source = node->sources[0];
    if (value->op == OP_VARIABLE && (source->op == OP_CARRIED || source->op == OP_RESULT)) /* is within them already */
        return fixed(f, node_variable(g,
                                      (VariableRead){value->as.variable.index, 0, value->as.variable.version,
                                                     bounds.low, bounds.high},
                                      DT_I64, SCALAR_SHAPE));
    value = node_binary(g, OP_MIN, node_binary(g, OP_MAX, value, node_int(g, DT_I64, bounds.low)), high);
    return fixed(f, stored_scalar(f, value, bounds));
}

static Fitted fit_check(Fitter *f, const Node *node) {
    const Node *const *sources = node->sources;
    Size sizes[3];
    for (int i = 0; i < COUNT(sizes); i++) sizes[i] = size_in(f, sources[1 + i]);
    add_check(f, node->as.data, sizes[0], sizes[1], sizes[2]);
    Fitted x = fitted(f, sources[0]);
    for (int i = 0; i < node->shape.rank; i++) {
        Size size = node->shape.dims[i];
        if (size == sources[0]->shape.dims[i] || (size_varies(size) && x.layout->axes[i].count > 1)) continue;
        Layout layout = layout_copy(x.layout);
        layout.axes[i] = spread_of_one(size, min64(spread_room(&layout.axes[i]), size_bounds(f->g, size).high));
        x = convert(f, x, &layout);
    }
    return x;
}

/* ---- Arithmetic ---- */

static Fitted fit_iota(Fitter *f, const Node *node) {
    Layout layout = plain_layout(f, node->shape);
    Node like = *node;
    like.shape = layout_rooms(f, &layout);
    like.live = layout_live(f, &layout);
    return fitted_as(f, node_intern_like(f->g, like), &layout);
}

static Fitted fit_elementwise(Fitter *f, const Node *node) {
    Layout layout = common_layout(f, node->sources, node->source_count, 0);
    const Node *operands[3];
    for (int s = 0; s < node->source_count; s++) operands[s] = convert(f, fitted(f, node->sources[s]), &layout).node;
    return computed(f, node_with_sources(f->g, node, operands), &layout);
}

static Fitted fit_gather(Fitter *f, const Node *node) {
    Graph *g = f->g;
    int axis = (int)node->as.axis;
    Layout layout = common_layout(f, node->sources, 2, 1U << axis);
    layout.axes[axis] = fitted(f, node->sources[1]).layout->axes[axis];
    const Node *x = convert_but_axis(f, node->sources[0], &layout, axis).node;
    const Node *indices = convert(f, fitted(f, node->sources[1]), &layout).node;
    Size last = size_sub(g, node->sources[0]->shape.dims[axis], 1);
    if (size_varies(last)) indices = node_binary(g, OP_MIN, indices, node_cast(g, scalar_of(f, last), DT_I32));
    return computed(
        f, x->count ? node_gather(g, x, indices, axis) : node_full(g, x->dtype, indices->shape, (Scalar){0}), &layout);
}

/* A binding count goes on the primitive itself, which the usual makers may fold away or wrap. */
static const Node *with_counted(Fitter *f, const Node *node, const Node *const *sources, const Layout *layout,
                                const Live *counted) {
    Node like = *node;
    like.shape = layout_rooms(f, layout);
    like.sources = sources;
    like.live = layout_live(f, layout);
    like.counted = counted;
    return node_intern_like(f->g, like);
}

static Fitted fit_reduce(Fitter *f, const Node *node) {
    Graph *g = f->g;
    Fitted x = fitted(f, node->sources[0]);
    uint32_t axes = (uint32_t)node->as.axes;
    Op combine = (Op)node->as.combine;
    Layout layout = layout_copy(x.layout), wider = layout;
    for (int i = 0; i < layout.rank; i++) {
        if (!(axes >> i & 1)) continue;
        layout.axes[i] = spread_of_one(1, 1);
        if (spread_room(&wider.axes[i]) == 1) wider.axes[i].runs[0].room = 2; /* or there would be no axis to reduce */
    }
    x = convert(f, x, &wider);
    const Live *counted = layout_counted(f, &wider, axes);
    if (!counted) return computed(f, node_reduce(g, combine, x.node, axes), &layout);
    return fitted_as(f, with_counted(f, node, &x.node, &layout, counted), &layout);
}

static Fitted fit_matmul(Fitter *f, const Node *node) {
    Graph *g = f->g;
    Layout left = common_layout(f, node->sources, 2, 6), right = layout_copy(fitted(f, node->sources[1]).layout);
    right.axes[0] = left.axes[0];
    right.axes[2] = spread_of_one(node->shape.dims[2], spread_room(&right.axes[2]));
    left.axes[2] = right.axes[1] =
        spread_of_one(node->sources[0]->shape.dims[2], min64(spread_room(&left.axes[2]), spread_room(&right.axes[1])));
    const Node *a = convert(f, fitted(f, node->sources[0]), &left).node;
    const Node *operands[] = {a, convert(f, fitted(f, node->sources[1]), &right).node};
    const Live *counted = layout_counted(f, &left, 1U << 2);
    left.axes[2] = right.axes[2];
    if (!counted) return computed(f, node_matmul(g, operands[0], operands[1]), &left);

    /* Targets leave such a node as it is, so it gets lanes that all of them have. */
    Node wide = *node;
    if (dtype_is_narrow_int(node->dtype)) wide.dtype = DT_I32;
    for (int i = 0; i < 2; i++) operands[i] = node_cast(g, operands[i], wide.dtype);
    return fitted_as(f, node_cast(g, with_counted(f, &wide, operands, &left, counted), node->dtype), &left);
}

/* Takes zero padding of a fixed amount into the window. */
static const Node *without_padding(Fitter *f, const Node *x, Window *window) {
    if (x->op != OP_PAD || x->as.pad.fill.u) return x;
    Size added[4];
    for (int i = 0; i < 4; i++) added[i] = size_sub(f->g, x->shape.dims[i], x->sources[0]->shape.dims[i]);
    if (added[0] || added[3] || max64(added[1], added[2]) >= 1 << 20) return x;
    for (int i = 0; i < 2; i++) {
        window->pad_before[i] += x->as.pad.before[i + 1];
        window->pad_after[i] += added[i + 1] - x->as.pad.before[i + 1];
    }
    return x->sources[0];
}

/* An image of few channels is stored with its padding, so that each row of a window is one run for a tile to read.
 * Targets do that for fixed sizes, but cannot name the sizes of a padded image that varies. */
static const Node *with_padding(Fitter *f, const Node *x, Window *window) {
    Size before[4] = {0}, after[4] = {0};
    for (int i = 0; i < 2; i++) {
        before[i + 1] = window->pad_before[i], after[i + 1] = window->pad_after[i];
        window->pad_before[i] = window->pad_after[i] = 0;
    }
    x = node_pad(f->g, x, before, after, (Scalar){0});
    fit_all(f, &x, 1);
    return x;
}

static Fitted fit_conv(Fitter *f, const Node *node) {
    Window window = node->as.window;
    const Node *weights = fitted(f, node->sources[1]).node;
    bool is_narrow =
        weights->shape.dims[0] == 1 && weights->shape.dims[3] <= FEW_CHANNELS && weights->shape.dims[2] > 1;
    const Node *source = (is_narrow ? with_padding : without_padding)(f, node->sources[0], &window);
    Fitted x = compact(f, fitted(f, source), 6);
    Layout layout = layout_copy(x.layout);
    for (int i = 0; i < 2; i++) {
        Run *run = layout.axes[i + 1].runs;
        int64_t reach = (weights->shape.dims[i + 1] - 1) * window.dilation[i] + 1;
        run->room = max64(run->room, reach - window.pad_before[i] - window.pad_after[i]);
        if (size_varies(run->size) && window.pad_after[i]) window.ends[i] = scalar_of(f, run->size);
    }
    const Node *conv = node_conv(f->g, convert(f, x, &layout).node, weights, window);
    for (int i = 1; i < 4; i++) layout.axes[i] = (Spread){1, {{node->shape.dims[i], conv->shape.dims[i]}}};
    Fitted result = computed(f, conv, &layout);
    for (int i = 1; i < 3; i++) layout.axes[i] = spread_of_one(node->shape.dims[i], conv->shape.dims[i]);
    return convert(f, result, &layout);
}

static Fitted fit_line(Fitter *f, const Node *node) {
    Node like = *node;
    like.as.in_place = is_in_place(f, node);
    int axis = (int)node->as.axis, count = node->op == OP_SCATTER && !like.as.in_place ? 3 : 1;
    Layout layout = common_layout(f, node->sources, count, 1U << axis);
    Fitted x = convert_but_axis(f, node->sources[0], &layout, axis), counted = x;
    const Node *sources[3] = {x.node};
    if (node->op == OP_SCATTER) {
        counted = convert_but_axis(f, node->sources[1], &layout, axis);
        sources[1] = counted.node;
        sources[2] = convert(f, fitted(f, node->sources[2]), counted.layout).node;
        if (!counted.node->count) return x;
    } else if (node->op == OP_SORT) {
        sources[1] = scalar_of(f, size_in(f, node->sources[1]));
    }
    const Live *length = node->op == OP_SCAN ? NULL : layout_counted(f, counted.layout, 1U << axis);
    return fitted_as(f, with_counted(f, &like, sources, x.layout, length), x.layout);
}

static Fitted fit_suppress(Fitter *f, const Node *node) {
    Fitted scores = compact(f, fitted(f, node->sources[0]), 1U << 2);
    const int64_t numbers = node->sources[2]->shape.dims[2];
    const Layout *layout = scores.layout,
                 boxes = {3, {layout->axes[0], layout->axes[2], spread_of_one(numbers, numbers)}};
    const Node *sources[] = {scores.node, scalar_of(f, size_in(f, node->sources[1])),
                             convert(f, fitted(f, node->sources[2]), &boxes).node, fitted(f, node->sources[3]).node,
                             fitted(f, node->sources[4]).node};
    return fitted_as(f, with_counted(f, node, sources, layout, layout_counted(f, layout, 1U << 2)), layout);
}

/* ---- Any node ---- */

static bool is_plain(const Node *node) {
    bool plain = !op_is_varying(node->op) && !shape_varies(node->shape);
    if (node->op == OP_SORT || node->op == OP_SUPPRESS) plain &= node->sources[1]->constant;
    for (int s = 0; s < node->source_count; s++) plain &= !shape_varies(node->sources[s]->shape);
    return plain;
}

static Fitted fit_plain(Fitter *f, const Node *node) {
    if (node->constant) return fixed(f, node);
    const Node **sources = NEW(f->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++) sources[s] = fitted(f, node->sources[s]).node;
    return fixed(f, node_with_sources(f->g, node, sources));
}

static Fitted fit_result(Fitter *f, const Node *node) {
    const Node *value = ((const Fitted *)recalled(f, node->sources[0]))[node->as.control.index].node;
    Layout layout = plain_layout(f, node->shape);
    return computed(f, value, &layout);
}

static Fitted fit_node(Fitter *f, const Node *node) {
    Size size;
    if (node_is_size(f->g, node, &size) && size_varies(size) && size_is_given(f->g, size))
        return fixed(f, scalar_of(f, size));
    if (is_plain(node) && (node->op != OP_SCATTER || !is_in_place(f, node))) return fit_plain(f, node);
    Layout layout = plain_layout(f, node->shape);
    switch (node->op) {
    case OP_CONST: return assemble(f, (Pieces){0}, false, node->dtype, &layout);
    case OP_STEP:
        return fixed(f, node_variable(f->g, (VariableRead){FORMULAS_VARIABLE, formula_add(f, FORMULA_STEP, 0, 0, 0)},
                                      DT_I64, SCALAR_SHAPE));
    case OP_BOUND: return fit_bound(f, node);
    case OP_CHECK: return fit_check(f, node);
    case OP_RESULT: return fit_result(f, node);
    case OP_IOTA: return fit_iota(f, node);
    case OP_RESHAPE: return fit_reshape(f, node);
    case OP_ARRANGE: return fit_arrange(f, node);
    case OP_PAD: return fit_pad(f, node);
    case OP_CONCAT: return fit_concat(f, node);
    case OP_UPDATE: return fit_update(f, node);
    case OP_GATHER: return fit_gather(f, node);
    case OP_REDUCE: return fit_reduce(f, node);
    case OP_MATMUL: return fit_matmul(f, node);
    case OP_CONV: return fit_conv(f, node);
    case OP_SCATTER:
    case OP_SCAN:
    case OP_SORT: return fit_line(f, node);
    case OP_SUPPRESS: return fit_suppress(f, node);
    default: break;
    }
    if (!op_is_elementwise(node->op))
        job_fail(f->job, SPRAT_UNSUPPORTED, "node '%s': its %s cannot have a size that varies", node->origin,
                 op_info[node->op].name);
    return fit_elementwise(f, node);
}

void fit_all(Fitter *f, const Node *const *roots, int count) {
    Graph *g = f->g;
    const char *origin = g->origin;
    NodeList nodes = graph_reach_outside(f->job, g, roots, count, &f->fitted);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (recalled(f, node)) continue; /* as a size that an earlier one needed */
        g->origin = node->origin;
        if (node->op == OP_BRANCH || node->op == OP_LOOP) {
            learn(f, &f->fitted, node, (node->op == OP_LOOP ? fit_loop : fit_branch)(f, node));
            continue;
        }
        Fitted result = fit_node(f, node);
        learn(f, &f->fitted, node, job_copy(f->job, &result, sizeof result));
        for (int axis = 0; axis < node->shape.rank; axis++) {
            Size size = node->shape.dims[axis];
            add_check(f, "a size comes to {1}, which is below {2}", size_at_most(g, 0, size), size, 0);
        }
    }
    g->origin = origin;
}
