#include "ops/shaping.h"

#include "ops/arithmetic.h"
#include "ops/indexing.h"

Shape shape_insert(Graph *g, Shape shape, int axis, Size size) {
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

Shape shape_with(Shape shape, int axis, Size size) {
    shape.dims[axis] = size;
    return shape;
}

const Node *ops_count(Graph *g, Size count) { return node_iota(g, SHAPE(count), 0); }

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
        REQUIRE(g, size_equal(g, shape.dims[axis], 1), "squeeze: axis %d of %s is not of size 1", axis,
                shape_text(x->shape).text);
        REQUIRE_SIZES(g, x, size_equal, shape.dims[axis], 1, "squeeze: an axis has size {1}, not {2}");
        x = node_assume(g, x, shape_with(x->shape, axis, 1));
        shape = shape_remove(shape, axis);
    }
    return node_reshape(g, x, shape);
}

const Node *ops_merge_axes(Graph *g, const Node *x, int first, int end) {
    if (first < end) require_axis(g, "merge", x, end - 1);
    Shape shape = x->shape;
    for (int i = first; i < end; i++) shape = shape_remove(shape, first);
    return node_reshape(g, x, shape_insert(g, shape, first, size_span(g, x->shape, first, end)));
}

static Size part_size(Graph *g, const Node **x, int axis, Size parts) {
    require_axis(g, "split", *x, axis);
    Size size = (*x)->shape.dims[axis], part = parts > 0 ? size_div(g, size, parts) : 0;
    Size divides = parts > 0 ? size_equal(g, size_mul(g, part, parts), size) : 0;
    REQUIRE(g, divides, "axis %d of %s does not divide by %s", axis, shape_text((*x)->shape).text,
            check_message(g->job, "{1}", parts, 0));
    *x = node_check(g, *x, divides, size, parts, "an axis of size {1} does not divide by {2}");
    return part;
}

