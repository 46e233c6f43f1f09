/* Contractions without tensor cores. A thread sums a few neighbouring pixels by one vector of channels, and the
 * depth is split between threads when the result alone would leave the device idle. Depthwise convolutions come here:
 * their lanes run along the groups, and neighbouring pixels share their loads. */
#include "backend/gpu/part.h"

#include "backend/candidates.h"
#include "kernel/live.h"
#include "kernel/packed.h"
#include <inttypes.h>

enum { MOST_UNROLLED_TAPS = 16, MOST_PARTIAL_BYTES = 32 << 10 };

typedef struct {
    Axis across, other;      /* the lanes run along `across`: n, or g when the groups are narrow */
    int64_t unrolled, steps; /* k = step * unrolled + tap */
    int64_t lanes, rows, splits;
    int64_t items; /* thread tiles in the whole result */
} Tile;

static Tile with_shape(Tile tile, const Contraction *c, int64_t lanes, int64_t rows, int64_t splits) {
    tile.lanes = lanes;
    tile.rows = rows;
    tile.splits = splits;
    tile.items = tile.other.extent * (c->m.extent / c->width) * ceil_div(c->width, rows) * (tile.across.extent / lanes);
    return tile;
}

/* Issuing instructions, on a multiprocessor that takes 128 threads' at a time, and waiting for loads. */
static double cycles(const Tile *t, const Contraction *c, const Gpu *gpu) {
    bool slides = t->across.variable != c->n.variable && c->width % t->rows == 0 && c->window.dilation[1] == 1;
    int64_t blocks = ceil_div(t->items * t->splits, gpu->threads), steps = ceil_div(t->steps, t->splits);
    int64_t sums = t->rows * t->lanes, a_loads = t->rows * t->unrolled;
    if (slides) a_loads = min64(a_loads, t->unrolled + (t->rows - 1) * c->window.stride[1]);
    int64_t each_step = sums * t->unrolled + (a_loads + t->unrolled) * (6 + t->lanes);
    int64_t issued = steps * each_step + sums * (4 + 24 / t->splits) + 60;
    int64_t waited = 400 * (1 + steps / 2) * ceil_div(blocks, 3LL * gpu->units) + 8 * t->splits;
    if (gpu->has_thin_tiles) waited += 2 * issued; /* a short kernel waits for its own instructions */
    return (double)issued * gpu->threads / 128 * (double)(ceil_div(blocks, gpu->units) + 2) + (double)waited;
}

static Tile choose_tile(Program *p, const Kernel *k, const Gpu *gpu) {
    const Contraction *c = k->product;
    bool across_groups = c->n.extent < 4 && c->g.extent > c->n.extent && c->channels <= 4;
    Tile base = {.across = across_groups ? c->g : c->n, .other = across_groups ? c->n : c->g};
    int64_t tap_row = c->taps[1] * c->channels;
    base.unrolled = c->k.extent <= 9 ? c->k.extent
                    : tap_row <= MOST_UNROLLED_TAPS
                        ? tap_row
                        : lanes_dividing(c->channels, c->packed ? max64(codes_in_word(c->packed), 8) : 4);
    base.steps = c->k.extent / base.unrolled;
    Candidates candidates = {0};
    int64_t most_splits = gpu->keeps_depth ? 1 : gpu->threads / 4 + 1;
    bool in_words = across_groups && c->a->dtype == DT_U32;
    int64_t most = lanes_dividing(base.across.extent, min64(16 / dtype_size(in_words ? DT_U32 : c->dtype), 8));
    for (int64_t lanes = most; lanes > most / (gpu->has_thin_tiles ? 8 : 4) && lanes >= min64(most, gpu->least_lanes);
         lanes /= 2)
        for (int64_t rows = 1; rows <= min64(c->width, 8); rows *= 2)
            for (int64_t splits = 1; splits < 2 * base.steps && splits <= most_splits; splits *= 2) {
                if (rows > 1 && gpu->threads * rows * lanes * dtype_size(c->sum->dtype) > MOST_PARTIAL_BYTES) continue;
                if (rows > 1 && gpu->most_sums && rows * lanes > gpu->most_sums) continue;
                Tile tile = with_shape(base, c, lanes, rows, splits);
                candidates_add(p, &candidates, &tile, sizeof tile, cycles(&tile, c, gpu), "lanes %d rows %d splits %d",
                               (int)lanes, (int)rows, (int)splits);
            }
    return *(const Tile *)candidates_choose(p, k, &candidates);
}

