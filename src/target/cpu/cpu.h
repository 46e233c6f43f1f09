/* The CPU back end: kernels become C with GNU vector types, and gcc or clang makes shared objects of that. */
#pragma once

#include "target/program.h"

enum { MOST_LANES = 16, CACHE_LINE = 64 };

typedef struct {
    const char *name;
    const char *machine; /* as uname calls it */
    const char *flag;
    int lanes, registers; /* float32 lanes in a vector, and vector registers */
    int accumulators;     /* how many of those a tile may fill with sums */
} CpuTarget;

typedef struct {
    const CpuTarget *target;
    LIST(const char *) command; /* the compiler and its flags */
    Table transformed;          /* Winograd's weights, by the id of the plain ones */
} Cpu;

static inline Cpu *cpu_of(const Program *p) { return (Cpu *)p->traits.target; }

void cpu_find_compiler(Program *p, Cpu *cpu);
void cpu_compile(Job *job, const Program *p, Unit *unit);

/* The graph as the templates like it best. */
const Node *cpu_adapt(Graph *g, const Node *node, const void *target);
