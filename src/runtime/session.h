/* A session, shared by the files that implement it: session.c has its life and its choice of a plan, wiring.c the
 * buffers that kernels get, step.c the steps, state.c the states, ports.c what callers do to ports, and stages.c
 * the steps of a pipeline. */
#pragma once

#include "runtime/model.h"

typedef struct {
    const DeviceOps *ops;
    void *queue;
} DeviceQueue;

/* Where one input or output is. */
typedef struct {
    Shape shape;         /* the true one; an input that has none yet has rank -1 */
    bool given;          /* an input whose shape the caller chose, or a state that has grown: the plan must fit it */
    sprat_memory memory; /* of `callers`, or else of the own buffer in use */
    void *callers;
    DeviceBuffer own[2]; /* by sprat_memory; allocated when first needed */

    /* An output. */
    Shape callers_shape;
    sprat_dtype callers_type;
    bool spills;             /* the caller's buffer is smaller than a room that grows by itself, so it gets a copy */
    DeviceBuffer true_shape; /* if it is sized at run time */

    /* A state's input. The present value is in halves[parity], and a step writes the other. */
    DeviceBuffer halves[2];
    DeviceQueue holder; /* of those: the session's own, or in a pipeline that of the stage which has the state */
    bool in_place;      /* or it is in halves[0], which has the shape `layout` */
    Shape layout;
    bool parked; /* or it is in own[SPRAT_HOST], until a plan is chosen for it */
} Slot;

/* What a session has for one plan. */
typedef struct {
    ModelPlan *plan;
    void *handle; /* the device's: scratch memory and recorded launches */
    Sizes sizes;
    DeviceBuffer formulas, report; /* the two ports of steering.h */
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
    int first_plan;     /* those before it are passed over, so that verifying reaches wide plans with small sizes */
    int64_t step_count; /* since the last reset */

    /* Each of these is redone, in this order, before the next step when it is false. */
    bool chosen; /* for what the caller gave */
    bool sized;  /* for what steps have changed since: the shapes of states, and the count of steps */
    bool wired, formulas_sent;

    bool misfit;   /* no plan took the last inputs */
    bool stages;   /* some caller's buffer is copied to or from our own */
    bool pending;  /* a step was enqueued, and not waited for */
    bool armed;    /* the device may be holding a step back */
    bool has_run;  /* with the present plan and shapes */
    bool is_stage; /* of a pipeline, whose session lends it its queue and its states */

    DeviceBuffer *imports;
    size_t import_count;

    sprat_kernel *kernels; /* the last profile */
    sprat_span *spans;
    int kernel_count;
};

static inline const Executable *session_executable(const sprat_session *s) { return &s->steps[0].plan->executable; }

static inline size_t input_bytes(const sprat_session *s, int input) {
    return shape_bytes(s->inputs[input].shape, s->model->inputs.items[input].dtype);
}

static inline bool is_staged(const sprat_session *s, const Slot *slot) {
    return slot->callers && slot->memory == SPRAT_HOST && (!s->ops->runs_on_host || slot->spills);
}

/* ---- session.c ---- */

sprat_status no_session(sprat_error *err);

/* The session of a pipeline's stage. */
sprat_status session_create_stage(sprat_model *model, void *queue, sprat_session **result, sprat_error *err);

/* Describes in s->asked the inputs that a plan must fit. */
void session_ask(sprat_session *s);

/* ---- wiring.c ---- */

/* Has `buffer` hold `size` bytes, for a port that the present plan lets have `room`. Its contents are lost if it moves.
 * Under a plan with slack, it moves once at most. */
sprat_status session_reserve(sprat_session *s, DeviceBuffer *buffer, size_t size, size_t room, sprat_memory memory,
                             sprat_error *err);

/* The same for an input's own buffer. */
sprat_status session_reserve_input(sprat_session *s, int input, Shape shape, sprat_memory memory, sprat_error *err);

/* And for one half of a state, on its holder. */
sprat_status session_reserve_half(sprat_session *s, Slot *slot, int half, size_t size, sprat_error *err);

void session_release(sprat_session *s, DeviceBuffer *buffer);
void slot_release_halves(Slot *slot);
sprat_status session_wire(sprat_session *s, sprat_error *err);

/* ---- step.c ---- */

/* Prepares, and copies the inputs that are staged: all that comes before a step's first copy to the device. */
sprat_status session_ready(sprat_session *s, sprat_error *err);

/* Sees that no armed step is left to use the caller's buffers. */
void session_disarm(sprat_session *s);

/* Starts a step of a session that is ready. Nothing advances but the states that are in place. */
sprat_status session_issue(sprat_session *s, sprat_error *err);

/* The first check that the last step failed, or NULL. */
const Check *session_failed_check(const sprat_session *s);

/* Runs a whole step and waits, adding to microseconds[launch]. Nothing advances but the states that are in place. */
sprat_status session_time_step(sprat_session *s, double *microseconds, sprat_error *err);

/* ---- ports.c ---- */

/* Has an input take this shape, and be read from the session's own buffer in device memory. */
sprat_status session_keep_on_device(sprat_session *s, int input, Shape shape, sprat_error *err);

/* ---- stages.c. Each is for a session whose present plan has a pipeline. ---- */

/* Starts each stage as soon as it can have its inputs. */
sprat_status stages_issue(sprat_session *s, sprat_error *err);

/* Waits for them all, and leaves their outputs and true shapes in the session's ports. */
sprat_status stages_finish(sprat_session *s, sprat_error *err);

DeviceQueue stages_holder(const sprat_session *s, const State *state);

/* NULL past the last. */
sprat_session *stages_session(const sprat_session *s, int stage);

/* ---- state.c. Each takes the index of a state's input. ---- */

/* Leaves the present value, dense, in the input's own host buffer. */
sprat_status state_fetch(sprat_session *s, int input, sprat_error *err);

/* Makes the contents of that buffer the present value, where the present plan wants it. */
sprat_status state_store(sprat_session *s, const State *state, sprat_error *err);

/* Gives the state its first value. */
sprat_status state_start(sprat_session *s, const State *state, Shape shape, sprat_error *err);

/* Brings every state to the plan that was just chosen. */
sprat_status states_follow_plan(sprat_session *s, sprat_error *err);

/* The present value, dense, in device memory. */
sprat_status state_on_device(sprat_session *s, int input, void **data, sprat_error *err);

/* What a step that has succeeded does to the states and to the count of steps. */
void states_advance(sprat_session *s);
