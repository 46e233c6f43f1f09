/* Layouts, and the copies that take a tensor from one to another. */
#include "fit/fitter.h"

#include "graph/intern.h"
#include <string.h>

enum { MOST_PRIME = 31 }; /* that a size is searched for as a factor */

Spread spread_of_one(Size size, int64_t room) {
    return (Spread){1, {{size, size_varies(size) ? max64(room, 0) : size}}};
}

int64_t spread_room(const Spread *spread) {
    int64_t room = 1;
    for (int i = 0; i < spread->count; i++)
        room = min64(room, INT32_MAX + 1LL) * min64(spread->runs[i].room, INT32_MAX + 1LL);
    return room;
}

static Size spread_size(Fitter *f, const Spread *spread) {
    Size size = 1;
    for (int i = 0; i < spread->count; i++) size = size_mul(f->g, size, spread->runs[i].size);
    return size;
}

Layout plain_layout(Fitter *f, Shape shape) {
    Layout layout = {.rank = shape.rank};
    for (int i = 0; i < shape.rank; i++)
        layout.axes[i] = spread_of_one(shape.dims[i], size_bounds(f->g, shape.dims[i]).high);
    return layout;
}

Shape layout_rooms(Fitter *f, const Layout *layout) {
    Shape shape = {.rank = layout->rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = spread_room(&layout->axes[i]);
    require_shape(f->g, shape);
    return shape;
}

/* Counts in the largest whole units: batch * heads is a count of batches, and so still says which are live once the
 * heads have moved elsewhere. */
static Digit digit_of(Fitter *f, Run run, int64_t stride, int64_t least_room) {
    Size fewer;
    for (int64_t unit = 2; least_room > 1 && unit <= MOST_PRIME; unit++)
        for (; run.room % unit == 0 && run.room > unit && size_divides(f->g, run.size, unit, &fewer); stride *= unit)
            run = (Run){fewer, run.room / unit};
    return (Digit){stride, run.room, scalar_of(f, run.size)};
}

static const Live *digits_of(Fitter *f, const Layout *layout, uint32_t axes, int64_t least_room) {
    const Live *live = NULL;
    int64_t stride = 1;
    if (shape_count(layout_rooms(f, layout)) == 0) return NULL;
    for (int i = layout->rank - 1; i >= 0; i--)
        for (int64_t r = layout->axes[i].count - 1; r >= 0; stride *= layout->axes[i].runs[r--].room) {
            Run run = layout->axes[i].runs[r];
            if (!(axes >> i & 1) || !size_varies(run.size) || run.room < least_room) continue;
            if (live && live->count == MAX_RANK)
                job_fail(f->job, SPRAT_LIMIT, "a tensor has more than %d sizes that vary", MAX_RANK);
            live = live_with(f->g, live, digit_of(f, run, stride, least_room));
        }
    return live;
}

const Live *layout_live(Fitter *f, const Layout *layout) { return digits_of(f, layout, ~0U, 2); }
const Live *layout_counted(Fitter *f, const Layout *layout, uint32_t axes) { return digits_of(f, layout, axes, 1); }

Fitted fitted_as(Fitter *f, const Node *node, const Layout *layout) {
    return (Fitted){node, job_copy(f->job, layout, offsetof(Layout, axes) + (size_t)layout->rank * sizeof(Spread)),
                    NULL};
}

bool fitted_repeats(Fitted x, int axis) {
    return x.node->op == OP_VIEW && x.node->shape.dims[axis] > 1 && x.node->as.view.strides[axis] == 0;
}

/* ---- Pieces ---- */

/* A step that has failed a check still must not leave its memory. */
static Size safe_size(Fitter *f, Run run) { return size_clamp(f->g, run.size, 0, run.room); }

Placement placement_of(Fitter *f, const Layout *layout, bool is_dense) {
    Placement placement = {.is_dense = is_dense};
    Size stride = 1;
    for (int i = layout->rank - 1; i >= 0; i--) {
        placement.strides[i] = stride;
        for (const Run *run = layout->axes[i].runs; run < layout->axes[i].runs + layout->axes[i].count; run++)
            stride = size_mul(f->g, stride, is_dense ? safe_size(f, *run) : run->room);
    }
    return placement;
}

typedef struct {
    Run run;
    Size from, to;
} Step;

Piece piece_between(Fitter *f, const Layout *layout, const Placement *from, const Placement *to, Size wanted) {
    Graph *g = f->g;
    Step steps[MAX_RANK * MOST_RUNS]; /* innermost first */
    int count = 0;
    for (int i = layout->rank - 1; i >= 0; i--) {
        Step step = {.from = from->strides[i], .to = to->strides[i]};
        for (int64_t r = layout->axes[i].count - 1; r >= 0; r--) {
            Run run = step.run = layout->axes[i].runs[r];
            Step *inner = count ? &steps[count - 1] : NULL;
            if (inner && !size_varies(run.size) && !size_varies(inner->run.size) &&
                step.from == size_mul(g, inner->from, inner->run.room) &&
                step.to == size_mul(g, inner->to, inner->run.room))
                inner->run.size = inner->run.room *= run.room;
            else if (run.size != 1)
                steps[count++] = step;
            step.from = size_mul(g, step.from, from->is_dense ? safe_size(f, run) : run.room);
            step.to = size_mul(g, step.to, to->is_dense ? safe_size(f, run) : run.room);
        }
    }
    Piece piece = {.from_offset = scalar_of(f, from->offset)};
    piece.to_offset = scalar_of(f, to->offset);
    piece.wanted = scalar_of(f, wanted);
    while (count--) {
        PieceAxis axis = {steps[count].run.room, scalar_of(f, steps[count].run.size)};
        axis.from_stride = scalar_of(f, steps[count].from);
        axis.to_stride = scalar_of(f, steps[count].to);
        PUSH(f->job, piece.axes, axis);
    }
    return piece;
}

static Size layout_count(Fitter *f, const Layout *layout) {
    Size count = 1;
    for (int i = 0; i < layout->rank; i++)
        for (int r = 0; r < layout->axes[i].count; r++)
            count = size_mul(f->g, count, safe_size(f, layout->axes[i].runs[r]));
    return count;
}

void add_piece(Fitter *f, Pieces *pieces, Fitted x, const Layout *layout, const Placement *to, Size wanted) {
    if (x.node->count == 0 || shape_count(layout_rooms(f, layout)) == 0) return;
    if (x.dense)
        wanted = size_mul(f->g, wanted, size_at_most(f->g, layout_count(f, layout), layout_count(f, x.layout)));
    else
        x = convert(f, x, layout);
    Placement from = placement_of(f, layout, x.dense);
    PUSH(f->job, pieces->sources, x.dense ? x.dense : x.node);
    PUSH(f->job, pieces->pieces, piece_between(f, layout, &from, to, wanted));
}

static const Node *assemble_as(Fitter *f, Pieces pieces, bool in_place, DType t, Shape shape, const Live *live) {
    if (!pieces.sources.count) return node_full(f->g, t, shape, (Scalar){0});
    return node_assemble(f->g, (Assembly){in_place, pieces.pieces.items}, pieces.sources, t, shape, live);
}

Fitted assemble(Fitter *f, Pieces pieces, bool in_place, DType t, const Layout *layout) {
    return fitted_as(f, assemble_as(f, pieces, in_place, t, layout_rooms(f, layout), layout_live(f, layout)), layout);
}

const Node *pack(Fitter *f, Fitted x, Shape largest) {
    Pieces pieces = {0};
    Placement to = placement_of(f, x.layout, true);
    add_piece(f, &pieces, x, x.layout, &to, size_at_most(f->g, layout_count(f, x.layout), shape_count(largest)));
    return assemble_as(f, pieces, false, x.node->dtype, largest, NULL);
}

Fitted unpack(Fitter *f, Fitted x, const Layout *layout) {
    if (!x.dense) x.dense = pack(f, x, x.node->shape);
    Pieces pieces = {0};
    Placement to = placement_of(f, layout, false);
    add_piece(f, &pieces, x, layout, &to, 1);
    Fitted result = assemble(f, pieces, false, x.node->dtype, layout);
    if (size_at_most(f->g, layout_count(f, layout), layout_count(f, x.layout)) == 1) result.dense = x.dense;
    return result;
}

/* ---- Conversions ---- */

static const Node *resized(Graph *g, const Node *x, int axis, int64_t room) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[axis] = room - x->shape.dims[axis];
    return after[axis] > 0 ? node_pad(g, x, before, after, (Scalar){0}) : node_slice(g, x, axis, 0, room, 1);
}

