#include "target/cpu/tile.h"

enum {
    MOST_ROWS = 12, /* each may need a pointer of its own */
    MOST_VECTORS = 8,
    MOST_TOGETHER = 4,
    LEAST_STREAM_BYTES = 2048
};

/* A core starts two multiplications and two loads in a cycle, and a sum is ready again after four. Panels come from
 * farther away than rows do. */
static double step_cycles(int64_t rows, int64_t vectors) {
    return (double)max64(max64(rows * vectors, rows + vectors), 8) / 2 + (double)rows / 8 + (double)vectors / 5;
}

double tiling_cycles(const Tiling *t) {
    return (double)t->panels * ((double)t->tall * step_cycles(t->rows, t->vectors) +
                                (double)(t->strips - t->tall) * step_cycles(t->rows - 1, t->vectors));
}

static int fitting_tilings(const CpuTarget *target, DType type, bool pairs, int64_t rows, int64_t columns,
                           int64_t most_width, Tiling *found) {
    int64_t blocks = ceil_div(min64(columns, most_width), target->lanes),
            accumulators = target->accumulators / (dtype_size(type) > 4 ? 2 : 1);
    int count = 0;
    for (int vectors = 1; vectors <= min64(min64(blocks, MOST_VECTORS), accumulators); vectors++) {
        Tiling t = {.type = type, .pairs = pairs, .vectors = vectors, .width = (int64_t)vectors * target->lanes};
        t.panels = ceil_div(columns, t.width);
        t.strips = ceil_div(rows, min64(accumulators / vectors, MOST_ROWS));
        t.rows = (int)ceil_div(rows, t.strips);
        t.tall = rows - t.strips * (t.rows - 1);
        if (t.rows * vectors + min64(t.rows, vectors) + 1 + pairs <= target->registers) found[count++] = t;
    }
    return count;
}

Tiling best_tiling(const CpuTarget *target, int64_t rows, int64_t columns, int64_t most_width) {
    Tiling found[MOST_VECTORS] = {0}, *best = found;
    for (int i = 1, count = fitting_tilings(target, DT_F32, false, rows, columns, most_width, found); i < count; i++)
        if (tiling_cycles(&found[i]) < tiling_cycles(best)) best = &found[i];
    return *best;
}

Tiling choose_tiling(const CpuRoutine *r, bool pairs) {
    const Contraction *c = r->kernel->product;
    Tiling found[MOST_VECTORS] = {0};
    double costs[MOST_VECTORS] = {0};
    int count = fitting_tilings(r->target, c->sum->dtype, pairs, c->m.extent, c->n.extent, MOST_WIDTH, found);
    for (int i = 0; i < count; i++) costs[i] = tiling_cycles(&found[i]);
    return found[program_choose(r->program, r->kernel, costs, count)];
}

const Expr *strip_start(Exprs *x, const Tiling *t, const Expr *strip) {
    return index_scale_add(x, strip, t->rows - 1, index_min(x, strip, t->tall));
}

const Node *pack_panels(const CpuRoutine *r, const Node *weights, int64_t width) {
    Graph *g = r->program->schedule->graph;
    const int64_t *dims = weights->shape.dims, lanes = r->target->lanes, columns = dims[2],
                  panels = ceil_div(columns, width);
    if (columns < lanes) {
        weights = node_pad(g, weights, (int64_t[]){0, 0, 0}, (int64_t[]){0, 0, width - columns}, (Scalar){0});
    } else if (columns % width) {
        const Node *parts[MOST_VECTORS + 1] = {node_slice(g, weights, 2, 0, columns / lanes * lanes, 1)};
        int count = 1;
        while (parts[0]->shape.dims[2] + (count - 1) * lanes < panels * width)
            parts[count++] = node_slice(g, weights, 2, columns - lanes, lanes, 1);
        weights = node_concat(g, parts, count, 2);
    }
    return node_permute(g, node_reshape(g, weights, SHAPE(dims[0], dims[1], panels, width)), (int[]){0, 2, 1, 3});
}

void emit_sums(CpuRoutine *r, DType type, int rows, int vectors) {
    emit_line(&r->emitter, "v_%s sums[%d][%d] = {0};", value_type(type), rows, vectors);
}

void emit_multiply_add(CpuRoutine *r, bool pairs, int row, int vector, const char *a, const char *b) {
    if (pairs || r->kernel->product->sum->dtype == DT_F32)
        emit_line(&r->emitter, "multiply_add_%s(sums[%d][%d], %s, %s);", pairs ? "pairs" : "f32", row, vector, a, b);
    else
        emit_line(&r->emitter, "sums[%d][%d] += %s * %s;", row, vector, a, b);
}

/* Tiles that share a panel each fetch a part of the next one, so memory works while they all multiply. */
void emit_ahead(CpuRoutine *r, int64_t panel_bytes, int sharers, const char *turn) {
    if (sharers > 1)
        emit_line(&r->emitter, "const u8 *ahead = (const u8 *)panel_at + %" PRId64 " + (%s) * %" PRId64 ";",
                  panel_bytes, turn, panel_bytes / sharers);
}

/* The longer side is loaded a piece at a time, so that only the shorter needs registers throughout. */
static void emit_step(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    const char *type = value_type(t->type);
    bool by_rows = run.rows >= t->vectors;
    for (int i = 0; i < run.rows * t->vectors; i++) {
        int row = by_rows ? i / t->vectors : i % run.rows, v = by_rows ? i % t->vectors : i / run.rows;
        if (row == 0)
            emit_line(e, "const v_%s b%d = %s;", type, v,
                      render_vector_at(r, run.stored, FORMAT("b + %d", v * r->target->lanes)));
        if (v == 0) emit_line(e, "const v_%s x%d = splat_%s(a%d[k]);", type, row, type, row);
        emit_multiply_add(r, t->pairs, row, v, FORMAT("x%d", row), FORMAT("b%d", v));
    }
}

