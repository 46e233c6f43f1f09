/* With $SPRAT_EMULATED, such as sm_80, this is a GPU of that kind for any program, and the emulator runs its kernels.
 */
#define FAKE_DRIVER
#include "device/cuda/api.h"
#include "emulator/emulator.h"
#include "fakes/fake.h"
#include <stdio.h>

#ifndef EMULATED_PREFIX
#define EMULATED_PREFIX "sm_"
#endif

#define DECLARE(name, parameters) int name parameters;
CUDA_FUNCTIONS(DECLARE)

enum { INVALID = 1, NOT_FOUND = 500, NO_BINARY = 209, NO_DEVICE = 100, LAUNCH_FAILED = 719 };
enum { MOST_PARAMETER_BYTES = 4096 };

typedef struct Function {
    int kernel, shared_limit;
    const EmulatedKernel *emulated; /* or else it is fake_kernels[kernel] */
    struct Function *next;
} Function;

typedef struct {
    void *emulated;
    Function *functions; /* that were asked for */
} FakeModule;

typedef struct {
    const Function *function; /* NULL for a copy */
    Extents grid, block;
    size_t bytes; /* copied, or of shared memory */
    const void *from;
    void *to;
    _Alignas(64) char parameters[MOST_PARAMETER_BYTES];
} Work;

/* A node's handle is its number, from 1. */
typedef struct {
    Work **work;
    size_t count;
    void *last;
} FakeGraph;

typedef struct {
    FakeGraph *capture;
} Stream;

static bool emulates;
static _Thread_local int contexts;

/* Most functions need a current context. */
#define IN_CONTEXT()               \
    fake.misuses += contexts == 0; \
    MAY_FAIL()

__attribute__((constructor)) static void become_emulated(void) {
    const char *name = getenv("SPRAT_EMULATED");
    emulates = name && !strncmp(name, EMULATED_PREFIX, 3);
    fake.version = 13000;
    if (!emulates) return;
    fake.device_count = 2;
    fake.architecture = (int)strtol(name + 3, NULL, 10);
    fake.units = 8;
}

static int parameter_count(const Function *f) { return f->emulated ? f->emulated->parameter_count : 3; }
static size_t parameter_size(const Function *f, int i) {
    return f->emulated ? f->emulated->parameter_sizes[i] : sizeof(void *);
}

/* Returns where the parameter lies, and moves *end past it. */
static size_t place_parameter(const Function *f, int i, size_t *end) {
    size_t size = parameter_size(f, i), start = (size_t)round_up((int64_t)*end, (int64_t)(size & -size));
    *end = start + size;
    return start;
}

static int perform(Work *work) {
    const Function *f = work->function;
    if (!f) return fake.copied_bytes += work->bytes, memcpy(work->to, work->from, work->bytes), 0;
    if (!f->emulated)
        return fake_run_kernel(f->kernel, (size_t)work->grid.x * work->block.x, (float **)work->parameters), 0;
    void *parameters[MOST_PARAMETER_BYTES];
    size_t end = 0;
    for (int i = 0; i < parameter_count(f); i++) parameters[i] = work->parameters + place_parameter(f, i, &end);
    return emulator_launch(f->emulated, work->grid, work->block, work->bytes, parameters) ? 0 : LAUNCH_FAILED;
}

static void append(FakeGraph *graph, const Work *work) {
    Work **longer = realloc(graph->work, ++graph->count * sizeof *longer);
    if (!longer || !(longer[graph->count - 1] = aligned_alloc(_Alignof(Work), sizeof(Work)))) abort();
    *longer[graph->count - 1] = *work;
    graph->work = longer;
    graph->last = (void *)graph->count;
}

static int delete_graph(FakeGraph *graph) {
    for (size_t i = 0; graph && i < graph->count; i++) free(graph->work[i]);
    if (graph) free(graph->work);
    return fake_delete(graph);
}

/* The streams 0 and 1 are the default one. */
static FakeGraph *capture_of(const Stream *stream) { return (uintptr_t)stream > 1 ? stream->capture : NULL; }

static int issue(Stream *stream, Work *work) {
    if (!capture_of(stream)) return perform(work);
    fake.copies += !work->function;
    return append(stream->capture, work), 0;
}

