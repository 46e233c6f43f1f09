/* Attention, its linear relatives, and rotary embedding. */
#include "ops/attention.h"
#include "onnx/operators/shared.h"
#include "ops/indexing.h"
#include "ops/linear_attention.h"
#include "ops/reduction.h"

#include <inttypes.h>
#include <math.h>

static const Node *with_heads(const Call *c, int index, const char *head_count) {
    const Node *x = input_node(c, index);
    return x->shape.rank == 3 ? ops_split_heads(c->g, x, attr_count(c, head_count, 0)) : input_of_rank(c, index, 4);
}

static const Node *after_past(const Call *c, int past, const Node *x) {
    return has_input(c, past) ? CONCAT(c->g, 2, input_node(c, past), x) : x;
}

enum { MASK = 3, PAST_KEYS, PAST_VALUES, KEY_COUNTS };

static void hide_unless(Graph *g, AttentionOptions *options, const Node *visible) {
    options->mask = options->mask ? both(g, options->mask, visible) : visible;
}

static void read_given_mask(const Call *c, Size keys, AttentionOptions *options) {
    Graph *g = c->g;
    const Node *given = input_from_rank(c, MASK, 1);
    bool is_bool = given->dtype == DT_BOOL;
    int last = given->shape.rank - 1;
    if (!is_bool) given = ops_to_float(g, given);
    Size missing = c->opset >= 24 ? size_sub(g, keys, given->shape.dims[last]) : 0;
    if (size_bounds(g, missing).high > 0) {
        REQUIRE_SIZES(g, given, size_at_most, given->shape.dims[last], keys,
                      "a mask of {1} keys is longer than the {2} that there are");
        given = ops_pad_axis(g, given, last, 0, missing, is_bool ? NULL : like(g, given, -INFINITY));
    }
    *(is_bool ? &options->mask : &options->bias) = given;
}

/* -1 if there is no bound. */
static int64_t window_size(const Call *c, const char *name) {
    int64_t size = attr_int(c, name, -1);
    REQUIRE(c->g, size >= -1, "attribute '%s' cannot be %" PRId64, name, size);
    return min64(size, INT32_MAX);
}

static void read_masks(const Call *c, Size queries, Size keys, AttentionOptions *options) {
    Graph *g = c->g;
    if (has_input(c, MASK)) read_given_mask(c, keys, options);
    const Node *first_query = size_as(g, has_input(c, PAST_KEYS) ? input_node(c, PAST_KEYS)->shape.dims[2] : 0, DT_I32);
    if (has_input(c, KEY_COUNTS)) {
        const Node *counts = ops_along(g, node_cast(g, input_node(c, KEY_COUNTS), DT_I32), 4, 0);
        hide_unless(g, options, less(g, ops_count(g, keys), counts));
        if (!has_input(c, PAST_KEYS)) first_query = sub(g, counts, size_as(g, queries, DT_I32));
    }
    const Node *ahead = sub(g, ops_diagonals(g, queries, keys), first_query);
    int64_t left = window_size(c, "left_window_size"), right = window_size(c, "right_window_size");
    if (attr_int(c, "is_causal", 0)) right = 0;
    if (left >= 0) hide_unless(g, options, at_most(g, node_int(g, DT_I32, -left), ahead));
    if (right >= 0) hide_unless(g, options, at_most(g, ahead, node_int(g, DT_I32, right)));
    options->zero_if_blind = has_input(c, MASK) || has_input(c, KEY_COUNTS) || left >= 0;
}

static double score_scale(const Call *c, const Node *queries) {
    return attr_find(c, "scale") ? attr_float(c, "scale", 0) : attention_scale(c->g, queries);
}

static const Node *attention(Call *c) {
    const Node *queries = with_heads(c, 0, "q_num_heads");
    const Node *keys = after_past(c, PAST_KEYS, with_heads(c, 1, "kv_num_heads"));
    const Node *values = after_past(c, PAST_VALUES, with_heads(c, 2, "kv_num_heads"));
    AttentionOptions options = {.scale = score_scale(c, queries),
                                .cap = attr_float(c, "softcap", 0),
                                .in_float64 = attr_type(c, "softmax_precision", SPRAT_FLOAT32) == SPRAT_FLOAT64};
    read_masks(c, queries->shape.dims[2], keys->shape.dims[2], &options);
    AttentionResult r = ops_attention(c->g, queries, keys, values, options);
    set_output(c, 1, keys);
    set_output(c, 2, values);
    const Node *stages[] = {r.scores, r.capped, r.masked, r.weights};
    int64_t stage = attr_int(c, "qk_matmul_output_mode", 0);
    REQUIRE(c->g, stage >= 0 && stage < COUNT(stages), "qk_matmul_output_mode cannot be %" PRId64, stage);
    set_output(c, 3, node_cast(c->g, stages[stage], queries->dtype));
    return input_node(c, 0)->shape.rank == 3 ? ops_join_heads(c->g, r.output) : r.output;
}

/* x, after the subgraph in this attribute if there is one. */
static const Node *modified(const Call *c, const char *name, const Node *x) {
    if (!attr_find(c, name)) return x;
    const Value *given = value_of(c->im, x);
    Values results = import_body(c, attr_graph(c, name), (Values){&given, 1, 1});
    REQUIRE(c->g, results.count == 1 && results.items[0]->kind == VALUE_TENSOR, "'%s' must give one tensor", name);
    return node_expand(c->g, results.items[0]->node, x->shape);
}

