/* How operators carry run-time sizes. Most rules run the ordinary handler on the padded tensors, after making the
 * padding harmless, and then say which axes of the result are counted. If a rule fails or returns false, the
 * importer specialises. */
#include "onnx/extents.h"
#include "onnx/operators/shared.h"
#include "onnx/sizes.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

#include <math.h>

static int rank_of(const Call *c, int index) { return input_node(c, index)->shape.rank; }

static uint32_t counted_axes(const Call *c, int index) {
    uint32_t axes = 0;
    for (int axis = 0; has_input(c, index) && axis < MAX_RANK; axis++)
        axes |= (uint32_t)(extent_of(input_value(c, index), axis) != NULL) << axis;
    return axes;
}

static bool any_counted(const Call *c, int first) {
    for (int i = first; i < c->inputs.count; i++)
        if (counted_axes(c, i)) return true;
    return false;
}

static void replace_input(Call *c, int index, const Node *node) {
    Value *value = job_copy(c->g->job, input_value(c, index), sizeof(Value));
    value->node = node;
    c->inputs.items[index] = value;
}

static void set_room(Call *c, int index, int axis, int64_t room) {
    const Node *x = input_node(c, index);
    replace_input(c, index, ops_pad_axis(c->g, x, axis, 0, room - x->shape.dims[axis], NULL));
}

/* For two axes whose true sizes a valid model makes equal. */
static void match_rooms(Call *c, int a, int a_axis, int b, int b_axis) {
    require_axis(c->g, c->op->name, input_node(c, a), a_axis);
    require_axis(c->g, c->op->name, input_node(c, b), b_axis);
    if (!extent_of(input_value(c, a), a_axis) && !extent_of(input_value(c, b), b_axis)) return;
    int64_t room = min64(input_node(c, a)->shape.dims[a_axis], input_node(c, b)->shape.dims[b_axis]);
    set_room(c, a, a_axis, room);
    set_room(c, b, b_axis, room);
}

static void fill_padding(Call *c, int index, uint32_t axes, Scalar fill) {
    replace_input(c, index, true_or(c->g, input_value(c, index), input_node(c, index), axes, fill));
}

static void count_outputs(Call *c, int axis, const Node *count) {
    for (int i = 0; count && i < c->node->outputs.count; i++)
        if (c->outputs[i]) c->outputs[i] = value_counted(c->im, c->outputs[i], axis, count);
}

/* Gives the outputs the extents of some axes of an input, which land in order from axis `to` on. */
static void carry(Call *c, int index, uint32_t axes, int to) {
    for (int axis = 0; axis < rank_of(c, index); axis++)
        if (axes >> axis & 1) count_outputs(c, to++, extent_of(input_value(c, index), axis));
}

static void carry_in_place(Call *c, int index, uint32_t axes) {
    for (int axis = 0; axis < rank_of(c, index); axis++) carry(c, index, axes & 1U << axis, axis);
}

/* ---- Operators that leave the counted axes alone ---- */

static bool keep_axes(Call *c, uint32_t allowed) {
    if (counted_axes(c, 0) & ~allowed || any_counted(c, 1)) return false;
    call_handler(c);
    carry_in_place(c, 0, allowed);
    return true;
}

static bool keep_batch(Call *c) { return !attr_int(c, "training_mode", 0) && keep_axes(c, 1); }
static bool keep_other_axes(Call *c) { return keep_axes(c, ~(1U << attr_axis(c, 0, rank_of(c, 0)))); }
static bool keep_leading_axes(Call *c) { return keep_axes(c, axes_between(0, attr_axis(c, -1, rank_of(c, 0)))); }
static bool keep_if_one_scale(Call *c) { return input_node(c, 1)->count == 1 && keep_axes(c, ~0U); }
static bool matmul(Call *c) {
    return rank_of(c, 1) <= 2 && keep_axes(c, axes_between(0, axis_within(c, -1, rank_of(c, 0))));
}

static bool gemm(Call *c) {
    bool addend_has_rows = has_input(c, 2) && rank_of(c, 2) == 2 && input_node(c, 2)->shape.dims[0] != 1;
    return rank_of(c, 0) == 2 && !attr_int(c, "transA", 0) && !addend_has_rows && keep_axes(c, 1);
}

