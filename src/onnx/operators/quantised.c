/* Casts, and operators on quantised tensors. */
#include "onnx/operators/shared.h"
#include "ops/indexing.h"
#include "ops/packing.h"
#include "ops/product.h"
#include "ops/quantise.h"
#include "ops/reduction.h"

static const Node *numbers(const Call *c, int index) {
    return ops_decode(c->g, input_node(c, index), input_value(c, index)->type);
}

static const Node *set_typed_output(Call *c, const Node *y, sprat_dtype type) {
    set_output_value(c, 0, value_typed(c->im, y, type));
    return NULL;
}

static const Node *cast_to(Call *c, sprat_dtype type) {
    if (type == input_value(c, 0)->type) return set_typed_output(c, input_node(c, 0), type);
    Narrowing narrowing = {attr_int(c, "saturate", 1),
                           (PowerRounding)attr_choice(c, "round_mode", "up|down|nearest", 0)};
    return set_typed_output(c, ops_encode(c->g, numbers(c, 0), type, narrowing), type);
}

static const Node *cast(Call *c) { return cast_to(c, attr_type(c, "to", 0)); }

static const Node *cast_like(Call *c) {
    require_input(c, 1);
    return cast_to(c, input_value(c, 1)->type);
}

static const Node *bit_cast(Call *c) {
    const Node *x = input_node(c, 0);
    sprat_dtype from = input_value(c, 0)->type, to = attr_type(c, "to", 0);
    REQUIRE(c->g, type_bits(from) == type_bits(to), "cannot read %s as %s", sprat_dtype_name(from),
            sprat_dtype_name(to));
    if (type_bits(to) > 8) return node_bitcast(c->g, x, dtype_holding(to));
    return set_typed_output(c, ops_keep_low_bits(c->g, node_cast(c->g, x, dtype_holding(to)), type_bits(to)), to);
}

/* ---- QuantizeLinear and DequantizeLinear ---- */

/* A scale or zero point for the whole of x, for each position on an axis, or for each block along it. */
static const Node *spread(const Call *c, const Node *parameter, const Node *x) {
    if (parameter->count == 1) return node_reshape(c->g, parameter, SCALAR_SHAPE);
    int axis = attr_axis(c, x->shape.rank > 1, x->shape.rank);
    if (!attr_int(c, "block_size", 0)) return ops_along(c->g, parameter, x->shape.rank, axis);
    Size size = x->shape.dims[axis];
    int64_t block = min64(attr_count(c, "block_size", 0), size_bounds(c->g, size).high);
    return node_slice(c->g, ops_repeat(c->g, parameter, axis, block), axis, 0, size, 1);
}

static const Node *zero_point(const Call *c) {
    return has_input(c, 2) ? spread(c, input_node(c, 2), input_node(c, 0)) : NULL;
}

static const Node *quantise(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    const Node *scale = node_expand(g, spread(c, numbers(c, 1), x), x->shape);
    DType precision = dtype_holding(
        attr_type(c, "precision", dtype_info[dtype_is_float(scale->dtype) ? scale->dtype : DT_F32].public_type));
    const Node *ratio = divide(g, widen(g, node_cast(g, x, precision)), widen(g, node_cast(g, scale, precision)));
    sprat_dtype type = has_input(c, 2) ? input_value(c, 2)->type : attr_type(c, "output_dtype", SPRAT_UINT8);
    const Node *y = ops_quantise(g, node_cast(g, ratio, precision), zero_point(c), type, attr_int(c, "saturate", 1));
    return set_typed_output(c, y, type);
}

/* A parameter of a matrix whose `axis` becomes the second, as [lines, blocks] or less. */
static const Node *for_lines(const Call *c, const Node *parameter, int axis) {
    if (parameter->shape.rank == 2) return ops_move_axis(c->g, parameter, axis, 1);
    return ops_along(c->g, parameter, 2, 0);
}

/* A constant matrix in blocks stays packed, and so does one of narrow floats. NULL for anything else. Other integers
 * may be multiplied as they are, so compile/weights.c judges those. */