static int describe_kernel(Work *work, const Function *f, const unsigned *grid, const unsigned *block,
                           unsigned shared_bytes, void **parameters) {
    if (!grid[0] || (int)shared_bytes > f->shared_limit) return INVALID;
    if (grid[0] > fake.widest_grid) fake.widest_grid = grid[0];
    *work = (Work){f, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes};
    size_t end = 0;
    for (int i = 0; i < parameter_count(f); i++) {
        size_t start = place_parameter(f, i, &end);
        if (end > MOST_PARAMETER_BYTES) return INVALID;
        memcpy(work->parameters + start, parameters[i], end - start);
    }
    return 0;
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
    void *emulated = emulator_load(image);
    bool is_ptx = !strcmp(image, "ptx");
    if (!emulated && !is_ptx && (fake.refuses_binaries || strcmp(image, "cubin") != 0)) return NO_BINARY;
    fake.source_builds += is_ptx;
    ((FakeModule *)(*module = fake_new(sizeof(FakeModule))))->emulated = emulated;
    return 0;
}

int cuModuleUnload(void *handle) {
    FakeModule *module = handle;
    for (Function *f = module->functions, *next; f; f = next) next = f->next, fake_delete(f);
    if (module->emulated) emulator_unload(module->emulated);
    return fake_delete(module);
}

int cuModuleGetFunction(void **function, void *handle, const char *name) {
    IN_CONTEXT();
    FakeModule *module = handle;
    Function found = {fake_find_kernel(name), 48 << 10, module->emulated ? emulator_find(module->emulated, name) : NULL,
                      module->functions};
    if (module->emulated ? !found.emulated : found.kernel < 0) return NOT_FOUND;
    return *function = module->functions = memcpy(fake_new(sizeof found), &found, sizeof found), 0;
}

int cuFuncGetParamInfo(const Function *function, size_t index, size_t *offset, size_t *size) {
    if (index >= (size_t)parameter_count(function)) return INVALID;
    size_t end = 0;
    for (int i = 0; i <= (int)index; i++) *offset = place_parameter(function, i, &end);
    return *size = end - *offset, 0;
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
    *memory = emulates ? emulator_allocate(size) : memset(fake_new(size), 0xff, size);
    return *memory ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    IN_CONTEXT();
    return cuMemHostAlloc((void **)address, size, 0);
}

int cuMemFreeHost(void *memory) { return emulates ? emulator_free(memory), 0 : fake_delete(memory); }
int cuMemFree_v2(uint64_t address) { return cuMemFreeHost((void *)address); }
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
    return issue(stream, &(Work){.bytes = size, .from = from, .to = (void *)to});
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream) {
    IN_CONTEXT();
    return issue(stream, &(Work){.bytes = size, .from = (void *)from, .to = to});
}

int cuCtxEnablePeerAccess(UNUSED void *peer, UNUSED unsigned flags) { return fake_result(__func__); }
int cuStreamWaitEvent(UNUSED void *stream, UNUSED void *event, UNUSED unsigned flags) { return fake_result(__func__); }

int cuMemcpyPeerAsync(uint64_t to, UNUSED void *to_context, uint64_t from, UNUSED void *from_context, size_t size,
                      void *stream) {
    return cuMemcpyDtoHAsync_v2((void *)to, from, size, stream);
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
    fake.misuses += capture_of(stream) != NULL;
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
    delete_graph(*graph);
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
    Work work;
    if (describe_kernel(&work, function, config->grid, config->block, config->shared_bytes, parameters)) return INVALID;
    fake.kernels++;
    fake.early_kernels += config->attribute_count == 1 && config->attributes->value.number == 1 &&
                          config->attributes->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    return issue(config->stream, &work);
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, UNUSED unsigned long long flags) {
    IN_CONTEXT();
    const FakeGraph *original = graph;
    *executable = fake_new(sizeof(FakeGraph));
    for (size_t i = 0; i < original->count; i++) append(*executable, original->work[i]);
    return fake.recordings++, 0;
}

int cuGraphUpload(UNUSED void *executable, UNUSED void *stream) { return fake_result(__func__); }

int cuGraphLaunch(void *executable, void *stream) {
    IN_CONTEXT();
    const FakeGraph *graph = executable;
    for (size_t i = 0; i < graph->count; i++)
        if (perform(graph->work[i])) return LAUNCH_FAILED;
    fake.last_stream = stream;
    return fake.replays++, 0;
}

int cuGraphExecKernelNodeSetParams_v2(void *executable, void *node, const CudaKernelNode *kernel) {
    IN_CONTEXT();
    fake.patches++;
    return describe_kernel(((FakeGraph *)executable)->work[(size_t)node - 1], kernel->function, kernel->grid,
                           kernel->block, kernel->shared_bytes, kernel->parameters);
}

int cuGraphExecDestroy(void *executable) { return delete_graph(executable); }
int cuGraphDestroy(void *graph) { return delete_graph(graph); }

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
