/* Rearranging elements. */
#include "ops/shaping.h"
#include "tensor/value.h"
#include <inttypes.h>

/* x, on the condition that no size of the shape turns out negative. */
static const Node *with_valid_sizes(Graph *g, const Node *x, Shape *shape) {
    for (Size *size = shape->dims; size < shape->dims + shape->rank; size++) {
        if (!size_varies(*size)) continue;
        x = node_check(g, x, size_at_most(g, 0, *size), *size, 0, "a size is {1}");
        *size = size_max(g, *size, 0);
    }
    return x;
}

static sprat_value *reshape(Graph *g, const Node *x, Shape given) {
    Shape wanted = given;
    x = with_valid_sizes(g, x, &wanted);
    bool fits = true;
    for (int i = 0; i < given.rank; i++) {
        Size others = given.dims[i] == -1 ? size_span(g, shape_with(wanted, i, 1), 0, given.rank) : 0;
        if (others && size_bounds(g, others).low >= 0) wanted.dims[i] = size_div(g, x->count, others);
        fits &= wanted.dims[i] >= 0;
    }
    REQUIRE(g, fits && size_equal(g, size_span(g, wanted, 0, wanted.rank), x->count), "shape %s cannot become %s",
            shape_text(x->shape).text, shape_text(given).text);

    /* The elements that there are bound every size, so none needs room. */
    Bounds count = size_bounds(g, x->count);
    for (Size *size = wanted.dims; count.low > 0 && size < wanted.dims + wanted.rank; size++) {
        if (!bounds_need_room(size_bounds(g, *size))) continue;
        x = node_check(g, x, size_at_most(g, *size, count.high), x->count, *size,
                       "reshape: {1} elements cannot have an axis of {2}");
        *size = size_min(g, *size, count.high);
    }
    return value_wrap(g, node_reshape(g, x, wanted));
}

sprat_value *sprat_reshape(sprat_value *x, sprat_ints shape) {
    ENTER(GRAPH_OF(x));
    return reshape(g, node_of(g, x), shape_of_ints(g, shape));
}

sprat_value *sprat_reshape_by(sprat_value *x, sprat_value *const *sizes, int rank) {
    ENTER_AS("reshape", x ? x->graph : graph_among(sizes, rank));
    return reshape(g, node_of(g, x), shape_of_values(g, sizes, rank));
}

sprat_value *sprat_permute(sprat_value *x, sprat_ints order) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    REQUIRE(g, order.count == node->shape.rank, "%s is no order for the axes of shape %s",
            shape_text(shape_of_ints(g, order)).text, shape_text(node->shape).text);
    int axes[MAX_RANK] = {0};
    for (int i = 0; i < order.count; i++) axes[i] = axis_from(g, node->shape, order.at[i]);
    return value_wrap(g, node_permute(g, node, axes));
}

sprat_value *sprat_transpose(sprat_value *x, int axis, int other_axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    int a = axis_from(g, node->shape, axis), b = axis_from(g, node->shape, other_axis), order[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) order[i] = i == a ? b : i == b ? a : i;
    return value_wrap(g, node_permute(g, node, order));
}

sprat_value *sprat_unsqueeze(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    return value_wrap(g, ops_unsqueeze(g, node, axis_from(g, shape_insert(g, node->shape, 0, 1), axis)));
}

sprat_value *sprat_expand(sprat_value *x, sprat_ints shape) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, node_expand(g, node_of(g, x), shape_of_ints(g, shape)));
}

sprat_value *sprat_expand_by(sprat_value *x, sprat_value *const *sizes, int rank) {
    ENTER_AS("expand", x ? x->graph : graph_among(sizes, rank));
    Shape shape = shape_of_values(g, sizes, rank);
    const Node *node = with_valid_sizes(g, node_of(g, x), &shape);
    shape = shape_in_room(g, shape);
    return value_wrap(g, node_expand(g, node_stretch(g, node, shape), shape));
}

