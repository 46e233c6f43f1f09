#include "graph/interval.h"

#include "graph/evaluate.h"
#include <math.h>

enum { DEEPEST_SEARCH = 64, MOST_SCANNED_CONSTANTS = 1 << 16 };

typedef struct {
    double low, high;
} Interval;

typedef struct {
    Graph *g;
    Table seen;
    int depth;
} Search;

static const Interval anything = {-INFINITY, INFINITY};

static Interval interval_of(Search *s, const Node *x);

static Interval joined(Interval a, Interval b) { return (Interval){fmin(a.low, b.low), fmax(a.high, b.high)}; }

static Interval of_value(DType t, Scalar value) {
    double number = scalar_cast(t, DT_F64, value).f;
    return (Interval){number, number};
}

static Interval of_size(const Graph *g, Size size) {
    Bounds b = size_bounds(g, size);
    return (Interval){b.low == -SIZE_ENDLESS ? -INFINITY : (double)b.low,
                      b.high == SIZE_ENDLESS ? INFINITY : (double)b.high};
}

static Interval product(Interval a, Interval b) {
    Interval result = {INFINITY, -INFINITY};
    for (int i = 0; i < 4; i++) {
        double x = i & 1 ? a.low : a.high, y = i & 2 ? b.low : b.high, corner = x == 0 || y == 0 ? 0 : x * y;
        result = joined(result, (Interval){corner, corner});
    }
    return result;
}

static Interval of_constant(Graph *g, const Node *x) {
    Scalar value;
    if (node_is_uniform(x, &value)) return of_value(x->dtype, value);
    if (!x->count || x->count > MOST_SCANNED_CONSTANTS) return anything;
    const void *values = node_values(g, x);
    Interval result = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < x->count; i++)
        result = joined(result, of_value(x->dtype, scalar_load(x->dtype, values, i)));
    return result;
}

static Interval of_elementwise(Search *s, const Node *x) {
    Interval a = interval_of(s, x->sources[x->op == OP_SELECT]), b = interval_of(s, x->sources[x->source_count - 1]);
    switch (x->op) {
    case OP_CAST: return x->dtype == DT_BOOL ? anything : a;
    case OP_NEG: return (Interval){-a.high, -a.low};
    case OP_ABS: return (Interval){fmax(0, fmax(a.low, -a.high)), fmax(a.high, -a.low)};
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND: return (Interval){floor(a.low), ceil(a.high)};
    case OP_SQRT: return (Interval){0, sqrt(fmax(a.high, 0))};
    case OP_EXP: return (Interval){0, exp(a.high)};
    case OP_TANH:
    case OP_ERF:
    case OP_SIN:
    case OP_COS: return (Interval){-1, 1};
    case OP_ADD: return (Interval){a.low + b.low, a.high + b.high};
    case OP_SUB: return (Interval){a.low - b.high, a.high - b.low};
    case OP_MUL: return product(a, b);
    case OP_DIV:
        if (b.low > 0) return product(a, (Interval){1 / b.high, 1 / b.low});
        return dtype_is_float(x->dtype) ? anything : product(a, (Interval){b.low < 0 ? -1 : 0, 1});
    case OP_REM: return (Interval){a.low < 0 ? -fmax(b.high, -b.low) : 0, fmin(fmax(a.high, 0), fmax(b.high, -b.low))};
    case OP_MIN: return (Interval){fmin(a.low, b.low), fmin(a.high, b.high)};
    case OP_MAX: return (Interval){fmax(a.low, b.low), fmax(a.high, b.high)};
    case OP_SELECT: return joined(a, b);
    default: return anything;
    }
}

static Interval of_totals(Search *s, const Node *x) {
    const Node *terms = x->sources[0];
    Size length = x->op == OP_SCAN ? terms->shape.dims[x->as.axis] : 1;
    for (int i = 0; x->op == OP_REDUCE && i < terms->shape.rank; i++)
        if (x->as.axes >> i & 1) length = size_mul(s->g, length, terms->shape.dims[i]);
    Interval each = interval_of(s, terms), count = of_size(s->g, length);
    if (x->as.combine == OP_ADD) return product(each, (Interval){0, count.high});
    if (x->as.combine == OP_MUL) return anything;
    return count.low > 0 ? each : joined(each, of_value(x->dtype, op_identity((Op)x->as.combine, x->dtype)));
}

