/* Matrix products with packed weights, around embedded/packed.h. One launch prepares the live rows, and in the next
 * each item multiplies a block of them by a panel. The epilogue then reads the sums from the workspace. */
#include "backend/cpu/tile.h"

#include "kernel/packed.h"
#include <string.h>

extern const char embedded_cpu_packed[];

enum { VECTORS = 2, ROUNDED_HEADER_BYTES = 12, MOST_BLOCK_ROWS = 96 };

typedef struct {
    const Contraction *c;
    const PackedWeights *w;
    bool rounds;
    int64_t height, stretches, row_bytes;
    const Expr *rows; /* that are live */
    Buffer prepared;
    int number; /* ends the names of the functions for this kind of packing */
} Product;

PackedLayout cpu_packed_layout(const CpuTarget *target) {
    return (PackedLayout){.lanes = VECTORS * target->lanes, .run = 1, .fields = 4};
}

static const char *stored_as(const Node *values) {
    static const char *const names[DT_COUNT] = {
        [DT_U8] = "AS_U8", [DT_F16] = "AS_F16", [DT_BF16] = "AS_BF16", [DT_F32] = "AS_F32"};
    return values ? names[values->dtype] : "NO_VALUES";
}

/* A model's products are of few kinds, so they share their inner loops, which are slow to compile. */
static int declare_functions(Program *program, const Product *p) {
    Job *job = program->job;
    Cpu *cpu = cpu_of(program);
    const PackedWeights *w = p->w;
    const char *packing =
        job_format(job, "(Packing){%d, %d, %d, %s, %s, %s, %d, %d, %d}", w->parts.bits, (int)w->stretch,
                   w->blocks > 1 ? (int)w->parts.block : 1 << 30, stored_as(w->scales), stored_as(w->zeros),
                   render_constant(job, DT_F32, (Scalar){.f = w->zero}), p->rounds, (int)p->height,
                   p->rounds && use_extension(program, ARM_DOTPROD));
    int number = 0;
    while (number < cpu->packings.count && strcmp(cpu->packings.items[number], packing) != 0) number++;
    if (number < cpu->packings.count) return number;
    PUSH(job, cpu->packings, packing);
    program->prelude =
        job_format(job,
                   "%s\n%s\nBODY void prepare%d(const f32 *row, i32 stretches, i32 number, u8 *prepared) {\n"
                   "    prepare_row(%s, row, stretches, number, prepared);\n}\n"
                   "BODY void multiply%d(Panel p, const u8 *prepared, i32 first, i32 rows, v_f32 *results) {\n"
                   "    multiply_packed(%s, p, prepared, first, rows, results);\n}\n",
                   program->prelude, number ? "" : embedded_cpu_packed, number, packing, number, packing);
    return number;
}

static const Expr *row_numbered(Exprs *x, const Product *p, const Expr *ordinal) {
    return p->c->rows.count ? live_position(x, p->c->rows, ordinal) : ordinal;
}

static CpuRoutine *preparing_routine(Program *program, const Kernel *k, const Product *p) {
    CpuRoutine *r = routine_begin(program, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    const int64_t depth = p->c->k.extent, padded = p->stretches * p->w->stretch;
    r->summary = FORMAT("rows for %s", kernel_summary(k));
    emit_workspace(r, "f32", 4, "row", padded);
    if (padded > depth) emit_line(e, "for (i32 k = %" PRId64 "; k < %" PRId64 "; k++) row[k] = 0;", depth, padded);
    const Expr *ordinal = open_live_items(r, p->rows, padded);
    Substitution s = {.exprs = x};
    substitution_set(&s, p->c->m.variable, row_numbered(x, p, ordinal));
    emit_value(e, row_numbered(x, p, ordinal));
    const Expr *step = lanes_of_block(r, emit_rolled(r, "block", ceil_div(depth, r->target->lanes)), depth);
    substitution_set(&s, p->c->k.variable, step);
    const char *vector = emit_vector(r, substitute(&s, p->c->a));
    emit_line(e, "store_f32(row + %s, %s, %d);", emit_value(e, expr_replace(x, step, r->lane, index_const(x, 0))),
              vector, r->active);
    emit_close(e);
    emit_line(e, "prepare%d(row, %" PRId64 ", %s, %s);", p->number, p->stretches, emit_value(e, ordinal),
              emit_buffer(e, p->prepared, true));
    return r;
}

static const char *emit_panel_start(CpuRoutine *r, const PackedWeights *w, const Node *part, const Expr *panel) {
    if (!part) return "0";
    Exprs *x = r->kernel->exprs;
    Buffer buffer = {schedule_constant(r->program->schedule, part)};
    return emit_address(r, buffer, false, index_scale_add(x, panel, part->count / w->panels, index_const(x, 0)));
}

/* Finishes `columns` of each row, from `first_column` on. */
static void emit_results(CpuRoutine *r, const Product *p, const Expr *first_row, const Expr *rows,
                         const Expr *first_column, int64_t columns) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int depth = e->depth;
    const Expr *ordinal = emit_live_loop(r, "row", rows);
    const Expr *row = row_numbered(x, p, index_below_extent(x, index_add(x, first_row, ordinal), p->c->m.extent));
    const char *place = emit_value(e, ordinal);
    emit_value(e, row);
    for (int64_t done = 0; done < columns; done += r->target->lanes) {
        r->active = (int)min64(columns - done, r->target->lanes);
        Substitution s = {.exprs = x};
        substitution_set(&s, p->c->m.variable, row);
        substitution_set(&s, p->c->n.variable, index_add(x, index_offset(x, first_column, done), r->lane));
        emit_open(e, "%s", "");
        bind_vector(r, p->c->sum, FORMAT("sums[%s * %d + %d]", place, VECTORS, (int)done / r->target->lanes));
        emit_store_at(r, &s);
        emit_close(e);
    }
    emit_close_to(e, depth);
}

