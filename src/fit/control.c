/* Branches and loops become blocks of the script, and their results variables. */
#include "fit/fitter.h"

enum { MOST_WASTED_WORK = 1 << 14 }; /* elements or products; less than this is quicker than asking the device */

static Fitted read_variable(Fitter *f, int variable, int version, const Layout *layout) {
    DType t = f->script.variables.items[variable].dtype;
    return fitted_as(f, node_variable(f->g, (VariableRead){variable, 0, version}, t, layout_rooms(f, layout)), layout);
}

static int variable_for(Fitter *f, DType t, const Layout *layout) {
    return add_variable(f, t, shape_count(layout_rooms(f, layout)));
}

/* The value's own sizes, in these rooms. */
static void store_in_rooms(Fitter *f, int variable, const Node *value, const Layout *rooms) {
    Layout layout = {.rank = rooms->rank};
    for (int i = 0; i < layout.rank; i++)
        layout.axes[i] = (Spread){1, {{value->shape.dims[i], rooms->axes[i].runs[0].room}}};
    add_statement(f, STORE_VARIABLE, variable, convert(f, fitted(f, value), &layout).node);
}

/* ---- Branches ---- */

static bool is_cheap_to_run_both(Fitter *f, const Node *branch) {
    int count = (int)branch->as.control.count;
    const Node *const *yes = branch_arm(branch, true), *const *no = branch_arm(branch, false);
    for (int i = 0; i < count; i++)
        if (shape_varies(yes[i]->shape) || !shape_equal(yes[i]->shape, no[i]->shape)) return false;
    NodeList nodes = graph_reach_outside(f->job, f->g, yes, 2 * count, &f->fitted);
    int64_t work = 0;
    for (int i = 0; i < nodes.count && work <= MOST_WASTED_WORK; i++) {
        const Node *node = nodes.items[i];
        if (op_is_varying(node->op) || node->op == OP_CUSTOM || shape_varies(node->shape)) return false;
        if (node->constant || node->op == OP_VIEW || node->op == OP_INPUT) continue;
        const Node *last = node->sources[node->source_count - 1];
        bool contracts = node->op == OP_MATMUL || node->op == OP_CONV;
        work += contracts ? node->count * (last->count / last->shape.dims[0] / last->shape.dims[last->shape.rank - 1])
                          : max64(node->count, min64(last->count, INT32_MAX));
    }
    return work <= MOST_WASTED_WORK;
}

static const Fitted *run_both(Fitter *f, const Node *branch, Fitted *results) {
    int count = (int)branch->as.control.count;
    fit_all(f, branch_arm(branch, true), 2 * count);
    for (int i = 0; i < count; i++) {
        results[i] = fitted(f, branch_arm(branch, true)[i]);
        results[i].node = node_select(f->g, fitted(f, branch->sources[0]).node, results[i].node,
                                      fitted(f, branch_arm(branch, false)[i]).node);
    }
    return results;
}

const Fitted *fit_branch(Fitter *f, const Node *branch) {
    Graph *g = f->g;
    int count = (int)branch->as.control.count, first_variable = f->script.variables.count;
    Fitted *results = NEW(f->job, Fitted, count);
    if (is_cheap_to_run_both(f, branch)) return run_both(f, branch, results);
    for (int i = 0; i < count; i++) {
        Layout layout = plain_layout(f, branch_arm(branch, true)[i]->shape),
               other = plain_layout(f, branch_arm(branch, false)[i]->shape);
        for (int axis = 0; axis < layout.rank; axis++)
            layout.axes[axis].runs[0].room = max64(layout.axes[axis].runs[0].room, other.axes[axis].runs[0].room);
        results[i] = read_variable(f, variable_for(f, branch_arm(branch, true)[i]->dtype, &layout), 0, &layout);
    }
    Size condition = size_in(f, branch->sources[0]), reached = f->reached;
    bool is_given = size_is_given(g, condition);
    int word = is_given ? 0 : add_report_words(f, 1);
    if (!is_given) add_statement(f, STORE_REPORT, word, node_cast(g, fitted(f, branch->sources[0]).node, DT_I64));
    for (int taken = 1; taken >= 0; taken--) {
        int learned = f->learned.count;
        Size runs = taken ? condition : size_sub(g, 1, condition);
        add_statement(f,
                      is_given ? OPEN_WHEN
                      : taken  ? OPEN_IF
                               : OPEN_UNLESS,
                      is_given ? (int)formula_of(f, runs) : word, NULL);
        f->reached = is_given && reached >= 0 ? size_min(g, reached, runs) : -1;
        fit_all(f, branch_arm(branch, taken), count);
        for (int i = 0; i < count; i++)
            store_in_rooms(f, first_variable + i, branch_arm(branch, taken)[i], results[i].layout);
        add_statement(f, CLOSE, 0, NULL);
        forget_since(f, learned);
    }
    f->reached = reached;
    return results;
}

/* ---- Loops ---- */

typedef struct {
    Fitter *f;
    const Node *node;
    int count, first_variable, word;
    Fitted *values;
} Looping;

/* The values as they are from here on. */
static void read_values(Looping *l) {
    Fitter *f = l->f;
    int version = ++f->versions;
    for (int i = 0; i < l->count; i++)
        l->values[i] = read_variable(f, l->first_variable + i, version, l->values[i].layout);
}

