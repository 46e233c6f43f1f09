/* Imports a body that runs again and again: as a loop, or unrolled where that is short or the body needs it. */
#pragma once

#include "onnx/call.h"

typedef struct Trips Trips;
struct Trips {
    Call *c;
    const OnnxGraph *body;
    Size limit;            /* SIZE_ENDLESS for none */
    const Node *condition; /* of the first trip; NULL if the body has no say */
    Values carried;
    int first_output; /* of the body's, from which come the carried values and then those to stack */

    /* The body's inputs for one trip. */
    Values (*inputs)(const Trips *trips, Size trip, Values carried);
    Values lines;            /* for it */
    const Node *given_limit; /* the input that `limit` was read from, or NULL */
};

/* The last of each carried value, and then each stack. */
Values import_trips(const Trips *trips);

/* One value from each trip. With none, the declaration gives the type and the other sizes. */
const Value *stack_values(const Call *c, Values values, const OnnxPort *declared);

Values import_body(const Call *c, const OnnxGraph *body, Values inputs);
const Node *as_condition(const Call *c, const Value *value);

/* Of a condition that must be known now. */
bool is_true(const Call *c, const Node *condition);

/* Fails if this is certain to be more than max_loop_trips. */
void require_trips(const Call *c, Size trips);
