/* A user's own kernel, as a node. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const char *device; /* a back end's prefix, such as "cuda" */
    const char *source, *entry;
    uint32_t grid[3], block[3], local_bytes;
} CustomVersion;

/* There is at least one. */
typedef LIST(CustomVersion) CustomKernel;

/* The kernel must outlive the graph. The node is never constant, since the evaluator cannot run it. */
const Node *node_custom(Graph *g, const CustomKernel *kernel, const Node *const *operands, int count, DType t,
                        Shape shape);
