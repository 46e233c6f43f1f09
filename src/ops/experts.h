/* A mixture of experts, in which each expert works only on the rows that chose it. */
#pragma once

#include "graph/graph.h"

/* Takes [rows, features], of which the data decides how many, to the same shape. */
typedef const Node *Expert(void *context, int64_t number, const Node *rows);

/* bool [rows, experts]: each row's `count` highest scores, the first of any that tie. */
const Node *ops_choose_experts(Graph *g, const Node *scores, int64_t count);

/* For each row of x, the sum of its chosen experts' results times their `weights`, float32 [rows, experts]. */
const Node *ops_mix_experts(Graph *g, const Node *x, const Node *chosen, const Node *weights, Expert *expert,
                            void *context);
