/* A session's life and its steps. ports.c has what callers do to its inputs and outputs. */
#include "runtime/session.h"

#include "runtime/tensor.h"
#include <stdlib.h>
#include <string.h>

sprat_status no_session(sprat_error *err) { return error_set(err, SPRAT_INVALID, "the session is NULL"); }

static void release(sprat_session *s, DeviceBuffer *buffer) {
    if (buffer->host || buffer->device) s->ops->release(s->queue, buffer);
    *buffer = (DeviceBuffer){0};
}

sprat_status session_reserve(sprat_session *s, DeviceBuffer *buffer, size_t size, sprat_memory memory,
                             sprat_error *err) {
    if (buffer->device && buffer->size == size) return SPRAT_OK;
    TRY(sprat_session_wait(s, err));
    DeviceBuffer fresh = {0};
    sprat_status status = s->ops->allocate(s->queue, size, memory, &fresh, err);
    release(s, status == SPRAT_OK ? buffer : &fresh);
    if (status != SPRAT_OK) return status;
    *buffer = fresh;
    s->wired = false;
    return SPRAT_OK;
}

sprat_status session_reserve_state(sprat_session *s, Slot *slot, size_t size, sprat_error *err) {
    TRY(session_reserve(s, &slot->own[SPRAT_HOST], size, SPRAT_HOST, err));
    TRY(session_reserve(s, &slot->halves[0], size, SPRAT_DEVICE, err));
    return session_reserve(s, &slot->halves[1], size, SPRAT_DEVICE, err);
}

static sprat_status reset_state(sprat_session *s, const Executable *executable, const State *state, sprat_error *err) {
    Slot *slot = &s->inputs[state->input];
    const Port *port = &executable->inputs.items[state->input];
    TRY(session_reserve_state(s, slot, port_bytes(port), err));
    const void *value = state->initial ? state->initial : memset(slot->own[SPRAT_HOST].host, 0, port_bytes(port));
    TRY(s->ops->write(s->queue, &slot->halves[s->parity], value, err));
    slot->shape = port->shape;
    slot->given = false;
    return SPRAT_OK;
}

/* Brings a plan's step to the front, making it in place of the least recent if need be. */
static sprat_status take_step(sprat_session *s, const ModelPlan *plan, sprat_error *err) {
    int at = 0;
    while (at < KEPT_STEPS - 1 && s->steps[at].plan != plan) at++;
    Step step = s->steps[at];
    if (step.plan != plan) {
        step = (Step){.plan = plan};
        sprat_status status = s->ops->step_create(s->queue, plan->code, plan->weights, &step.handle, err);
        s->ops->step_destroy(status == SPRAT_OK ? s->steps[at].handle : step.handle);
        if (status != SPRAT_OK) return status;
    }
    memmove(s->steps + 1, s->steps, (size_t)at * sizeof step);
    s->steps[0] = step;
    s->has_run = false;
    return SPRAT_OK;
}

static const void *host_value(const Slot *slot) {
    if (slot->memory != SPRAT_HOST || slot->halves[0].device) return NULL;
    return slot->callers ? slot->callers : slot->own[SPRAT_HOST].host;
}

/* Inputs that the caller has not given take the variant's shapes and first values. */
static sprat_status start_inputs(sprat_session *s, const Executable *executable, sprat_error *err) {
    for (int i = 0; i < executable->inputs.count; i++) {
        const Port *port = &executable->inputs.items[i];
        Slot *slot = &s->inputs[i];
        if (slot->given || s->model->inputs.items[i].state >= 0) continue;
        TRY(session_reserve(s, &slot->own[SPRAT_HOST], port_bytes(port), SPRAT_HOST, err));
        if (port->pinned)
            memcpy(slot->own[SPRAT_HOST].host, port->pinned, port_bytes(port));
        else
            memset(slot->own[SPRAT_HOST].host, 0, port_bytes(port));
        slot->shape = port->shape;
    }
    for (int i = 0; i < executable->states.count; i++) {
        const State *state = &executable->states.items[i];
        if (!shape_equal(s->inputs[state->input].shape, executable->inputs.items[state->input].shape))
            TRY(reset_state(s, executable, state, err));
    }
    return SPRAT_OK;
}

