/* Checks what every pass must leave true of a graph, so that a faulty one gives an error and not a wrong answer. */
#pragma once

#include "graph/graph.h"

/* `pass` names what made the graph. A fitted one has fixed shapes; any other has no live counts or variables. */
void graph_verify(Graph *g, const Node *const *roots, int count, bool is_fitted, const char *pass);

/* The same after a pass that replaced each root with an equal one. */
void graph_verify_rewrite(Graph *g, const Node *const *before, const Node *const *after, int count, const char *pass);
