/* Cuts a graph into kernels. Nodes are visited from the outputs back, so all of a node's readers are placed before
 * it is. It joins their kernel if they all read it the same way and that costs no repeated work; otherwise it is
 * stored, and becomes the root of a kernel of its own. */
#include "schedule/bytes.h"
#include "schedule/join.h"

enum {
    LARGE_INPUT_ELEMENTS = 16 << 10, /* reading more from afar out of order is slower than copying first */
    SMALL_OUTPUT_ELEMENTS = 2048     /* writing these out of order from afar is quicker than one more launch */
};

static const Access *new_group(Fuser *f, const Node *root, const Home *home, bool copies) {
    Group *group = NEW(f->job, Group, 1);
    *group = (Group){.root = root, .home = home, .copies = copies, .statement = f->statement, .only_reshapes = true};
    PUSH(f->job, f->schedule->groups, group);
    return new_access(f, group, REACH_ALIGNED);
}

static const Home *whole_home(Fuser *f, const Tensor *tensor) {
    return job_copy(f->job, &(Home){.tensor = tensor}, sizeof(Home));
}

static const Home *scratch_home(Fuser *f, const Node *node) {
    DType t = f->traits->widens_halves ? dtype_widened(node->dtype) : node->dtype;
    return whole_home(f, schedule_scratch(f->schedule, t, node->count));
}

/* Whether a node can be stored in the place that it would be copied to, for its other readers to find there. */
static bool may_live_elsewhere(const Fuser *f, const Node *node) {
    return !node->constant && node->source_count && node->op != OP_ASSEMBLE && node->op != OP_CUSTOM &&
           !op_is_line(node->op) && !f->schedule->homes[node->id];
}

/* Each part is computed straight into its place. */
static void store_concat(Fuser *f, const Node *concat, const Home *whole) {
    View view = view_identity(concat->shape);
    for (int s = 0; s < concat->source_count; s++) {
        const Node *part = concat->sources[s];
        const Home *home =
            job_copy(f->job, &(Home){whole->tensor, whole, part->shape, view, (int)concat->as.axis, whole->overwritten},
                     sizeof(Home));
        view.offset += part->shape.dims[concat->as.axis] * view.strides[concat->as.axis];
        bool is_shared = facts_of(f, part)->readers > 1;
        if (is_shared && whole->tensor->kind == TENSOR_SCRATCH && !whole->overwritten && may_live_elsewhere(f, part))
            f->schedule->homes[part->id] = home;
        else
            note_use(f, part, new_group(f, part, home, true));
    }
}

/* Parts that already lie side by side in a larger concatenation, as in a dense block, need no copy. */
static bool adopt_home_of_parts(Fuser *f, const Node *concat) {
    const Home *first = f->schedule->homes[concat->sources[0]->id];
    if (!first || !first->whole) return false;
    View expected = first->view;
    for (int s = 0; s < concat->source_count; s++) {
        const Home *home = f->schedule->homes[concat->sources[s]->id];
        if (!home || home->whole != first->whole || home->axis != concat->as.axis ||
            home->view.offset != expected.offset)
            return false;
        expected.offset += home->shape.dims[home->axis] * expected.strides[home->axis];
    }
    Home *joined = job_copy(f->job, first, sizeof *first);
    joined->shape = concat->shape;
    f->schedule->homes[concat->id] = joined;
    return true;
}

static const Home *changing_home(Fuser *f, const Tensor *tensor) {
    return job_copy(f->job, &(Home){.tensor = tensor, .overwritten = true}, sizeof(Home));
}

static const Tensor *port_of_input(Fuser *f, const Node *input) {
    const Tensor **port = &f->schedule->inputs[input->id];
    return *port ? *port : (*port = schedule_port(f->schedule, TENSOR_INPUT, (int)input->as.input, input));
}

static const Home *home_in_place(Fuser *f, const Node *node) {
    while (node->source_count) node = node->sources[0];
    return changing_home(f, node->op == OP_INPUT ? port_of_input(f, node)
                                                 : f->schedule->variables[node->as.variable.index]);
}

