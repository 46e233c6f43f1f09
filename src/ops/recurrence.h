/* The loop over time that every recurrent layer shares. It is unrolled. */
#pragma once

#include "graph/graph.h"

/* Those that are not used are NULL. */
typedef struct {
    const Node *of[5];
} Bundle;

/* One step: takes a slice of each line, updates the carried tensors, and returns its results. */
typedef Bundle Trip(void *context, Bundle slices, Bundle *carried);

/* Time is axis 1 of the lines, of which the first is not NULL, and of the stacked results. */
Bundle ops_recur(Graph *g, Bundle lines, Bundle *carried, Trip *trip, void *context);