static const Node *flex_attention(Call *c) {
    Graph *g = c->g;
    const Node *queries = input_of_rank(c, 0, 4);
    const Node *scores = ops_attention_scores(g, queries, input_of_rank(c, 1, 4), score_scale(c, queries));
    DType precision = dtype_holding(attr_type(c, "softmax_precision", dtype_info[scores->dtype].public_type));
    scores = modified(c, "score_mod", node_cast(g, scores, precision));
    const Node *weights = modified(c, "prob_mod", ops_softmax(g, scores, 1U << 3));
    return ops_attention_sum(g, weights, input_of_rank(c, 2, 4));
}

/* float32 [batch, positions, heads, features], with each head repeated until there are `wanted`. */
static const Node *spread_heads(const Call *c, int index, int64_t heads, int64_t wanted) {
    REQUIRE(c->g, wanted % heads == 0, "%" PRId64 " heads cannot serve %" PRId64, heads, wanted);
    const Node *x = ops_split_axis(c->g, node_cast(c->g, input_of_rank(c, index, 3), DT_F32), 2, heads);
    return ops_repeat(c->g, x, 2, wanted / heads);
}

const Node *import_linear_attention(Call *c) {
    enum { QUERIES, KEYS, VALUES, PAST, DECAY, RATES };
    enum { GATED = 1, DELTA = 2 };
    Graph *g = c->g;
    int rule = attr_choice(c, "update_rule", "linear|gated|delta|gated_delta", GATED | DELTA);
    REQUIRE(g, has_input(c, DECAY) == !!(rule & GATED) && has_input(c, RATES) == !!(rule & DELTA),
            "its decay and beta inputs do not fit its update_rule");
    int64_t query_heads = attr_count(c, "q_num_heads", 0), key_heads = attr_count(c, "kv_num_heads", 0);
    int64_t heads = attr_int(c, "v_num_heads", 0) ? attr_count(c, "v_num_heads", 0) : key_heads;
    if (c->op->variant) /* ONNX Runtime's keys may have fewer heads than it says, which their width shows */
        key_heads = max64(size_fixed(g,
                                     size_div(g, size_mul(g, input_of_rank(c, KEYS, 3)->shape.dims[2], query_heads),
                                              size_max(g, input_of_rank(c, QUERIES, 3)->shape.dims[2], 1)),
                                     "the width of a head"),
                          1);
    const Node *queries = spread_heads(c, QUERIES, query_heads, max64(query_heads, heads));
    require_trips(c, queries->shape.dims[1]);
    double scale = attr_float(c, "scale", 0);
    LinearAttention layer = {
        .queries = times(g, queries, scale != 0 ? scale : attention_scale(g, queries)),
        .keys = spread_heads(c, KEYS, key_heads, heads),
        .values = spread_heads(c, VALUES, heads, heads),
        .decay = rule & GATED ? spread_heads(c, DECAY, heads, heads) : NULL,
        .rates = rule & DELTA ? ops_unsqueeze(g, node_cast(g, input_of_rank(c, RATES, 3), DT_F32), 3) : NULL,
        .state = has_input(c, PAST) ? node_cast(g, input_of_rank(c, PAST, 4), DT_F32) : NULL};
    LinearAttentionResult r = ops_linear_attention(g, &layer);
    DType state_type = input_node(c, has_input(c, PAST) ? PAST : QUERIES)->dtype;
    set_output(c, 1, node_cast(g, r.state, state_type));
    set_output(c, 2, node_cast(g, r.states, state_type));
    return node_cast(g, ops_merge_axes(g, r.output, 2, 4), input_node(c, QUERIES)->dtype);
}

/* [batch, 1, positions, pairs] */
static const Node *rotation_table(const Call *c, int index, Size pairs) {
    const Node *table = input_of_rank(c, index, has_input(c, 3) ? 2 : 3);
    if (has_input(c, 3)) table = ops_take(c->g, table, input_of_rank(c, 3, 2), 0);
    return ops_unsqueeze(c->g, node_slice(c->g, table, 2, 0, pairs, 1), 1);
}

static const Node *rotary_embedding(Call *c) {
    const Node *x = with_heads(c, 0, "num_heads");
    Size rotated = size_number(attr_int(c, "rotary_embedding_dim", 0)),
         pairs = size_div(c->g, rotated ? rotated : x->shape.dims[3], 2);
    x = ops_rotate_pairs(c->g, x, rotation_table(c, 1, pairs), rotation_table(c, 2, pairs),
                         attr_int(c, "interleaved", 0));
    return input_node(c, 0)->shape.rank == 3 ? ops_join_heads(c->g, x) : x;
}

const Operator onnx_attention_operators[] = {
    {"Attention", attention, .note = "The softmax is at least float32.",
     .attributes = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
                   "scale softcap softmax_precision"},
    {"LinearAttention", .handler = import_linear_attention,
     .attributes = "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"RotaryEmbedding", .handler = rotary_embedding, .attributes = "interleaved num_heads rotary_embedding_dim"},
    {"ai.onnx.preview.FlexAttention", .handler = flex_attention,
     .attributes = "prob_mod scale score_mod softmax_precision"},
    {0},
};
