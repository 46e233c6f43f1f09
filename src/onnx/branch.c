#include "onnx/branch.h"

#include "graph/control.h"

typedef struct {
    Call *c;
    Arm *arm;
    void *context;
    bool taken;
    Values values;
    sprat_error error;
} Attempt;

static void import_arm(void *context) {
    Attempt *a = context;
    a->values = a->arm(a->c, a->taken, a->context);
}

static bool are_alike(const Value *a, const Value *b) {
    return a && b && a->kind == VALUE_TENSOR && b->kind == VALUE_TENSOR && a->type == b->type &&
           a->node->shape.rank == b->node->shape.rank;
}

static void choose_outputs(Call *c, const Node *condition, Values yes, Values no) {
    Graph *g = c->g;
    REQUIRE(g, yes.count == no.count, "its branches have %d and %d outputs", yes.count, no.count);
    NodeList arms[2] = {0};
    for (int i = 0; i < yes.count; i++) {
        if (!are_alike(yes.items[i], no.items[i])) continue;
        PUSH(g->job, arms[0], yes.items[i]->node);
        PUSH(g->job, arms[1], no.items[i]->node);
    }
    const Node **results = NEW(g->job, const Node *, arms[0].count);
    node_branch(g, condition, arms[0].items, arms[1].items, arms[0].count, results);
    for (int i = 0; i < yes.count; i++) {
        const Value *a = yes.items[i], *b = no.items[i],
                    apart = {.kind = VALUE_EITHER, .node = condition, .sides = {b, a}};
        if (!a || !b) continue;
        set_output_value(c, i,
                         are_alike(a, b) ? value_typed(c->im, *results++, a->type)
                         : a == b        ? a
                                         : job_copy(g->job, &apart, sizeof apart));
    }
}

static void take_only(Call *c, const Node *condition, const Attempt *good, const Attempt *bad) {
    Graph *g = c->g;
    Size holds = size_equal(g, size_of_element(g, condition, 0), good->taken);
    const char *message = job_format(g->job, "it takes a branch that cannot run: %s", bad->error.message);
    for (int i = 0; i < good->values.count; i++) {
        const Value *value = good->values.items[i];
        if (value && value->kind != VALUE_TENSOR) job_raise(g->job, &bad->error);
        if (value)
            set_output_value(c, i, value_typed(c->im, node_check(g, value->node, holds, 0, 0, message), value->type));
    }
}

void import_arms(Call *c, const Node *condition, Arm *arm, void *context) {
    Attempt arms[2];
    for (int taken = 1; taken >= 0; taken--) {
        arms[taken] = (Attempt){c, arm, context, taken};
        sprat_status status = import_try(c->im, import_arm, &arms[taken], &arms[taken].error);
        if (status != SPRAT_OK && status != SPRAT_INVALID) job_raise(c->g->job, &arms[taken].error);
    }
    if (arms[0].error.status && arms[1].error.status) job_raise(c->g->job, &arms[1].error);
    if (arms[0].error.status || arms[1].error.status)
        take_only(c, condition, &arms[!arms[1].error.status], &arms[!arms[0].error.status]);
    else
        choose_outputs(c, condition, arms[1].values, arms[0].values);
}

typedef struct {
    const Node *condition;
    void (*make)(Call *c);
} Split;

static Values call_one_side(Call *c, bool taken, void *context) {
    const Split *split = context;
    Call side = *c;
    side.inputs = (Values){0};
    side.outputs = NEW(c->g->job, const Value *, c->node->outputs.count);
    for (int i = 0; i < c->inputs.count; i++) {
        const Value *value = c->inputs.items[i];
        PUSH(c->g->job, side.inputs,
             value && value->kind == VALUE_EITHER && value->node == split->condition ? value->sides[taken] : value);
    }
    count_visit(c->im);
    if (!call_for_either(&side, split->make)) split->make(&side);
    return (Values){side.outputs, c->node->outputs.count};
}

bool call_for_either(Call *c, void (*make)(Call *c)) {
    for (int i = 0; i < c->inputs.count; i++) {
        if (!c->inputs.items[i] || c->inputs.items[i]->kind != VALUE_EITHER) continue;
        import_arms(c, c->inputs.items[i]->node, call_one_side, &(Split){c->inputs.items[i]->node, make});
        return true;
    }
    return false;
}
