/* A target turns a function into a plan for one kind of device. */
#pragma once

#include "artifact/plan.h"
#include "graph/function.h"

typedef struct {
    const char *name;      /* fully resolved: "cpu:x86-64-v3", "cuda:sm_90" */
    const char *dump_dir;  /* where to write the IR and the source, or NULL */
    const char *cache_dir; /* where compiled units are kept, or NULL */
    int compile_threads;   /* at least 1 */
    int64_t mapped_bytes;  /* CUDA: inputs up to this size are expected in host memory */
    bool tf32;             /* float32 contractions may round their operands to TF32 */
    bool no_winograd;      /* the CPU computes every convolution directly */
    int images;            /* OpenCL keeps tensors in images: 1, 0, or -1 to leave it to the target */
    bool shares_weights;   /* with other plans, so their packing must not depend on the sizes */
    bool keeps_source;     /* nothing is compiled: each module has its source as Module.portable */
    void (*progress)(void *context, const char *stage, int done, int total); /* may be NULL */
    void *progress_context;

    /* For a tuner; may be NULL. Asked once for each kernel that has a choice of tiles, which are ranked from 0, the
     * best by estimate. Returns the rank to use. Kernels that compute the same thing have the same `kernel`, and
     * `launch` is the first of the plan's launches that will do this one's work. */
    int (*choose)(void *context, const char *kernel, int launch, int candidates);
    void *choose_context;
} TargetOptions;

/* Runs every stage from the graph to machine code. The plan lives in the graph's job, and may point into the
 * function's constants. */
const Plan *target_compile(const Function *function, const TargetOptions *options);

/* Compiles source that a user wrote for the target. The source and the result live in `job`. */
Module target_compile_source(Job *job, const TargetOptions *options, const char *source);