static bool region_align(Call *c) {
    if (counted_axes(c, 0) || counted_axes(c, 1) != 1) return false;
    match_rooms(c, 1, 0, 2, 0);
    call_handler(c);
    carry(c, 1, 1, 0);
    return true;
}

/* The true size of the result on the axis that is `back` from the end. An operand that may turn out to have size 1
 * there has its first element spread along it. */
static const Node *broadcast_axis(Call *c, int back) {
    Graph *g = c->g;
    const Node *size = NULL, *one = node_int(g, DT_I64, 1);
    int64_t room = 1, fixed = 1;
    bool sizes_differ = false;
    for (int i = 0; i < c->inputs.count; i++) {
        int axis = has_input(c, i) ? rank_of(c, i) - back : -1;
        if (axis < 0) continue;
        const Node *own = true_size(g, input_value(c, i), axis);
        room = max64(room, input_node(c, i)->shape.dims[axis]);
        if (own == one) continue;
        if (own->constant) fixed = input_node(c, i)->shape.dims[axis];
        sizes_differ |= size && size != own;
        size = size && size != own ? node_select(g, equal(g, size, one), own, size) : own;
    }
    for (int i = 0; i < c->inputs.count; i++) {
        int axis = has_input(c, i) ? rank_of(c, i) - back : -1;
        const Node *own = axis < 0 ? NULL : extent_of(input_value(c, i), axis), *x = input_or_null(c, i);
        if (!own) continue;
        set_room(c, i, axis, fixed != 1 ? fixed : room);
        if (sizes_differ)
            replace_input(c, i, node_select(g, equal(g, own, one), node_slice(g, x, axis, 0, 1, 1), input_node(c, i)));
    }
    return fixed != 1 ? NULL : size;
}

static bool elementwise(Call *c) {
    int rank = 0;
    for (int i = 0; i < c->inputs.count; i++) rank = has_input(c, i) ? (int)max64(rank, rank_of(c, i)) : rank;
    const Node *sizes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) sizes[axis] = broadcast_axis(c, rank - axis);
    call_handler(c);
    for (int axis = 0; axis < rank; axis++) count_outputs(c, axis, sizes[axis]);
    return true;
}

/* ---- Movement ---- */

static bool transpose(Call *c) {
    call_handler(c);
    Ints order = attr_ints(c, "perm");
    for (int axis = 0, rank = rank_of(c, 0); axis < rank; axis++)
        carry(c, 0, 1U << (order.count ? axis_within(c, order.items[axis], rank) : rank - 1 - axis), axis);
    return true;
}

static bool squeeze(Call *c) {
    uint32_t gone = axes_mask(c, ints_either_way(c, 1, "axes"), rank_of(c, 0));
    if (!gone) return false;
    for (int axis = 0; axis < rank_of(c, 0); axis++)
        if ((gone & counted_axes(c, 0)) >> axis & 1) set_room(c, 0, axis, 1);
    call_handler(c);
    carry(c, 0, ~gone, 0);
    return true;
}

static bool unsqueeze(Call *c) {
    call_handler(c);
    Ints axes = ints_either_way(c, 1, "axes");
    int rank = rank_of(c, 0) + axes.count;
    uint32_t added = axes_mask(c, axes, rank);
    for (int axis = 0, from = 0; axis < rank; axis++)
        if (!(added >> axis & 1)) carry(c, 0, 1U << from++, axis);
    return true;
}

/* The true size of a Concat on an axis that its parts share. An empty part may have any shape, so the others decide. */
static const Node *shared_size(const Call *c, int axis) {
    Graph *g = c->g;
    const Node *size = true_size(g, input_value(c, c->inputs.count - 1), axis);
    for (int i = c->inputs.count - 1; i >= 0; i--) {
        const Node *is_empty = equal(g, true_count(g, input_value(c, i)), node_int(g, DT_I64, 0));
        size = node_select(g, is_empty, size, true_size(g, input_value(c, i), axis));
    }
    return size;
}

/* The room for that size, or -1 if two parts that may have elements plainly disagree. */
static int64_t shared_room(const Call *c, int axis, const Node *size) {
    int64_t room = 0, fixed = -1;
    for (int i = 0; i < c->inputs.count; i++) {
        int64_t own = input_node(c, i)->shape.dims[axis];
        room = max64(room, own);
        if (extent_of(input_value(c, i), axis) || !input_node(c, i)->count) continue;
        if (fixed >= 0 && own != fixed) return -1;
        fixed = own;
    }
    return min64(room, extent_bounds(c->im, size).high);
}

