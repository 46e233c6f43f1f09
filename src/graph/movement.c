/* Makes the nodes that only move elements. A view of a view becomes one view wherever strides can say it. */
#include "graph/intern.h"

#include <inttypes.h>
#include <stdlib.h>

View view_identity(Shape shape) {
    View view = {0};
    shape_strides(shape, view.strides);
    return view;
}

static bool keeps_order(Shape shape, const View *view) {
    View plain = view_identity(shape);
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] > 1 && view->strides[i] != plain.strides[i]) return false;
    return true;
}

bool view_is_reshape(const Node *view) {
    return view->count == view->sources[0]->count && keeps_order(view->shape, &view->as.view);
}

bool view_is_dense(const Node *view) {
    if (view->count != view->sources[0]->count) return false;
    for (int64_t covered = 1; covered < view->count;) {
        int axis = 0;
        while (axis < view->shape.rank && view->as.view.strides[axis] != covered) axis++;
        if (axis == view->shape.rank) return false;
        covered *= view->shape.dims[axis];
    }
    return true;
}

/* A view's axes, innermost first, with neighbours joined where they step as one. */
typedef struct {
    int count;
    int64_t sizes[MAX_RANK], strides[MAX_RANK];
} Runs;

static Runs join_runs(const Node *view) {
    Runs runs = {0};
    for (int i = view->shape.rank - 1; i >= 0; i--) {
        int last = runs.count - 1;
        if (view->shape.dims[i] == 1) continue;
        if (last >= 0 && view->as.view.strides[i] == runs.strides[last] * runs.sizes[last]) {
            runs.sizes[last] *= view->shape.dims[i];
        } else {
            runs.sizes[runs.count] = view->shape.dims[i];
            runs.strides[runs.count++] = view->as.view.strides[i];
        }
    }
    return runs;
}

/* Writes the outer offset and strides as digits in the inner view's axes. If no digit ever carries, the two views
 * are linear together. */
static bool compose(const Node *inner, Shape shape, const View *outer, View *result) {
    Runs runs = join_runs(inner);
    *result = (View){.offset = inner->as.view.offset};
    int64_t place = 1;
    for (int r = 0; r < runs.count; place *= runs.sizes[r++]) {
        int64_t start = outer->offset / place % runs.sizes[r], low = start, high = start;
        result->offset += start * runs.strides[r];
        for (int i = 0; i < shape.rank; i++) {
            int64_t digit = outer->strides[i] / place % runs.sizes[r];
            *(digit < 0 ? &low : &high) += digit * (shape.dims[i] - 1);
            result->strides[i] += digit * runs.strides[r];
        }
        if (low < 0 || high >= runs.sizes[r]) return false;
    }
    return true;
}

static void require_inside(Graph *g, const Node *x, Shape shape, const View *view) {
    int64_t low = view->offset, high = view->offset;
    bool inside = low >= 0 && high < x->count;
    for (int i = 0; inside && i < shape.rank; i++) {
        inside = view->strides[i] > -x->count && view->strides[i] < x->count;
        if (inside) *(view->strides[i] < 0 ? &low : &high) += view->strides[i] * (shape.dims[i] - 1);
    }
    REQUIRE(g, inside && low >= 0 && high < x->count, "a view of shape %s reaches outside its source of shape %s",
            shape_text(shape).text, shape_text(x->shape).text);
}

const Node *node_view(Graph *g, const Node *x, Shape shape, View view) {
    require_shape(g, shape);
    int64_t count = shape_count(shape);
    if (count == 0) return node_const(g, x->dtype, shape, NULL);
    for (int i = 0; i < MAX_RANK; i++)
        if (i >= shape.rank || shape.dims[i] == 1) view.strides[i] = 0;
    require_inside(g, x, shape, &view);
    for (View merged;; x = x->sources[0], view = merged) {
        if (shape_equal(shape, x->shape) && keeps_order(shape, &view)) return x;
        if (x->op != OP_VIEW || !compose(x, shape, &view, &merged)) break;
    }
    if (x->op == OP_CONST && keeps_order(shape, &view))
        return node_const(g, x->dtype, shape, (const char *)x->as.data + view.offset * dtype_size(x->dtype));
    Attributes as = no_attributes;
    as.view = view;
    return node_intern(g, OP_VIEW, x->dtype, shape, &as, &x, 1);
}

const Node *node_reshape(Graph *g, const Node *x, Shape shape) {
    require_shape(g, shape);
    REQUIRE(g, shape_count(shape) == x->count, "reshape: %s and %s differ in size", shape_text(x->shape).text,
            shape_text(shape).text);
    return node_view(g, x, shape, view_identity(shape));
}

