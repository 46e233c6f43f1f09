#include "graph/transplant.h"

#include "graph/size.h"

static const Node *copy_node(Graph *g, const Node *node, const Node *const *copies, Copier *copy, void *context) {
    if (node->op == OP_CONST && node->count) return node_const(g, node->dtype, node->shape, node->as.data);
    const Node **sources = NEW(g->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++) sources[s] = copies[node->sources[s]->id];
    Node like = *node;
    like.sources = sources;
    for (Size *size = like.shape.dims; size < like.shape.dims + like.shape.rank; size++)
        if (size_varies(*size)) *size = size_with_id(copies[size_id(*size)]->id);
    return copy(context, g, node, like);
}

void function_transplant(Function *function, const Graph *from, Copier *copy, void *context) {
    Graph *g = function->graph, reader = *from;
    LIST(const Node **) places = {0};
    for (int i = 0; i < function->inputs.count; i++) PUSH(g->job, places, &function->inputs.items[i].node);
    for (FunctionPort *port = function->outputs.items; port && port < function->outputs.items + function->outputs.count;
         port++) {
        PUSH(g->job, places, &port->node);
    }
    for (int i = 0; i < function->cuts.count; i++) PUSH(g->job, places, &function->cuts.items[i].node);
    NodeList nodes = {0};
    for (int i = 0; i < places.count; i++) PUSH(g->job, nodes, *places.items[i]);
    reader.job = g->job;
    nodes = graph_reach(&reader, nodes.items, nodes.count, NULL);
    const Node **copies = NEW(g->job, const Node *, from->nodes.count);
    for (int i = 0; i < nodes.count; i++) {
        g->origin = nodes.items[i]->origin;
        copies[nodes.items[i]->id] = copy_node(g, nodes.items[i], copies, copy, context);
        size_copy(g, from, nodes.items[i], copies);
    }
    for (int i = 0; i < places.count; i++) *places.items[i] = copies[(*places.items[i])->id];
}
