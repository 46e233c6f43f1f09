/* Contractions on Intel's matrix registers: those of bytes, and those of floats that may be rounded to bfloat16.
 *
 * The registers load rows that lie evenly apart, so each strip of 32 rows is first gathered, with all its taps and its
 * padding. A tile is that strip by a panel of 32 columns. Its sums go through memory to the epilogue. */
#include "backend/cpu/quantised.h"

enum {
    SIDE = 16, /* rows and columns of a register */
    TILE = 2 * SIDE,
    LEAST_ROWS = 4,
    LEAST_DEPTH_BYTES = 24,
    LEAST_BLOCKS = 20,      /* for each thread to gather its own */
    NEAR_BYTES = 768 << 10, /* of weights or of strips, that stay in the second-level cache */
    MOST_BLOCK_STRIPS = 8
};

typedef struct {
    const Contraction *c;
    ByteOperands bytes; /* with no codes for floats */
    Runs runs;
    int64_t slice, slices, pitch; /* as in embedded/amx.h */
    const Expr *rows;             /* that are live */
    int64_t strips, panels;
    int64_t block_strips; /* that pass under each panel in turn */
} Amx;

static int64_t element_bytes(const Amx *m) { return m->bytes.codes ? 1 : 2; }
static int64_t strip_bytes(const Amx *m) { return TILE * m->pitch; }
static int64_t panel_bytes(const Amx *m) { return TILE * m->slices * m->slice; }
static int64_t column_blocks(const Amx *m) { return ceil_div(m->c->n.extent, SIDE); }

/* [groups, blocks of columns, depth in steps of four bytes, 16], and then the elements of a step. */
static const Node *packed_weights(const CpuRoutine *r, const Amx *m) {
    Graph *g = r->program->schedule->graph;
    const Node *weights = m->bytes.codes ? m->bytes.weights : node_cast(g, m->c->weights, DT_BF16);
    int64_t depth = m->slices * m->slice / element_bytes(m);
    weights = node_pad(g, weights, (int64_t[3]){0}, (int64_t[]){0, depth - m->c->k.extent, 0}, (Scalar){0});
    if (m->bytes.codes) return pack_panels(r, bytes_in_steps(g, weights, 4), SIDE);
    weights = pack_panels(r, weights, SIDE);
    return node_permute(g, node_reshape(g, weights, SHAPE(weights->count / TILE, 2, SIDE)), (int[]){0, 2, 1});
}

static const Expr *row_at(Exprs *x, const Amx *m, const Expr *ordinal) {
    return m->c->rows.count ? live_position(x, m->c->rows, ordinal) : ordinal;
}

/* Opens the loop over the live rows of `strip`, which names each `slot`, and returns the row. */
static const Expr *open_rows(CpuRoutine *r, const Amx *m, int together) {
    Emitter *e = &r->emitter;
    const char *rows = emit_value(e, m->rows);
    emit_line(e, "const i32 slots = %s - strip * %d < %d ? %s - strip * %d : %d;", rows, TILE, TILE, rows, TILE, TILE);
    emit_open(e, "_Pragma(\"GCC unroll %d\") for (i32 slot = 0; slot < slots; slot++)", together);
    emit_line(e, "const i32 ordinal = strip * %d + slot;", TILE);
    return row_at(e->exprs, m, emit_named_index(e, "ordinal", m->c->m.extent));
}

static const Expr *left_at(const Amx *m, Exprs *x, const Expr *group, const Expr *row, const Expr *step) {
    Substitution s = {.exprs = x};
    substitution_set(&s, m->c->g.variable, group);
    substitution_set(&s, m->c->m.variable, row);
    substitution_set(&s, m->c->k.variable, step);
    return substitute(&s, m->bytes.codes ? m->bytes.codes : m->c->a);
}

