/* A pool is a pad, one view that adds the window's axes, and a reduction over those. */
#include "graph/mark.h"
#include "ops/indexing.h"
#include "ops/window.h"

#include <inttypes.h>

void require_sliding(Graph *g, Shape input, const Sliding *sliding) {
    REQUIRE(g, sliding->rank >= 1 && sliding->rank <= MAX_SPATIAL_RANK && input.rank == sliding->rank + 2,
            "a window with %d axes does not fit an input of shape %s", sliding->rank, shape_text(input).text);
    for (int i = 0; i < sliding->rank; i++) {
        Slide s = sliding->axes[i];
        REQUIRE(g,
                min64(s.taps, min64(s.stride, s.dilation)) >= 1 && max64(s.taps, max64(s.stride, s.dilation)) < 1 << 24,
                "a window cannot have size %" PRId64 ", stride %" PRId64 " and dilation %" PRId64, s.taps, s.stride,
                s.dilation);
        Bounds before = size_bounds(g, s.before), after = size_bounds(g, s.after);
        REQUIRE(g, min64(before.low, after.low) > -(1 << 24) && max64(before.high, after.high) < 1 << 24, "%s",
                check_message(g->job, "a window cannot have pads of {1} and {2}", s.before, s.after));
    }
}

/* The furthest into the padded axis that a window may start. It differs from the size by a number. */
static Size latest_start(Graph *g, const Sliding *sliding, int axis, Size size) {
    Slide s = sliding->axes[axis];
    Size end = size_add(g, size, s.before), room = size_add(g, end, size_sub(g, s.after, slide_reach(s)));
    if (!sliding->keeps_partial) return room;
    return size_max(g, size_sub(g, room, 1), size_min(g, size_add(g, room, s.stride - 1), size_sub(g, end, 1)));
}

Size sliding_positions(Graph *g, const Sliding *sliding, int axis, const Node **x) {
    Slide s = sliding->axes[axis];
    Size size = (*x)->shape.dims[2 + axis], latest = latest_start(g, sliding, axis, size);
    *x =
        node_check(g, *x, size_at_most(g, 0, latest), slide_reach(s), size_add(g, size, size_add(g, s.before, s.after)),
                   "a window of {1} does not fit a padded input of {2}");
    return size_add(g, size_div(g, latest, s.stride), 1);
}

/* How far the last window reaches past the end of the axis. Where that varies, the most that it can. */
static Size overhang(Graph *g, const Sliding *sliding, int axis, Size size) {
    Slide s = sliding->axes[axis];
    Size latest = latest_start(g, sliding, axis, size), unused = size_mod(g, latest, s.stride);
    Size most = size_sub(g, size_add(g, latest, slide_reach(s)), size_add(g, size, s.before));
    return size_sub(g, most, size_varies(unused) ? 0 : unused);
}

static void keep_axes(Stride *along, int rank) {
    for (int i = 0; i < rank; i++) along[i] = (Stride){1, 1U << i};
}

/* [batch, channels, positions..., taps...] */
static const Node *windows(Graph *g, const Node *x, const Sliding *sliding, const Node *fill) {
    require_sliding(g, x->shape, sliding);
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    Shape shape = x->shape;
    Stride along[MAX_RANK];
    keep_axes(along, shape.rank);
    for (int i = 0; i < sliding->rank; i++) {
        Slide s = sliding->axes[i];
        shape.dims[2 + i] = sliding_positions(g, sliding, i, &x);
        along[2 + i].step = (int32_t)s.stride;
        along[shape.rank] = (Stride){(int32_t)s.dilation, 1U << (2 + i)};
        shape.dims[shape.rank++] = s.taps;
        before[2 + i] = s.before;
        after[2 + i] = size_max(g, overhang(g, sliding, i, x->shape.dims[2 + i]), 0);
    }
    return node_arrange(g, ops_pad(g, x, before, after, PAD_CONSTANT, fill), shape, along, NULL);
}

static uint32_t tap_axes(const Sliding *sliding) { return axes_between(2 + sliding->rank, 2 + 2 * sliding->rank); }

