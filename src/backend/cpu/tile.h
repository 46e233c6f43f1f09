/* Register tiles, which every contraction is made of: a few rows by a few vectors of sums, which the source calls
 * sums[row][vector], stay in registers for the whole depth. */
#pragma once

#include "backend/cpu/epilogue.h"

enum {
    MOST_ROWS = 12, /* each may need a pointer of its own */
    MOST_VECTORS = 8,
    LEAST_BUSY_SUMS = 10,      /* with fewer, nothing hides a late load */
    LEAST_WIDENING_ROWS = 60,  /* that share the cost of emit_widening */
    MANY_ROWS = 240,           /* stands for a number of rows that is not one thing */
    MOST_WIDTH = 64,           /* columns; wider panels are no faster, and leave threads fewer to share */
    CACHE_BUDGET = 256 << 10,  /* what a loop may expect to find again in a core's second-level cache */
    SERVER_BUDGET = 1100 << 10 /* the most that it may hope for on the cores that have AVX-512 */
};

/* The result is cut into strips of rows, and panels of columns. The first `tall` strips have `rows` rows and the rest
 * have one fewer, so that no strip is too thin to keep the multipliers busy. */
typedef struct {
    DType type; /* of the sums */
    int bytes;  /* in each step of the depth, if it multiplies those; else 0 */
    int rows, vectors;
    int64_t strips, tall, panels;
    int64_t width; /* columns in a panel */
} Tiling;

/* For the routine's own contraction, with the tuner's say; and for any of float32, by estimate. */
Tiling choose_tiling(const CpuRoutine *r, int64_t rows, int bytes);
Tiling best_tiling(const CpuTarget *target, int64_t rows, int64_t columns, int64_t most_width);

/* The panels of a tiling for MANY_ROWS, under so many rows or, if they vary, at most so many. Weights that are packed
 * for it suit every plan of a model. */
Tiling tiling_for_any_rows(Tiling t, int64_t rows, bool vary);

/* About how many cycles the whole result takes for each step of the depth. */
double tiling_cycles(const Tiling *t);

/* How far a load moves for each step of a variable, or -1 if it does not move evenly or the guard may change. */
int64_t stride_along(Exprs *x, const Expr *load, const Expr *variable);

/* The depth of a left operand, as runs of elements that lie side by side. */
typedef struct {
    int64_t length;
    const Expr *tap[2]; /* variables that count the runs, or constants */
    bool is_scattered;  /* no elements do, and the one run is the whole depth */
} Runs;

Runs runs_of(Exprs *x, const Contraction *c, const Expr *operand);
const Expr *step_in_run(Exprs *x, const Contraction *c, const Runs *runs, const Expr *element);

/* Where the run that begins with this load is. One that is in the padding is at `zeros`. */
const char *emit_run_pointer(CpuRoutine *r, const Expr *load);

/* Constant [groups, depth, columns] as [groups, panels, depth, width], with the overlaps of lanes_of_block. */
const Node *pack_panels(const CpuRoutine *r, const Node *weights, int64_t width);

/* One run of a tile's depth. It reads a0[k], a1[k] and so on, and the panel from `panel_at`, which it moves on. */
typedef struct {
    int rows;
    int64_t depth;
    DType stored;   /* the panel's type */
    int64_t b_step; /* elements between the panel's rows */
    int sharers;    /* tiles that share the fetching of the panel at `ahead`, which moves too; 0 to fetch nothing */
    const Expr *live_depth; /* or NULL for all of it */
    int64_t a_step;         /* elements between a row's steps, if the left operand is transposed; else 0 */
} Run;

void emit_sums(CpuRoutine *r, DType type, int rows, int vectors);
int register_of_sum(const CpuRoutine *r, int row, int vector);
void emit_multiply_add(CpuRoutine *r, int row, int vector, const char *a, const char *b);
void emit_run(CpuRoutine *r, const Tiling *t, Run run);

/* Step k of the depth, whose row of the panel is at b. */
void emit_step(CpuRoutine *r, const Tiling *t, int rows, DType stored);

/* Intel's cores widen halves on the ports that multiply, so weights that many rows share are widened once, into
 * `widened`, whenever the condition holds. */
void emit_widening(CpuRoutine *r, const char *condition, DType stored, const char *from, const char *count);

/* Declares `ahead` for the tile that is number `turn` of those that read a panel. */
void emit_ahead(CpuRoutine *r, int64_t panel_bytes, int sharers, const char *turn);

/* Fetches a tile's share of so many bytes from there, and moves on. */
void emit_fetch_ahead(CpuRoutine *r, int64_t bytes, int sharers);

/* Starts to bring some elements of a tensor nearer, if it is too large to be near already. They need not exist. */
void emit_fetch(CpuRoutine *r, Buffer buffer, bool written, const Expr *index, int64_t count);

/* The same for one of `parts` equal parts of some rows of the kernel's results. */
void emit_result_fetch(CpuRoutine *r, const Expr *row, int rows, const Expr *part, int64_t parts);
