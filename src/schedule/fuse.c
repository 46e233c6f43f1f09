/* Cuts a graph into kernels. Nodes are visited from the outputs back, so all of a node's readers are placed before
 * it is. It joins their kernel if they all read it the same way and that costs no repeated work; otherwise it is
 * stored, and becomes the root of a kernel of its own. */
#include "schedule/bytes.h"
#include "schedule/domain.h"
#include "schedule/order.h"

enum {
    MOST_MEMBERS = 300, /* keeps kernels quick to compile, and lowering's recursion shallow */
    MOST_REDUCTIONS = 8,
    MOST_REPEATED_SCALINGS = 4,
    MOST_INLINED_PARTS = 4, /* each part of an inlined concatenation is a branch for every element */
    MOST_INLINED_ELEMENTS = 4096,
    LARGE_INPUT_ELEMENTS = 16 << 10, /* reading more from afar out of order is slower than copying first */
    SMALL_OUTPUT_ELEMENTS = 2048,    /* writing these out of order from afar is quicker than one more launch */
    SMALL_INPUT_ELEMENTS = 512       /* reading these from afar in every block is quicker than one more launch */
};

typedef struct {
    int readers;
    const Node *newest; /* the last contraction, reduction or line operation that this depends on */
    int scalings;       /* how many, one after another, lead to this; see scaled_source */
    bool follows;       /* only elementwise work and dense views lie between `newest` and this */

    const Access *access;
    bool shared; /* read in more than one way */
    bool reread; /* some element is read many times */
    bool must_store;
    bool is_read_in_pieces; /* so an input may be shorter than its shape, and cannot be copied whole */
    int free_depth;         /* how many shared nodes are recomputed above this one */
} Facts;

typedef struct {
    Schedule *schedule;
    Job *job;
    const Traits *traits;
    Facts *facts;
    Table accesses;
    const Home *report;
    Order order;
    int statement; /* that the nodes being placed come just before */
} Fuser;

static Facts *facts_of(const Fuser *f, const Node *node) { return &f->facts[node->id]; }

static bool sums_products(Op op) { return op_is_contraction(op) || op == OP_ATTEND; }

static void gather_facts(Fuser *f, const Node *node) {
    Facts *facts = facts_of(f, node);
    const Node *scaled = scaled_source(node);
    if (scaled) facts->scalings = (facts_of(f, scaled)->scalings + 1) % (MOST_REPEATED_SCALINGS + 1);
    bool passes_through = op_is_elementwise(node->op) || (node->op == OP_VIEW && view_is_dense(node));
    for (int s = 0; s < node->source_count; s++) {
        Facts *source = facts_of(f, node->sources[s]);
        source->readers++;
        if (source->newest && (!facts->newest || source->newest->id > facts->newest->id)) {
            facts->newest = source->newest;
            facts->follows = false;
        }
        facts->follows |= passes_through && source->follows && source->newest == facts->newest;
    }
    if (sums_products(node->op) || op_is_line(node->op) || node->op == OP_REDUCE) {
        facts->newest = node;
        facts->follows = true;
    }
}

static bool is_epilogue(const Fuser *f, const Node *node) {
    const Facts *facts = facts_of(f, node);
    return facts->follows && sums_products(facts->newest->op);
}

/* ---- Accesses and groups ---- */

static const Access *new_access(Fuser *f, Group *group, Reach reach) {
    return job_copy(f->job, &(Access){.group = group, .reach = reach}, sizeof(Access));
}

static const Access *access_through(Fuser *f, const Access *parent, const Node *view, Reach reach) {
    struct {
        const Access *parent;
        int64_t source_count, dims[MAX_RANK];
        View view;
    } key = {.parent = parent, .source_count = view->sources[0]->count, .view = view->as.view};
    for (int i = 0; i < view->shape.rank; i++) key.dims[i] = view->shape.dims[i];
    const void **slot = table_slot(f->job, &f->accesses, &key, sizeof key);
    if (!*slot)
        *slot = job_copy(f->job, &(Access){parent->group, reach, parent, view, parent->is_index}, sizeof(Access));
    return *slot;
}

static bool rereads(const Access *access) { return access->reach == REACH_REPEATED || access->reach == REACH_PROLOGUE; }

static bool takes_anchor(const Access *access) {
    return access->reach == REACH_ALIGNED && !access->group->anchor && !access->group->each_element;
}

static void use(Fuser *f, const Node *node, const Access *access) {
    Facts *facts = facts_of(f, node);
    facts->shared |= facts->access && facts->access != access;
    facts->reread |= rereads(access);
    facts->access = access;
}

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

