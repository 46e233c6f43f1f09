/* ONNX Runtime's mixtures of experts, with weights of floats or of a few bits. */
#include "ops/experts.h"
#include "onnx/operators/shared.h"
#include "ops/narrow.h"
#include "ops/packing.h"
#include "ops/product.h"
#include "ops/reduction.h"

#include <math.h>

enum { TOKENS, ROUTER, FIRST_LAYER, ZERO_POINTS = 11, MIXING_WEIGHTS = 14, GLOBAL_SCALES };
enum { UP, DOWN, BESIDE }; /* the layers, which ONNX Runtime calls fc1 to fc3 */
enum { RELU, GELU, SILU, IDENTITY, SWIGLU, GEGLU, SQUARED_RELU };
enum { APART, INTERLEAVED, SIDE_BY_SIDE };

typedef struct {
    const Call *c;
    bool is_quantised;
    int activation, fusion;
    int64_t experts;
    int64_t outputs[3], depths[3]; /* of each layer */
    bool is_prepacked;
    bool has_floats; /* of four bits, whose bytes run along the outputs */
} Mixture;

/* A layer's weights. Any scales come next, and then its biases. */
static int input_of_layer(const Mixture *m, int layer) { return FIRST_LAYER + layer * (2 + m->is_quantised); }

