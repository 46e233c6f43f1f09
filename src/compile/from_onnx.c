/* The public ways from an ONNX file to an artifact or a model. */
#include "compile/export.h"
#include "compile/specialise.h"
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
    return !source_set_count(source) && !option_number(source->options, OPTION_TRACE, 0) &&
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

/* ---- Entry points ---- */

static bool uses_room(const sprat_model *model) {
    for (int i = 0; i < model->plans.count; i++)
        if (model->plans.items[i]->uses_room) return true;
    return false;
}

/* Unless the options give a room, a model that needs one waits for its inputs, whose values may settle its sizes. */
static bool compile_now(sprat_model *model, Source *source) {
    sprat_error unpinned;
    if (model_compile(model, source_import_all, source, source->options, &unpinned)) return true;
    if (can_wait_for_inputs(source)) return false;
    if (source->room) job_raise(model->job, &unpinned);
    source->room = DEFAULT_ROOM;
    source->quiet = true;
    return compile_now(model, source);
}

static void open_onnx(sprat_model *model, Source *source) {
    Job **job = job_create_within(model->job);
    source->job = *job;
    job_nest(model->job, source->job, source_read, source);
    if (device_is(source->options, "none") || !compile_now(model, source)) {
        declare_ports(model, onnx_summary(source->onnx), source->options);
        model_keep_source(model, source);
        model_await_inputs(model, source->options);
    } else if (uses_room(model)) {
        model_keep_source(model, source);
    } else if (!device_is(source->options, "ref")) {
        job_end_early(job); /* the plans have their own weights */
    }
}

typedef struct {
    Source source;
    bool is_artifact;
} Opening;

static void open_either(sprat_model *model, void *context) {
    Opening *opening = context;
    Source *source = &opening->source;
    Bytes bytes = source->bytes;
    if (!bytes.data && bytes.size) job_fail(model->job, SPRAT_INVALID, "the data is NULL");
    if (source->path) bytes = map_for_job(model->job, source->path, FILE_MAPPED); /* only to tell its kind */
    if (artifact_has_magic(bytes)) {
        opening->is_artifact = true;
        if (source->path) bytes = map_for_job(model->job, source->path, source->hold);
        model_load_bytes(model, bytes, source->options);
    } else {
        open_onnx(model, source);
    }
}

sprat_status sprat_model_open(const char *path, const sprat_options *options, sprat_model **model, sprat_error *err) {
    if (!path) return sprat_model_load(path, options, model, err);
    Opening opening = {{.path = path, .options = options, .hold = options_hold(options)}};
    sprat_status status = model_build(options, open_either, &opening, model, err);
    return status == SPRAT_DAMAGED && opening.is_artifact ? error_prefix(err, status, "'%s'", path) : status;
}

sprat_status sprat_model_open_memory(const void *data, size_t size, const sprat_options *options, sprat_model **model,
                                     sprat_error *err) {
    return model_build(options, open_either, &(Opening){{.bytes = {data, size}, .options = options}}, model, err);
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
    source_read(&c->source);
    return source_import_all(c->source.job, &c->source);
}

static void compile_file(void *context) {
    Compilation *c = context;
    variants_save(import_file(c), c->source.options, c->path);
}

static void export_file(void *context) {
    Compilation *c = context;
    if (source_set_count(&c->source) > 1) job_fail(c->source.job, SPRAT_UNSUPPORTED, "an export has only one variant");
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
