/* The rules for operators whose inputs give sizes, where those sizes are bounded but not known. */
#include "onnx/extents.h"
#include "onnx/operators/shared.h"
#include "onnx/sizes.h"
#include "ops/indexing.h"

/* A list of int64 scalars. */
typedef struct {
    int count;
    const Node *of[MAX_RANK];
    bool varies; /* some are not constants */
} Sizes;

/* Settings are specialised on, as they would be without these rules. A count of -1 means that it cannot be read. */
static Sizes read_sizes(const Call *c, int index) {
    if (!has_input(c, index) || input_node(c, index)->count > MAX_RANK || input_value(c, index)->extents)
        return (Sizes){.count = -1};
    const Node *list = input_node(c, index);
    Sizes sizes = {.count = (int)list->count};
    for (int i = 0; i < sizes.count; i++) {
        const Node *size = node_cast(c->g, size_element(c->im, list, i), DT_I64);
        sizes.of[i] = depends_on_settings(c->im, size) ? specialise(c->im, size) : size;
        sizes.varies |= !sizes.of[i]->constant;
    }
    return sizes;
}

static bool is_exactly(const Node *size, int64_t value) {
    Scalar known;
    return node_is_uniform(size, &known) && known.i == value;
}

/* The largest shape that the sizes can give. False if there is none. */
static bool find_room(const Call *c, const Sizes *sizes, Shape *room) {
    *room = (Shape){.rank = (int)max64(sizes->count, 0)};
    for (int i = 0; i < sizes->count; i++) room->dims[i] = extent_bounds(c->im, sizes->of[i]).high;
    return sizes->count >= 0 && shape_count(*room) >= 0 && shape_count(*room) <= INT32_MAX;
}

static bool give_counted(Call *c, const Node *y, sprat_dtype type, const Sizes *sizes) {
    const Value *value = value_typed(c->im, y, type);
    for (int axis = 0; axis < sizes->count; axis++)
        value = value_counted(c->im, value, axis, extent_within(c->im, sizes->of[axis], y->shape.dims[axis]));
    set_output_value(c, 0, value);
    return true;
}

bool counted_constant_of_shape(Call *c) {
    Sizes sizes = read_sizes(c, 0);
    Shape room;
    if (!sizes.varies || !find_room(c, &sizes, &room)) return false;
    c->inputs.items[0] = value_of(c->im, ops_int64s(c->g, room.dims, room.rank));
    call_handler(c);
    return give_counted(c, c->outputs[0]->node, c->outputs[0]->type, &sizes);
}

/* Position i of the result reads position i modulo the true size. That both broadcasts and tiles. */
static bool give_repeated(Call *c, const Sizes *sizes) {
    Graph *g = c->g;
    const Value *value = input_value(c, 0);
    Shape room;
    if (!find_room(c, sizes, &room)) return false;
    const Node *x = value->node;
    int added = room.rank - x->shape.rank;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const Node *size = true_size(g, value, axis);
        int64_t count = room.dims[added + axis];
        if (is_exactly(size, 1)) continue;
        if (size == sizes->of[added + axis])
            x = ops_pad_axis(g, x, axis, 0, count - x->shape.dims[axis], NULL);
        else
            x = ops_take(g, x, node_binary(g, OP_REM, ops_count(g, count), node_cast(g, size, DT_I32)), axis);
    }
    return give_counted(c, node_expand(g, x, room), value->type, sizes);
}

bool counted_expand(Call *c) {
    Graph *g = c->g;
    const Value *value = input_value(c, 0);
    Sizes given = read_sizes(c, 1);
    if (given.count < 0 || (!given.varies && !value->extents)) return false;
    int rank = value->node->shape.rank;
    Sizes sizes = {.count = (int)max64(given.count, rank)};
    const Node *one = node_int(g, DT_I64, 1);
    for (int back = 1; back <= sizes.count; back++) {
        const Node *own = back <= rank ? true_size(g, value, rank - back) : one;
        const Node *asked = back <= given.count ? given.of[given.count - back] : one;
        bool asked_decides = asked->constant && asked != one;
        sizes.of[sizes.count - back] = asked == one ? own
                                       : asked_decides && !own->constant
                                           ? asked
                                           : node_select(g, equal(g, own, one), asked, own);
    }
    return give_repeated(c, &sizes);
}

