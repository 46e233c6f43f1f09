#include "graph/evaluate.h"

#include "base/pages.h"
#include "graph/control.h"
#include "graph/packed.h"
#include "graph/reference.h"
#include <inttypes.h>
#include <string.h>

typedef struct Slot {
    const void *data;
    void *owned;
    Shape shape;
    struct Slot *results; /* of a branch or a loop, which owns them */
    int result_count;
    int readers;   /* still to come */
    int rehearsed; /* how many of them `rehearse` has passed */
} Slot;

typedef struct {
    Job *job;
    const Graph *graph;
    Inputs inputs;
    Table slots;
    Table done;             /* the slots that have a value */
    Table inner;            /* what arms and bodies read, which is kept until its own scope ends */
    int64_t constant_bytes; /* held at this point of the rehearsal */
} Evaluation;

static size_t size_of(DType t, Shape shape) { return (size_t)(shape_count(shape) * dtype_size(t)); }

static const void *known_values(const Graph *g, const Node *node) {
    return node->op == OP_CONST ? node->as.data : table_get(&g->folded, &node->id, sizeof node->id);
}

static Slot *slot_of(Evaluation *e, const Node *node) {
    const void **slot = table_slot(e->job, &e->slots, &node->id, sizeof node->id);
    if (!*slot) *slot = NEW(e->job, Slot, 1);
    return (Slot *)*slot;
}

static void set_done(Evaluation *e, const Node *node, const Slot *slot) {
    *table_slot(e->job, &e->done, &node->id, sizeof node->id) = slot;
}

static int64_t integer_in(Evaluation *e, const Node *scalar) {
    return scalar_load(scalar->dtype, slot_of(e, scalar)->data, 0).i;
}

static void release(Evaluation *e, Slot *slot) {
    for (int i = 0; i < slot->result_count; i++) release(e, &slot->results[i]);
    job_return(e->job, slot->owned);
    slot->owned = NULL;
    slot->result_count = 0;
}

/* Scalars stay, as they may be sizes. */
static void finish_reading(Evaluation *e, const Node *node) {
    Slot *slot = slot_of(e, node);
    if (--slot->readers == 0 && node->shape.rank && !table_get(&e->inner, &node->id, sizeof node->id)) release(e, slot);
}

static void check_limits(Evaluation *e, const Node *node, Shape shape) {
    const GraphLimits *limits = &e->graph->limits;
    int64_t count = shape_count(shape), bytes = (int64_t)size_of(node->dtype, shape);
    if (count > INT32_MAX || bytes > limits->tensor_bytes)
        job_fail(e->job, SPRAT_LIMIT, "a tensor of shape %s is past the limit of %" PRId64 " bytes (max_tensor_bytes)",
                 shape_text(shape).text, limits->tensor_bytes);
    if (node->constant && (e->constant_bytes += bytes) > limits->constant_bytes)
        job_fail(e->job, SPRAT_LIMIT,
                 "folding a constant of shape %s is past the limit of %" PRId64 " bytes (max_constant_bytes)",
                 shape_text(shape).text, limits->constant_bytes);
}

/* Goes through the work without doing it, so that passing a limit costs neither time nor memory. */
static void rehearse(Evaluation *e, NodeList nodes) {
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (node->op == OP_INPUT || shape_varies(node->shape) || known_values(e->graph, node) || node_is_packed(node))
            continue;
        check_limits(e, node, node->shape);
        for (int s = 0; s < node->source_count; s++) {
            const Node *source = node->sources[s];
            Slot *slot = slot_of(e, source);
            if (++slot->rehearsed == slot->readers && source->constant && !known_values(e->graph, source) &&
                !node_is_packed(source))
                e->constant_bytes -= (int64_t)size_of(source->dtype, source->shape);
        }
    }
}

static _Noreturn void fail_at(Evaluation *e, const Node *node, const char *reason) {
    job_fail(e->job, SPRAT_INVALID, "node '%s': %s", node->origin, reason);
}

static Shape true_shape(Evaluation *e, const Node *node) {
    Shape shape = node->shape;
    if (!shape_varies(shape)) return shape;
    for (int i = 0; i < shape.rank; i++)
        if (size_varies(shape.dims[i])) shape.dims[i] = integer_in(e, e->graph->nodes.items[size_id(shape.dims[i])]);
    if (shape_count(shape) < 0)
        fail_at(e, node, job_format(e->job, "shape %s has a negative size", shape_text(shape).text));
    check_limits(e, node, shape);
    return shape;
}

/* Packed weights are expanded only for a reader that cannot take them as they are. */
static const void *data_of(Evaluation *e, const Node *node) {
    Slot *slot = slot_of(e, node);
    if (slot->data || !node_is_packed(node)) return slot->data;
    check_limits(&(Evaluation){.job = e->job, .graph = e->graph}, node, node->shape);
    slot->data = slot->owned = job_borrow(e->job, size_of(node->dtype, node->shape));
    packed_expand(e->job, node, slot->owned);
    return slot->data;
}

static void set_integer(Evaluation *e, Slot *slot, int64_t value) {
    slot->data = slot->owned = memcpy(job_borrow(e->job, sizeof value), &value, sizeof value);
}

