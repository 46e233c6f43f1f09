/* Elementwise work and reductions. */
#include "backend/gpu/part.h"

#include "kernel/live.h"
#include "schedule/domain.h"
#include "schedule/pieces.h"

enum { MOST_LANES = 8, SHORT_ROW = 16, NEIGHBOURS = 4, LEAST_PIECE = 4096, COLUMN_PIECE = 128, FEW_STEPS = 8 };

/* How many of the kernel's accesses step by one element along an axis. One that repeats a small tensor, as a row's
 * mean is repeated, counts for less. */
static int contiguous_accesses(const Kernel *k, ExprList all, Axis axis) {
    int count = 0;
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i], *base;
        int64_t stride;
        if (e->op != OP_LOAD || e->buffer.tensor->kind == TENSOR_CONSTANT) continue;
        bool is_small = SHORT_ROW * e->buffer.tensor->count <= axes_points(k->outer) * axes_points(k->inner);
        if (index_split(k->exprs, e->sources[0], axis.variable, &base, &stride) && stride == 1)
            count += is_small ? 1 : 8;
    }
    return count;
}

static Axis last_of(const Kernel *k, AxisList axes) {
    return axes.count ? axes.items[axes.count - 1] : (Axis){index_const(k->exprs, 0), 1};
}

typedef struct {
    bool lanes_are_rows;
    int64_t lanes, threads; /* in a vector, and sharing a row */
} Split;

static Split choose_split(const Kernel *k, const Gpu *gpu) {
    ExprList all = kernel_expressions(k);
    Axis outer = last_of(k, k->outer), inner = last_of(k, k->inner);
    int64_t rows = axes_points(k->outer), length = axes_points(k->inner),
            wanted = (int64_t)gpu->units * gpu->threads / 2;
    Split split = {.lanes_are_rows =
                       length == 1 || contiguous_accesses(k, all, outer) > contiguous_accesses(k, all, inner),
                   .threads = 1};
    split.lanes = lanes_dividing(split.lanes_are_rows ? outer.extent : inner.extent, MOST_LANES);
    if (split.lanes_are_rows && length > 1)
        split.lanes = min64(split.lanes, max64(rows * length > 16 * wanted ? 4 : 2, gpu->least_lanes));
    int64_t items = split.lanes_are_rows ? rows / split.lanes : rows,
            vectors = split.lanes_are_rows ? length : length / split.lanes;
    if (gpu->keeps_rows || (split.lanes_are_rows && length <= SHORT_ROW)) return split;

    /* Threads share a row to read it in whole sectors, to hold it in registers, and to fill the device. */
    int64_t most = split.lanes_are_rows && items > 1 ? max64(gpu->threads / NEIGHBOURS, 1) : gpu->threads;
    for (; split.threads < min64(most, vectors); split.threads *= 2) {
        int64_t steps = ceil_div(vectors, split.threads);
        bool idle = items * split.threads < (gpu->loads_ahead && steps > FEW_STEPS ? 8 : 1) * wanted;
        bool needs_barrier = 2 * split.threads > gpu->warp;
        if (split.lanes_are_rows ? !idle || steps <= 2 : needs_barrier && steps <= 4) break;
    }
    return split;
}

/* A transposing copy stores along its last axis and loads along another. Neighbouring threads then take both: a pair
 * fills a sector of the store, and the pairs step along the load. Returns the digits of `flat`. */
static AxisList place_outer(const Kernel *k, Substitution *s, const Expr *flat, const Split *split) {
    Exprs *x = k->exprs;
    ExprList all = kernel_expressions(k);
    int last = k->outer.count - 1, along = last;
    for (int i = 0; !k->inner.count && i < last; i++)
        if (contiguous_accesses(k, all, k->outer.items[i]) > contiguous_accesses(k, all, k->outer.items[along]))
            along = i;
    if (along == last) {
        axes_from_flat(s, k->outer.items, k->outer.count, flat);
        return k->outer;
    }
    AxisList digits = {0};
    for (int i = 0; i <= last + 1; i++) PUSH(x->job, digits, i <= last ? k->outer.items[i] : (Axis){.extent = 1});
    Axis *axes = digits.items;
    const int tiled[] = {last, along};
    const Expr *within[2];
    int64_t sizes[] = {lanes_dividing(axes[last].extent, 2 * split->lanes), lanes_dividing(axes[along].extent, 64)};
    for (int i = 0; i < 2; i++) {
        within[i] = index_mod(x, flat, sizes[i]);
        flat = index_div(x, flat, sizes[i]);
        axes[tiled[i]] = in_units_of(x, axes[tiled[i]], sizes[i]);
        axes[last + 1].extent *= sizes[i];
    }
    Substitution tiles = {.exprs = x};
    axes_from_flat(&tiles, axes, k->outer.count, flat);
    for (int i = 0; i <= last; i++) {
        const Expr *position = substitute(&tiles, axes[i].variable);
        substitution_set(s, axes[i].variable,
                         i == last || i == along ? index_scale_add(x, position, sizes[i == along], within[i == along])
                                                 : position);
    }
    return digits;
}

/* A group norm's row is many short runs. Returns how many if they are better read together with other rows': where a
 * row is too long to hold, or its runs would each cost a sector. Else 0. */
static int64_t scattered_runs(const Node *reduce, Domain domain) {
    enum { LONG_RUN = 64, MANY_RUNS = 300000 };
    int last = domain.shape.rank - 1;
    if (last < 2 || !(domain.reduced >> last) || domain.shape.dims[last] >= LONG_RUN) return 0;
    int64_t run = domain.shape.dims[last], length = reduce->sources[0]->count / reduce->count;
    bool wastes_sectors = run < SHORT_ROW && reduce->sources[0]->count / run > MANY_RUNS;
    return length > 2LL * LEAST_PIECE || wastes_sectors ? length / run : 0;
}

