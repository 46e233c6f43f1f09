/* The CUDA device: the driver, modules, streams and memory. step.c has the graphs, and gate.c what arms them. */
#include "base/pages.h"
#include "device/cuda/state.h"
#include "device/driver.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_DRIVER = 12000, OLDEST_FOR_EARLY_STARTS = 12030 };

#define CUDA_SLOT(name, parameters) {#name, offsetof(Cuda, name)},
static const SymbolSlot slots[] = {CUDA_FUNCTIONS(CUDA_SLOT)};

sprat_status cuda_check(const Cuda *cu, int result, const char *call, sprat_error *err) {
    if (!result) return SPRAT_OK;
    const char *name = NULL, *text = NULL;
    cu->cuGetErrorName(result, &name);
    cu->cuGetErrorString(result, &text);
    sprat_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? SPRAT_NO_MEMORY : SPRAT_DEVICE_FAILED;
    error_set(err, status, "%s failed: %s (%s, %d)", cu->rename ? cu->rename(call) : call,
              text ? text : "unknown error", name ? name : "code", result);
    return status;
}

static sprat_status start_driver(Cuda *cu, int *count, bool *installed, sprat_error *err) {
    void *library;
    TRY(driver_open((const char *const[]){"libcuda.so.1", NULL}, "CUDA", &library, err));
    *installed = true;
    const char *missing = driver_bind(library, slots, COUNT(slots), cu);
    int version = 0;
    if (cu->cuDriverGetVersion && !cu->cuDriverGetVersion(&version) && version < OLDEST_DRIVER)
        return error_set(err, SPRAT_UNAVAILABLE, "the CUDA driver is too old: it is for CUDA %d.%d, and %d.0 is needed",
                         version / 1000, version % 1000 / 10, OLDEST_DRIVER / 1000);
    if (missing) return error_set(err, SPRAT_UNAVAILABLE, "the CUDA driver is too old: it has no %s", missing);
    if (CUDA(cuInit, 0) || CUDA(cuDeviceGetCount, count))
        return error_prefix(err, SPRAT_UNAVAILABLE, "the CUDA driver has no device to offer");
    return *count ? SPRAT_OK : error_set(err, SPRAT_UNAVAILABLE, "the CUDA driver has no device to offer");
}

static sprat_status cuda_count(int *count, bool *installed, sprat_error *err) {
    return start_driver(&(Cuda){0}, count, installed, err);
}

static sprat_status find_device(const DeviceRequest *request, CudaDevice *gpu, int *handle, sprat_error *err) {
    const Cuda *cu = &gpu->cu;
    DeviceFacts *facts = &gpu->device.facts;
    int count = 0, index = request->index < 0 ? 0 : request->index, major = 0, minor = 0, integrated = 0;
    size_t memory = 0;
    TRY(start_driver(&gpu->cu, &count, &(bool){false}, err));
    if (index >= count)
        return error_set(err, SPRAT_UNAVAILABLE, "there is no cuda:%d: the last is cuda:%d", index, count - 1);
    TRY(CUDA(cuDriverGetVersion, &gpu->version));
    TRY(CUDA(cuDeviceGet, handle, index));
    TRY(CUDA(cuDeviceGetName, facts->description, (int)sizeof facts->description, *handle));
    TRY(CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, *handle));
    TRY(CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, *handle));
    TRY(CUDA(cuDeviceGetAttribute, &facts->units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, *handle));
    TRY(CUDA(cuDeviceGetAttribute, &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, *handle));
    TRY(CUDA(cuDeviceTotalMem_v2, &memory, *handle));
    gpu->architecture = 10 * major + minor;
    gpu->integrated = integrated;
    gpu->starts_early = gpu->architecture >= 90 && gpu->version >= OLDEST_FOR_EARLY_STARTS;
    facts->memory_bytes = memory;
    snprintf(facts->name, sizeof facts->name, "cuda:%d", index);
    snprintf(facts->target, sizeof facts->target, "cuda:sm_%d", gpu->architecture);
    snprintf(facts->abilities, sizeof facts->abilities, "gpu fp16 fp64%s%s",
             gpu->architecture >= 75 ? " tensor-cores" : "", gpu->starts_early ? " dependent-launch" : "");
    return SPRAT_OK;
}

static sprat_status cuda_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    CudaDevice gpu = {0};
    TRY(find_device(request, &gpu, &(int){0}, err));
    *facts = gpu.device.facts;
    return SPRAT_OK;
}

