#include "compile/oracle.h"

#include "device/cpu/memory.h"
#include "fit/fit.h"
#include "graph/evaluate.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
    Plan plan;
    const Function *function;
    const Executable *interface;
} OraclePlan;

const Plan *oracle_plan(const Function *function) {
    OraclePlan *oracle = NEW(function->graph->job, OraclePlan, 1);
    const Fitting *described = function_describe(function);
    *oracle =
        (OraclePlan){{.target = oracle_device.name, .steering = described->steering}, function, &described->interface};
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
    *code = (void *)plan;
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
    const OraclePlan *oracle;
    const Ports *ports;
    int64_t outgrown[2];
} Evaluation;

static Inputs inputs_of(Evaluation *e) {
    int count = e->oracle->interface->inputs.count;
    const int64_t *formulas = e->oracle->plan.steering.formula_count ? e->ports->inputs[count].host : NULL;
    const void **data = NEW(e->job, const void *, count);
    Shape *shapes = NEW(e->job, Shape, count);
    for (int i = 0; i < count; i++) {
        const Port *port = &e->oracle->interface->inputs.items[i];
        data[i] = e->ports->inputs[i].host;
        shapes[i] = port->shape;
        for (int axis = 0; formulas && axis < port->shape.rank; axis++)
            if (port->formulas[axis]) shapes[i].dims[axis] = formulas[port->formulas[axis] - 1];
    }
    return (Inputs){data, shapes, formulas ? formulas[0] : 0, e->outgrown};
}

static void evaluate(void *context) {
    Evaluation *e = context;
    const Function *function = e->oracle->function;
    int count = function->outputs.count;
    NodeList roots = {0};
    void **results = NEW(e->job, void *, count);
    for (int i = 0; i < count; i++) {
        results[i] = e->ports->outputs[i].host;
        PUSH(e->job, roots, function->outputs.items[i].node);
    }
    Shape *shapes = NEW(e->job, Shape, roots.count);
    graph_evaluate_step(e->job, function->graph, roots.items, roots.count, inputs_of(e), results, shapes);
    for (int i = 0, port = count; i < count; port += e->oracle->interface->outputs.items[i++].sized_at_run_time)
        if (e->oracle->interface->outputs.items[i].sized_at_run_time)
            memcpy(e->ports->outputs[port].host, shapes[i].dims, (size_t)shapes[i].rank * sizeof(int64_t));
}

/* Want of room goes into the report, as it does on a device, so that the model can grow. */
static sprat_status oracle_enqueue(void *step, const Ports *ports, UNUSED uint32_t block, sprat_error *err) {
    Evaluation e = {job_create(), step, ports};
    sprat_status status = e.job ? job_try(e.job, evaluate, &e, err) : out_of_memory(err);
    job_destroy(e.job);
    if (!e.oracle->plan.steering.report_words) return status;
    const int64_t report[] = {e.outgrown[0] != 0, e.outgrown[0], e.outgrown[1]};
    memcpy(ports->outputs[ports->output_count - 1].host, report, sizeof report);
    return report[0] ? SPRAT_OK : status;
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
