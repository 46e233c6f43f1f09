/* A graph's life, its ports and states, and its way into the compiler. */
#include "compile/export.h"
#include "compile/weights.h"
#include "graph/evaluate.h"
#include "graph/intern.h"
#include "graph/mark.h"
#include "sprat/training.h"
#include "tensor/transplant.h"
#include "tensor/value.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void start_graph(void *graph) {
    Graph *g = graph;
    *g = *graph_create(g->job);
}

sprat_graph *sprat_graph_create(void) {
    sprat_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return NULL;
    graph->references = 1;
    Job *job = graph->graph.job = job_create();
    if (job && job_try(job, start_graph, graph, NULL) == SPRAT_OK) return graph;
    job_destroy(job);
    free(graph);
    return NULL;
}

void sprat_graph_free(sprat_graph *graph) {
    if (!graph || --graph->references) return;
    job_destroy(graph->graph.job);
    free(graph);
}

sprat_status sprat_graph_check(const sprat_graph *graph, sprat_error *err) {
    if (!graph) return error_set(err, SPRAT_NO_MEMORY, "there is no graph: out of memory");
    if (err && graph->error.status != SPRAT_OK) *err = graph->error;
    return graph->error.status;
}

static void *set_metadata(sprat_graph *graph, const char *key, const char *value) {
    ENTER_AS("set_metadata", graph_in(graph));
    FunctionMetadata entry = {name_from(g, key), name_from(g, value)};
    Function *f = &graph->function;
    int at = 0;
    while (at < f->metadata.count && strcmp(f->metadata.items[at].key, key) != 0) at++;
    if (at == f->metadata.count) PUSH(g->job, f->metadata, entry);
    f->metadata.items[at] = entry;
    return graph;
}

void sprat_graph_set_metadata(sprat_graph *graph, const char *key, const char *value) {
    set_metadata(graph, key, value);
}

/* ---- Ports and states ---- */

static const char *claim_name(Graph *g, Table *names, const char *name) {
    name = name_from(g, name);
    const void **slot = table_slot(g->job, names, name, strlen(name));
    REQUIRE(g, *name, "a name is empty");
    REQUIRE(g, !*slot, "the name '%s' is taken", name);
    return *slot = name;
}

static FunctionPort port_for(const char *name, const Node *node) {
    return (FunctionPort){.name = name, .type = dtype_info[node->dtype].public_type, .node = node};
}

static sprat_value *add_input(Graph *g, const char *name, DType t, Shape shape) {
    Function *f = &owner_of(g)->function;
    const Node *node = node_input(g, f->inputs.count, t, shape);
    PUSH(g->job, f->inputs, port_for(claim_name(g, &owner_of(g)->input_names, name), node));
    return value_wrap(g, node->count ? node : node_const(g, t, shape, NULL));
}

sprat_value *sprat_input(sprat_graph *graph, const char *name, sprat_dtype dtype, sprat_ints shape) {
    ENTER(graph_in(graph));
    return add_input(g, name, dtype_from(g, dtype), shape_of_ints(g, shape));
}

/* Of the input that is about to be added. */
static Size axis_size(Graph *g, sprat_range range, int axis) {
    Bounds bounds = {number_from(g, range.least), number_from(g, range.most)};
    REQUIRE(g, bounds.low >= 0 && bounds.low <= bounds.high && !bounds_need_room(bounds),
            "axis %d cannot range from %" PRId64 " to %" PRId64, axis, range.least, range.most);
    Size size = size_given(g, owner_of(g)->function.inputs.count, axis, bounds);
    if (!range.name) return size;
    const void **slot = table_slot(g->job, &owner_of(g)->axis_names, range.name, strlen(range.name));
    if (!*slot) *slot = job_copy(g->job, &size, sizeof size);
    size = *(const Size *)*slot;
    REQUIRE(g, size_bounds(g, size).low == bounds.low && size_bounds(g, size).high == bounds.high,
            "the axis '%s' is given two ranges", range.name);
    return size;
}

static Shape ranged_shape(Graph *g, const sprat_range *axes, int rank) {
    Shape shape = shape_of_ints(g, (sprat_ints){.count = rank});
    REQUIRE(g, axes || !rank, "the ranges are NULL");
    for (int i = 0; i < rank; i++) shape.dims[i] = axis_size(g, axes[i], i);
    return shape;
}

sprat_value *sprat_input_ranged(sprat_graph *graph, const char *name, sprat_dtype dtype, const sprat_range *axes,
                                int rank) {
    ENTER(graph_in(graph));
    return add_input(g, name, dtype_from(g, dtype), ranged_shape(g, axes, rank));
}

