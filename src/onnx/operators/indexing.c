/* Operators that pick elements by position, by rank or by a condition. */
#include "ops/indexing.h"
#include "onnx/call.h"
#include "ops/overwrite.h"
#include "ops/selection.h"
#include "ops/sizing.h"

static int data_axis(const Call *c, int64_t otherwise) { return attr_axis(c, otherwise, input_node(c, 0)->shape.rank); }

static const Node *gather(Call *c) {
    const Node *x = input_node(c, 0), *y = ops_take(c->g, x, input_node(c, 1), data_axis(c, 0));
    const Node *indices = input_value(c, 1)->elements;
    if (!indices) return y;
    set_output_value(
        c, 0, value_of_guessed_rank(c->im, y, ops_take(c->g, x, indices, data_axis(c, 0)), input_value(c, 0)->type));
    return NULL;
}

static const Node *gather_elements(Call *c) {
    return ops_gather_elements(c->g, input_node(c, 0), input_node(c, 1), data_axis(c, 0));
}

static const Node *gather_nd(Call *c) {
    return ops_gather_nd(c->g, input_node(c, 0), input_node(c, 1),
                         (int)clamp64(attr_int(c, "batch_dims", 0), -1, MAX_RANK));
}

enum { BY_ELEMENT, BY_COORDINATES };

static const Node *scatter_into(const Call *c, Op combine, const Node *x, const Node *updates) {
    if (c->op->variant == BY_COORDINATES) return ops_scatter_nd(c->g, combine, x, input_node(c, 1), updates);
    return ops_scatter_elements(c->g, combine, x, input_node(c, 1), updates, data_axis(c, 0));
}

/* The mean of each element and its updates. Integers round down. */
static const Node *scatter_mean(const Call *c, const Node *x, const Node *updates) {
    Graph *g = c->g;
    REQUIRE(g, x->dtype != DT_BOOL, "booleans have no mean");
    DType t = dtype_is_float(x->dtype) ? dtype_widened(x->dtype) : dtype_is_signed(x->dtype) ? DT_I64 : DT_U64;
    const Node *one = node_int(g, DT_I32, 1);
    const Node *counts = scatter_into(c, OP_ADD, node_expand(g, one, x->shape), node_expand(g, one, updates->shape));
    const Node *sums = scatter_into(c, OP_ADD, node_cast(g, x, t), node_cast(g, updates, t));
    counts = node_cast(g, counts, t);
    if (t == DT_I64) sums = sub(g, sums, ops_mod(g, sums, counts));
    return node_cast(g, divide(g, sums, counts), x->dtype);
}

