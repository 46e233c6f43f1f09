/* Scatters that write whole stretches, as updates, which run in place on a state. Each returns NULL if it cannot see
 * that the places are such. A stretch that turns out not to lie inside x fails the step. */
#pragma once

#include "graph/graph.h"

/* As ops_write_at. Many entries make a scatter, which drops what lies outside. */
const Node *ops_overwrite_at(Graph *g, const Node *x, const Node *update, const Node *starts, int axis, bool wraps);

/* As ops_scatter_nd with SELECT, where the coordinates run through a box in order. */
const Node *ops_overwrite_box(Graph *g, const Node *x, const Node *indices, const Node *updates);
