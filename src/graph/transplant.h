/* Copying work from one graph into a new one. */
#pragma once

#include "graph/function.h"

/* Makes the node that stands for `original`. `like` is its plain copy, not yet interned. */
typedef const Node *Copier(void *context, Graph *g, const Node *original, Node like);

/* Points the function's ports, which are nodes of `from`, at copies in its own graph. The copies share the constants'
 * data and the origins. */
void function_transplant(Function *function, const Graph *from, Copier *copy, void *context);
