/* Decoding and encoding the types narrower than 16 bits. */
#pragma once

#include "base/narrow.h"
#include "graph/graph.h"

/* The values of an integer type. */
typedef struct {
    double low, high;
} IntegerRange;
IntegerRange integer_range(sprat_dtype type);

typedef enum { POWER_UP, POWER_DOWN, POWER_NEAREST } PowerRounding;

typedef struct {
    bool saturate;       /* what is too large for a float8 becomes its largest value, not NaN or infinity */
    PowerRounding power; /* for float8e8m0; the others round to nearest, ties to even */
} Narrowing;

/* A tensor of `type` as numbers that primitives can compute with. */
const Node *ops_decode(Graph *g, const Node *x, sprat_dtype type);

/* Casts numbers to any type. Integers wrap. */
const Node *ops_encode(Graph *g, const Node *x, sprat_dtype type, Narrowing narrowing);

/* The low bits of each byte, extended by its type's sign. */
const Node *ops_keep_low_bits(Graph *g, const Node *bytes, int bits);

/* Splits each byte of the last axis into elements of 2, 4 or 8 bits, lowest first. */
const Node *ops_unpack_bits(Graph *g, const Node *bytes, int bits);
