/* Movement by sizes that a model gives, which may be negative, out of range or known only at run time. */
#pragma once

#include "ops/shaping.h"

/* What x[start:end:step] takes from an axis. `start` means nothing where `count` is 0. */
typedef struct {
    Size start, count;
    int64_t step;
} Span;
Span span_of_slice(Graph *g, Size size, Size start, Size end, int64_t step);

/* node_slice, with no more room for the count than the axis has. */
const Node *ops_slice(Graph *g, const Node *x, int axis, Size start, Size count);

/* A size of -1 is whatever is left. With `zero_copies`, a size of 0 is x's own on that axis. */
const Node *ops_reshape(Graph *g, const Node *x, Shape asked, bool zero_copies);

/* Broadcasts x against a shape. Unlike in node_expand, a size on either side that turns out 1 gives way. */
const Node *ops_broadcast(Graph *g, const Node *x, Shape asked);
