/* Giving a session its inputs, and finding its outputs. */
#include "runtime/session.h"

#include "runtime/tensor.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static sprat_status check_index(const sprat_session *s, bool is_output, int index, sprat_error *err) {
    if (!s) return no_session(err);
    int count = is_output ? s->model->outputs.count : s->model->inputs.count;
    if (index >= 0 && index < count) return SPRAT_OK;
    return error_set(err, SPRAT_INVALID, "there is no %s %d: the model has %d", is_output ? "output" : "input", index,
                     count);
}

static sprat_status name_input(const sprat_session *s, int index, sprat_status status, sprat_error *err) {
    return status ? error_prefix(err, status, "input '%s'", s->model->inputs.items[index].name) : status;
}

/* The CPU has one memory. */
static sprat_memory memory_here(const sprat_session *s, sprat_memory memory) {
    return s->ops->runs_on_host || memory == SPRAT_HOST ? SPRAT_HOST : SPRAT_DEVICE;
}

static sprat_status check_shape(const sprat_port *port, const sprat_tensor *tensor, sprat_error *err) {
    bool fits = port->rank == tensor->rank;
    for (int i = 0; fits && i < port->rank; i++) fits = port->dims[i] < 0 || port->dims[i] == tensor->dims[i];
    if (fits || port->rank < 0) return SPRAT_OK;
    char expected[MAX_RANK * 24] = "", *end = expected;
    for (int i = 0; i < port->rank; i++) {
        if (i) end = stpcpy(end, ", ");
        end += port->dims[i] >= 0 ? snprintf(end, 22, "%" PRId64, port->dims[i])
                                  : snprintf(end, 22, "%.20s", port->dim_names[i] ? port->dim_names[i] : "?");
    }
    return error_set(err, SPRAT_INVALID, "expected shape [%s], got %s", expected,
                     shape_text(tensor_shape(tensor)).text);
}

static sprat_status check_bindable(const sprat_session *s, const sprat_port *port, const sprat_tensor *tensor,
                                   sprat_error *err) {
    if (port->state >= 0) return error_set(err, SPRAT_INVALID, "it is a state, which cannot be bound");
    TRY(tensor_check(tensor, false, err));
    if (s->ops->kind == DEVICE_PIPELINE && tensor->memory != SPRAT_HOST)
        return error_set(err, SPRAT_UNSUPPORTED, "a model on several devices has its ports in host memory");
    if (port->dtype && tensor->dtype != port->dtype) /* without a type here, the plan's is checked later */
        return error_set(err, SPRAT_INVALID, "expected type %s, got %s", sprat_dtype_name(port->dtype),
                         sprat_dtype_name(tensor->dtype));
    if (s->ops->runs_on_host && (uintptr_t)tensor->data % sprat_dtype_size(tensor->dtype))
        return error_set(err, SPRAT_INVALID, "the buffer is not aligned to its elements");
    size_t size = sprat_tensor_bytes(tensor);
    if (!size || memory_here(s, tensor->memory) == SPRAT_HOST) return SPRAT_OK;
    return s->ops->accept(s->queue, &(DeviceBuffer){.device = tensor->data, .size = size}, err);
}

static void point_slot(sprat_session *s, Slot *slot, sprat_memory memory, void *callers) {
    if (slot->memory == memory && slot->callers == callers) return;
    if (slot->callers && slot->memory == SPRAT_DEVICE) session_disarm(s);
    s->wired = false;
    slot->memory = memory;
    slot->callers = callers;
}

static void give_shape(sprat_session *s, Slot *slot, Shape shape) {
    if (!shape_equal(slot->shape, shape)) s->chosen = false;
    slot->shape = shape;
    slot->given = true;
}

static sprat_status set_input(sprat_session *s, int index, const sprat_tensor *tensor, sprat_error *err) {
    const sprat_port *port = &s->model->inputs.items[index];
    TRY(tensor_check(tensor, !s->ops->runs_on_host || s->ops->kind == DEVICE_PIPELINE, err));
    TRY(check_shape(port, tensor, err));
    TRY(tensor_check_conversion(tensor, port->dtype, err));
    TRY(sprat_session_wait(s, err));

    Slot *slot = &s->inputs[index];
    Shape shape = tensor_shape(tensor);
    TRY(session_reserve_input(s, index, shape, SPRAT_HOST, err));
    tensor_convert(tensor, port->dtype, slot->own[SPRAT_HOST].host);
    point_slot(s, slot, SPRAT_HOST, NULL);
    give_shape(s, slot, shape);
    if (port->state < 0) return SPRAT_OK;
    slot->parked = true;
    bool has_place = s->chosen && s->sized;
    s->sized = false;
    for (int i = 0; has_place && i < s->model->states.count; i++)
        if (s->model->states.items[i].input == index) TRY(state_store(s, &session_executable(s)->states.items[i], err));
    s->sized = has_place;
    return SPRAT_OK;
}

sprat_status sprat_session_set_input(sprat_session *s, int index, const sprat_tensor *tensor, sprat_error *err) {
    TRY(check_index(s, false, index, err));
    return name_input(s, index, set_input(s, index, tensor, err), err);
}

