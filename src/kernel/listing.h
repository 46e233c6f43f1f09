/* Kernels as text, which docs/kernel-text.md specifies. */
#pragma once

#include "graph/function.h"
#include "kernel/kernel.h"

typedef struct Listing {
    const char *text;
    const void *data; /* the constants that are too large to spell out */
    size_t size;
} Listing;

/* `target` is the one that the kernels were lowered for. */
Listing listing_print(const Schedule *schedule, KernelList kernels, const char *target);

/* Makes a schedule that has only tensors, and its kernels. They point into the listing's data. Contractions suit only
 * the target that they were lowered for, so they are refused unless `target` is that or NULL. */
KernelList listing_read(Schedule *schedule, const Listing *listing, const char *target);

/* A function that compiles to a listing's kernels. Its ports are vectors, named by their numbers. */
Function *listing_function(Job *job, const Listing *listing);

extern const char *const tensor_kind_names[TENSOR_OUTPUT + 1];
