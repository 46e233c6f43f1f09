/* Matmuls and implicit-GEMM convolutions on tensor cores, around embedded/mma.cuh.
 *
 * With row reductions in the left operand, as after a layer norm, the block first computes its rows of that operand
 * into shared memory. For attention it computes their scores there before that. */
#include "target/cuda/cuda.h"

#include "kernel/operate.h"
#include <inttypes.h>

#define FORMAT(...) job_format(part->program->job, __VA_ARGS__)

/* One contraction within a block, and this thread's place in it. */
typedef struct {
    const char *name;
    const Contraction *c;
    MmaTile tile;
    const Expr *group, *first_row, *first_column; /* of the block */
    const Expr *warp_row, *warp_column, *split;   /* within the block */
    const Expr *line, *quarter;                   /* within the warp */
} Product;

static Product place_warps(Part *part, Product p) {
    Exprs *x = part->kernel->exprs;
    const Expr *warp = index_div(x, part->thread, 32), *above = index_div(x, warp, p.tile.warp_columns),
               *zero = index_const(x, 0);
    p.warp_column = index_scale_add(x, index_mod(x, warp, p.tile.warp_columns), 16 * p.tile.columns, zero);
    p.warp_row = index_scale_add(x, index_mod(x, above, p.tile.warp_rows), 8 * p.tile.rows, zero);
    p.split = index_div(x, above, p.tile.warp_rows);
    p.line = index_div(x, index_mod(x, part->thread, 32), 4);
    p.quarter = index_mod(x, part->thread, 4);
    return p;
}

static int64_t padded_depth(const Product *p) { return p->tile.splits * p->tile.steps * step_depth(p->c->dtype); }
static int64_t pack_lanes(const Product *p) { return step_depth(p->c->dtype) / 4; }

/* Opens a lambda that loads a lane's 16 bytes, and returns its step counted over the whole depth. */
static const Expr *open_loader(Part *part, const Product *p, char operand, const char *parameters) {
    emit_open(&part->emitter, "const auto %s_%c = [&](i32 step, %s)", p->name, operand, parameters);
    return index_scale_add(part->kernel->exprs, p->split, p->tile.steps,
                           emit_named_index(&part->emitter, "step", p->tile.steps));
}

static void close_loader(Part *part, const char *pack) {
    Emitter *e = &part->emitter;
    emit_line(e, "return %s.words[0];", pack);
    emit_close(e);
    e->text.size--;
    text_append(&e->text, ";\n");
}

static const Expr *first_of_pack(Exprs *x, const Product *p, const Expr *step) {
    return index_scale_add(x, index_scale_add(x, step, 4, p->quarter), pack_lanes(p), index_const(x, 0));
}

/* An operand's pack at this step, with zeros past the depth. `s` places its other axes. */
static const char *emit_operand(Part *part, const Product *p, const Expr *operand, Substitution *s, const Expr *step) {
    Exprs *x = part->kernel->exprs;
    Lanes lanes = lanes_create(part, 1, pack_lanes(p));
    int64_t depth = p->c->k.extent;
    const Expr *inside = expr_bool(x, true), *k = index_add(x, first_of_pack(x, p, step), lanes.lane);
    substitution_set(s, p->c->k.variable, keep_inside(x, k, depth % lanes.count ? NULL : &lanes, depth, &inside));
    const Expr *value = substitute(s, operand);
    if (value->op == OP_LOAD) {
        value = expr_load(x, value->buffer, value->sources[0], expr_binary(x, OP_AND, value->sources[1], inside));
        const char *as_it_is = value->op == OP_LOAD && value->buffer.tensor->dtype == p->c->dtype
                                   ? render_pack_load(part, &lanes, value)
                                   : NULL;
        if (as_it_is) return as_it_is;
    } else {
        value = expr_select(x, inside, without_final_rounding(value, p->c->dtype),
                            expr_const(x, value->dtype, (Scalar){0}));
    }
    preload(part, &lanes, &value, 1, LOAD_ALL, 0);
    return FORMAT("make_pack<%s, %d>(%s)", memory_type(p->c->dtype), lanes.count,
                  emit_lane_values(part, &lanes, value));
}

/* Rows in `staged` are 64 bytes longer than a multiple of 128, which keeps a quarter warp on different banks. */
static int64_t staged_stride(const Product *p) {
    return round_up(padded_depth(p), 2 * step_depth(p->c->dtype)) + step_depth(p->c->dtype);
}

