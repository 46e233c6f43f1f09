/* Quantised work, for targets that multiply bytes. Front ends spell a quantised number as (code - zero) * scale, in
 * float32 or int32 primitives. This is the one place that reads such arithmetic back. */
#pragma once

#include "graph/graph.h"

/* A matmul or convolution that equals scale * the sum of (codes - zero) * (weights - weight_zero). */
typedef struct {
    const Node *node;
    const Node *codes;       /* int8 or uint8 */
    const Node *zero;        /* a scalar of that type, which may be known only at run time */
    const Node *weights;     /* constant int8 */
    const Node *weight_zero; /* constant int32, for each column; NULL for 0, as is usual */
    const Node *scale;       /* constant float32, for each column or for all; NULL for 1 */
    Window window;
    int64_t channels; /* of a group, not counting any that were added */
} ByteProduct;

/* Whether a contraction is one. Its weights must be constant. */
bool byte_product_of(Graph *g, const Node *node, ByteProduct *product);

/* Makes the codes and their zero point uint8, 128 more, if they are int8. */
void byte_product_unsign(Graph *g, ByteProduct *product);

/* Adds channels that count for nothing, up to a multiple of `unit`. A convolution must have one group. */
void byte_product_fill(Graph *g, ByteProduct *product, int64_t unit);

/* The product in terms of the int32 contraction of cast(codes) - cast(zero) and cast(weights). A target that has
 * Traits.reads_bytes then finds the codes stored as they are, and kernel/bytes.h gives them to its templates. */
const Node *byte_product_build(Graph *g, const ByteProduct *product);

/* The codes that such a contraction's left operand is made of, or NULL for any other node. Sets the zero point, or NULL
 * if that is constant. */
const Node *codes_under(const Node *operand, const Node **zero);

/* A node as bytes of this type, if it is plainly a cast of them; or NULL. */
const Node *bytes_under(Graph *g, const Node *node, DType t);

/* Whether a node is a step on the way from codes to their numbers, which is cheaper to repeat than to store. */
bool is_dequantising(const Node *node);

/* An Adapter. Where numbers are only joined, padded, repeated or pooled between two quantisations, this moves the
 * second before that work, and drops it if it gives the same codes again. */
const Node *quantise_early(Graph *g, const Node *node, const void *target);
