/* Reads sizes out of the small tensors that models compute shapes with. */
#include "graph/evaluate.h"
#include "graph/interval.h"
#include "graph/size.h"

#include <math.h>

enum {
    DEEPEST_TRACE = 96,
    LONGEST_LIST = 2 * MAX_RANK,
    EXACT_IN_FLOAT = 1 << 22, /* a numerator under this is a float32, and its quotients never round to a whole number */
    FINEST_SCALE = 1 << 10
};

/* Exporters scale sizes in floating point. A whole number has a denominator of 1; 0 means that tracing failed. */
typedef struct {
    Size numerator;
    int64_t denominator;
} Fraction;

typedef struct {
    Graph *g;
    bool takes_data; /* an integer that cannot be traced further becomes an atom */
    Table seen;
    int depth;
} Tracer;

static const Fraction untraced = {0, 0};

static Fraction whole(Size size) { return (Fraction){size, 1}; }
static bool is_exact(Fraction f) { return f.denominator && !(f.denominator & (f.denominator - 1)); }

static Fraction trace(Tracer *t, const Node *x, int64_t index);

static Fraction of_constant(Graph *g, const Node *x, int64_t index) {
    Scalar value;
    if (!node_is_uniform(x, &value)) value = scalar_load(x->dtype, node_values(g, x), index);
    if (!dtype_is_float(x->dtype))
        return whole(x->dtype == DT_U64 && value.i < 0 ? SIZE_ENDLESS : size_number(value.i));
    for (int64_t scale = 1; scale <= FINEST_SCALE && fabs(value.f) < EXACT_IN_FLOAT; scale *= 2)
        if (value.f * (double)scale == floor(value.f * (double)scale))
            return (Fraction){(int64_t)(value.f * (double)scale), scale};
    return untraced;
}

static Size truncated(Graph *g, Size a, Size b) {
    return size_select(g, size_less(g, a, 0), size_mul(g, size_div(g, size_mul(g, a, -1), b), -1), size_div(g, a, b));
}

static Fraction of_unary(Graph *g, const Node *x, Fraction a) {
    switch (x->op) {
    case OP_NEG: return (Fraction){size_mul(g, a.numerator, -1), a.denominator};
    case OP_ABS: return (Fraction){size_max(g, a.numerator, size_mul(g, a.numerator, -1)), a.denominator};
    case OP_NOT: return x->dtype == DT_BOOL ? whole(size_sub(g, 1, a.numerator)) : untraced;
    case OP_FLOOR: return whole(size_div(g, a.numerator, a.denominator));
    case OP_CEIL: return whole(size_ceil_div(g, a.numerator, a.denominator));
    case OP_CAST:
        if (x->dtype == DT_BOOL) return whole(size_sub(g, 1, size_equal(g, a.numerator, 0)));
        return dtype_is_float(x->dtype) ? a : whole(truncated(g, a.numerator, a.denominator));
    default: return untraced;
    }
}

static Fraction of_division(Graph *g, const Node *x, Fraction a, Fraction b) {
    Bounds divisor = size_bounds(g, b.numerator);
    if (dtype_is_float(x->dtype))
        return x->op == OP_DIV && divisor.low == divisor.high && divisor.low > 0
                   ? (Fraction){size_mul(g, a.numerator, b.denominator), a.denominator * divisor.low}
                   : untraced;
    if (divisor.low < 0 || divisor.high == 0) return untraced;
    Size by_zero = size_equal(g, b.numerator, 0), quotient = truncated(g, a.numerator, b.numerator);
    Size rest = size_bounds(g, a.numerator).low >= 0 ? size_mod(g, a.numerator, b.numerator)
                                                     : size_sub(g, a.numerator, size_mul(g, quotient, b.numerator));
    return whole(size_select(g, by_zero, 0, x->op == OP_DIV ? quotient : rest));
}