sprat_value *sprat_pad(sprat_value *x, int axis, int64_t before, int64_t after, double fill) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    return value_wrap(g, ops_pad_axis(g, node, axis_from(g, node->shape, axis), number_from(g, before),
                                      number_from(g, after), number_node(g, node->dtype, fill)));
}

sprat_value *sprat_pad_by(sprat_value *x, int axis, sprat_value *before, sprat_value *after, sprat_border border,
                          double fill) {
    ENTER_AS("pad", GRAPH_OF(x, before, after));
    static const PadMode modes[] = {
        [SPRAT_FILL] = PAD_CONSTANT, [SPRAT_EDGE] = PAD_EDGE, [SPRAT_REFLECT] = PAD_REFLECT, [SPRAT_WRAP] = PAD_WRAP};
    REQUIRE(g, (unsigned)border < COUNT(modes), "%d is no border", (int)border);
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    Size befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
    befores[axis] = size_from(g, before);
    afters[axis] = size_from(g, after);
    const Node *filler = border == SPRAT_FILL ? number_node(g, node->dtype, fill) : NULL;
    return value_wrap(g, ops_pad(g, node, befores, afters, modes[border], filler));
}

sprat_value *sprat_concat(sprat_value *const *parts, int count, int axis) {
    ENTER(graph_among(parts, count));
    const Node *const *nodes = nodes_of(g, parts, count);
    return value_wrap(g, node_concat(g, nodes, count, axis_from(g, nodes[0]->shape, axis)));
}

static sprat_value *copy_along(Graph *g, const Node *(*copy)(Graph *, const Node *, int, Size), sprat_value *x,
                               int axis, sprat_value *copies) {
    Size count = size_from(g, copies);
    const Node *node = node_check(g, node_of(g, x), size_at_most(g, 0, count), count, 0, "there are {1} copies");
    return value_wrap(g, copy(g, node, axis_from(g, node->shape, axis), size_in_room(g, size_max(g, count, 0))));
}

sprat_value *sprat_tile(sprat_value *x, int axis, sprat_value *copies) {
    ENTER(GRAPH_OF(x, copies));
    return copy_along(g, ops_tile, x, axis, copies);
}

sprat_value *sprat_repeat(sprat_value *x, int axis, sprat_value *copies) {
    ENTER(GRAPH_OF(x, copies));
    return copy_along(g, ops_repeat, x, axis, copies);
}

sprat_value *sprat_unfold(sprat_value *x, int axis, int64_t size, int64_t step) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    REQUIRE(g, size >= 0 && step > 0 && max64(size, step) <= INT32_MAX,
            "a window cannot have size %" PRId64 " and step %" PRId64, size, step);
    Size length = node->shape.dims[axis];
    REQUIRE_SIZES(g, node, size_at_most, size, length, "unfold: a window of {1} does not fit an axis of {2}");
    Size windows = size_add(g, size_div(g, size_max(g, size_sub(g, length, size), 0), step), 1);
    Shape shape = shape_insert(g, shape_with(node->shape, axis, windows), node->shape.rank, size);
    Stride along[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) along[i] = (Stride){i == axis ? (int32_t)step : 1, 1U << i};
    along[node->shape.rank].axes = 1U << axis;
    return value_wrap(g, node_arrange(g, node, shape, along, NULL));
}

static const Node *image_of(Graph *g, const sprat_value *x, int64_t factor) {
    const Node *node = node_of(g, x);
    REQUIRE(g, node->shape.rank == 4, "shape %s is not [batch, channels, height, width]", shape_text(node->shape).text);
    REQUIRE(g, factor > 0 && factor < 1 << 15, "the factor is %" PRId64, factor);
    return node;
}

sprat_value *sprat_pixel_shuffle(sprat_value *x, int64_t factor) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, ops_depth_to_space(g, image_of(g, x, factor), factor, false));
}

sprat_value *sprat_pixel_unshuffle(sprat_value *x, int64_t factor) {
    ENTER(GRAPH_OF(x));
    return value_wrap(g, ops_space_to_depth(g, image_of(g, x, factor), factor, false));
}