bool counted_tile(Call *c) {
    const Value *value = input_value(c, 0);
    Sizes sizes = read_sizes(c, 1);
    if (sizes.count != value->node->shape.rank || (!sizes.varies && !value->extents)) return false;
    for (int axis = 0; axis < sizes.count; axis++)
        sizes.of[axis] = mul(c->g, true_size(c->g, value, axis), sizes.of[axis]);
    return give_repeated(c, &sizes);
}

bool counted_range(Call *c) {
    Graph *g = c->g;
    DType t = input_node(c, 0)->dtype;
    if (!dtype_is_int(t)) return false;
    Sizes start = read_sizes(c, 0), end = read_sizes(c, 1), step = read_sizes(c, 2);
    if (start.count != 1 || end.count != 1 || step.count != 1 || !is_exactly(step.of[0], 1)) return false;
    Sizes sizes = {1, {sub(g, end.of[0], start.of[0])}, true};
    Shape room;
    if (sizes.of[0]->constant || !find_room(c, &sizes, &room)) return false;
    const Node *y = add(g, node_cast(g, ops_count(g, room.dims[0]), DT_I64), start.of[0]);
    return give_counted(c, node_cast(g, y, t), input_value(c, 0)->type, &sizes);
}

/* Packs the true elements together, and then spreads them over the new shape's room. */
static bool give_reshaped(Call *c, const Sizes *sizes) {
    Graph *g = c->g;
    Shape room;
    if (!find_room(c, sizes, &room)) return false;
    const Node *flat = ops_flatten(g, pack_true_elements(g, input_value(c, 0)));
    bool has_gaps = false;
    for (int axis = 0; axis < room.rank; axis++)
        has_gaps |= !sizes->of[axis]->constant && shape_span(room, 0, axis) > 1;
    if (has_gaps && flat->count) {
        const Node *from = node_int(g, DT_I32, 0);
        for (int axis = 0; axis < room.rank; axis++)
            from = add(g, mul(g, from, node_cast(g, sizes->of[axis], DT_I32)), ops_positions(g, room, axis));
        flat = node_gather(g, flat, ops_flatten(g, from), 0);
    }
    flat = ops_pad_axis(g, flat, 0, 0, shape_count(room) - flat->count, NULL);
    return give_counted(c, node_reshape(g, flat, room), input_value(c, 0)->type, sizes);
}

bool counted_flatten(Call *c) {
    const Value *value = input_value(c, 0);
    int rank = value->node->shape.rank, split = flatten_axis(c);
    Sizes sizes = {2, {node_int(c->g, DT_I64, 1), node_int(c->g, DT_I64, 1)}, true};
    for (int axis = 0; axis < rank; axis++)
        sizes.of[axis >= split] = mul(c->g, sizes.of[axis >= split], true_size(c->g, value, axis));
    return give_reshaped(c, &sizes);
}

/* What -1 stands for. Sizes on both sides cancel first, so that [n, 2, 3] to [n, -1] gives a constant. */
static const Node *remaining_size(const Call *c, const Sizes *sizes, int inferred) {
    Graph *g = c->g;
    const Node *have = node_int(g, DT_I64, 1), *want = have;
    uint32_t cancelled = 1U << inferred;
    for (int axis = 0; axis < input_node(c, 0)->shape.rank; axis++) {
        const Node *size = true_size(g, input_value(c, 0), axis);
        int match = 0;
        while (match < sizes->count && (cancelled >> match & 1 || sizes->of[match] != size)) match++;
        if (match < sizes->count)
            cancelled |= 1U << match;
        else
            have = mul(g, have, size);
    }
    for (int i = 0; i < sizes->count; i++)
        if (!(cancelled >> i & 1)) want = mul(g, want, sizes->of[i]);
    return divide(g, have, want);
}

