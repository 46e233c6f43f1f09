/* A session's states: where their values are, and how they move between the caller, steps and plans. */
#include "runtime/session.h"

#include <string.h>

static DeviceBuffer *present_half(const sprat_session *s, Slot *slot) {
    return &slot->halves[slot->in_place ? 0 : s->parity];
}

static DeviceQueue holder_of(const sprat_session *s, const State *state) {
    return session_executable(s)->plan->pipeline ? stages_holder(s, state) : (DeviceQueue){s->ops, s->queue};
}

/* The true elements lie in stretches, which begin at each index of the axes before this one. */
static int stretch_axis(const Slot *slot) {
    int axis = slot->in_place ? slot->shape.rank - 1 : 0;
    while (axis > 0 && slot->shape.dims[axis] == slot->layout.dims[axis]) axis--;
    return (int)max64(axis, 0);
}

/* Copies between the own host buffer and the present half. */
static sprat_status transfer(sprat_session *s, int input, bool stores, sprat_error *err) {
    Slot *slot = &s->inputs[input];
    size_t total = input_bytes(s, input), element = sprat_dtype_size(s->model->inputs.items[input].dtype);
    if (!total) return SPRAT_OK;
    int outer = stretch_axis(slot);
    int64_t stretches = shape_span(slot->shape, 0, outer), strides[MAX_RANK];
    shape_strides(slot->layout, strides);
    size_t size = total / (size_t)stretches;
    DeviceQueue on = slot->holder;
    sprat_status status = SPRAT_OK;
    for (int64_t i = 0; !status && i < stretches; i++) {
        size_t offset = 0;
        for (int64_t axis = outer - 1, rest = i; axis >= 0; rest /= slot->shape.dims[axis--])
            offset += (size_t)(rest % slot->shape.dims[axis] * strides[axis]) * element;
        char *host = (char *)slot->own[SPRAT_HOST].host + (size_t)i * size;
        status = stores ? on.ops->write(on.queue, present_half(s, slot), offset, host, size, err)
                        : on.ops->read(on.queue, present_half(s, slot), offset, host, size, err);
    }
    return queue_finish(on.ops, on.queue, status, err);
}

sprat_status state_fetch(sprat_session *s, int input, sprat_error *err) {
    TRY(sprat_session_wait(s, err));
    if (s->inputs[input].parked) return SPRAT_OK;
    TRY(session_reserve_input(s, input, s->inputs[input].shape, SPRAT_HOST, err));
    return transfer(s, input, false, err);
}

static size_t room_of(const Executable *executable, const State *state) {
    size_t input = port_bytes(&executable->inputs.items[state->input]),
           output = port_bytes(&executable->outputs.items[state->output]);
    return state->in_place || input > output ? input : output;
}

sprat_status state_store(sprat_session *s, const State *state, sprat_error *err) {
    Slot *slot = &s->inputs[state->input];
    size_t room = room_of(session_executable(s), state);
    slot->parked = true;
    DeviceQueue holder = holder_of(s, state);
    if (slot->holder.queue != holder.queue) slot_release_halves(slot);
    slot->holder = holder;
    for (int half = 0; half < (state->in_place ? 1 : 2); half++) TRY(session_reserve_half(s, slot, half, room, err));
    slot->in_place = state->in_place;
    slot->layout = session_executable(s)->inputs.items[state->input].shape;
    TRY(transfer(s, state->input, true, err));
    slot->parked = false;
    return SPRAT_OK;
}

sprat_status state_start(sprat_session *s, const State *state, Shape shape, sprat_error *err) {
    Slot *slot = &s->inputs[state->input];
    slot->given = false;
    slot->shape.rank = -1;
    TRY(session_reserve_input(s, state->input, shape, SPRAT_HOST, err));
    slot->shape = shape;
    if (state->initial)
        memcpy(slot->own[SPRAT_HOST].host, state->initial, input_bytes(s, state->input));
    else
        memset(slot->own[SPRAT_HOST].host, 0, input_bytes(s, state->input));
    return state_store(s, state, err);
}

static bool lies_as_wanted(const sprat_session *s, const State *state) {
    const Executable *executable = session_executable(s);
    const Slot *slot = &s->inputs[state->input];
    if (slot->parked || slot->in_place != state->in_place || slot->holder.queue != holder_of(s, state).queue)
        return false;
    if (state->in_place) return shape_equal(slot->layout, executable->inputs.items[state->input].shape);
    return slot->halves[0].size >= room_of(executable, state) && slot->halves[1].size >= room_of(executable, state);
}

sprat_status states_follow_plan(sprat_session *s, sprat_error *err) {
    const Executable *executable = session_executable(s);
    for (int i = 0; i < executable->states.count; i++) {
        const State *state = &executable->states.items[i];
        Shape wanted = s->steps[0].sizes.inputs[state->input];
        if (!shape_equal(s->inputs[state->input].shape, wanted)) {
            TRY(state_start(s, state, wanted, err));
        } else if (!lies_as_wanted(s, state)) {
            TRY(state_fetch(s, state->input, err));
            TRY(state_store(s, state, err));
        }
    }
    if (!s->steps[0].plan->swaps_halves) s->parity = 0;
    return SPRAT_OK;
}

sprat_status state_on_device(sprat_session *s, int input, void **data, sprat_error *err) {
    Slot *slot = &s->inputs[input];
    size_t size = input_bytes(s, input);
    *data = present_half(s, slot)->device;
    if (!slot->parked && (!size || shape_span(slot->shape, 0, stretch_axis(slot)) == 1)) return SPRAT_OK;
    TRY(state_fetch(s, input, err));
    TRY(session_reserve_input(s, input, slot->shape, SPRAT_DEVICE, err));
    *data = slot->own[SPRAT_DEVICE].device;
    if (!size) return SPRAT_OK;
    return queue_finish(s->ops, s->queue,
                        s->ops->write(s->queue, &slot->own[SPRAT_DEVICE], 0, slot->own[SPRAT_HOST].host, size, err),
                        err);
}

void states_advance(sprat_session *s) {
    const ModelPlan *plan = s->steps[0].plan;
    s->step_count++;
    if (plan->swaps_halves) s->parity = !s->parity;
    if (plan->counts_steps) s->sized = false;
    for (int i = 0; plan->states_grow && i < plan->executable.states.count; i++) {
        const State *state = &plan->executable.states.items[i];
        Slot *slot = &s->inputs[state->input];
        Shape next = s->outputs[state->output].shape;
        slot->given |= port_has_formulas(&plan->executable.inputs.items[state->input]);
        if (shape_equal(slot->shape, next) ||
            !state_takes_outputs_shape(&plan->executable.inputs.items[state->input],
                                       &plan->executable.outputs.items[state->output]))
            continue;
        slot->shape = next;
        slot->given = true;
        s->sized = false;
    }
}
