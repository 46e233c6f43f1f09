#include "ops/sizing.h"

#include "ops/indexing.h"

/* ---- Slicing. Each end is clamped only on the side that matters, so that plain slices have plain sizes. ---- */

static Size from_start(Graph *g, Size position, Size size) {
    return size_select(g, size_less(g, position, 0), size_add(g, position, size), position);
}

/* At least 0. Written as a distance from the end where it can be, so that x[-k:] has min(size, k). */
static Size first_position(Graph *g, Size start, Size size, Size furthest_back) {
    if (size_less(g, start, 0) == 1) return size_sub(g, size, size_min(g, furthest_back, size_mul(g, start, -1)));
    return size_max(g, from_start(g, start, size), 0);
}

/* From `low` up to `high`, there are no more elements than their difference, unless only `high` counts from the end. */
static Size within_gap(Graph *g, Size length, Size low, Size high) {
    Bounds gap = size_bounds(g, size_sub(g, high, low));
    bool holds = gap.low >= 0 || size_bounds(g, high).low >= 0 || size_bounds(g, low).high < 0;
    return holds && size_varies(length) ? size_min(g, length, max64(gap.high, 0)) : length;
}

Span span_of_slice(Graph *g, Size size, Size start, Size end, int64_t step) {
    REQUIRE(g, step != 0, "a step is zero");
    step = clamp64(step, -INT32_MAX, INT32_MAX);
    Size first, length;
    if (step > 0) {
        first = first_position(g, start, size, size);
        length = within_gap(g, size_sub(g, size_min(g, from_start(g, end, size), size), first), start, end);
    } else {
        first = size_min(g, first_position(g, start, size, size_max(g, size, 1)), size_sub(g, size, 1));
        length = size_sub(g, first, size_max(g, from_start(g, end, size), -1));
    }
    length = size_clamp(g, length, 0, size_bounds(g, size).high);
    return (Span){first, size_ceil_div(g, length, step > 0 ? step : -step), step};
}

const Node *ops_slice(Graph *g, const Node *x, int axis, Size start, Size count) {
    if (!size_varies(count)) return node_slice(g, x, axis, start, count, 1);
    Size size = x->shape.dims[axis], left = size_sub(g, size, start);
    x = node_check(g, x, size_min(g, size_at_most(g, 0, count), size_at_most(g, count, left)), count, left,
                   "cannot take {1} elements where there are {2}");
    return ops_stretch(g, x, axis, start, size_clamp(g, count, 0, size_bounds(g, size).high), 1);
}

/* ---- Reshaping ---- */

enum { MOST_ROOM_UNASKED = 1 << 24 };

/* A size that is 0 only when x is empty stays as plain as it is, on the condition that copying would give 0 too. */
static Size copied_if_zero(Graph *g, const Node **x, int axis, Size size) {
    Size is_zero = size_equal(g, size, 0), quotient;
    Size own = axis < (*x)->shape.rank ? (*x)->shape.dims[axis] : 0;
    if (!size_varies(is_zero) || own == size || !size_divides(g, (*x)->count, size, &quotient))
        return size_select(g, is_zero, own, size);
    *x = node_check(g, *x, size_at_most(g, is_zero, size_equal(g, own, 0)), own, 0,
                    "reshape: a size turned out 0, which stands for the input's {1}; set allowzero");
    return size;
}

static Size span_but_zeros(Graph *g, Shape shape) {
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = size_max(g, shape.dims[i], 1);
    return size_span(g, shape, 0, shape.rank);
}

/* What is left of x by the other sizes, or -1. With an empty axis on both sides, the other axes still tell. */
static Size size_left(Graph *g, const Node *x, Shape others) {
    Size want = size_span(g, others, 0, others.rank), quotient;
    if (x->count && size_divides(g, x->count, want, &quotient)) return quotient;
    Size have = size_select(g, size_equal(g, want, 0), span_but_zeros(g, x->shape), x->count);
    want = span_but_zeros(g, others);
    return size_mod(g, have, want) == 0 || size_varies(have) || size_varies(want) ? size_div(g, have, want) : -1;
}

