/* A model, as sessions and the compiler see it. */
#pragma once

#include "artifact/artifact.h"
#include "runtime/request.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    Executable executable;
    sprat_plan info;
    bool ready; /* it was chosen for its variant, and is on the device */
    void *code, *weights;
    bool owns_weights; /* or else an earlier plan has the same ones */
} ModelPlan;

/* Makes and readies a plan for these inputs. One with no type was not given; `data` is NULL unless it is on the host.
 * It is called with the model's lock held, inside its job. */
typedef ModelPlan *Specialise(sprat_model *model, const sprat_tensor *inputs);

struct sprat_model {
    atomic_int references;
    Job *job; /* owns everything but what is on the device */
    Device *device;
    QueueSettings settings;
    LIST(sprat_port) inputs, outputs;
    LIST(State) states;
    MetadataList metadata;

    Specialise *specialise; /* NULL for an artifact */
    void *source;           /* for it */
    DeviceRequest request;  /* that opened the device, for it */
    bool waits_for_inputs;  /* it had no plan when it was opened */

    pthread_mutex_t lock; /* guards `job` and `plans`, which grow as sessions specialise */
    LIST(ModelPlan *) plans;
};

/* Makes an empty model, and has `fill` complete it inside the model's job. */
sprat_status model_build(const sprat_options *options, void (*fill)(sprat_model *model, void *context), void *context,
                         sprat_model **result, sprat_error *err);

/* Calls body(context) with the lock held, inside the model's job. */
sprat_status model_try(const sprat_model *model, void (*body)(void *context), void *context, sprat_error *err);

/* Lists a plan, which is not ready yet. */
ModelPlan *model_add_executable(sprat_model *model, const Executable *executable);

/* Takes the ports from the plans. */
void model_describe_ports(sprat_model *model);
void model_add_state(sprat_model *model, int output, int input);

void model_open_device(sprat_model *model, const DeviceRequest *request);
void model_ready_plan(sprat_model *model, ModelPlan *plan);
void model_close_device(sprat_model *model);

/* Reads an artifact that outlives the model, and takes the first requested device that can run all its variants. */
void model_load_artifact(sprat_model *model, Bytes file, RequestList requests, const sprat_options *options);

/* The same for bytes at any alignment, and the devices that the options ask for. */
void model_load_bytes(sprat_model *model, Bytes file, const sprat_options *options);

/* Maps a file for as long as the job lives. */
Bytes map_for_job(Job *job, const char *path);

/* A place for pages that the model frees at its end. */
Bytes *model_hold_pages(sprat_model *model);

/* The ready plan that fits the inputs (as for Specialise), which is made if need be and if that is possible. */
sprat_status model_find_plan(sprat_model *model, const sprat_tensor *inputs, const ModelPlan **plan, sprat_error *err);

/* The plan at an index, or with `ready`, the first that is ready from there on. NULL if there is none. */
const ModelPlan *model_plan_from(const sprat_model *model, int index, bool ready);
