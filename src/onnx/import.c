/* Binds a model's inputs, imports the nodes that its outputs need, and describes the result as a Function. */
#include "base/text.h"
#include "onnx/call.h"
#include "onnx/extents.h"

#include <inttypes.h>

static const OnnxLimits default_limits = {.loop_trips = 10000, .nesting = 32, .rank = MAX_RANK};

static void set_limits(Importer *im) {
    OnnxLimits given = im->options->limits;
    GraphLimits *graph = &im->g->limits;
    if (given.graph.nodes) graph->nodes = given.graph.nodes;
    if (given.graph.tensor_bytes) graph->tensor_bytes = given.graph.tensor_bytes;
    if (given.graph.constant_bytes) graph->constant_bytes = given.graph.constant_bytes;
    im->limits.loop_trips = given.loop_trips ? given.loop_trips : default_limits.loop_trips;
    im->limits.nesting = given.nesting ? min64(given.nesting, DEEPEST_NESTING) : default_limits.nesting;
    im->limits.rank = given.rank ? given.rank : default_limits.rank;
    REQUIRE(im->g, im->limits.rank <= MAX_RANK, "max_rank can be at most %d", MAX_RANK);
}

/* ---- Which nodes are needed, and whether we have their operators ---- */

static bool *find_needed(Importer *im) {
    const OnnxGraph *graph = &im->model->graph;
    Table read = {0};
    for (int i = 0; i < graph->outputs.count; i++) *name_slot(im->job, &read, graph->outputs.items[i].name) = graph;
    for (int i = 0; i < im->options->extra_outputs.count; i++)
        *name_slot(im->job, &read, im->options->extra_outputs.items[i]) = graph;
    bool *needed = NEW(im->job, bool, graph->nodes.count);
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const OnnxNode *node = &graph->nodes.items[n];
        for (int i = 0; i < node->outputs.count; i++)
            needed[n] |= *node->outputs.items[i] && name_get(&read, node->outputs.items[i]);
        for (int i = 0; needed[n] && i < node->reads.count; i++)
            *name_slot(im->job, &read, node->reads.items[i]) = graph;
    }
    return needed;
}

typedef struct {
    Table seen; /* operators and functions */
    Table warned;
    LIST(const OnnxGraph *) bodies;
    Text unknown;
    int unknown_count;
} Survey;

static void survey_node(Importer *im, Survey *survey, const OnnxNode *node) {
    for (int a = 0; a < node->attributes.count; a++)
        if (node->attributes.items[a].graph) PUSH(im->job, survey->bodies, node->attributes.items[a].graph);
    const OnnxFunction *function = onnx_function_of(im->job, im->model, node);
    const Operator *op = function ? NULL : name_get(&im->operators, node->type);
    if (op) warn_of_unknown_attributes(im, op, node, &survey->warned);
    const void **seen = function ? table_slot(im->job, &survey->seen, &function, sizeof function)
                                 : name_slot(im->job, &survey->seen, node->type);
    if (*seen) return;
    *seen = node;
    if (function)
        PUSH(im->job, survey->bodies, &function->body);
    else if (!op)
        text_printf(&survey->unknown, survey->unknown_count++ ? ", %.80s" : "%.80s", node->type);
}

static void require_operators(Importer *im, const bool *needed) {
    for (const OperatorFamily *family = onnx_families; family->title; family++)
        for (const Operator *op = family->operators; op->name; op++) *name_slot(im->job, &im->operators, op->name) = op;
    Survey survey = {.unknown.job = im->job};
    const OnnxGraph *graph = &im->model->graph;
    for (int n = 0; n < graph->nodes.count; n++)
        if (needed[n]) survey_node(im, &survey, &graph->nodes.items[n]);
    for (int b = 0; b < survey.bodies.count; b++)
        for (int n = 0; n < survey.bodies.items[b]->nodes.count; n++)
            survey_node(im, &survey, &survey.bodies.items[b]->nodes.items[n]);
    if (survey.unknown_count)
        job_fail(im->job, SPRAT_UNSUPPORTED, "unsupported operator%s: %s%s", survey.unknown_count > 1 ? "s" : "",
                 text_string(&survey.unknown), advice_on_operators(text_string(&survey.unknown)));
}

