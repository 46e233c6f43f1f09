#include "compile/ties.h"

#include "compile/compare.h"
#include "runtime/tensor.h"
#include <math.h>
#include <string.h>

enum { NOISE_OVER_ERROR = 16 };

static bool jumps(const Node *node) {
    switch (node->op) {
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_REM:
    case OP_BITCAST:
    case OP_SORT:
    case OP_SUPPRESS: return true;
    case OP_CAST: return !dtype_is_float(node->dtype);
    default: return op_is_comparison(node->op);
    }
}

/* Such a node's values must follow from its sources', or x == max(x) would no longer hold under noise. */
static bool is_exact(const Node *node) {
    switch (node->op) {
    case OP_INPUT:
    case OP_VIEW:
    case OP_PAD:
    case OP_CONCAT:
    case OP_GATHER:
    case OP_SELECT:
    case OP_NEG:
    case OP_ABS:
    case OP_MIN:
    case OP_MAX: return true;
    case OP_REDUCE:
    case OP_SCAN:
    case OP_SCATTER: return node->as.combine != OP_ADD && node->as.combine != OP_MUL;
    case OP_CAST: return node->dtype == DT_F64 && node->sources[0]->dtype == DT_F32; /* a half may be carried wider */
    default: return jumps(node);
    }
}

Ties ties_find(Job *job, const Function *function) {
    Graph reader = *function->graph;
    reader.job = job;
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(job, roots, function->outputs.items[i].node);
    NodeList nodes = graph_reach(&reader, roots.items, roots.count, NULL);
    Ties ties = {.node_count = reader.nodes.count, .by_id = NEW(job, Decider *, reader.nodes.count)};
    bool *decides = NEW(job, bool, ties.node_count);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Node *node = nodes.items[i];
        if (!jumps(node) && !(decides[node->id] && is_exact(node))) continue;
        for (int s = 0; s < node->source_count; s++)
            decides[node->sources[s]->id] |= dtype_is_float(node->sources[s]->dtype);
    }
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (decides[node->id] && !node->constant && node->count && !is_exact(node))
            PUSH(job, ties.deciders, (Decider){.node = node});
    }
    for (int i = 0; i < ties.deciders.count; i++) ties.by_id[ties.deciders.items[i].node->id] = &ties.deciders.items[i];
    return ties;
}

const Function *ties_expose(const Ties *ties, const Function *function) {
    Job *job = function->graph->job;
    Function *exposed = job_copy(job, function, sizeof *function);
    exposed->narrowed = NULL; /* which would not have these outputs */
    exposed->fitting = NULL;
    memset(&exposed->outputs, 0, sizeof exposed->outputs);
    for (int i = 0; i < function->outputs.count; i++) PUSH(job, exposed->outputs, function->outputs.items[i]);
    for (int i = 0; i < ties->deciders.count; i++) {
        const Node *node = ties->deciders.items[i].node;
        PUSH(job, exposed->outputs,
             (FunctionPort){
                 .name = job_format(job, "decider %d", i), .type = dtype_info[node->dtype].public_type, .node = node});
    }
    return exposed;
}

static Decider *decider_of(const Ties *ties, const Node *node) {
    return node->id < ties->node_count ? ties->by_id[node->id] : NULL;
}

void ties_follow(void *context, const Node *node, void *values) {
    Decider *decider = decider_of(context, node);
    if (!decider) return;
    sprat_dtype type = dtype_info[node->dtype].public_type;
    sprat_tensor got = tensor_of(type, node->shape, decider->found), want = tensor_of(type, node->shape, values);
    decider->distance = tensor_distance(&got, &want);
    for (int64_t i = 0; i < node->count; i++) {
        double difference = fabs(scalar_load(node->dtype, got.data, i).f - scalar_load(node->dtype, values, i).f);
        if (isfinite(difference)) decider->furthest = fmax(decider->furthest, difference);
    }
    memcpy(values, got.data, sprat_tensor_bytes(&got));
}

/* Zeros stay, and a tensor with no negative element gets none, since either could turn a later root into NaN. */
void ties_shake(void *context, const Node *node, void *values) {
    const Ties *ties = context;
    const Decider *decider = decider_of(ties, node);
    if (!decider) return;
    bool has_negatives = false;
    double total = 0;
    for (int64_t i = 0; i < node->count; i++) {
        double value = scalar_load(node->dtype, values, i).f;
        has_negatives |= value < 0;
        if (isfinite(value)) total += fabs(value);
    }
    double noise = fmax(NOISE_OVER_ERROR * decider->furthest, ties->least_noise * total / (double)node->count);
    uint64_t seed = hash_mix(ties->seed, (uint64_t)node->id);
    for (int64_t i = 0; i < node->count; i++) {
        double value = scalar_load(node->dtype, values, i).f;
        if (value == 0) continue;
        value += ties->direction * noise * random_fraction(seed, i);
        scalar_store(node->dtype, values, i, (Scalar){.f = has_negatives ? value : fabs(value)});
    }
}
