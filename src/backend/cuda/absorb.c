/* Saves launches where products have few rows, by moving a kernel into those that read its result. Fusion cannot, since
 * it gives each node to one kernel, and each kernel one product. */
#include "backend/cuda/cuda.h"

#include "kernel/live.h"

enum { MOST_ROWS = 16, MOST_READERS = 4, MOST_EXPRESSIONS = 200 };

typedef struct {
    KernelList readers;
    int writers;
    bool changes;
} Uses;

static Uses *find_uses(Program *p, KernelList kernels) {
    Uses *uses = NEW(p->job, Uses, p->schedule->tensors.count);
    for (int i = 0; i < kernels.count; i++) {
        Kernel *k = kernels.items[i];
        uses[k->target.tensor->id].writers++;
        uses[k->target.tensor->id].changes |= k->overwrites || k->line;
        ExprList all = kernel_expressions(k);
        for (int j = 0; j < all.count; j++) {
            if (all.items[j]->op != OP_LOAD) continue;
            KernelList *readers = &uses[all.items[j]->buffer.tensor->id].readers;
            if (!readers->count || readers->items[readers->count - 1] != k) PUSH(p->job, *readers, k);
        }
    }
    return uses;
}

/* Whether it would give the same result later, and nothing else needs that to be stored. */
static bool may_move(const Uses *uses, const Kernel *k) {
    const Tensor *t = k->target.tensor;
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD && uses[all.items[i]->buffer.tensor->id].changes) return false;
    return t->kind == TENSOR_SCRATCH && uses[t->id].writers == 1 && !uses[t->id].changes && !kernel_varies(k) &&
           dtype_is_float(t->dtype) && all.count <= MOST_EXPRESSIONS;
}

/* A matmul for cuda_mma, with no prologue. */
static bool is_short_matmul(const Cuda *cuda, const Kernel *k) {
    const Contraction *c = k->product;
    return c && c->m.extent <= MOST_ROWS && c->taps[0] * c->taps[1] == 1 && c->a->op == OP_LOAD && !is_staged(k) &&
           !kernel_varies(k) && has_tensor_cores_for(cuda, c->dtype) && suits_tensor_cores(cuda, k) &&
           !is_large(cuda, c->dtype, c->g.extent, c->m.extent, c->n.extent, c->k.extent, has_weights(c)) &&
           kernel_expressions(k).count <= MOST_EXPRESSIONS;
}

static ExprList loads_of(const Kernel *reader, const Expr *root, const Tensor *t) {
    ExprList all = expr_reach(reader->exprs, &root, 1), loads = {0};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD && all.items[i]->buffer.tensor == t)
            PUSH(reader->exprs->job, loads, all.items[i]);
    return loads;
}

static const Expr *place_read(Exprs *x, const Expr *load) {
    return index_offset(x, load->sources[0], load->buffer.base);
}

static const Expr *place_written(Substitution *s, const Kernel *k) {
    return index_offset(s->exprs, expr_import(s, k->index), k->target.base);
}

/* As a load would give it. */
static const Expr *value_written(Substitution *s, const Kernel *k) {
    DType t = k->target.tensor->dtype;
    return expr_convert(s->exprs, OP_CAST, expr_import(s, k->value), dtype_widened(t), t);
}

static void add_origins(Kernel *to, const Kernel *from) {
    to->origins = job_format(to->exprs->job, "%s%s%s", from->origins, *from->origins ? "\n" : "", to->origins);
}

/* ---- Twins: two products of one left operand, whose sums meet in one epilogue, as in a gated layer ---- */

static bool absorb_twin(const Cuda *cuda, const Kernel *k, Kernel *reader) {
    if (k->twin || reader->twin || !is_short_matmul(cuda, k) || !is_short_matmul(cuda, reader)) return false;
    const Contraction *from = k->product, *to = reader->product;
    if (from->dtype != to->dtype || !has_weights(from) || !has_weights(to)) return false;
    Exprs *x = reader->exprs;
    Substitution s = {.exprs = x};
    const Axis theirs[] = {from->g, from->m, from->n, from->k}, ours[] = {to->g, to->m, to->n, to->k};
    for (int i = 0; i < COUNT(ours); i++) {
        if (theirs[i].extent != ours[i].extent) return false;
        substitution_set(&s, theirs[i].variable, ours[i].variable);
    }
    ExprList loads = loads_of(reader, reader->value, k->target.tensor);
    if (loads.count != 1 || expr_is_guarded(loads.items[0]) || expr_import(&s, from->a) != to->a ||
        place_written(&s, k) != place_read(x, loads.items[0]))
        return false;

    Contraction *twin = reader->twin = job_copy(x->job, to, sizeof *to);
    twin->weights = from->weights;
    twin->packed = from->packed;
    twin->b = expr_import(&s, from->b);
    twin->sum = expr_variable(x, from->sum->dtype);
    substitution_set(&s, from->sum, twin->sum);
    reader->value = expr_replace(x, reader->value, loads.items[0], value_written(&s, k));
    add_origins(reader, k);
    return true;
}

/* ---- Rows: a norm or a softmax becomes the prologue of every product that reads it ---- */

/* Takes the kernel's axes to this element of one of its rows. */
static Substitution at_element(Exprs *x, const Kernel *k, const Expr *row, const Expr *element) {
    Substitution s = {.exprs = x};
    axes_from_flat(&s, k->outer.items, k->outer.count, row);
    axes_from_flat(&s, k->inner.items, k->inner.count, element);
    return s;
}

static const Expr *row_read(const Kernel *k, const Kernel *reader) {
    Exprs *x = reader->exprs;
    const Contraction *c = reader->product;
    return index_div(x, expr_replace(x, place_read(x, c->a), c->k.variable, index_const(x, 0)), axes_points(k->inner));
}

