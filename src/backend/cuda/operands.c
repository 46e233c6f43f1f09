#include "backend/cuda/operands.h"

#include "backend/cuda/packed.h"
#include "kernel/live.h"
#include "kernel/operate.h"
#include <inttypes.h>

enum { MOST_RUNS = 4 }; /* in a pack, so that each is whole registers */

static const Expr *tile_is_live(Exprs *x, const Product *p, int64_t height) {
    const Expr *rows = any_is_live(x, p->c->rows, p->first_row, index_offset(x, p->first_row, height - 1));
    const Expr *columns = expr_binary(x, OP_LT, p->first_column, live_count(x, p->c->n));
    return expr_binary(x, OP_AND, position_is_live(x, p->c->groups, p->group), expr_binary(x, OP_AND, rows, columns));
}

Part *begin_tiled_part(Program *program, const Kernel *k, Product *p, int64_t height, int64_t width) {
    Exprs *x = k->exprs;
    int64_t down = ceil_div(p->c->m.extent, height), across = ceil_div(p->c->n.extent, width);
    Part *part = part_begin(program, k, &cuda_of(program)->gpu, p->c->g.extent * down * across);
    const Expr *zero = index_const(x, 0), *band = index_div(x, part->block, across);
    p->group = index_div(x, band, down);
    p->first_row = index_scale_add(x, index_mod(x, band, down), height, zero);
    p->first_column = index_scale_add(x, index_mod(x, part->block, across), width, zero);
    if (kernel_varies(k)) skip_block_unless(part, tile_is_live(x, p, height));
    return part;
}

/* A warp loads eight rows of an operand, and four threads share each. */
static const Expr *row_in_warp(const Part *part) {
    return index_div(part->kernel->exprs, index_mod(part->kernel->exprs, part->thread, 32), 4);
}

void close_lambda(Emitter *e) {
    emit_close(e);
    e->text.size--;
    text_append(&e->text, ";\n");
}

/* Opens a lambda that loads a lane's 16 bytes, and returns its step counted over the whole depth. Where only the
 * start of that is live, the splits take steps in turn, and so share it. */
static const Expr *open_loader(Part *part, const Product *p, char operand, const char *parameters) {
    emit_open(&part->emitter, "const auto %s_%c = [&](i32 step, %s)", p->name, operand, parameters);
    Exprs *x = part->kernel->exprs;
    const Expr *step = emit_named_index(&part->emitter, "step", p->tile.steps);
    return p->c->k.live ? index_scale_add(x, step, p->tile.splits, p->split)
                        : index_scale_add(x, p->split, p->tile.steps, step);
}

void close_loader(Part *part, const char *pack) {
    Emitter *e = &part->emitter;
    emit_line(e, "return %s.words[0];", pack);
    close_lambda(e);
}

static const Expr *first_of_pack(const Part *part, const Product *p, const Expr *step) {
    Exprs *x = part->kernel->exprs;
    const Expr *pack = index_scale_add(x, step, 4, index_mod(x, part->thread, 4));
    return index_scale_add(x, pack, pack_lanes(p), index_const(x, 0));
}

/* Lanes of an operand from `first` on, with zeros past the depth, or unless they are `wanted`. */
static const Expr *lanes_from(const Product *p, Exprs *x, const Expr *operand, const Lanes *lanes, const Expr *first,
                              const Expr *wanted) {
    int64_t depth = p->c->k.extent;
    const Expr *k =
        keep_inside(x, index_add(x, first, lanes->lane), depth % lanes->count ? NULL : lanes, depth, &wanted);
    const Expr *value = expr_replace(x, operand, p->c->k.variable, k);
    if (value->op == OP_LOAD)
        return expr_load(x, value->buffer, value->sources[0], expr_binary(x, OP_AND, value->sources[1], wanted));
    return expr_select(x, wanted, without_final_rounding(value, p->c->dtype), expr_const(x, value->dtype, (Scalar){0}));
}

/* Source for a pack that is loaded as it is, in this many aligned runs; or NULL. */
static const char *render_runs(Part *part, const Product *p, const Expr *operand, const Lanes *whole, int runs,
                               const Expr *first, const Expr *wanted) {
    Exprs *x = part->kernel->exprs;
    Lanes lanes = runs > 1 ? lanes_create(part, 1, whole->count / runs) : *whole;
    const char *all = NULL;
    for (int i = 0; i < runs; i++) {
        const Expr *load = lanes_from(p, x, operand, &lanes, index_offset(x, first, (int64_t)i * lanes.count), wanted);
        const char *run = load->op == OP_LOAD && load->buffer.tensor->dtype == p->c->dtype
                              ? render_pack_load(part, &lanes, load)
                              : NULL;
        if (!run) return NULL;
        all = all ? FORMAT("%s, %s", all, run) : run;
    }
    return runs > 1 ? FORMAT("join_packs(%s)", all) : all;
}

/* As emit_operand, but for the whole depth. */
static const char *emit_pack(Part *part, const Product *p, const Expr *operand, Substitution *s, const Expr *step,
                             const Expr *wanted) {
    Lanes lanes = lanes_create(part, 1, pack_lanes(p));
    const Expr *first = first_of_pack(part, p, step);
    operand = substitute(s, operand);
    for (int runs = 1; runs <= MOST_RUNS && runs < lanes.count; runs *= 2) {
        const char *as_it_is = render_runs(part, p, operand, &lanes, runs, first, wanted);
        if (as_it_is) return as_it_is;
    }
    const Expr *value = lanes_from(p, part->kernel->exprs, operand, &lanes, first, wanted);
    preload(part, &lanes, &value, 1, LOAD_ALL, 0);
    return FORMAT("make_pack<%s, %d>(%s)", memory_type(p->c->dtype), lanes.count,
                  emit_lane_values(part, &lanes, value));
}

