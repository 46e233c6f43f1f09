/* An ATTEND node is softmax(queries * keys) * values, with whatever elementwise work lies between the steps. Its result
 * is [groups, heads, queries, columns], and its kernel never stores a score.
 *
 * Three of its sources are formulas: ordinary float32 nodes, each over a HOLE that stands for a value which exists only
 * inside the kernel. kernel/kernel.h says what those values are. */
#pragma once

#include "graph/script.h"

/* Only the order of each source's elements matters, not its shape. */
enum {
    ATTEND_SHARE,   /* [groups, heads, queries, keys], from the weight; `counted` says how many keys there are */
    ATTEND_LOGIT,   /* the same, from the score */
    ATTEND_FACTOR,  /* [groups, heads, queries], from the total and the top; it multiplies the sums */
    ATTEND_QUERIES, /* [groups, heads, queries, depth] */
    ATTEND_KEYS,    /* [groups, keys, depth] */
    ATTEND_VALUES,  /* [groups, keys, columns] */
    ATTEND_SOURCES
};

typedef enum { HOLE_SCORE, HOLE_WEIGHT, HOLE_TOTAL, HOLE_TOP } HoleKind;

typedef struct {
    DType dtype;
    int64_t groups, heads, queries, keys, depth, columns;
} AttentionSizes;
AttentionSizes attention_sizes(const Node *attend);

/* Whether a target wants attention of these sizes as one kernel. */
typedef bool AttentionFilter(AttentionSizes sizes, const void *target);

/* A pass, as in rewrite.h. */
void find_attention(Graph *g, const Node **roots, int count, AttentionFilter *takes, const void *target);

/* What an ATTEND's kernel computes for its formulas, even if it is constant or stored for others, and what it reads. */
typedef struct {
    NodeList computed, read;
} Formulas;
Formulas attention_formulas(Graph *g, const Node *attend);
