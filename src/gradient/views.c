/* Undoing a view: each element of the cotangent goes back to where it was read from, and those that meet are added.
 * That is done with pads and views, which fuse, and not with a scatter. */
#include "gradient/rules.h"

#include <stdlib.h>

/* How a view's axes, longest stride first, read its flattened source. Every stride is above 0. */
typedef struct {
    const Node *values;
    int64_t offset, strides[MAX_RANK];
} Strided;

static int64_t length_of(const Strided *s, int axis) { return s->values->shape.dims[axis]; }

static Strided without_repeats_or_flips(Graph *g, const Node *dy, View view) {
    uint32_t repeated = 0;
    int order[MAX_RANK] = {0}, rank = 0;
    for (int i = 0; i < dy->shape.rank; i++) repeated |= (uint32_t)(view.strides[i] == 0) << i;
    dy = node_reduce(g, OP_ADD, dy, repeated);
    for (int i = 0; i < dy->shape.rank; i++) {
        if (view.strides[i] < 0) {
            view.offset += view.strides[i] * (dy->shape.dims[i] - 1);
            view.strides[i] = -view.strides[i];
            dy = ops_flip(g, dy, i);
        }
        int at = i;
        for (; at > 0 && view.strides[order[at - 1]] < view.strides[i]; at--) order[at] = order[at - 1];
        order[at] = i;
        rank += view.strides[i] != 0;
    }
    Strided s = {node_permute(g, dy, order), view.offset, {0}};
    s.values = ops_squeeze(g, s.values, axes_between(rank, dy->shape.rank));
    for (int i = 0; i < rank; i++) s.strides[i] = view.strides[order[i]];
    return s;
}

/* How many places of the source the axes from `first` on reach over. */
static int64_t span_from(const Strided *s, int first) {
    int64_t span = 1;
    for (int i = first; i < s->values->shape.rank; i++) span += s->strides[i] * (length_of(s, i) - 1);
    return span;
}

/* Where elements are read twice, as by overlapping windows: the shortest axis that has a part in it. Else -1. */
static int overlapping_axis(const Strided *s) {
    int rank = s->values->shape.rank;
    for (int outer = rank - 2; outer >= 0; outer--) {
        if (length_of(s, outer) == 1 || span_from(s, outer + 1) <= s->strides[outer]) continue;
        int inner = outer + 1;
        while (length_of(s, inner) == 1) inner++;
        return length_of(s, inner) <= length_of(s, outer) ? inner : outer;
    }
    return -1;
}

/* Whether the source can be seen as rows of `width` elements, with no axis running over from one into the next. */
static bool keeps_to_rows(const Strided *s, int64_t width) {
    int64_t reach = s->offset % width;
    for (int i = 0; i < s->values->shape.rank; i++) {
        if (length_of(s, i) == 1) continue;
        if (s->strides[i] >= width && s->strides[i] % width) return false;
        if (s->strides[i] < width) reach += s->strides[i] * (length_of(s, i) - 1);
    }
    return reach < width;
}

/* Joins axes [first, end) into one, on which they lie as in the source, counted in steps of `unit`. */
static const Node *interleave(Graph *g, const Node *x, const int64_t *strides, int first, int end, int64_t unit) {
    x = ops_unsqueeze(g, x, end);
    for (int axis = end - 1; axis >= first; axis--) {
        int64_t count = x->shape.dims[axis], inner = x->shape.dims[axis + 1];
        int64_t gap = count > 1 ? strides[axis] / unit - inner : 0;
        x = ops_merge_axes(g, ops_pad_axis(g, x, axis + 1, 0, gap, NULL), axis, axis + 2);
        x = node_slice(g, x, axis, 0, x->shape.dims[axis] - gap, 1);
    }
    return x;
}

/* The source's own axes are kept wherever they can be, so that a slice becomes a pad with no division in its index. */
static const Node *lay_back(Graph *g, Strided s, Shape source) {
    const Node *x = s.values;
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, starts[MAX_RANK], sizes[MAX_RANK];
    int end = x->shape.rank, made = 0;
    int64_t unit = 1, width = 1;
    for (int axis = source.rank - 1; axis >= 0; axis--) {
        width *= source.dims[axis];
        if (width == unit || !keeps_to_rows(&s, width)) continue;
        int first = end;
        while (first > 0 && s.strides[first - 1] < width) first--;
        x = interleave(g, x, s.strides, first, end, unit);
        starts[made] = s.offset % width / unit;
        sizes[made++] = width / unit;
        end = first, unit = width;
    }
    for (int i = 0; i < made; i++) {
        int axis = x->shape.rank - 1 - i;
        before[axis] = starts[i];
        after[axis] = sizes[i] - starts[i] - x->shape.dims[axis];
    }
    return node_reshape(g, node_pad(g, x, before, after, (Scalar){0}), source);
}

