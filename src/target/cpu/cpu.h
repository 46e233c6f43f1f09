/* The CPU back end: kernels become C with GNU vector types, and gcc or clang makes shared objects of that. */
#pragma once

#include "target/program.h"

typedef struct {
    const char *name;
    const char *machine; /* as uname calls it */
    const char *flag;
    int lanes, registers; /* float32 lanes in a vector, and vector registers */
} CpuTarget;

typedef struct {
    const CpuTarget *target;
    LIST(const char *) command; /* the compiler and its flags */
} Cpu;

void cpu_find_compiler(Program *p, Cpu *cpu);
void cpu_compile(Job *job, const Program *p, Unit *unit);

/* A kernel's body on its way to being a CpuKernel. Start with routine_begin; the body sees `first` and `end`. */
typedef struct {
    Emitter emitter;
    Program *program;
    const Kernel *kernel;
    const CpuTarget *target;
    const Expr *lane;   /* in [0, lanes); what depends on it is a vector */
    const char *active; /* source for the number of lanes that are inside the tensor */
} CpuRoutine;

CpuRoutine *routine_begin(Program *p, const Kernel *k);
void routine_end(CpuRoutine *r, int64_t tasks, int64_t workspace_bytes);

/* Opens the loop over this call's share of `count` items, each of `cost` simple operations. Returns the item's
 * number, and sets *tasks. */
const Expr *open_items(CpuRoutine *r, int64_t count, int64_t cost, int64_t *tasks);

/* The position of each lane in vector number `block` along an axis of this extent. Sets r->active. */
const Expr *lanes_of_block(CpuRoutine *r, const Expr *block, int64_t extent);

/* Source for a value as a vector, whether it differs between lanes or not. */
const char *emit_vector(CpuRoutine *r, const Expr *value);
void emit_vector_store(CpuRoutine *r, Buffer buffer, const Expr *index, const Expr *value);

/* Binds a variable to a vector of the source's. */
void bind_vector(CpuRoutine *r, const Expr *variable, const char *name);

const char *render_vector(Emitter *e, const Expr *value);
const char *render_vector_operation(Job *job, Op op, DType t, const char *a, const char *b);
const char *render_vector_select(Job *job, DType t, const char *mask, const char *a, const char *b);

void cpu_map(Program *p, const Kernel *k);
void cpu_line(Program *p, const Kernel *k);
void cpu_contract(Program *p, const Kernel *k);
