/* HIP's runtime is the fake CUDA driver under other names. $SPRAT_EMULATED is then such as gfx1100. */
#define EMULATED_PREFIX "gfx"
#include "device/hip/api.h"
#include "fakes/cuda.c" // NOLINT(bugprone-suspicious-include)

#define TWIN(cuda, hip) extern __typeof__(cuda) hip __attribute__((alias(#cuda)));
HIP_TWINS(TWIN)
HIP_FUNCTIONS(DECLARE)

static _Thread_local int current_device;

int hipGetDevice(int *device) { return *device = current_device, 0; }
int hipSetDevice(int device) {
    return device < 0 || device >= fake.device_count ? INVALID : (current_device = device, 0);
}

int hipGetDevicePropertiesR0600(HipProperties *properties, UNUSED int device) {
    *properties = (HipProperties){.name = "Fake GPU", .memory = 1 << 30, .units = fake.units};
    snprintf(properties->architecture, sizeof properties->architecture, "%s:xnack-", getenv("SPRAT_EMULATED"));
    return 0;
}

int hipModuleLoadData(void **module, const void *image) { return cuModuleLoadDataEx(module, image, 0, NULL, NULL); }
int hipHostMalloc(void **memory, size_t size, unsigned flags) { return cuMemHostAlloc(memory, size, flags); }

int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                          void **extra) {
    CudaLaunchConfig config = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
    ((Function *)function)->shared_limit = 64 << 10;
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

int hipGraphExecKernelNodeSetParams(void *executable, void *node, const HipKernelNode *given) {
    CudaKernelNode kernel = {given->function, .shared_bytes = given->shared_bytes, .parameters = given->parameters};
    memcpy(kernel.grid, given->grid, sizeof kernel.grid);
    memcpy(kernel.block, given->block, sizeof kernel.block);
    return cuGraphExecKernelNodeSetParams_v2(executable, node, &kernel);
}
