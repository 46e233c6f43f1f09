/* Attention, over [batch, heads, positions, features]. */
#pragma once

#include "graph/graph.h"

typedef struct {
    double scale;
    double cap;         /* if positive, scores become cap * tanh(score / cap) before they are biased and masked */
    const Node *bias;   /* added to the scores; may be NULL */
    const Node *mask;   /* bool, true where a query may see a key; may be NULL */
    bool zero_if_blind; /* a query that may see no key gives zeros rather than NaN */
    bool in_float64;    /* the softmax, which is otherwise at least float32 */
    const Node *sinks;  /* or NULL: for each head, one more logit, whose weight goes to no value */
} AttentionOptions;

/* The stages of [batch, heads, queries, keys] are in the order that they are computed. */
typedef struct {
    const Node *output, *scores, *capped, *masked, *weights;
} AttentionResult;

/* The usual scale: 1 over the root of the number of features, which must be fixed. */
double attention_scale(Graph *g, const Node *queries);

/* Keys and values may have fewer heads than the queries, each serving several neighbouring ones. */
AttentionResult ops_attention(Graph *g, const Node *queries, const Node *keys, const Node *values,
                              AttentionOptions options);

/* Over the last axis, and one more logit in each row that is left out of the result. */
const Node *ops_softmax_with_sinks(Graph *g, const Node *logits, const Node *sinks);

/* The same for a softmax, with its last column left out, if that column was joined on as a sink. Else NULL. */
const Node *ops_softmax_without_last(Graph *g, const Node *weights);

/* bool, for each query. */
const Node *ops_sees_a_key(Graph *g, AttentionOptions options);

/* The options of an output that is marked. Its operands are the queries, keys, values, bias and mask. */
AttentionOptions attention_of_mark(const Node *marked);

/* Its two products: scores of at least float32, and the values summed by the weights that the scores became. */
const Node *ops_attention_scores(Graph *g, const Node *queries, const Node *keys, double scale);
const Node *ops_attention_sum(Graph *g, const Node *weights, const Node *values);

/* bool [queries, keys]: each query sees the first `past` keys, and later ones up to its own position. */
const Node *ops_causal_mask(Graph *g, Size queries, Size keys, Size past);

/* From [batch, positions, heads * features], and back. */
const Node *ops_split_heads(Graph *g, const Node *x, int64_t heads);
const Node *ops_join_heads(Graph *g, const Node *x);

/* Rotates pairs of the leading features by angles whose cosines and sines broadcast to [..., pairs]. A pair is two
 * neighbours if `interleaved`, and otherwise a feature from each half. */
const Node *ops_rotate_pairs(Graph *g, const Node *x, const Node *cosines, const Node *sines, bool interleaved);
