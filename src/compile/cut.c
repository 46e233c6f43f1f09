#include "compile/cut.h"

#include "graph/intern.h"
#include "graph/size.h"
#include "graph/transplant.h"

/* One stage, in the nodes of the uncut graph. */
typedef struct {
    NodeList outputs, crossings;
    bool *reads;        /* by input */
    Function *function; /* unless it is empty */
    int number;         /* among those that are not empty */
} Part;

typedef struct {
    const Placement *placement;
    const Function *function;
    Job *job;
    Part *parts;
    Link *results;
    int *output_of; /* by id: for a node that crosses, one more than its place among its stage's outputs */
} Cutter;

/* ---- What each stage gives and takes ---- */

/* An output that is not shared is made as early as it can be or, if it needs no other stage, where it is read. */
static void place_outputs(Cutter *c) {
    const Placement *p = c->placement;
    const Graph *g = c->function->graph;
    int *ready = NEW(c->job, int, g->nodes.count), first_working = p->members.count;
    for (int i = 0; i < p->nodes.count; i++) {
        const Node *node = p->nodes.items[i], *x;
        int stage = p->shared[node->id] ? p->stage[node->id] : -1;
        if (stage >= 0) first_working = (int)min64(first_working, stage);
        for (int at = 0; (x = next_operand(g, node, &at));) stage = (int)max64(stage, ready[x->id]);
        ready[node->id] = stage;
    }
    if (first_working == p->members.count) first_working = 0;
    for (int i = 0; i < c->function->outputs.count; i++) {
        const Node *node = c->function->outputs.items[i].node;
        int stage = ready[node->id] >= 0 ? ready[node->id] : (int)max64(p->stage[node->id], first_working);
        c->results[i] = (Link){stage, c->parts[stage].outputs.count};
        PUSH(c->job, c->parts[stage].outputs, node);
    }
}

static void note_crossing(Cutter *c, Part *reader, const Node *node) {
    Part *maker = &c->parts[c->placement->stage[node->id]];
    PUSH(c->job, reader->crossings, node);
    if (c->output_of[node->id]) return;
    PUSH(c->job, maker->outputs, node);
    c->output_of[node->id] = maker->outputs.count;
}

/* A stage needs the sizes of what crosses to it, but not the sources. */
static void trace_stage(Cutter *c, int stage) {
    const Placement *p = c->placement;
    const Graph *g = c->function->graph;
    Part *part = &c->parts[stage];
    bool *needed = NEW(c->job, bool, g->nodes.count);
    part->reads = NEW(c->job, bool, c->function->inputs.count);
    for (int i = 0; i < part->outputs.count; i++) needed[part->outputs.items[i]->id] = true;
    for (int i = p->nodes.count - 1; i >= 0; i--) {
        const Node *node = p->nodes.items[i], *x;
        if (!needed[node->id]) continue;
        bool crosses = p->shared[node->id] && p->stage[node->id] < stage;
        if (crosses) note_crossing(c, part, node);
        if (node->op == OP_INPUT) part->reads[node->as.input] = true;
        for (int at = crosses ? node->source_count : 0; (x = next_operand(g, node, &at));) needed[x->id] = true;
    }
}

/* ---- A stage's function ---- */

typedef struct {
    Function *function;
    int *input_of; /* by id: for a node that crosses to it, one more than its input's number */
    const Node **crossings;
} Builder;

/* A size that is worked out, or that data decides, arrives as the input's own, and is then known by its old name. */
static const Node *take_crossing(Builder *b, Graph *g, const Node *original, Shape shape) {
    int input = b->input_of[original->id] - 1;
    Shape given = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!size_varies(shape.dims[axis]) || size_node(g, shape.dims[axis])->op == OP_DIMENSION) continue;
        Bounds bounds = size_bounds(g, shape.dims[axis]);
        given.dims[axis] = size_given(g, input, axis, (Bounds){max64(bounds.low, 0), bounds.high});
    }
    const Node *x = b->crossings[input - b->function->inputs.count] = node_input(g, input, original->dtype, given);
    return node_assume(g, x, shape);
}

static const Node *copy_for_stage(void *context, Graph *g, const Node *original, Node like) {
    Builder *b = context;
    if (b->input_of[original->id]) return take_crossing(b, g, original, like.shape);
    return original->op == OP_MARK ? like.sources[0] : node_intern_like(g, like);
}

static FunctionPort crossing_port(Job *job, const Node *original, const Node *node) {
    return (FunctionPort){.name = job_format(job, "crossing %d from '%s'", original->id, original->origin),
                          .type = dtype_info[node->dtype].public_type,
                          .node = node};
}

