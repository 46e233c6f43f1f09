/* The buffers of a device whose memory is the host's. */
#pragma once

#include "device/device.h"

void host_discard(Device *device, void *weights);
sprat_status host_wait(void *queue, sprat_error *err);
sprat_status host_allocate(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
sprat_status host_reserve(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
void host_release(void *queue, DeviceBuffer *buffer);
sprat_status host_write(void *queue, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                        sprat_error *err);
sprat_status host_read(void *queue, const DeviceBuffer *from, size_t offset, void *to, size_t size, sprat_error *err);

#define HOST_MEMORY_OPS                                                                        \
    .runs_on_host = true, .discard = host_discard, .reserve = host_reserve, .wait = host_wait, \
    .allocate = host_allocate, .release = host_release, .write = host_write, .read = host_read
