#include "schedule/join.h"

#include "schedule/bytes.h"

enum {
    MOST_REDUCTIONS = 8,
    MOST_REPEATED_SCALINGS = 4,
    MOST_INLINED_PARTS = 4, /* each part of an inlined concatenation is a branch for every element */
    MOST_INLINED_ELEMENTS = 4096
};

static bool sums_products(Op op) { return op_is_contraction(op) || op == OP_ATTEND; }

void gather_facts(Fuser *f, const Node *node) {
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

/* ---- Accesses ---- */

const Access *new_access(Fuser *f, Group *group, Reach reach) {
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

void note_use(Fuser *f, const Node *node, const Access *access) {
    Facts *facts = facts_of(f, node);
    facts->shared |= facts->access && facts->access != access;
    facts->reread |= rereads(access);
    facts->access = access;
}

/* ---- Contractions ---- */

static bool takes_prologue(const Fuser *f, const Node *matmul) {
    const Node *a = matmul->sources[0];
    if (matmul->op != OP_MATMUL || !f->traits->takes_prologue || lies_by_columns(a)) return false;
    return (facts_of(f, a)->newest || a->count <= SMALL_INPUT_ELEMENTS) &&
           f->traits->takes_prologue(matmul, f->traits->target);
}

bool steps_by_one(const Node *view, int axis) {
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
        note_use(f, node->sources[0], new_access(f, group, REACH_PROLOGUE));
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
    for (int i = 0; i < formulas.read.count; i++)
        note_use(f, formulas.read.items[i], new_access(f, group, REACH_REPEATED));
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
    note_use(f, node->sources[0], group->each_element);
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

/* ---- Joining ---- */

bool is_free_to_repeat(const Node *node) {
    if (node->op == OP_CAST) return dtype_widened(node->sources[0]->dtype) == node->dtype;
    return node->op == OP_VIEW || node->op == OP_PAD;
}

bool runs_with(const Fuser *f, const Group *group) {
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
    if (is_free_to_repeat(node)) return true;
    if (is_epilogue(f, node) && !reads_only_what_is_read(f, node, access))
        return could_be_scores(f, access->group, facts->newest);
    return op_is_elementwise(node->op) && !would_split_normalisation(f, node, access);
}

/* A contraction's sums are not stored as halves on their way to a wider type. */
static bool needs_whole_sums(const Fuser *f, const Node *node) {
    return node->op == OP_CAST && is_free_to_repeat(node) && sums_products(node->sources[0]->op) &&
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

bool joins_group(const Fuser *f, const Node *node, const Access *access) {
    const Group *group = access->group;
    if (!has_room_for(f, group, node) || op_is_line(node->op) || node->op == OP_ASSEMBLE) return false;
    if (!runs_with(f, group) && !is_free_to_repeat(node)) return false;
    if (are_codes_of_other_sums(f, node, group)) return false;
    if (node->op == OP_MATMUL && access == group->in_order) return anchors_piece(node, group);
    if (access->reach != REACH_PROLOGUE && needs_whole_sums(f, node))
        return takes_anchor(access) || (access == group->in_order && !group->anchor);
    if (node->op == OP_REDUCE && access == group->each_row)
        return group->reductions.count < MOST_REDUCTIONS && domain_equal(domain_of_reduce(node), group->domain);
    if (access->reach == REACH_PROLOGUE) return joins_prologue(f, node, access);
    if (sums_products(node->op) || node->op == OP_REDUCE) return takes_anchor(access);
    if (is_free_to_repeat(node)) return true;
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

void join_group(Fuser *f, const Node *node, const Access *access) {
    Group *group = access->group;
    PUSH(f->job, group->members, node);
    group->only_reshapes &= node->op == OP_VIEW && view_is_reshape(node);
    if (node->op == OP_VIEW) {
        note_use(f, node->sources[0], view_access(f, node, access));
    } else if (node->op == OP_REDUCE) {
        join_reduction(f, node, access);
    } else if (node->op == OP_ATTEND) {
        join_attention(f, node, access);
    } else if (op_is_contraction(node->op)) {
        *(group->anchor ? &group->scores : &group->anchor) = node;
        if (node == group->anchor) group->anchor_access = access;
        use_operands(f, node, group);
    } else if (op_is_elementwise(node->op)) {
        for (int s = 0; s < node->source_count; s++) note_use(f, node->sources[s], access);
    } else {
        for (int s = 0; s < node->source_count; s++) {
            bool repeats = rereads(access) || (node->op == OP_GATHER && node->sources[s]->count < node->count);
            Access own = {group, repeats ? REACH_REPEATED : REACH_ONCE, .is_index = node->op == OP_GATHER && s == 1};
            note_use(f, node->sources[s], job_copy(f->job, &own, sizeof own));
        }
    }
}
