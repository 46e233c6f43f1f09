/* Operators that read a shape or rearrange elements. */
#include "onnx/extents.h"
#include "onnx/operators/shared.h"

#include <inttypes.h>

static const Node *identity(Call *c) {
    set_output_value(c, 0, input_value(c, 0));
    return NULL;
}

Span slice_span(const Call *c, int64_t size, int64_t start, int64_t end, int64_t step) {
    REQUIRE(c->g, step != 0, "a step is zero");
    step = clamp64(step, -INT32_MAX, INT32_MAX);
    start = start < 0 ? start + size : start;
    end = end < 0 ? end + size : end;
    start = clamp64(start, 0, step > 0 ? size : size - 1);
    end = step > 0 ? clamp64(end, 0, size) : clamp64(end, -1, size - 1);
    return (Span){start, max64(ceil_div(end - start, step), 0), step};
}

static const Node *shape_of(Call *c) {
    const Node *sizes = true_shape(c->g, input_value(c, 0));
    Span span = slice_span(c, sizes->count, attr_int(c, "start", 0), attr_int(c, "end", MAX_RANK), 1);
    return node_slice(c->g, sizes, 0, span.start, span.count, 1);
}

static const Node *size_of(Call *c) { return true_count(c->g, input_value(c, 0)); }

static const Node *reshape(Call *c) {
    const Node *x = input_node(c, 0);
    if (c->opset >= 5) require_input(c, 1);
    Ints given = ints_either_way(c, 1, "shape");
    Shape shape = SCALAR_SHAPE;
    int inferred = -1;
    for (int i = 0; i < given.count; i++) {
        int64_t size = given.items[i];
        if (size == 0 && !attr_int(c, "allowzero", 0)) size = x->shape.dims[axis_within(c, i, x->shape.rank)];
        if (size == -1 && inferred < 0) inferred = i;
        shape = shape_insert(c->g, shape, i, inferred == i ? 1 : size);
    }
    require_shape(c->g, shape);
    if (inferred >= 0) {
        /* With an empty axis on both sides, the other axes still tell the size. */
        int64_t have = 1, want = 1;
        for (int i = 0; i < x->shape.rank; i++) have *= max64(x->shape.dims[i], 1);
        for (int i = 0; i < shape.rank; i++) want *= max64(shape.dims[i], 1);
        if (shape_count(shape) > 0) have = x->count;
        shape.dims[inferred] = have % want ? -1 : have / want;
        REQUIRE(c->g, have % want == 0, "cannot reshape %s to %s", shape_text(x->shape).text, shape_text(shape).text);
    }
    return node_reshape(c->g, x, shape);
}

int flatten_axis(const Call *c) {
    int rank = input_node(c, 0)->shape.rank;
    return attr_int(c, "axis", 1) == rank ? rank : attr_axis(c, 1, rank);
}

static const Node *flatten(Call *c) {
    Shape shape = input_node(c, 0)->shape;
    int axis = flatten_axis(c);
    return node_reshape(c->g, input_node(c, 0), SHAPE(shape_span(shape, 0, axis), shape_span(shape, axis, shape.rank)));
}

static const Node *squeeze(Call *c) {
    const Node *x = input_node(c, 0);
    Ints axes = ints_either_way(c, 1, "axes");
    uint32_t mask = axes_mask(c, axes, x->shape.rank);
    for (int i = 0; !axes.count && i < x->shape.rank; i++) mask |= (uint32_t)(x->shape.dims[i] == 1) << i;
    return ops_squeeze(c->g, x, mask);
}

static const Node *unsqueeze(Call *c) {
    const Node *x = input_node(c, 0);
    Ints axes = ints_either_way(c, 1, "axes");
    int rank = x->shape.rank + axes.count;
    require_shape(c->g, (Shape){.rank = rank});
    uint32_t mask = axes.count ? axes_mask(c, axes_or_all(c, axes, rank), rank) : 0;
    Shape shape = x->shape;
    for (int i = 0; i < rank; i++)
        if (mask >> i & 1) shape = shape_insert(c->g, shape, i, 1);
    return node_reshape(c->g, x, shape);
}

