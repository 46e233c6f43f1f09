/* Operators that read a shape or rearrange elements. */
#include "onnx/operators/shared.h"
#include "ops/attention.h"
#include "ops/sizing.h"

static const Node *identity(Call *c) {
    set_output_value(c, 0, input_value(c, 0));
    return NULL;
}

static const Node *measured(Call *c) {
    const Node *x = input_node(c, 0);
    if (shape_varies(x->shape)) PUSH(c->g->job, c->im->measured, x);
    return x;
}

static const Node *shape_of(Call *c) {
    const Shape *shape = &measured(c)->shape;
    Span span = span_of_slice(c->g, shape->rank, size_number(attr_int(c, "start", 0)),
                              size_number(attr_int(c, "end", MAX_RANK)), 1);
    return node_of_sizes(c->g, shape->dims + (span.count ? span.start : 0), (int)span.count);
}

static const Node *size_of(Call *c) { return size_node(c->g, measured(c)->count); }

static const Node *reshape(Call *c) {
    const Value *value = input_value(c, 0);
    if (c->opset >= 5) require_input(c, 1);
    Ints given = sizes_either_way(c, 1, "shape");
    bool zero_copies = !attr_int(c, "allowzero", 0), reads_axes = false;
    Shape asked = SCALAR_SHAPE;
    for (int i = 0; i < given.count; i++) {
        asked = shape_insert(c->g, asked, i, given.items[i]);
        if (zero_copies && given.items[i] == 0) axis_within(c, i, value->node->shape.rank);
        reads_axes |= zero_copies && size_equal(c->g, given.items[i], 0);
    }
    return ops_reshape(c->g, value->elements && !reads_axes ? value->elements : value->node, asked, zero_copies);
}

int flatten_axis(const Call *c) {
    int rank = input_node(c, 0)->shape.rank;
    return attr_int(c, "axis", 1) == rank ? rank : attr_axis(c, 1, rank);
}

static const Node *flatten(Call *c) {
    Shape shape = input_node(c, 0)->shape;
    int axis = flatten_axis(c);
    return node_reshape(c->g, input_node(c, 0),
                        SHAPE(size_span(c->g, shape, 0, axis), size_span(c->g, shape, axis, shape.rank)));
}

/* The rank must be known now, so a size that varies is taken not to be 1 unless it can be no more. */
static const Node *squeeze_ones(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    uint32_t mask = 0;
    for (int i = 0; i < x->shape.rank; i++) mask |= (uint32_t)(size_bounds(g, x->shape.dims[i]).high == 1) << i;
    const Node *elements = x = ops_squeeze(g, x, mask);
    for (int i = 0; i < x->shape.rank; i++)
        x = node_check(g, x, size_sub(g, 1, size_equal(g, x->shape.dims[i], 1)), 0, 0,
                       "a size that varies turned out 1, which would change the rank; name the axes to squeeze");
    set_output_value(c, 0, value_of_guessed_rank(c->im, x, elements, input_value(c, 0)->type));
    return NULL;
}

static const Node *squeeze(Call *c) {
    const Node *x = input_node(c, 0);
    Ints axes = ints_either_way(c, 1, "axes");
    return axes.count ? ops_squeeze(c->g, x, axes_mask(c, axes, x->shape.rank)) : squeeze_ones(c);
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
    Shape asked = checked_shape(c->g, &x, input_sizes(c, 1));
    return ops_broadcast(c->g, x, asked);
}

static const Node *tile(Call *c) {
    const Node *x = input_node(c, 0);
    Ints copies = input_sizes(c, 1);
    REQUIRE(c->g, copies.count == x->shape.rank, "there are %d repeats for %d axes", copies.count, x->shape.rank);
    for (int axis = copies.count - 1; axis >= 0; axis--) {
        Size count = copies.items[axis];
        if (size_varies(count)) count = checked_shape(c->g, &x, (Ints){&copies.items[axis], 1, 1}).dims[0];
        x = ops_tile(c->g, x, axis, count);
    }
    return x;
}

/* Where the data decides that a part is empty, it need not have the others' sizes. */
static const Node *joinable(Graph *g, const Node *part, Shape others, int axis) {
    if (part->shape.rank != others.rank || size_bounds(g, part->count).low > 0) return part;
    Size matches = 1, is_empty = size_equal(g, part->count, 0);
    bool is_doubtful = false;
    for (int i = 0; i < others.rank; i++) {
        if (i == axis || part->shape.dims[i] == others.dims[i]) continue;
        matches = size_min(g, matches, size_equal(g, part->shape.dims[i], others.dims[i]));
        is_doubtful |= !size_is_given(g, part->shape.dims[i]);
    }
    if (!is_doubtful || !matches) return part;
    part = node_check(g, part, size_max(g, is_empty, matches), axis, 0, "the shapes may differ only on axis {1}");
    return node_reshape(g, part, shape_with(others, axis, size_select(g, is_empty, 0, part->shape.dims[axis])));
}

static const Node *concat(Call *c) {
    NodeList parts = {0};
    for (int i = 0; i < c->inputs.count; i++)
        if (input_node(c, i)->count) PUSH(c->g->job, parts, input_node(c, i));
    /* Exporters join empty tensors of any shape to full ones. */
    for (int i = 0; i < c->inputs.count && (!parts.count || !parts.items[0]->count); i++)
        PUSH(c->g->job, parts, input_node(c, i));
    REQUIRE(c->g, parts.count, "it has no inputs");
    int axis = attr_axis(c, 1, parts.items[0]->shape.rank);
    const Node *full = NULL;
    for (int i = 0; i < parts.count && !full; i++)
        if (size_bounds(c->g, parts.items[i]->count).low > 0) full = parts.items[i];
    for (int i = 0; full && i < parts.count; i++) parts.items[i] = joinable(c->g, parts.items[i], full->shape, axis);
    return node_concat(c->g, parts.items, parts.count, axis);
}

