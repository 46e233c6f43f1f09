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

typedef enum { KERNEL_GATE, KERNEL_BELL } GateKernel;
typedef struct GateWords GateWords;

/* What a queue has for armed steps. It is all zeros until the first. */
typedef struct {
    void *module, *kernels[2];
    GateWords *words;
    uint64_t address;   /* of the words, on the GPU */
    void *armed;        /* the executable graph that is held back, or NULL */
    uint32_t rings_due; /* when all that was launched is over */
    bool ends_queue;    /* nothing is queued behind the last bell */
} Gate;

typedef struct {
    const CudaDevice *gpu;
    void *own_stream; /* steps are recorded here, since the caller's may be one that cannot be captured */
    void *stream;     /* and launched here */
    void *finished;   /* the event that a blocking wait sleeps on, or NULL */
    void *sent;       /* the event that copies to other queues wait for, or NULL */
    bool polls;       /* the driver's own wait would not spin */
    bool is_exclusive;
    size_t mapped_bytes;
    uintptr_t buffers_made; /* DeviceBuffer.backing is its number, since a new buffer may have a freed one's address */
    Gate gate;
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

/* A launch can start early only if it follows another kernel. */
sprat_status cuda_launch(const CudaDevice *gpu, CudaLaunchConfig config, void *function, void **parameters, bool early,
                         sprat_error *err);

/* ---- gate.c. The first four need the context to be current. ---- */

sprat_status gate_prepare(CudaQueue *queue, sprat_error *err);
void gate_destroy(CudaQueue *queue);
sprat_status gate_issue(const CudaQueue *queue, GateKernel kernel, bool follows_kernel, sprat_error *err);

/* Launches a graph that starts with the gate and ends with the bell. No other gate may be waiting. */
sprat_status gate_arm(CudaQueue *queue, void *executable, int64_t patience_us, sprat_error *err);

/* Unless it has `passed`, the gate had given up, and let the step run on whatever the inputs then were. */
sprat_status gate_open(CudaQueue *queue, bool *passed, sprat_error *err);
sprat_status gate_await_bell(CudaQueue *queue, sprat_error *err);

/* Comes before any other use of the queue. An armed step runs to its end, for nothing. */
void gate_disarm(CudaQueue *queue);

/* ---- peer.c ---- */

sprat_status cuda_connect(void *handle, void *source_handle, sprat_error *err);
sprat_status cuda_copy(void *handle, void *to, void *source_handle, const void *from, size_t size, sprat_error *err);

/* ---- step.c ---- */

sprat_status cuda_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err);
void cuda_step_destroy(void *handle);
sprat_status cuda_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status cuda_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err);
sprat_status cuda_arm(void *handle, const Ports *ports, int64_t patience_us, sprat_error *err);
sprat_status cuda_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds, sprat_error *err);
sprat_status cuda_profile(void *handle, const Ports *ports, int repeats, double *microseconds, sprat_error *err);

/* ---- What drives a HIP device too ---- */

void cuda_close(Device *device);
sprat_status cuda_load(Device *device, const Plan *plan, void **result, sprat_error *err);
void cuda_unload(Device *device, void *handle);
sprat_status cuda_upload(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size, void **weights,
                         sprat_error *err);
void cuda_discard(Device *device, void *weights);
sprat_status cuda_queue_create(Device *device, const QueueSettings *settings, void **result, sprat_error *err);
void cuda_queue_destroy(void *handle);
sprat_status cuda_wait(void *handle, sprat_error *err);
sprat_status cuda_allocate(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
sprat_status cuda_reserve(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
void cuda_release(void *queue, DeviceBuffer *buffer);
sprat_status cuda_write(void *handle, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                        sprat_error *err);
sprat_status cuda_read(void *handle, const DeviceBuffer *from, size_t offset, void *to, size_t size, sprat_error *err);
sprat_status cuda_accept(void *queue, const DeviceBuffer *buffer, sprat_error *err);

#define CUDA_AND_HIP_OPS                                                                                           \
    .close = cuda_close, .load = cuda_load, .unload = cuda_unload, .upload = cuda_upload, .discard = cuda_discard, \
    .queue_create = cuda_queue_create, .queue_destroy = cuda_queue_destroy, .wait = cuda_wait,                     \
    .allocate = cuda_allocate, .reserve = cuda_reserve, .release = cuda_release, .write = cuda_write,              \
    .read = cuda_read, .accept = cuda_accept, .step_create = cuda_step_create, .step_destroy = cuda_step_destroy,  \
    .bind = cuda_bind, .enqueue = cuda_enqueue, .time_block = cuda_time_block, .profile = cuda_profile
