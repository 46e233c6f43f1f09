/* A step on OpenCL: a kernel object for each launch, with its arguments set once, and recorded in a command buffer
 * for each block where the device has those. */
#include "device/opencl/state.h"
#include <stdlib.h>

typedef struct {
    void **kernels;

    /* The port that each argument of each launch was last set to. We hold a reference, so that its handle cannot come
     * to mean another. */
    void **bindings;

    void **commands; /* by block; NULL where kernels are enqueued one by one */
    bool is_bound;
} Recording;

typedef struct {
    const ClQueue *queue;
    const ClCode *code;
    Weights weights;
    void *timed_queue; /* made for the first profile */
    DeviceBuffer scratch;
    Images scratch_images;
    Recording recordings[2]; /* by parity */
} ClStep;

sprat_status opencl_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err) {
    ClStep *step = *result = calloc(1, sizeof *step);
    if (!step) return out_of_memory(err);
    *step = (ClStep){.queue = queue, .code = code, .weights = weights};
    const Plan *plan = step->code->plan;
    TRY(images_create(step->queue->gpu, plan, SPACE_SCRATCH, &step->scratch_images, err));
    __auto_type take = plan_has_slack(plan) ? opencl_device.reserve : opencl_device.allocate;
    return take(queue, plan_buffer_bytes(plan, SPACE_SCRATCH), SPRAT_DEVICE, &step->scratch, err);
}

static void drop_commands(const ClStep *step, Recording *recording) {
    for (uint32_t i = 0; recording->commands && i < plan_block_count(step->code->plan); i++) {
        if (recording->commands[i]) step->queue->gpu->cl.clReleaseCommandBufferKHR(recording->commands[i]);
        recording->commands[i] = NULL;
    }
    recording->is_bound = false;
}

void opencl_step_destroy(void *handle) {
    ClStep *step = handle;
    if (!step || cl_is_forked()) return;
    const OpenCl *cl = &step->queue->gpu->cl;
    size_t arguments = plan_argument_count(step->code->plan);
    for (Recording *recording = step->recordings; recording < step->recordings + 2; recording++) {
        drop_commands(step, recording);
        for (int i = 0; recording->kernels && recording->kernels[i]; i++) cl->clReleaseKernel(recording->kernels[i]);
        for (size_t i = 0; recording->bindings && i < arguments; i++)
            if (recording->bindings[i]) cl->clReleaseMemObject(recording->bindings[i]);
        free(recording->kernels);
        free(recording->bindings);
        free(recording->commands);
    }
    if (step->timed_queue) cl->clReleaseCommandQueue(step->timed_queue);
    images_release(step->queue->gpu, &step->scratch_images);
    opencl_device.release((void *)step->queue, &step->scratch);
    free(step);
}

/* Sets every argument but the ports. `places` are this launch's. */
static sprat_status create_kernel(const ClStep *step, const Launch *launch, const uint64_t *places, void **kernel,
                                  sprat_error *err) {
    const OpenCl *cl = &step->queue->gpu->cl;
    TRY(CL_MAKE(*kernel, clCreateKernel, step->code->programs[launch->module], launch->symbol));
    TRY(CL(clSetKernelArg, *kernel, 0, sizeof(void *), &step->weights.buffer));
    TRY(CL(clSetKernelArg, *kernel, 1, sizeof(void *), &step->scratch.device));
    for (uint32_t a = 0; a < launch->argument_count; a++) {
        const Argument *argument = &launch->arguments[a];
        if (argument->image_width) {
            void *image = images_find(
                argument->space == SPACE_WEIGHTS ? &step->code->weight_images : &step->scratch_images, argument);
            TRY(CL(clSetKernelArg, *kernel, OPENCL_FIXED_ARGUMENTS + a, sizeof image, &image));
        } else if (argument->space < SPACE_INPUT) {
            uint32_t offset =
                (uint32_t)((argument->space == SPACE_WEIGHTS ? places[a] : argument->offset) / OPENCL_OFFSET_UNIT);
            TRY(CL(clSetKernelArg, *kernel, OPENCL_FIXED_ARGUMENTS + a, sizeof offset, &offset));
        }
    }
    return SPRAT_OK;
}

