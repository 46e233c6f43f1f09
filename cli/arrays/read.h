/* Tensors from files. The pool owns what is read. */
#pragma once

#include "arrays/array.h"

/* As sprat_read_tensors, and .npz too. Appends to `arrays`. */
bool arrays_parse(Pool *pool, Span file, int container, Arrays *arrays, sprat_error *err);

/* Appends a file's arrays. `declared`, unless NULL, says what the file holds and names it. */
bool arrays_read(Pool *pool, const char *path, const sprat_declared *declared, Arrays *arrays, sprat_error *err);

/* FOLDER/KIND_N.pb or .npy, for N from 0 until one is missing. `declared` is a list that ends in NULL, or NULL. */
bool arrays_read_numbered(Pool *pool, const char *folder, const char *kind, const sprat_declared *const *declared,
                          Arrays *arrays, sprat_error *err);

/* The port that is one tensor of an input or output. */
const char *element_name(Pool *pool, const sprat_declared *declared, int index);