static sprat_status cuda_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    CudaDevice *gpu = calloc(1, sizeof *gpu);
    if (!(*device = (Device *)gpu)) return out_of_memory(err);
    gpu->device.ops = &cuda_device;
    const Cuda *cu = &gpu->cu;
    int handle = 0;
    TRY(find_device(request, gpu, &handle, err));
    return CUDA(cuDevicePrimaryCtxRetain, &gpu->context, handle);
}

/* The context is kept until the process ends, as the CUDA runtime keeps it: making it again is slow. */
void cuda_close(Device *device) { free(device); }

static bool is_tegra(long architecture) {
    return architecture == 53 || architecture == 62 || architecture == 72 || architecture == 87 ||
           architecture == 101 || architecture == 110;
}

/* Machine code also runs on the later GPUs of its major architecture, but NVIDIA promises that to and from no Tegra. */
static bool runs_machine_code(long here, long architecture) {
    return here == architecture || (here / 10 == architecture / 10 && !is_tegra(here) && !is_tegra(architecture));
}

/* Code for an older architecture runs through its PTX, unless it uses features of that one alone ("sm_90a"). */
static int cuda_rank(const DeviceFacts *device, const char *target) {
    if (strncmp(target, "cuda:sm_", 8) != 0) return 0;
    char *suffix;
    long architecture = strtol(target + 8, &suffix, 10), here = strtol(device->target + 8, NULL, 10);
    if (architecture <= 0 || architecture > here || (*suffix && architecture != here)) return 0;
    return 2 * (int)(architecture + (runs_machine_code(here, architecture) ? here : 0)) + (*suffix != 0);
}

/* A driver that refuses the machine code may still compile the PTX. */
static sprat_status load_module(const CudaDevice *gpu, const char *target, const Module *module, void **loaded,
                                sprat_error *err) {
    bool needs_ptx = module->portable.data && !strncmp(target, "cuda:sm_", 8) &&
                     !runs_machine_code(gpu->architecture, strtol(target + 8, NULL, 10));
    const void *images[] = {needs_ptx ? NULL : module->binary.data, module->portable.data};
    if (!images[0] && !images[1]) return error_set(err, SPRAT_DAMAGED, "the plan has a module with no code");
    char log[512] = "";
    int result = 0;
    for (int i = 0; i < COUNT(images); i++) {
        if (!images[i]) continue;
        int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, (void *)(sizeof log - 1)};
        if (!(result = gpu->cu.cuModuleLoadDataEx(loaded, images[i], COUNT(options), options, values))) return SPRAT_OK;
        *loaded = NULL;
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return error_set(err, SPRAT_DEVICE_FAILED,
                         "the kernels are from a newer NVRTC than this driver, which is for CUDA %d.%d: update the "
                         "driver, or compile with an older NVRTC, which SPRAT_NVRTC may name",
                         gpu->version / 1000, gpu->version % 1000 / 10);
    sprat_status status = cuda_check(&gpu->cu, result, "cuModuleLoadDataEx", err);
    return *log && err ? error_set(err, status, "%s: %s", err->message, log) : status;
}

static sprat_status load_function(const Cuda *cu, const Launch *launch, void *module, void **function,
                                  sprat_error *err) {
    TRY(CUDA(cuModuleGetFunction, function, module, launch->symbol));
    if (!launch->local_bytes) return SPRAT_OK;
    int allowed = 0, needed = (int)min64(launch->local_bytes, INT32_MAX);
    TRY(CUDA(cuFuncGetAttribute, &allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, *function));
    if (allowed >= needed) return SPRAT_OK;
    return CUDA(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, needed);
}

sprat_status cuda_load(Device *device, const Plan *plan, void **result, sprat_error *err) {
    CudaCode *code = *result = calloc(1, sizeof *code);
    if (!code) return out_of_memory(err);
    code->plan = plan;
    code->modules = calloc(plan->module_count + 1, sizeof *code->modules);
    code->functions = calloc(plan->launch_count + 1, sizeof *code->functions);
    if (!code->modules || !code->functions) return out_of_memory(err);
    const CudaDevice *gpu = (const CudaDevice *)device;
    ENTER(gpu);
    for (uint32_t i = 0; i < plan->module_count; i++)
        TRY(load_module(gpu, plan->target, &plan->modules[i], &code->modules[i], err));
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        void *module = code->modules[launch->module];
        TRY(name_kernel(launch, load_function(cu, launch, module, &code->functions[i], err), err));
    }
    return SPRAT_OK;
}