static void emit_rounded_run(CpuRoutine *r, const Amx *m, const Expr *group, const Expr *row) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int64_t blocks = ceil_div(m->runs.length, SIDE);
    const Expr *block = (blocks <= 4 ? emit_unrolled : emit_rolled)(r, "block", blocks);
    const Expr *step = step_in_run(x, m->c, &m->runs, lanes_of_block(r, block, m->runs.length));
    const char *vector = emit_vector(r, left_at(m, x, group, row, step));
    emit_line(e, "store_u16((u16 *)to + %s, v_f32_to_nearest_bf16(%s), %d);",
              emit_value(e, expr_replace(x, step, r->lane, index_const(x, 0))), vector, r->active);
}

/* Copies the rows of `strip` to `gathered`. Past the depth, zeros keep a float's product from being NaN. */
static void emit_gathering(CpuRoutine *r, const Amx *m, const Expr *group, const char *gathered) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int depth = e->depth;
    int64_t used = m->c->k.extent * element_bytes(m), spare = m->slices * m->slice - used;
    const Expr *row = open_rows(r, m, 1);
    emit_line(e, "u8 *const to = %s + slot * %" PRId64 ";", gathered, m->pitch);
    if (spare && !m->bytes.codes) emit_line(e, "__builtin_memset(to + %" PRId64 ", 0, %" PRId64 ");", used, spare);
    for (int i = 0; i < 2; i++) {
        if (m->runs.tap[i]->op == OP_CONST) continue;
        emit_line(e, m->c->taps[i] <= 3 && m->runs.length <= CACHE_LINE / element_bytes(m) ? "UNROLL" : "ROLL");
        emit_axis_loops(e, &(Axis){m->runs.tap[i], m->c->taps[i]}, 1, i ? "kx" : "ky");
    }
    if (m->bytes.codes) {
        const Expr *step = step_in_run(x, m->c, &m->runs, index_const(x, 0));
        const char *from = emit_run_pointer(r, left_at(m, x, group, row, step));
        emit_line(e, "copy_run(to + %s, %s, %" PRId64 ");", emit_value(e, step), from, m->runs.length);
    } else {
        emit_rounded_run(r, m, group, row);
    }
    emit_close_to(e, depth);
}

static void begin_gathering(CpuRoutine *r, const Amx *m) {
    if (m->bytes.codes && expr_is_guarded(m->bytes.codes)) emit_zero_codes(r, m->bytes, m->runs.length);
}

/* Opens the loop over the strips of the block that begins at `first_strip`. */
static void open_strips(CpuRoutine *r, const Amx *m) {
    Emitter *e = &r->emitter;
    emit_open(e, "ROLL for (i32 turn = 0, strip = first_strip; turn < %" PRId64 " && strip * %d < %s; turn++, strip++)",
              m->block_strips, TILE, emit_value(e, m->rows));
}

static void emit_results(CpuRoutine *r, const Amx *m, const Expr *group, const Expr *panel) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    emit_open(e, "ROLL for (i32 side = 0; side <= wide; side++)");
    const Expr *block = index_scale_add(x, panel, 2, emit_named_index(e, "side", min64(column_blocks(m), 2)));
    const char *sum = FORMAT("sums[side * %d + slot]", TILE);
    if (m->bytes.codes) {
        const Node *totals = pack_panels(r, column_totals(r->program->schedule->graph, m->bytes.weights), SIDE);
        const Expr *first = index_mul(x, index_scale_add(x, group, column_blocks(m), block), index_const(x, SIDE));
        const char *at = emit_address(r, (Buffer){schedule_constant(r->program->schedule, totals)}, false, first);
        emit_line(e, "const v_i32 excess = load_i32(%s) * %s;", at, emit_value(e, m->bytes.zero));
        sum = FORMAT("(%s - excess)", sum);
    }
    bool is_cheap = vector_cost(r, r->kernel->value, m->c->sum->variables) <= MOST_UNROLLED_COST;
    const Expr *row = open_rows(r, m, is_cheap ? 2 : 1);
    emit_result(r, sum, group, row, block);
}

