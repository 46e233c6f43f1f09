/* A back end that has met no real hardware proves itself on each device before it runs a model there. */
#pragma once

#include "device/device.h"

/* The plan's last module has the kernels, which are backend/gpu/embedded/self_test.h. A process runs them once for
 * each device. A wrong answer is SPRAT_DEVICE_FAILED. */
sprat_status self_test(Device *device, const Plan *plan, sprat_error *err);
