/* The algebra of sizes. A size's node is built from its terms in one order, so interning makes equal polynomials one
 * node, and a handle need only hold that node's id. */
#include "graph/size.h"

#include "graph/intern.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_DEGREE = 7, MOST_TERMS = 24 };

typedef struct {
    int64_t scale;
    int degree, atoms[MOST_DEGREE]; /* ids of nodes, largest first */
} Term;

typedef struct {
    int count;
    bool overflowed;
    Term terms[MOST_TERMS]; /* by compare_terms, largest first; the constant, if any, is last */
} Polynomial;

typedef struct {
    const Term *terms;
    int count;
    Bounds bounds;
    bool given;
    Size dividend, divisor; /* of an atom that is a quotient by a number; else 0 */
} Known;

static const Known *known_by_id(const Graph *g, int id) { return table_get(&g->sizes, &id, sizeof id); }

static const Known *known_of(const Graph *g, Size a) {
    const Known *known = known_by_id(g, size_id(a));
    if (!known) job_fail(g->job, SPRAT_LIMIT, "a size is out of range");
    return known;
}

Bounds size_bounds(const Graph *g, Size a) {
    return size_varies(a) ? known_of(g, a)->bounds : (Bounds){size_number(a), size_number(a)};
}

bool size_is_given(const Graph *g, Size a) { return !size_varies(a) || known_of(g, a)->given; }

const Node *size_node(Graph *g, Size a) {
    if (!size_varies(a)) return node_int(g, DT_I64, a);
    known_of(g, a);
    return g->nodes.items[size_id(a)];
}

const Node *size_as(Graph *g, Size a, DType t) { return node_cast(g, size_node(g, a), t); }

bool node_is_size(const Graph *g, const Node *x, Size *size) {
    if (x->op == OP_CONST && x->dtype == DT_I64 && x->shape.rank == 0)
        *size = size_number(scalar_load(DT_I64, x->as.data, 0).i);
    else if (known_by_id(g, x->id))
        *size = size_with_id(x->id);
    else
        return false;
    return true;
}

/* ---- Polynomials ---- */

static int compare_terms(const Term *a, const Term *b) {
    if (a->degree != b->degree) return a->degree - b->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->atoms[i] != b->atoms[i]) return a->atoms[i] - b->atoms[i];
    return 0;
}

static void add_term(Polynomial *p, Term term) {
    int at = 0;
    while (at < p->count && compare_terms(&p->terms[at], &term) > 0) at++;
    Term *place = &p->terms[at];
    if (at < p->count && compare_terms(place, &term) == 0) {
        p->overflowed |= __builtin_add_overflow(place->scale, term.scale, &place->scale);
        if (!place->scale) memmove(place, place + 1, (size_t)(--p->count - at) * sizeof term);
    } else if (term.scale && !(p->overflowed |= p->count == MOST_TERMS)) {
        memmove(place + 1, place, (size_t)(p->count++ - at) * sizeof term);
        *place = term;
    }
}

static void add_product(Polynomial *p, const Term *a, const Term *b) {
    Term term = {.degree = a->degree + b->degree};
    p->overflowed |= term.degree > MOST_DEGREE || __builtin_mul_overflow(a->scale, b->scale, &term.scale) ||
                     term.scale > SIZE_ENDLESS || term.scale < -SIZE_ENDLESS;
    if (p->overflowed) return;
    for (int i = 0, j = 0; i + j < term.degree;) {
        int at = i + j;
        term.atoms[at] = j == b->degree || (i < a->degree && a->atoms[i] > b->atoms[j]) ? a->atoms[i++] : b->atoms[j++];
    }
    add_term(p, term);
}

static Polynomial polynomial_of(const Graph *g, Size a) {
    Polynomial p = {0};
    if (!size_varies(a)) {
        add_term(&p, (Term){.scale = size_number(a)});
        return p;
    }
    const Known *known = known_of(g, a);
    memcpy(p.terms, known->terms, (size_t)(p.count = known->count) * sizeof(Term));
    return p;
}

static int64_t saturated(double value) {
    return value >= (double)SIZE_ENDLESS    ? SIZE_ENDLESS
           : value <= -(double)SIZE_ENDLESS ? -SIZE_ENDLESS
                                            : (int64_t)value;
}

static Bounds bounds_times(Bounds a, Bounds b) {
    Bounds result = {SIZE_ENDLESS, -SIZE_ENDLESS};
    for (int i = 0; i < 4; i++) {
        int64_t corner = saturated((double)(i & 1 ? a.low : a.high) * (double)(i & 2 ? b.low : b.high));
        result = (Bounds){min64(result.low, corner), max64(result.high, corner)};
    }
    return result;
}

