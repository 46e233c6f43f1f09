/* What the Vulkan device's files share. */
#pragma once

#include "device/vulkan/hardware.h"
#include "device/vulkan/shader.h"
#include <pthread.h>
#include <stdatomic.h>

/* One buffer with its own memory. DeviceBuffer.device points to one. */
typedef struct Allocation {
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint64_t start, size; /* the part of the buffer that is its owner's */
    char *mapped;         /* that part, or NULL */
    uint64_t serial;      /* no other ever has it */
    bool is_foreign;      /* another driver writes it */
    struct Allocation *previous, *next;
} Allocation;

/* A logical device. The process keeps one for each device and priority, so that models can pass buffers on. */
typedef struct Context {
    Hardware hardware;
    Priority priority;
    VkDevice device;
    VkQueue queue;
    VkSampler sampler;    /* gives zeros outside an image */
    pthread_mutex_t lock; /* for `queue` and `allocations` */
    Allocation *allocations;
    atomic_bool is_lost;
    struct Context *next;
} Context;

typedef struct {
    Device device;
    Context *context;
    char *cache_dir; /* or NULL */
} VulkanDevice;

static inline Context *context_of(const Device *device) { return ((const VulkanDevice *)device)->context; }

/* ---- context.c ---- */

sprat_status vulkan_open(const DeviceRequest *request, Device **device, sprat_error *err);
void vulkan_close(Device *device);

/* As vulkan_check, and for a lost device, with what the driver knows of the fault. */
sprat_status context_check(Context *context, VkResult result, const char *call, sprat_error *err);

/* ---- memory.c ---- */

typedef enum { FOR_KERNELS, FOR_THE_HOST } Placement;

sprat_status memory_allocate(Context *context, VkMemoryRequirements needs, Placement placement, const void *import,
                             VkDeviceMemory *memory, void **mapped, sprat_error *err);
sprat_status allocation_create(Context *context, uint64_t size, Placement placement, Allocation **result,
                               sprat_error *err);
sprat_status allocation_import(Context *context, Foreign foreign, Allocation **result, sprat_error *err);
void allocation_free(Context *context, Allocation *allocation);
bool allocation_exists(Context *context, const void *handle);

/* ---- queue.c: one session's submissions, which share their context's VkQueue ---- */

enum { LOOSE_BUFFERS = 4 };

typedef struct {
    Context *context;
    VkCommandPool pool;
    VkSemaphore progress; /* counts the submissions that have finished */
    uint64_t submitted, finished;
    bool spins;
    uint64_t mapped_bytes;

    /* Commands that are not a step's gather in one of these, and go with the next submission. */
    VkCommandBuffer loose[LOOSE_BUFFERS];
    int loose_count; /* used since the queue was last idle */
    bool is_gathering;

    Allocation *staging;
    uint64_t staged;

    struct Watch *watches;
    sprat_error unheard; /* what they found, until a caller takes the message */
} VulkanQueue;

sprat_status queue_open(Context *context, uint64_t staging_bytes, VulkanQueue **result, sprat_error *err);
void vulkan_queue_destroy(void *handle);
sprat_status vulkan_wait(void *handle, sprat_error *err);

/* The command buffer for loose commands, after a barrier behind all that came before. */
sprat_status queue_gather(VulkanQueue *queue, VkCommandBuffer *commands, sprat_error *err);

/* Submits the loose commands, and then `recorded` unless it is NULL. */
sprat_status queue_submit(VulkanQueue *queue, VkCommandBuffer recorded, sprat_error *err);

/* Copies to the staging buffer, where the bytes stay until the queue is next idle. They must fit. */
sprat_status queue_stage(VulkanQueue *queue, const void *from, uint64_t size, uint64_t *offset, sprat_error *err);

sprat_status vulkan_write(void *handle, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                          sprat_error *err);
sprat_status vulkan_read(void *handle, const DeviceBuffer *from, size_t offset, void *to, size_t size,
                         sprat_error *err);

typedef enum { KERNELS = 1, COPIES = 2, HOST = 4 } Stage;
void record_barrier(VkCommandBuffer commands, unsigned before, unsigned after);
void record_copy(VkCommandBuffer commands, const Allocation *from, uint64_t from_offset, const Allocation *to,
                 uint64_t to_offset, uint64_t size);

/* ---- images.c: arguments of one place and shape share an image ---- */

typedef struct {
    Argument argument;
    VkImage image;
    VkImageView view;
    VkDeviceMemory memory;
} VulkanImage;

typedef struct {
    VulkanImage *items;
    size_t count;
} VulkanImages;

sprat_status vulkan_images_create(Context *context, const Plan *plan, Space space, VulkanImages *images,
                                  sprat_error *err);
