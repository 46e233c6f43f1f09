#define FAKE_DRIVER
#include "device/opencl/api.h"
#include "fakes/fake.h"
#include <stdio.h>

#define CL_QUERY cl_uint what, size_t size, void *value, size_t *needed
#define CL_EVENTS cl_uint wait_count, const cl_event *waits, cl_event *event
#define CL_REGION cl_bool blocks, const size_t *origin, const size_t *sizes, size_t row_pitch, size_t slice_pitch
#define CL_RANGE cl_kernel kernel, cl_uint axes, const size_t *offset, const size_t *global, const size_t *local

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters): the signatures are OpenCL's */

enum { NO_DEVICE = -1, INVALID = -30, NO_KERNEL = -46, NO_PLATFORM = -1001, LARGEST_BUFFER = 1 << 20 };

typedef struct {
    int kernel;
    size_t threads;
    float *pointers[3];
} Work;

/* Every kind of object. A platform and its one device are both a pointer to its letter in fake.platforms. */
typedef struct Object {
    int references;
    struct Object *parent; /* the context, or a kernel's program */
    void *device;
    char *memory;
    size_t size;
    bool owns_memory, is_source;
    char *spaces[2]; /* a kernel's weights and scratch */
    Work work[4];    /* a kernel's is the first */
    int work_count;
} Object;

static int retain(void *object) { return ((Object *)object)->references++, 0; }

static int release(void *handle) {
    Object *object = handle;
    if (--object->references) return 0;
    if (object->parent) release(object->parent);
    if (object->owns_memory) free(object->memory);
    return fake_delete(object);
}

static void *make(const char *call, void *owner, int *result) {
    Object *parent = owner;
    if ((*result = fake_result(call))) return NULL;
    Object *object = fake_new(sizeof *object);
    *object = (Object){.references = 1, .parent = parent, .device = parent ? parent->device : NULL};
    if (parent) retain(parent);
    return object;
}

static int answer(const void *data, size_t data_size, size_t size, void *value, size_t *needed) {
    if (needed) *needed = data_size;
    if (value && size < data_size) return INVALID;
    if (value) memcpy(value, data, data_size);
    return 0;
}

static uint64_t usually(unsigned what, uint64_t usual) {
    return what == fake.differs.what ? fake.differs.value : usual;
}

#define ANSWER(Type, data) answer(&(Type){data}, sizeof(Type), size, value, needed)
#define ANSWER_USUALLY(Type, usual) ANSWER(Type, (Type)usually(what, usual))
#define ANSWER_TEXT(text) answer(text, strlen(text) + 1, size, value, needed)

int clGetPlatformIDs(unsigned room, cl_platform_id *platforms, unsigned *count) {
    MAY_FAIL();
    for (*count = 0; fake.platforms[*count]; ++*count) platforms[*count] = (void *)(fake.platforms + *count);
    return *count ? 0 : NO_PLATFORM;
}

int clGetPlatformInfo(cl_platform_id platform, CL_QUERY) { return ANSWER_TEXT("Fake platform"); }

int clGetDeviceIDs(cl_platform_id platform, uint64_t type, unsigned room, cl_device_id *devices, unsigned *count) {
    MAY_FAIL();
    if (*(char *)platform == '-') return NO_DEVICE;
    return *devices = (void *)platform, *count = 1, 0;
}