/* ---- Contractions ---- */

static bool takes_prologue(const Fuser *f, const Node *matmul) {
    const Node *a = matmul->sources[0];
    if (matmul->op != OP_MATMUL || !f->traits->takes_prologue || lies_by_columns(a)) return false;
    return (facts_of(f, a)->newest || a->count <= SMALL_INPUT_ELEMENTS) &&
           f->traits->takes_prologue(matmul, f->traits->target);
}

static bool steps_by_one(const Node *view, int axis) {
    return axis >= 0 && (view->as.view.strides[axis] == 1 || view->shape.dims[axis] == 1);
}

/* Tiles read an operand straight from memory, through at most one view that keeps its rows whole. */
static void store_operand(Fuser *f, const Node *node, int number) {
    const Node *operand = node->sources[number];
    bool may_be_transposed = node->op == OP_MATMUL && f->traits->reads_transposed &&
                             f->traits->reads_transposed(node, number, f->traits->target);
    const Node *zero = NULL, *codes = f->traits->reads_bytes && number == 0 ? codes_under(operand, &zero) : NULL;
    if (codes) operand = codes;
    if (codes && zero) facts_of(f, zero)->must_store = true;
    int last = operand->shape.rank - 1;
    bool direct = operand->op == OP_VIEW && !operand->constant &&
                  (steps_by_one(operand, last) || (may_be_transposed && steps_by_one(operand, last - 1)));
    const Node *under = node->op == OP_CONV && !number && f->traits->stored_for ? f->traits->stored_for(operand) : NULL;
    Facts *facts = facts_of(f, under ? under : direct ? operand->sources[0] : operand);
    facts->must_store = facts->reread = true;
}

static void use_operands(Fuser *f, const Node *node, Group *group) {
    if (node == group->anchor && takes_prologue(f, node))
        use(f, node->sources[0], new_access(f, group, REACH_PROLOGUE));
    else
        store_operand(f, node, 0);
    store_operand(f, node, 1);
}

static bool could_be_scores(const Fuser *f, const Group *group, const Node *node) {
    return node->op == OP_MATMUL && !group->scores && f->traits->takes_scores &&
           shape_equal(node->shape, group->anchor->sources[0]->shape) &&
           f->traits->takes_scores(group->anchor, node, f->traits->target);
}

/* ---- Attention ---- */

/* An input is read as it is, since a cache of halves is too large to widen first. */
static void store_rows(Fuser *f, const Node *operand, int64_t width) {
    int last = operand->shape.rank - 1;
    bool direct = operand->op == OP_VIEW && operand->shape.dims[last] % width == 0 && steps_by_one(operand, last);
    const Node *stored = direct ? operand->sources[0] : operand;
    facts_of(f, stored)->must_store |= stored->op != OP_INPUT;
    facts_of(f, stored)->reread = true;
}

static void join_attention(Fuser *f, const Node *node, const Access *access) {
    Group *group = access->group;
    Formulas formulas = attention_formulas(f->schedule->graph, node);
    AttentionSizes sizes = attention_sizes(node);
    group->anchor = node;
    group->anchor_access = access;
    group->computed = formulas.computed;
    for (int i = 0; i < formulas.computed.count; i++) PUSH(f->job, group->members, formulas.computed.items[i]);
    for (int i = 0; i < formulas.read.count; i++) use(f, formulas.read.items[i], new_access(f, group, REACH_REPEATED));
    for (int s = ATTEND_QUERIES; s < ATTEND_SOURCES; s++)
        store_rows(f, node->sources[s], s == ATTEND_VALUES ? sizes.columns : sizes.depth);
}

/* ---- Reductions ---- */

/* Whether a group may reduce over `domain`, with the elements of a row read at `access`. */
static bool can_reduce(const Access *access, Domain domain) {
    const Group *group = access->group;
    if (group->each_element) return access == group->each_element && domain_equal(domain, group->domain);
    if (access->reach != REACH_PROLOGUE) return takes_anchor(access);
    int last = domain.shape.rank - 1;
    return domain.reduced == 1U << last && domain.shape.dims[last] == group->anchor->sources[0]->shape.dims[2];
}

/* A reduction's result spread back over its own axes, as in softmax, keeps the reduction in the kernel. */
static const Access *row_access(Fuser *f, const Node *view, const Access *access) {
    const Facts *source = facts_of(f, view->sources[0]);
    Domain domain;
    if (!source->follows || source->newest->op != OP_REDUCE || !view_repeats_rows(view, &domain)) return NULL;
    if (!domain_equal(domain, domain_of_reduce(source->newest)) || !can_reduce(access, domain)) return NULL;
    Group *group = access->group;
    if (!group->each_element) {
        group->domain = domain;
        group->each_element = access;
        group->each_row = new_access(f, group, REACH_ROW);
    }
    return group->each_row;
}

