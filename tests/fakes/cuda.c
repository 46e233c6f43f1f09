#define FAKE_DRIVER
#include "device/cuda/api.h"
#include "fakes/fake.h"
#include <stdio.h>

#define DECLARE(name, parameters) int name parameters;
CUDA_FUNCTIONS(DECLARE)

enum { INVALID = 1, NOT_FOUND = 500, NO_BINARY = 209, NO_DEVICE = 100, MOST_NODES = 40 };

typedef struct {
    int kernel; /* -1 for a copy from pointers[0] to pointers[1] */
    size_t count;
    float *pointers[3];
} Work;

typedef struct {
    Work work[MOST_NODES];
    int count;
    void *last;
    const void *origin; /* the graph that an executable was made from */
} FakeGraph;

typedef struct {
    FakeGraph *capture;
} Stream;

typedef struct {
    int kernel, shared_limit;
} Function;

static _Thread_local int contexts;

/* Most functions need a current context. */
#define IN_CONTEXT()               \
    fake.misuses += contexts == 0; \
    MAY_FAIL()

static void perform(const Work *work) {
    if (work->kernel < 0) fake.copied_bytes += work->count;
    if (work->kernel < 0)
        memcpy(work->pointers[1], work->pointers[0], work->count);
    else
        fake_run_kernel(work->kernel, work->count, work->pointers);
}

static int issue(Stream *stream, Work work) {
    FakeGraph *graph = stream ? stream->capture : NULL;
    if (!graph) perform(&work);
    if (!graph) return 0;
    fake.copies += work.kernel < 0;
    graph->work[graph->count] = work;
    graph->last = &graph->work[graph->count++];
    return 0;
}

static Work kernel_work(const Function *function, const unsigned *grid, const unsigned *block, void **parameters) {
    if (grid[0] > fake.widest_grid) fake.widest_grid = grid[0];
    Work work = {function->kernel, (size_t)grid[0] * block[0], {0}};
    for (int i = 0; i < 3; i++) work.pointers[i] = *(float **)parameters[i];
    return work;
}

int cuInit(UNUSED unsigned flags) { return fake.device_count ? fake_result(__func__) : NO_DEVICE; }
int cuDriverGetVersion(int *version) { return *version = fake.version, 0; }
int cuGetErrorName(UNUSED int result, const char **name) { return *name = "CUDA_ERROR_FAKE", 0; }
int cuGetErrorString(int result, const char **text) {
    return *text = result == NO_DEVICE ? "no CUDA-capable device is detected" : "the fake driver says no", 0;
}
int cuDeviceGetCount(int *count) { return *count = fake.device_count, fake_result(__func__); }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, fake_result(__func__); }
int cuDeviceGetName(char *name, int size, UNUSED int device) {
    return snprintf(name, (size_t)size, "Fake GPU"), fake_result(__func__);
}
int cuDeviceTotalMem_v2(size_t *bytes, UNUSED int device) { return *bytes = 1 << 30, fake_result(__func__); }
int cuDevicePrimaryCtxRetain(void **context, UNUSED int device) { return *context = &fake, fake_result(__func__); }
int cuCtxPushCurrent_v2(UNUSED void *context) { return contexts++, 0; }
int cuCtxPopCurrent_v2(UNUSED void **context) { return fake.misuses += contexts-- == 0, 0; }
int cuCtxGetFlags(unsigned *flags) { return *flags = 0, fake_result(__func__); }

int cuDeviceGetAttribute(int *value, int attribute, UNUSED int device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? fake.architecture / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? fake.architecture % 10
             : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? fake.units
                                                                         : 0;
    return fake_result(__func__);
}

int cuModuleLoadDataEx(void **module, const void *image, UNUSED unsigned count, UNUSED int *options,
                       UNUSED void **values) {
    IN_CONTEXT();
    bool is_ptx = !strcmp(image, "ptx");
    if (!is_ptx && (fake.refuses_binaries || strcmp(image, "cubin") != 0)) return NO_BINARY;
    fake.source_builds += is_ptx;
    Function *functions = *module = fake_new(sizeof(Function[COUNT(fake_kernels)]));
    for (int i = 0; i < COUNT(fake_kernels); i++) functions[i] = (Function){i, 48 << 10};
    return 0;
}

int cuModuleUnload(void *module) { return fake_delete(module); }

int cuModuleGetFunction(void **function, void *module, const char *name) {
    IN_CONTEXT();
    if (fake_find_kernel(name) < 0) return NOT_FOUND;
    return *function = (Function *)module + fake_find_kernel(name), 0;
}

int cuFuncGetAttribute(int *value, UNUSED int attribute, void *function) {
    return *value = ((Function *)function)->shared_limit, fake_result(__func__);
}
int cuFuncSetAttribute(void *function, UNUSED int attribute, int value) {
    return ((Function *)function)->shared_limit = value, fake_result(__func__);
}

int cuMemHostAlloc(void **memory, size_t size, UNUSED unsigned flags) {
    IN_CONTEXT();
    if (!size) return INVALID;
    *memory = memset(fake_new(size), 0xff, size);
    return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    IN_CONTEXT();
    return cuMemHostAlloc((void **)address, size, 0);
}

int cuMemFree_v2(uint64_t address) { return fake_delete((void *)address); }
int cuMemFreeHost(void *memory) { return fake_delete(memory); }
int cuMemHostGetDevicePointer_v2(uint64_t *address, void *memory, UNUSED unsigned flags) {
    return *address = (uint64_t)memory, fake_result(__func__);
}
int cuPointerGetAttribute(void *value, UNUSED int attribute, uint64_t address) {
    return *(uint64_t *)value = address + fake.address_shift, fake_result(__func__);
}

