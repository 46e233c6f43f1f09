/* Attention that keeps, for each head, one matrix from keys to values in place of all earlier positions. */
#pragma once

#include "graph/graph.h"

/* All but the state are [batch, positions, heads, features]. */
typedef struct {
    const Node *queries; /* may have several neighbouring heads for each of the state's */
    const Node *keys, *values;

    /* These may be NULL. */
    const Node *decay; /* the logarithm of how much the state keeps, for each head or each key feature */
    const Node *rates; /* with these, a step writes that share of what the state gets wrong, rather than the value */
    const Node *state; /* [batch, heads, key features, value features] */
} LinearAttention;

typedef struct {
    const Node *output;
    const Node *state, *states; /* after the last position, and after each, on axis 1 */
} LinearAttentionResult;

LinearAttentionResult ops_linear_attention(Graph *g, const LinearAttention *layer);