/* One panel over a block of strips, which are at `gathered`. Meanwhile they fetch the next panel, if it is far. */
static void emit_panel(CpuRoutine *r, const Amx *m, const Expr *group, const Expr *panel) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int depth = e->depth;
    bool are_far = m->panels * panel_bytes(m) > NEAR_BYTES || m->strips == m->block_strips;
    int64_t fetches = are_far ? ceil_div(TILE * m->slice / CACHE_LINE, m->block_strips) : 0;
    const char *kind = !m->bytes.codes                  ? "OF_BF16"
                       : m->bytes.codes->dtype == DT_I8 ? "OF_SIGNED_CODES"
                                                        : "OF_UNSIGNED_CODES";
    const char *weights =
        emit_buffer(e, (Buffer){schedule_constant(r->program->schedule, packed_weights(r, m))}, false);
    const Expr *block = index_scale_add(x, group, column_blocks(m), index_mul(x, panel, index_const(x, 2)));
    emit_line(e, "const u8 *const weights = (const u8 *)%s + %s * %" PRId64 "LL;", weights, emit_value(e, block),
              panel_bytes(m) / 2);
    emit_line(e, "const bool wide = %s;", emit_value(e, index_below(x, panel, column_blocks(m) / 2)));
    emit_line(e, "const MatrixWork work = {%s, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "};", kind, m->slice,
              m->slices, m->pitch, fetches);
    open_strips(r, m);
    emit_line(e,
              "multiply_in_matrices(work, strip * %d + %d < %s, wide, gathered + turn * %" PRId64
              "LL, weights, weights + %" PRId64 " + turn * %" PRId64 ", (u8 *)sums);",
              TILE, SIDE, emit_value(e, m->rows), strip_bytes(m), panel_bytes(m), fetches * m->slices * CACHE_LINE);
    emit_results(r, m, group, panel);
    emit_close_to(e, depth);
}

static int64_t tile_cost(const CpuRoutine *r, const Amx *m) {
    return 2 * TILE * (3 * m->slices + 2 + vector_cost(r, r->kernel->value, m->c->sum->variables));
}

/* An item is a block of strips, which the thread gathers for itself. */
static void emit_by_blocks(CpuRoutine *r, const Amx *m) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int64_t block_rows = m->block_strips * TILE;
    const Expr *blocks = index_ceil_div(x, m->rows, block_rows);
    begin_gathering(r, m);
    emit_workspace(r, "u8", 1, "gathered", m->block_strips * strip_bytes(m));
    const Expr *item = open_live_items(r, index_mul(x, blocks, index_const(x, m->c->g.extent)),
                                       m->block_strips * m->panels * tile_cost(r, m));
    const Expr *group = index_below_extent(x, index_div_by(x, item, blocks), m->c->g.extent);
    const Expr *first = index_mul(x, item, index_const(x, block_rows));
    if (m->c->g.extent == 1)
        r->sweep = (Sweep){m->c->m,
                           m->c->width,
                           {item, r->items},
                           first,
                           index_min(x, index_offset(x, first, block_rows), m->c->m.extent)};
    emit_line(e, "const i32 first_strip = %s * %" PRId64 ";", emit_value(e, index_mod_by(x, item, blocks)),
              m->block_strips);
    open_strips(r, m);
    emit_gathering(r, m, group, FORMAT("gathered + turn * %" PRId64, strip_bytes(m)));
    emit_close(e);
    emit_panel(r, m, group, emit_rolled(r, "panel", m->panels));
}

