/* A model's life, its description, and finding the plan for a set of inputs. */
#include "runtime/model.h"

#include "runtime/tensor.h"
#include <stdlib.h>
#include <string.h>

const char *sprat_version(void) { return SPRAT_VERSION; }

typedef struct {
    sprat_model *model;
    void (*fill)(sprat_model *, void *);
    void *context;
} Filling;

static void fill_model(void *context) {
    const Filling *filling = context;
    filling->fill(filling->model, filling->context);
}

sprat_status model_build(const sprat_options *options, void (*fill)(sprat_model *, void *), void *context,
                         sprat_model **result, sprat_error *err) {
    if (!result) return error_set(err, SPRAT_INVALID, "the place for the model is NULL");
    *result = NULL;
    sprat_model *model = calloc(1, sizeof *model);
    if (!model) return out_of_memory(err);
    model->references = 1;
    model->settings = (QueueSettings){.spin_us = DEFAULT_SPIN_US, .mapped_bytes = DEFAULT_MAPPED_BYTES};
    options_apply(options, &model->settings);
    pthread_mutex_init(&model->lock, NULL);
    model->job = job_create();
    sprat_status status =
        model->job ? job_try(model->job, fill_model, &(Filling){model, fill, context}, err) : out_of_memory(err);
    if (status == SPRAT_OK)
        *result = model;
    else
        sprat_model_free(model);
    return status;
}

void sprat_model_free(sprat_model *model) {
    if (!model || --model->references) return;
    model_close_device(model);
    job_destroy(model->job);
    pthread_mutex_destroy(&model->lock);
    free(model);
}

sprat_status model_try(const sprat_model *model, void (*body)(void *), void *context, sprat_error *err) {
    pthread_mutex_t *lock = (pthread_mutex_t *)&model->lock;
    pthread_mutex_lock(lock);
    sprat_status status = job_try(model->job, body, context, err);
    pthread_mutex_unlock(lock);
    return status;
}

static const sprat_tensor *describe_tensors(Job *job, const Port *ports, int count) {
    sprat_tensor *tensors = NEW(job, sprat_tensor, count);
    for (int i = 0; i < count; i++) tensors[i] = tensor_of(ports[i].type, ports[i].shape, ports[i].pinned);
    return tensors;
}

ModelPlan *model_add_executable(sprat_model *model, const Executable *executable) {
    const Plan *plan = executable->plan;
    ModelPlan *entry = NEW(model->job, ModelPlan, 1);
    entry->executable = *executable;
    entry->info = (sprat_plan){
        .target = plan->target,
        .variant = executable->variant,
        .inputs = describe_tensors(model->job, executable->inputs.items, executable->inputs.count),
        .outputs = describe_tensors(model->job, executable->outputs.items, executable->outputs.count),
        .nodes = executable->node_count,
        .kernels = (int)plan->launch_count,
        .weight_bytes = plan->weight_bytes,
        .scratch_bytes = plan->scratch_bytes,
    };
    for (uint32_t i = 0; i < plan->module_count; i++)
        entry->info.code_bytes += plan->modules[i].binary.size + plan->modules[i].portable.size;
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        entry->info.flops += plan->launches[i].flops;
        entry->info.image_reads =
            (int)min64(entry->info.image_reads + (int64_t)plan->launches[i].image_reads, INT32_MAX);
    }
    PUSH(model->job, model->plans, entry);
    return entry;
}

/* What is true of a port in every plan. */
static sprat_port common_port(const sprat_model *model, bool is_output, int index) {
    sprat_port common = {.state = -1};
    for (int p = 0; p < model->plans.count; p++) {
        const Executable *executable = &model->plans.items[p]->executable;
        const Port *port = is_output ? &executable->outputs.items[index] : &executable->inputs.items[index];
        common.name = port->name;
        common.dtype = port->type;
        common.rank = p == 0 || common.rank == port->shape.rank ? port->shape.rank : -1;
        for (int i = 0; i < common.rank; i++) {
            bool fixed = !port->sized_at_run_time && (p == 0 || common.dims[i] == port->shape.dims[i]);
            common.dims[i] = fixed ? port->shape.dims[i] : -1;
        }
    }
    return common;
}

void model_add_state(sprat_model *model, int output, int input) {
    PUSH(model->job, model->states, (State){.output = output, .input = input});
    model->inputs.items[input].state = output;
    model->outputs.items[output].state = input;
}

void model_describe_ports(sprat_model *model) {
    const Executable *first = &model->plans.items[0]->executable;
    for (int i = 0; i < first->inputs.count; i++) PUSH(model->job, model->inputs, common_port(model, false, i));
    for (int i = 0; i < first->outputs.count; i++) PUSH(model->job, model->outputs, common_port(model, true, i));
    for (int i = 0; i < first->states.count; i++)
        model_add_state(model, first->states.items[i].output, first->states.items[i].input);
}