static const Node *transpose(Call *c) {
    const Node *x = input_node(c, 0);
    Ints given = attr_ints(c, "perm");
    int rank = x->shape.rank, order[MAX_RANK] = {0};
    REQUIRE(c->g, !given.count || given.count == rank, "perm has %d axes, but the input has %d", given.count, rank);
    for (int i = 0; i < rank; i++) order[i] = given.count ? axis_within(c, given.items[i], rank) : rank - 1 - i;
    return node_permute(c->g, x, order);
}

static const Node *expand(Call *c) {
    const Node *x = input_node(c, 0);
    require_input(c, 1);
    return node_expand(c->g, x, shape_broadcast(c->g, "expand", x->shape, shape_from(c->g, known_ints(c, 1))));
}

static const Node *tile(Call *c) {
    const Node *x = input_node(c, 0);
    Ints copies = known_ints(c, 1);
    REQUIRE(c->g, copies.count == x->shape.rank, "there are %d repeats for %d axes", copies.count, x->shape.rank);
    for (int axis = copies.count - 1; axis >= 0; axis--) x = ops_tile(c->g, x, axis, copies.items[axis]);
    return x;
}

static const Node *concat(Call *c) {
    NodeList parts = {0};
    for (int i = 0; i < c->inputs.count; i++)
        if (input_node(c, i)->count) PUSH(c->g->job, parts, input_node(c, i));
    /* Exporters join empty tensors of any shape to full ones. */
    for (int i = 0; i < c->inputs.count && (!parts.count || !parts.items[0]->count); i++)
        PUSH(c->g->job, parts, input_node(c, i));
    REQUIRE(c->g, parts.count, "it has no inputs");
    return node_concat(c->g, parts.items, parts.count, attr_axis(c, 1, parts.items[0]->shape.rank));
}

static const Node *split(Call *c) {
    const Node *x = input_node(c, 0);
    int axis = attr_axis(c, 0, x->shape.rank), count = c->node->outputs.count;
    Ints sizes = ints_either_way(c, 1, "split");
    int64_t total = x->shape.dims[axis], start = 0;
    REQUIRE(c->g, count > 0 && (sizes.count ? sizes.count : attr_int(c, "num_outputs", count)) == count,
            "the number of parts differs from its %d outputs", count);
    REQUIRE(c->g, sizes.count || c->opset >= 18 || total % count == 0, "cannot split %" PRId64 " into %d equal parts",
            total, count);
    for (int i = 0; i < count; i++) {
        int64_t size = sizes.count ? sizes.items[i] : min64(ceil_div(total, count), total - start);
        set_output_value(c, i, value_typed(c->im, node_slice(c->g, x, axis, start, size, 1), input_value(c, 0)->type));
        start += size;
    }
    REQUIRE(c->g, start == total, "the parts add up to %" PRId64 ", but the axis has %" PRId64, start, total);
    return NULL;
}

