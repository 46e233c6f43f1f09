/* A pool is a pad, one view that adds the window's axes, and a reduction over those. */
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
        REQUIRE(g, min64(s.before, s.after) > -(1 << 24) && max64(s.before, s.after) < 1 << 24,
                "a window cannot have pads of %" PRId64 " and %" PRId64, s.before, s.after);
    }
}

int64_t sliding_positions(Graph *g, const Sliding *sliding, int axis, int64_t size) {
    Slide s = sliding->axes[axis];
    int64_t padded = size + s.before + s.after, room = padded - slide_reach(s);
    int64_t last = sliding->keeps_partial ? ceil_div(room, s.stride) : floor_div(room, s.stride);
    if (sliding->keeps_partial && last * s.stride >= size + s.before) last--;
    REQUIRE(g, last >= 0, "a window of %" PRId64 " does not fit a padded input of %" PRId64, slide_reach(s), padded);
    return last + 1;
}

/* [batch, channels, positions..., taps...] */
static const Node *windows(Graph *g, const Node *x, const Sliding *sliding, const Node *fill) {
    require_sliding(g, x->shape, sliding);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    Shape shape = x->shape;
    for (int i = 0; i < sliding->rank; i++) {
        Slide s = sliding->axes[i];
        shape.dims[2 + i] = sliding_positions(g, sliding, i, x->shape.dims[2 + i]);
        shape.dims[shape.rank++] = s.taps;
        before[2 + i] = s.before;
        after[2 + i] = max64((shape.dims[2 + i] - 1) * s.stride + slide_reach(s) - s.before - x->shape.dims[2 + i], 0);
    }
    x = ops_pad(g, x, before, after, PAD_CONSTANT, fill);
    View view = view_identity(x->shape);
    for (int i = 0; i < sliding->rank; i++) {
        view.strides[2 + sliding->rank + i] = view.strides[2 + i] * sliding->axes[i].dilation;
        view.strides[2 + i] *= sliding->axes[i].stride;
    }
    return node_view(g, x, shape, view);
}

static uint32_t tap_axes(const Sliding *sliding) { return axes_between(2 + sliding->rank, 2 + 2 * sliding->rank); }

static const Node *reduce_taps(Graph *g, Op combine, const Node *taps, const Sliding *sliding) {
    return ops_squeeze(g, node_reduce(g, combine, taps, tap_axes(sliding)), tap_axes(sliding));
}

static const Node *max_windows(Graph *g, const Node *x, const Sliding *sliding) {
    return windows(g, x, sliding, node_scalar(g, x->dtype, scalar_lowest(x->dtype)));
}

const Node *ops_max_pool(Graph *g, const Node *x, Sliding sliding) {
    return reduce_taps(g, OP_MAX, max_windows(g, x, &sliding), &sliding);
}

static const Node *numbered(Graph *g, Shape shape) {
    require_shape(g, shape);
    return node_reshape(g, ops_count(g, shape_count(shape)), shape);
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
static const Node *counted_taps(Graph *g, const Sliding *sliding, int axis, int64_t size, bool counts_padding) {
    Slide s = sliding->axes[axis];
    int64_t positions = sliding_positions(g, sliding, axis, size);
    int64_t low = counts_padding ? -s.before : 0, high = size + (counts_padding ? s.after : 0);
    if (low <= -s.before && (positions - 1) * s.stride - s.before + slide_reach(s) <= high)
        return node_int(g, DT_I32, s.taps);
    const Node *start =
        plus(g, times(g, ops_along(g, ops_count(g, positions), 2, 0), (double)s.stride), (double)-s.before);
    const Node *at = add(g, start, times(g, ops_count(g, s.taps), (double)s.dilation));
    const Node *counted = node_cast(g, equal(g, at, clamp(g, at, (double)low, (double)high - 1)), DT_I32);
    return ops_along(g, node_reduce(g, OP_ADD, counted, 2), sliding->rank, axis);
}

const Node *ops_average_pool(Graph *g, const Node *x, Sliding sliding, bool counts_padding) {
    const Node *sums = ops_sum_pool(g, ops_to_float(g, x), sliding), *count = node_int(g, DT_I32, 1);
    for (int i = 0; i < sliding.rank; i++)
        count = mul(g, count, counted_taps(g, &sliding, i, x->shape.dims[2 + i], counts_padding));
    count = node_cast(g, maximum(g, count, like(g, count, 1)), sums->dtype);
    return ops_from_float(g, divide(g, sums, count), x->dtype);
}

const Node *ops_fold_columns(Graph *g, const Node *columns, Shape sizes, Sliding sliding) {
    Shape image = shape_insert(g, shape_insert(g, sizes, 0, 1), 0, 1);
    const Node *places = windows(g, numbered(g, image), &sliding, node_int(g, DT_I32, -1));
    int64_t taps = shape_span(places->shape, image.rank, places->shape.rank), positions = places->count / taps;
    const int64_t *in = columns->shape.dims;
    REQUIRE(g, columns->shape.rank == 3 && in[1] % taps == 0 && in[2] == positions,
            "columns of shape %s do not hold %" PRId64 " windows of %" PRId64, shape_text(columns->shape).text,
            positions, taps);
    image.dims[0] = in[0];
    image.dims[1] = in[1] / taps;
    places = ops_flatten(g, ops_transpose(g, node_reshape(g, places, SHAPE(positions, taps))));
    const Node *updates = node_reshape(g, widen(g, columns), SHAPE(in[0] * image.dims[1], places->count));
    const Node *zeros = node_full(g, updates->dtype, shape_with(updates->shape, 1, shape_count(sizes)), (Scalar){0});
    const Node *sums = node_scatter(g, OP_ADD, zeros, node_expand(g, places, updates->shape), updates, 1);
    return node_cast(g, node_reshape(g, sums, image), columns->dtype);
}

const Node *ops_local_response_norm(Graph *g, const Node *x, int64_t size, double alpha, double beta, double bias) {
    const Node *wide = widen(g, x);
    const Node *squares = ops_pad_axis(g, square(g, wide), 1, (size - 1) / 2, size / 2, NULL);
    View view = view_identity(squares->shape);
    Shape shape = shape_insert(g, x->shape, x->shape.rank, size);
    view.strides[x->shape.rank] = view.strides[1];
    const Node *sums = node_reduce(g, OP_ADD, node_view(g, squares, shape, view), 1U << x->shape.rank);
    const Node *base = plus(g, times(g, node_reshape(g, sums, x->shape), alpha / (double)size), bias);
    return node_cast(g, mul(g, wide, node_binary(g, OP_POW, base, like(g, base, -beta))), x->dtype);
}
