/* The gradients of reductions, scans, gathers and scatters. None divides by an element that may be zero. */
#include "gradient/rules.h"

#include "ops/reduction.h"

static const Node *ones_for_zeros(Graph *g, const Node *x) { return node_select(g, is_zero(g, x), like(g, x, 1), x); }

static const Node *as_count(Graph *g, const Node *condition, const Node *beside) {
    return node_cast(g, condition, dtype_widened(beside->dtype));
}

static const Node *shared_among(Graph *g, const Node *dy, const Node *count) {
    return node_narrow(g, divide(g, widen(g, dy), count), dy->dtype);
}

static const Node *reaches(Graph *g, const Node *x, const Node *extreme) {
    return either(g, equal(g, x, extreme), is_nan(g, x));
}

/* For each element, the product of the others. One axis is done at a time. */
static const Node *product_of_others(Graph *g, const Node *x, uint32_t axes) {
    int axis = __builtin_ctz(axes);
    const Node *others =
        mul(g, ops_running(g, OP_MUL, x, axis, true, false), ops_running(g, OP_MUL, x, axis, true, true));
    axes &= axes - 1;
    return axes ? mul(g, others, product_of_others(g, node_reduce(g, OP_MUL, x, 1U << axis), axes)) : others;
}

/* Equal extremes get equal shares. */
const Node *pull_reduce(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *x = y->sources[source];
    uint32_t axes = (uint32_t)y->as.axes;
    if (y->as.combine == OP_ADD) return node_expand(g, dy, x->shape);
    if (y->as.combine == OP_MUL) return mul(g, dy, product_of_others(g, x, axes));
    const Node *wins = reaches(g, x, y);
    return or_zero(g, wins, shared_among(g, dy, node_reduce(g, OP_ADD, as_count(g, wins, x), axes)));
}

static const Node *sum_from_here(Graph *g, const Node *x, int axis) {
    return ops_running(g, OP_ADD, x, axis, false, true);
}

/* With its first zero taken for a one, a line's products are those that the zero's own gradient needs. */
static const Node *pull_running_product(Graph *g, const Node *x, const Node *y, const Node *dy, int axis) {
    const Node *zeros_so_far = node_scan(g, OP_ADD, node_cast(g, is_zero(g, x), DT_I32), axis);
    const Node *is_first_zero = both(g, is_zero(g, x), equal(g, zeros_so_far, like(g, zeros_so_far, 1)));
    const Node *without = node_scan(g, OP_MUL, node_select(g, is_first_zero, like(g, x, 1), x), axis);
    return node_select(g, is_first_zero, sum_from_here(g, mul(g, dy, without), axis),
                       divide(g, sum_from_here(g, mul(g, dy, y), axis), ones_for_zeros(g, x)));
}

const Node *pull_scan(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *x = y->sources[source];
    int axis = (int)y->as.axis;
    if (y->as.combine == OP_ADD) return sum_from_here(g, dy, axis);
    if (y->as.combine == OP_MUL) return pull_running_product(g, x, y, dy, axis);
    const Node *latest = node_scan(g, OP_MAX, or_zero(g, reaches(g, x, y), node_iota(g, x->shape, axis)), axis);
    return node_scatter(g, OP_ADD, zeros_like(g, x), latest, dy, axis);
}

const Node *pull_gather(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *x = y->sources[source];
    int axis = (int)y->as.axis;
    const Node *places = clamp_size(g, y->sources[1], 0, size_sub(g, x->shape.dims[axis], 1));
    if (y->shape.dims[axis] == 1) return or_zero(g, equal(g, ops_positions(g, x->shape, axis), places), dy);
    return node_narrow(g, node_scatter(g, OP_ADD, widen(g, zeros_like(g, x)), places, widen(g, dy), axis), x->dtype);
}

/* ---- Scatters. Each function gives the cotangent of the updates or of what they are written over. ---- */

typedef struct {
    Graph *g;
    const Node *x, *places, *updates, *y, *dy;
    int axis;
} Scatter;

static const Node *at_places(const Scatter *s, const Node *x) { return node_gather(s->g, x, s->places, s->axis); }

static const Node *combined(const Scatter *s, Op combine, const Node *x, const Node *updates) {
    return node_scatter(s->g, combine, x, s->places, updates, s->axis);
}

/* Of the updates for one place, only the last has any effect. */
static const Node *pull_replacing(const Scatter *s, bool of_updates) {
    Graph *g = s->g;
    const Node *turn = node_iota(g, s->places->shape, s->axis);
    const Node *last = combined(s, OP_MAX, node_full(g, DT_I32, s->x->shape, (Scalar){.i = -1}), turn);
    if (!of_updates) return or_zero(g, is_negative(g, last), s->dy);
    return or_zero(g, equal(g, at_places(s, last), turn), at_places(s, s->dy));
}

static const Node *pull_multiplying(const Scatter *s, bool of_updates) {
    Graph *g = s->g;
    if (!of_updates) return combined(s, OP_MUL, s->dy, s->updates);
    const Node *factors = ones_for_zeros(g, s->updates), *zero = node_cast(g, is_zero(g, s->updates), DT_I32);
    const Node *zeros = combined(s, OP_ADD, node_full(g, DT_I32, s->x->shape, (Scalar){0}), zero);
    const Node *rest = divide(g, at_places(s, mul(g, s->dy, combined(s, OP_MUL, s->x, factors))), factors);
    return or_zero(g, equal(g, at_places(s, zeros), zero), rest);
}

static const Node *pull_choosing(const Scatter *s, bool of_updates) {
    Graph *g = s->g;
    const Node *stays = reaches(g, s->x, s->y), *wins = reaches(g, s->updates, at_places(s, s->y));
    const Node *each = shared_among(g, s->dy, combined(s, OP_ADD, as_count(g, stays, s->x), as_count(g, wins, s->x)));
    return of_updates ? or_zero(g, wins, at_places(s, each)) : or_zero(g, stays, each);
}

const Node *pull_scatter(Graph *g, const Node *y, const Node *dy, int source) {
    const Scatter s = {g, y->sources[0], y->sources[1], y->sources[2], y, dy, (int)y->as.axis};
    bool of_updates = source == 2;
    const Node *share = y->as.combine == OP_ADD      ? (of_updates ? at_places(&s, dy) : dy)
                        : y->as.combine == OP_SELECT ? pull_replacing(&s, of_updates)
                        : y->as.combine == OP_MUL    ? pull_multiplying(&s, of_updates)
                                                     : pull_choosing(&s, of_updates);
    const Node *is_inside = both(g, invert(g, is_negative(g, s.places)),
                                 less(g, s.places, like_size(g, s.places, s.x->shape.dims[s.axis])));
    return of_updates ? or_zero(g, is_inside, share) : share;
}
