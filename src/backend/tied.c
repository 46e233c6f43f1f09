#include "backend/tied.h"

#include "graph/evaluate.h"
#include "graph/packed.h"

enum { LEAST_TIED = 16 << 10, LINES_AT_ONCE = 16, ABSENT = -1 };

/* Element i of a line is at offset + line * strides[0] + i * strides[1] of `base`. */
typedef struct {
    const Node *base;
    int64_t lines, length, offset, strides[2];
} Matrix;

static Matrix matrix_of(const Node *x, int line_axis, int other_axis) {
    const View view = x->op == OP_VIEW ? x->as.view : view_identity(x->shape);
    return (Matrix){x->op == OP_VIEW ? x->sources[0] : x,
                    x->shape.dims[line_axis],
                    x->shape.dims[other_axis],
                    view.offset,
                    {view.strides[line_axis], view.strides[other_axis]}};
}

static int64_t place_of(const Matrix *m, int64_t line, int64_t i) {
    return m->offset + line * m->strides[0] + i * m->strides[1];
}

/* ---- Following an element into a layout ---- */

/* Takes the longest strides first, which is right for permutations and slices. */
static int64_t place_in_view(const Node *view, int64_t at) {
    const int64_t *strides = view->as.view.strides;
    int64_t place = 0;
    at -= view->as.view.offset;
    for (uint32_t done = 0; at > 0;) {
        int next = -1;
        for (int i = 0; i < view->shape.rank; i++)
            if (!(done >> i & 1) && view->shape.dims[i] > 1 && strides[i] > (next < 0 ? 0 : strides[next])) next = i;
        if (next < 0 || at / strides[next] >= view->shape.dims[next]) return ABSENT;
        place += at / strides[next] * shape_span(view->shape, next + 1, view->shape.rank);
        at %= strides[next];
        done |= 1U << next;
    }
    return at ? ABSENT : place;
}

static int64_t place_in_whole(const Node *whole, const Node *part, const int64_t *starts, int64_t at) {
    int64_t place = 0;
    for (int64_t i = whole->shape.rank - 1, step = 1; i >= 0; step *= whole->shape.dims[i--]) {
        place += (at % part->shape.dims[i] + starts[i]) * step;
        at /= part->shape.dims[i];
    }
    return place;
}

/* A place in `laid_out` that was made from element `at` of `base`. */
static int64_t follow(const Node *laid_out, const Node *base, int64_t at) {
    if (laid_out == base) return at;
    const Op op = laid_out->op;
    if (op == OP_CONST && base->op == OP_CONST) { /* reshaping a constant makes another, on the same data */
        at -= (int64_t)((uintptr_t)laid_out->as.data - (uintptr_t)base->as.data) / dtype_size(base->dtype);
        return at >= 0 && at < laid_out->count ? at : ABSENT;
    }
    if (op != OP_VIEW && op != OP_CAST && op != OP_PAD && op != OP_CONCAT) return ABSENT;
    int64_t starts[MAX_RANK] = {0};
    for (int s = 0; s < laid_out->source_count; s++) {
        const Node *source = laid_out->sources[s];
        const int64_t place = follow(source, base, at);
        if (place == ABSENT && op == OP_CONCAT) starts[laid_out->as.axis] += source->shape.dims[laid_out->as.axis];
        if (place == ABSENT) continue;
        if (op == OP_VIEW) return place_in_view(laid_out, place);
        return op == OP_CAST ? place
                             : place_in_whole(laid_out, source, op == OP_PAD ? laid_out->as.pad.before : starts, place);
    }
    return ABSENT;
}

/* Where the first element of each line is, or where each element of the first line is from there. NULL if one is lost.
 */
static const Node *places_along(Graph *g, const Node *laid_out, const Matrix *weights, bool of_lines) {
    const int64_t count = of_lines ? weights->lines : weights->length;
    int32_t *places = NEW(g->job, int32_t, count);
    for (int64_t i = count - 1, first = follow(laid_out, weights->base, weights->offset); i >= 0; i--) {
        const int64_t place =
            follow(laid_out, weights->base, of_lines ? place_of(weights, i, 0) : place_of(weights, 0, i));
        if (place == ABSENT || first == ABSENT) return NULL;
        places[i] = (int32_t)(of_lines ? place : place - first);
    }
    return node_const(g, DT_I32, SHAPE(count), places);
}

/* ---- Comparing ---- */

