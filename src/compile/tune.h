/* Choosing tiles by measuring them. */
#pragma once

#include "backend/target.h"
#include "runtime/options.h"

/* target_compile, with the tiles that earlier tuning chose. With option "tune", it first looks for better ones. */
const Plan *compile_tuned(const Function *function, TargetOptions target, const DeviceRequest *request,
                          const sprat_options *options);