static const Node *reduce_taps(Graph *g, Op combine, const Node *taps, const Sliding *sliding) {
    return ops_squeeze(g, node_reduce(g, combine, taps, tap_axes(sliding)), tap_axes(sliding));
}

static const Node *max_windows(Graph *g, const Node *x, const Sliding *sliding) {
    return windows(g, x, sliding, node_scalar(g, x->dtype, scalar_lowest(x->dtype)));
}

const Node *ops_max_pool(Graph *g, const Node *x, Sliding sliding) {
    const Node *taps = max_windows(g, x, &sliding);
    uint32_t axes = tap_axes(&sliding);
    return ops_squeeze(
        g, node_marked(g, node_reduce(g, OP_MAX, taps, axes), (Mark){MARK_FIRST_MAXIMUM, axes}, &taps, 1), axes);
}

static const Node *numbered(Graph *g, Shape shape) {
    require_shape(g, shape);
    return node_reshape(g, ops_count(g, size_span(g, shape, 0, shape.rank)), shape);
}

static const Node *numbered_by_columns(Graph *g, Shape shape) {
    Shape reversed = shape;
    int order[MAX_RANK] = {0, 1};
    for (int i = 2; i < shape.rank; i++) {
        order[i] = shape.rank + 1 - i;
        reversed.dims[i] = shape.dims[order[i]];
    }
    return node_permute(g, numbered(g, reversed), order);
}

const Node *ops_max_pool_positions(Graph *g, const Node *x, Sliding sliding, bool column_major) {
    const Node *taps = max_windows(g, x, &sliding), *nowhere = node_int(g, DT_I32, INT32_MAX);
    const Node *wins = either(g, equal(g, taps, node_reduce(g, OP_MAX, taps, tap_axes(&sliding))), is_nan(g, taps));
    const Node *places = windows(g, numbered(g, x->shape), &sliding, nowhere);
    const Node *first = reduce_taps(g, OP_MIN, node_select(g, wins, places, nowhere), &sliding);
    return column_major ? ops_take(g, ops_flatten(g, numbered_by_columns(g, x->shape)), first, 0) : first;
}

const Node *ops_sum_pool(Graph *g, const Node *x, Sliding sliding) {
    return reduce_taps(g, OP_ADD, windows(g, x, &sliding, NULL), &sliding);
}

/* How many taps of each window on one axis count towards its mean: a scalar if all of them always do. */
static const Node *counted_taps(Graph *g, const Sliding *sliding, int axis, const Node *x, bool counts_padding) {
    Slide s = sliding->axes[axis];
    Size size = x->shape.dims[2 + axis], positions = sliding_positions(g, sliding, axis, &x);
    Size low = counts_padding ? 0 : s.before, counted_after = counts_padding ? s.after : 0;
    if (size_at_most(g, low, 0) == 1 && size_at_most(g, overhang(g, sliding, axis, size), counted_after) == 1)
        return node_int(g, DT_I32, s.taps);
    Size end = size_add(g, size, size_add(g, s.before, counted_after));
    const Node *start = times(g, ops_along(g, ops_count(g, positions), 2, 0), (double)s.stride);
    const Node *at = add(g, start, times(g, ops_count(g, s.taps), (double)s.dilation));
    const Node *counted =
        node_cast(g, both(g, at_most(g, size_as(g, low, DT_I32), at), less(g, at, size_as(g, end, DT_I32))), DT_I32);
    return ops_along(g, node_reduce(g, OP_ADD, counted, 2), sliding->rank, axis);
}

const Node *ops_average_pool(Graph *g, const Node *x, Sliding sliding, bool counts_padding) {
    const Node *sums = ops_sum_pool(g, ops_to_float(g, x), sliding), *count = node_int(g, DT_I32, 1);
    for (int i = 0; i < sliding.rank; i++) count = mul(g, count, counted_taps(g, &sliding, i, x, counts_padding));
    count = node_cast(g, maximum(g, count, like(g, count, 1)), sums->dtype);
    return ops_from_float(g, divide(g, sums, count), x->dtype);
}

/* Adds up windows that overlap along one axis, from [outer, taps, middle, positions, inner] to [outer, middle, size,
 * inner]. The places that leave the same remainder by the stride (a phase) all take the same taps. */