/* The first input that does not fit, or -1. */
static int misfit(const Executable *executable, const sprat_tensor *inputs) {
    for (int i = 0; i < executable->inputs.count; i++) {
        const Port *port = &executable->inputs.items[i];
        if (!inputs[i].dtype) continue;
        if (!shape_equal(port->shape, tensor_shape(&inputs[i]))) return i;
        if (port->pinned && (!inputs[i].data || memcmp(port->pinned, inputs[i].data, port_bytes(port)) != 0)) return i;
    }
    return -1;
}

typedef struct {
    sprat_model *model;
    const sprat_tensor *inputs;
    const ModelPlan *found;
} Search;

static _Noreturn void fail_to_fit(const sprat_model *model, const sprat_tensor *inputs) {
    sprat_error why = {.message = "no variant fits the inputs"};
    char separator = ':';
    for (int p = 0; p < model->plans.count; p++) {
        const Executable *executable = &model->plans.items[p]->executable;
        if (!model->plans.items[p]->ready) continue;
        int i = misfit(executable, inputs);
        const Port *port = &executable->inputs.items[i];
        Shape given = tensor_shape(&inputs[i]);
        if (!shape_equal(port->shape, given))
            error_set(&why, SPRAT_INVALID, "%s%c variant %d expects input '%s' to have shape %s, got %s", why.message,
                      separator, executable->variant, port->name, shape_text(port->shape).text, shape_text(given).text);
        else
            error_set(&why, SPRAT_INVALID, "%s%c variant %d was compiled for one value of input '%s', and %s",
                      why.message, separator, executable->variant, port->name,
                      inputs[i].data ? "got another" : "can check that only in host memory");
        separator = ';';
    }
    job_fail(model->job, SPRAT_INVALID, "%s", why.message);
}

static void search_plans(void *context) {
    Search *search = context;
    sprat_model *model = search->model;
    for (int i = 0; i < model->plans.count; i++) {
        search->found = model->plans.items[i];
        if (search->found->ready && misfit(&search->found->executable, search->inputs) < 0) return;
    }
    if (!model->specialise) fail_to_fit(model, search->inputs);
    search->found = model->specialise(model, search->inputs);
}

sprat_status model_find_plan(sprat_model *model, const sprat_tensor *inputs, const ModelPlan **plan, sprat_error *err) {
    Search search = {model, inputs, NULL};
    TRY(model_try(model, search_plans, &search, err));
    *plan = search.found;
    return SPRAT_OK;
}

const ModelPlan *model_plan_from(const sprat_model *model, int index, bool ready) {
    pthread_mutex_t *lock = (pthread_mutex_t *)&model->lock;
    pthread_mutex_lock(lock);
    while (ready && index < model->plans.count && !model->plans.items[index]->ready) index++;
    const ModelPlan *plan = index >= 0 && index < model->plans.count ? model->plans.items[index] : NULL;
    pthread_mutex_unlock(lock);
    return plan;
}

const sprat_plan *sprat_model_plan(const sprat_model *model, int index) {
    const ModelPlan *plan = model ? model_plan_from(model, index, false) : NULL;
    return plan ? &plan->info : NULL;
}

const char *sprat_model_device(const sprat_model *model) {
    return model && model->device ? model->device->facts.name : "none";
}

const char *sprat_model_target(const sprat_model *model) {
    if (!model || !model->device) return "none";
    const ModelPlan *plan = model_plan_from(model, 0, true);
    return plan ? plan->info.target : model->device->facts.target;
}

int sprat_model_input_count(const sprat_model *model) { return model ? model->inputs.count : 0; }
int sprat_model_output_count(const sprat_model *model) { return model ? model->outputs.count : 0; }

const sprat_port *sprat_model_input(const sprat_model *model, int index) {
    return index >= 0 && index < sprat_model_input_count(model) ? &model->inputs.items[index] : NULL;
}

const sprat_port *sprat_model_output(const sprat_model *model, int index) {
    return index >= 0 && index < sprat_model_output_count(model) ? &model->outputs.items[index] : NULL;
}

static int find_port(const sprat_port *ports, int count, const char *name) {
    for (int i = 0; name && i < count; i++)
        if (!strcmp(ports[i].name, name)) return i;
    return -1;
}

int sprat_model_find_input(const sprat_model *model, const char *name) {
    return model ? find_port(model->inputs.items, model->inputs.count, name) : -1;
}

int sprat_model_find_output(const sprat_model *model, const char *name) {
    return model ? find_port(model->outputs.items, model->outputs.count, name) : -1;
}

const char *sprat_model_metadata_key(const sprat_model *model, int index) {
    return model && index >= 0 && index < model->metadata.count ? model->metadata.items[index].key : NULL;
}

const char *sprat_model_metadata(const sprat_model *model, const char *key) {
    for (int i = 0; model && key && i < model->metadata.count; i++)
        if (!strcmp(model->metadata.items[i].key, key)) return model->metadata.items[i].value;
    return NULL;
}
