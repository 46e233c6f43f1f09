/* Reductions, and the normalisations that spread one back over its input. Reduced axes stay, with size 1. Halves are
 * widened once at the start and rounded once at the end. */
#pragma once

#include "graph/graph.h"

typedef enum {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_MEAN,
    REDUCE_L1,
    REDUCE_L2,
    REDUCE_SUM_SQUARE,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP
} Reduction;

const Node *ops_reduce(Graph *g, Reduction kind, const Node *x, uint32_t axes);

/* The int32 position of the first or last extreme, where `extreme` is MIN or MAX. NaN beats every number. */
const Node *ops_arg_extreme(Graph *g, Op extreme, const Node *x, int axis, bool last);

const Node *ops_running(Graph *g, Op combine, const Node *x, int axis, bool exclusive, bool reverse);
const Node *ops_running_log_sum_exp(Graph *g, const Node *x, int axis);

const Node *ops_softmax(Graph *g, const Node *x, uint32_t axes);
const Node *ops_log_softmax(Graph *g, const Node *x, uint32_t axes);

/* Each is at least float32. */
typedef struct {
    const Node *standardised, *mean, *variance, *inverse_deviation;
} Moments;

/* Without `centred`, the mean is taken to be zero, as in RMS normalisation. */
Moments ops_standardise(Graph *g, const Node *x, uint32_t axes, double epsilon, bool centred);

/* x * scale + bias in x's type, then cast to `t`. Either may be NULL. */
const Node *ops_scale_and_shift(Graph *g, const Node *x, const Node *scale, const Node *bias, DType t);

/* The rest take [batch, channels, ...], and a parameter for each channel. */
const Node *ops_batch_norm(Graph *g, const Node *x, const Node *scale, const Node *bias, const Node *mean,
                           const Node *variance, double epsilon);
const Node *ops_group_norm(Graph *g, const Node *x, const Node *scale, const Node *bias, int64_t groups,
                           double epsilon);
