/* The gates, short convolutions and linear attention that ONNX Runtime has for hybrid decoders. */
#include "onnx/operators/shared.h"
#include "ops/attention.h"
#include "ops/linear_attention.h"
#include "ops/reduction.h"

typedef struct {
    const char *name;
    int64_t usual;
} Setting;

/* The others serve speculative decoding and one GPU's layouts. */
static void require_usual(const Call *c) {
    static const Setting settings[] = {
        {"channels_last", 0},        {"input_channel_offset", 0}, {"input_channels", 0},        {"ndim", 1},
        {"state_channels_last", -1}, {"state_length", 0},         {"state_update_capacity", 0}, {"state_window", 0}};
    for (const Setting *s = settings; s < settings + COUNT(settings); s++)
        if (attr_int(c, s->name, s->usual) != s->usual)
            REFUSE(c, "attribute '%s' is supported only as %d", s->name, (int)s->usual);
}

static const Node *causal_conv(Call *c) {
    require_usual(c);
    return import_causal_conv(c);
}

static const Node *linear_attention(Call *c) {
    require_usual(c);
    return import_linear_attention(c);
}

static const Node *activated(Graph *g, const Node *x, ActivationKind kind) {
    return ops_activate(g, widen(g, x), (Activation){kind, 1, 0});
}

/* ---- GatedDeltaNet ---- */

enum { QUERIES, KEYS, VALUES, RAGGED_STARTS, DECAY, RATES, STATE, LOG_OF_RATE, DECAY_BIAS };

/* float32 [batch, positions, heads, features], with as many heads as the values have. */
static const Node *delta_heads(const Call *c, int index) {
    Graph *g = c->g;
    const Node *x = node_cast(g, input_of_rank(c, index, 4), DT_F32);
    if (index != VALUES && attr_int(c, "qk_l2_norm", 0))
        x = divide(g, x, node_unary(g, OP_SQRT, plus(g, node_reduce(g, OP_ADD, square(g, x), 1U << 3), 1e-12)));
    const int64_t wanted = size_fixed(g, input_of_rank(c, VALUES, 4)->shape.dims[2], "the number of heads"),
                  heads = size_fixed(g, x->shape.dims[2], "the number of heads");
    REQUIRE(g, heads && wanted % heads == 0, "%d heads cannot serve %d", (int)heads, (int)wanted);
    return ops_repeat(g, x, 2, wanted / heads);
}

/* [batch, positions, heads, 1 or features] */
static const Node *delta_decay(const Call *c) {
    enum { AS_GIVEN, SOFTPLUS, ITS_OLD_NAME };
    Graph *g = c->g;
    const Node *x = node_cast(g, input_from_rank(c, DECAY, 3), DT_F32);
    if (x->shape.rank == 3) x = ops_unsqueeze(g, x, 3);
    const int kind = attr_choice(c, "gate_activation", "none|softplus|qwen|sigmoid|kda", AS_GIVEN);
    if (kind == AS_GIVEN) return x;
    const Node *rate = node_unary(g, OP_EXP, ops_along(g, input_node(c, LOG_OF_RATE), 2, 0));
    x = add(g, x, ops_split_axis(g, ops_flatten(g, input_node(c, DECAY_BIAS)), 0, x->shape.dims[2]));
    if (kind <= ITS_OLD_NAME) return mul(g, times(g, rate, -1), activated(g, x, ACTIVATION_SOFTPLUS));
    return times(g, activated(g, mul(g, rate, x), ACTIVATION_SIGMOID), attr_float(c, "gate_lower_bound", -5));
}

