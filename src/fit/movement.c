/* Movement is a view of the largest shapes wherever the dead elements stay out of the way, and otherwise a copy. */
#include "fit/fitter.h"

static Size run_size(const Layout *layout, int axis) { return layout->axes[axis].runs[0].size; }

Layout common_layout(Fitter *f, const Node *const *nodes, int count, uint32_t own_axes) {
    Layout layout = layout_copy(fitted(f, nodes[0]).layout);
    for (int axis = 0; axis < layout.rank; axis++)
        for (int i = 0, newest = -1; i < count && !(own_axes >> axis & 1); i++) {
            Fitted x = fitted(f, nodes[i]);
            if (fitted_repeats(x, axis) || x.node->constant) continue;

            /* Less room is a view of more, and the other way is a copy. */
            const Spread *own = &x.layout->axes[axis], *best = &layout.axes[axis];
            int64_t saved =
                newest >= 0 && own->count == 1 && best->count == 1 ? spread_room(best) - spread_room(own) : 0;
            if (saved < 0 || (!saved && nodes[i]->id < newest)) continue;
            newest = nodes[i]->id;
            layout.axes[axis] = x.layout->axes[axis];
        }
    return layout;
}

/* ---- Reshaping ---- */

/* A layout's runs, with each fixed one joined to the one before, as no dead element lies between them. */
typedef struct {
    int count;
    Run runs[MAX_RANK * MOST_RUNS];
} Runs;

static Runs runs_of(Fitter *f, const Layout *layout) {
    Runs all = {0};
    for (int i = 0; i < layout->rank; i++)
        for (const Run *run = layout->axes[i].runs; run < layout->axes[i].runs + layout->axes[i].count; run++) {
            if (all.count && !size_varies(run->size)) {
                Run *last = &all.runs[all.count - 1];
                *last = (Run){size_mul(f->g, last->size, run->size), last->room * run->room};
            } else if (run->size != 1) {
                all.runs[all.count++] = *run;
            }
        }
    return all;
}

/* Takes an axis of this size off the inner end of the runs. */
static bool take_axis(Fitter *f, Runs *all, Size size, Spread *spread) {
    *spread = size == 1 ? spread_of_one(1, 1) : (Spread){0};
    for (Size rest; size != 1; size = rest) {
        if (!all->count || spread->count == MOST_RUNS) return false;
        Run *last = &all->runs[all->count - 1], taken = *last;
        if (size_divides(f->g, size, last->size, &rest)) {
            all->count--;
        } else if (!size_varies(size) && last->room % size == 0 && size_divides(f->g, last->size, size, &rest)) {
            *last = (Run){rest, last->room / size};
            taken = (Run){size, size};
            rest = 1;
        } else {
            return false;
        }
        for (int64_t r = spread->count++; r > 0; r--) spread->runs[r] = spread->runs[r - 1];
        spread->runs[0] = taken;
    }
    return true;
}

Fitted fit_reshape(Fitter *f, const Node *node) {
    Fitted x = fitted(f, node->sources[0]);
    Runs all = runs_of(f, x.layout);
    Layout layout = {.rank = node->shape.rank};
    bool is_free = x.node->count > 0;
    for (int i = layout.rank - 1; is_free && i >= 0; i--)
        is_free = take_axis(f, &all, node->shape.dims[i], &layout.axes[i]);
    if (!is_free || all.count) {
        layout = plain_layout(f, node->shape);
        return unpack(f, x, &layout);
    }
    Fitted result = fitted_as(f, node_reshape(f->g, x.node, layout_rooms(f, &layout)), &layout);
    result.dense = x.dense;
    return result;
}

/* ---- Slicing, permuting and repeating ---- */

typedef struct {
    Fitter *f;
    const Node *node;
    Fitted x;
    Layout layout;
    Size starts[MAX_RANK];
    uint32_t whole; /* the source's axes that pass to the result as they are */
} Arranging;

static int64_t step_along(const Node *node, int result_axis, int source_axis) {
    return node->as.along[result_axis].axes >> source_axis & 1 ? node->as.along[result_axis].step : 0;
}

static uint32_t axes_stepping_along(const Node *node, int source_axis) {
    uint32_t axes = 0;
    for (int i = 0; i < node->shape.rank; i++) axes |= (uint32_t)(step_along(node, i, source_axis) != 0) << i;
    return axes;
}

