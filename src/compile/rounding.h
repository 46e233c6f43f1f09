/* A product with packed weights may round its rows to bytes, which the evaluator does not. A deep model can amplify
 * that past any fixed tolerance, so verifying asks how far the evaluator's own outputs move when it rounds too. */
#pragma once

#include "graph/graph.h"

/* By node id, whether it is such a product's left operand; or NULL if none is. */
bool *rounded_operands(Job *job, const Graph *g);

typedef struct {
    const bool *operands;
    int trial; /* each has steps of a slightly different size, and so rounds otherwise */
} Rounding;

/* An amendment for the evaluator (graph.h), whose context is a Rounding. */
void round_operand(void *context, const Node *node, void *values);
