#include "tensor/transplant.h"

#include "graph/intern.h"
#include "graph/mark.h"
#include "graph/transplant.h"

typedef struct {
    bool narrows, keeps_moves, has_moves;
} Copying;

static const Node *copy_node(void *context, Graph *g, const Node *node, Node like) {
    Copying *c = context;
    c->has_moves |= node_is_marked(node, MARK_MOVED);
    if (c->keeps_moves && node_is_marked(node, MARK_MOVED)) return node_moved(g, like.sources[0], moved_to(node));
    if (node->op == OP_MARK) return like.sources[0];
    if (node->op == OP_VIEW) return node_view(g, like.sources[0], node->shape, node->as.view);
    if (!c->narrows || node->dtype != DT_F32 || (node->op != OP_MATMUL && node->op != OP_CONV))
        return node_intern_like(g, like);
    const Node **halves = NEW(g->job, const Node *, node->source_count);
    for (int i = 0; i < node->source_count; i++)
        halves[i] = i < 2 ? node_cast(g, like.sources[i], DT_F16) : like.sources[i];
    like.sources = halves;
    like.dtype = DT_F16;
    return node_cast(g, node_intern_like(g, like), DT_F32);
}

bool transplant(Function *function, const Graph *from, bool narrows, bool keeps_moves) {
    Copying copying = {narrows, keeps_moves};
    function_transplant(function, from, copy_node, &copying);
    return copying.has_moves;
}
