/* Loading an artifact: choosing a device for it, and putting its plans there. */
#include "base/file.h"
#include "base/fork.h"
#include "base/pages.h"
#include "base/text.h"
#include "device/self_test.h"
#include "runtime/pipeline.h"
#include <stdio.h>
#include <string.h>

void model_open_device(sprat_model *model, const DeviceRequest *request) {
    sprat_error err;
    model->request = *request;
    if (request->target) model->request.target = job_format(model->job, "%s", request->target);
    if (request->members) model->request.members = job_format(model->job, "%s", request->members);
    if (request->cache_dir) model->request.cache_dir = job_format(model->job, "%s", request->cache_dir);
    if (request->ops->open(request, &model->device, &err) == SPRAT_OK) return;
    request->ops->close(model->device);
    model->device = NULL;
    job_raise(model->job, &err);
}

void model_unready_plan(sprat_model *model, ModelPlan *plan) {
    model->device->ops->unload(model->device, plan->code);
    weights_release(model->device, &model->slabs, &plan->weights);
    plan->code = NULL;
}

void model_close_device(sprat_model *model) {
    if (!model->device) return;
    for (int i = 0; i < model->plans.count; i++) {
        model->plans.items[i]->ready = false;
        model_unready_plan(model, model->plans.items[i]);
    }
    model->device->ops->close(model->device);
    model->device = NULL;
}

void model_ready_plans(sprat_model *model, ModelPlan *const *plans, int count) {
    PlacedWeights **weights = NEW(model->job, PlacedWeights *, count);
    for (int i = 0; i < count; i++) {
        artifact_check(model->job, &plans[i]->executable);
        weights[i] = &plans[i]->weights;
        weights[i]->plan = plans[i]->executable.plan;
    }
    Device *device = model->device;
    sprat_error err;
    sprat_status status = SPRAT_OK;
    for (int i = 0; !status && i < count; i++)
        status = load_after_self_test(device, plans[i]->executable.plan, &plans[i]->code, &err);
    if (!status) status = weights_place(device, &model->slabs, weights, count, &err);
    if (!status && device->ops == &pipeline_device) status = pipeline_place_weights(device, plans, count, &err);
    for (int i = 0; i < count; i++)
        if (status)
            model_unready_plan(model, plans[i]);
        else
            plans[i]->ready = true;
    if (status) job_raise(model->job, &err);
}

/* A plan for "cuda:sm_90" calls itself "cuda:sm_90a" if it uses features of that architecture alone. */
static bool is_requested(const DeviceRequest *request, const Plan *plan) {
    if (plan->device != request->ops->kind) return false;
    if (!request->target) return true;
    size_t length = strlen(request->target), plain = strcspn(request->target, "+");
    if (strlen(plan->target) == plain) length = plain; /* it had no use for the extension */
    return !strncmp(request->target, plan->target, length) &&
           (!plan->target[length] || !strcmp(plan->target + length, "a"));
}

static bool has_plan_for(const sprat_model *model, const DeviceRequest *request) {
    for (int i = 0; i < model->plans.count; i++)
        if (is_requested(request, model->plans.items[i]->executable.plan)) return true;
    return false;
}

static const char *list_targets(const sprat_model *model) {
    Text text = {.job = model->job};
    for (int i = 0; i < model->plans.count; i++) {
        const char *target = model->plans.items[i]->info.target;
        int first = 0;
        while (strcmp(model->plans.items[first]->info.target, target) != 0) first++;
        if (first == i) text_printf(&text, "%s%s", i ? " or " : "", target);
    }
    return text_string(&text);
}

/* 0 if it is not to run. */
static int rank_of(const sprat_model *model, const DeviceRequest *request, const ModelPlan *plan) {
    return is_requested(request, plan->executable.plan) ? request->ops->rank(&model->device->facts, plan->info.target)
                                                        : 0;
}

