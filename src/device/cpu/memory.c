#include "device/cpu/memory.h"

#include "base/pages.h"
#include <string.h>

void host_discard(UNUSED Device *device, UNUSED void *weights) {}

sprat_status host_wait(UNUSED void *queue, UNUSED sprat_error *err) { return SPRAT_OK; }

static sprat_status take_pages(void *pages, size_t size, DeviceBuffer *buffer, sprat_error *err) {
    if (!pages) return error_set(err, SPRAT_NO_MEMORY, "out of memory: could not get %zu bytes", size);
    *buffer = (DeviceBuffer){.host = pages, .device = pages, .size = size};
    return SPRAT_OK;
}

sprat_status host_allocate(UNUSED void *queue, size_t size, UNUSED sprat_memory memory, DeviceBuffer *buffer,
                           sprat_error *err) {
    return take_pages(pages_allocate(size), size, buffer, err);
}

sprat_status host_reserve(UNUSED void *queue, size_t size, UNUSED sprat_memory memory, DeviceBuffer *buffer,
                          sprat_error *err) {
    return take_pages(pages_reserve(size), size, buffer, err);
}

void host_release(UNUSED void *queue, DeviceBuffer *buffer) { pages_free(buffer->host, buffer->size); }

sprat_status host_write(UNUSED void *queue, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                        UNUSED sprat_error *err) {
    memcpy((char *)to->host + offset, from, size);
    return SPRAT_OK;
}

sprat_status host_read(UNUSED void *queue, const DeviceBuffer *from, size_t offset, void *to, size_t size,
                       UNUSED sprat_error *err) {
    memcpy(to, (const char *)from->host + offset, size);
    return SPRAT_OK;
}
