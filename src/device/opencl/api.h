/* The part of OpenCL 1.2 that we use, declared here so that building needs no headers. Objects are void *.
 * tests/test_declarations.c checks this against Khronos's. */
#pragma once

#include "base/common.h"

#define OPENCL_CONSTANTS(X)                        \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)        \
    X(CL_OUT_OF_HOST_MEMORY, -6)                   \
    X(CL_INVALID_BUFFER_SIZE, -61)                 \
    X(CL_DEVICE_TYPE_GPU, 4)                       \
    X(CL_PLATFORM_VERSION, 0x0901)                 \
    X(CL_PLATFORM_NAME, 0x0902)                    \
    X(CL_DEVICE_TYPE, 0x1000)                      \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)         \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)       \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)       \
    X(CL_DEVICE_ADDRESS_BITS, 0x100D)              \
    X(CL_DEVICE_MAX_READ_IMAGE_ARGS, 0x100E)       \
    X(CL_DEVICE_MAX_WRITE_IMAGE_ARGS, 0x100F)      \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)        \
    X(CL_DEVICE_IMAGE2D_MAX_WIDTH, 0x1011)         \
    X(CL_DEVICE_IMAGE2D_MAX_HEIGHT, 0x1012)        \
    X(CL_DEVICE_IMAGE_SUPPORT, 0x1016)             \
    X(CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017)        \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)          \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)           \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)            \
    X(CL_DEVICE_NAME, 0x102B)                      \
    X(CL_DRIVER_VERSION, 0x102D)                   \
    X(CL_DEVICE_VERSION, 0x102F)                   \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                \
    X(CL_DEVICE_PLATFORM, 0x1031)                  \
    X(CL_FP_INF_NAN, 2)                            \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 1 << 7) \
    X(CL_CONTEXT_DEVICES, 0x1081)                  \
    X(CL_CONTEXT_PLATFORM, 0x1084)                 \
    X(CL_QUEUE_CONTEXT, 0x1090)                    \
    X(CL_QUEUE_DEVICE, 0x1091)                     \
    X(CL_QUEUE_PROPERTIES, 0x1093)                 \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)   \
    X(CL_QUEUE_PROFILING_ENABLE, 2)                \
    X(CL_MEM_READ_WRITE, 1)                        \
    X(CL_MEM_READ_ONLY, 4)                         \
    X(CL_MEM_ALLOC_HOST_PTR, 16)                   \
    X(CL_MEM_COPY_HOST_PTR, 32)                    \
    X(CL_MAP_READ, 1)                              \
    X(CL_MAP_WRITE, 2)                             \
    X(CL_MEM_TYPE, 0x1100)                         \
    X(CL_MEM_SIZE, 0x1102)                         \
    X(CL_MEM_HOST_PTR, 0x1103)                     \
    X(CL_MEM_CONTEXT, 0x1106)                      \
    X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)         \
    X(CL_MEM_OFFSET, 0x1108)                       \
    X(CL_PROGRAM_NUM_DEVICES, 0x1162)              \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)             \
    X(CL_PROGRAM_BINARIES, 0x1166)                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)           \
    X(CL_RGBA, 0x10B5)                             \
    X(CL_HALF_FLOAT, 0x10DD)                       \
    X(CL_FLOAT, 0x10DE)                            \
    X(CL_MEM_OBJECT_BUFFER, 0x10F0)                \
    X(CL_MEM_OBJECT_IMAGE2D, 0x10F1)               \
    X(CL_PROFILING_COMMAND_START, 0x1282)          \
    X(CL_PROFILING_COMMAND_END, 0x1283)

#ifndef CL_VERSION_1_0
#define OPENCL_CONSTANT(name, value) name = value,
enum { OPENCL_CONSTANTS(OPENCL_CONSTANT) };
#endif

/* cl_image_desc */
typedef struct {
    unsigned type;
    size_t width, height, unused_sizes[4];
    unsigned unused_counts[2];
    void *buffer;
} ClImageShape;

#define CL_QUERY unsigned what, size_t size, void *value, size_t *needed
#define CL_EVENTS unsigned wait_count, void *const *waits, void **event
#define CL_REGION unsigned blocks, const size_t *origin, const size_t *sizes, size_t row_pitch, size_t slice_pitch
#define CL_RANGE void *kernel, unsigned axes, const size_t *offset, const size_t *global, const size_t *local

