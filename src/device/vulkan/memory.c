/* Device memory: our own, and the caller's. */
#include "base/fork.h"
#include "device/vulkan/state.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT
};

/* 0 for a type that will not do. A discrete GPU's kernels never get the host's memory in place of its own, since a
 * step that is many times slower is worse than an error. */
static int merit_of(const Hardware *hardware, VkMemoryPropertyFlags flags, Placement placement) {
    bool is_mappable = (flags & MAPPABLE) == MAPPABLE, is_local = flags & LOCAL, is_shared = shares_memory(hardware);
    if (flags & ~(unsigned)(LOCAL | MAPPABLE | CACHED)) return 0;
    if (placement == FOR_THE_HOST) return is_mappable ? 1 + (is_local == is_shared) + (flags & CACHED ? 2 : 0) : 0;
    return is_local || is_shared ? 1 + (is_mappable == is_shared) + 2 * is_local : 0;
}

/* Takes the best type that has room. `mapped` may be NULL. */
sprat_status memory_allocate(Context *context, VkMemoryRequirements needs, Placement placement, const void *import,
                             VkDeviceMemory *memory, void **mapped, sprat_error *err) {
    enum { BEST_MERIT = 4 };
    const Hardware *h = &context->hardware;
    sprat_status status = SPRAT_UNSUPPORTED;
    for (int merit = BEST_MERIT; merit > (import ? -1 : 0); merit--)
        for (uint32_t i = 0; i < h->memory.memoryTypeCount; i++) {
            VkMemoryPropertyFlags flags = h->memory.memoryTypes[i].propertyFlags;
            if (!(needs.memoryTypeBits >> i & 1) || merit_of(h, flags, placement) != merit) continue;
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, import, needs.size, i};
            if ((status = VK(vkAllocateMemory, context->device, &info, NULL, memory))) continue;
            bool maps = mapped && (flags & MAPPABLE) == MAPPABLE && (placement == FOR_THE_HOST || shares_memory(h));
            return maps ? VK(vkMapMemory, context->device, *memory, 0, VK_WHOLE_SIZE, 0, mapped) : SPRAT_OK;
        }
    *memory = VK_NULL_HANDLE;
    if (status == SPRAT_UNSUPPORTED) error_set(err, status, "the device has no suitable type of memory");
    return error_prefix(err, status, "%" PRIu64 " bytes", needs.size);
}

static sprat_status start_allocation(Context *context, uint64_t size, VkExternalMemoryHandleTypeFlags handle_type,
                                     Allocation **result, VkMemoryRequirements *needs, sprat_error *err) {
    static atomic_ullong serials;
    TRY(check_buffer_size(&context->hardware, size, err));
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    Allocation *a = *result = calloc(1, sizeof *a);
    if (!a) return out_of_memory(err);
    lock_delaying_forks(&context->lock);
    *a = (Allocation){.size = size, .serial = ++serials, .next = context->allocations};
    if (a->next) a->next->previous = a;
    context->allocations = a;
    unlock_delaying_forks(&context->lock);

    VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                                 .handleTypes = handle_type};
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, handle_type ? &external : NULL, .size = size,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    TRY(VK(vkCreateBuffer, context->device, &info, NULL, &a->buffer));
    vulkan.vkGetBufferMemoryRequirements(context->device, a->buffer, needs);
    return SPRAT_OK;
}

sprat_status allocation_create(Context *context, uint64_t size, Placement placement, Allocation **result,
                               sprat_error *err) {
    VkMemoryRequirements needs = {0};
    void *mapped = NULL;
    TRY(start_allocation(context, (uint64_t)round_up((int64_t)size + !size, PORT_ALIGNMENT), 0, result, &needs, err));
    TRY(memory_allocate(context, needs, placement, NULL, &(*result)->memory, &mapped, err));
    (*result)->mapped = mapped;
    return VK(vkBindBufferMemory, context->device, (*result)->buffer, (*result)->memory, 0);
}