/* How much of the joined axis a part fills: none, if it does not have the shared sizes. */
static const Node *joined_size(Graph *g, const Value *part, int axis, const Extents *shared) {
    const Node *size = true_size(g, part, axis);
    for (int a = 0; a < part->node->shape.rank; a++)
        if (a != axis && true_size(g, part, a) != shared->of[a])
            size = or_zero(g, equal(g, true_size(g, part, a), shared->of[a]), size);
    return size;
}

static bool concat(Call *c) {
    Graph *g = c->g;
    int rank = rank_of(c, 0), axis = attr_axis(c, 0, rank), count = c->inputs.count;
    for (int i = 0; i < count; i++)
        if (rank_of(c, i) != rank) return false;
    Extents shared = {0};
    int64_t rooms[MAX_RANK] = {0};
    for (int a = 0; a < rank; a++) {
        if (a == axis) continue;
        shared.of[a] = shared_size(c, a);
        rooms[a] = shared_room(c, a, shared.of[a]);
        if (rooms[a] < 0) return false;
    }
    const Node **sizes = NEW(g->job, const Node *, count);
    for (int i = 0; i < count; i++) sizes[i] = joined_size(g, input_value(c, i), axis, &shared);
    for (int a = 0; a < rank; a++)
        for (int i = 0; a != axis && i < count; i++) set_room(c, i, a, rooms[a]);
    call_handler(c);
    const Value *joined = c->outputs[0];

    /* Each true position skips the padding of the parts before its own. */
    const Node *place = ops_count(g, joined->node->shape.dims[axis]), *from = place, *total = node_int(g, DT_I64, 0);
    for (int i = 0; i < count; i++) {
        const Node *room = node_int(g, DT_I64, input_node(c, i)->shape.dims[axis]);
        const Node *padding = node_cast(g, sub(g, room, sizes[i]), DT_I32);
        total = add(g, total, sizes[i]);
        if (i < count - 1) from = add(g, from, or_zero(g, at_most(g, node_cast(g, total, DT_I32), place), padding));
    }
    if (from != place)
        c->outputs[0] = value_typed(c->im, ops_gather_broadcast(g, joined->node, ops_along(g, from, rank, axis), axis),
                                    joined->type);
    for (int a = 0; a < rank; a++) count_outputs(c, a, a == axis ? total : shared.of[a]);
    return true;
}

/* ---- Indexing ---- */

/* Makes negative indices count from true sizes, which broadcast to them. */
static void wrap_indices(Call *c, const Node *sizes) {
    const Node *indices = node_cast(c->g, input_node(c, 1), DT_I64);
    if (!sizes->constant)
        replace_input(c, 1, node_select(c->g, is_negative(c->g, indices), add(c->g, indices, sizes), indices));
}

/* The number of axes that each row of coordinates covers, or -1 if that is not fixed. */
static int wrap_coordinates(Call *c) {
    int last = axis_within(c, -1, rank_of(c, 1));
    int64_t depth = input_node(c, 1)->shape.dims[last];
    if (counted_axes(c, 1) >> last || depth > rank_of(c, 0) || attr_int(c, "batch_dims", 0)) return -1;
    wrap_indices(c, size_simplify(c->im, node_slice(c->g, true_shape(c->g, input_value(c, 0)), 0, 0, depth, 1)));
    return (int)depth;
}

static int wrap_along_axis(Call *c) {
    int axis = attr_axis(c, 0, rank_of(c, 0));
    wrap_indices(c, true_size(c->g, input_value(c, 0), axis));
    return axis;
}

static bool gather(Call *c) {
    int axis = wrap_along_axis(c);
    call_handler(c);
    carry(c, 0, axes_between(0, axis), 0);
    carry(c, 1, ~0U, axis);
    carry(c, 0, ~axes_between(0, axis + 1), axis + rank_of(c, 1));
    return true;
}

static void fit_indices_to_data(Call *c, int axis) {
    for (int a = 0; a < rank_of(c, 1) && a < rank_of(c, 0); a++)
        if (a != axis && counted_axes(c, 1) >> a & 1)
            set_room(c, 1, a, min64(input_node(c, 0)->shape.dims[a], input_node(c, 1)->shape.dims[a]));
}

