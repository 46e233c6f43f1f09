/* Tensors that are sized at run time: a node of the largest possible shape, and the Extents of its true elements. */
#pragma once

#include "onnx/call.h"

static inline const Node *extent_of(const Value *value, int axis) {
    return value->extents ? value->extents->of[axis] : NULL;
}

/* The same value, with `count` (an integer scalar, or NULL for all) true elements on one axis. */
const Value *value_counted(Importer *im, const Value *value, int axis, const Node *count);

/* These are int64: a scalar, a scalar and a vector. */
const Node *true_size(Graph *g, const Value *value, int axis);
const Node *true_count(Graph *g, const Value *value);
const Node *true_shape(Graph *g, const Value *value);

/* x, which has the value's shape, with `fill` in the value's padding on these axes. */
const Node *true_or(Graph *g, const Value *value, const Node *x, uint32_t axes, Scalar fill);

/* The value's node, rearranged so that its flattened form starts with the true elements. */
const Node *pack_true_elements(Graph *g, const Value *value);

/* Imports a call that involves run-time sizes without knowing them, or returns false if it has none or needs them. */
bool call_with_extents(Call *c);

/* Whether call_with_extents has a rule for the operator. */
bool carries_extents(const Operator *op);

/* Its rules for the operators whose inputs give sizes. */
bool counted_constant_of_shape(Call *c);
bool counted_expand(Call *c);
bool counted_flatten(Call *c);
bool counted_range(Call *c);
bool counted_reshape(Call *c);
bool counted_slice(Call *c);
bool counted_tile(Call *c);