static Bounds bounds_plus(Bounds a, Bounds b) {
    return (Bounds){min64(a.low, b.low) == -SIZE_ENDLESS ? -SIZE_ENDLESS : size_number(a.low + b.low),
                    max64(a.high, b.high) == SIZE_ENDLESS ? SIZE_ENDLESS : size_number(a.high + b.high)};
}

static Bounds bounds_of(const Graph *g, const Polynomial *p) {
    Bounds sum = {0, 0};
    for (const Term *term = p->terms; term < p->terms + p->count; term++) {
        Bounds product = {size_number(term->scale), size_number(term->scale)};
        for (int i = 0; i < term->degree; i++) product = bounds_times(product, known_by_id(g, term->atoms[i])->bounds);
        sum = bounds_plus(sum, product);
    }
    return sum;
}

static Size remember(Graph *g, const Node *node, Known known) {
    const void **slot = table_slot(g->job, &g->sizes, &node->id, sizeof node->id);
    if (!*slot) {
        known.terms = job_copy(g->job, known.terms, (size_t)known.count * sizeof(Term));
        *slot = job_copy(g->job, &known, sizeof known);
    }
    return size_with_id(node->id);
}

static Size finish(Graph *g, const Polynomial *p) {
    Known known = {.terms = p->terms, .count = p->count, .bounds = bounds_of(g, p), .given = true};
    if (known.bounds.low == known.bounds.high) return known.bounds.low;
    const Node *sum = node_int(g, DT_I64, 0);
    for (const Term *term = p->terms; term < p->terms + p->count; term++) {
        const Node *product = node_int(g, DT_I64, term->scale);
        for (int i = 0; i < term->degree; i++) {
            product = node_binary(g, OP_MUL, g->nodes.items[term->atoms[i]], product);
            known.given &= known_by_id(g, term->atoms[i])->given;
        }
        sum = node_binary(g, OP_ADD, sum, product);
    }
    return remember(g, sum, known);
}

void size_copy(Graph *g, const Graph *from, const Node *node, const Node *const *copies) {
    if (!known_by_id(from, node->id)) return;
    Known known = *known_by_id(from, node->id);
    Polynomial p = polynomial_of(from, size_with_id(node->id));
    for (Term *term = p.terms; term < p.terms + p.count; term++)
        for (int i = 0; i < term->degree; i++) term->atoms[i] = copies[term->atoms[i]]->id;
    known.terms = p.terms;
    if (known.divisor) known.dividend = size_with_id(copies[size_id(known.dividend)]->id);
    remember(g, copies[node->id], known);
}

/* ---- Atoms ---- */

static Size atom(Graph *g, const Node *node, Known known) {
    if (known.bounds.low >= known.bounds.high) return known.bounds.low;
    known.terms = &(Term){.scale = 1, .degree = 1, .atoms = {node->id}};
    known.count = 1;
    return remember(g, node, known);
}

static Size binary_atom(Graph *g, Op op, Size a, Size b, Bounds bounds) {
    const Node *node = node_cast(g, node_binary(g, op, size_node(g, a), size_node(g, b)), DT_I64);
    return atom(g, node, (Known){.bounds = bounds, .given = size_is_given(g, a) && size_is_given(g, b)});
}

Size size_given(Graph *g, int input, int axis, Bounds range) {
    Attributes as = no_attributes;
    as.size.input = input, as.size.axis = axis, as.size.low = range.low, as.size.high = range.high;
    return atom(g, node_intern(g, OP_DIMENSION, DT_I64, SCALAR_SHAPE, &as, NULL, 0),
                (Known){.bounds = range, .given = true});
}

static Size bound(Graph *g, const Node *x, Bounds bounds, bool is_room) {
    Attributes as = no_attributes;
    as.size.low = bounds.low, as.size.high = bounds.high, as.size.is_room = is_room;
    return atom(g, node_intern(g, OP_BOUND, DT_I64, SCALAR_SHAPE, &as, &x, 1), (Known){.bounds = bounds});
}

Size size_decided(Graph *g, const Node *x, Bounds bounds) {
    return bound(g, x, (Bounds){size_number(bounds.low), size_number(bounds.high)}, false);
}

int64_t graph_room(Graph *g) {
    if (!g->room)
        job_fail(g->job, SPRAT_UNPINNED, "the data decides a size, and nothing bounds it; give the most with --room N");
    return g->room;
}

Size size_within_room(Graph *g, Size a, int64_t room) {
    Bounds bounds = size_bounds(g, a);
    return bounds.high <= room ? a : bound(g, size_node(g, a), (Bounds){min64(bounds.low, room - 1), room}, true);
}

Size size_in_room(Graph *g, Size a) {
    return size_is_given(g, a) || !bounds_need_room(size_bounds(g, a)) ? a : size_within_room(g, a, graph_room(g));
}

