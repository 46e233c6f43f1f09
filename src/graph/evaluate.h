/* The oracle: runs a graph as written, in plain C. Each node computes in double and rounds once to its own type. */
#pragma once

#include "graph/graph.h"

/* Fills results[i] with the elements of roots[i]. inputs[k] holds input k; one that no root needs may be NULL.
 * Working memory comes from `job`, and the graph is only read, so threads with their own jobs may share it. */
void graph_evaluate(Job *job, const Graph *g, const Node *const *roots, int count, const void *const *inputs,
                    void *const *results);

/* The elements of a constant node, kept for the graph's life. They may be unaligned: read them with scalar_load. */
const void *node_values(Graph *g, const Node *node);
