#include "ops/selection.h"

#include "graph/interval.h"
#include "ops/indexing.h"

static const Node *zeros(Graph *g, Size count) { return node_full(g, DT_I32, SHAPE(count), (Scalar){0}); }

/* The int32 `values` where a mask is true. The caller knows the bounds of their number. */
static const Node *keep_where(Graph *g, const Node *mask, const Node *values, Bounds bounds) {
    Scalar all;
    if (mask->count == 0) return zeros(g, 0);
    if (node_is_uniform(mask, &all)) return all.i ? values : zeros(g, 0);
    const Node *ones = node_cast(g, mask, DT_I32), *so_far = node_scan(g, OP_ADD, ones, 0);
    const Node *total = size_varies(mask->count) ? ops_at(g, node_reduce(g, OP_ADD, ones, 1), 0, 0)
                                                 : ops_at(g, so_far, 0, mask->count - 1);
    Size count = total->constant ? size_of_element(g, total, 0) : size_decided(g, node_cast(g, total, DT_I64), bounds);
    return node_scatter(g, OP_SELECT, zeros(g, count), plus(g, or_zero(g, mask, so_far), -1), values, 0);
}

const Node *ops_select_true(Graph *g, const Node *mask) {
    return keep_where(g, mask, ops_count(g, mask->count), (Bounds){0, size_bounds(g, mask->count).high});
}

const Node *ops_coordinates(Graph *g, const Node *positions, Shape shape) {
    Size spans[MAX_RANK];
    for (int i = 0; i < shape.rank; i++) spans[i] = size_span(g, shape, i + 1, shape.rank);
    const Node *strides = node_cast(g, ops_along(g, node_of_sizes(g, spans, shape.rank), 2, 0), DT_I32);
    const Node *sizes = node_cast(g, ops_along(g, node_of_sizes(g, shape.dims, shape.rank), 2, 0), DT_I32);
    return node_binary(g, OP_REM, divide(g, positions, strides), sizes);
}

/* result[order[i]] = values[i] */
static const Node *put_back(Graph *g, const Node *values, const Node *order) {
    return node_scatter(g, OP_SELECT, zeros(g, order->count), order, values, 0);
}

Unique ops_unique(Graph *g, const Node *x, int axis, bool sorted) {
    const Node *rows = ops_merge_axes(g, ops_move_axis(g, x, axis, 0), 1, x->shape.rank);
    Size count = rows->shape.dims[0];
    int64_t columns = size_fixed(g, rows->shape.dims[1], "the size of the slices that it compares");
    if (count == 0) return (Unique){zeros(g, 0), zeros(g, 0), zeros(g, 0)};

    /* Sorting is stable, so sorting by each column from the last orders the rows, and keeps equal ones in order. */
    const Node *order = ops_count(g, count);
    for (int64_t column = columns - 1; column >= 0; column--)
        order = node_gather(g, order, node_sort(g, node_gather(g, ops_at(g, rows, 1, column), order, 0), 0, false), 0);
    rows = ops_take(g, rows, order, 0);
    const Node *place = ops_count(g, count), *same = equal(g, rows, ops_take(g, rows, plus(g, place, -1), 0));
    const Node *starts =
        either(g, equal(g, place, like(g, place, 0)), invert(g, ops_flatten(g, node_reduce(g, OP_MIN, same, 1U << 1))));

    Bounds bounds = size_bounds(g, count);
    Unique u = {.first = keep_where(g, starts, order, (Bounds){min64(bounds.low, 1), bounds.high})};
    u.inverse = put_back(g, plus(g, node_scan(g, OP_ADD, node_cast(g, starts, DT_I32), 0), -1), order);
    if (!sorted) {
        const Node *by_appearance = node_sort(g, u.first, 0, false);
        u.first = node_gather(g, u.first, by_appearance, 0);
        u.inverse = node_gather(g, put_back(g, ops_count(g, u.first->count), by_appearance), u.inverse, 0);
    }
    u.counts = node_scatter(g, OP_ADD, zeros(g, u.first->count), u.inverse, plus(g, zeros(g, count), 1), 0);
    return u;
}

static const Node *low_and_high_corners(Graph *g, const Node *boxes, bool centred) {
    const Node *a = node_slice(g, boxes, 2, 0, 2, 1), *b = node_slice(g, boxes, 2, 2, 2, 1);
    if (centred) return CONCAT(g, 2, sub(g, a, times(g, b, 0.5)), add(g, a, times(g, b, 0.5)));
    return CONCAT(g, 2, minimum(g, a, b), maximum(g, a, b));
}

const Node *ops_suppress_boxes(Graph *g, const Node *boxes, const Node *scores, Suppression options) {
    const Size batch = scores->shape.dims[0], lines = size_mul(g, batch, scores->shape.dims[1]),
               n = scores->shape.dims[2];
    REQUIRE(g, scores->shape.rank == 3 && shapes_may_match(g, boxes->shape, SHAPE(batch, n, 4)),
            "boxes %s do not fit scores %s", shape_text(boxes->shape).text, shape_text(scores->shape).text);
    const Node *limit =
        options.limit ? node_cast(g, clamp_size(g, options.limit, 0, n), DT_I32) : node_int(g, DT_I32, 0);
    int64_t most = size_bounds(g, size_mul(g, lines, integer_bounds(g, limit).high)).high;
    boxes = node_assume(g, boxes, SHAPE(batch, n, 4));

    scores = node_cast(g, scores, DT_F32);
    const Node *eligible = options.lowest_score ? less(g, options.lowest_score, scores) : equal(g, scores, scores);
    const Node *order = node_sort(g, scores, 2, true);
    const Node *corners = low_and_high_corners(g, node_cast(g, boxes, DT_F32), options.centred);
    corners = ops_gather_broadcast(g, corners, ops_unsqueeze(g, ops_merge_axes(g, order, 1, 3), 2), 1);
    const Node *kept = node_suppress(g, node_reshape(g, corners, SHAPE(lines, n, 4)),
                                     ops_merge_axes(g, node_gather(g, eligible, order, 2), 0, 2),
                                     options.overlap ? options.overlap : node_float(g, DT_F32, 0), limit);
    const Node *positions = add(g, times_size(g, node_iota(g, kept->shape, 0), n), ops_merge_axes(g, order, 0, 2));
    return keep_where(g, ops_flatten(g, kept), ops_flatten(g, positions), (Bounds){0, most});
}