static const Node *dequantise_packed(const Call *c, DType t) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0), *scale = numbers(c, 1);
    const Node *zero = has_input(c, 2) ? numbers(c, 2) : node_expand(g, like(g, x, 0), scale->shape);
    const sprat_dtype type = input_value(c, 0)->type;
    const bool has_blocks = attr_int(c, "block_size", 0), is_float = narrow_format(type);
    if (has_blocks ? scale->shape.rank != 2 || zero->shape.rank != 2
                   : !is_float || scale->shape.rank > 1 || zero->shape.rank > 1)
        return NULL;
    if (x->shape.rank != 2 || !x->count || !x->constant || !scale->constant || !zero->constant || !dtype_is_float(t) ||
        !dtype_is_int(x->dtype) || dtype_size(x->dtype) > 1 || type_is_narrow_float(type) != is_float)
        return NULL;
    const int axis = has_blocks ? attr_axis(c, 1, 2) : scale->count > 1 && attr_axis(c, 1, 2) == 0;
    Packed parts = ops_packed_matrix(g, ops_move_axis(g, x, axis, 1),
                                     has_blocks ? attr_count(c, "block_size", 0) : x->shape.dims[axis],
                                     for_lines(c, scale, axis), for_lines(c, zero, axis));
    parts.float_type = is_float ? type : 0;
    return ops_move_axis(g, node_packed(g, t, parts), 1, axis);
}

static const Node *dequantise(Call *c) {
    const Node *x = input_node(c, 0);
    const Node *scale = spread(c, numbers(c, 1), x);
    DType t = dtype_holding(attr_type(c, "output_dtype", dtype_info[scale->dtype].public_type));
    const Node *packed = dequantise_packed(c, t);
    return packed ? packed : node_cast(c->g, ops_dequantise(c->g, x, scale, zero_point(c), input_value(c, 0)->type), t);
}

static const Node *quantise_to_range(Call *c) {
    Quantised q = ops_quantise_to_range(c->g, input_node(c, 0));
    set_output(c, 1, q.scale);
    set_output(c, 2, q.zero);
    return q.stored;
}

/* ---- Integer products ---- */

/* Values of `from_end`. */
enum { COLUMNS, ROWS };

/* An input that is one value, or a vector for the axis that is `from_end` before the last. */
static const Node *parameter_for(const Call *c, int index, int from_end) {
    const Node *x = numbers(c, index);
    if (x->count != 1 && x->shape.rank > 1) return x;
    return x->count == 1 ? node_reshape(c->g, x, SCALAR_SHAPE) : ops_along(c->g, x, from_end + 1, 0);
}

static const Node *scale_for(const Call *c, int index, int from_end) {
    return node_cast(c->g, parameter_for(c, index, from_end), DT_F32);
}

static Factor factor_of(const Call *c, int index, int zero, int from_end) {
    return (Factor){numbers(c, index), has_input(c, zero) ? parameter_for(c, zero, from_end) : NULL};
}

static const Node *integer_matmul(const Call *c, Factor a, Factor b) {
    int summed = (int)max64(b.stored->shape.rank - 2, 0);
    ops_centre_factors(c->g, &a, &b, summed, summed + 1);
    return ops_matmul(c->g, a.stored, b.stored);
}

static const Node *integer_conv(const Call *c, Factor x, int weights, int zero) {
    int rank = input_from_rank(c, weights, 3)->shape.rank;
    Factor w = factor_of(c, weights, zero, rank - 1);
    ops_centre_factors(c->g, &x, &w, 1, rank);
    return import_conv(c, x.stored, w.stored, NULL);
}

static const Node *product_of_integers(Call *c) {
    enum { A, B, A_ZERO, B_ZERO };
    bool is_conv = c->op->variant;
    Factor a = factor_of(c, A, A_ZERO, is_conv ? 0 : ROWS);
    const Node *sums = is_conv ? integer_conv(c, a, B, B_ZERO) : integer_matmul(c, a, factor_of(c, B, B_ZERO, COLUMNS));
    return node_cast(c->g, sums, DT_I32);
}

/* (sums + bias) * scale, in float32. The sums are whole numbers of either type. */
static const Node *rescale(const Call *c, const Node *sums, const Node *bias, const Node *scale) {
    if (bias) sums = add(c->g, sums, node_cast(c->g, bias, sums->dtype));
    return mul(c->g, node_cast(c->g, sums, DT_F32), scale);
}

/* To the type of a zero point, or of the input `like_input` if that is left out. x is already divided by the scale. */
static const Node *store(Call *c, const Node *x, int zero, int like_input) {
    sprat_dtype type = input_value(c, has_input(c, zero) ? zero : like_input)->type;
    const Node *y = ops_quantise(c->g, x, has_input(c, zero) ? input_scalar(c, zero) : NULL, type, true);
    return set_typed_output(c, y, type);
}