int clGetDeviceInfo(cl_device_id device, CL_QUERY) {
    MAY_FAIL();
    bool is_adreno = *(char *)device == 'a', is_gpu = is_adreno || *(char *)device == 'g';
    char version[256]; /* as long as Qualcomm's */
    snprintf(version, sizeof version, "OpenCL %d.%d %0200d", fake.version / 10, fake.version % 10, 0);
    switch (what) {
    case CL_DEVICE_TYPE: return ANSWER(uint64_t, is_gpu ? CL_DEVICE_TYPE_GPU : 2);
    case CL_DEVICE_PLATFORM: return ANSWER(void *, device);
    case CL_DEVICE_NAME: return ANSWER_TEXT(is_adreno ? "Fake Adreno(TM)" : is_gpu ? "Fake GPU" : "Fake CPU");
    case CL_DEVICE_VERSION:
    case CL_DRIVER_VERSION: return ANSWER_TEXT(version);
    case CL_DEVICE_EXTENSIONS: return ANSWER_TEXT(fake.extensions);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: return ANSWER(size_t, 256);
    case CL_DEVICE_MAX_COMPUTE_UNITS: return ANSWER(uint32_t, 32);
    case CL_DEVICE_LOCAL_MEM_SIZE: return ANSWER(uint64_t, 32 << 10);
    case CL_DEVICE_MAX_PARAMETER_SIZE: return ANSWER_USUALLY(size_t, 1024);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return ANSWER_USUALLY(uint64_t, LARGEST_BUFFER);
    case CL_DEVICE_SINGLE_FP_CONFIG: return ANSWER_USUALLY(uint64_t, CL_FP_INF_NAN);
    case CL_DEVICE_ADDRESS_BITS: return ANSWER(uint32_t, 64);
    case CL_DEVICE_MAX_READ_IMAGE_ARGS: return ANSWER_USUALLY(uint32_t, 128);
    case CL_DEVICE_MAX_WRITE_IMAGE_ARGS: return ANSWER_USUALLY(uint32_t, 8);
    case CL_DEVICE_IMAGE_SUPPORT: return ANSWER(uint32_t, 1);
    case CL_DEVICE_IMAGE2D_MAX_WIDTH:
    case CL_DEVICE_IMAGE2D_MAX_HEIGHT: return ANSWER(size_t, 16384);
    default: return INVALID;
    }
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *wanted) {
#define OFFER(name) \
    if (!strcmp(wanted, #name)) return (void *)name;
    OPENCL_RECORDING_FUNCTIONS(OFFER)
    return NULL;
}

cl_context clCreateContext(const intptr_t *properties, unsigned count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, int *result) {
    Object *context = make(__func__, NULL, result);
    if (context) context->device = *devices;
    return (cl_context)context;
}

int clGetContextInfo(cl_context context, CL_QUERY) { return ANSWER(void *, ((Object *)context)->device); }
cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, uint64_t properties, int *result) {
    return make(__func__, context, result);
}

int clGetCommandQueueInfo(cl_command_queue queue, CL_QUERY) {
    if (what == CL_QUEUE_PROPERTIES) return ANSWER(uint64_t, 0);
    return ANSWER(void *, what == CL_QUEUE_CONTEXT ? ((Object *)queue)->parent : ((Object *)queue)->device);
}

cl_mem clCreateBuffer(cl_context context, uint64_t flags, size_t size, void *host, int *result) {
    if (!size || size > LARGEST_BUFFER) return *result = CL_INVALID_BUFFER_SIZE, NULL;
    Object *buffer = make(__func__, context, result);
    if (!buffer) return NULL;
    buffer->memory = host ? memcpy(malloc(size), host, size) : memset(malloc(size), 0xff, size);
    buffer->size = size;
    buffer->owns_memory = true;
    return (cl_mem)buffer;
}

cl_mem clCreateImage(cl_context context, uint64_t flags, const cl_image_format *format, const cl_image_desc *shape,
                     void *host, int *result) {
    fake.images++;
    return clCreateBuffer(context, flags,
                          shape->image_width * shape->image_height *
                              (format->image_channel_data_type == CL_FLOAT ? 16 : 8),
                          host, result);
}

int clGetMemObjectInfo(cl_mem buffer, CL_QUERY) {
    switch (what) {
    case CL_MEM_TYPE: return ANSWER(unsigned, CL_MEM_OBJECT_BUFFER);
    case CL_MEM_SIZE: return ANSWER(size_t, ((Object *)buffer)->size);
    case CL_MEM_CONTEXT: return ANSWER(void *, ((Object *)buffer)->parent);
    default: return ANSWER(void *, NULL);
    }
}

cl_program clCreateProgramWithSource(cl_context context, unsigned count, const char **texts, const size_t *sizes,
                                     int *result) {
    Object *program = make(__func__, context, result);
    if (program) program->is_source = true;
    return (cl_program)program;
}

cl_program clCreateProgramWithBinary(cl_context context, unsigned count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **binaries, int *results, int *result) {
    fake.misuses += *sizes != sizeof "binary" || strcmp((const char *)*binaries, "binary") != 0;
    return fake.refuses_binaries ? (*result = INVALID, NULL) : make(__func__, context, result);
}

int clBuildProgram(cl_program program, unsigned count, const cl_device_id *devices, const char *options,
                   void (*notify)(cl_program, void *), void *data) {
    MAY_FAIL();
    return fake.source_builds += ((Object *)program)->is_source, 0;
}

int clGetProgramInfo(cl_program program, CL_QUERY) {
    if (what == CL_PROGRAM_BINARIES) return memcpy(*(char **)value, "binary", sizeof "binary"), 0;
    return what == CL_PROGRAM_NUM_DEVICES ? ANSWER(unsigned, 1) : ANSWER(size_t, sizeof "binary");
}

int clGetProgramBuildInfo(cl_program program, cl_device_id device, CL_QUERY) {
    return ANSWER_TEXT("<source>:1:1: warning: harmless\n<source>:3:9: error: 'half' needs cl_khr_fp16\n");
}

cl_kernel clCreateKernel(cl_program program, const char *name, int *result) {
    if (fake_find_kernel(name) < 0) return *result = NO_KERNEL, NULL;
    Object *kernel = make(__func__, program, result);
    if (kernel) kernel->work->kernel = fake_find_kernel(name);
    return (cl_kernel)kernel;
}

int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, CL_QUERY) {
    MAY_FAIL();
    return ANSWER_USUALLY(size_t, 256);
}

