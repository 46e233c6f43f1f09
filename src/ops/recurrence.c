#include "ops/recurrence.h"

#include "ops/shaping.h"

/* Each trip of a real loop costs a few small launches, and on a GPU a graph of its own. */
enum { MOST_UNROLLED_STEPS = 128, MOST_STACKED_ELEMENTS = 1 << 28 };

const Node *ops_at_trip(Graph *g, const Node *x, int axis, Size trip) {
    if (x->count == 0) return node_full(g, x->dtype, shape_remove(x->shape, axis), (Scalar){0});
    Stride along[MAX_RANK];
    Size starts[MAX_RANK] = {0};
    for (int i = 0; i + 1 < x->shape.rank; i++) along[i] = (Stride){1, 1U << (i + (i >= axis))};
    starts[axis] = trip;
    return node_arrange(g, x, shape_remove(x->shape, axis), along, starts);
}

const Node *ops_stack_trips(Graph *g, Loop *loop, const Node *slice, int axis, bool may_stop_early) {
    int64_t most[MAX_RANK] = {0}, each = 1;
    for (int i = 0; i < slice->shape.rank; i++) {
        if (loop_changes(loop, size_node(g, slice->shape.dims[i])))
            job_fail(g->job, SPRAT_UNSUPPORTED, "what the trips give may differ in size, and so cannot be stacked");
        each = min64(each * max64(size_bounds(g, slice->shape.dims[i]).high, 1), INT32_MAX);
    }
    slice = ops_unsqueeze(g, slice, axis);
    const Node *first =
        node_full(g, slice->dtype, shape_with(slice->shape, axis, may_stop_early ? 0 : loop_limit(loop)), (Scalar){0});
    if (!may_stop_early) {
        if (first->count == 0) return loop_carry(loop, first, NULL);
        Size starts[MAX_RANK] = {0};
        starts[axis] = loop_trip(loop);
        return node_update(g, loop_carry(loop, first, NULL), slice, starts);
    }
    most[axis] = max64(size_bounds(g, loop_limit(loop)).high, 1);
    if (most[axis] > MOST_STACKED_ELEMENTS / each) most[axis] = SIZE_ENDLESS;
    return CONCAT(g, axis, loop_carry(loop, first, most), slice);
}

static Bundle slices_at(Graph *g, Bundle lines, Size trip) {
    for (int i = 0; i < COUNT(lines.of); i++)
        if (lines.of[i]) lines.of[i] = ops_at_trip(g, lines.of[i], 1, trip);
    return lines;
}

static Bundle recur_unrolled(Graph *g, Bundle lines, Bundle *carried, Trip *trip, void *context) {
    NodeList results[COUNT(lines.of)] = {0};
    Bundle stacked = {0};
    for (int64_t t = 0; t < lines.of[0]->shape.dims[1]; t++) {
        Bundle given = trip(context, slices_at(g, lines, t), carried);
        for (int i = 0; i < COUNT(given.of); i++)
            if (given.of[i]) PUSH(g->job, results[i], given.of[i]);
    }
    for (int i = 0; i < COUNT(results); i++)
        if (results[i].count) stacked.of[i] = ops_stack(g, results[i].items, results[i].count, 1);
    return stacked;
}

Bundle ops_recur(Graph *g, Bundle lines, Bundle *carried, Trip *trip, void *context) {
    Size length = lines.of[0]->shape.dims[1];
    for (int i = 1; i < COUNT(lines.of); i++)
        if (lines.of[i]) lines.of[i] = node_assume(g, lines.of[i], shape_with(lines.of[i]->shape, 1, length));
    if (length > 0 && length <= MOST_UNROLLED_STEPS) return recur_unrolled(g, lines, carried, trip, context);

    Loop *loop = loop_open(g, length, NULL);
    for (int i = 0; i < COUNT(carried->of); i++)
        if (carried->of[i]) carried->of[i] = loop_carry(loop, carried->of[i], NULL);
    Bundle stacked = trip(context, slices_at(g, lines, loop_trip(loop)), carried);
    const Node *nexts[2 * COUNT(lines.of)], *results[COUNT(nexts)], **places[COUNT(nexts)];
    int count = 0;
    for (int i = 0; i < COUNT(carried->of); i++)
        if (carried->of[i]) nexts[count] = *(places[count] = &carried->of[i]), count++;
    for (int i = 0; i < COUNT(stacked.of); i++)
        if (stacked.of[i])
            nexts[count] = ops_stack_trips(g, loop, stacked.of[i], 1, false), places[count++] = &stacked.of[i];
    loop_close(loop, nexts, NULL, results);
    for (int i = 0; i < count; i++) *places[i] = results[i];
    return stacked;
}
