/* Follows run-time sizes through the small integer tensors that models compute shapes with. */
#pragma once

#include "onnx/importer.h"

/* One element of a tensor, as a scalar that is a constant or an extent wherever that can be seen. */
const Node *size_element(Importer *im, const Node *x, int64_t index);

/* The same tensor, rebuilt from such scalars if it is small and holds sizes. */
const Node *size_simplify(Importer *im, const Node *x);

typedef struct {
    int64_t low, high;
} ExtentBounds;

/* What an integer scalar can be. All of int64 if nothing is known. */
ExtentBounds extent_bounds(const Importer *im, const Node *x);

/* Records that an int64 scalar is from 0 to `most`. */
void size_declare(Importer *im, const Node *x, int64_t most);

/* An integer scalar as int64, clamped from 0 to `most` unless it is known to be so. */
const Node *extent_within(Importer *im, const Node *x, int64_t most);
