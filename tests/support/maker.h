/* What the makers of random graphs share. */
#pragma once

#include "graph/function.h"

typedef struct {
    Function *function;
    Graph *g;
    uint64_t state;
    DType type;
    NodeList made;
} Maker;

int64_t below(uint64_t *state, int64_t end);
#define BELOW(end) below(&m->state, end)
#define ONE_OF(Type, ...) ((Type[]){__VA_ARGS__})[BELOW(COUNT(((Type[]){__VA_ARGS__})))]

int64_t some_size(Maker *m);
int some_axis(Maker *m, const Node *x);
uint32_t some_axes(Maker *m, const Node *x);

const Node *input(Maker *m, DType t, Shape shape);
const Node *constant(Maker *m, Shape shape, double scale);
void output(Maker *m, const Node *node);

/* Steps that suit any shape. */
const Node *scaled(Maker *m, const Node *x, double scale);
const Node *unary(Maker *m, const Node *x);
const Node *permute(Maker *m, const Node *x);
const Node *pad(Maker *m, const Node *x);
