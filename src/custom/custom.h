/* What the files behind device.h share. */
#pragma once

#include "base/job.h"
#include "device/device.h"
#include "sprat/device.h"

typedef struct Driver Driver;

struct sprat_device {
    int references; /* the caller's, and one for each buffer and program */
    Job *job;
    const sprat_options *options;
    const Driver *driver;
    Device *device;
    void *queue;
};

struct sprat_buffer {
    sprat_device *owner;
    DeviceBuffer memory;
    size_t texels[3]; /* an image's width, height and 1; or zeros */
};

struct sprat_program {
    sprat_device *owner;
    Job *job;
    Plan plan; /* of the one launch below */
    Launch launch;
    void *code;
};

/* What a kind of device needs for a user's kernels, beyond replaying plans. */
struct Driver {
    /* Only where the device's usual queue cannot time a kernel. */
    sprat_status (*queue_create)(Device *device, const QueueSettings *settings, void **queue, sprat_error *err);

    /* Runs program->launch, with arguments that have been checked. */
    sprat_status (*launch)(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err);
};
#define DECLARE_DRIVER(kind, name, number) extern const Driver name##_driver;
BACK_ENDS(DECLARE_DRIVER)

/* NULL unless it is an OpenCL device. */
void *opencl_context_of(const Device *device);

/* The image has its owner and its texels. */
sprat_status image_allocate(sprat_buffer *image, sprat_dtype dtype, sprat_error *err);
sprat_status image_transfer(const sprat_buffer *image, void *host, bool writes, sprat_error *err);

/* Checks a geometry for a kind of device, and turns its zeros into ones. */
sprat_status geometry_settle(sprat_geometry *geometry, DeviceKind kind, sprat_error *err);
bool is_identifier(const char *name);