static Fraction of_binary(Graph *g, const Node *x, Op op, Fraction a, Fraction b) {
    if (!is_exact(a) || !is_exact(b)) return untraced;
    if (op == OP_DIV || op == OP_REM) return of_division(g, x, a, b);
    if (op == OP_MUL) return (Fraction){size_mul(g, a.numerator, b.numerator), a.denominator * b.denominator};
    int64_t common = max64(a.denominator, b.denominator);
    Size left = size_mul(g, a.numerator, common / max64(a.denominator, 1));
    Size right = size_mul(g, b.numerator, common / max64(b.denominator, 1));
    switch (op) {
    case OP_ADD: return (Fraction){size_add(g, left, right), common};
    case OP_SUB: return (Fraction){size_sub(g, left, right), common};
    case OP_MIN: return (Fraction){size_min(g, left, right), common};
    case OP_MAX: return (Fraction){size_max(g, left, right), common};
    case OP_EQ: return whole(size_equal(g, left, right));
    case OP_LT: return whole(size_less(g, left, right));
    case OP_LE: return whole(size_at_most(g, left, right));
    case OP_AND: return x->dtype == DT_BOOL ? whole(size_min(g, left, right)) : untraced;
    case OP_OR: return x->dtype == DT_BOOL ? whole(size_max(g, left, right)) : untraced;
    case OP_XOR: return x->dtype == DT_BOOL ? whole(size_sub(g, 1, size_equal(g, left, right))) : untraced;
    default: return untraced;
    }
}

static Fraction of_elementwise(Tracer *t, const Node *x, int64_t index) {
    Fraction a = trace(t, x->sources[0], index);
    if (!a.denominator) return untraced;
    if (x->source_count == 1) return of_unary(t->g, x, a);
    if (x->source_count == 2) return of_binary(t->g, x, x->op, a, trace(t, x->sources[1], index));
    if (!size_varies(a.numerator)) return trace(t, x->sources[a.numerator ? 1 : 2], index);
    Fraction yes = trace(t, x->sources[1], index), no = trace(t, x->sources[2], index);
    if (!yes.denominator || yes.denominator != no.denominator) return untraced;
    return (Fraction){size_select(t->g, a.numerator, yes.numerator, no.numerator), yes.denominator};
}

/* An element's place along an axis, and the index of the one at another place in a tensor of another length. */
static int64_t place_of(const Node *x, int64_t index) {
    return index / shape_span(x->shape, (int)x->as.axis + 1, x->shape.rank) % x->shape.dims[x->as.axis];
}

static int64_t moved(const Node *x, int64_t index, const Node *other, int64_t place) {
    int64_t inner = shape_span(x->shape, (int)x->as.axis + 1, x->shape.rank);
    return (index / inner / x->shape.dims[x->as.axis] * other->shape.dims[x->as.axis] + place) * inner + index % inner;
}

static Fraction of_movement(Tracer *t, const Node *x, int64_t index) {
    const Node *const *source = x->sources;
    if (x->op == OP_CONCAT) {
        int64_t place = place_of(x, index);
        while (place >= (*source)->shape.dims[x->as.axis]) place -= (*source++)->shape.dims[x->as.axis];
        return trace(t, *source, moved(x, index, *source, place));
    }
    if (x->op == OP_GATHER) {
        Fraction place = trace(t, source[1], index);
        if (!place.denominator || size_varies(place.numerator)) return untraced;
        return trace(t, *source,
                     moved(x, index, *source, clamp64(place.numerator, 0, (*source)->shape.dims[x->as.axis] - 1)));
    }
    View plain = view_identity((*source)->shape);
    int64_t at = x->op == OP_VIEW ? x->as.view.offset : 0;
    for (int axis = x->shape.rank - 1; axis >= 0; index /= x->shape.dims[axis--]) {
        int64_t place = index % x->shape.dims[axis] - (x->op == OP_PAD ? x->as.pad.before[axis] : 0);
        if (x->op == OP_PAD && (place < 0 || place >= (*source)->shape.dims[axis]))
            return of_constant(t->g, node_scalar(t->g, x->dtype, x->as.pad.fill), 0);
        at += place * (x->op == OP_VIEW ? x->as.view : plain).strides[axis];
    }
    return trace(t, *source, at);
}

static Fraction of_reduce(Tracer *t, const Node *x) {
    const Node *terms = x->sources[0];
    if (x->count != 1 || terms->count > MAX_RANK) return untraced;
    Fraction total = trace(t, terms, 0);
    for (int64_t i = 1; i < terms->count; i++) total = of_binary(t->g, x, (Op)x->as.combine, total, trace(t, terms, i));
    return total;
}

