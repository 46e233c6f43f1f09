/* The passes that reshape a graph before it is cut into kernels. Each replaces roots[i] with an equal node. */
#pragma once

#include "schedule/attention.h"

/* Computes only the rows that someone reads: a model that keeps its last token does not pay for the others. */
void trim_unread_rows(Graph *g, const Node **roots, int count);

/* A target's chance to replace a node with an equal one that suits it better. Returns the node to keep it. It is not
 * asked about a node that has `counted`. */
typedef const Node *Adapter(Graph *g, const Node *node, const void *target);

/* Does each operation in the order in which its operand lies in memory. That moves transposes towards the outputs,
 * where most meet their inverse. */
void choose_layouts(Graph *g, const Node **roots, int count);

/* The same elements in the same order, with axes cut so that a view of views becomes one view, if that can be. */
const Node *as_one_view(Graph *g, const Node *x);

/* Returns the live nodes, each in the place of that which it replaces. */
NodeList adapt_nodes(Graph *g, const Node **roots, int count, Adapter *adapt, const void *target);

/* Runs them all on a script's statements, and returns the live nodes. Either function may be NULL. */
NodeList rewrite_script(Script *script, AttentionFilter *takes_attention, Adapter *adapt, const void *target);

/* What depends on an input, and the constants that it reads directly, sources first. */
NodeList live_nodes(Graph *g, const Node *const *roots, int count);
