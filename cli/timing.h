/* Timing whole steps of a session whose inputs are set. */
#pragma once

#include "model.h"

typedef struct {
    int steps;      /* or 0, to go on for `seconds` */
    double seconds; /* warming up takes a tenth as long again */
    double rate;    /* steps a second, or 0 for one straight after another */
    bool is_armed;  /* each step, before its time begins */
} Schedule;

/* In microseconds. */
typedef struct {
    int steps;
    double enqueue, p50, p99, max;
} Timing;

Timing time_steps(Job *job, const Runner *runner, Schedule schedule);
