/* Puts each node after the nodes that it reads. ONNX asks that of files, but converters often break the rule. */
#include "onnx/model.h"

typedef enum { WAITING, OPEN, PLACED } Progress;

static void list_reads(Job *job, OnnxNode *node) {
    if (node->inputs.count) node->reads = (Names){node->inputs.items, node->inputs.count, node->inputs.count};
    for (int a = 0; a < node->attributes.count; a++) {
        const OnnxGraph *subgraph = node->attributes.items[a].graph;
        for (int i = 0; subgraph && i < subgraph->captures.count; i++)
            PUSH(job, node->reads, subgraph->captures.items[i]);
    }
}

static Table find_producers(Job *job, const OnnxGraph *graph) {
    Table producers = {0};
    for (int n = 0; n < graph->nodes.count; n++) {
        const OnnxNode *node = &graph->nodes.items[n];
        for (int i = 0; i < node->outputs.count; i++) {
            const char *name = node->outputs.items[i];
            if (!*name) continue;
            const void **slot = name_slot(job, &producers, name);
            if (*slot)
                job_fail(job, SPRAT_INVALID, "node '%s' (%s): '%s' is defined twice", node->name, node->type, name);
            *slot = node;
        }
    }
    return producers;
}

static void find_captures(Job *job, OnnxGraph *graph, const Table *producers) {
    Table seen = {0};
    for (int i = 0; i < graph->inputs.count; i++) *name_slot(job, &seen, graph->inputs.items[i].name) = graph;
    Names outputs = {0};
    for (int i = 0; i < graph->outputs.count; i++) PUSH(job, outputs, graph->outputs.items[i].name);
    for (int n = 0; n <= graph->nodes.count; n++) {
        Names reads = n < graph->nodes.count ? graph->nodes.items[n].reads : outputs;
        for (int i = 0; i < reads.count; i++) {
            const char *name = reads.items[i];
            if (!*name || name_get(producers, name) || name_get(&graph->initializers, name)) continue;
            const void **slot = name_slot(job, &seen, name);
            if (!*slot) PUSH(job, graph->captures, name);
            *slot = graph;
        }
    }
}

void onnx_order(Job *job, OnnxGraph *graph) {
    const int count = graph->nodes.count;
    OnnxNode *nodes = graph->nodes.items, *sorted = NEW(job, OnnxNode, count);
    for (int n = 0; n < count; n++) list_reads(job, &nodes[n]);
    Table producers = find_producers(job, graph);
    find_captures(job, graph, &producers);

    Progress *progress = NEW(job, Progress, count);
    int *reads_done = NEW(job, int, count), *stack = NEW(job, int, count), placed = 0;
    for (int root = 0; root < count; root++) {
        if (progress[root] == PLACED) continue;
        stack[0] = root;
        for (int depth = 1; depth > 0;) {
            int n = stack[depth - 1];
            progress[n] = OPEN;
            if (reads_done[n] == nodes[n].reads.count) {
                sorted[placed++] = nodes[n];
                progress[n] = PLACED;
                depth--;
                continue;
            }
            const OnnxNode *producer = name_get(&producers, nodes[n].reads.items[reads_done[n]++]);
            if (!producer || progress[producer - nodes] == PLACED) continue;
            if (progress[producer - nodes] == OPEN)
                job_fail(job, SPRAT_INVALID, "node '%s' (%s) depends on itself", producer->name, producer->type);
            stack[depth++] = (int)(producer - nodes);
        }
    }
    graph->nodes.items = sorted;
    graph->nodes.capacity = count;
}
