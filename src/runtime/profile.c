/* Timing a session's kernels one by one. */
#include "runtime/session.h"

#include <stdlib.h>
#include <string.h>

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[count / 2];
}

static void describe_kernels(sprat_session *s, const Plan *plan, double *times, int repeats) {
    sprat_span *span = s->spans;
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        sprat_kernel *kernel = &s->kernels[s->kernel_count++];
        *kernel = (sprat_kernel){
            .name = launch->symbol,
            .summary = launch->summary,
            .origins = launch->origins,
            .flops = launch->flops,
            .bytes = launch->bytes,
            .microseconds = median(times + (size_t)i * (size_t)repeats, repeats),
            .scratch = span,
        };
        memcpy(kernel->grid, launch->grid, sizeof kernel->grid);
        memcpy(kernel->block, launch->block, sizeof kernel->block);
        for (uint32_t a = 0; a < launch->argument_count; a++)
            if (launch->arguments[a].space == SPACE_SCRATCH)
                *span++ = (sprat_span){launch->arguments[a].offset, launch->arguments[a].size};
        kernel->scratch_count = (int)(span - kernel->scratch);
    }
}

/* Only those that are in place change when a step is timed. */
static sprat_status save_states(sprat_session *s, sprat_error *err) {
    const Executable *executable = session_executable(s);
    for (int i = 0; i < executable->states.count; i++)
        if (executable->states.items[i].in_place) TRY(state_fetch(s, executable->states.items[i].input, err));
    return SPRAT_OK;
}

static sprat_status restore_states(sprat_session *s, sprat_error *err) {
    const Executable *executable = session_executable(s);
    for (int i = 0; i < executable->states.count; i++)
        if (executable->states.items[i].in_place) TRY(state_store(s, &executable->states.items[i], err));
    return SPRAT_OK;
}

/* Whole steps, so that each kernel finds the caches as it does in use. `once` has room for one step's times. */
static sprat_status time_kernels(sprat_session *s, int repeats, double *times, double *once, sprat_error *err) {
    const Plan *plan = session_executable(s)->plan;
    bool asks_device = s->ops->profile && (!plan->steering.block_count || !s->ops->time_block);
    sprat_status status = SPRAT_OK;
    TRY(save_states(s, err));
    for (int run = -1; !status && run < (asks_device ? 1 : repeats); run++) { /* the first only warms up */
        memset(once, 0, plan->launch_count * sizeof *once);
        if (asks_device && run == 0)
            status = s->ops->profile(s->steps[0].handle, &s->ports[s->parity], repeats, times, err);
        else if (s->ops->time_block && (!asks_device || plan_is_steered(plan)))
            status = session_time_step(s, once, err);
        for (size_t i = 0; !asks_device && run >= 0 && i < plan->launch_count; i++)
            times[i * (size_t)repeats + (size_t)run] = once[i];
        TRY(restore_states(s, err));
    }
    return status;
}

static sprat_status profile_plan(sprat_session *s, int repeats, sprat_error *err) {
    const Plan *plan = session_executable(s)->plan;
    s->spans = calloc(plan_argument_count(plan) + 1, sizeof *s->spans);
    size_t count = (size_t)plan->launch_count * (size_t)repeats;
    double *times = calloc(count + plan->launch_count + 1, sizeof *times);
    sprat_status status = s->spans && times ? time_kernels(s, repeats, times, times + count, err) : out_of_memory(err);
    if (status == SPRAT_OK) describe_kernels(s, plan, times, repeats);
    free(times);
    return status;
}

/* One step gives each stage its inputs. */
static sprat_status profile_stages(sprat_session *s, int repeats, sprat_error *err) {
    TRY(save_states(s, err));
    sprat_status status = session_issue(s, err);
    if (!status) status = sprat_session_wait(s, err);
    TRY(restore_states(s, err));
    sprat_session *stage;
    for (int i = 0; !status && (stage = stages_session(s, i)); i++) {
        status = sprat_session_profile(stage, repeats, err);
        for (int k = 0; k < stage->kernel_count; k++) s->kernels[s->kernel_count++] = stage->kernels[k];
    }
    return status;
}

sprat_status sprat_session_profile(sprat_session *s, int repeats, sprat_error *err) {
    if (!s) return no_session(err);
    if (repeats < 1) return error_set(err, SPRAT_INVALID, "a profile needs at least one run, not %d", repeats);
    TRY(sprat_session_wait(s, err));
    TRY(session_ready(s, err));
    free(s->kernels);
    free(s->spans);
    s->spans = NULL;
    s->kernel_count = 0;
    if (!(s->kernels = calloc((size_t)s->steps[0].plan->info.kernels + 1, sizeof *s->kernels)))
        return out_of_memory(err);
    sprat_status status = (session_executable(s)->plan->pipeline ? profile_stages : profile_plan)(s, repeats, err);
    s->has_run = false;
    for (int i = 0; i < s->model->outputs.count; i++) s->outputs[i].shape = s->steps[0].sizes.outputs[i];
    return status;
}

const sprat_kernel *sprat_session_kernel(const sprat_session *s, int index) {
    return s && index >= 0 && index < s->kernel_count ? &s->kernels[index] : NULL;
}