static void lay_out_result(Arranging *a) {
    const Node *node = a->node, *source = node->sources[0];
    a->layout = plain_layout(a->f, node->shape);
    for (int axis = 0; axis < source->shape.rank; axis++) {
        uint32_t steppers = axes_stepping_along(node, axis);
        int i = steppers ? __builtin_ctz(steppers) : 0;
        if (steppers != 1U << i || a->starts[axis] || node->as.along[i].step != 1 ||
            node->as.along[i].axes != 1U << axis || node->shape.dims[i] != source->shape.dims[axis])
            continue;
        a->whole |= 1U << axis;
        a->layout.axes[i] = a->x.layout->axes[axis];
    }
}

/* The first and last positions that are read on an axis of the source, for these sizes of the result. */
static void reach_along(const Arranging *a, int axis, Shape shape, Size *low, Size *high) {
    Graph *g = a->f->g;
    *low = *high = a->starts[axis];
    for (int i = 0; i < shape.rank; i++) {
        Size *end = step_along(a->node, i, axis) < 0 ? low : high;
        *end = size_add(g, *end, size_mul(g, size_sub(g, shape.dims[i], 1), step_along(a->node, i, axis)));
    }
}

/* One position that varies is a gather, which joins its reader's kernel. */
static void take_single_position(Arranging *a, int axis) {
    Graph *g = a->f->g;
    Layout layout = layout_copy(a->x.layout);
    layout.axes[axis] = spread_of_one(1, 1);
    const Node *index = node_cast(g, scalar_of(a->f, a->starts[axis]), DT_I32);
    a->x =
        fitted_as(a->f, node_gather(g, a->x.node, node_expand(g, index, layout_rooms(a->f, &layout)), axis), &layout);
    a->starts[axis] = 0;
}

static Fitted arrange_by_copying(Arranging *a) {
    Fitter *f = a->f;
    Placement source = placement_of(f, a->x.layout, false), from = {0}, to = placement_of(f, &a->layout, false);
    Size inside = 1, low, high;
    for (int axis = 0; axis < a->x.layout->rank; axis++) {
        from.offset = size_add(f->g, from.offset, size_mul(f->g, a->starts[axis], source.strides[axis]));
        for (int i = 0; i < a->layout.rank; i++) from.strides[i] += step_along(a->node, i, axis) * source.strides[axis];
        if (a->whole >> axis & 1) continue;
        reach_along(a, axis, a->node->shape, &low, &high);
        inside = size_min(f->g, inside, size_at_most(f->g, 0, low));
        inside = size_min(f->g, inside, size_less(f->g, high, a->x.node->shape.dims[axis]));
    }
    Pieces pieces = {0};
    PUSH(f->job, pieces.sources, a->x.node);
    PUSH(f->job, pieces.pieces, piece_between(f, &a->layout, &from, &to, inside));
    return assemble(f, pieces, false, a->node->dtype, &a->layout);
}

/* A slice needs no more room than its source has left. */
static void tighten_slice(Arranging *a, int axis) {
    uint32_t steppers = axes_stepping_along(a->node, axis);
    int i = __builtin_ctz(steppers);
    int64_t step = step_along(a->node, i, axis), start = a->starts[axis], room = a->x.node->shape.dims[axis];
    Run *run = a->layout.axes[i].runs;
    if (step && steppers == 1U << i && size_varies(run->size) && !size_varies(start) && start >= 0 && start < room)
        run->room = min64(run->room, (step > 0 ? (room - 1 - start) / step : start / -step) + 1);
}

