/* Named tensors in host memory, and their elements as numbers. */
#pragma once

#include "sprat/files.h"
#include "support/pool.h"

typedef struct {
    const char *name; /* "" if its file gave none */
    sprat_tensor tensor;
    const char *unusable; /* why there is no tensor, or NULL */
} Array;

typedef struct {
    Array *items;
    int count;
} Arrays;

void arrays_push(Pool *pool, Arrays *arrays, Array array);

bool array_is_usable(const Array *array, sprat_error *err);

/* The only array, or else the one of this name, if it is usable; or else NULL. */
const Array *arrays_choose(const Arrays *arrays, const char *name, sprat_error *err);

/* -1 if a size is negative, or if the elements could not fit in memory. */
int64_t tensor_count(const sprat_tensor *tensor);

/* Gives `tensor` zeroed elements of its own. */
void tensor_allocate(Pool *pool, sprat_tensor *tensor);

bool type_is_float(sprat_dtype dtype);
bool type_is_unsigned(sprat_dtype dtype);

/* The bits that one element takes in an ONNX file. */
int type_bits(sprat_dtype dtype);

double tensor_element(const sprat_tensor *tensor, int64_t index);

/* For a type that is no float. A uint64 keeps its bits. */
int64_t tensor_integer(const sprat_tensor *tensor, int64_t index);

const char *element_text(Pool *pool, const sprat_tensor *tensor, int64_t index);

/* "float32[1, 3]" */
const char *tensor_text(Pool *pool, const sprat_tensor *tensor);

/* "float32[batch, 3, ?]" */
const char *port_text(Pool *pool, const sprat_port *port);
