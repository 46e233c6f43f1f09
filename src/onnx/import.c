/* Binds a model's inputs, imports the nodes that its outputs need, and describes the result as a Function. */
#include "base/text.h"
#include "graph/size.h"
#include "onnx/call.h"

#include <inttypes.h>

static const OnnxLimits default_limits = {.loop_trips = 1000000, .nesting = 32, .rank = MAX_RANK};

static void set_limits(Importer *im) {
    OnnxLimits given = im->options->limits;
    GraphLimits *graph = &im->g->limits;
    if (given.graph.nodes) graph->nodes = given.graph.nodes;
    if (given.graph.tensor_bytes) graph->tensor_bytes = given.graph.tensor_bytes;
    if (given.graph.constant_bytes) graph->constant_bytes = given.graph.constant_bytes;
    im->g->room = im->options->room;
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

/* What is known of the sizes that the model leaves open. */
typedef struct {
    Table declared;
    Table set, shown; /* ranges by name: those that the caller set, and those that the given shapes show */
    Table symbols;    /* the size that each name or number stands for, from its first use on */
} Dims;

static Bounds given_range(const OnnxInput *given, int axis) {
    return (Bounds){given->symbols[axis] ? given->least[axis] : given->shape.dims[axis], given->shape.dims[axis]};
}

static const char *range_text(Job *job, Bounds range) {
    return job_format(job, range.low == range.high ? "%" PRId64 : "%" PRId64 "..%" PRId64, range.low, range.high);
}

static void check_given_shape(Importer *im, const OnnxPort *port, const OnnxInput *given, Dims *dims) {
    Shape shape = given->shape;
    require_shape(im->g, shape);
    if (port->shape.rank < 0) return;
    bool fits = shape.rank == port->shape.rank;
    for (int i = 0; fits && i < shape.rank; i++) {
        if (size_varies(shape.dims[i])) continue;
        Bounds range = given_range(given, i);
        fits = port->shape.dims[i] < 0 || (port->shape.dims[i] == range.low && range.low == range.high);
        if (!port->dim_names[i]) continue;
        const Bounds *set = name_get(&dims->set, port->dim_names[i]);
        REQUIRE(im->g, !set || (set->low <= range.low && range.high <= set->high),
                "input '%s' is given shape %s, but '%s' is set to %s", port->name, shape_text(shape).text,
                port->dim_names[i], range_text(im->job, *set));
        *name_slot(im->job, &dims->shown, port->dim_names[i]) = job_copy(im->job, &range, sizeof range);
    }
    REQUIRE(im->g, fits, "input '%s' is given shape %s, but the model declares %s", port->name, shape_text(shape).text,
            declared_shape(im->job, port));
}

static Dims find_dims(Importer *im, const Table *given) {
    Dims dims = {0};
    const OnnxSummary *summary = &im->model->summary;
    for (int i = 0; i < im->options->dims.count; i++) {
        const OnnxDim *dim = &im->options->dims.items[i];
        *name_slot(im->job, &dims.set, dim->name) = job_copy(im->job, &(Bounds){dim->least, dim->size}, sizeof(Bounds));
    }
    for (int i = 0; i < summary->inputs.count; i++) {
        const OnnxPort *port = &summary->inputs.items[i];
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->dim_names[axis]) *name_slot(im->job, &dims.declared, port->dim_names[axis]) = port;
        const OnnxInput *input = name_get(given, port->name);
        if (input && !port->is_sequence) check_given_shape(im, port, input, &dims);
    }
    for (int i = 0; i < im->options->dims.count; i++) {
        const OnnxDim *dim = &im->options->dims.items[i];
        REQUIRE(im->g, name_get(&dims.declared, dim->name), "no input has a dimension named '%s'", dim->name);
        REQUIRE(im->g, dim->least >= 0 && dim->least <= dim->size && dim->size <= INT32_MAX,
                "dimension '%s' cannot be %s", dim->name, range_text(im->job, (Bounds){dim->least, dim->size}));
    }
    return dims;
}

