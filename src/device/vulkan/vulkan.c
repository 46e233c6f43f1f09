/* The Vulkan device: its table, and the buffers of its ports and weights. */
#include "device/vulkan/state.h"
#include <inttypes.h>
#include <string.h>

enum { STAGING_BYTES = 1 << 20, UPLOAD_BYTES = 16 << 20 };

static sprat_status vulkan_count(int *count, bool *installed, sprat_error *err) {
    VkPhysicalDevice devices[MOST_VULKAN_DEVICES];
    uint32_t found = 0;
    TRY(vulkan_list(devices, &found, installed, err));
    *count = (int)found;
    return SPRAT_OK;
}

static sprat_status vulkan_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    Hardware hardware;
    return hardware_find(request, &hardware, facts, err);
}

static bool vulkan_names_target(const char *name) { return vulkan_target_parse(name, &(VulkanTarget){0}); }

/* A plan for a richer target may use none of what this device lacks, which loading finds out. */
static int vulkan_rank(const DeviceFacts *facts, const char *name) {
    VulkanTarget target, own;
    if (!vulkan_target_parse(name, &target) || !vulkan_target_parse(facts->target, &own)) return 0;
    bool fits = true;
    for (VulkanLimit i = VULKAN_GROUP; i < VULKAN_LIMIT_COUNT; i++) {
        int64_t needed = target.limits[i], has = own.limits[i];
        if (i == VULKAN_STORES)
            fits &= needed >= has;
        else if (i >= VULKAN_ROWS)
            fits &= !needed || needed == has;
        else if (i != VULKAN_FP64)
            fits &= needed <= has;
    }
    return 1 + 2 * fits + (target.kind == own.kind) + !strcmp(name, facts->target);
}

static sprat_status clear(VulkanQueue *queue, const Allocation *allocation, sprat_error *err) {
    if (!allocation) return SPRAT_OK;
    if (allocation->mapped) {
        memset(allocation->mapped, 0, allocation->size);
        return SPRAT_OK;
    }
    VkCommandBuffer commands;
    TRY(queue_gather(queue, &commands, err));
    vulkan.vkCmdFillBuffer(commands, allocation->buffer, 0, VK_WHOLE_SIZE, 0);
    return vulkan_wait(queue, err);
}

static sprat_status vulkan_upload(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size,
                                  void **weights, sprat_error *err) {
    Allocation *allocation = NULL;
    VulkanQueue *queue = NULL;
    sprat_status status = allocation_create(context_of(device), size, FOR_KERNELS, &allocation, err);
    *weights = allocation;
    if (status) return status;
    status = queue_open(context_of(device), allocation->mapped ? 0 : (uint64_t)min64((int64_t)size, UPLOAD_BYTES),
                        &queue, err);
    if (!status) status = clear(queue, allocation, err);
    for (const WeightPiece *piece = pieces; !status && piece < pieces + count; piece++)
        status = vulkan_write(queue, &(DeviceBuffer){.device = allocation}, piece->offset, piece->bytes.data,
                              piece->bytes.size, err);
    if (!status) status = vulkan_wait(queue, err);
    vulkan_queue_destroy(queue);
    return status;
}

static void vulkan_discard(Device *device, void *weights) { allocation_free(context_of(device), weights); }

static sprat_status vulkan_queue_create(Device *device, const QueueSettings *settings, void **result,
                                        sprat_error *err) {
    if (settings->stream) return error_set(err, SPRAT_UNSUPPORTED, "Vulkan takes no stream of the caller's");
    const Hardware *hardware = &context_of(device)->hardware;
    VulkanQueue *queue = NULL;
    sprat_status status = queue_open(context_of(device), STAGING_BYTES, &queue, err);
    if (!(*result = queue)) return status;
    queue->spins = !settings->blocks && !is_software(hardware); /* whose threads need the core */
    queue->mapped_bytes = shares_memory(hardware) ? UINT64_MAX : (uint64_t)settings->mapped_bytes;
    return status;
}