static Interval of_node(Search *s, const Node *x) {
    Size size;
    if (x->constant) return of_constant(s->g, x);
    if (node_is_size(s->g, x, &size)) return of_size(s->g, size);
    if (op_is_elementwise(x->op)) return of_elementwise(s, x);
    Interval result = {INFINITY, -INFINITY};
    switch (x->op) {
    case OP_IOTA:
    case OP_SORT: return (Interval){0, fmax(of_size(s->g, x->shape.dims[x->as.axis]).high - 1, 0)};
    case OP_VIEW:
    case OP_RESHAPE:
    case OP_ARRANGE:
    case OP_CHECK:
    case OP_GATHER: return interval_of(s, x->sources[0]);
    case OP_PAD: return joined(interval_of(s, x->sources[0]), of_value(x->dtype, x->as.pad.fill));
    case OP_UPDATE: return joined(interval_of(s, x->sources[0]), interval_of(s, x->sources[1]));
    case OP_SCATTER:
        if (x->as.combine == OP_ADD || x->as.combine == OP_MUL) return anything;
        return joined(interval_of(s, x->sources[0]), interval_of(s, x->sources[2]));
    case OP_CONCAT:
        for (int i = 0; i < x->source_count; i++) result = joined(result, interval_of(s, x->sources[i]));
        return result;
    case OP_REDUCE:
    case OP_SCAN: return of_totals(s, x);
    default: return anything;
    }
}

static bool may_wrap(const Node *x) {
    if (x->op == OP_CAST) return !dtype_is_float(x->sources[0]->dtype);
    return x->op == OP_ADD || x->op == OP_SUB || x->op == OP_MUL || x->op == OP_NEG || x->op == OP_ABS ||
           x->op == OP_REDUCE || x->op == OP_SCAN;
}

/* Floats may round outwards, and an integer that can leave its type may wrap to anything. The ends of a wide type count
 * as no bound. */
static Interval as_type(Interval i, const Node *x) {
    DType t = x->dtype;
    if (!(i.low <= i.high)) i = anything;
    if (dtype_is_float(t)) {
        double slack = x->constant ? 0 : dtype_is_half(t) ? 1e-2 : op_is_elementwise(x->op) ? 1e-6 : 1e-3;
        return slack ? (Interval){i.low - fabs(i.low) * slack, i.high + fabs(i.high) * slack} : i;
    }
    Interval all = joined(of_value(t, scalar_lowest(t)), of_value(t, scalar_highest(t)));
    i = (Interval){trunc(i.low * (i.low < 0 ? 1 + 1e-12 : 1)), trunc(i.high * (i.high > 0 ? 1 + 1e-12 : 1))};
    if (may_wrap(x) && (i.low < all.low || i.high > all.high)) i = anything;
    if (dtype_size(t) >= 4) return (Interval){dtype_is_signed(t) ? i.low : fmax(i.low, 0), i.high};
    return (Interval){fmin(fmax(i.low, all.low), all.high), fmax(fmin(i.high, all.high), all.low)};
}

static Interval interval_of(Search *s, const Node *x) {
    const void **slot = table_slot(s->g->job, &s->seen, &x->id, sizeof x->id);
    if (!*slot) {
        Interval found = as_type(++s->depth < DEEPEST_SEARCH ? of_node(s, x) : anything, x);
        s->depth--;
        *slot = job_copy(s->g->job, &found, sizeof found);
    }
    return *(const Interval *)*slot;
}

Bounds integer_bounds(Graph *g, const Node *x) {
    Interval i = interval_of(&(Search){.g = g}, x);
    const double most = (double)SIZE_ENDLESS;
    return (Bounds){(int64_t)fmin(fmax(i.low, -most), most), (int64_t)fmax(fmin(i.high, most), -most)};
}
