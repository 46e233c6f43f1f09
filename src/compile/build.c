#include "compile/build.h"

#include "base/file.h"
#include "base/system.h"
#include "compile/adopt.h"
#include "compile/nesting.h"
#include "compile/oracle.h"
#include "compile/stages.h"
#include "compile/tune.h"
#include "device/cpu/host.h"
#include "fit/fit.h"
#include <stdlib.h>
#include <string.h>

static void end_job(void *job) { job_destroy(*(Job **)job); }

Job **job_create_within(Job *owner) {
    Job **job = NEW(owner, Job *, 1);
    job_defer(owner, end_job, job);
    if (!(*job = job_create())) job_fail(owner, SPRAT_NO_MEMORY, "out of memory");
    return job;
}

void job_nest(Job *outer, Job *inner, void (*body)(void *), void *context) {
    sprat_error err;
    if (job_try(inner, body, context, &err) != SPRAT_OK) job_raise(outer, &err);
}

void report_stage(const sprat_options *options, const char *stage, int done, int total) {
    if (options && options->progress) options->progress(options->progress_context, stage, done, total);
}

/* ---- One function for one target ---- */

static const char *cache_folder(Job *job, const sprat_options *options) {
    const char *folder = option_text(options, OPTION_CACHE, default_cache_folder(job));
    if (!folder || !*folder) return NULL;
    sprat_error err;
    if (make_directories(folder, &err) == SPRAT_OK) return folder;
    options_log(options, "not caching kernels: %s", err.message);
    return NULL;
}

TargetOptions target_options(Job *job, const sprat_options *options, const char *target) {
    int64_t jobs = option_number(options, OPTION_JOBS, 0);
    return (TargetOptions){
        .name = target,
        .cache_dir = cache_folder(job, options),
        .compile_threads = jobs ? (int)min64(jobs, 256) : host_usable_cores(),
        .mapped_bytes = option_number(options, OPTION_MAPPED_BYTES, DEFAULT_MAPPED_BYTES),
        .tf32 = option_number(options, OPTION_TF32, 0),
        .bf16 = option_number(options, OPTION_BF16, 0),
        .fp16 = option_number(options, OPTION_FP16, 0),
        .no_winograd = !option_number(options, OPTION_WINOGRAD, 1),
        .images = (int)option_number(options, OPTION_IMAGES, -1),
        .progress = options ? options->progress : NULL,
        .progress_context = options ? options->progress_context : NULL,
    };
}

Executable executable_of(const Function *function, int variant, const Plan *plan) {
    bool is_evaluated = !strcmp(plan->target, oracle_device.name);
    Executable executable = (is_evaluated ? function_describe : function_fit)(function)->interface;
    executable.variant = variant;
    executable.node_count = function->model_node_count;
    executable.plan = plan;
    if (plan->pipeline) follow_stages(function->graph->job, &executable);
    return executable;
}

/* ---- Every variant for every target ---- */

typedef struct {
    Job *job;
    const sprat_options *options;
    Variants variants;
    RequestList requests; /* being tried */
    Artifact artifact;

    FrontEnd *front_end;
    void *context;
    bool tries_code; /* no model is about to load it */
    sprat_model *model;
    bool shares_weights, adds_one_plan;
    bool owns_job, is_last_try; /* with both, the graphs are of no more use once they are compiled */
} Build;

static void name_axes(Port *ports, const FunctionPort *named, int count) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; named[i].dim_names && axis < ports[i].shape.rank; axis++)
            if (ports[i].formulas[axis]) ports[i].dim_names[axis] = named[i].dim_names[axis];
}

static void add_executable(Build *b, const Function *function, int index, const Plan *plan) {
    Executable executable = executable_of(function, index, plan);
    name_axes(executable.inputs.items, function->inputs.items, function->inputs.count);
    name_axes(executable.outputs.items, function->outputs.items, function->outputs.count);
    if (b->artifact.executables.count && !executables_agree(&b->artifact.executables.items[0], &executable))
        job_fail(b->job, SPRAT_INVALID, "variant %d does not have the same inputs and outputs as the first", index);
    PUSH(b->job, b->artifact.executables, executable);
}

static void start_artifact(Build *b) {
    const Function *first = b->variants.items[0];
    b->artifact = (Artifact){0};
    for (int i = 0; i < first->metadata.count; i++)
        PUSH(b->job, b->artifact.metadata, (Metadata){first->metadata.items[i].key, first->metadata.items[i].value});
}

