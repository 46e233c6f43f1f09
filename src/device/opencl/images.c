/* The image objects behind a plan's image arguments. */
#include "device/opencl/state.h"
#include <stdlib.h>

void *images_find(const Images *images, const Argument *argument) {
    for (size_t i = 0; i < images->count; i++)
        if (is_same_image(&images->items[i].argument, argument)) return images->items[i].memory;
    return NULL;
}

static sprat_status create_image(const ClDevice *gpu, const Plan *plan, const Argument *argument, void **memory,
                                 sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    cl_image_format format = {CL_RGBA, image_has_halves(argument) ? CL_HALF_FLOAT : CL_FLOAT};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, argument->image_width, argument->image_height};
    void *values = (void *)plan_weights_of(plan, argument);
    return CL_MAKE(*memory, clCreateImage, gpu->context,
                   values ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE, &format, &shape, values);
}

sprat_status images_create(const ClDevice *gpu, const Plan *plan, Space space, Images *images, sprat_error *err) {
    if (!(images->items = calloc(plan_argument_count(plan) + 1, sizeof *images->items))) return out_of_memory(err);
    for (const Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
        for (uint32_t a = 0; a < launch->argument_count; a++) {
            const Argument *argument = &launch->arguments[a];
            if (argument->space != space || !argument->image_width || images_find(images, argument)) continue;
            images->items[images->count].argument = *argument;
            TRY(create_image(gpu, plan, argument, &images->items[images->count].memory, err));
            images->count++;
        }
    return SPRAT_OK;
}

void images_release(const ClDevice *gpu, Images *images) {
    for (size_t i = 0; i < images->count; i++) gpu->cl.clReleaseMemObject(images->items[i].memory);
    free(images->items);
}
