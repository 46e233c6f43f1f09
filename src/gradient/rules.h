/* What the rules share. A rule is given a node `y` and its cotangent `dy`, and returns the share of that which goes to
 * one source, or NULL for none. */
#pragma once

#include "gradient/gradient.h"
#include "graph/mark.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"

typedef const Node *Rule(Graph *g, const Node *y, const Node *dy, int source);
Rule pull_elementwise, pull_view, pull_arrange, pull_pad, pull_concat, pull_update, pull_gather, pull_scatter,
    pull_reduce, pull_scan, pull_matmul, pull_conv, pull_mark;

/* A node and a cotangent for it. */
typedef struct {
    const Node *node, *cotangent;
} Share;
typedef LIST(Share) Shares;

/* The cotangents of `ends`, or NULL for those that get none. Nothing goes on past an end. */
const Node **pull_to(Graph *g, Shares seeds, NodeList ends);

/* These rules serve all of a node's sources at once. A branch and a loop have a cotangent, or NULL, for each result. */
typedef struct Sweep Sweep;
Shares pull_attention(Graph *g, const Sweep *sweep, const Node *y, const Node *dy);
Shares pull_branch(Graph *g, const Sweep *sweep, const Node *branch, const Node *const *cotangents);
Shares pull_loop(Graph *g, const Sweep *sweep, const Node *loop, const Node *const *cotangents);

/* Whether a node's cotangent matters; and whether it is worked out whichever way the branches go. */
bool sweep_wants(const Sweep *sweep, const Node *node);
bool sweep_always_needs(const Sweep *sweep, const Node *node);

/* The sum of several cotangents of one node. */
const Node *sum_of_shares(Graph *g, NodeList shares);

static inline const Node *zeros_like(Graph *g, const Node *x) { return node_full(g, x->dtype, x->shape, (Scalar){0}); }
static inline const Node *or_zeros(Graph *g, const Node *cotangent, const Node *x) {
    return cotangent ? cotangent : zeros_like(g, x);
}
static inline const Node *negate(Graph *g, const Node *x) { return node_unary(g, OP_NEG, x); }
static inline const Node *one_minus(Graph *g, const Node *x) { return sub(g, like(g, x, 1), x); }
static inline const Node *unless(Graph *g, const Node *condition, const Node *x) {
    return node_select(g, condition, like(g, x, 0), x);
}

static inline const Node *is_zero(Graph *g, const Node *x) { return equal(g, x, like(g, x, 0)); }