void emit_run(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    int depth = e->depth, together = run.depth % 4 == 0 ? 4 : run.depth % 3 == 0 ? 3 : run.depth % 2 == 0 ? 2 : 1;
    int64_t step_bytes = t->width * dtype_size(run.stored);

    /* Memory delivers several streams faster than one, so a panel that is read only once is read in parts at once. */
    bool in_parts = run.sharers == 1 && run.depth * step_bytes >= together * LEAST_STREAM_BYTES;
    int64_t apart = in_parts ? run.depth / together : 1, stride = in_parts ? 1 : together;
    emit_line(e, "ROLL");
    emit_open(e, "for (i64 k0 = 0; k0 < %" PRId64 "; k0 += %" PRId64 ", panel_at += %" PRId64 ")",
              run.depth / together * stride, stride, stride * run.b_step);
    if (run.sharers > 1) {
        int64_t share = ceil_div(together * step_bytes, run.sharers);
        for (int64_t at = 0; at < share; at += CACHE_LINE)
            emit_line(e, "__builtin_prefetch(ahead + %" PRId64 ", 0, 2);", at);
        emit_line(e, "ahead += %" PRId64 ";", share);
    }
    emit_open(e, "UNROLL for (i64 i = 0; i < %d; i++)", together);
    emit_line(e, "const i64 k = k0 + i * %" PRId64 ";", apart);
    emit_line(e, "const %s *const b = panel_at + i * %" PRId64 ";", memory_type(run.stored), apart * run.b_step);
    emit_step(r, t, run);
    emit_close_to(e, depth);
    if (in_parts) emit_line(e, "panel_at += %" PRId64 ";", (run.depth - apart) * run.b_step);
}

void emit_fetch(CpuRoutine *r, Buffer buffer, bool written, const Expr *index, int64_t count) {
    int64_t size = dtype_size(buffer.tensor->dtype);
    if (buffer.tensor->count * size <= 2 * CACHE_BUDGET || (index->variables & r->emitter.varying)) return;

    const char *address = emit_address(r, buffer, written, index);
    emit_line(&r->emitter, "if (!%s_is_near) fetch(%s, %" PRId64 ");", emit_buffer(&r->emitter, buffer, written),
              address, count * size);
    r->fetches = true;
}

void emit_result_fetch(CpuRoutine *r, const Expr *row, int rows, const Expr *part, int64_t parts) {
    const Kernel *k = r->kernel;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    const Expr *rest;
    int64_t pitch;
    if (!index_split(x, k->index, c->m.variable, &rest, &pitch) || rest->low || rest->high + 1 != pitch) return;
    int64_t share = ceil_div(rows * pitch, parts);
    emit_fetch(r, k->target, true, index_sum(x, (const Expr *[]){row, part}, (int64_t[]){pitch, share}, 2, 0), share);
}

void emit_result(CpuRoutine *r, const char *sum, const Expr *group, const Expr *row, const Expr *block) {
    const Kernel *k = r->kernel;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    const Expr *column = lanes_of_block(r, block, c->n.extent * (group ? 1 : c->g.extent));
    Substitution s = {.exprs = x};
    substitution_set(&s, c->m.variable, row);
    substitution_set(&s, c->g.variable, group ? group : index_div(x, column, c->n.extent));
    substitution_set(&s, c->n.variable, group ? column : index_mod(x, column, c->n.extent));
    emit_open(&r->emitter, "%s", "");
    bind_vector(r, c->sum, sum);
    emit_vector_store(r, k->target, substitute(&s, k->index), substitute(&s, k->value));
    emit_close(&r->emitter);
}

void emit_tile_results(CpuRoutine *r, Placement at) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = r->kernel->product;
    if (vector_cost(r, r->kernel->value, c->sum->variables) <= MOST_UNROLLED_COST) {
        for (int row = 0; row < at.rows; row++)
            for (int v = 0; v < at.vectors; v++)
                emit_result(r, FORMAT("sums[%d][%d]", row, v), at.group, index_offset(x, at.first_row, row),
                            index_offset(x, at.first_block, v));
        return;
    }
    int depth = e->depth;
    r->interleaves = true;
    Text all = {.job = x->job};
    for (int i = 0; i < at.rows * at.vectors; i++)
        text_printf(&all, "%ssums[%d][%d]", i ? ", " : "", i / at.vectors, i % at.vectors);
    emit_line(e, "const v_%s tile[] = {%s};", value_type(c->sum->dtype), text_string(&all));

    /* A few vectors go through together, since each waits long for its own results. */
    int rows_together = (int)clamp64(MOST_TOGETHER / at.vectors, 1, at.rows),
        strips = (int)ceil_div(at.rows, rows_together);
    rows_together = (int)ceil_div(at.rows, strips);
    const Expr *row = index_scale_add(x, emit_rolled(r, "rows", strips), rows_together, index_const(x, 0));
    row = index_add(x, index_min(x, row, at.rows - rows_together), emit_unrolled(r, "row", rows_together));
    const Expr *v = (at.vectors <= MOST_TOGETHER ? emit_unrolled : emit_rolled)(r, "v", at.vectors);
    emit_result(r, FORMAT("tile[%s]", emit_value(e, index_scale_add(x, row, at.vectors, v))), at.group,
                index_add(x, at.first_row, row), index_add(x, at.first_block, v));
    emit_close_to(e, depth);
}