static const Node *overlap_windows(Graph *g, const Node *x, Slide s, Size size) {
    if (s.stride > 1 && s.dilation > 1) x = ops_dilate(g, x, 1, s.dilation), s.taps = slide_reach(s), s.dilation = 1;
    int64_t taps = ceil_div(s.taps, s.stride), reach = (taps - 1) * s.dilation;
    x = ops_flip(g, ops_split_axis(g, ops_pad_axis(g, x, 1, 0, taps * s.stride - s.taps, NULL), 1, taps), 1);
    x = ops_pad_axis(g, x, 4, reach, reach, NULL);

    /* [outer, middle, places, phases, inner, taps, taps], of which the last two then move together. */
    const Size *in = x->shape.dims;
    Shape shape = SHAPE(in[0], in[3], size_sub(g, in[4], reach), in[2], in[5], taps, taps);
    Stride along[MAX_RANK] = {
        {1, 1}, {1, 1 << 3}, {1, 1 << 4}, {1, 1 << 2}, {1, 1 << 5}, {1, 1 << 1}, {(int32_t)s.dilation, 1 << 4}};
    x = node_arrange(g, x, shape, along, NULL);
    keep_axes(along, 5);
    along[5] = (Stride){1, 1 << 5 | 1 << 6};
    x = node_arrange(g, x, shape_remove(shape, 6), along, NULL);
    x = ops_merge_axes(g, ops_at(g, node_reduce(g, OP_ADD, x, 1 << 5), 5, 0), 2, 4);
    return ops_pad_axis(g, x, 2, size_mul(g, s.before, -1), size_sub(g, size_add(g, size, s.before), x->shape.dims[2]),
                        NULL);
}

const Node *ops_fold_columns(Graph *g, const Node *columns, Shape sizes, Sliding sliding) {
    Shape image = shape_insert(g, shape_insert(g, sizes, 0, 1), 0, 1);
    const Shape each = windows(g, node_full(g, DT_BOOL, image, (Scalar){0}), &sliding, NULL)->shape;
    int64_t taps = shape_span(each, image.rank, each.rank);
    Size positions = size_span(g, each, 2, image.rank);
    const Size *in = columns->shape.dims;
    REQUIRE(g,
            columns->shape.rank == 3 && size_equal(g, size_mod(g, in[1], taps), 0) && size_equal(g, in[2], positions),
            "columns of shape %s do not hold %s", shape_text(columns->shape).text,
            check_message(g->job, "{1} windows of {2}", positions, taps));
    image.dims[0] = in[0];
    image.dims[1] = size_div(g, in[1], taps);
    const Node *x = widen(g, node_assume(g, columns, SHAPE(in[0], size_mul(g, image.dims[1], taps), positions)));
    for (int i = 0; i < sliding.rank; i++) {
        Size middle = size_mul(g, size_span(g, each, image.rank + i + 1, each.rank), size_span(g, sizes, 0, i));
        Shape shape = SHAPE(size_span(g, image, 0, 2), sliding.axes[i].taps, middle, each.dims[2 + i],
                            size_span(g, each, 3 + i, image.rank));
        x = overlap_windows(g, node_reshape(g, x, shape), sliding.axes[i], sizes.dims[i]);
    }
    return node_cast(g, node_reshape(g, x, image), columns->dtype);
}

const Node *ops_local_response_norm(Graph *g, const Node *x, int64_t size, double alpha, double beta, double bias) {
    const Node *wide = widen(g, x);
    const Node *squares = ops_pad_axis(g, square(g, wide), 1, (size - 1) / 2, size / 2, NULL);
    Stride along[MAX_RANK];
    keep_axes(along, x->shape.rank);
    Shape shape = shape_insert(g, x->shape, x->shape.rank, size);
    along[x->shape.rank] = along[1];
    const Node *sums = node_reduce(g, OP_ADD, node_arrange(g, squares, shape, along, NULL), 1U << x->shape.rank);
    const Node *base = plus(g, times(g, node_reshape(g, sums, x->shape), alpha / (double)size), bias);
    return node_cast(g, mul(g, wide, node_binary(g, OP_POW, base, like(g, base, -beta))), x->dtype);
}