static void emit_a_loader(Part *part, const Product *p, bool staged) {
    Emitter *e = &part->emitter;
    Exprs *x = part->kernel->exprs;
    const Expr *step = open_loader(part, p, 'a', "i32 row");
    const Expr *row =
        index_scale_add(x, emit_named_index(e, "row", p->tile.rows), 8, index_add(x, p->warp_row, p->line));
    if (staged) {
        const char *offset = emit_value(e, index_scale_add(x, row, staged_stride(p), first_of_pack(x, p, step)));
        close_loader(part, FORMAT("LOAD_PACK(%s, %" PRId64 ", staged + %s, 1)", memory_type(p->c->dtype), pack_lanes(p),
                                  offset));
        return;
    }
    Substitution s = {.exprs = x};
    substitution_set(&s, p->c->g.variable, p->group);
    substitution_set(&s, p->c->m.variable, index_min(x, index_add(x, p->first_row, row), p->c->m.extent - 1));
    close_loader(part, emit_operand(part, p, p->c->a, &s, step));
}

/* [group, 16 columns, step, half of the step, lane of the warp, the four registers of mma's first operand] */
static const Node *pack_weights(Graph *g, const Product *p, int64_t columns) {
    const Contraction *c = p->c;
    const Node *w = node_pad(g, c->weights, (int64_t[]){0, 0, 0},
                             (int64_t[]){0, padded_depth(p) - c->k.extent, columns - c->n.extent}, (Scalar){0});
    w = node_reshape(
        g, w, SHAPE(c->g.extent, p->tile.splits * p->tile.steps, 4, 2, 2, pack_lanes(p) / 4, columns / 16, 2, 8));
    return node_permute(g, w, (int[]){0, 6, 1, 3, 8, 2, 4, 7, 5});
}

static void emit_b_loader(Part *part, const Product *p) {
    Emitter *e = &part->emitter;
    Exprs *x = part->kernel->exprs;
    const Contraction *c = p->c;
    const Expr *step = open_loader(part, p, 'b', "i32 column, i32 half");
    const Expr *column = index_scale_add(x, emit_named_index(e, "column", p->tile.columns), 16,
                                         index_add(x, p->first_column, p->warp_column));
    const Expr *half = emit_named_index(e, "half", 2);
    if (!c->weights) {
        Substitution s = {.exprs = x};
        substitution_set(&s, c->g.variable, p->group);
        substitution_set(&s, c->n.variable,
                         index_min(x, index_add(x, index_scale_add(x, half, 8, column), p->line), c->n.extent - 1));
        close_loader(part, emit_operand(part, p, c->b, &s, step));
        return;
    }
    int64_t panels = ceil_div(c->n.extent, 16);
    Lanes lanes = lanes_create(part, 1, pack_lanes(p));
    const Expr *at = index_scale_add(x, p->group, panels, index_min(x, index_div(x, column, 16), panels - 1));
    at = index_scale_add(x, index_scale_add(x, at, p->tile.splits * p->tile.steps, step), 2, half);
    at = index_scale_add(x, index_scale_add(x, at, 32, index_mod(x, part->thread, 32)), lanes.count, lanes.lane);
    const Node *packed = pack_weights(part->program->schedule->graph, p, 16 * panels);
    close_loader(part, render_pack_load(part, &lanes, kernel_load_constant(part->kernel, packed, at)));
}

static void declare_product(Part *part, const Product *p, bool staged) {
    const MmaTile *t = &p->tile;
    emit_a_loader(part, p, staged);
    emit_b_loader(part, p);
    emit_line(&part->emitter, "WarpTile<%s, %d, %d, %d, %d, %s> %s;", memory_type(p->c->dtype), (int)t->rows,
              (int)t->columns, (int)t->steps, (int)t->ahead, p->c->weights ? "true" : "false", p->name);
}

static void start_product(Part *part, const Product *p) {
    emit_line(&part->emitter, "%s.start_b(%s_b);", p->name, p->name);
}

