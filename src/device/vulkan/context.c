/* Opening a device. */
#include "base/fork.h"
#include "device/vulkan/state.h"
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static Context *contexts;

static sprat_status create_device(Context *c, sprat_error *err) {
    static const VkQueueGlobalPriorityKHR levels[] = {[PRIORITY_LOW] = VK_QUEUE_GLOBAL_PRIORITY_LOW_KHR,
                                                      [PRIORITY_HIGH] = VK_QUEUE_GLOBAL_PRIORITY_HIGH_KHR,
                                                      [PRIORITY_REALTIME] = VK_QUEUE_GLOBAL_PRIORITY_REALTIME_KHR};
    const Hardware *h = &c->hardware;
    if (c->priority && !h->extensions[HAS_PRIORITY] && !h->extensions[HAS_EARLY_PRIORITY])
        return error_set(err, SPRAT_UNAVAILABLE, "%s has no queue priorities", h->core.deviceName);
    VkDeviceQueueGlobalPriorityCreateInfoKHR priority = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_GLOBAL_PRIORITY_CREATE_INFO_KHR,
                                                         .globalPriority = levels[c->priority]};
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, c->priority ? &priority : NULL,
                                     .queueFamilyIndex = h->family, .queueCount = 1, .pQueuePriorities = &(float){1}};
    Features features;
    hardware_choose_features(h, &features);
    const char *names[EXTENSION_COUNT];
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features, .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue, .ppEnabledExtensionNames = names};
    for (int i = 0; i < EXTENSION_COUNT; i++)
        if (h->extensions[i]) names[info.enabledExtensionCount++] = vulkan_extension_names[i];
    TRY(VK(vkCreateDevice, h->physical, &info, NULL, &c->device));
    vulkan.vkGetDeviceQueue(c->device, h->family, 0, &c->queue);

    const VkSamplerAddressMode border = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER;
    VkSamplerCreateInfo sampler = {VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO, .addressModeU = border,
                                   .addressModeV = border, .addressModeW = border, .unnormalizedCoordinates = true};
    sprat_status status = VK(vkCreateSampler, c->device, &sampler, NULL, &c->sampler);
    if (status) vulkan.vkDestroyDevice(c->device, NULL);
    return status;
}

/* A lost context stays for the models that have it, and new models get another. */
static sprat_status find_context(const Hardware *hardware, Priority priority, Context **found, sprat_error *err) {
    for (Context *c = contexts; (*found = c); c = c->next)
        if (c->hardware.physical == hardware->physical && c->priority == priority && !c->is_lost) return SPRAT_OK;
    Context *c = calloc(1, sizeof *c);
    if (!c) return out_of_memory(err);
    *c = (Context){*hardware, priority, .lock = PTHREAD_MUTEX_INITIALIZER, .next = contexts};
    sprat_status status = create_device(c, err);
    if (status)
        free(c);
    else
        *found = contexts = c;
    return status;
}

sprat_status vulkan_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    VulkanDevice *gpu = calloc(1, sizeof *gpu);
    if (!(*device = (Device *)gpu)) return out_of_memory(err);
    gpu->device.ops = &vulkan_device;
    if (request->cache_dir && !(gpu->cache_dir = strdup(request->cache_dir))) return out_of_memory(err);
    Hardware hardware;
    TRY(hardware_find(request, &hardware, &gpu->device.facts, err));
    lock_delaying_forks(&contexts_lock);
    sprat_status status = find_context(&hardware, request->priority, &gpu->context, err);
    unlock_delaying_forks(&contexts_lock);
    return status;
}

void vulkan_close(Device *device) {
    if (device) free(((VulkanDevice *)device)->cache_dir);
    free(device);
}

sprat_status context_check(Context *context, VkResult result, const char *call, sprat_error *err) {
    sprat_status status = vulkan_check(result, call, err);
    if (result != VK_ERROR_DEVICE_LOST) return status;
    context->is_lost = true;
    VkDeviceFaultInfoEXT fault = {VK_STRUCTURE_TYPE_DEVICE_FAULT_INFO_EXT};
    if (context->hardware.features.faults.deviceFault)
        vulkan.vkGetDeviceFaultInfoEXT(context->device,
                                       &(VkDeviceFaultCountsEXT){VK_STRUCTURE_TYPE_DEVICE_FAULT_COUNTS_EXT}, &fault);
    return *fault.description ? error_prefix(err, status, "%s", fault.description) : status;
}
