/* A routine is one kernel as a C function. It does a range of items, whose results depend on nothing but the item, so
 * any split among threads gives the same bits. */
#pragma once

#include "backend/cpu/cpu.h"

#include "kernel/live.h"
#include <inttypes.h>

/* How a routine's items move along one of the kernel's axes. They come in strides of equal length; each stride does
 * all the work at positions [first, end), and both grow from stride to stride. */
typedef struct {
    Axis axis;
    int64_t line; /* positions in a row of the image, or 1 */
    Axis stride;  /* of extent 0 if the items keep no such order */
    const Expr *first, *end;
} Sweep;

/* The body sees `first`, `end` and `workspace`. */
typedef struct CpuRoutine {
    Emitter emitter;
    Program *program;
    const Kernel *kernel;
    const CpuTarget *target;
    const Expr *lane; /* in [0, lanes); what depends on it is a vector */
    int active;       /* lanes that are inside the tensor */
    int tile_vectors; /* in a row of the sums that were declared last */
    bool in_halves;   /* its tiles multiply and add in float16 */

    int64_t items, item_cost; /* the cost is in vector operations */
    int64_t workspace_bytes;
    Sweep sweep;
    bool fetches; /* asks p0_is_near and so on, which say whether a parameter is one of `windows` */
    const Tensor *windows[2];
    struct CpuRoutine *preparation; /* is launched first, or NULL */
    const char *summary;            /* only for a routine that prepares for the kernel's own */
} CpuRoutine;

#define FORMAT(...) job_format(r->program->job, __VA_ARGS__)

CpuRoutine *routine_begin(Program *p, const Kernel *k);

/* Opens the loop over this call's share of `count` items, and returns the item's number. */
const Expr *open_items(CpuRoutine *r, int64_t count, int64_t cost);

/* The same for a count that may be known only at run time. */
const Expr *open_live_items(CpuRoutine *r, const Expr *count, int64_t cost);

/* A loop that the compiler must keep, over such a count. */
const Expr *emit_live_loop(CpuRoutine *r, const char *name, const Expr *count);

/* emit_loop, for a loop that the compiler must keep, and for one that it must unroll. */
const Expr *emit_rolled(CpuRoutine *r, const char *name, int64_t extent);
const Expr *emit_unrolled(CpuRoutine *r, const char *name, int64_t extent);

/* Declares `name` as a pointer to `count` elements of the thread's workspace. */
void emit_workspace(CpuRoutine *r, const char *type, int64_t element_bytes, const char *name, int64_t count);

/* A sweep with one stride for each position. */
Sweep sweep_of_axis(Exprs *x, Axis axis);

/* Ends the body, and writes it as a function that takes its parameters, `first`, `end` and `workspace`. */
void routine_write(CpuRoutine *r, Text *source, const char *name);

/* Adds the routine to the program as a launch of its own. */
void routine_launch(CpuRoutine *r);

/* ---- Templates ---- */

CpuRoutine *cpu_map(Program *p, const Kernel *k);
CpuRoutine *cpu_line(Program *p, const Kernel *k);
CpuRoutine *cpu_dense(Program *p, const Kernel *k);

/* These return NULL for a contraction that another template does better. */
CpuRoutine *cpu_packed(Program *p, const Kernel *k);
CpuRoutine *cpu_depthwise(Program *p, const Kernel *k);
CpuRoutine *cpu_amx(Program *p, const Kernel *k);
CpuRoutine *cpu_winograd(Program *p, const Kernel *k);
CpuRoutine *cpu_sparse(Program *p, Kernel *k);

/* Sees each kernel in turn, so that cpu_sparse knows which tensors have many zeros. */
void note_zeros(Program *p, const Kernel *k);
