/* Visits nodes from the result back, so that a node has all of its cotangent before it hands any on. */
#include "gradient/rules.h"

#include "graph/control.h"
#include <string.h>

#define PREFIX "gradient of "

typedef struct {
    bool is_end, is_wanted, is_always_needed;
    NodeList shares;
    const Node **results; /* of a branch or a loop: the cotangent of each */
} Facts;

struct Sweep {
    Graph *g;
    int first, end; /* only nodes with these ids can lie between the ends and the seeds */
    Facts *facts;
    bool passes_ends;
};

static Facts *facts_of(const Sweep *s, const Node *node) {
    return node->id >= s->first && node->id < s->end ? &s->facts[node->id - s->first] : NULL;
}

bool sweep_wants(const Sweep *sweep, const Node *node) {
    return facts_of(sweep, node) && facts_of(sweep, node)->is_wanted;
}

bool sweep_always_needs(const Sweep *sweep, const Node *node) {
    const Facts *facts = facts_of(sweep, node);
    return facts && (facts->is_end || facts->is_always_needed);
}

static bool is_control(const Node *node) { return node->op == OP_BRANCH || node->op == OP_LOOP; }
static int first_operand(const Node *node) { return node->op == OP_MARK; }

static bool has_wanted_operand(const Sweep *s, const Node *node) {
    for (int i = first_operand(node); i < node->source_count; i++)
        if (sweep_wants(s, node->sources[i])) return true;
    return false;
}

static const Node *pull_check(Graph *g, const Node *y, const Node *dy, int source) {
    return node_assume(g, dy, y->sources[source]->shape);
}

static const Node *pull_reshape(Graph *g, const Node *y, const Node *dy, int source) {
    return node_reshape(g, dy, y->sources[source]->shape);
}

static Rule *rule_for(Graph *g, const Node *node) {
    static Rule *const rules[OP_COUNT] = {
        [OP_VIEW] = pull_view,     [OP_ARRANGE] = pull_arrange, [OP_RESHAPE] = pull_reshape,
        [OP_PAD] = pull_pad,       [OP_CONCAT] = pull_concat,   [OP_UPDATE] = pull_update,
        [OP_GATHER] = pull_gather, [OP_SCATTER] = pull_scatter, [OP_REDUCE] = pull_reduce,
        [OP_SCAN] = pull_scan,     [OP_MATMUL] = pull_matmul,   [OP_CONV] = pull_conv,
        [OP_CHECK] = pull_check,   [OP_MARK] = pull_mark};
    Rule *rule = op_is_elementwise(node->op) && node->op != OP_BITCAST ? pull_elementwise : rules[node->op];
    if (!rule)
        job_fail(g->job, SPRAT_UNSUPPORTED, "%s'%s' has no gradient", node->op == OP_CUSTOM ? "the custom kernel " : "",
                 node->origin);
    return rule;
}

static void give(Sweep *s, Share share) {
    if (!share.cotangent || !sweep_wants(s, share.node)) return;
    PUSH(s->g->job, facts_of(s, share.node)->shares, node_assume(s->g, share.cotangent, share.node->shape));
}

static void give_all(Sweep *s, Shares shares) {
    for (int i = 0; i < shares.count; i++) give(s, shares.items[i]);
}

static void hand_on(Sweep *s, const Node *y, const Node *dy) {
    Graph *g = s->g;
    if (y->op == OP_RESULT) {
        Facts *control = facts_of(s, y->sources[0]);
        if (!control->results) control->results = NEW(g->job, const Node *, y->sources[0]->as.control.count);
        control->results[y->as.control.index] = dy;
    } else if (node_is_marked(y, MARK_ATTENTION)) {
        give_all(s, pull_attention(g, s, y, dy));
    } else {
        for (int i = first_operand(y); i < y->source_count; i++)
            if (sweep_wants(s, y->sources[i])) give(s, (Share){y->sources[i], rule_for(g, y)(g, y, dy, i)});
    }
}

static void visit(Sweep *s, const Node *node) {
    Graph *g = s->g;
    Facts *facts = facts_of(s, node);
    if (!facts->shares.count && !facts->results) return;
    g->origin = node->op == OP_MARK ? node->sources[0]->origin : node->origin;
    if (strncmp(g->origin, PREFIX, strlen(PREFIX)) != 0) g->origin = job_format(g->job, PREFIX "%s", g->origin);
    if (facts->results) {
        give_all(s, (node->op == OP_LOOP ? pull_loop : pull_branch)(g, s, node, facts->results));
        return;
    }
    facts->shares.items[0] = sum_of_shares(g, facts->shares);
    facts->shares.count = 1;
    if (has_wanted_operand(s, node) && (!facts->is_end || s->passes_ends)) hand_on(s, node, facts->shares.items[0]);
}

