/* Seeded random graphs, for comparing a target with the evaluator. */
#pragma once

#include "graph/function.h"

/* Adds one graph's inputs and outputs to `function`. A graph of fewer steps is the start of one of more. Float graphs
 * use only continuous operations on what they compute, so that a rounding difference stays small. */
void random_graph(Function *function, uint64_t seed, int steps);

/* The same with ranges, sizes that the data decides, branches and loops. Its first input has all the sizes that vary.
 */
void random_varying_graph(Function *function, uint64_t seed, int steps);

/* Elements of a modest size, from `seed`. */
void *random_values(Job *job, DType t, int64_t count, uint64_t seed);
