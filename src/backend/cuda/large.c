/* Contractions that are bound by throughput, and mma.cuh's block_tile for those that no Pipeline takes. */
#include "backend/cuda/operands.h"

#include "backend/candidates.h"
#include "backend/cuda/wgmma.h"

enum { BLOCK_TILE = 128, LEAST_SIDE = 64, PRODUCTS_FOR_A_UNIT = 4000000 };

bool is_large(const Cuda *cuda, DType t, int64_t batch, int64_t rows, int64_t columns, int64_t depth,
              bool has_constant_b) {
    bool by_wgmma = has_wgmma_for(cuda, t) || (dtype_size(t) == 1 && has_wgmma(cuda));
    if (columns < (by_wgmma ? LEAST_SIDE / 2 : LEAST_SIDE) || depth < (by_wgmma ? 16 : 32)) return false;
    double products = (double)(batch * rows * columns) * (double)depth;
    bool streams_b = !has_constant_b && columns * depth >= 1 << 20; /* only the copy engine reads any layout quickly */
    if (by_wgmma) return streams_b || (rows >= LEAST_SIDE && products >= LEAST_MATMUL_PRODUCTS);
    return rows >= LEAST_SIDE && products >= PRODUCTS_FOR_A_UNIT * cuda->gpu.units;
}

/* Declares finish(), which a warp calls with 16 by 32 sums in shared memory. */
static void emit_finish(Part *part, const Expr *group, const Expr *top, const Expr *left, int64_t stride) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    Exprs *x = k->exprs;
    int64_t count = lanes_dividing(k->product->n.extent, 16 / max64(dtype_size(k->target.tensor->dtype), 2));
    Lanes lanes = lanes_create(part, 16 / count, count);
    const Expr *vector = index_scale_add(x, lanes.step, 32, index_mod(x, part->thread, 32)),
               *inside = expr_bool(x, true);
    const Expr *row = index_div(x, vector, 32 / count),
               *column = index_scale_add(x, index_mod(x, vector, 32 / count), count, index_const(x, 0));
    Substitution s = {.exprs = x};
    substitution_set(&s, k->product->g.variable, group);
    substitution_set(&s, k->product->m.variable,
                     keep_inside(x, index_scale_add(x, top, 16, row), NULL, k->product->m.extent, &inside));
    const Expr *n = index_scale_add(x, left, 32, index_add(x, column, lanes.lane));
    substitution_set(&s, k->product->n.variable, keep_inside(x, n, &lanes, k->product->n.extent, &inside));
    const Expr *value = substitute(&s, k->value);
    preload(part, &lanes, &value, 1, LOAD_ALL, k->product->sum->variables);
    open_steps(part, &lanes);
    emit_line(e, "const auto sums = LOAD_PACK(%s, %d, chunk + %s, 1);", value_type(k->product->sum->dtype), lanes.count,
              emit_value(e, index_scale_add(x, row, stride, column)));
    emit_bind(e, k->product->sum, "sums[lane]");
    emit_lane_store(part, &lanes, substitute(&s, k->index), value, inside);
    emit_close(e);
    close_lambda(e);
}

static Part *through_shared_memory(Program *program, const Kernel *k) {
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    int64_t steps = round_up(ceil_div(c->k.extent, step_depth(c->dtype)), 2);
    Product p = {"load", c, {.rows = 2, .columns = 1, .splits = 1, .steps = steps}};
    Part *part = begin_tiled_part(program, k, &p, BLOCK_TILE, BLOCK_TILE);
    Emitter *e = &part->emitter;
    part->own_threads = part->gpu->threads;
    part->shared_bytes = 64 << 10;
    p.split = index_const(x, 0);
    p.warp_row = p.warp_column = index_scale_add(x, index_div(x, part->thread, 32), 16, p.split);
    emit_loaders(part, &p, false);
    emit_open(e, "const auto finish = [&](i32 top, i32 left, const %s *chunk)", value_type(c->sum->dtype));
    const Expr *top = index_add(x, index_div(x, p.first_row, 16), emit_named_index(e, "top", BLOCK_TILE / 16));
    const Expr *left = index_add(x, index_div(x, p.first_column, 32), emit_named_index(e, "left", BLOCK_TILE / 32));
    emit_finish(part, p.group, top, left, 36);
    emit_line(e, "WAIT();");
    emit_line(e, "block_tile<%s, %d, %s>(shared, load_a, load_b, finish%s);", memory_type(c->dtype), (int)p.tile.steps,
              c->weights ? "true" : "false", live_steps_argument(part, &p));
    return part;
}

Part *cuda_large(Program *p, const Kernel *k) {
    const Contraction *c = k->product;

    /* With too few of the large tiles to fill the device, the small ones are quicker. */
    int64_t tiles = c->g.extent * ceil_div(c->m.extent, BLOCK_TILE) * ceil_div(c->n.extent, BLOCK_TILE);
    bool fills = 2 * tiles >= cuda_of(p)->gpu.units && min64(c->m.extent, c->n.extent) > BLOCK_TILE / 2 &&
                 kernel_flops(k) / 2 >= (int64_t)PRODUCTS_FOR_A_UNIT * cuda_of(p)->gpu.units;
    Candidates candidates = {.subject = "template", .released = NEW(p->job, Candidates, 1)};
    candidates_add(p, &candidates, &(bool){true}, sizeof(bool), !fills, "block tile");
    candidates_add(p, &candidates, &(bool){false}, sizeof(bool), fills, "warp tiles");
    return *(const bool *)candidates_choose(p, k, &candidates) ? through_shared_memory(p, k) : cuda_mma(p, k);
}
