/* A model whose sizes and control flow vary, with a plan made by hand for any target:
 *
 *     y = x + the count of steps          x has 1..STEERED_SIZE elements, but never 13
 *     while y[0] < 100: y *= 2            it is an error for y[0] not to be positive
 *     y += the cache's length
 *     cache = cache + 1, then a column of 0 and 100
 *
 * The cache has 2 rows of 0..STEERED_PAST. */
#pragma once

#include "support/sample.h"

enum { STEERED_SIZE = 200000, STEERED_PAST = 6 };

/* With `fake`, the code is for the fake drivers. */
Artifact steered_artifact(Job *job, const char *target, bool in_place, bool fake);

/* Tries the sizes, the errors and the state, from the first state. */
void steered_exercise(sprat_session *session, bool in_place);

/* One step on `count` elements that are all `value`, which checks the result if there is one. */
sprat_status steered_step(sprat_session *session, int64_t count, float value, int step, int past, sprat_error *err);
