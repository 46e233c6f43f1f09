/* Quantises constant matrices of floats, [lines, length], in blocks along their lines. */
#pragma once

#include "graph/packed.h"

/* A PACKED node of type t, with codes of 4 or 8 bits; or NULL if some value is not finite. `done` remembers the work
 * for other graphs of the same job. */
const Node *ops_quantise_weights(Graph *g, DType t, const Node *lines, int bits, Table *done);

/* Whether two such matrices have the same values, however they lie. */
bool ops_same_weights(Graph *g, const Node *a, const Node *b);