bool counted_reshape(Call *c) {
    const Value *value = input_value(c, 0);
    if (!value->extents) return false;
    Sizes sizes = read_sizes(c, 1);
    int inferred = -1;
    for (int i = 0; i < sizes.count; i++) {
        if (is_exactly(sizes.of[i], 0) && !attr_int(c, "allowzero", 0))
            sizes.of[i] = true_size(c->g, value, axis_within(c, i, value->node->shape.rank));
        if (is_exactly(sizes.of[i], -1) && inferred < 0)
            inferred = i;
        else if (extent_bounds(c->im, sizes.of[i]).low < 0)
            return false;
    }
    if (inferred >= 0) sizes.of[inferred] = remaining_size(c, &sizes, inferred);
    return give_reshaped(c, &sizes);
}

/* A start or end as a position from 0 to the size. */
static const Node *position_on(const Call *c, const Node *given, const Node *size) {
    Graph *g = c->g;
    ExtentBounds bounds = extent_bounds(c->im, given);
    if (bounds.low >= extent_bounds(c->im, size).high) return size;
    if (is_exactly(given, 0)) return given;
    if (bounds.low < 0)
        given = maximum(g, node_select(g, is_negative(g, given), add(g, given, size), given), like(g, given, 0));
    return minimum(g, given, size);
}

static const Value *slice_axis(const Call *c, const Value *value, int axis, const Node *first, const Node *end,
                               int64_t step) {
    Graph *g = c->g;
    const Node *size = true_size(g, value, axis), *x = value->node;
    int64_t old_room = x->shape.dims[axis];
    const Node *start = position_on(c, first, size), *span = sub(g, position_on(c, end, size), start);
    const Node *count = divide(g, add(g, extent_within(c->im, span, old_room), like(g, span, (double)step - 1)),
                               like(g, span, (double)step));
    int64_t room = clamp64(extent_bounds(c->im, count).high, 0, ceil_div(old_room, step));
    ExtentBounds from = extent_bounds(c->im, first);
    if (from.low == from.high && from.low >= 0)
        x = node_slice(g, x, axis, from.low, min64(room, slice_span(c, old_room, from.low, old_room, step).count),
                       step);
    else
        x = ops_gather_broadcast(g, x,
                                 add(g,
                                     times(g, ops_positions(g, shape_with(x->shape, axis, room), axis), (double)step),
                                     node_cast(g, start, DT_I32)),
                                 axis);
    Value sliced = {.kind = VALUE_TENSOR, .type = value->type, .node = x, .extents = value->extents};
    return value_counted(c->im, &sliced, axis, count);
}

static Sizes read_limits(const Call *c, int index, const char *name) {
    Ints old = attr_ints(c, name);
    if (!old.count || old.count > MAX_RANK) return read_sizes(c, index);
    Sizes sizes = {.count = old.count};
    for (int i = 0; i < old.count; i++) sizes.of[i] = node_int(c->g, DT_I64, old.items[i]);
    return sizes;
}

bool counted_slice(Call *c) {
    const Value *value = input_value(c, 0);
    Sizes starts = read_limits(c, 1, "starts"), ends = read_limits(c, 2, "ends");
    if (starts.count < 0 || ends.count != starts.count || (!starts.varies && !ends.varies && !value->extents))
        return false;
    Ints axes = ints_either_way(c, 3, "axes"), steps = known_ints(c, 4);
    if ((axes.count && axes.count != starts.count) || (steps.count && steps.count != starts.count)) return false;
    for (int i = 0; i < starts.count; i++) {
        int axis = axis_within(c, axes.count ? axes.items[i] : i, value->node->shape.rank);
        int64_t step = steps.count ? clamp64(steps.items[i], -INT32_MAX, INT32_MAX) : 1;
        if (starts.of[i]->constant && ends.of[i]->constant && !extent_of(value, axis)) {
            Span span = slice_span(c, value->node->shape.dims[axis], extent_bounds(c->im, starts.of[i]).low,
                                   extent_bounds(c->im, ends.of[i]).low, step);
            Value *sliced = job_copy(c->g->job, value, sizeof *value);
            sliced->node = node_slice(c->g, value->node, axis, span.start, span.count, span.step);
            value = sliced;
        } else if (step > 0) {
            value = slice_axis(c, value, axis, starts.of[i], ends.of[i], step);
        } else {
            return false;
        }
    }
    set_output_value(c, 0, value);
    return true;
}
