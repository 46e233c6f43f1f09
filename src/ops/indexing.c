#include "ops/indexing.h"

#include "graph/evaluate.h"
#include <inttypes.h>

static int64_t constant_at(Graph *g, const Node *indices, int64_t position) {
    return scalar_load(indices->dtype, node_values(g, indices), position).i;
}

static const Node *constant_positions(Graph *g, const Node *indices, int64_t size) {
    const void *values = node_values(g, indices);
    int32_t *positions = NEW(g->job, int32_t, indices->count);
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t index = scalar_load(indices->dtype, values, i).i;
        REQUIRE(g, index >= -size && index < size, "index %" PRId64 " is out of range for an axis of size %" PRId64,
                index, size);
        positions[i] = (int32_t)(index < 0 ? index + size : index);
    }
    return node_const(g, DT_I32, indices->shape, positions);
}

/* int32, counted from the start. What is out of range stays so. */
static const Node *to_positions(Graph *g, const Node *indices, int64_t size) {
    REQUIRE(g, dtype_is_int(indices->dtype), "indices are %s, not integers", dtype_name(indices->dtype));
    if (indices->constant) return constant_positions(g, indices, size);
    if (dtype_size(indices->dtype) == 8 || indices->dtype == DT_U32)
        indices = clamp(g, indices, (double)(-size - 1), (double)size);
    indices = node_cast(g, indices, DT_I32);
    return node_select(g, is_negative(g, indices), plus(g, indices, (double)size), indices);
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
    const Node *positions = to_positions(g, indices, x->shape.dims[axis]);
    Shape shape = shape_remove(x->shape, axis);
    int rank = indices->shape.rank;
    for (int i = 0; i < rank; i++) shape = shape_insert(g, shape, axis + i, indices->shape.dims[i]);

    View spacing;
    if (!evenly_spaced(g, positions, &spacing))
        return node_reshape(g, ops_gather_broadcast(g, x, ops_along(g, positions, x->shape.rank, axis), axis), shape);
    View plain = view_identity(x->shape), view = {.offset = spacing.offset * plain.strides[axis]};
    for (int i = 0; i < shape.rank; i++)
        view.strides[i] = i < axis          ? plain.strides[i]
                          : i < axis + rank ? spacing.strides[i - axis] * plain.strides[axis]
                                            : plain.strides[i - rank + 1];
    return node_view(g, x, shape, view);
}

/* The part of x that `indices` covers on the other axes. */
static const Node *covered_part(Graph *g, const Node *x, const Node *indices, int axis) {
    require_axis(g, "index", x, axis);
    bool fits = indices->shape.rank == x->shape.rank;
    for (int i = 0; fits && i < x->shape.rank; i++) fits = i == axis || indices->shape.dims[i] <= x->shape.dims[i];
    REQUIRE(g, fits, "indices of shape %s do not fit data of shape %s", shape_text(indices->shape).text,
            shape_text(x->shape).text);
    for (int i = 0; i < x->shape.rank; i++)
        if (i != axis) x = node_slice(g, x, i, 0, indices->shape.dims[i], 1);
    return x;
}

const Node *ops_gather_elements(Graph *g, const Node *x, const Node *indices, int axis) {
    x = covered_part(g, x, indices, axis);
    return node_gather(g, x, to_positions(g, indices, x->shape.dims[axis]), axis);
}

static const Node *scatter(Graph *g, Op combine, const Node *x, const Node *positions, const Node *updates, int axis) {
    if (x->dtype == DT_BOOL && combine != OP_SELECT) combine = combine == OP_ADD || combine == OP_MAX ? OP_MAX : OP_MIN;
    return node_scatter(g, combine, x, positions, updates, axis);
}

const Node *ops_scatter_elements(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates,
                                 int axis) {
    covered_part(g, x, indices, axis);
    const Node *positions = to_positions(g, indices, x->shape.dims[axis]);
    REQUIRE(g, shape_equal(indices->shape, updates->shape), "scatter: indices %s and updates %s differ in shape",
            shape_text(indices->shape).text, shape_text(updates->shape).text);
    int64_t none[MAX_RANK] = {0}, missing[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) missing[i] = i == axis ? 0 : x->shape.dims[i] - indices->shape.dims[i];
    return scatter(g, combine, x, node_pad(g, positions, none, missing, (Scalar){.i = -1}),
                   node_pad(g, updates, none, missing, (Scalar){0}), axis);
}

/* Coordinates on x's axes from `first` on, as positions in those axes merged into one. */
typedef struct {
    const Node *positions, *inside;
    int end;     /* of the axes that the coordinates cover */
    Shape shape; /* of all that they point at */
} Coordinates;