static void free_binaries(void *list) {
    for (Bytes *binary = list; binary->data; binary++) free((void *)binary->data);
}

/* A copy of a plan that is to get binaries from a driver. */
typedef struct {
    Plan *plan;
    Module *modules;
    Bytes *binaries;
} BuiltPlan;

static BuiltPlan copy_plan(Job *job, const Plan *plan) {
    BuiltPlan built = {job_copy(job, plan, sizeof *plan),
                       job_copy(job, plan->modules, plan->module_count * sizeof(Module)),
                       NEW(job, Bytes, plan->module_count + 1)};
    job_defer(job, free_binaries, built.binaries);
    built.plan->modules = built.modules;
    return built;
}

static sprat_status take_binaries(Device *device, void *code, BuiltPlan built, sprat_error *err) {
    for (uint32_t i = 0; device->ops->built_binary && i < built.plan->module_count; i++) {
        TRY(device->ops->built_binary(device, code, i, built.binaries, err));
        built.modules[i].binary = *built.binaries;
        if (built.binaries->data) built.binaries++;
    }
    return SPRAT_OK;
}

const Plan *plan_built_by(Job *job, const DeviceRequest *request, const Plan *plan) {
    BuiltPlan built = copy_plan(job, plan);
    const DeviceOps *ops = request->ops;
    Device *device = NULL;
    void *code = NULL;
    sprat_error err;
    sprat_status status = ops->open(request, &device, &err);
    if (status == SPRAT_OK) status = ops->load(device, plan, &code, &err);
    if (status == SPRAT_OK) status = take_binaries(device, code, built, &err);
    if (code) ops->unload(device, code);
    ops->close(device);
    if (status != SPRAT_OK) job_raise(job, &err);
    return built.plan;
}

static const char *join_targets(Job *job, const DeviceRequest *pipeline) {
    Members *members = NEW(job, Members, 1);
    request_members(pipeline, members);
    const char *joined = resolve_target(job, &members->items[0]);
    for (int i = 1; i < members->count; i++)
        joined = job_format(job, "%s+%s", joined, resolve_target(job, &members->items[i]));
    return joined;
}

const char *resolve_target(Job *job, const DeviceRequest *request) {
    if (request->members) return join_targets(job, request);
    if (request->target) return request->target;
    DeviceFacts *facts = NEW(job, DeviceFacts, 1);
    sprat_error err;
    if (request->ops->describe(request, facts, &err) != SPRAT_OK) job_raise(job, &err);
    return facts->target;
}

/* With several plans, each has a folder of its own. */
static const char *dump_folder(const Build *b, const char *target, int variant) {
    const char *folder = option_text(b->options, OPTION_DUMP, NULL);
    if (!folder || !*folder) return NULL;
    if (b->requests.count > 1 || b->variants.count > 1)
        folder = job_format(b->job, "%s/%s-%d", folder, target, variant);
    sprat_error err;
    if (make_directories(folder, &err) != SPRAT_OK) job_raise(b->job, &err);
    return folder;
}

static bool is_repeated(const char *const *targets, int index) {
    for (int i = 0; i < index; i++)
        if (!strcmp(targets[i], targets[index])) return true;
    return false;
}

/* A model that may outgrow its room replaces a variant's plan, and so has only one. */
static Variants ranges_of(const Build *b, int variant, const char *target) {
    const Function **function = &b->variants.items[variant];
    const Steering *steering = &function_fit(*function)->steering;
    bool is_alone = b->adds_one_plan;
    for (uint32_t i = 0; b->model && i < steering->check_count; i++) is_alone |= steering->checks[i].kind == CHECK_ROOM;
    return is_alone ? (Variants){.items = function, .count = 1} : nested_ranges(*function, target);
}