const VulkanImage *vulkan_images_find(const VulkanImages *images, const Argument *argument);
void vulkan_images_release(Context *context, VulkanImages *images);

/* ---- pipelines.c: a module has one kernel ---- */

typedef struct {
    Shader shader;
    uint32_t block[3];
    uint32_t subgroup; /* the size to ask for, or 0 for any */
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipeline;
} Pipeline;

typedef struct {
    const Plan *plan;
    Pipeline *pipelines; /* by module */
    VulkanImages weight_images;
} VulkanCode;

sprat_status vulkan_load(Device *device, const Plan *plan, void **result, sprat_error *err);
void vulkan_unload(Device *device, void *handle);

/* Makes pipeline->pipeline for its block, in place of any that it has. */
sprat_status pipeline_build(const Context *context, Pipeline *pipeline, VkPipelineCache cache,
                            VkPipelineCreateFlags flags, sprat_error *err);

/* statistics.c */
sprat_status vulkan_statistics(Device *device, void *code, uint32_t module, char *text, size_t size, sprat_error *err);

/* ---- fit.c: what the device would otherwise refuse too late, or not at all ---- */

/* Also settles pipeline->subgroup, for kernels that were written for `target`. */
sprat_status check_shader(const Hardware *hardware, Pipeline *pipeline, const VulkanTarget *target, sprat_error *err);
sprat_status check_geometry(const Hardware *hardware, const Launch *launch, sprat_error *err);
sprat_status check_arguments(const Hardware *hardware, const Shader *shader, const Launch *launch, sprat_error *err);
sprat_status check_buffer_size(const Hardware *hardware, uint64_t size, sprat_error *err);

/* ---- dispatch.c ---- */

/* What one argument is, once a step has its ports. */
typedef struct {
    VkDescriptorBufferInfo buffer;
    VkImageView image;
} Resource;

static inline Resource resource_in(const Allocation *allocation, uint64_t offset, uint64_t size) {
    if (offset >= allocation->size) offset = size = 0; /* past a port's true elements, so no kernel touches it */
    uint64_t words = (uint64_t)round_up(max64((int64_t)size, 1), 4), rest = allocation->size - offset;
    return (Resource){{allocation->buffer, allocation->start + offset, words < rest ? words : rest}};
}

static inline VkDescriptorType descriptor_type(Binding binding) {
    return binding == SAMPLED_IMAGE  ? VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER
           : binding == STORED_IMAGE ? VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
                                     : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

sprat_status descriptor_pool_create(const Context *context, const VulkanCode *code, VkDescriptorPool *pool,
                                    sprat_error *err);
sprat_status descriptor_set_create(const Context *context, VkDescriptorPool pool, const Pipeline *pipeline,
                                   const Resource *resources, Resource watched, VkDescriptorSet *set, sprat_error *err);
void record_dispatch(VkCommandBuffer commands, const Pipeline *pipeline, VkDescriptorSet set, const Launch *launch);

/* Times dispatches one at a time, as loose commands: a mark before the first, and one after each. */
typedef struct {
    VulkanQueue *queue;
    VkCommandBuffer commands;
    VkQueryPool pool;
    uint32_t marks;
} Stopwatch;
sprat_status stopwatch_start(VulkanQueue *queue, uint32_t dispatches, Stopwatch *watch, sprat_error *err);
void stopwatch_mark(Stopwatch *watch);

/* Waits, and adds to microseconds[dispatch]. */
sprat_status stopwatch_finish(Stopwatch *watch, double *microseconds, sprat_error *err);

/* ---- watch.c: finds the loops that a driver has ended early. Without cuts_loops, a watch does nothing. ---- */

typedef struct Watch {
    const Plan *plan;
    Allocation *words; /* one for each launch */
    struct Watch *next;
} Watch;

/* The shader's code, with the launch's word as a last binding. The caller frees it. */
sprat_status shader_watched(const Shader *shader, Bytes *code, sprat_error *err);

sprat_status watch_start(VulkanQueue *queue, const Plan *plan, Watch *watch, sprat_error *err);
void watch_end(VulkanQueue *queue, Watch *watch);
Resource watch_resource(const Watch *watch, uint32_t launch);

/* For a queue that is idle. */
sprat_status watches_report(VulkanQueue *queue, sprat_error *err);

/* ---- step.c ---- */

sprat_status vulkan_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err);
void vulkan_step_destroy(void *handle);
sprat_status vulkan_bind(void *handle, const Ports *ports, sprat_error *err);
sprat_status vulkan_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err);
sprat_status vulkan_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds,
                               sprat_error *err);
