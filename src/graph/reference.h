/* What each primitive means, as the plainest loops that say it. */
#pragma once

#include "graph/graph.h"

/* Computes a node that is not a leaf from its sources' elements. */
void reference_compute(Job *job, const Node *node, const void *const *sources, void *result);
