/* Finds attention by its structure, from each matmul back: a tail that is linear in the probabilities, a softmax, any
 * elementwise chain, and the matmul of the scores. */
#include "schedule/attention.h"

#include "graph/intern.h"
#include "schedule/domain.h"
#include <math.h>

enum { MOST_TAIL_STEPS = 8, MOST_CHAIN_STEPS = 64 };

typedef struct {
    Graph *g;
    int *readers;        /* by node id */
    const Node **images; /* by node id */
} Finder;

typedef struct {
    const Node *product, *scores;             /* the two matmuls */
    const Node *probabilities, *exp, *logits; /* the softmax */
    const Node *sink;                         /* or NULL: one more logit in each row, which has no value */
    NodeList tail;                            /* from the product's operand back to the probabilities, without them */
    NodeList chain;                           /* from the scores to the logits */
    NodeList inside;                          /* all that the scores pass through, which nothing else may read */
} Match;

AttentionSizes attention_sizes(const Node *attend) {
    const int64_t *dims = attend->shape.dims, rows = attend->count / dims[3];
    return (AttentionSizes){attend->dtype,
                            dims[0],
                            dims[1],
                            dims[2],
                            attend->sources[ATTEND_LOGIT]->count / rows,
                            attend->sources[ATTEND_QUERIES]->count / rows,
                            dims[3]};
}

/* ---- Matching ---- */

static bool is_reshape(const Node *node) { return node->op == OP_VIEW && view_is_reshape(node); }
static bool is_single_or_half(DType t) { return dtype_is_float(t) && dtype_widened(t) == DT_F32; }

static bool is_float_cast(const Node *node) {
    return node->op == OP_CAST && is_single_or_half(node->dtype) && is_single_or_half(node->sources[0]->dtype);
}

static bool is_number(const Node *node, double number) {
    Scalar value;
    return node_is_uniform(node, &value) && value.f == number;
}

static bool contains(NodeList nodes, const Node *node) {
    for (int i = 0; i < nodes.count; i++)
        if (nodes.items[i] == node) return true;
    return false;
}

/* Notes a node as inside the attention, with any reshapes below it, and returns what they reshape. */
static const Node *enter(Finder *f, Match *m, const Node *node) {
    for (;; node = node->sources[0]) {
        if (!contains(m->inside, node)) PUSH(f->g->job, m->inside, node);
        if (!is_reshape(node)) return node;
    }
}

/* What a view spreads over the keys, or NULL. */
static const Node *enter_spread(Finder *f, Match *m, const Node *view) {
    Domain domain;
    view = enter(f, m, view);
    if (view->op != OP_VIEW || !view_repeats_rows(view, &domain)) return NULL;
    int last = domain.shape.rank - 1;
    bool is_over_keys =
        domain.reduced == 1U << last && domain.shape.dims[last] == m->product->sources[0]->shape.dims[2];
    return is_over_keys ? enter(f, m, view->sources[0]) : NULL;
}

static bool reduces_keys(Finder *f, Match *m, const Node *reduce, Op combine, const Node *x) {
    if (!reduce || reduce->op != OP_REDUCE || reduce->as.combine != combine) return false;
    Domain domain = domain_of_reduce(reduce);
    return domain.reduced == 1U << (domain.shape.rank - 1) && reduce->counted == m->product->counted &&
           enter(f, m, reduce->sources[0]) == x;
}

/* Takes a sink out of max(top, sink), and out of total + exp(sink - that). */
static bool enter_sink(Finder *f, Match *m, const Node **top, const Node **total) {
    m->sink = NULL;
    if (!*top || !*total || (*top)->op != OP_MAX) return true;
    if ((*total)->op != OP_ADD || (*total)->sources[1]->op != OP_EXP) return false;
    const Node *shifted = enter(f, m, enter(f, m, (*total)->sources[1])->sources[0]);
    m->sink = (*top)->sources[1];
    if (shifted->op != OP_SUB || shifted->sources[0] != m->sink || shifted->sources[1] != *top) return false;
    *top = enter(f, m, (*top)->sources[0]);
    *total = enter(f, m, (*total)->sources[0]);
    return true;
}

