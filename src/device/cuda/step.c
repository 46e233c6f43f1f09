/* A step on CUDA is one graph for each block of launches, captured once. Binding other addresses patches the kernels
 * that take them. */
#include "device/cuda/state.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *graph, *executable;
} CapturedGraph;

typedef struct {
    CapturedGraph *graphs; /* by block */
    CapturedGraph armed;   /* the only block again, between the gate and the bell; made when first needed */
    void **nodes;          /* by launch; NULL where the driver did not say */
    void **addresses;      /* every launch's arguments, end to end */
    void **parameters;     /* a pointer to each of those, as the driver takes them */
    CudaTensorMap *maps;   /* what the parameter points to instead, for an argument with a map */
    DeviceBuffer *ports;   /* as they were recorded: the inputs, then the outputs */
} Recording;

typedef struct {
    CudaQueue *queue;
    const CudaCode *code;
    Weights weights;
    void *scratch;
    size_t *first_arguments; /* of each launch, among all of the plan's */
    Recording recordings[2]; /* by parity */
} CudaStep;

sprat_status cuda_step_create(void *queue, void *code, Weights weights, void **result, sprat_error *err) {
    CudaStep *step = *result = calloc(1, sizeof *step);
    if (!step) return out_of_memory(err);
    *step = (CudaStep){.queue = queue, .code = code, .weights = weights};
    const Plan *plan = step->code->plan;
    if (!(step->first_arguments = calloc(plan->launch_count + 1, sizeof(size_t)))) return out_of_memory(err);
    for (uint32_t i = 0; i < plan->launch_count; i++)
        step->first_arguments[i + 1] = step->first_arguments[i] + plan->launches[i].argument_count;
    ENTER(step->queue->gpu);
    size_t size = plan->scratch_bytes;
    TRY(cuda_malloc(cu, size, &step->scratch, err));
    if (size) TRY(CUDA(cuMemsetD8Async, (uint64_t)step->scratch, 0, size, step->queue->own_stream));
    return CUDA(cuStreamSynchronize, step->queue->own_stream);
}

static void drop_graph(const Cuda *cu, CapturedGraph *graph) {
    if (graph->executable) cu->cuGraphExecDestroy(graph->executable);
    if (graph->graph) cu->cuGraphDestroy(graph->graph);
    *graph = (CapturedGraph){0};
}

void cuda_step_destroy(void *handle) {
    CudaStep *step = handle;
    if (!step) return;
    gate_disarm(step->queue);
    ENTER(step->queue->gpu);
    for (Recording *recording = step->recordings; recording < step->recordings + 2; recording++) {
        for (uint32_t i = 0; recording->graphs && i < plan_block_count(step->code->plan); i++)
            drop_graph(cu, &recording->graphs[i]);
        drop_graph(cu, &recording->armed);
        free(recording->graphs);
        free(recording->nodes);
        free(recording->ports);
        free(recording->maps);
    }
    if (step->scratch) cu->cuMemFree_v2((uint64_t)step->scratch);
    free(step->first_arguments);
    free(step);
}

static sprat_status launch_kernel(const CudaStep *step, uint32_t index, void **parameters, bool follows_kernel,
                                  sprat_error *err) {
    const CudaDevice *gpu = step->queue->gpu;
    const Launch *launch = &step->code->plan->launches[index];
    CudaLaunchConfig config = cuda_config_of(launch, step->queue->own_stream);
    config.grid[0] = cuda_blocks_of(gpu, launch);
    bool early = follows_kernel && launch->starts_early;
    return name_kernel(launch, cuda_launch(gpu, config, step->code->functions[index], parameters, early, err), err);
}

static void *last_captured_node(const CudaQueue *queue) {
    void *const *last = NULL;
    size_t count = 0;
    int failure = queue->gpu->cu.cuStreamGetCaptureInfo_v2(queue->own_stream, &(int){0}, NULL, NULL, &last, &count);
    return !failure && count == 1 ? last[0] : NULL;
}