/* Kernels reach a host port in place where memory is shared, or if it is small. */
static sprat_status vulkan_reserve(void *handle, size_t size, sprat_memory memory, DeviceBuffer *buffer,
                                   sprat_error *err) {
    const VulkanQueue *queue = handle;
    Allocation *near = NULL, *far = NULL;
    *buffer = (DeviceBuffer){.size = size, .copied = memory == SPRAT_HOST && size > queue->mapped_bytes};
    sprat_status status = SPRAT_OK;
    if (memory == SPRAT_HOST) status = allocation_create(queue->context, size, FOR_THE_HOST, &near, err);
    if (!status && (!near || buffer->copied)) status = allocation_create(queue->context, size, FOR_KERNELS, &far, err);
    buffer->device = far ? far : near;
    buffer->backing = far ? near : NULL;
    buffer->host = near ? near->mapped : NULL;
    return status;
}

static sprat_status vulkan_allocate(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer,
                                    sprat_error *err) {
    TRY(vulkan_reserve(queue, size, memory, buffer, err));
    TRY(clear(queue, buffer->backing, err));
    return clear(queue, buffer->device, err);
}

static sprat_status vulkan_import(void *handle, Foreign foreign, DeviceBuffer *buffer, sprat_error *err) {
    Allocation *allocation = NULL;
    sprat_status status = allocation_import(((VulkanQueue *)handle)->context, foreign, &allocation, err);
    *buffer = (DeviceBuffer){.device = allocation, .size = foreign.size};
    return status;
}

static void vulkan_release(void *handle, DeviceBuffer *buffer) {
    VulkanQueue *queue = handle;
    vulkan_wait(queue, NULL);
    allocation_free(queue->context, buffer->device);
    allocation_free(queue->context, buffer->backing);
}

static sprat_status vulkan_accept(void *handle, const DeviceBuffer *buffer, sprat_error *err) {
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    if (!allocation_exists(((VulkanQueue *)handle)->context, buffer->device))
        return error_set(err, SPRAT_INVALID, "it is not a buffer that sprat made or imported on this Vulkan device");
    const Allocation *allocation = buffer->device;
    if (allocation->size >= buffer->size) return SPRAT_OK;
    return error_set(err, SPRAT_INVALID, "the buffer has %" PRIu64 " bytes, and the tensor needs %zu", allocation->size,
                     buffer->size);
}

/* Two imports may be of the same host memory. */
static BufferPlace vulkan_locate(UNUSED void *queue, const DeviceBuffer *buffer) {
    const Allocation *allocation = buffer->device;
    return allocation && allocation->mapped ? (BufferPlace){NULL, (uintptr_t)allocation->mapped}
                                            : (BufferPlace){allocation};
}

const DeviceOps vulkan_device = {
    .name = "vulkan",
    .kind = DEVICE_VULKAN,
    .count = vulkan_count,
    .describe = vulkan_describe,
    .open = vulkan_open,
    .close = vulkan_close,
    .names_target = vulkan_names_target,
    .rank = vulkan_rank,
    .load = vulkan_load,
    .unload = vulkan_unload,
    .upload = vulkan_upload,
    .discard = vulkan_discard,
    .statistics = vulkan_statistics,
    .queue_create = vulkan_queue_create,
    .queue_destroy = vulkan_queue_destroy,
    .wait = vulkan_wait,
    .allocate = vulkan_allocate,
    .reserve = vulkan_reserve,
    .import = vulkan_import,
    .release = vulkan_release,
    .write = vulkan_write,
    .read = vulkan_read,
    .accept = vulkan_accept,
    .locate = vulkan_locate,
    .step_create = vulkan_step_create,
    .step_destroy = vulkan_step_destroy,
    .bind = vulkan_bind,
    .enqueue = vulkan_enqueue,
    .time_block = vulkan_time_block,
};
