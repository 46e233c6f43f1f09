#include "kernel/value.h"

#include "graph/evaluate.h"
#include "kernel/operate.h"
#include "kernel/packed.h"

/* One element of a node. Under padding and concatenation it may lie outside the node; `guard` is false there. */
typedef struct {
    const Expr *flat;
    const Expr *const *coordinates; /* or NULL */
    const Expr *guard;
} Position;

static const Expr *lower(Lowering *l, const Node *node, Position at);

void unflatten(Exprs *x, const Expr *flat, Shape shape, const Expr **coordinates) {
    int64_t place = 1, total = shape_count(shape);
    for (int i = shape.rank - 1; i >= 0; place *= shape.dims[i--]) {
        const Expr *digits = shape.dims[i] == 1 ? index_const(x, 0) : index_div(x, flat, place);
        coordinates[i] = place * shape.dims[i] == total ? digits : index_mod(x, digits, shape.dims[i]);
    }
}

const Expr *flatten(Exprs *x, const Expr *const *coordinates, Shape shape) {
    return index_sum(x, coordinates, view_identity(shape).strides, shape.rank, 0);
}

static void find_coordinates(Exprs *x, Position at, Shape shape, const Expr **coordinates) {
    if (!at.coordinates) unflatten(x, at.flat, shape, coordinates);
    for (int i = 0; at.coordinates && i < shape.rank; i++) coordinates[i] = at.coordinates[i];
}

static const Expr *through_view(Exprs *x, Position at, Shape shape, const View *view) {
    const Expr *coordinates[MAX_RANK] = {0};
    find_coordinates(x, at, shape, coordinates);
    return index_sum(x, coordinates, view->strides, shape.rank, view->offset);
}

/* The pointer takes the constant part of the index, so kernels that differ only in that part are the same code. */
static const Expr *address(Lowering *l, const Home *home, Position at, Buffer *buffer) {
    for (; home->whole; home = home->whole)
        at = (Position){.flat = through_view(l->exprs, at, home->shape, &home->view)};
    int64_t step = max64(l->schedule->traits->argument_alignment / dtype_size(home->tensor->dtype), 1);
    *buffer = (Buffer){home->tensor, clamp64(at.flat->low, 0, home->tensor->count - 1) / step * step};
    return index_offset(l->exprs, at.flat, -buffer->base);
}

const Expr *home_address(Lowering *l, const Home *home, const Expr *flat, Buffer *buffer) {
    return address(l, home, (Position){.flat = flat}, buffer);
}

static const Expr *load(Lowering *l, const Home *home, Position at) {
    Buffer buffer;
    const Expr *index = address(l, home, at, &buffer);
    bool always_inside = index->low >= 0 && buffer.base + index->high < buffer.tensor->count;
    return expr_load(l->exprs, buffer, index, always_inside ? NULL : at.guard);
}

/* `source` where `coordinates` fall inside it and `inside` holds too, and else `otherwise`. */
static const Expr *inside_or(Lowering *l, const Node *source, const Expr *const *coordinates, const Expr *guard,
                             const Expr *inside, const Expr *otherwise) {
    Exprs *x = l->exprs;
    for (int i = 0; i < source->shape.rank; i++)
        inside = expr_binary(x, OP_AND, inside, index_within(x, coordinates[i], 0, source->shape.dims[i]));
    if (otherwise && expr_is_int(inside, 0)) return otherwise;
    guard = expr_binary(x, OP_AND, guard, inside);
    const Expr *value = lower(l, source, (Position){flatten(x, coordinates, source->shape), coordinates, guard});
    if (!otherwise || expr_is_int(inside, 1)) return value;
    if (value->op == OP_LOAD && expr_is_int(otherwise, 0) && (!expr_is_guarded(value) || value->sources[1] == guard))
        return expr_load(x, value->buffer, value->sources[0], guard);
    return expr_select(x, inside, value, otherwise);
}

const Expr *value_or_zero(Lowering *l, const Node *node, const Expr *const *coordinates, const Expr *guard) {
    return inside_or(l, node, coordinates, expr_bool(l->exprs, true), guard,
                     expr_const(l->exprs, node->dtype, (Scalar){0}));
}

const Expr *value_of_size(Lowering *l, const Node *size, int64_t low, int64_t high) {
    Exprs *x = l->exprs;
    if (size->constant) return index_const(x, clamp64(scalar_load(DT_I64, size->as.data, 0).i, low, high));
    const Expr *value = expr_convert(x, OP_CAST, value_at(l, size, index_const(x, 0)), DT_I32, DT_I32);
    value = expr_binary(x, OP_MAX, value, index_const(x, clamp64(size->as.variable.low, low, high)));
    return index_min(x, value, clamp64(size->as.variable.high, low, high));
}

static const Expr *lower_pad(Lowering *l, const Node *pad, Position at) {
    const Expr *coordinates[MAX_RANK] = {0};
    find_coordinates(l->exprs, at, pad->shape, coordinates);
    for (int i = 0; i < pad->shape.rank; i++)
        coordinates[i] = index_offset(l->exprs, coordinates[i], -pad->as.pad.before[i]);
    return inside_or(l, pad->sources[0], coordinates, at.guard, expr_bool(l->exprs, true),
                     expr_const(l->exprs, pad->dtype, pad->as.pad.fill));
}

