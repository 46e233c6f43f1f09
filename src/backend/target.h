/* A target turns a function into a plan for one kind of device. */
#pragma once

#include "artifact/plan.h"
#include "graph/function.h"

/* The names of a kernel's candidates, the best by estimate first. Kernels that compute the same thing have the same
 * `kernel`. */
typedef struct {
    const char *kernel;
    const char *const *names;
    int count;
} Ranking;

/* A choice that a back end has to make. A kernel may have a choice of templates, and then that template's of tiles. */
typedef struct {
    Ranking today, released; /* the second as version 0.1 saw it, whose tuning files hold ranks */
    int launch; /* with `launches_alone`, the first of the plan's launches that will do the kernel's work */
} Question;

typedef struct {
    const char *name;      /* fully resolved: "cpu:x86-64-v3", "cuda:sm_90" */
    const char *dump_dir;  /* where to write the IR and the source, or NULL */
    const char *cache_dir; /* where compiled units are kept, or NULL */
    int compile_threads;   /* at least 1 */
    int64_t mapped_bytes;  /* CUDA: inputs up to this size are expected in host memory */
    bool tf32;             /* float32 contractions may round their operands to TF32 */
    bool bf16;             /* or, on the CPU, to bfloat16 */
    bool fp16;             /* Arm may add up short runs of float16 products in float16 */
    bool no_winograd;      /* the CPU computes every convolution directly */
    int images;            /* tensors are kept in images: 1, 0, or -1 to leave it to the target */
    bool shares_weights;   /* with other plans, so their packing must not depend on the sizes */
    bool is_nested;        /* those plans are for narrower and wider ranges of one function */
    bool keeps_source;     /* nothing is compiled: each module has its source as Module.portable */
    void (*progress)(void *context, const char *stage, int done, int total); /* may be NULL */
    void *progress_context;

    /* For a tuner; may be NULL. Returns the rank to use. */
    int (*choose)(void *context, const Question *question);
    void *choose_context;
    bool launches_alone; /* kernels share no launch only to save one, so that each can be timed */
} TargetOptions;

/* Runs every stage from the graph to machine code. The plan lives in the graph's job, and may point into the
 * function's constants. */
const Plan *target_compile(const Function *function, const TargetOptions *options);

/* Compiles source that a user wrote for the target. The result lives in `job`. */
Module target_compile_source(Job *job, const TargetOptions *options, const char *source, const char *entry);