static Function *stage_function(const Cutter *c, int stage) {
    const Function *whole = c->function;
    const Part *part = &c->parts[stage];
    Function *f = NEW(c->job, Function, 1);
    Graph *g = f->graph = graph_create_like(whole->graph);
    for (int i = 0; i < whole->inputs.count; i++) PUSH(c->job, f->inputs, whole->inputs.items[i]);
    for (int i = 0; i < part->outputs.count; i++)
        PUSH(c->job, f->outputs, crossing_port(c->job, part->outputs.items[i], part->outputs.items[i]));
    for (int i = 0; i < whole->outputs.count; i++)
        if (c->results[i].stage == stage) f->outputs.items[c->results[i].output] = whole->outputs.items[i];

    Builder b = {f, NEW(c->job, int, whole->graph->nodes.count), NEW(c->job, const Node *, part->crossings.count)};
    for (int i = 0; i < part->crossings.count; i++) b.input_of[part->crossings.items[i]->id] = f->inputs.count + i + 1;
    function_transplant(f, whole->graph, copy_for_stage, &b);
    for (int i = 0; i < whole->inputs.count; i++) {
        FunctionPort *port = &f->inputs.items[i];
        Shape shape = port->node->shape;
        port->pinned = NULL;
        if (part->reads[i] || shape.rank == MAX_RANK) continue;
        shape.dims[shape.rank++] = 0;
        port->node = node_input(g, i, port->node->dtype, shape);
    }
    for (int i = 0; i < part->crossings.count; i++)
        PUSH(c->job, f->inputs, crossing_port(c->job, part->crossings.items[i], b.crossings[i]));
    return f;
}

/* ---- States ---- */

/* How many stages read a state, or -1 if one is on another device than the stage that writes it. */
static int count_readers(const Cutter *c, const FunctionState *state) {
    const Placement *p = c->placement;
    int readers = 0, member = p->members.items[c->results[state->output].stage];
    bool is_always_read = c->function->inputs.items[state->input].node->shape.rank == MAX_RANK;
    for (int stage = 0; stage < p->members.count; stage++) {
        if (!c->parts[stage].reads[state->input] && !is_always_read) continue;
        if (p->members.items[stage] != member) return -1;
        readers++;
    }
    return readers;
}

/* A state stays on a device that alone uses it, and otherwise passes through the host as a plain input and output. */
static void give_states(const Cutter *c, const Executable *whole) {
    for (int i = 0; i < c->function->states.count; i++) {
        FunctionState state = c->function->states.items[i];
        Link writer = c->results[state.output];
        int readers = count_readers(c, &state);
        if (readers < 0) continue;
        state.output = writer.output;
        state.initial = NULL;
        state.keeps_past = readers > 1 || !whole->states.items[i].in_place;
        PUSH(c->job, c->parts[writer.stage].function->states, state);
    }
}

Cut cut_function(const Placement *p, const Executable *whole) {
    const Function *f = p->function;
    Job *job = f->graph->job;
    Cutter c = {p,
                f,
                job,
                NEW(job, Part, p->members.count),
                NEW(job, Link, f->outputs.count),
                NEW(job, int, f->graph->nodes.count)};
    place_outputs(&c);
    for (int stage = p->members.count - 1; stage >= 0; stage--) trace_stage(&c, stage);
    for (int i = 0; i < f->states.count; i++) {
        const FunctionState *state = &f->states.items[i];
        if (count_readers(&c, state) >= 0) c.parts[c.results[state->output].stage].reads[state->input] = true;
    }
    Cut cut = {.results = NEW(job, Link, f->outputs.count)};
    for (int stage = 0; stage < p->members.count; stage++) {
        Part *part = &c.parts[stage];
        if (!part->outputs.count) continue;
        part->number = cut.stages.count;
        Link *sources = NEW(job, Link, part->crossings.count);
        for (int i = 0; i < part->crossings.count; i++) {
            int id = part->crossings.items[i]->id;
            sources[i] = (Link){c.parts[p->stage[id]].number, c.output_of[id] - 1};
        }
        part->function = stage_function(&c, stage);
        PUSH(job, cut.stages, (CutStage){p->members.items[stage], part->function, sources});
    }
    give_states(&c, whole);
    for (int i = 0; i < f->outputs.count; i++)
        cut.results[i] = (Link){c.parts[c.results[i].stage].number, c.results[i].output};
    return cut;
}
