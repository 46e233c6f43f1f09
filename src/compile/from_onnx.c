/* The public ways from an ONNX file to an artifact or a model. */
#include "base/pages.h"
#include "compile/export.h"
#include "onnx/import.h"
#include "runtime/tensor.h"
#include <string.h>

sprat_status sprat_options_pin(sprat_options *options, const char *input, const sprat_tensor *value, sprat_error *err) {
    return options_set_tensor(options, OPTION_PINNED_INPUT, input, value, err);
}

sprat_status sprat_options_set_constant(sprat_options *options, const char *input, const sprat_tensor *value,
                                        sprat_error *err) {
    return options_set_tensor(options, OPTION_CONSTANT, input, value, err);
}

void sprat_options_set_progress(sprat_options *options, sprat_progress_function *progress, void *context) {
    if (!options) return;
    options->progress = progress;
    options->progress_context = context;
}

typedef struct {
    const char *path; /* or else `bytes` */
    Bytes bytes;
    const sprat_options *options;
    FileHold hold;
    bool is_artifact;
    Job *job; /* that holds `onnx` */
    const OnnxModel *onnx;
    const sprat_model *model;
    const sprat_tensor *given; /* by the session that is specialising the model, or NULL */
} Source;

static void read_onnx(void *context) {
    Source *source = context;
    report_stage(source->options, "reading", 0, 0);
    source->onnx = source->path ? onnx_open(source->job, source->path, source->hold)
                                : onnx_parse(source->job, source->bytes.data, source->bytes.size, NULL);
}

/* ---- From our options to the importer's ---- */

/* The type of an input, or of the sequence that it is an element of; 0 if the file has no such input. */
static sprat_dtype declared_type(const OnnxSummary *summary, const char *name) {
    sprat_dtype type = 0;
    for (int i = 0; i < summary->inputs.count; i++) {
        const OnnxPort *port = &summary->inputs.items[i];
        size_t length = strlen(port->name);
        if (!strcmp(port->name, name)) return port->type;
        if (port->is_sequence && !strncmp(port->name, name, length) && name[length] == '.') type = port->type;
    }
    return type;
}

/* A later word on an input replaces an earlier one. */
static void give_input(Job *job, OnnxOptions *options, OnnxInput input) {
    int at = 0;
    while (at < options->inputs.count && strcmp(options->inputs.items[at].name, input.name) != 0) at++;
    if (at == options->inputs.count) PUSH(job, options->inputs, input);
    options->inputs.items[at] = input;
}

static void give_tensor(Job *job, const Source *source, OnnxOptions *options, const char *name,
                        const sprat_tensor *tensor, OnnxUse use) {
    OnnxInput input = {name, tensor_shape(tensor), tensor->data ? use : ONNX_SHAPE_ONLY, NULL};
    if (tensor->data) {
        sprat_dtype type = declared_type(onnx_summary(source->onnx), name);
        if (!type) type = onnx_initializer_type(source->onnx, name);
        if (!type) type = tensor->dtype;
        sprat_error err;
        if (tensor_check_conversion(tensor, type, &err) != SPRAT_OK)
            job_fail(job, err.status, "input '%s': %s", name, err.message);
        void *data = job_alloc(job, (size_t)shape_count(input.shape), sprat_dtype_size(type));
        tensor_convert(tensor, type, data);
        input.data = data;
    }
    give_input(job, options, input);
}

static void give_dim(Job *job, OnnxOptions *options, OnnxDim dim) {
    int at = 0;
    while (at < options->dims.count && strcmp(options->dims.items[at].name, dim.name) != 0) at++;
    if (at == options->dims.count) PUSH(job, options->dims, dim);
    options->dims.items[at] = dim;
}

static void give_pin(Job *job, const Source *source, OnnxOptions *options, const Option *pin) {
    switch (pin->key) {
    case OPTION_SHAPE:
    case OPTION_PINNED_INPUT: give_tensor(job, source, options, pin->text, &pin->tensor, ONNX_OFFERED); break;
    case OPTION_CONSTANT: give_tensor(job, source, options, pin->text, &pin->tensor, ONNX_CONSTANT); break;
    case OPTION_DIM: give_dim(job, options, (OnnxDim){pin->text, pin->number, pin->number}); break;
    default: break;
    }
}

static void log_warning(const void *options, const char *message) { options_log(options, "%s", message); }

