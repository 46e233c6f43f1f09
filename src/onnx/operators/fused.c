/* ONNX Runtime's fused operators. sprat fuses by itself, so each is taken apart again. */
#include "onnx/operators/shared.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/product.h"
#include "ops/reduction.h"

static const Node *apply_named_activation(const Call *c, const Node *x, Floats parameters) {
    if (!*attr_string(c, "activation", "")) return x;
    Activation a = activation_named(c, attr_string(c, "activation", ""), &(int){0});
    a.alpha = attr_float(c, "activation_alpha", parameters.count > 0 ? parameters.items[0] : a.alpha);
    a.beta = attr_float(c, "activation_gamma",
                        attr_float(c, "activation_beta", parameters.count > 1 ? parameters.items[1] : a.beta));
    return ops_activate(c->g, x, a);
}

static const Node *fused_conv(Call *c) {
    const Node *y = import_conv(c, input_node(c, 0), input_node(c, 1), input_or_null(c, 2));
    return apply_named_activation(c, accumulate(c->g, y, input_or_null(c, 3)), attr_floats(c, "activation_params"));
}

static const Node *fused_gemm(Call *c) {
    return apply_named_activation(c, import_gemm(c, input_node(c, 0), input_node(c, 1), input_or_null(c, 2)),
                                  (Floats){0});
}

static const Node *transposed_input(const Call *c, int index, const char *matrix, const char *batch) {
    const Node *x = input_node(c, index);
    if (x->shape.rank < 2) return x;
    if (attr_int(c, batch, 0)) x = ops_move_axis(c->g, x, 0, x->shape.rank - 2);
    return attr_int(c, matrix, 0) ? ops_transpose(c->g, x) : x;
}

static const Node *fused_matmul(Call *c) {
    const Node *y = ops_matmul(c->g, transposed_input(c, 0, "transA", "transBatchA"),
                               transposed_input(c, 1, "transB", "transBatchB"));
    return ops_scale(c->g, y, attr_float(c, "alpha", 1));
}

static const Node *biased_activation(Call *c) {
    const Node *x = input_node(c, 0), *sum = accumulate(c->g, widen(c->g, x), widen(c->g, input_or_null(c, 1)));
    Activation activation = {(ActivationKind)c->op->variant, attr_float(c, "alpha", 1.702F), 0};
    return node_cast(c->g, ops_activate(c->g, sum, activation), x->dtype);
}

static Moments standardise_last_axis(const Call *c, const Node *x, bool centred) {
    return ops_standardise(c->g, x, 1U << axis_within(c, -1, x->shape.rank), attr_float(c, "epsilon", 1e-12F), centred);
}

static const Node *skip_layer_norm(Call *c) {
    Graph *g = c->g;
    bool centred = c->op->variant;
    const Node *x = input_node(c, 0), *sum = add(g, widen(g, x), widen(g, input_node(c, 1)));
    sum = accumulate(g, sum, widen(g, input_or_null(c, centred ? 4 : 3)));
    Moments m = standardise_last_axis(c, sum, centred);
    set_output(c, 1, node_expand(g, m.mean, m.variance->shape));
    set_output(c, 2, m.inverse_deviation);
    set_output(c, 3, node_cast(g, sum, x->dtype));
    return ops_scale_and_shift(g, m.standardised, input_node(c, 2), centred ? input_or_null(c, 3) : NULL, x->dtype);
}

