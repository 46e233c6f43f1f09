/* Operators that work on each element alone. */
#include "onnx/operators/shared.h"

#include <float.h>
#include <math.h>
#include <strings.h>

static const Node *unary(Call *c) { return node_unary(c->g, (Op)c->op->variant, input_node(c, 0)); }

static const Node *math(Call *c) {
    const Node *x = input_node(c, 0);
    return node_cast(c->g, node_unary(c->g, (Op)c->op->variant, ops_to_float(c->g, x)), x->dtype);
}

/* Before opset 7, the second operand could start at any axis of the first. */
static const Node *second_operand(const Call *c) {
    const Node *b = input_node(c, 1);
    int rank = input_node(c, 0)->shape.rank;
    if (c->opset >= 7 || !attr_find(c, "axis")) return b;
    for (int end = attr_axis(c, 0, rank) + b->shape.rank; end < rank; end++) b = ops_unsqueeze(c->g, b, b->shape.rank);
    return b;
}

static const Node *binary(Call *c) {
    return node_binary(c->g, (Op)c->op->variant, input_node(c, 0), second_operand(c));
}
static const Node *swapped(Call *c) {
    return node_binary(c->g, (Op)c->op->variant, second_operand(c), input_node(c, 0));
}
static const Node *power(Call *c) { return ops_pow(c->g, input_node(c, 0), second_operand(c)); }

static const Node *combine_all(const Call *c) {
    const Node *total = widen(c->g, input_node(c, 0));
    for (int i = 1; i < c->inputs.count; i++)
        total = node_binary(c->g, (Op)c->op->variant, total, widen(c->g, input_node(c, i)));
    return total;
}

static const Node *variadic(Call *c) { return node_cast(c->g, combine_all(c), input_node(c, 0)->dtype); }

static const Node *mean(Call *c) {
    const Node *total = combine_all(c);
    return node_cast(c->g, divide(c->g, total, like(c->g, total, c->inputs.count)), input_node(c, 0)->dtype);
}

static const Node *mod(Call *c) {
    const Node *a = input_node(c, 0), *b = input_node(c, 1);
    return attr_int(c, "fmod", 0) ? node_binary(c->g, OP_REM, a, b) : ops_mod(c->g, a, b);
}

static const Node *bit_shift(Call *c) {
    attr_required(c, "direction");
    Op op = attr_choice(c, "direction", "LEFT|RIGHT", 0) ? OP_SHR : OP_SHL;
    return node_binary(c->g, op, input_node(c, 0), input_node(c, 1));
}

static const Node *inverse(Call *c) { return reciprocal(c->g, input_node(c, 0)); }
static const Node *sign(Call *c) { return ops_sign(c->g, input_node(c, 0)); }
static const Node *nan_test(Call *c) { return is_nan(c->g, input_node(c, 0)); }

static const Node *infinity_test(Call *c) {
    const Node *x = input_node(c, 0);
    const Node *above = equal(c->g, x, like(c->g, x, attr_int(c, "detect_positive", 1) ? INFINITY : NAN));
    return either(c->g, above, equal(c->g, x, like(c->g, x, attr_int(c, "detect_negative", 1) ? -INFINITY : NAN)));
}

static const Node *where(Call *c) {
    set_output_value(c, 0,
                     value_typed(c->im, node_select(c->g, input_node(c, 0), input_node(c, 1), input_node(c, 2)),
                                 input_value(c, 1)->type));
    return NULL;
}

static const Node *clip_bound(const Call *c, int index, const char *name, double old_default) {
    const Node *x = input_node(c, 0);
    if (has_input(c, index)) return node_cast(c->g, input_scalar(c, index), x->dtype);
    bool has_default = c->opset >= 6 && c->opset < 11;
    return has_default || attr_find(c, name) ? like(c->g, x, attr_float(c, name, old_default)) : NULL;
}

static const Node *clip(Call *c) {
    const Node *x = input_node(c, 0), *low = clip_bound(c, 1, "min", -FLT_MAX),
               *high = clip_bound(c, 2, "max", FLT_MAX);
    if (low) x = maximum(c->g, x, low);
    return high ? minimum(c->g, x, high) : x;
}

static const Node *prelu(Call *c) {
    const Node *x = input_node(c, 0), *slope = input_node(c, 1);
    if (c->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 1) slope = ops_along(c->g, slope, x->shape.rank, 1);
    return ops_prelu(c->g, x, slope);
}