static void join_reduction(Fuser *f, const Node *node, const Access *access) {
    Group *group = access->group;
    if (!group->each_element) {
        group->domain = domain_of_reduce(node);
        group->each_element = new_access(f, group, REACH_ONCE);
        group->each_row = access;
    }
    PUSH(f->job, group->reductions, node);
    use(f, node->sources[0], group->each_element);
}

/* A kernel that cannot take a normalisation's reductions must not take its last steps either. */
static bool would_split_normalisation(const Fuser *f, const Node *node, const Access *access) {
    const Node *reduce = facts_of(f, node)->newest;
    if (!reduce || reduce->op != OP_REDUCE || reduce->sources[0]->count != node->count) return false;
    for (int s = 0; s < node->source_count; s++) {
        Domain domain;
        const Node *source = node->sources[s];
        if (source->op == OP_VIEW && facts_of(f, source)->newest == reduce && view_repeats_rows(source, &domain))
            return !can_reduce(access, domain);
    }
    return false;
}

/* ---- Joining or storing ---- */

/* Work that is no dearer than reading a stored copy, so any number of kernels may repeat it. */
static bool is_free(const Node *node) {
    if (node->op == OP_CAST) return dtype_widened(node->sources[0]->dtype) == node->dtype;
    return node->op == OP_VIEW || node->op == OP_PAD;
}

/* Work must not move into a loop that it was kept out of. */
static bool runs_with(const Fuser *f, const Group *group) {
    return f->order.enclosing[f->statement] == f->order.enclosing[group->statement];
}

static bool is_integer_arithmetic(const Node *node) {
    return op_is_elementwise(node->op) && !dtype_is_float(node->sources[node->source_count - 1]->dtype);
}

static bool concat_is_worth_inlining(const Fuser *f, const Node *concat) {
    for (int s = 0; s < concat->source_count; s++)
        if (facts_of(f, concat->sources[s])->follows) return false;
    return concat->source_count <= MOST_INLINED_PARTS && concat->count <= MOST_INLINED_ELEMENTS;
}

/* Whether the sums that a node follows are stored for this access anyway, as they are for the squares of a norm. */
static bool reads_only_what_is_read(const Fuser *f, const Node *node, const Access *access) {
    for (int s = 0; s < node->source_count; s++)
        if (is_epilogue(f, node->sources[s]) && facts_of(f, node->sources[s])->access != access) return false;
    return op_is_elementwise(node->op);
}

static bool joins_prologue(const Fuser *f, const Node *node, const Access *access) {
    const Facts *facts = facts_of(f, node);
    if (node->op == OP_VIEW) return node->as.view.strides[node->shape.rank ? node->shape.rank - 1 : 0] <= 1;
    if (node->op == OP_CONCAT) return !facts->newest && concat_is_worth_inlining(f, node);
    if (is_free(node)) return true;
    if (is_epilogue(f, node) && !reads_only_what_is_read(f, node, access))
        return could_be_scores(f, access->group, facts->newest);
    return op_is_elementwise(node->op) && !would_split_normalisation(f, node, access);
}

/* A contraction's sums are not stored as halves on their way to a wider type. */
static bool needs_whole_sums(const Fuser *f, const Node *node) {
    return node->op == OP_CAST && is_free(node) && sums_products(node->sources[0]->op) &&
           facts_of(f, node->sources[0])->readers == 1;
}

/* Each source past a member's first may be one more tensor for the kernel to take, and so may a repeated scaling. */
static bool has_room_for(const Fuser *f, const Group *group, const Node *node) {
    int most = f->schedule->traits->most_operands, operands = 1;
    for (int i = 0; most && i <= group->members.count; i++) {
        const Node *member = i < group->members.count ? group->members.items[i] : node;
        operands += member->source_count - 1;
        for (int s = 0; s < member->source_count; s++) operands += facts_of(f, member->sources[s])->scalings;
    }
    return group->members.count < MOST_MEMBERS && (!most || operands <= most);
}

/* Where the kernel is built around a reduction or another contraction, codes are less to store than their sums. */
static bool are_codes_of_other_sums(const Fuser *f, const Node *node, const Group *group) {
    if (!dtype_is_int(node->dtype) || dtype_size(node->dtype) > 1 || !is_epilogue(f, node)) return false;
    return group->reductions.count ||
           (is_epilogue(f, group->root) && facts_of(f, node)->newest != facts_of(f, group->root)->newest);
}