static bool gather_elements(Call *c) {
    fit_indices_to_data(c, wrap_along_axis(c));
    call_handler(c);
    carry(c, 1, ~0U, 0);
    return true;
}

static bool gather_nd(Call *c) {
    int depth = wrap_coordinates(c);
    if (depth < 0) return false;
    call_handler(c);
    carry(c, 1, ~0U, 0);
    carry(c, 0, ~axes_between(0, depth), rank_of(c, 1) - 1);
    return true;
}

/* The updates in the padding go out of range, where they are dropped. */
static bool scatter_true_updates(Call *c, int shared_axes) {
    for (int axis = 0; axis < shared_axes; axis++) match_rooms(c, 1, axis, 2, axis);
    fill_padding(c, 1, ~0U, (Scalar){.i = INT32_MAX});
    call_handler(c);
    carry(c, 0, ~0U, 0);
    return true;
}

static bool scatter_elements(Call *c) {
    fit_indices_to_data(c, wrap_along_axis(c));
    return scatter_true_updates(c, rank_of(c, 1));
}

static bool scatter_nd(Call *c) {
    if (counted_axes(c, 0) > 1 || counted_axes(c, 2) >> axis_within(c, -1, rank_of(c, 1))) return false;
    return wrap_coordinates(c) > 0 && scatter_true_updates(c, rank_of(c, 1) - 1);
}

/* These handlers leave out the padding themselves. */
static bool non_zero(Call *c) {
    call_handler(c);
    return true;
}

static bool compress(Call *c) {
    if (counted_axes(c, 0) > 1 && !attr_find(c, "axis")) return false;
    call_handler(c);
    if (attr_find(c, "axis")) carry_in_place(c, 0, ~(1U << attr_axis(c, 0, rank_of(c, 0))));
    return true;
}

static bool non_max_suppression(Call *c) {
    if (counted_axes(c, 0) & ~2U || counted_axes(c, 1) & ~4U || any_counted(c, 2)) return false;
    match_rooms(c, 0, 1, 1, 2);
    call_handler(c);
    return true;
}

/* ---- Reductions and sorting ---- */

static Scalar neutral_for(Reduction kind, DType t) {
    if (kind == REDUCE_MAX || kind == REDUCE_LOG_SUM_EXP) return scalar_lowest(t);
    return op_identity(kind == REDUCE_MIN ? OP_MIN : kind == REDUCE_PRODUCT ? OP_MUL : OP_ADD, t);
}

static void carry_unreduced(Call *c, uint32_t axes) {
    if (attr_int(c, "keepdims", 1))
        carry_in_place(c, 0, ~axes);
    else
        carry(c, 0, ~axes, 0);
}

static bool reduce(Call *c) {
    Graph *g = c->g;
    uint32_t axes = reduced_axes(c);
    DType t = input_node(c, 0)->dtype;
    fill_padding(c, 0, axes, neutral_for((Reduction)c->op->variant, t));
    if (c->op->variant == REDUCE_MEAN) {
        const Node *sums = node_reduce(g, OP_ADD, widen(g, input_node(c, 0)), axes), *count = node_int(g, DT_I64, 1);
        for (int axis = 0; axis < rank_of(c, 0); axis++)
            if (axes >> axis & 1) count = mul(g, count, true_size(g, input_value(c, 0), axis));
        replace_input(c, 0, node_cast(g, divide(g, sums, node_cast(g, count, sums->dtype)), t));
    }
    call_handler(c);
    carry_unreduced(c, axes);
    return true;
}

static bool arg_extreme(Call *c) {
    uint32_t axis = 1U << attr_axis(c, 0, rank_of(c, 0));
    if (attr_int(c, "select_last_index", 0) && counted_axes(c, 0) & axis) return false;
    fill_padding(c, 0, axis, op_identity((Op)c->op->variant, input_node(c, 0)->dtype));
    call_handler(c);
    carry_unreduced(c, axis);
    return true;
}

static bool softmax(Call *c) {
    fill_padding(c, 0, softmax_axes(c), scalar_lowest(input_node(c, 0)->dtype));
    return keep_axes(c, ~0U);
}

static bool running(Call *c) {
    fill_padding(c, 0, ~0U, op_identity((Op)c->op->variant, input_node(c, 0)->dtype));
    return keep_axes(c, ~0U);
}

