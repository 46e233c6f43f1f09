/* Scans, sorts, scatters and suppression: work along one line of a tensor. */
#pragma once

#include "kernel/emit.h"

/* The whole of a line kernel for one of its lines, in order, on one thread. */
void emit_line_work(Emitter *e, const Kernel *k, const Expr *line_number);

/* The pieces of that, for a target that shares a line between threads. */
typedef struct {
    Emitter *e;
    Job *job;
    const Kernel *kernel;
    const Line *line;
    const Expr *first, *second; /* two positions on the line, for the source to name as it goes */
} LineWriter;
LineWriter line_begin(Emitter *e, const Kernel *k, const Expr *line_number);

const Expr *line_operand(const LineWriter *w, int number, const Expr *position);

/* Reads and writes the result's element at a position, which must need no brackets. */
const char *line_element(const LineWriter *w, const char *position);
void line_set(const LineWriter *w, const char *position, const char *value);

/* Whether `first` sorts ahead of `second`, and whether their boxes overlap too much. */
const Expr *line_sorts_before(const LineWriter *w);
const Expr *line_overlaps(const LineWriter *w);
