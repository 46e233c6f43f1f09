/* A block of launches is one command buffer, with one encoder that runs them in order. Metal cannot replay such a
 * buffer, so each step encodes it again. */
#include "device/metal/state.h"
#include <stdlib.h>

typedef struct {
    MetalQueue *queue;
    const MetalCode *code;
    Weights weights;
    Id scratch;
    size_t *first_arguments; /* of each launch, among all of the plan's */
} MetalStep;

sprat_status metal_wait(void *handle, sprat_error *err) {
    MetalQueue *queue = handle;
    AUTORELEASE();
    sprat_status status = SPRAT_OK;
    for (int i = 0; i < queue->pending_count; i++) {
        SEND(queue->pending[i], complete);
        Id failure = SEND(queue->pending[i], failure);
        if (failure && !status) status = metal_fail(failure, "a Metal command buffer failed", err);
        metal_release(queue->pending[i]);
    }
    queue->pending_count = 0;
    return status;
}

sprat_status metal_begin(MetalQueue *queue, Commands *commands, sprat_error *err) {
    if (queue->pending_count == MOST_PENDING) TRY(metal_wait(queue, err));
    commands->buffer = SEND(queue->handle, command_buffer);
    commands->encoder = commands->buffer ? SEND(commands->buffer, encoder) : NULL;
    return commands->encoder ? SPRAT_OK : metal_fail(NULL, "Metal gave no command buffer", err);
}

void metal_dispatch(Commands commands, Id pipeline, const Launch *launch) {
    const uint32_t *grid = launch->grid, *block = launch->block;
    SEND(commands.encoder, set_pipeline, pipeline);
    SEND(commands.encoder, set_shared_bytes, (size_t)round_up(max64(launch->local_bytes, 1), 16), 0);
    SEND(commands.encoder, dispatch, (MetalSize){grid[0], grid[1], grid[2]}, (MetalSize){block[0], block[1], block[2]});
}

sprat_status metal_submit(MetalQueue *queue, Commands commands, double *microseconds, sprat_error *err) {
    SEND(commands.encoder, end_encoding);
    SEND(commands.buffer, commit);
    queue->pending[queue->pending_count++] = SEND(commands.buffer, retain);
    if (!microseconds) return SPRAT_OK;
    TRY(metal_wait(queue, err));
    *microseconds += 1e6 * (SEND(commands.buffer, end_time) - SEND(commands.buffer, start_time));
    return SPRAT_OK;
}

sprat_status metal_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err) {
    MetalStep *step = *result = calloc(1, sizeof *step);
    if (!step) return out_of_memory(err);
    *step = (MetalStep){queue, code, weights};
    const Plan *plan = step->code->plan;
    if (!(step->first_arguments = calloc(plan->launch_count + 1, sizeof(size_t)))) return out_of_memory(err);
    for (uint32_t i = 0; i < plan->launch_count; i++)
        step->first_arguments[i + 1] = step->first_arguments[i] + plan->launches[i].argument_count;
    return metal_new_buffer(step->queue->gpu, plan->scratch_bytes, &step->scratch, err);
}

void metal_step_destroy(void *handle) {
    MetalStep *step = handle;
    if (!step) return;
    metal_release(step->scratch);
    free(step->first_arguments);
    free(step);
}

sprat_status metal_bind(UNUSED void *handle, UNUSED const Ports *ports, UNUSED sprat_error *err) { return SPRAT_OK; }

/* Metal wants some buffer, and an offset inside it, even where the kernel will touch no element. */
static void set_argument(const MetalStep *step, Commands commands, const Ports *ports, uint32_t launch, uint32_t i) {
    const Argument *argument = &step->code->plan->launches[launch].arguments[i];
    bool is_weight = argument->space == SPACE_WEIGHTS;
    Id buffer = is_weight ? step->weights.buffer : argument_port(argument, ports);
    uint64_t offset = is_weight ? step->weights.places[step->first_arguments[launch] + i] : argument->offset;
    if (!buffer) buffer = step->scratch;
    if (offset >= SEND(buffer, length)) offset = 0;
    SEND(commands.encoder, set_buffer, buffer, offset, i);
}

static sprat_status run(const MetalStep *step, const Ports *ports, uint32_t first, uint32_t count, double *microseconds,
                        sprat_error *err) {
    AUTORELEASE();
    Commands commands;
    TRY(metal_begin(step->queue, &commands, err));
    for (uint32_t i = first; i < first + count; i++) {
        const Launch *launch = &step->code->plan->launches[i];
        if (launch_is_empty(launch)) continue;
        for (uint32_t a = 0; a < launch->argument_count; a++) set_argument(step, commands, ports, i, a);
        metal_dispatch(commands, step->code->pipelines[i], launch);
    }
    return metal_submit(step->queue, commands, microseconds, err);
}

sprat_status metal_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err) {
    const MetalStep *step = handle;
    Block launches = plan_block(step->code->plan, block);
    return run(step, ports, launches.operand, launches.count, NULL, err);
}

sprat_status metal_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds,
                              sprat_error *err) {
    const MetalStep *step = handle;
    Block block = plan_block(step->code->plan, index);
    for (uint32_t i = block.operand; i < block.operand + block.count; i++)
        TRY(run(step, ports, i, 1, &microseconds[i], err));
    return SPRAT_OK;
}