const char *emit_operand(Part *part, const Product *p, const Expr *operand, Substitution *s, const Expr *step,
                         const Expr *wanted) {
    Exprs *x = part->kernel->exprs;
    const Expr *live = p->c->k.live;
    if (!live) return emit_pack(part, p, operand, s, step, wanted);
    const Expr *count = index_scale_add(x, first_of_pack(part, p, step), -1, live);
    if (is_worth_knowing(part, live) || p->tile.steps > p->tile.ahead)
        wanted = expr_binary(x, OP_AND, wanted, expr_binary(x, OP_LT, index_const(x, 0), count));
    const char *pack = emit_pack(part, p, operand, s, step, wanted);
    return FORMAT("first_lanes(%s, %s)", pack, emit_value(&part->emitter, count));
}

const char *live_steps_argument(Part *part, const Product *p) {
    if (!p->c->k.live) return "";
    const Expr *steps = index_ceil_div(part->kernel->exprs, p->c->k.live, p->tile.splits * step_depth(p->c->dtype));
    return FORMAT(", %s", emit_value(&part->emitter, steps));
}

static void emit_a_loader(Part *part, const Product *p, bool staged) {
    Emitter *e = &part->emitter;
    Exprs *x = part->kernel->exprs;
    const Expr *step = open_loader(part, p, 'a', "i32 row");
    const Expr *row =
        index_scale_add(x, emit_named_index(e, "row", p->tile.rows), 8, index_add(x, p->warp_row, row_in_warp(part)));
    if (staged) {
        row = index_min(x, row, staged_rows(&p->tile, p->c) - 1);
        const char *offset = emit_value(e, index_scale_add(x, row, staged_stride(p), first_of_pack(part, p, step)));
        close_loader(part, FORMAT("LOAD_PACK(%s, %" PRId64 ", staged + %s, 1)", memory_type(p->c->dtype), pack_lanes(p),
                                  offset));
        return;
    }
    Substitution s = {.exprs = x};
    substitution_set(&s, p->c->g.variable, p->group);
    substitution_set(&s, p->c->m.variable, index_min(x, index_add(x, p->first_row, row), p->c->m.extent - 1));
    close_loader(part, emit_operand(part, p, p->c->a, &s, step, expr_bool(x, true)));
}

/* [group, 16 columns, step, half of the step, lane of the warp, the four registers of mma's first operand], or for
 * a thin tile [group, 8 columns, step, lane, registers]. */
static const Node *pack_weights(Graph *g, const Product *p, int64_t steps, int64_t columns) {
    const Contraction *c = p->c;
    const Node *w =
        node_pad(g, c->weights, (int64_t[]){0, 0, 0},
                 (int64_t[]){0, steps * step_depth(c->dtype) - c->k.extent, columns - c->n.extent}, (Scalar){0});
    w = node_reshape(g, w, SHAPE(c->g.extent, steps, 4, 2, 2, pack_lanes(p) / 4, columns / 16, 2, 8));
    return node_permute(g, w,
                        p->tile.is_thin ? (int[]){0, 6, 7, 1, 8, 2, 4, 3, 5} : (int[]){0, 6, 1, 3, 8, 2, 4, 7, 5});
}

static void emit_b_loader(Part *part, const Product *p) {
    Emitter *e = &part->emitter;
    Exprs *x = part->kernel->exprs;
    const Contraction *c = p->c;
    const Expr *step = open_loader(part, p, 'b', "i32 column, i32 half");
    const Expr *column = index_scale_add(x, emit_named_index(e, "column", p->tile.columns), 16,
                                         index_add(x, p->first_column, p->warp_column));
    const Expr *half = emit_named_index(e, "half", p->tile.is_thin ? 1 : 2);
    if (!c->weights) {
        Substitution s = {.exprs = x};
        substitution_set(&s, c->g.variable, p->group);
        const Expr *n = index_add(x, index_scale_add(x, half, 8, column), row_in_warp(part));
        n = c->n.live ? keep_live(part, n, NULL, c->n, NULL) : index_min(x, n, c->n.extent - 1);
        substitution_set(&s, c->n.variable, n);
        const char *decoded = render_decoded_pack(part, c, n, first_of_pack(part, p, step));
        close_loader(part, decoded ? decoded : emit_operand(part, p, c->b, &s, step, expr_bool(x, true)));
        return;
    }
    int64_t depth = part->program->options->shares_weights ? c->k.extent : padded_depth(p); /* the same for any tile */
    int64_t panels = ceil_div(c->n.extent, 16), steps = ceil_div(depth, step_depth(c->dtype));
    Lanes lanes = lanes_create(part, 1, pack_lanes(p));
    int64_t width = p->tile.is_thin ? 8 : 16, strips = 16 * panels / width;
    const Expr *at = index_scale_add(x, p->group, strips, index_min(x, index_div(x, column, width), strips - 1));
    at = index_scale_add(x, index_scale_add(x, at, steps, step), width / 8, half);
    at = index_scale_add(x, index_scale_add(x, at, 32, index_mod(x, part->thread, 32)), lanes.count, lanes.lane);
    Schedule *schedule = part->program->schedule;
    Buffer packed = {schedule_constant(schedule, pack_weights(schedule->graph, p, steps, 16 * panels)), 0};
    close_loader(part, render_pack_load(part, &lanes, expr_load(x, packed, at, index_below(x, step, steps))));
}

void emit_loaders(Part *part, const Product *p, bool staged) {
    emit_a_loader(part, p, staged);
    emit_b_loader(part, p);
}
