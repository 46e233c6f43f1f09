/* Our own declarations of CUDA and HIP, against the vendors' headers where those are installed. */
#include "support/harness.h"

/* This warning lets any pointer stand for another, and any integer for one of its size, but nothing else. */
#pragma GCC diagnostic error "-Wcast-function-type"
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#if defined(__clang__) && __clang_major__ >= 16
#pragma GCC diagnostic ignored "-Wcast-function-type-strict"
#endif
#define SAME_FUNCTION(Result, name, parameters) assert_int_equal(sizeof((Result(*) parameters)name), sizeof(void *));
#define SAME_CONSTANT(name, value) assert_int_equal(name, value);
#define SAME_FIELD(Ours, ours, Theirs, theirs) assert_int_equal(offsetof(Ours, ours), offsetof(Theirs, theirs))

#if __has_include(<cuda.h>)
#define __CUDA_API_VERSION_INTERNAL /* declares each function under the name that the library exports */
#include <cuda.h>

#include "device/cuda/api.h"

static void cuda_matches_its_header(UNUSED void **state) {
#define SAME_CUDA_FUNCTION(name, parameters) SAME_FUNCTION(int, name, parameters)
    CUDA_FUNCTIONS(SAME_CUDA_FUNCTION)
    CUDA_CONSTANTS(SAME_CONSTANT)
    assert_int_equal(sizeof(CudaLaunchAttribute), sizeof(CUlaunchAttribute));
    SAME_FIELD(CudaLaunchAttribute, value.number, CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
    assert_int_equal(sizeof(CudaLaunchConfig), sizeof(CUlaunchConfig));
    SAME_FIELD(CudaLaunchConfig, block, CUlaunchConfig, blockDimX);
    SAME_FIELD(CudaLaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes);
    SAME_FIELD(CudaLaunchConfig, stream, CUlaunchConfig, hStream);
    SAME_FIELD(CudaLaunchConfig, attributes, CUlaunchConfig, attrs);
    SAME_FIELD(CudaLaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
    assert_int_equal(sizeof(CudaKernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
    SAME_FIELD(CudaKernelNode, grid, CUDA_KERNEL_NODE_PARAMS_v2, gridDimX);
    SAME_FIELD(CudaKernelNode, block, CUDA_KERNEL_NODE_PARAMS_v2, blockDimX);
    SAME_FIELD(CudaKernelNode, shared_bytes, CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes);
    SAME_FIELD(CudaKernelNode, parameters, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams);
    assert_int_equal(sizeof(CudaTensorMap), sizeof(CUtensorMap));
    assert_int_equal(_Alignof(CudaTensorMap) % _Alignof(CUtensorMap), 0);
}
#else
static void cuda_matches_its_header(UNUSED void **state) { skip(); }
#endif

#define __HIP_PLATFORM_AMD__
#if __has_include(<hip/hip_runtime_api.h>)
#include <hip/hip_runtime_api.h>
#endif

#if HIP_VERSION_MAJOR >= 6
#include "device/hip/api.h"

/* A device's address is a pointer in HIP and an integer in CUDA, which only a cast's warning tells apart. */
typedef void *Address;
#define uint64_t Address
typedef struct {
    CUDA_FUNCTIONS(CUDA_FIELD)
} WithPointers;
#undef uint64_t

static void hip_matches_its_header(UNUSED void **state) {
#define SAME_HIP_FUNCTION(name, parameters) SAME_FUNCTION(hipError_t, name, parameters)
#define SAME_AS_CUDAS(cuda, hip) assert_int_equal(sizeof((__typeof__(((WithPointers *)0)->cuda))hip), sizeof(void *));
    HIP_FUNCTIONS(SAME_HIP_FUNCTION)
    HIP_TWINS(SAME_AS_CUDAS)
    HIP_TWIN_CONSTANTS(SAME_CONSTANT)
    assert_int_equal(HIP_BAD_VALUE, hipErrorInvalidValue);
    assert_int_equal(HIP_HOST_MALLOC_COHERENT, hipHostMallocCoherent);
    assert_int_equal(sizeof(HipProperties), sizeof(hipDeviceProp_tR0600));
    SAME_FIELD(HipProperties, name, hipDeviceProp_tR0600, name);
    SAME_FIELD(HipProperties, memory, hipDeviceProp_tR0600, totalGlobalMem);
    SAME_FIELD(HipProperties, units, hipDeviceProp_tR0600, multiProcessorCount);
    SAME_FIELD(HipProperties, architecture, hipDeviceProp_tR0600, gcnArchName);
    assert_int_equal(sizeof(HipKernelNode), sizeof(hipKernelNodeParams));
    SAME_FIELD(HipKernelNode, block, hipKernelNodeParams, blockDim);
    SAME_FIELD(HipKernelNode, function, hipKernelNodeParams, func);
    SAME_FIELD(HipKernelNode, grid, hipKernelNodeParams, gridDim);
    SAME_FIELD(HipKernelNode, parameters, hipKernelNodeParams, kernelParams);
    SAME_FIELD(HipKernelNode, shared_bytes, hipKernelNodeParams, sharedMemBytes);
}
#else
static void hip_matches_its_header(UNUSED void **state) { skip(); }
#endif

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cuda_matches_its_header),
                                       cmocka_unit_test(hip_matches_its_header)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