static void run_product(Part *part, const Product *p, const char *destination) {
    Exprs *x = part->kernel->exprs;
    int64_t stride = tile_width(&p->tile) + 4;
    emit_line(&part->emitter, "%s.run(%s_a, %s_b);", p->name, p->name, p->name);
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
    int64_t height = tile_height(&p->tile), threads = part->gpu->threads / height;
    int64_t lanes = lanes_dividing(c->k.extent, clamp64(c->k.extent / threads, 1, pack_lanes(p)));
    Stage stage = {rows_create(part, c->k.extent, threads, 1, lanes, false), index_div(x, part->thread, threads),
                   .s.exprs = x};
    substitution_set(&stage.s, c->g.variable, p->group);
    substitution_set(&stage.s, c->m.variable, index_min(x, index_add(x, p->first_row, stage.row), c->m.extent - 1));
    substitution_set(&stage.s, c->k.variable, stage.rows.element);
    stage.value = without_final_rounding(substitute(&stage.s, c->a), c->dtype);
    part_shared(part, "staged", memory_type(c->dtype), height * staged_stride(p) * dtype_size(c->dtype));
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

static void emit_stage(Part *part, const Product *p, Stage *stage) {
    Emitter *e = &part->emitter;
    const Rows *rows = &stage->rows;
    const char *type = memory_type(p->c->dtype);
    emit_reductions(part, rows, &stage->s, stage->value, bind_scores, stage);
    open_row_steps(part, rows, stage->value);
    bind_scores(part, rows, stage);
    const char *values = emit_lane_values(part, &rows->lanes, stage->value),
               *offset = offset_of_step(part, stage, staged_stride(p));
    emit_line(e, "if (%s) STORE_PACK(%s, %d, staged + %s, %s);", emit_value(e, rows->inside), type, rows->lanes.count,
              offset, values);
    emit_close_to(e, 1);
    if (padded_depth(p) > p->c->k.extent)
        emit_line(e,
                  "for (i32 k = %" PRId64 " + thread %% %" PRId64 "; k < %" PRId64 "; k += %" PRId64
                  ") staged[%s * %" PRId64 " + k] = %s();",
                  p->c->k.extent, rows->threads, padded_depth(p), rows->threads, emit_value(e, stage->row),
                  staged_stride(p), type);
    emit_line(e, "BARRIER();");
}

static Epilogue plan_epilogue(Part *part, const Product *p) {
    Exprs *x = part->kernel->exprs;
    const Contraction *c = p->c;
    Epilogue ep = epilogue_begin(part, p->tile.splits, tile_height(&p->tile), tile_width(&p->tile),
                                 tile_width(&p->tile) + 4, c->n.extent);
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
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    MmaTile tile = choose_mma_tile(program, k);
    int64_t down = ceil_div(c->m.extent, tile_height(&tile)), across = ceil_div(c->n.extent, tile_width(&tile));
    Part *part = part_begin(program, k, &cuda_of(program)->gpu, c->g.extent * down * across);
    const Expr *zero = index_const(x, 0), *band = index_div(x, part->block, across);
    Product p = {"product",
                 c,
                 tile,
                 .group = index_div(x, band, down),
                 .first_row = index_scale_add(x, index_mod(x, band, down), tile_height(&tile), zero),
                 .first_column = index_scale_add(x, index_mod(x, part->block, across), tile_width(&tile), zero)};
    Product scores = p = place_warps(part, p);
    bool staged = k->reductions.count || k->scores;
    Epilogue ep = plan_epilogue(part, &p);
    Stage stage = staged ? plan_stage(part, &p) : (Stage){0};
    declare_product(part, &p, staged);
    if (k->scores) {
        scores = place_warps(
            part, (Product){"scores", k->scores, scores_tile(k, &tile), p.group, p.first_row, .first_column = zero});
        stage.scores_stride = tile_width(&scores.tile) + 4;
        part_shared(part, "all_scores", "f32", 4 * tile_height(&tile) * stage.scores_stride);
        declare_product(part, &scores, false);
    }

    if (c->weights) start_product(part, &p);
    epilogue_preload(part, &ep, LOAD_CONSTANTS);
    emit_line(&part->emitter, "WAIT();");
    if (k->scores) start_product(part, &scores);
    if (!c->weights) start_product(part, &p);
    epilogue_preload(part, &ep, LOAD_ALL);
    if (k->scores) {
        run_product(part, &scores, "all_scores");
        emit_line(&part->emitter, "BARRIER();");
    }
    if (staged) emit_stage(part, &p, &stage);
    run_product(part, &p, "partials");
    epilogue_finish(part, &ep, tile.splits);
    return part;
}
