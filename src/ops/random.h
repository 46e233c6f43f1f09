/* Random numbers that are a function of a draw and an element's position, and so are alike on every device. */
#pragma once

#include "graph/graph.h"

/* Draws that differ in either field are independent. */
typedef struct {
    uint64_t seed;
    const Node *counter; /* an int64 scalar, which may be known only at run time */
} Draw;

/* float32, from 0 up to but not including 1. */
const Node *ops_random_uniform(Graph *g, Shape shape, Draw draw);

/* float32, with mean 0 and deviation 1. */
const Node *ops_random_normal(Graph *g, Shape shape, Draw draw);

/* int32 [batch, samples]: classes drawn by the softmax of `logits`, which is [batch, classes]. */
const Node *ops_random_choice(Graph *g, const Node *logits, int64_t samples, Draw draw);
