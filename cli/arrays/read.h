/* Tensors from files. The job owns what is read. */
#pragma once

#include "arrays/array.h"

/* As sprat_read_tensors, and .npz too. Messages start with `path`. */
Arrays arrays_parse(Job *job, const char *path, Span file, int container);

/* `declared`, unless NULL, says what the file holds and names it. */
Arrays arrays_read(Job *job, const char *path, const sprat_declared *declared);

/* FOLDER/KIND_N.pb or .npy, for N from 0 until one is missing. `declared` is a list that ends in NULL, or NULL. */
Arrays arrays_read_numbered(Job *job, const char *folder, const char *kind, const sprat_declared *const *declared);

/* The port that is one tensor of an input or output. */
const char *element_name(Job *job, const sprat_declared *declared, int index);
