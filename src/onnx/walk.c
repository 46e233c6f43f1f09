/* Walks a graph's nodes, giving each to its operator's handler or its function's body. */
#include "graph/control.h"
#include "onnx/branch.h"
#include "ops/narrow.h"

#include <inttypes.h>

const Value value_nothing = {.kind = VALUE_NOTHING};

const Value *value_sequence(Importer *im, Values items) {
    Value value = {.kind = VALUE_SEQUENCE, .list = job_copy(im->job, &items, sizeof items), .length = items.count};
    return job_copy(im->job, &value, sizeof value);
}

const Value *value_typed(Importer *im, const Node *node, sprat_dtype type) {
    if (node->shape.rank > im->limits.rank)
        job_fail(im->job, SPRAT_LIMIT, "a tensor of shape %s is past the limit of %" PRId64 " axes (max_rank)",
                 shape_text(node->shape).text, im->limits.rank);
    Value value = {.kind = VALUE_TENSOR, .type = type, .node = fold_if_small(im->g, node_settle(im->g, node))};
    return job_copy(im->job, &value, sizeof value);
}

const Value *value_of(Importer *im, const Node *node) {
    return value_typed(im, node, dtype_info[node->dtype].public_type);
}

const Value *value_of_guessed_rank(Importer *im, const Node *node, const Node *elements, sprat_dtype type) {
    Value *value = job_copy(im->job, value_typed(im, node, type), sizeof *value);
    value->elements = elements == node ? NULL : elements;
    return value;
}

const Value *value_of_tensor(Importer *im, const OnnxTensor *tensor) {
    const void **slot = table_slot(im->job, &im->tensors, &tensor, sizeof tensor);
    if (!*slot) {
        sprat_dtype type;
        const Node *node = onnx_tensor_node(im->g, tensor, &type);
        *slot = value_typed(im, node, type);
    }
    return *slot;
}

const Value *scope_lookup(Importer *im, Scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        const Value *value = name_get(&scope->values, name);
        if (value) return value->kind == VALUE_OMITTED ? NULL : value;
        const OnnxTensor *tensor = name_get(&scope->graph->initializers, name);
        if (tensor) return value_of_tensor(im, tensor);
    }
    job_fail(im->job, SPRAT_INVALID, "the model has no tensor '%s'", name);
}

void scope_bind(Importer *im, Scope *scope, const char *name, const Value *value) {
    static const Value omitted = {.kind = VALUE_OMITTED};
    *name_slot(im->job, &scope->values, name) = value ? value : &omitted;
}

void keep_checks_behind_shapes(Importer *im, Scope *scope, int first) {
    if (im->measured.count == first) return;
    NodeList outputs = {0};
    const char *bearer = NULL;
    for (int i = scope->graph->outputs.count - 1; i >= 0; i--) {
        const Value *value = scope_lookup(im, scope, scope->graph->outputs.items[i].name);
        if (!value || value->kind != VALUE_TENSOR) continue;
        PUSH(im->job, outputs, value->node);
        bearer = scope->graph->outputs.items[i].name;
    }
    if (!bearer) return;
    Table run = {0};
    NodeList needed = graph_reach_outside(im->job, im->g, outputs.items, outputs.count, &run);
    for (int i = 0; i < needed.count; i++) *table_slot(im->job, &run, &needed.items[i]->id, sizeof(int)) = im;
    NodeList rest = graph_reach_outside(im->job, im->g, im->measured.items + first, im->measured.count - first, &run);
    im->measured.count = first;

    const Value *value = scope_lookup(im, scope, bearer);
    const Node *x = value->node;
    for (int i = 0; i < rest.count; i++)
        if (rest.items[i]->op == OP_CHECK) x = node_check_like(im->g, x, rest.items[i]);
    if (x != value->node) scope_bind(im, scope, bearer, value_typed(im, x, value->type));
}

Values import_graph(Importer *im, Scope scope, Values inputs) {
    const OnnxGraph *graph = scope.graph;
    if (++im->depth > im->limits.nesting)
        job_fail(im->job, SPRAT_LIMIT,
                 "subgraphs and functions are nested past the limit of %" PRId64 " (max_nesting, at most %d)",
                 im->limits.nesting, DEEPEST_NESTING);
    REQUIRE(im->g, inputs.count <= graph->inputs.count, "its body takes %d inputs, but is given %d",
            graph->inputs.count, inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const char *name = graph->inputs.items[i].name;
        if (i < inputs.count || !name_get(&graph->initializers, name))
            scope_bind(im, &scope, name, i < inputs.count ? inputs.items[i] : NULL);
    }
    int measured = im->measured.count;
    for (int i = 0; i < graph->nodes.count; i++) import_node(im, &scope, &graph->nodes.items[i]);
    if (scope.outer) keep_checks_behind_shapes(im, &scope, measured);
    Values outputs = {0};
    for (int i = 0; i < graph->outputs.count; i++) {
        const Value *value = scope_lookup(im, &scope, graph->outputs.items[i].name);
        REQUIRE(im->g, value, "its body's output '%s' has no value", graph->outputs.items[i].name);
        PUSH(im->job, outputs, value);
    }
    im->depth--;
    return outputs;
}

