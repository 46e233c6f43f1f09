/* From the names of devices to the devices to try. */
#pragma once

#include "artifact/artifact.h"
#include "runtime/options.h"

typedef LIST(DeviceRequest) RequestList;

bool is_device_name(const char *name);

/* Whether the last "device" option, or else $SPRAT_DEVICE, is this name. */
bool device_is(const sprat_options *options, const char *name);

/* In order of preference. "auto" gives CUDA, HIP, Metal, a Vulkan GPU, an OpenCL GPU and the CPU; "none" gives nothing.
 */
RequestList device_requests(Job *job, const sprat_options *options);

/* What a name such as "cuda:0+cpu" asks for. */
extern const DeviceOps pipeline_device;

/* The requests for each device of a pipeline. Their targets point into `names`. */
typedef struct {
    char names[1024];
    DeviceRequest items[MOST_MEMBERS];
    int count;
} Members;

/* In a pipeline's name or target, what follows its first member; else NULL. A target may have a "+" of its own. */
const char *next_member(const char *name);

/* False if the pipeline's name is malformed. A GPU that has no number, and is not the first of its kind, is numbered by
 * its turn: "cuda+cuda" is two GPUs. */
bool request_members(const DeviceRequest *pipeline, Members *members);

/* False if it names neither a device, a target nor a pipeline. */
bool request_parse(const char *name, DeviceRequest *request);

/* The back end whose name is these `length` bytes, or NULL. */
const DeviceOps *back_end_named(const char *name, size_t length);
