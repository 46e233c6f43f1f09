/* What the CUDA device's files share. */
#pragma once

#include "device/cuda/api.h"
#include "device/device.h"

typedef struct {
    Device device;
    Cuda cu;
    void *context;     /* the primary one, which we share with the CUDA runtime and so with PyTorch */
    int architecture;  /* 90 for sm_90 */
    int version;       /* of the driver: 12030 for CUDA 12.3 */
    bool starts_early; /* graphs keep programmatic dependencies */
    bool integrated;
} CudaDevice;

typedef struct {
    const Plan *plan;
    void **modules, **functions;
} CudaCode;

typedef struct {
    const CudaDevice *gpu;
    void *own_stream; /* steps are recorded here, since the caller's may be one that cannot be captured */
    void *stream;     /* and launched here */
    void *finished;   /* the event that a blocking wait sleeps on, or NULL */
    bool polls;       /* the driver's own wait would not spin */
    size_t mapped_bytes;
    uintptr_t buffers_made; /* DeviceBuffer.backing is its number, since a new buffer may have a freed one's address */
} CudaQueue;

/* Turns a driver's result into a status, with the driver's reason. */
sprat_status cuda_check(const Cuda *cu, int result, const char *call, sprat_error *err);

/* Calls the driver and gives a status. `cu` and `err` must be in scope. */
#define CUDA(function, ...) cuda_check(cu, cu->function(__VA_ARGS__), #function, err)

/* Declares `cu`, and makes the device's context current until the end of the block. */
#define ENTER(gpu)                                                     \
    const Cuda *cu = &(gpu)->cu;                                       \
    __attribute__((cleanup(cuda_leave), unused)) const Cuda *entered = \
        cu->cuCtxPushCurrent_v2((gpu)->context) ? NULL : cu

static inline void cuda_leave(const Cuda **entered) {
    if (*entered) (*entered)->cuCtxPopCurrent_v2(&(void *){NULL});
}

static inline CudaLaunchConfig cuda_config_of(const Launch *launch, void *stream) {
    const uint32_t *grid = launch->grid, *block = launch->block;
    return (CudaLaunchConfig){{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, launch->local_bytes, stream};
}

/* The launch's grid[0] on this device. */
static inline uint32_t cuda_blocks_of(const CudaDevice *gpu, const Launch *launch) {
    uint32_t cluster = launch->persistent_cluster,
             room = (uint32_t)max64(gpu->device.facts.units, LEAST_PERSISTENT_BLOCKS);
    return cluster && launch->grid[0] > room ? room / cluster * cluster : launch->grid[0];
}

/* Never of 0 bytes, which the driver refuses. The context must be current. */
sprat_status cuda_malloc(const Cuda *cu, size_t size, void **memory, sprat_error *err);

sprat_status cuda_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err);
void cuda_step_destroy(void *handle);
sprat_status cuda_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status cuda_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err);
sprat_status cuda_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds, sprat_error *err);
sprat_status cuda_profile(void *handle, const Ports *ports, int repeats, double *microseconds, sprat_error *err);