int clSetKernelArg(cl_kernel kernel, unsigned index, size_t size, const void *value) {
    MAY_FAIL();
    Object *object = (Object *)kernel;
    bool is_weight = index == 3; /* no other offset of the sample's is in this place */
    char *address = size == sizeof(void *) ? (*(Object *const *)value)->memory
                                           : object->spaces[!is_weight] + (size_t)16 * *(const uint32_t *)value;
    if (index < 2)
        object->spaces[index] = address;
    else
        object->work->pointers[index - 2] = (float *)address;
    return fake.arguments_set++, 0;
}

int clEnqueueNDRangeKernel(cl_command_queue queue, CL_RANGE, CL_EVENTS) {
    MAY_FAIL();
    int result = *global ? 0 : INVALID;
    if (event && !result) *event = make(__func__, NULL, &result);
    fake_run_kernel(((Object *)kernel)->work->kernel, *global, ((Object *)kernel)->work->pointers);
    fake.last_stream = queue;
    return fake.kernels++, result;
}

int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem to, unsigned blocks, size_t offset, size_t size,
                         const void *from, CL_EVENTS) {
    fake.copied_bytes += size;
    return memcpy(((Object *)to)->memory + offset, from, size), fake_result(__func__);
}

int clEnqueueReadBuffer(cl_command_queue queue, cl_mem from, unsigned blocks, size_t offset, size_t size, void *to,
                        CL_EVENTS) {
    fake.copied_bytes += size;
    return memcpy(to, ((Object *)from)->memory + offset, size), fake_result(__func__);
}

/* sprat copies only whole images. */
int clEnqueueWriteImage(cl_command_queue queue, cl_mem to, CL_REGION, const void *from, CL_EVENTS) {
    return memcpy(((Object *)to)->memory, from, ((Object *)to)->size), fake_result(__func__);
}

int clEnqueueReadImage(cl_command_queue queue, cl_mem from, CL_REGION, void *to, CL_EVENTS) {
    return memcpy(to, ((Object *)from)->memory, ((Object *)from)->size), fake_result(__func__);
}

int clEnqueueFillBuffer(cl_command_queue queue, cl_mem to, const void *pattern, size_t pattern_size, size_t offset,
                        size_t size, CL_EVENTS) {
    return memset(((Object *)to)->memory + offset, *(const char *)pattern, size), fake_result(__func__);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, unsigned blocks, uint64_t flags, size_t offset,
                         size_t size, CL_EVENTS, int *result) {
    if ((*result = fake_result(__func__))) return NULL;
    return retain(buffer), ((Object *)buffer)->memory;
}

int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *host, CL_EVENTS) { return release(buffer); }
int clGetEventProfilingInfo(cl_event event, CL_QUERY) {
    return ANSWER(uint64_t, what == CL_PROFILING_COMMAND_END ? 3000 : 1000);
}
int clFlush(cl_command_queue queue) { return fake_result(__func__); }
int clFinish(cl_command_queue queue) { return fake_result(__func__); }

cl_command_buffer_khr clCreateCommandBufferKHR(unsigned count, const cl_command_queue *queues,
                                               const uint64_t *properties, int *result) {
    return make(__func__, *queues, result);
}

int clCommandNDRangeKernelKHR(cl_command_buffer_khr handle, cl_command_queue queue, const uint64_t *properties,
                              CL_RANGE, unsigned wait_count, const unsigned *waits, unsigned *point,
                              cl_mutable_command_khr *command) {
    MAY_FAIL();
    Object *commands = (Object *)handle;
    fake.misuses += commands->work_count && (wait_count != 1 || *waits != (unsigned)commands->work_count);
    commands->work[commands->work_count] = *((Object *)kernel)->work;
    commands->work[commands->work_count].threads = *global;
    return *point = (unsigned)++commands->work_count, 0;
}

int clFinalizeCommandBufferKHR(cl_command_buffer_khr commands) { return fake.recordings++, fake_result(__func__); }

int clEnqueueCommandBufferKHR(unsigned count, cl_command_queue *queues, cl_command_buffer_khr handle, CL_EVENTS) {
    MAY_FAIL();
    const Object *commands = (Object *)handle;
    for (const Work *work = commands->work; work < commands->work + commands->work_count; work++)
        fake_run_kernel(work->kernel, work->threads, work->pointers);
    return fake.replays++, 0;
}

int clRetainContext(cl_context context) { return retain(context); }
int clRetainCommandQueue(cl_command_queue queue) { return retain(queue); }
int clRetainMemObject(cl_mem buffer) { return retain(buffer); }
int clReleaseContext(cl_context context) { return release(context); }
int clReleaseCommandQueue(cl_command_queue queue) { return release(queue); }
int clReleaseMemObject(cl_mem buffer) { return release(buffer); }
int clReleaseProgram(cl_program program) { return release(program); }
int clReleaseKernel(cl_kernel kernel) { return release(kernel); }
int clReleaseEvent(cl_event event) { return release(event); }
int clReleaseCommandBufferKHR(cl_command_buffer_khr commands) { return release(commands); }
/* NOLINTEND(misc-unused-parameters) */
