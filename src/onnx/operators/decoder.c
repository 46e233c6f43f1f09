/* The attention and rotary embeddings of ONNX Runtime's decoders. */
#include "graph/control.h"
#include "onnx/operators/shared.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/overwrite.h"
#include "ops/reduction.h"
#include "ops/sizing.h"

/* ---- Rotary embeddings ---- */

/* Long contexts switch between two constant tables with an If, which would copy the whole of one at every step. */
static const Node *rows_of_table(Graph *g, const Node *table, const Node *positions) {
    const Node *branch = table->op == OP_RESULT ? table->sources[0] : NULL;
    if (!branch || branch->op != OP_BRANCH) return ops_take(g, table, positions, 0);
    const Node *yes = branch_arm(branch, true)[table->as.control.index],
               *no = branch_arm(branch, false)[table->as.control.index];
    if (!yes->constant || !no->constant || !yes->count || !no->count || yes->shape.dims[1] != no->shape.dims[1] ||
        positions->constant)
        return ops_take(g, table, positions, 0);
    return node_select(g, branch->sources[0], ops_take(g, yes, positions, 0), ops_take(g, no, positions, 0));
}

/* x has its heads split, and `positions` is [batch, positions]. The tables of cosines and sines are two inputs. */
static const Node *rotate_at(const Call *c, const Node *x, const Node *positions, int tables, const char *interleaved) {
    const Node *rows[2];
    for (int i = 0; i < 2; i++)
        rows[i] = ops_unsqueeze(c->g, rows_of_table(c->g, input_of_rank(c, tables + i, 2), positions), 1);
    return ops_rotate_pairs(c->g, x, rows[0], rows[1], attr_int(c, interleaved, 0));
}

/* [batch or 1, count] */
static const Node *positions_from(Graph *g, const Node *starts, Size count) {
    return add(g, ops_along(g, node_cast(g, starts, DT_I32), 2, 0), ops_count(g, count));
}

/* Input 0, with its heads split. */
static const Node *heads_to_rotate(const Call *c) {
    Graph *g = c->g;
    const Node *x = input_from_rank(c, 0, 3);
    int64_t pairs = size_fixed(g, input_of_rank(c, 2, 2)->shape.dims[1], "the width of a table"),
            rotated = attr_int(c, "rotary_embedding_dim", 0);
    if (attr_int(c, "is_packed_batching", 0) || attr_float(c, "scale", 1) != 1 || (rotated && rotated != 2 * pairs))
        REFUSE(c, "packed batches, a scale, and tables wider than rotary_embedding_dim are not supported");
    if (x->shape.rank != 3) return input_of_rank(c, 0, 4);
    return ops_split_heads(
        g, x, rotated ? attr_count(c, "num_heads", 0) : size_div(g, x->shape.dims[2], max64(2 * pairs, 1)));
}

static const Node *shaped_as_given(const Call *c, const Node *heads) {
    return input_node(c, 0)->shape.rank == 3 ? ops_join_heads(c->g, heads) : heads;
}

static const Node *rotary_embedding(Call *c) {
    const Node *x = heads_to_rotate(c), *positions = input_node(c, 1);
    if (positions->count == 1) positions = positions_from(c->g, positions, x->shape.dims[2]);
    return shaped_as_given(c, rotate_at(c, x, positions, 2, "interleaved"));
}

/* For each pair of features, whether it turns by the position in time (0), down (1) or across (2). */
static const Node *streams_of_pairs(const Call *c, int64_t pairs) {
    Shape sections = shape_from(c->g, attr_ints(c, "mrope_section"));
    const int64_t *sizes = sections.dims, layout = attr_int(c, "mrope_layout", 0);
    REQUIRE(c->g, sections.rank == 3 && sizes[0] + sizes[1] + sizes[2] == pairs,
            "mrope_section %s does not cut its tables in three", shape_text(sections).text);
    if (layout != 0 && layout != 1) REFUSE(c, "its mrope_layout is not supported");
    int32_t *streams = NEW(c->g->job, int32_t, pairs);
    for (int64_t i = 0; i < pairs; i++)
        streams[i] =
            (int32_t)(layout ? (i / 3 < sizes[i % 3]) * (i % 3) : (i >= sizes[0]) + (i >= sizes[0] + sizes[1]));
    return node_const(c->g, DT_I32, SHAPE(pairs), streams);
}

static const Node *multimodal_rotary_embedding(Call *c) {
    Graph *g = c->g;
    const Node *x = heads_to_rotate(c), *rows[2];
    const Node *streams = streams_of_pairs(c, input_node(c, 2)->shape.dims[1]);
    const Node *positions = ops_take(g, PERMUTE(g, input_of_rank(c, 1, 3), 1, 2, 0), streams, 2);
    for (int i = 0; i < 2; i++) {
        const Node *angles = ops_gather_elements(g, input_of_rank(c, 2 + i, 2), ops_merge_axes(g, positions, 0, 2), 0);
        rows[i] = ops_unsqueeze(g, node_reshape(g, angles, positions->shape), 1);
    }
    return shaped_as_given(c, ops_rotate_pairs(g, x, rows[0], rows[1], attr_int(c, "interleaved", 0)));
}