static sprat_status choose_variant(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_wait(s, err));
    s->chosen = s->wired = false;
    for (int i = 0; i < s->model->inputs.count; i++) {
        const Slot *slot = &s->inputs[i];
        s->asked[i] =
            slot->given ? tensor_of(s->model->inputs.items[i].dtype, slot->shape, host_value(slot)) : (sprat_tensor){0};
    }
    const ModelPlan *plan;
    TRY(model_find_plan(s->model, s->asked, &plan, err));
    if (plan != s->steps[0].plan) TRY(take_step(s, plan, err));
    TRY(start_inputs(s, &plan->executable, err));
    s->chosen = true;
    return SPRAT_OK;
}

static bool pins_hold(const sprat_session *s) {
    const Executable *executable = &s->steps[0].plan->executable;
    for (int i = 0; i < executable->inputs.count; i++) {
        const Port *port = &executable->inputs.items[i];
        if (!port->pinned) continue;
        const void *value = host_value(&s->inputs[i]);
        if (!value || memcmp(value, port->pinned, port_bytes(port)) != 0) return false;
    }
    return true;
}

static bool is_staged(const sprat_session *s, const Slot *slot) {
    return slot->callers && slot->memory == SPRAT_HOST && !s->ops->runs_on_host;
}

/* The buffer that kernels use for a port that is not a state. */
static sprat_status wire_port(sprat_session *s, Slot *slot, size_t size, DeviceBuffer *buffer, sprat_error *err) {
    s->stages |= is_staged(s, slot);
    if (slot->callers && !is_staged(s, slot)) {
        *buffer =
            (DeviceBuffer){.host = s->ops->runs_on_host ? slot->callers : NULL, .device = slot->callers, .size = size};
        return SPRAT_OK;
    }
    TRY(session_reserve(s, &slot->own[slot->memory], size, slot->memory, err));
    *buffer = slot->own[slot->memory];
    return SPRAT_OK;
}

static sprat_status wire_parity(sprat_session *s, int parity, sprat_error *err) {
    const Executable *executable = &s->steps[0].plan->executable;
    Ports *ports = &s->ports[parity];
    DeviceBuffer *inputs = (DeviceBuffer *)ports->inputs, *outputs = (DeviceBuffer *)ports->outputs;
    for (int i = 0; i < executable->inputs.count; i++)
        if (s->model->inputs.items[i].state >= 0)
            inputs[i] = s->inputs[i].halves[parity];
        else
            TRY(wire_port(s, &s->inputs[i], port_bytes(&executable->inputs.items[i]), &inputs[i], err));

    ports->output_count = executable->outputs.count;
    for (int i = 0; i < executable->outputs.count; i++) {
        const Port *port = &executable->outputs.items[i];
        Slot *slot = &s->outputs[i];
        int state = s->model->outputs.items[i].state;
        if (slot->callers && slot->callers_type != port->type)
            return error_set(err, SPRAT_INVALID, "output '%s': expected type %s, got %s", port->name,
                             sprat_dtype_name(port->type), sprat_dtype_name(slot->callers_type));
        if (slot->callers && slot->callers_size < port_bytes(port))
            return error_set(err, SPRAT_INVALID, "output '%s' needs room for shape %s, and its buffer has shape %s",
                             port->name, shape_text(port->shape).text, shape_text(slot->shape).text);
        if (state >= 0)
            outputs[i] = s->inputs[state].halves[!parity];
        else
            TRY(wire_port(s, slot, port_bytes(port), &outputs[i], err));
        if (!port->sized_at_run_time) continue;
        TRY(session_reserve(s, &slot->true_shape, (size_t)port->shape.rank * sizeof(int64_t), SPRAT_HOST, err));
        outputs[ports->output_count++] = slot->true_shape;
    }
    return SPRAT_OK;
}

