#include "runtime/pipeline.h"

#include "device/cpu/memory.h"
#include "device/self_test.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Devices ---- */

typedef struct {
    Device device;
    Members members;
    Device *devices[MOST_MEMBERS];
    Slab *slabs[MOST_MEMBERS];
} PipelineDevice;

static void join(char *text, size_t size, const char *more) {
    size_t used = strlen(text);
    if (used + 1 + strlen(more) < size) memcpy(stpcpy(text + used, used ? "+" : ""), more, strlen(more) + 1);
}

static sprat_status pipeline_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    PipelineDevice *p = calloc(1, sizeof *p);
    if (!(*device = (Device *)p)) return out_of_memory(err);
    p->device.ops = &pipeline_device;
    if (!request_members(request, &p->members))
        return error_set(err, SPRAT_UNAVAILABLE, "'%s' are not the names of devices", request->members);
    DeviceFacts *facts = &p->device.facts;
    for (int i = 0; i < p->members.count; i++) {
        TRY(p->members.items[i].ops->open(&p->members.items[i], &p->devices[i], err));
        join(facts->name, sizeof facts->name, p->devices[i]->facts.name);
        join(facts->target, sizeof facts->target, p->devices[i]->facts.target);
    }
    return SPRAT_OK;
}

static void pipeline_close(Device *device) {
    PipelineDevice *p = (PipelineDevice *)device;
    for (int i = 0; p && i < p->members.count; i++) p->members.items[i].ops->close(p->devices[i]);
    free(p);
}

/* `facts` are those of a pipeline that is open. */
static int pipeline_rank(const DeviceFacts *facts, const char *target) {
    const PipelineDevice *p = (const PipelineDevice *)((const char *)facts - offsetof(Device, facts));
    Members needed;
    if (!request_members(&(DeviceRequest){.members = target}, &needed) || needed.count != p->members.count) return 0;
    int sum = 0;
    for (int i = 0; i < needed.count; i++) {
        const DeviceRequest *need = &needed.items[i];
        const Device *device = p->devices[i];
        int rank = need->ops == device->ops && need->target ? device->ops->rank(&device->facts, need->target) : 0;
        if (!rank) return 0;
        sum += rank;
    }
    return sum;
}

/* ---- Plans ---- */

typedef struct {
    const PipelinePlan *pipeline;
    sprat_model *stages[]; /* which borrow their devices */
} PipelineCode;

static void describe_stage(sprat_model *model, void *executable) {
    model_list_plan(model, model_describe_plan(model, executable));
    model_describe_ports(model);
}

static sprat_status pipeline_load(Device *device, const Plan *plan, void **result, sprat_error *err) {
    const PipelineDevice *p = (PipelineDevice *)device;
    const PipelinePlan *pipeline = plan->pipeline;
    PipelineCode *code = *result = calloc(1, sizeof *code + (size_t)pipeline->stage_count * sizeof(sprat_model *));
    if (!code) return out_of_memory(err);
    code->pipeline = pipeline;
    for (int i = 0; i < pipeline->stage_count; i++) {
        const PipelineStage *stage = &pipeline->stages[i];
        Device *member = p->devices[stage->member];
        if (!member || member->ops->kind != stage->executable.plan->device)
            return error_set(err, SPRAT_DAMAGED, "the artifact is damaged: a stage is not for its device");
        TRY(model_build(NULL, describe_stage, (void *)&stage->executable, &code->stages[i], err));
        code->stages[i]->device = member;
        ModelPlan *part = code->stages[i]->plans.items[0];
        part->ready = true;
        TRY(load_after_self_test(member, stage->executable.plan, &part->code, err));
    }
    return SPRAT_OK;
}

static sprat_status place_on_member(PipelineDevice *p, int member, ModelPlan *const *plans, int plan_count,
                                    PlacedWeights **weights, sprat_error *err) {
    int count = 0;
    for (int i = 0; i < plan_count; i++) {
        const PipelineCode *code = plans[i]->code;
        for (int s = 0; s < code->pipeline->stage_count; s++) {
            if (code->pipeline->stages[s].member != member) continue;
            ModelPlan *part = code->stages[s]->plans.items[0];
            part->weights.plan = part->executable.plan;
            weights[count++] = &part->weights;
        }
    }
    return weights_place(p->devices[member], &p->slabs[member], weights, count, err);
}

sprat_status pipeline_place_weights(Device *device, ModelPlan *const *plans, int count, sprat_error *err) {
    PipelineDevice *p = (PipelineDevice *)device;
    size_t stages = 1;
    for (int i = 0; i < count; i++) stages += (size_t)plans[i]->executable.plan->pipeline->stage_count;
    PlacedWeights **weights = calloc(stages, sizeof(PlacedWeights *));
    sprat_status status = weights ? SPRAT_OK : out_of_memory(err);
    for (int i = 0; !status && i < p->members.count; i++) status = place_on_member(p, i, plans, count, weights, err);
    free(weights);
    return status;
}

