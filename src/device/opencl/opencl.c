/* The OpenCL device: its table, queues and memory. */
#include "base/pages.h"
#include "device/opencl/state.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A plan made for wider limits may still fit, which loading finds out. */
static int opencl_rank(const DeviceFacts *facts, const char *name) {
    OpenclTarget target, own;
    if (!opencl_target_parse(name, &target) || !opencl_target_parse(facts->target, &own)) return 0;
    bool fits = true;
    for (int i = 0; i < LIMIT_COUNT; i++)
        fits &= i == LIMIT_UNITS || i == LIMIT_FP64 || i == LIMIT_IMAGES || target.limits[i] <= own.limits[i];
    return 1 + 2 * fits + (target.kind == own.kind) + !strcmp(name, facts->target);
}

/* Some drivers allow more than they say, so the limit only explains a refusal. */
sprat_status cl_create_buffer(const ClDevice *gpu, uint64_t flags, Bytes bytes, void **buffer, sprat_error *err) {
    if (cl_is_forked()) return cl_refuse_fork(err);
    int result = 0;
    *buffer = gpu->cl.clCreateBuffer(gpu->context, flags, bytes.size, (void *)bytes.data, &result);
    if (result != CL_INVALID_BUFFER_SIZE) return cl_check(result, "clCreateBuffer", err);
    return error_set(err, SPRAT_DEVICE_FAILED,
                     "a buffer of %" PRIu64 " bytes is needed, and the device allows %" PRIu64, bytes.size,
                     gpu->largest_buffer);
}

static sprat_status opencl_upload(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size,
                                  void **weights, sprat_error *err) {
    const ClDevice *gpu = (const ClDevice *)device;
    const OpenCl *cl = &gpu->cl;
    void *queue;
    if (!size) size = sizeof(uint32_t);
    TRY(cl_create_buffer(gpu, CL_MEM_READ_ONLY, (Bytes){NULL, size}, weights, err));
    TRY(CL_MAKE(queue, clCreateCommandQueue, gpu->context, gpu->id, 0));
    sprat_status status = CL(clEnqueueFillBuffer, queue, *weights, &(uint32_t){0}, 4, 0, size, 0, NULL, NULL);
    for (const WeightPiece *piece = pieces; !status && piece < pieces + count; piece++)
        status = CL(clEnqueueWriteBuffer, queue, *weights, false, piece->offset, piece->bytes.size, piece->bytes.data,
                    0, NULL, NULL);
    int finish = cl->clFinish(queue);
    cl->clReleaseCommandQueue(queue);
    return status ? status : cl_check(finish, "clFinish", err);
}

static void opencl_discard(Device *device, void *weights) {
    if (weights && !cl_is_forked()) ((ClDevice *)device)->cl.clReleaseMemObject(weights);
}

static sprat_status check_callers_queue(const ClDevice *gpu, void *queue, sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    void *context = NULL, *id = NULL;
    uint64_t properties = 0;
    TRY(CL(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL));
    TRY(CL(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof id, &id, NULL));
    TRY(CL(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL));
    if (context != gpu->context || id != gpu->id)
        return error_set(err, SPRAT_INVALID,
                         "the queue is for another context or device: load the model with its cl_context");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return error_set(err, SPRAT_INVALID, "the queue must be in order");
    return SPRAT_OK;
}

static sprat_status opencl_queue_create(Device *device, const QueueSettings *settings, void **result,
                                        sprat_error *err) {
    ClQueue *queue = *result = calloc(1, sizeof *queue);
    if (!queue) return out_of_memory(err);
    const ClDevice *gpu = queue->gpu = (const ClDevice *)device;
    const OpenCl *cl = &gpu->cl;
    if (!settings->stream) return CL_MAKE(queue->queue, clCreateCommandQueue, gpu->context, gpu->id, 0);
    TRY(check_callers_queue(gpu, settings->stream, err));
    TRY(CL(clRetainCommandQueue, settings->stream));
    queue->queue = settings->stream;
    return SPRAT_OK;
}

static void opencl_queue_destroy(void *handle) {
    ClQueue *queue = handle;
    if (queue && queue->queue && !cl_is_forked()) {
        queue->gpu->cl.clFinish(queue->queue);
        queue->gpu->cl.clReleaseCommandQueue(queue->queue);
    }
    free(queue);
}

static sprat_status opencl_wait(void *handle, sprat_error *err) {
    const ClQueue *queue = handle;
    const OpenCl *cl = &queue->gpu->cl;
    return CL(clFinish, queue->queue);
}

/* The host's side is a mapped buffer of the driver's, since drivers copy fastest from memory that they have pinned. */
static sprat_status opencl_allocate(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer,
                                    sprat_error *err) {
    const ClQueue *queue = handle;
    const OpenCl *cl = &queue->gpu->cl;
    size_t room = (size_t)round_up((int64_t)size + !size, 4);
    *buffer = (DeviceBuffer){.size = size, .copied = memory == SPRAT_HOST && size};
    TRY(cl_create_buffer(queue->gpu, CL_MEM_READ_WRITE, (Bytes){NULL, room}, &buffer->device, err));
    TRY(CL(clEnqueueFillBuffer, queue->queue, buffer->device, &(uint32_t){0}, 4, 0, room, 0, NULL, NULL));
    if (memory == SPRAT_DEVICE) return CL(clFinish, queue->queue);
    TRY(cl_create_buffer(queue->gpu, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, (Bytes){NULL, room}, &buffer->backing,
                         err));
    TRY(CL_MAKE(buffer->host, clEnqueueMapBuffer, queue->queue, buffer->backing, true, CL_MAP_READ | CL_MAP_WRITE, 0,
                room, 0, NULL, NULL));
    memset(buffer->host, 0, size);
    return SPRAT_OK;
}

