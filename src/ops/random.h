/* Random numbers that are a function of a seed and an element's position, and so are alike on every device. */
#pragma once

#include "graph/graph.h"

/* float32, from 0 up to but not including 1. */
const Node *ops_random_uniform(Graph *g, Shape shape, uint64_t seed);

/* float32, with mean 0 and deviation 1. */
const Node *ops_random_normal(Graph *g, Shape shape, uint64_t seed);

/* int32 [batch, samples]: classes drawn by the softmax of `logits`, which is [batch, classes]. */
const Node *ops_random_choice(Graph *g, const Node *logits, int64_t samples, uint64_t seed);
