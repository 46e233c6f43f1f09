/* Finding and opening OpenCL devices. They are numbered through all platforms, in the order that those are listed. */
#include "base/fork.h"
#include "device/driver.h"
#include "device/opencl/state.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64, FULL_PROFILE_IMAGE_WRITES = 8 };

typedef struct {
    cl_device_id ids[MOST_DEVICES];
    int count;
} DeviceList;

#define OPENCL_SLOT(name) {#name, offsetof(OpenCl, name)},
static const SymbolSlot slots[] = {OPENCL_FUNCTIONS(OPENCL_SLOT)};
static const SymbolSlot recording_slots[] = {OPENCL_RECORDING_FUNCTIONS(OPENCL_SLOT)};

static const char *result_name(int result) {
    switch (result) {
    case -2: return "the device is not available";
    case -3: return "the driver has no compiler";
    case -4: return "out of device memory";
    case -5: return "out of resources";
    case -6: return "out of host memory";
    case -10: return "the device lacks the image format";
    case -11: return "the program did not build";
    case -30: return "an invalid value";
    case -34: return "an invalid context";
    case -36: return "an invalid queue";
    case -38: return "an invalid memory object";
    case -40: return "the image is too large";
    case -46: return "no kernel of that name";
    case -49: return "the kernel has no such argument";
    case -51: return "the argument has the wrong size";
    case -52: return "the kernel takes more arguments";
    case -54:
    case -55: return "the kernel cannot have a work-group of that size";
    case -61: return "the buffer is too large";
    default: return "an error";
    }
}

sprat_status cl_check(int result, const char *call, sprat_error *err) {
    if (!result) return SPRAT_OK;
    bool no_memory = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY;
    sprat_status status = no_memory ? SPRAT_NO_MEMORY : SPRAT_DEVICE_FAILED;
    error_set(err, status, "%s failed: %s (OpenCL error %d)", call, result_name(result), result);
    return status;
}

static atomic_uint drivers_generation; /* that of the process which started the driver, plus 1; or 0 */

bool cl_is_forked(void) { return drivers_generation && drivers_generation != fork_generation() + 1; }

sprat_status cl_refuse_fork(sprat_error *err) {
    error_set(err, SPRAT_UNAVAILABLE,
              "OpenCL was started before this process was forked, and cannot work in it; fork earlier, or spawn");
    return SPRAT_UNAVAILABLE;
}

static sprat_status start_driver(OpenCl *cl, bool *installed, sprat_error *err) {
    void *library;
    TRY(driver_open((const char *const[]){"libOpenCL.so.1", "libOpenCL.so", NULL}, "OpenCL", &library, err));
    *installed = true;
    if (cl_is_forked()) return cl_refuse_fork(err);
    drivers_generation = fork_generation() + 1;
    const char *missing = driver_bind(library, slots, COUNT(slots), cl);
    if (!missing) return SPRAT_OK;
    return error_set(err, SPRAT_UNAVAILABLE, "the OpenCL driver is older than 1.2: it has no %s", missing);
}

/* A platform that fails, or that has no device, does not hide the others. */
static sprat_status list_devices(const OpenCl *cl, DeviceList *list, sprat_error *err) {
    cl_platform_id platforms[MOST_DEVICES];
    unsigned platform_count = 0;
    if (cl->clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count) || !platform_count)
        return error_set(err, SPRAT_UNAVAILABLE, "no OpenCL platform is installed");
    for (int i = 0; i < min64(platform_count, MOST_DEVICES) && list->count < MOST_DEVICES; i++) {
        unsigned room = (unsigned)(MOST_DEVICES - list->count), found = 0;
        if (!cl->clGetDeviceIDs(platforms[i], UINT32_MAX, room, list->ids + list->count, &found))
            list->count += (int)min64(found, room);
    }
    return list->count ? SPRAT_OK : error_set(err, SPRAT_UNAVAILABLE, "no OpenCL platform has a device");
}

static sprat_status list_context(const OpenCl *cl, void *context, DeviceList *list, sprat_error *err) {
    size_t size = 0;
    TRY(CL(clGetContextInfo, context, CL_CONTEXT_DEVICES, sizeof list->ids, list->ids, &size));
    list->count = (int)(size / sizeof(void *));
    return SPRAT_OK;
}

sprat_status opencl_count(int *count, bool *installed, sprat_error *err) {
    OpenCl cl;
    DeviceList list = {0};
    TRY(start_driver(&cl, installed, err));
    TRY(list_devices(&cl, &list, err));
    *count = list.count;
    return SPRAT_OK;
}