/* exp(x - max x), over its sum or times the inverse of that. */
static bool match_softmax(Finder *f, Match *m, const Node *p) {
    if ((p->op != OP_MUL && p->op != OP_DIV) || without_reshapes(p->sources[0])->op != OP_EXP) return false;
    const Node *exp = enter(f, m, p->sources[0]), *shifted = enter(f, m, exp->sources[0]);
    const Node *total = enter_spread(f, m, p->sources[1]);
    if (!total || shifted->op != OP_SUB) return false;
    if (p->op == OP_MUL)
        total = total->op == OP_DIV && is_number(total->sources[0], 1) ? enter(f, m, total->sources[1]) : NULL;
    m->probabilities = p, m->exp = exp, m->logits = enter(f, m, shifted->sources[0]);
    const Node *top = enter_spread(f, m, shifted->sources[1]);
    return enter_sink(f, m, &top, &total) && reduces_keys(f, m, total, OP_ADD, exp) &&
           reduces_keys(f, m, top, OP_MAX, m->logits);
}

/* Whether a step of a tail gives source `s`, a multiple of it, or zero. */
static bool is_linear_in(const Node *step, int s) {
    if (step->op == OP_SELECT) return s > 0 && is_number(step->sources[3 - s], 0);
    return step->op == OP_MUL || (s == 0 && (step->op == OP_DIV || is_reshape(step) || is_float_cast(step)));
}

static bool match_tail(Finder *f, Match *m, const Node *node) {
    Match before = *m;
    if (!contains(m->inside, node)) PUSH(f->g->job, m->inside, node);
    int entered = m->inside.count;
    if (match_softmax(f, m, node)) return true;
    m->inside.count = entered;
    PUSH(f->g->job, m->tail, node);
    for (int s = 0; m->tail.count <= MOST_TAIL_STEPS && s < node->source_count; s++)
        if (is_linear_in(node, s) && !node->sources[s]->constant && match_tail(f, m, node->sources[s])) return true;
    *m = before;
    return false;
}

static int passed_source(const Node *select) { return is_number(select->sources[2], 0) ? 1 : 2; }

/* Whether a SELECT of the tail puts zero for NaN and keeps the rest. The test then belongs to the attention. */
static bool enter_nan_guard(Finder *f, Match *m, const Node *select) {
    int kept = passed_source(select);
    const Node *test = select->sources[0];
    if (kept == 2 && test->op != OP_NOT) return false;
    const Node *is_number = kept == 2 ? test->sources[0] : test;
    if (is_number->op != OP_EQ || is_number->sources[0] != is_number->sources[1] ||
        is_number->sources[0] != select->sources[kept])
        return false;
    enter(f, m, test);
    enter(f, m, is_number);
    return true;
}

static bool ends_chain(Graph *g, const Node *node) {
    (void)g;
    return node->constant || (!op_is_elementwise(node->op) && !is_reshape(node));
}

static bool could_be_scores(const Match *m, const Node *node) {
    return node->op == OP_MATMUL && !node->counted && !node->sources[1]->constant && is_single_or_half(node->dtype) &&
           shape_equal(node->shape, m->product->sources[0]->shape);
}

static bool match_chain(Finder *f, Match *m) {
    NodeList nodes = graph_reach(f->g, &m->logits, 1, ends_chain);
    for (int i = 0; i < nodes.count && m->chain.count <= MOST_CHAIN_STEPS; i++) {
        const Node *node = nodes.items[i];
        bool follows = !m->scores && could_be_scores(m, node);
        if (follows) m->scores = node;
        for (int s = 0; !ends_chain(f->g, node) && s < node->source_count; s++)
            follows |= contains(m->chain, node->sources[s]);
        if (follows) PUSH(f->g->job, m->chain, node);
        if (follows && !contains(m->inside, node)) PUSH(f->g->job, m->inside, node);
    }
    return m->scores && m->chain.count <= MOST_CHAIN_STEPS;
}