NodeList split_by_sizes(Graph *g, const Node *x, int axis, Ints sizes) {
    static const char message[] = "the parts add up to {1}, but the axis has {2}";
    Size total = x->shape.dims[axis], sum = 0, start = 0;
    for (int i = 0; i < sizes.count; i++) sum = size_add(g, sum, sizes.items[i]);
    Size adds_up = size_equal(g, sum, total);
    if (size_varies(adds_up)) x = node_check(g, x, adds_up, sum, total, message);
    NodeList parts = {0};
    for (int i = 0; i < sizes.count; i++) {
        PUSH(g->job, parts, ops_slice(g, x, axis, start, sizes.items[i]));
        start = size_add(g, start, parts.items[i]->shape.dims[axis]);
    }
    REQUIRE(g, adds_up, "%s", check_message(g->job, message, sum, total));
    return parts;
}

/* From opset 18, the last parts may be short. */
static Ints even_sizes(const Call *c, const Node **x, Size total, int count) {
    Graph *g = c->g;
    if (c->opset < 18)
        *x = node_check(g, *x, size_equal(g, size_mod(g, total, count), 0), total, count,
                        "cannot split {1} into {2} equal parts");
    Size each = c->opset < 18 ? size_div(g, total, count) : size_ceil_div(g, total, count), left = total;
    Ints sizes = {0};
    for (int i = 0; i < count; i++) {
        PUSH(g->job, sizes, c->opset < 18 ? each : size_min(g, each, left));
        left = size_sub(g, left, sizes.items[i]);
    }
    return sizes;
}

static const Node *split(Call *c) {
    const Node *x = input_node(c, 0);
    int axis = attr_axis(c, 0, x->shape.rank), count = c->node->outputs.count;
    Ints sizes = sizes_either_way(c, 1, "split");
    REQUIRE(c->g, count > 0 && (sizes.count ? sizes.count : attr_int(c, "num_outputs", count)) == count,
            "the number of parts differs from its %d outputs", count);
    if (!sizes.count) sizes = even_sizes(c, &x, x->shape.dims[axis], count);
    NodeList parts = split_by_sizes(c->g, x, axis, sizes);
    for (int i = 0; i < parts.count; i++)
        set_output_value(c, i, value_typed(c->im, parts.items[i], input_value(c, 0)->type));
    return NULL;
}

const Node *import_slice(Call *c) {
    const Node *x = input_node(c, 0);
    Ints starts = input_limits(c, 1, "starts"), ends = input_limits(c, 2, "ends");
    Ints axes = ints_either_way(c, 3, "axes"), steps = known_ints(c, 4);
    int count = starts.count;
    REQUIRE(c->g, ends.count == count && (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
            "its starts, ends, axes and steps differ in length");
    for (int i = 0; i < count; i++) {
        int axis = axis_within(c, axes.count ? axes.items[i] : i, x->shape.rank);
        Span span =
            span_of_slice(c->g, x->shape.dims[axis], starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
        const bool drops_last = axis == x->shape.rank - 1 && span.start == 0 && span.step == 1 &&
                                size_add(c->g, span.count, 1) == x->shape.dims[axis];
        const Node *with_sink = drops_last ? ops_softmax_without_last(c->g, x) : NULL;
        x = with_sink ? with_sink : ops_stretch(c->g, x, axis, span.start, span.count, span.step);
    }
    return x;
}

static const Node *pad(Call *c) {
    const Node *x = input_node(c, 0);
    Ints pads = sizes_either_way(c, 1, "pads"), axes = axes_or_all(c, known_ints(c, 3), x->shape.rank);
    REQUIRE(c->g, pads.count == 2 * axes.count, "there are %d pads for %d axes", pads.count, axes.count);
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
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
    Shape sizes = checked_shape(c->g, &x, input_sizes(c, 1));
    Ints axes = axes_or_all(c, attr_ints(c, "axes"), x->shape.rank);
    REQUIRE(c->g, sizes.rank == axes.count, "there are %d sizes for %d axes", sizes.rank, axes.count);
    for (int i = 0; i < axes.count; i++) {
        Size change = size_sub(c->g, sizes.dims[i], x->shape.dims[axes.items[i]]);
        Size before = size_div(c->g, size_add(c->g, change, size_less(c->g, change, 0)), 2); /* rounds towards 0 */
        x = ops_pad_axis(c->g, x, (int)axes.items[i], before, size_sub(c->g, change, before), NULL);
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
    {"Shape", shape_of, .flags = ANY_TYPE, .attributes = "end start"},
    {"Size", size_of, .flags = ANY_TYPE},
    {"Slice", import_slice, .flags = MOVES, .attributes = "axes ends starts"},
    {"SpaceToDepth", space_to_depth, .flags = MOVES, .attributes = "blocksize mode"},
    {"Split", split, .flags = MOVES, .attributes = "axis num_outputs split"},
    {"Squeeze", squeeze, .flags = MOVES,
     .note = "Without `axes`, a size that varies must not turn out 1, unless it can be no more or only Gather and "
             "Reshape follow.",
     .attributes = "axes"},
    {"Tile", tile, .flags = MOVES, .oldest_opset = 6},
    {"Transpose", transpose, .flags = MOVES, .attributes = "perm"},
    {"Trilu", triangle, .flags = MOVES, .attributes = "upper"},
    {"Unsqueeze", unsqueeze, .flags = MOVES, .attributes = "axes"},
    {"org.tinygrad.Contiguous", identity, .flags = ANY_VALUE},
    {0},
};
