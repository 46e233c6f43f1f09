/* What one family of operators borrows from another. */
#pragma once

#include "onnx/loop.h"
#include "ops/activation.h"
#include "ops/classifier.h"
#include "ops/window.h"

/* The activation that an attribute names, with its default parameters, and how many of alpha and beta it takes. */
Activation activation_named(const Call *c, const char *name, int *parameter_count);

/* From the attributes strides, dilations, pads and auto_pad. */
Sliding read_conv_sliding(const Call *c, const Node *x, const Node *weights);

/* These take their operands as arguments, and the rest from the call's attributes. */
const Node *import_conv(const Call *c, const Node *x, const Node *weights, const Node *bias);
const Node *import_average_pool(const Call *c, const Node *x);
const Node *import_global_average_pool(const Call *c, const Node *x);
const Node *import_gemm(const Call *c, const Node *a, const Node *b, const Node *addend);

/* The handlers of activations that have their own name, and of the operators with these. */
const Node *import_activation(Call *c);
const Node *import_causal_conv(Call *c);
const Node *import_linear_attention(Call *c);
const Node *import_slice(Call *c);

/* The axes of input 0 that a Reduce or a Softmax works over. */
uint32_t reduced_axes(const Call *c);
uint32_t softmax_axes(const Call *c);

/* Where Flatten, or an old Softmax, cuts input 0 into rows and columns. That may be after its last axis. */
int flatten_axis(const Call *c);

/* Cuts an axis into parts of these sizes, which must add up to it. */
NodeList split_by_sizes(Graph *g, const Node *x, int axis, Ints sizes);

/* ---- ai.onnx.ml ---- */

/* An attribute of floats, of integers or with a tensor, as a vector of this type. */
const Node *attr_vector(const Call *c, const char *name, DType t);
void refuse_strings(const Call *c, const char *name);

/* [rows, features], where a vector is one row. */
const Node *input_rows(const Call *c, int index);

/* The attribute post_transform, and the float32 scores after it. */
ScoreTransform read_transform(const Call *c);
const Node *transformed_scores(const Call *c, const Node *scores);

/* A classifier's int64 labels, and for each row the label with the first of the highest scores. */
const Node *read_labels(const Call *c, const char *name);
const Node *best_label(const Call *c, const Node *labels, const Node *scores);

/* Two columns that add up to `total`, from the second. */
const Node *both_classes(Graph *g, const Node *score, double total);
