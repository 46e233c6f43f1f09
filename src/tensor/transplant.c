#include "tensor/transplant.h"

static const Node *copy_node(Graph *g, const Node *node, const Node **sources, bool narrows) {
    if (node->op == OP_CONST) return node_const(g, node->dtype, node->shape, node->as.data);
    if (!narrows || node->dtype != DT_F32 || (node->op != OP_MATMUL && node->op != OP_CONV))
        return node_with_sources(g, node, sources);
    const Node *a = node_cast(g, sources[0], DT_F16), *b = node_cast(g, sources[1], DT_F16);
    return node_cast(g, node->op == OP_CONV ? node_conv(g, a, b, node->as.window) : node_matmul(g, a, b), DT_F32);
}

void transplant(Graph *g, FunctionPort *outputs, int count, const Node *const *inputs, bool narrows) {
    NodeList roots = {0};
    for (int i = 0; i < count; i++) {
        PUSH(g->job, roots, outputs[i].node);
        if (outputs[i].true_shape) PUSH(g->job, roots, outputs[i].true_shape);
    }
    NodeList nodes = graph_reach(g, roots.items, roots.count, NULL);
    const Node **copies = NEW(g->job, const Node *, nodes.count ? nodes.items[nodes.count - 1]->id + 1 : 0);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i], **sources = NEW(g->job, const Node *, node->source_count);
        for (int s = 0; s < node->source_count; s++) sources[s] = copies[node->sources[s]->id];
        g->origin = node->origin;
        copies[node->id] = node->op == OP_INPUT ? inputs[node->as.input] : copy_node(g, node, sources, narrows);
    }
    for (int i = 0; i < count; i++) {
        outputs[i].node = copies[outputs[i].node->id];
        if (outputs[i].true_shape) outputs[i].true_shape = copies[outputs[i].true_shape->id];
    }
}
