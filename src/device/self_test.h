/* A back end that has met no real hardware proves itself on each device before it runs a model there. */
#pragma once

#include "device/device.h"

/* As DeviceOps.load. If the device tests itself, the plan's last module has backend/gpu/embedded/self_test.h, which a
 * process runs once for each device. A wrong answer is SPRAT_DEVICE_FAILED. */
sprat_status load_after_self_test(Device *device, const Plan *plan, void **code, sprat_error *err);
