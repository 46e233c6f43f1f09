/* What the operations behind a tensor prove about the range of its elements. */
#pragma once

#include "graph/size.h"

/* Of an integer or bool tensor. */
Bounds integer_bounds(Graph *g, const Node *x);