/* A model that is narrowed may have its table narrowed with its weights. */
static bool are_equal(const Program *p, DType t, Scalar own, DType other_type, Scalar other) {
    if (p->options->fp16 && other_type == DT_F16) own = scalar_cast(t, DT_F16, own);
    return own.u == other.u;
}

static bool start_alike(const Program *p, const Matrix *table, const Matrix *weights) {
    if (table->lines != weights->lines || table->length != weights->length) return false;
    const Node *a = table->base, *b = weights->base;
    while (b->op == OP_CAST) b = b->sources[0];
    const void *own = node_values(p->schedule->graph, a), *other = node_values(p->schedule->graph, b);
    for (int64_t i = 0; i < table->length; i++)
        if (!are_equal(p, a->dtype, scalar_load(a->dtype, own, place_of(table, 0, i)), b->dtype,
                       scalar_load(b->dtype, other, place_of(weights, 0, i))))
            return false;
    return true;
}

/* Nothing above is taken on trust: a layout might round, or not be a sum of places. */
static bool holds_table(const Program *p, const TiedTable *tied, const Matrix *table) {
    Graph *g = p->schedule->graph;
    const Node *laid_out = tied->tensor->constant;
    const void *own = node_values(g, table->base), *other = node_values(g, laid_out);
    const int32_t *lines = tied->lines->as.data, *elements = tied->elements->as.data;
    for (int64_t first = 0; first < table->lines; first += LINES_AT_ONCE)
        for (int64_t i = 0; i < table->length; i++)
            for (int64_t line = first; line < min64(first + LINES_AT_ONCE, table->lines); line++) {
                const int64_t place = (int64_t)lines[line] + elements[i];
                if (place < 0 || place >= laid_out->count ||
                    !are_equal(p, table->base->dtype, scalar_load(table->base->dtype, own, place_of(table, line, i)),
                               laid_out->dtype, scalar_load(laid_out->dtype, other, place)))
                    return false;
            }
    graph_release_files(g, (size_t)table->base->count);
    return true;
}

/* ---- The schedule ---- */

static const TiedTable *find_in(const Program *p, const Program *rehearsed, const Matrix *table,
                                const Matrix *weights) {
    Graph *g = p->schedule->graph;
    for (int c = 0; c < rehearsed->calls.count; c++)
        for (int i = 0; i < rehearsed->calls.items[c].parameters.count; i++) {
            const Parameter *parameter = &rehearsed->calls.items[c].parameters.items[i];
            TiedTable tied = {parameter->buffer.tensor};
            const Node *laid_out = tied.tensor->constant;
            if (!laid_out || parameter->image_width || laid_out->count < table->lines * table->length ||
                dtype_widened(laid_out->dtype) != DT_F32)
                continue;
            tied.lines = places_along(g, laid_out, weights, true);
            tied.elements = places_along(g, laid_out, weights, false);
            if (tied.lines && tied.elements && holds_table(p, &tied, table))
                return job_copy(p->job, &tied, sizeof tied);
        }
    return NULL;
}

static bool is_large_and_float(const Node *x) {
    return x->constant && !node_is_packed(x) && x->count >= LEAST_TIED && dtype_widened(x->dtype) == DT_F32;
}

static void tie(const Program *p, Rehearsal *rehearse, const Node *gathered) {
    Schedule *s = p->schedule;
    const Matrix table = matrix_of(gathered, 0, 1);
    const void **slot = table_slot(p->job, &s->tied_tables, &gathered->id, sizeof gathered->id);
    for (int i = 0; !*slot && i < s->groups.count; i++) {
        const Node *product = s->groups.items[i]->anchor;
        if (!product || product->op != OP_MATMUL || product->shape.dims[0] > 1 ||
            !is_large_and_float(product->sources[1]))
            continue;
        const Matrix weights = matrix_of(product->sources[1], 2, 1);
        if (start_alike(p, &table, &weights)) *slot = find_in(p, rehearse(p, s->groups.items[i]), &table, &weights);
    }
}

void tie_tables(const Program *p, Rehearsal *rehearse) {
    const Schedule *s = p->schedule;
    for (int i = 0; i < s->groups.count; i++)
        for (int m = 0; m < s->groups.items[i]->members.count; m++) {
            const Node *node = s->groups.items[i]->members.items[m];
            if (node->op == OP_GATHER && node->as.axis == 0 && node->shape.rank == 2 &&
                is_large_and_float(node->sources[0]))
                tie(p, rehearse, node->sources[0]);
        }
}
