#include "ops/indexing.h"

#include "graph/evaluate.h"
#include <inttypes.h>

static int64_t constant_at(Graph *g, const Node *indices, int64_t position) {
    return scalar_load(indices->dtype, node_values(g, indices), position).i;
}

/* The lowest and highest of constant indices. Fails on one that an axis of at most this size cannot have. */
static Bounds constant_range(Graph *g, const Node *indices, int64_t size) {
    const void *values = node_values(g, indices);
    Bounds range = {size, -size - 1};
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t index = scalar_load(indices->dtype, values, i).i;
        REQUIRE(g, index >= -size && index < size, "index %" PRId64 " is out of range for an axis of size %" PRId64,
                index, size);
        range = (Bounds){min64(range.low, index), max64(range.high, index)};
    }
    return range;
}

static const Node *constant_positions(Graph *g, const Node *indices, int64_t size) {
    const void *values = node_values(g, indices);
    int32_t *positions = NEW(g->job, int32_t, indices->count);
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t index = scalar_load(indices->dtype, values, i).i;
        positions[i] = (int32_t)(index < 0 ? index + size : index);
    }
    return node_const(g, DT_I32, indices->shape, positions);
}

/* int32 places on an axis of x, counted from `origin`. */
typedef struct {
    const Node *offsets;
    Size origin; /* the axis's size, for constants that all count from an end which varies; else 0 */
} Places;

/* What is out of range stays so. x gets the check that constants need if its axis varies. */
static Places to_places(Graph *g, const Node **x, int axis, const Node *indices) {
    REQUIRE(g, dtype_is_int(indices->dtype), "indices are %s, not integers", dtype_name(indices->dtype));
    Size size = (*x)->shape.dims[axis];
    if (indices->constant) {
        Bounds range = constant_range(g, indices, size_varies(size) ? INT32_MAX : size);
        if (!size_varies(size) || !indices->count) return (Places){constant_positions(g, indices, size), 0};
        int64_t furthest = range.high >= -range.low ? range.high : range.low;
        *x = node_check(g, *x, size_at_most(g, furthest < 0 ? -furthest : furthest + 1, size), furthest, size,
                        "index {1} is out of range for an axis of size {2}");
        if (range.low >= 0 || range.high < 0)
            return (Places){constant_positions(g, indices, 0), range.high < 0 ? size : 0};
    }
    if (dtype_size(indices->dtype) == 8 || indices->dtype == DT_U32)
        indices = clamp_size(g, indices, dtype_is_signed(indices->dtype) ? size_sub(g, -1, size) : 0, size);
    indices = node_cast(g, indices, DT_I32);
    return (Places){node_select(g, is_negative(g, indices), plus_size(g, indices, size), indices), 0};
}

static const Node *to_positions(Graph *g, const Node **x, int axis, const Node *indices) {
    Places places = to_places(g, x, axis, indices);
    return plus_size(g, places.offsets, places.origin);
}

/* An axis that turns out empty has no element to clamp to. */
static const Node *require_readable(Graph *g, const Node *result, Size size, const Node *indices) {
    if (indices->constant || (!size_varies(size) && !size_varies(indices->count))) return result;
    return node_check(g, result, size_max(g, size_less(g, 0, size), size_equal(g, indices->count, 0)), indices->count,
                      size, "gather: cannot read {1} places on an axis of size {2}");
}

/* Whether constant positions are offset + i * strides[0] + j * strides[1] + ... */
static bool evenly_spaced(Graph *g, const Node *positions, View *spacing) {
    if (!positions->constant || positions->count == 0) return false;
    Shape shape = positions->shape;
    View plain = view_identity(shape);
    const void *values = node_values(g, positions);
    *spacing = (View){.offset = constant_at(g, positions, 0)};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 1)
            spacing->strides[axis] = constant_at(g, positions, plain.strides[axis]) - spacing->offset;
    for (int64_t i = 0; i < positions->count; i++) {
        int64_t expected = spacing->offset;
        for (int axis = 0; axis < shape.rank; axis++)
            expected += i / plain.strides[axis] % shape.dims[axis] * spacing->strides[axis];
        if (scalar_load(DT_I32, values, i).i != expected) return false;
    }
    return true;
}

const Node *ops_gather_broadcast(Graph *g, const Node *x, const Node *indices, int axis) {
    return node_gather(g, x, node_expand(g, indices, shape_with(x->shape, axis, indices->shape.dims[axis])), axis);
}