Fitted fit_arrange(Fitter *f, const Node *node) {
    Arranging a = {f, node, fitted(f, node->sources[0])};
    int rank = a.x.layout->rank;
    for (int axis = 0; axis < rank; axis++) a.starts[axis] = size_in(f, node->sources[1 + axis]);
    lay_out_result(&a);
    a.x = compact(f, a.x, ~a.whole);
    if (!a.x.node->count || !shape_count(layout_rooms(f, &a.layout)))
        return assemble(f, (Pieces){0}, false, node->dtype, &a.layout);
    for (int axis = 0; axis < rank; axis++)
        if (!(a.whole >> axis & 1) && axes_stepping_along(node, axis))
            tighten_slice(&a, axis);
        else if (size_varies(a.starts[axis]))
            take_single_position(&a, axis);
    Layout wider = layout_copy(a.x.layout);
    Shape rooms = layout_rooms(f, &a.layout);
    for (int axis = 0; axis < rank; axis++) {
        Size low, high;
        if (a.whole >> axis & 1) continue;
        reach_along(&a, axis, rooms, &low, &high);
        if (size_varies(low) || low < 0) return arrange_by_copying(&a);
        wider.axes[axis].runs[0].room = max64(wider.axes[axis].runs[0].room, high + 1);
    }
    return fitted_as(f, node_arrange(f->g, convert(f, a.x, &wider).node, rooms, node->as.along, a.starts), &a.layout);
}

/* ---- Padding ---- */

Fitted fit_pad(Fitter *f, const Node *node) {
    Graph *g = f->g;
    const Node *source = node->sources[0];
    const int64_t *before = node->as.pad.before;
    uint32_t padded = 0;
    for (int i = 0; i < node->shape.rank; i++) padded |= (uint32_t)(node->shape.dims[i] != source->shape.dims[i]) << i;
    Fitted x = compact(f, fitted(f, source), padded);
    Layout layout = layout_copy(x.layout), inner = layout;
    int64_t after[MAX_RANK] = {0};
    for (int i = 0; i < layout.rank; i++) {
        if (!(padded >> i & 1)) continue;
        Size size = node->shape.dims[i], added = size_sub(g, size, source->shape.dims[i]);
        Run *run = inner.axes[i].runs;
        layout.axes[i] = spread_of_one(size, min64(size_bounds(g, size).high, run->room + size_bounds(g, added).high));
        int64_t room = max64(layout.axes[i].runs[0].room, before[i]);
        run->room = min64(run->room, room - before[i]);
        after[i] = room - before[i] - run->room;
        layout.axes[i].runs[0].room = room;
    }
    const Node *result = node_pad(g, convert(f, x, &inner).node, before, after, node->as.pad.fill), *inside = NULL;
    for (int i = 0; i < layout.rank; i++) {
        Size end = padded >> i & 1 ? size_add(g, run_size(&inner, i), before[i]) : 0;
        if (!size_varies(end) || end == node->shape.dims[i]) continue;
        const Node *below =
            node_binary(g, OP_LT, node_iota(g, result->shape, i), node_cast(g, scalar_of(f, end), DT_I32));
        inside = inside ? node_binary(g, OP_AND, inside, below) : below;
    }
    if (inside) result = node_select(g, inside, result, node_scalar(g, node->dtype, node->as.pad.fill));
    return fitted_as(f, node_with_live(g, result, layout_live(f, &layout)), &layout);
}

/* ---- Joining and overwriting, in place where that can be ---- */

bool is_in_place(const Fitter *f, const Node *node) { return table_get(&f->in_place, &node->id, sizeof node->id); }

static Pieces starting_from(Fitter *f, Fitted base) {
    Pieces pieces = {0};
    PUSH(f->job, pieces.sources, base.node);
    PUSH(f->job, pieces.pieces, (Piece){0});
    return pieces;
}

/* Adds a part that lies at `starts` in a tensor of this layout. Its axes in the mask have sizes of their own. */
static void add_part(Fitter *f, Pieces *pieces, const Layout *whole, const Node *part, const Size *starts,
                     uint32_t own) {
    Graph *g = f->g;
    Fitted x = fitted(f, part);
    Layout layout = layout_copy(whole);
    Placement to = placement_of(f, whole, false);
    Size inside = 1;
    for (int i = 0; i < layout.rank; i++) {
        if (!(own >> i & 1)) continue;
        Size size = part->shape.dims[i];
        layout.axes[i] = spread_of_one(size, spread_room(&x.layout->axes[i]));
        to.offset = size_add(g, to.offset, size_mul(g, starts[i], to.strides[i]));
        inside = size_min(g, inside, size_at_most(g, 0, starts[i]));
        inside = size_min(g, inside, size_at_most(g, size_add(g, starts[i], size), spread_room(&whole->axes[i])));
    }
    add_piece(f, pieces, x, &layout, &to, inside);
}