static Bounds declared_range(Importer *im, const OnnxPort *port, int axis, const Dims *dims) {
    if (port->shape.dims[axis] >= 0) return (Bounds){port->shape.dims[axis], port->shape.dims[axis]};
    const char *name = port->dim_names[axis];
    if (!name)
        job_fail(im->job, SPRAT_UNPINNED, "axis %d of input '%s' %s is not pinned; give it with --shape %s=...", axis,
                 port->name, declared_shape(im->job, port), port->name);
    const Bounds *range = name_get(&dims->set, name) ? name_get(&dims->set, name) : name_get(&dims->shown, name);
    if (!range)
        job_fail(im->job, SPRAT_UNPINNED,
                 "dimension '%s' of input '%s' %s is not pinned; give it with --dim %s=N, --dim %s=LEAST..MOST or "
                 "--shape %s=...",
                 name, port->name, declared_shape(im->job, port), name, name, port->name);
    return *range;
}

/* Of the function's next input. Axes of one symbol and one range have one size. */
static Shape input_shape(Importer *im, const OnnxPort *port, const OnnxInput *given, Dims *dims) {
    Shape shape = given ? given->shape : port->shape;
    if (shape.rank < 0)
        job_fail(im->job, SPRAT_UNPINNED, "input '%s' has no declared shape; give it with --shape %s=...", port->name,
                 port->name);
    for (int i = 0; i < shape.rank; i++) {
        Bounds range = given ? given_range(given, i) : declared_range(im, port, i, dims);
        REQUIRE(im->g, range.low >= 0 && range.low <= range.high, "axis %d of input '%s' cannot be %s", i, port->name,
                range_text(im->job, range));
        shape.dims[i] = range.high;
        if (range.low == range.high) continue;
        int symbol = given ? given->symbols[i] : ONNX_BY_NAME, input = im->function->inputs.count;
        const char *name = symbol == ONNX_BY_NAME && shape.rank == port->shape.rank ? port->dim_names[i] : NULL;
        const char *key = job_format(im->job, "%s %d %s", range_text(im->job, range), symbol, name ? name : "");
        const void **slot = name_slot(im->job, &dims->symbols, key);
        if (im->options->largest) range.high = im->options->largest[input].dims[i];
        if (!*slot || (symbol == ONNX_BY_NAME && !name))
            *slot = job_copy(im->job, &(Size){size_given(im->g, input, i, range)}, sizeof(Size));
        shape.dims[i] = *(const Size *)*slot;
    }
    return shape;
}

static bool is_state(const Importer *im, const char *input) {
    for (int i = 0; i < im->options->states.count; i++)
        if (same_name(im->options->states.items[i].input, input)) return true;
    return false;
}

bool node_is_state(const Importer *im, const Node *x) {
    while (x->op == OP_UPDATE || x->op == OP_CHECK) x = x->sources[0];
    return x->op == OP_INPUT && !im->options->graph && is_state(im, im->function->inputs.items[x->as.input].name);
}

static const Value *constant_input(Importer *im, const OnnxInput *given, sprat_dtype type) {
    REQUIRE(im->g, given->data || shape_count(given->shape) == 0, "constant '%s' has no data", given->name);
    return value_typed(im, node_const(im->g, dtype_holding(type), given->shape, given->data), type);
}

/* A size that varies must turn out as the model declares it. */
static const Value *argument_input(Importer *im, const OnnxPort *port, const Node *x) {
    Shape shape = x->shape;
    for (int i = 0; i < port->shape.rank; i++)
        if (port->shape.dims[i] >= 0) shape.dims[i] = port->shape.dims[i];
    return value_typed(im, node_assume(im->g, x, shape), port->type);
}

