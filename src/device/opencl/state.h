/* What the OpenCL device's files share. */
#pragma once

#include "device/device.h"
#include "device/opencl/api.h"

typedef struct {
    Device device;
    OpenCl cl;
    void *platform, *id, *context;
    char driver[512]; /* names the device and the driver's version, and starts each binary that they built */
    size_t largest_group, offset_alignment;
    bool records, divides_exactly;
} ClDevice;

typedef struct {
    const Plan *plan;
    void **programs;
} ClCode;

typedef struct {
    const ClDevice *gpu;
    void *queue;
} ClQueue;

/* Turns a driver's result into a status. */
sprat_status cl_check(int result, const char *call, sprat_error *err);

/* Both call the driver and give a status; the second is for a function that makes an object. `cl` and `err` must be
 * in scope. */
#define CL(function, ...) cl_check(cl->function(__VA_ARGS__), #function, err)
#define CL_MAKE(object, function, ...)               \
    ({                                               \
        int made = 0;                                \
        (object) = cl->function(__VA_ARGS__, &made); \
        cl_check(made, #function, err);              \
    })

/* platform.c */
sprat_status opencl_count(int *count, bool *installed, sprat_error *err);
sprat_status opencl_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err);
sprat_status opencl_open(const DeviceRequest *request, Device **device, sprat_error *err);
void opencl_close(Device *device);

/* program.c */
sprat_status opencl_load(Device *device, const Plan *plan, void **result, sprat_error *err);
void opencl_unload(Device *device, void *handle);
sprat_status opencl_built_binary(Device *device, void *handle, uint32_t module, Bytes *binary, sprat_error *err);

/* step.c */
sprat_status opencl_step_create(void *queue, void *code, void *weights, void **result, sprat_error *err);
void opencl_step_destroy(void *handle);
sprat_status opencl_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status opencl_enqueue(void *handle, const Ports *ports, sprat_error *err);
sprat_status opencl_profile(void *handle, const Ports *ports, int repeats, double *microseconds, sprat_error *err);
