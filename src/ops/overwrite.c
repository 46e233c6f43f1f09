#include "ops/overwrite.h"

#include "ops/arithmetic.h"
#include "ops/shaping.h"

enum { MOST_ENTRIES = 16, MOST_COORDINATES = 4096 };

static const Node *overwrite(Graph *g, const Node *x, const Node *part, Size *starts) {
    for (int i = 0; i < x->shape.rank; i++) {
        Size count = part->shape.dims[i], last = size_sub(g, x->shape.dims[i], count);
        Size inside = size_min(g, size_at_most(g, 0, starts[i]), size_at_most(g, starts[i], last));
        part = node_check(g, part, inside, count, starts[i], "scatter: {1} elements from {2} do not fit their axis");
        starts[i] = size_clamp(g, starts[i], 0, size_bounds(g, last).high);
    }
    return node_update(g, x, part, starts);
}

static const Node *scatter_from(Graph *g, const Node *x, const Node *update, const Node *starts, int axis) {
    starts = clamp_size(g, node_cast(g, starts, DT_I64), INT32_MIN, x->shape.dims[axis]);
    const Node *places =
        add(g, ops_along(g, node_cast(g, starts, DT_I32), x->shape.rank, 0), ops_positions(g, update->shape, axis));
    return node_scatter(g, OP_SELECT, x, node_expand(g, places, update->shape), update, axis);
}

const Node *ops_overwrite_at(Graph *g, const Node *x, const Node *update, const Node *starts, int axis, bool wraps) {
    update = require_same_but_axis(g, "scatter", x, update, axis);
    int64_t entries = starts->count;
    if (axis == 0 || !x->count) return NULL;
    if (entries > MOST_ENTRIES) return wraps ? NULL : scatter_from(g, x, update, starts, axis);
    if (entries != 1 && entries != x->shape.dims[0]) return NULL;
    if (wraps && (update->shape.dims[axis] != 1 || size_varies(x->shape.dims[axis]))) return NULL;
    for (int64_t b = 0; b < entries; b++) {
        Size at[MAX_RANK] = {b}, start = size_of_element(g, starts, b);
        at[axis] = wraps ? size_mod(g, start, x->shape.dims[axis]) : start;
        x = overwrite(g, x, entries == 1 ? update : node_slice(g, update, 0, b, 1, 1), at);
    }
    return x;
}

/* How far one coordinate of a row is from that of the first. */
static Size offset_of(Graph *g, const Node *indices, int64_t row, int axis) {
    int64_t depth = indices->shape.dims[indices->shape.rank - 1];
    return size_sub(g, size_of_element(g, indices, row * depth + axis), size_of_element(g, indices, axis));
}

/* Gives the box x's own sizes on the axes that the coordinates leave out. */
static bool find_box(Graph *g, const Node *indices, int depth, Shape *box) {
    int64_t rows = indices->count / depth;
    for (int axis = 0; axis < depth; axis++) {
        Size offset = offset_of(g, indices, rows - 1, axis);
        if (offset < 0 || offset >= rows) return false;
        box->dims[axis] = offset + 1;
    }
    if (size_span(g, *box, 0, depth) != rows) return false;
    for (int64_t row = 0; row < rows; row++)
        for (int axis = 0; axis < depth; axis++)
            if (offset_of(g, indices, row, axis) != row / shape_span(*box, axis + 1, depth) % box->dims[axis])
                return false;
    return true;
}

const Node *ops_overwrite_box(Graph *g, const Node *x, const Node *indices, const Node *updates) {
    if (!indices->shape.rank || !indices->count || indices->count > MOST_COORDINATES) return NULL;
    int depth = (int)indices->shape.dims[indices->shape.rank - 1];
    Shape box = x->shape, expected = shape_remove(indices->shape, indices->shape.rank - 1);
    if (depth > box.rank || !dtype_is_int(indices->dtype) || !find_box(g, indices, depth, &box)) return NULL;
    for (int axis = depth; axis < box.rank; axis++) expected = shape_insert(g, expected, expected.rank, box.dims[axis]);
    if (!shapes_may_match(g, expected, updates->shape)) return NULL;
    Size starts[MAX_RANK] = {0};
    for (int axis = 0; axis < depth; axis++) {
        Size start = size_of_element(g, indices, axis);
        starts[axis] = size_select(g, size_less(g, start, 0), size_add(g, start, x->shape.dims[axis]), start);
    }
    return overwrite(g, x, node_reshape(g, node_assume(g, updates, expected), box), starts);
}