static const Node *embed_layer_norm(Call *c) {
    enum { TOKENS, SEGMENTS, TOKEN_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
    Graph *g = c->g;
    const Node *tokens = input_of_rank(c, TOKENS, 2), *table = input_node(c, TOKEN_TABLE);
    const Node *positions = has_input(c, POSITIONS) ? input_node(c, POSITIONS) : ops_count(g, tokens->shape.dims[1]);
    const Node *sum = add(g, widen(g, ops_take(g, table, tokens, 0)),
                          widen(g, ops_take(g, input_node(c, POSITION_TABLE), positions, 0)));
    if (has_input(c, SEGMENTS))
        sum = add(g, sum, widen(g, ops_take(g, input_node(c, SEGMENT_TABLE), input_node(c, SEGMENTS), 0)));
    const Node *mask =
        has_input(c, MASK) ? input_of_rank(c, MASK, 2) : node_full(g, DT_I32, tokens->shape, (Scalar){0});
    set_output(c, 1,
               ops_flatten(g, node_reduce(g, OP_ADD, node_cast(g, equal(g, mask, like(g, mask, 1)), DT_I32), 1U << 1)));
    set_output(c, 2, node_cast(g, sum, table->dtype));
    return ops_scale_and_shift(g, standardise_last_axis(c, sum, true).standardised, input_node(c, SCALE),
                               input_node(c, BIAS), table->dtype);
}

/* From the number of real keys in each batch entry, or a mask of [batch, keys] or [batch, queries, keys]. */
static const Node *visible_keys(const Call *c, const Node *mask, Size batch, Size keys) {
    Graph *g = c->g;
    if (shapes_may_match(g, mask->shape, SHAPE(batch)))
        return less(g, ops_count(g, keys),
                    ops_along(g, node_cast(g, node_assume(g, mask, SHAPE(batch)), DT_I32), 4, 0));
    if (mask->shape.rank != 2 && mask->shape.rank != 3)
        REFUSE(c, "a mask of shape %s is not supported", shape_text(mask->shape).text);
    while (mask->shape.rank < 4) mask = ops_unsqueeze(g, mask, 1);
    return less(g, like(g, mask, 0), mask);
}

/* q, k and v have their heads split, and k and v start with `past` earlier positions. */
static const Node *attend(const Call *c, const Node *const qkv[3], const Node *mask, const Node *bias, Size past) {
    Graph *g = c->g;
    const Size *q = qkv[0]->shape.dims, keys = qkv[1]->shape.dims[2];
    double scale = attr_float(c, "scale", 0);
    AttentionOptions options = {.scale = scale != 0 ? scale : attention_scale(g, qkv[0]),
                                .bias = bias ? node_cast(g, bias, DT_F32) : NULL};
    if (mask) {
        const Node *hidden = node_float(g, DT_F32, attr_float(c, "mask_filter_value", -10000));
        options.bias = accumulate(g, options.bias, or_zero(g, invert(g, visible_keys(c, mask, q[0], keys)), hidden));
    }
    Size several = size_less(g, 1, q[2]); /* a single query sees every key */
    if (attr_int(c, "unidirectional", 0) && several)
        options.mask = ops_causal_mask(g, q[2], keys, size_select(g, several, past, keys));
    return ops_join_heads(g, ops_attention(g, qkv[0], qkv[1], qkv[2], options).output);
}

static const Node *packed_attention(Call *c) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    Graph *g = c->g;
    if (attr_int(c, "do_rotary", 0) || attr_int(c, "past_present_share_buffer", 0))
        REFUSE(c, "do_rotary and past_present_share_buffer are not supported");
    const Node *all =
        accumulate(g, node_matmul(g, input_of_rank(c, INPUT, 3), input_of_rank(c, WEIGHTS, 2)), input_or_null(c, BIAS));
    const Node *past = has_input(c, PAST) ? input_of_rank(c, PAST, 5) : NULL, *qkv[3];
    Shape widths = shape_from(c->g, attr_ints(c, "qkv_hidden_sizes"));
    for (int i = 0; i < 3; i++) {
        int64_t start = (i > 0 ? widths.dims[0] : 0) + (i > 1 ? widths.dims[1] : 0);
        const Node *part = widths.rank ? node_slice(g, all, 2, start, widths.dims[i], 1) : ops_chunk(g, all, 2, i, 3);
        qkv[i] = ops_split_heads(g, part, attr_count(c, "num_heads", 0));
        if (past && i > 0) qkv[i] = CONCAT(g, 2, ops_at(g, past, 0, i - 1), qkv[i]);
    }
    if (wants_output(c, 1)) set_output(c, 1, ops_stack(g, qkv + 1, 2, 0));
    return attend(c, qkv, input_or_null(c, MASK), input_or_null(c, SCORE_BIAS), past ? past->shape.dims[3] : 0);
}

static const Node *multi_head_attention(Call *c) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEYS, PAST_VALUES, SHARED_BUFFER_LENGTH };
    Graph *g = c->g;
    if (!has_input(c, 2) || has_input(c, SHARED_BUFFER_LENGTH))
        REFUSE(c, "packed inputs and shared buffers are not supported");
    const Node *qkv[3];
    Size start = 0;
    for (int i = 0; i < 3; i++) {
        const Node *x = qkv[i] = input_node(c, i);
        if (i > 0 && x->shape.rank == 4) continue;
        Size width = input_of_rank(c, i, 3)->shape.dims[2];
        if (has_input(c, BIAS)) x = add(g, x, node_slice(g, input_of_rank(c, BIAS, 1), 0, start, width, 1));
        start = size_add(g, start, width);
        qkv[i] = ops_split_heads(g, x, attr_count(c, "num_heads", 0));
    }
    for (int i = 1; i < 3; i++) {
        if (has_input(c, PAST_KEYS)) qkv[i] = CONCAT(g, 2, input_of_rank(c, PAST_KEYS + i - 1, 4), qkv[i]);
        set_output(c, i, qkv[i]);
    }
    return attend(c, qkv, input_or_null(c, MASK), input_or_null(c, SCORE_BIAS),
                  has_input(c, PAST_KEYS) ? input_node(c, PAST_KEYS)->shape.dims[2] : 0);
}

const Operator onnx_fused_operators[] = {
    {"com.microsoft.Attention", packed_attention,
     .note = "Rotary embedding, shared buffers and masks with start positions are refused.",
     .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
                   "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.BiasGelu", biased_activation, ACTIVATION_GELU},
    {"com.microsoft.EmbedLayerNormalization", .handler = embed_layer_norm, .attributes = "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", biased_activation, ACTIVATION_GELU_TANH},
    {"com.microsoft.FusedConv", fused_conv, .flags = CONTRACTS,
     .attributes = "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", fused_gemm, .flags = CONTRACTS,
     .attributes = "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", fused_matmul, .flags = CONTRACTS,
     .attributes = "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", biased_activation, ACTIVATION_GELU},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, .note = "Packed inputs and shared buffers are refused.",
     .attributes = "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QuickGelu", biased_activation, ACTIVATION_SWISH, .attributes = "alpha"},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm, .variant = true, .attributes = "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm, .variant = false, .attributes = "epsilon"},
    {"com.microsoft.TransposeMatMul", fused_matmul, .flags = CONTRACTS, .attributes = "alpha transA transB"},
    {0},
};
