/* Products of matrices and of more general tensors. */
#pragma once

#include "graph/graph.h"

/* NumPy's matmul, in which either side may be a vector. */
const Node *ops_matmul(Graph *g, const Node *a, const Node *b);

/* [rows, choices, N]: each row of x [rows, K] by those of the matrices [groups, K, N] that `chosen` names for it. */
const Node *ops_matmul_by_group(Graph *g, const Node *x, const Node *matrices, const Node *chosen);

/* alpha * x, in which only the result is rounded to x's type. */
const Node *ops_scale(Graph *g, const Node *x, double alpha);

const Node *ops_einsum(Graph *g, const char *equation, const Node *const *operands, int count);

/* Of each matrix in [..., n, n]. */
const Node *ops_determinant(Graph *g, const Node *x);