/* A product can keep to a piece that takes or leaves its rows whole, and so write a port whose size varies. */
static bool anchors_piece(const Node *matmul, const Group *group) {
    return !group->anchor && matmul->shape.dims[2] > 1 && piece_run(group->piece) % matmul->shape.dims[2] == 0;
}

static bool joins(const Fuser *f, const Node *node, const Access *access) {
    const Group *group = access->group;
    if (!has_room_for(f, group, node) || op_is_line(node->op) || node->op == OP_ASSEMBLE) return false;
    if (!runs_with(f, group) && !is_free(node)) return false;
    if (are_codes_of_other_sums(f, node, group)) return false;
    if (node->op == OP_MATMUL && access == group->in_order) return anchors_piece(node, group);
    if (access->reach != REACH_PROLOGUE && needs_whole_sums(f, node))
        return takes_anchor(access) || (access == group->in_order && !group->anchor);
    if (node->op == OP_REDUCE && access == group->each_row)
        return group->reductions.count < MOST_REDUCTIONS && domain_equal(domain_of_reduce(node), group->domain);
    if (access->reach == REACH_PROLOGUE) return joins_prologue(f, node, access);
    if (sums_products(node->op) || node->op == OP_REDUCE) return takes_anchor(access);
    if (is_free(node)) return true;
    if (access->reach == REACH_REPEATED) return access->is_index && is_integer_arithmetic(node);
    if (node->op == OP_CONCAT) return !group->only_reshapes && concat_is_worth_inlining(f, node);
    return !would_split_normalisation(f, node, access);
}

static const Access *view_access(Fuser *f, const Node *view, const Access *access) {
    if (view_is_reshape(view)) return access;
    const Access *row = row_access(f, view, access);
    if (row) return row;
    if (access->reach == REACH_ALIGNED && view_is_dense(view)) return access_through(f, access, view, REACH_ALIGNED);
    bool repeats = rereads(access) || view_shows_any_twice(view);
    return access_through(f, access, view, repeats ? REACH_REPEATED : REACH_ONCE);
}

static void join(Fuser *f, const Node *node, const Access *access) {
    Group *group = access->group;
    PUSH(f->job, group->members, node);
    group->only_reshapes &= node->op == OP_VIEW && view_is_reshape(node);
    if (node->op == OP_VIEW) {
        use(f, node->sources[0], view_access(f, node, access));
    } else if (node->op == OP_REDUCE) {
        join_reduction(f, node, access);
    } else if (node->op == OP_ATTEND) {
        join_attention(f, node, access);
    } else if (op_is_contraction(node->op)) {
        *(group->anchor ? &group->scores : &group->anchor) = node;
        if (node == group->anchor) group->anchor_access = access;
        use_operands(f, node, group);
    } else if (op_is_elementwise(node->op)) {
        for (int s = 0; s < node->source_count; s++) use(f, node->sources[s], access);
    } else {
        for (int s = 0; s < node->source_count; s++) {
            bool repeats = rereads(access) || (node->op == OP_GATHER && node->sources[s]->count < node->count);
            Access own = {group, repeats ? REACH_REPEATED : REACH_ONCE, .is_index = node->op == OP_GATHER && s == 1};
            use(f, node->sources[s], job_copy(f->job, &own, sizeof own));
        }
    }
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
            use(f, part, new_group(f, part, home, true));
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
        use(f, source, access);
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
        join(f, node, access);
        return;
    }
    access->group->anchor = node;
    PUSH(f->job, access->group->members, node);
    for (int s = node->op == OP_SCATTER; s < node->source_count; s++)
        use(f, node->sources[s], new_access(f, access->group, REACH_REPEATED));
    if (node->op != OP_SCATTER) return;
    Facts *base = facts_of(f, node->sources[0]);
    if (node_is_in_place(node))
        base->must_store = base->is_read_in_pieces = true;
    else
        use(f, node->sources[0], new_group(f, node->sources[0], changing_home(f, (*home)->tensor), true));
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
            use(f, source, new_group(f, source, whole_home(f, group->operands[i]), true));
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
    if (is_free(node) || is_dequantising(node)) return true;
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
    } else if (!stored && !facts->shared && joins(f, node, facts->access)) {
        join(f, node, facts->access);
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
    if (home->tensor->is_state && !is_widened && whole->op != OP_CONCAT && !is_free(whole) &&
        may_live_elsewhere(f, whole))
        s->homes[whole->id] = home; /* such as an optimiser's running mean, which the parameter's kernel reads */
    else
        use(f, node, new_group(f, node, home, true));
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