static void compile_variant(Build *b, int variant, const DeviceRequest *request, const char *target) {
    Variants ranges = ranges_of(b, variant, target);
    TargetOptions options = target_options(b->job, b->options, target);
    options.is_nested = ranges.count > 1;
    options.shares_weights = b->shares_weights || b->variants.count > 1 || options.is_nested;
    bool may_fall_back = b->tries_code && request->automatic && !request->ops->runs_on_host;
    for (int i = 0; i < ranges.count; i++) {
        options.dump_dir = dump_folder(b, target, variant);
        if (options.dump_dir && i + 1 < ranges.count)
            options.dump_dir = job_format(b->job, "%s/range-%d", options.dump_dir, i);
        const Plan *plan = request->members
                               ? compile_stages(ranges.items[i], options, request, b->options, b->tries_code)
                               : compile_tuned(ranges.items[i], options, request, b->options);
        if (may_fall_back || (b->tries_code && request->ops->built_binary && !request->target))
            plan = plan_built_by(b->job, request, plan);
        add_executable(b, ranges.items[i], variant, plan);
    }
}

static void compile_all(void *context) {
    Build *b = context;
    start_artifact(b);
    RequestList asked = b->requests;
    b->requests = (RequestList){0};
    for (int r = 0; r < asked.count; r++)
        PUSH(b->job, b->requests, request_with_moves(b->variants.items[0], asked.items[r]));
    const char **targets = NEW(b->job, const char *, b->requests.count);
    for (int r = 0; r < b->requests.count; r++) targets[r] = resolve_target(b->job, &b->requests.items[r]);
    for (int r = 0; r < b->requests.count; r++)
        for (int v = 0; !is_repeated(targets, r) && v < b->variants.count; v++)
            compile_variant(b, v, &b->requests.items[r], targets[r]);
}

/* A machine with no driver, or with no GPU for Vulkan or OpenCL, has nothing to pass over. */
static bool is_candidate(const DeviceRequest *request) {
    if (request->ops != &cuda_device) return request->ops->describe(request, &(DeviceFacts){0}, NULL) == SPRAT_OK;
    bool installed = false;
    request->ops->count(&(int){0}, &installed, NULL);
    return installed;
}

/* Runs `attempt` inside `job` for all the devices that were asked for by name, or else for each in turn. */
static void try_devices(Job *job, Build *b, void (*attempt)(void *build)) {
    RequestList all = b->requests = device_requests(job, b->options);
    if (!all.count) job_fail(job, SPRAT_INVALID, "there is nothing to compile for device 'none'");
    for (int i = 0; all.items[0].automatic; i++) {
        b->requests = (RequestList){.items = &all.items[i], .count = 1};
        if (i == all.count - 1) break;
        if (!is_candidate(&all.items[i])) continue;
        sprat_error err;
        if (job_try(job, attempt, b, &err) == SPRAT_OK) return;
        options_log(b->options, "not using %s: %s", all.items[i].ops->name, err.message);
    }
    b->is_last_try = true;
    attempt(b);
}

void variants_save(Variants variants, const sprat_options *options, const char *path) {
    Build b = {.job = variants.items[0]->graph->job, .options = options, .variants = variants, .tries_code = true};
    try_devices(b.job, &b, compile_all);
    report_stage(options, "writing", 0, 0);
    artifact_save(b.job, &b.artifact, path);
}

/* ---- Into a model ---- */

static void run_front_end(void *context) {
    Build *b = context;
    b->variants = b->front_end(b->job, b->context);
}

static void describe_for_oracle(void *context) {
    Build *b = context;
    start_artifact(b);
    for (int v = 0; v < b->variants.count; v++)
        add_executable(b, b->variants.items[v], v, oracle_plan(b->variants.items[v]));
}

/* The evaluator runs the graphs as they are. */
static void load_into_oracle(Build *b) {
    sprat_model *model = b->model;
    job_nest(model->job, b->job, describe_for_oracle, b);
    model_open_device(model, &(DeviceRequest){.ops = &oracle_device});
    for (int i = 0; i < b->artifact.executables.count; i++)
        model_list_plan(model, model_describe_plan(model, &b->artifact.executables.items[i]));
    model_ready_plans(model, model->plans.items, model->plans.count);
    model->metadata = b->artifact.metadata;
    model_describe_ports(model);
}

static ModelPlan **compile_and_adopt(Build *b, bool keeps_files) {
    job_nest(b->model->job, b->job, compile_all, b);
    const Graph *spent = b->owns_job && b->is_last_try ? b->variants.items[0]->graph : NULL;
    return model_adopt(b->model,
                       (Adoption){b->artifact.executables.items, b->artifact.executables.count, spent, keeps_files});
}

