#include "schedule/rewrite.h"

#include "graph/intern.h"
#include "graph/live.h"
#include <math.h>
#include <stdlib.h>

static bool steps_along(const Node *view, int axis) { return view->as.view.strides[axis] != 0; }

/* A view of a view, such as an image with its pixels repeated, says nothing of the order in memory, and counts as 0. */
static int64_t distinct_elements(const Node *node) {
    if (node->op == OP_VIEW && node->sources[0]->op == OP_VIEW) return 0;
    int64_t count = node->count;
    for (int i = 0; node->op == OP_VIEW && i < node->shape.rank; i++)
        if (!steps_along(node, i)) count /= node->shape.dims[i];
    return count;
}

static int age_of(const Node *node) { return node->op == OP_VIEW ? node->sources[0]->id : node->id; }

/* The largest operand, and of those the one computed last, since this node is likely to share its kernel. */
static const Node *leading_operand(const Node *node, const Node *const *sources) {
    const Node *lead = NULL;
    for (int s = 0; s < (node->op == OP_GATHER ? 1 : node->source_count); s++) {
        if (sources[s]->constant) continue;
        int64_t larger = lead ? distinct_elements(sources[s]) - distinct_elements(lead) : 1;
        if (larger > 0 || (larger == 0 && age_of(sources[s]) > age_of(lead))) lead = sources[s];
    }
    return lead;
}

/* Sorts a view's axes from the longest stride to the shortest. Returns whether any moved. */
static bool memory_order(const Node *view, int *order) {
    bool moved = false;
    for (int i = 0; i < view->shape.rank; i++) {
        order[i] = i;
        for (int at = i, j = i - 1; steps_along(view, i) && j >= 0; j--) {
            if (!steps_along(view, order[j])) continue;
            if (llabs(view->as.view.strides[order[j]]) >= llabs(view->as.view.strides[i])) break;
            order[at] = order[j];
            order[at = j] = i;
            moved = true;
        }
    }
    return moved;
}

/* A part that does not lie in order, if most of a concatenation is like that; else NULL. */
static const Node *turned_majority(const Node *concat, const Node *const *parts) {
    const Node *last = NULL;
    int64_t count = 0;
    int order[MAX_RANK];
    for (int s = 0; s < concat->source_count; s++)
        if (!parts[s]->constant && parts[s]->op == OP_VIEW && distinct_elements(parts[s]) == parts[s]->count &&
            memory_order(parts[s], order))
            count += (last = parts[s])->count;
    return 2 * count > concat->count ? last : NULL;
}

static const Node *reduce_in_order(Graph *g, const Node *reduce, const Node *x, const int *order) {
    View from = view_identity(reduce->sources[0]->shape), to = view_identity(x->shape);
    uint32_t axes = 0;
    const Live *counted = NULL;
    for (int i = 0; i < x->shape.rank; i++) {
        axes |= (uint32_t)(reduce->as.axes >> order[i] & 1) << i;
        counted = live_moved(g, counted, reduce->counted, from.strides[order[i]], x->shape.dims[i], to.strides[i]);
    }
    Node result = *node_reduce(g, (Op)reduce->as.combine, x, axes);
    result.counted = counted;
    return node_intern_like(g, result);
}

static const Node *redo_in_order(Graph *g, const Node *node, const Node **sources, const int *order) {
    int rank = node->shape.rank, inverse[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) inverse[order[i]] = i;
    for (int s = 0; s < node->source_count; s++) sources[s] = node_permute(g, sources[s], order);
    const Node *result;
    if (node->op == OP_PAD) {
        int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
        for (int i = 0; i < rank; i++) {
            before[i] = node->as.pad.before[order[i]];
            after[i] = node->shape.dims[order[i]] - sources[0]->shape.dims[i] - before[i];
        }
        result = node_pad(g, sources[0], before, after, node->as.pad.fill);
    } else if (node->op == OP_REDUCE) {
        result = reduce_in_order(g, node, sources[0], order);
    } else if (node->op == OP_CONCAT) {
        result = node_concat(g, sources, node->source_count, inverse[node->as.axis]);
    } else if (node->op == OP_GATHER) {
        result = node_gather(g, sources[0], sources[1], inverse[node->as.axis]);
    } else {
        Node anywhere = *node;
        anywhere.live = NULL; /* which speaks of the old order */
        result = node_with_sources(g, &anywhere, sources);
    }
    return node_permute(g, result, inverse);
}

