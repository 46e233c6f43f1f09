/* The expression for one element of a node, as seen from inside one kernel. */
#pragma once

#include "kernel/kernel.h"

typedef struct {
    Schedule *schedule;
    const Group *group;
    Exprs *exprs;
    Table bound;    /* node id to the variable that holds its value: the kernel's contractions and reductions */
    Table computed; /* the ids of nodes to compute even if they are constant or stored */
    Table values;   /* what value_at has answered */
} Lowering;

void value_bind(Lowering *l, const Node *node, const Expr *variable);

/* Element `flat` of the flattened node. */
const Expr *value_at(Lowering *l, const Node *node, const Expr *flat);

/* The element at these coordinates, or zero where they are outside the node or `guard` is false. */
const Expr *value_or_zero(Lowering *l, const Node *node, const Expr *const *coordinates, const Expr *guard);

/* A scalar constant or variable as an index, clamped to these bounds. */
const Expr *value_of_size(Lowering *l, const Node *size, int64_t low, int64_t high);

/* Where element `flat` of a stored node is: returns the index into *buffer. */
const Expr *home_address(Lowering *l, const Home *home, const Expr *flat, Buffer *buffer);

void unflatten(Exprs *x, const Expr *flat, Shape shape, const Expr **coordinates);
const Expr *flatten(Exprs *x, const Expr *const *coordinates, Shape shape);