/* With few strips, threads share the panels out, so a launch before theirs gathers every strip. */
static void emit_by_panels(CpuRoutine *r, const Amx *m) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Expr *zero = index_const(x, 0);
    Buffer all = {schedule_scratch(r->program->schedule, DT_U8, m->strips * strip_bytes(m))};
    CpuRoutine *first = r->preparation = routine_begin(r->program, r->kernel);
    first->summary = FORMAT("strips for %s", kernel_summary(r->kernel));
    begin_gathering(first, m);
    open_live_items(first, index_ceil_div(x, m->rows, TILE), 4 * strip_bytes(m) / CACHE_LINE * element_bytes(m));
    emit_line(&first->emitter, "const i32 strip = item;");
    emit_gathering(first, m, zero,
                   FORMAT("%s + strip * %" PRId64, emit_buffer(&first->emitter, all, true), strip_bytes(m)));

    const Expr *blocks = index_ceil_div(x, m->rows, m->block_strips * TILE);
    const Expr *item =
        open_live_items(r, index_mul(x, blocks, index_const(x, m->panels)), m->block_strips * tile_cost(r, m));
    emit_line(e, "const i32 first_strip = item / %" PRId64 " * %" PRId64 ";", m->panels, m->block_strips);
    emit_line(e, "const u8 *const gathered = %s + first_strip * %" PRId64 ";", emit_buffer(e, all, false),
              strip_bytes(m));
    emit_panel(r, m, zero, index_mod(x, item, m->panels));
}

/* Plans that share their weights must all choose alike. */
static bool suits(const Program *p, const Amx *m) {
    const Contraction *c = m->c;
    if (!c->weights || c->k.live || c->k.extent * element_bytes(m) < LEAST_DEPTH_BYTES) return false;
    if (m->bytes.codes) return !m->runs.is_scattered && (c->m.extent >= LEAST_ROWS || p->options->shares_weights);
    return c->sum->dtype == DT_F32 &&
           (c->dtype == DT_BF16 || (p->options->bf16 && !are_whole_numbers(p->schedule->graph, c->weights)));
}

CpuRoutine *cpu_amx(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    if (!(cpu_of(p)->target->extensions & X86_AMX)) return NULL;
    Amx m = {c, byte_operands(k), .strips = ceil_div(c->m.extent, TILE), .panels = ceil_div(c->n.extent, TILE)};
    m.runs = runs_of(x, c, m.bytes.codes ? m.bytes.codes : c->a);
    if (!suits(p, &m) || !use_extension(p, X86_AMX)) return NULL;
    m.rows = c->rows.count ? live_points(x, c->rows) : index_const(x, c->m.extent);
    m.slices = ceil_div(c->k.extent * element_bytes(&m), CACHE_LINE);
    m.slice = round_up(ceil_div(c->k.extent * element_bytes(&m), m.slices), 4);
    m.pitch = (m.slices | 1) * CACHE_LINE; /* an odd number of lines spreads over the cache */

    bool weights_stay = m.panels * panel_bytes(&m) <= NEAR_BYTES;
    int64_t most = clamp64(NEAR_BYTES / strip_bytes(&m), 2, MOST_BLOCK_STRIPS);
    int64_t shared = ceil_div(m.strips, ceil_div(m.strips, most));
    int64_t least_strips = ceil_div(kernel_varies(k) ? m.rows->low : c->m.extent, TILE);
    bool is_alone = c->g.extent > 1 || m.panels <= 2 || m.strips * strip_bytes(&m) > 32 * NEAR_BYTES ||
                    least_strips >= LEAST_BLOCKS * (weights_stay ? 1 : shared);
    m.block_strips = is_alone && weights_stay ? 1 : shared;

    CpuRoutine *r = routine_begin(p, k);
    emit_workspace(r, FORMAT("v_%s", value_type(c->sum->dtype)), CACHE_LINE, "sums", 2 * TILE);
    emit_line(&r->emitter, "take_matrices(%" PRId64 ");", m.slice);
    (is_alone ? emit_by_blocks : emit_by_panels)(r, &m);
    emit_close_to(&r->emitter, 1);
    emit_line(&r->emitter, "release_matrices();");
    return r;
}