static Fraction of_node(Tracer *t, const Node *x, int64_t index) {
    Size size;
    if (node_is_size(t->g, x, &size)) return whole(size);
    if (x->constant) return of_constant(t->g, x, index);
    for (int s = 0; s < x->source_count; s++)
        if (shape_varies(x->sources[s]->shape)) return untraced;
    if (op_is_elementwise(x->op)) return of_elementwise(t, x, index);
    if (x->op == OP_REDUCE) return of_reduce(t, x);
    return x->op == OP_VIEW || x->op == OP_PAD || x->op == OP_CONCAT || x->op == OP_GATHER ? of_movement(t, x, index)
                                                                                           : untraced;
}

/* Whether the type holds every value that the fraction can have, so that nothing wraps or rounds. Saturating does no
 * harm to a size, but would to a tensor. */
static bool fits_type(const Tracer *t, Fraction f, DType type) {
    Bounds b = size_bounds(t->g, f.numerator);
    if (!t->takes_data && (b.high == SIZE_ENDLESS || b.low == -SIZE_ENDLESS)) return false;
    if (dtype_is_half(type)) return false;
    if (dtype_is_float(type))
        return b.low > -EXACT_IN_FLOAT && b.high < EXACT_IN_FLOAT && f.denominator < EXACT_IN_FLOAT;
    return b.low >= scalar_lowest(type).i && (dtype_size(type) == 8 || b.high <= scalar_highest(type).i);
}

static Fraction trace(Tracer *t, const Node *x, int64_t index) {
    Graph *g = t->g;
    const void **slot = table_slot(g->job, &t->seen, (int64_t[]){x->id, index}, 2 * sizeof(int64_t));
    if (*slot) return *(const Fraction *)*slot;
    Fraction f = ++t->depth < DEEPEST_TRACE ? of_node(t, x, index) : untraced;
    t->depth--;
    if (f.denominator && !fits_type(t, f, x->dtype)) f = untraced;
    if (!f.denominator && t->takes_data && !dtype_is_float(x->dtype)) {
        const Node *element = node_view(g, x, SCALAR_SHAPE, (View){.offset = index});
        f = whole(size_decided(g, node_cast(g, element, DT_I64), integer_bounds(g, x)));
    }
    *slot = job_copy(g->job, &f, sizeof f);
    return f;
}

Size size_of_element(Graph *g, const Node *x, int64_t index) {
    REQUIRE(g, !dtype_is_float(x->dtype), "a size is %s, not an integer", dtype_name(x->dtype));
    size_fixed(g, x->count, "the number of sizes in a list");
    REQUIRE(g, index >= 0 && index < x->count, "a list of sizes of shape %s is too short", shape_text(x->shape).text);
    return trace(&(Tracer){.g = g, .takes_data = true}, x, index).numerator;
}

const Node *node_of_sizes(Graph *g, const Size *sizes, int count) {
    bool varies = false;
    for (int i = 0; i < count; i++) varies |= size_varies(sizes[i]);
    if (!varies) return node_const(g, DT_I64, SHAPE(count), job_copy(g->job, sizes, (size_t)count * sizeof *sizes));

    /* Unlike a concatenation, this is one kernel. */
    const Node *list = node_expand(g, size_node(g, sizes[count - 1]), SHAPE(count));
    for (int i = count - 2; i >= 0; i--)
        list = node_select(g, node_binary(g, OP_EQ, node_iota(g, SHAPE(count), 0), node_int(g, DT_I32, i)),
                           size_node(g, sizes[i]), list);
    return list;
}

const Node *node_settle(Graph *g, const Node *x) {
    if (!g->sizes.count || x->constant || !x->count || x->count > LONGEST_LIST || dtype_is_float(x->dtype)) return x;
    Tracer t = {.g = g};
    Size sizes[LONGEST_LIST];
    for (int64_t i = 0; i < x->count; i++) {
        Fraction f = trace(&t, x, i);
        if (!f.denominator) return x;
        sizes[i] = f.numerator;
    }
    const Node *list = x->count == 1 ? size_node(g, sizes[0]) : node_of_sizes(g, sizes, (int)x->count);
    return node_reshape(g, node_cast(g, list, x->dtype), x->shape);
}
