/* Our own declarations of CUDA, against NVIDIA's header where that is installed. */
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cuda_matches_its_header)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
