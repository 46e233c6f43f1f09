/* A step on Vulkan: each block is a command buffer that is recorded once for a set of ports. */
#include "device/vulkan/state.h"
#include <stdlib.h>
#include <string.h>

/* A camera hands over a ring of buffers in turn, and states swap theirs. */
enum { KEPT_RECORDINGS = 48 };

typedef struct {
    uint64_t *ports;   /* two words for each: its allocation's serial, and the bytes that are copied */
    uint64_t last_use; /* 0 unless it is whole */
    VkDescriptorPool pool;
    VkDescriptorSet *sets;     /* by launch */
    VkCommandBuffer *commands; /* by block */
} Recording;

/* What a dispatch since the last barrier touches. */
typedef struct {
    Resource resource;
    bool writes;
} Touch;

typedef struct {
    VulkanQueue *queue;
    const VulkanCode *code;
    Weights weights;
    DeviceBuffer scratch;
    VulkanImages scratch_images;
    Watch watch;
    size_t *first_arguments; /* by launch */
    Resource *resources;     /* by argument, and like `touches` only for use while recording */
    Touch *touches;
    Recording recordings[KEPT_RECORDINGS], *bound[2]; /* the latter by parity */
    uint64_t uses;
} VulkanStep;

sprat_status vulkan_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err) {
    VulkanStep *step = *result = calloc(1, sizeof *step);
    if (!step) return out_of_memory(err);
    *step = (VulkanStep){.queue = queue, .code = code, .weights = weights};
    const Plan *plan = step->code->plan;
    step->first_arguments = calloc(plan->launch_count + 1, sizeof *step->first_arguments);
    step->resources = calloc(plan_argument_count(plan) + 1, sizeof *step->resources);
    step->touches = calloc(plan_argument_count(plan) + 1, sizeof *step->touches);
    if (!step->first_arguments || !step->resources || !step->touches) return out_of_memory(err);
    for (uint32_t i = 0; i < plan->launch_count; i++)
        step->first_arguments[i + 1] = step->first_arguments[i] + plan->launches[i].argument_count;
    TRY(vulkan_images_create(step->queue->context, plan, SPACE_SCRATCH, &step->scratch_images, err));
    TRY(watch_start(queue, plan, &step->watch, err));
    __auto_type take = plan_has_slack(plan) ? vulkan_device.reserve : vulkan_device.allocate;
    return take(queue, plan_buffer_bytes(plan, SPACE_SCRATCH), SPRAT_DEVICE, &step->scratch, err);
}

void vulkan_step_destroy(void *handle) {
    VulkanStep *step = handle;
    if (!step || vulkan_is_forked()) return;
    Context *context = step->queue->context;
    vulkan_wait(step->queue, NULL);
    for (Recording *r = step->recordings; r < step->recordings + KEPT_RECORDINGS; r++) {
        if (r->commands)
            vulkan.vkFreeCommandBuffers(context->device, step->queue->pool, plan_block_count(step->code->plan),
                                        r->commands);
        vulkan.vkDestroyDescriptorPool(context->device, r->pool, NULL);
        free(r->ports);
        free(r->sets);
        free(r->commands);
    }
    watch_end(step->queue, &step->watch);
    vulkan_images_release(context, &step->scratch_images);
    vulkan_device.release(step->queue, &step->scratch);
    free(step->first_arguments);
    free(step->resources);
    free(step->touches);
    free(step);
}

/* ---- Barriers ---- */

static bool overlap(const Resource *a, const Resource *b) {
    if (a->image || b->image) return a->image == b->image;
    return a->buffer.buffer == b->buffer.buffer && a->buffer.offset < b->buffer.offset + b->buffer.range &&
           b->buffer.offset < a->buffer.offset + a->buffer.range;
}

static bool must_wait(const Shader *shader, const Resource *resources, const Touch *touches, size_t count) {
    for (uint32_t i = 0; i < shader->binding_count; i++)
        for (size_t t = 0; shader->bindings[i] != UNBOUND && t < count; t++)
            if ((touches[t].writes || binding_writes(shader->bindings[i])) &&
                overlap(&resources[i], &touches[t].resource))
                return true;
    return false;
}

