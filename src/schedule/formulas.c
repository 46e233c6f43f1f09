/* Decides how much of a mask or a bias attention computes at each point. Whatever is cheap and made of positions or of
 * smaller tensors is computed, so that nothing as large as the scores is stored, and a target sees the comparisons. */
#include "schedule/attention.h"

#include "schedule/domain.h"

enum { MOST_OPTIONAL_STEPS = 48 };

typedef struct {
    bool has_hole, is_worthwhile;
    bool is_reached;
} Findings;

static bool is_leaf(Graph *g, const Node *node) {
    (void)g;
    return node->op != OP_VIEW && !op_is_elementwise(node->op);
}

static bool is_cheap(const Node *node) { return !op_is_math(node->op) && node->op != OP_POW && node->op != OP_REM; }

static bool spreads(const Node *node) {
    return node->op == OP_VIEW && node->sources[0]->count > 1 && view_shows_any_twice(node);
}

/* Returns how many elementwise steps are worth computing and need not be. */
static int mark(Graph *g, NodeList nodes, Findings *marks) {
    int optional = 0;
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        Findings *own = &marks[node->id];
        *own = (Findings){node->op == OP_HOLE, node->op == OP_IOTA};
        if (is_leaf(g, node)) continue;
        own->is_worthwhile = spreads(node) || (node->count == 1 && !node->constant);
        for (int s = 0; s < node->source_count; s++) {
            own->has_hole |= marks[node->sources[s]->id].has_hole;
            own->is_worthwhile |= marks[node->sources[s]->id].is_worthwhile;
        }
        own->is_worthwhile &= is_cheap(node);
        optional += own->is_worthwhile && !own->has_hole && node->op != OP_VIEW;
    }
    return optional;
}

Formulas attention_formulas(Graph *g, const Node *attend) {
    NodeList nodes = graph_reach(g, attend->sources, ATTEND_QUERIES, is_leaf);
    Findings *marks = job_borrow(g->job, (size_t)attend->id * sizeof(Findings));
    bool is_short = mark(g, nodes, marks) <= MOST_OPTIONAL_STEPS;
    for (int s = 0; s < ATTEND_QUERIES; s++) marks[attend->sources[s]->id].is_reached = true;
    Formulas formulas = {0};
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Node *node = nodes.items[i];
        Findings own = marks[node->id];
        if (!own.is_reached) continue;
        if (own.has_hole || (own.is_worthwhile && is_short) || (node->op == OP_VIEW && !node->constant)) {
            PUSH(g->job, formulas.computed, node);
            for (int s = 0; s < node->source_count; s++) marks[node->sources[s]->id].is_reached = true;
        } else {
            PUSH(g->job, formulas.read, node);
        }
    }
    job_return(g->job, marks);
    return formulas;
}
