/* Activation functions. */
#pragma once

#include "graph/graph.h"

typedef enum {
    ACTIVATION_AFFINE, /* alpha * x + beta */
    ACTIVATION_CELU,   /* alpha */
    ACTIVATION_CLIP,   /* from alpha to beta */
    ACTIVATION_ELU,    /* alpha */
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_HARD_SIGMOID, /* alpha * x + beta, from 0 to 1 */
    ACTIVATION_HARD_SWISH,
    ACTIVATION_LEAKY_RELU, /* alpha */
    ACTIVATION_MISH,
    ACTIVATION_RELU,
    ACTIVATION_SCALED_TANH, /* alpha * tanh(beta * x) */
    ACTIVATION_SELU,        /* beta * elu(x) */
    ACTIVATION_SHRINK,      /* 0 within alpha of zero, and otherwise beta nearer to it */
    ACTIVATION_SIGMOID,
    ACTIVATION_SOFTPLUS,
    ACTIVATION_SOFTSIGN,
    ACTIVATION_SWISH, /* x * sigmoid(alpha * x) */
    ACTIVATION_TANH,
    ACTIVATION_THRESHOLDED_RELU /* alpha */
} ActivationKind;

typedef struct {
    ActivationKind kind;
    double alpha, beta;
} Activation;

const Node *ops_activate(Graph *g, const Node *x, Activation activation);
const Node *ops_prelu(Graph *g, const Node *x, const Node *slope);
