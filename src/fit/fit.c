/* A function's ports and states, and the order of the whole fitting. */
#include "fit/fitter.h"

#include "graph/intern.h"
#include "graph/verify.h"

static Port port_of(Fitter *f, const FunctionPort *given, Shape largest) {
    Port port = {given->name, given->type, largest, false, given->pinned};
    for (int i = 0; i < largest.rank; i++) {
        Size size = given->node->shape.dims[i];
        if (!size_varies(size)) continue;
        port.least[i] = clamp64(size_bounds(f->g, size).low, 0, largest.dims[i]);
        port.sized_at_run_time |= !size_is_given(f->g, size);
        if (size_is_given(f->g, size)) port.formulas[i] = formula_of(f, size) + 1;
    }
    return port;
}

static Shape largest_shape(Fitter *f, const Node *node) {
    Layout layout = plain_layout(f, node->shape);
    return layout_rooms(f, &layout);
}

/* An axis may go by the size of another, and then the two must agree. */
static Port input_port(Fitter *f, const Function *function, int index) {
    const FunctionPort *given = &function->inputs.items[index];
    Port port = port_of(f, given, largest_shape(f, given->node));
    for (int i = 0; i < port.shape.rank; i++) {
        if (!port.formulas[i]) continue;
        uint32_t shared = port.formulas[i] - 1, own = formula_add(f, FORMULA_SIZE, index, i, 0);
        port.formulas[i] = own + 1;
        if (own == shared) continue;
        const Formula *other = &f->formulas.items[shared];
        const char *message = job_format(
            f->job, "axis %d of input '%.80s' has size {1}, but must be as axis %d of '%.80s', which has {2}", i,
            given->name, (int)other->operands[1], function->inputs.items[other->operands[0]].name);
        uint32_t agree = formula_add(f, FORMULA_EQUAL, own, shared, 0);
        PUSH(f->job, f->checks,
             (Check){CHECK_BEFORE, formula_add(f, FORMULA_EQUAL, agree, formula_of(f, 0), 0), own, shared, message});
    }
    return port;
}

/* A state that shares a size with an input of the caller's, as a cache shares the batch, starts at that input's. */
static void follow_inputs(const Function *function, Executable *interface, int state) {
    const Shape own = function->inputs.items[state].node->shape;
    for (int input = function->inputs.count - 1; input >= 0; input--) {
        const Shape other = function->inputs.items[input].node->shape;
        for (int i = 0; i < own.rank * other.rank; i++)
            if (size_varies(own.dims[i % own.rank]) && own.dims[i % own.rank] == other.dims[i / own.rank] &&
                !function_state_of(function, function->inputs.items[input].node))
                interface->inputs.items[state].formulas[i % own.rank] =
                    interface->inputs.items[input].formulas[i / own.rank];
    }
}

static void describe_inputs_and_states(Fitter *f, const Function *function, Executable *interface) {
    for (int i = 0; i < function->inputs.count; i++) PUSH(f->job, interface->inputs, input_port(f, function, i));
    for (int i = 0; i < function->states.count; i++) {
        const FunctionState *state = &function->states.items[i];
        const FunctionPort *input = &function->inputs.items[state->input];
        if (input->pinned) job_fail(f->job, SPRAT_UNSUPPORTED, "state '%s' cannot set a shape", input->name);
        PUSH(f->job, interface->states, (State){state->output, state->input, state->initial});
        follow_inputs(function, interface, state->input);
    }
}

static void finish(Fitter *f, Fitting *fitting) {
    fitting->script = f->script;
    fitting->steering = (Steering){.formula_count = (uint32_t)f->formulas.count,
                                   .check_count = (uint32_t)f->checks.count,
                                   .report_words = (uint32_t)f->script.report_words,
                                   .formulas = f->formulas.items,
                                   .checks = f->checks.items};
}

static Fitter fitter_for(const Function *function) {
    Graph *g = function->graph;
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(g->job, roots, function->outputs.items[i].node);
    graph_verify(g, roots.items, roots.count, false, "importing");
    g->origin = "";
    return (Fitter){.g = g, .job = g->job, .script.graph = g, .reached = 1};
}

const Fitting *function_describe(const Function *function) {
    Fitter f = fitter_for(function);
    Fitting *fitting = NEW(f.job, Fitting, 1);
    if (f.g->varies) {
        formula_add(&f, FORMULA_STEP, 0, 0, 0);
        PUSH(f.job, f.checks, (Check){CHECK_ROOM, (uint32_t)add_report_words(&f, 3), 1, 2, ROOM_MESSAGE});
    }
    describe_inputs_and_states(&f, function, &fitting->interface);
    for (int i = 0; i < function->outputs.count; i++) {
        const FunctionPort *output = &function->outputs.items[i];
        PUSH(f.job, fitting->interface.outputs, port_of(&f, output, largest_shape(&f, output->node)));
    }
    finish(&f, fitting);
    return fitting;
}

/* ---- With a script ---- */

static void count_reader(Fitter *f, const Node *node) {
    const void **slot = table_slot(f->job, &f->readers, &node->id, sizeof node->id);
    if (!*slot) *slot = NEW(f->job, int, 1);
    ++*(int *)*slot;
}

