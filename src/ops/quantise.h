/* Linear quantisation: a number is (stored - zero) * scale. Parameters broadcast, and `zero` may be NULL. */
#pragma once

#include "ops/narrow.h"

/* x is already divided by the scale. Rounds ties to even, adds the zero point, and then saturates. */
const Node *ops_quantise(Graph *g, const Node *x, const Node *zero, sprat_dtype type, bool saturate_floats);

/* The result is float32. */
const Node *ops_dequantise(Graph *g, const Node *x, const Node *scale, const Node *zero, sprat_dtype type);

/* The uint8 scale and zero point, as scalars, that cover x's range and 0. */
typedef struct {
    const Node *stored, *scale, *zero;
} Quantised;
Quantised ops_quantise_to_range(Graph *g, const Node *x);

/* One side of an integer product. */
typedef struct {
    const Node *stored, *zero;
} Factor;

/* Takes the zero points off both sides. They become float32, which has the tuned kernels, if no sum over the
 * weights' axes [first, end) can then be rounded, and otherwise int32. */
void ops_centre_factors(Graph *g, Factor *x, Factor *weights, int first, int end);