/* `set` counts the "variant" options before the pins that it takes. */
static OnnxOptions import_options(Job *job, const Source *source, int set) {
    const sprat_options *ours = options_copy(job, source->options, 0); /* the function may keep names from them */
    OnnxOptions options = {
        .trace = option_number(ours, OPTION_TRACE, 0),
        .narrow_to_float16 = option_number(ours, OPTION_FP16, 0),
        .limits.graph.nodes = option_number(ours, OPTION_MAX_NODES, 0),
        .limits.graph.tensor_bytes = option_number(ours, OPTION_MAX_TENSOR_BYTES, 0),
        .limits.graph.constant_bytes = option_number(ours, OPTION_MAX_CONSTANT_BYTES, 0),
        .limits.loop_trips = option_number(ours, OPTION_MAX_LOOP_TRIPS, 0),
        .limits.nesting = option_number(ours, OPTION_MAX_NESTING, 0),
        .limits.rank = option_number(ours, OPTION_MAX_RANK, 0),
        .warn = set == 1 ? log_warning : NULL,
        .warn_context = source->options,
    };
    int present_set = 0;
    FOR_OPTIONS (option, ours) {
        present_set += option->key == OPTION_VARIANT;
        if (option->key == OPTION_OUTPUT) PUSH(job, options.extra_outputs, option->text);
        if (option->key == OPTION_STATE) PUSH(job, options.states, (OnnxState){option->text, option->second});
        if (present_set == 0 || present_set == set) give_pin(job, source, &options, option);
    }
    for (int i = 0; source->given && i < source->model->inputs.count; i++)
        if (source->given[i].dtype)
            give_tensor(job, source, &options, source->model->inputs.items[i].name, &source->given[i], ONNX_OFFERED);
    return options;
}

static int count_sets(const sprat_options *options) {
    int sets = 0;
    FOR_OPTIONS (option, options) sets += option->key == OPTION_VARIANT;
    return sets;
}

static Variants import_variants(Job *job, void *context) {
    const Source *source = context;
    Variants variants = {0};
    const OnnxSummary *summary = onnx_summary(source->onnx);
    for (int sets = (int)max64(count_sets(source->options), 1); variants.count < sets;) {
        report_stage(source->options, "importing", variants.count, sets);
        OnnxOptions options = import_options(job, source, variants.count + 1);
        PUSH(job, variants, onnx_import(job, source->onnx, &options));
        Graph *g = variants.items[variants.count - 1]->graph;
        for (int i = 0; source->path && i < summary->files.count; i++)
            PUSH(job, g->files, (MappedFile){summary->files.items[i].data, summary->files.items[i].size});
    }
    return variants;
}

/* ---- Models whose shapes wait for their inputs ---- */

static sprat_port declared_port(const OnnxPort *declared) {
    sprat_port port = {.name = declared->name, .dtype = declared->type, .rank = declared->shape.rank, .state = -1};
    memcpy(port.dims, declared->shape.dims, sizeof port.dims);
    memcpy(port.dim_names, declared->dim_names, sizeof port.dim_names);
    return port;
}

static bool is_replaced(const sprat_options *options, const char *name) {
    FOR_OPTIONS (option, options)
        if (option->key == OPTION_CONSTANT && !strcmp(option->text, name)) return true;
    return false;
}

/* A sequence or an optional is as many ports as it has tensors, which only importing can tell. */
static bool are_tensors(const OnnxPort *ports, int count) {
    for (int i = 0; i < count; i++)
        if (ports[i].is_sequence || ports[i].is_optional || ports[i].unusable) return false;
    return true;
}

static bool can_wait_for_inputs(const Source *source) {
    const OnnxSummary *summary = onnx_summary(source->onnx);
    for (int i = 0; i < summary->inputs.count; i++)
        if (!summary->inputs.items[i].type) return false;
    return !count_sets(source->options) && !option_number(source->options, OPTION_TRACE, 0) &&
           are_tensors(summary->inputs.items, summary->inputs.count) &&
           are_tensors(summary->outputs.items, summary->outputs.count);
}

static void declare_ports(sprat_model *model, const OnnxSummary *summary, const sprat_options *options) {
    for (int i = 0; i < summary->inputs.count; i++) {
        const OnnxPort *port = &summary->inputs.items[i];
        if (!is_replaced(options, port->name)) PUSH(model->job, model->inputs, declared_port(port));
    }
    for (int i = 0; i < summary->outputs.count; i++)
        PUSH(model->job, model->outputs, declared_port(&summary->outputs.items[i]));
    FOR_OPTIONS (option, options)
        if (option->key == OPTION_OUTPUT && sprat_model_find_output(model, option->text) < 0)
            PUSH(model->job, model->outputs, (sprat_port){.name = option->text, .rank = -1, .state = -1});
    FOR_OPTIONS (option, options) {
        if (option->key != OPTION_STATE) continue;
        int output = sprat_model_find_output(model, option->text),
            input = sprat_model_find_input(model, option->second);
        if (output < 0 || input < 0)
            job_fail(model->job, SPRAT_INVALID, "state %s=%s: the model has no such %s", option->text, option->second,
                     output < 0 ? "output" : "input");
        model_add_state(model, output, input);
    }
    for (int i = 0; i < summary->metadata.count; i++)
        PUSH(model->job, model->metadata, (Metadata){summary->metadata.items[i].key, summary->metadata.items[i].value});
}