/* Maps the kernel's g, m and n to a row and a lane of a thread tile. */
static Substitution place_item(Part *part, const Tile *tile, const Expr *item, const Expr *row, const Expr *lane,
                               const Expr **inside) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = part->kernel->product;
    int64_t vectors = tile->across.extent / tile->lanes, strips = ceil_div(c->width, tile->rows),
            lines = c->m.extent / c->width;
    item = keep_inside(x, item, NULL, tile->items, inside);
    const Expr *strip = index_div(x, item, vectors), *line = index_div(x, strip, strips);
    const Expr *pixel =
        keep_inside(x, index_scale_add(x, index_mod(x, strip, strips), tile->rows, row), NULL, c->width, inside);
    Substitution s = {.exprs = x};
    substitution_set(&s, tile->across.variable, index_scale_add(x, index_mod(x, item, vectors), tile->lanes, lane));
    substitution_set(&s, c->m.variable, index_scale_add(x, index_mod(x, line, lines), c->width, pixel));
    substitution_set(&s, tile->other.variable, index_div(x, line, lines));
    return s;
}

/* A block's tiles are neighbours: along the vectors, then the rows, and then the other axis. */
static void skip_dead_tiles(Part *part, const Tile *tile, int64_t per_block) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = part->kernel->product;
    if (!kernel_varies(part->kernel)) return;
    const Expr *zero = index_const(x, 0), *first = index_scale_add(x, part->block, per_block, zero), *ends[2];
    for (int i = 0; i < 2; i++) {
        Substitution s = place_item(part, tile, index_offset(x, first, i * (per_block - 1)),
                                    index_const(x, i * (tile->rows - 1)), zero, NULL);
        ends[i] = substitute(&s, index_scale_add(x, tile->other.variable, c->m.extent, c->m.variable));
    }
    AxisList rows = {0}, vectors = {0};
    PUSH(x->job, rows, (Axis){.extent = tile->other.extent});
    if (tile->across.variable == c->n.variable)
        for (int i = 0; i < c->groups.count; i++) PUSH(x->job, rows, c->groups.items[i]);
    for (int i = 0; i < c->rows.count; i++) PUSH(x->job, rows, c->rows.items[i]);
    if (!c->rows.count) PUSH(x->job, rows, c->m);
    PUSH(x->job, vectors, (Axis){.extent = tile->items});
    PUSH(x->job, vectors, in_units_of(x, tile->across, tile->lanes));
    skip_block_unless(part, expr_binary(x, OP_AND, any_is_live(x, rows, ends[0], ends[1]),
                                        run_is_live(x, vectors, part->block, per_block)));
}

/* b with its lanes side by side in memory. */
static const Expr *weights_of(const Kernel *k, const Tile *tile) {
    const Contraction *c = k->product;
    if (!c->weights || tile->across.variable == c->n.variable) return c->b;
    const Expr *row = index_scale_add(k->exprs, c->n.variable, c->k.extent, c->k.variable);
    const Node *turned = node_permute(k->schedule->graph, c->weights, (int[]){2, 1, 0});
    return kernel_load_constant(k, turned, index_scale_add(k->exprs, row, c->g.extent, c->g.variable));
}

/* The operands of one step, as a[row][tap] and b[tap]. */
typedef struct {
    ExprList a, b;
} Operands;

static Operands operands_of(Part *part, const Tile *tile, const Expr *item, const Expr *step, const Lanes *lanes) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = part->kernel->product;
    const Expr *a = zero_past_depth(x, c, c->a), *b = zero_past_depth(x, c, weights_of(part->kernel, tile));
    Operands operands = {0};
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t tap = 0; tap < tile->unrolled; tap++) {
            Substitution s = place_item(part, tile, item, index_const(x, row), lanes->lane, NULL);
            substitution_set(&s, c->k.variable, index_scale_add(x, step, tile->unrolled, index_const(x, tap)));
            PUSH(x->job, operands.a, substitute(&s, a));
            if (row == 0) PUSH(x->job, operands.b, substitute(&s, b));
        }
    return operands;
}

static void emit_step(Part *part, const Tile *tile, const Operands *operands, const Lanes *lanes) {
    Emitter *e = &part->emitter;
    Job *job = part->program->job;
    DType t = part->kernel->product->sum->dtype;
    preload(part, lanes, operands->b.items, operands->b.count, LOAD_ALL, 0);
    preload(part, lanes, operands->a.items, operands->a.count, LOAD_ALL, 0);
    open_lanes(part, lanes);
    for (int i = 0; i < operands->a.count; i++) {
        const char *a = emit_value(e, operands->a.items[i]), *b = emit_value(e, operands->b.items[i % tile->unrolled]);
        const char *sum = job_format(job, "sums[%d][lane]", i / (int)tile->unrolled);
        if (t == DT_I32 && operands->a.items[i]->dtype == DT_U32)
            emit_line(e, "%s = dot_%s_i8(%s, %s, %s);", sum, value_type(part->kernel->product->dtype), a, b, sum);
        else
            emit_line(e, "%s = %s;", sum, emit_operation(e, OP_ADD, t, sum, emit_operation(e, OP_MUL, t, a, b)));
    }
    emit_close(e);
}

