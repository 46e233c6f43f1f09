/* Inputs to try a model on, and how far apart two answers are. */
#pragma once

#include "graph/function.h"
#include "runtime/options.h"

/* One for each of the plan's inputs. Those that are pinned keep their values. */
sprat_tensor *random_inputs(Job *job, const sprat_plan *plan, int count, uint64_t seed);

/* In [-1, 1). */
double random_fraction(uint64_t seed, int64_t index);

/* |got - want| / |want| in the 2-norm, except that a tensor of next to nothing is not held to its own size. Infinite if
 * the shapes differ, or the places of infinities and NaN. */
double tensor_distance(const sprat_tensor *got, const sprat_tensor *want);

bool tensor_has_nan(const sprat_tensor *tensor);

/* The distance that rounding can explain, by the coarsest numbers that the function computes with. */
double usual_tolerance(const Function *function, const sprat_options *options);