static const Expr *lower_concat(Lowering *l, const Node *concat, Position at) {
    const Expr *coordinates[MAX_RANK] = {0}, *value = NULL;
    find_coordinates(l->exprs, at, concat->shape, coordinates);
    const Expr **along = &coordinates[concat->as.axis];
    for (int s = 0; s < concat->source_count; s++) {
        value = inside_or(l, concat->sources[s], coordinates, at.guard, expr_bool(l->exprs, true), value);
        *along = index_offset(l->exprs, *along, -concat->sources[s]->shape.dims[concat->as.axis]);
    }
    return value;
}

static const Expr *load_tied(Lowering *l, const TiedTable *tied, const Expr *const *coordinates, const Expr *guard) {
    Exprs *x = l->exprs;
    const Expr *line = expr_load(x, (Buffer){schedule_constant(l->schedule, tied->lines)}, coordinates[0], guard);
    const Expr *within = expr_load(x, (Buffer){schedule_constant(l->schedule, tied->elements)}, coordinates[1], guard);
    const Expr *place = index_below_extent(x, expr_binary(x, OP_ADD, line, within), tied->tensor->count);
    return expr_load(x, (Buffer){tied->tensor}, place, guard);
}

static const Expr *lower_gather(Lowering *l, const Node *gather, Position at) {
    Exprs *x = l->exprs;
    const Node *source = gather->sources[0];
    const Expr *coordinates[MAX_RANK] = {0}, *index = lower(l, gather->sources[1], at);
    find_coordinates(x, at, gather->shape, coordinates);
    coordinates[gather->as.axis] = index_below_extent(x, index, source->shape.dims[gather->as.axis]);
    const TiedTable *tied = table_get(&l->schedule->tied_tables, &source->id, sizeof source->id);
    if (tied) return load_tied(l, tied, coordinates, at.guard);
    const PackedWeights *packed = reads_packed(gather, 0) ? packed_weights(l->schedule, source) : NULL;
    if (packed)
        return as_stored(x, packed_element(l->schedule, x, packed, coordinates[0], coordinates[1], at.guard),
                         source->dtype);
    return lower(l, source, (Position){flatten(x, coordinates, source->shape), coordinates, at.guard});
}

static const Expr *lower_view(Lowering *l, const Node *view, Position at) {
    const Expr *flat = view_is_reshape(view) ? at.flat : through_view(l->exprs, at, view->shape, &view->as.view);
    return lower(l, view->sources[0], (Position){.flat = flat, .guard = at.guard});
}

static const Expr *lower_constant(Lowering *l, const Node *node, Position at) {
    Scalar value;
    if (node_is_uniform(node, &value)) return expr_const(l->exprs, node->dtype, value);
    if (node->op == OP_IOTA) return at.flat;
    if (node->count == 1)
        return expr_const(l->exprs, node->dtype, scalar_load(node->dtype, node_values(l->schedule->graph, node), 0));

    /* A view is folded when that makes the constant plainer, and not when that makes it larger. */
    if (node->op == OP_VIEW &&
        (node->count > node->sources[0]->count || view_is_reshape(node) || node->sources[0]->op == OP_IOTA))
        return lower_view(l, node, at);
    return load(l, &(Home){.tensor = schedule_constant(l->schedule, node)}, at);
}

static const Expr *compute(Lowering *l, const Node *node, Position at) {
    bool is_computed = table_get(&l->computed, &node->id, sizeof node->id);
    if (node->constant && !is_computed) return lower_constant(l, node, at);
    const Expr *bound = table_get(&l->bound, &node->id, sizeof node->id);
    if (bound) return bound;
    const Home *home = l->schedule->homes[node->id];
    if (home && !is_computed && (node != l->group->root || l->group->copies)) return load(l, home, at);
    switch (node->op) {
    case OP_CUSTOM:
    case OP_INPUT: return load(l, &(Home){.tensor = l->schedule->inputs[node->id]}, at);
    case OP_VARIABLE:
        at.flat = index_offset(l->exprs, at.flat, node->as.variable.offset);
        return load(l, &(Home){.tensor = l->schedule->variables[node->as.variable.index]}, at);
    case OP_IOTA: return at.flat;
    case OP_VIEW: return lower_view(l, node, at);
    case OP_PAD: return lower_pad(l, node, at);
    case OP_CONCAT: return lower_concat(l, node, at);
    case OP_GATHER: return lower_gather(l, node, at);
    default: break;
    }
    if (!op_is_elementwise(node->op))
        job_fail(l->exprs->job, SPRAT_UNSUPPORTED, "node '%s': its %s is in no kernel", node->origin,
                 op_info[node->op].name);
    const Expr *operands[3] = {0};
    for (int s = 0; s < node->source_count; s++) operands[s] = lower(l, node->sources[s], at);
    return operate(l->exprs, node, operands);
}

static const Expr *lower(Lowering *l, const Node *node, Position at) {
    int key[] = {node->id, at.flat->id, at.guard->id};
    const void **slot = table_slot(l->exprs->job, &l->values, key, sizeof key);
    if (!*slot) *slot = compute(l, node, at);
    return *slot;
}

const Expr *value_at(Lowering *l, const Node *node, const Expr *flat) {
    return lower(l, node, (Position){.flat = flat, .guard = expr_bool(l->exprs, true)});
}

void value_bind(Lowering *l, const Node *node, const Expr *variable) {
    *table_slot(l->exprs->job, &l->bound, &node->id, sizeof node->id) = variable;
}
