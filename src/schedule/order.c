#include "schedule/order.h"

static int variable_stored_by(const Statement *s) {
    return s->kind == STORE_VARIABLE || s->kind == STORE_IN_PLACE ? s->index : -1;
}

static void mark_reads(Graph *g, const Node *root, bool *seen, bool *is_read) {
    NodeList stack = {0};
    PUSH(g->job, stack, root);
    while (stack.count) {
        const Node *node = stack.items[--stack.count];
        if (seen[node->id] || node->constant) continue;
        seen[node->id] = true;
        NodeList variables = variables_of(g, node);
        for (int i = 0; i < variables.count; i++) is_read[variables.items[i]->as.variable.index] = true;
        for (int s = 0; s < node->source_count; s++) PUSH(g->job, stack, node->sources[s]);
    }
}

void drop_unread_variables(Script *script) {
    Graph *g = script->graph;
    if (!script->variables.count) return;
    bool *seen = NEW(g->job, bool, g->nodes.count), *is_read = NEW(g->job, bool, script->variables.count);
    bool *is_kept = NEW(g->job, bool, script->statements.count);
    for (bool more = true; more;) { /* a loop may read what it stores later */
        more = false;
        for (int i = script->statements.count - 1; i >= 0; i--) {
            const Statement *s = &script->statements.items[i];
            if (is_kept[i] || !s->node || (variable_stored_by(s) >= 0 && !is_read[s->index])) continue;
            more = is_kept[i] = true;
            mark_reads(g, s->node, seen, is_read);
        }
    }
    for (int i = 0; i < script->statements.count; i++)
        if (script->statements.items[i].node && !is_kept[i]) script->statements.items[i] = (Statement){STATEMENT_NONE};
}

/* By node id: the last statement that stores to anything which the node depends on, or -1. */
static int *last_changes(const Script *script, NodeList nodes) {
    Graph *g = script->graph;
    int *stored = NEW(g->job, int, script->variables.count), *changed = NEW(g->job, int, g->nodes.count);
    for (int i = 0; i < script->variables.count; i++) stored[i] = -1;
    for (int i = 0; i < script->statements.count; i++)
        if (variable_stored_by(&script->statements.items[i]) >= 0) stored[script->statements.items[i].index] = i;
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        NodeList variables = variables_of(g, node);
        int last = -1;
        for (int v = 0; v < variables.count; v++)
            last = (int)max64(last, stored[variables.items[v]->as.variable.index]);
        for (int s = 0; !node->constant && s < node->source_count; s++)
            last = (int)max64(last, changed[node->sources[s]->id]);
        changed[node->id] = last;
    }
    return changed;
}

typedef struct {
    bool is_needed;
    int first, last;
} Need;

static void need_at(Need *need, int statement) {
    if (!need->is_needed) *need = (Need){true, statement, statement};
    need->first = (int)min64(need->first, statement);
    need->last = (int)max64(need->last, statement);
}

Order order_nodes(const Script *script, NodeList nodes) {
    Graph *g = script->graph;
    const Statement *statements = script->statements.items;
    Order order = {NEW(g->job, int, script->statements.count), NEW(g->job, int, g->nodes.count)};
    int *closing = NEW(g->job, int, script->statements.count);
    Need *needs = NEW(g->job, Need, g->nodes.count);
    for (int i = 0, open = -1, outputs_from = 0; i < script->statements.count; i++) {
        if (statements[i].kind == CLOSE) {
            closing[open] = i;
            open = order.enclosing[open];
        }
        order.enclosing[i] = open;
        if (statement_opens(&statements[i])) open = i;

        /* Neighbouring outputs are wanted together, so their nodes keep the model's order. */
        if (i == 0 || statements[i].kind != STORE_OUTPUT || statements[i - 1].kind != STORE_OUTPUT) outputs_from = i;
        if (statements[i].node) need_at(&needs[statements[i].node->id], outputs_from);
    }
    const int *changed = last_changes(script, nodes);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Node *node = nodes.items[i];
        int at = needs[node->id].first;
        while (order.enclosing[at] >= 0 && closing[order.enclosing[at]] < needs[node->id].last)
            at = order.enclosing[at];
        for (int open = order.enclosing[at]; open > changed[node->id]; open = order.enclosing[open])
            if (statements[open].kind == OPEN_WHILE || statements[open].kind == OPEN_REPEAT) at = open;
        order.before[node->id] = at;
        for (int s = 0; !node->constant && s < node->source_count; s++) need_at(&needs[node->sources[s]->id], at);
    }
    return order;
}
