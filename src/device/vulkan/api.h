/* The Vulkan functions that we call, which the loader gives at run time. */
#pragma once

#define VK_NO_PROTOTYPES
#include <spirv/unified1/spirv.h>
#include <vulkan/vulkan_core.h>

/* Headers before 1.3.255, such as Debian 12's, lack this extension. */
#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR 1000506000
#define VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR 1000506001
typedef VkPhysicalDeviceCooperativeMatrixFeaturesNV VkPhysicalDeviceCooperativeMatrixFeaturesKHR;
typedef struct {
    VkStructureType sType;
    void *pNext;
    uint32_t MSize, NSize, KSize;
    VkComponentTypeNV AType, BType, CType, ResultType;
    VkBool32 saturatingAccumulation;
    VkScopeNV scope;
} VkCooperativeMatrixPropertiesKHR;
typedef VkResult (*PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(VkPhysicalDevice, uint32_t *,
                                                                          VkCooperativeMatrixPropertiesKHR *);
#endif
enum { MATRIX_CAPABILITY = 6022, MATRIX_TYPE_OPCODE = 4456 }; /* of SPV_KHR_cooperative_matrix */

// clang-format off
#define VULKAN_FUNCTIONS(X)                                                                                           \
    X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties) X(vkGetPhysicalDeviceProperties)            \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties)          \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkCreateDevice) X(vkDestroyDevice) X(vkGetDeviceQueue)              \
    X(vkQueueSubmit) X(vkCreateSemaphore) X(vkDestroySemaphore) X(vkWaitSemaphores) X(vkGetSemaphoreCounterValue)     \
    X(vkAllocateMemory) X(vkFreeMemory) X(vkMapMemory)                                                                \
    X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkBindBufferMemory)                       \
    X(vkCreateImage) X(vkDestroyImage) X(vkGetImageMemoryRequirements) X(vkBindImageMemory)                           \
    X(vkCreateImageView) X(vkDestroyImageView) X(vkCreateSampler)                                                     \
    X(vkCreateShaderModule) X(vkDestroyShaderModule) X(vkCreateComputePipelines) X(vkDestroyPipeline)                 \
    X(vkCreatePipelineCache) X(vkDestroyPipelineCache) X(vkGetPipelineCacheData)                                      \
    X(vkCreatePipelineLayout) X(vkDestroyPipelineLayout) X(vkCreateDescriptorSetLayout)                               \
    X(vkDestroyDescriptorSetLayout) X(vkCreateDescriptorPool) X(vkDestroyDescriptorPool) X(vkResetDescriptorPool)     \
    X(vkAllocateDescriptorSets) X(vkUpdateDescriptorSets)                                                             \
    X(vkCreateQueryPool) X(vkDestroyQueryPool) X(vkGetQueryPoolResults)                                               \
    X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkAllocateCommandBuffers) X(vkFreeCommandBuffers)                \
    X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkCmdBindPipeline) X(vkCmdBindDescriptorSets)                     \
    X(vkCmdPushConstants) X(vkCmdDispatch) X(vkCmdPipelineBarrier) X(vkCmdCopyBuffer) X(vkCmdCopyBufferToImage)       \
    X(vkCmdFillBuffer) X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp)

/* Each may be called only on a device that has its extension. */
#define VULKAN_EXTENSION_FUNCTIONS(X)                                                                                 \
    X(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(vkGetMemoryHostPointerPropertiesEXT)                       \
    X(vkGetMemoryFdPropertiesKHR) X(vkGetDeviceFaultInfoEXT) X(vkGetPipelineExecutableStatisticsKHR)
// clang-format on

#define VULKAN_POINTER(name) PFN_##name name;
typedef struct {
    VULKAN_FUNCTIONS(VULKAN_POINTER)
    VULKAN_EXTENSION_FUNCTIONS(VULKAN_POINTER)
} VulkanFunctions;

/* Filled in once, by vulkan_list. */
extern VulkanFunctions vulkan;
