#include "onnx/sizes.h"

#include "ops/arithmetic.h"
#include "ops/shaping.h"

/* Each operator's result is simplified as it is made, so a search need only see through one operator's primitives. */
enum { SEARCH_STEPS = 64, LONGEST_SIZE_LIST = 2 * MAX_RANK };

static const ExtentBounds unbounded = {INT64_MIN, INT64_MAX};

static const int64_t *declared_most(const Importer *im, const Node *x) {
    return table_get(&im->bounds, &x->id, sizeof x->id);
}

void size_declare(Importer *im, const Node *x, int64_t most) {
    const int64_t *known = declared_most(im, x);
    if (!known || most < *known)
        *table_slot(im->job, &im->bounds, &x->id, sizeof x->id) = job_copy(im->job, &most, sizeof most);
}

static int64_t viewed_index(const Node *view, int64_t index) {
    int64_t at = view->as.view.offset;
    for (int axis = view->shape.rank - 1; axis >= 0; index /= view->shape.dims[axis--])
        at += index % view->shape.dims[axis] * view->as.view.strides[axis];
    return at;
}

static const Node *element(Importer *im, const Node *x, int64_t index, int *steps) {
    Graph *g = im->g;
    bool searching = !x->constant && !declared_most(im, x) && --*steps > 0;
    if (searching && x->op == OP_VIEW) return element(im, x->sources[0], viewed_index(x, index), steps);
    if (searching && x->op == OP_CONCAT && shape_span(x->shape, 0, (int)x->as.axis) == 1) {
        const Node *const *part = x->sources;
        while (index >= (*part)->count) index -= (*part++)->count;
        return element(im, *part, index, steps);
    }
    if (searching && x->op == OP_REDUCE && x->count == 1 && x->sources[0]->count <= MAX_RANK &&
        dtype_is_int(x->dtype)) {
        const Node *total = element(im, x->sources[0], 0, steps);
        for (int64_t i = 1; i < x->sources[0]->count; i++)
            total = node_binary(g, (Op)x->as.combine, total, element(im, x->sources[0], i, steps));
        return total;
    }
    if (searching && op_is_elementwise(x->op) && x->shape.rank > 0) {
        const Node *operands[3] = {x, x, x};
        for (int s = 0; s < x->source_count; s++) operands[s] = element(im, x->sources[s], index, steps);
        /* A size is never negative, which settles the test for -1 that exporters put before Expand. */
        if (x->op == OP_EQ && dtype_is_signed(operands[0]->dtype) &&
            extent_bounds(im, operands[1]).high < extent_bounds(im, operands[0]).low)
            return node_int(g, DT_BOOL, 0);
        return node_with_sources(g, x, operands);
    }
    return fold_if_small(g, node_view(g, x, SCALAR_SHAPE, (View){.offset = index}));
}

const Node *size_element(Importer *im, const Node *x, int64_t index) {
    return element(im, x, index, &(int){SEARCH_STEPS});
}

const Node *size_simplify(Importer *im, const Node *x) {
    if (!im->bounds.count || x->constant || x->count > LONGEST_SIZE_LIST || x->shape.rank > 1 ||
        dtype_is_float(x->dtype))
        return x;
    const Node *elements[LONGEST_SIZE_LIST];
    bool holds_sizes = false;
    for (int64_t i = 0; i < x->count; i++) {
        elements[i] = size_element(im, x, i);
        holds_sizes |= elements[i]->constant || extent_bounds(im, elements[i]).high < INT32_MAX;
    }
    return holds_sizes ? node_reshape(im->g, ops_stack(im->g, elements, (int)x->count, 0), x->shape) : x;
}

static bool is_modest(ExtentBounds b) { return b.low >= -INT32_MAX && b.high <= INT32_MAX; }

static ExtentBounds combine(Op op, ExtentBounds a, ExtentBounds b) {
    if (op == OP_MIN) return (ExtentBounds){min64(a.low, b.low), min64(a.high, b.high)};
    if (op == OP_MAX) return (ExtentBounds){max64(a.low, b.low), max64(a.high, b.high)};
    if (op == OP_SELECT) return (ExtentBounds){min64(a.low, b.low), max64(a.high, b.high)};
    if (!is_modest(a) || !is_modest(b)) return unbounded;
    if (op == OP_ADD) return (ExtentBounds){a.low + b.low, a.high + b.high};
    if (op == OP_SUB) return (ExtentBounds){a.low - b.high, a.high - b.low};
    if (a.low < 0 || b.low < 0) return unbounded;
    if (op == OP_MUL) return (ExtentBounds){a.low * b.low, a.high * b.high};
    return op == OP_DIV ? (ExtentBounds){0, a.high / max64(b.low, 1)} : unbounded;
}

static ExtentBounds bounds_of(const Importer *im, const Node *x, int *steps) {
    Scalar value;
    if (x->dtype != DT_I64 && x->dtype != DT_I32) return unbounded;
    if (node_is_uniform(x, &value)) return (ExtentBounds){value.i, value.i};
    if (declared_most(im, x)) return (ExtentBounds){0, *declared_most(im, x)};
    int count = x->source_count;
    if (--*steps <= 0 || !op_is_elementwise(x->op) || (count == 1 && x->op != OP_CAST)) return unbounded;
    ExtentBounds b = bounds_of(im, x->sources[count - 1], steps);
    if (count > 1) b = combine(x->op, bounds_of(im, x->sources[count - 2], steps), b);
    return x->dtype == DT_I64 || is_modest(b) ? b : unbounded;
}

ExtentBounds extent_bounds(const Importer *im, const Node *x) { return bounds_of(im, x, &(int){SEARCH_STEPS}); }

const Node *extent_within(Importer *im, const Node *x, int64_t most) {
    x = node_cast(im->g, x, DT_I64);
    ExtentBounds bounds = extent_bounds(im, x);
    return bounds.low >= 0 && bounds.high <= most ? x : clamp(im->g, x, 0, (double)most);
}
