#include "graph/live.h"

#include "graph/intern.h"
#include "graph/script.h"
#include <string.h>

static int64_t span_of(Digit digit) { return digit.stride * digit.extent; }

const Live *live_with(Graph *g, const Live *live, Digit digit) {
    Live more = live ? *live : (Live){0};
    int at = 0;
    while (at < more.count && more.digits[at].stride % span_of(digit) == 0) at++;
    for (int i = 0; i < more.count; i++)
        if (!memcmp(&more.digits[i], &digit, sizeof digit)) return live;
    if (more.count == MAX_RANK || (at < more.count && digit.stride % span_of(more.digits[at]))) return live;
    memmove(&more.digits[at + 1], &more.digits[at], (size_t)(more.count++ - at) * sizeof digit);
    more.digits[at] = digit;
    const void **slot = table_slot(g->job, &g->lives, more.digits, (size_t)more.count * sizeof digit);
    more.id = (int)g->lives.count;
    if (!*slot) *slot = job_copy(g->job, &more, sizeof more);
    return *slot;
}

const Live *live_moved(Graph *g, const Live *into, const Live *from, int64_t stride, int64_t extent, int64_t to) {
    for (int i = 0; from && i < from->count; i++) {
        Digit digit = from->digits[i];
        if (digit.stride % stride || stride * extent % span_of(digit)) continue;
        digit.stride = digit.stride / stride * to;
        into = live_with(g, into, digit);
    }
    return into;
}

/* Whether the view's axes only ever add to the part of an index that is below `span`, with no carry out of it. */
static bool never_carries(Shape shape, const View *view, int64_t span) {
    int64_t most = view->offset % span;
    for (int i = 0; i < shape.rank; i++) {
        int64_t stride = view->strides[i];
        if (stride % span == 0) continue;
        if (stride < 0) return false;
        most += span % stride ? stride * (shape.dims[i] - 1) : min64(stride * (shape.dims[i] - 1), span - stride);
    }
    return most < span;
}

const Live *live_through(Graph *g, const Live *live, Shape shape, const View *view) {
    const Live *result = NULL;
    View plain = view_identity(shape);
    for (int d = 0; live && d < live->count; d++) {
        Digit digit = live->digits[d];
        for (int i = 0; i < shape.rank && never_carries(shape, view, span_of(digit)); i++) {
            int64_t stride = view->strides[i];
            if (stride <= 0 || stride >= span_of(digit)) continue;
            if (digit.stride % stride == 0 && stride * shape.dims[i] % span_of(digit) == 0)
                result =
                    live_with(g, result, (Digit){digit.stride / stride * plain.strides[i], digit.extent, digit.size});
            else if (stride % digit.stride == 0 && stride * (shape.dims[i] - 1) < span_of(digit))
                result = live_with(g, result, (Digit){plain.strides[i], shape.dims[i], digit.size});
        }
    }
    return result;
}

const Live *live_of(Graph *g, const Node *node) {
    if (node->op != OP_VIEW || !g->lives.count) return node->live;
    const Live *source = live_of(g, node->sources[0]);
    return view_is_reshape(node) ? source : live_through(g, source, node->shape, &node->as.view);
}

static const Live *of_elementwise(Graph *g, const Node *node) {
    const Live *live = NULL;
    for (int s = 0; s < (node->op == OP_SELECT ? 1 : node->source_count); s++)
        live = live_moved(g, live, live_of(g, node->sources[s]), 1, node->sources[s]->count, 1);
    if (node->op != OP_SELECT) return live;
    const Live *yes = live_of(g, node->sources[1]);
    return yes == live_of(g, node->sources[2]) ? live_moved(g, live, yes, 1, node->sources[1]->count, 1) : live;
}

/* Adds the digits of a source's axes, for those in the mask that the node has at the same size. */
static const Live *on_axes(Graph *g, const Live *live, const Node *node, const Node *source, uint32_t axes) {
    View from = view_identity(source->shape), to = view_identity(node->shape);
    for (int i = 0; i < node->shape.rank; i++)
        if (axes >> i & 1 && node->shape.dims[i] == source->shape.dims[i])
            live = live_moved(g, live, live_of(g, source), from.strides[i], source->shape.dims[i], to.strides[i]);
    return live;
}

const Live *live_from_sources(Graph *g, const Node *node) {
    const Node *const *sources = node->sources;
    if (shape_varies(node->shape) || shape_count(node->shape) <= 0) return NULL;
    if (op_is_elementwise(node->op)) return of_elementwise(g, node);
    switch (node->op) {
    case OP_PAD:
    case OP_CONCAT:
    case OP_REDUCE: return on_axes(g, NULL, node, sources[0], ~0U);
    case OP_GATHER: return on_axes(g, live_of(g, sources[1]), node, sources[0], ~(1U << node->as.axis));
    case OP_MATMUL: return on_axes(g, on_axes(g, NULL, node, sources[0], 3), node, sources[1], 5);
    case OP_CONV: return on_axes(g, NULL, node, sources[0], 1);
    default: return NULL;
    }
}

const Live *live_before(Graph *g, const Live *live, const Node *view) {
    if (!live || view_is_reshape(view)) return live;
    Shape shape = {0};
    View inverse = {0};
    View plain = view_identity(view->shape);
    for (int64_t left = view->count; left > 1; left /= shape.dims[shape.rank++]) {
        int axis = 0;
        while (view->as.view.strides[axis] * view->shape.dims[axis] != left) axis++;
        shape.dims[shape.rank] = view->shape.dims[axis];
        inverse.strides[shape.rank] = plain.strides[axis];
    }
    return live_through(g, live, shape, &inverse);
}

const Node *node_with_live(Graph *g, const Node *node, const Live *live) {
    bool has_own_memory =
        node->op == OP_INPUT || node->op == OP_CUSTOM || node->op == OP_ASSEMBLE || node_is_in_place(node);
    if (!live || node->live == live || node->constant || has_own_memory) return node;
    if (node->op == OP_VIEW)
        return view_is_dense(node) ? node_view(g, node_with_live(g, node->sources[0], live_before(g, live, node)),
                                               node->shape, node->as.view)
                                   : node;
    Node like = *node;
    like.live = live;
    return node_intern_like(g, like);
}