static sprat_status bind_launch(const ClStep *step, Recording *recording, uint32_t index, void **bindings,
                                const Ports *ports, sprat_error *err) {
    const OpenCl *cl = &step->queue->gpu->cl;
    const Launch *launch = &step->code->plan->launches[index];
    void **kernel = &recording->kernels[index];
    const uint64_t *places = step->weights.places + (bindings - recording->bindings);
    sprat_status status = *kernel ? SPRAT_OK : create_kernel(step, launch, places, kernel, err);
    if (status != SPRAT_OK) {
        if (*kernel) cl->clReleaseKernel(*kernel);
        *kernel = NULL;
        return status;
    }
    for (uint32_t a = 0; a < launch->argument_count; a++) {
        void *port = argument_port(&launch->arguments[a], ports);
        if (bindings[a] == port) continue;
        if (recording->is_bound) drop_commands(step, recording);
        if (bindings[a]) cl->clReleaseMemObject(bindings[a]);
        bindings[a] = NULL;
        TRY(CL(clSetKernelArg, *kernel, OPENCL_FIXED_ARGUMENTS + a, sizeof port, &port));
        TRY(CL(clRetainMemObject, port));
        bindings[a] = port;
    }
    return SPRAT_OK;
}

/* Recording only saves time, so a driver that refuses is no error. */
static void *record_commands(const ClStep *step, const Recording *recording, Block block) {
    const OpenCl *cl = &step->queue->gpu->cl;
    const Plan *plan = step->code->plan;
    int failure = 0;
    unsigned recorded = 0, previous = 0, point = 0;
    void *commands = cl->clCreateCommandBufferKHR(1, &step->queue->queue, NULL, &failure);
    for (uint32_t i = block.operand; !failure && i < block.operand + block.count; i++) {
        if (launch_is_empty(&plan->launches[i])) continue;
        ClRange range = cl_range_of(&plan->launches[i]);
        failure = cl->clCommandNDRangeKernelKHR(commands, NULL, NULL, recording->kernels[i], 3, NULL, range.global,
                                                range.local, recorded > 0, recorded ? &previous : NULL, &point, NULL);
        previous = point;
        recorded++;
    }
    if (!failure && recorded && !cl->clFinalizeCommandBufferKHR(commands)) return commands;
    if (commands) cl->clReleaseCommandBufferKHR(commands);
    return NULL;
}

sprat_status opencl_bind(void *handle, const Ports *ports, sprat_error *err) {
    if (cl_is_forked()) return cl_refuse_fork(err);
    ClStep *step = handle;
    const Plan *plan = step->code->plan;
    Recording *recording = &step->recordings[ports->parity];
    if (!recording->kernels) recording->kernels = calloc(plan->launch_count + 1, sizeof *recording->kernels);
    if (!recording->bindings) recording->bindings = calloc(plan_argument_count(plan) + 1, sizeof *recording->bindings);
    if (!recording->commands) recording->commands = calloc(plan_block_count(plan), sizeof *recording->commands);
    if (!recording->kernels || !recording->bindings || !recording->commands) return out_of_memory(err);
    void **bindings = recording->bindings;
    for (uint32_t i = 0; i < plan->launch_count; bindings += plan->launches[i++].argument_count)
        TRY(name_kernel(&plan->launches[i], bind_launch(step, recording, i, bindings, ports, err), err));
    for (uint32_t i = 0; !recording->is_bound && step->queue->gpu->records && i < plan_block_count(plan); i++)
        if (plan_block(plan, i).kind == BLOCK_LAUNCHES)
            recording->commands[i] = record_commands(step, recording, plan_block(plan, i));
    recording->is_bound = true;
    return SPRAT_OK;
}