static sprat_status copy_inputs(const CudaQueue *queue, const Ports *ports, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    for (const DeviceBuffer *port = ports->inputs; port < ports->inputs + ports->input_count; port++)
        if (port->copied)
            TRY(CUDA(cuMemcpyHtoDAsync_v2, (uint64_t)port->device, port->host, port->size, queue->own_stream));
    return SPRAT_OK;
}

static bool any_is_copied(const DeviceBuffer *ports, int count) {
    for (int i = 0; i < count; i++)
        if (ports[i].copied) return true;
    return false;
}

/* Only a plan with no blocks has ports that are copied. */
static sprat_status issue_block(const CudaStep *step, const Ports *ports, Block block, bool armed, sprat_error *err) {
    const CudaQueue *queue = step->queue;
    const Cuda *cu = &queue->gpu->cu;
    const Plan *plan = step->code->plan;
    const Recording *recording = &step->recordings[ports->parity];
    if (armed) TRY(gate_issue(queue, KERNEL_GATE, false, err));
    TRY(copy_inputs(queue, ports, err));
    bool follows_kernel = armed && !any_is_copied(ports->inputs, ports->input_count);
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        if (launch_is_empty(&plan->launches[i])) continue;
        TRY(launch_kernel(step, i, recording->parameters + step->first_arguments[i], follows_kernel, err));
        follows_kernel = true;
        if (!armed) recording->nodes[i] = last_captured_node(queue);
    }
    for (const DeviceBuffer *port = ports->outputs; port < ports->outputs + ports->output_count; port++)
        if (port->copied)
            TRY(CUDA(cuMemcpyDtoHAsync_v2, port->host, (uint64_t)port->device, port->size, queue->own_stream));
    follows_kernel &= !any_is_copied(ports->outputs, ports->output_count);
    return armed ? gate_issue(queue, KERNEL_BELL, follows_kernel, err) : SPRAT_OK;
}

