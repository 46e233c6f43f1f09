/* On the CPU, a launch is a step in which every argument is an input. */
#include "custom/custom.h"

#include "device/cpu/host.h"
#include <stdlib.h>

static sprat_status run_step(sprat_program *program, const Ports *ports, double *microseconds, sprat_error *err) {
    void *step = NULL;
    sprat_status status = cpu_device.step_create(program->owner->queue, program->code, (Weights){0}, &step, err);
    if (!status) status = cpu_device.bind(step, ports, err);
    int64_t start = now_ns();
    if (!status) status = cpu_device.enqueue(step, ports, 0, err);
    *microseconds = (double)(now_ns() - start) / 1000;
    cpu_device.step_destroy(step);
    return status;
}

static sprat_status launch(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err) {
    Argument *places = calloc((size_t)count + 1, sizeof *places);
    DeviceBuffer *inputs = calloc((size_t)count + 1, sizeof *inputs);
    for (int i = 0; places && inputs && i < count; i++) {
        places[i] = (Argument){.space = SPACE_INPUT, .port = (uint32_t)i};
        inputs[i].device = arguments[i].buffer ? arguments[i].buffer->memory.device : (void *)arguments[i].data;
    }
    program->launch.arguments = places;
    program->launch.argument_count = (uint32_t)count;
    sprat_status status = places && inputs
                              ? run_step(program, &(Ports){.inputs = inputs, .input_count = count}, microseconds, err)
                              : out_of_memory(err);
    program->launch.arguments = NULL;
    program->launch.argument_count = 0;
    free(places);
    free(inputs);
    return status;
}

const Driver cpu_driver = {.launch = launch};
