/* From the names of devices to the devices to try. */
#pragma once

#include "runtime/options.h"

typedef LIST(DeviceRequest) RequestList;

bool is_device_name(const char *name);

/* Whether the last "device" option, or else $SPRAT_DEVICE, is this name. */
bool device_is(const sprat_options *options, const char *name);

/* In order of preference. "auto" gives CUDA, a Vulkan GPU, an OpenCL GPU and the CPU; "none" gives nothing. */
RequestList device_requests(Job *job, const sprat_options *options);

/* The back end whose name is these `length` bytes, or NULL. */
const DeviceOps *back_end_named(const char *name, size_t length);