/* Each piece is a kernel, which may compute its source if it reads that in order. */
static void store_pieces(Fuser *f, const Node *node, const Home *home) {
    const Assembly *assembly = node->as.data;
    for (int s = node->source_count - 1; s >= 0; s--) {
        const Node *source = node->sources[s];
        Facts *facts = facts_of(f, source);
        facts->is_read_in_pieces = true;
        if (assembly->in_place && s == 0) {
            facts->must_store = true;
            continue;
        }
        Group *group = new_group(f, source, changing_home(f, home->tensor), true)->group;
        group->piece = &assembly->pieces[s];
        group->only_reshapes = false;
        facts->must_store |= piece_reads_anywhere(group->piece);
        const Access *access = new_access(f, group, REACH_ONCE);
        if (f->traits->stores_wanted_rows && !assembly->in_place && piece_reads_in_order(group->piece, source))
            group->in_order = access;
        note_use(f, source, access);
    }
}

static void store_parts(Fuser *f, const Node *node, const Home *home) {
    (node->op == OP_CONCAT ? store_concat : store_pieces)(f, node, home);
}

static void store(Fuser *f, const Node *node) {
    const Home **home = &f->schedule->homes[node->id];
    if (!*home) *home = node_is_in_place(node) ? home_in_place(f, node) : scratch_home(f, node);
    if (node->op == OP_CONCAT || node->op == OP_ASSEMBLE) {
        store_parts(f, node, *home);
        return;
    }
    const Access *access = new_group(f, node, *home, false);
    if (!op_is_line(node->op)) {
        join_group(f, node, access);
        return;
    }
    access->group->anchor = node;
    PUSH(f->job, access->group->members, node);
    for (int s = node->op == OP_SCATTER; s < node->source_count; s++)
        note_use(f, node->sources[s], new_access(f, access->group, REACH_REPEATED));
    if (node->op != OP_SCATTER) return;
    Facts *base = facts_of(f, node->sources[0]);
    if (node_is_in_place(node))
        base->must_store = base->is_read_in_pieces = true;
    else
        note_use(f, node->sources[0], new_group(f, node->sources[0], changing_home(f, (*home)->tensor), true));
}

/* Halves that arrive in their own type, where the target's tiles read only float32. */
static bool needs_wide_copy(const Fuser *f, const Node *node) {
    return f->traits->widens_halves && facts_of(f, node)->must_store && dtype_is_half(node->dtype);
}

static void place_input(Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    const Tensor *port = port_of_input(f, node);
    bool in_order = facts->access && !facts->shared && facts->access->reach == REACH_ALIGNED && !facts->access->view;
    bool far = may_be_distant(f->schedule, port) && node->count > (facts->reread ? SMALL_INPUT_ELEMENTS
                                                                   : in_order    ? INT32_MAX
                                                                                 : LARGE_INPUT_ELEMENTS);
    bool is_copied = (far || needs_wide_copy(f, node)) && !facts->is_read_in_pieces;
    f->schedule->homes[node->id] = is_copied ? scratch_home(f, node) : whole_home(f, port);
    if (is_copied) new_group(f, node, f->schedule->homes[node->id], false);
}

/* An output that may be in host memory, and that its kernel would write out of order, is copied there instead. */
static bool is_scattered(const Node *output) {
    return output->op == OP_VIEW && !output->constant && !view_is_reshape(output) && view_is_dense(output) &&
           !steps_by_one(output, output->shape.rank - 1) && output->count > SMALL_OUTPUT_ELEMENTS;
}

/* Takes over the home of a kernel that would only copy the node to a whole tensor of its type, if there is one. */
static const Tensor *tensor_of_sole_copy(const Fuser *f, const Facts *facts, const Node *node) {
    if (facts->must_store || facts->shared || facts->readers > 1 || facts->access->reach != REACH_ALIGNED) return NULL;
    Group *group = facts->access->group;
    const Home *home = group->home;
    if (without_reshapes(group->root) != node || home->whole || home->tensor->dtype != node->dtype ||
        !runs_with(f, group))
        return NULL;
    group->dropped = true;
    return home->tensor;
}

