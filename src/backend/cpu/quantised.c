#include "backend/cpu/quantised.h"

#include "graph/evaluate.h"
#include "schedule/bytes.h"
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_GROUP = 8,       /* channels; narrower groups are quicker as floats */
    LEAST_TAMED_SIDE = 128 /* of weights whose pairs fit as they are, but which gain from longer sums in int16 */
};

static bool suits_bytes(const ByteProduct *p, const CpuTarget *target) {
    const int64_t *w = p->weights->shape.dims;
    if (p->node->op == OP_MATMUL || w[0] == 1) return true;
    if (w[3] * w[4] > 1) return w[3] % 4 == 0 && w[3] >= LEAST_GROUP;
    return w[0] >= target->lanes && max64(w[1], w[2]) <= MOST_STACKED_TAPS && !p->weight_zero;
}

const Node *contract_as_bytes(Graph *g, const Node *node, const CpuTarget *target) {
    ByteProduct p;
    if (!byte_product_of(g, node, &p) || !suits_bytes(&p, target)) return NULL;
    if (!is_arm(target)) byte_product_unsign(g, &p);
    if (node->op == OP_MATMUL || p.weights->shape.dims[0] == 1) byte_product_fill(g, &p, 4);
    Scalar zero;
    if (node->op == OP_CONV && node_is_uniform(p.zero, &zero))
        p.codes = pad_beforehand(g, p.codes, p.weights, &p.window, zero);
    return byte_product_build(g, &p);
}

/* ---- Weights ---- */

const Node *bytes_in_steps(Graph *g, const Node *weights, int step) {
    const int64_t *dims = weights->shape.dims, columns = dims[2];
    const int8_t *from = node_values(g, weights);
    int8_t *to = job_alloc(g->job, (size_t)weights->count, 1);
    for (int64_t row = 0; row < dims[0] * dims[1]; row++)
        for (int64_t n = 0; n < columns; n++) to[(row / step * columns + n) * step + row % step] = *from++;
    return node_const(g, step == 4 ? DT_I32 : DT_I64, SHAPE(dims[0], dims[1] / step, columns), to);
}

const Node *column_totals(Graph *g, const Node *weights) {
    const int64_t *dims = weights->shape.dims, columns = dims[2];
    const int8_t *from = node_values(g, weights);
    uint32_t *totals = NEW(g->job, uint32_t, dims[0] * columns);
    for (int64_t row = 0; row < dims[0] * dims[1]; row++)
        for (int64_t n = 0; n < columns; n++) totals[row / dims[1] * columns + n] += (uint32_t)*from++;
    return node_const(g, DT_I32, SHAPE(dims[0], 1, columns), totals);
}

/* Whether int16 holds the sum of each two neighbouring products. Unsigned codes reach 255, and signed ones -128. */
static bool pairs_fit(Graph *g, const Node *steps, const CpuTarget *target) {
    const int8_t *weights = node_values(g, steps);
    bool fit = target->has_avx2 || is_arm(target);
    for (int64_t i = 0; fit && i < steps->count * dtype_size(steps->dtype); i += 2)
        fit = abs(weights[i] + weights[i + 1]) <= (is_arm(target) ? 255 : 128);
    return fit;
}

/* The most that codes may add up to, if their products with any of these weights are to fit int16. */
static int limit_of_codes(Graph *g, const Node *weights) {
    const int8_t *values = node_values(g, weights);
    int least = -32, most = 32;
    for (int64_t i = 0; i < weights->count; i++)
        least = (int)min64(least, values[i]), most = (int)max64(most, values[i]);
    return (int)min64(INT16_MIN / least, INT16_MAX / most);
}

ByteWork *byte_work_on_quads(CpuRoutine *r, ByteOperands operands, const Node *quads) {
    ByteWork *w = NEW(r->program->job, ByteWork, 1);
    *w = (ByteWork){r, operands, 4, quads, {BY_DOT}, 1 + r->target->has_avx2};
    if (!use_extension(r->program, ARM_DOTPROD))
        w->ways[w->way_count - 1] = pairs_fit(r->program->schedule->graph, quads, r->target) ? BY_PAIRS : BY_HALVES;
    if (w->way_count > 1) emit_line(&r->emitter, "const bool vnni = has_vnni();");
    return w;
}

ByteWork *byte_work(CpuRoutine *r, ByteOperands operands, int64_t run) {
    if (run % 4) return NULL;
    int step = run % 8 == 0 && use_extension(r->program, ARM_I8MM) ? 8 : 4;
    ByteWork *w = byte_work_on_quads(r, operands, bytes_in_steps(r->program->schedule->graph, operands.weights, step));
    w->step = step;
    const Contraction *c = r->kernel->product;
    bool is_large = min64(c->k.extent, c->n.extent) >= LEAST_TAMED_SIDE;
    if (r->target->has_avx2 && (w->ways[1] == BY_HALVES || is_large))
        w->tamed_limit = limit_of_codes(r->program->schedule->graph, operands.weights);
    return w;
}

