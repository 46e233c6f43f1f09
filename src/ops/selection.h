/* Choosing elements by their values. How many are chosen is a size that the data decides. */
#pragma once

#include "graph/graph.h"

/* The int32 positions at which a bool vector is true, in order. */
const Node *ops_select_true(Graph *g, const Node *mask);

/* int32 [rank, n]: the coordinates of n positions in a flattened tensor of this shape. */
const Node *ops_coordinates(Graph *g, const Node *positions, Shape shape);

/* All int32. */
typedef struct {
    const Node *first;   /* where each distinct slice first appears */
    const Node *inverse; /* for each slice, which of those it equals */
    const Node *counts;  /* how often each appears */
} Unique;

/* The distinct slices along an axis, ascending if `sorted`, and otherwise in order of appearance. */
Unique ops_unique(Graph *g, const Node *x, int axis, bool sorted);

/* The nodes may be NULL. */
typedef struct {
    bool centred;             /* a box is its centre and size, rather than two opposite corners */
    const Node *limit;        /* int64: the most boxes kept for each class; 0 if NULL */
    const Node *overlap;      /* float32: the intersection over union above which a box goes; 0 if NULL */
    const Node *lowest_score; /* float32: only higher ones count */
    const Node *kinds;        /* integers [batch, n, 1]: only boxes of one kind suppress each other */
} Suppression;

/* Non-maximum suppression of boxes [batch, n, 4] by scores [batch, classes, n]. Gives positions in the flattened
 * scores, by batch, class and then falling score. */
const Node *ops_suppress_boxes(Graph *g, const Node *boxes, const Node *scores, Suppression options);
