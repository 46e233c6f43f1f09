/* The CPU as a device: modules are shared objects, and a step is a list of calls spread over a pool. */
#include "device/cpu/host.h"
#include "device/cpu/library.h"
#include "device/cpu/memory.h"
#include "device/cpu/pool.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const Plan *plan;
    void **libraries;
    CpuKernel **kernels;
} CpuCode;

typedef struct {
    QueueSettings settings; /* with `threads` settled */
    Pool *pool;             /* made for the first step that can use one */
} CpuQueue;

typedef struct {
    const Plan *plan;
    Pool *pool; /* NULL if the caller does everything */
    Weights weights;
    DeviceBuffer scratch, workspaces;
    Work *work[2]; /* by parity, then by launch */
    void **arguments[2];
} CpuStep;

static sprat_status cpu_count(int *count, bool *installed, UNUSED sprat_error *err) {
    *count = 1;
    *installed = true;
    return SPRAT_OK;
}

static sprat_status cpu_describe(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err) {
    if (request->index > 0) return error_set(err, SPRAT_UNAVAILABLE, "there is only one CPU device");
    *facts = (DeviceFacts){.name = "cpu", .abilities = "fp16 fp64", .units = host_usable_cores()};
    host_name(facts->description, sizeof facts->description);
    snprintf(facts->target, sizeof facts->target, "%s", host_target());
    facts->memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return SPRAT_OK;
}

static sprat_status cpu_open(const DeviceRequest *request, Device **device, sprat_error *err) {
    if (!(*device = calloc(1, sizeof **device))) return out_of_memory(err);
    (*device)->ops = &cpu_device;
    return cpu_describe(request, &(*device)->facts, err);
}

static void cpu_close(Device *device) { free(device); }
static int cpu_rank(UNUSED const DeviceFacts *device, const char *target) { return host_rank(target); }

static sprat_status cpu_load(UNUSED Device *device, const Plan *plan, void **result, sprat_error *err) {
    CpuCode *code = *result = calloc(1, sizeof *code);
    if (!code) return out_of_memory(err);
    code->plan = plan;
    code->libraries = calloc(plan->module_count + 1, sizeof *code->libraries);
    code->kernels = calloc(plan->launch_count + 1, sizeof *code->kernels);
    if (!code->libraries || !code->kernels) return out_of_memory(err);
    for (uint32_t i = 0; i < plan->module_count; i++)
        TRY(library_load(plan->modules[i].binary, &code->libraries[i], err));
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        if (!(code->kernels[i] = (CpuKernel *)dlsym(code->libraries[launch->module], launch->symbol)))
            return error_set(err, SPRAT_DAMAGED, "the plan's code has no kernel '%s'", launch->symbol);
    }
    return SPRAT_OK;
}

static void cpu_unload(UNUSED Device *device, void *handle) {
    CpuCode *code = handle;
    if (!code) return;
    for (uint32_t i = 0; code->libraries && code->libraries[i]; i++) library_unload(code->libraries[i]);
    free(code->libraries);
    free(code->kernels);
    free(code);
}

/* More threads than cores could only take turns. */
static int settle_threads(const QueueSettings *settings) {
    int pinned = CPU_COUNT(&settings->pinned_cpus);
    if (pinned) return settings->threads ? (int)min64(settings->threads, pinned + 1) : pinned + 1;
    return settings->threads ? (int)min64(settings->threads, host_allowed_cores()) : host_usable_cores();
}

static sprat_status cpu_queue_create(UNUSED Device *device, const QueueSettings *settings, void **result,
                                     sprat_error *err) {
    CpuQueue *queue = *result = calloc(1, sizeof *queue);
    if (!queue) return out_of_memory(err);
    queue->settings = *settings;
    queue->settings.threads = settle_threads(settings);
    return SPRAT_OK;
}

static void cpu_queue_destroy(void *handle) {
    CpuQueue *queue = handle;
    if (queue) pool_destroy(queue->pool);
    free(queue);
}

static sprat_status lay_out_work(CpuStep *step, const CpuCode *code, int parity, size_t stride, sprat_error *err) {
    const Plan *plan = code->plan;
    Work *work = step->work[parity] = calloc(plan->launch_count + 1, sizeof *work);
    void **arguments = step->arguments[parity] = calloc(plan_argument_count(plan) + 1, sizeof *arguments);
    if (!work || !arguments) return out_of_memory(err);
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        work[i] =
            (Work){code->kernels[i], arguments, (int32_t)plan->launches[i].grid[0], step->workspaces.host, stride};
        arguments += plan->launches[i].argument_count;
    }
    return SPRAT_OK;
}

