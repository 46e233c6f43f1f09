/* A model's list of plans: describing them, finding the one for a set of inputs, and freeing those that are done. */
#include "runtime/model.h"

#include "base/fork.h"
#include "runtime/tensor.h"

sprat_status model_try(const sprat_model *model, void (*body)(void *), void *context, sprat_error *err) {
    sprat_model *locked = (sprat_model *)model;
    lock_delaying_forks(&locked->job_lock);
    sprat_status status = job_try(model->job, body, context, err);
    model_sweep(locked);
    unlock_delaying_forks(&locked->job_lock);
    return status;
}

/* ---- Describing ---- */

static const sprat_tensor *describe_tensors(Job *job, const Port *ports, int count, bool least) {
    sprat_tensor *tensors = NEW(job, sprat_tensor, count);
    for (int i = 0; i < count; i++)
        tensors[i] = tensor_of(ports[i].type, least ? port_least_shape(&ports[i]) : ports[i].shape,
                               ports[i].pinned ? job_copy(job, ports[i].pinned, port_bytes(&ports[i])) : NULL);
    return tensors;
}

static void note_duties(ModelPlan *entry) {
    const Executable *executable = &entry->executable;
    const Steering *steering = &executable->plan->steering;
    for (uint32_t i = 0; i < steering->formula_count; i++)
        entry->counts_steps |= steering->formulas[i].kind == FORMULA_STEP;
    for (uint32_t i = 0; i < steering->check_count; i++) entry->uses_room |= steering->checks[i].kind == CHECK_ROOM;
    for (int i = 0; i < executable->outputs.count; i++)
        entry->sized_at_run_time |= executable->outputs.items[i].sized_at_run_time;
    for (int i = 0; i < executable->states.count; i++) {
        const State *state = &executable->states.items[i];
        entry->swaps_halves |= !state->in_place;
        entry->states_grow |= state_takes_outputs_shape(&executable->inputs.items[state->input],
                                                        &executable->outputs.items[state->output]);
    }
}

static void count_costs(sprat_plan *info, const Plan *plan) {
    info->kernels += (int)plan->launch_count;
    info->weight_bytes += plan->weight_bytes;
    info->scratch_bytes += plan->scratch_bytes;
    for (uint32_t i = 0; i < plan->module_count; i++)
        info->code_bytes += plan->modules[i].binary.size + plan->modules[i].portable.size;
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        info->flops += plan->launches[i].flops;
        info->image_reads = (int)min64(info->image_reads + (int64_t)plan->launches[i].image_reads, INT32_MAX);
    }
}

ModelPlan *model_describe_plan(sprat_model *model, const Executable *executable) {
    Job *job = model->job;
    const Plan *plan = executable->plan;
    ModelPlan *entry = NEW(job, ModelPlan, 1);
    entry->executable = *executable;
    entry->trial = sizes_in(job_alloc(job, sizes_bytes(executable), 1), executable);
    note_duties(entry);
    int *sized_by_data = NEW(job, int, executable->outputs.count);
    for (int i = 0; i < executable->outputs.count; i++)
        sized_by_data[i] = executable->outputs.items[i].sized_at_run_time;
    entry->info = (sprat_plan){
        .target = job_format(job, "%s", plan->target),
        .variant = executable->variant,
        .inputs = describe_tensors(job, executable->inputs.items, executable->inputs.count, false),
        .outputs = describe_tensors(job, executable->outputs.items, executable->outputs.count, false),
        .nodes = executable->node_count,
        .least_inputs = describe_tensors(job, executable->inputs.items, executable->inputs.count, true),
        .sized_by_data = sized_by_data,
    };
    for (int i = 0; plan_part(plan, i); i++) count_costs(&entry->info, plan_part(plan, i));
    return entry;
}

ModelPlan *model_list_plan(sprat_model *model, ModelPlan *plan) {
    __typeof__(model->plans) longer = model->plans;
    PUSH(model->job, longer, plan); /* which may fail, and so must not hold the lock */
    lock_delaying_forks(&model->list_lock);
    model->plans = longer;
    unlock_delaying_forks(&model->list_lock);
    return plan;
}

const ModelPlan *model_plan_from(const sprat_model *model, int index, bool ready) {
    pthread_mutex_t *lock = (pthread_mutex_t *)&model->list_lock;
    lock_delaying_forks(lock);
    while (ready && index < model->plans.count && !model->plans.items[index]->ready) index++;
    const ModelPlan *plan = index >= 0 && index < model->plans.count ? model->plans.items[index] : NULL;
    unlock_delaying_forks(lock);
    return plan;
}

