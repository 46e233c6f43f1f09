/* Submitting and waiting, and the copies that go between steps. */
#include "device/vulkan/state.h"
#include <stdlib.h>
#include <string.h>

static VkPipelineStageFlags stage_flags(unsigned stages) {
    return (stages & KERNELS ? VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT : 0) |
           (stages & COPIES ? VK_PIPELINE_STAGE_TRANSFER_BIT : 0) | (stages & HOST ? VK_PIPELINE_STAGE_HOST_BIT : 0);
}

static VkAccessFlags writes_of(unsigned stages) {
    return (stages & KERNELS ? VK_ACCESS_SHADER_WRITE_BIT : 0) | (stages & COPIES ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
}

void record_barrier(VkCommandBuffer commands, unsigned before, unsigned after) {
    VkAccessFlags reads = (after & KERNELS ? VK_ACCESS_SHADER_READ_BIT : 0) |
                          (after & COPIES ? VK_ACCESS_TRANSFER_READ_BIT : 0) |
                          (after & HOST ? VK_ACCESS_HOST_READ_BIT : 0);
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes_of(before), reads | writes_of(after)};
    vulkan.vkCmdPipelineBarrier(commands, stage_flags(before), stage_flags(after), 0, 1, &barrier, 0, NULL, 0, NULL);
}

void record_copy(VkCommandBuffer commands, const Allocation *from, uint64_t from_offset, const Allocation *to,
                 uint64_t to_offset, uint64_t size) {
    vulkan.vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1,
                           &(VkBufferCopy){from->start + from_offset, to->start + to_offset, size});
}

sprat_status queue_open(Context *context, uint64_t staging_bytes, VulkanQueue **result, sprat_error *err) {
    VulkanQueue *queue = *result = calloc(1, sizeof *queue);
    if (!queue) return out_of_memory(err);
    queue->context = context;
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, context->hardware.family};
    TRY(VK(vkCreateCommandPool, context->device, &pool, NULL, &queue->pool));
    VkCommandBufferAllocateInfo loose = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = queue->pool,
                                         .commandBufferCount = LOOSE_BUFFERS};
    TRY(VK(vkAllocateCommandBuffers, context->device, &loose, queue->loose));
    VkSemaphoreTypeCreateInfo timeline = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline};
    TRY(VK(vkCreateSemaphore, context->device, &semaphore, NULL, &queue->progress));
    return allocation_create(context, staging_bytes, FOR_THE_HOST, &queue->staging, err);
}

void vulkan_queue_destroy(void *handle) {
    VulkanQueue *queue = handle;
    if (queue && !vulkan_is_forked()) {
        vulkan_wait(queue, NULL);
        allocation_free(queue->context, queue->staging);
        vulkan.vkDestroySemaphore(queue->context->device, queue->progress, NULL);
        vulkan.vkDestroyCommandPool(queue->context->device, queue->pool, NULL);
    }
    free(queue);
}

sprat_status queue_gather(VulkanQueue *queue, VkCommandBuffer *commands, sprat_error *err) {
    if (!queue->is_gathering) {
        if (queue->loose_count == LOOSE_BUFFERS) TRY(vulkan_wait(queue, err));
        VkCommandBufferBeginInfo once = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
        TRY(VK(vkBeginCommandBuffer, queue->loose[queue->loose_count], &once));
        queue->loose_count++;
        queue->is_gathering = true;
    }
    *commands = queue->loose[queue->loose_count - 1];
    record_barrier(*commands, KERNELS | COPIES, KERNELS | COPIES);
    return SPRAT_OK;
}

