#include "ops/shaping.h"

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include <inttypes.h>

Shape shape_insert(Graph *g, Shape shape, int axis, int64_t size) {
    if (shape.rank == MAX_RANK) job_fail(g->job, SPRAT_LIMIT, "a tensor is past the limit of %d axes", MAX_RANK);
    REQUIRE(g, axis >= 0 && axis <= shape.rank, "shape %s has no place %d for an axis", shape_text(shape).text, axis);
    for (int i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    return shape_with(shape, axis, size);
}

Shape shape_remove(Shape shape, int axis) {
    for (int i = axis + 1; i < shape.rank; i++) shape.dims[i - 1] = shape.dims[i];
    shape.dims[--shape.rank] = 0;
    return shape;
}

Shape shape_with(Shape shape, int axis, int64_t size) {
    shape.dims[axis] = size;
    return shape;
}

const Node *ops_count(Graph *g, int64_t count) { return node_iota(g, SHAPE(count), 0); }

const Node *ops_positions(Graph *g, Shape shape, int axis) {
    return ops_along(g, ops_count(g, shape.dims[axis]), shape.rank, axis);
}

const Node *ops_int64s(Graph *g, const int64_t *values, int count) {
    return node_const(g, DT_I64, SHAPE(count), job_copy(g->job, values, (size_t)count * sizeof *values));
}

const Node *ops_flatten(Graph *g, const Node *x) { return node_reshape(g, x, SHAPE(x->count)); }

const Node *ops_unsqueeze(Graph *g, const Node *x, int axis) {
    return node_reshape(g, x, shape_insert(g, x->shape, axis, 1));
}

const Node *ops_squeeze(Graph *g, const Node *x, uint32_t axes) {
    Shape shape = x->shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1)) continue;
        REQUIRE(g, shape.dims[axis] == 1, "squeeze: axis %d of %s is not of size 1", axis, shape_text(x->shape).text);
        shape = shape_remove(shape, axis);
    }
    return node_reshape(g, x, shape);
}

const Node *ops_merge_axes(Graph *g, const Node *x, int first, int end) {
    if (first < end) require_axis(g, "merge", x, end - 1);
    Shape shape = x->shape;
    for (int i = first; i < end; i++) shape = shape_remove(shape, first);
    return node_reshape(g, x, shape_insert(g, shape, first, shape_span(x->shape, first, end)));
}

static int64_t part_size(Graph *g, const Node *x, int axis, int64_t parts) {
    require_axis(g, "split", x, axis);
    REQUIRE(g, parts > 0 && x->shape.dims[axis] % parts == 0, "axis %d of %s does not divide by %" PRId64, axis,
            shape_text(x->shape).text, parts);
    return x->shape.dims[axis] / parts;
}

const Node *ops_split_axis(Graph *g, const Node *x, int axis, int64_t outer) {
    int64_t inner = part_size(g, x, axis, outer);
    return node_reshape(g, x, shape_insert(g, shape_with(x->shape, axis, inner), axis, outer));
}

const Node *ops_along(Graph *g, const Node *x, int rank, int axis) {
    Shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? x->count : 1;
    return node_reshape(g, x, shape);
}

const Node *ops_move_axis(Graph *g, const Node *x, int from, int to) {
    require_axis(g, "transpose", x, from);
    require_axis(g, "transpose", x, to);
    int order[MAX_RANK];
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return node_permute(g, x, order);
}

const Node *ops_transpose(Graph *g, const Node *x) { return ops_move_axis(g, x, x->shape.rank - 1, x->shape.rank - 2); }

const Node *ops_flip(Graph *g, const Node *x, int axis) {
    require_axis(g, "flip", x, axis);
    return node_slice(g, x, axis, x->shape.dims[axis] - 1, x->shape.dims[axis], -1);
}

const Node *ops_at(Graph *g, const Node *x, int axis, int64_t index) {
    const Node *slice = node_slice(g, x, axis, index, 1, 1);
    return node_reshape(g, slice, shape_remove(x->shape, axis));
}

const Node *ops_chunk(Graph *g, const Node *x, int axis, int64_t index, int64_t parts) {
    int64_t size = part_size(g, x, axis, parts);
    return node_slice(g, x, axis, index * size, size, 1);
}

const Node *ops_stack(Graph *g, const Node *const *parts, int count, int axis) {
    const Node **raised = NEW(g->job, const Node *, count);
    for (int i = 0; i < count; i++) raised[i] = ops_unsqueeze(g, parts[i], axis);
    return node_concat(g, raised, count, axis);
}

static const Node *copy_along(Graph *g, const Node *x, int axis, int new_axis, int64_t copies) {
    require_axis(g, "repeat", x, axis);
    if (copies == 1) return x;
    x = ops_unsqueeze(g, x, new_axis);
    return ops_merge_axes(g, node_expand(g, x, shape_with(x->shape, new_axis, copies)), axis, axis + 2);
}