/* ---- GroupQueryAttention ---- */

enum {
    PAST = 3,
    LAST_POSITIONS = 5,
    TOTAL_LENGTH,
    COSINES,
    POSITIONS = 9,
    SCORE_BIAS,
    SINKS,
    CACHE_SCALES,
    NORM_WEIGHTS = 14,
    QUERY_COUNTS = 16,
    GROUPED_INPUTS
};

static void require_plain_grouped_attention(const Call *c) {
    if (has_input(c, CACHE_SCALES) || has_input(c, CACHE_SCALES + 1) || attr_int(c, "kv_cache_bit_width", 0) > 0)
        REFUSE(c, "a quantised cache is not supported");
    for (int i = GROUPED_INPUTS; i < c->inputs.count; i++)
        if (has_input(c, i)) REFUSE(c, "input %d is not supported", i);
    if (attr_int(c, "qk_output", 0) > 0) REFUSE(c, "attribute 'qk_output' is not supported");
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

/* The positions that some query may see. Those of a window have to be copied out of the cache, which pays only if that
 * can be far longer. */
static Span reach_of_queries(const Call *c, const Node *starts, Size count, Size total) {
    enum { LEAST_WINDOWS = 4 };
    Graph *g = c->g;
    const int64_t window = min64(attr_int(c, "local_window_size", -1), INT32_MAX), most = size_bounds(g, total).high;
    if (window <= 0 || most < LEAST_WINDOWS * (window + size_bounds(g, count).high)) return (Span){0, total, 1};
    const Node *earliest = node_cast(g, node_reduce(g, OP_MIN, ops_flatten(g, starts), 1), DT_I64);
    const Node *first = minimum(g, plus(g, ops_squeeze(g, earliest, 1), (double)(1 - window)), size_node(g, total));
    const Size start = size_decided(g, first, (Bounds){0, most}), rest = size_max(g, size_sub(g, total, start), 0);
    return (Span){start, starts->count == 1 ? size_min(g, rest, size_add(g, count, window - 1)) : rest, 1};
}

/* Joins the new keys and values to caches that hold every position. Returns the keys' positions. */
static const Node *extend_caches(Call *c, const Node **qkv, const Node *starts, Size total) {
    Graph *g = c->g;
    const Span reach = reach_of_queries(c, starts, qkv[0]->shape.dims[2], total);
    for (int i = 1; i < 3; i++) {
        const Node *past = has_input(c, PAST) ? input_of_rank(c, PAST + i - 1, 4) : node_slice(g, qkv[i], 2, 0, 0, 1);
        Size added = size_sub(g, size_max(g, total, past->shape.dims[2]), past->shape.dims[2]);
        const Node *present = NULL;
        if (node_is_state(c->im, past)) {
            const Node *zeros = node_expand(g, like(g, past, 0), shape_with(past->shape, 2, added));
            present = ops_overwrite_at(g, CONCAT(g, 2, past, zeros), qkv[i], starts, 2, false);
        }
        if (!present) present = ops_write_at(g, ops_pad_axis(g, past, 2, 0, added, NULL), qkv[i], starts, 2, false);
        set_output(c, i, present);
        qkv[i] = ops_stretch(g, present, 2, reach.start, reach.count, 1);
    }
    return plus_size(g, ops_count(g, reach.count), reach.start);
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
    const Size length = input_of_rank(c, PAST, 4)->shape.dims[2], count = qkv[1]->shape.dims[2];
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
        const Node *past = input_of_rank(c, PAST + i - 1, 4);
        qkv[i] = CONCAT(g, 2, past, qkv[i]);
        set_output(
            c, i,
            node_gather(g, qkv[i], node_expand(g, ops_unsqueeze(g, ops_unsqueeze(g, rows, 2), 1), past->shape), 2));
    }
    held = node_select(g, less(g, held, first_new), held, like(g, held, INT32_MAX));
    return ops_unsqueeze(g, ops_unsqueeze(g, CONCAT(g, 1, held, positions_from(g, starts, count)), 1), 1);
}

/* A state that starts empty has no length to keep to. It grows in place like any other, and the mask keeps the window.
 */
static bool cache_slides(const Call *c) {
    if (attr_int(c, "sliding_window_cache", 0) <= 0) return false;
    const Node *past = input_of_rank(c, PAST, 4);
    return !node_is_state(c->im, past) || size_bounds(c->g, past->shape.dims[2]).low > 0;
}

/* Each entry's first new position. A first prompt may be padded on the right. After it, each goes on from its own
 * length. */