/* A user's kernel sees whole tensors, each in its own type. */
static void place_custom(Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    Schedule *s = f->schedule;
    const Tensor *result = facts->access ? tensor_of_sole_copy(f, facts, node) : NULL;
    s->inputs[node->id] = result = result ? result : schedule_scratch(s, node->dtype, node->count);
    bool narrow = needs_wide_copy(f, node);
    s->homes[node->id] = narrow ? scratch_home(f, node) : whole_home(f, result);
    if (narrow) new_group(f, node, s->homes[node->id], false);

    Group *group = new_group(f, node, whole_home(f, result), false)->group;
    group->anchor = node;
    group->operands = NEW(f->job, const Tensor *, node->source_count);
    for (int i = 0; i < node->source_count; i++) {
        const Node *source = without_reshapes(node->sources[i]);
        if (source->op == OP_INPUT) {
            facts_of(f, source)->reread = true;
        } else if (source->constant) {
            group->operands[i] = schedule_constant(s, source);
        } else {
            group->operands[i] = schedule_scratch(s, source->dtype, source->count);
            note_use(f, source, new_group(f, source, whole_home(f, group->operands[i]), true));
        }
    }
}

static void repeat_everywhere(Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    for (int s = 0; s < node->source_count; s++) {
        Facts *source = facts_of(f, node->sources[s]);
        source->access = facts->access;
        source->shared = true;
        source->reread |= facts->reread || (node->op == OP_VIEW && view_shows_any_twice(node));
        source->free_depth = (int)max64(source->free_depth, facts->free_depth + 1);
    }
}

/* A scaling of what others read too costs less to do again than to store, as a normalisation's gradient shows. */
static bool is_worth_repeating(const Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    if (is_free_to_repeat(node) || is_dequantising(node)) return true;
    if (!facts->scalings) return false;
    int own_reads = 1 + (node->sources[0] == node->sources[1]);
    const Node *scaled = scaled_source(node), *stored = without_reshapes(scaled);
    return facts_of(f, scaled)->readers > own_reads || (stored != scaled && facts_of(f, stored)->readers > 1);
}

/* Whether the one kernel that reads a node would only copy it, so that its parts can go to that kernel's home. */
static bool is_only_copied(const Fuser *f, const Node *node, const Access *access) {
    const Group *group = access->group;
    if (!group->only_reshapes || access->reach != REACH_ALIGNED || !runs_with(f, group)) return false;
    return node->op == OP_CONCAT || (node->op == OP_ASSEMBLE && !group->home->whole);
}

static void place(Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    bool stored = facts->must_store || f->schedule->homes[node->id] || node_is_in_place(node);
    if (node->op == OP_VARIABLE || (node->op == OP_IOTA && !stored)) return;
    if (node->op == OP_CONCAT && !f->schedule->homes[node->id] && adopt_home_of_parts(f, node)) return;
    if (node->op == OP_INPUT) {
        place_input(f, node);
    } else if (node->op == OP_CUSTOM) {
        place_custom(f, node);
    } else if (!stored && !facts->access) {
        return; /* a view that only contractions read through, or a formula of attention */
    } else if (!stored && facts->shared && is_worth_repeating(f, node) && facts->free_depth < MOST_MEMBERS) {
        repeat_everywhere(f, node);
    } else if (!stored && !facts->shared && joins_group(f, node, facts->access)) {
        join_group(f, node, facts->access);
    } else if (!stored && !facts->shared && is_only_copied(f, node, facts->access)) {
        facts->access->group->dropped = true;
        store_parts(f, node, facts->access->group->home);
    } else {
        bool may_be_output = !stored && op_is_line(node->op) && f->traits->rereads_outputs &&
                             facts->access->group->home->tensor->kind == TENSOR_OUTPUT;
        const Tensor *output = may_be_output ? tensor_of_sole_copy(f, facts, node) : NULL;
        if (output) f->schedule->homes[node->id] = whole_home(f, output);
        store(f, node);
    }
}

