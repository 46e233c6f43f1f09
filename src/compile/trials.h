/* Shapes at which to try a plan. */
#pragma once

#include "runtime/model.h"

/* The plan's description, with inputs of sizes that it takes: small ones, which differ with the seed, or else large
 * ones. `samples` may be NULL, or has the shapes that some inputs must have; the others have no type. The result is
 * NULL if no sizes were found. */
const sprat_plan *trial_shapes(Job *job, const ModelPlan *plan, const sprat_tensor *samples, bool large, uint64_t seed);