/* Whether the scores reach nothing but the product, and reach the tail only as probabilities. */
static bool is_closed(Finder *f, Match *m) {
    for (int i = 0; i < m->tail.count; i++) {
        const Node *step = m->tail.items[i];
        int from_inside = 0;
        if (step->op == OP_SELECT && enter_nan_guard(f, m, step)) continue;
        for (int s = 0; s < step->source_count; s++) from_inside += contains(m->inside, step->sources[s]);
        if (from_inside > 1) return false;
    }
    if (m->sink && contains(m->inside, m->sink)) return false;
    int outside_readers = 0;
    for (int i = 0; i < m->inside.count; i++) {
        const Node *node = m->inside.items[i];
        outside_readers += f->readers[node->id];
        for (int s = 0; s < node->source_count; s++) outside_readers -= contains(m->inside, node->sources[s]);
    }
    return outside_readers == 1;
}

static bool match(Finder *f, Match *m) {
    const Node *product = m->product;
    return product->op == OP_MATMUL && is_single_or_half(product->dtype) && !product->sources[1]->constant &&
           match_tail(f, m, product->sources[0]) && match_chain(f, m) && is_closed(f, m);
}

/* ---- Operands ---- */

/* An operand's image without the constant factors and the widening that exporters put on queries and keys. The scores
 * take the factors instead, so that a cache or a slice is read where it lies. */
static const Node *bare(Finder *f, const Node *x, DType t, double *scale) {
    Scalar factor;
    if (x->constant || f->readers[x->id] > 1) return f->images[x->id];
    if (x->op == OP_VIEW) return node_view(f->g, bare(f, x->sources[0], t, scale), x->shape, x->as.view);
    if (x->op == OP_CAST && x->dtype == DT_F32 && x->sources[0]->dtype == t) return bare(f, x->sources[0], t, scale);
    if ((x->op != OP_MUL && x->op != OP_DIV) || !node_is_uniform(x->sources[1], &factor) ||
        !(fabs(factor.f) > 0x1p-6 && fabs(factor.f) < 0x1p6))
        return f->images[x->id];
    *scale *= x->op == OP_MUL ? factor.f : 1 / factor.f;
    return bare(f, x->sources[0], t, scale);
}

/* Values that are widened only to meet float32 weights are read as the halves that the scores were made of. */
static const Node *bare_values(Finder *f, const Node *x, DType t) {
    if (x->op == OP_VIEW) return node_view(f->g, bare_values(f, x->sources[0], t), x->shape, x->as.view);
    bool is_widened = x->op == OP_CAST && x->dtype == DT_F32 && dtype_is_half(t) && x->sources[0]->dtype == t;
    return f->images[(is_widened ? x->sources[0] : x)->id];
}

/* The axis of a view that repeats each `span` elements, or -1. */
static int repeating_axis(const Node *x, int64_t span) {
    for (int i = 0; x->op == OP_VIEW && i < x->shape.rank; i++)
        if (!x->as.view.strides[i] && x->shape.dims[i] > 1 && shape_span(x->shape, i + 1, x->shape.rank) == span)
            return i;
    return -1;
}

/* Heads whose keys and values are repeats of the same ones become a group. */
static void group_heads(Graph *g, AttentionSizes *sizes, const Node **keys, const Node **values) {
    int of_keys = repeating_axis(*keys, sizes->keys * sizes->depth);
    int of_values = repeating_axis(*values, sizes->keys * sizes->columns);
    if (of_keys < 0 || of_values < 0 || (*keys)->shape.dims[of_keys] != (*values)->shape.dims[of_values]) return;
    sizes->groups /= (*keys)->shape.dims[of_keys];
    sizes->heads *= (*keys)->shape.dims[of_keys];
    *keys = node_slice(g, *keys, of_keys, 0, 1, 1);
    *values = node_slice(g, *values, of_values, 0, 1, 1);
}

static AttentionSizes sizes_of(const Match *m) {
    const int64_t *dims = m->product->shape.dims;
    const Shape *softmax = &m->exp->shape;
    int64_t queries = softmax->rank > 1 ? softmax->dims[softmax->rank - 2] : 1;
    if (dims[1] % queries) queries = dims[1];
    return (AttentionSizes){m->product->dtype,
                            dims[0],
                            dims[1] / queries,
                            queries,
                            m->scores->shape.dims[2],
                            m->scores->sources[0]->shape.dims[2],
                            dims[2]};
}

