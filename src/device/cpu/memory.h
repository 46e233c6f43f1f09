/* The buffers of a device whose memory is the host's. */
#pragma once

#include "device/device.h"

sprat_status host_upload(Device *device, Bytes bytes, void **weights, sprat_error *err);
void host_discard(Device *device, void *weights);
sprat_status host_wait(void *queue, sprat_error *err);
sprat_status host_allocate(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
void host_release(void *queue, DeviceBuffer *buffer);
sprat_status host_write(void *queue, const DeviceBuffer *to, const void *from, sprat_error *err);
sprat_status host_read(void *queue, const DeviceBuffer *from, void *to, sprat_error *err);

#define HOST_MEMORY_OPS                                                                      \
    .runs_on_host = true, .upload = host_upload, .discard = host_discard, .wait = host_wait, \
    .allocate = host_allocate, .release = host_release, .write = host_write, .read = host_read