static Coordinates merge_coordinates(Graph *g, const Node *x, const Node *indices, int first) {
    int last = indices->shape.rank - 1;
    bool fits = first >= 0 && last >= first && indices->shape.dims[last] <= x->shape.rank - first;
    for (int i = 0; fits && i < first; i++) fits = indices->shape.dims[i] == x->shape.dims[i];
    REQUIRE(g, fits, "coordinates of shape %s do not fit data of shape %s", shape_text(indices->shape).text,
            shape_text(x->shape).text);
    Coordinates c = {.end = first + (int)indices->shape.dims[last], .shape = shape_remove(indices->shape, last)};
    c.positions = node_full(g, DT_I32, c.shape, (Scalar){0});
    c.inside = node_int(g, DT_BOOL, 1);
    for (int axis = first; axis < c.end; axis++) {
        int64_t size = x->shape.dims[axis];
        const Node *position = to_positions(g, ops_at(g, indices, last, axis - first), size);
        const Node *clamped = clamp(g, position, 0, (double)size - 1);
        c.positions = add(g, times(g, c.positions, (double)size), clamped);
        c.inside = both(g, c.inside, equal(g, position, clamped));
    }
    for (int axis = c.end; axis < x->shape.rank; axis++)
        c.shape = shape_insert(g, c.shape, c.shape.rank, x->shape.dims[axis]);
    return c;
}

const Node *ops_gather_nd(Graph *g, const Node *x, const Node *indices, int batch_rank) {
    Coordinates c = merge_coordinates(g, x, indices, batch_rank);
    if (batch_rank == 0) return ops_take(g, ops_merge_axes(g, x, 0, c.end), c.positions, 0);
    Shape in = x->shape, given = c.positions->shape;
    int64_t batch = shape_span(in, 0, batch_rank);
    x = node_reshape(g, x, SHAPE(batch, shape_span(in, batch_rank, c.end), shape_span(in, c.end, in.rank)));
    const Node *positions = node_reshape(g, c.positions, SHAPE(batch, shape_span(given, batch_rank, given.rank), 1));
    return node_reshape(g, ops_gather_broadcast(g, x, positions, 1), c.shape);
}

/* Exporters write `x[:, a:b] = updates` as a scatter with constant coordinates. That is a concatenation, which fuses.
 * Both operands are [rows, columns]. Returns NULL for any other pattern. */
static const Node *assign_slice(Graph *g, const Node *x, const Node *positions, const Node *updates) {
    int64_t count = positions->count, run = 1;
    if (!positions->constant || count == 0) return NULL;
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
    REQUIRE(g, shape_equal(c.shape, updates->shape), "scatter: updates have shape %s, but the coordinates need %s",
            shape_text(updates->shape).text, shape_text(c.shape).text);
    const Node *positions = ops_flatten(g, node_select(g, c.inside, c.positions, node_int(g, DT_I32, -1)));
    int64_t columns = shape_span(x->shape, c.end, x->shape.rank);
    const Node *rows = node_reshape(g, x, SHAPE(shape_span(x->shape, 0, c.end), columns));
    updates = node_reshape(g, updates, SHAPE(positions->count, columns));
    const Node *result = combine == OP_SELECT ? assign_slice(g, rows, positions, updates) : NULL;
    if (!result)
        result = scatter(g, combine, rows, node_expand(g, ops_unsqueeze(g, positions, 1), updates->shape), updates, 0);
    return node_reshape(g, result, x->shape);
}

/* Each place reads the update that lands on it, if one does, which fuses where a scatter would not. */
const Node *ops_write_at(Graph *g, const Node *x, const Node *update, const Node *starts, int axis, bool wraps) {
    require_same_but_axis(g, "scatter", x, update, axis);
    if (update->count == 0) return x;
    starts = ops_along(g, node_cast(g, starts, DT_I64), x->shape.rank, 0);
    const Node *from = sub(g, node_cast(g, ops_positions(g, x->shape, axis), DT_I64), starts);
    if (wraps) from = ops_mod(g, from, node_int(g, DT_I64, x->shape.dims[axis]));
    const Node *clamped = clamp(g, from, 0, (double)update->shape.dims[axis] - 1);
    const Node *written = ops_gather_broadcast(g, update, node_cast(g, clamped, DT_I32), axis);
    return node_select(g, equal(g, from, clamped), written, x);
}

const Node *ops_one_hot(Graph *g, const Node *indices, int64_t depth, int axis) {
    indices = ops_unsqueeze(g, node_cast(g, indices, DT_I64), axis);
    indices = node_select(g, is_negative(g, indices), plus(g, indices, (double)depth), indices);
    return equal(g, indices, node_cast(g, ops_positions(g, shape_with(indices->shape, axis, depth), axis), DT_I64));
}

const Node *ops_reverse_sequence(Graph *g, const Node *x, const Node *lengths, int time_axis, int batch_axis) {
    const Node *step = ops_positions(g, x->shape, time_axis);
    const Node *last = plus(g, ops_along(g, node_cast(g, lengths, DT_I32), x->shape.rank, batch_axis), -1);
    return ops_gather_broadcast(g, x, node_select(g, at_most(g, step, last), sub(g, last, step), step), time_axis);
}