/* No size is larger than x's count. That saves asking for room, unless several such sizes would multiply. */
static Shape within_count(Graph *g, const Node **x, Shape shape) {
    Bounds count = size_bounds(g, (*x)->count);
    int64_t most = count.high, room = 1, open = 0;
    for (int i = 0; i < shape.rank; i++) most /= max64(size_bounds(g, shape.dims[i]).low, 1);
    most = max64(most, count.low ? 0 : g->room);
    for (int i = 0; i < shape.rank; i++) {
        int64_t high = size_bounds(g, shape.dims[i]).high;
        open += bounds_need_room((Bounds){0, high});
        room = size_mul(g, room, min64(high, max64(most, 1)));
    }
    for (int i = 0; (open == 1 || room <= MOST_ROOM_UNASKED) && i < shape.rank; i++) {
        Bounds own = size_bounds(g, shape.dims[i]);
        if (!size_varies(shape.dims[i]) || !bounds_need_room(own)) continue;
        int64_t limit = max64(most, 1) * max64(own.low, 1);
        *x = node_check(g, *x, size_at_most(g, shape.dims[i], limit), shape.dims[i], (*x)->count,
                        "reshape: a size of {1} is too large for {2} elements");
        shape.dims[i] = size_min(g, shape.dims[i], limit);
    }
    return shape;
}

const Node *ops_reshape(Graph *g, const Node *x, Shape asked, bool zero_copies) {
    int inferred = -1;
    for (int i = asked.rank - 1; i >= 0; i--)
        if (asked.dims[i] == -1) inferred = i;
    Size is_left[MAX_RANK] = {0}, infers = 0;
    Shape shape = asked;
    for (int i = 0; i < shape.rank; i++) {
        Size size = asked.dims[i];
        is_left[i] = inferred >= 0 || size_is_given(g, size) ? i == inferred : size_equal(g, size, -1);
        infers |= is_left[i] != 0;
        if (zero_copies) size = copied_if_zero(g, &x, i, size);
        size = size_select(g, is_left[i], 1, size);
        if (size_varies(size)) REQUIRE_SIZES(g, x, size_at_most, 0, size, "reshape: a size cannot be {2}");
        shape.dims[i] = size_varies(size) ? size_max(g, size, 0) : size;
    }
    require_shape(g, shape);
    Size left = infers ? size_left(g, x, shape) : 0;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = size_select(g, is_left[i], left, shape.dims[i]);
    REQUIRE(g, left >= 0 || inferred < 0, "cannot reshape %s to %s", shape_text(x->shape).text, shape_text(shape).text);
    if (x->count) shape = within_count(g, &x, shape);
    return node_reshape(g, x, shape);
}

/* ---- Broadcasting ---- */

const Node *ops_broadcast(Graph *g, const Node *x, Shape asked) {
    Shape shape = shape_broadcast(g, "expand", x->shape, asked);
    for (int back = 1; back <= min64(x->shape.rank, asked.rank); back++) {
        int axis = x->shape.rank - back;
        Size own = x->shape.dims[axis], other = asked.dims[asked.rank - back];
        if (own == other || own == 1 || other == 1) continue;
        Size repeats = size_equal(g, own, 1), gives_way = size_equal(g, other, 1);
        x = node_check(g, x, size_max(g, size_equal(g, own, other), size_max(g, repeats, gives_way)), own, other,
                       "expand: sizes {1} and {2} do not broadcast");
        Size size = !repeats ? own : size_in_room(g, gives_way ? size_select(g, repeats, other, own) : other);
        if (repeats) x = ops_take(g, x, times_size(g, ops_count(g, size), size_sub(g, 1, repeats)), axis);
        shape.dims[shape.rank - back] = size;
    }
    return node_expand(g, x, shape);
}
