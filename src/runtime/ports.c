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
    if (slot->memory != memory || slot->callers != callers) s->wired = false;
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
    TRY(tensor_check(tensor, !s->ops->runs_on_host, err));
    TRY(check_shape(port, tensor, err));
    TRY(tensor_check_conversion(tensor, port->dtype, err));
    TRY(sprat_session_wait(s, err));

    Slot *slot = &s->inputs[index];
    Shape shape = tensor_shape(tensor);
    size_t size = (size_t)shape_count(shape) * sprat_dtype_size(port->dtype);
    DeviceBuffer *own = &slot->own[SPRAT_HOST];
    if (port->state < 0) {
        TRY(session_reserve(s, own, size, SPRAT_HOST, err));
    } else if (!shape_equal(slot->shape, shape)) {
        s->chosen = slot->given = false; /* if what follows fails, the state starts afresh */
        slot->shape.rank = -1;
        TRY(session_reserve_state(s, slot, size, err));
    }
    tensor_convert(tensor, port->dtype, own->host);
    if (port->state >= 0) TRY(s->ops->write(s->queue, &slot->halves[s->parity], own->host, err));
    point_slot(s, slot, SPRAT_HOST, NULL);
    give_shape(s, slot, shape);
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

static sprat_status describe_state(sprat_session *s, int input, sprat_memory memory, sprat_tensor *tensor,
                                   sprat_error *err) {
    const Slot *slot = &s->inputs[input];
    const DeviceBuffer *present = &slot->halves[s->parity];
    void *data = memory == SPRAT_HOST ? slot->own[SPRAT_HOST].host : present->device;
    *tensor = tensor_of(s->model->inputs.items[input].dtype, slot->shape, data);
    tensor->memory = memory;
    if (memory == SPRAT_DEVICE) return SPRAT_OK;
    TRY(sprat_session_wait(s, err));
    return s->ops->read(s->queue, present, data, err);
}

sprat_status sprat_session_input(sprat_session *s, int index, sprat_memory memory, sprat_tensor *tensor,
                                 sprat_error *err) {
    TRY(check_index(s, false, index, err));
    if (!tensor) return error_set(err, SPRAT_INVALID, "the tensor is NULL");
    const sprat_port *port = &s->model->inputs.items[index];
    Slot *slot = &s->inputs[index];
    memory = memory_here(s, memory);
    if (!slot->given) TRY(sprat_session_prepare(s, err));
    if (port->state >= 0) return describe_state(s, index, memory, tensor, err);

    DeviceBuffer *own = &slot->own[memory];
    TRY(session_reserve(s, own, (size_t)shape_count(slot->shape) * sprat_dtype_size(port->dtype), memory, err));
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
    if (sprat_tensor_bytes(tensor) != slot->callers_size || tensor->dtype != slot->callers_type) s->wired = false;
    slot->callers_type = tensor->dtype;
    slot->callers_size = sprat_tensor_bytes(tensor);
    slot->shape = tensor_shape(tensor);
    return SPRAT_OK;
}

static sprat_status read_true_shape(sprat_session *s, const Slot *slot, const Port *port, sprat_tensor *tensor,
                                    sprat_error *err) {
    TRY(sprat_session_wait(s, err));
    memcpy(tensor->dims, slot->true_shape.host, slot->true_shape.size);
    if ((uint64_t)shape_count(tensor_shape(tensor)) <= (uint64_t)shape_count(port->shape)) return SPRAT_OK;
    return error_set(err, SPRAT_DEVICE_FAILED, "output '%s' came to shape %s, which is more than its largest, %s",
                     port->name, shape_text(tensor_shape(tensor)).text, shape_text(port->shape).text);
}

sprat_status sprat_session_output(sprat_session *s, int index, sprat_tensor *tensor, sprat_error *err) {
    TRY(check_index(s, true, index, err));
    if (!tensor) return error_set(err, SPRAT_INVALID, "the tensor is NULL");
    const Slot *slot = &s->outputs[index];
    int state = s->model->outputs.items[index].state;
    const DeviceBuffer *own = &slot->own[slot->memory];

    /* Giving the next inputs must not disturb the last outputs, so this prepares only if they have no place yet. */
    bool has_place = s->has_run && (state >= 0 ? s->chosen : slot->callers || own->device);
    if (has_place && state < 0) {
        size_t size = port_bytes(&s->steps[0].plan->executable.outputs.items[index]);
        has_place = slot->callers ? slot->callers_size >= size : own->size == size;
    }
    if (!has_place) TRY(sprat_session_prepare(s, err));

    const Port *port = &s->steps[0].plan->executable.outputs.items[index];
    if (state >= 0) return describe_state(s, state, slot->memory, tensor, err);
    void *data = slot->memory == SPRAT_HOST ? own->host : own->device;
    *tensor = tensor_of(port->type, port->shape, slot->callers ? slot->callers : data);
    tensor->memory = slot->memory;
    return port->sized_at_run_time && s->has_run ? read_true_shape(s, slot, port, tensor, err) : SPRAT_OK;
}
