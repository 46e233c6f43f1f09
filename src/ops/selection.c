#include "ops/selection.h"

#include "ops/indexing.h"
#include <math.h>

static const Node *zeros(Graph *g, Size count) { return node_full(g, DT_I32, SHAPE(count), (Scalar){0}); }

/* The caller knows the least number that are true. A stable sort puts their positions first. */
static const Node *where_true(Graph *g, const Node *mask, int64_t least) {
    Scalar all;
    if (mask->count == 0) return zeros(g, 0);
    if (node_is_uniform(mask, &all)) return ops_count(g, all.i ? mask->count : 0);
    const Node *total = ops_at(g, node_reduce(g, OP_ADD, node_cast(g, mask, DT_I32), 1), 0, 0);
    Bounds bounds = {least, size_bounds(g, mask->count).high};
    Size count = total->constant ? size_of_element(g, total, 0) : size_decided(g, node_cast(g, total, DT_I64), bounds);
    return ops_stretch(g, node_sort(g, mask, 0, true, count), 0, 0, count, 1);
}

const Node *ops_select_true(Graph *g, const Node *mask) { return where_true(g, mask, 0); }

static const Node *ascending(Graph *g, const Node *vector) { return node_sort(g, vector, 0, false, vector->count); }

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
        order = node_gather(g, order, ascending(g, node_gather(g, ops_at(g, rows, 1, column), order, 0)), 0);
    rows = ops_take(g, rows, order, 0);
    const Node *place = ops_count(g, count), *same = equal(g, rows, ops_take(g, rows, plus(g, place, -1), 0));
    const Node *starts =
        either(g, equal(g, place, like(g, place, 0)), invert(g, ops_flatten(g, node_reduce(g, OP_MIN, same, 1U << 1))));

    Unique u = {.first = node_gather(g, order, where_true(g, starts, min64(size_bounds(g, count).low, 1)), 0)};
    u.inverse = put_back(g, plus(g, node_scan(g, OP_ADD, node_cast(g, starts, DT_I32), 0), -1), order);
    if (!sorted) {
        const Node *by_appearance = ascending(g, u.first);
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
    const Size batch = scores->shape.dims[0], n = scores->shape.dims[2];
    REQUIRE(g, scores->shape.rank == 3 && shapes_may_match(g, boxes->shape, SHAPE(batch, n, 4)),
            "boxes %s do not fit scores %s", shape_text(boxes->shape).text, shape_text(scores->shape).text);
    Size most = options.limit ? size_clamp(g, size_of_element(g, options.limit, 0), 0, n) : 0;
    if (most == 0 || scores->count == 0) return zeros(g, 0);
    boxes = low_and_high_corners(g, node_cast(g, node_assume(g, boxes, SHAPE(batch, n, 4)), DT_F32), options.centred);
    if (options.kinds) boxes = CONCAT(g, 2, boxes, node_cast(g, options.kinds, DT_F32));
    const Node *lowest = options.lowest_score; /* no score is above NaN */
    lowest = lowest ? node_select(g, is_nan(g, lowest), like(g, lowest, INFINITY), lowest) : like(g, boxes, NAN);
    const Node *kept = node_suppress(g, node_cast(g, scores, DT_F32), most, boxes, lowest,
                                     options.overlap ? options.overlap : like(g, boxes, 0));
    kept = ops_flatten(g, ops_stretch(g, kept, 2, 0, most, 1));
    const Node *places = ops_select_true(g, invert(g, is_negative(g, kept)));
    return add(g, times_size(g, divide(g, places, like_size(g, places, most)), n), node_gather(g, kept, places, 0));
}
