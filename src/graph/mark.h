/* A MARK is its first source, with a note on how gradients pass through it: by a rule of its own to its other sources,
 * and not to the first. Only the tensor API's graphs have marks, and the copy that is compiled leaves them out. */
#pragma once

#include "graph/graph.h"

/* `value`, whose gradient `mark` works out from the operands. In a graph with no variable yet, it is just `value`. */
const Node *node_marked(Graph *g, const Node *value, Mark mark, const Node *const *operands, int count);

/* `value`, with the gradient that `stand_in`, of its type and shape, has. */
const Node *node_like(Graph *g, const Node *value, const Node *stand_in);

/* x, with no gradient. */
const Node *node_detach(Graph *g, const Node *x);

/* x, as a node that equals no other and that nothing folds or sees through, so that it has a gradient of its own. */
const Node *node_watched(Graph *g, const Node *x);

/* x, whose readers run on the device of this name, or for "" on the one that the graph is compiled for. */
const Node *node_moved(Graph *g, const Node *x, const char *device);
static inline const char *moved_to(const Node *mark) { return (const char *)(intptr_t)mark->as.mark.number; }

/* Where x was last moved to. */
const char *node_device(Graph *g, const Node *x);

static inline bool node_is_marked(const Node *x, MarkKind kind) { return x->op == OP_MARK && x->as.mark.kind == kind; }
