#include "schedule/rewrite.h"

#include "graph/verify.h"
#include "schedule/bytes.h"
#include "schedule/order.h"

NodeList rewrite_script(Script *script, AttentionFilter *takes_attention, Adapter *adapt, const void *target) {
    Graph *g = script->graph;
    Statement *statements = script->statements.items =
        job_copy(g->job, script->statements.items, (size_t)script->statements.count * sizeof(Statement));
    drop_unread_variables(script);
    NodeList roots = {0};
    for (int i = 0; i < script->statements.count; i++)
        if (statements[i].node) PUSH(g->job, roots, statements[i].node);
    const Node *const *given = job_copy(g->job, roots.items, (size_t)roots.count * sizeof(const Node *));
    graph_verify(g, roots.items, roots.count, true, "fitting");
    trim_unread_rows(g, roots.items, roots.count);
    graph_verify_rewrite(g, given, roots.items, roots.count, "trimming");
    if (takes_attention) find_attention(g, roots.items, roots.count, takes_attention, target);
    graph_verify_rewrite(g, given, roots.items, roots.count, "finding attention");
    adapt_nodes(g, roots.items, roots.count, quantise_early, NULL);
    graph_verify_rewrite(g, given, roots.items, roots.count, "quantising early");
    choose_layouts(g, roots.items, roots.count);
    graph_verify_rewrite(g, given, roots.items, roots.count, "layout");
    if (takes_attention) find_attention(g, roots.items, roots.count, takes_attention, target);
    graph_verify_rewrite(g, given, roots.items, roots.count, "finding attention whose transposes have cancelled");
    NodeList nodes =
        adapt ? adapt_nodes(g, roots.items, roots.count, adapt, target) : live_nodes(g, roots.items, roots.count);
    graph_verify_rewrite(g, given, roots.items, roots.count, "adapting to the target");
    for (int i = 0, next = 0; i < script->statements.count; i++)
        if (statements[i].node) statements[i].node = roots.items[next++];
    return nodes;
}