/* `events`, unless NULL, gets one for each of the block's launches that is not empty. */
static sprat_status enqueue_kernels(const ClStep *step, void *queue, int parity, Block block, cl_event *events,
                                    sprat_error *err) {
    const OpenCl *cl = &step->queue->gpu->cl;
    const Plan *plan = step->code->plan;
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        if (launch_is_empty(&plan->launches[i])) continue;
        ClRange range = cl_range_of(&plan->launches[i]);
        sprat_status status = CL(clEnqueueNDRangeKernel, queue, step->recordings[parity].kernels[i], 3, NULL,
                                 range.global, range.local, 0, NULL, events ? &events[i - block.operand] : NULL);
        TRY(name_kernel(&plan->launches[i], status, err));
    }
    return SPRAT_OK;
}

static sprat_status copy_inputs(const OpenCl *cl, void *queue, const Ports *ports, sprat_error *err) {
    for (const DeviceBuffer *port = ports->inputs; port < ports->inputs + ports->input_count; port++)
        if (port->copied)
            TRY(CL(clEnqueueWriteBuffer, queue, port->device, false, 0, port->size, port->host, 0, NULL, NULL));
    return SPRAT_OK;
}

/* Only a plan with no blocks has ports that are copied. */
static sprat_status issue_block(const ClStep *step, const Ports *ports, uint32_t block, sprat_error *err) {
    const OpenCl *cl = &step->queue->gpu->cl;
    void *queue = step->queue->queue, *commands = step->recordings[ports->parity].commands[block];
    TRY(copy_inputs(cl, queue, ports, err));
    if (!commands || cl->clEnqueueCommandBufferKHR(0, NULL, commands, 0, NULL, NULL)) /* it may still be running */
        TRY(enqueue_kernels(step, queue, ports->parity, plan_block(step->code->plan, block), NULL, err));
    for (const DeviceBuffer *port = ports->outputs; port < ports->outputs + ports->output_count; port++)
        if (port->copied)
            TRY(CL(clEnqueueReadBuffer, queue, port->device, false, 0, port->size, port->host, 0, NULL, NULL));
    return CL(clFlush, queue);
}

sprat_status opencl_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err) {
    const ClStep *step = handle;
    if (cl_is_forked()) return cl_refuse_fork(err);
    sprat_status status = issue_block(step, ports, block, err);
    if (status != SPRAT_OK) step->queue->gpu->cl.clFinish(step->queue->queue); /* nobody will wait for half a step */
    return status;
}

sprat_status cl_event_time(const OpenCl *cl, void *event, double *microseconds, sprat_error *err) {
    uint64_t start = 0, end = 0;
    TRY(CL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    TRY(CL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    *microseconds = (double)(end - start) / 1000;
    return SPRAT_OK;
}

sprat_status opencl_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds,
                               sprat_error *err) {
    ClStep *step = handle;
    const ClDevice *gpu = step->queue->gpu;
    const OpenCl *cl = &gpu->cl;
    Block block = plan_block(step->code->plan, index);
    TRY(CL(clFinish, step->queue->queue));
    if (!step->timed_queue)
        TRY(CL_MAKE(step->timed_queue, clCreateCommandQueue, gpu->context, gpu->id, CL_QUEUE_PROFILING_ENABLE));
    cl_event *events = calloc(block.count + 1, sizeof *events);
    if (!events) return out_of_memory(err);
    sprat_status status = copy_inputs(cl, step->timed_queue, ports, err);
    if (!status) status = enqueue_kernels(step, step->timed_queue, ports->parity, block, events, err);
    int finish = cl->clFinish(step->timed_queue);
    if (!status) status = cl_check(finish, "clFinish", err);
    for (uint32_t i = 0; i < block.count; i++) {
        double time = 0;
        if (!events[i]) continue;
        if (!status) status = cl_event_time(cl, events[i], &time, err);
        microseconds[block.operand + i] += time;
        cl->clReleaseEvent(events[i]);
    }
    free(events);
    return status;
}
