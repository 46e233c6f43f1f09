/* Convolution and pooling over [batch, channels, spatial axes...]. */
#pragma once

#include "graph/size.h"

enum { MAX_SPATIAL_RANK = 4 };

/* How a window moves along one axis. */
typedef struct {
    int64_t taps, stride, dilation;
    Size before, after;
} Slide;

typedef struct {
    int rank;
    Slide axes[MAX_SPATIAL_RANK];
    bool keeps_partial; /* pools only: a last window that hangs over the end counts, if it starts before the padding */
} Sliding;

static inline int64_t slide_reach(Slide s) { return (s.taps - 1) * s.dilation + 1; }

/* Fails unless this fits the input's rank, and its numbers are small enough to compute with. */
void require_sliding(Graph *g, Shape input, const Sliding *sliding);

/* How many places the window takes on a spatial axis of *x, which gains the check that there is one. */
Size sliding_positions(Graph *g, const Sliding *sliding, int axis, const Node **x);

/* `weights` is [out, in / groups, taps...]. `bias` may be NULL. */
const Node *ops_conv(Graph *g, const Node *x, const Node *weights, const Node *bias, int64_t groups, Sliding sliding);

/* `weights` is [in, out / groups, taps...]. The padding is taken off the result, so a negative one adds to it. */
const Node *ops_conv_transpose(Graph *g, const Node *x, const Node *weights, const Node *bias, int64_t groups,
                               Sliding sliding);

const Node *ops_max_pool(Graph *g, const Node *x, Sliding sliding);

/* Where in flattened x each of those maxima is, as int32. `column_major` reverses the spatial axes first. */
const Node *ops_max_pool_positions(Graph *g, const Node *x, Sliding sliding, bool column_major);

const Node *ops_sum_pool(Graph *g, const Node *x, Sliding sliding);
const Node *ops_average_pool(Graph *g, const Node *x, Sliding sliding, bool counts_padding);

/* Adds [batch, channels * taps, positions] back into images of these spatial sizes. */
const Node *ops_fold_columns(Graph *g, const Node *columns, Shape sizes, Sliding sliding);

/* Divides by (bias + alpha * the mean square over `size` neighbouring channels) to the power of beta. */
const Node *ops_local_response_norm(Graph *g, const Node *x, int64_t size, double alpha, double beta, double bias);
