/* Reverse-mode gradients. They are more nodes of the same graph, so they fuse with it and have gradients themselves.
 *
 * A node's *cotangent* has its type and shape, and says how the result changes with each of its elements. */
#pragma once

#include "graph/graph.h"

/* The cotangents of variables (graph/mark.h), given that of `result`. One that it does not depend on gets zeros. */
void gradient_of(Graph *g, const Node *result, const Node *cotangent, NodeList variables, const Node **gradients);