const Node *ops_take(Graph *g, const Node *x, const Node *indices, int axis) {
    require_axis(g, "gather", x, axis);
    Places places = to_places(g, &x, axis, indices);
    Shape shape = shape_remove(x->shape, axis);
    int rank = indices->shape.rank;
    for (int i = 0; i < rank; i++) shape = shape_insert(g, shape, axis + i, indices->shape.dims[i]);

    View spacing;
    if (!evenly_spaced(g, places.offsets, &spacing)) {
        const Node *positions = ops_along(g, plus_size(g, places.offsets, places.origin), x->shape.rank, axis);
        return node_reshape(
            g, require_readable(g, ops_gather_broadcast(g, x, positions, axis), x->shape.dims[axis], indices), shape);
    }
    Stride along[MAX_RANK] = {0};
    Size starts[MAX_RANK] = {0};
    starts[axis] = size_add(g, places.origin, spacing.offset);
    for (int i = 0; i < shape.rank; i++)
        along[i] = i < axis          ? (Stride){1, 1U << i}
                   : i < axis + rank ? (Stride){(int32_t)spacing.strides[i - axis], 1U << axis}
                                     : (Stride){1, 1U << (i - rank + 1)};
    return node_arrange(g, x, shape, along, starts);
}

/* The part of x that `indices` covers on the other axes. */
static const Node *covered_part(Graph *g, const Node *x, const Node *indices, int axis) {
    require_axis(g, "index", x, axis);
    bool fits = indices->shape.rank == x->shape.rank;
    for (int i = 0; fits && i < x->shape.rank; i++)
        fits = i == axis || size_at_most(g, indices->shape.dims[i], x->shape.dims[i]);
    REQUIRE(g, fits, "indices of shape %s do not fit data of shape %s", shape_text(indices->shape).text,
            shape_text(x->shape).text);
    for (int i = 0; i < x->shape.rank; i++)
        if (i != axis) x = node_slice(g, x, i, 0, indices->shape.dims[i], 1);
    return x;
}

const Node *ops_gather_elements(Graph *g, const Node *x, const Node *indices, int axis) {
    x = covered_part(g, x, indices, axis);
    const Node *positions = to_positions(g, &x, axis, indices);
    return require_readable(g, node_gather(g, x, positions, axis), x->shape.dims[axis], indices);
}

static const Node *scatter(Graph *g, Op combine, const Node *x, const Node *positions, const Node *updates, int axis) {
    if (x->dtype == DT_BOOL && combine != OP_SELECT) combine = combine == OP_ADD || combine == OP_MAX ? OP_MAX : OP_MIN;
    return node_scatter(g, combine, x, positions, updates, axis);
}

const Node *ops_scatter_elements(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates,
                                 int axis) {
    covered_part(g, x, indices, axis);
    const Node *positions = to_positions(g, &x, axis, indices);
    REQUIRE(g, shapes_may_match(g, indices->shape, updates->shape),
            "scatter: indices %s and updates %s differ in shape", shape_text(indices->shape).text,
            shape_text(updates->shape).text);
    updates = node_assume(g, updates, indices->shape);
    Size none[MAX_RANK] = {0}, missing[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++)
        missing[i] = i == axis ? 0 : size_sub(g, x->shape.dims[i], indices->shape.dims[i]);
    return scatter(g, combine, x, node_pad(g, positions, none, missing, (Scalar){.i = -1}),
                   node_pad(g, updates, none, missing, (Scalar){0}), axis);
}

/* Coordinates on x's axes from `first` on, as positions in those axes merged into one. */
typedef struct {
    const Node *data; /* x, with its checks */
    const Node *positions, *inside;
    int end;     /* of the axes that the coordinates cover */
    Shape shape; /* of all that they point at */
} Coordinates;

static Coordinates merge_coordinates(Graph *g, const Node *x, const Node *indices, int first) {
    int last = indices->shape.rank - 1;
    bool fits = first >= 0 && last >= first &&
                size_fixed(g, indices->shape.dims[last], "the last axis of the indices") <= x->shape.rank - first;
    for (int i = 0; fits && i < first; i++) fits = size_equal(g, indices->shape.dims[i], x->shape.dims[i]);
    REQUIRE(g, fits, "coordinates of shape %s do not fit data of shape %s", shape_text(indices->shape).text,
            shape_text(x->shape).text);
    for (int i = 0; i < first; i++) x = node_assume(g, x, shape_with(x->shape, i, indices->shape.dims[i]));
    Coordinates c = {x, .end = first + (int)indices->shape.dims[last], .shape = shape_remove(indices->shape, last)};
    c.positions = node_full(g, DT_I32, c.shape, (Scalar){0});
    c.inside = node_int(g, DT_BOOL, 1);
    for (int axis = first; axis < c.end; axis++) {
        Size size = x->shape.dims[axis];
        const Node *position = to_positions(g, &c.data, axis, ops_at(g, indices, last, axis - first));
        const Node *clamped = clamp_size(g, position, 0, size_sub(g, size, 1));
        c.positions = add(g, times_size(g, c.positions, size), clamped);
        c.inside = both(g, c.inside, equal(g, position, clamped));
    }
    for (int axis = c.end; axis < x->shape.rank; axis++)
        c.shape = shape_insert(g, c.shape, c.shape.rank, x->shape.dims[axis]);
    return c;
}

