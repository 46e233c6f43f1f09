/* The gates, short convolutions and linear attention that ONNX Runtime has for hybrid decoders. */
#include "onnx/operators/shared.h"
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

static const Node *linear_attention_gate(Call *c) {
    enum { DECAY, BIAS, SCALE, RATE };
    Graph *g = c->g;
    const Node *x = input_node(c, DECAY), *sum = add(g, widen(g, x), widen(g, input_node(c, BIAS)));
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
    {"com.microsoft.GatedRMSNorm", .handler = gated_rms_norm, .attributes = "activation epsilon"},
    {"com.microsoft.LinearAttention", linear_attention, .variant = true, .note = "A window of states is refused.",
     .attributes = "chunk_size kv_num_heads q_num_heads scale state_window update_rule"},
    {"com.microsoft.LinearAttentionGate", .handler = linear_attention_gate},
    {0},
};