static void count_readers(Fitter *f, NodeList roots) {
    NodeList nodes = graph_reach(f->g, roots.items, roots.count, NULL);
    for (int i = 0; i < roots.count; i++) count_reader(f, roots.items[i]);
    for (int i = 0; i < nodes.count; i++) {
        for (int s = 0; s < nodes.items[i]->source_count; s++) count_reader(f, nodes.items[i]->sources[s]);
        f->needs_room |= nodes.items[i]->op == OP_BOUND && nodes.items[i]->as.size.is_room;
    }
}

static const State *state_with(const Executable *interface, int port, bool is_output) {
    for (int i = 0; i < interface->states.count; i++)
        if ((is_output ? interface->states.items[i].output : interface->states.items[i].input) == port)
            return &interface->states.items[i];
    return NULL;
}

static void fit_input(Fitter *f, const Node *input, bool in_place) {
    if (!shape_varies(input->shape)) return;
    Layout layout = plain_layout(f, input->shape);
    Node like = *input;
    like.shape = layout_rooms(f, &layout);
    like.live = in_place ? layout_live(f, &layout) : NULL;
    Fitted x = fitted_as(f, node_intern_like(f->g, like), &layout);
    if (!in_place) x.dense = x.node;
    if (!in_place) x = unpack(f, x, &layout);
    learn(f, &f->fitted, input, job_copy(f->job, &x, sizeof x));
}

static void check_growth(Fitter *f, const FunctionPort *input, const Node *next) {
    f->g->origin = "";
    for (int i = 0; i < next->shape.rank; i++) {
        int64_t most = size_bounds(f->g, input->node->shape.dims[i]).high;
        add_check(
            f,
            job_format(f->job, "state '%.80s' would grow to {1} on axis %d, and its range ends at {2}", input->name, i),
            size_at_most(f->g, next->shape.dims[i], most), next->shape.dims[i], most);
    }
}

/* Returns the statement, so that all outputs can be stored at the end. */
static Statement fit_output(Fitter *f, const Function *function, Executable *interface, int index) {
    const FunctionPort *output = &function->outputs.items[index];
    const State *state = state_with(interface, index, true);
    Fitted x = fitted(f, output->node);
    Shape largest = largest_shape(f, output->node);
    for (int i = 0; i < largest.rank; i++) largest.dims[i] = min64(largest.dims[i], x.node->shape.dims[i]);
    PUSH(f->job, interface->outputs, port_of(f, output, largest));
    if (state && state->in_place) {
        check_growth(f, &function->inputs.items[state->input], output->node);
        return (Statement){STORE_IN_PLACE, -1, x.node};
    }
    f->g->origin = output->node->origin;
    return (Statement){STORE_OUTPUT, index, shape_varies(output->node->shape) ? pack(f, x, largest) : x.node};
}

static void fit_outputs(Fitter *f, const Function *function, Executable *interface) {
    LIST(Statement) stores = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(f->job, stores, fit_output(f, function, interface, i));
    for (int i = 0; i < function->outputs.count; i++) {
        const FunctionPort *output = &function->outputs.items[i];
        if (!interface->outputs.items[i].sized_at_run_time) continue;
        const Node *shape = node_of_sizes(f->g, output->node->shape.dims, output->node->shape.rank);
        fit_all(f, &shape, 1);
        PUSH(f->job, stores, (Statement){STORE_OUTPUT, stores.count, fitted(f, shape).node});
    }
    f->script.report_port = stores.count;
    for (int i = 0; i < stores.count; i++) PUSH(f->job, f->script.statements, stores.items[i]);
}

static void fit_varying(Fitter *f, const Function *function, Executable *interface) {
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(f->job, roots, function->outputs.items[i].node);
    count_readers(f, roots);
    add_variable(f, DT_I64, 0);
    for (int i = 0; i < interface->states.count; i++) {
        State *state = &interface->states.items[i];
        const Node *past = function->inputs.items[state->input].node;
        state->in_place = !function->states.items[i].keeps_past &&
                          state_with(interface, state->output, true) == state &&
                          plan_in_place(f, past, function->outputs.items[state->output].node);
    }
    for (int i = 0; i < function->inputs.count; i++) {
        const State *state = state_with(interface, i, false);
        fit_input(f, function->inputs.items[i].node, state && state->in_place);
    }
    fit_all(f, roots.items, roots.count);
    fit_outputs(f, function, interface);
    if (!f->formulas.count) return;
    f->script.variables.items[FORMULAS_VARIABLE] = (Variable){
        DT_I64, f->formulas.count, node_input(f->g, function->inputs.count, DT_I64, SHAPE(f->formulas.count))};
}

static void keep_as_it_is(Fitter *f, const Function *function, Executable *interface) {
    NodeList results = {0};
    for (int i = 0; i < function->outputs.count; i++) {
        const FunctionPort *output = &function->outputs.items[i];
        PUSH(f->job, results, output->node);
        PUSH(f->job, interface->outputs, port_of(f, output, output->node->shape));
    }
    f->script = script_of_outputs(f->g, results.items, results.count);
}

const Fitting *function_fit(const Function *function) {
    if (function->fitting) return function->fitting;
    Fitter f = fitter_for(function);
    Fitting *fitting = NEW(f.job, Fitting, 1);
    describe_inputs_and_states(&f, function, &fitting->interface);
    (f.g->varies ? fit_varying : keep_as_it_is)(&f, function, &fitting->interface);
    for (int i = 0; i < function->states.count; i++) PUSH(f.job, f.script.states, function->states.items[i]);
    finish(&f, fitting);
    return ((Function *)function)->fitting = fitting;
}
