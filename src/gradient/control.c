/* The gradient of a branch is a branch, and that of a loop is a loop that takes the trips in reverse. */
#include "gradient/rules.h"

#include "graph/control.h"
#include "ops/recurrence.h"

/* ---- Branches ---- */

static bool *reached_by(Graph *g, const Node *branch, bool arm) {
    NodeList nodes = graph_reach_outside(g->job, g, branch_arm(branch, arm), (int)branch->as.control.count, NULL);
    bool *is_reached = NEW(g->job, bool, branch->id);
    for (int i = 0; i < nodes.count; i++) is_reached[nodes.items[i]->id] = true;
    return is_reached;
}

/* What the arms read that is worked out whichever is taken. */
static NodeList shared_by_arms(Graph *g, const Sweep *sweep, const Node *branch) {
    const bool *yes = reached_by(g, branch, true), *no = reached_by(g, branch, false);
    NodeList shared = {0};
    for (int id = 0; id < branch->id; id++) {
        const Node *node = g->nodes.items[id];
        bool is_shared = (yes[id] && no[id]) || sweep_always_needs(sweep, node);
        if (is_shared && sweep_wants(sweep, node) && dtype_is_float(node->dtype)) PUSH(g->job, shared, node);
    }
    return shared;
}

Shares pull_branch(Graph *g, const Sweep *sweep, const Node *branch, const Node *const *cotangents) {
    NodeList ends = shared_by_arms(g, sweep, branch), arms[2] = {0};
    const Node **found[2];
    for (int arm = 0; arm < 2; arm++) {
        Shares seeds = {0};
        for (int i = 0; i < branch->as.control.count; i++)
            PUSH(g->job, seeds, (Share){branch_arm(branch, arm)[i], cotangents[i]});
        found[arm] = pull_to(g, seeds, ends);
    }
    Shares shares = {0};
    for (int i = 0; i < ends.count; i++) {
        if (!found[0][i] && !found[1][i]) continue;
        PUSH(g->job, shares, (Share){ends.items[i], NULL});
        for (int arm = 0; arm < 2; arm++) PUSH(g->job, arms[arm], or_zeros(g, found[arm][i], ends.items[i]));
    }
    const Node **results = NEW(g->job, const Node *, shares.count);
    if (shares.count) node_branch(g, branch->sources[0], arms[true].items, arms[false].items, shares.count, results);
    for (int i = 0; i < shares.count; i++) shares.items[i].cotangent = results[i];
    return shares;
}

/* ---- Loops. The trips are run once more, to keep what each started from, and then again from the last. ---- */

typedef struct {
    Graph *g;
    const Node *loop;
    int count;     /* of its values */
    NodeList body; /* sources first */
    Size trips;
} Reversal;

static bool is_in_body(const Node *loop, const Node *node) { return node->loops >> loop->as.control.depth & 1; }

static NodeList body_of(Graph *g, const Node *loop) {
    NodeList all = graph_reach(g, loop_nexts(loop), (int)loop->as.control.count, NULL), body = {0};
    bool *is_own = NEW(g->job, bool, loop->id);
    for (int i = 0; i < all.count; i++) {
        const Node *node = all.items[i];
        bool *own = &is_own[node->id];
        *own = node->op == OP_CARRIED && node->as.control.loop == loop->as.control.loop;
        for (int s = 0; s < node->source_count; s++) *own |= is_own[node->sources[s]->id];
        for (int axis = 0; axis < node->shape.rank; axis++)
            *own |= size_varies(node->shape.dims[axis]) && is_own[size_id(node->shape.dims[axis])];
        if (!*own) continue;
        if (node->op == OP_LOOP) job_fail(g->job, SPRAT_UNSUPPORTED, "a loop inside a loop has no gradient");
        if (node->op != OP_CARRIED) PUSH(g->job, body, node);
    }
    return body;
}

static const Node *copy_of(const Node *const *copies, const Node *node) {
    return copies[node->id] ? copies[node->id] : node;
}