/* For any integer of up to 64 bits. 0 if the driver does not say. */
static uint64_t device_number(const OpenCl *cl, void *id, unsigned what, size_t size) {
    uint64_t value = 0;
    return cl->clGetDeviceInfo(id, what, size, &value, NULL) ? 0 : value;
}

static bool is_gpu(const OpenCl *cl, void *id) { return device_number(cl, id, CL_DEVICE_TYPE, 8) & CL_DEVICE_TYPE_GPU; }

typedef struct {
    char text[LONGEST_NAME];
} Name;

/* `query` is the function for the object's kind. */
#define name_of(query, object, what)                                                       \
    ({                                                                                     \
        Name name_ = {""};                                                                 \
        if (query(object, what, sizeof name_.text - 1, name_.text, NULL)) *name_.text = 0; \
        name_;                                                                             \
    })

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
    return false;
}

static bool find_recording_functions(ClDevice *gpu) {
    for (int i = 0; i < COUNT(recording_slots); i++) {
        void *address = gpu->cl.clGetExtensionFunctionAddressForPlatform(gpu->platform, recording_slots[i].name);
        memcpy((char *)&gpu->cl + recording_slots[i].offset, &address, sizeof address);
        if (!address) return false;
    }
    return true;
}

static sprat_status read_abilities(ClDevice *gpu, sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    size_t size = 0;
    TRY(CL(clGetDeviceInfo, gpu->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size));
    char *extensions = calloc(size + 1, 1);
    if (!extensions) return out_of_memory(err);
    sprat_status status = CL(clGetDeviceInfo, gpu->id, CL_DEVICE_EXTENSIONS, size, extensions, NULL);
    gpu->records = has_word(extensions, "cl_khr_command_buffer") && find_recording_functions(gpu);
    gpu->reported.limits[LIMIT_FP64] = has_word(extensions, "cl_khr_fp64");
    DeviceFacts *facts = &gpu->device.facts;
    snprintf(facts->abilities, sizeof facts->abilities, "%s%s%s%s%s", is_gpu(cl, gpu->id) ? "gpu" : "cpu",
             has_word(extensions, "cl_khr_fp16") ? " fp16" : "", gpu->reported.limits[LIMIT_FP64] ? " fp64" : "",
             gpu->reported.limits[LIMIT_IMAGE] ? " images" : "", gpu->records ? " command-buffers" : "");
    free(extensions);
    return status;
}

static int64_t device_size(const ClDevice *gpu, unsigned what) {
    return (int64_t)device_number(&gpu->cl, gpu->id, what, sizeof(size_t));
}