/* The element of that row which a load reads, or NULL if it may read another row. */
static const Expr *element_read(const Kernel *k, const Kernel *reader, const Expr *load) {
    Exprs *x = reader->exprs;
    const Expr *row = row_read(k, reader), *place = place_read(x, load);
    const Expr *element = index_scale_add(x, row, -axes_points(k->inner), place);
    if (expr_is_guarded(load) || row->low < 0 || row->high >= axes_points(k->outer) || element->low < 0 ||
        element->high >= axes_points(k->inner))
        return NULL;
    Substitution s = at_element(x, k, row, element);
    return place_written(&s, k) == place ? element : NULL;
}

static bool can_take_rows(const Cuda *cuda, const Kernel *k, const Kernel *reader) {
    const Contraction *c = reader->product;
    const Tensor *t = k->target.tensor;
    int64_t length = axes_points(k->inner);
    if (!is_short_matmul(cuda, reader) || c->a->buffer.tensor != t || t->dtype != c->dtype ||
        loads_of(reader, c->b, t).count || element_read(k, reader, c->a) != c->k.variable ||
        is_large(cuda, c->dtype, c->g.extent, c->m.extent, c->n.extent, length, has_weights(c)) ||
        !is_worth_staging(c->dtype, c->g.extent * c->m.extent, c->n.extent, length))
        return false;
    if (length > c->k.extent && (length > 2 * c->k.extent || c->packed || reader->twin)) return false;
    ExprList others = loads_of(reader, reader->value, t);
    for (int i = 0; i < others.count; i++)
        if (!element_read(k, reader, others.items[i])) return false;
    return true;
}

/* For a product that takes only the start of each row. Returns whether a place of the new depth is one of the old. */
static const Expr *deepen(const Kernel *k, int64_t depth) {
    Exprs *x = k->exprs;
    Contraction *c = k->product;
    Axis old = c->k;
    if (depth == old.extent) return expr_bool(x, true);
    c->k = (Axis){index_variable(x, depth), c->channels = depth};
    const Expr *is_old = index_below(x, c->k.variable, old.extent);
    c->b = expr_select(x, is_old, expr_replace(x, c->b, old.variable, index_min(x, c->k.variable, old.extent - 1)),
                       expr_const(x, DT_F32, (Scalar){0}));
    if (c->weights)
        c->weights = node_pad(k->schedule->graph, c->weights, (int64_t[3]){0}, (int64_t[3]){[1] = depth - old.extent},
                              (Scalar){0});
    return is_old;
}

static void absorb_rows(const Kernel *k, Kernel *reader) {
    Exprs *x = reader->exprs;
    Contraction *c = reader->product;
    const Expr *row = row_read(k, reader);
    Substitution late = {.exprs = x};
    ExprList others = loads_of(reader, reader->value, k->target.tensor), elements = {0};
    for (int i = 0; i < others.count; i++) PUSH(x->job, elements, element_read(k, reader, others.items[i]));
    const Expr *counts = deepen(reader, axes_points(k->inner));

    Substitution s = at_element(x, k, row, c->k.variable);
    for (const Reduction *r = k->reductions.items; r < k->reductions.items + k->reductions.count; r++) {
        Reduction own = {r->combine, expr_import(&s, r->term), expr_variable(x, r->result->dtype)};
        substitution_set(&s, r->result, own.result);
        PUSH(x->job, reader->reductions, own);
    }
    c->a = expr_select(x, counts, value_written(&s, k), expr_const(x, DT_F32, (Scalar){0}));
    if (reader->twin) reader->twin->a = c->a;

    for (int i = 0; i < others.count; i++) {
        s = at_element(x, k, row, elements.items[i]);
        for (int r = 0; r < k->reductions.count; r++)
            substitution_set(&s, k->reductions.items[r].result, reader->reductions.items[r].result);
        substitution_set(&late, others.items[i], value_written(&s, k));
    }
    reader->value = substitute(&late, reader->value);
    add_origins(reader, k);
}

static bool moves_as_twin(const Cuda *cuda, const Kernel *k, KernelList readers) {
    return readers.count == 1 && absorb_twin(cuda, k, readers.items[0]);
}

static bool moves_as_rows(const Cuda *cuda, const Kernel *k, KernelList readers) {
    if (k->kind != KERNEL_MAP || !k->stores_inner || !k->reductions.count || readers.count > MOST_READERS) return false;
    if (reads_from_afar(k, k->value)) return false;
    for (int i = 0; i < k->reductions.count; i++)
        if (reads_from_afar(k, k->reductions.items[i].term)) return false;
    for (int i = 0; i < readers.count; i++)
        if (!can_take_rows(cuda, k, readers.items[i])) return false;
    for (int i = 0; i < readers.count; i++) absorb_rows(k, readers.items[i]);
    return true;
}

typedef bool Move(const Cuda *cuda, const Kernel *k, KernelList readers);

/* Readers come later, so none has moved by the time that it is looked up. */
static KernelList without_moved(Program *p, KernelList kernels, Move *moves) {
    const Uses *uses = find_uses(p, kernels);
    KernelList left = {0};
    for (int i = 0; i < kernels.count; i++) {
        Kernel *k = kernels.items[i];
        if (!may_move(uses, k) || !moves(cuda_of(p), k, uses[k->target.tensor->id].readers)) PUSH(p->job, left, k);
    }
    return left;
}

KernelList absorb_into_products(Program *p, KernelList kernels) {
    return without_moved(p, without_moved(p, kernels, moves_as_twin), moves_as_rows);
}