const Node *ops_gather_nd(Graph *g, const Node *x, const Node *indices, int batch_rank) {
    Coordinates c = merge_coordinates(g, x, indices, batch_rank);
    x = c.data;
    if (batch_rank == 0) return ops_take(g, ops_merge_axes(g, x, 0, c.end), c.positions, 0);
    Shape in = x->shape, given = c.positions->shape;
    Size batch = size_span(g, in, 0, batch_rank);
    x = node_reshape(g, x, SHAPE(batch, size_span(g, in, batch_rank, c.end), size_span(g, in, c.end, in.rank)));
    const Node *positions = node_reshape(g, c.positions, SHAPE(batch, size_span(g, given, batch_rank, given.rank), 1));
    return node_reshape(g, require_readable(g, ops_gather_broadcast(g, x, positions, 1), x->shape.dims[1], positions),
                        c.shape);
}

/* Exporters write `x[:, a:b] = updates` as a scatter with constant coordinates. That is a concatenation, which fuses.
 * Both operands are [rows, columns]. Returns NULL for any other pattern. */
static const Node *assign_slice(Graph *g, const Node *x, const Node *positions, const Node *updates) {
    int64_t count = positions->count, run = 1;
    if (!positions->constant || count == 0 || size_varies(x->shape.dims[0])) return NULL;
    int64_t start = constant_at(g, positions, 0);
    while (run < count && constant_at(g, positions, run) == start + run) run++;
    int64_t runs = count / run, period = x->shape.dims[0] / runs;
    View spacing;
    if (count % run || x->shape.dims[0] % runs || start + run > period) return NULL;
    if (!evenly_spaced(g, ops_split_axis(g, positions, 0, runs), &spacing) ||
        (runs > 1 && spacing.strides[0] != period))
        return NULL;
    x = ops_split_axis(g, x, 0, runs);
    return CONCAT(g, 1, node_slice(g, x, 1, 0, start, 1), ops_split_axis(g, updates, 0, runs),
                  node_slice(g, x, 1, start + run, period - start - run, 1));
}

const Node *ops_scatter_nd(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates) {
    Coordinates c = merge_coordinates(g, x, indices, 0);
    REQUIRE(g, shapes_may_match(g, c.shape, updates->shape),
            "scatter: updates have shape %s, but the coordinates need %s", shape_text(updates->shape).text,
            shape_text(c.shape).text);
    const Node *positions = ops_flatten(g, node_select(g, c.inside, c.positions, node_int(g, DT_I32, -1)));
    Size columns = size_span(g, x->shape, c.end, x->shape.rank);
    const Node *rows = node_reshape(g, c.data, SHAPE(size_span(g, x->shape, 0, c.end), columns));
    updates = node_reshape(g, node_assume(g, updates, c.shape), SHAPE(positions->count, columns));
    const Node *result = combine == OP_SELECT ? assign_slice(g, rows, positions, updates) : NULL;
    if (!result)
        result = scatter(g, combine, rows, node_expand(g, ops_unsqueeze(g, positions, 1), updates->shape), updates, 0);
    return node_reshape(g, result, x->shape);
}

/* Each place reads the update that lands on it, if one does, which fuses where a scatter would not. */
const Node *ops_write_at(Graph *g, const Node *x, const Node *update, const Node *starts, int axis, bool wraps) {
    update = require_same_but_axis(g, "scatter", x, update, axis);
    if (update->count == 0) return x;
    starts = ops_along(g, node_cast(g, starts, DT_I64), x->shape.rank, 0);
    const Node *from = sub(g, node_cast(g, ops_positions(g, x->shape, axis), DT_I64), starts);
    if (wraps) from = ops_mod(g, from, size_node(g, x->shape.dims[axis]));
    const Node *clamped = clamp_size(g, from, 0, size_sub(g, update->shape.dims[axis], 1));
    const Node *lands = equal(g, from, clamped);
    if (size_bounds(g, update->shape.dims[axis]).low < 1) lands = both(g, lands, at_most(g, like(g, from, 0), from));
    const Node *written = ops_gather_broadcast(g, update, node_cast(g, clamped, DT_I32), axis);
    return node_select(g, lands, written, x);
}

const Node *ops_one_hot(Graph *g, const Node *indices, Size depth, int axis) {
    depth = size_in_room(g, depth);
    indices = ops_unsqueeze(g, node_cast(g, indices, DT_I64), axis);
    indices = node_select(g, is_negative(g, indices), plus_size(g, indices, depth), indices);
    return equal(g, indices, node_cast(g, ops_positions(g, shape_with(indices->shape, axis, depth), axis), DT_I64));
}

const Node *ops_reverse_sequence(Graph *g, const Node *x, const Node *lengths, int time_axis, int batch_axis) {
    const Node *step = ops_positions(g, x->shape, time_axis);
    const Node *last = plus(g, ops_along(g, node_cast(g, lengths, DT_I32), x->shape.rank, batch_axis), -1);
    return ops_gather_broadcast(g, x, node_select(g, at_most(g, step, last), sub(g, last, step), step), time_axis);
}