static sprat_status opencl_reserve(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer,
                                   sprat_error *err) {
    const ClQueue *queue = handle;
    *buffer = (DeviceBuffer){.size = size, .copied = memory == SPRAT_HOST && size, .paged = memory == SPRAT_HOST};
    if (buffer->paged && !(buffer->host = pages_reserve(size))) return out_of_memory(err);
    Bytes room = {NULL, (uint64_t)round_up((int64_t)size + !size, 4)};
    return cl_create_buffer(queue->gpu, CL_MEM_READ_WRITE, room, &buffer->device, err);
}

static void opencl_release(void *handle, DeviceBuffer *buffer) {
    const ClQueue *queue = handle;
    const OpenCl *cl = &queue->gpu->cl;
    if (cl_is_forked()) return;
    if (buffer->paged)
        pages_free(buffer->host, buffer->size);
    else if (buffer->host)
        cl->clEnqueueUnmapMemObject(queue->queue, buffer->backing, buffer->host, 0, NULL, NULL);
    if (buffer->backing) cl->clReleaseMemObject(buffer->backing);
    if (buffer->device) cl->clReleaseMemObject(buffer->device);
}

static sprat_status opencl_write(void *handle, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                                 sprat_error *err) {
    const ClQueue *queue = handle;
    const OpenCl *cl = &queue->gpu->cl;
    return CL(clEnqueueWriteBuffer, queue->queue, to->device, false, offset, size, from, 0, NULL, NULL);
}

static sprat_status opencl_read(void *handle, const DeviceBuffer *from, size_t offset, void *to, size_t size,
                                sprat_error *err) {
    const ClQueue *queue = handle;
    const OpenCl *cl = &queue->gpu->cl;
    return CL(clEnqueueReadBuffer, queue->queue, from->device, false, offset, size, to, 0, NULL, NULL);
}

static sprat_status opencl_accept(void *handle, const DeviceBuffer *buffer, sprat_error *err) {
    const ClDevice *gpu = ((ClQueue *)handle)->gpu;
    const OpenCl *cl = &gpu->cl;
    void *context = NULL, *host = NULL;
    size_t size = 0;
    unsigned type = 0;
    TRY(CL(clGetMemObjectInfo, buffer->device, CL_MEM_TYPE, sizeof type, &type, NULL));
    if (type != CL_MEM_OBJECT_BUFFER) return error_set(err, SPRAT_INVALID, "the cl_mem is not a buffer");
    TRY(CL(clGetMemObjectInfo, buffer->device, CL_MEM_HOST_PTR, sizeof host, &host, NULL));
    TRY(CL(clGetMemObjectInfo, buffer->device, CL_MEM_CONTEXT, sizeof context, &context, NULL));
    TRY(CL(clGetMemObjectInfo, buffer->device, CL_MEM_SIZE, sizeof size, &size, NULL));
    if (context != gpu->context)
        return error_set(err, SPRAT_INVALID, "the cl_mem is from another context: load the model with its cl_context");
    if (size < buffer->size)
        return error_set(err, SPRAT_INVALID, "the cl_mem has %zu bytes, and the tensor needs %zu", size, buffer->size);
    if (gpu->reported.kind == OPENCL_CPU && (uintptr_t)host % PORT_ALIGNMENT) /* kernels get that very address */
        return error_set(err, SPRAT_INVALID, "the cl_mem's host memory is not aligned to %d bytes", PORT_ALIGNMENT);
    return SPRAT_OK;
}

/* A sub-buffer is a part of its parent, which has no parent itself. */
static BufferPlace opencl_locate(void *handle, const DeviceBuffer *buffer) {
    const OpenCl *cl = &((ClQueue *)handle)->gpu->cl;
    void *parent = NULL;
    size_t offset = 0;
    if (!cl_is_forked())
        cl->clGetMemObjectInfo(buffer->device, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL);
    if (parent) cl->clGetMemObjectInfo(buffer->device, CL_MEM_OFFSET, sizeof offset, &offset, NULL);
    return (BufferPlace){parent ? parent : buffer->device, offset};
}

static bool opencl_names_target(const char *name) { return opencl_target_parse(name, &(OpenclTarget){0}); }

const DeviceOps opencl_device = {
    .name = "opencl",
    .kind = DEVICE_OPENCL,
    .count = opencl_count,
    .describe = opencl_describe,
    .open = opencl_open,
    .close = opencl_close,
    .names_target = opencl_names_target,
    .rank = opencl_rank,
    .load = opencl_load,
    .unload = opencl_unload,
    .upload = opencl_upload,
    .discard = opencl_discard,
    .built_binary = opencl_built_binary,
    .queue_create = opencl_queue_create,
    .queue_destroy = opencl_queue_destroy,
    .wait = opencl_wait,
    .allocate = opencl_allocate,
    .reserve = opencl_reserve,
    .release = opencl_release,
    .write = opencl_write,
    .read = opencl_read,
    .accept = opencl_accept,
    .locate = opencl_locate,
    .step_create = opencl_step_create,
    .step_destroy = opencl_step_destroy,
    .bind = opencl_bind,
    .enqueue = opencl_enqueue,
    .time_block = opencl_time_block,
};
