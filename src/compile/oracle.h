/* Device "ref": the evaluator behind the same interface as the real devices. */
#pragma once

#include "device/device.h"
#include "graph/function.h"

extern const DeviceOps oracle_device;

/* A plan with no launches that stands for the function, and lives in its job. */
const Plan *oracle_plan(const Function *function);
const Function *oracle_function(const Plan *plan);
