/* Makes the nodes that only move elements. A view of a view becomes one view wherever strides can say it. */
#include "graph/intern.h"

#include "graph/size.h"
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
    int64_t count = size_fixed(g, size_span(g, shape, 0, shape.rank), "a size here");
    size_fixed(g, x->count, "a size here");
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
    shape = shape_in_room(g, shape);
    Size count = size_span(g, shape, 0, shape.rank), fits = size_equal(g, x->count, count);
    REQUIRE(g, fits, "reshape: %s and %s differ in size", shape_text(x->shape).text, shape_text(shape).text);
    if (!shape_varies(shape) && !shape_varies(x->shape)) return node_view(g, x, shape, view_identity(shape));
    if (x->count == 0) x = node_full(g, x->dtype, shape, (Scalar){0});
    if (x->op == OP_RESHAPE) x = x->sources[0];
    x = node_check(g, x, fits, x->count, count, "reshape: {1} elements cannot take a shape that has {2}");
    if (shape_equal(shape, x->shape)) return x;
    return node_intern(g, OP_RESHAPE, x->dtype, shape, &no_attributes, &x, 1);
}

static const Node *with_starts(Graph *g, Node like, const Node *const *operands, int count, const Size *starts) {
    const Node *sources[2 + MAX_RANK];
    for (like.source_count = 0; like.source_count < count; like.source_count++)
        sources[like.source_count] = operands[like.source_count];
    for (int i = 0; i < operands[0]->shape.rank; i++) sources[like.source_count++] = size_node(g, starts[i]);
    like.sources = sources;
    return node_intern_like(g, like);
}

const Node *node_arrange(Graph *g, const Node *x, Shape shape, const Stride *along, const Size *starts) {
    static const Size zeros[MAX_RANK];
    if (!starts) starts = zeros;
    shape = shape_in_room(g, shape);
    Node like = {OP_ARRANGE, x->dtype, shape, .as = no_attributes};
    bool varies = shape_varies(shape) || shape_varies(x->shape), keeps = shape_equal(shape, x->shape);
    for (int i = 0; i < x->shape.rank; i++) varies |= size_varies(starts[i]), keeps &= starts[i] == 0;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] != 1 && along[i].step && along[i].axes) like.as.along[i] = along[i];
        keeps &= shape.dims[i] == 1 || (along[i].step == 1 && along[i].axes == 1U << i);
    }
    if (keeps && x->count) return x;
    if (varies && x->count == 0) return node_full(g, x->dtype, shape, (Scalar){0});
    if (varies) return with_starts(g, like, &x, 1, starts);
    View plain = view_identity(x->shape), view = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        view.offset += starts[axis] * plain.strides[axis];
        for (int i = 0; i < shape.rank; i++)
            if (like.as.along[i].axes >> axis & 1) view.strides[i] += along[i].step * plain.strides[axis];
    }
    return node_view(g, x, shape, view);
}

const Node *node_permute(Graph *g, const Node *x, const int *order) {
    Stride along[MAX_RANK] = {0};
    Shape shape = x->shape;
    uint32_t seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        require_axis(g, "permute", x, order[i]);
        REQUIRE(g, !(seen >> order[i] & 1), "permute: axis %d is named twice", order[i]);
        seen |= 1U << order[i];
        shape.dims[i] = x->shape.dims[order[i]];
        along[i] = (Stride){1, 1U << order[i]};
    }
    return node_arrange(g, x, shape, along, NULL);
}

const Node *node_expand(Graph *g, const Node *x, Shape shape) {
    if (x->count && shape_equal(x->shape, shape)) return x;
    shape = shape_in_room(g, shape);
    Stride along[MAX_RANK] = {0};
    Shape own = x->shape;
    int added = shape.rank - own.rank;
    for (int i = 0; i < own.rank; i++) {
        if (added >= 0 && own.dims[i] == 1) continue;
        bool repeats = added >= 0 && !size_equal(g, own.dims[i], shape.dims[added + i]);
        REQUIRE(g, added >= 0 && (!repeats || size_equal(g, own.dims[i], 1)), "expand: %s does not broadcast to %s",
                shape_text(x->shape).text, shape_text(shape).text);
        own.dims[i] = repeats ? 1 : shape.dims[added + i];
        along[added + i] = (Stride){!repeats, 1U << i};
    }
    return node_arrange(g, node_assume(g, x, own), shape, along, NULL);
}

static Size lies_within(Graph *g, Size position, Size size) {
    return size_min(g, size_at_most(g, 0, position), size_less(g, position, size));
}