/* ---- Formulas ---- */

static const Node *new_hole(Graph *g, HoleKind kind, const Node *in_place_of, Shape shape) {
    Attributes as = no_attributes;
    as.hole.kind = kind, as.hole.replaced = in_place_of->id;
    g->origin = in_place_of->origin;
    return node_intern(g, OP_HOLE, DT_F32, shape, &as, NULL, 0);
}

static const Node *single(Graph *g, double value) { return node_float(g, DT_F32, value); }

static const Node *image_of(Finder *f, const Node *node) {
    if (node->constant || !node->source_count) return node;
    const Node **sources = NEW(f->g->job, const Node *, node->source_count);
    for (int s = 0; s < node->source_count; s++) sources[s] = f->images[node->sources[s]->id];
    f->g->origin = node->origin;
    return node_with_sources(f->g, node, sources);
}

static const Node *logit_of(Finder *f, const Match *m, double scale) {
    Graph *g = f->g;
    const Node *score = new_hole(g, HOLE_SCORE, m->scores, m->scores->shape);
    f->images[m->scores->id] = node_narrow(g, node_binary(g, OP_MUL, score, single(g, scale)), m->scores->dtype);
    for (int i = 1; i < m->chain.count; i++) f->images[m->chain.items[i]->id] = image_of(f, m->chain.items[i]);
    return node_cast(g, f->images[m->logits->id], DT_F32);
}

/* bool [groups, rows, 1]: whether a mask, of the scores' size, holds for any key. */
static const Node *for_any_key(Graph *g, const Match *m, const Node *mask) {
    Shape rows = m->scores->shape, own = mask->shape;
    if (own.dims[own.rank - 1] != rows.dims[2]) own = (mask = node_reshape(g, mask, rows))->shape;
    for (int i = 0; mask->op == OP_VIEW && i < own.rank; i++)
        if (!mask->as.view.strides[i]) mask = node_slice(g, mask, i, 0, 1, 1);
    if (mask->shape.dims[own.rank - 1] > 1) {
        Node any = *node_reduce(g, OP_MAX, mask, 1U << (own.rank - 1));
        any.counted = m->product->counted;
        mask = node_intern_like(g, any);
    }
    own.dims[own.rank - 1] = rows.dims[2] = 1;
    return node_reshape(g, node_expand(g, mask, own), rows);
}

static const Node *total_of(Finder *f, const Match *m) {
    Graph *g = f->g;
    Shape rows = SHAPE(m->scores->shape.dims[0], m->scores->shape.dims[1], 1);
    const Node *total = new_hole(g, HOLE_TOTAL, m->exp, rows);
    if (!m->sink) return total;
    const Node *sink = node_cast(g, node_reshape(g, f->images[m->sink->id], rows), DT_F32);
    const Node *above = node_binary(g, OP_SUB, sink, new_hole(g, HOLE_TOP, m->exp, rows));
    return node_binary(g, OP_ADD, total, node_unary(g, OP_EXP, above));
}

/* A row with no finite top is NaN throughout after its softmax. A tail that selects may still give zeros for it, so
 * then the kernel keeps such a row's weights finite, and its factor decides. */
