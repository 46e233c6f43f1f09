/* A model's life, and its description. */
#include "runtime/model.h"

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
    pthread_mutex_init(&model->job_lock, NULL);
    pthread_mutex_init(&model->list_lock, NULL);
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
    pthread_mutex_destroy(&model->job_lock);
    pthread_mutex_destroy(&model->list_lock);
    free(model);
}

/* What is true of a port in every plan. */
static sprat_port common_port(const sprat_model *model, bool is_output, int index) {
    sprat_port common = {.state = -1};
    for (int p = 0; p < model->plans.count; p++) {
        const Executable *executable = &model->plans.items[p]->executable;
        const Port *port = is_output ? &executable->outputs.items[index] : &executable->inputs.items[index];
        if (p == 0) common.name = job_format(model->job, "%s", port->name); /* a plan may be freed */
        common.dtype = port->type;
        common.rank = p == 0 || common.rank == port->shape.rank ? port->shape.rank : -1;
        for (int i = 0; i < common.rank; i++) {
            if (port->dim_names[i]) common.dim_names[i] = job_format(model->job, "%s", port->dim_names[i]);
            bool fixed =
                !port->sized_at_run_time && !port->formulas[i] && (p == 0 || common.dims[i] == port->shape.dims[i]);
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
