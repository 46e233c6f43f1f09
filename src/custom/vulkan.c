#include "custom/custom.h"

#include "device/vulkan/state.h"
#include <string.h>

/* Buffers take the bindings in order. Scalars are the push constants, each at a multiple of its size up to 16. */
typedef struct {
    Resource resources[MOST_BINDINGS];
    uint32_t buffer_count, constant_bytes;
    char constants[MOST_CONSTANT_BYTES];
} Bound;

static sprat_status add_argument(const Hardware *hardware, Bound *bound, const sprat_argument *a, sprat_error *err) {
    if (a->buffer) {
        size_t size = a->buffer->memory.size;
        if (bound->buffer_count == MOST_BINDINGS || size > hardware->core.limits.maxStorageBufferRange)
            return error_set(err, SPRAT_INVALID, "its buffers are too many or too large for the device");
        bound->resources[bound->buffer_count++] = resource_in(a->buffer->memory.device, 0, size);
        return SPRAT_OK;
    }
    size_t start = (size_t)round_up(bound->constant_bytes, min64((int64_t)(a->size & -a->size & 31) ?: 16, 16));
    if (a->size > sizeof bound->constants - start)
        return error_set(err, SPRAT_INVALID, "its scalars take more than %d bytes", MOST_CONSTANT_BYTES);
    memcpy(bound->constants + start, a->data, a->size);
    bound->constant_bytes = (uint32_t)(start + a->size);
    return SPRAT_OK;
}

static sprat_status check_bound(const Shader *shader, const Bound *bound, sprat_error *err) {
    if (shader_count(shader, SAMPLED_IMAGE) || shader_count(shader, STORED_IMAGE))
        return error_set(err, SPRAT_UNSUPPORTED, "a Vulkan kernel of your own takes no images");
    if (shader->binding_count == bound->buffer_count && shader->constant_bytes == bound->constant_bytes)
        return SPRAT_OK;
    return error_set(err, SPRAT_INVALID, "it takes %u buffers and %u bytes of scalars, and is given %u and %u",
                     shader->binding_count, (unsigned)shader->constant_bytes, bound->buffer_count,
                     bound->constant_bytes);
}

static sprat_status launch_timed(const sprat_program *program, const Bound *bound, VkDescriptorPool pool,
                                 Resource watched, double *microseconds, sprat_error *err) {
    VulkanQueue *queue = program->owner->queue;
    const Pipeline *pipeline = ((const VulkanCode *)program->code)->pipelines;
    VkDescriptorSet set;
    Stopwatch watch;
    TRY(descriptor_set_create(queue->context, pool, pipeline, bound->resources, watched, &set, err));
    TRY(stopwatch_start(queue, 1, &watch, err));
    if (bound->constant_bytes)
        vulkan.vkCmdPushConstants(watch.commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  sizeof bound->constants, bound->constants);
    stopwatch_mark(&watch);
    record_dispatch(watch.commands, pipeline, set, &program->launch);
    stopwatch_mark(&watch);
    *microseconds = 0;
    return stopwatch_finish(&watch, microseconds, err);
}

static sprat_status launch(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err) {
    const Context *context = context_of(program->owner->device);
    Pipeline *pipeline = ((VulkanCode *)program->code)->pipelines;
    Bound bound = {0};
    for (int i = 0; i < count; i++) TRY(add_argument(&context->hardware, &bound, &arguments[i], err));
    TRY(check_bound(&pipeline->shader, &bound, err));
    TRY(check_geometry(&context->hardware, &program->launch, err));
    if (!pipeline->pipeline || memcmp(pipeline->block, program->launch.block, sizeof pipeline->block) != 0) {
        memcpy(pipeline->block, program->launch.block, sizeof pipeline->block);
        TRY(pipeline_build(context, pipeline, VK_NULL_HANDLE, 0, err));
    }
    VkDescriptorPool pool;
    TRY(descriptor_pool_create(context, program->code, &pool, err));
    Watch watch;
    sprat_status status = watch_start(program->owner->queue, ((VulkanCode *)program->code)->plan, &watch, err);
    if (!status) status = launch_timed(program, &bound, pool, watch_resource(&watch, 0), microseconds, err);
    watch_end(program->owner->queue, &watch);
    vulkan.vkDestroyDescriptorPool(context->device, pool, NULL);
    return status;
}

const Driver vulkan_driver = {.launch = launch};