static int report_whether_to_go_on(Looping *l) {
    Graph *g = l->f->g;
    read_values(l);
    const Node *more = node_binary(g, OP_LT, l->values[LOOP_TRIP].node, fitted(l->f, l->node->sources[0]).node);
    return add_statement(l->f, STORE_REPORT, l->word,
                         node_cast(g, node_binary(g, OP_AND, more, l->values[LOOP_CONDITION].node), DT_I64));
}

/* A next value may read any of the present ones, so all are put aside before any is replaced. The trip's number reads
 * only itself. */
static void store_nexts(Looping *l, const bool *in_place) {
    Fitter *f = l->f;
    const Node *const *nexts = loop_nexts(l->node);
    int *asides = NEW(f->job, int, l->count);
    for (int i = LOOP_CONDITION; i < l->count; i++) {
        if (in_place[i]) {
            add_statement(f, STORE_IN_PLACE, l->first_variable + i, fitted(f, nexts[i]).node);
        } else if (nexts[i] != loop_leaves(l->node)[i]) {
            asides[i] = variable_for(f, nexts[i]->dtype, l->values[i].layout);
            store_in_rooms(f, asides[i], nexts[i], l->values[i].layout);
        }
    }
    const Node **copies = NEW(f->job, const Node *, l->count);
    for (int i = LOOP_CONDITION; i < l->count; i++) {
        if (!asides[i]) continue;
        Layout layout = layout_copy(l->values[i].layout);
        for (int axis = 0; axis < layout.rank; axis++) layout.axes[axis].runs[0].size = nexts[i]->shape.dims[axis];
        copies[i] = node_with_live(f->g, read_variable(f, asides[i], 0, &layout).node, layout_live(f, &layout));
    }

    /* Tensors go by sizes that may be carried too, and those come before them. */
    for (int scalars = 0; scalars < 2; scalars++)
        for (int i = LOOP_CONDITION; i < l->count; i++)
            if (copies[i] && (copies[i]->shape.rank == 0) == scalars)
                add_statement(f, STORE_VARIABLE, l->first_variable + i, copies[i]);
    add_statement(f, STORE_VARIABLE, l->first_variable + LOOP_TRIP, fitted(f, nexts[LOOP_TRIP]).node);
}

static void fit_body(Looping *l) {
    Fitter *f = l->f;
    const Node *const *leaves = loop_leaves(l->node), *const *nexts = loop_nexts(l->node);
    int learned = f->learned.count;
    bool *in_place = NEW(f->job, bool, l->count);
    read_values(l);
    for (int i = 0; i < l->count; i++) {
        if (leaves[i]->op != OP_CARRIED) continue;
        Fitted value = l->values[i];
        value.node = node_with_live(f->g, value.node, layout_live(f, value.layout));
        learn(f, &f->fitted, leaves[i], job_copy(f->job, &value, sizeof value));
        in_place[i] = plan_in_place(f, leaves[i], nexts[i]);
    }
    fit_all(f, nexts, l->count);
    store_nexts(l, in_place);
    forget_since(f, learned);
}

static bool is_true(const Node *condition) {
    Scalar value;
    return node_is_uniform(condition, &value) && value.i;
}

static bool has_reported_check(const Fitter *f, int since) {
    while (since < f->checks.count && f->checks.items[since].kind == CHECK_BEFORE) since++;
    return since < f->checks.count;
}

const Fitted *fit_loop(Fitter *f, const Node *node) {
    Graph *g = f->g;
    Looping l = {f, node, (int)node->as.control.count, f->script.variables.count, add_report_words(f, 1)};
    l.values = NEW(f->job, Fitted, l.count);
    for (int i = 0; i < l.count; i++) {
        Layout layout = plain_layout(f, loop_leaves(node)[i]->shape);
        l.values[i] = read_variable(f, variable_for(f, loop_leaves(node)[i]->dtype, &layout), 0, &layout);
    }
    for (int i = 0; i < l.count; i++) store_in_rooms(f, l.first_variable + i, loop_firsts(node)[i], l.values[i].layout);

    Size limit = size_in(f, node->sources[0]), reached = f->reached;
    bool is_counted = size_is_given(g, limit) && is_true(loop_firsts(node)[LOOP_CONDITION]) &&
                      is_true(loop_nexts(node)[LOOP_CONDITION]);
    int first_test = report_whether_to_go_on(&l), checks = f->checks.count;
    int opening = add_statement(f, OPEN_WHILE, l.word, NULL);
    f->reached = is_counted && reached >= 0 ? size_min(g, reached, size_less(g, 0, limit)) : -1;
    fit_body(&l);
    f->reached = reached;

    /* A later trip would overwrite a check's report, so then the host has to look after each. */
    if (is_counted && !has_reported_check(f, checks)) {
        f->script.statements.items[first_test] = (Statement){STATEMENT_NONE};
        f->script.statements.items[opening] = (Statement){OPEN_REPEAT, (int)formula_of(f, limit)};
    } else {
        report_whether_to_go_on(&l);
    }
    add_statement(f, CLOSE, 0, NULL);
    read_values(&l);
    return l.values;
}
