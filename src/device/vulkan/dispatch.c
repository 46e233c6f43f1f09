/* One launch: its descriptors, its commands and its time. */
#include "device/vulkan/state.h"

sprat_status descriptor_pool_create(const Context *context, const VulkanCode *code, VkDescriptorPool *pool,
                                    sprat_error *err) {
    const Plan *plan = code->plan;
    VkDescriptorPoolSize sizes[STORED_IMAGE];
    for (Binding kind = READ_BUFFER; kind <= STORED_IMAGE; kind++) {
        sizes[kind - 1] = (VkDescriptorPoolSize){descriptor_type(kind), 1};
        for (uint32_t i = 0; i < plan->launch_count; i++)
            sizes[kind - 1].descriptorCount += shader_count(&code->pipelines[plan->launches[i].module].shader, kind);
    }
    if (cuts_loops(&context->hardware)) sizes[WRITTEN_BUFFER - 1].descriptorCount += plan->launch_count;
    VkDescriptorPoolCreateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = plan->launch_count + 1,
                                       .poolSizeCount = COUNT(sizes), .pPoolSizes = sizes};
    return VK(vkCreateDescriptorPool, context->device, &info, NULL, pool);
}

static void describe(const Context *context, VkDescriptorSet set, uint32_t number, Binding kind, Resource resource) {
    VkDescriptorImageInfo image = {VK_NULL_HANDLE, resource.image, VK_IMAGE_LAYOUT_GENERAL};
    VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                  .dstSet = set,
                                  .dstBinding = number,
                                  .descriptorCount = 1,
                                  .descriptorType = descriptor_type(kind),
                                  .pImageInfo = &image,
                                  .pBufferInfo = &resource.buffer};
    vulkan.vkUpdateDescriptorSets(context->device, 1, &write, 0, NULL);
}

sprat_status descriptor_set_create(const Context *context, VkDescriptorPool pool, const Pipeline *pipeline,
                                   const Resource *resources, Resource watched, VkDescriptorSet *set,
                                   sprat_error *err) {
    const Shader *shader = &pipeline->shader;
    VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, pool, 1,
                                        &pipeline->set_layout};
    TRY(VK(vkAllocateDescriptorSets, context->device, &info, set));
    for (uint32_t i = 0; i < shader->binding_count; i++)
        if (shader->bindings[i] != UNBOUND) describe(context, *set, i, shader->bindings[i], resources[i]);
    if (watched.buffer.buffer) describe(context, *set, shader->binding_count, WRITTEN_BUFFER, watched);
    return SPRAT_OK;
}

void record_dispatch(VkCommandBuffer commands, const Pipeline *pipeline, VkDescriptorSet set, const Launch *launch) {
    if (launch_is_empty(launch)) return;
    vulkan.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->pipeline);
    vulkan.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1, &set, 0, NULL);
    vulkan.vkCmdDispatch(commands, launch->grid[0], launch->grid[1], launch->grid[2]);
}

sprat_status stopwatch_start(VulkanQueue *queue, uint32_t dispatches, Stopwatch *watch, sprat_error *err) {
    const Context *context = queue->context;
    *watch = (Stopwatch){queue};
    if (!context->hardware.timestamp_bits) return error_set(err, SPRAT_UNSUPPORTED, "the device has no timestamps");
    TRY(queue_gather(queue, &watch->commands, err));
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = dispatches + 1};
    TRY(VK(vkCreateQueryPool, context->device, &info, NULL, &watch->pool));
    vulkan.vkCmdResetQueryPool(watch->commands, watch->pool, 0, info.queryCount);
    return SPRAT_OK;
}

void stopwatch_mark(Stopwatch *watch) {
    vulkan.vkCmdWriteTimestamp(watch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, watch->pool, watch->marks++);
    record_barrier(watch->commands, KERNELS, KERNELS);
}

sprat_status stopwatch_finish(Stopwatch *watch, double *microseconds, sprat_error *err) {
    const Context *context = watch->queue->context;
    const Hardware *hardware = &context->hardware;
    uint64_t mask = UINT64_MAX >> (64 - hardware->timestamp_bits), ticks[2] = {0};
    sprat_status status = vulkan_wait(watch->queue, err);
    for (uint32_t i = 0; !status && i + 1 < watch->marks; i++) {
        status = VK(vkGetQueryPoolResults, context->device, watch->pool, i, 2, sizeof ticks, ticks, sizeof *ticks,
                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
        microseconds[i] += (double)((ticks[1] - ticks[0]) & mask) * hardware->core.limits.timestampPeriod / 1000;
    }
    vulkan.vkDestroyQueryPool(context->device, watch->pool, NULL);
    return status;
}