static const Node *first_positions(const Call *c, const Node *last, Size count, Size total) {
    Graph *g = c->g;
    if (has_input(c, QUERY_COUNTS))
        return sub(g, plus(g, last, 1),
                   node_reshape(g, node_cast(g, input_node(c, QUERY_COUNTS), DT_I32), last->shape));
    return or_zero(g, invert(g, size_as(g, size_equal(g, count, total), DT_BOOL)),
                   plus_size(g, last, size_sub(g, 1, count)));
}

/* Of a first prompt's position_ids, only the first counts. */
static const Node *rotary_positions(const Call *c, const Node *positions, Size count, Size total) {
    if (!has_input(c, POSITIONS)) return positions;
    Graph *g = c->g;
    const Node *given = node_cast(g, input_of_rank(c, POSITIONS, 2), DT_I32);
    if (has_input(c, QUERY_COUNTS)) return given;
    return node_select(g, size_as(g, size_equal(g, count, total), DT_BOOL),
                       positions_from(g, node_slice(g, ops_flatten(g, given), 0, 0, 1, 1), count), given);
}

/* The bias has a column for each position, whether or not a cache still holds it. */
static const Node *bias_of_keys(const Call *c, const Node *key) {
    const Node *bias = input_of_rank(c, SCORE_BIAS, 4);
    if (key->shape.rank == 1) return ops_take(c->g, bias, key, 3);
    return ops_gather_broadcast(c->g, node_expand(c->g, bias, shape_with(bias->shape, 0, key->shape.dims[0])), key, 3);
}

static const Node *visible_positions(const Call *c, const Node *key, const Node *positions, const Node *last) {
    Graph *g = c->g;
    const double window = (double)attr_int(c, "local_window_size", -1);
    const Node *query = ops_along(g, last, 4, 0);
    if (attr_int(c, "causal", 1))
        query = minimum(g, ops_unsqueeze(g, ops_unsqueeze(g, positions, 2), 1), query);
    else
        REQUIRE(g, window < 0, "a window needs causal attention");
    const Node *earlier = at_most(g, key, query);
    return window > 0 ? both(g, earlier, less(g, plus(g, query, -window), key)) : earlier;
}

static const Node *grouped_query_attention(Call *c) {
    Graph *g = c->g;
    require_plain_grouped_attention(c);
    const Node *qkv[] = {grouped_heads(c, 0), grouped_heads(c, 1), grouped_heads(c, 2)};
    const bool slides = cache_slides(c);
    Size count = qkv[0]->shape.dims[2], total = size_clamp(g, input_size(c, TOTAL_LENGTH, 0), 0, INT32_MAX);
    const Node *last = node_cast(g, input_node(c, LAST_POSITIONS), DT_I32);
    if (size_varies(total) && !slides) { /* the past and the new positions bound it, so it needs no room of its own */
        Size most = size_add(g, count, has_input(c, PAST) ? input_of_rank(c, PAST, 4)->shape.dims[2] : 0);
        REQUIRE_SIZES(g, last, size_at_most, total, most, "total_sequence_length is {1}, and there are {2} positions");
        total = size_min(g, total, most);
    }
    if (!slides)
        REQUIRE_SIZES(g, last, size_at_most, count, total,
                      "there are {1} new positions, and total_sequence_length is {2}");
    const Node *starts = first_positions(c, last, count, total), *positions = positions_from(g, starts, count);
    const bool has_keys = qkv[1]->shape.dims[2] != 0; /* or it shares another layer's cache */
    for (int i = 0; i <= has_keys && attr_int(c, "do_rotary", 0); i++)
        qkv[i] = rotate_at(c, qkv[i], rotary_positions(c, positions, count, total), COSINES, "rotary_interleaved");
    if (slides && !has_keys) REFUSE(c, "a sliding cache cannot be shared");
    const Node *key = slides ? slide_caches(c, qkv, starts, last) : extend_caches(c, qkv, starts, total);
    double scale = attr_float(c, "scale", 0);
    AttentionOptions options = {.scale = scale != 0 ? scale : attention_scale(g, qkv[0]),
                                .cap = attr_float(c, "softcap", 0),
                                .mask = visible_positions(c, key, positions, last),
                                .sinks = input_or_null(c, SINKS)};
    if (has_input(c, SCORE_BIAS)) options.bias = bias_of_keys(c, key);
    if (!options.sinks && attr_int(c, "smooth_softmax", 0) == 1) options.sinks = like(g, qkv[0], 0);
    return ops_join_heads(g, ops_attention(g, qkv[0], qkv[1], qkv[2], options).output);
}

const Operator onnx_decoder_operators[] = {
    {"com.microsoft.GroupQueryAttention", grouped_query_attention,
     .note = "Quantised caches and `qk_output` are refused.",
     .attributes = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
                   "num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache"
                   " smooth_softmax softcap v_quant_type"},
    {"com.microsoft.MRotaryEmbedding", .handler = multimodal_rotary_embedding,
     .attributes = "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim scale"},
    {"com.microsoft.RotaryEmbedding", .handler = rotary_embedding,
     .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {0},
};