static sprat_status cpu_step_create(void *queue_handle, void *code_handle, Weights weights, void **result,
                                    sprat_error *err) {
    CpuQueue *queue = queue_handle;
    const CpuCode *code = code_handle;
    CpuStep *step = *result = calloc(1, sizeof *step);
    if (!step) return out_of_memory(err);
    *step = (CpuStep){.plan = code->plan, .weights = weights};

    int64_t most_tasks = 1, stride = 0;
    for (uint32_t i = 0; i < code->plan->launch_count; i++) {
        most_tasks = max64(most_tasks, code->plan->launches[i].grid[0]);
        stride = max64(stride, round_up(code->plan->launches[i].local_bytes, PLAN_ALIGNMENT));
    }
    const QueueSettings *settings = &queue->settings;
    int threads = most_tasks > 1 ? settings->threads : 1;
    if (threads > 1 && !queue->pool)
        TRY(pool_create(threads, &settings->pinned_cpus, settings->spin_us, &queue->pool, err));
    if (threads > 1) step->pool = queue->pool;

    __auto_type take = plan_has_slack(code->plan) ? host_reserve : host_allocate;
    TRY(take(queue, code->plan->scratch_bytes, SPRAT_HOST, &step->scratch, err));
    TRY(take(queue, (size_t)(stride * threads), SPRAT_HOST, &step->workspaces, err));
    TRY(lay_out_work(step, code, 0, (size_t)stride, err));
    return lay_out_work(step, code, 1, (size_t)stride, err);
}

static void cpu_step_destroy(void *handle) {
    CpuStep *step = handle;
    if (!step) return;
    host_release(NULL, &step->scratch);
    host_release(NULL, &step->workspaces);
    for (int parity = 0; parity < 2; parity++) {
        free(step->work[parity]);
        free(step->arguments[parity]);
    }
    free(step);
}

static sprat_status cpu_bind(void *handle, const Ports *ports, UNUSED sprat_error *err) {
    CpuStep *step = handle;
    void **slot = step->arguments[ports->parity];
    for (uint32_t i = 0; i < step->plan->launch_count; i++) {
        const Launch *launch = &step->plan->launches[i];
        for (uint32_t a = 0; a < launch->argument_count; a++, slot++) {
            void *address = argument_address(&launch->arguments[a], (size_t)(slot - step->arguments[ports->parity]),
                                             ports, step->weights, step->scratch.host);
            if (*slot != address) *slot = address; /* a needless store would take the line from the workers */
        }
    }
    return SPRAT_OK;
}

/* If `microseconds` is not NULL, each launch's time is added there. */
static void run_launches(const CpuStep *step, int parity, Block block, double *microseconds) {
    uint64_t callers_mode = float_mode_swap(KERNEL_FLOAT_MODE);
    if (step->pool) pool_begin(step->pool);
    for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
        const Work *work = &step->work[parity][i];
        int64_t start = microseconds ? now_ns() : 0;
        if (step->pool && work->task_count > 1)
            pool_run(step->pool, work);
        else if (work->task_count)
            work->kernel(work->arguments, 0, work->task_count, work->workspaces);
        if (microseconds) microseconds[i] += (double)(now_ns() - start) / 1000;
    }
    if (step->pool) pool_end(step->pool);
    float_mode_swap(callers_mode);
}

static sprat_status cpu_time_block(void *handle, const Ports *ports, uint32_t block, double *microseconds,
                                   UNUSED sprat_error *err) {
    const CpuStep *step = handle;
    run_launches(step, ports->parity, plan_block(step->plan, block), microseconds);
    return SPRAT_OK;
}

static sprat_status cpu_enqueue(void *step, const Ports *ports, uint32_t block, sprat_error *err) {
    return cpu_time_block(step, ports, block, NULL, err);
}

const DeviceOps cpu_device = {
    .name = "cpu",
    .kind = DEVICE_CPU,
    .count = cpu_count,
    .describe = cpu_describe,
    .open = cpu_open,
    .close = cpu_close,
    .names_target = is_cpu_target,
    .rank = cpu_rank,
    .load = cpu_load,
    .unload = cpu_unload,
    .queue_create = cpu_queue_create,
    .queue_destroy = cpu_queue_destroy,
    .step_create = cpu_step_create,
    .step_destroy = cpu_step_destroy,
    .bind = cpu_bind,
    .enqueue = cpu_enqueue,
    .time_block = cpu_time_block,
    HOST_MEMORY_OPS,
};