const Node *import_slice(Call *c) {
    const Node *x = input_node(c, 0);
    Ints starts = ints_either_way(c, 1, "starts"), ends = ints_either_way(c, 2, "ends");
    Ints axes = ints_either_way(c, 3, "axes"), steps = known_ints(c, 4);
    int count = starts.count;
    REQUIRE(c->g, ends.count == count && (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
            "its starts, ends, axes and steps differ in length");
    for (int i = 0; i < count; i++) {
        int axis = axis_within(c, axes.count ? axes.items[i] : i, x->shape.rank);
        Span span =
            slice_span(c, x->shape.dims[axis], starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
        x = node_slice(c->g, x, axis, span.start, span.count, span.step);
    }
    return x;
}

static const Node *pad(Call *c) {
    const Node *x = input_node(c, 0);
    Ints pads = ints_either_way(c, 1, "pads"), axes = axes_or_all(c, known_ints(c, 3), x->shape.rank);
    REQUIRE(c->g, pads.count == 2 * axes.count, "there are %d pads for %d axes", pads.count, axes.count);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        before[axes.items[i]] = pads.items[i];
        after[axes.items[i]] = pads.items[axes.count + i];
    }
    bool has_fill = has_input(c, 2) && input_node(c, 2)->count;
    const Node *fill = has_fill ? input_scalar(c, 2) : like(c->g, x, attr_float(c, "value", 0));
    return ops_pad(c->g, x, before, after, (PadMode)attr_choice(c, "mode", "constant|reflect|edge|wrap", 0), fill);
}

static const Node *centre_crop_pad(Call *c) {
    const Node *x = input_node(c, 0);
    Shape sizes = shape_from(c->g, known_ints(c, 1));
    Ints axes = axes_or_all(c, attr_ints(c, "axes"), x->shape.rank);
    REQUIRE(c->g, sizes.rank == axes.count, "there are %d sizes for %d axes", sizes.rank, axes.count);
    for (int i = 0; i < axes.count; i++) {
        int64_t change = sizes.dims[i] - x->shape.dims[axes.items[i]];
        x = ops_pad_axis(c->g, x, (int)axes.items[i], change / 2, change - change / 2, NULL);
    }
    return x;
}

static const Node *depth_to_space(Call *c) {
    bool blocks_first = attr_choice(c, "mode", "DCR|CRD", 0) == 0;
    return ops_depth_to_space(c->g, input_of_rank(c, 0, 4), attr_count(c, "blocksize", 0), blocks_first);
}

static const Node *space_to_depth(Call *c) {
    bool blocks_first = attr_choice(c, "mode", "DCR|CRD", 0) == 0;
    return ops_space_to_depth(c->g, input_of_rank(c, 0, 4), attr_count(c, "blocksize", 0), blocks_first);
}

static const Node *triangle(Call *c) {
    Graph *g = c->g;
    const Node *x = input_from_rank(c, 0, 2), *k = has_input(c, 1) ? input_scalar(c, 1) : node_int(g, DT_I64, 0);
    k = node_cast(g, clamp(g, k, -INT32_MAX, INT32_MAX), DT_I32);
    const Node *diagonals = ops_diagonals(g, x->shape.dims[x->shape.rank - 2], x->shape.dims[x->shape.rank - 1]);
    return or_zero(g, attr_int(c, "upper", 1) ? at_most(g, k, diagonals) : at_most(g, diagonals, k), x);
}

const Operator onnx_movement_operators[] = {
    {"CenterCropPad", centre_crop_pad, .flags = MOVES, .attributes = "axes"},
    {"Concat", concat, .flags = MOVES, .attributes = "axis"},
    {"DepthToSpace", depth_to_space, .flags = MOVES, .attributes = "blocksize mode"},
    {"Expand", expand, .flags = MOVES},
    {"Flatten", flatten, .flags = MOVES, .attributes = "axis"},
    {"Identity", identity, .flags = ANY_VALUE},
    {"Pad", pad, .flags = MOVES, .oldest_opset = 2, .attributes = "mode pads value"},
    {"Reshape", reshape, .flags = MOVES, .attributes = "allowzero shape"},
    {"Shape", shape_of, .flags = ANY_VALUE, .attributes = "end start"},
    {"Size", size_of, .flags = ANY_VALUE},
    {"Slice", import_slice, .flags = MOVES, .attributes = "axes ends starts"},
    {"SpaceToDepth", space_to_depth, .flags = MOVES, .attributes = "blocksize mode"},
    {"Split", split, .flags = MOVES, .attributes = "axis num_outputs split"},
    {"Squeeze", squeeze, .flags = MOVES, .attributes = "axes"},
    {"Tile", tile, .flags = MOVES, .oldest_opset = 6},
    {"Transpose", transpose, .flags = MOVES, .attributes = "perm"},
    {"Trilu", triangle, .flags = MOVES, .attributes = "upper"},
    {"Unsqueeze", unsqueeze, .flags = MOVES, .attributes = "axes"},
    {"org.tinygrad.Contiguous", identity, .flags = ANY_VALUE},
    {0},
};
