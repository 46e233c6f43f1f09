/* Gathering a step's inputs. They are kept in an array with a place for each of the model's inputs, in which those
 * not given have no data. */
#pragma once

#include "arrays/array.h"
#include "model.h"

/* NAME.npy, or else input_N.pb or .npy, which go by the names that they hold or else by their numbers. */
sprat_tensor *inputs_from_folder(Job *job, const Runner *runner, const char *folder);

/* What --input-dir and --input name. */
sprat_tensor *inputs_from_flags(Job *job, const Arguments *arguments, const Runner *runner);

/* The same, and the rest random and not zero. */
sprat_tensor *inputs_invent(Job *job, const Arguments *arguments, const Runner *runner);

/* Copies the inputs to the session. Only states may be missing. */
void inputs_give(Job *job, const Runner *runner, const sprat_tensor *inputs);

/* Copies the states that may grow, and puts them back, so that steps can be timed at one size. */
sprat_tensor *states_note(Job *job, const Runner *runner);
void states_restore(Job *job, const Runner *runner, const sprat_tensor *states);
