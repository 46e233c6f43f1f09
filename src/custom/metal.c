#include "custom/custom.h"

#include "device/metal/state.h"

enum { MOST_VALUE_BYTES = 4096 };

static sprat_status launch(sprat_program *program, const sprat_argument *arguments, int count, double *microseconds,
                           sprat_error *err) {
    Id pipeline = ((const MetalCode *)program->code)->pipelines[0];
    Launch given = program->launch;
    given.argument_count = (uint32_t)count;
    TRY(metal_check_launch(pipeline, &given, err));
    for (int i = 0; i < count; i++)
        if (!arguments[i].buffer && arguments[i].size > MOST_VALUE_BYTES)
            return error_set(err, SPRAT_INVALID, "argument %d has more than %d bytes", i, MOST_VALUE_BYTES);
    AUTORELEASE();
    Commands commands;
    TRY(metal_begin(program->owner->queue, &commands, err));
    for (size_t i = 0; i < (size_t)count; i++)
        if (arguments[i].buffer)
            SEND(commands.encoder, set_buffer, arguments[i].buffer->memory.device, 0, i);
        else
            SEND(commands.encoder, set_bytes, arguments[i].data, arguments[i].size, i);
    metal_dispatch(commands, pipeline, &given);
    *microseconds = 0;
    return metal_submit(program->owner->queue, commands, microseconds, err);
}

const Driver metal_driver = {.launch = launch};
