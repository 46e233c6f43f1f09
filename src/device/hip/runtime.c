#include "device/hip/runtime.h"

#include "device/driver.h"
#include <pthread.h>
#include <string.h>

enum { SHARED_BYTES = 64 << 10, DEEPEST_NESTING = 8 };

static HipLibrary hip;
static sprat_error failure;

/* ---- What differs ---- */

/* The thread's devices from before each push, to be given back. */
static _Thread_local int earlier_devices[DEEPEST_NESTING], depth;

static int push_context(void *context) {
    if (depth == DEEPEST_NESTING) return HIP_BAD_VALUE;
    int result = hip.own.hipGetDevice(&earlier_devices[depth]);
    if (!result) result = hip.own.hipSetDevice((int)(intptr_t)context - 1);
    depth += !result;
    return result;
}

static int pop_context(UNUSED void **context) { return hip.own.hipSetDevice(earlier_devices[--depth]); }

static int load_module(void **module, const void *image, UNUSED unsigned count, UNUSED int *options,
                       UNUSED void **values) {
    return hip.own.hipModuleLoadData(module, image);
}

/* A kernel may have all of the shared memory without asking. */
static int get_shared_limit(int *bytes, UNUSED int attribute, UNUSED void *function) {
    return *bytes = SHARED_BYTES, 0;
}
static int set_shared_limit(UNUSED void *function, UNUSED int attribute, int bytes) {
    return bytes > SHARED_BYTES ? HIP_BAD_VALUE : 0;
}

/* Otherwise the environment says whether the GPU may keep host memory in its cache. */
static int allocate_on_host(void **memory, size_t size, unsigned flags) {
    return hip.own.hipHostMalloc(memory, size, flags | HIP_HOST_MALLOC_COHERENT);
}

static int launch(const CudaLaunchConfig *c, void *function, void **parameters, void **extra) {
    return hip.own.hipModuleLaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1],
                                         c->block[2], c->shared_bytes, c->stream, parameters, extra);
}

static int patch(void *executable, void *node, const CudaKernelNode *given) {
    HipKernelNode kernel = {
        .function = given->function, .parameters = given->parameters, .shared_bytes = given->shared_bytes};
    memcpy(kernel.grid, given->grid, sizeof kernel.grid);
    memcpy(kernel.block, given->block, sizeof kernel.block);
    return hip.own.hipGraphExecKernelNodeSetParams(executable, node, &kernel);
}

#define HIP_ADAPTERS(X)                                          \
    X(cuCtxPushCurrent_v2, hipSetDevice, push_context)           \
    X(cuCtxPopCurrent_v2, hipSetDevice, pop_context)             \
    X(cuModuleLoadDataEx, hipModuleLoadData, load_module)        \
    X(cuFuncGetAttribute, hipFuncGetAttribute, get_shared_limit) \
    X(cuFuncSetAttribute, hipFuncSetAttribute, set_shared_limit) \
    X(cuMemHostAlloc, hipHostMalloc, allocate_on_host)           \
    X(cuLaunchKernelEx, hipModuleLaunchKernel, launch)           \
    X(cuGraphExecKernelNodeSetParams_v2, hipGraphExecKernelNodeSetParams, patch)

/* ---- The table ---- */

static const char *name_in_hip(const char *call) {
#define TWIN_NAMES(cuda, hip) {#cuda, #hip},
#define ADAPTER_NAMES(cuda, hip, adapter) {#cuda, #hip},
    static const char *const names[][2] = {HIP_TWINS(TWIN_NAMES) HIP_ADAPTERS(ADAPTER_NAMES)};
    for (int i = 0; i < COUNT(names); i++)
        if (!strcmp(names[i][0], call)) return names[i][1];
    return call;
}

static void bind_library(void) {
#define OWN_SLOT(name, parameters) {#name, offsetof(HipLibrary, own.name)},
#define TWIN_SLOT(cuda, hip) {#hip, offsetof(HipLibrary, as_cuda.cuda)},
#define ADAPTER(cuda, hip, adapter) .cuda = adapter,
    static const SymbolSlot slots[] = {HIP_FUNCTIONS(OWN_SLOT) HIP_TWINS(TWIN_SLOT)};
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so.7",
                                        "/opt/rocm/lib/libamdhip64.so.6", NULL};
    void *library;
    if (driver_open(names, "HIP", &library, &failure)) return;
    hip.as_cuda = (Cuda){HIP_ADAPTERS(ADAPTER).rename = name_in_hip};
    const char *missing = driver_bind(library, slots, COUNT(slots), &hip);
    failure.status = missing ? error_set(&failure, SPRAT_UNAVAILABLE, "the HIP runtime has no %s", missing) : SPRAT_OK;
}

sprat_status hip_library(const HipLibrary **library, sprat_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_library);
    *library = &hip;
    if (failure.status && err) *err = failure;
    return failure.status;
}
