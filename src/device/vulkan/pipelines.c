/* Loading a plan: the driver makes a pipeline of each module, on several threads and through a cache on disk. */
#include "base/file.h"
#include "device/cpu/host.h"
#include "device/vulkan/state.h"
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_BUILDERS = 8 };

static sprat_status create_layouts(const Context *context, Pipeline *pipeline, sprat_error *err) {
    const Shader *shader = &pipeline->shader;
    VkDescriptorSetLayoutBinding bindings[MOST_BINDINGS + 1];
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .pBindings = bindings};
    for (uint32_t i = 0; i < shader->binding_count; i++)
        if (shader->bindings[i] != UNBOUND)
            bindings[set.bindingCount++] =
                (VkDescriptorSetLayoutBinding){i, descriptor_type(shader->bindings[i]), 1, VK_SHADER_STAGE_COMPUTE_BIT,
                                               shader->bindings[i] == SAMPLED_IMAGE ? &context->sampler : NULL};
    if (cuts_loops(&context->hardware))
        bindings[set.bindingCount++] = (VkDescriptorSetLayoutBinding){
            shader->binding_count, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    TRY(VK(vkCreateDescriptorSetLayout, context->device, &set, NULL, &pipeline->set_layout));
    VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, MOST_CONSTANT_BYTES};
    VkPipelineLayoutCreateInfo info = {
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &pipeline->set_layout,
        .pushConstantRangeCount = shader->constant_bytes > 0, .pPushConstantRanges = &constants};
    return VK(vkCreatePipelineLayout, context->device, &info, NULL, &pipeline->layout);
}

static sprat_status create_module(const Context *context, const Shader *shader, VkShaderModule *module,
                                  sprat_error *err) {
    Bytes code = shader->code;
    if (cuts_loops(&context->hardware)) TRY(shader_watched(shader, &code, err));
    VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = code.size,
                                     .pCode = code.data};
    sprat_status status = VK(vkCreateShaderModule, context->device, &info, NULL, module);
    if (code.data != shader->code.data) free((void *)code.data);
    return status;
}

/* A user's kernel takes its workgroup's size as the first three specialisation constants. */
sprat_status pipeline_build(const Context *context, Pipeline *pipeline, VkPipelineCache cache,
                            VkPipelineCreateFlags flags, sprat_error *err) {
    static const VkSpecializationMapEntry sides[] = {{0, 0, 4}, {1, 4, 4}, {2, 8, 4}};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = pipeline->subgroup};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .flags = flags, .layout = pipeline->layout,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, pipeline->subgroup ? &size : NULL,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main",
                  .pSpecializationInfo = &(VkSpecializationInfo){3, sides, sizeof pipeline->block, pipeline->block}}};
    if (shader_has(&pipeline->shader, MATRIX_CAPABILITY))
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    TRY(create_module(context, &pipeline->shader, &info.stage.module, err));
    vulkan.vkDestroyPipeline(context->device, pipeline->pipeline, NULL);
    pipeline->pipeline = VK_NULL_HANDLE;
    sprat_status status = VK(vkCreateComputePipelines, context->device, cache, 1, &info, NULL, &pipeline->pipeline);
    vulkan.vkDestroyShaderModule(context->device, info.stage.module, NULL);
    return status;
}

/* ---- The cache: a file for each plan and driver, of a checksum and then the driver's bytes. A driver may trust what
 * it is given, so a file that does not check out is replaced. One that cannot be written is skipped. ---- */

typedef struct {
    VkPipelineCache handle;
    char path[PATH_MAX]; /* empty unless the file is yet to be written */
} Cache;

static void cache_open(const VulkanDevice *gpu, const Plan *plan, Cache *cache) {
    const VkPhysicalDeviceProperties *driver = &gpu->context->hardware.core;
    uint64_t key = XXH3_64bits_withSeed(driver->pipelineCacheUUID, VK_UUID_SIZE,
                                        (uint64_t)driver->deviceID << 32 | driver->driverVersion);
    for (uint32_t i = 0; i < plan->module_count; i++)
        key = XXH3_64bits_withSeed(plan->modules[i].binary.data, plan->modules[i].binary.size, key);
    snprintf(cache->path, sizeof cache->path, "%s/%016" PRIx64 ".pipelines", gpu->cache_dir, key);
    MappedFile file = {0};
    VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    if (!file_map(cache->path, &file, NULL) && file.size > sizeof(uint64_t)) {
        const uint64_t *checksum = file.data;
        if (*checksum == XXH3_64bits(checksum + 1, file.size - sizeof *checksum)) {
            info.pInitialData = checksum + 1;
            info.initialDataSize = file.size - sizeof *checksum;
            *cache->path = 0;
        }
    }
    if (vulkan.vkCreatePipelineCache(gpu->context->device, &info, NULL, &cache->handle)) *cache = (Cache){0};
    file_unmap(&file);
}