static void *add_output(sprat_graph *graph, const char *name, sprat_value *x) {
    ENTER_AS("output", graph_in(graph));
    name = claim_name(g, &graph->output_names, name);
    if (!x || x->graph != g) job_fail(g->job, SPRAT_INVALID, "'%s' is NULL, or belongs to another graph", name);
    REQUIRE(g, !x->loop, "'%s' belongs to the body of a loop", name);
    FunctionPort port = port_for(name, x->node);
    PUSH(g->job, graph->function.outputs, port);
    return graph;
}

void sprat_output(sprat_graph *graph, const char *name, sprat_value *x) { add_output(graph, name, x); }

static const char *next_name(Job *job, const char *state) { return job_format(job, "%s.next", state); }

static sprat_value *add_state(Graph *g, const char *name, const Node *first, Shape shape) {
    sprat_graph *graph = owner_of(g);
    sprat_value *x = add_input(g, name, first->dtype, shape);
    x->state = x->node;
    REQUIRE(g, first->constant, "the first value of '%s' is known only when a step runs", name);
    claim_name(g, &graph->output_names, next_name(g->job, name));
    Scalar each;
    bool is_zero = !first->count || (node_is_uniform(first, &each) && each.u == 0);
    PUSH(g->job, graph->states,
         (GraphState){graph->function.inputs.count - 1, x, is_zero ? NULL : node_values(g, first)});
    return x;
}

sprat_value *sprat_state(sprat_graph *graph, const char *name, sprat_value *initial) {
    ENTER(graph_in(graph));
    return add_state(g, name, node_of(g, initial), node_of(g, initial)->shape);
}

sprat_value *sprat_parameter(sprat_graph *graph, const char *name, sprat_value *initial) {
    ENTER(graph_in(graph));
    const Node *first = floats_of(g, initial);
    sprat_value *x = add_state(g, name, first, first->shape);
    x->node = node_watched(g, x->node);
    x->is_parameter = true;
    return x;
}

sprat_value *sprat_state_ranged(sprat_graph *graph, const char *name, sprat_value *initial, const sprat_range *axes) {
    ENTER(graph_in(graph));
    const Node *first = node_of(g, initial);
    Shape shape = ranged_shape(g, axes, first->shape.rank);
    for (int i = 0; i < shape.rank; i++)
        REQUIRE(g, first->shape.dims[i] == axes[i].least,
                "the first value has shape %s, but axis %d starts at its least size, %" PRId64,
                shape_text(first->shape).text, i, axes[i].least);
    return add_state(g, name, first, shape);
}

sprat_value *sprat_assign(sprat_value *state, sprat_value *x) {
    ENTER(GRAPH_OF(state, x));
    const Node *before = node_of(g, state), *after = node_beside(g, x, state);
    REQUIRE(g, state->state, "only what sprat_state gave can be assigned to");
    REQUIRE(g, !owner_of(g)->loop, "a state cannot be assigned to inside a loop; carry it, and assign the result");
    require_same_type(g, "assign", before, after);
    Shape shape = before->shape;
    for (int i = 0; i < shape.rank && after->shape.rank == shape.rank; i++) {
        if (!size_varies(state->state->shape.dims[i])) continue;
        Bounds range = size_bounds(g, state->state->shape.dims[i]);
        Size size = shape.dims[i] = after->shape.dims[i];
        after = node_check(g, after, size_at_most(g, size, range.high), size, range.high,
                           "a state would grow to {1}, and its range ends at {2}");
        after = node_check(g, after, size_at_most(g, range.low, size), size, range.low,
                           "a state would shrink to {1}, and its range starts at {2}");
    }
    state->node = node_expand(g, after, shape);
    if (state->is_parameter) state->node = node_watched(g, node_detach(g, state->node));
    return state;
}

sprat_value *sprat_to(sprat_value *x, const char *device) {
    ENTER(GRAPH_OF(x));
    DeviceRequest request;
    bool is_default = !strcmp(name_from(g, device), "auto");
    REQUIRE(g, is_default || (request_parse(device, &request) && !request.members), "'%s' is not the name of a device",
            device);
    return value_wrap(g, node_moved(g, node_of(g, x), is_default ? "" : device));
}

/* ---- Compiling ---- */

typedef struct {
    sprat_graph *graph;
    const sprat_options *options;
    const char *path, *name;
    Job *job;
} Capture;

static void release_graph(void *graph) { sprat_graph_free(graph); }