static const Node *gated_delta_net(Call *c) {
    enum { GATED = 1, DELTA = 2 };
    Graph *g = c->g;
    require_usual(c);
    if (has_input(c, RAGGED_STARTS) || !has_input(c, KEYS) || input_node(c, QUERIES)->shape.rank != 4)
        REFUSE(c, "packed tokens and packed queries, keys and values are not supported");
    const int rule = attr_choice(c, "update_rule", "linear|gated|delta|gated_delta", GATED | DELTA);
    const Node *queries = delta_heads(c, QUERIES);
    require_trips(c, queries->shape.dims[1]);
    const double scale = attr_float(c, "scale", 0);
    LinearAttention layer = {times(g, queries, scale != 0 ? scale : attention_scale(g, queries)), delta_heads(c, KEYS),
                             delta_heads(c, VALUES), rule & GATED ? delta_decay(c) : NULL};
    if (rule & DELTA) layer.rates = ops_unsqueeze(g, node_cast(g, input_of_rank(c, RATES, 3), DT_F32), 3);
    if (layer.rates && attr_choice(c, "beta_activation", "none|sigmoid", 0))
        layer.rates = activated(g, layer.rates, ACTIVATION_SIGMOID);
    if (has_input(c, STATE)) layer.state = ops_transpose(g, input_of_rank(c, STATE, 4));
    const LinearAttentionResult r = ops_linear_attention(g, &layer);
    set_output(c, 1, ops_transpose(g, r.state));
    return node_cast(g, r.output, input_node(c, QUERIES)->dtype);
}

/* ---- Gates ---- */

static const Node *linear_attention_gate(Call *c) {
    enum { RAW_DECAY, BIAS, SCALE, RATE };
    Graph *g = c->g;
    const Node *x = input_node(c, RAW_DECAY), *sum = add(g, widen(g, x), widen(g, input_node(c, BIAS)));
    if (wants_output(c, 1))
        set_output(c, 1, node_narrow(g, activated(g, input_node(c, RATE), ACTIVATION_SIGMOID), x->dtype));
    return node_narrow(g, mul(g, activated(g, sum, ACTIVATION_SOFTPLUS), widen(g, input_node(c, SCALE))), x->dtype);
}

static const Node *gated_rms_norm(Call *c) {
    Graph *g = c->g;
    const Node *x = input_from_rank(c, 0, 1), *scale = input_of_rank(c, 1, 1);
    const int last = x->shape.rank - 1;
    const Node *heads = ops_split_axis(g, x, last, size_div(g, x->shape.dims[last], size_max(g, scale->count, 1)));
    const Node *normal = ops_standardise(g, heads, 2U << last, attr_float(c, "epsilon", 1e-5F), false).standardised;
    bool is_sigmoid = attr_choice(c, "activation", "silu|swish|sigmoid", 0) == 2;
    const Node *gate = activated(g, input_node(c, 2), is_sigmoid ? ACTIVATION_SIGMOID : ACTIVATION_SWISH);
    return node_narrow(g, mul(g, node_reshape(g, mul(g, normal, widen(g, scale)), x->shape), gate), x->dtype);
}

static const Node *gated_add(Call *c) {
    if (has_input(c, 3)) REFUSE(c, "a gate_weight is not supported");
    return add(c->g, input_node(c, 0), mul(c->g, input_node(c, 1), input_node(c, 2)));
}

const Operator onnx_gated_operators[] = {
    {"com.microsoft.CausalConvWithState", causal_conv, .note = "One axis, channels first, and no window of states.",
     .attributes = "activation channels_last dilation input_channel_offset input_channels ndim state_channels_last "
                   "state_length state_update_capacity state_window"},
    {"com.microsoft.GatedAdd", gated_add, .note = "`gate_weight` is refused."},
    {"com.microsoft.GatedDeltaNet", gated_delta_net,
     .note = "Packed tokens or inputs, and captured updates, are refused.",
     .attributes = "beta_activation chunk_size gate_activation gate_lower_bound qk_l2_norm scale state_update_capacity "
                   "update_rule"},
    {"com.microsoft.GatedRMSNorm", .handler = gated_rms_norm, .attributes = "activation epsilon"},
    {"com.microsoft.LinearAttention", linear_attention, .variant = true, .note = "A window of states is refused.",
     .attributes = "chunk_size kv_num_heads q_num_heads scale state_window update_rule"},
    {"com.microsoft.LinearAttentionGate", .handler = linear_attention_gate},
    {0},
};
