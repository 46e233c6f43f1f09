/* Several devices behind the interface of one, for plans that are cut into stages.
 *
 * To its session a pipeline is a device that runs on the host. Each stage is a model of one plan, with a session of its
 * own that borrows its device's queue and the states. pipeline.c has their lives, and stages.c their steps. */
#pragma once

#include "runtime/session.h"

/* Follows the loading of these plans' code. What they share is on each device once. */
sprat_status pipeline_place_weights(Device *device, ModelPlan *const *plans, int count, sprat_error *err);

/* What a session has for one plan. */
typedef struct {
    const PipelinePlan *pipeline;
    sprat_session *stages[];
} PipelineStep;