static void bind_tensor(Importer *im, Scope *scope, const OnnxPort *port, const OnnxInput *given, Dims *dims) {
    REQUIRE(im->g, port->type, "input '%s' has no type", port->name);
    if (given && (given->use == ONNX_CONSTANT || given->use == ONNX_ARGUMENT)) {
        scope_bind(im, scope, port->name,
                   given->node ? argument_input(im, port, given->node) : constant_input(im, given, port->type));
        return;
    }
    Shape shape = input_shape(im, port, given, dims);
    const Node *node = node_input(im->g, im->function->inputs.count, dtype_holding(port->type), shape);
    PUSH(im->job, im->function->inputs, (FunctionPort){.name = port->name, .type = port->type, .node = node});
    bool is_offered = given && given->use == ONNX_OFFERED && !is_state(im, port->name) && !shape_varies(shape);
    PUSH(im->job, im->offered, is_offered ? given->data : NULL);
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

static void bind_input(Importer *im, Scope *scope, const OnnxPort *port, const Table *given, Dims *dims) {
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
        REQUIRE(im->g, has_default || (replaced && input->use >= ONNX_CONSTANT), "the model has no input '%s'",
                input->name);
        const Value *stored = value_of_tensor(im, replaced);
        REQUIRE(im->g, !input->node || shape_equal(input->shape, stored->node->shape),
                "weight '%s' has shape %s, and is given %s", input->name, shape_text(stored->node->shape).text,
                shape_text(input->shape).text);
        bind_tensor(im, scope, &(OnnxPort){input->name, stored->type}, input, &dims);
    }
}

/* ---- Outputs and states ---- */

static void add_output(Importer *im, const char *name, const Value *value) {
    for (int i = 0; value->kind == VALUE_SEQUENCE && i < value->length; i++)
        add_output(im, item_name(im->job, name, i), value->list->items[i]);
    if (value->kind == VALUE_EITHER)
        job_fail(im->job, SPRAT_UNSUPPORTED, "the kind, type or rank of output '%s' depends on a condition that varies",
                 name);
    if (value->kind != VALUE_TENSOR) return;
    PUSH(im->job, im->function->outputs, (FunctionPort){.name = name, .type = value->type, .node = value->node});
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

/* A state may change its size only on the axes that the model leaves open. */
static bool can_follow(Importer *im, const FunctionPort *input, Shape next) {
    const OnnxPort *declared = NULL;
    for (int i = 0; i < im->model->summary.inputs.count; i++)
        if (same_name(im->model->summary.inputs.items[i].name, input->name))
            declared = &im->model->summary.inputs.items[i];
    Shape shape = input->node->shape;
    for (int i = 0; declared && next.rank == shape.rank && i < declared->shape.rank; i++)
        if (declared->shape.dims[i] < 0) shape.dims[i] = next.dims[i];
    return shapes_may_match(im->g, shape, next);
}

static void add_state(Importer *im, const OnnxState *given) {
    Function *f = im->function;
    FunctionState state = {.output = find_port(im, "output", f->outputs.items, f->outputs.count, given->output),
                           .input = find_port(im, "input", f->inputs.items, f->inputs.count, given->input)};
    const FunctionPort *from = &f->outputs.items[state.output], *to = &f->inputs.items[state.input];
    REQUIRE(im->g, from->type == to->type && can_follow(im, to, from->node->shape),
            "state: output '%s' is %s %s, but input '%s' is %s %s", from->name, sprat_dtype_name(from->type),
            shape_text(from->node->shape).text, to->name, sprat_dtype_name(to->type), shape_text(to->node->shape).text);
    for (int i = 0; i < f->states.count; i++)
        REQUIRE(im->g, f->states.items[i].input != state.input, "state: input '%s' is named twice", to->name);
    Shape next = from->node->shape;
    for (int i = 0; i < next.rank; i++)
        if (size_varies(next.dims[i]) && !size_varies(to->node->shape.dims[i]) &&
            size_equal(im->g, next.dims[i], to->node->shape.dims[i]))
            next.dims[i] = to->node->shape.dims[i];
    f->outputs.items[state.output].node = node_assume(im->g, from->node, next);
    PUSH(im->job, f->states, state);
}

Function *onnx_import(Job *job, const OnnxModel *model, const OnnxOptions *options) {
    static const OnnxOptions no_options;
    if (!options) options = &no_options;
    const OnnxGraph *graph = &model->graph;
    Function *function = NEW(job, Function, 1);
    *function = (Function){.graph = options->graph ? options->graph : graph_create(job),
                           .model_node_count = graph->nodes.count};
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
    keep_checks_behind_shapes(im, &scope, 0);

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