static const Node *undo_strides(Graph *g, Strided s, Shape source) {
    int axis = overlapping_axis(&s);
    if (axis < 0) return lay_back(g, s, source);
    int64_t count = length_of(&s, axis), half = (count + 1) / 2;
    Strided front = s, back = s;
    front.values = node_slice(g, s.values, axis, 0, half, 1);
    back.values = node_slice(g, s.values, axis, half, count - half, 1);
    back.offset += half * s.strides[axis];
    return add(g, undo_strides(g, front, source), undo_strides(g, back, source));
}

const Node *pull_view(Graph *g, const Node *y, const Node *dy, int source) {
    Shape shape = y->sources[source]->shape;
    if (view_is_reshape(y)) return node_reshape(g, dy, shape);
    return undo_strides(g, without_repeats_or_flips(g, dy, y->as.view), shape);
}

/* ---- Where sizes vary ---- */

static void read_starts(Graph *g, const Node *y, int first, Size *starts) {
    for (int i = first; i < y->source_count; i++) starts[i - first] = size_of_element(g, y->sources[i], 0);
}

static const Node *scatter_back(Graph *g, const Node *y, const Node *dy, const Size *starts) {
    const Node *x = y->sources[0], *places = node_reshape(g, ops_count(g, x->count), x->shape);
    places = ops_flatten(g, node_arrange(g, places, y->shape, y->as.along, starts));
    return node_reshape(g, node_scatter(g, OP_ADD, ops_flatten(g, zeros_like(g, x)), places, ops_flatten(g, dy), 0),
                        x->shape);
}

const Node *pull_arrange(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *x = y->sources[source];
    Size starts[MAX_RANK] = {0};
    read_starts(g, y, 1, starts);
    Shape shape = {.rank = x->shape.rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = 1;
    Stride back[MAX_RANK] = {0};
    uint32_t repeated = 0, used = 0;
    for (int i = 0; i < y->shape.rank; i++) {
        Stride along = y->as.along[i];
        if (along.axes && (abs(along.step) != 1 || along.axes & (used | (along.axes - 1))))
            return scatter_back(g, y, dy, starts);
        used |= along.axes;
    }
    for (int i = 0; i < y->shape.rank; i++) {
        Stride along = y->as.along[i];
        repeated |= (uint32_t)!along.axes << i;
        if (!along.axes) continue;
        int axis = __builtin_ctz(along.axes);
        back[axis] = (Stride){1, 1U << i};
        shape.dims[axis] = y->shape.dims[i];
        if (along.step > 0) continue;
        dy = ops_flip(g, dy, i);
        starts[axis] = size_sub(g, starts[axis], size_sub(g, shape.dims[axis], 1));
    }
    const Node *part = node_arrange(g, node_reduce(g, OP_ADD, dy, repeated), shape, back, NULL);
    return node_update(g, zeros_like(g, x), part, starts);
}

/* ---- Putting parts together, whose gradient takes them apart ---- */

static const Node *part_of(Graph *g, const Node *whole, Shape shape, const Size *starts) {
    Stride along[MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++) along[i] = (Stride){1, 1U << i};
    return node_arrange(g, whole, shape, along, starts);
}

const Node *pull_pad(Graph *g, const Node *y, const Node *dy, int source) {
    return part_of(g, dy, y->sources[source]->shape, y->as.pad.before);
}

const Node *pull_concat(Graph *g, const Node *y, const Node *dy, int source) {
    Size starts[MAX_RANK] = {0}, *start = &starts[y->as.axis];
    for (int i = 0; i < source; i++) *start = size_add(g, *start, y->sources[i]->shape.dims[y->as.axis]);
    return part_of(g, dy, y->sources[source]->shape, starts);
}

const Node *pull_update(Graph *g, const Node *y, const Node *dy, int source) {
    const Node *part = y->sources[1];
    Size starts[MAX_RANK] = {0};
    read_starts(g, y, 2, starts);
    return source ? part_of(g, dy, part->shape, starts) : node_update(g, dy, zeros_like(g, part), starts);
}