typedef struct {
    const char *name;
    Activation defaults;
    const char *alpha, *beta; /* the attributes that set them */
} NamedActivation;

static const NamedActivation activations[] = {
    {"Affine", {ACTIVATION_AFFINE, 1, 0}, "alpha", "beta"},
    {"Celu", {ACTIVATION_CELU, 1, 0}, "alpha", NULL},
    {"Clip", {ACTIVATION_CLIP, -FLT_MAX, FLT_MAX}, "min", "max"},
    {"Elu", {ACTIVATION_ELU, 1, 0}, "alpha", NULL},
    {"HardSigmoid", {ACTIVATION_HARD_SIGMOID, 0.2F, 0.5}, "alpha", "beta"},
    {"HardSwish", {ACTIVATION_HARD_SWISH, 0, 0}, NULL, NULL},
    {"LeakyRelu", {ACTIVATION_LEAKY_RELU, 0.01F, 0}, "alpha", NULL},
    {"Mish", {ACTIVATION_MISH, 0, 0}, NULL, NULL},
    {"Relu", {ACTIVATION_RELU, 0, 0}, NULL, NULL},
    {"ScaledTanh", {ACTIVATION_SCALED_TANH, 1, 1}, "alpha", "beta"},
    {"Selu", {ACTIVATION_SELU, 1.6732632423543772, 1.0507009873554805}, "alpha", "gamma"},
    {"Shrink", {ACTIVATION_SHRINK, 0.5, 0}, "lambd", "bias"},
    {"Sigmoid", {ACTIVATION_SIGMOID, 0, 0}, NULL, NULL},
    {"Softplus", {ACTIVATION_SOFTPLUS, 0, 0}, NULL, NULL},
    {"Softsign", {ACTIVATION_SOFTSIGN, 0, 0}, NULL, NULL},
    {"Swish", {ACTIVATION_SWISH, 1, 0}, "alpha", NULL},
    {"Tanh", {ACTIVATION_TANH, 0, 0}, NULL, NULL},
    {"ThresholdedRelu", {ACTIVATION_THRESHOLDED_RELU, 1, 0}, "alpha", NULL},
};

static const NamedActivation *find_activation(const Call *c, const char *name) {
    for (int i = 0; i < COUNT(activations); i++)
        if (strcasecmp(activations[i].name, name) == 0) return &activations[i];
    REFUSE(c, "activation '%s' is not supported", name);
}

Activation activation_named(const Call *c, const char *name, int *parameter_count) {
    const NamedActivation *named = find_activation(c, name);
    *parameter_count = (named->alpha != NULL) + (named->beta != NULL);
    return named->defaults;
}

const Node *import_activation(Call *c) {
    const NamedActivation *named = find_activation(c, c->op->name);
    Activation activation = named->defaults;
    if (named->alpha) activation.alpha = attr_float(c, named->alpha, activation.alpha);
    if (named->beta) activation.beta = attr_float(c, named->beta, activation.beta);
    return ops_activate(c->g, input_node(c, 0), activation);
}

static Activation read_gelu(const Call *c) {
    return (Activation){.kind = attr_choice(c, "approximate", "none|tanh", 0) ? ACTIVATION_GELU_TANH : ACTIVATION_GELU};
}

static const Node *gelu(Call *c) { return ops_activate(c->g, input_node(c, 0), read_gelu(c)); }

static const Node *gated(const Call *c, Activation activation) {
    const Node *gate = input_node(c, 0), *x = input_node(c, 1);
    REQUIRE(c->g, shapes_may_match(c->g, gate->shape, x->shape),
            "its inputs have shapes %s and %s, which must be the same", shape_text(gate->shape).text,
            shape_text(x->shape).text);
    x = node_assume(c->g, x, gate->shape);
    return node_narrow(c->g, mul(c->g, ops_activate(c->g, widen(c->g, gate), activation), widen(c->g, x)), x->dtype);
}

static const Node *gated_by_gelu(Call *c) { return gated(c, read_gelu(c)); }
static const Node *gated_by_swish(Call *c) {
    return gated(c, (Activation){ACTIVATION_SWISH, attr_float(c, "alpha", 1), 0});
}

