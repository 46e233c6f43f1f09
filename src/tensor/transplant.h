/* Copying work from one graph into a new one. */
#pragma once

#include "graph/function.h"

/* Points the function's ports, which are nodes of `from`, at copies in its own graph. The copies share the constants'
 * data and the origins. With `narrows`, float32 contractions become float16. Marks are left out, but for
 * moves if it `keeps_moves`. Returns whether there was a move. */
bool transplant(Function *function, const Graph *from, bool narrows, bool keeps_moves);