void cuda_unload(Device *device, void *handle) {
    CudaCode *code = handle;
    if (!code) return;
    ENTER((CudaDevice *)device);
    for (int i = 0; code->modules && code->modules[i]; i++) cu->cuModuleUnload(code->modules[i]);
    free(code->modules);
    free(code->functions);
    free(code);
}

sprat_status cuda_malloc(const Cuda *cu, size_t size, void **memory, sprat_error *err) {
    uint64_t address = 0;
    sprat_status status = CUDA(cuMemAlloc_v2, &address, size ? size : 1);
    if (status != SPRAT_OK) return error_prefix(err, status, "could not get %zu bytes on the GPU", size);
    *memory = (void *)address;
    return SPRAT_OK;
}

sprat_status cuda_launch(const CudaDevice *gpu, CudaLaunchConfig config, void *function, void **parameters, bool early,
                         sprat_error *err) {
    const Cuda *cu = &gpu->cu;
    CudaLaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value.room = {0}};
    attribute.value.number = 1;
    if (early && gpu->starts_early) {
        config.attributes = &attribute;
        config.attribute_count = 1;
    }
    return CUDA(cuLaunchKernelEx, &config, function, parameters, NULL);
}

sprat_status cuda_upload(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size, void **weights,
                         sprat_error *err) {
    ENTER((CudaDevice *)device);
    TRY(cuda_malloc(cu, size, weights, err));
    TRY(CUDA(cuMemsetD8Async, (uint64_t)*weights, 0, size, NULL));
    for (const WeightPiece *piece = pieces; piece < pieces + count; piece++)
        TRY(CUDA(cuMemcpyHtoDAsync_v2, (uint64_t)*weights + piece->offset, piece->bytes.data, piece->bytes.size, NULL));
    return CUDA(cuStreamSynchronize, NULL);
}

void cuda_discard(Device *device, void *weights) {
    ENTER((CudaDevice *)device);
    if (weights) cu->cuMemFree_v2((uint64_t)weights);
}