/* The driver takes whole pages, so it gets those around the caller's bytes. */
static sprat_status import_host(Context *context, Foreign foreign, Allocation **result, sprat_error *err) {
    const VkExternalMemoryHandleTypeFlagBits type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    uint64_t page = context->hardware.host_memory.minImportedHostPointerAlignment;
    uint64_t start = (uintptr_t)foreign.address % page,
             size = (uint64_t)round_up((int64_t)(start + foreign.size), (int64_t)page);
    VkImportMemoryHostPointerInfoEXT import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, type,
                                               (char *)foreign.address - start};
    VkMemoryHostPointerPropertiesEXT allowed = {VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VkMemoryRequirements needs = {0};
    TRY(VK(vkGetMemoryHostPointerPropertiesEXT, context->device, type, import.pHostPointer, &allowed));
    TRY(start_allocation(context, size, type, result, &needs, err));
    needs.memoryTypeBits &= allowed.memoryTypeBits;
    (*result)->start = start;
    (*result)->mapped = foreign.address;
    return memory_allocate(context, needs, FOR_THE_HOST, &import, &(*result)->memory, NULL, err);
}

/* The driver keeps the descriptor that it is given, so it gets a copy. */
static sprat_status import_dma_buf(Context *context, Foreign foreign, Allocation **result, sprat_error *err) {
    const VkExternalMemoryHandleTypeFlagBits type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT;
    off_t whole = lseek(foreign.descriptor, 0, SEEK_END);
    if (whole < 0) return error_set(err, SPRAT_INVALID, "the descriptor is no dma-buf: %s", strerror(errno));
    if (foreign.offset > (uint64_t)whole || foreign.size > (uint64_t)whole - foreign.offset)
        return error_set(err, SPRAT_INVALID, "the dma-buf has only %lld bytes", (long long)whole);
    VkMemoryFdPropertiesKHR allowed = {VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR};
    VkMemoryRequirements needs = {0};
    TRY(VK(vkGetMemoryFdPropertiesKHR, context->device, type, foreign.descriptor, &allowed));
    TRY(start_allocation(context, (uint64_t)whole, type, result, &needs, err));
    needs.memoryTypeBits &= allowed.memoryTypeBits;
    (*result)->start = foreign.offset;
    (*result)->is_foreign = true;
    VkImportMemoryFdInfoKHR import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, NULL, type,
                                      fcntl(foreign.descriptor, F_DUPFD_CLOEXEC, 0)};
    if (import.fd < 0) return error_set(err, SPRAT_INVALID, "the descriptor cannot be copied: %s", strerror(errno));
    sprat_status status = memory_allocate(context, needs, FOR_KERNELS, &import, &(*result)->memory, NULL, err);
    if (status) close(import.fd);
    return status;
}

sprat_status allocation_import(Context *context, Foreign foreign, Allocation **result, sprat_error *err) {
    const Hardware *h = &context->hardware;
    Extension needed = foreign.address ? HAS_HOST_MEMORY : HAS_DMA_BUF;
    if (!h->extensions[needed])
        return error_set(err, SPRAT_UNSUPPORTED, "%s cannot import it, having no %s", h->core.deviceName,
                         vulkan_extension_names[needed]);
    int64_t alignment = max64((int64_t)h->core.limits.minStorageBufferOffsetAlignment, PORT_ALIGNMENT);
    if (((uintptr_t)foreign.address + foreign.offset) % (uint64_t)alignment)
        return error_set(err, SPRAT_INVALID, "the memory does not start at a multiple of %d bytes", (int)alignment);
    TRY((foreign.address ? import_host : import_dma_buf)(context, foreign, result, err));
    Allocation *a = *result;
    a->size = (uint64_t)min64(round_up((int64_t)foreign.size, 4), (int64_t)(a->size - a->start));
    return VK(vkBindBufferMemory, context->device, a->buffer, a->memory, 0);
}

void allocation_free(Context *context, Allocation *a) {
    if (!a || vulkan_is_forked()) return;
    lock_delaying_forks(&context->lock);
    *(a->previous ? &a->previous->next : &context->allocations) = a->next;
    if (a->next) a->next->previous = a->previous;
    unlock_delaying_forks(&context->lock);
    vulkan.vkDestroyBuffer(context->device, a->buffer, NULL);
    vulkan.vkFreeMemory(context->device, a->memory, NULL);
    free(a);
}

bool allocation_exists(Context *context, const void *handle) {
    lock_delaying_forks(&context->lock);
    const Allocation *a = context->allocations;
    while (a && a != handle) a = a->next;
    unlock_delaying_forks(&context->lock);
    return a;
}
