/* The CPU back end: kernels become C with GNU vector types, and gcc or clang makes shared objects of that. */
#pragma once

#include "backend/program.h"

enum { MOST_LANES = 16, CACHE_LINE = 64 };

typedef struct {
    const char *name;
    const char *machine; /* as uname calls it */
    const char *flag;
    int lanes, registers;  /* float32 lanes in a vector, and vector registers */
    bool multiplies_pairs; /* one instruction sums the products of two pairs of int16 */
    int accumulators;      /* how many of those a tile may fill with sums */
    bool has_avx2;         /* or more, as embedded/steps.h and the choice of VNNI need */
} CpuTarget;

typedef struct {
    const CpuTarget *target;
    LIST(const char *) command; /* the compiler and its flags; empty if there is none */
    Table transformed;          /* Winograd's weights, by the id of the plain ones */
    Table rectified;            /* the tensors that a ReLU has filled so far, by id */
} Cpu;

static inline Cpu *cpu_of(const Program *p) { return (Cpu *)p->traits.target; }

void cpu_find_compiler(Program *p, Cpu *cpu);
void cpu_compile(Job *job, const Program *p, Unit *unit);

/* The graph as the templates like it best. */
const Node *cpu_adapt(Graph *g, const Node *node, const void *target);

/* With few channels, a tap is too short a run for a tile to set up its pointers for. This stores such an image with
 * its padding, and takes that out of the window, so that each row of the window is one run. */
const Node *pad_beforehand(Graph *g, const Node *x, const Node *weights, Window *window);

/* A quantised contraction as an int32 one whose operands are casts of int16, or NULL for any other contraction. */
const Node *contract_as_shorts(Graph *g, const Node *node);

/* Quantised operators count on float sums of whole numbers being exact, so such weights must be left as they are. */
bool are_whole_numbers(Graph *g, const Node *weights);

bool are_finite(Graph *g, const Node *weights);

/* float32 weights as halves, if each is one exactly, as in a model that was trained or published in halves. */
const Node *narrowed_without_loss(Graph *g, const Node *weights);

void cheapen_arithmetic(Kernel *k);

/* t, if an expression is exp(t * ln 2); else NULL. */
const Expr *exponent_of_two(const Expr *e);

/* Moves a constant factor for each column, such as a batch normalisation's, from the epilogue into float32 weights. */
void fold_column_scales(Kernel *k);
