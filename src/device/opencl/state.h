/* What the OpenCL device's files share. */
#pragma once

#include "artifact/opencl_target.h"
#include "device/device.h"
#include "device/opencl/api.h"

enum { LONGEST_NAME = 1024 }; /* a query fails if its text does not fit, and Qualcomm's versions are long */

typedef struct {
    Device device;
    OpenCl cl;
    cl_platform_id platform;
    cl_device_id id;
    cl_context context;
    char driver[3 *
                LONGEST_NAME]; /* names the device and the driver's version, and starts each binary that they built */
    OpenclTarget reported;     /* the limits as the driver gives them */
    uint64_t largest_buffer;
    int pointer_bytes;
    bool records, divides_exactly;
} ClDevice;

/* Arguments of one place and shape share an image. */
typedef struct {
    struct {
        Argument argument;
        void *memory;
    } * items;
    size_t count;
} Images;

typedef struct {
    const Plan *plan;
    void **programs;
    Images weight_images;
} ClCode;

typedef struct {
    const ClDevice *gpu;
    cl_command_queue queue;
} ClQueue;

typedef struct {
    size_t global[3], local[3];
} ClRange;

static inline ClRange cl_range_of(const Launch *launch) {
    ClRange range;
    for (int i = 0; i < 3; i++) {
        range.local[i] = launch->block[i];
        range.global[i] = (size_t)launch->grid[i] * launch->block[i];
    }
    return range;
}

/* Turns a driver's result into a status. */
sprat_status cl_check(int result, const char *call, sprat_error *err);

/* A driver's threads do not come along into a forked child, where any call could wait for them for ever. So the child
 * gets errors, and frees nothing of the driver's. */
bool cl_is_forked(void);
sprat_status cl_refuse_fork(sprat_error *err);

/* Both call the driver and give a status; the second is for a function that makes an object. `cl` and `err` must be
 * in scope. */
#define CL(function, ...) (cl_is_forked() ? cl_refuse_fork(err) : cl_check(cl->function(__VA_ARGS__), #function, err))
#define CL_MAKE(object, function, ...)                                         \
    ({                                                                         \
        int made = 0;                                                          \
        (object) = cl_is_forked() ? NULL : cl->function(__VA_ARGS__, &made);   \
        cl_is_forked() ? cl_refuse_fork(err) : cl_check(made, #function, err); \
    })

/* platform.c */
sprat_status opencl_count(int *count, bool *installed, sprat_error *err);
sprat_status opencl_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err);
sprat_status opencl_open(const DeviceRequest *request, Device **device, sprat_error *err);
void opencl_close(Device *device);

/* opencl.c */
sprat_status cl_create_buffer(const ClDevice *gpu, uint64_t flags, Bytes bytes, void **buffer, sprat_error *err);

/* program.c */
sprat_status opencl_load(Device *device, const Plan *plan, void **result, sprat_error *err);
void opencl_unload(Device *device, void *handle);
sprat_status opencl_built_binary(Device *device, void *handle, uint32_t module, Bytes *binary, sprat_error *err);

/* images.c */
sprat_status images_create(const ClDevice *gpu, const Plan *plan, Space space, Images *images, sprat_error *err);
void *images_find(const Images *images, const Argument *argument);
void images_release(const ClDevice *gpu, Images *images);

/* step.c */
sprat_status cl_event_time(const OpenCl *cl, void *event, double *microseconds, sprat_error *err);
sprat_status opencl_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err);
void opencl_step_destroy(void *handle);
sprat_status opencl_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status opencl_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err);
sprat_status opencl_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds,
                               sprat_error *err);
