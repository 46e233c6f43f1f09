/* What follows a contraction runs on a tile's sums before they are stored. */
#pragma once

#include "backend/cpu/vector.h"

enum { MOST_UNROLLED_COST = 18 }; /* dearer work is a loop, which compiles faster and runs as fast */

/* Where a tile's sums belong. Lanes run along `columns`, of which each group has the contraction's n. */
typedef struct {
    int rows, vectors;
    const Expr *first_row, *first_block;
    const Expr *group; /* NULL if the columns run across the groups */
} Placement;

/* Runs the kernel's epilogue on sums[row][vector], and stores the results. */
void emit_tile_results(CpuRoutine *r, Placement at);

/* The same for one vector. */
void emit_result(CpuRoutine *r, const char *sum, const Expr *group, const Expr *row, const Expr *block);

/* The store alone, with the sum bound and `s` giving the axes. */
void emit_store_at(CpuRoutine *r, Substitution *s);