/* The room of the outermost run is only what comes after the last element. */
static bool differ_only_at_end(const Spread *a, const Spread *b) {
    return a->count == b->count && !memcmp(a->runs + 1, b->runs + 1, (size_t)(a->count - 1) * sizeof(Run));
}

Fitted convert(Fitter *f, Fitted x, const Layout *layout) {
    if (!memcmp(x.layout->axes, layout->axes, (size_t)layout->rank * sizeof(Spread))) return x;
    const Node *node = x.node;
    Shape rooms = layout_rooms(f, layout);
    for (int i = 0; i < layout->rank; i++) {
        if (!fitted_repeats(x, i) && !differ_only_at_end(&x.layout->axes[i], &layout->axes[i]))
            return unpack(f, x, layout);
        node = fitted_repeats(x, i) ? node_slice(f->g, node, i, 0, rooms.dims[i], 0)
                                    : resized(f->g, node, i, rooms.dims[i]);
    }
    return fitted_as(f, node, layout);
}

Layout layout_copy(const Layout *layout) {
    Layout copy = {.rank = layout->rank};
    memcpy(copy.axes, layout->axes, (size_t)layout->rank * sizeof(Spread));
    return copy;
}

Fitted compact(Fitter *f, Fitted x, uint32_t axes) {
    Layout layout = layout_copy(x.layout);
    for (int i = 0; i < layout.rank; i++)
        if (axes >> i & 1)
            layout.axes[i] = spread_of_one(spread_size(f, &layout.axes[i]), spread_room(&layout.axes[i]));
    return convert(f, x, &layout);
}
