/* From our options to the importer's. */
#include "compile/source.h"

#include "compile/pairing.h"
#include "compile/weights.h"
#include "runtime/tensor.h"
#include <string.h>

void source_read(void *context) {
    Source *source = context;
    report_stage(source->options, "reading", 0, 0);
    source->onnx = source->path ? onnx_open(source->job, source->path, source->hold)
                                : onnx_parse(source->job, source->bytes.data, source->bytes.size, NULL);
    source->options = pair_states(source->job, onnx_summary(source->onnx), source->options);
    source->room = option_number(source->options, OPTION_ROOM, 0);
}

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

static void give_shape(Job *job, OnnxOptions *options, const Option *shape) {
    OnnxInput input = {.name = shape->text, .shape = tensor_shape(&shape->tensor)};
    for (int axis = 0; axis < input.shape.rank; axis++) {
        input.least[axis] = shape->least[axis];
        input.symbols[axis] = input.least[axis] < input.shape.dims[axis] ? ONNX_BY_NAME : 0;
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
    case OPTION_SHAPE: give_shape(job, options, pin); break;
    case OPTION_PINNED_INPUT: give_tensor(job, source, options, pin->text, &pin->tensor, ONNX_OFFERED); break;
    case OPTION_CONSTANT: give_tensor(job, source, options, pin->text, &pin->tensor, ONNX_CONSTANT); break;
    case OPTION_DIM: give_dim(job, options, (OnnxDim){pin->text, pin->number, pin->least[0]}); break;
    default: break;
    }
}

static void log_warning(const void *options, const char *message) { options_log(options, "%s", message); }

OnnxOptions source_options(Job *job, const Source *source, int variant) {
    const sprat_options *ours = options_copy(job, source->options, 0); /* the function may keep names from them */
    OnnxOptions options = {
        .trace = option_number(ours, OPTION_TRACE, 0),
        .narrow_to_float16 = option_number(ours, OPTION_FP16, 0),
        .room = source->room,
        .limits.graph.nodes = option_number(ours, OPTION_MAX_NODES, 0),
        .limits.graph.tensor_bytes = option_number(ours, OPTION_MAX_TENSOR_BYTES, 0),
        .limits.graph.constant_bytes = option_number(ours, OPTION_MAX_CONSTANT_BYTES, 0),
        .limits.loop_trips = option_number(ours, OPTION_MAX_LOOP_TRIPS, 0),
        .limits.nesting = option_number(ours, OPTION_MAX_NESTING, 0),
        .limits.rank = option_number(ours, OPTION_MAX_RANK, 0),
        .warn = !variant && !source->quiet ? log_warning : NULL,
        .warn_context = source->options,
    };
    int present_set = 0;
    FOR_OPTIONS (option, ours) {
        present_set += option->key == OPTION_VARIANT;
        if (option->key == OPTION_OUTPUT) PUSH(job, options.extra_outputs, option->text);
        if (option->key == OPTION_STATE) PUSH(job, options.states, (OnnxState){option->text, option->second});
        if (present_set == 0 || present_set == variant + 1) give_pin(job, source, &options, option);
    }
    FOR_OPTIONS (option, ours)
        if (option->key == OPTION_CUT) PUSH(job, options.extra_outputs, option->text);
    for (int i = 0; i < source->inputs.count; i++) {
        OnnxInput input = source->inputs.items[i];
        sprat_dtype type = declared_type(onnx_summary(source->onnx), input.name);
        if (input.data) input.data = job_copy(job, input.data, shape_bytes(input.shape, type));
        give_input(job, &options, input);
    }
    return options;
}

int source_set_count(const Source *source) {
    int sets = 0;
    FOR_OPTIONS (option, source->options) sets += option->key == OPTION_VARIANT;
    return sets;
}

static void name_axes(FunctionPort *ports, int count, const OnnxPort *declared, int declared_count) {
    for (int i = 0; i < count; i++)
        for (int d = 0; d < declared_count; d++)
            if (!strcmp(ports[i].name, declared[d].name)) ports[i].dim_names = declared[d].dim_names;
}

/* The importer was asked for them as its last inner tensors. */
static void take_cuts(Function *f, const sprat_options *options) {
    FOR_OPTIONS (option, options) {
        if (option->key != OPTION_CUT) continue;
        int at = f->outputs.count - 1;
        while (at >= 0 && strcmp(f->outputs.items[at].name, option->text) != 0) at--;
        REQUIRE(f->graph, at >= 0, "cut '%s' is not a tensor", option->text);
        PUSH(f->graph->job, f->cuts, f->outputs.items[at]);
        memmove(f->outputs.items + at, f->outputs.items + at + 1,
                (size_t)(--f->outputs.count - at) * sizeof(FunctionPort));
    }
    for (int i = 0; i < f->states.count; i++)
        REQUIRE(f->graph, f->states.items[i].output < f->outputs.count, "state: a cut is not an output of the model");
}

static Function *import_within(Job *job, const Source *source, int variant, const Shape *largest, Table *quantised) {
    const OnnxSummary *summary = onnx_summary(source->onnx);
    report_stage(source->options, "importing", variant, (int)max64(source_set_count(source), 1));
    OnnxOptions options = source_options(job, source, variant);
    options.largest = largest;
    Function *f = onnx_import(job, source->onnx, &options);
    take_cuts(f, source->options);
    name_axes(f->inputs.items, f->inputs.count, summary->inputs.items, summary->inputs.count);
    name_axes(f->outputs.items, f->outputs.count, summary->outputs.items, summary->outputs.count);
    for (int i = 0; source->path && i < summary->files.count; i++)
        PUSH(job, f->graph->files, (MappedFile){summary->files.items[i].data, summary->files.items[i].size});
    pack_weights(f, (int)option_number(source->options, OPTION_WEIGHTS, 0), quantised);
    return f;
}

typedef struct {
    Source source;
    int variant;
    Table *quantised;
} Imported;

static const Function *import_narrowed(const Function *function, const Shape *largest) {
    const Imported *imported = function->source;
    return import_within(function->graph->job, &imported->source, imported->variant, largest, imported->quantised);
}

const Function *source_import(Job *job, const Source *source, int variant) {
    Imported again = {*source, variant, NEW(job, Table, 1)};
    Function *f = import_within(job, source, variant, NULL, again.quantised);
    again.source.quiet = true;
    f->narrowed = import_narrowed;
    f->source = job_copy(job, &again, sizeof again);
    return f;
}

Variants source_import_all(Job *job, void *source) {
    Variants variants = {0};
    do PUSH(job, variants, source_import(job, source, variants.count));
    while (variants.count < source_set_count(source));
    return variants;
}