static void add_tail(Finder *f, Match *m, const Node **sources) {
    Graph *g = f->g;
    const Node *total = total_of(f, m);
    const Node *share = new_hole(g, HOLE_WEIGHT, m->probabilities, m->probabilities->shape), *keeps_nan = NULL;
    bool selects = false, drops_nan = false;
    for (int i = 0; i < m->tail.count; i++) selects |= m->tail.items[i]->op == OP_SELECT;
    if (selects) share = node_select(g, node_binary(g, OP_LT, share, single(g, INFINITY)), share, single(g, 0));
    for (int i = m->tail.count - 1; i >= 0; i--) {
        const Node *step = m->tail.items[i];
        g->origin = step->origin;
        share = node_reshape(g, share, step->shape);
        if (step->op == OP_MUL || step->op == OP_DIV) {
            const Node *factor = f->images[step->sources[contains(m->inside, step->sources[0])]->id];
            share = node_binary(g, step->op, share, node_cast(g, factor, DT_F32));
        } else if (step->op == OP_SELECT && enter_nan_guard(f, m, step)) {
            drops_nan = true;
        } else if (step->op == OP_SELECT) {
            const Node *keeps = f->images[step->sources[0]->id];
            if (passed_source(step) == 2) keeps = node_unary(g, OP_NOT, keeps);
            share = node_select(g, keeps, share, single(g, 0));
            keeps_nan = keeps_nan ? node_binary(g, OP_AND, node_reshape(g, keeps_nan, step->shape), keeps) : keeps;
        }
    }
    sources[ATTEND_SHARE] = share;
    sources[ATTEND_FACTOR] = node_binary(g, OP_DIV, single(g, 1), total);
    if (!selects) return;
    const Node *is_sound = node_binary(g, OP_AND, node_binary(g, OP_LT, single(g, 0), total),
                                       node_binary(g, OP_LT, total, single(g, INFINITY)));
    const Node *otherwise =
        drops_nan ? single(g, 0) : node_select(g, for_any_key(g, m, keeps_nan), single(g, NAN), single(g, 0));
    sources[ATTEND_FACTOR] = node_select(g, is_sound, sources[ATTEND_FACTOR], otherwise);
}

/* ---- The pass ---- */

/* NULL if the target does better without it. */
static const Node *attend(Finder *f, Match *m, AttentionFilter *takes, const void *target) {
    Graph *g = f->g;
    AttentionSizes sizes = sizes_of(m);
    double scale = 1;
    const Node *sources[ATTEND_SOURCES];
    sources[ATTEND_VALUES] = as_one_view(g, bare_values(f, m->product->sources[1], m->scores->dtype));
    sizes.dtype = sources[ATTEND_VALUES]->dtype;
    const Node *keys = bare(f, m->scores->sources[1], sizes.dtype, &scale);
    sources[ATTEND_QUERIES] = bare(f, m->scores->sources[0], sizes.dtype, &scale);
    sources[ATTEND_KEYS] = as_one_view(g, node_permute(g, keys, (int[]){0, 2, 1}));
    group_heads(g, &sizes, &sources[ATTEND_KEYS], &sources[ATTEND_VALUES]);
    if (keys->dtype != sizes.dtype || sources[ATTEND_QUERIES]->dtype != sizes.dtype) sizes.dtype = DT_F32;
    if (!takes(sizes, target)) return NULL;
    for (int s = ATTEND_QUERIES; s < ATTEND_SOURCES; s++) sources[s] = node_cast(g, sources[s], sizes.dtype);
    sources[ATTEND_LOGIT] = logit_of(f, m, scale);
    add_tail(f, m, sources);
    g->origin = m->product->origin;
    Node node = {OP_ATTEND,
                 sizes.dtype,
                 SHAPE(sizes.groups, sizes.heads, sizes.queries, sizes.columns),
                 .as = no_attributes,
                 .source_count = ATTEND_SOURCES,
                 .sources = sources,
                 .live = m->product->live,
                 .counted = m->product->counted};
    return node_reshape(g, node_narrow(g, node_intern_like(g, node), m->product->dtype), m->product->shape);
}

void find_attention(Graph *g, const Node **roots, int count, AttentionFilter *takes, const void *target) {
    NodeList nodes = live_nodes(g, roots, count);
    Finder f = {g, NEW(g->job, int, g->nodes.count), NEW(g->job, const Node *, g->nodes.count)};
    for (int i = 0; i < count; i++) f.readers[roots[i]->id]++;
    for (int i = 0; i < nodes.count; i++)
        for (int s = 0; !nodes.items[i]->constant && s < nodes.items[i]->source_count; s++)
            f.readers[nodes.items[i]->sources[s]->id]++;
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        Match m = {.product = node};
        const Node *fused = !node->constant && match(&f, &m) ? attend(&f, &m, takes, target) : NULL;
        f.images[node->id] = fused ? fused : image_of(&f, node);
    }
    for (int i = 0; i < count; i++) roots[i] = f.images[roots[i]->id];
}