static Fitted concat_of_rooms(Fitter *f, const Node *node, const Layout *layout) {
    int axis = (int)node->as.axis;
    NodeList parts = {0};
    for (int s = 0; s < node->source_count; s++) {
        Fitted x = fitted(f, node->sources[s]);
        Layout own = layout_copy(layout);
        own.axes[axis] = spread_of_one(node->sources[s]->shape.dims[axis], spread_room(&x.layout->axes[axis]));
        PUSH(f->job, parts, convert(f, x, &own).node);
    }
    const Node *joined = node_concat(f->g, parts.items, parts.count, axis);
    Layout result = layout_copy(layout);
    result.axes[axis].runs[0].room = joined->shape.dims[axis];
    return fitted_as(f, node_with_live(f->g, joined, layout_live(f, &result)), &result);
}

Fitted fit_concat(Fitter *f, const Node *node) {
    int axis = (int)node->as.axis;
    bool in_place = is_in_place(f, node), starts_vary = false;
    Layout layout = common_layout(f, node->sources, in_place ? 1 : node->source_count, 1U << axis);
    int64_t room = 0;
    for (int s = 0; s < (in_place ? 1 : node->source_count); s++) {
        room += spread_room(&fitted(f, node->sources[s]).layout->axes[axis]);
        starts_vary |= s + 1 < node->source_count && size_varies(node->sources[s]->shape.dims[axis]);
    }
    Size size = node->shape.dims[axis], starts[MAX_RANK] = {0};
    layout.axes[axis] = spread_of_one(size, in_place ? room : min64(room, size_bounds(f->g, size).high));
    if (!in_place && !starts_vary) return concat_of_rooms(f, node, &layout);
    Pieces pieces = in_place ? starting_from(f, fitted(f, node->sources[0])) : (Pieces){0};
    for (int s = 0; s < node->source_count; s++) {
        if (s > 0 || !in_place) add_part(f, &pieces, &layout, node->sources[s], starts, 1U << axis);
        starts[axis] = size_add(f->g, starts[axis], node->sources[s]->shape.dims[axis]);
    }
    return assemble(f, pieces, in_place, node->dtype, &layout);
}

Fitted fit_update(Fitter *f, const Node *node) {
    const Node *part = node->sources[1];
    Size starts[MAX_RANK] = {0};
    uint32_t own = 0;
    for (int i = 0; i < node->shape.rank; i++) {
        starts[i] = size_in(f, node->sources[2 + i]);
        own |= (uint32_t)(starts[i] != 0 || part->shape.dims[i] != node->shape.dims[i]) << i;
    }
    Fitted x = compact(f, fitted(f, node->sources[0]), own);
    bool in_place = is_in_place(f, node);
    Pieces pieces = in_place ? starting_from(f, x) : (Pieces){0};
    Placement same = placement_of(f, x.layout, false);
    if (!in_place) add_piece(f, &pieces, x, x.layout, &same, 1);
    add_part(f, &pieces, x.layout, part, starts, own);
    return assemble(f, pieces, in_place, node->dtype, x.layout);
}

static int readers_of(const Fitter *f, const Node *node) {
    const int *count = table_get(&f->readers, &node->id, sizeof node->id);
    return count ? *count - (node->op == OP_CARRIED) : 0; /* its loop lists it too */
}

/* Appending disturbs nothing that anyone reads. Overwriting does, so then each value must have only the next to read
 * it. */
bool plan_in_place(Fitter *f, const Node *value, const Node *next) {
    bool overwrites = false;
    for (const Node *at = next; at != value; at = at->sources[0]) {
        bool appends = at->op == OP_CONCAT && size_varies(value->shape.dims[at->as.axis]);
        bool keeps_layout = at->op == OP_CHECK && shape_equal(at->shape, at->sources[0]->shape);
        bool replaces = at->op == OP_UPDATE || at->op == OP_SCATTER;
        if (!appends && !keeps_layout && !replaces) return false;
        if (is_in_place(f, at)) return false;
        overwrites |= replaces;
        if (overwrites && (readers_of(f, at->sources[0]) != 1 || (f->needs_room && value->op == OP_INPUT)))
            return false;
    }
    bool changes = false;
    for (const Node *at = next; at != value; at = at->sources[0]) {
        *table_slot(f->job, &f->in_place, &at->id, sizeof at->id) = at;
        changes |= at->op != OP_CHECK;
    }
    return changes;
}