int cuMemsetD8Async(uint64_t address, unsigned char value, size_t size, UNUSED void *stream) {
    IN_CONTEXT();
    memset((void *)address, value, size);
    return 0;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream) {
    IN_CONTEXT();
    return issue(stream, (Work){-1, size, {(float *)from, (float *)to}});
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream) {
    IN_CONTEXT();
    return issue(stream, (Work){-1, size, {(float *)from, to}});
}

int cuStreamCreate(void **stream, UNUSED unsigned flags) {
    IN_CONTEXT();
    return *stream = fake_new(sizeof(Stream)), 0;
}

int cuStreamDestroy_v2(void *stream) {
    return fake.misuses += ((Stream *)stream)->capture != NULL, fake_delete(stream);
}
int cuStreamQuery(void *stream) { return cuStreamSynchronize(stream); }

int cuStreamSynchronize(void *stream) {
    fake.misuses += stream && ((Stream *)stream)->capture;
    IN_CONTEXT();
    return 0;
}

int cuStreamBeginCapture_v2(void *stream, UNUSED int mode) {
    IN_CONTEXT();
    return ((Stream *)stream)->capture = fake_new(sizeof(FakeGraph)), 0;
}

int cuStreamEndCapture(void *stream, void **graph) {
    *graph = ((Stream *)stream)->capture;
    ((Stream *)stream)->capture = NULL;
    if (!fake_result(__func__)) return 0;
    fake_delete(*graph);
    return *graph = NULL, fake.failure;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *state, UNUSED uint64_t *id, UNUSED void **graph, void *const **last,
                              size_t *count) {
    IN_CONTEXT();
    *state = 1;
    *last = &((Stream *)stream)->capture->last;
    return *count = 1, 0;
}

int cuLaunchKernelEx(const CudaLaunchConfig *config, void *function, void **parameters, UNUSED void **extra) {
    IN_CONTEXT();
    if (!config->grid[0] || (int)config->shared_bytes > ((Function *)function)->shared_limit) return INVALID;
    fake.kernels++;
    fake.early_kernels += config->attribute_count == 1 && config->attributes->value.number == 1 &&
                          config->attributes->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    return issue(config->stream, kernel_work(function, config->grid, config->block, parameters));
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, UNUSED unsigned long long flags) {
    IN_CONTEXT();
    FakeGraph *copy = *executable = memcpy(fake_new(sizeof(FakeGraph)), graph, sizeof(FakeGraph));
    copy->origin = graph;
    return fake.recordings++, 0;
}

int cuGraphUpload(UNUSED void *executable, UNUSED void *stream) { return fake_result(__func__); }

int cuGraphLaunch(void *executable, void *stream) {
    IN_CONTEXT();
    const FakeGraph *graph = executable;
    for (int i = 0; i < graph->count; i++) perform(&graph->work[i]);
    fake.last_stream = stream;
    return fake.replays++, 0;
}

int cuGraphExecKernelNodeSetParams_v2(void *executable, void *node, const CudaKernelNode *kernel) {
    IN_CONTEXT();
    FakeGraph *graph = executable;
    graph->work[(Work *)node - ((const FakeGraph *)graph->origin)->work] =
        kernel_work(kernel->function, kernel->grid, kernel->block, kernel->parameters);
    return fake.patches++, 0;
}

int cuGraphExecDestroy(void *executable) { return fake_delete(executable); }
int cuGraphDestroy(void *graph) { return fake_delete(graph); }

int cuEventCreate(void **event, unsigned flags) {
    IN_CONTEXT();
    *(unsigned *)(*event = fake_new(sizeof flags)) = flags;
    return 0;
}

int cuEventDestroy_v2(void *event) { return fake_delete(event); }
int cuEventRecord(UNUSED void *event, UNUSED void *stream) { return fake_result(__func__); }
int cuEventSynchronize(void *event) {
    return fake.blocking_waits += *(int *)event & CU_EVENT_BLOCKING_SYNC, fake_result(__func__);
}
int cuTensorMapEncodeTiled(void *map, UNUSED int type, UNUSED unsigned rank, void *address,
                           UNUSED const uint64_t *sizes, UNUSED const uint64_t *strides, UNUSED const uint32_t *box,
                           UNUSED const uint32_t *steps, UNUSED int interleave, UNUSED int swizzle,
                           UNUSED int promotion, UNUSED int fill) {
    return *(void **)map = address, fake_result(__func__);
}
int cuTensorMapEncodeIm2col(void *map, UNUSED int type, UNUSED unsigned rank, void *address,
                            UNUSED const uint64_t *sizes, UNUSED const uint64_t *strides, UNUSED const int *lower,
                            UNUSED const int *upper, UNUSED uint32_t channels, UNUSED uint32_t pixels,
                            UNUSED const uint32_t *steps, UNUSED int interleave, UNUSED int swizzle,
                            UNUSED int promotion, UNUSED int fill) {
    return *(void **)map = address, fake_result(__func__);
}
int cuEventElapsedTime(float *milliseconds, UNUSED void *start, UNUSED void *end) {
    return *milliseconds = 0.0625F, fake_result(__func__);
}

/* NVRTC looks for this in whichever driver is loaded, and crashes without it. */
int cuGetExportTable(const void **table, UNUSED const void *id) { return *table = NULL, NOT_FOUND; }
