/* The images behind a plan's image arguments. They stay in the general layout. */
#include "device/vulkan/state.h"
#include <stdlib.h>

enum { STAGING_BYTES = 4 << 20 };

const VulkanImage *vulkan_images_find(const VulkanImages *images, const Argument *argument) {
    for (size_t i = 0; i < images->count; i++)
        if (is_same_image(&images->items[i].argument, argument)) return &images->items[i];
    return NULL;
}

static sprat_status fill(VulkanQueue *queue, const VulkanImage *image, const char *values, sprat_error *err) {
    const Argument *a = &image->argument;
    uint64_t row_bytes = a->size / a->image_height;
    for (uint32_t row = 0, rows; row < a->image_height; row += rows) {
        rows = (uint32_t)min64(a->image_height - row, (int64_t)(STAGING_BYTES / row_bytes));
        VkBufferImageCopy region = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, .layerCount = 1},
                                    .imageOffset = {0, (int32_t)row, 0},
                                    .imageExtent = {a->image_width, rows, 1}};
        VkCommandBuffer commands;
        TRY(queue_stage(queue, values + row * row_bytes, rows * row_bytes, &region.bufferOffset, err));
        TRY(queue_gather(queue, &commands, err));
        vulkan.vkCmdCopyBufferToImage(commands, queue->staging->buffer, image->image, VK_IMAGE_LAYOUT_GENERAL, 1,
                                      &region);
    }
    return SPRAT_OK;
}

static sprat_status create_image(VulkanQueue *queue, const Plan *plan, VulkanImage *image, sprat_error *err) {
    VkDevice device = queue->context->device;
    const Argument *a = &image->argument;
    const char *values = plan_weights_of(plan, a);
    const VkImageSubresourceRange whole = {VK_IMAGE_ASPECT_COLOR_BIT, .levelCount = 1, .layerCount = 1};
    VkImageCreateInfo info = {
        VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
        .imageType = VK_IMAGE_TYPE_2D,
        .format = image_has_halves(a) ? VK_FORMAT_R16G16B16A16_SFLOAT : VK_FORMAT_R32G32B32A32_SFLOAT,
        .extent = {a->image_width, a->image_height, 1},
        .mipLevels = 1,
        .arrayLayers = 1,
        .samples = VK_SAMPLE_COUNT_1_BIT,
        .usage = VK_IMAGE_USAGE_SAMPLED_BIT | (values ? VK_IMAGE_USAGE_TRANSFER_DST_BIT : VK_IMAGE_USAGE_STORAGE_BIT)};
    TRY(VK(vkCreateImage, device, &info, NULL, &image->image));
    VkMemoryRequirements needs;
    vulkan.vkGetImageMemoryRequirements(device, image->image, &needs);
    TRY(memory_allocate(queue->context, needs, FOR_KERNELS, NULL, &image->memory, NULL, err));
    TRY(VK(vkBindImageMemory, device, image->image, image->memory, 0));
    VkImageViewCreateInfo view = {VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO, .image = image->image,
                                  .viewType = VK_IMAGE_VIEW_TYPE_2D, .format = info.format, .subresourceRange = whole};
    TRY(VK(vkCreateImageView, device, &view, NULL, &image->view));

    VkImageMemoryBarrier layout = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                   .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
                                   .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                   .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                   .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                   .image = image->image,
                                   .subresourceRange = whole};
    VkCommandBuffer commands;
    TRY(queue_gather(queue, &commands, err));
    vulkan.vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0,
                                NULL, 0, NULL, 1, &layout);
    return values ? fill(queue, image, values, err) : SPRAT_OK;
}

sprat_status vulkan_images_create(Context *context, const Plan *plan, Space space, VulkanImages *images,
                                  sprat_error *err) {
    for (const Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
        for (const Argument *a = launch->arguments; a && a < launch->arguments + launch->argument_count; a++) {
            if (a->space != space || !a->image_width || vulkan_images_find(images, a)) continue;
            if (!images->items) images->items = calloc(plan_argument_count(plan) + 1, sizeof(VulkanImage));
            if (!images->items) return out_of_memory(err);
            images->items[images->count++].argument = *a;
        }
    if (!images->count) return SPRAT_OK;
    VulkanQueue *queue = NULL;
    sprat_status status = queue_open(context, space == SPACE_WEIGHTS ? STAGING_BYTES : 0, &queue, err);
    for (size_t i = 0; !status && i < images->count; i++) status = create_image(queue, plan, &images->items[i], err);
    if (!status) status = vulkan_wait(queue, err);
    vulkan_queue_destroy(queue);
    return status;
}

void vulkan_images_release(Context *context, VulkanImages *images) {
    for (size_t i = 0; i < images->count; i++) {
        vulkan.vkDestroyImageView(context->device, images->items[i].view, NULL);
        vulkan.vkDestroyImage(context->device, images->items[i].image, NULL);
        vulkan.vkFreeMemory(context->device, images->items[i].memory, NULL);
    }
    free(images->items);
}