const Node *node_slice(Graph *g, const Node *x, int axis, Size start, Size count, int64_t step) {
    require_axis(g, "slice", x, axis);
    Shape shape = x->shape;
    Size size = shape.dims[axis], starts[MAX_RANK] = {0};
    if (size_bounds(g, count).high <= 1) step = 0;
    if (count == 0) start = 0;
    Size last = size_add(g, start, size_mul(g, size_sub(g, count, 1), size_number(step)));
    Size fits =
        size_max(g, size_equal(g, count, 0), size_min(g, lies_within(g, start, size), lies_within(g, last, size)));
    REQUIRE(g, fits && count >= 0, "%s of %s",
            check_message(g->job, job_format(g->job, "slice: {1} elements from {2} do not fit axis %d", axis), count,
                          start),
            shape_text(shape).text);
    x = node_check(g, x, fits, count, start, "slice: {1} elements from {2} do not fit their axis");
    Stride along[MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++)
        along[i] = (Stride){i == axis ? (int32_t)clamp64(step, -INT32_MAX, INT32_MAX) : 1, 1U << i};
    starts[axis] = start;
    shape.dims[axis] = count;
    return node_arrange(g, x, shape, along, starts);
}

const Node *node_update(Graph *g, const Node *x, const Node *part, const Size *starts) {
    require_same_type(g, "update", x, part);
    REQUIRE(g, x->shape.rank == part->shape.rank, "update: shapes %s and %s differ in rank", shape_text(x->shape).text,
            shape_text(part->shape).text);
    if (part->count == 0 || shape_equal(x->shape, part->shape)) return part->count ? part : x;
    return with_starts(g, (Node){OP_UPDATE, x->dtype, x->shape, .as = no_attributes}, (const Node *[]){x, part}, 2,
                       starts);
}

const Node *node_pad(Graph *g, const Node *x, const Size *before, const Size *after, Scalar fill) {
    Attributes as = no_attributes;
    as.pad.fill = scalar_narrow(x->dtype, fill);
    Shape shape = x->shape;
    bool moves = false;
    for (int i = 0; i < shape.rank; i++) {
        Size sane = size_min(g, lies_within(g, before[i], size_varies(before[i]) ? SIZE_ENDLESS : INT32_MAX),
                             lies_within(g, after[i], size_varies(after[i]) ? SIZE_ENDLESS : INT32_MAX));
        if (sane != 1)
            x = node_check(g, x, sane, before[i], after[i],
                           job_format(g->job, "pad: cannot add {1} and {2} to axis %d", i));
        as.pad.before[i] = before[i];
        moves |= size_varies(before[i]);
        shape.dims[i] = size_add(g, shape.dims[i], size_add(g, before[i], after[i]));
    }
    shape = shape_in_room(g, shape);
    if (shape_equal(shape, x->shape)) return x;
    if (x->count == 0 || moves) return node_update(g, node_full(g, x->dtype, shape, fill), x, before);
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
        const Node *part = require_same_but_axis(g, "concat", parts[0], parts[i], axis);
        shape.dims[axis] = size_add(g, shape.dims[axis], part->shape.dims[axis]);
        if (part->count) PUSH(g->job, kept, part);
    }
    if (kept.count == 1) return kept.items[0];
    Attributes as = no_attributes;
    as.axis = axis;
    return node_intern(g, OP_CONCAT, parts[0]->dtype, shape, &as, kept.items, kept.count);
}

const Node *node_gather(Graph *g, const Node *x, const Node *indices, int axis) {
    indices = require_same_but_axis(g, "gather", x, indices, axis);
    REQUIRE(g, indices->dtype == DT_I32, "gather: indices are %s, not int32", dtype_name(indices->dtype));
    Size length = x->shape.dims[axis];
    REQUIRE(g, length > 0 || size_equal(g, indices->count, 0), "gather: axis %d of %s is empty", axis,
            shape_text(x->shape).text);
    if (x->count == 0) return node_full(g, x->dtype, indices->shape, (Scalar){0});
    Scalar index;
    if (node_is_uniform(indices, &index) && !size_varies(length))
        return node_slice(g, x, axis, clamp64(index.i, 0, length - 1), indices->shape.dims[axis], 0);
    Attributes as = no_attributes;
    as.axis = axis;
    return node_intern(g, OP_GATHER, x->dtype, indices->shape, &as, (const Node *[]){x, indices}, 2);
}
