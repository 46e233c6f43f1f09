/* The CPU back end: kernels become C with GNU vector types, and gcc or clang makes shared objects of that. */
#pragma once

#include "backend/program.h"
#include "graph/evaluate.h"

enum { MOST_LANES = 16, CACHE_LINE = 64 };

/* Instructions that a target has beyond those that its compiler is told of. Kernels name them in asm. */
typedef enum { ARM_DOTPROD = 1, ARM_FP16 = 2, ARM_I8MM = 4, X86_AMX = 8 } Extension;

typedef struct {
    const char *name;
    const char *machine; /* as uname calls it */
    const char *flag;
    int lanes, registers; /* float32 lanes in a vector, and vector registers */
    int accumulators;     /* how many of those a tile may fill with sums */
    bool has_avx2;        /* or more, as embedded/steps.h and the choice of VNNI need */
    unsigned extensions;
} CpuTarget;

static inline bool is_arm(const CpuTarget *target) { return target->machine[0] == 'a'; }

typedef struct {
    const CpuTarget *target;
    LIST(const char *) command;  /* the compiler and its flags; empty if there is none */
    Table transformed;           /* Winograd's weights, by the id of the plain ones */
    Table rectified;             /* the tensors that a ReLU has filled so far, by id */
    LIST(const char *) packings; /* the kinds of packed product that the prelude has functions for */
} Cpu;

static inline Cpu *cpu_of(const Program *p) { return (Cpu *)p->traits.target; }

/* Whether the target has an extension. If so, the plan will need it; one that uses none runs on the plain target. */
bool use_extension(Program *p, Extension extension);

void cpu_find_compiler(Program *p, Cpu *cpu);
void cpu_compile(Job *job, const Program *p, Unit *unit);

/* The graph as the templates like it best. */
const Node *cpu_adapt(Graph *g, const Node *node, const void *target);

/* With few channels, a tap is too short a run for a tile to set up its pointers for. This stores such an image with
 * its padding, and takes that out of the window, so that each row of the window is one run. */
const Node *pad_beforehand(Graph *g, const Node *x, const Node *weights, Window *window, Scalar fill);

/* A quantised contraction in the form that quantised.h takes, or NULL for any other contraction. */
const Node *contract_as_bytes(Graph *g, const Node *node, const CpuTarget *target);

/* Quantised operators count on float sums of whole numbers being exact, so such weights must be left as they are. */
bool are_whole_numbers(Graph *g, const Node *weights);

/* The largest size among floats, which is infinite if one is NaN. */
double largest_of(Graph *g, const Node *weights);
bool are_finite(Graph *g, const Node *weights);

PackedLayout cpu_packed_layout(const CpuTarget *target);

/* These three go in this order. */
void tabulate_codes(Kernel *k, const CpuTarget *target);
void cheapen_arithmetic(Kernel *k);
void round_codes_by_adding(Kernel *k);

/* t, if an expression is exp(t * ln 2); else NULL. */
const Expr *exponent_of_two(const Expr *e);

/* Moves a constant factor for each column, such as a batch normalisation's, from the epilogue into float32 weights. */
void fold_column_scales(Kernel *k);
