/* Recurrent layers. Weights and gates are laid out as in ONNX. */
#pragma once

#include "ops/activation.h"

typedef enum { CELL_PLAIN, CELL_GRU, CELL_LSTM } Cell;
typedef enum { RUN_FORWARD, RUN_REVERSE, RUN_BOTH_WAYS } Direction;

typedef struct {
    Cell cell;
    Direction direction;
    Activation activations[2][3]; /* for each direction: the gates', the candidate's, and the LSTM output's */
    double clip;                  /* if positive, bounds what goes into the gates and the candidate */
    bool reset_after_product;     /* GRU */
    bool couples_forget_gate;     /* LSTM: forget is 1 - input */

    const Node *input_weights; /* [directions, gates * hidden, features] */
    const Node *state_weights; /* [directions, gates * hidden, hidden] */

    /* These may be NULL. */
    const Node *biases;          /* [directions, 2 * gates * hidden] */
    const Node *peepholes;       /* [directions, 3 * hidden] */
    const Node *lengths;         /* [batch] */
    const Node *hidden, *memory; /* [directions, batch, hidden] */
} Recurrent;

typedef struct {
    const Node *steps;           /* [time, directions, batch, hidden] */
    const Node *hidden, *memory; /* after the last step */
} RecurrentResult;

/* x is [time, batch, features]. */
RecurrentResult ops_recurrent(Graph *g, const Node *x, const Recurrent *layer);
