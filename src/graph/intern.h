/* What the files that make nodes share. */
#pragma once

#include "graph/graph.h"

/* The one node with these fields. A node without elements is always an empty constant. */
const Node *node_intern(Graph *g, Op op, DType t, Shape shape, const Attributes *as, const Node *const *sources,
                        int source_count);

/* The same for a node that may have `live` and `counted` too. */
const Node *node_intern_like(Graph *g, Node node);

/* The shape with every size that nothing bounds given room. So is every size that data decides, if the largest
 * case is past what a tensor can hold. */
Shape shape_in_room(Graph *g, Shape shape);

/* Zero in every byte, which an initialiser does not promise for a union. */
extern const Attributes no_attributes;

void require_axis(Graph *g, const char *operation, const Node *x, int axis);
void require_same_type(Graph *g, const char *operation, const Node *a, const Node *b);

/* Returns b, with a's sizes on the other axes. */
const Node *require_same_but_axis(Graph *g, const char *operation, const Node *a, const Node *b, int axis);
void require_shape(Graph *g, Shape shape);