static const Node *copy_node(Graph *g, const Node *node, const Node *const *copies) {
    const Node **sources = NEW(g->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++) sources[s] = copy_of(copies, node->sources[s]);
    Size size;
    if (node->op == OP_BOUND) {
        Bounds bounds = {node->as.size.low, node->as.size.high};
        return size_node(g, node_is_size(g, sources[0], &size) && node->as.size.is_room
                                ? size_within_room(g, size, bounds.high)
                                : size_decided(g, sources[0], bounds));
    }
    Node like = *node;
    like.sources = sources;
    for (Size *dim = like.shape.dims; dim < like.shape.dims + like.shape.rank; dim++)
        if (size_varies(*dim)) *dim = size_of_element(g, copy_of(copies, g->nodes.items[size_id(*dim)]), 0);
    const Node *copy = node_intern_like(g, like);
    return node_is_size(g, node, &size) ? size_node(g, size_of_element(g, copy, 0)) : copy;
}

/* The next values of a trip that starts from `values`. `copies` goes by id, and may have stand-ins already. */
static const Node **run_trip(const Reversal *r, const Node *const *values, const Node **copies) {
    for (int i = 0; i < r->count; i++) copies[loop_leaves(r->loop)[i]->id] = values[i];
    for (int i = 0; i < r->body.count; i++) copies[r->body.items[i]->id] = copy_node(r->g, r->body.items[i], copies);
    const Node **nexts = NEW(r->g->job, const Node *, r->count);
    for (int i = 0; i < r->count; i++) nexts[i] = copy_of(copies, loop_nexts(r->loop)[i]);
    return nexts;
}

/* A value that trips only write parts of, such as the stack of their results, is not needed on the way back. */
static bool is_only_written(const Reversal *r, int index) {
    const Node *leaf = loop_leaves(r->loop)[index], *next = loop_nexts(r->loop)[index];
    int readers = 0;
    for (int i = 0; i < r->body.count; i++)
        for (int s = 0; s < r->body.items[i]->source_count; s++)
            readers += r->body.items[i]->sources[s] == leaf || r->body.items[i]->sources[s] == next;
    return readers == 1 && next->op == OP_UPDATE && next->sources[0] == leaf;
}

static void start_values(const Reversal *r, const Node **values, Size trip) {
    for (int i = 0; i < r->count; i++) values[i] = loop_firsts(r->loop)[i];
    values[LOOP_TRIP] = size_node(r->g, trip);
    values[LOOP_CONDITION] = node_int(r->g, DT_BOOL, 1);
}

/* For each value, [trips, ...], or NULL if it is not needed. */
static const Node **record_trips(const Reversal *r) {
    Graph *g = r->g;
    Loop *loop = loop_open(g, r->trips, NULL);
    const Node **values = NEW(g->job, const Node *, r->count), **history = NEW(g->job, const Node *, r->count);
    start_values(r, values, loop_trip(loop));
    LIST(int) kept = {0};
    for (int i = LOOP_CONDITION + 1; i < r->count; i++)
        if (!is_only_written(r, i)) PUSH(g->job, kept, i);
    for (int k = 0; k < kept.count; k++) values[kept.items[k]] = loop_carry(loop, values[kept.items[k]], NULL);
    const Node **nexts = run_trip(r, values, NEW(g->job, const Node *, r->loop->id));
    const Node **given = NEW(g->job, const Node *, 2 * kept.count),
               **results = NEW(g->job, const Node *, 2 * kept.count);
    for (int k = 0; k < kept.count; k++) {
        given[k] = nexts[kept.items[k]];
        given[kept.count + k] = ops_stack_trips(g, loop, values[kept.items[k]], 0, false);
    }
    loop_close(loop, given, NULL, results);
    for (int k = 0; k < kept.count; k++) history[kept.items[k]] = results[kept.count + k];
    return history;
}

