/* Small unsigned codes, packed along one axis into a stream of bits. The lowest digit and the lowest bit come first. */
#pragma once

#include "graph/packed.h"

/* Each `group` codes are the digits of one number in this radix, which takes as few bits as can hold any such. */
typedef struct {
    int64_t radix, group;
} Packing;

/* Between uint8 codes and uint8 or uint32 words. Each line starts a new word. */
const Node *ops_pack(Graph *g, const Node *codes, int axis, Packing packing, DType word);
const Node *ops_unpack(Graph *g, const Node *words, int axis, Packing packing, int64_t count);

/* The parts of (codes - zeros) * scales. `codes` is a constant [lines, length] of int8 or uint8, which takes fewer bits
 * if it was unpacked from fewer. The others are constants that broadcast to [lines, blocks]. */
Packed ops_packed_matrix(Graph *g, const Node *codes, int64_t block, const Node *scales, const Node *zeros);

/* The parts of a PACKED node's transpose. */
Packed ops_packed_transpose(Graph *g, const Node *packed);

/* The codes of parts, with element i of each line taken from order[i]. */
const Node *ops_reorder_codes(Graph *g, Packed parts, const int32_t *order);

/* A constant of such codes, worked out now without the evaluator, which is slow to unpack. */
const Node *ops_unpacked_now(Graph *g, const Node *codes);

/* The codes of parts that ONNX Runtime rearranged for CUDA's tensor cores, in their plain order. Before sm_90 it also
 * `interleaves` the lines. */
const Node *ops_undo_prepacking(Graph *g, Packed parts, bool interleaves);
