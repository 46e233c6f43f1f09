/* Choosing elements by their values. How many are chosen is known only at run time, so a result has room for the most
 * that there can be, and is followed by zeros. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const Node *positions; /* int32 [room] */
    const Node *count;     /* int32 scalar */
} Selection;

/* Where a bool vector is true, in order. The caller knows that at most `room` are. */
Selection ops_select_true(Graph *g, const Node *mask, int64_t room);

/* int32 [rank, n]: the coordinates of n positions in a flattened tensor of this shape. */
const Node *ops_coordinates(Graph *g, const Node *positions, Shape shape);

/* All int32. */
typedef struct {
    Selection first;     /* where each distinct slice first appears */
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
    const Node *present;      /* bool, like the scores: only these count */
} Suppression;

/* Non-maximum suppression of boxes [batch, n, 4] by scores [batch, classes, n]. Gives positions in the flattened
 * scores, by batch, class and then falling score. */
Selection ops_suppress_boxes(Graph *g, const Node *boxes, const Node *scores, Suppression options);
