/* A Vulkan driver checks nothing: past a limit, or without a feature, it may give wrong answers. */
#include "device/vulkan/state.h"
#include <inttypes.h>

static sprat_status within(uint64_t needed, uint64_t allowed, const char *what, sprat_error *err) {
    if (needed <= allowed) return SPRAT_OK;
    return error_set(err, SPRAT_UNAVAILABLE, "it needs %" PRIu64 " %s, and the device allows %" PRIu64, needed, what,
                     allowed);
}

static sprat_status lacks(const char *what, sprat_error *err) {
    return error_set(err, SPRAT_UNAVAILABLE, "it needs %s, which the device lacks", what);
}

static sprat_status check_features(const Hardware *h, const Shader *shader, sprat_error *err) {
    for (int i = 0; i < shader->capability_count; i++) {
        const char *missing = hardware_lacks(h, shader->capabilities[i]);
        if (missing)
            return error_set(err, SPRAT_UNAVAILABLE, "it needs %s (SPIR-V capability %u), which the device lacks",
                             missing, shader->capabilities[i]);
    }
    const VkPhysicalDeviceVulkan12Properties *p = &h->v12;
    uint32_t keeps = 16 * p->shaderSignedZeroInfNanPreserveFloat16 | 32 * p->shaderSignedZeroInfNanPreserveFloat32 |
                     64 * p->shaderSignedZeroInfNanPreserveFloat64,
             rounds = 16 * p->shaderRoundingModeRTEFloat16 | 32 * p->shaderRoundingModeRTEFloat32 |
                      64 * p->shaderRoundingModeRTEFloat64;
    if (shader->keeps_specials & ~keeps) return lacks("shaderSignedZeroInfNanPreserve", err);
    return shader->rounds_to_nearest & ~rounds ? lacks("shaderRoundingModeRTE", err) : SPRAT_OK;
}

static sprat_status check_matrices(const Hardware *h, const int64_t *limits, sprat_error *err) {
    if (!h->features.size_control.computeFullSubgroups) return lacks("computeFullSubgroups", err);
    for (const VkCooperativeMatrixPropertiesKHR *m = h->matrices; m < h->matrices + h->matrix_count; m++)
        if (multiplies_halves(m) && m->MSize == limits[VULKAN_ROWS] && m->NSize == limits[VULKAN_COLUMNS] &&
            m->KSize == limits[VULKAN_DEPTH])
            return SPRAT_OK;
    return lacks("cooperative matrices of another shape", err);
}

/* Shuffles work in any subgroup that is large enough. Matrices need the very size. */
static sprat_status settle_subgroup(const Hardware *h, Pipeline *pipeline, uint32_t size, sprat_error *err) {
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &h->subgroups;
    bool is_exact = shader_has(&pipeline->shader, MATRIX_CAPABILITY);
    if (!is_exact && !shader_has(&pipeline->shader, SpvCapabilityGroupNonUniform)) return SPRAT_OK;
    if (is_exact ? size == sizes->minSubgroupSize && size == sizes->maxSubgroupSize : size <= sizes->minSubgroupSize)
        return SPRAT_OK;
    pipeline->subgroup = size;
    if (h->features.size_control.subgroupSizeControl &&
        sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT && size >= sizes->minSubgroupSize &&
        size <= sizes->maxSubgroupSize)
        return within(pipeline->block[0] / size, sizes->maxComputeWorkgroupSubgroups, "subgroups in a workgroup", err);
    return error_set(err, SPRAT_UNAVAILABLE, "it needs subgroups of %u, and the device's have %u", size,
                     sizes->minSubgroupSize);
}

sprat_status check_shader(const Hardware *h, Pipeline *pipeline, const VulkanTarget *target, sprat_error *err) {
    const VkPhysicalDeviceLimits *most = &h->core.limits;
    const Shader *shader = &pipeline->shader;
    uint32_t buffers = shader_count(shader, READ_BUFFER) + shader_count(shader, WRITTEN_BUFFER) + cuts_loops(h),
             sampled = shader_count(shader, SAMPLED_IMAGE), stored = shader_count(shader, STORED_IMAGE);
    TRY(check_features(h, shader, err));
    TRY(within(shader->shared_bytes, most->maxComputeSharedMemorySize, "bytes of shared memory", err));
    TRY(within(shader->constant_bytes, MOST_CONSTANT_BYTES, "bytes of push constants", err));
    TRY(within(buffers, most->maxPerStageDescriptorStorageBuffers, "buffers", err));
    TRY(within(sampled, most->maxPerStageDescriptorSampledImages, "images to read", err));
    TRY(within(sampled, most->maxPerStageDescriptorSamplers, "samplers", err));
    TRY(within(stored, most->maxPerStageDescriptorStorageImages, "images to write", err));
    TRY(within(buffers + sampled + stored, most->maxPerStageResources, "arguments", err));
    if (shader_has(shader, MATRIX_CAPABILITY)) TRY(check_matrices(h, target->limits, err));
    return settle_subgroup(h, pipeline, (uint32_t)target->limits[VULKAN_SUBGROUP], err);
}

sprat_status check_geometry(const Hardware *h, const Launch *launch, sprat_error *err) {
    const VkPhysicalDeviceLimits *most = &h->core.limits;
    uint64_t threads = 1;
    for (int i = 0; i < 3; i++) {
        TRY(within(launch->grid[i], most->maxComputeWorkGroupCount[i], "workgroups along an axis", err));
        TRY(within(launch->block[i], most->maxComputeWorkGroupSize[i], "threads along an axis", err));
        threads *= launch->block[i];
    }
    if (!threads) return error_set(err, SPRAT_DAMAGED, "its workgroups are empty");
    return within(threads, most->maxComputeWorkGroupInvocations, "threads in a workgroup", err);
}

sprat_status check_arguments(const Hardware *h, const Shader *shader, const Launch *launch, sprat_error *err) {
    const VkPhysicalDeviceLimits *most = &h->core.limits;
    if (shader->binding_count > launch->argument_count)
        return error_set(err, SPRAT_INVALID, "it uses binding %u, and has %u arguments", shader->binding_count - 1,
                         launch->argument_count);
    if (shader->constant_bytes) return error_set(err, SPRAT_INVALID, "a kernel in a graph gets no push constants");
    for (uint32_t i = 0; i < shader->binding_count; i++) {
        const Argument *a = &launch->arguments[i];
        if (shader->bindings[i] == UNBOUND) continue;
        if (binding_is_image(shader->bindings[i]) != (a->image_width > 0) ||
            a->offset % most->minStorageBufferOffsetAlignment)
            return error_set(err, SPRAT_INVALID, "binding %u does not suit its argument", i);
        TRY(within((uint64_t)max64(a->image_width, a->image_height), most->maxImageDimension2D,
                   "texels on a side of an image", err));
        if (!a->image_width) TRY(within(a->size, most->maxStorageBufferRange, "bytes in one tensor", err));
    }
    return SPRAT_OK;
}

sprat_status check_buffer_size(const Hardware *h, uint64_t size, sprat_error *err) {
    if (size <= h->v11.maxMemoryAllocationSize) return SPRAT_OK;
    return error_set(err, SPRAT_NO_MEMORY, "a buffer of %" PRIu64 " bytes is needed, and the device allows %" PRIu64,
                     size, h->v11.maxMemoryAllocationSize);
}