static void compile_and_load(void *context) {
    Build *b = context;
    sprat_model *model = b->model;
    while (model->plans.count) job_end_early(model->plans.items[--model->plans.count]->job); /* of an earlier try */
    model->inputs.count = model->outputs.count = model->states.count = model->metadata.count = 0;
    ModelPlan **plans = compile_and_adopt(b, false);
    for (int i = 0; i < b->artifact.executables.count; i++) model_list_plan(model, plans[i]);
    for (int i = 0; i < b->artifact.metadata.count; i++)
        PUSH(model->job, model->metadata,
             (Metadata){job_format(model->job, "%s", b->artifact.metadata.items[i].key),
                        job_format(model->job, "%s", b->artifact.metadata.items[i].value)});
    model_describe_ports(model);
    model_choose_device(model, b->requests, b->options);
}

void job_end_early(Job **job) {
    job_destroy(*job);
    *job = NULL;
#ifdef __GLIBC__
    malloc_trim(0); /* or the heap keeps as much as the weights take */
#endif
}

static void load_variants(sprat_model *model, void *context) {
    Build *b = context;
    b->model = model;
    if (device_is(b->options, "ref"))
        load_into_oracle(b);
    else
        try_devices(model->job, b, compile_and_load);
}

sprat_status variants_load(Variants variants, const sprat_options *options, sprat_model **model, sprat_error *err) {
    Build b = {.job = variants.items[0]->graph->job, .options = options, .variants = variants};
    return model_build(options, load_variants, &b, model, err);
}

bool model_compile(sprat_model *model, FrontEnd *front_end, void *context, const sprat_options *options,
                   sprat_error *unpinned) {
    Job **job = job_create_within(model->job);
    Build b = {.job = *job, .options = options, .front_end = front_end, .context = context, .owns_job = true};
    sprat_status status = job_try(b.job, run_front_end, &b, unpinned);
    if (status != SPRAT_OK && status != SPRAT_UNPINNED) job_raise(model->job, unpinned);
    if (status == SPRAT_OK) load_variants(model, &b);
    if (status != SPRAT_OK || !device_is(options, "ref")) job_end_early(job);
    return status == SPRAT_OK;
}

static void require_same_ports(const sprat_model *model, const Executable *executable) {
    bool same = executable->inputs.count == model->inputs.count && executable->outputs.count == model->outputs.count &&
                executable->states.count == model->states.count;
    const ModelPlan *earlier = model_plan_from(model, 0, true);
    if (earlier) same = same && executables_agree(&earlier->executable, executable);
    for (int i = 0; same && i < executable->inputs.count; i++)
        same = executable->inputs.items[i].type == model->inputs.items[i].dtype &&
               !strcmp(executable->inputs.items[i].name, model->inputs.items[i].name);
    if (!same)
        job_fail(model->job, SPRAT_UNPINNED, "the model's ports depend on its inputs: pin those before opening it");
}

typedef struct {
    Build build;
    int variant;
    ModelPlan *plan;
} Addition;

static void add_variant(void *context) {
    Addition *addition = context;
    Build *b = &addition->build;
    sprat_model *model = b->model;
    job_nest(model->job, b->job, run_front_end, b);
    if (model->device->ops == &oracle_device) {
        job_nest(model->job, b->job, describe_for_oracle, b);
        addition->plan = model_describe_plan(model, &b->artifact.executables.items[0]);
    } else {
        addition->plan = *compile_and_adopt(b, true);
    }
    ModelPlan *plan = addition->plan;
    require_same_ports(model, &plan->executable);
    plan->executable.variant = plan->info.variant = addition->variant;
    model_ready_plans(model, &plan, 1);
    model_list_plan(model, plan);
}

ModelPlan *model_compile_variant(sprat_model *model, FrontEnd *front_end, void *context, const sprat_options *options,
                                 int variant, bool shares_weights) {
    Job **job = job_create_within(model->job);
    DeviceRequest request = model->request;
    if (!request.target && !request.members) request.target = model->device->facts.target;
    Addition addition = {{.job = *job,
                          .options = options,
                          .front_end = front_end,
                          .context = context,
                          .model = model,
                          .requests = {.items = &request, .count = 1},
                          .shares_weights = shares_weights,
                          .adds_one_plan = true,
                          .owns_job = true,
                          .is_last_try = true},
                         variant};
    sprat_error err;
    sprat_status status = job_try(model->job, add_variant, &addition, &err);
    ModelPlan *plan = addition.plan;
    if (status && plan) model_unready_plan(model, plan);
    if (status && plan && plan->job) job_end_early(plan->job);
    if (status || plan->job)
        job_end_early(job);
    else
        plan->job = job; /* the evaluator runs the graph */
    if (status) job_raise(model->job, &err);
    return plan;
}

