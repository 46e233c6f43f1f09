/* The expression for one element of a node, as seen from inside one kernel. */
#pragma once

#include "kernel/kernel.h"

typedef struct {
    Schedule *schedule;
    const Group *group;
    Exprs *exprs;
    Table bound;  /* node id to the variable that holds its value: the kernel's contractions and reductions */
    Table values; /* what value_at has answered */
} Lowering;

void value_bind(Lowering *l, const Node *node, const Expr *variable);

/* Element `flat` of the flattened node. */
const Expr *value_at(Lowering *l, const Node *node, const Expr *flat);

/* The element at these coordinates, or `fill` where they are outside the node. */
const Expr *value_or_fill(Lowering *l, const Node *node, const Expr *const *coordinates, Scalar fill);

/* Where element `flat` of a stored node is: returns the index into *buffer. */
const Expr *home_address(Lowering *l, const Home *home, const Expr *flat, Buffer *buffer);

void unflatten(Exprs *x, const Expr *flat, Shape shape, const Expr **coordinates);
const Expr *flatten(Exprs *x, const Expr *const *coordinates, Shape shape);