const Node *node_permute(Graph *g, const Node *x, const int *order) {
    View plain = view_identity(x->shape), view = {0};
    Shape shape = x->shape;
    uint32_t seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        require_axis(g, "permute", x, order[i]);
        REQUIRE(g, !(seen >> order[i] & 1), "permute: axis %d is named twice", order[i]);
        seen |= 1U << order[i];
        shape.dims[i] = x->shape.dims[order[i]];
        view.strides[i] = plain.strides[order[i]];
    }
    return node_view(g, x, shape, view);
}

const Node *node_expand(Graph *g, const Node *x, Shape shape) {
    if (x->count && shape_equal(x->shape, shape)) return x;
    View plain = view_identity(x->shape), view = {0};
    int added = shape.rank - x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++) {
        REQUIRE(g, added >= 0 && (x->shape.dims[i] == 1 || x->shape.dims[i] == shape.dims[added + i]),
                "expand: %s does not broadcast to %s", shape_text(x->shape).text, shape_text(shape).text);
        view.strides[added + i] = x->shape.dims[i] == 1 ? 0 : plain.strides[i];
    }
    return node_view(g, x, shape, view);
}

const Node *node_slice(Graph *g, const Node *x, int axis, int64_t start, int64_t count, int64_t step) {
    require_axis(g, "slice", x, axis);
    Shape shape = x->shape;
    int64_t size = shape.dims[axis];
    if (count <= 1) step = 0;
    if (count == 0) start = 0;
    bool sane = count > 0 && count <= INT32_MAX && start >= 0 && start < size && step > -size && step < size;
    int64_t last = sane ? start + (count - 1) * step : -1;
    REQUIRE(g, count == 0 || (last >= 0 && last < size),
            "slice: %" PRId64 " elements from %" PRId64 " do not fit axis %d of %s", count, start, axis,
            shape_text(shape).text);
    View view = view_identity(shape);
    view.offset = start * view.strides[axis];
    view.strides[axis] *= step;
    shape.dims[axis] = count;
    return node_view(g, x, shape, view);
}

const Node *node_pad(Graph *g, const Node *x, const int64_t *before, const int64_t *after, Scalar fill) {
    Attributes as = no_attributes;
    as.pad.fill = scalar_narrow(x->dtype, fill);
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) {
        REQUIRE(g, min64(before[i], after[i]) >= 0 && max64(before[i], after[i]) <= INT32_MAX,
                "pad: cannot add %" PRId64 " and %" PRId64 " to axis %d", before[i], after[i], i);
        as.pad.before[i] = before[i];
        shape.dims[i] += before[i] + after[i];
    }
    if (shape_equal(shape, x->shape)) return x;
    if (x->count == 0) return node_full(g, x->dtype, shape, fill);
    return node_intern(g, OP_PAD, x->dtype, shape, &as, &x, 1);
}

const Node *node_concat(Graph *g, const Node *const *parts, int count, int axis) {
    REQUIRE(g, count > 0, "concat: there is nothing to join");
    require_axis(g, "concat", parts[0], axis);
    Shape shape = parts[0]->shape;
    shape.dims[axis] = 0;
    NodeList kept = {0};
    for (int i = 0; i < count; i++) {
        require_same_type(g, "concat", parts[0], parts[i]);
        require_same_but_axis(g, "concat", parts[0], parts[i], axis);
        shape.dims[axis] += parts[i]->shape.dims[axis];
        if (parts[i]->count) PUSH(g->job, kept, parts[i]);
    }
    if (kept.count == 1) return kept.items[0];
    Attributes as = no_attributes;
    as.axis = axis;
    return node_intern(g, OP_CONCAT, parts[0]->dtype, shape, &as, kept.items, kept.count);
}

const Node *node_gather(Graph *g, const Node *x, const Node *indices, int axis) {
    require_same_but_axis(g, "gather", x, indices, axis);
    REQUIRE(g, indices->dtype == DT_I32, "gather: indices are %s, not int32", dtype_name(indices->dtype));
    REQUIRE(g, x->count > 0 || indices->count == 0, "gather: axis %d of %s is empty", axis, shape_text(x->shape).text);
    Scalar index;
    if (node_is_uniform(indices, &index))
        return node_slice(g, x, axis, clamp64(index.i, 0, x->shape.dims[axis] - 1), indices->shape.dims[axis], 0);
    Attributes as = no_attributes;
    as.axis = axis;
    return node_intern(g, OP_GATHER, x->dtype, indices->shape, &as, (const Node *[]){x, indices}, 2);
}