static bool pads_only_the_image(const Node *pad) {
    const int64_t *inner = pad->sources[0]->shape.dims, *outer = pad->shape.dims;
    return pad->as.pad.fill.u == 0 && inner[0] == outer[0] && inner[3] == outer[3] &&
           max64(outer[1], outer[2]) < 1 << 22;
}

/* Takes zero padding into the window, and turns a window of one pixel, or of the whole image, into a matmul. */
static const Node *simplest_conv(Graph *g, const Node *conv, const Node *x, const Node *weights) {
    Window window = conv->as.window;
    if (x->op == OP_PAD && pads_only_the_image(x) && !window.ends[0] && !window.ends[1]) {
        for (int i = 0; i < 2; i++) {
            int64_t before = x->as.pad.before[i + 1];
            window.pad_before[i] += before;
            window.pad_after[i] += x->shape.dims[i + 1] - x->sources[0]->shape.dims[i + 1] - before;
        }
        x = x->sources[0];
    }
    const int64_t *w = weights->shape.dims;
    bool padded = window.pad_before[0] || window.pad_before[1] || window.pad_after[0] || window.pad_after[1];
    bool pointwise = w[1] * w[2] == 1 && window.stride[0] * window.stride[1] == 1;
    bool whole = w[1] == x->shape.dims[1] && w[2] == x->shape.dims[2];
    if (w[0] > 1 || padded || !(pointwise || whole)) return node_conv(g, x, weights, window);
    int64_t depth = weights->count / w[4];
    const Node *rows = node_reshape(g, x, SHAPE(x->count / depth, depth));
    return node_reshape(g, node_matmul(g, rows, node_reshape(g, weights, SHAPE(depth, w[4]))), conv->shape);
}

/* Takes a constant factor off an operand that is otherwise read straight from memory. */
static const Node *without_scale(Graph *g, const Node *operand, double *scale) {
    const Node *product = operand->op == OP_VIEW ? operand->sources[0] : operand;
    Scalar factor;
    if (product->op != OP_MUL || product->constant || product->sources[0]->op != OP_VIEW ||
        view_is_dense(product->sources[0]) || !node_is_uniform(product->sources[1], &factor) ||
        !(fabs(factor.f) > 0x1p-6 && fabs(factor.f) < 0x1p6))
        return operand;
    *scale *= factor.f;
    return operand == product ? product->sources[0] : node_with_sources(g, operand, product->sources);
}

/* Exporters scale attention's queries and keys, which are slices. Scaling the product instead saves copying them. */
static const Node *simplest_matmul(Graph *g, const Node *a, const Node *b) {
    double scale = 1;
    if (dtype_is_float(a->dtype)) {
        a = without_scale(g, a, &scale);
        b = without_scale(g, b, &scale);
    }
    const Node *product = node_matmul(g, a, b);
    if (scale == 1) return product;
    const Node *wide = node_cast(g, product, dtype_widened(a->dtype));
    return node_cast(g, node_binary(g, OP_MUL, wide, node_float(g, wide->dtype, scale)), a->dtype);
}