/* ---- Arithmetic ---- */

static Polynomial scaled_sum(const Graph *g, Size a, Size b, int64_t scale) {
    Polynomial sum = polynomial_of(g, a), other = polynomial_of(g, b);
    for (int i = 0; i < other.count; i++) add_product(&sum, &other.terms[i], &(Term){.scale = scale});
    return sum;
}

Size size_add(Graph *g, Size a, Size b) {
    if (!size_varies(a) && !size_varies(b)) return size_number(size_number(a) + size_number(b));
    Polynomial sum = scaled_sum(g, a, b, 1);
    return sum.overflowed ? binary_atom(g, OP_ADD, a, b, bounds_plus(size_bounds(g, a), size_bounds(g, b)))
                          : finish(g, &sum);
}

Size size_sub(Graph *g, Size a, Size b) { return size_add(g, a, size_mul(g, b, -1)); }

Size size_mul(Graph *g, Size a, Size b) {
    if (!size_varies(a) && !size_varies(b)) return saturated((double)a * (double)b);
    Bounds bounds = bounds_times(size_bounds(g, a), size_bounds(g, b));
    if (bounds.low == bounds.high) return bounds.low;
    Polynomial left = polynomial_of(g, a), right = polynomial_of(g, b), product = {0};
    for (int i = 0; i < left.count * right.count; i++)
        add_product(&product, &left.terms[i / right.count], &right.terms[i % right.count]);
    return product.overflowed ? binary_atom(g, OP_MUL, a, b, bounds) : finish(g, &product);
}

Size size_span(Graph *g, Shape shape, int first, int end) {
    Size product = 1;
    for (int i = first; i < end; i++) product = size_mul(g, product, shape.dims[i]);
    return product;
}

/* What two sizes share cancels, so this says more than their own bounds do. */
static Bounds difference(const Graph *g, Size a, Size b) {
    Bounds x = size_bounds(g, a), y = size_bounds(g, b), apart = {x.low - y.high, x.high - y.low};
    if (!size_varies(a) || !size_varies(b)) return apart;
    Polynomial p = scaled_sum(g, a, b, -1);
    if (p.overflowed) return apart;
    Bounds joint = bounds_of(g, &p);
    return (Bounds){max64(joint.low, apart.low), min64(joint.high, apart.high)};
}

static Size extreme(Graph *g, Op op, Size a, Size b) {
    Bounds gap = difference(g, a, b), x = size_bounds(g, a), y = size_bounds(g, b);
    if (gap.high <= 0 || gap.low >= 0) return (gap.high <= 0) == (op == OP_MIN) ? a : b;
    int64_t (*pick)(int64_t, int64_t) = op == OP_MIN ? min64 : max64;
    return binary_atom(g, op, max64(a, b), min64(a, b), (Bounds){pick(x.low, y.low), pick(x.high, y.high)});
}

Size size_min(Graph *g, Size a, Size b) { return extreme(g, OP_MIN, a, b); }
Size size_max(Graph *g, Size a, Size b) { return extreme(g, OP_MAX, a, b); }
Size size_clamp(Graph *g, Size a, Size low, Size high) { return size_min(g, size_max(g, a, low), high); }

static bool divide_term(Term *term, const Term *by) {
    if (term->scale % by->scale) return false;
    term->scale /= by->scale;
    int kept = 0, matched = 0;
    for (int i = 0; i < term->degree; i++)
        if (matched < by->degree && term->atoms[i] == by->atoms[matched])
            matched++;
        else
            term->atoms[kept++] = term->atoms[i];
    term->degree = kept;
    return matched == by->degree;
}

bool size_divides(Graph *g, Size a, Size b, Size *quotient) {
    Polynomial rest = polynomial_of(g, a), divisor = polynomial_of(g, b), result = {0};
    while (rest.count && divisor.count && !rest.overflowed && !result.overflowed) {
        Term term = rest.terms[0];
        if (!divide_term(&term, &divisor.terms[0])) return false;
        add_term(&result, term);
        term.scale = -term.scale;
        for (int i = 0; i < divisor.count; i++) add_product(&rest, &term, &divisor.terms[i]);
    }
    if (!divisor.count || rest.overflowed || result.overflowed) return false;
    *quotient = finish(g, &result);
    return true;
}

/* a = whole * divisor + rest, where rest is not negative and has no term that the divisor divides. */
static Size take_whole(Graph *g, Size a, int64_t divisor, Size *rest) {
    Polynomial p = polynomial_of(g, a), whole = {0}, left = {0};
    for (Term *term = p.terms; term < p.terms + p.count; term++) {
        Term part = *term;
        part.scale = term->degree && term->scale % divisor ? 0 : floor_div(term->scale, divisor);
        term->scale -= part.scale * divisor;
        add_term(&whole, part);
        add_term(&left, *term);
    }
    int64_t borrowed = min64(floor_div(bounds_of(g, &left).low, divisor), 0);
    add_term(&whole, (Term){.scale = borrowed});
    add_term(&left, (Term){.scale = -borrowed * divisor});
    *rest = finish(g, &left);
    return finish(g, &whole);
}

