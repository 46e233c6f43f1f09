/* In a fitted graph every tensor has its largest shape, and its Live says which elements matter at run time. The rest
 * are dead: a kernel may skip them or fill them with anything, so a Live that says too little only costs time.
 *
 * `Node.counted` has the same form, but is binding. It says which elements of the first source a REDUCE combines, a
 * MATMUL multiplies or a SORT or a SUPPRESS orders, and which of its updates a SCATTER makes. */
#pragma once

#include "graph/graph.h"

/* Element i of a flattened tensor is dead if i / stride % extent is not below `size`, a scalar VARIABLE. Since this
 * speaks of the flattened tensor, it holds through any reshape. */
typedef struct {
    int64_t stride, extent;
    const Node *size;
} Digit;

/* Interned. The digits are outermost first, and each one's stride is a multiple of the next one's whole span. */
struct Live {
    int id, count;
    Digit digits[MAX_RANK];
};

static inline int live_id(const Live *live) { return live ? live->id : 0; }

/* Adds a digit, unless it clashes with one that is there. */
const Live *live_with(Graph *g, const Live *live, Digit digit);

/* The digits within [stride, stride * extent), with their strides multiplied by to / stride. */
const Live *live_moved(Graph *g, const Live *into, const Live *from, int64_t stride, int64_t extent, int64_t to);

/* What a source's Live says of a view of it. */
const Live *live_through(Graph *g, const Live *live, Shape shape, const View *view);

/* What a dense view's Live says of its source. */
const Live *live_before(Graph *g, const Live *live, const Node *view);

/* Views keep none of their own, so this works theirs out. */
const Live *live_of(Graph *g, const Node *node);

/* What follows for a node from its sources. */
const Live *live_from_sources(Graph *g, const Node *node);

/* The same values, where only these elements are wanted. */
const Node *node_with_live(Graph *g, const Node *node, const Live *live);
