/* A session, shared by the files that implement it. */
#pragma once

#include "runtime/model.h"

/* Where one input or output is. */
typedef struct {
    Shape shape;
    bool given;          /* an input whose shape the caller chose, so that the variant must fit it */
    sprat_memory memory; /* of `callers`, or else of the own buffer in use */
    void *callers;
    size_t callers_size;
    sprat_dtype callers_type;
    DeviceBuffer own[2];     /* by sprat_memory; allocated when first needed */
    DeviceBuffer halves[2];  /* a state's input: the present value is in halves[parity], and a step writes the other */
    DeviceBuffer true_shape; /* an output that is sized at run time */
} Slot;

/* A plan's scratch memory and recorded launches. */
typedef struct {
    const ModelPlan *plan;
    void *handle;
} Step;

enum { KEPT_STEPS = 16 };

struct sprat_session {
    sprat_model *model;
    const DeviceOps *ops;
    void *queue;
    Slot *inputs, *outputs;
    sprat_tensor *asked;    /* room to describe the inputs to the model */
    Step steps[KEPT_STEPS]; /* the most recent first, which is the present one */
    Ports ports[2];         /* by parity */
    DeviceBuffer *port_buffers;
    int parity;

    /* Each of these is redone, in this order, before the next step when it is false. */
    bool chosen, wired;
    bool stages;  /* some caller's buffer is copied to or from our own */
    bool pending; /* a step was enqueued, and not waited for */
    bool has_run; /* with the present variant */

    sprat_kernel *kernels; /* the last profile */
    sprat_span *spans;
    int kernel_count;
};

/* Has `buffer` hold `size` bytes. If it did not already, they are zeros. */
sprat_status session_reserve(sprat_session *session, DeviceBuffer *buffer, size_t size, sprat_memory memory,
                             sprat_error *err);

/* Reserves both halves of a state, and the host buffer through which it is read and written. */
sprat_status session_reserve_state(sprat_session *session, Slot *slot, size_t size, sprat_error *err);

/* Prepares, and copies the inputs that are staged: all that comes before a launch. */
sprat_status session_ready(sprat_session *session, sprat_error *err);

sprat_status no_session(sprat_error *err);
