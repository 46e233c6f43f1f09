/* Matrix products whose left operand comes from a ReLU, and so is about half zeros. Each strip of rows lists the steps
 * of the depth at which any of its rows is not zero, and its tiles take only those. The sums have the same bits as
 * dense ones.
 *
 * The lower a strip, the more it skips, but the more weights it loads for each product. Only the first-level cache
 * delivers so many, so the depth is cut into slabs that fit there, and a block of strips passes over each in turn. */
#include "backend/cpu/tile.h"

#include <math.h>

enum {
    TESTED = 8,         /* steps that embedded/steps.h looks at together */
    DEEPEST_SLAB = 248, /* a step's number, and their count, are bytes */
    SLAB_BYTES = 24 << 10,
    LEAST_DEPTH = 64,
    LEAST_ROWS = 8,
    MOST_STRIP_ROWS = 6,
    FEW_PANELS = 6,
    WANTED_ITEMS = 16,
    LEAST_PART_ROWS = 12
};

/* An item is a part of a block under one panel. There are several parts only for the sake of many threads: a thread
 * that gets neighbouring parts does them as one. The last block moves back to overlap the one before, and so does a
 * block's last strip. */
typedef struct {
    CpuRoutine *r;
    const Contraction *c;
    Tiling tiling; /* of one block */
    int64_t blocks, block_rows, parts;
    int64_t slabs, slab_depth;
    double cycles; /* for each step of the depth */
    Buffer packed;
    bool widens; /* each slab of halves, in the workspace */
    const Expr *block, *panel;
} Sparse;

static bool is_rectified(const Cpu *cpu, const Expr *value) {
    while (value->op == OP_MIN || value->op == OP_CAST) value = value->sources[0];
    if (value->op == OP_LOAD) return table_get(&cpu->rectified, &value->buffer.tensor->id, sizeof(int));
    return value->op == OP_MAX && expr_is_int(value->sources[1], 0);
}

void note_zeros(Program *p, const Kernel *k) {
    Cpu *cpu = cpu_of(p);
    if (k->value && is_rectified(cpu, k->value))
        *table_slot(p->job, &cpu->rectified, &k->target.tensor->id, sizeof(int)) = k;
}

static bool suits(const Cpu *cpu, const Kernel *k) {
    const Contraction *c = k->product;
    if (!c->weights || c->sum->dtype != DT_F32 || c->g.extent > 1) return false;
    if (c->k.extent < LEAST_DEPTH || c->k.extent % TESTED || c->m.extent < LEAST_ROWS) return false;
    return stride_along(k->exprs, c->a, c->k.variable) == 1 && !expr_is_guarded(c->a) && is_rectified(cpu, c->a);
}

/* The share of the steps that a strip takes. One row of a trained network has zeros at half of them, and neighbouring
 * pixels mostly at the same ones. */
static double share_taken(int rows) { return 1 - 0.5 / sqrt(rows); }

static double estimate(const Sparse *s) {
    const Tiling *t = &s->tiling;
    double waiting = t->rows * t->vectors < LEAST_BUSY_SUMS ? 1.2 : 1;
    double listing = (double)(t->strips * (t->rows + 3)) / TESTED, fetching = (double)(t->panels * t->vectors) / 2;
    return (share_taken(t->rows) * tiling_cycles(t) * waiting + listing + fetching) * (double)s->blocks;
}

/* Each block fetches all the weights again, so the farther away they are, the higher it may be. */
static int64_t most_block_rows(const Contraction *c) {
    int64_t weight_bytes = c->k.extent * c->n.extent * 4;
    return min64(weight_bytes <= SLAB_BYTES ? 8 : weight_bytes <= CACHE_BUDGET ? 50 : 100, c->m.extent);
}

static Sparse choose_shapes(const CpuTarget *target, const Contraction *c) {
    Sparse best = {.cycles = INFINITY};
    for (int rows = 2; rows <= MOST_STRIP_ROWS; rows++)
        for (int vectors = 1; vectors <= MOST_VECTORS && rows * vectors <= target->accumulators; vectors++)
            for (int64_t block_rows = rows; block_rows <= most_block_rows(c); block_rows++) {
                int64_t strips = ceil_div(block_rows, rows), width = (int64_t)vectors * target->lanes;
                Sparse s = {
                    .c = c,
                    .tiling = {DT_F32, false, rows, vectors, strips, strips, ceil_div(c->n.extent, width), width},
                    .blocks = ceil_div(c->m.extent, block_rows),
                    .block_rows = block_rows};
                s.cycles = estimate(&s);
                if (s.cycles < best.cycles) best = s;
            }
    return best;
}

static void choose_slabs(Sparse *s) {
    int64_t depth = s->c->k.extent, step_bytes = s->tiling.width * 4;
    s->slabs = ceil_div(depth, min64(SLAB_BYTES / step_bytes, DEEPEST_SLAB) / TESTED * TESTED);
    s->slab_depth = round_up(ceil_div(depth, s->slabs), TESTED);
}