static Slot copy_of(Evaluation *e, const Node *node) {
    const Slot *slot = slot_of(e, node);
    size_t size = size_of(node->dtype, slot->shape);
    void *copy = job_borrow(e->job, size);
    return (Slot){size ? memcpy(copy, data_of(e, node), size) : copy, copy, slot->shape};
}

/* ---- Scopes: an arm, or one trip of a body ---- */

static void evaluate_all(Evaluation *e, NodeList nodes);

static void evaluate_scope(Evaluation *e, NodeList nodes, const Node *const *roots, int count, Slot *results) {
    evaluate_all(e, nodes);
    for (int i = 0; i < count; i++) results[i] = copy_of(e, roots[i]);
    for (int i = 0; i < nodes.count; i++) {
        release(e, slot_of(e, nodes.items[i]));
        set_done(e, nodes.items[i], NULL);
    }
}

static Slot *results_for(Evaluation *e, const Node *control, Slot *slot) {
    slot->result_count = (int)control->as.control.count;
    slot->owned = job_borrow(e->job, 2 * (size_t)slot->result_count * sizeof(Slot));
    return slot->results = slot->owned;
}

static void evaluate_branch(Evaluation *e, const Node *branch, Slot *slot) {
    const Node *const *arm = branch_arm(branch, integer_in(e, branch->sources[0]));
    int count = (int)branch->as.control.count;
    evaluate_scope(e, graph_reach_outside(e->job, e->graph, arm, count, &e->done), arm, count,
                   results_for(e, branch, slot));
}

static void evaluate_loop(Evaluation *e, const Node *loop, Slot *slot) {
    int count = (int)loop->as.control.count;
    Slot *values = results_for(e, loop, slot), *nexts = values + count;
    for (int i = 0; i < count; i++) {
        values[i] = copy_of(e, loop_firsts(loop)[i]);
        if (loop_leaves(loop)[i]->op == OP_CARRIED) set_done(e, loop_leaves(loop)[i], &values[i]);
    }
    NodeList body = graph_reach_outside(e->job, e->graph, loop_nexts(loop), count, &e->done);
    for (int64_t trip = 0; trip < integer_in(e, loop->sources[0]) && *(const bool *)values[LOOP_CONDITION].data;
         trip++) {
        for (int i = 0; i < count; i++)
            *slot_of(e, loop_leaves(loop)[i]) = (Slot){values[i].data, NULL, values[i].shape};
        evaluate_scope(e, body, loop_nexts(loop), count, nexts);
        for (int i = 0; i < count; i++) {
            release(e, &values[i]);
            values[i] = nexts[i];
        }
    }
}

/* ---- Single nodes ---- */

static void evaluate_bound(Evaluation *e, const Node *bound, Slot *slot) {
    int64_t value = integer_in(e, bound->sources[0]), room = bound->as.size.high;
    if (bound->as.size.is_room && value > room) {
        if (e->inputs.outgrown) memcpy(e->inputs.outgrown, (int64_t[]){value, room}, 2 * sizeof value);
        fail_at(e, bound, check_message(e->job, ROOM_MESSAGE, value, room));
    }
    set_integer(e, slot, clamp64(value, bound->as.size.low, room));
}

/* The reference sees only true shapes. */
static void discard_files(const Graph *g) {
    for (int i = 0; i < g->files.count; i++) pages_discard(g->files.items[i].data, g->files.items[i].size);
}

static void compute(Evaluation *e, const Node *node, Slot *slot) {
    size_t each = sizeof(Node) + 2 * sizeof(void *);
    Node *sources = job_borrow(e->job, (size_t)node->source_count * each), sized = *node;
    const Node **pointers = (const Node **)(sources + node->source_count);
    const void **values = (const void **)(pointers + node->source_count);
    for (int s = 0; s < node->source_count; s++) {
        const Slot *source = slot_of(e, node->sources[s]);
        sources[s] =
            (Node){.dtype = node->sources[s]->dtype, .shape = source->shape, .count = shape_count(source->shape)};
        pointers[s] = &sources[s];
        values[s] = reads_packed(node, s) ? NULL : data_of(e, node->sources[s]);
    }
    sized.shape = slot->shape, sized.count = shape_count(slot->shape), sized.sources = pointers;
    slot->data = slot->owned = job_borrow(e->job, size_of(node->dtype, slot->shape));
    if (sized.count && (reads_packed(node, 0) || reads_packed(node, 1))) {
        packed_compute(e->job, node, sized.count, values[reads_packed(node, 0)], slot->owned);
        discard_files(e->graph); /* or verifying would hold the weights twice */
    } else if (sized.count) {
        reference_compute(e->job, &sized, values, slot->owned);
    }
    if (e->graph->amend && !node->constant) e->graph->amend(e->graph->amend_context, &sized, slot->owned);
    job_return(e->job, sources);
}