/* Qualcomm's driver names the chip in one string or the other. */
static void read_limits(ClDevice *gpu, const char *name, const char *version) {
    const OpenCl *cl = &gpu->cl;
    bool is_adreno = strstr(name, "Adreno") || strstr(version, "Adreno");
    gpu->reported.kind = !is_gpu(cl, gpu->id) ? OPENCL_CPU : is_adreno ? OPENCL_ADRENO : OPENCL_GPU;
    int64_t *limits = gpu->reported.limits;
    size_t items[16];
    limits[LIMIT_UNITS] = gpu->device.facts.units;
    limits[LIMIT_GROUP] = device_size(gpu, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    if (!cl->clGetDeviceInfo(gpu->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof items, items, NULL))
        limits[LIMIT_GROUP] = min64(limits[LIMIT_GROUP], (int64_t)items[0]);
    limits[LIMIT_LOCAL] = (int64_t)device_number(cl, gpu->id, CL_DEVICE_LOCAL_MEM_SIZE, 8);
    limits[LIMIT_ARGUMENTS] = device_size(gpu, CL_DEVICE_MAX_PARAMETER_SIZE);
    if (device_number(cl, gpu->id, CL_DEVICE_IMAGE_SUPPORT, 4))
        limits[LIMIT_IMAGE] =
            min64(device_size(gpu, CL_DEVICE_IMAGE2D_MAX_WIDTH), device_size(gpu, CL_DEVICE_IMAGE2D_MAX_HEIGHT));
    limits[LIMIT_IMAGES] = (int64_t)device_number(cl, gpu->id, CL_DEVICE_MAX_READ_IMAGE_ARGS, 4);
}

/* The compiler counts on the full profile's number of written images. An embedded device may allow only 1. */
static bool takes_many_images(const ClDevice *gpu) {
    return device_number(&gpu->cl, gpu->id, CL_DEVICE_MAX_WRITE_IMAGE_ARGS, 4) >= FULL_PROFILE_IMAGE_WRITES;
}

static sprat_status read_facts(ClDevice *gpu, int index, sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    DeviceFacts *facts = &gpu->device.facts;
    snprintf(facts->name, sizeof facts->name, "opencl:%d", index);
    TRY(CL(clGetDeviceInfo, gpu->id, CL_DEVICE_PLATFORM, sizeof gpu->platform, &gpu->platform, NULL));
    Name name = name_of(cl->clGetDeviceInfo, gpu->id, CL_DEVICE_NAME),
         version = name_of(cl->clGetDeviceInfo, gpu->id, CL_DEVICE_VERSION);
    snprintf(facts->description, sizeof facts->description, "%.90s (%.60s)", name.text,
             name_of(cl->clGetPlatformInfo, gpu->platform, CL_PLATFORM_NAME).text);
    snprintf(gpu->driver, sizeof gpu->driver, "%s\n%s\n%s", name.text,
             name_of(cl->clGetDeviceInfo, gpu->id, CL_DRIVER_VERSION).text,
             name_of(cl->clGetPlatformInfo, gpu->platform, CL_PLATFORM_VERSION).text);
    if (!strncmp(version.text, "OpenCL 1.0", 10) || !strncmp(version.text, "OpenCL 1.1", 10))
        return error_set(err, SPRAT_UNAVAILABLE, "%s is too old: it has %.10s, and 1.2 is needed", name.text,
                         version.text);
    facts->units = (int)device_number(cl, gpu->id, CL_DEVICE_MAX_COMPUTE_UNITS, 4);
    facts->memory_bytes = device_number(cl, gpu->id, CL_DEVICE_GLOBAL_MEM_SIZE, 8);
    read_limits(gpu, name.text, version.text);
    gpu->largest_buffer = device_number(cl, gpu->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, 8);
    gpu->pointer_bytes = (int)device_number(cl, gpu->id, CL_DEVICE_ADDRESS_BITS, 4) / 8;
    uint64_t floats = 0;
    TRY(CL(clGetDeviceInfo, gpu->id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL));
    if (!(floats & CL_FP_INF_NAN))
        return error_set(err, SPRAT_UNAVAILABLE, "%s has no infinity or NaN, which kernels need", name.text);
    gpu->divides_exactly = floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    TRY(read_abilities(gpu, err));
    OpenclTarget target = gpu->reported;
    if (!takes_many_images(gpu)) target.limits[LIMIT_IMAGE] = 0;
    opencl_target_name(target, facts->target, sizeof facts->target);
    return SPRAT_OK;
}

/* With no index, the first GPU, wherever its platform stands in the list. */
static sprat_status find_device(const DeviceRequest *request, ClDevice *gpu, sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    DeviceList list = {0};
    TRY(start_driver(&gpu->cl, &(bool){false}, err));
    TRY(request->context ? list_context(cl, request->context, &list, err) : list_devices(cl, &list, err));
    int index = request->index;
    for (int i = 0; index < 0 && i < list.count; i++)
        if (is_gpu(cl, list.ids[i])) index = i;
    if (index < 0 && request->gpu_only) return error_set(err, SPRAT_UNAVAILABLE, "no OpenCL device is a GPU");
    if (index < 0) index = 0;
    if (index >= list.count)
        return error_set(err, SPRAT_UNAVAILABLE, "there is no opencl:%d: the last is opencl:%d", index, list.count - 1);
    gpu->id = list.ids[index];
    return read_facts(gpu, index, err);
}

sprat_status opencl_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    ClDevice gpu = {0};
    sprat_status status = find_device(request, &gpu, err);
    *facts = gpu.device.facts;
    return status;
}

sprat_status opencl_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    ClDevice *gpu = calloc(1, sizeof *gpu);
    if (!(*device = (Device *)gpu)) return out_of_memory(err);
    gpu->device.ops = &opencl_device;
    TRY(find_device(request, gpu, err));
    const OpenCl *cl = &gpu->cl;
    if (!request->context) {
        const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)gpu->platform, 0};
        return CL_MAKE(gpu->context, clCreateContext, properties, 1, &gpu->id, NULL, NULL);
    }
    TRY(CL(clRetainContext, request->context));
    gpu->context = request->context;
    return SPRAT_OK;
}

void opencl_close(Device *device) {
    ClDevice *gpu = (ClDevice *)device;
    if (gpu && gpu->context && !cl_is_forked()) gpu->cl.clReleaseContext(gpu->context);
    free(gpu);
}