static sprat_status begin_capture(const CudaQueue *queue, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    return CUDA(cuStreamBeginCapture_v2, queue->own_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

/* `status` is that of what was issued. The capture ends either way. */
static sprat_status end_capture(const CudaQueue *queue, sprat_status status, CapturedGraph *graph, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    int ending = cu->cuStreamEndCapture(queue->own_stream, &graph->graph);
    if (!status) status = cuda_check(cu, ending, "cuStreamEndCapture", err);
    if (!status) status = CUDA(cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
    if (!status) status = CUDA(cuGraphUpload, graph->executable, queue->own_stream); /* or the first step would */
    if (!status) status = CUDA(cuStreamSynchronize, queue->own_stream);
    if (status) drop_graph(cu, graph);
    return status;
}

/* Returns how many arguments have a map. Given room for them, points their parameters there. */
static size_t place_maps(const Plan *plan, CudaTensorMap *maps, void **parameters) {
    size_t count = 0, at = 0;
    for (uint32_t i = 0; i < plan->launch_count; i++)
        for (uint32_t a = 0; a < plan->launches[i].argument_count; a++, at++) {
            if (!plan->launches[i].arguments[a].map.box_rows) continue;
            if (maps) parameters[at] = &maps[count];
            count++;
        }
    return count;
}

static sprat_status start_recording(Recording *recording, const Plan *plan, const Ports *ports, sprat_error *err) {
    size_t arguments = plan_argument_count(plan), maps = place_maps(plan, NULL, NULL);
    if (maps && !recording->maps &&
        !(recording->maps = aligned_alloc(_Alignof(CudaTensorMap), maps * sizeof(CudaTensorMap))))
        return out_of_memory(err);
    if (!recording->ports)
        recording->ports = calloc((size_t)(ports->input_count + ports->output_count) + 1, sizeof(DeviceBuffer));
    if (!recording->graphs) recording->graphs = calloc(plan_block_count(plan), sizeof *recording->graphs);
    if (!recording->ports || !recording->graphs ||
        !(recording->nodes = calloc(plan->launch_count + 2 * arguments + 1, sizeof(void *))))
        return out_of_memory(err);
    recording->addresses = recording->nodes + plan->launch_count;
    recording->parameters = recording->addresses + arguments;
    for (size_t i = 0; i < arguments; i++) recording->parameters[i] = &recording->addresses[i];
    place_maps(plan, recording->maps, recording->parameters);
    return SPRAT_OK;
}

/* Notes the ports, and returns whether the graph's copies are still the right ones. */
static bool note_ports(DeviceBuffer *recorded, const DeviceBuffer *ports, int count) {
    bool same = true;
    for (int i = 0; i < count; i++) {
        if (recorded[i].copied || ports[i].copied) same &= recorded[i].backing == ports[i].backing;
        recorded[i] = ports[i];
    }
    return same;
}

static sprat_status encode_windows(const Cuda *cu, const TileMap *map, void *address, void *encoded, sprat_error *err) {
    const WindowMap *w = &map->windows;
    const LayerMap *l = &map->layers;
    const uint64_t sizes[] = {map->sizes[0], map->sizes[1], map->sizes[2], l->count ? l->count : w->images, w->images},
                   strides[] = {map->strides[0], map->strides[1], l->count ? l->stride : w->image_stride,
                                w->image_stride};
    const uint32_t steps[] = {1, w->steps[0], w->steps[1], l->count ? l->step : 1, 1};
    const int32_t lower[] = {w->lower[0], w->lower[1], l->lower}, upper[] = {w->upper[0], w->upper[1], l->upper};
    int swizzle = w->box_channels == 16   ? CU_TENSOR_MAP_SWIZZLE_32B
                  : w->box_channels == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                          : CU_TENSOR_MAP_SWIZZLE_128B;
    return CUDA(cuTensorMapEncodeIm2col, encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, l->count ? 5 : 4, address, sizes,
                strides, lower, upper, w->box_channels, map->box_rows, steps, 0, swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0);
}

static sprat_status encode_map(const Cuda *cu, const TileMap *map, void *address, void *encoded, sprat_error *err) {
    if (!cu->cuTensorMapEncodeTiled) return error_set(err, SPRAT_DAMAGED, "only CUDA has tensor maps");
    if (map->windows.box_channels) return encode_windows(cu, map, address, encoded, err);
    const uint64_t sizes[] = {map->sizes[0], map->sizes[1], map->sizes[2]};
    const uint32_t box[] = {64, map->box_rows, 1}, steps[] = {1, 1, 1};
    return CUDA(cuTensorMapEncodeTiled, encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, address, sizes, map->strides, box,
                steps, 0, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0);
}

/* `at` is the launch's first argument. Sets *changed if any of them did. */
static sprat_status note_addresses(const CudaStep *step, const Launch *launch, const Ports *ports, size_t at,
                                   bool *changed, sprat_error *err) {
    const Recording *recording = &step->recordings[ports->parity];
    for (uint32_t a = 0; a < launch->argument_count; a++, at++) {
        const Argument *argument = &launch->arguments[a];
        void *address = argument_address(argument, at, ports, step->weights, step->scratch);
        if (recording->addresses[at] == address) continue;
        if (argument->map.box_rows)
            TRY(encode_map(&step->queue->gpu->cu, &argument->map, address, recording->parameters[at], err));
        recording->addresses[at] = address;
        *changed = true;
    }
    return SPRAT_OK;
}

static bool patch_kernel(const CudaStep *step, const Recording *recording, const CapturedGraph *graph, uint32_t index) {
    const Launch *launch = &step->code->plan->launches[index];
    void **parameters = recording->parameters + step->first_arguments[index];
    CudaKernelNode kernel = {
        .function = step->code->functions[index], .shared_bytes = launch->local_bytes, .parameters = parameters};
    memcpy(kernel.grid, launch->grid, sizeof kernel.grid);
    kernel.grid[0] = cuda_blocks_of(step->queue->gpu, launch);
    memcpy(kernel.block, launch->block, sizeof kernel.block);
    return recording->nodes[index] &&
           !step->queue->gpu->cu.cuGraphExecKernelNodeSetParams_v2(graph->executable, recording->nodes[index], &kernel);
}

static void drop_armed(CudaStep *step, int parity) {
    gate_disarm(step->queue);
    drop_graph(&step->queue->gpu->cu, &step->recordings[parity].armed);
}

static sprat_status bind_block(CudaStep *step, const Ports *ports, Block block, CapturedGraph *graph,
                               sprat_error *err) {
    const Cuda *cu = &step->queue->gpu->cu;
    const Launch *launches = step->code->plan->launches;
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        bool changed = false;
        sprat_status status = note_addresses(step, &launches[i], ports, step->first_arguments[i], &changed, err);
        if (status || changed) drop_armed(step, ports->parity);
        if (status || (graph->executable && changed && !launch_is_empty(&launches[i]) &&
                       !patch_kernel(step, &step->recordings[ports->parity], graph, i)))
            drop_graph(cu, graph);
        if (status) return status;
    }
    if (graph->executable) return SPRAT_OK;
    drop_armed(step, ports->parity);
    TRY(begin_capture(step->queue, err));
    return end_capture(step->queue, issue_block(step, ports, block, false, err), graph, err);
}

sprat_status cuda_bind(void *handle, const Ports *ports, sprat_error *err) {
    CudaStep *step = handle;
    const Plan *plan = step->code->plan;
    Recording *recording = &step->recordings[ports->parity];
    if (!recording->nodes) TRY(start_recording(recording, plan, ports, err));
    ENTER(step->queue->gpu);
    bool same_copies = note_ports(recording->ports, ports->inputs, ports->input_count);
    same_copies &= note_ports(recording->ports + ports->input_count, ports->outputs, ports->output_count);
    if (!same_copies) drop_graph(cu, &recording->graphs[0]);
    for (uint32_t i = 0; i < plan_block_count(plan); i++)
        if (plan_block(plan, i).kind == BLOCK_LAUNCHES)
            TRY(bind_block(step, ports, plan_block(plan, i), &recording->graphs[i], err));
    return SPRAT_OK;
}

sprat_status cuda_enqueue(void *handle, const Ports *ports, uint32_t block, sprat_error *err) {
    const CudaStep *step = handle;
    const Recording *recording = &step->recordings[ports->parity];
    CudaQueue *queue = step->queue;
    bool passed = false;
    if (queue->gate.armed && queue->gate.armed == recording->armed.executable) TRY(gate_open(queue, &passed, err));
    if (passed) return SPRAT_OK;
    gate_disarm(queue);
    ENTER(queue->gpu);
    return CUDA(cuGraphLaunch, recording->graphs[block].executable, queue->stream);
}

sprat_status cuda_arm(void *handle, const Ports *ports, int64_t patience_us, sprat_error *err) {
    CudaStep *step = handle;
    CudaQueue *queue = step->queue;
    if (queue->stream != queue->own_stream)
        return error_set(
            err, SPRAT_UNSUPPORTED,
            "a step on the caller's stream cannot be armed: it would overtake the work that makes its inputs");
    gate_disarm(queue);
    ENTER(queue->gpu);
    CapturedGraph *graph = &step->recordings[ports->parity].armed;
    if (!graph->executable) {
        TRY(gate_prepare(queue, err));
        TRY(begin_capture(queue, err));
        TRY(end_capture(queue, issue_block(step, ports, plan_block(step->code->plan, 0), true, err), graph, err));
    }
    return gate_arm(queue, graph->executable, patience_us, err);
}

static sprat_status time_once(const CudaStep *step, uint32_t index, void **parameters, void *const events[2],
                              double *microseconds, sprat_error *err) {
    const Cuda *cu = &step->queue->gpu->cu;
    float milliseconds = 0;
    TRY(CUDA(cuEventRecord, events[0], step->queue->own_stream));
    TRY(launch_kernel(step, index, parameters, false, err));
    TRY(CUDA(cuEventRecord, events[1], step->queue->own_stream));
    TRY(CUDA(cuEventSynchronize, events[1]));
    TRY(CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]));
    *microseconds += 1000.0 * milliseconds;
    return SPRAT_OK;
}

