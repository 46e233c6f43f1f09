/* The part of CUDA's driver API that we use, declared here so that building needs no toolkit. Handles are void *,
 * enums and devices are int, and device addresses are uint64_t. tests/test_declarations.c checks this against cuda.h.
 */
#pragma once

#include "base/common.h"

#define CUDA_CONSTANTS(X)                                    \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                           \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)               \
    X(CUDA_ERROR_NOT_READY, 600)                             \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)          \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                    \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)      \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)      \
    X(CU_CTX_SCHED_SPIN, 1)                                  \
    X(CU_CTX_SCHED_MASK, 7)                                  \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)    \
    X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9) \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                            \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                 \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                     \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                          \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                          \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                         \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                 \
    X(CU_STREAM_NON_BLOCKING, 1)                             \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                \
    X(CU_EVENT_BLOCKING_SYNC, 1)                             \
    X(CU_EVENT_DISABLE_TIMING, 2)                            \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)

#ifndef CUDA_VERSION
#define CUDA_CONSTANT(name, value) name = value,
enum { CUDA_CONSTANTS(CUDA_CONSTANT) };
#endif

typedef struct {
    int id;
    union {
        int number;
        uint64_t room[8];
    } value;
} CudaLaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

typedef struct {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    void *kernel, *context;
} CudaKernelNode;

typedef struct {
    _Alignas(128) uint64_t opaque[16];
} CudaTensorMap;

/* By the names that the library exports. All are in CUDA 12.0, and return 0 for success. */
#define CUDA_FUNCTIONS(X)                                                                                             \
    X(cuInit, (unsigned flags))                                                                                       \
    X(cuDriverGetVersion, (int *version))                                                                             \
    X(cuGetErrorName, (int result, const char **name))                                                                \
    X(cuGetErrorString, (int result, const char **text))                                                              \
    X(cuDeviceGetCount, (int *count))                                                                                 \
    X(cuDeviceGet, (int *device, int ordinal))                                                                        \
    X(cuDeviceGetName, (char *name, int size, int device))                                                            \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                                                  \
    X(cuDeviceTotalMem_v2, (size_t * bytes, int device))                                                              \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                                         \
    X(cuCtxPushCurrent_v2, (void *context))                                                                           \
    X(cuCtxPopCurrent_v2, (void **context))                                                                           \
    X(cuCtxGetFlags, (unsigned *flags))                                                                               \
    X(cuModuleLoadDataEx, (void **module, const void *image, unsigned count, int *options, void **values))            \
    X(cuModuleUnload, (void *module))                                                                                 \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                                         \
    X(cuFuncGetAttribute, (int *value, int attribute, void *function))                                                \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                                                 \
    X(cuMemAlloc_v2, (uint64_t * address, size_t size))                                                               \
    X(cuMemFree_v2, (uint64_t address))                                                                               \
    X(cuMemHostAlloc, (void **memory, size_t size, unsigned flags))                                                   \
    X(cuMemFreeHost, (void *memory))                                                                                  \
    X(cuMemHostGetDevicePointer_v2, (uint64_t * address, void *memory, unsigned flags))                               \
    X(cuPointerGetAttribute, (void *value, int attribute, uint64_t address))                                          \
    X(cuMemsetD8Async, (uint64_t address, unsigned char value, size_t size, void *stream))                            \
    X(cuMemcpyHtoDAsync_v2, (uint64_t to, const void *from, size_t size, void *stream))                               \
    X(cuMemcpyDtoHAsync_v2, (void *to, uint64_t from, size_t size, void *stream))                                     \
    X(cuCtxEnablePeerAccess, (void *peer, unsigned flags))                                                            \
    X(cuMemcpyPeerAsync,                                                                                              \
      (uint64_t to, void *to_context, uint64_t from, void *from_context, size_t size, void *stream))                  \
    X(cuStreamWaitEvent, (void *stream, void *event, unsigned flags))                                                 \
    X(cuTensorMapEncodeTiled,                                                                                         \
      (void *map, int type, unsigned rank, void *address, const uint64_t *sizes, const uint64_t *strides,             \
       const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, int fill))             \
    X(cuTensorMapEncodeIm2col,                                                                                        \
      (void *map, int type, unsigned rank, void *address, const uint64_t *sizes, const uint64_t *strides,             \
       const int *lower, const int *upper, uint32_t channels, uint32_t pixels, const uint32_t *steps, int interleave, \
       int swizzle, int promotion, int fill))                                                                         \
    X(cuStreamCreate, (void **stream, unsigned flags))                                                                \
    X(cuStreamDestroy_v2, (void *stream))                                                                             \
    X(cuStreamQuery, (void *stream))                                                                                  \
    X(cuStreamSynchronize, (void *stream))                                                                            \
    X(cuStreamBeginCapture_v2, (void *stream, int mode))                                                              \
    X(cuStreamEndCapture, (void *stream, void **graph))                                                               \
    X(cuStreamGetCaptureInfo_v2,                                                                                      \
      (void *stream, int *state, uint64_t *id, void **graph, void *const **last, size_t *count))                      \
    X(cuLaunchKernelEx, (const CudaLaunchConfig *config, void *function, void **parameters, void **extra))            \
    X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags))                        \
    X(cuGraphUpload, (void *executable, void *stream))                                                                \
    X(cuGraphLaunch, (void *executable, void *stream))                                                                \
    X(cuGraphExecKernelNodeSetParams_v2, (void *executable, void *node, const CudaKernelNode *kernel))                \
    X(cuGraphExecDestroy, (void *executable))                                                                         \
    X(cuGraphDestroy, (void *graph))                                                                                  \
    X(cuEventCreate, (void **event, unsigned flags))                                                                  \
    X(cuEventDestroy_v2, (void *event))                                                                               \
    X(cuEventRecord, (void *event, void *stream))                                                                     \
    X(cuEventSynchronize, (void *event))                                                                              \
    X(cuEventElapsedTime, (float *milliseconds, void *start, void *end))

#define CUDA_FIELD(name, parameters) int(*name) parameters;
typedef struct {
    CUDA_FUNCTIONS(CUDA_FIELD)
    const char *(*rename)(const char *call); /* for messages, if these are another vendor's; else NULL */
} Cuda;