sprat_status queue_submit(VulkanQueue *queue, VkCommandBuffer recorded, sprat_error *err) {
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    Context *context = queue->context;
    VkCommandBuffer buffers[2];
    uint32_t count = 0;
    if (queue->is_gathering) {
        queue->is_gathering = false;
        buffers[count++] = queue->loose[queue->loose_count - 1];
        record_barrier(buffers[0], KERNELS | COPIES, HOST);
        TRY(VK(vkEndCommandBuffer, buffers[0]));
    }
    if (recorded) buffers[count++] = recorded;
    if (!count) return SPRAT_OK;
    VkTimelineSemaphoreSubmitInfo number = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &(uint64_t){queue->submitted + 1}};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &number,
                         .commandBufferCount = count,   .pCommandBuffers = buffers,
                         .signalSemaphoreCount = 1,     .pSignalSemaphores = &queue->progress};
    pthread_mutex_lock(&context->lock);
    VkResult result = vulkan.vkQueueSubmit(context->queue, 1, &info, VK_NULL_HANDLE);
    pthread_mutex_unlock(&context->lock);
    queue->submitted += result == VK_SUCCESS;
    return context_check(context, result, "vkQueueSubmit", err);
}

/* Waiting with no time to spare is how a spinning caller asks, since only a wait is sure to report a lost device. */
sprat_status vulkan_wait(void *handle, sprat_error *err) {
    VulkanQueue *queue = handle;
    TRY(queue_submit(queue, NULL, err));
    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &queue->progress, .pValues = &queue->submitted};
    VkResult result = queue->finished < queue->submitted ? VK_TIMEOUT : VK_SUCCESS;
    while (result == VK_TIMEOUT)
        result = vulkan.vkWaitSemaphores(queue->context->device, &info, queue->spins ? 0 : UINT64_MAX);
    TRY(context_check(queue->context, result, "vkWaitSemaphores", err));
    queue->finished = queue->submitted;
    queue->loose_count = 0;
    queue->staged = 0;
    return watches_report(queue, err);
}

sprat_status queue_stage(VulkanQueue *queue, const void *from, uint64_t size, uint64_t *offset, sprat_error *err) {
    bool would_wait = !queue->is_gathering && queue->loose_count == LOOSE_BUFFERS; /* and so forget these bytes */
    if (would_wait || size > queue->staging->size - queue->staged) TRY(vulkan_wait(queue, err));
    *offset = queue->staged;
    memcpy(queue->staging->mapped + *offset, from, size);
    queue->staged += (uint64_t)round_up((int64_t)size, PORT_ALIGNMENT);
    return SPRAT_OK;
}

static sprat_status copy(VulkanQueue *queue, const Allocation *from, uint64_t from_offset, const Allocation *to,
                         uint64_t to_offset, uint64_t size, sprat_error *err) {
    VkCommandBuffer commands;
    TRY(queue_gather(queue, &commands, err));
    record_copy(commands, from, from_offset, to, to_offset, size);
    return SPRAT_OK;
}

sprat_status vulkan_write(void *handle, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                          sprat_error *err) {
    VulkanQueue *queue = handle;
    const Allocation *target = to->device;
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    if (to->backing && from == to->host) return copy(queue, to->backing, 0, target, offset, size, err);
    if (target->mapped) {
        TRY(vulkan_wait(queue, err));
        memmove(target->mapped + offset, from, size);
        return SPRAT_OK;
    }
    for (uint64_t done = 0, piece, staged; done < size; done += piece) {
        piece = (uint64_t)min64((int64_t)(size - done), (int64_t)queue->staging->size);
        TRY(queue_stage(queue, (const char *)from + done, piece, &staged, err));
        TRY(copy(queue, queue->staging, staged, target, offset + done, piece, err));
    }
    return SPRAT_OK;
}

sprat_status vulkan_read(void *handle, const DeviceBuffer *from, size_t offset, void *to, size_t size,
                         sprat_error *err) {
    VulkanQueue *queue = handle;
    const Allocation *source = from->device;
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    if (from->backing && to == from->host) return copy(queue, source, offset, from->backing, 0, size, err);
    if (source->mapped) {
        TRY(vulkan_wait(queue, err));
        memmove(to, source->mapped + offset, size);
        return SPRAT_OK;
    }
    for (uint64_t done = 0, piece; done < size; done += piece) {
        piece = (uint64_t)min64((int64_t)(size - done), (int64_t)queue->staging->size);
        TRY(copy(queue, source, offset + done, queue->staging, 0, piece, err));
        TRY(vulkan_wait(queue, err));
        memcpy((char *)to + done, queue->staging->mapped, piece);
    }
    return SPRAT_OK;
}
