/* Named tensors in host memory, and their elements as numbers. */
#pragma once

#include "base/narrow.h"
#include "sprat/files.h"
#include "support/files.h"

typedef struct {
    const char *name; /* "" if its file gave none */
    sprat_tensor tensor;
    const char *unusable; /* why there is no tensor, or NULL */
} Array;
typedef LIST(Array) Arrays;

/* Both fail, naming the file, unless the array is usable. The second takes the only one, or else that of this name. */
const sprat_tensor *array_tensor(Job *job, const char *path, const Array *array);
const sprat_tensor *arrays_choose(Job *job, const char *path, Arrays arrays, const char *name);

/* -1 if a size is negative, or if the elements could not fit in memory. */
int64_t tensor_count(const sprat_tensor *tensor);

/* Gives `tensor` zeroed elements of its own. */
void tensor_allocate(Job *job, sprat_tensor *tensor);
sprat_tensor tensor_copy(Job *job, sprat_tensor tensor);

bool type_is_float(sprat_dtype dtype);
static inline bool type_is_half(sprat_dtype dtype) { return dtype == SPRAT_FLOAT16 || dtype == SPRAT_BFLOAT16; }
bool type_is_unsigned(sprat_dtype dtype);

double tensor_element(const sprat_tensor *tensor, int64_t index);

/* For a type that is no float. A uint64 keeps its bits. */
int64_t tensor_integer(const sprat_tensor *tensor, int64_t index);

const char *element_text(Job *job, const sprat_tensor *tensor, int64_t index);

/* "float32[1, 3]" */
const char *tensor_text(Job *job, const sprat_tensor *tensor);

/* "float32[batch, 3, ?]" */
const char *port_text(Job *job, const sprat_port *port);
