#include "compile/placement.h"

#include "graph/control.h"
#include "graph/mark.h"
#include "graph/packed.h"
#include <inttypes.h>
#include <limits.h>

enum { UNPLACED = INT_MAX };

const Node *next_operand(const Graph *g, const Node *node, int *at) {
    if (*at < node->source_count) return node->sources[(*at)++];
    while (*at < node->source_count + node->shape.rank) {
        Size size = node->shape.dims[(*at)++ - node->source_count];
        if (size_varies(size)) return g->nodes.items[size_id(size)];
    }
    return NULL;
}

#define FOR_OPERANDS(x, g, node) for (int at = 0; ((x) = next_operand(g, node, &at));)

static int64_t most_bytes(const Graph *g, const Node *node) {
    return size_bounds(g, node->count).high * dtype_size(node->dtype);
}

static bool is_cheaper_to_make_again(const Graph *g, const Node *node) {
    bool is_size = !node->shape.rank && (node->dtype == DT_I64 || node->dtype == DT_BOOL) &&
                   (op_is_elementwise(node->op) || node->op == OP_BOUND);
    bool spreads =
        (node->op == OP_VIEW || node->op == OP_ARRANGE) && most_bytes(g, node) > most_bytes(g, node->sources[0]);
    return is_size || spreads || node->op == OP_INPUT || node->op == OP_MARK;
}

static int *by_id(const Placement *p, int each) {
    const Graph *g = p->function->graph;
    int *numbers = NEW(g->job, int, g->nodes.count);
    for (int i = 0; i < g->nodes.count; i++) numbers[i] = each;
    return numbers;
}

static Placement start_placement(const Function *function, int stage_count) {
    Graph *g = function->graph;
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(g->job, roots, function->outputs.items[i].node);
    Placement p = {function, graph_reach(g, roots.items, roots.count, NULL),
                   .shared = NEW(g->job, bool, g->nodes.count)};
    p.stage = by_id(&p, UNPLACED);
    for (int i = 0; i < stage_count; i++) PUSH(g->job, p.members, i);

    NodeList outside = graph_reach_outside(g->job, g, roots.items, roots.count, NULL);
    for (int i = 0; i < outside.count; i++) p.shared[outside.items[i]->id] = true;
    bool *has_data = NEW(g->job, bool, g->nodes.count);
    for (int i = 0; i < p.nodes.count; i++) {
        const Node *node = p.nodes.items[i], *x;
        has_data[node->id] = node->op == OP_INPUT;
        FOR_OPERANDS (x, g, node) has_data[node->id] |= has_data[x->id];
        p.shared[node->id] &= has_data[node->id] && !is_cheaper_to_make_again(g, node);
        if (node->op == OP_RESULT) p.shared[node->id] = p.shared[node->sources[0]->id];
    }
    return p;
}

/* A node with no stage yet joins its first reader, or else takes its `fallback`. */
static void finish_placement(Placement *p, const int *fallback) {
    int *first_read = by_id(p, UNPLACED);
    for (int i = p->nodes.count - 1; i >= 0; i--) {
        const Node *node = p->nodes.items[i], *x;
        int *stage = &p->stage[node->id];
        if (*stage == UNPLACED) *stage = first_read[node->id] == UNPLACED ? fallback[node->id] : first_read[node->id];
        FOR_OPERANDS (x, p->function->graph, node) first_read[x->id] = (int)min64(first_read[x->id], *stage);
    }
    for (int i = 0; i < p->nodes.count; i++) /* a branch or a loop is no value, and cannot cross */
        if (p->nodes.items[i]->op == OP_RESULT)
            p->stage[p->nodes.items[i]->id] = p->stage[p->nodes.items[i]->sources[0]->id];
}

/* ---- By moves ---- */

static int first_stage_on(Placement *p, int member, int earliest) {
    int stage = earliest;
    while (stage < p->members.count && p->members.items[stage] != member) stage++;
    if (stage == p->members.count) PUSH(p->function->graph->job, p->members, member);
    return stage;
}

/* What follows from states and sizes alone goes where it is needed. */
Placement place_by_moves(const Function *function, int (*member_of)(void *context, const char *device), void *context) {
    Placement p = start_placement(function, 1);
    for (int i = 0; i < p.nodes.count; i++) {
        const Node *node = p.nodes.items[i], *x;
        int stage = node->op == OP_INPUT && !function_state_of(function, node) ? 0 : -1;
        FOR_OPERANDS (x, function->graph, node)
            if (p.stage[x->id] != UNPLACED) stage = (int)max64(stage, p.stage[x->id]);
        if (node_is_marked(node, MARK_MOVED))
            stage = first_stage_on(&p, member_of(context, moved_to(node)), (int)max64(stage, 0));
        if (stage >= 0) p.stage[node->id] = stage;
    }
    finish_placement(&p, by_id(&p, 0));
    return p;
}

/* ---- By cuts ---- */

/* Movements merge as they are made, so a tensor's readers may have its source in its place. */
static bool may_be_read_past(const Node *node, const bool *is_needed) {
    bool moves = node->op == OP_VIEW || node->op == OP_RESHAPE || node->op == OP_ARRANGE;
    return moves || (node->source_count && !is_needed[node->id]);
}

