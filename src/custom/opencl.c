#include "custom/custom.h"

#include "device/opencl/state.h"
#include <stdlib.h>

enum { CHANNELS = 4 };

void *opencl_context_of(const Device *device) {
    return device->ops == &opencl_device ? ((const ClDevice *)device)->context : NULL;
}

/* Only a queue that was made for it tells a kernel's time. */
static sprat_status queue_create(Device *device, const QueueSettings *settings, void **queue, sprat_error *err) {
    const ClDevice *gpu = (const ClDevice *)device;
    const OpenCl *cl = &gpu->cl;
    QueueSettings timed = *settings;
    TRY(CL_MAKE(timed.stream, clCreateCommandQueue, gpu->context, gpu->id, CL_QUEUE_PROFILING_ENABLE));
    timed.has_stream = true;
    sprat_status status = opencl_device.queue_create(device, &timed, queue, err);
    cl->clReleaseCommandQueue(timed.stream);
    return status;
}

sprat_status image_allocate(sprat_buffer *image, sprat_dtype dtype, sprat_error *err) {
    const ClDevice *gpu = (const ClDevice *)image->owner->device;
    const OpenCl *cl = &gpu->cl;
    cl_image_format format = {CL_RGBA, dtype == SPRAT_FLOAT16 ? CL_HALF_FLOAT : CL_FLOAT};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, image->texels[0], image->texels[1]};
    image->memory.size = shape.image_width * shape.image_height * CHANNELS * sprat_dtype_size(dtype);
    void *zeros = calloc(image->memory.size, 1);
    if (!zeros) return out_of_memory(err);
    sprat_status status = CL_MAKE(image->memory.device, clCreateImage, gpu->context,
                                  CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, &format, &shape, zeros);
    free(zeros);
    return status;
}

sprat_status image_transfer(const sprat_buffer *image, void *host, bool writes, sprat_error *err) {
    const ClQueue *queue = image->owner->queue;
    const OpenCl *cl = &queue->gpu->cl;
    const size_t origin[3] = {0};
    void *memory = image->memory.device;
    if (writes)
        return CL(clEnqueueWriteImage, queue->queue, memory, true, origin, image->texels, 0, 0, host, 0, NULL, NULL);
    return CL(clEnqueueReadImage, queue->queue, memory, true, origin, image->texels, 0, 0, host, 0, NULL, NULL);
}

static sprat_status launch_timed(const ClQueue *queue, const Launch *launch, void *kernel, double *microseconds,
                                 sprat_error *err) {
    const OpenCl *cl = &queue->gpu->cl;
    ClRange range = cl_range_of(launch);
    cl_event event = NULL;
    TRY(CL(clEnqueueNDRangeKernel, queue->queue, kernel, 3, NULL, range.global, range.local, 0, NULL, &event));
    sprat_status status = CL(clFinish, queue->queue);
    if (!status) status = cl_event_time(cl, event, microseconds, err);
    cl->clReleaseEvent(event);
    return status;
}

/* The kernel object is new each time, so that no argument is left from the launch before. */
static sprat_status launch(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err) {
    const ClQueue *queue = program->owner->queue;
    const OpenCl *cl = &queue->gpu->cl;
    void *kernel = NULL;
    TRY(CL_MAKE(kernel, clCreateKernel, ((const ClCode *)program->code)->programs[0], program->launch.symbol));
    sprat_status status = SPRAT_OK;
    for (int i = 0; !status && i < count; i++) {
        const sprat_argument *a = &arguments[i];
        status = CL(clSetKernelArg, kernel, (unsigned)i, a->buffer ? sizeof(void *) : a->size,
                    a->buffer ? &a->buffer->memory.device : a->data);
        if (status) error_prefix(err, status, "argument %d", i);
    }
    if (!status) status = launch_timed(queue, &program->launch, kernel, microseconds, err);
    cl->clReleaseKernel(kernel);
    return status;
}

const Driver opencl_driver = {queue_create, launch};
