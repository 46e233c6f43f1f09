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

/* x has its heads split, and `positions` is [batch, positions]. The tables of cosines and sines are two inputs. */
static const Node *rotate_at(const Call *c, const Node *x, const Node *positions, int tables, const char *interleaved) {
    const Node *rows[2];
    for (int i = 0; i < 2; i++)
        rows[i] = ops_unsqueeze(c->g, ops_take(c->g, input_of_rank(c, tables + i, 2), positions, 0), 1);
    return ops_rotate_pairs(c->g, x, rows[0], rows[1], attr_int(c, interleaved, 0));
}

/* [batch or 1, count] */
static const Node *positions_from(Graph *g, const Node *starts, Size count) {
    return add(g, ops_along(g, node_cast(g, starts, DT_I32), 2, 0), ops_count(g, count));
}

static const Node *rotary_embedding(Call *c) {
    Graph *g = c->g;
    const Node *x = input_from_rank(c, 0, 3), *positions = input_node(c, 1);
    int64_t pairs = size_fixed(g, input_of_rank(c, 2, 2)->shape.dims[1], "the width of a table"),
            rotated = attr_int(c, "rotary_embedding_dim", 0);
    if (attr_int(c, "is_packed_batching", 0) || attr_float(c, "scale", 1) != 1 || (rotated && rotated != 2 * pairs))
        REFUSE(c, "packed batches, a scale, and tables wider than rotary_embedding_dim are not supported");
    bool joined = x->shape.rank == 3;
    if (joined)
        x = ops_split_heads(
            g, x, rotated ? attr_count(c, "num_heads", 0) : size_div(g, x->shape.dims[2], max64(2 * pairs, 1)));
    if (positions->count == 1) positions = positions_from(g, positions, x->shape.dims[2]);
    x = rotate_at(c, x, positions, 2, "interleaved");
    return joined ? ops_join_heads(g, x) : x;
}

/* ---- GroupQueryAttention ---- */

enum { GROUPED_PAST = 3, LAST_POSITIONS = 5, TOTAL_LENGTH, COSINES, GROUPED_POSITIONS = 9, NORM_WEIGHTS = 14 };

static void require_plain_grouped_attention(const Call *c) {
    static const char *const unsupported[] = {"kv_cache_bit_width", "qk_output", "smooth_softmax"};
    for (int i = GROUPED_POSITIONS + 1; i < c->inputs.count; i++)
        if (has_input(c, i) && i != NORM_WEIGHTS && i != NORM_WEIGHTS + 1) REFUSE(c, "input %d is not supported", i);
    for (int i = 0; i < COUNT(unsupported); i++)
        if (attr_int(c, unsupported[i], 0) > 0) REFUSE(c, "attribute '%s' is not supported", unsupported[i]);
    if (attr_int(c, "causal", 1) != 1) REFUSE(c, "attribute 'causal' is not supported");
}

/* The queries, keys or values, with their heads split and the first two normalised if there are weights for that. */
static const Node *grouped_heads(const Call *c, int which) {
    Graph *g = c->g;
    const int64_t heads[] = {attr_count(c, "num_heads", 0), attr_count(c, "kv_num_heads", 0)};
    const Node *x = has_input(c, 1) ? ops_split_heads(g, input_of_rank(c, which, 3), heads[which > 0])
                                    : node_slice(g, ops_split_heads(g, input_of_rank(c, 0, 3), heads[0] + 2 * heads[1]),
                                                 1, which ? heads[0] + (which - 1) * heads[1] : 0, heads[which > 0], 1);
    if (which == 2 || !has_input(c, NORM_WEIGHTS + which)) return x;
    double epsilon =
        attr_float(c, which ? "k_norm_epsilon" : "q_norm_epsilon", attr_float(c, "qk_norm_epsilon", 1e-6F));
    return ops_scale_and_shift(g, ops_standardise(g, x, 1U << 3, epsilon, false).standardised,
                               input_of_rank(c, NORM_WEIGHTS + which, 1), NULL, x->dtype);
}

/* Joins the new keys and values to caches that hold every position. Returns the keys' positions. */
static const Node *extend_caches(Call *c, const Node **qkv, const Node *starts, Size total) {
    Graph *g = c->g;
    for (int i = 1; i < 3; i++) {
        const Node *past =
            has_input(c, GROUPED_PAST) ? input_of_rank(c, GROUPED_PAST + i - 1, 4) : node_slice(g, qkv[i], 2, 0, 0, 1);
        Size added = size_sub(g, size_max(g, total, past->shape.dims[2]), past->shape.dims[2]);
        qkv[i] = ops_write_at(g, ops_pad_axis(g, past, 2, 0, added, NULL), qkv[i], starts, 2, false);
        set_output(c, i, qkv[i]);
    }
    return ops_count(g, qkv[1]->shape.dims[2]);
}

/* [batch, 1]: the position in a sliding cache's first row after `counts` tokens. It drops `drop` rows at a time. */
static const Node *oldest_position(Graph *g, const Node *counts, const Node *capacity, const Node *drop) {
    const Node *excess = maximum(g, sub(g, ops_along(g, counts, 2, 0), capacity), like(g, counts, 0));
    return mul(g, divide(g, plus(g, add(g, excess, drop), -1), drop), drop);
}

