/* Decision trees. Every row walks every tree at once, one level at a time. */
#pragma once

#include "graph/graph.h"

/* How a row's feature compares with a node's threshold. A node with a set has only the first, second and last. */
enum { WHEN_BELOW = 1, WHEN_EQUAL = 2, WHEN_ABOVE = 4, WHEN_MISSING = 8 };

typedef struct {
    int feature;
    int next[2]; /* if the test fails, and if it holds; both are a leaf's own position */
    int holds;   /* the outcomes for which it does */
    double threshold;
    const double *set; /* if not NULL, a member counts as equal, and any other number as below */
    int set_size;
} TreeNode;

/* What a leaf gives to one target. */
typedef struct {
    int node, target;
    double weight;
} TreeVote;

typedef struct {
    LIST(TreeNode) nodes;
    LIST(int) roots;
    LIST(TreeVote) votes;
    int64_t targets;
    Op combine; /* ADD, MIN or MAX. A target without votes gets 0. */
} Forest;

/* [rows, targets] from float features [rows, features]. Nodes and votes must name positions that exist. */
const Node *ops_forest(Graph *g, const Node *x, const Forest *forest);