/* A loop's kernels move its counters, so they cannot be repeated; these times include the few microseconds of a launch.
 */
sprat_status cuda_time_block(void *handle, const Ports *ports, uint32_t index, double *microseconds, sprat_error *err) {
    const CudaStep *step = handle;
    const Plan *plan = step->code->plan;
    Block block = plan_block(plan, index);
    gate_disarm(step->queue);
    ENTER(step->queue->gpu);
    void *events[2] = {0}, **parameters = step->recordings[ports->parity].parameters;
    sprat_status status = CUDA(cuStreamSynchronize, step->queue->stream);
    for (int i = 0; !status && i < 2; i++) status = CUDA(cuEventCreate, &events[i], 0);
    for (uint32_t i = block.operand; !status && i < block.operand + block.count; i++)
        if (!launch_is_empty(&plan->launches[i]))
            status = time_once(step, i, parameters + step->first_arguments[i], events, &microseconds[i], err);
    for (int i = 0; i < 2; i++)
        if (events[i]) cu->cuEventDestroy_v2(events[i]);
    return status;
}

/* Events cannot time a kernel of 2 us, so we time a graph of this many in a row, which is what it costs in a step. */
enum { PROFILE_COPIES = 32, PROFILE_SAMPLES = 5 };

static sprat_status time_graph(const CudaQueue *queue, const CapturedGraph *graph, void *const events[2],
                               double *microseconds, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    TRY(CUDA(cuGraphLaunch, graph->executable, queue->own_stream)); /* keeps the GPU busy while we enqueue the rest */
    TRY(CUDA(cuEventRecord, events[0], queue->own_stream));
    TRY(CUDA(cuGraphLaunch, graph->executable, queue->own_stream));
    TRY(CUDA(cuEventRecord, events[1], queue->own_stream));
    TRY(CUDA(cuEventSynchronize, events[1]));
    float milliseconds = 0;
    TRY(CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]));
    *microseconds = 1000.0 * milliseconds / PROFILE_COPIES;
    return SPRAT_OK;
}