const Node *ops_split_axis(Graph *g, const Node *x, int axis, Size outer) {
    Size inner = part_size(g, &x, axis, outer);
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

const Node *ops_stretch(Graph *g, const Node *x, int axis, Size start, Size count, int64_t step) {
    require_axis(g, "slice", x, axis);
    if (!size_varies(x->shape.dims[axis]) && !size_varies(start) && !size_varies(count))
        return node_slice(g, x, axis, start, count, step);
    Stride along[MAX_RANK];
    Size starts[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) along[i] = (Stride){i == axis ? (int32_t)step : 1, 1U << i};
    starts[axis] = start;
    return node_arrange(g, x, shape_with(x->shape, axis, count), along, starts);
}

const Node *ops_flip(Graph *g, const Node *x, int axis) {
    require_axis(g, "flip", x, axis);
    return ops_stretch(g, x, axis, size_sub(g, x->shape.dims[axis], 1), x->shape.dims[axis], -1);
}

const Node *ops_at(Graph *g, const Node *x, int axis, Size index) {
    const Node *slice = node_slice(g, x, axis, index, 1, 1);
    return node_reshape(g, slice, shape_remove(x->shape, axis));
}

const Node *ops_chunk(Graph *g, const Node *x, int axis, int64_t index, int64_t parts) {
    Size size = part_size(g, &x, axis, parts);
    return ops_stretch(g, x, axis, size_mul(g, index, size), size, 1);
}

const Node *ops_stack(Graph *g, const Node *const *parts, int count, int axis) {
    const Node **raised = NEW(g->job, const Node *, count);
    for (int i = 0; i < count; i++) raised[i] = ops_unsqueeze(g, parts[i], axis);
    return node_concat(g, raised, count, axis);
}

static const Node *copy_along(Graph *g, const Node *x, int axis, int new_axis, Size copies) {
    require_axis(g, "repeat", x, axis);
    if (copies == 1) return x;
    x = ops_unsqueeze(g, x, new_axis);
    return ops_merge_axes(g, node_expand(g, x, shape_with(x->shape, new_axis, copies)), axis, axis + 2);
}

const Node *ops_tile(Graph *g, const Node *x, int axis, Size copies) { return copy_along(g, x, axis, axis, copies); }

const Node *ops_repeat(Graph *g, const Node *x, int axis, Size copies) {
    return copy_along(g, x, axis, axis + 1, copies);
}

static const Node *pad_from_inside(Graph *g, const Node *x, int axis, Size before, Size after, PadMode mode) {
    Size size = x->shape.dims[axis], last = size_sub(g, size, 1);
    Size padded = size_add(g, size, size_add(g, before, after));
    REQUIRE(g, size > 0 || size_varies(padded), "pad: axis %d of %s has nothing to copy", axis,
            shape_text(x->shape).text);
    const Node *at = plus_size(g, ops_count(g, padded), size_mul(g, before, -1));
    if (mode == PAD_WRAP) at = ops_mod(g, at, like_size(g, at, size));
    if (mode == PAD_REFLECT) {
        const Node *period = like_size(g, at, size_mul(g, last, 2));
        at = ops_mod(g, at, period);
        at = minimum(g, at, sub(g, period, at));
    }
    return ops_take(g, x, clamp_size(g, at, 0, last), axis);
}

static const Node *pad_with(Graph *g, const Node *x, const Size *before, const Size *after, const Node *fill) {
    Scalar value = {0};
    if (fill) require_same_type(g, "pad", x, fill);
    if (!fill || node_is_uniform(fill, &value)) return node_pad(g, x, before, after, value);
    const Node *inside = node_pad(g, node_full(g, DT_BOOL, x->shape, (Scalar){.i = 1}), before, after, (Scalar){0});
    return node_select(g, inside, node_pad(g, x, before, after, (Scalar){0}), fill);
}

static bool is_modest(Size amount) { return size_varies(amount) || (amount >= -INT32_MAX && amount <= INT32_MAX); }

/* Does what negative amounts ask for on one axis, and leaves in them what is still to be added. */
static const Node *crop(Graph *g, const Node *x, int axis, Size *before, Size *after) {
    Size size = x->shape.dims[axis], padded = size_add(g, size, size_add(g, *before, *after));
    Size fits = is_modest(*before) && is_modest(*after) ? size_at_most(g, 0, padded) : 0;
    REQUIRE(g, fits, "%s axis %d of %s", check_message(g->job, "pad: cannot add {1} and {2} to", *before, *after), axis,
            shape_text(x->shape).text);
    Bounds front = size_bounds(g, *before), back = size_bounds(g, *after);
    if (front.low >= 0 && back.low >= 0) return x;
    x = node_check(g, x, fits, *before, *after, "pad: adding {1} and {2} leaves an axis less than nothing");
    padded = size_max(g, padded, 0);
    Size first = size_mul(g, *before, -1), kept = padded;
    if (front.high > 0 || back.high > 0) {
        first = size_clamp(g, first, 0, size);
        kept = size_max(g, size_sub(g, size_min(g, size_add(g, size, *after), size), first), 0);
    }
    *before = size_clamp(g, *before, 0, padded);
    *after = size_sub(g, padded, size_add(g, kept, *before));
    return ops_stretch(g, x, axis, first, kept, 1);
}

static const Node *margin_of(Graph *g, const Node *x, int axis, int64_t width, PadMode mode, bool is_after) {
    int64_t size = x->shape.dims[axis];
    if (mode == PAD_WRAP) return node_slice(g, x, axis, is_after ? 0 : size - width, width, 1);
    if (mode == PAD_REFLECT) return node_slice(g, x, axis, is_after ? size - 2 : width, width, -1);
    return node_expand(g, node_slice(g, x, axis, is_after ? size - 1 : 0, 1, 1), shape_with(x->shape, axis, width));
}

/* Along the last axis that is padded, which may be the one that lies side by side, slices are quicker than a gather. */
static const Node *pad_all_from_inside(Graph *g, const Node *x, const Size *before, const Size *after, PadMode mode) {
    enum { LEAST_SLICED = 4096 }; /* elements that are worth a launch for each margin */
    int last = x->shape.rank - 1;
    while (last >= 0 && !before[last] && !after[last]) last--;
    if (last < 0) return x;
    const Size size = x->shape.dims[last], widest = max64(before[last], after[last]);
    const Node *parts[3];
    int count = 0;
    bool has_slices = !size_varies(size) && widest < size && x->count >= LEAST_SLICED;
    if (has_slices && before[last]) parts[count++] = margin_of(g, x, last, before[last], mode, false);
    parts[count++] = has_slices ? x : pad_from_inside(g, x, last, before[last], after[last], mode);
    if (has_slices && after[last]) parts[count++] = margin_of(g, x, last, after[last], mode, true);
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < last; axis++)
            if (before[axis] || after[axis])
                parts[i] = pad_from_inside(g, parts[i], axis, before[axis], after[axis], mode);
    return node_concat(g, parts, count, last);
}

