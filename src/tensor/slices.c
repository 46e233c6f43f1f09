/* Reading and writing slices, with Python's meaning. Their bounds may be known only when a step runs. */
#include "ops/shaping.h"
#include "tensor/value.h"
#include <inttypes.h>

typedef struct {
    Size start, count;
} Stretch;

static Size place_on(Graph *g, Size bound, Size size, bool backward) {
    bound = size_select(g, size_less(g, bound, 0), size_add(g, bound, size), bound);
    return size_clamp(g, bound, -backward, size_sub(g, size, backward));
}

/* A bound that only repeats what is known would make equal sizes look different. */
static Size no_longer_than(Graph *g, Size length, Size most) {
    Bounds bounds = size_bounds(g, most);
    return bounds.low >= 0 && bounds.high < size_bounds(g, length).high ? size_min(g, length, most) : length;
}

/* `apart` is how far the bounds lie from each other as they were given. If that cannot be negative, the slice is no
 * longer, however they are wrapped and clamped. Nor does x[-n:] have more than n. */
static Stretch stretch_of(Graph *g, Size size, Size first, Size end, int64_t step, Size apart) {
    REQUIRE(g, step != 0, "the step is 0");
    int64_t direction = step < 0 ? -1 : 1;
    Size start = place_on(g, first, size, step < 0);
    Size length = size_max(g, size_mul(g, size_sub(g, place_on(g, end, size, step < 0), start), direction), 0);
    length = no_longer_than(g, length, size_mul(g, apart, direction));
    if (step > 0 && size_less(g, first, 0) == 1) length = no_longer_than(g, length, size_mul(g, first, -1));
    return (Stretch){start, size_ceil_div(g, length, clamp64(step, -INT32_MAX, INT32_MAX) * direction)};
}

/* As if sums of 32 bits never wrapped, so that p + 1 is plainly one past p. A slice whose end does wrap is empty. */
static Size unwrapped(Graph *g, const Node *x, int depth) {
    if (!depth || dtype_size(x->dtype) != 4 || !dtype_is_signed(x->dtype) || (x->op != OP_ADD && x->op != OP_SUB))
        return size_of_element(g, x, 0);
    Size a = unwrapped(g, x->sources[0], depth - 1), b = unwrapped(g, x->sources[1], depth - 1);
    return (x->op == OP_ADD ? size_add : size_sub)(g, a, b);
}

static Stretch stretch_between(Graph *g, Size size, const sprat_value *start, const sprat_value *end, int64_t step) {
    enum { DEEPEST_SUM = 4 };
    Size far = step < 0 ? -SIZE_ENDLESS : SIZE_ENDLESS;
    Size first = start ? size_from(g, start) : -far, last = end ? size_from(g, end) : far;
    Size apart = size_varies(first) && size_varies(last)
                     ? size_sub(g, unwrapped(g, end->node, DEEPEST_SUM), unwrapped(g, start->node, DEEPEST_SUM))
                     : size_sub(g, last, first);
    return stretch_of(g, size, first, last, step, apart);
}

/* node_slice would check at each step what the clamps have already made sure of. */
static sprat_value *slice(Graph *g, const Node *x, int axis, Stretch part, int64_t step) {
    Size starts[MAX_RANK] = {0};
    Stride along[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) along[i] = (Stride){1, 1U << i};
    along[axis].step = size_bounds(g, part.count).high > 1 ? (int32_t)clamp64(step, -INT32_MAX, INT32_MAX) : 0;
    starts[axis] = part.start;
    return value_wrap(g, node_arrange(g, x, shape_with(x->shape, axis, part.count), along, starts));
}

sprat_value *sprat_slice(sprat_value *x, int axis, int64_t start, int64_t end, int64_t step) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    Size first = number_from(g, start), last = number_from(g, end);
    return slice(g, node, axis, stretch_of(g, node->shape.dims[axis], first, last, step, last - first), step);
}

sprat_value *sprat_slice_by(sprat_value *x, int axis, sprat_value *start, sprat_value *end, int64_t step) {
    ENTER(GRAPH_OF(x, start, end));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    return slice(g, node, axis, stretch_between(g, node->shape.dims[axis], start, end, step), step);
}

sprat_value *sprat_at(sprat_value *x, int axis, int64_t index) {
    ENTER(GRAPH_OF(x));
    const Node *node = node_of(g, x);
    axis = axis_from(g, node->shape, axis);
    Size size = node->shape.dims[axis], place = size_add(g, number_from(g, index), index < 0 ? size : 0);
    REQUIRE(g, size_at_most(g, 0, place) && size_less(g, place, size),
            "index %" PRId64 " is outside axis %d of shape %s", index, axis, shape_text(node->shape).text);
    return value_wrap(g, ops_at(g, node, axis, place));
}

sprat_value *sprat_with_slice(sprat_value *x, sprat_value *const *starts, sprat_value *const *ends, int count,
                              sprat_value *part) {
    ENTER(GRAPH_OF(x, part));
    const Node *whole = node_of(g, x), *given = node_beside(g, part, x);
    Shape shape = whole->shape;
    REQUIRE(g, count >= 0 && count <= shape.rank, "shape %s does not have %d axes", shape_text(shape).text, count);
    REQUIRE(g, !count || (starts && ends), "the starts or the ends are NULL");
    require_same_type(g, "with_slice", whole, given);
    Size places[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        Stretch stretch = stretch_between(g, shape.dims[i], starts[i], ends[i], 1);
        places[i] = stretch.start;
        shape.dims[i] = stretch.count;
    }
    return value_wrap(g, node_update(g, whole, node_expand(g, node_stretch(g, given, shape), shape), places));
}