/* The sort is stable, so padding that ties with a true element stays behind it. */
static bool top_k(Call *c) {
    int axis = attr_axis(c, -1, rank_of(c, 0));
    DType t = input_node(c, 0)->dtype;
    const Node *k = has_input(c, 1) ? size_element(c->im, input_scalar(c, 1), 0) : NULL;
    bool k_varies = k && !depends_on_settings(c->im, k);
    if (!k_varies && !counted_axes(c, 0)) return false;
    int64_t room = k_varies ? clamp64(extent_bounds(c->im, k).high, 0, input_node(c, 0)->shape.dims[axis]) : 0;
    Scalar largest = dtype_is_float(t) ? (Scalar){.f = NAN} : scalar_highest(t);
    fill_padding(c, 0, 1U << axis, attr_int(c, "largest", 1) ? scalar_lowest(t) : largest);
    if (k_varies) replace_input(c, 1, node_int(c->g, DT_I64, room));
    call_handler(c);
    carry_in_place(c, 0, ~(1U << axis));
    if (k_varies) count_outputs(c, axis, extent_within(c->im, k, room));
    return true;
}

static const struct {
    const char *names; /* each between spaces */
    bool (*rule)(Call *c);
    bool takes_sizes; /* applies even if no input is counted, since an input may give a run-time size */
} rules[] = {
    {" AveragePool BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool MaxPool ", keep_batch, false},
    {" ArgMax ArgMin ", arg_extreme, false},
    {" Compress ", compress, false},
    {" Concat ", concat, false},
    {" ConstantOfShape ", counted_constant_of_shape, true},
    {" CumProd CumSum ", running, false},
    {" DequantizeLinear QuantizeLinear ", keep_if_one_scale, false},
    {" Expand ", counted_expand, true},
    {" Flatten ", counted_flatten, false},
    {" Gather ", gather, false},
    {" GatherElements ", gather_elements, false},
    {" GatherND ", gather_nd, false},
    {" Gemm ", gemm, false},
    {" LayerNormalization RMSNormalization ", keep_leading_axes, false},
    {" LogSoftmax Softmax ", softmax, false},
    {" MatMul ", matmul, false},
    {" NonMaxSuppression ", non_max_suppression, false},
    {" NonZero ", non_zero, false},
    {" Range ", counted_range, true},
    {" ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ", reduce, false},
    {" ReduceSum ReduceSumSquare ", reduce, false},
    {" Reshape ", counted_reshape, true},
    {" RoiAlign ", region_align, false},
    {" Scatter ScatterElements ", scatter_elements, false},
    {" ScatterND ", scatter_nd, false},
    {" Slice ", counted_slice, true},
    {" Split ", keep_other_axes, false},
    {" Squeeze ", squeeze, false},
    {" Tile ", counted_tile, true},
    {" TopK ", top_k, true},
    {" Transpose ", transpose, false},
    {" Unsqueeze ", unsqueeze, false},
};

static int rule_for(const Operator *op) {
    size_t length = strlen(op->name);
    for (int i = 0; i < COUNT(rules); i++)
        for (const char *at = rules[i].names; (at = strstr(at + 1, op->name));)
            if (at[-1] == ' ' && at[length] == ' ') return i;
    return -1;
}

bool carries_extents(const Operator *op) { return op->flags & ELEMENTWISE || rule_for(op) >= 0; }

typedef struct {
    Call call;
    bool (*rule)(Call *c);
    bool applied;
} Attempt;

static void apply_rule(void *context) {
    Attempt *attempt = context;
    attempt->applied = attempt->rule(&attempt->call);
}

bool call_with_extents(Call *c) {
    bool counted = any_counted(c, 0), each = c->op->flags & ELEMENTWISE;
    int i = each ? -1 : rule_for(c->op);
    if (!c->node->outputs.count || (each ? !counted : i < 0 || !(counted || rules[i].takes_sizes))) return false;
    Attempt attempt = {*c, each ? elementwise : rules[i].rule, false};
    attempt.call.inputs.items = job_copy(c->g->job, c->inputs.items, (size_t)c->inputs.count * sizeof(const Value *));

    /* Room for the largest case may be past a limit, or fit another operand badly, where the true sizes do not. */
    sprat_error err;
    if (job_try(c->g->job, apply_rule, &attempt, &err) == SPRAT_NO_MEMORY) job_raise(c->g->job, &err);
    return attempt.applied;
}
