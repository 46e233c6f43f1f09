/* Gives buffers their places in one allocation, so that two overlap only if they are never live together. */
#pragma once

#include "base/job.h"

typedef struct {
    int64_t size;
    int first, last; /* the launches that first and last touch it */
    int64_t offset;  /* the result */
} Lifetime;

/* `buffers` is ordered by `first`. Returns the allocation's size. */
int64_t plan_memory(Job *job, Lifetime *buffers, int count, int64_t alignment);
