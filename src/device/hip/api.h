/* The part of HIP's runtime API that we use, declared as cuda/api.h declares CUDA's. tests/test_declarations.c checks
 * this against hip_runtime_api.h. */
#pragma once

#include "device/cuda/api.h"

/* Functions that differ from CUDA's only in their names. */
#define HIP_TWINS(X)                                             \
    X(cuInit, hipInit)                                           \
    X(cuDriverGetVersion, hipRuntimeGetVersion)                  \
    X(cuGetErrorName, hipDrvGetErrorName)                        \
    X(cuGetErrorString, hipDrvGetErrorString)                    \
    X(cuDeviceGetCount, hipGetDeviceCount)                       \
    X(cuCtxGetFlags, hipGetDeviceFlags)                          \
    X(cuModuleUnload, hipModuleUnload)                           \
    X(cuModuleGetFunction, hipModuleGetFunction)                 \
    X(cuMemAlloc_v2, hipMalloc)                                  \
    X(cuMemFree_v2, hipFree)                                     \
    X(cuMemFreeHost, hipHostFree)                                \
    X(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer)     \
    X(cuPointerGetAttribute, hipPointerGetAttribute)             \
    X(cuMemsetD8Async, hipMemsetD8Async)                         \
    X(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync)                  \
    X(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync)                  \
    X(cuStreamCreate, hipStreamCreateWithFlags)                  \
    X(cuStreamDestroy_v2, hipStreamDestroy)                      \
    X(cuStreamQuery, hipStreamQuery)                             \
    X(cuStreamSynchronize, hipStreamSynchronize)                 \
    X(cuStreamBeginCapture_v2, hipStreamBeginCapture)            \
    X(cuStreamEndCapture, hipStreamEndCapture)                   \
    X(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2)     \
    X(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags) \
    X(cuGraphUpload, hipGraphUpload)                             \
    X(cuGraphLaunch, hipGraphLaunch)                             \
    X(cuGraphExecDestroy, hipGraphExecDestroy)                   \
    X(cuGraphDestroy, hipGraphDestroy)                           \
    X(cuEventCreate, hipEventCreateWithFlags)                    \
    X(cuEventDestroy_v2, hipEventDestroy)                        \
    X(cuEventRecord, hipEventRecord)                             \
    X(cuEventSynchronize, hipEventSynchronize)                   \
    X(cuEventElapsedTime, hipEventElapsedTime)

/* And so do the constants that those take. */
#define HIP_TWIN_CONSTANTS(X)                                                    \
    X(CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)                             \
    X(CUDA_ERROR_NOT_READY, hipErrorNotReady)                                    \
    X(CU_CTX_SCHED_SPIN, hipDeviceScheduleSpin)                                  \
    X(CU_CTX_SCHED_MASK, hipDeviceScheduleMask)                                  \
    X(CU_MEMHOSTALLOC_DEVICEMAP, hipHostMallocMapped)                            \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, HIP_POINTER_ATTRIBUTE_DEVICE_POINTER) \
    X(CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)                              \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, hipStreamCaptureModeThreadLocal)      \
    X(CU_EVENT_BLOCKING_SYNC, hipEventBlockingSync)                              \
    X(CU_EVENT_DISABLE_TIMING, hipEventDisableTiming)

enum { HIP_BAD_VALUE = 1, HIP_HOST_MALLOC_COHERENT = 0x40000000 };

typedef struct {
    char name[256], before_memory[32];
    size_t memory;
    char before_units[92];
    int units;
    char before_architecture[768];
    char architecture[256]; /* "gfx942:sramecc+:xnack-" */
    char rest[56];
} HipProperties;

typedef struct {
    unsigned block[3];
    void **extra, *function;
    unsigned grid[3];
    void **parameters;
    unsigned shared_bytes;
} HipKernelNode;

/* The others. All are in ROCm 6.0. */
#define HIP_FUNCTIONS(X)                                                                                      \
    X(hipGetDevicePropertiesR0600, (HipProperties * properties, int device))                                  \
    X(hipGetDevice, (int *device))                                                                            \
    X(hipSetDevice, (int device))                                                                             \
    X(hipModuleLoadData, (void **module, const void *image))                                                  \
    X(hipHostMalloc, (void **memory, size_t size, unsigned flags))                                            \
    X(hipModuleLaunchKernel,                                                                                  \
      (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
       unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra))               \
    X(hipGraphExecKernelNodeSetParams, (void *executable, void *node, const HipKernelNode *kernel))

typedef struct {
    HIP_FUNCTIONS(CUDA_FIELD)
} HipRuntime;