static bool same_ranges(const Executable *a, const Executable *b) {
    for (int i = 0; i < a->inputs.count; i++)
        if (!shape_equal(a->inputs.items[i].shape, b->inputs.items[i].shape)) return false;
    return true;
}

/* A variant may have a plan for each of several ranges. Each range gets its best target. */
static bool is_best(const sprat_model *model, const DeviceRequest *request, int index) {
    const ModelPlan *plan = model->plans.items[index];
    int rank = rank_of(model, request, plan);
    bool variant_runs = false, best = rank > 0;
    for (int i = 0; i < model->plans.count; i++) {
        const ModelPlan *other = model->plans.items[i];
        if (other->info.variant != plan->info.variant) continue;
        int others = rank_of(model, request, other);
        variant_runs |= others > 0;
        if (same_ranges(&other->executable, &plan->executable)) best &= others < rank || (others == rank && i >= index);
    }
    if (!variant_runs) job_fail(model->job, SPRAT_UNAVAILABLE, "the device here is %s", model->device->facts.target);
    return best;
}

static void log_statistics(Device *device, const ModelPlan *ready, const sprat_options *options) {
    const Plan *plan = ready->executable.plan;
    char line[2048];
    for (uint32_t i = 0, before; options->log && i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        for (before = 0; plan->launches[before].module != launch->module;) before++;
        if (before < i) continue;
        sprat_error err = {.message = "the driver keeps no statistics"};
        int used = snprintf(line, sizeof line, "%.40s (%.200s): ", launch->symbol, launch->summary);
        if (!device->ops->statistics || device->ops->statistics(device, ready->code, launch->module, line + used,
                                                                sizeof line - (size_t)used, &err)) {
            options_log(options, "%s", err.message);
            return;
        }
        fork_call_when_free(options->log, options->log_context, line);
    }
}

typedef struct {
    sprat_model *model;
    const DeviceRequest *request;
    const sprat_options *options;
} Attempt;

static void take_device(void *context) {
    const Attempt *attempt = context;
    sprat_model *model = attempt->model;
    if (!has_plan_for(model, attempt->request)) job_fail(model->job, SPRAT_UNAVAILABLE, "it has no such plan");
    model_open_device(model, attempt->request);
    LIST(ModelPlan *) taken = {0};
    for (int i = 0; i < model->plans.count; i++)
        if (is_best(model, attempt->request, i)) PUSH(model->job, taken, model->plans.items[i]);
    model_ready_plans(model, taken.items, taken.count);
    for (int i = 0; i < taken.count && option_number(attempt->options, OPTION_STATISTICS, 0); i++)
        log_statistics(model->device, taken.items[i], attempt->options);
}

static bool has_only(const sprat_model *model, const char *prefix) {
    for (int i = 0; i < model->plans.count; i++)
        if (strncmp(model->plans.items[i]->info.target, prefix, strlen(prefix)) != 0) return false;
    return true;
}

/* The devices that each pipeline was compiled for, with the settings of `like`. */
static RequestList pipeline_requests(const sprat_model *model, DeviceRequest like) {
    RequestList requests = {0};
    for (int i = 0; i < model->plans.count; i++) {
        const PipelinePlan *pipeline = model->plans.items[i]->executable.plan->pipeline;
        if (!pipeline || (like.members && !strcmp(like.members, pipeline->devices))) continue;
        like.ops = &pipeline_device;
        like.members = pipeline->devices;
        PUSH(model->job, requests, like);
    }
    return requests;
}

/* "auto" tries only what the artifact has, so a CPU artifact opens no GPU driver. A device that is not a GPU serves
 * only an artifact that has nothing else: any OpenCL plans, or plans that were made for software Vulkan. */