static int bits_of_layer(const Mixture *m, int layer) {
    static const char *const names[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"};
    int64_t bits = attr_count(m->c, names[layer], attr_count(m->c, "expert_weight_bits", 4));
    if (bits != 2 && bits != 4 && bits != 8) REFUSE(m->c, "weights of %d bits are not supported", (int)bits);
    return (int)bits;
}

static const Node *own_part(const Mixture *m, int input, int64_t number) {
    const Node *all = input_from_rank(m->c, input, 2);
    REQUIRE(m->c->g, all->shape.dims[0] == m->experts, "input %d has shape %s, and there are %d experts", input,
            shape_text(all->shape).text, (int)m->experts);
    return ops_at(m->c->g, all, 0, number);
}

/* Either a byte for every few outputs, or for every few blocks of each. */
static const Node *zero_points(const Mixture *m, int layer, int64_t number, Shape blocks) {
    Graph *g = m->c->g;
    const int bits = bits_of_layer(m, layer);
    if (!has_input(m->c, ZERO_POINTS + layer)) return node_int(g, DT_U8, 1 << (bits - 1));
    const Node *zeros = ops_unpack_bits(g, own_part(m, ZERO_POINTS + layer, number), bits);
    const int last = zeros->shape.rank - 1;
    return ops_unpacked_now(g, node_reshape(g, node_slice(g, zeros, last, 0, blocks.dims[last], 1), blocks));
}

/* [outputs, depth] */
static const Node *packed_weights_of(const Mixture *m, int layer, int64_t number, DType t) {
    const Call *c = m->c;
    Graph *g = c->g;
    const int input = input_of_layer(m, layer);
    Packed p = {m->outputs[layer], m->depths[layer], .bits = bits_of_layer(m, layer),
                .codes = own_part(m, input, number), .allows_rounding = attr_int(c, "accuracy_level", 0) == 4};
    p.scales = ops_split_axis(g, ops_flatten(g, own_part(m, input + 1, number)), 0, p.lines);
    REQUIRE(g, dtype_is_float(p.scales->dtype) && p.scales->count, "its scales must be floats of 16 bits or more");
    p.block = p.scales->shape.dims[1] > 1 ? attr_count(c, "block_size", p.length / p.scales->shape.dims[1]) : p.length;
    p.zeros = zero_points(m, layer, number, p.scales->shape);
    if (!p.codes->constant || !p.scales->constant || !p.zeros->constant) REFUSE(c, "its weights must be constants");
    if (m->is_prepacked) p.codes = ops_undo_prepacking(g, p, true);
    return node_packed(g, t, p);
}

static const Node *float4_weights_of(const Mixture *m, int layer, int64_t number, DType t) {
    const Call *c = m->c;
    Graph *g = c->g;
    const int input = input_of_layer(m, layer);
    const Node *codes = own_part(m, input, number);
    const Node *scales = ops_decode(g, own_part(m, input + 1, number), input_value(c, input + 1)->type);
    scales = mul(g, widen(g, scales), widen(g, ops_at(g, input_of_rank(c, GLOBAL_SCALES + layer, 1), 0, number)));
    if (!codes->constant || !scales->constant) REFUSE(c, "its weights must be constants");
    REQUIRE(g, codes->dtype == DT_U8 && scales->shape.rank == 2 && scales->count,
            "its weights or their scales are not blocks of bytes");
    Packed p = ops_packed_matrix(g, ops_transpose(g, ops_unpack_bits(g, codes, 4)),
                                 ceil_div(m->depths[layer], scales->shape.dims[1]), scales, node_int(g, DT_U8, 0));
    p.float_type = SPRAT_FLOAT4_E2M1;
    return node_packed(g, t, p);
}

static const Node *apply_layer(const Mixture *m, int layer, int64_t number, const Node *x) {
    Graph *g = m->c->g;
    const int input = input_of_layer(m, layer), bias = input + 1 + m->is_quantised;
    const DType given = x->dtype; /* the router keeps its precision, so the operator is not narrowed as a whole */
    const DType t = given == DT_F32 && m->c->im->options->narrow_to_float16 ? DT_F16 : given;
    const Node *weights = m->is_quantised ? (m->has_floats ? float4_weights_of : packed_weights_of)(m, layer, number, t)
                                          : node_cast(g, own_part(m, input, number), t);
    const Node *y = node_cast(g, ops_matmul(g, node_cast(g, x, t), ops_transpose(g, weights)), dtype_widened(given));
    return has_input(m->c, bias) ? add(g, y, widen(g, own_part(m, bias, number))) : y;
}

static const Node *swiglu(const Call *c, const Node *gate, const Node *linear) {
    Graph *g = c->g;
    const double limit = attr_float(c, "swiglu_limit", INFINITY);
    const Activation swish = {ACTIVATION_SWISH, attr_float(c, "activation_alpha", 1), 0};
    gate = attr_int(c, "swiglu_limit_after_activation", 0)
               ? minimum(g, ops_activate(g, gate, swish), like(g, gate, limit))
               : ops_activate(g, minimum(g, gate, like(g, gate, limit)), swish);
    return mul(g, gate, plus(g, clamp(g, linear, -limit, limit), attr_float(c, "activation_beta", 0)));
}

static const Node *activate(const Mixture *m, const Node *gate, const Node *linear) {
    static const ActivationKind kinds[] = {[RELU] = ACTIVATION_RELU,
                                           [GELU] = ACTIVATION_GELU_TANH,
                                           [SILU] = ACTIVATION_SWISH,
                                           [GEGLU] = ACTIVATION_GELU_TANH,
                                           [SQUARED_RELU] = ACTIVATION_RELU};
    Graph *g = m->c->g;
    if (m->activation == SWIGLU && linear) return swiglu(m->c, gate, linear);
    if (m->activation != IDENTITY) gate = ops_activate(g, gate, (Activation){kinds[m->activation], 1, 0});
    if (m->activation == SQUARED_RELU) gate = square(g, gate);
    return linear ? mul(g, gate, linear) : gate;
}

static const Node *run_expert(void *context, int64_t number, const Node *x) {
    const Mixture *m = context;
    Graph *g = m->c->g;
    const Node *gate = apply_layer(m, UP, number, x), *linear = NULL;
    if (m->fusion) {
        const int64_t width = m->depths[DOWN], step = m->fusion == INTERLEAVED ? 2 : 1;
        linear = node_slice(g, gate, 1, m->fusion == INTERLEAVED ? 1 : width, width, step);
        gate = node_slice(g, gate, 1, 0, width, step);
    } else if (has_input(m->c, input_of_layer(m, BESIDE))) {
        linear = apply_layer(m, BESIDE, number, x);
    }
    return node_narrow(g, apply_layer(m, DOWN, number, node_narrow(g, activate(m, gate, linear), x->dtype)), x->dtype);
}

static void read_activation(Mixture *m) {
    const Call *c = m->c;
    m->activation = attr_choice(c, "activation_type", "relu|gelu|silu|identity|swiglu|geglu|relu2", RELU);
    if (m->activation != SWIGLU && m->activation != GEGLU) return;
    const int64_t fusion = attr_int(c, "swiglu_fusion", APART);
    REQUIRE(c->g, fusion >= APART && fusion <= SIDE_BY_SIDE, "swiglu_fusion must be 0, 1 or 2");
    const bool has_third = has_input(c, input_of_layer(m, BESIDE));
    REQUIRE(c->g, has_third == (fusion == APART), "its third layer does not fit its swiglu_fusion");
    m->fusion = (int)fusion;
}

static bool has_shape(const Mixture *m, int layer, bool is_transposed) {
    const Node *weights = input_of_rank(m->c, input_of_layer(m, layer), 3);
    const int64_t sides[] = {m->outputs[layer], m->depths[layer]}, bits = m->is_quantised ? bits_of_layer(m, layer) : 8;
    return weights->shape.dims[1] == sides[is_transposed] && weights->shape.dims[2] * 8 == sides[!is_transposed] * bits;
}

/* A file need not say that it was prepacked for CUDA. Its weights then have their axes swapped, and it is in halves. */
static void read_shapes(Mixture *m, const Node *x) {
    const Call *c = m->c;
    Graph *g = c->g;
    const int64_t hidden = size_fixed(g, x->shape.dims[1], "the width of a token");
    const int64_t count = size_fixed(g, input_node(c, input_of_layer(m, DOWN))->count, "the weights' shape");
    REQUIRE(g, hidden && count && m->experts, "it has no weights");
    const int64_t inner = count * (m->is_quantised ? 8 / bits_of_layer(m, DOWN) : 1) / m->experts / hidden;
    for (int layer = UP; layer <= BESIDE; layer++) {
        m->outputs[layer] = layer == DOWN ? hidden : m->fusion ? 2 * inner : inner;
        m->depths[layer] = layer == DOWN ? inner : hidden;
    }
    const bool is_plain = has_shape(m, UP, false) && has_shape(m, DOWN, false);
    const bool is_transposed = has_shape(m, UP, true) && has_shape(m, DOWN, true);
    const int64_t stated = m->is_quantised ? attr_int(c, "weights_prepacked", -1) : 0;
    m->is_prepacked = stated > 0 || (stated < 0 && !is_plain && is_transposed && dtype_is_half(x->dtype));
    if (m->has_floats && (stated > 0 || !is_transposed || bits_of_layer(m, UP) != 4 || bits_of_layer(m, DOWN) != 4 ||
                          has_input(c, input_of_layer(m, BESIDE))))
        REFUSE(c, "floats of four bits must be two layers of [experts, inputs, outputs], not prepacked");
    if (!is_plain && !(is_transposed && (m->is_prepacked || m->has_floats)))
        REFUSE(c, "its weights are not [experts, outputs, inputs] for tokens of %d features", (int)hidden);
}

static const Node *mixing_weights(const Call *c, const Node *scores, const Node *chosen) {
    Graph *g = c->g;
    const bool normalises = attr_int(c, "normalize_routing_weights", 0);
    if (!has_input(c, MIXING_WEIGHTS))
        return ops_softmax(g, normalises ? node_select(g, chosen, scores, like(g, scores, -INFINITY)) : scores,
                           1U << 1);
    const Node *given = or_zero(g, chosen, widen(g, input_of_rank(c, MIXING_WEIGHTS, 2)));
    const Node *total = node_reduce(g, OP_ADD, given, 1U << 1);
    return normalises ? or_zero(g, invert(g, equal(g, total, like(g, total, 0))), divide(g, given, total)) : given;
}

static const Node *mixture_of_experts(Call *c) {
    Graph *g = c->g;
    if (attr_int(c, "use_sparse_mixer", 0)) REFUSE(c, "the sparse mixer is not supported");
    const char *type = attr_string(c, "quant_type", "int");
    const bool has_floats = c->op->variant && (!strcmp(type, "fp4") || !strcmp(type, "nvfp4"));
    if (!has_floats && strcmp(type, "int") != 0) REFUSE(c, "weights of the type '%.20s' are not supported", type);
    const Node *tokens = input_from_rank(c, TOKENS, 2), *x = ops_merge_axes(g, tokens, 0, tokens->shape.rank - 1);
    REQUIRE(g, dtype_is_float(x->dtype), "its tokens must be floats of 16 bits or more");
    const Node *scores = widen(g, input_of_rank(c, ROUTER, 2));
    Mixture m = {c, c->op->variant, .experts = size_fixed(g, scores->shape.dims[1], "the number of experts"),
                 .has_floats = has_floats};
    scores = node_assume(g, scores, SHAPE(x->shape.dims[0], m.experts));
    read_activation(&m);
    read_shapes(&m, x);
    const Node *chosen = ops_choose_experts(g, scores, attr_count(c, "k", 1));
    return node_reshape(g, ops_mix_experts(g, x, chosen, mixing_weights(c, scores, chosen), run_expert, &m),
                        tokens->shape);
}

#define MIXTURE_ATTRIBUTES                                                                        \
    "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion " \
    "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"

const Operator onnx_experts_operators[] = {
    {"com.microsoft.MoE", mixture_of_experts, .variant = false, .note = "The sparse mixer is refused.",
     .attributes = MIXTURE_ATTRIBUTES},
    {"com.microsoft.QMoE", mixture_of_experts, .variant = true, .flags = ANY_TYPE,
     .note = "Integers of 2, 4 or 8 bits, `fp4` or `nvfp4`, which stay packed. The sparse mixer is refused. "
             "`normalize_routing_weights` "
             "of 0 is obeyed, which ONNX Runtime's CPU kernel does only beside `router_weights`.",
     .attributes = MIXTURE_ATTRIBUTES " accuracy_level block_size expert_weight_bits fc1_expert_weight_bits "
                                      "fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked"},
    {0},
};
