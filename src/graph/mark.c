#include "graph/mark.h"

#include "graph/intern.h"
#include <string.h>

static const Node *mark_always(Graph *g, const Node *value, Mark mark, const Node *const *operands, int count) {
    const Node **sources = NEW(g->job, const Node *, 1 + count);
    sources[0] = value;
    for (int i = 0; i < count; i++) sources[1 + i] = operands[i];
    Attributes as = no_attributes;
    as.mark = mark;
    return node_intern(g, OP_MARK, value->dtype, value->shape, &as, sources, 1 + count);
}

const Node *node_marked(Graph *g, const Node *value, Mark mark, const Node *const *operands, int count) {
    bool may_vary = false;
    for (int i = 0; i < count; i++) may_vary |= !operands[i]->constant;
    bool matters = g->variable_count && may_vary && dtype_is_float(value->dtype);
    return matters ? mark_always(g, value, mark, operands, count) : value;
}

const Node *node_like(Graph *g, const Node *value, const Node *stand_in) {
    if (stand_in->constant) return g->variable_count ? node_detach(g, value) : value;
    return node_marked(g, value, (Mark){MARK_LIKE}, &stand_in, 1);
}

const Node *node_detach(Graph *g, const Node *x) {
    if (x->constant || !dtype_is_float(x->dtype) || node_is_marked(x, MARK_DETACHED)) return x;
    return mark_always(g, x, (Mark){MARK_DETACHED}, NULL, 0);
}

const Node *node_watched(Graph *g, const Node *x) {
    return mark_always(g, x, (Mark){MARK_VARIABLE, g->variable_count++}, &x, 1);
}

const Node *node_moved(Graph *g, const Node *x, const char *device) {
    if (x->constant) return x;
    const void **name = table_slot(g->job, &g->small_data, device, strlen(device) + 1);
    if (!*name) *name = job_format(g->job, "%s", device);
    return mark_always(g, x, (Mark){MARK_MOVED, (intptr_t)*name}, &x, 1);
}

const char *node_device(Graph *g, const Node *x) {
    NodeList before = graph_reach(g, &x, 1, NULL);
    for (int i = before.count - 1; i >= 0; i--)
        if (node_is_marked(before.items[i], MARK_MOVED)) return moved_to(before.items[i]);
    return "";
}
