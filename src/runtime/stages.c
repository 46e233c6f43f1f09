/* One step of a pipeline. Only the whole session's states advance, so a stage that fails leaves all as they were. */
#include "runtime/pipeline.h"

#include "runtime/tensor.h"
#include <string.h>

static const PipelinePlan *pipeline_of(const sprat_session *s) { return session_executable(s)->plan->pipeline; }

sprat_session *stages_session(const sprat_session *s, int stage) {
    return ((const PipelineStep *)s->steps[0].handle)->stages[stage];
}

DeviceQueue stages_holder(const sprat_session *s, const State *state) {
    const sprat_session *stage = stages_session(s, pipeline_of(s)->results[state->output].stage);
    bool has_it = stage->model->inputs.items[state->input].state >= 0;
    return has_it ? (DeviceQueue){stage->ops, stage->queue} : (DeviceQueue){s->ops, s->queue};
}

/* A stage's lack of room becomes the whole plan's, so that a model which can grow does. */
static sprat_status await_stage(sprat_session *s, sprat_session *stage, sprat_status status, sprat_error *err) {
    if (!status) status = sprat_session_wait(stage, err);
    const Check *failed = status == SPRAT_LIMIT && stage->steps[0].report.size ? session_failed_check(stage) : NULL;
    int64_t *report = s->steps[0].report.host;
    if (!failed || failed->kind != CHECK_ROOM || !report) return status;
    const int64_t *words = stage->steps[0].report.host;
    report[PIPELINE_LACKS_ROOM] = 1;
    report[PIPELINE_ROOM_NEEDED] = words[failed->first];
    report[PIPELINE_ROOM] = words[failed->second];
    return status;
}

/* ---- Giving a stage its ports ---- */

static void lend_state(const Slot *slot, sprat_session *stage, int input) {
    Slot *lent = &stage->inputs[input];
    if (!shape_equal(lent->shape, slot->shape)) stage->chosen = false;
    memcpy(lent->halves, slot->halves, sizeof slot->halves);
    lent->holder = slot->holder;
    lent->in_place = slot->in_place;
    lent->layout = slot->layout;
    lent->shape = slot->shape;
    lent->given = true;
}

static sprat_status give_model_input(const sprat_session *s, sprat_session *stage, int input, sprat_error *err) {
    const sprat_port *port = &stage->model->inputs.items[input];
    if (port->state >= 0) return lend_state(&s->inputs[input], stage, input), SPRAT_OK;
    sprat_tensor tensor = tensor_of(s->model->inputs.items[input].dtype, s->inputs[input].shape, NULL);
    const DeviceBuffer *buffer = &s->ports[s->parity].inputs[input];
    if (s->inputs[input].holder.queue == stage->queue) tensor.memory = SPRAT_DEVICE;
    tensor.data = tensor.memory == SPRAT_DEVICE ? buffer->device : buffer->host;
    if (port->rank > tensor.rank && tensor.rank < MAX_RANK) tensor.rank++; /* it is empty, and brings only its sizes */
    return sprat_session_bind_input(stage, input, &tensor, err);
}

/* The host waits for what comes through its own memory, and for a stage whose checks may fail. */
static sprat_status give_crossing(sprat_session *s, sprat_session *stage, int input, Link link, sprat_error *err) {
    sprat_session *maker = stages_session(s, link.stage);
    if (maker->outputs[link.output].memory == SPRAT_HOST || maker->steps[0].report.size)
        TRY(await_stage(s, maker, SPRAT_OK, err));
    sprat_tensor tensor;
    TRY(sprat_session_output(maker, link.output, &tensor, err));
    size_t size = sprat_tensor_bytes(&tensor);
    if (tensor.memory == SPRAT_HOST || maker->queue == stage->queue || !size)
        return sprat_session_bind_input(stage, input, &tensor, err);
    TRY(session_keep_on_device(stage, input, tensor_shape(&tensor), err));
    return stage->ops->copy(stage->queue, stage->inputs[input].own[SPRAT_DEVICE].device, maker->queue, tensor.data,
                            size, err);
}

static sprat_status give_results(const sprat_session *s, int index, sprat_error *err) {
    sprat_session *stage = stages_session(s, index);
    const Executable *whole = session_executable(s);
    for (int i = 0; i < whole->outputs.count; i++) {
        Link link = pipeline_of(s)->results[i];
        if (link.stage != index || stage->model->outputs.items[link.output].state >= 0) continue;
        sprat_tensor tensor =
            tensor_of(whole->outputs.items[i].type, s->steps[0].sizes.outputs[i], s->ports[s->parity].outputs[i].host);
        TRY(sprat_session_bind_output(stage, link.output, &tensor, err));
    }
    return SPRAT_OK;
}

/* ---- Steps ---- */

static sprat_status start_stage(sprat_session *s, int index, sprat_error *err) {
    sprat_session *stage = stages_session(s, index);
    const Link *sources = pipeline_of(s)->stages[index].sources;
    int shared = s->model->inputs.count;
    for (int i = 0; i < stage->model->inputs.count; i++)
        TRY(i < shared ? give_model_input(s, stage, i, err) : give_crossing(s, stage, i, sources[i - shared], err));
    TRY(give_results(s, index, err));
    const ModelPlan *plan = stage->model->plans.items[0];
    stage->parity = plan->swaps_halves ? s->parity : 0;
    stage->step_count = s->step_count;
    if (plan->counts_steps) stage->sized = false;
    TRY(session_ready(stage, err));
    sprat_status status = session_issue(stage, err);
    stage->has_run = true;
    return status ? await_stage(s, stage, status, err) : SPRAT_OK;
}

/* Waits even after a failure, and returns the first. */
static sprat_status await_all(sprat_session *s, sprat_status status, sprat_error *err) {
    sprat_session *stage;
    for (int i = 0; (stage = stages_session(s, i)); i++)
        if (status)
            sprat_session_wait(stage, NULL);
        else
            status = await_stage(s, stage, SPRAT_OK, err);
    return status ? queue_finish(s->ops, s->queue, status, err) : SPRAT_OK;
}

sprat_status stages_issue(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_wait(s, err));
    const DeviceBuffer *report = &s->steps[0].report;
    if (report->size) memset(report->host, 0, report->size);
    sprat_status status = SPRAT_OK;
    for (int i = 0; !status && stages_session(s, i); i++) status = start_stage(s, i, err);
    return status ? await_all(s, status, err) : SPRAT_OK;
}

sprat_status stages_finish(sprat_session *s, sprat_error *err) {
    TRY(await_all(s, SPRAT_OK, err));
    const Executable *whole = session_executable(s);
    for (int i = 0; i < whole->outputs.count; i++) {
        if (!whole->outputs.items[i].sized_at_run_time) continue;
        Link link = pipeline_of(s)->results[i];
        const Shape *shape = &stages_session(s, link.stage)->outputs[link.output].shape;
        memcpy(s->outputs[i].true_shape.host, shape->dims, (size_t)shape->rank * sizeof(int64_t));
    }
    return SPRAT_OK;
}