static void evaluate_node(Evaluation *e, const Node *node, Slot *slot) {
    const Node *const *sources = node->sources;
    if (node->op == OP_CHECK && !integer_in(e, sources[1]))
        fail_at(e, node, check_message(e->job, node->as.data, integer_in(e, sources[2]), integer_in(e, sources[3])));
    slot->shape = true_shape(e, node);
    if ((slot->data = known_values(e->graph, node)) || node_is_packed(node)) return;
    switch (node->op) {
    case OP_INPUT:
        slot->data = e->inputs.data ? e->inputs.data[node->as.input] : NULL;
        if (!slot->data && shape_count(slot->shape))
            job_fail(e->job, SPRAT_UNPINNED, "input %" PRId64 " has no value", node->as.input);
        break;
    case OP_DIMENSION:
        if (!e->inputs.shapes) job_fail(e->job, SPRAT_UNPINNED, "input %" PRId64 " has no shape", node->as.size.input);
        set_integer(e, slot, e->inputs.shapes[node->as.size.input].dims[node->as.size.axis]);
        break;
    case OP_STEP: set_integer(e, slot, e->inputs.step); break;
    case OP_BOUND: evaluate_bound(e, node, slot); break;
    case OP_BRANCH: evaluate_branch(e, node, slot); break;
    case OP_LOOP: evaluate_loop(e, node, slot); break;
    case OP_RESULT: slot->data = slot_of(e, sources[0])->results[node->as.control.index].data; break;
    case OP_CARRIED: fail_at(e, node, "a value of a loop's body is used outside it");
    default: compute(e, node, slot); break;
    }
    for (int s = 0; s < node->source_count; s++)
        if (!source_is_inner(node, s)) finish_reading(e, sources[s]);
}

static void evaluate_all(Evaluation *e, NodeList nodes) {
    for (int i = 0; i < nodes.count; i++) {
        Slot *slot = slot_of(e, nodes.items[i]);
        evaluate_node(e, nodes.items[i], slot);
        set_done(e, nodes.items[i], slot);
    }
}

static void count_readers(Evaluation *e, NodeList nodes) {
    NodeList inner = {0};
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        for (int s = 0; !known_values(e->graph, node) && s < node->source_count; s++)
            if (source_is_inner(node, s))
                PUSH(e->job, inner, node->sources[s]);
            else
                slot_of(e, node->sources[s])->readers++;
    }
    Graph reader = *e->graph;
    reader.job = e->job;
    inner = graph_reach(&reader, inner.items, inner.count, NULL);
    for (int i = 0; i < inner.count; i++) *table_slot(e->job, &e->inner, &inner.items[i]->id, sizeof(int)) = e;
}

void graph_evaluate_step(Job *job, const Graph *g, const Node *const *roots, int count, Inputs inputs,
                         void *const *results, Shape *shapes) {
    Evaluation e = {.job = job, .graph = g, .inputs = inputs};
    NodeList nodes = graph_reach_outside(job, g, roots, count, NULL);
    for (int i = 0; i < count; i++) slot_of(&e, roots[i])->readers++;
    count_readers(&e, nodes);
    rehearse(&e, nodes);
    evaluate_all(&e, nodes);
    for (int i = 0; i < count; i++) {
        const Slot *slot = slot_of(&e, roots[i]);
        size_t size = size_of(roots[i]->dtype, slot->shape);
        if (shapes) shapes[i] = slot->shape;
        if (size) memcpy(results[i], data_of(&e, roots[i]), size);
    }
    for (int i = 0; i < nodes.count; i++) release(&e, slot_of(&e, nodes.items[i]));
}

/* Reading a little of a file may map a whole huge page of it. */
void graph_release_files(Graph *g, size_t folded) {
    enum { BYTES_BETWEEN_RELEASES = 8 << 20, LEAST_FROM_FILES = 1 << 10, LEAST_MAPPED = 1 << 20 };
    g->newly_folded += folded < LEAST_FROM_FILES ? folded : (size_t)max64((int64_t)folded, LEAST_MAPPED);
    if (g->newly_folded < BYTES_BETWEEN_RELEASES) return;
    g->newly_folded = 0;
    discard_files(g);
}

const void *node_values(Graph *g, const Node *node) {
    const void *known = known_values(g, node);
    if (known) return known;
    size_fixed(g, node->count, "the shape of a constant");
    check_limits(&(Evaluation){.job = g->job, .graph = g}, node, node->shape);
    size_t size = size_of(node->dtype, node->shape);
    void *values = job_alloc(g->job, size, 1);
    graph_evaluate(g->job, g, &node, 1, NULL, &values);
    graph_release_files(g, size);
    return *table_slot(g->job, &g->folded, &node->id, sizeof node->id) = values;
}

const Node *narrowed_without_loss(Graph *g, const Node *weights) {
    const void *values = node_values(g, weights);
    const DType halves[] = {DT_BF16, DT_F16};
    for (int h = 0; h < COUNT(halves); h++) {
        int64_t i = 0;
        for (; i < weights->count; i++) {
            Scalar value = scalar_load(DT_F32, values, i);
            if (scalar_narrow(halves[h], value).f != value.f) break;
        }
        if (i == weights->count) return node_cast(g, weights, halves[h]);
    }
    return weights;
}
