/* Finding the buffer that kernels get for each port. */
#include "runtime/session.h"

static void release(DeviceQueue on, DeviceBuffer *buffer) {
    if (buffer->host || buffer->device) on.ops->release(on.queue, buffer);
    *buffer = (DeviceBuffer){0};
}

void session_release(sprat_session *s, DeviceBuffer *buffer) { release((DeviceQueue){s->ops, s->queue}, buffer); }

void slot_release_halves(Slot *slot) {
    for (int half = 0; half < 2; half++) release(slot->holder, &slot->halves[half]);
}

static sprat_status reserve(sprat_session *s, DeviceQueue on, DeviceBuffer *buffer, size_t size, size_t room,
                            sprat_memory memory, sprat_error *err) {
    bool has_slack = s->steps[0].plan && plan_has_slack(session_executable(s)->plan);
    if (buffer->device && (has_slack ? buffer->size >= size : buffer->size == size)) return SPRAT_OK;
    TRY(sprat_session_wait(s, err));
    DeviceBuffer fresh = {0};
    sprat_status status = has_slack && room >= size ? on.ops->reserve(on.queue, room, memory, &fresh, err)
                                                    : on.ops->allocate(on.queue, size, memory, &fresh, err);
    release(on, status == SPRAT_OK ? buffer : &fresh);
    if (status != SPRAT_OK) return status;
    *buffer = fresh;
    s->wired = false;
    return SPRAT_OK;
}

sprat_status session_reserve(sprat_session *s, DeviceBuffer *buffer, size_t size, size_t room, sprat_memory memory,
                             sprat_error *err) {
    return reserve(s, (DeviceQueue){s->ops, s->queue}, buffer, size, room, memory, err);
}

sprat_status session_reserve_half(sprat_session *s, Slot *slot, int half, size_t size, sprat_error *err) {
    return s->is_stage ? SPRAT_OK : reserve(s, slot->holder, &slot->halves[half], size, size, SPRAT_DEVICE, err);
}

sprat_status session_reserve_input(sprat_session *s, int input, Shape shape, sprat_memory memory, sprat_error *err) {
    size_t room = s->steps[0].plan ? port_bytes(&session_executable(s)->inputs.items[input]) : 0;
    return session_reserve(s, &s->inputs[input].own[memory], shape_bytes(shape, s->model->inputs.items[input].dtype),
                           room, memory, err);
}

/* The session makes a steered plan's copies itself, at their true sizes. */
static DeviceBuffer as_port(const sprat_session *s, DeviceBuffer buffer, size_t size) {
    buffer.size = size;
    buffer.copied &= size && !plan_is_steered(session_executable(s)->plan);
    return buffer;
}

/* For a port that is not a state. */
static DeviceBuffer buffer_of(sprat_session *s, const Slot *slot, size_t size) {
    s->stages |= is_staged(s, slot);
    if (!slot->callers || is_staged(s, slot)) return as_port(s, slot->own[slot->memory], size);
    return (DeviceBuffer){.host = s->ops->runs_on_host ? slot->callers : NULL, .device = slot->callers, .size = size};
}

static DeviceBuffer half_of(const Slot *slot, int parity, size_t size) {
    DeviceBuffer half = slot->halves[slot->in_place ? 0 : parity];
    if (!slot->in_place) half.size = size;
    return half;
}