sprat_status sprat_session_bind_input(sprat_session *s, int index, const sprat_tensor *tensor, sprat_error *err) {
    TRY(check_index(s, false, index, err));
    const sprat_port *port = &s->model->inputs.items[index];
    TRY(name_input(s, index, check_bindable(s, port, tensor, err), err));
    TRY(name_input(s, index, check_shape(port, tensor, err), err));
    if (!sprat_tensor_bytes(tensor)) { /* its data may be NULL, which would mean our own buffer */
        sprat_tensor empty = tensor_of(tensor->dtype, tensor_shape(tensor), NULL);
        return sprat_session_set_input(s, index, &empty, err);
    }
    point_slot(s, &s->inputs[index], memory_here(s, tensor->memory), tensor->data);
    give_shape(s, &s->inputs[index], tensor_shape(tensor));
    return SPRAT_OK;
}

sprat_status session_keep_on_device(sprat_session *s, int input, Shape shape, sprat_error *err) {
    TRY(session_reserve_input(s, input, shape, SPRAT_DEVICE, err));
    point_slot(s, &s->inputs[input], SPRAT_DEVICE, NULL);
    give_shape(s, &s->inputs[input], shape);
    return SPRAT_OK;
}

static sprat_status describe_state(sprat_session *s, int input, sprat_memory memory, sprat_tensor *tensor,
                                   sprat_error *err) {
    const Slot *slot = &s->inputs[input];
    bool is_settled = slot->shape.rank >= 0 && (slot->given || s->chosen);
    sprat_status status = is_settled ? SPRAT_OK : sprat_session_prepare(s, err);
    bool is_unchanged = s->misfit && slot->shape.rank >= 0; /* by inputs that no plan takes */
    if (status && !is_unchanged) return status;
    *tensor = tensor_of(s->model->inputs.items[input].dtype, slot->shape, NULL);
    tensor->memory = memory;
    if (memory == SPRAT_DEVICE) return state_on_device(s, input, &tensor->data, err);
    TRY(state_fetch(s, input, err));
    tensor->data = slot->own[SPRAT_HOST].host;
    return SPRAT_OK;
}

sprat_status sprat_session_input(sprat_session *s, int index, sprat_memory memory, sprat_tensor *tensor,
                                 sprat_error *err) {
    TRY(check_index(s, false, index, err));
    if (!tensor) return error_set(err, SPRAT_INVALID, "the tensor is NULL");
    const sprat_port *port = &s->model->inputs.items[index];
    Slot *slot = &s->inputs[index];
    memory = memory_here(s, memory);
    if (port->state >= 0) return describe_state(s, index, memory, tensor, err);
    if (!slot->given) TRY(sprat_session_prepare(s, err));

    DeviceBuffer *own = &slot->own[memory];
    if (!own->device || own->size < input_bytes(s, index) || slot->callers || slot->memory != memory)
        TRY(session_reserve_input(s, index, slot->shape, memory, err));
    point_slot(s, slot, memory, NULL);
    slot->given = true;
    *tensor = tensor_of(port->dtype, slot->shape, memory == SPRAT_HOST ? own->host : own->device);
    tensor->memory = memory;
    return SPRAT_OK;
}

sprat_status sprat_session_bind_output(sprat_session *s, int index, const sprat_tensor *tensor, sprat_error *err) {
    TRY(check_index(s, true, index, err));
    sprat_port port = s->model->outputs.items[index];
    if (s->model->specialise) port.dtype = 0; /* the file may declare none, or the wrong one */
    Slot *slot = &s->outputs[index];
    void *callers = tensor ? tensor->data : NULL;
    sprat_status status = callers ? check_bindable(s, &port, tensor, err) : SPRAT_OK;
    if (status != SPRAT_OK) return error_prefix(err, status, "output '%s'", port.name);
    sprat_memory memory = memory_here(s, tensor ? tensor->memory : SPRAT_HOST);
    if (memory == SPRAT_HOST || s->stages) TRY(sprat_session_wait(s, err)); /* which copies out the staged ones */
    point_slot(s, slot, memory, callers);
    if (!callers) return SPRAT_OK;
    if (!shape_equal(tensor_shape(tensor), slot->callers_shape) || tensor->dtype != slot->callers_type)
        s->wired = false;
    slot->callers_type = tensor->dtype;
    slot->callers_shape = tensor_shape(tensor);
    return SPRAT_OK;
}

/* Giving the next inputs must not disturb the last outputs, so they are prepared again only if they have no place. */
static bool has_place(const sprat_session *s, int index) {
    const Slot *slot = &s->outputs[index];
    if (!s->has_run) return false;
    size_t size = shape_bytes(slot->shape, session_executable(s)->outputs.items[index].type);
    if (slot->callers) return slot->spills || shape_bytes(slot->callers_shape, slot->callers_type) >= size;
    return slot->own[slot->memory].device && slot->own[slot->memory].size >= size;
}

sprat_status sprat_session_output(sprat_session *s, int index, sprat_tensor *tensor, sprat_error *err) {
    TRY(check_index(s, true, index, err));
    if (!tensor) return error_set(err, SPRAT_INVALID, "the tensor is NULL");
    const Slot *slot = &s->outputs[index];
    int state = s->model->outputs.items[index].state;
    if (state >= 0) return describe_state(s, state, slot->memory, tensor, err);
    if (!has_place(s, index)) TRY(sprat_session_prepare(s, err));

    const Port *port = &session_executable(s)->outputs.items[index];
    if (port->sized_at_run_time) TRY(sprat_session_wait(s, err));
    const DeviceBuffer *own = &slot->own[slot->memory];
    void *data = slot->memory == SPRAT_HOST ? own->host : own->device;
    *tensor = tensor_of(port->type, slot->shape, slot->callers ? slot->callers : data);
    tensor->memory = slot->memory;
    return SPRAT_OK;
}