static void note_what_is_always_needed(Sweep *s, Shares seeds) {
    NodeList roots = {0};
    for (int i = 0; i < seeds.count; i++) PUSH(s->g->job, roots, seeds.items[i].node);
    NodeList needed = graph_reach_outside(s->g->job, s->g, roots.items, roots.count, NULL);
    for (int i = 0; i < needed.count; i++)
        if (facts_of(s, needed.items[i])) facts_of(s, needed.items[i])->is_always_needed = true;
}

static const Node **sweep(Graph *g, Shares seeds, NodeList ends, bool passes_ends) {
    Sweep s = {.g = g, .first = g->nodes.count, .passes_ends = passes_ends};
    for (int i = 0; i < ends.count; i++) s.first = (int)min64(s.first, ends.items[i]->id);
    s.end = s.first;
    for (int i = 0; i < seeds.count; i++) s.end = (int)max64(s.end, seeds.items[i].node->id + 1);
    s.facts = NEW(g->job, Facts, s.end - s.first);
    for (int i = 0; i < ends.count; i++)
        if (facts_of(&s, ends.items[i])) facts_of(&s, ends.items[i])->is_end = true;
    bool branches = false;
    for (int id = s.first; id < s.end; id++) {
        const Node *node = g->nodes.items[id];
        Facts *facts = facts_of(&s, node);
        bool has_cotangent = dtype_is_float(node->dtype) || is_control(node);
        facts->is_wanted = has_cotangent && (facts->is_end || has_wanted_operand(&s, node));
        branches |= node->op == OP_BRANCH;
    }
    if (branches) note_what_is_always_needed(&s, seeds);

    const char *origin = g->origin;
    give_all(&s, seeds);
    for (int id = s.end - 1; id >= s.first; id--) visit(&s, g->nodes.items[id]);
    g->origin = origin;
    const Node **cotangents = NEW(g->job, const Node *, ends.count);
    for (int i = 0; i < ends.count; i++) {
        const Facts *facts = facts_of(&s, ends.items[i]);
        if (facts && facts->shares.count) cotangents[i] = facts->shares.items[0];
    }
    return cotangents;
}

const Node **pull_to(Graph *g, Shares seeds, NodeList ends) { return sweep(g, seeds, ends, false); }

/* Zeros would hide that the only way from a variable to the result is through integers, as in a quantised model.
 * Conditions and indices only choose, so zeros are right for them. */
static void refuse_if_cut_off(Graph *g, const Node *result, const Node *variable) {
    const Node **cut = NEW(g->job, const Node *, g->nodes.count); /* on the way to each; or the variable, if none */
    cut[variable->id] = variable;
    for (int id = variable->id + 1; id <= result->id; id++) {
        const Node *node = g->nodes.items[id];
        for (int i = first_operand(node); i < node->source_count; i++) {
            bool only_chooses = i == 1 && (node->op == OP_GATHER || node->op == OP_SCATTER);
            if (!only_chooses && cut[node->sources[i]->id] && cut[id] != variable) cut[id] = cut[node->sources[i]->id];
        }
        if (cut[id] == variable && !dtype_is_float(node->dtype) && !is_control(node)) cut[id] = node;
        if (node->dtype == DT_BOOL && !is_control(node)) cut[id] = NULL;
    }
    const Node *culprit = cut[result->id];
    if (culprit && culprit != variable)
        job_fail(g->job, SPRAT_UNSUPPORTED, "'%s' has no gradient, since it gives %s", culprit->origin,
                 dtype_name(culprit->dtype));
}

void gradient_of(Graph *g, const Node *result, const Node *cotangent, NodeList variables, const Node **gradients) {
    const Node **found = sweep(g, (Shares){&(Share){result, cotangent}, 1, 1}, variables, true);
    for (int i = 0; i < variables.count; i++) {
        if (!found[i]) refuse_if_cut_off(g, result, variables.items[i]);
        gradients[i] = or_zeros(g, found[i], variables.items[i]);
    }
}
