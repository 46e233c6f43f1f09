/* Reading and writing at positions that a tensor gives.
 *
 * Indices are of any integer type, and negative ones count from the end. One that is still out of range is an error
 * if it is a constant; at run time it is clamped when reading, and dropped when writing. */
#pragma once

#include "ops/arithmetic.h"
#include "ops/shaping.h"

/* NumPy's take: the axis is replaced by the axes of `indices`. */
const Node *ops_take(Graph *g, const Node *x, const Node *indices, int axis);

/* As node_gather and node_scatter, but `indices` may be smaller than x on the other axes. */
const Node *ops_gather_elements(Graph *g, const Node *x, const Node *indices, int axis);
const Node *ops_scatter_elements(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates,
                                 int axis);

/* The last axis of `indices` holds coordinates on x's first axes, after any batch axes that the two share. */
const Node *ops_gather_nd(Graph *g, const Node *x, const Node *indices, int batch_rank);
const Node *ops_scatter_nd(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates);

/* node_gather, with int32 `indices` broadcast to x on the other axes. */
const Node *ops_gather_broadcast(Graph *g, const Node *x, const Node *indices, int axis);

/* Overwrites a stretch of one axis, from starts[b] on for each entry b of axis 0. */
const Node *ops_write_at(Graph *g, const Node *x, const Node *update, const Node *starts, int axis, bool wraps);

/* bool, with a new axis of size `depth`. An index out of range sets nothing. */
const Node *ops_one_hot(Graph *g, const Node *indices, Size depth, int axis);

/* Reverses the first lengths[b] steps of each batch entry b. */
const Node *ops_reverse_sequence(Graph *g, const Node *x, const Node *lengths, int time_axis, int batch_axis);