/* ---- Statements ---- */

static const Home *report_home(Fuser *f, const Statement *statement) {
    if (!f->report) {
        const Script *script = &f->schedule->script;
        Node all = {.dtype = DT_I64, .count = script->report_words};
        f->report = changing_home(f, schedule_port(f->schedule, TENSOR_OUTPUT, script->report_port, &all));
    }
    Home words = {
        f->report->tensor, f->report, SHAPE(statement->node->count), {statement->index, {1}}, .overwritten = true};
    return job_copy(f->job, &words, sizeof words);
}

static void place_statement(Fuser *f, const Statement *statement) {
    const Node *node = statement->node;
    if (!node || node->count == 0) return;
    facts_of(f, node)->readers++;
    if (statement->kind == STORE_IN_PLACE) return;
    Schedule *s = f->schedule;
    const Home *home = statement->kind == STORE_REPORT ? report_home(f, statement)
                       : statement->kind == STORE_VARIABLE
                           ? changing_home(f, s->variables[statement->index])
                           : whole_home(f, schedule_port(s, TENSOR_OUTPUT, statement->index, node));
    facts_of(f, node)->must_store |= may_be_distant(s, home->tensor) && is_scattered(node);
    const Node *whole = without_reshapes(node);
    bool is_widened = f->traits->widens_halves && dtype_is_half(node->dtype);
    if (home->tensor->is_state && !is_widened && whole->op != OP_CONCAT && !is_free_to_repeat(whole) &&
        may_live_elsewhere(f, whole))
        s->homes[whole->id] = home; /* such as an optimiser's running mean, which the parameter's kernel reads */
    else
        note_use(f, node, new_group(f, node, home, true));
}

static void place_all(Fuser *f, NodeList nodes) {
    const Script *script = &f->schedule->script;
    NodeList *before = NEW(f->job, NodeList, script->statements.count);
    for (int i = 0; i < nodes.count; i++) {
        if (nodes.items[i]->constant) continue;
        gather_facts(f, nodes.items[i]);
        PUSH(f->job, before[f->order.before[nodes.items[i]->id]], nodes.items[i]);
    }
    for (f->statement = script->statements.count - 1; f->statement >= 0; f->statement--) {
        place_statement(f, &script->statements.items[f->statement]);
        for (int i = before[f->statement].count - 1; i >= 0; i--) place(f, before[f->statement].items[i]);
    }
}

Schedule *schedule_create(Script script, const Traits *traits) {
    Graph *g = script.graph;
    NodeList nodes = rewrite_script(&script, traits->takes_attention, traits->adapt, traits->target);
    Schedule *s = NEW(g->job, Schedule, 1);
    *s = (Schedule){.graph = g, .traits = traits, .script = script};
    s->homes = NEW(g->job, const Home *, g->nodes.count);
    s->inputs = NEW(g->job, const Tensor *, g->nodes.count);
    s->variables = NEW(g->job, const Tensor *, script.variables.count);
    for (int i = 0; i < script.variables.count; i++) s->variables[i] = schedule_variable(s, script.variables.items[i]);
    place_all(&(Fuser){.schedule = s,
                       .job = g->job,
                       .traits = traits,
                       .facts = NEW(g->job, Facts, g->nodes.count),
                       .order = order_nodes(&script, nodes)},
              nodes);

    Group **backwards = job_copy(g->job, s->groups.items, (size_t)s->groups.count * sizeof(Group *));
    int made = s->groups.count;
    s->groups.count = 0;
    for (int i = made - 1; i >= 0; i--)
        if (!backwards[i]->dropped) s->groups.items[s->groups.count++] = backwards[i];
    return s;
}
