/* Operators that ONNX dropped in version 1.5. Models converted from Core ML, Caffe and Keras still have them. */
#include "onnx/operators/shared.h"
#include "ops/product.h"

static const Node *scale(Call *c) { return ops_scale(c->g, input_node(c, 0), attr_float(c, "scale", 1)); }

static const Node *image_scaler(Call *c) {
    const Node *y = scale(c);
    Floats biases = attr_floats(c, "bias");
    if (!biases.count) return y;
    const Node *bias = node_cast(c->g, node_const(c->g, DT_F64, SHAPE(biases.count, 1, 1), biases.items), y->dtype);
    return add(c->g, y, node_expand(c->g, bias, y->shape));
}

static const Node *parametric_softplus(Call *c) {
    const Node *x = ops_scale(c->g, input_node(c, 0), attr_float(c, "beta", 1));
    return ops_scale(c->g, ops_activate(c->g, x, (Activation){.kind = ACTIVATION_SOFTPLUS}), attr_float(c, "alpha", 1));
}

static const Node *crop(Call *c) {
    enum { LEFT, TOP, RIGHT, BOTTOM };
    const Node *x = input_of_rank(c, 0, 4);
    Ints border = attr_ints(c, "border");
    Shape size = shape_from(c->g, attr_ints(c, "scale"));
    REQUIRE(c->g, border.count == 4 && (size.rank == 0 || size.rank == 2), "border needs 4 values, and scale 2");
    for (int i = 0; i < 2; i++) {
        int64_t before = clamp64(border.items[TOP - i], -1, INT32_MAX),
                after = clamp64(border.items[BOTTOM - i], 0, INT32_MAX);
        x = node_slice(c->g, x, 2 + i, before,
                       size.rank ? size.dims[i] : size_sub(c->g, x->shape.dims[2 + i], before + after), 1);
    }
    return x;
}

const Operator onnx_retired_operators[] = {
    {"Affine", import_activation, .attributes = "alpha beta"},
    {"Crop", crop, .flags = MOVES, .attributes = "border scale"},
    {"DynamicSlice", import_slice, .flags = MOVES},
    {"ImageScaler", .handler = image_scaler, .attributes = "bias scale"},
    {"ParametricSoftplus", parametric_softplus, .attributes = "alpha beta"},
    {"Scale", scale, .attributes = "scale"},
    {"ScaledTanh", import_activation, .attributes = "alpha beta"},
    {0},
};