static const Node *scatter(Call *c) {
    static const Op combines[] = {OP_SELECT, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    const Node *x = input_node(c, 0), *updates = input_node(c, 2);
    int reduction = attr_choice(c, "reduction", "none|add|mul|max|min|mean", 0);
    bool may_overwrite = reduction == 0 && c->op->variant == BY_COORDINATES && node_is_state(c->im, x);
    const Node *overwritten = may_overwrite ? ops_overwrite_box(c->g, x, input_node(c, 1), updates) : NULL;
    if (overwritten) return overwritten;
    return reduction < COUNT(combines) ? scatter_into(c, combines[reduction], x, updates) : scatter_mean(c, x, updates);
}

static const Node *tensor_scatter(Call *c) {
    const Node *starts = has_input(c, 2) ? input_node(c, 2) : node_int(c->g, DT_I64, 0);
    bool wraps = attr_choice(c, "mode", "linear|circular", 0);
    const Node *x = input_node(c, 0), *update = input_node(c, 1), *y = NULL;
    if (node_is_state(c->im, x)) y = ops_overwrite_at(c->g, x, update, starts, data_axis(c, -2), wraps);
    return y ? y : ops_write_at(c->g, x, update, starts, data_axis(c, -2), wraps);
}

static const Node *one_hot(Call *c) {
    const Node *indices = input_node(c, 0), *values = ops_flatten(c->g, input_node(c, 2));
    require_input(c, 1);
    Size depth = checked_shape(c->g, &indices, (Ints){(Size[]){input_size(c, 1, 0)}, 1, 1}).dims[0];
    const Node *hot = ops_one_hot(c->g, indices, depth, attr_axis(c, -1, indices->shape.rank + 1));
    return node_select(c->g, hot, ops_at(c->g, values, 0, 1), ops_at(c->g, values, 0, 0));
}

static const Node *reverse_sequence(Call *c) {
    int time_axis = axis_within(c, attr_int(c, "time_axis", 0), 2),
        batch_axis = axis_within(c, attr_int(c, "batch_axis", 1), 2);
    REQUIRE(c->g, time_axis != batch_axis, "its time and batch axes are the same");
    return ops_reverse_sequence(c->g, input_from_rank(c, 0, 2), input_node(c, 1), time_axis, batch_axis);
}

static const Node *top_k(Call *c) {
    const Node *x = input_node(c, 0);
    int axis = data_axis(c, -1);
    Size k = input_size(c, 1, size_number(attr_int(c, "k", -1)));
    REQUIRE(c->g, k >= 0 && size_at_most(c->g, k, x->shape.dims[axis]), "%s axis %d of %s",
            check_message(c->g->job, "cannot take {1} from", k, 0), axis, shape_text(x->shape).text);
    const Node *order = ops_slice(c->g, node_sort(c->g, x, axis, attr_int(c, "largest", 1), k), axis, 0, k);
    set_output(c, 1, node_cast(c->g, order, DT_I64));
    return node_gather(c->g, x, order, axis);
}

static const Node *non_zero(Call *c) {
    Graph *g = c->g;
    const Node *mask = node_cast(g, input_node(c, 0), DT_BOOL);
    return node_cast(g, ops_coordinates(g, ops_select_true(g, ops_flatten(g, mask)), mask->shape), DT_I64);
}

static const Node *compress(Call *c) {
    Graph *g = c->g;
    const Node *x = attr_find(c, "axis") ? input_node(c, 0) : ops_flatten(g, input_node(c, 0));
    const Node *mask = node_cast(g, input_of_rank(c, 1, 1), DT_BOOL);
    int axis = attr_axis(c, 0, x->shape.rank);
    mask = ops_stretch(g, mask, 0, 0, size_min(g, mask->count, x->shape.dims[axis]), 1);
    return ops_take(g, x, ops_select_true(g, mask), axis);
}

static const Node *unique(Call *c) {
    Graph *g = c->g;
    const Node *x = attr_find(c, "axis") ? input_node(c, 0) : ops_flatten(g, input_node(c, 0));
    int axis = attr_axis(c, 0, x->shape.rank);
    Unique found = ops_unique(g, x, axis, attr_int(c, "sorted", 1));
    set_output(c, 1, node_cast(g, found.first, DT_I64));
    set_output(c, 2, node_cast(g, found.inverse, DT_I64));
    set_output(c, 3, node_cast(g, found.counts, DT_I64));
    return ops_take(g, x, found.first, axis);
}

static const Node *optional_scalar(const Call *c, int index, DType t) {
    return has_input(c, index) && input_node(c, index)->count ? node_cast(c->g, input_scalar(c, index), t) : NULL;
}

static const Node *non_max_suppression(Call *c) {
    Graph *g = c->g;
    const Node *scores = input_of_rank(c, 1, 3);
    Suppression options = {.centred = attr_int(c, "center_point_box", 0),
                           .limit = optional_scalar(c, 2, DT_I64),
                           .overlap = optional_scalar(c, 3, DT_F32),
                           .lowest_score = optional_scalar(c, 4, DT_F32)};
    const Node *kept = ops_suppress_boxes(g, input_of_rank(c, 0, 3), scores, options);
    return node_cast(g, ops_transpose(g, ops_coordinates(g, kept, scores->shape)), DT_I64);
}

#define CLAMPS "An index out of range is an error if it is a constant, and is clamped at run time."
#define DROPS "An index out of range is an error if it is a constant, and its update is dropped at run time."
#define IN_PLACE "A stretch of a state is written in place, and must then lie inside it."
#define COUNTED "Sized at run time."

const Operator onnx_indexing_operators[] = {
    {"Compress", compress, .note = COUNTED, .attributes = "axis"},
    {"Gather", gather, .flags = MOVES, .note = CLAMPS, .attributes = "axis"},
    {"GatherElements", gather_elements, .flags = MOVES, .note = CLAMPS, .attributes = "axis"},
    {"GatherND", gather_nd, .flags = MOVES, .note = CLAMPS, .attributes = "batch_dims"},
    {"NonMaxSuppression", non_max_suppression, .note = COUNTED, .attributes = "center_point_box"},
    {"NonZero", non_zero, .note = COUNTED},
    {"OneHot", .handler = one_hot, .attributes = "axis"},
    {"ReverseSequence", reverse_sequence, .flags = MOVES, .attributes = "batch_axis time_axis"},
    {"Scatter", scatter, BY_ELEMENT, .note = DROPS, .attributes = "axis"},
    {"ScatterElements", scatter, BY_ELEMENT, .note = DROPS, .attributes = "axis reduction"},
    {"ScatterND", scatter, BY_COORDINATES, .note = DROPS " " IN_PLACE, .attributes = "reduction"},
    {"TensorScatter", tensor_scatter, .flags = MOVES, .note = IN_PLACE, .attributes = "axis mode"},
    {"TopK", top_k, .note = "Always sorted. Ties go to the lower index, and NaN is the largest value.",
     .attributes = "axis k largest sorted"},
    {"Unique", unique, .note = COUNTED, .attributes = "axis sorted"},
    {0},
};