static void refuse_onnx_options(Job *job, const sprat_options *options) {
    static const OptionKey keys[] = {OPTION_SHAPE,   OPTION_DIM,   OPTION_PINNED_INPUT, OPTION_CONSTANT,
                                     OPTION_VARIANT, OPTION_STATE, OPTION_OUTPUT,       OPTION_CUT};
    for (int i = 0; i < COUNT(keys); i++)
        if (option_find(options, keys[i]))
            job_fail(
                job, SPRAT_INVALID,
                "options that give shapes, constants, variants, states, outputs or cuts are for ONNX models; a graph "
                "says those itself");
    if (option_find(options, OPTION_ROOM))
        job_fail(job, SPRAT_INVALID, "a graph needs its room while it is built: use sprat_graph_set_room");
}

static void set_limit(int64_t *limit, const sprat_options *options, OptionKey key) {
    if (option_number(options, key, 0)) *limit = option_number(options, key, 0);
}

/* The compiler adds to the graph that it is given, so it gets a copy, which shares the constants. */
static const Function *copy_function(Job *job, const Capture *c, Table *quantised, bool keeps_moves) {
    const Function *original = &c->graph->function;
    Function *f = NEW(job, Function, 1);
    Graph *g = f->graph = graph_create(job);
    g->room = c->graph->graph.room;
    set_limit(&g->limits.nodes, c->options, OPTION_MAX_NODES);
    set_limit(&g->limits.tensor_bytes, c->options, OPTION_MAX_TENSOR_BYTES);
    set_limit(&g->limits.constant_bytes, c->options, OPTION_MAX_CONSTANT_BYTES);
    for (int i = 0; i < original->inputs.count; i++) PUSH(job, f->inputs, original->inputs.items[i]);
    for (int i = 0; i < original->outputs.count; i++) PUSH(job, f->outputs, original->outputs.items[i]);
    for (int i = 0; i < c->graph->states.count; i++) {
        const GraphState *state = &c->graph->states.items[i];
        PUSH(job, f->states, (FunctionState){f->outputs.count, state->input, state->initial});
        PUSH(job, f->outputs, port_for(next_name(job, f->inputs.items[state->input].name), state->present->node));
    }
    REQUIRE(g, f->outputs.count, "the graph has no output and no state");
    bool has_moves = transplant(f, &c->graph->graph, option_number(c->options, OPTION_FP16, 0), keeps_moves);
    pack_weights(f, (int)option_number(c->options, OPTION_WEIGHTS, 0), quantised);
    for (int i = 0; i < original->metadata.count; i++) PUSH(job, f->metadata, original->metadata.items[i]);
    for (int i = 0; i < f->graph->nodes.count; i++) f->model_node_count += !f->graph->nodes.items[i]->constant;
    if (has_moves && !keeps_moves) f->with_moves = copy_function(job, c, quantised, true);
    return f;
}

static Variants capture(Job *job, void *context) {
    const Capture *c = context;
    refuse_onnx_options(job, c->options);
    if (c->graph->loop) job_fail(job, SPRAT_INVALID, "a loop has not ended");
    c->graph->references++;
    job_defer(job, release_graph, c->graph);
    Variants variants = {0};
    PUSH(job, variants, copy_function(job, c, &(Table){0}, false));
    return variants;
}

static void compile_capture(sprat_model *model, void *context) {
    const Capture *c = context;
    sprat_error err;
    if (sprat_graph_check(c->graph, &err) != SPRAT_OK || !model_compile(model, capture, context, c->options, &err))
        job_raise(model->job, &err);
}

sprat_status sprat_graph_compile(sprat_graph *graph, const sprat_options *options, sprat_model **model,
                                 sprat_error *err) {
    return model_build(options, compile_capture, &(Capture){.graph = graph, .options = options}, model, err);
}

static void save_capture(void *context) {
    const Capture *c = context;
    variants_save(capture(c->job, context), c->options, c->path);
}

static sprat_status write_capture(Capture c, void (*body)(void *capture), sprat_error *err) {
    TRY(sprat_graph_check(c.graph, err));
    if (!c.path) return error_set(err, SPRAT_INVALID, "the path is NULL");
    c.job = job_create();
    sprat_status status = c.job ? job_try(c.job, body, &c, err) : out_of_memory(err);
    job_destroy(c.job);
    return status;
}

sprat_status sprat_graph_save(sprat_graph *graph, const char *artifact_path, const sprat_options *options,
                              sprat_error *err) {
    return write_capture((Capture){.graph = graph, .options = options, .path = artifact_path}, save_capture, err);
}

static void export_capture(void *context) {
    const Capture *c = context;
    function_export(capture(c->job, context).items[0], c->options, c->path, c->name);
}

sprat_status sprat_graph_export(sprat_graph *graph, const char *folder, const char *name, const sprat_options *options,
                                sprat_error *err) {
    return write_capture((Capture){.graph = graph, .options = options, .path = folder, .name = name}, export_capture,
                         err);
}