sprat_status cuda_queue_create(Device *device, const QueueSettings *settings, void **result, sprat_error *err) {
    CudaQueue *queue = *result = calloc(1, sizeof *queue);
    if (!queue) return out_of_memory(err);
    *queue = (CudaQueue){.gpu = (CudaDevice *)device,
                         .is_exclusive = settings->is_exclusive,
                         .mapped_bytes = (size_t)settings->mapped_bytes};
    ENTER(queue->gpu);
    TRY(CUDA(cuStreamCreate, &queue->own_stream, CU_STREAM_NON_BLOCKING));
    queue->stream = settings->has_stream ? settings->stream : queue->own_stream;
    if (settings->blocks)
        return CUDA(cuEventCreate, &queue->finished, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    unsigned flags = 0;
    TRY(CUDA(cuCtxGetFlags, &flags));
    flags &= CU_CTX_SCHED_MASK; /* left to itself, the driver spins, except on a Tegra */
    queue->polls = flags ? flags != CU_CTX_SCHED_SPIN : queue->gpu->integrated;
    return SPRAT_OK;
}

void cuda_queue_destroy(void *handle) {
    CudaQueue *queue = handle;
    if (!queue) return;
    ENTER(queue->gpu);
    gate_destroy(queue);
    if (queue->finished) cu->cuEventDestroy_v2(queue->finished);
    if (queue->sent) cu->cuEventDestroy_v2(queue->sent);
    if (queue->own_stream) cu->cuStreamDestroy_v2(queue->own_stream);
    free(queue);
}

sprat_status cuda_wait(void *handle, sprat_error *err) {
    CudaQueue *queue = handle;
    if (queue->gate.ends_queue && !queue->finished) return gate_await_bell(queue, err);
    gate_disarm(queue);
    ENTER(queue->gpu);
    if (queue->finished) {
        TRY(CUDA(cuEventRecord, queue->finished, queue->stream));
        return CUDA(cuEventSynchronize, queue->finished);
    }
    if (!queue->polls) return CUDA(cuStreamSynchronize, queue->stream);
    int result;
    do result = cu->cuStreamQuery(queue->stream);
    while (result == CUDA_ERROR_NOT_READY);
    return cuda_check(cu, result, "cuStreamQuery", err);
}

/* A copy node costs as much as ten kernels, so kernels reach small host buffers over the bus instead. */
sprat_status cuda_allocate(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err) {
    CudaQueue *queue = handle;
    gate_disarm(queue);
    ENTER(queue->gpu);
    *buffer = (DeviceBuffer){.size = size, .copied = memory == SPRAT_HOST && size > queue->mapped_bytes};
    buffer->backing = (void *)++queue->buffers_made;
    if (memory == SPRAT_HOST) {
        TRY(CUDA(cuMemHostAlloc, &buffer->host, size ? size : 1, buffer->copied ? 0 : CU_MEMHOSTALLOC_DEVICEMAP));
        memset(buffer->host, 0, size);
    }
    if (memory == SPRAT_HOST && !buffer->copied) {
        uint64_t address = 0;
        TRY(CUDA(cuMemHostGetDevicePointer_v2, &address, buffer->host, 0));
        buffer->device = (void *)address;
        return SPRAT_OK;
    }
    TRY(cuda_malloc(cu, size, &buffer->device, err));
    if (size) TRY(CUDA(cuMemsetD8Async, (uint64_t)buffer->device, 0, size, queue->own_stream));
    return CUDA(cuStreamSynchronize, queue->own_stream);
}

/* Pinned memory is all taken at once, so a large reservation does without it, and copies more slowly. */
sprat_status cuda_reserve(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err) {
    enum { MOST_PINNED = 32 << 20 };
    CudaQueue *queue = handle;
    if (memory == SPRAT_HOST && size <= MOST_PINNED) return cuda_allocate(queue, size, memory, buffer, err);
    ENTER(queue->gpu);
    *buffer = (DeviceBuffer){.size = size, .copied = memory == SPRAT_HOST, .paged = memory == SPRAT_HOST};
    buffer->backing = (void *)++queue->buffers_made;
    if (buffer->paged && !(buffer->host = pages_reserve(size))) return out_of_memory(err);
    return cuda_malloc(cu, size, &buffer->device, err);
}

void cuda_release(void *queue, DeviceBuffer *buffer) {
    gate_disarm(queue);
    ENTER(((CudaQueue *)queue)->gpu);
    if (buffer->device && (buffer->copied || !buffer->host)) cu->cuMemFree_v2((uint64_t)buffer->device);
    if (buffer->paged)
        pages_free(buffer->host, buffer->size);
    else if (buffer->host)
        cu->cuMemFreeHost(buffer->host);
}

sprat_status cuda_write(void *handle, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                        sprat_error *err) {
    CudaQueue *queue = handle;
    gate_disarm(queue);
    ENTER(queue->gpu);
    return CUDA(cuMemcpyHtoDAsync_v2, (uint64_t)to->device + offset, from, size, queue->stream);
}

sprat_status cuda_read(void *handle, const DeviceBuffer *from, size_t offset, void *to, size_t size, sprat_error *err) {
    CudaQueue *queue = handle;
    gate_disarm(queue);
    ENTER(queue->gpu);
    return CUDA(cuMemcpyDtoHAsync_v2, to, (uint64_t)from->device + offset, size, queue->stream);
}

/* A bad address in a kernel would ruin the context for the whole process. */
sprat_status cuda_accept(void *queue, const DeviceBuffer *buffer, sprat_error *err) {
    if ((uintptr_t)buffer->device % PORT_ALIGNMENT)
        return error_set(err, SPRAT_INVALID, "the device pointer is not aligned to %d bytes", PORT_ALIGNMENT);
    ENTER(((CudaQueue *)queue)->gpu);
    uint64_t address = 0;
    if (CUDA(cuPointerGetAttribute, &address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (uint64_t)buffer->device))
        return error_prefix(err, SPRAT_INVALID, "the pointer is not to memory that this GPU can reach");
    if (address != (uint64_t)buffer->device)
        return error_set(err, SPRAT_INVALID,
                         "this GPU has that memory at another address: see cuMemHostGetDevicePointer");
    return SPRAT_OK;
}

static bool cuda_names_target(const char *name) {
    if (strncmp(name, "cuda:sm_", 8) != 0) return false;
    size_t digits = strspn(name += 8, "0123456789");
    return digits > 0 && digits < 5 && (!name[digits] || !strcmp(name + digits, "a"));
}

const DeviceOps cuda_device = {
    .name = "cuda",
    .kind = DEVICE_CUDA,
    .count = cuda_count,
    .describe = cuda_describe,
    .open = cuda_open,
    .names_target = cuda_names_target,
    .rank = cuda_rank,
    CUDA_AND_HIP_OPS,
    .connect = cuda_connect,
    .copy = cuda_copy,
    .arm = cuda_arm,
};
