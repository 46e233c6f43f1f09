/* The HIP device. Once it is open, CUDA's code drives it. */
#include "artifact/amd.h"
#include "device/cuda/state.h"
#include "device/hip/runtime.h"
#include <stdio.h>
#include <stdlib.h>

static sprat_status start_driver(const HipLibrary **hip, int *count, bool *installed, sprat_error *err) {
    TRY(hip_library(hip, err));
    *installed = true;
    const Cuda *cu = &(*hip)->as_cuda;
    if (CUDA(cuInit, 0) || CUDA(cuDeviceGetCount, count))
        return error_prefix(err, SPRAT_UNAVAILABLE, "the HIP runtime has no device to offer");
    return *count ? SPRAT_OK : error_set(err, SPRAT_UNAVAILABLE, "the HIP runtime has no device to offer");
}

static sprat_status hip_count(int *count, bool *installed, sprat_error *err) {
    return start_driver(&(const HipLibrary *){NULL}, count, installed, err);
}

static sprat_status find_device(const DeviceRequest *request, CudaDevice *gpu, sprat_error *err) {
    const HipLibrary *hip;
    int count = 0, index = request->index < 0 ? 0 : request->index;
    TRY(start_driver(&hip, &count, &(bool){false}, err));
    if (index >= count)
        return error_set(err, SPRAT_UNAVAILABLE, "there is no hip:%d: the last is hip:%d", index, count - 1);
    gpu->cu = hip->as_cuda;
    gpu->context = hip_context(index);
    HipProperties found = {0};
    TRY(cuda_check(&gpu->cu, hip->own.hipGetDevicePropertiesR0600(&found, index), "hipGetDeviceProperties", err));
    DeviceFacts *facts = &gpu->device.facts;
    *facts = (DeviceFacts){.abilities = "gpu fp16 fp64 matrices", .units = found.units, .memory_bytes = found.memory};
    snprintf(facts->name, sizeof facts->name, "hip:%d", index);
    snprintf(facts->description, sizeof facts->description, "%.150s", found.name);
    snprintf(facts->target, sizeof facts->target, "hip:%.*s", (int)strcspn(found.architecture, ":"),
             found.architecture);
    if (amd_gpu_of(facts->target)) return SPRAT_OK;
    return error_set(err, SPRAT_UNAVAILABLE,
                     "hip:%d is a %s, and HIP's targets are RDNA3, RDNA4 and gfx942: try vulkan", index,
                     facts->target + strlen("hip:"));
}

static sprat_status hip_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    CudaDevice gpu = {0};
    sprat_status status = find_device(request, &gpu, err);
    *facts = gpu.device.facts;
    return status;
}

static sprat_status hip_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    CudaDevice *gpu = calloc(1, sizeof *gpu);
    if (!(*device = (Device *)gpu)) return out_of_memory(err);
    gpu->device.ops = &hip_device;
    return find_device(request, gpu, err);
}

static bool hip_names_target(const char *name) { return amd_gpu_of(name); }

/* A code object runs on its own architecture alone. */
static int hip_rank(const DeviceFacts *device, const char *target) { return !strcmp(device->target, target); }

const DeviceOps hip_device = {
    .name = "hip",
    .kind = DEVICE_HIP,
    .tests_itself = true,
    .count = hip_count,
    .describe = hip_describe,
    .open = hip_open,
    .names_target = hip_names_target,
    .rank = hip_rank,
    CUDA_AND_HIP_OPS,
};