static void pipeline_unload(Device *device, void *handle) {
    PipelineDevice *p = (PipelineDevice *)device;
    PipelineCode *code = handle;
    for (int i = 0; code && i < code->pipeline->stage_count && code->stages[i]; i++) {
        sprat_model *model = code->stages[i];
        model->device->ops->unload(model->device, model->plans.items[0]->code);
        weights_release(model->device, &p->slabs[code->pipeline->stages[i].member], &model->plans.items[0]->weights);
        model->device = NULL;
        sprat_model_free(model);
    }
    free(code);
}

/* ---- Queues: one for each member ---- */

static sprat_status pipeline_queue_create(Device *device, const QueueSettings *settings, void **result,
                                          sprat_error *err) {
    const PipelineDevice *p = (PipelineDevice *)device;
    DeviceQueue *queues = *result = calloc(MOST_MEMBERS + 1, sizeof *queues);
    if (!queues) return out_of_memory(err);
    if (settings->has_stream) return error_set(err, SPRAT_INVALID, "one stream cannot serve several devices");
    for (int i = 0; i < p->members.count; i++) {
        queues[i].ops = p->devices[i]->ops;
        TRY(queues[i].ops->queue_create(p->devices[i], settings, &queues[i].queue, err));
    }
    return SPRAT_OK;
}

static void pipeline_queue_destroy(void *queues) {
    for (DeviceQueue *member = queues; member && member->ops; member++) member->ops->queue_destroy(member->queue);
    free(queues);
}

static sprat_status pipeline_wait(void *queues, sprat_error *err) {
    sprat_status status = SPRAT_OK;
    for (DeviceQueue *member = queues; member->ops; member++)
        status = queue_finish(member->ops, member->queue, status, err);
    return status;
}

/* ---- Steps ---- */

static bool is_within_reach(const sprat_session *reader, const sprat_session *maker) {
    return reader->queue == maker->queue || (reader->ops == maker->ops && reader->ops->copy);
}

/* A tensor that crosses stays in device memory, unless some stage can get it only through the host. */
static sprat_status route_crossings(PipelineStep *step, int model_inputs, bool through_host, sprat_error *err) {
    for (int s = 0; s < step->pipeline->stage_count; s++) {
        const PipelineStage *stage = &step->pipeline->stages[s];
        for (int i = 0; i < stage->executable.inputs.count - model_inputs; i++) {
            sprat_session *reader = step->stages[s], *maker = step->stages[stage->sources[i].stage];
            if (is_within_reach(reader, maker) == through_host) continue;
            sprat_tensor own = {.memory = through_host ? SPRAT_HOST : SPRAT_DEVICE};
            TRY(sprat_session_bind_output(maker, stage->sources[i].output, &own, err));
            if (!through_host && reader->queue != maker->queue)
                TRY(reader->ops->connect(reader->queue, maker->queue, err));
        }
    }
    return SPRAT_OK;
}

static sprat_status pipeline_step_create(void *handle, void *loaded, UNUSED Weights weights, void **result,
                                         sprat_error *err) {
    const DeviceQueue *queues = handle;
    const PipelineCode *code = loaded;
    const PipelinePlan *pipeline = code->pipeline;
    PipelineStep *step = *result =
        calloc(1, sizeof *step + ((size_t)pipeline->stage_count + 1) * sizeof(sprat_session *));
    if (!step) return out_of_memory(err);
    step->pipeline = pipeline;
    for (int i = 0; i < pipeline->stage_count; i++)
        TRY(session_create_stage(code->stages[i], queues[pipeline->stages[i].member].queue, &step->stages[i], err));
    int model_inputs = pipeline->stage_count ? pipeline->stages[0].executable.inputs.count : 0;
    TRY(route_crossings(step, model_inputs, false, err));
    return route_crossings(step, model_inputs, true, err);
}

static void pipeline_step_destroy(void *handle) {
    PipelineStep *step = handle;
    for (int i = 0; step && step->stages[i]; i++) sprat_session_free(step->stages[i]);
    free(step);
}

/* A state that the stages borrow may have moved. */
static sprat_status pipeline_bind(void *handle, UNUSED const Ports *ports, UNUSED sprat_error *err) {
    PipelineStep *step = handle;
    for (int i = 0; step->stages[i]; i++) step->stages[i]->wired = false;
    return SPRAT_OK;
}

const DeviceOps pipeline_device = {
    .name = "pipeline",
    .kind = DEVICE_PIPELINE,
    .runs_on_host = true,
    .open = pipeline_open,
    .close = pipeline_close,
    .rank = pipeline_rank,
    .load = pipeline_load,
    .unload = pipeline_unload,
    .queue_create = pipeline_queue_create,
    .queue_destroy = pipeline_queue_destroy,
    .wait = pipeline_wait,
    .allocate = host_allocate,
    .reserve = host_reserve,
    .release = host_release,
    .write = host_write,
    .read = host_read,
    .step_create = pipeline_step_create,
    .step_destroy = pipeline_step_destroy,
    .bind = pipeline_bind,
};