/* The first row of part number `part`, of `height` rows each, out of `rows`. */
static const Expr *start_of(Exprs *x, const Expr *part, int64_t height, int64_t rows) {
    return index_min(x, index_scale_add(x, part, height, index_const(x, 0)), rows - height);
}

/* Opens the loops over the slabs and the block's strips. Names `depth`, `list`, `first_row` and the rows. */
static const Expr *open_lists(const Sparse *s, bool slabs_outermost) {
    CpuRoutine *r = s->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &s->tiling;
    const char *loops[] = {"turn = first_turn; turn < end_turn; turn++",
                           FORMAT("slab = 0; slab < %" PRId64 "; slab++", s->slabs)};
    for (int i = 0; i < 2; i++) emit_open(e, "ROLL for (i32 %s)", loops[i ^ slabs_outermost]);
    const Expr *slab = emit_named_index(e, "slab", s->slabs), *turn = emit_named_index(e, "turn", t->strips);
    emit_line(e, "const i64 depth = slab < %" PRId64 " ? %" PRId64 " : %" PRId64 ";", s->slabs - 1, s->slab_depth,
              s->c->k.extent - (s->slabs - 1) * s->slab_depth);
    emit_line(e, "u8 *const list = lists + (slab * %" PRId64 " + turn) * %" PRId64 ";", t->strips,
              s->slab_depth + TESTED);
    emit_line(e, "const i32 first_row = %s;",
              emit_value(e, index_add(x, start_of(x, s->block, s->block_rows, s->c->m.extent),
                                      start_of(x, turn, t->rows, s->block_rows))));
    const Expr *first_row = emit_named_index(e, "first_row", s->c->m.extent - t->rows + 1);
    for (int row = 0; row < t->rows; row++) {
        Substitution at = {.exprs = x};
        substitution_set(&at, s->c->m.variable, index_offset(x, first_row, row));
        substitution_set(&at, s->c->k.variable, index_scale_add(x, slab, s->slab_depth, index_const(x, 0)));
        emit_line(e, "const f32 *const a%d = %s;", row,
                  emit_address(r, s->c->a->buffer, false, substitute(&at, s->c->a->sources[0])));
    }
    return first_row;
}

/* A list is its length, and then its steps. */
static void emit_listing(const Sparse *s) {
    CpuRoutine *r = s->r;
    Emitter *e = &r->emitter;
    int depth = e->depth;
    const char *block = emit_value(e, s->block);
    emit_open(e, "if (listed != %s)", block);
    emit_line(e, "listed = end_turn - first_turn == %" PRId64 " ? %s : -1;", s->tiling.strips, block);
    open_lists(s, false);
    Text rows = {.job = r->program->job};
    for (int row = 0; row < s->tiling.rows; row++)
        text_printf(&rows, "%sbits_of_eight(a%d + k)", row ? " | " : "", row);
    emit_line(e, "u8 *step = list + 1;");
    emit_line(e, "for (i64 k = 0; k < depth; k += %d) step = list_steps(step, k, %s);", TESTED, text_string(&rows));
    emit_line(e, "*list = step - list - 1;");
    emit_close_to(e, depth);
}

/* Sums wait in the workspace from one slab to the next. */
static void emit_handover(const Sparse *s, const char *condition, bool saves) {
    const Tiling *t = &s->tiling;
    CpuRoutine *r = s->r;
    emit_open(&r->emitter, "if (%s)", condition);
    for (int i = 0; i < t->rows * t->vectors; i++) {
        const char *sum = FORMAT("sums[%d][%d]", i / t->vectors, i % t->vectors);
        const char *kept = FORMAT("waiting[turn * %d + %d]", t->rows * t->vectors, i);
        emit_line(&r->emitter, "%s = %s;", saves ? kept : sum, saves ? sum : kept);
    }
    if (saves) emit_line(&r->emitter, "continue;");
    emit_close(&r->emitter);
}

/* Names the slab's weights `slab_at`. Its tiles each fetch a share of the next slab, if that is far away. */
static void emit_slab(const Sparse *s) {
    CpuRoutine *r = s->r;
    Emitter *e = &r->emitter;
    const Tiling *t = &s->tiling;
    DType stored = s->packed.tensor->dtype;
    const Expr *panel_start = index_scale_add(e->exprs, s->panel, s->c->k.extent * t->width, index_const(e->exprs, 0));
    emit_line(e, "const %s *const stored = %s + slab * %" PRId64 ";", memory_type(stored),
              emit_address(r, s->packed, false, panel_start), s->slab_depth * t->width);
    int64_t bytes = s->slab_depth * t->width * dtype_size(stored), share = ceil_div(bytes, t->strips);
    if (s->packed.tensor->count * 4 > CACHE_BUDGET)
        emit_line(e, "fetch((const u8 *)stored + %" PRId64 " + turn * %" PRId64 ", %" PRId64 ");", bytes, share, share);
    if (s->widens) emit_widening(r, "turn == first_turn", stored, "stored", FORMAT("depth * %" PRId64, t->width));
    emit_line(e, "const f32 *const slab_at = %s;", s->widens ? "widened" : "stored");
}

