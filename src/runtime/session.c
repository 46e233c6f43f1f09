/* A session's life, and its choice of a plan for its inputs. */
#include "runtime/session.h"

#include "base/fork.h"
#include "runtime/tensor.h"
#include <stdlib.h>
#include <string.h>

sprat_status no_session(sprat_error *err) { return error_set(err, SPRAT_INVALID, "the session is NULL"); }

/* ---- The plans that a session has used ---- */

static void end_step(sprat_session *s, Step *step) {
    if (!step->plan) return;
    s->ops->step_destroy(step->handle);
    if (!s->ops->runs_on_host) session_release(s, &step->formulas);
    session_release(s, &step->report);
    free(step->sizes.inputs);
    model_leave_plan(s->model, step->plan);
    *step = (Step){0};
}

/* A GPU gets a copy of the formulas, since every kernel that read them over the bus would wait for it. */
static sprat_status begin_step(sprat_session *s, Step *step, sprat_error *err) {
    const Executable *executable = &step->plan->executable;
    const Steering *steering = &executable->plan->steering;
    void *memory = calloc(1, sizes_bytes(executable));
    if (!memory) return out_of_memory(err);
    step->sizes = sizes_in(memory, executable);
    size_t size = steering->formula_count * sizeof(int64_t);
    if (s->ops->runs_on_host)
        step->formulas = (DeviceBuffer){.host = step->sizes.values, .device = step->sizes.values, .size = size};
    else if (size)
        TRY(s->ops->allocate(s->queue, size, SPRAT_DEVICE, &step->formulas, err));
    if (steering->report_words)
        TRY(s->ops->allocate(s->queue, steering->report_words * sizeof(int64_t), SPRAT_HOST, &step->report, err));
    return s->ops->step_create(s->queue, step->plan->code, step->plan->weights.weights, &step->handle, err);
}

/* Brings a plan's step to the front, making it in place of the least recent if need be. The session was counted as a
 * user of the plan when it found it. */
static sprat_status take_step(sprat_session *s, ModelPlan *plan, sprat_error *err) {
    int at = 0;
    while (at < KEPT_STEPS - 1 && s->steps[at].plan != plan) at++;
    Step step = s->steps[at];
    if (step.plan == plan) {
        model_leave_plan(s->model, plan);
        if (!at) return SPRAT_OK;
    } else {
        step = (Step){.plan = plan};
        sprat_status status = begin_step(s, &step, err);
        end_step(s, status == SPRAT_OK ? &s->steps[at] : &step);
        if (status != SPRAT_OK) return status;
    }
    memmove(s->steps + 1, s->steps, (size_t)at * sizeof step);
    s->steps[0] = step;
    s->has_run = s->chosen = false;
    int kept = 1;
    for (int i = 1; i < KEPT_STEPS; i++)
        if (s->steps[i].plan && s->steps[i].plan->superseded)
            end_step(s, &s->steps[i]);
        else
            s->steps[kept++] = s->steps[i];
    while (kept < KEPT_STEPS) s->steps[kept++] = (Step){0};
    return SPRAT_OK;
}

/* ---- Choosing ---- */

static const void *host_value(const sprat_session *s, int input) {
    const Slot *slot = &s->inputs[input];
    if (slot->memory != SPRAT_HOST || s->model->inputs.items[input].state >= 0) return NULL;
    return slot->callers ? slot->callers : slot->own[SPRAT_HOST].host;
}

void session_ask(sprat_session *s) {
    for (int i = 0; i < s->model->inputs.count; i++)
        s->asked[i] = s->inputs[i].given
                          ? tensor_of(s->model->inputs.items[i].dtype, s->inputs[i].shape, host_value(s, i))
                          : (sprat_tensor){0};
}

/* Inputs that the caller has not given take the plan's shapes and first values. */
static sprat_status start_inputs(sprat_session *s, sprat_error *err) {
    for (int i = 0; i < s->model->inputs.count; i++) {
        const Port *port = &session_executable(s)->inputs.items[i];
        Slot *slot = &s->inputs[i];
        Shape shape = s->steps[0].sizes.inputs[i];
        if (slot->given || s->model->inputs.items[i].state >= 0) continue;
        if (s->chosen && shape_equal(slot->shape, shape)) continue;
        TRY(session_reserve_input(s, i, shape, SPRAT_HOST, err));
        slot->shape = shape;
        if (port->pinned)
            memcpy(slot->own[SPRAT_HOST].host, port->pinned, port_bytes(port));
        else
            memset(slot->own[SPRAT_HOST].host, 0, input_bytes(s, i));
    }
    return SPRAT_OK;
}

static sprat_status choose_plan(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_wait(s, err));
    s->sized = s->wired = s->formulas_sent = false;
    session_ask(s);
    ModelPlan *plan;
    sprat_status status = model_find_plan(s->model, s->first_plan, s->asked, s->step_count, &plan, err);
    if ((s->misfit = status != SPRAT_OK)) return status;
    TRY(take_step(s, plan, err));

    Sizes sizes = s->steps[0].sizes;
    if (plan_fit(&plan->executable, s->asked, s->step_count, sizes, err))
        return err ? error_set(err, SPRAT_INVALID, "the model %s", err->message) : SPRAT_INVALID;
    if (plan_is_steered(plan->executable.plan)) s->has_run = false;
    for (int i = 0; !s->has_run && i < s->model->outputs.count; i++) s->outputs[i].shape = sizes.outputs[i];
    TRY(start_inputs(s, err));
    TRY(states_follow_plan(s, err));
    s->chosen = s->sized = true;
    return SPRAT_OK;
}

