/* Sizes as values. A caller never sees a Size's handle: it gives and gets integer scalars. */
#include "ops/shaping.h"
#include "tensor/value.h"
#include <math.h>

Size size_from(Graph *g, const sprat_value *x) {
    const Node *node = node_of(g, x);
    if (x->is_number) {
        REQUIRE(g, x->number == floor(x->number), "%g is not a whole number", x->number);
        return (Size)fmax(fmin(x->number, (double)SIZE_ENDLESS), (double)-SIZE_ENDLESS);
    }
    REQUIRE(g, dtype_is_int(node->dtype) && node->count == 1, "a size or position is %s %s, not one integer",
            dtype_name(node->dtype), shape_text(node->shape).text);
    if (node->dtype == DT_U64) node = node_binary(g, OP_MIN, node, node_int(g, DT_U64, SIZE_ENDLESS));
    return size_of_element(g, node, 0);
}

Shape shape_of_values(Graph *g, sprat_value *const *sizes, int rank) {
    Shape shape = shape_of_ints(g, (sprat_ints){.count = rank});
    REQUIRE(g, sizes || !rank, "the sizes are NULL");
    for (int i = 0; i < rank; i++) shape.dims[i] = size_from(g, sizes[i]);
    return shape;
}

static bool is_one_at_most(Graph *g, Size size) { return size_bounds(g, size).high <= 1; }

const Node *node_stretch(Graph *g, const Node *x, Shape towards) {
    for (int back = 1; back <= min64(x->shape.rank, towards.rank); back++) {
        int axis = x->shape.rank - back;
        Size own = x->shape.dims[axis], other = towards.dims[towards.rank - back];
        if (!size_varies(own) || !is_one_at_most(g, own) || is_one_at_most(g, other)) continue;
        x = node_check(g, x, size_at_most(g, size_min(g, other, 1), own), own, other,
                       "sizes {1} and {2} do not broadcast");
        Stride along[MAX_RANK];
        for (int i = 0; i < MAX_RANK; i++) along[i] = (Stride){i != axis, 1U << i};
        x = node_arrange(g, x, shape_with(x->shape, axis, other), along, NULL);
    }
    return x;
}

static void *set_room(sprat_graph *graph, int64_t room) {
    ENTER_AS("set_room", graph_in(graph));
    REQUIRE(g, room > 0 && !bounds_need_room((Bounds){0, room}), "the room must be at least 1, and under 2^30");
    g->room = room;
    return graph;
}

void sprat_graph_set_room(sprat_graph *graph, int64_t room) { set_room(graph, room); }

sprat_ints sprat_shape_of(const sprat_value *x) {
    sprat_ints ints = {.count = x ? x->node->shape.rank : 0};
    for (int i = 0; i < ints.count; i++) {
        Size size = x->node->shape.dims[i];
        ints.at[i] = !size_varies(size) ? size : x->shows_most ? size_bounds(x->graph, size).high : SPRAT_VARIES;
    }
    return ints;
}

int64_t sprat_size_of(const sprat_value *x, int axis) {
    sprat_ints shape = sprat_shape_of(x);
    return axis < -shape.count || axis >= shape.count ? 0 : shape.at[axis < 0 ? axis + shape.count : axis];
}

sprat_value *sprat_size(sprat_value *x, int axis) {
    ENTER(GRAPH_OF(x));
    Shape shape = node_of(g, x)->shape;
    return value_wrap(g, size_node(g, shape.dims[axis_from(g, shape, axis)]));
}

static void *find_bounds(sprat_value *x, sprat_range *range) {
    ENTER_AS("range_of", GRAPH_OF(x));
    const Node *node = node_of(g, x);
    Bounds b = size_bounds(g, size_from(g, node->dtype == DT_BOOL ? value_wrap(g, node_cast(g, node, DT_I64)) : x));
    if (b.low > -SIZE_ENDLESS && b.low < SIZE_ENDLESS) range->least = b.low;
    if (b.high > -SIZE_ENDLESS && b.high < SIZE_ENDLESS) range->most = b.high;
    return x;
}

sprat_range sprat_range_of(sprat_value *x) {
    sprat_range range = {.least = -SPRAT_END, .most = SPRAT_END};
    find_bounds(x, &range);
    return range;
}

sprat_value *sprat_arange_by(sprat_value *count) {
    ENTER(GRAPH_OF(count));
    return value_wrap(g, ops_count(g, size_max(g, size_from(g, count), 0)));
}
