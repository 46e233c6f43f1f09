#include "compile/oracle.h"

#include "device/cpu/memory.h"
#include "graph/evaluate.h"
#include <stdlib.h>

typedef struct {
    Plan plan;
    const Function *function;
} OraclePlan;

const Plan *oracle_plan(const Function *function) {
    OraclePlan *oracle = NEW(function->graph->job, OraclePlan, 1);
    *oracle = (OraclePlan){{.target = oracle_device.name}, function};
    return &oracle->plan;
}

const Function *oracle_function(const Plan *plan) { return ((const OraclePlan *)plan)->function; }

static sprat_status oracle_open(UNUSED const DeviceRequest *request, Device **device, sprat_error *err) {
    if (!(*device = malloc(sizeof **device))) return out_of_memory(err);
    **device = (Device){&oracle_device, {.name = "ref", .target = "ref"}};
    return SPRAT_OK;
}

static void oracle_close(Device *device) { free(device); }

static sprat_status oracle_load(UNUSED Device *device, const Plan *plan, void **code, UNUSED sprat_error *err) {
    *code = (void *)oracle_function(plan);
    return SPRAT_OK;
}

static sprat_status oracle_queue_create(UNUSED Device *device, UNUSED const QueueSettings *settings, void **queue,
                                        UNUSED sprat_error *err) {
    *queue = NULL;
    return SPRAT_OK;
}

static sprat_status oracle_step_create(UNUSED void *queue, void *code, UNUSED Weights weights, void **step,
                                       UNUSED sprat_error *err) {
    *step = code;
    return SPRAT_OK;
}

static void own_nothing(UNUSED void *handle) {}

static sprat_status oracle_bind(UNUSED void *step, UNUSED const Ports *ports, UNUSED sprat_error *err) {
    return SPRAT_OK;
}

typedef struct {
    Job *job;
    const Function *function;
    const Ports *ports;
} Evaluation;

static void evaluate(void *context) {
    const Evaluation *e = context;
    const Function *function = e->function;
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(e->job, roots, function->outputs.items[i].node);
    for (int i = 0; i < function->outputs.count; i++)
        if (function->outputs.items[i].true_shape) PUSH(e->job, roots, function->outputs.items[i].true_shape);
    const void **inputs = NEW(e->job, const void *, e->ports->input_count);
    void **results = NEW(e->job, void *, roots.count);
    for (int i = 0; i < e->ports->input_count; i++) inputs[i] = e->ports->inputs[i].host;
    for (int i = 0; i < roots.count; i++) results[i] = e->ports->outputs[i].host;
    graph_evaluate(e->job, function->graph, roots.items, roots.count, inputs, results);
}

static sprat_status oracle_enqueue(void *step, const Ports *ports, UNUSED uint32_t block, sprat_error *err) {
    Evaluation e = {job_create(), step, ports};
    sprat_status status = e.job ? job_try(e.job, evaluate, &e, err) : out_of_memory(err);
    job_destroy(e.job);
    return status;
}

static sprat_status oracle_profile(UNUSED void *step, UNUSED const Ports *ports, UNUSED int repeats,
                                   UNUSED double *microseconds, sprat_error *err) {
    return error_set(err, SPRAT_UNSUPPORTED, "device 'ref' has no kernels to profile");
}

const DeviceOps oracle_device = {
    .name = "ref",
    .open = oracle_open,
    .close = oracle_close,
    .load = oracle_load,
    .unload = host_discard,
    .queue_create = oracle_queue_create,
    .queue_destroy = own_nothing,
    .step_create = oracle_step_create,
    .step_destroy = own_nothing,
    .bind = oracle_bind,
    .enqueue = oracle_enqueue,
    .profile = oracle_profile,
    HOST_MEMORY_OPS,
};
