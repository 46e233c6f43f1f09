/* Compiling a function for several devices. */
#pragma once

#include "compile/build.h"

/* What a request comes to for a function that moves tensors: a pipeline, unless one device does all the work. */
DeviceRequest request_with_moves(const Function *function, DeviceRequest request);

/* `target` is as for one device. With `tries_code`, the drivers that are here build and load their stages. */
const Plan *compile_stages(const Function *function, TargetOptions target, const DeviceRequest *request,
                           const sprat_options *options, bool tries_code);

/* Has the ports and states, which are as they would be on one device, agree with the stages'. */
void follow_stages(Job *job, Executable *whole);