/* ---- Tiles ---- */

void declare_tile(CpuRoutine *r, const char *kind, int rows, int vectors) {
    const char *line = FORMAT("%s(%d, %d)\n", kind, rows, vectors);
    if (!strstr(r->program->prelude, line)) r->program->prelude = FORMAT("%s\n%s", r->program->prelude, line);
}

void emit_add_quads(const ByteWork *w, ByteWay way, int number, const char *sum, const char *codes,
                    const char *weights) {
    static const char *const names[] = {[BY_DOT] = "dot", [BY_PAIRS] = "pairs", [BY_HALVES] = "halves"};
    emit_line(&w->r->emitter, "add_by_%s(%d, %s, %s, %s);", names[way], number, sum, codes, weights);
}

void open_way(const ByteWork *w, int number) {
    emit_open(&w->r->emitter, "%s", number ? "else" : w->way_count > 1 ? "if (vnni)" : "");
}

void emit_zero_codes(CpuRoutine *r, ByteOperands operands, int64_t count) {
    emit_workspace(r, value_type(operands.codes->dtype), 1, "zeros", count);
    emit_line(&r->emitter, "__builtin_memset(zeros, %s, %" PRId64 ");", emit_value(&r->emitter, operands.zero), count);
}

const char *emit_totals(ByteWork *w, const Tiling *t, const Expr *panel) {
    CpuRoutine *r = w->r;
    Exprs *x = r->kernel->exprs;
    if (!w->totals)
        w->totals = pack_panels(r, column_totals(r->program->schedule->graph, w->operands.weights), t->width);
    return emit_address(r, (Buffer){schedule_constant(r->program->schedule, w->totals)}, false,
                        index_mul(x, panel, index_const(x, t->width)));
}

/* With i8mm, squares[pair][2 * vector + half] holds two rows by two columns. */
void emit_first_sums(ByteWork *w, const Tiling *t, int rows, const Expr *panel) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    const char *totals = emit_totals(w, t, panel);
    if (w->step == 8) emit_line(e, "v_i32 squares[%d][%d];", (rows + 1) / 2, 2 * t->vectors);
    for (int v = 0; v < t->vectors; v++) {
        const char *start = emit_temporary(e, "v_i32", "load_i32(%s + %d) * -(%s + code_shift(%d))", totals,
                                           v * r->target->lanes, emit_value(e, w->operands.zero), is_signed(w));
        if (w->step == 4) emit_line(e, "UNROLL for (i32 i = 0; i < %d; i++) sums[i][%d] = %s;", rows, v, start);
        for (int half = 0; w->step == 8 && half < 2; half++)
            emit_line(e, "UNROLL for (i32 i = 0; i < %d; i++) squares[i][%d] = %s_halves(%s, %s);", (rows + 1) / 2,
                      2 * v + half, half ? "high" : "low", start, start);
    }
}

void emit_byte_ending(const ByteWork *w, const Tiling *t, int rows) {
    for (int i = 0; w->step == 8 && i < rows * t->vectors; i++) {
        int row = i / t->vectors, v = i % t->vectors;
        emit_line(&w->r->emitter, "sums[%d][%d] = %s_halves(squares[%d][%d], squares[%d][%d]);", row, v,
                  row % 2 ? "high" : "low", row / 2, 2 * v, row / 2, 2 * v + 1);
    }
}

/* Each of these writes `count` steps from step k on, whose row of the panel is at panel_at. */
typedef void StepWriter(const ByteWork *w, const Tiling *t, int rows, ByteWay way, int count);

/* The longer side is loaded a piece at a time, so that only the shorter needs registers throughout. */
static void emit_broadcast_steps(const ByteWork *w, const Tiling *t, int rows, ByteWay way, int count) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    bool by_rows = rows >= t->vectors;
    emit_open(e, "UNROLL for (i64 i = 0; i < %d; i++)", count);
    for (int i = 0; i < rows * t->vectors; i++) {
        int row = by_rows ? i / t->vectors : i % rows, v = by_rows ? i % t->vectors : i / rows;
        if (row == 0) emit_line(e, "const v_i32 b%d = load_i32(panel_at + (i * %d + %d) * LANES);", v, t->vectors, v);
        if (v == 0) emit_line(e, "const v_i32 x%d = shifted_codes(%d, splat_i32(a%d[k + i]));", row, is_signed(w), row);
        emit_add_quads(w, way, register_of_sum(r, row, v), FORMAT("sums[%d][%d]", row, v), FORMAT("x%d", row),
                       FORMAT("b%d", v));
    }
    emit_close(e);
}

