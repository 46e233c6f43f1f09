/* Scans, sorts, scatters and suppression: work along one line of a tensor. */
#pragma once

#include "kernel/emit.h"

/* Writes the source for one line of a kernel. */
typedef struct {
    Emitter *e;
    Job *job;
    const Kernel *kernel;
    const Line *line;
    const Expr *first, *second; /* two positions on the line, for the source to name as it goes */
} LineWriter;
LineWriter line_begin(Emitter *e, const Kernel *k, const Expr *line_number);

/* The whole of the work, in order, on one thread, with no memory besides the result. */
void emit_line_work(const LineWriter *w);

const Expr *line_operand(const LineWriter *w, int number, const Expr *position);

/* Source for the number of live positions, and for how many of them a sort or a suppression must give. */
const char *line_length(const LineWriter *w);
const char *line_wanted(const LineWriter *w);

/* Reads and writes the result's element at a position, which must need no brackets. */
const char *line_element(const LineWriter *w, const char *position);
void line_set(const LineWriter *w, const char *position, const char *value);

/* A u32 or a u64 that rises in the order of the sort. Boxes that do not pass come last. */
const Expr *line_key(const LineWriter *w, const Expr *position);

/* Whether `first` sorts ahead of `second`. */
const Expr *line_sorts_before(const LineWriter *w);

typedef struct {
    const Expr *numbers[5]; /* its edges, and perhaps its kind */
    int count;
} Box;
Box line_box(const LineWriter *w, const Expr *position);

/* Whether they share any area, and whether they share too much. */
const Expr *boxes_meet(const LineWriter *w, Box a, Box b);
const Expr *boxes_overlap(const LineWriter *w, Box a, Box b);