const Node *ops_pad(Graph *g, const Node *x, const Size *before, const Size *after, PadMode mode, const Node *fill) {
    Size add_before[MAX_RANK] = {0}, add_after[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        add_before[i] = before[i], add_after[i] = after[i];
        x = crop(g, x, i, &add_before[i], &add_after[i]);
    }
    return mode == PAD_CONSTANT ? pad_with(g, x, add_before, add_after, fill)
                                : pad_all_from_inside(g, x, add_before, add_after, mode);
}

const Node *ops_pad_axis(Graph *g, const Node *x, int axis, Size before, Size after, const Node *fill) {
    require_axis(g, "pad", x, axis);
    Size befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
    befores[axis] = before;
    afters[axis] = after;
    return ops_pad(g, x, befores, afters, PAD_CONSTANT, fill);
}

const Node *ops_dilate(Graph *g, const Node *x, int axis, int64_t step) {
    int64_t reach = (x->shape.dims[axis] - 1) * step + 1;
    x = ops_pad_axis(g, ops_unsqueeze(g, x, axis + 1), axis + 1, 0, step - 1, NULL);
    return node_slice(g, ops_merge_axes(g, x, axis, axis + 2), axis, 0, reach, 1);
}

const Node *ops_depth_to_space(Graph *g, const Node *x, int64_t block, bool blocks_first) {
    const Size channels = part_size(g, &x, 1, block * block), *in = x->shape.dims;
    if (blocks_first)
        x = PERMUTE(g, node_reshape(g, x, SHAPE(in[0], block, block, channels, in[2], in[3])), 0, 3, 4, 1, 5, 2);
    else
        x = PERMUTE(g, node_reshape(g, x, SHAPE(in[0], channels, block, block, in[2], in[3])), 0, 1, 4, 2, 5, 3);
    return node_reshape(g, x, SHAPE(in[0], channels, size_mul(g, in[2], block), size_mul(g, in[3], block)));
}

const Node *ops_space_to_depth(Graph *g, const Node *x, int64_t block, bool blocks_first) {
    Size rows = part_size(g, &x, 2, block), columns = part_size(g, &x, 3, block);
    x = node_reshape(g, x, SHAPE(x->shape.dims[0], x->shape.dims[1], rows, block, columns, block));
    return ops_merge_axes(g, blocks_first ? PERMUTE(g, x, 0, 3, 5, 1, 2, 4) : PERMUTE(g, x, 0, 1, 3, 5, 2, 4), 1, 4);
}

const Node *ops_diagonals(Graph *g, Size rows, Size columns) {
    return sub(g, node_iota(g, SHAPE(rows, columns), 1), node_iota(g, SHAPE(rows, columns), 0));
}