/* Arm's cores with no dot product mostly run in order, so the three stages of add_by_pairs are a sum apart. */
static void emit_staggered_steps(const ByteWork *w, const Tiling *t, int rows, UNUSED ByteWay way, UNUSED int count) {
    Emitter *e = &w->r->emitter;
    int vectors = t->vectors, sums = rows * vectors;
    for (int v = 0; v < vectors; v++) emit_line(e, "const v_i32 b%d = load_i32(panel_at + %d * LANES);", v, v);
    for (int i = 0; i < sums + 2; i++) {
        if (i < sums && i % vectors == 0)
            emit_line(e, "const v_i32 x%d = shifted_codes(%d, splat_i32(a%d[k]));", i / vectors, is_signed(w),
                      i / vectors);
        if (i < sums) emit_line(e, "Products p%d = begin_pairs(x%d, b%d);", i, i / vectors, i % vectors);
        if (i >= 1 && i <= sums) emit_line(e, "join_pairs(p%d);", i - 1);
        if (i >= 2) emit_line(e, "end_pairs(sums[%d][%d], p%d);", (i - 2) / vectors, (i - 2) % vectors, i - 2);
    }
}

/* Arm's dot product takes a quad from any lane, so one load serves a row for four steps. */
static void emit_lane_steps(const ByteWork *w, const Tiling *t, int rows, UNUSED ByteWay way, int count) {
    Emitter *e = &w->r->emitter;
    for (int row = 0; row < rows; row++)
        emit_line(e, "const v_i32 x%d = shifted_codes(%d, load_quads(a%d + k, %d));", row, is_signed(w), row, count);
    for (int i = 0; i < count * t->vectors; i++) {
        emit_line(e, "const v_i32 b%d = load_i32(panel_at + %d * LANES);", i, i);
        for (int row = 0; row < rows; row++)
            emit_line(e, "add_quad_of_lane(sums[%d][%d], x%d, %d, b%d);", row, i % t->vectors, row, i / t->vectors, i);
    }
}

/* One load serves a row for two steps. An odd row pairs with itself. */
static void emit_square_steps(const ByteWork *w, const Tiling *t, int rows, UNUSED ByteWay way, int count) {
    Emitter *e = &w->r->emitter;
    int squares = 2 * t->vectors;
    for (int row = 0; row < rows; row += 2)
        for (int step = 0; step < count; step++)
            emit_line(e,
                      "const v_i32 x%d_%d = shifted_codes(%d, %s_halves(load_quads(a%d + 2 * k, %d), load_quads(a%d + "
                      "2 * k, %d)));",
                      row / 2, step, is_signed(w), step ? "high" : "low", row, 2 * count, row + (row + 1 < rows),
                      2 * count);
    for (int i = 0; i < count * squares; i++) {
        emit_line(e, "const v_i32 b%d = load_i32((const i32 *)panel_at + %d * LANES);", i, i);
        for (int pair = 0; 2 * pair < rows; pair++)
            emit_line(e, "add_octets(squares[%d][%d], x%d_%d, b%d);", pair, i % squares, pair, i / squares, i);
    }
}

static StepWriter *writer_for(const ByteWork *w, ByteWay way) {
    if (!is_arm(w->r->target)) return emit_broadcast_steps;
    if (way == BY_DOT) return w->step == 8 ? emit_square_steps : emit_lane_steps;
    return way == BY_PAIRS ? emit_staggered_steps : emit_broadcast_steps;
}

void emit_byte_run(const ByteWork *w, const Tiling *t, Run run, int way) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    StepWriter *emit_steps = writer_for(w, w->ways[way]);
    bool is_brief = way + 1 < w->way_count && run.rows * t->vectors <= 12 && run.depth % 2 == 0;
    int together = emit_steps == emit_lane_steps ? 4 : is_brief || (w->step == 8 && run.rows <= 6) ? 2 : 1;
    int rest = (int)(run.depth % together);
    emit_line(e, "i64 k = 0;");
    if (run.depth >= together) {
        emit_open(e, "ROLL for (; k < %" PRId64 "; k += %d, panel_at += %" PRId64 ")", run.depth - rest, together,
                  together * t->width);
        emit_fetch_ahead(r, together * t->width * w->step, run.sharers);
        emit_steps(w, t, run.rows, w->ways[way], together);
        emit_close(e);
    }
    if (rest) {
        emit_steps(w, t, run.rows, w->ways[way], rest);
        emit_line(e, "panel_at += %" PRId64 ";", rest * t->width);
    }
}
