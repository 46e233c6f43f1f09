/* A constant matrix that is kept as codes of a few bits. It may be used as any constant can, and is then expanded. It
 * stays packed where its lines are gathered, and where they are the columns of a matmul's right operand. */
#pragma once

#include "graph/graph.h"

/* Element i of a line is (code - zero) * scale in float32, with the zero and the scale of block i / `block`. */
typedef struct {
    int64_t lines, length, block;
    int bits;             /* 2, 4 or 8 */
    const Node *codes;    /* uint8 [lines, bytes]; a byte's lowest bits come first */
    const Node *scales;   /* [lines, blocks] */
    const Node *zeros;    /* the same, or a scalar */
    bool allows_rounding; /* a product may round each block of its other operand to bytes */

    /* Rarer forms, which no target has inner loops for. Each is 0 otherwise. */
    int64_t lines_together; /* so many share each row of the scales and zeros */
    sprat_dtype float_type; /* the codes are the bits of such floats */
} Packed;

/* [lines, length], of a float type. The parts are constants, and are evaluated now. */
const Node *node_packed(Graph *g, DType t, Packed parts);

/* The PACKED node whose lines are the columns of a matmul's right operand, or NULL. */
const Node *packed_columns(const Node *operand);

/* Whether a node is PACKED, or such an operand. The rest take either. */
static inline bool node_is_packed(const Node *node) { return node->op == OP_PACKED || packed_columns(node); }
Packed packed_parts(const Node *node);

/* Of its scales. */
static inline int64_t packed_rows(const Packed *p) { return ceil_div(p->lines, max64(p->lines_together, 1)); }

static inline const uint8_t *packed_line(const Packed *p, int64_t line) {
    return (const uint8_t *)p->codes->as.data + line * p->codes->shape.dims[1];
}

static inline int code_at(const uint8_t *line, int bits, int64_t i) {
    return line[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
}

/* ---- For the evaluator ---- */

void packed_expand(Job *job, const Node *node, void *result);

/* Whether a node is a matmul or a gather that reads its source of this number without expanding it. */
bool reads_packed(const Node *node, int source);

/* Computes such a node, whose result has `count` elements, from its other source. */
void packed_compute(Job *job, const Node *node, int64_t count, const void *other, void *result);
