/* Opening a device, and its buffers. */
#include "custom/custom.h"

#include "runtime/request.h"
#include <stdlib.h>
#include <string.h>

static void close_driver(sprat_device *d) {
    if (d->queue) d->device->ops->queue_destroy(d->queue);
    if (d->device) d->device->ops->close(d->device);
    d->queue = d->device = NULL;
}

static sprat_status open_driver(sprat_device *d, const DeviceRequest *request, sprat_error *err) {
#define DRIVER(kind, name, number) [number] = &name##_driver,
    static const Driver *const drivers[] = {BACK_ENDS(DRIVER)};
    if (request->members) return error_set(err, SPRAT_INVALID, "'%s' is several devices, not one", request->members);
    if (request->target) return error_set(err, SPRAT_INVALID, "'%s' is a target, not a device", request->target);
    QueueSettings settings = {.spin_us = DEFAULT_SPIN_US};
    options_apply(d->options, &settings);
    settings.has_stream = false;
    settings.stream = NULL;
    d->driver = drivers[request->ops->kind];
    TRY(request->ops->open(request, &d->device, err));
    if (d->driver->queue_create) return d->driver->queue_create(d->device, &settings, &d->queue, err);
    return request->ops->queue_create(d->device, &settings, &d->queue, err);
}

static void open_first(void *context) {
    sprat_device *d = context;
    d->options = options_copy(d->job, d->options, 0);
    if (device_is(d->options, "ref") || device_is(d->options, "none"))
        job_fail(d->job, SPRAT_INVALID, "the devices 'ref' and 'none' run no kernels");
    RequestList requests = device_requests(d->job, d->options);
    sprat_error err = {0};
    for (int i = 0; i < requests.count; i++) {
        if (open_driver(d, &requests.items[i], &err) == SPRAT_OK) return;
        close_driver(d);
    }
    job_raise(d->job, &err);
}

sprat_status sprat_device_open(const sprat_options *options, sprat_device **device, sprat_error *err) {
    if (!device) return error_set(err, SPRAT_INVALID, "the place for the device is NULL");
    sprat_device *d = *device = calloc(1, sizeof *d);
    if (!d) return out_of_memory(err);
    *d = (sprat_device){.references = 1, .job = job_create(), .options = options};
    sprat_status status = d->job ? job_try(d->job, open_first, d, err) : out_of_memory(err);
    if (status == SPRAT_OK) return SPRAT_OK;
    sprat_device_free(d);
    *device = NULL;
    return status;
}

void sprat_device_free(sprat_device *device) {
    if (!device || --device->references) return;
    close_driver(device);
    job_destroy(device->job);
    free(device);
}

const char *sprat_device_name(const sprat_device *device) { return device ? device->device->facts.name : NULL; }

sprat_status sprat_device_share(const sprat_device *device, sprat_options *options, sprat_error *err) {
    if (!device) return error_set(err, SPRAT_INVALID, "the device is NULL");
    void *context = opencl_context_of(device->device);

    /* Given a context, an index counts that context's devices. One that we made has a single device. */
    const Option *callers = option_find(device->options, OPTION_CL_CONTEXT);
    bool is_ours = context && !(callers && callers->pointer);
    TRY(sprat_options_set(options, "device", is_ours ? "opencl:0" : sprat_device_name(device), err));
    return context ? sprat_options_set_pointer(options, "cl_context", context, err) : SPRAT_OK;
}

/* ---- Buffers ---- */

static sprat_status start_buffer(sprat_device *device, sprat_buffer **buffer, sprat_error *err) {
    if (buffer) *buffer = NULL;
    if (!device || !buffer) return error_set(err, SPRAT_INVALID, "the device or the place for the buffer is NULL");
    if (!(*buffer = calloc(1, sizeof **buffer))) return out_of_memory(err);
    (*buffer)->owner = device;
    device->references++;
    return SPRAT_OK;
}

static sprat_status finish_buffer(sprat_buffer **buffer, sprat_status status) {
    if (status == SPRAT_OK) return SPRAT_OK;
    sprat_buffer_free(*buffer);
    *buffer = NULL;
    return status;
}

sprat_status sprat_buffer_create(sprat_device *device, size_t size, sprat_buffer **buffer, sprat_error *err) {
    TRY(start_buffer(device, buffer, err));
    if (size > PTRDIFF_MAX / 2) return finish_buffer(buffer, out_of_memory(err));
    return finish_buffer(buffer,
                         device->device->ops->allocate(device->queue, size, SPRAT_DEVICE, &(*buffer)->memory, err));
}

sprat_status sprat_image_create(sprat_device *device, sprat_dtype dtype, int width, int height, sprat_buffer **image,
                                sprat_error *err) {
    TRY(start_buffer(device, image, err));
    if (!opencl_context_of(device->device))
        return finish_buffer(image, error_set(err, SPRAT_UNSUPPORTED, "images are for OpenCL, and this is %s",
                                              sprat_device_name(device)));
    if ((dtype != SPRAT_FLOAT16 && dtype != SPRAT_FLOAT32) || min64(width, height) < 1 ||
        max64(width, height) > 1 << 24)
        return finish_buffer(
            image,
            error_set(err, SPRAT_INVALID, "an image is float16 or float32, with sides from 1 to the device's limit"));
    memcpy((*image)->texels, (size_t[]){(size_t)width, (size_t)height, 1}, sizeof(*image)->texels);
    return finish_buffer(image, image_allocate(*image, dtype, err));
}

void sprat_buffer_free(sprat_buffer *buffer) {
    if (!buffer) return;
    buffer->owner->device->ops->release(buffer->owner->queue, &buffer->memory);
    sprat_device_free(buffer->owner);
    free(buffer);
}

void *sprat_buffer_address(const sprat_buffer *buffer) { return buffer ? buffer->memory.device : NULL; }

static sprat_status transfer(const sprat_buffer *buffer, void *host, size_t size, bool writes, sprat_error *err) {
    if (!buffer || (!host && size)) return error_set(err, SPRAT_INVALID, "the buffer or the data is NULL");
    bool is_image = buffer->texels[0];
    if (is_image ? size != buffer->memory.size : size > buffer->memory.size)
        return error_set(err, SPRAT_INVALID, "cannot copy %zu bytes: the %s has %zu", size,
                         is_image ? "image" : "buffer", buffer->memory.size);
    if (is_image) return image_transfer(buffer, host, writes, err);
    if (!size) return SPRAT_OK;
    const DeviceOps *ops = buffer->owner->device->ops;
    void *queue = buffer->owner->queue;
    sprat_status status = writes ? ops->write(queue, &buffer->memory, 0, host, size, err)
                                 : ops->read(queue, &buffer->memory, 0, host, size, err);
    return queue_finish(ops, queue, status, err);
}

sprat_status sprat_buffer_write(sprat_buffer *buffer, const void *data, size_t size, sprat_error *err) {
    return transfer(buffer, (void *)data, size, true, err);
}

sprat_status sprat_buffer_read(const sprat_buffer *buffer, void *data, size_t size, sprat_error *err) {
    return transfer(buffer, data, size, false, err);
}

sprat_status sprat_buffer_copy(sprat_buffer *to, const sprat_buffer *from, sprat_error *err) {
    if (!to || !from) return error_set(err, SPRAT_INVALID, "a buffer is NULL");
    size_t size = from->memory.size;
    void *host = malloc(size + 1);
    sprat_status status = host ? transfer(from, host, size, false, err) : out_of_memory(err);
    if (status == SPRAT_OK) status = transfer(to, host, size, true, err);
    free(host);
    return status;
}
