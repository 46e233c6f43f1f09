/* Calling an ONNX model: it is imported into the graph, on its arguments. */
#include "onnx/import.h"
#include "sprat/training.h"
#include "tensor/dict.h"
#include <string.h>

typedef struct {
    sprat_dict *results;
    const sprat_named *inputs;
    int count;
} OnnxCall;

static const Node *argument_for(const OnnxCall *call, const OnnxPort *port) {
    Graph *g = call->results->graph;
    const sprat_named *given = NULL;
    for (int i = 0; i < call->count; i++) {
        if (strcmp(call->inputs[i].name, port->name) != 0) continue;
        REQUIRE(g, !given, "input '%s' is given twice", port->name);
        given = &call->inputs[i];
    }
    if (!given || !given->value) job_fail(g->job, SPRAT_INVALID, "input '%s' is not given", port->name);
    if (port->unusable || !port->type)
        job_fail(g->job, SPRAT_UNSUPPORTED, "input '%s' is %s", port->name,
                 port->unusable ? port->unusable : "of no stated type");
    const Node *node = node_of(g, given->value);
    DType t = dtype_from(g, port->type);
    if (given->value->is_number) return number_node(g, t, given->value->number);
    REQUIRE(g, node->dtype == t || (dtype_is_float(node->dtype) && dtype_is_float(t)),
            "input '%s' is %s, and is given %s", port->name, dtype_name(t), dtype_name(node->dtype));
    return node_cast(g, node, t);
}

/* An argument that names no input stands in for an initializer. */
static void replace_weights(const OnnxCall *call, const OnnxModel *model, OnnxOptions *options) {
    const OnnxSummary *summary = onnx_summary(model);
    Graph *g = call->results->graph;
    REQUIRE(g, call->inputs || call->count <= 0, "the inputs are NULL");
    for (int i = 0; i < call->count; i++) {
        const char *name = name_from(g, call->inputs[i].name);
        bool known = false;
        for (int p = 0; p < summary->inputs.count; p++) known |= !strcmp(summary->inputs.items[p].name, name);
        if (known) continue;
        OnnxPort weight = {name, onnx_initializer_type(model, name)};
        REQUIRE(g, weight.type, "the model has no input '%s'", name);
        const Node *x = argument_for(call, &weight);
        PUSH(g->job, options->inputs, (OnnxInput){name, x->shape, ONNX_ARGUMENT, .node = x});
    }
}

static void add_result(sprat_dict *results, const FunctionPort *port, bool has_fixed_inputs) {
    Graph *g = results->graph;
    DictEntry entry = {.name = port->name};
    if (port->type == dtype_info[port->node->dtype].public_type) {
        entry.value = value_wrap(g, port->node);
        entry.value->shows_most = has_fixed_inputs && !g->room;
    } else {
        entry.unusable = job_format(g->job, "is %s, which a value cannot be", sprat_dtype_name(port->type));
    }
    dict_add(results, entry);
}

static void call_model(void *context) {
    const OnnxCall *call = context;
    Graph *g = call->results->graph;
    const OnnxModel *model = onnx_open(g->job, call->results->source, FILE_COPIED);
    const OnnxSummary *summary = onnx_summary(model);
    OnnxOptions options = {.graph = g, .room = g->room};
    replace_weights(call, model, &options);

    bool has_fixed_inputs = true;
    for (int i = 0; i < summary->inputs.count; i++) {
        const Node *x = argument_for(call, &summary->inputs.items[i]);
        has_fixed_inputs &= !shape_varies(x->shape);
        PUSH(g->job, options.inputs, (OnnxInput){summary->inputs.items[i].name, x->shape, ONNX_ARGUMENT, .node = x});
    }
    const Function *f = onnx_import(g->job, model, &options);
    for (int i = 0; i < f->outputs.count; i++) add_result(call->results, &f->outputs.items[i], has_fixed_inputs);
    for (int i = 0; i < f->metadata.count; i++) PUSH(g->job, call->results->metadata, f->metadata.items[i]);
}

sprat_dict *sprat_call_onnx(sprat_graph *graph, const char *path, const sprat_named *inputs, int count) {
    ENTER(graph_in(graph));
    OnnxCall call = {dict_create(g, name_from(g, path)), inputs, count};
    sprat_error err;
    if (job_try(g->job, call_model, &call, &err) == SPRAT_OK) return call.results;
    if (!strstr(err.message, path)) error_prefix(&err, err.status, "'%s'", path);
    job_raise(g->job, &err);
}

sprat_dict *sprat_load_onnx_weights(sprat_graph *graph, const char *path) {
    ENTER(graph_in(graph));
    sprat_dict *dict = dict_create(g, name_from(g, path));
    OnnxWeights weights = onnx_weights(g, onnx_open(g->job, dict->source, FILE_COPIED));
    for (int i = 0; i < weights.count; i++)
        dict_add(dict, (DictEntry){.name = weights.items[i].name, .value = value_wrap(g, weights.items[i].node)});
    return dict;
}
