/* Worker threads for launches that last a few microseconds. One thread at a time, the caller, drives a pool. */
#pragma once

#include "device/device.h"

typedef struct Pool Pool;

typedef struct {
    CpuKernel *kernel;
    void *const *arguments;
    int32_t task_count;
    char *workspaces; /* one for each thread, `workspace_stride` apart; the caller's is first */
    size_t workspace_stride;
} Work;

/* `threads` counts the caller. Workers take the CPUs in `pinned_cpus` in turn, if there are any. */
sprat_status pool_create(int threads, const cpu_set_t *pinned_cpus, int64_t spin_us, Pool **result, sprat_error *err);
void pool_destroy(Pool *pool);

/* Between these two, workers spin. After, they spin for spin_us more, then sleep. */
void pool_begin(Pool *pool);
void pool_end(Pool *pool);

/* Returns when every task is done. It never waits for a worker that has not started on one. */
void pool_run(Pool *pool, const Work *work);
