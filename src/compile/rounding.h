/* A product with packed weights may round its rows to bytes, which the evaluator does not. A deep model can amplify
 * that past any fixed tolerance, so verifying asks how far the evaluator's own outputs move when it rounds too. */
#pragma once

#include "graph/graph.h"

/* By node id, whether it is such a product's left operand; or NULL if none is. */
bool *rounded_operands(Job *job, const Graph *g);

/* For Graph.amend, with that as the context. */
void round_operand(void *context, const Node *node, void *values);
