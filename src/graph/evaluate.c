#include "graph/evaluate.h"

#include "base/pages.h"
#include "graph/reference.h"
#include <inttypes.h>
#include <string.h>

typedef struct {
    const void *data;
    void *owned;
    int readers;   /* still to come */
    int rehearsed; /* how many of them `rehearse` has passed */
} Slot;

typedef struct {
    Job *job;
    const Graph *graph;
    Table slots;
    int64_t constant_bytes; /* held at this point of the rehearsal */
} Evaluation;

static size_t size_of(const Node *node) { return (size_t)(node->count * dtype_size(node->dtype)); }

static const void *known_values(const Graph *g, const Node *node) {
    return node->op == OP_CONST ? node->as.data : table_get(&g->folded, &node->id, sizeof node->id);
}

static bool is_known(Graph *g, const Node *node) { return known_values(g, node) != NULL; }

static Slot *slot_of(Evaluation *e, const Node *node) {
    const void **slot = table_slot(e->job, &e->slots, &node->id, sizeof node->id);
    if (!*slot) *slot = NEW(e->job, Slot, 1);
    return (Slot *)*slot;
}

static void finish_reading(Evaluation *e, const Node *node) {
    Slot *slot = slot_of(e, node);
    if (--slot->readers == 0) job_return(e->job, slot->owned);
}

static void check_limits(Evaluation *e, const Node *node) {
    const GraphLimits *limits = &e->graph->limits;
    if ((int64_t)size_of(node) > limits->tensor_bytes)
        job_fail(e->job, SPRAT_LIMIT, "a tensor of shape %s is past the limit of %" PRId64 " bytes (max_tensor_bytes)",
                 shape_text(node->shape).text, limits->tensor_bytes);
    if (node->constant && (e->constant_bytes += (int64_t)size_of(node)) > limits->constant_bytes)
        job_fail(e->job, SPRAT_LIMIT,
                 "folding a constant of shape %s is past the limit of %" PRId64 " bytes (max_constant_bytes)",
                 shape_text(node->shape).text, limits->constant_bytes);
}

/* Goes through the work without doing it, so that passing a limit costs neither time nor memory. */
static void rehearse(Evaluation *e, NodeList nodes) {
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (node->op == OP_INPUT || known_values(e->graph, node)) continue;
        check_limits(e, node);
        for (int s = 0; s < node->source_count; s++) {
            const Node *source = node->sources[s];
            Slot *slot = slot_of(e, source);
            if (++slot->rehearsed == slot->readers && source->constant && !known_values(e->graph, source))
                e->constant_bytes -= (int64_t)size_of(source);
        }
    }
}

static void compute(Evaluation *e, const Node *node, Slot *slot) {
    const void **sources = NEW(e->job, const void *, node->source_count);
    for (int s = 0; s < node->source_count; s++) sources[s] = slot_of(e, node->sources[s])->data;
    slot->data = slot->owned = job_borrow(e->job, size_of(node));
    reference_compute(e->job, node, sources, slot->owned);
    if (e->graph->amend && !node->constant) e->graph->amend(e->graph->amend_context, node, slot->owned);
    for (int s = 0; s < node->source_count; s++) finish_reading(e, node->sources[s]);
}

void graph_evaluate(Job *job, const Graph *g, const Node *const *roots, int count, const void *const *inputs,
                    void *const *results) {
    Graph reader = *g;
    reader.job = job;
    NodeList nodes = graph_reach(&reader, roots, count, is_known);
    Evaluation e = {.job = job, .graph = g};
    for (int i = 0; i < count; i++) slot_of(&e, roots[i])->readers++;
    for (int i = 0; i < nodes.count; i++)
        for (int s = 0; !known_values(g, nodes.items[i]) && s < nodes.items[i]->source_count; s++)
            slot_of(&e, nodes.items[i]->sources[s])->readers++;
    rehearse(&e, nodes);

    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        Slot *slot = slot_of(&e, node);
        if (node->op == OP_INPUT) {
            slot->data = inputs ? inputs[node->as.input] : NULL;
            if (!slot->data && node->count)
                job_fail(job, SPRAT_UNPINNED, "input %" PRId64 " has no value", node->as.input);
        } else if (!(slot->data = known_values(g, node))) {
            compute(&e, node, slot);
        }
    }
    for (int i = 0; i < count; i++) {
        const void *data = slot_of(&e, roots[i])->data;
        if (data && roots[i]->count) memcpy(results[i], data, size_of(roots[i]));
        finish_reading(&e, roots[i]);
    }
}

static void release_files(Graph *g, size_t folded) {
    enum { BYTES_BETWEEN_RELEASES = 16 << 20 };
    if ((g->newly_folded += folded) < BYTES_BETWEEN_RELEASES) return;
    g->newly_folded = 0;
    for (int i = 0; i < g->files.count; i++) pages_discard(g->files.items[i].data, g->files.items[i].size);
}

const void *node_values(Graph *g, const Node *node) {
    const void *known = known_values(g, node);
    if (known) return known;
    check_limits(&(Evaluation){.job = g->job, .graph = g}, node);
    void *values = job_alloc(g->job, size_of(node), 1);
    graph_evaluate(g->job, g, &node, 1, NULL, &values);
    release_files(g, size_of(node));
    return *table_slot(g->job, &g->folded, &node->id, sizeof node->id) = values;
}
