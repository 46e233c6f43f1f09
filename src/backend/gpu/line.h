/* What the parts for line kernels share. */
#pragma once

#include "backend/gpu/part.h"
#include "kernel/line.h"
#include "kernel/live.h"

/* A thread for each of `count` items of each line. Opens a block for those of live lines, in which the source has the
 * line's number as `line` and the item's as `item`. Neighbouring threads have neighbouring lines if `across_lines`. */
Part *part_of_items(Program *p, const Kernel *k, const Gpu *gpu, int64_t count, bool across_lines, LineWriter *w);

/* The same with a whole block for each item, which is `chunk`. */
Part *part_of_chunks(Program *p, const Kernel *k, const Gpu *gpu, int64_t count, LineWriter *w);

/* Opens a loop whose counter stands for `position`. */
void open_positions(const LineWriter *w, const Expr *position, const char *name, const char *from, const char *end,
                    int step);

/* A tensor that only these parts see. */
Buffer line_scratch(const Kernel *k, DType t, int64_t count);

/* A sort of any length, by all threads. */
Part *gpu_sort(Program *p, const Kernel *k, const Gpu *gpu);
