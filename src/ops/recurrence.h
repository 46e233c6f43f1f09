/* The loop over time that every recurrent layer shares. A short one is unrolled. */
#pragma once

#include "graph/control.h"

/* Those that are not used are NULL. */
typedef struct {
    const Node *of[5];
} Bundle;

/* One step: takes a slice of each line, updates the carried tensors, and returns its results. */
typedef Bundle Trip(void *context, Bundle slices, Bundle *carried);

/* Time is axis 1 of the lines, of which the first is not NULL, and of the stacked results. */
Bundle ops_recur(Graph *g, Bundle lines, Bundle *carried, Trip *trip, void *context);

/* For any loop's body: the slice of x that a trip takes; and the next value of a stack, newly carried, that gains a
 * slice on a new axis at each trip. */
const Node *ops_at_trip(Graph *g, const Node *x, int axis, Size trip);
const Node *ops_stack_trips(Graph *g, Loop *loop, const Node *slice, int axis, bool may_stop_early);
