/* Whether a plan takes a set of inputs, and the sizes that follow if it does. */
#pragma once

#include "artifact/artifact.h"
#include "sprat/runtime.h"

/* The true shape of each port, or the largest of one that is sized at run time; and the value of each formula. */
typedef struct {
    Shape *inputs, *outputs;
    int64_t *values;
} Sizes;

/* Lays them out in sizes_bytes() of memory, which then starts at `inputs`. */
size_t sizes_bytes(const Executable *executable);
Sizes sizes_in(void *memory, const Executable *executable);

typedef enum {
    FIT_TAKEN,
    FIT_OTHER_SHAPE, /* than the plan's one */
    FIT_OTHER_VALUE, /* than a pinned one */
    FIT_OUT_OF_RANGE,
    FIT_UNEQUAL,    /* axes that the plan has as one */
    FIT_FAILS_CHECK /* the shapes are in range, but break what the plan assumed of them */
} Fit;

/* In `given`, an input with no type was not given, and `data` is NULL unless it is on the host. */
Fit plan_fit(const Executable *executable, const sprat_tensor *given, int64_t step, Sizes sizes, sprat_error *why);

/* The size that a given input has on an axis of this formula, or else `fallback`. */
int64_t shared_size(const Executable *executable, const sprat_tensor *given, uint32_t formula, int64_t fallback);

/* The shape of an input that was not given: its least, but for axes that it shares with one that was. */
Shape starting_shape(const Executable *executable, const sprat_tensor *given, int input);
