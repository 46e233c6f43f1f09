/* What attention's two templates share. Their arithmetic is in embedded/attention.h, so they only move operands and
 * apply the kernel's formulas. Buffers are arrays of vectors. */
#pragma once

#include "backend/cpu/vector.h"
#include "kernel/attention.h"

enum { KEY_BLOCK = 64 };

bool cpu_takes_attention(AttentionSizes sizes, const void *target);
CpuRoutine *cpu_attention(Program *p, Kernel *k);

/* For many queries, and for a few. Each does nothing unless `wanted` holds. */
CpuRoutine *attend_in_panels(Program *p, const Kernel *k, double query_scale, const Expr *wanted);
CpuRoutine *attend_in_splits(Program *p, const Kernel *k, double query_scale, const Expr *wanted, int64_t most_queries);

/* Of queries, in each of attend_in_panels's panels. */
int panel_vectors(const CpuTarget *target, int64_t queries);

static inline int vectors_in(const CpuRoutine *r, Axis axis) { return (int)ceil_div(axis.extent, r->target->lanes); }

void emit_buffer_of_vectors(CpuRoutine *r, const char *name, int64_t count);

/* Opens a loop over [0, count) with a counter that the caller may use again. A kernel has few variables to spare. */
void open_counted(CpuRoutine *r, const char *name, const Expr *counter, const Expr *count);

/* From here to the end of the block, the axis is at this position. */
void emit_position(CpuRoutine *r, Axis axis, const Expr *position);

/* The value with an axis along the lanes, at vector number `vector`. Past the axis's extent, loads give 0. */
const Expr *along_lanes(CpuRoutine *r, const Expr *value, Axis axis, const Expr *vector);

/* Whether this is a load with each key's features side by side. If so, a key's first is at start + key * step. */
bool lies_in_rows(const Kernel *k, const Expr *load, Axis features, const Expr **start, int64_t *step);

/* Writes `count` vectors of the value along an axis, from number `first` on. */
void emit_row_copy(CpuRoutine *r, const char *to, const Expr *value, Axis axis, const Expr *first, int count);

/* Copies `count` keys or values from `first` on, with this many vectors from one to the next. */
void emit_block_copy(CpuRoutine *r, const char *to, int pitch, const Expr *value, Axis features, const Expr *first,
                     const Expr *count);

const Expr *scaled_queries(const Kernel *k, double query_scale);

/* Stores the current query's results. */
void emit_results(CpuRoutine *r, const char *sums, const char *total, const char *top);
