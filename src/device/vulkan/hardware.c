/* Choosing a Vulkan device, and finding its target. Devices are numbered as the loader lists them. */
#include "device/vulkan/hardware.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXTENSION_NAME(name, text) text,
const char *const vulkan_extension_names[] = {VULKAN_EXTENSIONS(EXTENSION_NAME)};

/* ---- Features ---- */

#define FEATURE(capability, member) \
    { capability, #member, offsetof(Features, member) }
static const struct {
    uint32_t capability;
    const char *path;
    size_t offset;
} kernel_features[] = {
    FEATURE(SpvCapabilityFloat64, core.features.shaderFloat64),
    FEATURE(SpvCapabilityInt64, core.features.shaderInt64),
    FEATURE(SpvCapabilityInt16, core.features.shaderInt16),
    FEATURE(SpvCapabilityStorageBuffer16BitAccess, v11.storageBuffer16BitAccess),
    FEATURE(SpvCapabilityStorageBuffer8BitAccess, v12.storageBuffer8BitAccess),
    FEATURE(SpvCapabilityFloat16, v12.shaderFloat16),
    FEATURE(SpvCapabilityInt8, v12.shaderInt8),
    FEATURE(SpvCapabilityInt64Atomics, v12.shaderBufferInt64Atomics),
    FEATURE(SpvCapabilityVulkanMemoryModel, v12.vulkanMemoryModel),
    FEATURE(SpvCapabilityVulkanMemoryModelDeviceScope, v12.vulkanMemoryModelDeviceScope),
    FEATURE(SpvCapabilityDotProduct, dot.shaderIntegerDotProduct),
    FEATURE(SpvCapabilityDotProductInput4x8BitPacked, dot.shaderIntegerDotProduct),
    FEATURE(MATRIX_CAPABILITY, matrices.cooperativeMatrix),
};

static VkBool32 *feature_at(const Features *features, size_t offset) { return (VkBool32 *)((char *)features + offset); }

const char *hardware_lacks(const Hardware *hardware, uint32_t capability) {
    switch (capability) {
    case SpvCapabilityMatrix:
    case SpvCapabilityShader:
    case SpvCapabilityImageQuery:
    case SpvCapabilitySignedZeroInfNanPreserve: /* these two are checked for each width */
    case SpvCapabilityRoundingModeRTE: return NULL;
    default: break;
    }
    if (capability >= SpvCapabilityGroupNonUniform && capability <= SpvCapabilityGroupNonUniformQuad) {
        uint32_t bit = 1U << (capability - SpvCapabilityGroupNonUniform); /* the flags are in the same order */
        return hardware->v11.subgroupSupportedOperations & bit ? NULL : "a subgroup operation";
    }
    for (int i = 0; i < COUNT(kernel_features); i++)
        if (kernel_features[i].capability == capability)
            return *feature_at(&hardware->features, kernel_features[i].offset)
                       ? NULL
                       : strrchr(kernel_features[i].path, '.') + 1;
    return "a feature that sprat does not enable";
}

/* Puts a structure second in a chain. */
static void link_if(bool wanted, void *chain, void *structure, VkStructureType type) {
    VkBaseOutStructure *first = chain, *added = structure;
    if (!wanted) return;
    memcpy(added, &(VkBaseOutStructure){type, NULL}, sizeof *added);
    memcpy(&added->pNext, &first->pNext, sizeof(void *));
    memcpy(&first->pNext, &structure, sizeof structure);
}

#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name

static void link_features(Features *f, const bool *has) {
    *f = (Features){{TYPE(FEATURES_2)}};
    link_if(true, f, &f->v11, TYPE(VULKAN_1_1_FEATURES));
    link_if(true, f, &f->v12, TYPE(VULKAN_1_2_FEATURES));
    link_if(has[HAS_MATRICES], f, &f->matrices, TYPE(COOPERATIVE_MATRIX_FEATURES_KHR));
    link_if(has[HAS_DOT], f, &f->dot, TYPE(SHADER_INTEGER_DOT_PRODUCT_FEATURES));
    link_if(has[HAS_SIZE_CONTROL], f, &f->size_control, TYPE(SUBGROUP_SIZE_CONTROL_FEATURES));
    link_if(has[HAS_FAULTS], f, &f->faults, TYPE(FAULT_FEATURES_EXT));
    link_if(has[HAS_STATISTICS], f, &f->statistics, TYPE(PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR));
}

void hardware_choose_features(const Hardware *hardware, Features *chosen) {
    static const size_t others[] = {offsetof(Features, v12.timelineSemaphore),
                                    offsetof(Features, v12.shaderSubgroupExtendedTypes),
                                    offsetof(Features, v12.scalarBlockLayout),
                                    offsetof(Features, size_control.subgroupSizeControl),
                                    offsetof(Features, size_control.computeFullSubgroups),
                                    offsetof(Features, faults.deviceFault),
                                    offsetof(Features, statistics.pipelineExecutableInfo)};
    link_features(chosen, hardware->extensions);
    for (int i = 0; i < COUNT(others) + COUNT(kernel_features); i++) {
        size_t offset = i < COUNT(others) ? others[i] : kernel_features[i - COUNT(others)].offset;
        *feature_at(chosen, offset) = *feature_at(&hardware->features, offset);
    }
}

/* ---- Asking the driver ---- */

static sprat_status read_extensions(Hardware *h, sprat_error *err) {
    uint32_t count = 0;
    TRY(VK(vkEnumerateDeviceExtensionProperties, h->physical, NULL, &count, NULL));
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    if (!all) return out_of_memory(err);
    sprat_status status = VK(vkEnumerateDeviceExtensionProperties, h->physical, NULL, &count, all);
    for (uint32_t i = 0; i < count; i++)
        for (int e = 0; e < EXTENSION_COUNT; e++)
            h->extensions[e] |= !strcmp(all[i].extensionName, vulkan_extension_names[e]);
    h->extensions[HAS_EARLY_PRIORITY] &= !h->extensions[HAS_PRIORITY];
    h->extensions[HAS_MATRICES] &= vulkan.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR != NULL;
    free(all);
    return status;
}

/* Returns the number of multiprocessors, or 0 if the driver does not say. */
static int read_properties(Hardware *h) {
    const bool *has = h->extensions;
    VkPhysicalDeviceProperties2 all = {TYPE(PROPERTIES_2)};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {0};
    VkPhysicalDeviceShaderCorePropertiesAMD amd = {0};
    link_if(true, &all, &h->v11, TYPE(VULKAN_1_1_PROPERTIES));
    link_if(true, &all, &h->v12, TYPE(VULKAN_1_2_PROPERTIES));
    link_if(has[HAS_SIZE_CONTROL], &all, &h->subgroups, TYPE(SUBGROUP_SIZE_CONTROL_PROPERTIES));
    link_if(has[HAS_DOT], &all, &h->dot, TYPE(SHADER_INTEGER_DOT_PRODUCT_PROPERTIES));
    link_if(has[HAS_HOST_MEMORY], &all, &h->host_memory, TYPE(EXTERNAL_MEMORY_HOST_PROPERTIES_EXT));
    link_if(has[HAS_NVIDIA_UNITS], &all, &nvidia, TYPE(SHADER_SM_BUILTINS_PROPERTIES_NV));
    link_if(has[HAS_AMD_UNITS], &all, &amd, TYPE(SHADER_CORE_PROPERTIES_AMD));
    vulkan.vkGetPhysicalDeviceProperties2(h->physical, &all);
    vulkan.vkGetPhysicalDeviceMemoryProperties(h->physical, &h->memory);
    if (!has[HAS_SIZE_CONTROL]) h->subgroups.minSubgroupSize = h->subgroups.maxSubgroupSize = h->v11.subgroupSize;
    return (int)(nvidia.shaderSMCount +
                 amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray);
}

/* A family without graphics runs beside the display's work. */
static bool choose_family(Hardware *h) {
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT(families);
    vulkan.vkGetPhysicalDeviceQueueFamilyProperties(h->physical, &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        int merit = !(flags & VK_QUEUE_COMPUTE_BIT) ? 0 : flags & VK_QUEUE_GRAPHICS_BIT ? 1 : 2;
        if (merit <= best) continue;
        best = merit;
        h->family = i;
        h->timestamp_bits = families[i].timestampValidBits;
    }
    return best;
}

static void read_matrices(Hardware *h) {
    if (!h->features.matrices.cooperativeMatrix) return;
    h->matrix_count = MOST_MATRIX_SHAPES;
    for (int i = 0; i < MOST_MATRIX_SHAPES; i++)
        h->matrices[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    if (vulkan.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(h->physical, &h->matrix_count, h->matrices) < 0)
        h->matrix_count = 0;
}

/* ---- The target ---- */

static VulkanKind kind_of(const Hardware *h) {
    enum { AMD = 0x1002, NVIDIA = 0x10de, ARM = 0x13b5, QUALCOMM = 0x5143, INTEL = 0x8086 };
    if (is_software(h)) return VULKAN_SOFTWARE;
    switch (h->core.vendorID) {
    case AMD: return h->matrix_count ? VULKAN_RDNA3 : VULKAN_GPU;
    case NVIDIA: return VULKAN_NVIDIA;
    case ARM: return VULKAN_MALI;
    case QUALCOMM: return h->features.v11.storageBuffer16BitAccess ? VULKAN_ADRENO740 : VULKAN_ADRENO630;
    case INTEL: return VULKAN_INTEL;
    default: return VULKAN_GPU;
    }
}

static bool is_usable_side(uint32_t side) { return side >= 8 && side <= 64 && !(side & (side - 1)); }

/* The shape nearest to 16 x 16 x 16, for which tiles are chosen best. */
static void choose_matrices(const Hardware *h, int64_t *limits) {
    int best = INT32_MAX;
    for (const VkCooperativeMatrixPropertiesKHR *m = h->matrices; m < h->matrices + h->matrix_count; m++) {
        int distance = abs((int)m->MSize - 16) + abs((int)m->NSize - 16) + abs((int)m->KSize - 16);
        bool suits =
            multiplies_halves(m) && is_usable_side(m->MSize) && is_usable_side(m->NSize) && is_usable_side(m->KSize);
        if (!suits || distance >= best) continue;
        best = distance;
        limits[VULKAN_ROWS] = m->MSize;
        limits[VULKAN_COLUMNS] = m->NSize;
        limits[VULKAN_DEPTH] = m->KSize;
    }
}

static bool has_fast_dots(const Hardware *h) {
    return h->dot.integerDotProduct4x8BitPackedSignedAccelerated ||
           h->dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}

static VulkanTarget target_of(const Hardware *h, int units) {
    const VkPhysicalDeviceLimits *most = &h->core.limits;
    const Features *f = &h->features;
    bool shuffles = h->v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT &&
                    !hardware_lacks(h, SpvCapabilityGroupNonUniformShuffle);
    VulkanTarget target = {
        kind_of(h),
        {[VULKAN_UNITS] = units,
         [VULKAN_GROUP] = min64(most->maxComputeWorkGroupInvocations, most->maxComputeWorkGroupSize[0]),
         [VULKAN_SHARED] = most->maxComputeSharedMemorySize,
         [VULKAN_BUFFERS] = most->maxPerStageDescriptorStorageBuffers - cuts_loops(h),
         [VULKAN_IMAGE] = most->maxImageDimension2D,
         [VULKAN_SUBGROUP] = shuffles ? h->subgroups.minSubgroupSize : 1,
         [VULKAN_STORES] = !f->v11.storageBuffer16BitAccess ? 32
                           : f->v12.storageBuffer8BitAccess ? 8
                                                            : 16,
         [VULKAN_FP16] = f->v12.shaderFloat16 && h->v12.shaderRoundingModeRTEFloat16 &&
                         h->v12.shaderSignedZeroInfNanPreserveFloat16,
         [VULKAN_FP64] = f->core.features.shaderFloat64 && h->v12.shaderSignedZeroInfNanPreserveFloat64,
         [VULKAN_DOT] = f->dot.shaderIntegerDotProduct && (is_software(h) || has_fast_dots(h))}};
    bool fixes_size = h->subgroups.minSubgroupSize == h->subgroups.maxSubgroupSize ||
                      h->subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    if (shuffles && fixes_size && f->size_control.computeFullSubgroups && f->v12.vulkanMemoryModel &&
        target.limits[VULKAN_FP16])
        choose_matrices(h, target.limits);
    return target;
}

static void describe(const Hardware *h, int units, DeviceFacts *facts) {
    VulkanTarget target = target_of(h, units);
    const int64_t *limits = target.limits;
    vulkan_target_name(target, facts->target, sizeof facts->target);
    snprintf(facts->description, sizeof facts->description, "%.80s (%.30s %.40s)", h->core.deviceName,
             h->v12.driverName, h->v12.driverInfo);
    snprintf(facts->abilities, sizeof facts->abilities, "%s%s%s%s%s%s%s%s", is_software(h) ? "cpu" : "gpu",
             limits[VULKAN_FP16] ? " fp16" : "", limits[VULKAN_FP64] ? " fp64" : "", limits[VULKAN_DOT] ? " dot" : "",
             limits[VULKAN_ROWS] ? " matrices" : "", h->extensions[HAS_HOST_MEMORY] ? " host-import" : "",
             h->extensions[HAS_DMA_BUF] ? " dma-buf" : "",
             h->extensions[HAS_PRIORITY] || h->extensions[HAS_EARLY_PRIORITY] ? " priority" : "");
    facts->units = units || !vulkan_target_parse(facts->target, &target) ? units : (int)limits[VULKAN_UNITS];
    for (uint32_t i = 0; i < h->memory.memoryHeapCount; i++)
        if (h->memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT &&
            h->memory.memoryHeaps[i].size > facts->memory_bytes)
            facts->memory_bytes = h->memory.memoryHeaps[i].size;
}

static sprat_status examine(VkPhysicalDevice physical, int index, Hardware *h, DeviceFacts *facts, sprat_error *err) {
    *h = (Hardware){physical};
    *facts = (DeviceFacts){0};
    snprintf(facts->name, sizeof facts->name, "vulkan:%d", index);
    vulkan.vkGetPhysicalDeviceProperties(physical, &h->core);
    const char *name = h->core.deviceName;
    if (h->core.apiVersion < VK_API_VERSION_1_2)
        return error_set(err, SPRAT_UNAVAILABLE, "%s is too old: it has Vulkan 1.%u, and 1.2 is needed", name,
                         VK_API_VERSION_MINOR(h->core.apiVersion));
    TRY(read_extensions(h, err));
    link_features(&h->features, h->extensions);
    vulkan.vkGetPhysicalDeviceFeatures2(physical, &h->features.core);
    read_matrices(h);
    describe(h, read_properties(h), facts);
    if (!choose_family(h)) return error_set(err, SPRAT_UNAVAILABLE, "%s has no queue for computing", name);
    if (!h->v12.shaderSignedZeroInfNanPreserveFloat32)
        return error_set(err, SPRAT_UNAVAILABLE, "%s does not keep infinity and NaN, which kernels need", name);
    return SPRAT_OK;
}

/* A discrete GPU, or else any GPU, or else any device. One that cannot be used does not hide the others. */
static int best_of(const VkPhysicalDevice *devices, int count, Hardware *h, DeviceFacts *facts) {
    int best = 0, most = 0;
    for (int i = 0; count > 1 && i < count; i++) {
        if (examine(devices[i], i, h, facts, NULL)) continue;
        int merit = is_software(h) ? 1 : h->core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3 : 2;
        if (merit > most) best = i, most = merit;
    }
    return best;
}

/* Starting the loader starts every driver, and a software one takes long. So "auto" first looks for a sign of a GPU. */
static bool may_have_gpu(void) {
    static const char *const nodes[] = {"/dev/dri", "/dev/nvidiactl", "/dev/kgsl-3d0", "/dev/mali0", "/dev/dxg"};
    for (int i = 0; i < COUNT(nodes); i++)
        if (!access(nodes[i], F_OK)) return true;
    return secure_getenv("VK_DRIVER_FILES") || secure_getenv("VK_ICD_FILENAMES");
}

sprat_status hardware_find(const DeviceRequest *request, Hardware *hardware, DeviceFacts *facts, sprat_error *err) {
    if (request->automatic && request->context)
        return error_set(err, SPRAT_UNAVAILABLE, "the options have a cl_context, which is for OpenCL");
    if (request->gpu_only && !may_have_gpu()) return error_set(err, SPRAT_UNAVAILABLE, "there is no GPU");
    VkPhysicalDevice devices[MOST_VULKAN_DEVICES];
    uint32_t count = 0;
    TRY(vulkan_list(devices, &count, &(bool){false}, err));
    int index = request->index < 0 ? best_of(devices, (int)count, hardware, facts) : request->index;
    if (index >= (int)count)
        return error_set(err, SPRAT_UNAVAILABLE, "there is no vulkan:%d: the last is vulkan:%u", index, count - 1);
    TRY(examine(devices[index], index, hardware, facts, err));
    if (request->gpu_only && is_software(hardware))
        return error_set(err, SPRAT_UNAVAILABLE, "no Vulkan device is a GPU; a software one must be asked for by name");
    return SPRAT_OK;
}
