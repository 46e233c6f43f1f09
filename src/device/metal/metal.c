/* The Metal device: its table, queues and memory. */
#include "device/metal/state.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char only_target[] = "metal:apple7";

/* Unless `index` is past the last, *handle is a device to release. */
static sprat_status list_devices(int index, int *count, Id *handle, sprat_error *err) {
    TRY(metal_start(err));
    Id all = objc.MTLCopyAllDevices();
    *count = all ? (int)SEND(all, count) : 0;
    Id found = index < *count ? SEND(all, object_at, (size_t)index) : NULL;
    *handle = found ? SEND(found, retain) : NULL;
    metal_release(all);
    return *count ? SPRAT_OK : error_set(err, SPRAT_UNAVAILABLE, "Metal has no device to offer");
}

static sprat_status metal_count(int *count, bool *installed, sprat_error *err) {
    *installed = metal_start(NULL) == SPRAT_OK;
    return list_devices(INT32_MAX, count, &(Id){NULL}, err);
}

static sprat_status find_device(const DeviceRequest *request, MetalDevice *gpu, sprat_error *err) {
    int count = 0, index = request->index < 0 ? 0 : request->index;
    TRY(list_devices(index, &count, &gpu->handle, err));
    if (!gpu->handle)
        return error_set(err, SPRAT_UNAVAILABLE, "there is no metal:%d: the last is metal:%d", index, count - 1);
    AUTORELEASE();
    DeviceFacts *facts = &gpu->device.facts;
    Id name = SEND(gpu->handle, name);
    *facts = (DeviceFacts){.abilities = "gpu fp16 matrices", .memory_bytes = SEND(gpu->handle, working_set)};
    snprintf(facts->name, sizeof facts->name, "metal:%d", index);
    snprintf(facts->description, sizeof facts->description, "%s", name ? SEND(name, characters) : "");
    snprintf(facts->target, sizeof facts->target, "%s", only_target);
    if (SEND(gpu->handle, supports_family, METAL_FAMILY_APPLE7)) return SPRAT_OK;
    return error_set(err, SPRAT_UNAVAILABLE, "metal:%d is not an Apple GPU of the M1's family or a later one", index);
}

static sprat_status metal_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    MetalDevice gpu = {0};
    sprat_status status = find_device(request, &gpu, err);
    *facts = gpu.device.facts;
    metal_release(gpu.handle);
    return status;
}

static sprat_status metal_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    MetalDevice *gpu = calloc(1, sizeof *gpu);
    if (!(*device = (Device *)gpu)) return out_of_memory(err);
    gpu->device.ops = &metal_device;
    return find_device(request, gpu, err);
}

static void metal_close(Device *device) {
    if (device) metal_release(((MetalDevice *)device)->handle);
    free(device);
}

static bool metal_names_target(const char *name) { return !strcmp(name, only_target); }
static int metal_rank(UNUSED const DeviceFacts *device, const char *target) { return metal_names_target(target); }

static sprat_status metal_queue_create(Device *device, const QueueSettings *settings, void **result, sprat_error *err) {
    MetalQueue *queue = *result = calloc(1, sizeof *queue);
    if (!queue) return out_of_memory(err);
    if (settings->stream) return error_set(err, SPRAT_UNSUPPORTED, "a session on Metal has a queue of its own");
    queue->gpu = (const MetalDevice *)device;
    queue->handle = SEND(queue->gpu->handle, new_queue);
    return queue->handle ? SPRAT_OK : metal_fail(NULL, "Metal gave no command queue", err);
}

static void metal_queue_destroy(void *handle) {
    MetalQueue *queue = handle;
    if (!queue) return;
    metal_wait(queue, NULL);
    metal_release(queue->handle);
    free(queue);
}

sprat_status metal_new_buffer(const MetalDevice *gpu, size_t size, Id *buffer, sprat_error *err) {
    *buffer = SEND(gpu->handle, new_buffer, size ? size : 1, METAL_STORAGE_SHARED);
    return *buffer ? SPRAT_OK : error_set(err, SPRAT_NO_MEMORY, "could not get %zu bytes on the GPU", size);
}

static char *contents_of(Id buffer) { return SEND(buffer, contents); }

static sprat_status metal_upload(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size,
                                 void **weights, sprat_error *err) {
    Id buffer;
    TRY(metal_new_buffer((MetalDevice *)device, size, &buffer, err));
    for (const WeightPiece *piece = pieces; piece < pieces + count; piece++)
        memcpy(contents_of(buffer) + piece->offset, piece->bytes.data, piece->bytes.size);
    *weights = buffer;
    return SPRAT_OK;
}

static void metal_discard(UNUSED Device *device, void *weights) { metal_release(weights); }

static sprat_status metal_allocate(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer,
                                   sprat_error *err) {
    Id made;
    TRY(metal_new_buffer(((MetalQueue *)queue)->gpu, size, &made, err));
    *buffer = (DeviceBuffer){.host = memory == SPRAT_HOST ? contents_of(made) : NULL, .device = made, .size = size};
    return SPRAT_OK;
}

static void metal_release_buffer(UNUSED void *queue, DeviceBuffer *buffer) { metal_release(buffer->device); }

static sprat_status metal_write(void *queue, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                                sprat_error *err) {
    TRY(metal_wait(queue, err));
    memcpy(contents_of(to->device) + offset, from, size);
    return SPRAT_OK;
}

static sprat_status metal_read(void *queue, const DeviceBuffer *from, size_t offset, void *to, size_t size,
                               sprat_error *err) {
    TRY(metal_wait(queue, err));
    memcpy(to, contents_of(from->device) + offset, size);
    return SPRAT_OK;
}

static sprat_status metal_accept(UNUSED void *queue, const DeviceBuffer *buffer, sprat_error *err) {
    Id given = buffer->device;
    size_t length = SEND(given, length);
    if (SEND(given, storage_mode) != METAL_STORAGE_SHARED)
        return error_set(err, SPRAT_INVALID, "the MTLBuffer's storage mode must be the shared one");
    if (length < buffer->size)
        return error_set(err, SPRAT_INVALID, "the MTLBuffer has %zu bytes, and the tensor needs %zu", length,
                         buffer->size);
    return SPRAT_OK;
}

/* Two buffers may wrap the same memory, which their addresses on the host show. */
static BufferPlace metal_locate(UNUSED void *queue, const DeviceBuffer *buffer) {
    return (BufferPlace){NULL, buffer->device ? (uintptr_t)contents_of(buffer->device) : 0};
}

const DeviceOps metal_device = {
    .name = "metal",
    .kind = DEVICE_METAL,
    .tests_itself = true,
    .count = metal_count,
    .describe = metal_describe,
    .open = metal_open,
    .close = metal_close,
    .names_target = metal_names_target,
    .rank = metal_rank,
    .load = metal_load,
    .unload = metal_unload,
    .upload = metal_upload,
    .discard = metal_discard,
    .queue_create = metal_queue_create,
    .queue_destroy = metal_queue_destroy,
    .wait = metal_wait,
    .allocate = metal_allocate,
    .reserve = metal_allocate,
    .release = metal_release_buffer,
    .write = metal_write,
    .read = metal_read,
    .accept = metal_accept,
    .locate = metal_locate,
    .step_create = metal_step_create,
    .step_destroy = metal_step_destroy,
    .bind = metal_bind,
    .enqueue = metal_enqueue,
    .time_block = metal_time_block,
};
