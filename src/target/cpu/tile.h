/* Register tiles, which every contraction is made of: a few rows by a few vectors of sums, which the source calls
 * sums[row][vector], stay in registers for the whole depth. */
#pragma once

#include "target/cpu/vector.h"

enum {

    MOST_WIDTH = 64,         /* columns; wider panels are no faster, and leave threads fewer to share */
    MOST_UNROLLED_COST = 18, /* a dearer epilogue is a loop, which compiles faster and runs as fast */
    CACHE_BUDGET = 256 << 10 /* what a loop may expect to find again in a core's second-level cache */
};

/* The result is cut into strips of rows, and panels of columns. The first `tall` strips have `rows` rows and the rest
 * have one fewer, so that no strip is too thin to keep the multipliers busy. */
typedef struct {
    DType type; /* of the sums */
    bool pairs; /* each step of the depth is two int16 on either side */
    int rows, vectors;
    int64_t strips, tall, panels;
    int64_t width; /* columns in a panel */
} Tiling;

/* For the routine's own contraction, with the tuner's say; and for any of float32, by estimate. */
Tiling choose_tiling(const CpuRoutine *r, bool pairs);
Tiling best_tiling(const CpuTarget *target, int64_t rows, int64_t columns, int64_t most_width);

/* About how many cycles the whole result takes for each step of the depth. */
double tiling_cycles(const Tiling *t);

/* A strip's first row. */
const Expr *strip_start(Exprs *x, const Tiling *t, const Expr *strip);

/* Constant [groups, depth, columns] as [groups, panels, depth, width], with the overlaps of lanes_of_block. */
const Node *pack_panels(const CpuRoutine *r, const Node *weights, int64_t width);

/* One run of a tile's depth. It reads a0[k], a1[k] and so on, and the panel from `panel_at`, which it moves on. */
typedef struct {
    int rows;
    int64_t depth;
    DType stored;   /* the panel's type */
    int64_t b_step; /* elements between the panel's rows */
    int sharers;    /* tiles that share the fetching of the panel at `ahead`, which moves too; 0 to fetch nothing */
} Run;

void emit_sums(CpuRoutine *r, DType type, int rows, int vectors);
void emit_multiply_add(CpuRoutine *r, bool pairs, int row, int vector, const char *a, const char *b);
void emit_run(CpuRoutine *r, const Tiling *t, Run run);

/* Declares `ahead` for the tile that is number `turn` of those that read a panel. */
void emit_ahead(CpuRoutine *r, int64_t panel_bytes, int sharers, const char *turn);

/* Starts to bring some elements of a tensor nearer, if it is too large to be near already. They need not exist. */
void emit_fetch(CpuRoutine *r, Buffer buffer, bool written, const Expr *index, int64_t count);

/* The same for one of `parts` equal parts of some rows of the kernel's results. */
void emit_result_fetch(CpuRoutine *r, const Expr *row, int rows, const Expr *part, int64_t parts);

/* Where a tile's sums belong. Lanes run along `columns`, of which each group has the contraction's n. */
typedef struct {
    int rows, vectors;
    const Expr *first_row, *first_block;
    const Expr *group; /* NULL if the columns run across the groups */
} Placement;

/* Runs the kernel's epilogue on the sums, and stores the results. */
void emit_tile_results(CpuRoutine *r, Placement at);

/* The same for one vector. */
void emit_result(CpuRoutine *r, const char *sum, const Expr *group, const Expr *row, const Expr *block);