static RequestList narrow_automatic(const sprat_model *model, RequestList requests) {
    if (!requests.items[0].automatic) return requests;
    RequestList narrowed = pipeline_requests(model, requests.items[0]);
    bool has_no_other = has_only(model, "opencl") || has_only(model, "vulkan:software");
    for (int i = 0; i < requests.count; i++) {
        requests.items[i].gpu_only = !has_no_other;
        if (has_plan_for(model, &requests.items[i])) PUSH(model->job, narrowed, requests.items[i]);
    }
    return narrowed;
}

void model_choose_device(sprat_model *model, RequestList requests, const sprat_options *options) {
    requests = narrow_automatic(model, requests);
    Text reasons = {.job = model->job};
    sprat_error err = {.status = SPRAT_UNAVAILABLE};
    for (int i = 0; i < requests.count; i++) {
        const DeviceRequest *request = &requests.items[i];
        if (job_try(model->job, take_device, &(Attempt){model, request, options}, &err) == SPRAT_OK) return;
        model_close_device(model);
        if (err.status == SPRAT_DAMAGED) job_raise(model->job, &err);
        const char *name = request->members ? request->members : request->target ? request->target : request->ops->name;
        if (i + 1 < requests.count) options_log(options, "not using %s: %s", name, err.message);
        text_printf(&reasons, "; %s: %s", name, err.message);
    }
    job_fail(model->job, err.status, "the artifact needs %s%s", list_targets(model), text_string(&reasons));
}

static void load_artifact(sprat_model *model, Bytes file, RequestList requests, const sprat_options *options) {
    Artifact artifact = artifact_read(model->job, file);
    model->metadata = artifact.metadata;
    for (int i = 0; i < artifact.executables.count; i++) {
        model_list_plan(model, model_describe_plan(model, &artifact.executables.items[i]));
        if (!requests.count) artifact_check(model->job, &artifact.executables.items[i]);
    }
    model_describe_ports(model);
    if (requests.count) model_choose_device(model, requests, options);
}

static void free_pages(void *pages) { pages_free((void *)((Bytes *)pages)->data, ((Bytes *)pages)->size); }

static Bytes *hold_pages(sprat_model *model) {
    Bytes *pages = NEW(model->job, Bytes, 1);
    job_defer(model->job, free_pages, pages);
    return pages;
}

void model_load_bytes(sprat_model *model, Bytes file, const sprat_options *options) {
    if ((uintptr_t)file.data % PLAN_ALIGNMENT) {
        Bytes *copy = hold_pages(model);
        void *pages = pages_allocate(file.size);
        if (!pages) job_fail(model->job, SPRAT_NO_MEMORY, "out of memory: could not copy the artifact");
        file = *copy = (Bytes){memcpy(pages, file.data, file.size), file.size};
    }
    load_artifact(model, file, device_requests(model->job, options), options);
}

Bytes map_for_job(Job *job, const char *path, FileHold hold) {
    MappedFile file = file_for_job(job, path, hold);
    return (Bytes){file.data, file.size};
}

typedef struct {
    const char *path;
    Bytes bytes;
    const sprat_options *options;
} Loading;

static void load_file(sprat_model *model, void *context) {
    const Loading *loading = context;
    model_load_bytes(model, map_for_job(model->job, loading->path, options_hold(loading->options)), loading->options);
}

static void load_memory(sprat_model *model, void *context) {
    const Loading *loading = context;
    if (!loading->bytes.data && loading->bytes.size) job_fail(model->job, SPRAT_INVALID, "the data is NULL");
    model_load_bytes(model, loading->bytes, loading->options);
}

sprat_status sprat_model_load(const char *path, const sprat_options *options, sprat_model **model, sprat_error *err) {
    sprat_status status = model_build(options, load_file, &(Loading){.path = path, .options = options}, model, err);
    return status == SPRAT_DAMAGED ? error_prefix(err, status, "'%s'", path) : status;
}

sprat_status sprat_model_load_memory(const void *data, size_t size, const sprat_options *options, sprat_model **model,
                                     sprat_error *err) {
    return model_build(options, load_memory, &(Loading){.bytes = {data, size}, .options = options}, model, err);
}