static bool pins_hold(const sprat_session *s) {
    const Executable *executable = session_executable(s);
    for (int i = 0; i < executable->inputs.count; i++) {
        const Port *port = &executable->inputs.items[i];
        if (!port->pinned) continue;
        const void *value = host_value(s, i);
        if (!value || memcmp(value, port->pinned, port_bytes(port)) != 0) return false;
    }
    return true;
}

sprat_status sprat_session_prepare(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    bool is_chosen = s->chosen && s->sized && pins_hold(s);
    if (is_chosen && s->wired) return SPRAT_OK;
    fork_delay_begin();
    sprat_status status = is_chosen ? SPRAT_OK : choose_plan(s, err);
    if (status == SPRAT_OK && !s->wired) status = session_wire(s, err);
    fork_delay_end();
    return status;
}

sprat_status sprat_session_reset(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    TRY(sprat_session_wait(s, err));
    s->step_count = 0;
    for (int i = 0; i < s->model->states.count; i++) {
        Slot *slot = &s->inputs[s->model->states.items[i].input];
        slot->given = false;
        slot->shape.rank = -1; /* fits no plan, so the next one starts it afresh */
    }
    const ModelPlan *plan = s->steps[0].plan;
    if (!plan) return SPRAT_OK;
    bool was_sized = s->sized && !plan->states_grow && !plan->counts_steps;
    s->sized = false;
    session_ask(s);
    for (int i = 0; i < plan->executable.states.count; i++) {
        const State *state = &plan->executable.states.items[i];
        TRY(state_start(s, state, starting_shape(&plan->executable, s->asked, state->input), err));
    }
    s->sized = was_sized;
    return SPRAT_OK;
}

/* ---- Life ---- */

const sprat_plan *sprat_session_plan(const sprat_session *s) {
    return s && s->steps[0].plan ? &s->steps[0].plan->info : NULL;
}

static sprat_status start_session(sprat_session *s, const sprat_options *options, sprat_error *err) {
    size_t inputs = (size_t)s->model->inputs.count, outputs = (size_t)s->model->outputs.count;
    size_t per_parity = inputs + 1 + 2 * outputs + 1;
    s->inputs = calloc(inputs + outputs + 1, sizeof *s->inputs);
    s->asked = calloc(inputs + 1, sizeof *s->asked);
    s->port_buffers = calloc(2 * per_parity + 1, sizeof *s->port_buffers);
    if (!s->inputs || !s->asked || !s->port_buffers) return out_of_memory(err);
    s->outputs = s->inputs + inputs;
    for (size_t i = 0; i < inputs; i++) s->inputs[i].shape.rank = -1;
    for (int parity = 0; parity < 2; parity++) {
        const DeviceBuffer *buffers = s->port_buffers + (size_t)parity * per_parity;
        s->ports[parity] = (Ports){buffers, buffers + inputs + 1, 0, 0, parity};
    }
    QueueSettings settings = s->model->settings;
    options_apply(options, &settings);
    if (s->is_stage) return SPRAT_OK;
    TRY(s->ops->queue_create(s->model->device, &settings, &s->queue, err));
    sprat_status status = s->model->waits_for_inputs ? SPRAT_OK : sprat_session_prepare(s, err);
    return s->misfit ? SPRAT_OK : status; /* the least shapes need not suit each other */
}

static sprat_status create_session(sprat_model *model, const sprat_options *options, void *lent_queue,
                                   sprat_session **result, sprat_error *err) {
    sprat_session *s = calloc(1, sizeof *s);
    if (!s) return out_of_memory(err);
    model->references++;
    s->model = model;
    s->ops = model->device->ops;
    s->queue = lent_queue;
    s->is_stage = lent_queue;
    sprat_status status = start_session(s, options, err);
    if (status == SPRAT_OK)
        *result = s;
    else
        sprat_session_free(s);
    return status;
}

sprat_status sprat_session_create(sprat_model *model, const sprat_options *options, sprat_session **result,
                                  sprat_error *err) {
    if (result) *result = NULL;
    if (!model || !result) return error_set(err, SPRAT_INVALID, "the model or the place for the session is NULL");
    if (!model->device) return error_set(err, SPRAT_UNAVAILABLE, "the model was loaded with device 'none'");
    return create_session(model, options, NULL, result, err);
}

sprat_status session_create_stage(sprat_model *model, void *queue, sprat_session **result, sprat_error *err) {
    return create_session(model, NULL, queue, result, err);
}

void sprat_session_free(sprat_session *s) {
    if (!s) return;
    if (s->pending || s->armed) s->ops->wait(s->queue, NULL);
    for (int i = 0; i < KEPT_STEPS; i++) end_step(s, &s->steps[i]);
    for (int i = 0; s->inputs && i < s->model->inputs.count + s->model->outputs.count; i++) {
        Slot *slot = &s->inputs[i];
        DeviceBuffer *buffers[] = {&slot->own[0], &slot->own[1], &slot->true_shape};
        for (int b = 0; b < COUNT(buffers); b++) session_release(s, buffers[b]);
        if (!s->is_stage) slot_release_halves(slot);
    }
    for (size_t i = 0; i < s->import_count; i++) session_release(s, &s->imports[i]);
    if (!s->is_stage) s->ops->queue_destroy(s->queue);
    sprat_model_free(s->model);
    free(s->inputs);
    free(s->asked);
    free(s->imports);
    free(s->port_buffers);
    free(s->kernels);
    free(s->spans);
    free(s);
}