static void cache_write(const VulkanDevice *gpu, const Cache *cache) {
    size_t size = 0;
    if (vulkan.vkGetPipelineCacheData(gpu->context->device, cache->handle, &size, NULL)) return;
    uint64_t *checksum = malloc(sizeof *checksum + size);
    if (checksum && !vulkan.vkGetPipelineCacheData(gpu->context->device, cache->handle, &size, checksum + 1) &&
        !make_directories(gpu->cache_dir, NULL)) {
        *checksum = XXH3_64bits(checksum + 1, size);
        (void)file_write(cache->path, checksum, sizeof *checksum + size, NULL);
    }
    free(checksum);
}

/* ---- Plans ---- */

static const Launch *first_launch_of(const Plan *plan, uint32_t module) {
    for (const Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
        if (launch->module == module) return launch;
    return NULL;
}

typedef struct {
    const Context *context;
    VulkanCode *code;
    VkPipelineCache cache;
    atomic_uint next;
    atomic_flag has_failed;
    sprat_error error; /* the first */
} Building;

static void *build_some(void *argument) {
    Building *b = argument;
    const Plan *plan = b->code->plan;
    for (uint32_t i; (i = b->next++) < plan->module_count;) {
        const Launch *launch = first_launch_of(plan, i);
        sprat_error err;
        if (!launch ||
            !name_kernel(launch, pipeline_build(b->context, &b->code->pipelines[i], b->cache, 0, &err), &err))
            continue;
        if (!atomic_flag_test_and_set(&b->has_failed)) b->error = err;
        b->next = plan->module_count;
    }
    return NULL;
}

static sprat_status build_all(const VulkanDevice *gpu, VulkanCode *code, sprat_error *err) {
    Cache cache = {0};
    if (gpu->cache_dir) cache_open(gpu, code->plan, &cache);
    Building building = {gpu->context, code, cache.handle, .has_failed = ATOMIC_FLAG_INIT};
    pthread_t threads[MOST_BUILDERS];
    int wanted = (int)min64(min64(host_usable_cores(), MOST_BUILDERS), code->plan->module_count), started = 0;
    while (started + 1 < wanted && !pthread_create(&threads[started], NULL, build_some, &building)) started++;
    build_some(&building);
    while (started) pthread_join(threads[--started], NULL);
    if (!building.error.status && *cache.path) cache_write(gpu, &cache);
    vulkan.vkDestroyPipelineCache(gpu->context->device, cache.handle, NULL);
    if (building.error.status && err) *err = building.error;
    return building.error.status;
}

static sprat_status prepare_launch(const Context *context, VulkanCode *code, const VulkanTarget *target,
                                   const Launch *launch, sprat_error *err) {
    Pipeline *pipeline = &code->pipelines[launch->module];
    TRY(check_geometry(&context->hardware, launch, err));
    if (!pipeline->layout) {
        memcpy(pipeline->block, launch->block, sizeof launch->block);
        TRY(shader_read(code->plan->modules[launch->module].binary, &pipeline->shader, err));
        TRY(check_shader(&context->hardware, pipeline, target, err));
        TRY(create_layouts(context, pipeline, err));
    }
    if (memcmp(pipeline->block, launch->block, sizeof launch->block) != 0)
        return error_set(err, SPRAT_DAMAGED, "its launches have workgroups of different sizes");
    bool is_launched_by_hand = !launch->arguments; /* and so gets its arguments later */
    return is_launched_by_hand ? SPRAT_OK : check_arguments(&context->hardware, &pipeline->shader, launch, err);
}

sprat_status vulkan_load(Device *device, const Plan *plan, void **result, sprat_error *err) {
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    Context *context = context_of(device);
    VulkanCode *code = *result = calloc(1, sizeof *code);
    if (!code || !(code->pipelines = calloc(plan->module_count + 1, sizeof(Pipeline)))) return out_of_memory(err);
    code->plan = plan;
    VulkanTarget target;
    if (!vulkan_target_parse(plan->target, &target))
        return error_set(err, SPRAT_UNAVAILABLE, "there is no target '%s'", plan->target);
    for (const Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
        TRY(name_kernel(launch, prepare_launch(context, code, &target, launch, err), err));
    TRY(check_buffer_size(&context->hardware, plan_buffer_bytes(plan, SPACE_SCRATCH), err));
    TRY(build_all((VulkanDevice *)device, code, err));
    return vulkan_images_create(context, plan, SPACE_WEIGHTS, &code->weight_images, err);
}

void vulkan_unload(Device *device, void *handle) {
    VulkanCode *code = handle;
    if (!code || vulkan_is_forked()) return;
    Context *context = context_of(device);
    for (uint32_t i = 0; code->plan && i < code->plan->module_count; i++) {
        vulkan.vkDestroyPipeline(context->device, code->pipelines[i].pipeline, NULL);
        vulkan.vkDestroyPipelineLayout(context->device, code->pipelines[i].layout, NULL);
        vulkan.vkDestroyDescriptorSetLayout(context->device, code->pipelines[i].set_layout, NULL);
    }
    vulkan_images_release(context, &code->weight_images);
    free(code->pipelines);
    free(code);
}