static BufferPlace place_of(const sprat_session *s, const DeviceBuffer *buffer) {
    return s->ops->locate ? s->ops->locate(s->queue, buffer) : (BufferPlace){NULL, (uintptr_t)buffer->device};
}

static bool overlap(const sprat_session *s, const DeviceBuffer *a, const DeviceBuffer *b) {
    if (!a->size || !b->size) return false;
    BufferPlace first = place_of(s, a), second = place_of(s, b);
    return first.whole == second.whole && first.offset < second.offset + b->size &&
           second.offset < first.offset + a->size;
}

/* Kernels write outputs while they still read inputs, so an overlap would give wrong answers. */
static sprat_status check_overlaps(const sprat_session *s, sprat_error *err) {
    const sprat_model *model = s->model;
    const Ports *ports = &s->ports[0];
    for (int o = 0; o < model->outputs.count; o++) {
        bool is_callers = s->outputs[o].callers;
        for (int i = 0; i < model->inputs.count; i++)
            if ((is_callers || s->inputs[i].callers) && overlap(s, &ports->outputs[o], &ports->inputs[i]))
                return error_set(err, SPRAT_INVALID, "output '%s' overlaps input '%s'", model->outputs.items[o].name,
                                 model->inputs.items[i].name);
        for (int i = 0; is_callers && i < model->outputs.count; i++)
            if (i != o && overlap(s, &ports->outputs[o], &ports->outputs[i]))
                return error_set(err, SPRAT_INVALID, "output '%s' overlaps output '%s'", model->outputs.items[o].name,
                                 model->outputs.items[i].name);
    }
    return SPRAT_OK;
}

/* Without states, the parity stays 0. */
static int parities(const sprat_session *s) { return s->model->states.count ? 2 : 1; }

static sprat_status wire(sprat_session *s, sprat_error *err) {
    s->stages = false;
    for (int parity = 0; parity < parities(s); parity++) TRY(wire_parity(s, parity, err));
    TRY(check_overlaps(s, err));
    for (int parity = 0; parity < parities(s); parity++) TRY(s->ops->bind(s->steps[0].handle, &s->ports[parity], err));
    s->wired = true;
    return SPRAT_OK;
}

sprat_status sprat_session_prepare(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    if (!s->chosen || !pins_hold(s)) TRY(choose_variant(s, err));
    return s->wired ? SPRAT_OK : wire(s, err);
}

sprat_status session_ready(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_prepare(s, err));
    if (!s->stages) return SPRAT_OK;
    TRY(sprat_session_wait(s, err));
    for (int i = 0; i < s->model->inputs.count; i++) {
        const Slot *slot = &s->inputs[i];
        if (is_staged(s, slot)) memmove(slot->own[SPRAT_HOST].host, slot->callers, slot->own[SPRAT_HOST].size);
    }
    return SPRAT_OK;
}

sprat_status sprat_session_enqueue(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    TRY(session_ready(s, err));
    TRY(s->ops->enqueue(s->steps[0].handle, &s->ports[s->parity], err));
    s->parity = (s->parity + 1) % parities(s);
    s->pending = s->has_run = true;
    return SPRAT_OK;
}

sprat_status sprat_session_wait(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    if (!s->pending) return SPRAT_OK;
    s->pending = false;
    TRY(s->ops->wait(s->queue, err));
    for (int i = 0; s->stages && i < s->model->outputs.count; i++) {
        const Slot *slot = &s->outputs[i];
        if (is_staged(s, slot)) memmove(slot->callers, slot->own[SPRAT_HOST].host, slot->own[SPRAT_HOST].size);
    }
    return SPRAT_OK;
}

