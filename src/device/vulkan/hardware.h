/* The loader, and what each of its devices can do. */
#pragma once

#include "artifact/vulkan_target.h"
#include "device/device.h"
#include "device/vulkan/api.h"

enum { MOST_VULKAN_DEVICES = 32, MOST_MATRIX_SHAPES = 64 };

#define VULKAN_EXTENSIONS(X)                               \
    X(MATRICES, "VK_KHR_cooperative_matrix")               \
    X(DOT, "VK_KHR_shader_integer_dot_product")            \
    X(SIZE_CONTROL, "VK_EXT_subgroup_size_control")        \
    X(HOST_MEMORY, "VK_EXT_external_memory_host")          \
    X(MEMORY_FD, "VK_KHR_external_memory_fd")              \
    X(DMA_BUF, "VK_EXT_external_memory_dma_buf")           \
    X(FOREIGN_QUEUE, "VK_EXT_queue_family_foreign")        \
    X(PRIORITY, "VK_KHR_global_priority")                  \
    X(EARLY_PRIORITY, "VK_EXT_global_priority")            \
    X(FAULTS, "VK_EXT_device_fault")                       \
    X(STATISTICS, "VK_KHR_pipeline_executable_properties") \
    X(PORTABILITY, "VK_KHR_portability_subset")            \
    X(NVIDIA_UNITS, "VK_NV_shader_sm_builtins")            \
    X(AMD_UNITS, "VK_AMD_shader_core_properties")

#define EXTENSION_ENUM(name, text) HAS_##name,
typedef enum { VULKAN_EXTENSIONS(EXTENSION_ENUM) EXTENSION_COUNT } Extension;
extern const char *const vulkan_extension_names[EXTENSION_COUNT];

typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot;
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control;
    VkPhysicalDeviceFaultFeaturesEXT faults;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
} Features;

typedef struct {
    VkPhysicalDevice physical;
    bool extensions[EXTENSION_COUNT];
    Features features;
    VkPhysicalDeviceProperties core;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroups;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot;
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host_memory;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t family, timestamp_bits; /* of the queue that we use */
    uint32_t matrix_count;
    VkCooperativeMatrixPropertiesKHR matrices[MOST_MATRIX_SHAPES];
} Hardware;

static inline bool is_software(const Hardware *hardware) {
    return hardware->core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/* See watch.c. */
static inline bool cuts_loops(const Hardware *hardware) { return hardware->v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE; }

/* Whether the host's memory is as near to the device as any. */
static inline bool shares_memory(const Hardware *hardware) {
    return is_software(hardware) || hardware->core.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

static inline bool multiplies_halves(const VkCooperativeMatrixPropertiesKHR *m) {
    return (int)m->AType == VK_COMPONENT_TYPE_FLOAT16_NV && m->BType == m->AType &&
           (int)m->CType == VK_COMPONENT_TYPE_FLOAT32_NV && m->ResultType == m->CType &&
           (int)m->scope == VK_SCOPE_SUBGROUP_NV;
}

/* loader.c */
sprat_status vulkan_list(VkPhysicalDevice *devices, uint32_t *count, bool *installed, sprat_error *err);
sprat_status vulkan_check(VkResult result, const char *call, sprat_error *err);

/* A driver's threads do not come along into a forked child. So the child gets errors, and frees nothing. */
bool vulkan_is_forked(void);
sprat_status vulkan_refuse_fork(sprat_error *err);

/* Calls the driver and gives a status. `err` must be in scope. */
#define VK(function, ...) \
    (vulkan_is_forked() ? vulkan_refuse_fork(err) : vulkan_check(vulkan.function(__VA_ARGS__), #function, err))

/* hardware.c */
sprat_status hardware_find(const DeviceRequest *request, Hardware *hardware, DeviceFacts *facts, sprat_error *err);

/* Those of the device's features that a kernel or the runtime can use, linked for vkCreateDevice. */
void hardware_choose_features(const Hardware *hardware, Features *chosen);

/* What the device lacks for a SPIR-V capability, or NULL. */
const char *hardware_lacks(const Hardware *hardware, uint32_t capability);