Placement place_by_cuts(const Function *function) {
    const Graph *g = function->graph;
    Placement p = start_placement(function, function->cuts.count + 1);
    int *after = by_id(&p, 0); /* the stage of a node's readers, unless an earlier cut needs them */
    bool *is_needed = NEW(g->job, bool, g->nodes.count);
    for (int i = 0; i < p.nodes.count; i++) is_needed[p.nodes.items[i]->id] = true;
    for (int i = 0; i < function->cuts.count; i++) {
        const FunctionPort *cut = &function->cuts.items[i];
        NodeList needed = graph_reach(function->graph, &cut->node, 1, NULL);
        REQUIRE(g, !cut->node->constant, "cut '%s' is a constant, so nothing comes before it", cut->name);
        REQUIRE(g, p.stage[cut->node->id] == UNPLACED, "cut '%s' does not come after the cuts before it", cut->name);
        for (int n = 0; n < needed.count; n++)
            if (p.stage[needed.items[n]->id] == UNPLACED) p.stage[needed.items[n]->id] = i;
        for (const Node *x = cut->node; x; x = may_be_read_past(x, is_needed) ? x->sources[0] : NULL)
            after[x->id] = i + 1;
    }
    for (int i = 0; i < p.nodes.count; i++) {
        const Node *node = p.nodes.items[i], *x;
        if (p.stage[node->id] != UNPLACED)
            after[node->id] = (int)max64(after[node->id], p.stage[node->id]);
        else
            FOR_OPERANDS (x, g, node) after[node->id] = (int)max64(after[node->id], after[x->id]);
    }
    finish_placement(&p, after);
    return p;
}

/* ---- By memory ---- */

/* What an operand keeps on its reader's device, unless `counted` has it there already. */
static int64_t held_bytes(const Placement *p, const Node *x, bool *counted) {
    const Graph *g = p->function->graph;
    while (x->constant && x->op == OP_VIEW) x = x->sources[0];
    if (counted[x->id] || x->count == 1 || !(x->constant || function_state_of(p->function, x))) return 0;
    counted[x->id] = true;
    if (x->op != OP_PACKED) return most_bytes(g, x);
    Packed parts = packed_parts(x);
    return most_bytes(g, parts.codes) + most_bytes(g, parts.scales) + most_bytes(g, parts.zeros);
}

/* Entry i has what a device holds for the nodes from `first` up to, but without, node i. */
static int64_t *running_bytes(const Placement *p, int first) {
    const Graph *g = p->function->graph;
    int64_t *sums = NEW(g->job, int64_t, p->nodes.count + 1);
    bool *counted = NEW(g->job, bool, g->nodes.count);
    for (int i = first; i < p->nodes.count; i++) {
        const Node *node = p->nodes.items[i];
        sums[i + 1] = sums[i];
        for (int s = 0; !node->constant && s < node->source_count; s++)
            sums[i + 1] += held_bytes(p, node->sources[s], counted);
    }
    return sums;
}

/* Entry i has the bytes that would cross a cut just before node i. A state crosses if it is read on one side and
 * written on the other. */
static int64_t *crossing_bytes(const Placement *p) {
    const Graph *g = p->function->graph;
    int *position = by_id(p, 0), *first_read = by_id(p, UNPLACED), *last_read = by_id(p, 0);
    for (int i = p->nodes.count - 1; i >= 0; i--) {
        const Node *node = p->nodes.items[i], *x;
        int read_at = p->shared[node->id] ? i : (int)max64(i, last_read[node->id]);
        position[node->id] = i;
        FOR_OPERANDS (x, g, node) {
            first_read[x->id] = i;
            last_read[x->id] = (int)max64(last_read[x->id], read_at);
        }
    }
    int64_t *bytes = NEW(g->job, int64_t, p->nodes.count + 1);
    for (int i = 0; i < p->nodes.count; i++) {
        const Node *node = p->nodes.items[i];
        const FunctionState *state = function_state_of(p->function, node);
        int from = state ? first_read[node->id] : i, to = last_read[node->id];
        if (state) to = (int)max64(to, position[p->function->outputs.items[state->output].node->id]);
        if (from >= to || !(state || p->shared[node->id])) continue;
        bytes[from + 1] += most_bytes(g, node);
        bytes[to + 1] -= most_bytes(g, node);
    }
    for (int i = 1; i <= p->nodes.count; i++) bytes[i] += bytes[i - 1];
    return bytes;
}

/* Of the places that leave a device at least three quarters as full as it can be, and the others enough room, the one
 * that the least crosses. */
static int choose_end(const Placement *p, const int64_t *held, const int64_t *crossing, int first, int64_t capacity,
                      int64_t later) {
    int last = first, count = p->nodes.count;
    while (last < count && held[last + 1] <= capacity) last++;
    int best = last;
    for (int end = last; end > first && held[end] >= held[last] / 4 * 3 && held[count] - held[end] <= later; end--)
        if (crossing[end] < crossing[best]) best = end;
    return best;
}

Placement place_by_memory(const Function *function, const int64_t *capacities, int member_count) {
    Placement p = start_placement(function, member_count);
    const int64_t *crossing = crossing_bytes(&p);
    int64_t later = 0;
    for (int i = 0; i < member_count; i++) later += capacities[i];
    for (int stage = 0, first = 0; stage < member_count; stage++) {
        const int64_t *held = running_bytes(&p, first);
        int end = choose_end(&p, held, crossing, first, capacities[stage], later -= capacities[stage]);
        if (stage == member_count - 1 && end < p.nodes.count)
            job_fail(function->graph->job, SPRAT_LIMIT,
                     "the model does not fit its devices: %" PRId64
                     " bytes of weights and states are left for the last, "
                     "which may hold %" PRId64 " (memory)",
                     held[p.nodes.count], capacities[stage]);
        while (first < end) p.stage[p.nodes.items[first++]->id] = stage;
    }
    finish_placement(&p, p.stage);
    return p;
}