sprat_status sprat_session_run(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_enqueue(s, err));
    return sprat_session_wait(s, err);
}

sprat_status sprat_session_reset(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    TRY(sprat_session_wait(s, err));
    for (int i = 0; i < s->model->states.count; i++) {
        Slot *slot = &s->inputs[s->model->states.items[i].input];
        slot->given = false;
        slot->shape.rank = -1; /* fits no variant, so the next one starts it afresh */
    }
    const Executable *executable = s->steps[0].plan ? &s->steps[0].plan->executable : NULL;
    bool was_chosen = s->chosen;
    s->chosen = false;
    for (int i = 0; executable && i < executable->states.count; i++)
        TRY(reset_state(s, executable, &executable->states.items[i], err));
    s->chosen = was_chosen;
    return SPRAT_OK;
}

const sprat_plan *sprat_session_plan(const sprat_session *s) {
    return s && s->steps[0].plan ? &s->steps[0].plan->info : NULL;
}

static sprat_status start_session(sprat_session *s, const sprat_options *options, sprat_error *err) {
    size_t inputs = (size_t)s->model->inputs.count, outputs = (size_t)s->model->outputs.count;
    size_t per_parity = inputs + 2 * outputs;
    s->inputs = calloc(inputs + outputs + 1, sizeof *s->inputs);
    s->asked = calloc(inputs + 1, sizeof *s->asked);
    s->port_buffers = calloc(2 * per_parity + 1, sizeof *s->port_buffers);
    if (!s->inputs || !s->asked || !s->port_buffers) return out_of_memory(err);
    s->outputs = s->inputs + inputs;
    for (size_t i = 0; i < inputs; i++) s->inputs[i].shape.rank = -1;
    for (int parity = 0; parity < 2; parity++) {
        const DeviceBuffer *buffers = s->port_buffers + (size_t)parity * per_parity;
        s->ports[parity] = (Ports){buffers, buffers + inputs, (int)inputs, 0, parity};
    }
    QueueSettings settings = s->model->settings;
    options_apply(options, &settings);
    TRY(s->ops->queue_create(s->model->device, &settings, &s->queue, err));
    return s->model->waits_for_inputs ? SPRAT_OK : sprat_session_prepare(s, err);
}

sprat_status sprat_session_create(sprat_model *model, const sprat_options *options, sprat_session **result,
                                  sprat_error *err) {
    if (result) *result = NULL;
    if (!model || !result) return error_set(err, SPRAT_INVALID, "the model or the place for the session is NULL");
    if (!model->device) return error_set(err, SPRAT_UNAVAILABLE, "the model was loaded with device 'none'");
    sprat_session *s = calloc(1, sizeof *s);
    if (!s) return out_of_memory(err);
    model->references++;
    s->model = model;
    s->ops = model->device->ops;
    sprat_status status = start_session(s, options, err);
    if (status == SPRAT_OK)
        *result = s;
    else
        sprat_session_free(s);
    return status;
}

void sprat_session_free(sprat_session *s) {
    if (!s) return;
    if (s->pending) s->ops->wait(s->queue, NULL);
    for (int i = 0; i < KEPT_STEPS; i++) s->ops->step_destroy(s->steps[i].handle);
    for (int i = 0; s->inputs && i < s->model->inputs.count + s->model->outputs.count; i++) {
        Slot *slot = &s->inputs[i];
        DeviceBuffer *buffers[] = {&slot->own[0], &slot->own[1], &slot->halves[0], &slot->halves[1], &slot->true_shape};
        for (int b = 0; b < COUNT(buffers); b++) release(s, buffers[b]);
    }
    s->ops->queue_destroy(s->queue);
    sprat_model_free(s->model);
    free(s->inputs);
    free(s->asked);
    free(s->port_buffers);
    free(s->kernels);
    free(s->spans);
    free(s);
}
