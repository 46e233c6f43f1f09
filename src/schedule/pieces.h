/* A long sum with few results, done as a batch of shorter sums that are then added. Targets use it to keep their cores
 * busy, and the operands in a cache. */
#pragma once

#include "graph/graph.h"

/* Cuts the outermost axis that is reduced into at most `most` pieces. With fewer than `least` it gives `reduce`. */
const Node *reduce_in_pieces(Graph *g, const Node *reduce, int64_t least, int64_t most);

/* The same where the last axis is reduced too, but is short, as a group of channels is. The pieces keep it. */
const Node *reduce_columns_in_pieces(Graph *g, const Node *reduce, int64_t least, int64_t most);

/* The same along the depth of a matmul that has no weights, such as their gradient, if that costs little memory. */
const Node *matmul_in_pieces(Graph *g, const Node *matmul, int64_t most);

/* [groups * pieces, rows, columns]. The number of pieces divides the depth. */
const Node *matmul_pieces(Graph *g, const Node *matmul, int64_t pieces);

/* The matmul's value, from those or from an equal node. */
const Node *sum_of_pieces(Graph *g, const Node *matmul, const Node *pieces);