static OnnxAttributes resolve_attributes(const Call *c) {
    OnnxAttributes own = c->node->attributes, resolved = {0};
    const OnnxAttributes *arguments = c->scope->arguments;
    if (!arguments) return (OnnxAttributes){own.items, own.count, own.count};
    for (int i = 0; i < own.count; i++) {
        const OnnxAttribute *source = own.items[i].reference ? NULL : &own.items[i];
        for (int a = 0; !source && a < arguments->count; a++)
            if (same_name(arguments->items[a].name, own.items[i].reference)) source = &arguments->items[a];
        if (!source) continue;
        PUSH(c->g->job, resolved, *source);
        resolved.items[resolved.count - 1].name = own.items[i].name;
    }
    return resolved;
}

static void call_function(Call *c, const OnnxFunction *function) {
    OnnxAttributes arguments = {c->attributes.items, c->attributes.count, c->attributes.count};
    for (int i = 0; i < function->defaults.count; i++) PUSH(c->g->job, arguments, function->defaults.items[i]);
    Scope scope = {.graph = &function->body, .opset = function->opset ? function->opset : c->opset};
    scope.arguments = &arguments;
    Values outputs = import_graph(c->im, scope, c->inputs);
    for (int i = 0; i < outputs.count; i++) set_output_value(c, i, outputs.items[i]);
}

static void check_opset(const Call *c) {
    if (*c->node->domain) return;
    if (c->opset > NEWEST_OPSET)
        REFUSE(c, "the model has opset %d; the newest supported is %d", c->opset, NEWEST_OPSET);
    int oldest = c->op->oldest_opset ? c->op->oldest_opset : 1;
    if (c->opset < oldest)
        REFUSE(c, "the model has opset %d; this operator is supported from opset %d", c->opset, oldest);
}

static void check_inputs(const Call *c) {
    for (int i = 0; i < c->inputs.count; i++) {
        if (!has_input(c, i)) continue;
        require_input(c, i);
        sprat_dtype type = input_value(c, i)->type;
        if (type_is_narrow(type) && !(c->op->flags & (MOVES | ANY_TYPE)))
            REFUSE(c, "input %d is %s, which this operator does not take", i, sprat_dtype_name(type));
    }
}

static void call_in_float16(Call *c) {
    for (int i = 0; i < c->inputs.count; i++)
        if (has_input(c, i) && input_node(c, i)->dtype == DT_F32)
            c->inputs.items[i] = value_of(c->im, node_cast(c->g, input_node(c, i), DT_F16));
    set_output(c, 0, node_cast(c->g, c->op->handler(c), DT_F32));
}

static void call_operator(Call *c) {
    check_opset(c);
    if (c->op->flags & ANY_VALUE) {
        call_handler(c);
        return;
    }
    check_inputs(c);
    if (c->op->flags & CONTRACTS && c->im->options->narrow_to_float16 && input_node(c, 0)->dtype == DT_F32)
        call_in_float16(c);
    else
        call_handler(c);
}

static void make_call(void *context) {
    Call *c = context;
    Importer *im = c->im;
    const OnnxNode *node = c->node;
    count_visit(im);
    for (int i = 0; i < node->inputs.count; i++)
        PUSH(im->job, c->inputs, *node->inputs.items[i] ? scope_lookup(im, c->scope, node->inputs.items[i]) : NULL);
    c->attributes = resolve_attributes(c);
    c->outputs = NEW(im->job, const Value *, node->outputs.count);

    const OnnxFunction *function = onnx_function_of(im->job, im->model, node);
    c->op = name_get(&im->operators, node->type);
    if (function)
        call_function(c, function);
    else if (!c->op)
        REFUSE(c, "this operator is not supported");
    else if (!call_for_either(c, call_operator))
        call_operator(c);

    for (int i = 0; i < node->outputs.count; i++) {
        if (!wants_output(c, i)) continue;
        if (!c->outputs[i]) REFUSE(c, "output %d is not supported", i);
        scope_bind(im, c->scope, node->outputs.items[i], c->outputs[i]);
    }
}

void count_visit(Importer *im) {
    int64_t limit = im->g->limits.nodes / 4; /* a node is about four primitives */
    if (++im->visits > limit)
        job_fail(im->job, SPRAT_LIMIT,
                 "with its loops and functions expanded, the model is past the limit of %" PRId64
                 " nodes (a quarter of max_nodes)",
                 limit);
}

sprat_status import_try(Importer *im, void (*body)(void *), void *context, sprat_error *err) {
    int depth = im->depth, loop_depth = im->g->loop_depth, measured = im->measured.count;
    const Node *trips = im->trips;
    sprat_status status = job_try(im->job, body, context, err);
    if (status) im->measured.count = measured;
    im->depth = depth, im->g->loop_depth = loop_depth, im->trips = trips;
    return status;
}

void import_node(Importer *im, Scope *scope, const OnnxNode *node) {
    Call call = {.im = im, .g = im->g, .scope = scope, .node = node, .opset = scope->opset};
    const char *outer_origin = im->g->origin;
    im->g->origin = node->name;
    sprat_error err;
    sprat_status status = import_try(im, make_call, &call, &err);
    im->g->origin = outer_origin;
    if (status == SPRAT_OK) return;
    /* From deep nesting, a prefix for each level would push the cause out of the message. */
    if (im->depth == 0 || strlen(err.message) < sizeof err.message / 3)
        error_prefix(&err, status, "node '%.120s' (%.60s)", node->name, node->type);
    job_raise(im->job, &err);
}
