/* What the Metal device's files share. DeviceBuffer.device is an MTLBuffer, in memory that the host shares. */
#pragma once

#include "device/device.h"
#include "device/metal/api.h"

enum { METAL_SHARED_BYTES = 32 << 10, MOST_PENDING = 32 };

typedef struct {
    Device device;
    Id handle;
} MetalDevice;

typedef struct {
    const Plan *plan;
    Id *libraries, *pipelines; /* by module, and by launch */
} MetalCode;

typedef struct {
    const MetalDevice *gpu;
    Id handle;
    Id pending[MOST_PENDING]; /* command buffers, each of which may yet fail */
    int pending_count;
} MetalQueue;

/* Full of zeros. */
sprat_status metal_new_buffer(const MetalDevice *gpu, size_t size, Id *buffer, sprat_error *err);

/* ---- code.c ---- */

sprat_status metal_load(Device *device, const Plan *plan, void **result, sprat_error *err);
void metal_unload(Device *device, void *handle);

/* Whether the pipeline can be launched so. */
sprat_status metal_check_launch(Id pipeline, const Launch *launch, sprat_error *err);

/* ---- step.c ---- */

/* A command buffer in the making. It needs an AUTORELEASE() around it. */
typedef struct {
    Id buffer, encoder;
} Commands;
sprat_status metal_begin(MetalQueue *queue, Commands *commands, sprat_error *err);
void metal_dispatch(Commands commands, Id pipeline, const Launch *launch); /* after its buffers are set */

/* With `microseconds`, it waits for them, and adds their time. */
sprat_status metal_submit(MetalQueue *queue, Commands commands, double *microseconds, sprat_error *err);
sprat_status metal_wait(void *handle, sprat_error *err);

sprat_status metal_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err);
void metal_step_destroy(void *handle);
sprat_status metal_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status metal_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err);
sprat_status metal_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds, sprat_error *err);