/* ---- Inputs ---- */

static void require_usable(Importer *im, const char *role, const OnnxPort *port) {
    if (port->unusable)
        job_fail(im->job, SPRAT_UNSUPPORTED, "%s '%s' is %s, which is not supported", role, port->name, port->unusable);
}

static const char *declared_shape(Job *job, const OnnxPort *port) {
    Text text = {.job = job};
    for (int i = 0; i < port->shape.rank; i++) {
        text_append(&text, i ? ", " : "");
        if (port->shape.dims[i] >= 0)
            text_printf(&text, "%" PRId64, port->shape.dims[i]);
        else
            text_append(&text, port->dim_names[i] ? port->dim_names[i] : "?");
    }
    return job_format(job, "[%s]", text_string(&text));
}

/* Sizes by their names: those that the caller set, and those that the given shapes show. */
typedef struct {
    Table declared, set, shown;
} Dims;

static void check_given_shape(Importer *im, const OnnxPort *port, const Shape *given, Dims *dims) {
    require_shape(im->g, *given);
    if (port->shape.rank < 0) return;
    bool fits = given->rank == port->shape.rank;
    for (int i = 0; fits && i < given->rank; i++) {
        fits = port->shape.dims[i] < 0 || port->shape.dims[i] == given->dims[i];
        if (!port->dim_names[i]) continue;
        const int64_t *set = name_get(&dims->set, port->dim_names[i]);
        REQUIRE(im->g, !set || *set == given->dims[i], "input '%s' is given shape %s, but '%s' is set to %" PRId64,
                port->name, shape_text(*given).text, port->dim_names[i], *set);
        *name_slot(im->job, &dims->shown, port->dim_names[i]) = &given->dims[i];
    }
    REQUIRE(im->g, fits, "input '%s' is given shape %s, but the model declares %s", port->name, shape_text(*given).text,
            declared_shape(im->job, port));
}

static Dims find_dims(Importer *im, const Table *given) {
    Dims dims = {0};
    const OnnxSummary *summary = &im->model->summary;
    for (int i = 0; i < im->options->dims.count; i++)
        *name_slot(im->job, &dims.set, im->options->dims.items[i].name) = &im->options->dims.items[i].size;
    for (int i = 0; i < summary->inputs.count; i++) {
        const OnnxPort *port = &summary->inputs.items[i];
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->dim_names[axis]) *name_slot(im->job, &dims.declared, port->dim_names[axis]) = port;
        const OnnxInput *input = name_get(given, port->name);
        if (input && !port->is_sequence) check_given_shape(im, port, &input->shape, &dims);
    }
    for (int i = 0; i < im->options->dims.count; i++) {
        const OnnxDim *dim = &im->options->dims.items[i];
        REQUIRE(im->g, name_get(&dims.declared, dim->name), "no input has a dimension named '%s'", dim->name);
        REQUIRE(im->g, dim->size >= 0, "dimension '%s' cannot be %" PRId64, dim->name, dim->size);
    }
    return dims;
}

static Shape pinned_shape(Importer *im, const OnnxPort *port, const Dims *dims) {
    Shape shape = port->shape;
    if (shape.rank < 0)
        job_fail(im->job, SPRAT_UNPINNED, "input '%s' has no declared shape; give it with --shape %s=...", port->name,
                 port->name);
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] >= 0) continue;
        const char *name = port->dim_names[i];
        if (!name)
            job_fail(im->job, SPRAT_UNPINNED, "axis %d of input '%s' %s is not pinned; give it with --shape %s=...", i,
                     port->name, declared_shape(im->job, port), port->name);
        const int64_t *size = name_get(&dims->set, name) ? name_get(&dims->set, name) : name_get(&dims->shown, name);
        if (!size)
            job_fail(im->job, SPRAT_UNPINNED,
                     "dimension '%s' of input '%s' %s is not pinned; give it with --dim %s=N or --shape %s=...", name,
                     port->name, declared_shape(im->job, port), name, port->name);
        shape.dims[i] = *size;
    }
    return shape;
}

static bool is_state(const Importer *im, const char *input) {
    for (int i = 0; i < im->options->states.count; i++)
        if (same_name(im->options->states.items[i].input, input)) return true;
    return false;
}