static void emit_items(CpuRoutine *r, const Product *p) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const PackedWeights *w = p->w;
    const int64_t width = w->layout.lanes, whole_panels = p->c->n.extent / width;
    int64_t block_rows =
        min64(clamp64(CACHE_BUDGET / p->row_bytes, MOST_BLOCK_ROWS / 4, MOST_BLOCK_ROWS), p->c->m.extent);
    block_rows = round_up(block_rows, p->height);
    emit_workspace(r, "v_f32", 4LL * r->target->lanes, "sums", block_rows * VECTORS);
    const char *live_rows = emit_value(e, p->rows);

    /* Even one row is worth sharing out, since its weights come from memory. */
    int64_t cost = w->depth * VECTORS * (2 + min64(max64(p->rows->low, 1), block_rows) / (p->rounds ? 4 : 1));
    const Expr *items = index_scale_add(x, index_ceil_div(x, p->rows, block_rows), w->panels, index_const(x, 0));
    const Expr *item = open_live_items(r, items, cost), *panel = index_mod(x, item, w->panels);
    const Expr *first_row = index_scale_add(x, index_div(x, item, w->panels), block_rows, index_const(x, 0));
    const char *first = emit_value(e, first_row);
    emit_line(e, "const i32 rows = %s - %s < %d ? %s - %s : %d;", live_rows, first, (int)block_rows, live_rows, first,
              (int)block_rows);
    const Expr *rows =
        p->c->m.extent == 1 && p->rows->op == OP_CONST ? p->rows : emit_named_index(e, "rows", block_rows + 1);
    const char *starts[] = {emit_panel_start(r, w, w->words, panel), emit_panel_start(r, w, w->scales, panel),
                            emit_panel_start(r, w, w->zeros, panel)};
    emit_line(e, "const Panel weights = {(const void *)(%s), (const void *)(%s), (const void *)(%s), %" PRId64 "};",
              starts[0], starts[1], starts[2], p->stretches);
    emit_line(e, "multiply%d(weights, %s, %s, rows, sums);", p->number, emit_buffer(e, p->prepared, false), first);

    emit_line(e, "const i32 panel = %s;", emit_value(e, panel));
    if (whole_panels) {
        emit_open(e, "if (panel < %" PRId64 ")", whole_panels);
        const Expr *column = index_scale_add(x, emit_named_index(e, "panel", whole_panels), width, index_const(x, 0));
        emit_results(r, p, first_row, rows, column, width);
        emit_close(e);
    }
    if (whole_panels == w->panels) return;
    emit_open(e, "if (panel == %" PRId64 ")", whole_panels);
    emit_results(r, p, first_row, rows, index_const(x, whole_panels * width), p->c->n.extent % width);
}

CpuRoutine *cpu_packed(Program *program, const Kernel *k) {
    const Contraction *c = k->product;
    if (!c->packed || !c->packed->stretch || c->k.live) return NULL;
    CpuRoutine *r = routine_begin(program, k);
    const CpuTarget *target = r->target;
    Product p = {c, c->packed, .stretches = c->packed->depth / c->packed->stretch};
    p.rounds = p.w->parts.allows_rounding && (target->has_avx2 || strcmp(target->machine, "x86_64") != 0);

    /* Bytes need a whole sum and a float one for each result. */
    p.height = min64(target->registers > 16 ? (p.rounds ? 6 : 12) : p.rounds || !target->has_avx2 ? 4 : 6, c->m.extent);
    p.row_bytes = p.stretches * (p.rounds ? ROUNDED_HEADER_BYTES + p.w->stretch : 4 * p.w->stretch);
    p.rows = c->rows.count ? live_points(k->exprs, c->rows) : index_const(k->exprs, c->m.extent);
    p.prepared.tensor = schedule_scratch(program->schedule, DT_U8, round_up(c->m.extent, p.height) * p.row_bytes);
    p.number = declare_functions(program, &p);
    r->preparation = preparing_routine(program, k, &p);
    emit_items(r, &p);
    return r;
}
