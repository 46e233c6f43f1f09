/* Gathering a step's inputs. They are kept in an array with a place for each of the model's inputs, in which those
 * not given have no data. */
#pragma once

#include "arrays/array.h"
#include "model.h"

sprat_tensor *inputs_create(Pool *pool, const sprat_model *model);

/* NAME.npy, or else input_N.pb or .npy, which go by the names that they hold or else by their numbers. */
bool inputs_from_folder(Pool *pool, const Runner *runner, const char *folder, sprat_tensor *inputs, sprat_error *err);

/* What --input-dir and --input name. */
bool inputs_from_flags(Pool *pool, const Arguments *arguments, const Runner *runner, sprat_tensor *inputs,
                       sprat_error *err);

/* Copies the inputs to the session. Only states may be missing. */
bool inputs_give(Pool *pool, const Runner *runner, const sprat_tensor *inputs, sprat_error *err);

/* Copies the states that may grow, and puts them back, so that steps can be timed at one size. */
bool states_note(Pool *pool, const Runner *runner, sprat_tensor **states, sprat_error *err);
bool states_restore(const Runner *runner, const sprat_tensor *states, sprat_error *err);

/* Gives the session what --input-dir and --input name. With `invent`, the rest are random and not zero. */
bool inputs_give_from_flags(Pool *pool, const Arguments *arguments, const Runner *runner, bool invent,
                            sprat_error *err);