static const Value *constant_input(Importer *im, const OnnxInput *given, sprat_dtype type) {
    REQUIRE(im->g, given->data || shape_count(given->shape) == 0, "constant '%s' has no data", given->name);
    return value_typed(im, node_const(im->g, dtype_holding(type), given->shape, given->data), type);
}

static void bind_tensor(Importer *im, Scope *scope, const OnnxPort *port, const OnnxInput *given, const Dims *dims) {
    REQUIRE(im->g, port->type, "input '%s' has no type", port->name);
    if (given && given->use == ONNX_CONSTANT) {
        scope_bind(im, scope, port->name, constant_input(im, given, port->type));
        return;
    }
    Shape shape = given ? given->shape : pinned_shape(im, port, dims);
    const Node *node = node_input(im->g, im->function->inputs.count, dtype_holding(port->type), shape);
    PUSH(im->job, im->function->inputs, (FunctionPort){.name = port->name, .type = port->type, .node = node});
    PUSH(im->job, im->offered, given && given->use == ONNX_OFFERED && !is_state(im, port->name) ? given->data : NULL);
    if (node->count == 0) node = node_const(im->g, node->dtype, shape, NULL);
    scope_bind(im, scope, port->name, value_typed(im, node, port->type));
}

static const char *item_name(Job *job, const char *sequence, int index) {
    return job_format(job, "%s.%d", sequence, index);
}

static void claim_name(Importer *im, Table *claimed, const char *name) {
    const void **slot = name_slot(im->job, claimed, name);
    REQUIRE(im->g, !*slot, "input '%s' is declared twice", name);
    *slot = name;
}

/* This comes before any given data is read, since its name is all that tells its type. */
static void require_distinct_inputs(Importer *im, const Table *given) {
    Table claimed = {0};
    for (int i = 0; i < im->model->summary.inputs.count; i++) {
        const OnnxPort *port = &im->model->summary.inputs.items[i];
        claim_name(im, &claimed, port->name);
        for (int n = 0; port->is_sequence && name_get(given, item_name(im->job, port->name, n)); n++)
            claim_name(im, &claimed, item_name(im->job, port->name, n));
    }
}

static void bind_input(Importer *im, Scope *scope, const OnnxPort *port, const Table *given, const Dims *dims) {
    require_usable(im, "input", port);
    if (!port->is_sequence) {
        if (port->is_optional && !name_get(given, port->name))
            scope_bind(im, scope, port->name, &value_nothing);
        else
            bind_tensor(im, scope, port, name_get(given, port->name), dims);
        return;
    }
    Values items = {0};
    for (OnnxPort item = *port; name_get(given, item.name = item_name(im->job, port->name, items.count));) {
        bind_tensor(im, scope, &item, name_get(given, item.name), dims);
        PUSH(im->job, items, scope_lookup(im, scope, item.name));
    }
    scope_bind(im, scope, port->name, port->is_optional && !items.count ? &value_nothing : value_sequence(im, items));
}

static bool is_listed(const OnnxGraph *graph, const char *input) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (same_name(graph->inputs.items[i].name, input)) return true;
    return false;
}

static void bind_inputs(Importer *im, Scope *scope) {
    const OnnxSummary *summary = &im->model->summary;
    Table given = {0};
    for (int i = 0; i < im->options->inputs.count; i++)
        *name_slot(im->job, &given, im->options->inputs.items[i].name) = &im->options->inputs.items[i];
    require_distinct_inputs(im, &given);
    Dims dims = find_dims(im, &given);
    for (int i = 0; i < summary->inputs.count; i++) bind_input(im, scope, &summary->inputs.items[i], &given, &dims);
    for (int i = 0; i < im->options->inputs.count; i++) {
        const OnnxInput *input = &im->options->inputs.items[i];
        if (name_get(&scope->values, input->name)) continue;
        const OnnxTensor *replaced = name_get(&scope->graph->initializers, input->name);
        bool has_default = replaced && input->use == ONNX_OFFERED && is_listed(scope->graph, input->name);
        REQUIRE(im->g, has_default || (replaced && input->use == ONNX_CONSTANT), "the model has no input '%s'",
                input->name);
        bind_tensor(im, scope, &(OnnxPort){input->name, value_of_tensor(im, replaced)->type}, input, &dims);
    }
}