/* With no split, a thread has whole sums, and the epilogue's steps are their rows. */
static Epilogue place_epilogue(Part *part, const Tile *tile, int64_t per_block, bool in_registers) {
    Exprs *x = part->kernel->exprs;
    int64_t columns = per_block * tile->lanes;
    Epilogue ep = {.inside = expr_bool(x, true)};
    if (in_registers) {
        ep.lanes = lanes_create(part, tile->rows, tile->lanes);
        ep.row = ep.lanes.step;
        ep.column = index_scale_add(x, part->thread, tile->lanes, ep.lanes.lane);
    } else {
        ep = epilogue_begin(part, tile->splits, tile->rows, columns, columns, tile->lanes);
    }
    const Expr *item = index_scale_add(x, part->block, per_block, index_div(x, ep.column, tile->lanes));
    Substitution s = place_item(part, tile, item, ep.row, index_mod(x, ep.column, tile->lanes), &ep.inside);
    epilogue_place(part, &ep, &s);
    return ep;
}

static void finish_in_registers(Part *part, const Epilogue *ep) {
    const Expr *sum = part->kernel->product->sum;
    if (part->gpu->loads_ahead) preload(part, &ep->lanes, &ep->value, 1, LOAD_ALL, sum->variables);
    open_steps(part, &ep->lanes);
    preload(part, &ep->lanes, &ep->value, 1, LOAD_ALL, sum->variables);
    emit_bind(&part->emitter, sum, "sums[i][lane]");
    emit_lane_store(part, &ep->lanes, ep->index, ep->value, ep->inside);
    emit_close(&part->emitter);
}

Part *gpu_contract(Program *p, const Kernel *k, const Gpu *gpu) {
    Exprs *x = k->exprs;
    Tile tile = choose_tile(p, k, gpu);
    int64_t per_block = gpu->threads / tile.splits, columns = per_block * tile.lanes;
    Part *part = part_begin(p, k, gpu, ceil_div(tile.items, per_block));
    Emitter *e = &part->emitter;
    const char *type = value_type(k->product->sum->dtype);
    skip_dead_tiles(part, &tile, per_block);

    bool in_registers = gpu->keeps_sums && tile.splits == 1;
    Epilogue ep = place_epilogue(part, &tile, per_block, in_registers);

    /* A thread with one step holds all its weights in registers before the launch before this one ends. */
    bool single = tile.splits >= tile.steps;
    Lanes lanes = lanes_create(part, 1, tile.lanes);
    const Expr *own = index_mod(x, part->thread, per_block), *split = index_div(x, part->thread, per_block);
    const Expr *step = single ? index_min(x, split, tile.steps - 1) : index_variable(x, tile.steps);
    Operands operands = operands_of(part, &tile, index_scale_add(x, part->block, per_block, own), step, &lanes);
    if (single) preload(part, &lanes, operands.b.items, operands.b.count, LOAD_CONSTANTS, 0);
    epilogue_preload(part, &ep, LOAD_CONSTANTS);
    emit_array(part, "sums", k->product->sum->dtype, tile.rows, tile.lanes, (Scalar){0});
    emit_line(e, "WAIT();");
    epilogue_preload(part, &ep, LOAD_ALL);
    if (!single) {
        const char *first = emit_value(e, split);
        const char *end = emit_value(e, index_ceil_div(x, live_count(x, k->product->k), tile.unrolled));
        emit_open(e, "for (i32 step = %s; step < %s; step += %" PRId64 ")", first, end, tile.splits);
        emit_bind(e, step, "step");
    }
    emit_step(part, &tile, &operands, &lanes);
    emit_close_to(e, 1);
    if (in_registers) {
        finish_in_registers(part, &ep);
        return part;
    }
    const char *start =
        emit_value(e, index_sum(x, (const Expr *[]){split, own}, (int64_t[]){tile.rows * columns, tile.lanes}, 2, 0));
    emit_line(e,
              "UNROLL for (i32 row = 0; row < %" PRId64 "; row++) STORE_SHARED(%s, %" PRId64
              ", partials, %s + row * %" PRId64 ", sums[row]);",
              tile.rows, type, tile.lanes, start, columns);
    epilogue_finish(part, &ep, min64(tile.splits, tile.steps));
    return part;
}
