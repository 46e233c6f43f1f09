/* Convolutions in three dimensions. The graph has one as a sum of two-dimensional ones, each over some layers of a
 * volume. Where that is quicker they become one again, whose operand has those layers' channels side by side. That
 * operand is never stored: the copy engine reads it from the volume. */
#pragma once

#include "backend/cuda/cuda.h"

typedef struct {
    const Node *padded, *volume; /* [image, layer, y, x, channel], with its layers of zeros and without */
    int64_t images, size, channels;
    int64_t first, positions, taps, stride, dilation, pad_before;
} Layers;

/* From the last layer to the last window's first. */
static inline int64_t last_corner(const Layers *l) {
    return (l->positions - 1) * l->stride - l->pad_before - (l->size - 1);
}

/* Whether a convolution's operand has several layers side by side. */
bool has_layers(const Node *operand, Layers *layers);

/* For Traits.stored_for. */
const Node *volume_under(const Node *operand);

/* Whether the copy engine's im2col mode can follow such a window in three dimensions. */
bool copy_engine_walks_layers(const Node *conv, const Layers *layers);

/* A sum of such convolutions as one, or else the sum itself. */
const Node *join_layers(Graph *g, const Node *sum, const Cuda *cuda);
