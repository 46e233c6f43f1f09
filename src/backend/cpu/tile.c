#include "backend/cpu/tile.h"

#include "backend/candidates.h"

enum {
    LEAST_STREAM_BYTES = 2048,
    MOST_HALF_STEPS = 48 /* after which sums of halves move to float32, before their rounding adds up */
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

static int fitting_tilings(const CpuTarget *target, DType type, int bytes, int64_t rows, int64_t columns,
                           int64_t most_width, Tiling *found) {
    int64_t blocks = ceil_div(min64(columns, most_width), target->lanes),
            accumulators = (bytes == 8 ? 24 : target->accumulators) / (dtype_size(type) > 4 ? 2 : 1);
    int count = 0;
    for (int vectors = 1; vectors <= min64(min64(blocks, MOST_VECTORS), accumulators); vectors++) {
        Tiling t = {.type = type, .bytes = bytes, .vectors = vectors, .width = (int64_t)vectors * target->lanes};
        t.panels = ceil_div(columns, t.width);
        t.strips = ceil_div(rows, min64(accumulators / vectors, MOST_ROWS));
        t.rows = (int)ceil_div(rows, t.strips);
        t.tall = rows - t.strips * (t.rows - 1);
        int64_t operands = is_arm(target) && bytes < 8 ? t.rows : min64(t.rows, vectors);
        if (t.rows * vectors + operands + (bytes ? 2 : 1) <= target->registers) found[count++] = t;
    }
    return count;
}

Tiling best_tiling(const CpuTarget *target, int64_t rows, int64_t columns, int64_t most_width) {
    Tiling found[MOST_VECTORS] = {0}, *best = found;
    for (int i = 1, count = fitting_tilings(target, DT_F32, 0, rows, columns, most_width, found); i < count; i++)
        if (tiling_cycles(&found[i]) < tiling_cycles(best)) best = &found[i];
    return *best;
}

Tiling tiling_for_any_rows(Tiling t, int64_t rows, bool vary) {
    t.strips = ceil_div(rows, t.rows);
    t.rows = (int)(vary ? min64(t.rows, rows) : ceil_div(rows, t.strips));
    t.tall = vary ? t.strips : rows - t.strips * (t.rows - 1);
    return t;
}

Tiling choose_tiling(const CpuRoutine *r, int64_t rows, int bytes) {
    const Contraction *c = r->kernel->product;
    Tiling found[MOST_VECTORS] = {0};
    CpuTarget target = *r->target;
    if (r->in_halves) target.lanes *= 2;
    int count = fitting_tilings(&target, c->sum->dtype, bytes, rows, c->n.extent,
                                min64(MOST_WIDTH, MOST_VECTORS * r->target->lanes), found);
    /* A whole line of the cache for each load is dear if it comes from the second level, or has to be widened. It is
     * dearer still if that level cannot hold a panel beside the next. */
    bool has_dear_panels = r->target->lanes * 4 == CACHE_LINE && c->weights &&
                           (dtype_is_half(c->dtype) || c->k.extent * c->n.extent * 4 > CACHE_BUDGET) && !bytes;
    Candidates candidates = {0};
    for (const Tiling *t = found; t < found + count; t++) {
        bool overflows = t->strips > 1 && c->k.extent * t->width * dtype_size(c->dtype) > SERVER_BUDGET * 3 / 4;
        double loading = has_dear_panels ? (overflows ? 4 : 0.8) * (double)(t->panels * t->strips * t->vectors) : 0;
        candidates_add(r->program, &candidates, t, sizeof *t, tiling_cycles(t) + loading, "vectors %d", t->vectors);
    }
    Tiling chosen = *(const Tiling *)candidates_choose(r->program, r->kernel, &candidates);
    if (r->in_halves) chosen.vectors *= 2;
    return chosen;
}

int64_t stride_along(Exprs *x, const Expr *load, const Expr *variable) {
    const Expr *base;
    int64_t stride = 1;
    if (load->op != OP_LOAD || load->buffer.tensor->dtype != load->dtype || expr_depends(load->sources[1], variable))
        return -1;
    return variable->op == OP_CONST || index_split(x, load->sources[0], variable, &base, &stride) ? stride : -1;
}

const Expr *step_in_run(Exprs *x, const Contraction *c, const Runs *runs, const Expr *element) {
    const Expr *rest = index_scale_add(x, runs->tap[1], c->channels, element);
    return index_scale_add(x, runs->tap[0], c->taps[1] * c->channels, rest);
}

/* A row of the window is one run where nothing lies between its pixels. */
Runs runs_of(Exprs *x, const Contraction *c, const Expr *operand) {
    Runs runs = {.tap = {index_variable(x, c->taps[0])}};
    for (int joined = 1; joined >= 0; joined--) {
        runs.length = c->channels * (joined ? c->taps[1] : 1);
        runs.tap[1] = index_variable(x, joined ? 1 : c->taps[1]);
        const Expr *element = index_variable(x, runs.length);
        if (stride_along(x, expr_replace(x, operand, c->k.variable, step_in_run(x, c, &runs, element)), element) == 1)
            return runs;
    }
    return (Runs){c->k.extent, {index_const(x, 0), index_const(x, 0)}, true};
}

const char *emit_run_pointer(CpuRoutine *r, const Expr *load) {
    if (load->op != OP_LOAD) return "zeros";
    const char *pointer = emit_address(r, load->buffer, false, load->sources[0]);
    return expr_is_guarded(load) ? FORMAT("%s ? %s : zeros", emit_value(&r->emitter, load->sources[1]), pointer)
                                 : pointer;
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
    r->tile_vectors = vectors;
    emit_line(&r->emitter, "v_%s sums[%d][%d] = {0};", value_type(type), rows, vectors);
}

int register_of_sum(const CpuRoutine *r, int row, int vector) {
    return r->target->registers - 1 - (row * r->tile_vectors + vector);
}

void emit_multiply_add(CpuRoutine *r, int row, int vector, const char *a, const char *b) {
    if (r->kernel->product->sum->dtype == DT_F32)
        emit_line(&r->emitter, "multiply_add_f32(%d, sums[%d][%d], %s, %s);", register_of_sum(r, row, vector), row,
                  vector, a, b);
    else
        emit_line(&r->emitter, "sums[%d][%d] += %s * %s;", row, vector, a, b);
}

void emit_widening(CpuRoutine *r, const char *condition, DType stored, const char *from, const char *count) {
    emit_open(&r->emitter, "if (%s)", condition);
    emit_line(&r->emitter, "for (i64 i = 0; i < %s; i += LANES) store_f32(widened + i, %s, LANES);", count,
              render_vector_at(r, stored, FORMAT("%s + i", from)));
    emit_close(&r->emitter);
}

/* Tiles that share a panel each fetch a part of the next one, so memory works while they all multiply. */
void emit_ahead(CpuRoutine *r, int64_t panel_bytes, int sharers, const char *turn) {
    if (sharers > 1)
        emit_line(&r->emitter, "const u8 *ahead = (const u8 *)panel_at + %" PRId64 " + (%s) * %" PRId64 ";",
                  panel_bytes, turn, panel_bytes / sharers);
}

void emit_fetch_ahead(CpuRoutine *r, int64_t bytes, int sharers) {
    if (sharers <= 1) return;
    int64_t share = ceil_div(bytes, sharers);
    for (int64_t at = 0; at < share; at += CACHE_LINE)
        emit_line(&r->emitter, "__builtin_prefetch(ahead + %" PRId64 ", 0, 2);", at);
    emit_line(&r->emitter, "ahead += %" PRId64 ";", share);
}

/* The longer side is loaded a piece at a time, so that only the shorter needs registers throughout. */
void emit_step(CpuRoutine *r, const Tiling *t, int rows, DType stored) {
    Emitter *e = &r->emitter;
    const char *type = value_type(t->type);
    bool by_rows = rows >= t->vectors;
    for (int i = 0; i < rows * t->vectors; i++) {
        int row = by_rows ? i / t->vectors : i % rows, v = by_rows ? i % t->vectors : i / rows;
        if (row == 0)
            emit_line(e, "const v_%s b%d = %s;", type, v,
                      render_vector_at(r, stored, FORMAT("b + %d", v * r->target->lanes)));
        if (v == 0) emit_line(e, "const v_%s x%d = splat_%s(a%d[k]);", type, row, type, row);
        emit_multiply_add(r, row, v, FORMAT("x%d", row), FORMAT("b%d", v));
    }
}

/* Arm's four steps from k0 on. */
static void emit_lane_steps(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    int vectors = r->in_halves ? t->vectors / 2 : t->vectors;
    for (int row = 0; row < run.rows; row++)
        emit_line(e, "const __auto_type x%d = %s(load_f32(a%d + k0));", row, r->in_halves ? "as_halves" : "", row);
    for (int i = 0; i < 4 * vectors; i++) {
        int step = i / vectors, v = i % vectors;
        const char *at = FORMAT("panel_at + %" PRId64, step * run.b_step + v * t->width / vectors);
        emit_line(e, "const __auto_type b%d = %s;", i,
                  r->in_halves ? FORMAT("load_i32((const i32 *)(%s))", at) : render_vector_at(r, run.stored, at));
        for (int row = 0; row < run.rows; row++)
            emit_line(e, "%s[%d][%d], x%d, %d, b%d);",
                      r->in_halves ? "multiply_add_half_lane(halves" : "multiply_add_lane(sums", row, v, row, step, i);
    }
}

static void emit_half_run(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    int64_t steps = round_up(ceil_div(run.depth, ceil_div(run.depth, MOST_HALF_STEPS)), 4);
    emit_open(e, "ROLL for (i64 k0 = 0; k0 < %" PRId64 ";)", run.depth);
    emit_line(e, "const i64 stop = k0 + %" PRId64 " < %" PRId64 " ? k0 + %" PRId64 " : %" PRId64 ";", steps, run.depth,
              steps, run.depth);
    emit_line(e, "v_i32 halves[%d][%d] = {0};", run.rows, t->vectors / 2);
    emit_open(e, "ROLL for (; k0 < stop; k0 += 4, panel_at += %" PRId64 ")", 4 * run.b_step);
    emit_fetch_ahead(r, 4 * t->width * dtype_size(run.stored), run.sharers);
    emit_lane_steps(r, t, run);
    emit_close(e);
    for (int i = 0, across = t->vectors / 2; i < run.rows * across; i++)
        emit_line(e, "add_halves_to(sums[%d] + %d, halves[%d][%d]);", i / across, i % across * 2, i / across,
                  i % across);
    emit_close(e);
}

static void emit_live_run(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    const char *depth = emit_value(e, run.live_depth);
    emit_line(e, "_Pragma(\"GCC unroll 2\")");
    emit_open(e, "for (i64 k = 0; k < %s; k++)", depth);
    emit_line(e, "const %s *const b = panel_at + k * %" PRId64 ";", memory_type(run.stored), run.b_step);
    emit_step(r, t, run.rows, run.stored);
    emit_close(e);
}

static void emit_run_loop(CpuRoutine *r, const Tiling *t, Run run) {
    Emitter *e = &r->emitter;
    int depth = e->depth, together = run.depth % 4 == 0 ? 4 : run.depth % 3 == 0 ? 3 : run.depth % 2 == 0 ? 2 : 1;
    int64_t step_bytes = t->width * dtype_size(run.stored);

    /* Memory delivers several streams faster than one, so a panel that is read only once is read in parts at once. */
    bool in_parts = run.sharers == 1 && run.depth * step_bytes >= together * LEAST_STREAM_BYTES;
    int64_t apart = in_parts ? run.depth / together : 1, stride = in_parts ? 1 : together;
    emit_line(e, "ROLL");
    emit_open(e, "for (i64 k0 = 0; k0 < %" PRId64 "; k0 += %" PRId64 ", panel_at += %" PRId64 ")",
              run.depth / together * stride, stride, stride * run.b_step);
    emit_fetch_ahead(r, together * step_bytes, run.sharers);
    if (is_arm(r->target) && t->type == DT_F32 && together == 4 && !in_parts && !run.a_step) {
        emit_lane_steps(r, t, run);
        emit_close(e);
        return;
    }
    emit_open(e, "UNROLL for (i64 i = 0; i < %d; i++)", together);
    emit_line(e, "const i64 k = (k0 + i * %" PRId64 ") * %" PRId64 ";", apart, max64(run.a_step, 1));
    emit_line(e, "const %s *const b = panel_at + i * %" PRId64 ";", memory_type(run.stored), apart * run.b_step);
    emit_step(r, t, run.rows, run.stored);
    emit_close_to(e, depth);
    if (in_parts) emit_line(e, "panel_at += %" PRId64 ";", (run.depth - apart) * run.b_step);
}

void emit_run(CpuRoutine *r, const Tiling *t, Run run) {
    (run.live_depth ? emit_live_run : r->in_halves ? emit_half_run : emit_run_loop)(r, t, run);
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