static Size trips_taken(Graph *g, const Node *loop) {
    Size limit = size_of_element(g, loop->sources[0], 0);
    Scalar at_first, later;
    if (node_is_uniform(loop_firsts(loop)[LOOP_CONDITION], &at_first) && at_first.i &&
        node_is_uniform(loop_nexts(loop)[LOOP_CONDITION], &later) && later.i)
        return size_in_room(g, limit);
    return size_in_room(g, size_decided(g, loop_result(g, loop, LOOP_TRIP), (Bounds){0, size_bounds(g, limit).high}));
}

/* A share that is a part written over zeros, as that of a trip's slice is, changes only that part of the total. */
static const Node *add_share(Graph *g, const Node *total, const Node *share) {
    Scalar under;
    if (!share) return total;
    if (share->op != OP_UPDATE || !node_is_uniform(share->sources[0], &under) || under.u) return add(g, total, share);
    const Node *before = pull_update(g, share, total, 1), *sources[2 + MAX_RANK] = {total};
    sources[1] = add(g, before, share->sources[1]);
    for (int s = 2; s < share->source_count; s++) sources[s] = share->sources[s];
    return node_with_sources(g, share, sources);
}

static Shares reverse_trips(const Reversal *r, const Sweep *sweep, const Node *const *history,
                            const Node *const *cotangents) {
    Graph *g = r->g;
    Loop *loop = loop_open(g, r->trips, NULL);
    Size trip = size_sub(g, size_sub(g, r->trips, 1), loop_trip(loop));
    const Node **values = NEW(g->job, const Node *, r->count), **copies = NEW(g->job, const Node *, r->loop->id);
    start_values(r, values, trip);

    Shares shares = {0}, seeds = {0}; /* the first values that are floats, then what every trip reads */
    NodeList ends = {0};
    for (int i = LOOP_CONDITION + 1; i < r->count; i++) {
        const Node *first = loop_firsts(r->loop)[i];
        if (history[i]) values[i] = ops_at_trip(g, history[i], 0, trip);
        if (!dtype_is_float(first->dtype) || !first->count) continue;
        PUSH(g->job, ends, values[i] = node_watched(g, values[i]));
        PUSH(g->job, shares, (Share){first, loop_carry(loop, or_zeros(g, cotangents[i], first), NULL)});
    }
    for (int s = 1 + 3 * r->count; s < r->loop->source_count; s++) {
        const Node *outer = r->loop->sources[s];
        if (!sweep_wants(sweep, outer) || !dtype_is_float(outer->dtype)) continue;
        PUSH(g->job, ends, copies[outer->id] = node_watched(g, outer));
        PUSH(g->job, shares, (Share){outer, loop_carry(loop, zeros_like(g, outer), NULL)});
    }
    const Node **nexts = run_trip(r, values, copies);
    for (int i = LOOP_CONDITION + 1; i < r->count; i++)
        if (node_is_marked(values[i], MARK_VARIABLE) && dtype_is_float(values[i]->dtype))
            PUSH(g->job, seeds, (Share){nexts[i], shares.items[seeds.count].cotangent});
    const Node **found = pull_to(g, seeds, ends), **results = NEW(g->job, const Node *, ends.count);
    for (int i = 0; i < ends.count; i++)
        found[i] =
            i < seeds.count ? or_zeros(g, found[i], ends.items[i]) : add_share(g, shares.items[i].cotangent, found[i]);
    loop_close(loop, found, NULL, results);
    for (int i = 0; i < shares.count; i++) shares.items[i].cotangent = results[i];
    return shares;
}

Shares pull_loop(Graph *g, const Sweep *sweep, const Node *loop, const Node *const *cotangents) {
    Reversal r = {g, loop, (int)loop->as.control.count, body_of(g, loop), trips_taken(g, loop)};
    for (int i = 0; i < r.count; i++)
        for (Shape shape = loop_leaves(loop)[i]->shape; shape.rank; shape.rank--)
            if (is_in_body(loop, size_node(g, shape.dims[shape.rank - 1])))
                job_fail(g->job, SPRAT_UNSUPPORTED, "a loop whose values change their size has no gradient");
    return reverse_trips(&r, sweep, record_trips(&r), cotangents);
}