static const Node *linear_matmul(Call *c) {
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO };
    const Node *sums = integer_matmul(c, factor_of(c, A, A_ZERO, ROWS), factor_of(c, B, B_ZERO, COLUMNS));
    const Node *scale = mul(c->g, scale_for(c, A_SCALE, ROWS), scale_for(c, B_SCALE, COLUMNS));
    return store(c, rescale(c, sums, NULL, divide(c->g, scale, scale_for(c, Y_SCALE, ROWS))), Y_ZERO, A);
}

static const Node *to_channels_first(const Call *c, const Node *x) {
    return attr_int(c, "channels_last", 0) ? ops_move_axis(c->g, x, x->shape.rank - 1, 1) : x;
}

static const Node *from_channels_first(const Call *c, const Node *x) {
    return attr_int(c, "channels_last", 0) ? ops_move_axis(c->g, x, 1, x->shape.rank - 1) : x;
}

static const Node *linear_conv(Call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };
    Factor x = factor_of(c, X, X_ZERO, 0);
    x.stored = to_channels_first(c, x.stored);
    const Node *sums = integer_conv(c, x, W, W_ZERO);
    int channels = sums->shape.rank - 2;
    const Node *bias = has_input(c, BIAS) ? parameter_for(c, BIAS, channels) : NULL;
    const Node *scale = mul(c->g, scale_for(c, X_SCALE, 0), scale_for(c, W_SCALE, channels));
    const Node *y = rescale(c, sums, bias, divide(c->g, scale, scale_for(c, Y_SCALE, 0)));
    return store(c, from_channels_first(c, y), Y_ZERO, X);
}

static const Node *linear_gemm(Call *c) {
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, BIAS, Y_SCALE, Y_ZERO };
    Graph *g = c->g;
    Factor a = factor_of(c, A, A_ZERO, 0), b = factor_of(c, B, B_ZERO, COLUMNS);
    if (attr_int(c, "transA", 0)) a.stored = ops_transpose(g, a.stored);
    if (attr_int(c, "transB", 0)) b.stored = ops_transpose(g, b.stored);
    const Node *scale = times(g, scale_for(c, A_SCALE, 0), attr_float(c, "alpha", 1));
    scale = mul(g, scale, scale_for(c, B_SCALE, COLUMNS));
    if (has_input(c, Y_SCALE)) scale = divide(g, scale, scale_for(c, Y_SCALE, 0));
    const Node *y = rescale(c, integer_matmul(c, a, b), input_or_null(c, BIAS), scale);
    return has_input(c, Y_SCALE) ? store(c, y, Y_ZERO, A) : y;
}

static const Node *matmul_to_float(Call *c) {
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    const Node *sums = integer_matmul(c, factor_of(c, A, A_ZERO, ROWS), factor_of(c, B, B_ZERO, COLUMNS));
    const Node *y = rescale(c, sums, NULL, mul(c->g, scale_for(c, A_SCALE, ROWS), scale_for(c, B_SCALE, COLUMNS)));
    return node_cast(c->g, accumulate(c->g, y, widen(c->g, input_or_null(c, BIAS))), input_node(c, A_SCALE)->dtype);
}

static const Node *dynamic_matmul(Call *c) {
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    Quantised a = ops_quantise_to_range(c->g, input_node(c, A));
    const Node *sums = integer_matmul(c, (Factor){a.stored, a.zero}, factor_of(c, B, B_ZERO, COLUMNS));
    const Node *y = rescale(c, sums, NULL, mul(c->g, a.scale, scale_for(c, B_SCALE, COLUMNS)));
    return accumulate(c->g, y, input_or_null(c, BIAS));
}

/* ---- The rest of the QLinear family: dequantise, compute in float32, and quantise ---- */

/* An input, followed by its scale and zero point. */
static const Node *load(const Call *c, int index) {
    const Node *zero = has_input(c, index + 2) ? input_scalar(c, index + 2) : NULL;
    return ops_dequantise(c->g, input_node(c, index), input_scalar(c, index + 1), zero, input_value(c, index)->type);
}

static const Node *requantise(Call *c, const Node *y, int scale, int like_input) {
    return store(c, divide(c->g, y, input_scalar(c, scale)), scale + 1, like_input);
}