static Variants smallest_function(Job *job, UNUSED void *context) {
    Function *function = NEW(job, Function, 1);
    Graph *g = function->graph = graph_create(job);
    const Node *x = node_input(g, 0, DT_F32, SHAPE(1));
    PUSH(job, function->inputs, (FunctionPort){.name = "x", .type = SPRAT_FLOAT32, .node = x});
    PUSH(job, function->outputs, (FunctionPort){.name = "y", .type = SPRAT_FLOAT32, .node = node_unary(g, OP_NEG, x)});
    Variants variants = {0};
    PUSH(job, variants, function);
    return variants;
}

/* A device must show now that it can compile and load: a step is too late to say so, or to pass it over. */
static void take_first_device(void *context) {
    Build *b = context;
    const DeviceRequest *request = &b->requests.items[0];
    if (request->automatic || request->ops != &opencl_device) { /* whose driver is its compiler */
        job_nest(b->model->job, b->job, run_front_end, b);
        job_nest(b->model->job, b->job, compile_all, b);
    }
    model_open_device(b->model, request);
    if (request->target && !request->ops->rank(&b->model->device->facts, request->target))
        job_fail(b->model->job, SPRAT_UNAVAILABLE, "%s cannot run here: the device is %s", request->target,
                 b->model->device->facts.target);
}

void model_await_inputs(sprat_model *model, const sprat_options *options) {
    model->waits_for_inputs = true;
    if (device_is(options, "ref")) model_open_device(model, &(DeviceRequest){.ops = &oracle_device});
    if (device_is(options, "ref") || device_is(options, "none")) return;
    Job **job = job_create_within(model->job);
    sprat_options *quiet = options_copy(model->job, options, 1U << OPTION_DUMP | 1U << OPTION_TUNE);
    quiet->progress = NULL;
    Build b = {.job = *job, .options = quiet, .front_end = smallest_function, .model = model, .tries_code = true};
    try_devices(model->job, &b, take_first_device);
    job_end_early(job);
}

typedef struct {
    const sprat_model *model;
    const char *path;
    Job *job;
} Saving;

/* Variants are numbered afresh, without those that were superseded. */
static void write_plans(void *context) {
    const Saving *saving = context;
    const sprat_model *model = saving->model;
    Artifact artifact = {.metadata = model->metadata};
    int *numbers = NEW(saving->job, int, model->plans.count), variants = 0;
    for (int i = 0; i < model->plans.count; i++) {
        const ModelPlan *plan = model->plans.items[i];
        if (plan->superseded) continue;
        Executable executable = plan->executable;
        if (!strcmp(executable.plan->target, oracle_device.name))
            job_fail(saving->job, SPRAT_UNSUPPORTED, "the model was not compiled, so it cannot be saved");
        artifact_check(saving->job, &executable);
        if (!numbers[executable.variant]) numbers[executable.variant] = ++variants;
        executable.variant = numbers[executable.variant] - 1;
        if (plan->ready && !executable.plan->pipeline) {
            BuiltPlan built = copy_plan(saving->job, executable.plan);
            sprat_error err;
            if (take_binaries(model->device, plan->code, built, &err)) job_raise(saving->job, &err);
            executable.plan = built.plan;
        }
        PUSH(saving->job, artifact.executables, executable);
    }
    if (!artifact.executables.count)
        job_fail(saving->job, SPRAT_UNPINNED, "the model has no plan to save: pin its inputs, or run it first");
    artifact_save(saving->job, &artifact, saving->path);
}

static void save_plans(void *context) {
    Saving *saving = context;
    job_nest(saving->model->job, saving->job, write_plans, saving);
}

sprat_status sprat_model_save(const sprat_model *model, const char *path, sprat_error *err) {
    if (!model || !path) return error_set(err, SPRAT_INVALID, "the model or the path is NULL");
    Saving saving = {model, path, job_create()};
    sprat_status status = saving.job ? model_try(model, save_plans, &saving, err) : out_of_memory(err);
    job_destroy(saving.job);
    return status;
}