const Node *ops_tile(Graph *g, const Node *x, int axis, int64_t copies) { return copy_along(g, x, axis, axis, copies); }

const Node *ops_repeat(Graph *g, const Node *x, int axis, int64_t copies) {
    return copy_along(g, x, axis, axis + 1, copies);
}

static const Node *pad_from_inside(Graph *g, const Node *x, int axis, int64_t before, int64_t after, PadMode mode) {
    int64_t size = x->shape.dims[axis];
    REQUIRE(g, size > 0, "pad: axis %d of %s has nothing to copy", axis, shape_text(x->shape).text);
    const Node *at = plus(g, ops_count(g, before + size + after), (double)-before);
    if (mode == PAD_WRAP) at = ops_mod(g, at, node_int(g, DT_I32, size));
    if (mode == PAD_REFLECT) {
        const Node *period = node_int(g, DT_I32, 2 * (size - 1));
        at = ops_mod(g, at, period);
        at = minimum(g, at, sub(g, period, at));
    }
    return ops_take(g, x, clamp(g, at, 0, (double)size - 1), axis);
}

static const Node *pad_with(Graph *g, const Node *x, const int64_t *before, const int64_t *after, const Node *fill) {
    Scalar value = {0};
    if (fill) require_same_type(g, "pad", x, fill);
    if (!fill || node_is_uniform(fill, &value)) return node_pad(g, x, before, after, value);
    const Node *inside = node_pad(g, node_full(g, DT_BOOL, x->shape, (Scalar){.i = 1}), before, after, (Scalar){0});
    return node_select(g, inside, node_pad(g, x, before, after, (Scalar){0}), fill);
}

const Node *ops_pad(Graph *g, const Node *x, const int64_t *before, const int64_t *after, PadMode mode,
                    const Node *fill) {
    int64_t add_before[MAX_RANK] = {0}, add_after[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t size = x->shape.dims[i];
        REQUIRE(g,
                min64(before[i], after[i]) >= -INT32_MAX && max64(before[i], after[i]) <= INT32_MAX &&
                    size + before[i] + after[i] >= 0,
                "pad: cannot add %" PRId64 " and %" PRId64 " to axis %d of %s", before[i], after[i], i,
                shape_text(x->shape).text);
        int64_t padded = size + before[i] + after[i], first = clamp64(-before[i], 0, size);
        int64_t kept = clamp64(size + after[i], first, size) - first;
        x = node_slice(g, x, i, first, kept, 1);
        add_before[i] = clamp64(before[i], 0, padded);
        add_after[i] = padded - kept - add_before[i];
        if (mode != PAD_CONSTANT && padded > kept) x = pad_from_inside(g, x, i, add_before[i], add_after[i], mode);
    }
    return mode == PAD_CONSTANT ? pad_with(g, x, add_before, add_after, fill) : x;
}

const Node *ops_pad_axis(Graph *g, const Node *x, int axis, int64_t before, int64_t after, const Node *fill) {
    require_axis(g, "pad", x, axis);
    int64_t befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
    befores[axis] = before;
    afters[axis] = after;
    return ops_pad(g, x, befores, afters, PAD_CONSTANT, fill);
}

const Node *ops_depth_to_space(Graph *g, const Node *x, int64_t block, bool blocks_first) {
    const int64_t *in = x->shape.dims, channels = part_size(g, x, 1, block * block);
    if (blocks_first)
        x = PERMUTE(g, node_reshape(g, x, SHAPE(in[0], block, block, channels, in[2], in[3])), 0, 3, 4, 1, 5, 2);
    else
        x = PERMUTE(g, node_reshape(g, x, SHAPE(in[0], channels, block, block, in[2], in[3])), 0, 1, 4, 2, 5, 3);
    return node_reshape(g, x, SHAPE(in[0], channels, in[2] * block, in[3] * block));
}

const Node *ops_space_to_depth(Graph *g, const Node *x, int64_t block, bool blocks_first) {
    Shape blocks =
        SHAPE(x->shape.dims[0], x->shape.dims[1], part_size(g, x, 2, block), block, part_size(g, x, 3, block), block);
    x = node_reshape(g, x, blocks);
    return ops_merge_axes(g, blocks_first ? PERMUTE(g, x, 0, 3, 5, 1, 2, 4) : PERMUTE(g, x, 0, 1, 3, 5, 2, 4), 1, 4);
}

const Node *ops_diagonals(Graph *g, int64_t rows, int64_t columns) {
    return sub(g, node_iota(g, SHAPE(rows, columns), 1), node_iota(g, SHAPE(rows, columns), 0));
}
