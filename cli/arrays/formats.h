/* Tensor files: NumPy's .npy and .npz, and ONNX's .pb. What is read is dense, row-major and owned by the pool.
 * A reader allocates no more than the file can fill. A writer leaves its errors on the stream. */
#pragma once

#include "arrays/array.h"
#include "arrays/outline.h"

bool npy_parse(Pool *pool, Span file, Array *array, sprat_error *err);
bool npz_parse(Pool *pool, Span file, Arrays *arrays, sprat_error *err);
bool pb_parse(Pool *pool, Span file, Array *array, sprat_error *err);

/* Any of the three; the contents tell which. Appends to `arrays`. */
bool arrays_parse(Pool *pool, Span file, Arrays *arrays, sprat_error *err);

/* Appends the tensors of an ONNX sequence or optional, named as their ports are. */
bool container_parse(Pool *pool, Span file, const Declared *declared, Arrays *arrays, sprat_error *err);
const char *element_name(Pool *pool, const Declared *declared, int index);

/* `declared`, unless NULL, says what the file holds and names it. */
bool arrays_read(Pool *pool, const char *path, const Declared *declared, Arrays *arrays, sprat_error *err);

/* FOLDER/KIND_N.pb or .npy, for N from 0 until one is missing. */
bool arrays_read_numbered(Pool *pool, const char *folder, const char *kind, Declarations declarations, Arrays *arrays,
                          sprat_error *err);

/* The types that NumPy lacks are widened to float32, int8 or uint8. */
void npy_write(FILE *stream, const Array *array);
void pb_write(FILE *stream, const Array *array);
void container_write(FILE *stream, const Declared *declared, Arrays elements);