static void emit_tiles(const Sparse *s) {
    CpuRoutine *r = s->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &s->tiling;
    const Expr *first_row = open_lists(s, true), *zero = index_const(x, 0);
    emit_slab(s);
    emit_result_fetch(r, index_offset(x, first_row, 2 * t->rows), t->rows, s->panel, t->panels);
    emit_sums(r, DT_F32, t->rows, t->vectors);
    if (s->slabs > 1) emit_handover(s, "slab > 0", false);
    emit_open(e, "ROLL for (const u8 *step = list + 1, *const stop = step + *list; step < stop; step++)");
    emit_line(e, "const i64 k = *step;");
    emit_line(e, "const f32 *const b = slab_at + k * %" PRId64 ";", t->width);
    emit_step(r, t, t->rows, DT_F32);
    emit_close(e);
    if (s->slabs > 1) emit_handover(s, FORMAT("slab < %" PRId64, s->slabs - 1), true);
    emit_tile_results(
        r, (Placement){t->rows, t->vectors, first_row, index_scale_add(x, s->panel, t->vectors, zero), zero});
}

/* Names the range of the block's strips that this call does under one panel, and sets `block` and `panel`. */
static void open_parts(Sparse *s) {
    CpuRoutine *r = s->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &s->tiling;
    s->parts = clamp64(ceil_div(WANTED_ITEMS, s->blocks * t->panels), 1, max64(s->block_rows / LEAST_PART_ROWS, 1));
    emit_line(e, "i32 listed = -1;");
    int64_t cost = t->strips * s->c->k.extent * t->rows * t->vectors / s->parts;
    const Expr *item = open_items(r, s->blocks * t->panels * s->parts, cost);
    emit_line(e, "const i32 parts = %" PRId64 ", part = item %% parts;", s->parts);
    emit_line(e, "if (part && item != first) continue;");
    emit_line(e, "const i32 end_part = parts == 1 || end - item >= parts - part ? parts : part + end - item;");
    emit_line(e, "const i32 first_turn = part * %" PRId64 " / parts, end_turn = end_part * %" PRId64 " / parts;",
              t->strips, t->strips);
    s->block = index_div(x, item, t->panels * s->parts);
    s->panel = index_mod(x, index_div(x, item, s->parts), t->panels);
    const Expr *stride = index_variable(x, s->blocks), *start = start_of(x, stride, s->block_rows, s->c->m.extent);
    r->sweep = (Sweep){s->c->m, s->c->width, {stride, s->blocks}, start, index_offset(x, start, s->block_rows)};
}

CpuRoutine *cpu_sparse(Program *p, Kernel *k) {
    const CpuTarget *target = cpu_of(p)->target;
    const Contraction *c = k->product;
    Graph *g = p->schedule->graph;
    if (!target->has_avx2 || kernel_varies(k) || p->options->shares_weights || !suits(cpu_of(p), k)) return NULL;
    Sparse s = choose_shapes(target, c);
    const Tiling *t = &s.tiling, dense = best_tiling(target, c->m.extent, c->n.extent, MOST_WIDTH);
    if (s.cycles > tiling_cycles(&dense)) return NULL;
    if (target->lanes == MOST_LANES && s.blocks * t->panels < FEW_PANELS)
        return NULL; /* a server's threads would wait */

    CpuRoutine *r = s.r = routine_begin(p, k);
    const Node *packed = pack_panels(r, c->weights, t->width);
    if (packed->count * 4 <= CACHE_BUDGET) packed = node_cast(g, packed, DT_F32);
    s.widens = dtype_is_half(packed->dtype);
    if (s.widens && s.block_rows < LEAST_WIDENING_ROWS / 2) return NULL;
    if (!are_finite(g, packed)) return NULL; /* zero times infinity is NaN */
    s.packed.tensor = schedule_constant(p->schedule, packed);
    k->manner = "sparse";
    choose_slabs(&s);
    emit_workspace(r, "u8", 1, "lists", s.slabs * t->strips * (s.slab_depth + TESTED));
    if (s.slabs > 1) emit_workspace(r, "v_f32", 4 * target->lanes, "waiting", t->strips * t->rows * t->vectors);
    if (s.widens) emit_workspace(r, "f32", 4, "widened", s.slab_depth * t->width);
    open_parts(&s);
    emit_listing(&s);
    emit_tiles(&s);
    return r;
}
