/* The oracle: runs a graph as written, in plain C. Each node computes in double and rounds once to its own type. */
#pragma once

#include "graph/graph.h"

/* One step's inputs. */
typedef struct {
    const void *const *data; /* of each input; one that no root needs may be NULL */
    const Shape *shapes;     /* of each input, if any varies; else NULL */
    int64_t step;
    int64_t *outgrown; /* or NULL; gets the size and its room, if the evaluation fails for want of room */
} Inputs;

/* Fills results[i] with the elements of roots[i] and, unless `shapes` is NULL, shapes[i] with its true shape.
 * Working memory comes from `job`, and the graph is only read, so threads with their own jobs may share it. */
void graph_evaluate_step(Job *job, const Graph *g, const Node *const *roots, int count, Inputs inputs,
                         void *const *results, Shape *shapes);

static inline void graph_evaluate(Job *job, const Graph *g, const Node *const *roots, int count,
                                  const void *const *inputs, void *const *results) {
    graph_evaluate_step(job, g, roots, count, (Inputs){.data = inputs}, results, NULL);
}

/* The elements of a constant node, kept for the graph's life. They may be unaligned: read them with scalar_load. */
const void *node_values(Graph *g, const Node *node);

/* Notes that so many bytes of the graph's files were copied, and now and then gives their pages back. */
void graph_release_files(Graph *g, size_t folded);

/* float32 weights as halves, if each is one exactly, as in a model that was trained or published in halves. */
const Node *narrowed_without_loss(Graph *g, const Node *weights);