/* result, name, parameters. An int result is 0 for success. */
#define OPENCL_FUNCTIONS(X)                                                                                        \
    X(int, clGetPlatformIDs, (unsigned room, void **platforms, unsigned *count))                                   \
    X(int, clGetPlatformInfo, (void *platform, CL_QUERY))                                                          \
    X(int, clGetDeviceIDs, (void *platform, uint64_t type, unsigned room, void **devices, unsigned *count))        \
    X(int, clGetDeviceInfo, (void *device, CL_QUERY))                                                              \
    X(void *, clGetExtensionFunctionAddressForPlatform, (void *platform, const char *name))                        \
    X(void *, clCreateContext,                                                                                     \
      (const intptr_t *properties, unsigned count, void *const *devices, void *notify, void *data, int *result))   \
    X(int, clGetContextInfo, (void *context, CL_QUERY))                                                            \
    X(int, clRetainContext, (void *context))                                                                       \
    X(int, clReleaseContext, (void *context))                                                                      \
    X(void *, clCreateCommandQueue, (void *context, void *device, uint64_t properties, int *result))               \
    X(int, clGetCommandQueueInfo, (void *queue, CL_QUERY))                                                         \
    X(int, clRetainCommandQueue, (void *queue))                                                                    \
    X(int, clReleaseCommandQueue, (void *queue))                                                                   \
    X(void *, clCreateBuffer, (void *context, uint64_t flags, size_t size, void *host, int *result))               \
    X(void *, clCreateImage,                                                                                       \
      (void *context, uint64_t flags, const unsigned *format, const ClImageShape *shape, void *host, int *result)) \
    X(int, clGetMemObjectInfo, (void *buffer, CL_QUERY))                                                           \
    X(int, clRetainMemObject, (void *buffer))                                                                      \
    X(int, clReleaseMemObject, (void *buffer))                                                                     \
    X(void *, clCreateProgramWithSource,                                                                           \
      (void *context, unsigned count, const char **texts, const size_t *sizes, int *result))                       \
    X(void *, clCreateProgramWithBinary,                                                                           \
      (void *context, unsigned count, void *const *devices, const size_t *sizes, const unsigned char **binaries,   \
       int *results, int *result))                                                                                 \
    X(int, clBuildProgram,                                                                                         \
      (void *program, unsigned count, void *const *devices, const char *options, void *notify, void *data))        \
    X(int, clGetProgramInfo, (void *program, CL_QUERY))                                                            \
    X(int, clGetProgramBuildInfo, (void *program, void *device, CL_QUERY))                                         \
    X(int, clReleaseProgram, (void *program))                                                                      \
    X(void *, clCreateKernel, (void *program, const char *name, int *result))                                      \
    X(int, clSetKernelArg, (void *kernel, unsigned index, size_t size, const void *value))                         \
    X(int, clGetKernelWorkGroupInfo, (void *kernel, void *device, CL_QUERY))                                       \
    X(int, clReleaseKernel, (void *kernel))                                                                        \
    X(int, clEnqueueNDRangeKernel, (void *queue, CL_RANGE, CL_EVENTS))                                             \
    X(int, clEnqueueWriteBuffer,                                                                                   \
      (void *queue, void *to, unsigned blocks, size_t offset, size_t size, const void *from, CL_EVENTS))           \
    X(int, clEnqueueReadBuffer,                                                                                    \
      (void *queue, void *from, unsigned blocks, size_t offset, size_t size, void *to, CL_EVENTS))                 \
    X(int, clEnqueueWriteImage, (void *queue, void *to, CL_REGION, const void *from, CL_EVENTS))                   \
    X(int, clEnqueueReadImage, (void *queue, void *from, CL_REGION, void *to, CL_EVENTS))                          \
    X(int, clEnqueueFillBuffer,                                                                                    \
      (void *queue, void *to, const void *pattern, size_t pattern_size, size_t offset, size_t size, CL_EVENTS))    \
    X(void *, clEnqueueMapBuffer,                                                                                  \
      (void *queue, void *buffer, unsigned blocks, uint64_t flags, size_t offset, size_t size, CL_EVENTS,          \
       int *result))                                                                                               \
    X(int, clEnqueueUnmapMemObject, (void *queue, void *buffer, void *host, CL_EVENTS))                            \
    X(int, clGetEventProfilingInfo, (void *event, CL_QUERY))                                                       \
    X(int, clReleaseEvent, (void *event))                                                                          \
    X(int, clFlush, (void *queue))                                                                                 \
    X(int, clFinish, (void *queue))

/* From cl_khr_command_buffer. */
#define OPENCL_RECORDING_FUNCTIONS(X)                                                                                 \
    X(void *, clCreateCommandBufferKHR,                                                                               \
      (unsigned count, void *const *queues, const uint64_t *properties, int *result))                                 \
    X(int, clCommandNDRangeKernelKHR,                                                                                 \
      (void *commands, void *queue, const uint64_t *properties, CL_RANGE, unsigned wait_count, const unsigned *waits, \
       unsigned *point, void **handle))                                                                               \
    X(int, clFinalizeCommandBufferKHR, (void *commands))                                                              \
    X(int, clEnqueueCommandBufferKHR, (unsigned count, void **queues, void *commands, CL_EVENTS))                     \
    X(int, clReleaseCommandBufferKHR, (void *commands))

#define OPENCL_FIELD(Result, name, parameters) Result(*name) parameters;
typedef struct {
    OPENCL_FUNCTIONS(OPENCL_FIELD)
    OPENCL_RECORDING_FUNCTIONS(OPENCL_FIELD)
} OpenCl;
