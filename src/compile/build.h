/* From functions, whichever front end made them, to an artifact or a model. */
#pragma once

#include "backend/target.h"
#include "graph/function.h"
#include "runtime/model.h"

/* The variants of one model, all in one job. */
typedef LIST(const Function *) Variants;

/* Compiles for the devices in the options and writes an artifact. It runs inside the variants' job. */
void variants_save(Variants variants, const sprat_options *options, const char *path);

/* Compiles into a model. The variants' job may end once this returns, except under device "ref". */
sprat_status variants_load(Variants variants, const sprat_options *options, sprat_model **model, sprat_error *err);

/* Runs a front end in `job`. */
typedef Variants FrontEnd(Job *job, void *context);

/* These run inside the model's job, and give the front end another that lasts only as long as it is needed.
 * model_compile completes an empty model; it returns false, with the reason, if the front end fails with
 * SPRAT_UNPINNED. model_compile_variant adds the front end's one variant to a model that has its device, and that keeps
 * the files of the variant's graph. */
bool model_compile(sprat_model *model, FrontEnd *front_end, void *context, const sprat_options *options,
                   sprat_error *unpinned);
ModelPlan *model_compile_variant(sprat_model *model, FrontEnd *front_end, void *context, const sprat_options *options,
                                 int variant, bool shares_weights);

/* Takes a device for a model that has no plan yet. */
void model_await_inputs(sprat_model *model, const sprat_options *options);

/* Of a pipeline: its members', joined as their names are. */
const char *resolve_target(Job *job, const DeviceRequest *request);

TargetOptions target_options(Job *job, const sprat_options *options, const char *target);
Executable executable_of(const Function *function, int variant, const Plan *plan);

/* Loads a plan's code to see that it can be. The result has what the driver built from its source. */
const Plan *plan_built_by(Job *job, const DeviceRequest *request, const Plan *plan);

/* A new job, which ends with `owner` at the latest. */
Job **job_create_within(Job *owner);
void job_end_early(Job **job);

/* Calls body(context) inside `inner`, and passes a failure on to `outer`. */
void job_nest(Job *outer, Job *inner, void (*body)(void *context), void *context);

void report_stage(const sprat_options *options, const char *stage, int done, int total);
