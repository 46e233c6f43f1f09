/* Rearranging a tensor's elements. Nearly all of this is views. */
#pragma once

#include "graph/intern.h"
#include "graph/size.h"

#define PERMUTE(g, x, ...) node_permute(g, x, (const int[MAX_RANK]){__VA_ARGS__})
#define CONCAT(g, axis, ...) node_concat(g, (const Node *[]){__VA_ARGS__}, COUNT(((const Node *[]){__VA_ARGS__})), axis)

Shape shape_insert(Graph *g, Shape shape, int axis, Size size);
Shape shape_remove(Shape shape, int axis);
Shape shape_with(Shape shape, int axis, Size size);

/* A mask of axes [first, end). */
static inline uint32_t axes_between(int first, int end) { return (1U << end) - (1U << first); }

/* int32: 0, 1, ... count - 1. */
const Node *ops_count(Graph *g, Size count);

/* int32 positions along one axis of `shape`, with size 1 on the other axes. */
const Node *ops_positions(Graph *g, Shape shape, int axis);

/* Copies the values, which are numbers. For sizes there is node_of_sizes. */
const Node *ops_int64s(Graph *g, const int64_t *values, int count);

const Node *ops_flatten(Graph *g, const Node *x);
const Node *ops_unsqueeze(Graph *g, const Node *x, int axis);
const Node *ops_squeeze(Graph *g, const Node *x, uint32_t axes);

/* Axes [first, end) become one. */
const Node *ops_merge_axes(Graph *g, const Node *x, int first, int end);

/* One axis becomes two, of which the first has this size. */
const Node *ops_split_axis(Graph *g, const Node *x, int axis, Size outer);

/* Lays x's elements along one axis of `rank`, ready to broadcast. */
const Node *ops_along(Graph *g, const Node *x, int rank, int axis);

const Node *ops_move_axis(Graph *g, const Node *x, int from, int to);
const Node *ops_transpose(Graph *g, const Node *x); /* the last two axes */
const Node *ops_flip(Graph *g, const Node *x, int axis);

/* node_slice, for a caller who knows that it lies inside. It leaves no check for run time. */
const Node *ops_stretch(Graph *g, const Node *x, int axis, Size start, Size count, int64_t step);

/* One position of an axis, which goes. */
const Node *ops_at(Graph *g, const Node *x, int axis, Size index);

/* Part `index` of `parts` equal ones. */
const Node *ops_chunk(Graph *g, const Node *x, int axis, int64_t index, int64_t parts);

/* Joins along a new axis. */
const Node *ops_stack(Graph *g, const Node *const *parts, int count, int axis);

/* a b a b, and a a b b. */
const Node *ops_tile(Graph *g, const Node *x, int axis, Size copies);
const Node *ops_repeat(Graph *g, const Node *x, int axis, Size copies);

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

/* A negative amount crops. `fill` is a scalar, or NULL for zero. */
const Node *ops_pad(Graph *g, const Node *x, const Size *before, const Size *after, PadMode mode, const Node *fill);
const Node *ops_pad_axis(Graph *g, const Node *x, int axis, Size before, Size after, const Node *fill);

/* Spreads an axis of a fixed size out, with zeros between its elements. */
const Node *ops_dilate(Graph *g, const Node *x, int axis, int64_t step);

/* On [batch, channels, height, width]. With `blocks_first`, the channels count (row, column, channel), and otherwise
 * (channel, row, column). */
const Node *ops_depth_to_space(Graph *g, const Node *x, int64_t block, bool blocks_first);
const Node *ops_space_to_depth(Graph *g, const Node *x, int64_t block, bool blocks_first);

/* int32 [rows, columns]: how far each element is above the main diagonal. */
const Node *ops_diagonals(Graph *g, Size rows, Size columns);
