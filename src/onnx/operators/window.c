/* Convolutions and pools. */
#include "onnx/operators/shared.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

typedef enum { PADS_GIVEN, PADS_SAME_UPPER, PADS_SAME_LOWER, PADS_VALID } AutoPad;

static AutoPad auto_pad(const Call *c) {
    return (AutoPad)attr_choice(c, "auto_pad", "NOTSET|SAME_UPPER|SAME_LOWER|VALID", 0);
}

static int64_t list_item(const Call *c, const char *name, int index, int count, int64_t otherwise) {
    Ints list = attr_ints(c, name);
    REQUIRE(c->g, !list.count || list.count == count, "attribute '%s' has %d values, but must have %d", name,
            list.count, count);
    return list.count ? list.items[index] : otherwise;
}

static Sliding sliding_as_given(const Call *c, Shape input, Ints taps) {
    if (taps.count > MAX_SPATIAL_RANK)
        REFUSE(c, "a window has %d axes; the most supported is %d", taps.count, MAX_SPATIAL_RANK);
    Sliding sliding = {.rank = taps.count, .keeps_partial = attr_int(c, "ceil_mode", 0)};
    for (int i = 0, rank = taps.count; i < rank; i++) {
        Slide *s = &sliding.axes[i];
        *s = (Slide){taps.items[i], list_item(c, "strides", i, rank, 1), list_item(c, "dilations", i, rank, 1), 0, 0};
        if (auto_pad(c) != PADS_GIVEN) continue;
        s->before = size_number(list_item(c, "pads", i, 2 * rank, 0));
        s->after = size_number(list_item(c, "pads", rank + i, 2 * rank, 0));
    }
    require_sliding(c->g, input, &sliding);
    return sliding;
}

static bool pads_same(const Call *c) { return auto_pad(c) == PADS_SAME_UPPER || auto_pad(c) == PADS_SAME_LOWER; }

static void share_padding(const Call *c, Slide *s, Size total) {
    s->before = (auto_pad(c) == PADS_SAME_UPPER ? size_div : size_ceil_div)(c->g, size_max(c->g, total, 0), 2);
    s->after = size_sub(c->g, total, s->before);
}

static Sliding read_sliding(const Call *c, const Node *x, Ints taps) {
    Graph *g = c->g;
    Sliding sliding = sliding_as_given(c, x->shape, taps);
    for (int i = 0; pads_same(c) && i < sliding.rank; i++) {
        Slide *s = &sliding.axes[i];
        int64_t most = slide_reach(*s) - 1;
        Size total = size_max(g, size_sub(g, most, size_mod(g, size_sub(g, x->shape.dims[2 + i], 1), s->stride)), 0);
        share_padding(c, s, total);
        /* The most that any size needs adds no window, and makes their count a plain quotient. */
        if (size_varies(total)) s->after = size_sub(g, most, s->before);
        sliding.keeps_partial = false;
    }
    return sliding;
}

static Ints taps_of(const Call *c, const Node *weights) {
    Ints taps = {0};
    size_fixed(c->g, weights->count, "the shape of a convolution's weights");
    for (int i = 2; i < weights->shape.rank; i++) PUSH(c->g->job, taps, weights->shape.dims[i]);
    return taps;
}

Sliding read_conv_sliding(const Call *c, const Node *x, const Node *weights) {
    return read_sliding(c, x, taps_of(c, weights));
}

const Node *import_conv(const Call *c, const Node *x, const Node *weights, const Node *bias) {
    return ops_conv(c->g, x, weights, bias, attr_count(c, "group", 1), read_conv_sliding(c, x, weights));
}

static const Node *conv(Call *c) { return import_conv(c, input_node(c, 0), input_node(c, 1), input_or_null(c, 2)); }

const Node *import_causal_conv(Call *c) {
    enum { X, WEIGHTS, BIAS, PAST };
    Graph *g = c->g;
    const Node *x = input_of_rank(c, X, 3), *weights = input_of_rank(c, WEIGHTS, 3);
    Sliding sliding = {.rank = 1, .axes = {{taps_of(c, weights).items[0], 1, attr_count(c, "dilation", 1), 0, 0}}};
    require_sliding(g, x->shape, &sliding);
    Shape history = shape_with(x->shape, 2, slide_reach(sliding.axes[0]) - 1);
    const Node *past = node_expand(g, has_input(c, PAST) ? input_node(c, PAST) : like(g, x, 0), history);
    const Node *all = CONCAT(g, 2, past, x);
    set_output(c, 1, node_slice(g, all, 2, x->shape.dims[2], history.dims[2], 1));
    bool activates = attr_choice(c, "activation", "none|silu|swish", 0);
    if (x->count == 0) return x;
    sliding.axes[0].after = size_bounds(g, x->shape.dims[2]).low <= 0; /* so that there is always a window */
    const Node *y = ops_conv(g, widen(g, all), widen(g, weights), widen(g, input_or_null(c, BIAS)),
                             size_plainer(x->shape.dims[1], weights->shape.dims[0]), sliding);
    y = node_slice(g, y, 2, 0, x->shape.dims[2], 1);
    return node_narrow(g, activates ? ops_activate(g, y, (Activation){ACTIVATION_SWISH, 1, 0}) : y, x->dtype);
}