/* A barrier goes only before a launch that reads what one since the last barrier writes, or writes what one touches. */
static void record_launches(const VulkanStep *step, const Recording *r, Block block, VkCommandBuffer commands) {
    size_t touched = 0;
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        const Launch *launch = &step->code->plan->launches[i];
        const Pipeline *pipeline = &step->code->pipelines[launch->module];
        const Shader *shader = &pipeline->shader;
        const Resource *resources = step->resources + step->first_arguments[i];
        if (launch_is_empty(launch)) continue;
        if (must_wait(shader, resources, step->touches, touched)) {
            record_barrier(commands, KERNELS, KERNELS);
            touched = 0;
        }
        record_dispatch(commands, pipeline, r->sets[i], launch);
        for (uint32_t a = 0; a < shader->binding_count; a++)
            if (shader->bindings[a] != UNBOUND && launch->arguments[a].space != SPACE_WEIGHTS)
                step->touches[touched++] = (Touch){resources[a], binding_writes(shader->bindings[a])};
    }
}

/* ---- Ports ---- */

static int port_count(const Ports *ports) { return ports->input_count + ports->output_count; }

static const DeviceBuffer *port_at(const Ports *ports, int i) {
    return i < ports->input_count ? &ports->inputs[i] : &ports->outputs[i - ports->input_count];
}

/* Memory that a camera or another driver uses belongs to us only from the start of a block to its end. */
static void record_handovers(const Hardware *hardware, const Ports *ports, bool takes, VkCommandBuffer commands) {
    uint32_t theirs = hardware->extensions[HAS_FOREIGN_QUEUE] ? VK_QUEUE_FAMILY_FOREIGN_EXT : VK_QUEUE_FAMILY_EXTERNAL;
    for (int i = 0; i < port_count(ports); i++) {
        const Allocation *allocation = port_at(ports, i)->device;
        if (!allocation || !allocation->is_foreign) continue;
        VkBufferMemoryBarrier handover = {VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                          .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                          .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT,
                                          .srcQueueFamilyIndex = takes ? theirs : hardware->family,
                                          .dstQueueFamilyIndex = takes ? hardware->family : theirs,
                                          .buffer = allocation->buffer,
                                          .size = VK_WHOLE_SIZE};
        vulkan.vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0,
                                    0, NULL, 1, &handover, 0, NULL);
    }
}

/* Only a plan with no blocks has ports that are copied. */
static void record_start(const VulkanStep *step, const Ports *ports, VkCommandBuffer commands) {
    bool copies = false;
    record_barrier(commands, KERNELS | COPIES, KERNELS | COPIES);
    record_handovers(&step->queue->context->hardware, ports, true, commands);
    for (const DeviceBuffer *port = ports->inputs; port < ports->inputs + ports->input_count; port++) {
        if (port->copied) record_copy(commands, port->backing, 0, port->device, 0, port->size);
        copies |= port->copied;
    }
    if (copies) record_barrier(commands, COPIES, KERNELS);
}

static void record_end(const VulkanStep *step, const Ports *ports, VkCommandBuffer commands) {
    bool copies = false;
    for (const DeviceBuffer *port = ports->outputs; port < ports->outputs + ports->output_count; port++) {
        if (port->copied && !copies) record_barrier(commands, KERNELS, COPIES);
        if (port->copied) record_copy(commands, port->device, 0, port->backing, 0, port->size);
        copies |= port->copied;
    }
    record_handovers(&step->queue->context->hardware, ports, false, commands);
    record_barrier(commands, copies ? KERNELS | COPIES : KERNELS, HOST);
}

/* ---- Recording ---- */

/* `index` is the argument's among all of the plan's. */
static Resource resource_of(const VulkanStep *step, const Argument *argument, size_t index, const Ports *ports) {
    bool is_weight = argument->space == SPACE_WEIGHTS;
    const VulkanImages *images = is_weight ? &step->code->weight_images : &step->scratch_images;
    if (argument->image_width) return (Resource){.image = vulkan_images_find(images, argument)->view};
    if (is_weight) return resource_in(step->weights.buffer, step->weights.places[index], argument->size);
    const Allocation *port = argument_port(argument, ports);
    return resource_in(port ? port : step->scratch.device, argument->offset, argument->size);
}