/* The same for caches of a constant length, which hold the latest positions. Rows of the past that are not filled yet
 * get a position that no query sees. */
static const Node *slide_caches(Call *c, const Node **qkv, const Node *starts, const Node *last) {
    Graph *g = c->g;
    const Size length = input_of_rank(c, GROUPED_PAST, 4)->shape.dims[2], count = qkv[1]->shape.dims[2];
    const int64_t window = attr_count(c, "local_window_size", 0);
    REQUIRE_SIZES(g, last, size_at_most, window, length,
                  "a sliding cache of {2} positions cannot hold a window of {1}");
    const Node *capacity = size_as(g, length, DT_I32), *first_new = ops_along(g, starts, 2, 0);
    const Node *drop = maximum(g, plus(g, capacity, (double)(1 - window)), like(g, capacity, 1));
    const Node *before = oldest_position(g, starts, capacity, drop), *held = positions_from(g, before, length);
    const Node *kept = positions_from(g, oldest_position(g, plus(g, last, 1), capacity, drop), length);
    const Node *rows =
        node_select(g, less(g, kept, first_new), sub(g, kept, before),
                    minimum(g, add(g, sub(g, kept, first_new), capacity), plus_size(g, plus(g, capacity, -1), count)));
    for (int i = 1; i < 3; i++) {
        const Node *past = input_of_rank(c, GROUPED_PAST + i - 1, 4);
        qkv[i] = CONCAT(g, 2, past, qkv[i]);
        set_output(
            c, i,
            node_gather(g, qkv[i], node_expand(g, ops_unsqueeze(g, ops_unsqueeze(g, rows, 2), 1), past->shape), 2));
    }
    held = node_select(g, less(g, held, first_new), held, like(g, held, INT32_MAX));
    return ops_unsqueeze(g, ops_unsqueeze(g, CONCAT(g, 1, held, positions_from(g, starts, count)), 1), 1);
}

static const Node *grouped_query_attention(Call *c) {
    Graph *g = c->g;
    require_plain_grouped_attention(c);
    const Node *qkv[] = {grouped_heads(c, 0), grouped_heads(c, 1), grouped_heads(c, 2)};
    const bool slides = attr_int(c, "sliding_window_cache", 0) > 0;

    /* A first prompt may be padded on the right. After it, each batch entry goes on from its own length. */
    Size count = qkv[0]->shape.dims[2], total = size_clamp(g, input_size(c, TOTAL_LENGTH, 0), 0, INT32_MAX);
    const Node *last = node_cast(g, input_node(c, LAST_POSITIONS), DT_I32);
    if (size_varies(total) && !slides) { /* the past and the new positions bound it, so it needs no room of its own */
        Size most =
            size_add(g, count, has_input(c, GROUPED_PAST) ? input_of_rank(c, GROUPED_PAST, 4)->shape.dims[2] : 0);
        REQUIRE_SIZES(g, last, size_at_most, total, most, "total_sequence_length is {1}, and there are {2} positions");
        total = size_min(g, total, most);
    }
    const Node *starts = or_zero(g, invert(g, size_as(g, size_equal(g, count, total), DT_BOOL)),
                                 plus_size(g, last, size_sub(g, 1, count)));
    const Node *positions = positions_from(g, starts, count);
    for (int i = 0; i < 2 && attr_int(c, "do_rotary", 0); i++)
        qkv[i] =
            rotate_at(c, qkv[i], has_input(c, GROUPED_POSITIONS) ? input_of_rank(c, GROUPED_POSITIONS, 2) : positions,
                      COSINES, "rotary_interleaved");
    const Node *key = slides ? slide_caches(c, qkv, starts, last) : extend_caches(c, qkv, starts, total);
    const Node *query = ops_unsqueeze(g, ops_unsqueeze(g, positions, 2), 1);
    double scale = attr_float(c, "scale", 0), window = (double)attr_int(c, "local_window_size", -1);
    AttentionOptions options = {.scale = scale != 0 ? scale : attention_scale(g, qkv[0]),
                                .cap = attr_float(c, "softcap", 0)};
    query = minimum(g, query, ops_along(g, last, 4, 0));
    options.mask = at_most(g, key, query);
    if (window > 0) options.mask = both(g, options.mask, less(g, plus(g, query, -window), key));
    return ops_join_heads(g, ops_attention(g, qkv[0], qkv[1], qkv[2], options).output);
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
    {"com.microsoft.GroupQueryAttention", grouped_query_attention,
     .note = "Biases, sinks and quantised caches are refused.",
     .attributes = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
                   "num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache"
                   " smooth_softmax softcap v_quant_type"},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, .note = "Packed inputs and shared buffers are refused.",
     .attributes = "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QuickGelu", biased_activation, ACTIVATION_SWISH, .attributes = "alpha"},
    {"com.microsoft.RotaryEmbedding", .handler = rotary_embedding,
     .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm, .variant = true, .attributes = "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm, .variant = false, .attributes = "epsilon"},
    {"com.microsoft.TransposeMatMul", fused_matmul, .flags = CONTRACTS, .attributes = "alpha transA transB"},
    {0},
};
