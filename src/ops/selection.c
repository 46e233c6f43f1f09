#include "ops/selection.h"

#include "ops/indexing.h"

static const Node *zeros(Graph *g, int64_t count) { return node_full(g, DT_I32, SHAPE(count), (Scalar){0}); }

/* The `values` where a mask is true, moved to the front. */
static Selection keep_where(Graph *g, const Node *mask, const Node *values, int64_t room) {
    if (mask->count == 0) return (Selection){zeros(g, room), node_int(g, DT_I32, 0)};
    const Node *so_far = node_scan(g, OP_ADD, node_cast(g, mask, DT_I32), 0);
    const Node *places = plus(g, or_zero(g, mask, so_far), -1);
    return (Selection){node_scatter(g, OP_SELECT, zeros(g, room), places, values, 0),
                       ops_at(g, so_far, 0, mask->count - 1)};
}

Selection ops_select_true(Graph *g, const Node *mask, int64_t room) {
    return keep_where(g, mask, ops_count(g, mask->count), room);
}

const Node *ops_coordinates(Graph *g, const Node *positions, Shape shape) {
    View plain = view_identity(shape);
    const Node *strides = node_cast(g, ops_along(g, ops_int64s(g, plain.strides, shape.rank), 2, 0), DT_I32);
    const Node *sizes = node_cast(g, ops_along(g, ops_int64s(g, shape.dims, shape.rank), 2, 0), DT_I32);
    return node_binary(g, OP_REM, divide(g, positions, strides), sizes);
}

/* result[order[i]] = values[i] */
static const Node *put_back(Graph *g, const Node *values, const Node *order) {
    return node_scatter(g, OP_SELECT, zeros(g, order->count), order, values, 0);
}

Unique ops_unique(Graph *g, const Node *x, int axis, bool sorted) {
    const Node *rows = ops_merge_axes(g, ops_move_axis(g, x, axis, 0), 1, x->shape.rank);
    int64_t count = rows->shape.dims[0];
    if (count == 0) return (Unique){{zeros(g, 0), node_int(g, DT_I32, 0)}, zeros(g, 0), zeros(g, 0)};

    /* Sorting is stable, so sorting by each column from the last orders the rows, and keeps equal ones in order. */
    const Node *order = ops_count(g, count);
    for (int64_t column = rows->shape.dims[1] - 1; column >= 0; column--)
        order = node_gather(g, order, node_sort(g, node_gather(g, ops_at(g, rows, 1, column), order, 0), 0, false), 0);
    rows = ops_take(g, rows, order, 0);
    const Node *same = equal(g, node_slice(g, rows, 0, 1, count - 1, 1), node_slice(g, rows, 0, 0, count - 1, 1));
    const Node *starts =
        invert(g, ops_pad_axis(g, ops_flatten(g, node_reduce(g, OP_MIN, same, 1U << 1)), 0, 1, 0, NULL));

    Unique u = {.first = keep_where(g, starts, order, count)};
    u.inverse = put_back(g, plus(g, node_scan(g, OP_ADD, node_cast(g, starts, DT_I32), 0), -1), order);
    if (!sorted) {
        const Node *used = less(g, ops_count(g, count), u.first.count);
        const Node *by_appearance =
            node_sort(g, node_select(g, used, u.first.positions, node_int(g, DT_I32, count)), 0, false);
        u.first.positions = node_gather(g, u.first.positions, by_appearance, 0);
        u.inverse = node_gather(g, put_back(g, ops_count(g, count), by_appearance), u.inverse, 0);
    }
    u.counts = node_scatter(g, OP_ADD, zeros(g, count), u.inverse, plus(g, zeros(g, count), 1), 0);
    return u;
}

static const Node *low_and_high_corners(Graph *g, const Node *boxes, bool centred) {
    const Node *a = node_slice(g, boxes, 2, 0, 2, 1), *b = node_slice(g, boxes, 2, 2, 2, 1);
    if (centred) return CONCAT(g, 2, sub(g, a, times(g, b, 0.5)), add(g, a, times(g, b, 0.5)));
    return CONCAT(g, 2, minimum(g, a, b), maximum(g, a, b));
}

Selection ops_suppress_boxes(Graph *g, const Node *boxes, const Node *scores, Suppression options) {
    const int64_t batch = scores->shape.dims[0], lines = batch * scores->shape.dims[1], n = scores->shape.dims[2];
    REQUIRE(g, scores->shape.rank == 3 && shape_equal(boxes->shape, SHAPE(batch, n, 4)),
            "boxes %s do not fit scores %s", shape_text(boxes->shape).text, shape_text(scores->shape).text);
    const Node *limit =
        options.limit ? node_cast(g, clamp(g, options.limit, 0, (double)n), DT_I32) : node_int(g, DT_I32, 0);
    Scalar most = {.i = n};
    if (!node_is_uniform(limit, &most)) most.i = n;

    scores = node_cast(g, scores, DT_F32);
    const Node *eligible = options.lowest_score ? less(g, options.lowest_score, scores) : equal(g, scores, scores);
    if (options.present) eligible = both(g, eligible, options.present);
    const Node *order = node_sort(g, scores, 2, true);
    const Node *corners = low_and_high_corners(g, node_cast(g, boxes, DT_F32), options.centred);
    corners = ops_gather_broadcast(g, corners, ops_unsqueeze(g, ops_merge_axes(g, order, 1, 3), 2), 1);
    const Node *kept = node_suppress(g, node_reshape(g, corners, SHAPE(lines, n, 4)),
                                     ops_merge_axes(g, node_gather(g, eligible, order, 2), 0, 2),
                                     options.overlap ? options.overlap : node_float(g, DT_F32, 0), limit);
    const Node *positions = add(g, times(g, node_iota(g, kept->shape, 0), (double)n), ops_merge_axes(g, order, 0, 2));
    return keep_where(g, ops_flatten(g, kept), ops_flatten(g, positions), lines * most.i);
}