static const Node *linear_binary(Call *c) {
    return requantise(c, node_binary(c->g, (Op)c->op->variant, load(c, 0), load(c, 3)), 6, 0);
}
static const Node *linear_where(Call *c) {
    return requantise(c, node_select(c->g, input_node(c, 0), load(c, 1), load(c, 4)), 7, 1);
}

static const Node *linear_activation(Call *c) {
    Activation activation = {(ActivationKind)c->op->variant, attr_float(c, "alpha", 0.01F), 0};
    return requantise(c, ops_activate(c->g, load(c, 0), activation), 3, 0);
}

static const Node *linear_pool(Call *c) {
    const Node *x = to_channels_first(c, load(c, 0));
    return requantise(
        c, from_channels_first(c, (c->op->variant ? import_global_average_pool : import_average_pool)(c, x)), 3, 0);
}

static const Node *linear_softmax(Call *c) {
    const Node *x = load(c, 0);
    int axis = attr_axis(c, -1, x->shape.rank);
    uint32_t axes = axes_between(axis, attr_count(c, "opset", 0) < 13 ? x->shape.rank : axis + 1);
    return requantise(c, ops_softmax(c->g, x, axes), 3, 0);
}

static const Node *linear_mean(Call *c) {
    const Node *x = load(c, 0);
    uint32_t axes = axes_mask(c, axes_or_all(c, attr_ints(c, "axes"), x->shape.rank), x->shape.rank);
    return requantise(
        c, ops_squeeze(c->g, ops_reduce(c->g, REDUCE_MEAN, x, axes), attr_int(c, "keepdims", 1) ? 0 : axes), 3, 0);
}

static const Node *linear_concat(Call *c) {
    NodeList parts = {0};
    int axis = attr_axis(c, 0, input_node(c, 2)->shape.rank);
    for (int i = 2; i < c->inputs.count; i += 3) PUSH(c->g->job, parts, load(c, i));
    return requantise(c, node_concat(c->g, parts.items, parts.count, axis), 0, 2);
}

const Operator onnx_quantised_operators[] = {
    {"BitCast", bit_cast, .flags = ANY_TYPE, .attributes = "to"},
    {"Cast", cast, .flags = ANY_TYPE, .oldest_opset = 6,
     .note = "A float that an integer type cannot hold saturates, and NaN becomes 0.",
     .attributes = "round_mode saturate to"},
    {"CastLike", cast_like, .flags = ANY_VALUE, .attributes = "round_mode saturate"},
    {"ConvInteger", product_of_integers, .variant = true,
     .attributes = "auto_pad dilations group kernel_shape pads strides"},
    {"DequantizeLinear", dequantise, .flags = ANY_TYPE, .attributes = "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", .handler = quantise_to_range},
    {"MatMulInteger", product_of_integers, .variant = false},
    {"QLinearConv", .handler = linear_conv, .attributes = "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", linear_matmul, .flags = ANY_TYPE},
    {"QuantizeLinear", quantise, .flags = ANY_TYPE, .attributes = "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", dequantise, .flags = ANY_TYPE, .attributes = "axis"},
    {"com.microsoft.DynamicQuantizeMatMul", .handler = dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", .handler = matmul_to_float},
    {"com.microsoft.QGemm", .handler = linear_gemm, .attributes = "alpha transA transB"},
    {"com.microsoft.QLinearAdd", linear_binary, .variant = OP_ADD},
    {"com.microsoft.QLinearAveragePool", linear_pool, .variant = false,
     .attributes = "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", .handler = linear_concat, .attributes = "axis"},
    {"com.microsoft.QLinearConv", .handler = linear_conv,
     .attributes = "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft.QLinearGlobalAveragePool", linear_pool, .variant = true, .attributes = "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", linear_activation, .variant = ACTIVATION_LEAKY_RELU, .attributes = "alpha"},
    {"com.microsoft.QLinearMul", linear_binary, .variant = OP_MUL},
    {"com.microsoft.QLinearReduceMean", .handler = linear_mean, .attributes = "axes keepdims"},
    {"com.microsoft.QLinearSigmoid", linear_activation, .variant = ACTIVATION_SIGMOID},
    {"com.microsoft.QLinearSoftmax", .handler = linear_softmax, .attributes = "axis opset"},
    {"com.microsoft.QLinearWhere", .handler = linear_where},
    {"com.microsoft.QuantizeLinear", quantise, .flags = ANY_TYPE, .attributes = "axis"},
    {0},
};
