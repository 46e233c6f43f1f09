/* Matmuls and implicit-GEMM convolutions on tensor cores, around embedded/mma.cuh.
 *
 * With row reductions in the left operand, as after a layer norm, the block first computes its rows of that operand
 * into shared memory. For attention it computes their scores there before that. */
#include "backend/cuda/operands.h"

#include "kernel/operate.h"
#include <inttypes.h>

static Product place_warps(Part *part, Product p) {
    Exprs *x = part->kernel->exprs;
    const Expr *warp = index_div(x, part->thread, 32), *above = index_div(x, warp, p.tile.warp_columns),
               *zero = index_const(x, 0);
    p.warp_column = index_scale_add(x, index_mod(x, warp, p.tile.warp_columns), 16 * p.tile.columns, zero);
    p.warp_row = index_scale_add(x, index_mod(x, above, p.tile.warp_rows), 8 * p.tile.rows, zero);
    p.split = index_div(x, above, p.tile.warp_rows);
    return p;
}

static void declare_product(Part *part, const Product *p, bool staged) {
    const MmaTile *t = &p->tile;
    emit_loaders(part, p, staged);
    emit_line(&part->emitter, "WarpTile<%s, %d, %d, %d, %d, %s%s> %s;", memory_type(p->c->dtype), (int)t->rows,
              (int)t->columns, (int)t->steps, (int)t->ahead, p->c->weights ? "true" : "false",
              t->is_thin ? ", true" : "", p->name);
}

static void start_product(Part *part, const Product *p) {
    emit_line(&part->emitter, "%s.start_b(%s_b);", p->name, p->name);
}

static void decode_early(Part *part, const Product *p) {
    if (p->c->packed && part->blocks <= 2LL * part->gpu->units)
        emit_line(&part->emitter, "finish_decoding(%s.b);", p->name);
}

static void run_product(Part *part, const Product *p) {
    emit_line(&part->emitter, "%s.run(%s_a, %s_b%s);", p->name, p->name, p->name, live_steps_argument(part, p));
}

static void store_product(Part *part, const Product *p, const char *destination) {
    Exprs *x = part->kernel->exprs;
    int64_t stride = sums_stride(&p->tile);
    const Expr *row = index_scale_add(x, p->split, tile_height(&p->tile), p->warp_row);
    const char *offset = emit_value(&part->emitter, index_scale_add(x, row, stride, p->warp_column));
    emit_line(&part->emitter, "%s.store(%s + %s, %" PRId64 ");", p->name, destination, offset, stride);
}

/* The block's rows of the left operand, on their way into shared memory. */
typedef struct {
    Rows rows;
    const Expr *row; /* within the block */
    Substitution s;
    const Expr *value;
    int64_t scores_stride;
} Stage;

static Stage plan_stage(Part *part, const Product *p) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = p->c;
    int64_t height = staged_rows(&p->tile, c), threads = part->gpu->threads / height;
    int64_t lanes = lanes_dividing(c->k.extent, clamp64(c->k.extent / threads, 1, pack_lanes(p)));
    Stage stage = {rows_create(part, (Axis){.extent = c->k.extent}, threads, 1, lanes, false),
                   index_div(x, part->thread, threads), .s.exprs = x};
    substitution_set(&stage.s, c->g.variable, p->group);
    substitution_set(&stage.s, c->m.variable, index_min(x, index_add(x, p->first_row, stage.row), c->m.extent - 1));
    substitution_set(&stage.s, c->k.variable, stage.rows.element);
    stage.value = without_final_rounding(substitute(&stage.s, c->a), c->dtype);
    stage.value = substitute(&stage.s, zero_past_depth(x, c, stage.value));
    part_shared(part, "staged", c->dtype, height * staged_stride(p));
    return stage;
}

static const char *offset_of_step(Part *part, const Stage *stage, int64_t stride) {
    Exprs *x = part->kernel->exprs;
    const Expr *first = expr_replace(x, stage->rows.element, stage->rows.lanes.lane, index_const(x, 0));
    return emit_value(&part->emitter, index_scale_add(x, stage->row, stride, first));
}

static void bind_scores(Part *part, const Rows *rows, void *context) {
    const Stage *stage = context;
    if (!part->kernel->scores) return;
    const char *offset = offset_of_step(part, stage, stage->scores_stride);
    const char *pack =
        emit_temporary(&part->emitter, "auto", "LOAD_PACK(f32, %d, all_scores + %s, 1)", rows->lanes.count, offset);
    emit_bind(&part->emitter, part->kernel->scores->sum, FORMAT("%s[lane]", pack));
}

/* Those that the epilogue needs. */
static void share_reductions(Part *part, const Product *p, const Stage *stage) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    for (int i = 0; i < k->reductions.count; i++) {
        const Expr *result = k->reductions.items[i].result;
        if (!expr_depends(k->value, result)) continue;
        part_shared(part, FORMAT("of_row%d", i), result->dtype, tile_height(&p->tile));
        const char *row = emit_value(e, stage->row);
        emit_line(e, "if (thread %% %d == 0) of_row%d[%s] = %s;", (int)stage->rows.threads, i, row,
                  emit_value(e, result));
    }
}

