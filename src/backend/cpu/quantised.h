/* The parts of the templates that multiply bytes, with the helpers of embedded/bytes.h. The codes go in as they are
 * stored, padding reads as their zero point, and each sum starts at minus that times its column's total weight. */
#pragma once

#include "backend/cpu/tile.h"

#include "kernel/bytes.h"

enum { MOST_STACKED_TAPS = 11 }; /* along either side of a depthwise window */

typedef enum { BY_DOT, BY_PAIRS, BY_HALVES } ByteWay;

typedef struct {
    CpuRoutine *r;
    ByteOperands operands;
    int step;            /* bytes of the depth that a lane takes at once: 4, or 8 with i8mm */
    const Node *weights; /* [groups, steps, columns], each a step's bytes */
    ByteWay ways[2];     /* the first, unless there is a second and the processor lacks VNNI */
    int way_count;
    int tamed_limit;       /* if the second way is that of tamed.c: the most that codes may add up to; else 0 */
    const Node *totals;    /* of each column's weights, as panels */
    struct Stacks *stacks; /* only for a depthwise convolution */
} ByteWork;

static inline int is_signed(const ByteWork *w) { return w->operands.codes->dtype == DT_I8; }

/* For rows that are runs of this many codes. NULL if those are not whole steps. */
ByteWork *byte_work(CpuRoutine *r, ByteOperands operands, int64_t run);

/* The same for weights that are in steps of four already. */
ByteWork *byte_work_on_quads(CpuRoutine *r, ByteOperands operands, const Node *quads);

/* int8 [groups, depth, columns] as [groups, depth / step, columns] of an integer type that is `step` bytes wide. */
const Node *bytes_in_steps(Graph *g, const Node *weights, int step);

/* Their int32 sums over the depth, as [groups, 1, columns]. */
const Node *column_totals(Graph *g, const Node *weights);

/* Adds one of embedded/shared.h's tiles to the prelude, by the name of the macro that defines it. */
void declare_tile(CpuRoutine *r, const char *kind, int rows, int vectors);

/* Opens the block that works in ways[number]. */
void open_way(const ByteWork *w, int number);

/* `number` is that of the sum's register. */
void emit_add_quads(const ByteWork *w, ByteWay way, int number, const char *sum, const char *codes,
                    const char *weights);

/* Declares `zeros`, a run of codes that count for nothing. */
void emit_zero_codes(CpuRoutine *r, ByteOperands operands, int64_t count);

/* Where the totals of each column's weights are, for the panel of this number among all. */
const char *emit_totals(ByteWork *w, const Tiling *t, const Expr *panel);

/* After emit_sums; in place of emit_run, in ways[way]; and after the last run. */
void emit_first_sums(ByteWork *w, const Tiling *t, int rows, const Expr *panel);
void emit_byte_run(const ByteWork *w, const Tiling *t, Run run, int way);
void emit_byte_ending(const ByteWork *w, const Tiling *t, int rows);

/* ---- Without VNNI, codes are tamed, so that their products fit int16 (tamed.c) ---- */

/* Declares room for so many strips, whose rows are runs of `run` codes. If they are `lasting`, a thread keeps them from
 * one call to the next, and they must come first in the workspace of a launch of their own. */
void emit_tamer(const ByteWork *w, const Tiling *t, int64_t run, int64_t strips, bool lasting);

/* Puts these rows in strip number `slot`, unless it has them. The source between the two calls fills `runs`. */
void open_taming(const ByteWork *w, const Tiling *t, int rows, const char *slot, const Expr *group,
                 const Expr *first_row);
void close_taming(const ByteWork *w);

/* Sets the sums of that strip's tile, over the whole depth. */
void emit_tamed_sums(ByteWork *w, const Tiling *t, Run run, const Expr *panel);

/* ---- Depthwise convolutions (stacked.c) ---- */

/* NULL unless the routine's contraction is one of bytes, with a result for each channel. */
ByteWork *stacked_work(CpuRoutine *r);

/* Declares and computes the sums of a strip of pixels. */
void emit_stacked_sums(ByteWork *w, Placement at, const Expr *panel);