static sprat_status time_kernel(const CudaStep *step, uint32_t index, void **parameters, void *const events[2],
                                int repeats, double *microseconds, sprat_error *err) {
    CapturedGraph graph = {0};
    TRY(begin_capture(step->queue, err));
    sprat_status status = SPRAT_OK;
    for (int i = 0; !status && i < PROFILE_COPIES; i++) status = launch_kernel(step, index, parameters, i > 0, err);
    TRY(end_capture(step->queue, status, &graph, err));
    for (int i = 0; !status && i < repeats; i++)
        if (i < PROFILE_SAMPLES)
            status = time_graph(step->queue, &graph, events, &microseconds[i], err);
        else
            microseconds[i] = microseconds[i % PROFILE_SAMPLES];
    drop_graph(&step->queue->gpu->cu, &graph);
    return name_kernel(&step->code->plan->launches[index], status, err);
}

sprat_status cuda_profile(void *handle, const Ports *ports, int repeats, double *microseconds, sprat_error *err) {
    const CudaStep *step = handle;
    const Plan *plan = step->code->plan;
    gate_disarm(step->queue);
    ENTER(step->queue->gpu);
    void *events[2] = {0}, **parameters = step->recordings[ports->parity].parameters;
    sprat_status status = CUDA(cuStreamSynchronize, step->queue->stream);
    for (int i = 0; !status && i < 2; i++) status = CUDA(cuEventCreate, &events[i], 0);
    if (!status) status = copy_inputs(step->queue, ports, err);
    for (uint32_t i = 0; !status && i < plan->launch_count; parameters += plan->launches[i++].argument_count)
        if (!launch_is_empty(&plan->launches[i]))
            status = time_kernel(step, i, parameters, events, repeats, microseconds + (size_t)i * (size_t)repeats, err);
    for (int i = 0; i < 2; i++)
        if (events[i]) cu->cuEventDestroy_v2(events[i]);
    return status;
}
