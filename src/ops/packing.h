/* Small unsigned codes, packed along one axis into a stream of bits. The lowest digit and the lowest bit come first. */
#pragma once

#include "graph/graph.h"

/* Each `group` codes are the digits of one number in this radix, which takes as few bits as can hold any such. */
typedef struct {
    int64_t radix, group;
} Packing;

/* Between uint8 codes and uint8 or uint32 words. Each line starts a new word. */
const Node *ops_pack(Graph *g, const Node *codes, int axis, Packing packing, DType word);
const Node *ops_unpack(Graph *g, const Node *words, int axis, Packing packing, int64_t count);
