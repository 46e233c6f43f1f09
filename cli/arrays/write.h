/* Tensors to NumPy's .npy and ONNX's .pb files. A writer leaves its errors on the stream. */
#pragma once

#include "arrays/array.h"

/* The types that NumPy lacks are widened to float32, int8 or uint8. */
void npy_write(FILE *stream, const Array *array);
void pb_write(FILE *stream, const Array *array);

/* An ONNX sequence or optional. */
void container_write(FILE *stream, const char *name, int container, Arrays elements);