static Size divide_rest(Graph *g, Size rest, int64_t divisor) {
    Polynomial p = polynomial_of(g, rest);
    Bounds bounds = size_bounds(g, rest);
    if (bounds.high < divisor) return 0;

    /* (x / c + k) / d is (x + k * c) / (c * d), so that halving an image five times is one division. */
    const Term *first = &p.terms[0];
    const Known *inner = first->degree == 1 && first->scale == 1 ? known_by_id(g, first->atoms[0]) : NULL;
    if (inner && inner->divisor && inner->divisor < SIZE_ENDLESS / divisor &&
        (p.count == 1 || (p.count == 2 && !p.terms[1].degree)))
        return size_div(g,
                        size_add(g, inner->dividend, size_mul(g, p.count == 2 ? p.terms[1].scale : 0, inner->divisor)),
                        inner->divisor * divisor);
    bounds =
        (Bounds){max64(bounds.low, 0) / divisor, bounds.high == SIZE_ENDLESS ? SIZE_ENDLESS : bounds.high / divisor};
    return atom(g, node_binary(g, OP_DIV, size_node(g, rest), size_node(g, divisor)),
                (Known){.bounds = bounds, .given = size_is_given(g, rest), .dividend = rest, .divisor = divisor});
}

Size size_div(Graph *g, Size a, Size b) {
    REQUIRE(g, b > 0, "a size is divided by %s", b ? "a negative number" : "zero");
    Size quotient, rest;
    if (!size_varies(a) && !size_varies(b)) return floor_div(a, b);
    if (size_divides(g, a, b, &quotient)) return quotient;
    if (size_varies(b)) {
        Bounds x = size_bounds(g, a), y = size_bounds(g, b);
        return binary_atom(g, OP_DIV, size_max(g, a, 0), size_max(g, b, 1),
                           (Bounds){max64(x.low, 0) / max64(y.high, 1), max64(x.high, 0) / max64(y.low, 1)});
    }
    quotient = take_whole(g, a, size_number(b), &rest);
    return size_add(g, quotient, divide_rest(g, rest, size_number(b)));
}

Size size_ceil_div(Graph *g, Size a, Size b) { return size_div(g, size_add(g, a, size_sub(g, b, 1)), b); }

Size size_mod(Graph *g, Size a, Size b) {
    REQUIRE(g, b > 0, "a size is divided by %s", b ? "a negative number" : "zero");
    Size quotient;
    if (size_divides(g, a, b, &quotient)) return 0;
    if (size_varies(b))
        a = size_max(g, a, 0), b = size_max(g, b, 1);
    else
        take_whole(g, a, b = size_number(b), &a);
    if (size_less(g, a, b) == 1) return a;
    return binary_atom(g, OP_REM, a, b, (Bounds){0, min64(size_bounds(g, a).high, size_bounds(g, b).high - 1)});
}

/* ---- Conditions ---- */

Size size_less(Graph *g, Size a, Size b) {
    Bounds gap = difference(g, a, b);
    return gap.high < 0 || gap.low >= 0 ? gap.high < 0 : binary_atom(g, OP_LT, a, b, (Bounds){0, 1});
}

Size size_at_most(Graph *g, Size a, Size b) { return size_sub(g, 1, size_less(g, b, a)); }

Size size_equal(Graph *g, Size a, Size b) {
    Bounds gap = difference(g, a, b);
    if (a == b || gap.high < 0 || gap.low > 0) return a == b;
    return binary_atom(g, OP_EQ, max64(a, b), min64(a, b), (Bounds){0, 1});
}

Size size_select(Graph *g, Size condition, Size if_true, Size if_false) {
    if (!size_varies(condition) || if_true == if_false) return condition ? if_true : if_false;
    Bounds a = size_bounds(g, if_true), b = size_bounds(g, if_false);
    bool given = size_is_given(g, condition) && size_is_given(g, if_true) && size_is_given(g, if_false);
    return atom(g, node_select(g, size_as(g, condition, DT_BOOL), size_node(g, if_true), size_node(g, if_false)),
                (Known){.bounds = {min64(a.low, b.low), max64(a.high, b.high)}, .given = given});
}

int64_t size_fixed(Graph *g, Size a, const char *what) {
    if (size_varies(a)) job_fail(g->job, SPRAT_UNPINNED, "%s varies at run time, and must be fixed", what);
    return a;
}