static const Node *conv_transpose(Call *c) {
    const Node *x = input_node(c, 0), *weights = input_node(c, 1);
    Sliding sliding = sliding_as_given(c, x->shape, taps_of(c, weights));
    Shape wanted = shape_from(c->g, attr_ints(c, "output_shape"));
    REQUIRE(c->g, !wanted.rank || wanted.rank == sliding.rank || wanted.rank == x->shape.rank,
            "output_shape %s does not fit input %s", shape_text(wanted).text, shape_text(x->shape).text);
    for (int i = 0; i < sliding.rank; i++) {
        Slide *s = &sliding.axes[i];
        int64_t extra = clamp64(list_item(c, "output_padding", i, sliding.rank, 0), 0, INT32_MAX);
        int64_t surplus = slide_reach(*s) + extra - s->stride;
        Size full = size_add(c->g, size_mul(c->g, x->shape.dims[2 + i], s->stride), surplus);
        if (wanted.rank)
            share_padding(c, s, size_sub(c->g, full, wanted.dims[wanted.rank - sliding.rank + i]));
        else if (pads_same(c))
            share_padding(c, s, surplus);
        s->after = size_sub(c->g, s->after, extra);
    }
    return ops_conv_transpose(c->g, x, weights, input_or_null(c, 2), attr_count(c, "group", 1), sliding);
}

static Sliding pool_sliding(const Call *c, const Node *x) {
    attr_required(c, "kernel_shape");
    return read_sliding(c, x, attr_ints(c, "kernel_shape"));
}

static const Node *max_pool(Call *c) {
    const Node *x = input_node(c, 0);
    Sliding sliding = pool_sliding(c, x);
    if (wants_output(c, 1))
        set_output(c, 1,
                   node_cast(c->g, ops_max_pool_positions(c->g, x, sliding, attr_int(c, "storage_order", 0)), DT_I64));
    return ops_max_pool(c->g, x, sliding);
}

const Node *import_average_pool(const Call *c, const Node *x) {
    return ops_average_pool(c->g, x, pool_sliding(c, x), attr_int(c, "count_include_pad", 0));
}

static uint32_t spatial_axes(const Call *c, const Node *x) {
    REQUIRE(c->g, x->shape.rank >= 2, "shape %s has no channels", shape_text(x->shape).text);
    return axes_between(2, x->shape.rank);
}

const Node *import_global_average_pool(const Call *c, const Node *x) {
    return ops_reduce(c->g, REDUCE_MEAN, x, spatial_axes(c, x));
}

static const Node *average_pool(Call *c) { return import_average_pool(c, input_node(c, 0)); }
static const Node *global_average_pool(Call *c) { return import_global_average_pool(c, input_node(c, 0)); }

static const Node *global_max_pool(Call *c) {
    return node_reduce(c->g, OP_MAX, input_node(c, 0), spatial_axes(c, input_node(c, 0)));
}

static const Node *lp_pool(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    bool global = c->op->variant;
    double p = attr_float(c, "p", 2);
    const Node *powers = ops_pow(g, node_unary(g, OP_ABS, widen(g, x)), node_float(g, DT_F64, p));
    const Node *sums =
        global ? node_reduce(g, OP_ADD, powers, spatial_axes(c, x)) : ops_sum_pool(g, powers, pool_sliding(c, x));
    return node_cast(g, ops_pow(g, sums, node_float(g, DT_F64, 1 / p)), x->dtype);
}

static const Node *max_unpool(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    Sliding sliding = pool_sliding(c, x);
    Shape shape = x->shape;
    for (int i = 0; i < sliding.rank; i++) {
        Slide s = sliding.axes[i];
        shape.dims[2 + i] = size_sub(g, size_add(g, size_mul(g, shape.dims[2 + i], s.stride), s.taps - s.stride),
                                     size_add(g, s.before, s.after));
    }
    Shape wanted = has_input(c, 2) ? input_as_shape(c, 2) : shape;
    if (!shapes_may_match(g, wanted, shape))
        REFUSE(c, "output_shape is not the natural %s, and ONNX and its exporters then read the indices differently",
               shape_text(shape).text);
    for (int i = 0; i < shape.rank; i++)
        REQUIRE_SIZES(g, x, size_equal, wanted.dims[i], shape.dims[i],
                      "output_shape is not the natural one: {1} for {2}");
    const Node *zeros = ops_flatten(g, node_full(g, x->dtype, shape, (Scalar){0}));
    return node_reshape(
        g, ops_scatter_elements(g, OP_SELECT, zeros, ops_flatten(g, input_node(c, 1)), ops_flatten(g, x), 0), shape);
}

static const Node *columns_to_image(Call *c) {
    Shape sizes = input_as_shape(c, 1);
    Sliding sliding = sliding_as_given(c, shape_insert(c->g, shape_insert(c->g, sizes, 0, 1), 0, 1), known_ints(c, 2));
    return ops_fold_columns(c->g, input_node(c, 0), sizes, sliding);
}

const Operator onnx_window_operators[] = {
    {"AveragePool", .handler = average_pool,
     .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"CausalConvWithState", .handler = import_causal_conv, .attributes = "activation dilation"},
    {"Col2Im", .handler = columns_to_image, .attributes = "dilations pads strides"},
    {"Conv", conv, .flags = CONTRACTS, .attributes = "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", conv_transpose, .flags = CONTRACTS,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"GlobalAveragePool", .handler = global_average_pool},
    {"GlobalLpPool", lp_pool, .variant = true, .attributes = "p"},
    {"GlobalMaxPool", .handler = global_max_pool},
    {"LpPool", lp_pool, .variant = false, .attributes = "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", .handler = max_pool,
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxUnpool", max_unpool, .note = "An output_shape other than the natural one is refused.",
     .attributes = "kernel_shape pads strides"},
    {0},
};
