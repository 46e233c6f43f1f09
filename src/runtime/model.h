/* A model, as sessions and the compiler see it. */
#pragma once

#include "artifact/artifact.h"
#include "base/table.h"
#include "runtime/fit.h"
#include "runtime/request.h"
#include "runtime/weights.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    Executable executable;
    sprat_plan info; /* lasts as long as the model */
    bool ready;      /* it was chosen for its variant, and is on the device */
    void *code;
    PlacedWeights weights;
    Sizes trial; /* room to see whether it fits */

    /* What sessions must do for it. */
    bool swaps_halves, states_grow, counts_steps, sized_at_run_time, uses_room;

    /* A superseded plan is never chosen again. Once no session has it, all of it is freed but `info`. */
    atomic_bool superseded;
    int users;
    _Atomic uint64_t last_found; /* the model's count of searches then */
    Job **job;                   /* that holds `executable`, if the model's does not */
} ModelPlan;

/* Adds a ready plan for these inputs, which are as for plan_fit, if it can. It runs inside the model's job. */
typedef void Specialise(sprat_model *model, const sprat_tensor *inputs, int64_t step);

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

    _Atomic int64_t room_needed; /* the largest size that has outgrown a plan's room, for it */

    /* Compiling holds only the first for long, so it stalls no session that has a plan to use. */
    pthread_mutex_t job_lock;  /* guards `job` and `slabs`, and is held by whoever adds or frees a plan */
    pthread_mutex_t list_lock; /* guards `plans`, and their `ready`, `trial` and `users` */
    LIST(ModelPlan *) plans;
    uint64_t searches;
    Slab *slabs;
    Table held_weights; /* of the plans that were compiled into it, by their contents */
};

/* Makes an empty model, and has `fill` complete it inside the model's job. */
sprat_status model_build(const sprat_options *options, void (*fill)(sprat_model *model, void *context), void *context,
                         sprat_model **result, sprat_error *err);

/* Calls body(context) with job_lock held, inside the model's job. */
sprat_status model_try(const sprat_model *model, void (*body)(void *context), void *context, sprat_error *err);

/* A plan that is not ready yet, and is not listed. */
ModelPlan *model_describe_plan(sprat_model *model, const Executable *executable);
ModelPlan *model_list_plan(sprat_model *model, ModelPlan *plan);

/* Takes the ports from the plans. */
void model_describe_ports(sprat_model *model);
void model_add_state(sprat_model *model, int output, int input);

void model_open_device(sprat_model *model, const DeviceRequest *request);
void model_ready_plans(sprat_model *model, ModelPlan *const *plans, int count);
void model_unready_plan(sprat_model *model, ModelPlan *plan);
void model_close_device(sprat_model *model);

/* Takes the first requested device that can run all the variants that are listed. */
void model_choose_device(sprat_model *model, RequestList requests, const sprat_options *options);

/* Reads an artifact that outlives the model, at any alignment, and takes a device that the options ask for. */
void model_load_bytes(sprat_model *model, Bytes file, const sprat_options *options);

/* file_for_job, as bytes. */
Bytes map_for_job(Job *job, const char *path, FileHold hold);

/* The first ready plan that fits the inputs, which is made if need be and if that is possible. The caller uses it until
 * it calls model_leave_plan. */
sprat_status model_find_plan(sprat_model *model, int first, const sprat_tensor *inputs, int64_t step, ModelPlan **plan,
                             sprat_error *err);
void model_leave_plan(sprat_model *model, ModelPlan *plan);

/* Whether a plan takes the inputs. */
Fit model_plan_fit(sprat_model *model, ModelPlan *plan, const sprat_tensor *inputs, int64_t step, sprat_error *why);

/* Supersedes a plan in which a step needed this much room. */
void model_outgrow(sprat_model *model, ModelPlan *plan, int64_t needed);

/* Frees the superseded plans that nobody uses. The caller holds job_lock. */
void model_sweep(sprat_model *model);

/* The plan at an index, or with `ready`, the first that is ready from there on. NULL if there is none. */
const ModelPlan *model_plan_from(const sprat_model *model, int index, bool ready);