const Node *split_long_rows(Graph *g, const Node *reduce, const Gpu *gpu) {
    const Node *x = reduce->sources[0];
    Domain domain = domain_of_reduce(reduce);
    int64_t runs = scattered_runs(reduce, domain);
    if (runs) return reduce_columns_in_pieces(g, reduce, 4, runs / COLUMN_PIECE);
    int64_t blocks = ceil_div(reduce->count, domain.reduced >> (domain.shape.rank - 1) ? 1 : 2 * NEIGHBOURS);
    int64_t pieces = min64(2LL * gpu->units / blocks, x->count / blocks / LEAST_PIECE);
    return reduce_in_pieces(g, reduce, 8, pieces);
}

const Node *split_deep_matmul(Graph *g, const Node *matmul, const Gpu *gpu) {
    enum { TILE = 64, LEAST_SPLIT = 2048, LEAST_DEPTH = 128 };
    const int64_t *dims = matmul->shape.dims, depth = matmul->sources[0]->shape.dims[2];
    if (depth < LEAST_SPLIT || !matmul->count) return matmul;
    int64_t tiles = dims[0] * ceil_div(dims[1], TILE) * ceil_div(dims[2], TILE);
    return matmul_in_pieces(g, matmul, min64(2LL * gpu->units / tiles, depth / LEAST_DEPTH));
}

/* A vector must be all live or all dead, and is worth having only if it is known to be stored as one. */
static int64_t exact_lanes(const Kernel *k) {
    Axis last = last_of(k, k->outer);
    const Expr *start;
    int64_t stride, lanes = lanes_dividing(last.extent, MOST_LANES);
    if (last.live || !index_split(k->exprs, k->index, last.variable, &start, &stride) || stride != 1) return 1;
    while (!index_is_multiple(start, lanes)) lanes /= 2;
    return lanes;
}

static Part *exact_map(Program *p, const Kernel *k, const Gpu *gpu) {
    Exprs *x = k->exprs;
    int64_t points = axes_points(k->outer), count = exact_lanes(k);
    Part *part = part_begin(p, k, gpu, ceil_div(points / count, gpu->threads));
    Lanes lanes = lanes_create(part, 1, count);
    const Expr *vector = index_scale_add(x, part->block, gpu->threads, part->thread), *wanted = k->wanted;
    const Expr *flat = keep_inside(x, index_scale_add(x, vector, count, lanes.lane), &lanes, points, &wanted);
    Substitution s = {.exprs = x};
    axes_from_flat(&s, k->outer.items, k->outer.count, flat);
    wanted = expr_binary(x, OP_AND, wanted, position_is_live(x, k->outer, flat));
    const Expr *value = substitute(&s, k->value);

    skip_block_unless(part, run_is_live(x, k->outer, part->block, gpu->threads * count));
    emit_line(&part->emitter, "WAIT();");
    emit_open(&part->emitter, "if (%s)",
              emit_value(&part->emitter, expr_replace(x, wanted, lanes.lane, index_const(x, 0))));
    preload(part, &lanes, &value, 1, LOAD_ALL, 0);
    emit_lane_store(part, &lanes, substitute(&s, k->index), value, expr_bool(x, true));
    emit_close(&part->emitter);
    return part;
}

Part *gpu_map(Program *p, const Kernel *k, const Gpu *gpu) {
    if (k->wanted) return exact_map(p, k, gpu);
    Exprs *x = k->exprs;
    Split split = choose_split(k, gpu);
    int64_t points = axes_points(k->outer), per_block = gpu->threads / split.threads;
    Part *part = part_begin(p, k, gpu, ceil_div(split.lanes_are_rows ? points / split.lanes : points, per_block));
    Rows rows = rows_create(part, digits_joined(x, k->inner), split.threads, split.lanes_are_rows ? per_block : 1,
                            split.lanes, split.lanes_are_rows);

    const Expr *own =
        split.lanes_are_rows ? index_mod(x, part->thread, per_block) : index_div(x, part->thread, split.threads);
    const Expr *row = index_scale_add(x, part->block, per_block, own), *wanted = expr_bool(x, true);
    if (split.lanes_are_rows) row = index_scale_add(x, row, split.lanes, rows.lanes.lane);
    Substitution s = {.exprs = x};
    AxisList digits = place_outer(k, &s, keep_inside(x, row, &rows.lanes, points, &wanted), &split);
    axes_from_flat(&s, k->inner.items, k->inner.count, rows.element);
    const Expr *index = substitute(&s, k->index), *value = substitute(&s, k->value);

    skip_block_unless(part, run_is_live(x, digits, part->block, per_block * (split.lanes_are_rows ? split.lanes : 1)));
    preload_row(part, &rows, &s, value, LOAD_CONSTANTS);
    emit_line(&part->emitter, "WAIT();");
    emit_reductions(part, &rows, &s, value, NULL, NULL);
    if (k->stores_inner) {
        open_row_steps(part, &rows, value);
        emit_lane_store(part, &rows.lanes, index, value, expr_binary(x, OP_AND, wanted, rows.inside));
    } else {
        const Expr *is_first = index_below(x, index_mod(x, index_div(x, part->thread, rows.stride), rows.threads), 1);
        Lanes single = lanes_create(part, 1, 1);
        emit_lane_store(part, split.lanes_are_rows ? &rows.lanes : &single, index, value,
                        expr_binary(x, OP_AND, wanted, is_first));
    }
    emit_close_to(&part->emitter, 1);
    return part;
}