static sprat_status start_recording(const VulkanStep *step, Recording *r, int ports, sprat_error *err) {
    const Context *context = step->queue->context;
    const Plan *plan = step->code->plan;
    if (!r->ports) r->ports = calloc(2 * (size_t)ports + 1, sizeof *r->ports);
    if (!r->sets) r->sets = calloc(plan->launch_count + 1, sizeof(VkDescriptorSet));
    if (!r->commands) r->commands = calloc(plan_block_count(plan), sizeof(VkCommandBuffer));
    if (!r->ports || !r->sets || !r->commands) return out_of_memory(err);
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = step->queue->pool, .commandBufferCount = plan_block_count(plan)};
    if (!*r->commands) TRY(VK(vkAllocateCommandBuffers, context->device, &info, r->commands));
    if (!r->pool) return descriptor_pool_create(context, step->code, &r->pool, err);
    TRY(vulkan_wait(step->queue, err));
    return VK(vkResetDescriptorPool, context->device, r->pool, 0);
}

static sprat_status record(VulkanStep *step, Recording *r, const Ports *ports, sprat_error *err) {
    const Plan *plan = step->code->plan;
    r->last_use = 0;
    TRY(start_recording(step, r, port_count(ports), err));
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        size_t first = step->first_arguments[i];
        for (uint32_t a = 0; a < launch->argument_count; a++)
            step->resources[first + a] = resource_of(step, &launch->arguments[a], first + a, ports);
        TRY(descriptor_set_create(step->queue->context, r->pool, &step->code->pipelines[launch->module],
                                  step->resources + first, watch_resource(&step->watch, i), &r->sets[i], err));
    }
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    for (uint32_t i = 0; i < plan_block_count(plan); i++) {
        if (plan_block(plan, i).kind != BLOCK_LAUNCHES) continue;
        TRY(VK(vkBeginCommandBuffer, r->commands[i], &begin));
        record_start(step, ports, r->commands[i]);
        record_launches(step, r, plan_block(plan, i), r->commands[i]);
        record_end(step, ports, r->commands[i]);
        TRY(VK(vkEndCommandBuffer, r->commands[i]));
    }
    return SPRAT_OK;
}

static void identify(const DeviceBuffer *port, uint64_t *words) {
    words[0] = port->device ? ((const Allocation *)port->device)->serial : 0;
    words[1] = port->copied ? port->size : 0;
}

static bool is_for(const Recording *r, const Ports *ports) {
    uint64_t words[2];
    for (int i = 0; r->last_use && i < port_count(ports); i++) {
        identify(port_at(ports, i), words);
        if (memcmp(words, r->ports + 2 * (size_t)i, sizeof words) != 0) return false;
    }
    return r->last_use;
}

sprat_status vulkan_bind(void *handle, const Ports *ports, sprat_error *err) {
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    VulkanStep *step = handle;
    Recording *r = step->recordings, *stalest = r;
    for (; r < step->recordings + KEPT_RECORDINGS && !is_for(r, ports); r++)
        if (r->last_use < stalest->last_use) stalest = r;
    if (r == step->recordings + KEPT_RECORDINGS) {
        TRY(record(step, r = stalest, ports, err));
        for (int i = 0; i < port_count(ports); i++) identify(port_at(ports, i), r->ports + 2 * (size_t)i);
    }
    r->last_use = ++step->uses;
    step->bound[ports->parity] = r;
    return SPRAT_OK;
}

sprat_status vulkan_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err) {
    const VulkanStep *step = handle;
    return queue_submit(step->queue, step->bound[ports->parity]->commands[block], err);
}

sprat_status vulkan_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds,
                               sprat_error *err) {
    const VulkanStep *step = handle;
    const Plan *plan = step->code->plan;
    Block block = plan_block(plan, index);
    Stopwatch watch;
    TRY(stopwatch_start(step->queue, block.count, &watch, err));
    record_start(step, ports, watch.commands);
    stopwatch_mark(&watch);
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        const Launch *launch = &plan->launches[i];
        record_dispatch(watch.commands, &step->code->pipelines[launch->module], step->bound[ports->parity]->sets[i],
                        launch);
        stopwatch_mark(&watch);
    }
    record_end(step, ports, watch.commands);
    return stopwatch_finish(&watch, microseconds + block.operand, err);
}