static ModelPlan *specialise(sprat_model *model, const sprat_tensor *inputs, UNUSED int64_t step) {
    Source source = *(const Source *)model->source;
    source.given = inputs;
    ModelPlan *plan = model_compile_variant(model, import_variants, &source, source.options);
    const OnnxSummary *summary = onnx_summary(source.onnx);
    for (int i = 0; source.path && i < summary->files.count; i++) /* the plan has its own weights */
        pages_discard(summary->files.items[i].data, summary->files.items[i].size);
    return plan;
}

/* ---- Entry points ---- */

static void open_onnx(sprat_model *model, Source *source) {
    Job **job = job_create_within(model->job);
    source->job = *job;
    source->model = model;
    job_nest(model->job, source->job, read_onnx, source);
    sprat_error unpinned;
    if (!device_is(source->options, "none")) {
        if (model_compile(model, import_variants, source, source->options, &unpinned)) {
            if (!device_is(source->options, "ref")) job_end_early(job); /* the plans have their own weights */
            return;
        }
        if (!can_wait_for_inputs(source)) job_raise(model->job, &unpinned);
    }
    source->options = options_copy(model->job, source->options, 0);
    declare_ports(model, onnx_summary(source->onnx), source->options);
    model->source = job_copy(model->job, source, sizeof *source);
    model->specialise = specialise;
    model_await_inputs(model, source->options);
}

static void open_either(sprat_model *model, void *context) {
    Source *source = context;
    Bytes bytes = source->bytes;
    if (!bytes.data && bytes.size) job_fail(model->job, SPRAT_INVALID, "the data is NULL");
    if (source->path) bytes = map_for_job(model->job, source->path, FILE_MAPPED); /* only to tell its kind */
    if (artifact_has_magic(bytes)) {
        source->is_artifact = true;
        if (source->path) bytes = map_for_job(model->job, source->path, source->hold);
        model_load_bytes(model, bytes, source->options);
    } else {
        open_onnx(model, source);
    }
}

sprat_status sprat_model_open(const char *path, const sprat_options *options, sprat_model **model, sprat_error *err) {
    if (!path) return sprat_model_load(path, options, model, err);
    Source source = {.path = path, .options = options, .hold = options_hold(options)};
    sprat_status status = model_build(options, open_either, &source, model, err);
    return status == SPRAT_DAMAGED && source.is_artifact ? error_prefix(err, status, "'%s'", path) : status;
}

sprat_status sprat_model_open_memory(const void *data, size_t size, const sprat_options *options, sprat_model **model,
                                     sprat_error *err) {
    return model_build(options, open_either, &(Source){.bytes = {data, size}, .options = options}, model, err);
}

typedef struct {
    Source source;
    const char *path, *name; /* of the result */
} Compilation;

static Variants import_file(Compilation *c) {
    if (artifact_has_magic(map_for_job(c->source.job, c->source.path, FILE_MAPPED)))
        job_fail(c->source.job, SPRAT_INVALID, "'%s' is already an artifact; compiling takes an ONNX file",
                 c->source.path);
    device_requests(c->source.job, c->source.options); /* a bad device fails before the long work does */
    read_onnx(&c->source);
    return import_variants(c->source.job, &c->source);
}

static void compile_file(void *context) {
    Compilation *c = context;
    variants_save(import_file(c), c->source.options, c->path);
}

static void export_file(void *context) {
    Compilation *c = context;
    if (count_sets(c->source.options) > 1) job_fail(c->source.job, SPRAT_UNSUPPORTED, "an export has only one variant");
    function_export(import_file(c).items[0], c->source.options, c->path, c->name);
}

static sprat_status convert_file(Compilation c, void (*body)(void *compilation), sprat_error *err) {
    if (!c.source.path || !c.path) return error_set(err, SPRAT_INVALID, "a path is NULL");
    c.source.hold = FILE_MAPPED; /* nothing outlives this call */
    c.source.job = job_create();
    sprat_status status = c.source.job ? job_try(c.source.job, body, &c, err) : out_of_memory(err);
    job_end_early(&c.source.job);
    return status;
}

sprat_status sprat_compile(const char *onnx_path, const char *artifact_path, const sprat_options *options,
                           sprat_error *err) {
    return convert_file((Compilation){{.path = onnx_path, .options = options}, artifact_path, NULL}, compile_file, err);
}

sprat_status sprat_export(const char *onnx_path, const char *folder, const char *name, const sprat_options *options,
                          sprat_error *err) {
    return convert_file((Compilation){{.path = onnx_path, .options = options}, folder, name}, export_file, err);
}