const Operator onnx_elementwise_operators[] = {
    {"Abs", unary, .variant = OP_ABS},
    {"Acos", unary, .variant = OP_ACOS},
    {"Acosh", unary, .variant = OP_ACOSH},
    {"Add", binary, OP_ADD, .attributes = "axis broadcast"},
    {"And", binary, OP_AND, .attributes = "axis broadcast"},
    {"Asin", unary, .variant = OP_ASIN},
    {"Asinh", unary, .variant = OP_ASINH},
    {"Atan", unary, .variant = OP_ATAN},
    {"Atanh", unary, .variant = OP_ATANH},
    {"BitShift", bit_shift, .attributes = "direction"},
    {"BitwiseAnd", binary, .variant = OP_AND},
    {"BitwiseNot", unary, .variant = OP_NOT},
    {"BitwiseOr", binary, .variant = OP_OR},
    {"BitwiseXor", binary, .variant = OP_XOR},
    {"Ceil", unary, .variant = OP_CEIL},
    {"Celu", import_activation, .attributes = "alpha"},
    {"Clip", clip, .attributes = "max min"},
    {"Cos", unary, .variant = OP_COS},
    {"Cosh", unary, .variant = OP_COSH},
    {"Div", binary, OP_DIV, .note = "An integer divided by zero is 0.", .attributes = "axis broadcast"},
    {"Elu", import_activation, .attributes = "alpha"},
    {"Equal", binary, OP_EQ, .attributes = "axis broadcast"},
    {"Erf", math, .variant = OP_ERF},
    {"Exp", unary, .variant = OP_EXP},
    {"Expm1", unary, .variant = OP_EXPM1},
    {"Floor", unary, .variant = OP_FLOOR},
    {"GeGLU", .handler = gated_by_gelu, .attributes = "approximate"},
    {"Gelu", gelu, .attributes = "approximate"},
    {"Greater", swapped, OP_LT, .attributes = "axis broadcast"},
    {"GreaterOrEqual", swapped, .variant = OP_LE},
    {"HardSigmoid", import_activation, .attributes = "alpha beta"},
    {"HardSwish", .handler = import_activation},
    {"IsInf", infinity_test, .attributes = "detect_negative detect_positive"},
    {"IsNaN", .handler = nan_test},
    {"LeakyRelu", import_activation, .attributes = "alpha"},
    {"Less", binary, OP_LT, .attributes = "axis broadcast"},
    {"LessOrEqual", binary, .variant = OP_LE},
    {"Log", unary, .variant = OP_LOG},
    {"Log1p", unary, .variant = OP_LOG1P},
    {"Max", variadic, .variant = OP_MAX},
    {"Mean", mean, .variant = OP_ADD},
    {"Min", variadic, .variant = OP_MIN},
    {"Mish", .handler = import_activation},
    {"Mod", mod, .note = "An integer modulo zero is 0.", .attributes = "fmod"},
    {"Mul", binary, OP_MUL, .attributes = "axis broadcast"},
    {"Neg", unary, .variant = OP_NEG},
    {"Not", unary, .variant = OP_NOT},
    {"Or", binary, OP_OR, .attributes = "axis broadcast"},
    {"Pow", power, .attributes = "axis broadcast"},
    {"PRelu", .handler = prelu},
    {"Reciprocal", .handler = inverse},
    {"Relu", .handler = import_activation},
    {"Round", unary, .variant = OP_ROUND},
    {"Selu", import_activation, .attributes = "alpha gamma"},
    {"Shrink", import_activation, .attributes = "bias lambd"},
    {"Sigmoid", .handler = import_activation},
    {"Sign", .handler = sign},
    {"Sin", unary, .variant = OP_SIN},
    {"Sinh", unary, .variant = OP_SINH},
    {"Softplus", .handler = import_activation},
    {"Softsign", .handler = import_activation},
    {"Sqrt", unary, .variant = OP_SQRT},
    {"Sub", binary, OP_SUB, .attributes = "axis broadcast"},
    {"Sum", variadic, .variant = OP_ADD},
    {"SwiGLU", .handler = gated_by_swish, .attributes = "alpha"},
    {"Swish", import_activation, .attributes = "alpha"},
    {"Tan", unary, .variant = OP_TAN},
    {"Tanh", unary, .variant = OP_TANH},
    {"ThresholdedRelu", import_activation, .attributes = "alpha"},
    {"Where", where, .flags = ANY_TYPE},
    {"Xor", binary, OP_XOR, .attributes = "axis broadcast"},
    {0},
};
