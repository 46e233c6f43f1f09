#include "tensor/transplant.h"

#include "graph/intern.h"
#include "graph/transplant.h"

static const Node *copy_node(void *narrows, Graph *g, const Node *node, Node like) {
    if (node->op == OP_MARK) return like.sources[0];
    if (node->op == OP_VIEW) return node_view(g, like.sources[0], node->shape, node->as.view);
    if (!*(bool *)narrows || node->dtype != DT_F32 || (node->op != OP_MATMUL && node->op != OP_CONV))
        return node_intern_like(g, like);
    const Node **halves = NEW(g->job, const Node *, node->source_count);
    for (int i = 0; i < node->source_count; i++)
        halves[i] = i < 2 ? node_cast(g, like.sources[i], DT_F16) : like.sources[i];
    like.sources = halves;
    like.dtype = DT_F16;
    return node_cast(g, node_intern_like(g, like), DT_F32);
}

void transplant(Function *function, const Graph *from, bool narrows) {
    function_transplant(function, from, copy_node, &narrows);
}