/* ---- Finding ---- */

Fit model_plan_fit(sprat_model *model, ModelPlan *plan, const sprat_tensor *inputs, int64_t step, sprat_error *why) {
    lock_delaying_forks(&model->list_lock);
    Fit fit = plan_fit(&plan->executable, inputs, step, plan->trial, why);
    unlock_delaying_forks(&model->list_lock);
    return fit;
}

typedef struct {
    sprat_model *model;
    int first;
    const sprat_tensor *inputs;
    int64_t step;
    ModelPlan *found;
} Search;

static bool take_first_fit(Search *search) {
    sprat_model *model = search->model;
    lock_delaying_forks(&model->list_lock);
    for (int i = search->first; !search->found && i < model->plans.count; i++) {
        ModelPlan *plan = model->plans.items[i];
        if (!plan->ready || plan->superseded) continue;
        if (plan_fit(&plan->executable, search->inputs, search->step, plan->trial, NULL)) continue;
        search->found = plan;
        plan->users++;
        plan->last_found = ++model->searches;
    }
    unlock_delaying_forks(&model->list_lock);
    return search->found;
}

/* Of a variant's nested ranges, the last is the widest. */
static bool speaks_for_its_variant(const sprat_model *model, int index) {
    const ModelPlan *plan = model->plans.items[index];
    for (int i = index + 1; i < model->plans.count; i++)
        if (model->plans.items[i]->ready && !model->plans.items[i]->superseded &&
            model->plans.items[i]->info.variant == plan->info.variant)
            return false;
    return plan->ready && !plan->superseded;
}

static sprat_status explain_misfit(const Search *search, sprat_error *err) {
    sprat_model *model = search->model;
    sprat_error all = {.message = "no variant fits the inputs"}, why = {0};
    int count = 0;
    for (int i = 0; i < model->plans.count; i++) {
        ModelPlan *plan = model->plans.items[i];
        if (!speaks_for_its_variant(model, i)) continue;
        model_plan_fit(model, plan, search->inputs, search->step, &why);
        error_set(&all, SPRAT_INVALID, "%s%c variant %d %s", all.message, count++ ? ';' : ':', plan->info.variant,
                  why.message);
    }
    return count == 1 ? error_set(err, SPRAT_INVALID, "the model %s", why.message)
                      : error_set(err, SPRAT_INVALID, "%s", all.message);
}

static void specialise(void *context) {
    Search *search = context;
    sprat_model *model = search->model;
    if (take_first_fit(search)) return; /* another thread made it while we waited */
    model->specialise(model, search->inputs, search->step);
    if (take_first_fit(search)) return;
    sprat_error err;
    explain_misfit(search, &err);
    job_raise(model->job, &err);
}

sprat_status model_find_plan(sprat_model *model, int first, const sprat_tensor *inputs, int64_t step, ModelPlan **plan,
                             sprat_error *err) {
    Search search = {model, first, inputs, step, NULL};
    if (!take_first_fit(&search))
        TRY(model->specialise ? model_try(model, specialise, &search, err) : explain_misfit(&search, err));
    *plan = search.found;
    return SPRAT_OK;
}

/* ---- Freeing ---- */

void model_sweep(sprat_model *model) {
    for (int i = 0; i < model->plans.count; i++) {
        ModelPlan *plan = model->plans.items[i];
        lock_delaying_forks(&model->list_lock);
        bool is_done = plan->ready && plan->superseded && !plan->users;
        if (is_done) plan->ready = false;
        unlock_delaying_forks(&model->list_lock);
        if (!is_done) continue;
        model_unready_plan(model, plan);
        if (!plan->job) continue;
        job_destroy(*plan->job);
        *plan->job = NULL;
    }
}

void model_leave_plan(sprat_model *model, ModelPlan *plan) {
    lock_delaying_forks(&model->list_lock);
    bool is_done = !--plan->users && plan->superseded;
    unlock_delaying_forks(&model->list_lock);
    if (!is_done || !try_lock_delaying_forks(&model->job_lock)) return; /* whoever has the lock sweeps as it leaves */
    model_sweep(model);
    unlock_delaying_forks(&model->job_lock);
}

void model_outgrow(sprat_model *model, ModelPlan *plan, int64_t needed) {
    lock_delaying_forks(&model->list_lock);
    model->room_needed = max64(model->room_needed, needed);
    plan->superseded = true;
    unlock_delaying_forks(&model->list_lock);
}
