/* Finds the constant matrices that a function multiplies by or gathers from, and has them kept packed: those that the
 * model works out from codes and, under the option "weights", large ones of floats. */
#pragma once

#include "graph/function.h"

/* `bits` is 4, 8, or 0 to leave floats alone. The function may get a new graph. `quantised` remembers the work for
 * other functions of the same job. */
void pack_weights(Function *function, int bits, Table *quantised);
