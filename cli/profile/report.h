/* A profile, and the forms in which it is written. */
#pragma once

#include "peaks.h"

typedef struct {
    const char *name; /* the model's */
    Runner runner;
    const sprat_plan *plan;
    int kernel_count;
    double total_us;      /* the sum over the kernels */
    double step_us;       /* a whole step's median */
    const char *warning;  /* if those two are far apart; or NULL */
    const Peaks *peaks;   /* or NULL */
    double peak_gflops;   /* in the type that the model computes in */
    const char **sources; /* each kernel's, any of which may be NULL; or NULL */
} Report;

void report_write_table(FILE *stream, const Report *report);
void report_write_json(FILE *stream, const Report *report);
void report_write_trace(FILE *stream, const Report *report);
void report_write_html(FILE *stream, const Report *report);