static void emit_stage(Part *part, const Product *p, Stage *stage) {
    Emitter *e = &part->emitter;
    const Rows *rows = &stage->rows;
    const char *type = memory_type(p->c->dtype);
    emit_reductions(part, rows, &stage->s, stage->value, bind_scores, stage);
    share_reductions(part, p, stage);
    open_row_steps(part, rows, stage->value);
    bind_scores(part, rows, stage);
    const char *values = emit_lane_values(part, &rows->lanes, stage->value),
               *offset = offset_of_step(part, stage, staged_stride(p));
    emit_line(e, "if (%s) STORE_PACK(%s, %d, staged + %s, %s);", emit_value(e, rows->inside), type, rows->lanes.count,
              offset, values);
    emit_close_to(e, 1);
    emit_line(e, "BARRIER();");
}

static void pad_stage(Part *part, const Product *p, const Stage *stage) {
    Emitter *e = &part->emitter;
    const Rows *rows = &stage->rows;
    const char *type = memory_type(p->c->dtype);
    if (padded_depth(p) > p->c->k.extent)
        emit_line(e,
                  "for (i32 k = %" PRId64 " + thread %% %" PRId64 "; k < %" PRId64 "; k += %" PRId64
                  ") staged[%s * %" PRId64 " + k] = %s();",
                  p->c->k.extent, rows->threads, padded_depth(p), rows->threads, emit_value(e, stage->row),
                  staged_stride(p), type);
}

static Epilogue plan_epilogue(Part *part, const Product *p) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = p->c;
    Epilogue ep = epilogue_begin(part, p->tile.splits, tile_height(&p->tile), tile_width(&p->tile),
                                 sums_stride(&p->tile), c->n.extent);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, p->group);
    substitution_set(&s, c->m.variable,
                     keep_inside(x, index_add(x, p->first_row, ep.row), NULL, c->m.extent, &ep.inside));
    substitution_set(&s, c->n.variable,
                     keep_inside(x, index_add(x, p->first_column, ep.column), &ep.lanes, c->n.extent, &ep.inside));
    epilogue_place(part, &ep, &s);
    return ep;
}

Part *cuda_mma(Program *program, const Kernel *k) {
    const Contraction *c = k->product;
    MmaTile tile = choose_mma_tile(program, k);
    Product p = {"product", c, tile};
    Part *part = begin_tiled_part(program, k, &p, tile_height(&tile), tile_width(&tile));
    p = place_warps(part, p);
    Product scores = {0}, twin = p;
    twin.name = "twin", twin.c = k->twin;
    bool staged = mma_stages(k);
    Epilogue ep = plan_epilogue(part, &p);
    Stage stage = staged ? plan_stage(part, &p) : (Stage){0};
    declare_product(part, &p, staged);
    if (k->twin) declare_product(part, &twin, staged);
    if (k->scores) {
        scores = (Product){"scores", k->scores, scores_tile(k, &tile), p.group, p.first_row, index_const(k->exprs, 0)};
        scores = place_warps(part, scores);
        stage.scores_stride = sums_stride(&scores.tile);
        part_shared(part, "all_scores", DT_F32, tile_height(&tile) * stage.scores_stride);
        declare_product(part, &scores, false);
    }

    if (has_weights(c)) start_product(part, &p);
    if (k->twin) start_product(part, &twin);
    epilogue_preload(part, &ep, LOAD_CONSTANTS);
    if (staged) preload_row(part, &stage.rows, &stage.s, stage.value, LOAD_CONSTANTS);
    if (staged) pad_stage(part, &p, &stage);
    decode_early(part, &p);
    if (k->twin) decode_early(part, &twin);
    emit_line(&part->emitter, "WAIT();");
    if (k->scores) start_product(part, &scores);
    if (!has_weights(c)) start_product(part, &p);
    if (staged) preload_row(part, &stage.rows, &stage.s, stage.value, LOAD_ALL);
    epilogue_preload(part, &ep, LOAD_ALL);
    if (staged && !k->scores) emit_line(&part->emitter, "ISSUE_LOADS();");
    if (k->scores) {
        run_product(part, &scores);
        store_product(part, &scores, "all_scores");
        emit_line(&part->emitter, "BARRIER();");
    }
    if (staged) emit_stage(part, &p, &stage);
    run_product(part, &p);
    if (k->twin) run_product(part, &twin);
    store_product(part, &p, "partials");
    if (k->twin) store_product(part, &twin, FORMAT("partials + %" PRId64, tile.splits * ep.rows * ep.stride));
    epilogue_finish(part, &ep, tile.splits);
    return part;
}
