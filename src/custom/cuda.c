#include "custom/custom.h"

#include "device/cuda/state.h"
#include "device/driver.h"
#include <dlfcn.h>
#include <stdlib.h>

/* The driver reads whatever the kernel declares. From CUDA 12.4 it can say what that is. */
static sprat_status check_arguments(void *function, const sprat_argument *arguments, int count, sprat_error *err) {
    void *library;
    TRY(driver_open((const char *const[]){"libcuda.so.1", NULL}, "CUDA", &library, err));
    int (*describe)(void *function, size_t index, size_t *offset, size_t *size) = dlsym(library, "cuFuncGetParamInfo");
    int declared = 0;
    for (size_t size = 0; describe && !describe(function, (size_t)declared, &(size_t){0}, &size); declared++) {
        if (declared >= count) continue;
        size_t given = arguments[declared].buffer ? sizeof(void *) : arguments[declared].size;
        if (given != size)
            return error_set(err, SPRAT_INVALID, "argument %d has %zu bytes, and its parameter %zu", declared, given,
                             size);
    }
    if (describe && declared != count)
        return error_set(err, SPRAT_INVALID, "it takes %d arguments, and is given %d", declared, count);
    return SPRAT_OK;
}

static sprat_status launch_timed(const CudaQueue *queue, const Launch *launch, void *function, void **parameters,
                                 void *events[2], double *microseconds, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    CudaLaunchConfig config = cuda_config_of(launch, queue->stream);
    if (launch->local_bytes)
        TRY(CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)launch->local_bytes));
    for (int i = 0; i < 2; i++) TRY(CUDA(cuEventCreate, &events[i], 0));
    TRY(CUDA(cuEventRecord, events[0], queue->stream));
    TRY(CUDA(cuLaunchKernelEx, &config, function, parameters, NULL));
    TRY(CUDA(cuEventRecord, events[1], queue->stream));
    TRY(CUDA(cuEventSynchronize, events[1]));
    float milliseconds = 0;
    TRY(CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]));
    *microseconds = 1000.0 * milliseconds;
    return SPRAT_OK;
}

static sprat_status launch(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err) {
    const CudaQueue *queue = program->owner->queue;
    ENTER(queue->gpu);
    void *function = ((const CudaCode *)program->code)->functions[0], *events[2] = {0};
    if (program->plan.device == DEVICE_CUDA) TRY(check_arguments(function, arguments, count, err));
    void **parameters = calloc((size_t)count + 1, sizeof *parameters);
    if (!parameters) return out_of_memory(err);
    for (int i = 0; i < count; i++)
        parameters[i] = arguments[i].buffer ? &arguments[i].buffer->memory.device : (void *)arguments[i].data;
    sprat_status status = launch_timed(queue, &program->launch, function, parameters, events, microseconds, err);
    for (int i = 0; i < 2 && events[i]; i++) cu->cuEventDestroy_v2(events[i]);
    free(parameters);
    return status;
}

const Driver cuda_driver = {.launch = launch}, hip_driver = {.launch = launch};
