#include "schedule/rewrite.h"

/* Elements [first, end) of a flattened node, and a node that holds just those. */
typedef struct {
    int64_t first, end;
    const Node *kept;
} Demand;

static bool is_constant(Graph *g, const Node *node) {
    (void)g;
    return node->constant;
}

NodeList live_nodes(Graph *g, const Node *const *roots, int count) { return graph_reach(g, roots, count, is_constant); }

static void demand(Demand *d, int64_t first, int64_t end) {
    d->first = d->end ? min64(d->first, first) : first;
    d->end = max64(d->end, end);
}

/* The outermost axis that is longer than 1, if the node's work splits along it; else -1. */
static int row_axis(const Node *node) {
    int axis = 0;
    while (axis < node->shape.rank && node->shape.dims[axis] == 1) axis++;
    if (axis == node->shape.rank || node->constant || node->live || node->counted) return -1;
    if (node->op == OP_MATMUL) return axis == 1 ? axis : -1;
    if (node->op == OP_REDUCE) return node->as.axes & ((1 << axis) - 1) ? -1 : axis;
    return node->op == OP_VIEW || op_is_elementwise(node->op) ? axis : -1;
}

/* The part of a source that a node's demanded rows read. */
typedef struct {
    Shape shape;
    View view;
} Part;

static Part part_read(const Node *node, int source, const Demand *d) {
    const Node *x = node->sources[source];
    Part part = node->op == OP_VIEW ? (Part){node->shape, node->as.view} : (Part){x->shape, view_identity(x->shape)};
    int axis = row_axis(node);
    if (axis < 0 || (node->op == OP_MATMUL && source == 1)) return part;
    int64_t row = node->count / node->shape.dims[axis];
    part.view.offset += d->first / row * part.view.strides[axis];
    part.shape.dims[axis] = (d->end - d->first) / row;
    return part;
}

static void pass_demand_on(const Node *node, Demand *demands) {
    Demand *d = &demands[node->id];
    int axis = row_axis(node);
    int64_t row = max64(axis < 0 ? node->count : node->count / node->shape.dims[axis], 1);
    *d = (Demand){.first = d->first / row * row, .end = round_up(d->end, row)};
    for (int s = 0; !node->constant && s < node->source_count; s++) {
        Part part = part_read(node, s, d);
        int64_t low = part.view.offset, high = low;
        for (int i = 0; i < part.shape.rank; i++)
            *(part.view.strides[i] < 0 ? &low : &high) += part.view.strides[i] * (part.shape.dims[i] - 1);
        demand(&demands[node->sources[s]->id], low, high + 1);
    }
}

static const Node *keep_demanded(Graph *g, const Node *node, const Demand *demands) {
    if (node->constant || node->op == OP_INPUT) return node;
    const Node **sources = NEW(g->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++) {
        const Demand *source = &demands[node->sources[s]->id];
        Part part = part_read(node, s, &demands[node->id]);
        part.view.offset -= source->first;
        sources[s] = node_view(g, source->kept, part.shape, part.view);
    }
    if (node->op == OP_VIEW) return sources[0];
    if (row_axis(node) < 0) return node_with_sources(g, node, sources);
    if (node->op == OP_MATMUL) return node_matmul(g, sources[0], sources[1]);
    if (node->op == OP_REDUCE) return node_reduce(g, (Op)node->as.combine, sources[0], (uint32_t)node->as.axes);
    return node_with_sources(g, node, sources);
}

void trim_unread_rows(Graph *g, const Node **roots, int count) {
    NodeList nodes = live_nodes(g, roots, count);
    Demand *demands = NEW(g->job, Demand, g->nodes.count);
    for (int i = 0; i < count; i++) demand(&demands[roots[i]->id], 0, roots[i]->count);
    for (int i = nodes.count - 1; i >= 0; i--) pass_demand_on(nodes.items[i], demands);
    for (int i = 0; i < nodes.count; i++) {
        g->origin = nodes.items[i]->origin;
        demands[nodes.items[i]->id].kept = keep_demanded(g, nodes.items[i], demands);
    }
    for (int i = 0; i < count; i++) roots[i] = demands[roots[i]->id].kept;
}