static sprat_status place_output(sprat_session *s, int index, sprat_error *err) {
    const Port *port = &session_executable(s)->outputs.items[index];
    Slot *slot = &s->outputs[index];
    Shape shape = s->steps[0].sizes.outputs[index];
    size_t size = shape_bytes(shape, port->type), shape_size = (size_t)port->shape.rank * sizeof(int64_t);
    if (slot->callers && slot->callers_type != port->type)
        return error_set(err, SPRAT_INVALID, "output '%s': expected type %s, got %s", port->name,
                         sprat_dtype_name(port->type), sprat_dtype_name(slot->callers_type));
    bool is_small = slot->callers && shape_bytes(slot->callers_shape, port->type) < size;
    slot->spills = is_small && port->sized_at_run_time && s->model->specialise && slot->memory == SPRAT_HOST;
    if (is_small && !slot->spills)
        return error_set(err, SPRAT_INVALID, "output '%s' needs room for shape %s, and its buffer has shape %s",
                         port->name, shape_text(shape).text, shape_text(slot->callers_shape).text);
    if (port->sized_at_run_time) TRY(session_reserve(s, &slot->true_shape, shape_size, shape_size, SPRAT_HOST, err));
    if (s->model->outputs.items[index].state >= 0 || (slot->callers && !is_staged(s, slot))) return SPRAT_OK;
    return session_reserve(s, &slot->own[slot->memory], size, port_bytes(port), slot->memory, err);
}

/* An own buffer that is not staged into has its input's value already. */
static sprat_status place_ports(sprat_session *s, sprat_error *err) {
    for (int i = 0; i < s->model->inputs.count; i++)
        if (is_staged(s, &s->inputs[i])) TRY(session_reserve_input(s, i, s->inputs[i].shape, SPRAT_HOST, err));
    for (int i = 0; i < s->model->outputs.count; i++) TRY(place_output(s, i, err));
    return SPRAT_OK;
}

static void wire_parity(sprat_session *s, int parity) {
    const Step *step = &s->steps[0];
    const Executable *executable = session_executable(s);
    Ports *ports = &s->ports[parity];
    DeviceBuffer *inputs = (DeviceBuffer *)ports->inputs, *outputs = (DeviceBuffer *)ports->outputs;
    ports->input_count = executable->inputs.count;
    for (int i = 0; i < executable->inputs.count; i++)
        inputs[i] = s->model->inputs.items[i].state >= 0 ? half_of(&s->inputs[i], parity, input_bytes(s, i))
                                                         : buffer_of(s, &s->inputs[i], input_bytes(s, i));
    ports->output_count = executable->outputs.count;
    for (int i = 0; i < executable->outputs.count; i++) {
        const Port *port = &executable->outputs.items[i];
        size_t size = shape_bytes(step->sizes.outputs[i], port->type);
        int state = s->model->outputs.items[i].state;
        outputs[i] = state >= 0 ? half_of(&s->inputs[state], !parity, size) : buffer_of(s, &s->outputs[i], size);
        if (port->sized_at_run_time)
            outputs[ports->output_count++] =
                as_port(s, s->outputs[i].true_shape, (size_t)port->shape.rank * sizeof(int64_t));
    }
    if (step->formulas.size) inputs[ports->input_count++] = step->formulas;
    if (step->report.size) outputs[ports->output_count++] = as_port(s, step->report, step->report.size);
}

static BufferPlace place_of(const sprat_session *s, const DeviceBuffer *buffer) {
    return s->ops->locate ? s->ops->locate(s->queue, buffer) : (BufferPlace){NULL, (uintptr_t)buffer->device};
}

static bool overlap(const sprat_session *s, const DeviceBuffer *a, const DeviceBuffer *b) {
    if (!a->size || !b->size) return false;
    if (s->ops->runs_on_host && (a->host != a->device || b->host != b->device))
        return false; /* a pipeline's GPU has it */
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

sprat_status session_wire(sprat_session *s, sprat_error *err) {
    int parities = s->steps[0].plan->swaps_halves ? 2 : 1;
    s->stages = false;
    TRY(place_ports(s, err));
    for (int parity = 0; parity < parities; parity++) wire_parity(s, parity);
    TRY(check_overlaps(s, err));
    for (int parity = 0; parity < parities; parity++) TRY(s->ops->bind(s->steps[0].handle, &s->ports[parity], err));
    s->wired = true;
    return SPRAT_OK;
}
