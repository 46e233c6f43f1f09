/* The functions of OpenCL 1.2 that we use. They are found at run time, so only their types come from the headers. */
#pragma once

#include "base/common.h"

#define CL_TARGET_OPENCL_VERSION 120
#define CL_ENABLE_BETA_EXTENSIONS
#include <CL/cl_ext.h>

#define OPENCL_FUNCTIONS(X)                     \
    X(clGetPlatformIDs)                         \
    X(clGetPlatformInfo)                        \
    X(clGetDeviceIDs)                           \
    X(clGetDeviceInfo)                          \
    X(clGetExtensionFunctionAddressForPlatform) \
    X(clCreateContext)                          \
    X(clGetContextInfo)                         \
    X(clRetainContext)                          \
    X(clReleaseContext)                         \
    X(clCreateCommandQueue)                     \
    X(clGetCommandQueueInfo)                    \
    X(clRetainCommandQueue)                     \
    X(clReleaseCommandQueue)                    \
    X(clCreateBuffer)                           \
    X(clCreateImage)                            \
    X(clGetMemObjectInfo)                       \
    X(clRetainMemObject)                        \
    X(clReleaseMemObject)                       \
    X(clCreateProgramWithSource)                \
    X(clCreateProgramWithBinary)                \
    X(clBuildProgram)                           \
    X(clGetProgramInfo)                         \
    X(clGetProgramBuildInfo)                    \
    X(clReleaseProgram)                         \
    X(clCreateKernel)                           \
    X(clSetKernelArg)                           \
    X(clGetKernelWorkGroupInfo)                 \
    X(clReleaseKernel)                          \
    X(clEnqueueNDRangeKernel)                   \
    X(clEnqueueWriteBuffer)                     \
    X(clEnqueueReadBuffer)                      \
    X(clEnqueueWriteImage)                      \
    X(clEnqueueReadImage)                       \
    X(clEnqueueFillBuffer)                      \
    X(clEnqueueMapBuffer)                       \
    X(clEnqueueUnmapMemObject)                  \
    X(clGetEventProfilingInfo)                  \
    X(clReleaseEvent)                           \
    X(clFlush)                                  \
    X(clFinish)

/* From cl_khr_command_buffer. */
#define OPENCL_RECORDING_FUNCTIONS(X) \
    X(clCreateCommandBufferKHR)       \
    X(clCommandNDRangeKernelKHR)      \
    X(clFinalizeCommandBufferKHR)     \
    X(clEnqueueCommandBufferKHR)      \
    X(clReleaseCommandBufferKHR)

#define OPENCL_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    OPENCL_FUNCTIONS(OPENCL_FIELD)
    OPENCL_RECORDING_FUNCTIONS(OPENCL_FIELD)
} OpenCl;