/* ---- Outputs and states ---- */

static void add_output(Importer *im, const char *name, const Value *value) {
    for (int i = 0; value->kind == VALUE_SEQUENCE && i < value->length; i++)
        add_output(im, item_name(im->job, name, i), value->list->items[i]);
    if (value->kind != VALUE_TENSOR) return;
    FunctionPort port = {.name = name, .type = value->type, .node = value->node};
    if (value->extents) {
        port.node = pack_true_elements(im->g, value);
        port.true_shape = true_shape(im->g, value);
    }
    PUSH(im->job, im->function->outputs, port);
}

static void add_traced_outputs(Importer *im, Scope *scope, const OnnxNode *node) {
    for (int i = 0; i < node->outputs.count; i++) {
        const char *name = node->outputs.items[i];
        const Value *value = name_get(&scope->values, name);
        if (value && value->kind == VALUE_TENSOR && !value->node->constant)
            add_output(im, job_format(im->job, "node '%s' (%s) output '%s'", node->name, node->type, name), value);
    }
}

static int find_port(Importer *im, const char *role, const FunctionPort *ports, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (same_name(ports[i].name, name)) return i;
    job_fail(im->job, SPRAT_INVALID, "state: the model has no %s '%s'", role, name);
}

static void add_state(Importer *im, const OnnxState *given) {
    Function *f = im->function;
    FunctionState state = {.output = find_port(im, "output", f->outputs.items, f->outputs.count, given->output),
                           .input = find_port(im, "input", f->inputs.items, f->inputs.count, given->input)};
    const FunctionPort *from = &f->outputs.items[state.output], *to = &f->inputs.items[state.input];
    REQUIRE(im->g, !from->true_shape, "state: output '%s' is sized at run time", from->name);
    REQUIRE(im->g, from->type == to->type && shape_equal(from->node->shape, to->node->shape),
            "state: output '%s' is %s %s, but input '%s' is %s %s", from->name, sprat_dtype_name(from->type),
            shape_text(from->node->shape).text, to->name, sprat_dtype_name(to->type), shape_text(to->node->shape).text);
    for (int i = 0; i < f->states.count; i++)
        REQUIRE(im->g, f->states.items[i].input != state.input, "state: input '%s' is named twice", to->name);
    PUSH(im->job, f->states, state);
}

Function *onnx_import(Job *job, const OnnxModel *model, const OnnxOptions *options) {
    static const OnnxOptions no_options;
    if (!options) options = &no_options;
    const OnnxGraph *graph = &model->graph;
    Function *function = NEW(job, Function, 1);
    *function = (Function){.graph = graph_create(job), .model_node_count = graph->nodes.count};
    Importer *im =
        &(Importer){.job = job, .g = function->graph, .model = model, .options = options, .function = function};
    set_limits(im);
    const bool *needed = find_needed(im);
    require_operators(im, needed);
    REQUIRE(im->g, graph->outputs.count + options->extra_outputs.count > 0, "the model has no outputs");
    for (int i = 0; i < graph->outputs.count; i++) require_usable(im, "output", &graph->outputs.items[i]);

    Scope scope = {.graph = graph, .opset = model->summary.opset};
    bind_inputs(im, &scope);
    for (int n = 0; n < graph->nodes.count; n++)
        if (needed[n]) import_node(im, &scope, &graph->nodes.items[n]);

    for (int i = 0; i < graph->outputs.count; i++)
        add_output(im, graph->outputs.items[i].name, scope_lookup(im, &scope, graph->outputs.items[i].name));
    for (int i = 0; i < options->extra_outputs.count; i++) {
        const char *name = job_format(job, "%s", options->extra_outputs.items[i]);
        add_output(im, name, scope_lookup(im, &scope, name));
    }
    for (int n = 0; options->trace && n < graph->nodes.count; n++)
        add_traced_outputs(im, &scope, &graph->nodes.items[n]);
    for (int i = 0; i < options->states.count; i++) add_state(im, &options->states.items[i]);
    for (int i = 0; i < model->summary.metadata.count; i++)
        PUSH(job, function->metadata, model->summary.metadata.items[i]);
    return function;
}
