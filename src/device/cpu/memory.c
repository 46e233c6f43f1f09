#include "device/cpu/memory.h"

#include "base/pages.h"
#include <string.h>

sprat_status host_upload(UNUSED Device *device, Bytes bytes, void **weights, UNUSED sprat_error *err) {
    *weights = (void *)bytes.data;
    return SPRAT_OK;
}

void host_discard(UNUSED Device *device, UNUSED void *weights) {}

sprat_status host_wait(UNUSED void *queue, UNUSED sprat_error *err) { return SPRAT_OK; }

sprat_status host_allocate(UNUSED void *queue, size_t size, UNUSED sprat_memory memory, DeviceBuffer *buffer,
                           sprat_error *err) {
    void *pages = pages_allocate(size);
    if (!pages) return error_set(err, SPRAT_NO_MEMORY, "out of memory: could not get %zu bytes", size);
    *buffer = (DeviceBuffer){.host = pages, .device = pages, .size = size};
    return SPRAT_OK;
}

void host_release(UNUSED void *queue, DeviceBuffer *buffer) { pages_free(buffer->host, buffer->size); }

sprat_status host_write(UNUSED void *queue, const DeviceBuffer *to, const void *from, UNUSED sprat_error *err) {
    memcpy(to->host, from, to->size);
    return SPRAT_OK;
}

sprat_status host_read(UNUSED void *queue, const DeviceBuffer *from, void *to, UNUSED sprat_error *err) {
    memcpy(to, from->host, from->size);
    return SPRAT_OK;
}
