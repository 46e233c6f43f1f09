/* Attention without matrix instructions, in float32 arithmetic for any type, and the splitting of keys for decoding. */
#pragma once

#include "backend/gpu/part.h"
#include "kernel/attention.h"
#include "kernel/live.h"

enum { FEW_QUERIES = 8 };

/* For Traits.takes_attention: whether these templates take such sizes, and do better than kernels apart. */
bool gpu_takes_attention(AttentionSizes sizes, const void *target);

/* Replaces each attention that has too few queries to fill the device by one whose keys are split, and the map that
 * joins the splits. If the number of queries varies, the two serve up to FEW_QUERIES, and the original the rest. */
KernelList split_attention(Program *p, KernelList kernels, const Gpu *gpu);

/* The same for one kernel, whatever its queries. */
typedef struct {
    Kernel *split, *join;
} SplitAttention;
SplitAttention split_keys(Program *p, const Kernel *k, int64_t splits);

/* The keys of a split, from `first` to before `end`. It may have none. `first` is a multiple of `unit`. */
typedef struct {
    const Expr *first, *end;
} KeySpan;
KeySpan keys_of_split(const Kernel *k, const Expr *split, int64_t unit);

/* As gpu_part, for attention. */
Part *gpu_attention(Program *p, const Kernel *k, Gpu *gpu, int64_t room);

/* ---- For the templates ---- */

Part *attend_in_tiles(Program *p, const Kernel *k, const Gpu *gpu);
Part *attend_by_rows(Program *p, const Kernel *k, const Gpu *gpu);

/* How attend_by_rows cuts the queries of a group's heads. */
typedef struct {
    int64_t height, count;
} RowTiles;
RowTiles row_tiles(const Attention *a);

/* Takes the innermost digit off a number. */
const Expr *take_digit(Exprs *x, const Expr **number, int64_t extent);

/* Each opens a loop, and returns its counter. */
const Expr *open_rolled(Part *part, const char *name, const Expr *count);
const Expr *open_unrolled(Part *part, const char *name, int64_t count);

/* The load with `s` applied. It gives 0 unless `inside` holds. */
const Expr *load_if(Substitution *s, const Expr *load, const Expr *inside);

/* A box of an operand, which the block's threads load together. The caller maps `row` and `feature` to the operand. */
typedef struct {
    Lanes lanes;
    const Expr *row, *feature, *inside;
} Box;
Box box_create(Part *part, int64_t rows, int64_t features, Axis feature_axis);
void emit_box_copy(Part *part, const Box *box, const Expr *load, const char *array, int64_t pitch);

const char *float_literal(Part *part, double value);

/* Raises `top` to `value`, unless that is NaN. */
void emit_raise(Part *part, const char *top, const char *value);

/* Ends a block whose group, or whose first query, is dead. */
void skip_dead_queries(Part *part, const Expr *group, const Expr *first_query);

/* A thread's share of the pass is tops[r], totals[r] and sums[r][columns]. This declares them, and waits. */
void emit_start(Part *part, int64_t rows, int64_t columns);

/* Moves row r to a new top. */
void emit_rescale(Part *part, const char *top, int64_t columns);

/* Adds a logit's weight to row r's total, and sets `share`. `s` places the query and the key. */
void emit_share(Part *part, const char *logit, Substitution *s, const Expr *is_live, const char *share);