/* Cuts a view's axes where they cross from one of its source's into the next. NULL if that takes too many. */
static const Node *cut_at_source_axes(Graph *g, const Node *x) {
    View places = view_identity(x->sources[0]->shape), view = {x->as.view.offset};
    Shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t extent = x->shape.dims[i], stride = x->as.view.strides[i];
        for (int j = 0; j <= x->sources[0]->shape.rank; j++) {
            bool is_rest = j == x->sources[0]->shape.rank;
            int64_t steps = is_rest                                         ? 1
                            : stride > 0 && places.strides[j] % stride == 0 ? places.strides[j] / stride
                                                                            : 0;
            if (!is_rest && steps <= 1) continue;
            if (extent % steps || (extent == steps && !(is_rest && i == x->shape.rank - 1))) continue;
            if (shape.rank == MAX_RANK) return NULL;
            view.strides[shape.rank] = stride * steps;
            shape.dims[shape.rank++] = extent / steps;
            extent = steps;
        }
    }
    return node_view(g, x->sources[0], shape, view);
}

const Node *as_one_view(Graph *g, const Node *x) {
    while (x->op == OP_VIEW && x->sources[0]->op == OP_VIEW) {
        const Node *cut = cut_at_source_axes(g, x);
        if (!cut || (cut->op == OP_VIEW && cut->sources[0] == x->sources[0])) break;
        x = cut;
    }
    return x;
}

static const Node *lay_out(Graph *g, const Node *node, const Node **sources) {
    Op op = node->op;
    if (op == OP_MATMUL && !node->counted) return simplest_matmul(g, sources[0], sources[1]);
    if (op == OP_CONV) return simplest_conv(g, node, sources[0], sources[1]);
    for (int s = ATTEND_QUERIES; op == OP_ATTEND && s < ATTEND_SOURCES; s++) sources[s] = as_one_view(g, sources[s]);
    bool takes_any_order =
        op_is_elementwise(op) || op == OP_PAD || op == OP_REDUCE || op == OP_CONCAT || op == OP_GATHER;
    const Node *lead = takes_any_order ? leading_operand(node, sources) : NULL;
    int order[MAX_RANK] = {0};
    if (lead && lead->op == OP_VIEW && memory_order(lead, order)) return redo_in_order(g, node, sources, order);
    lead = op == OP_CONCAT ? turned_majority(node, sources) : NULL;
    if (lead && memory_order(lead, order)) return redo_in_order(g, node, sources, order);
    return node_with_sources(g, node, sources);
}

static void list_with_sources(Graph *g, const Node *node, bool *is_waiting, NodeList *listed) {
    if (!is_waiting[node->id]) return;
    is_waiting[node->id] = false;
    for (int s = 0; !node->constant && s < node->source_count; s++)
        list_with_sources(g, node->sources[s], is_waiting, listed);
    PUSH(g->job, *listed, node);
}

/* By their ids new nodes would come last, and keep their operands in memory until then. */
static NodeList in_order_of(Graph *g, NodeList originals, const Node *const *images, NodeList live) {
    bool *is_waiting = NEW(g->job, bool, g->nodes.count);
    for (int i = 0; i < live.count; i++) is_waiting[live.items[i]->id] = true;
    NodeList listed = {0};
    for (int i = 0; i < originals.count; i++) list_with_sources(g, images[originals.items[i]->id], is_waiting, &listed);
    return listed;
}

NodeList adapt_nodes(Graph *g, const Node **roots, int count, Adapter *adapt, const void *target) {
    NodeList nodes = live_nodes(g, roots, count);
    const Node **images = NEW(g->job, const Node *, g->nodes.count);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = images[nodes.items[i]->id] = nodes.items[i];
        if (node->constant || node->op == OP_INPUT) continue;
        const Node **sources = NEW(g->job, const Node *, node->source_count);
        for (int s = 0; s < node->source_count; s++) sources[s] = images[node->sources[s]->id];
        g->origin = node->origin;
        const Node *image = adapt ? node_with_sources(g, node, sources) : lay_out(g, node, sources);
        images[node->id] = node_with_live(g, adapt && !node->counted ? adapt(g, image, target) : image, node->live);
    }
    for (int i = 0; i < count; i++) roots[i] = images[roots[i]->id];
    return in_order_of(g, nodes, images, live_nodes(g, roots, count));
}

void choose_layouts(Graph *g, const Node **roots, int count) { adapt_nodes(g, roots, count, NULL, NULL); }
