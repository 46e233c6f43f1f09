/* Reductions along rows. A row that fits is loaded into registers once, for all of its passes. */
#include "backend/gpu/part.h"

#include "kernel/live.h"
#include <inttypes.h>

enum {
    MOST_HELD_ELEMENTS = 72,
    MOST_STEPS = 12,
    STEPS_IN_A_ROUND = 4,
    MOST_PLAIN_TERMS = 512,
    TERMS_IN_A_BANKING = 256
};

Rows rows_create(Part *part, Axis row, int64_t threads, int64_t stride, int64_t lanes, bool lanes_are_rows) {
    Exprs *x = part->kernel->exprs;
    int64_t along = lanes_are_rows ? 1 : lanes, steps = ceil_div(row.extent / along, threads);
    bool held = steps <= MOST_STEPS && steps * lanes <= MOST_HELD_ELEMENTS;
    int64_t unrolled = part->gpu->keeps_rows ? 1 : held ? steps : STEPS_IN_A_ROUND;
    Rows rows = {threads, stride, lanes_are_rows, lanes_create(part, unrolled, lanes), .inside = expr_bool(x, true)};
    rows.rounds = ceil_div(steps, rows.lanes.steps);
    rows.live_rounds = index_ceil_div(x, live_count(x, row), along * threads * unrolled);
    rows.round = index_variable(x, rows.rounds);
    const Expr *step = index_scale_add(x, rows.round, rows.lanes.steps, rows.lanes.step);
    const Expr *element = index_scale_add(x, step, threads, index_mod(x, index_div(x, part->thread, stride), threads));
    if (!lanes_are_rows) element = index_scale_add(x, element, lanes, rows.lanes.lane);
    rows.element = keep_live(part, element, &rows.lanes, row, &rows.inside);
    return rows;
}

/* The variables whose values exist only inside a step. */
static uint64_t step_only(const Kernel *k) { return k->scores ? k->scores->sum->variables : 0; }

void preload_row(Part *part, const Rows *rows, Substitution *s, const Expr *last, Preload which) {
    const Kernel *k = part->kernel;
    ExprList roots = {0};
    uint64_t later = rows->round->variables | step_only(k);
    for (int i = 0; i < k->reductions.count; i++) {
        PUSH(part->program->job, roots, substitute(s, k->reductions.items[i].term));
        PUSH(part->program->job, roots, substitute(s, k->reductions.items[i].counts));
        later |= k->reductions.items[i].result->variables;
    }
    PUSH(part->program->job, roots, last);
    preload(part, &rows->lanes, roots.items, roots.count, which, later);
}

void open_row_steps(Part *part, const Rows *rows, const Expr *value) {
    if (rows->rounds > 1) {
        emit_open(&part->emitter, "for (i32 pass = 0; pass < %s; pass++)",
                  emit_value(&part->emitter, rows->live_rounds));
        emit_bind(&part->emitter, rows->round, "pass");
        preload(part, &rows->lanes, &value, 1, LOAD_ALL, step_only(part->kernel));
    }
    open_steps(part, &rows->lanes);
}

static void emit_combine(Part *part, const Reduction *reduction, const char *total, const char *other) {
    Emitter *e = &part->emitter;
    DType t = reduction->result->dtype;
    const char *term = emit_temporary(e, value_type(t), "%s", other);
    emit_line(e, "%s = %s;", total, emit_operation(e, reduction->combine, t, total, term));
}

static int64_t terms_in_a_round(const Rows *rows, int width) {
    return (int64_t)rows->lanes.steps * rows->lanes.count / width;
}

/* A total far larger than its terms drops their digits, so a long sum is set aside now and then, and goes on from what
 * that rounded away. Closes the loop over rounds, down to `depth`. */
static void bank_totals(Part *part, const Rows *rows, DType t, const char *totals, int width, int depth) {
    Emitter *e = &part->emitter;
    const char *each = FORMAT("UNROLL for (i32 j = 0; j < %d; j++)", width);
    emit_close_to(e, depth + 1);
    emit_open(e, "if (pass %% %" PRId64 " == 0)", ceil_div(TERMS_IN_A_BANKING, terms_in_a_round(rows, width)));
    emit_open(e, "%s", each);
    const char *before = emit_temporary(e, value_type(t), "%s_banked[j]", totals);
    emit_line(e, "%s_banked[j] = EXACT_SUM(%s, %s[j]);", totals, before, totals);
    const char *lost =
        emit_temporary(e, value_type(t), "EXACT_SUM(%s[j], -EXACT_SUM(%s_banked[j], -%s))", totals, totals, before);
    emit_line(e, "%s[j] = EXACT_SUM(%s, -%s) == 0 ? %s : 0;", totals, lost, lost, lost); /* unless it is not finite */
    emit_close_to(e, depth);
    emit_line(e, "%s %s[j] += %s_banked[j];", each, totals, totals);
}

static const char *combine_lanes(Part *part, const Reduction *reduction, const char *totals, int width) {
    const char *total = FORMAT("%s[0]", totals);
    emit_open(&part->emitter, "UNROLL for (i32 j = 1; j < %d; j++)", width);
    emit_combine(part, reduction, total, FORMAT("%s[j]", totals));
    emit_close(&part->emitter);
    return total;
}

/* Leaves every thread of a row with the same total: first within warps, then through shared memory. */
static void combine_threads(Part *part, const Rows *rows, const Reduction *reduction, const char *totals, int width) {
    Emitter *e = &part->emitter;
    const char *total = FORMAT("%s[j]", totals), *each = FORMAT("UNROLL for (i32 j = 0; j < %d; j++)", width);
    int64_t apart = rows->stride, span = rows->stride * rows->threads, threads = part->gpu->threads;
    for (; apart < min64(span, part->gpu->warp); apart *= 2) {
        emit_open(e, "%s", each);
        emit_combine(part, reduction, total, FORMAT("SHUFFLE_XOR(%s, %" PRId64 ")", total, apart));
        emit_close(e);
    }
    if (apart == span) return;
    DType t = reduction->result->dtype;
    const char *exchange = FORMAT("%s_shared", totals);
    part_shared(part, exchange, t, threads * width);
    emit_line(e, "%s %s[j * %" PRId64 " + thread] = %s;", each, exchange, threads, total);
    emit_line(e, "BARRIER();");
    emit_open(e, "%s", each);
    const char *first = emit_temporary(e, "i32", "j * %" PRId64 " + (thread & ~%" PRId64 ")", threads, span - apart);
    emit_line(e, "%s = %s[%s];", total, exchange, first);
    emit_open(e, "for (i32 other = %" PRId64 "; other < %" PRId64 "; other += %" PRId64 ")", apart, span, apart);
    emit_combine(part, reduction, total, FORMAT("%s[%s + other]", exchange, first));
    emit_close(e);
    emit_close(e);
}

void emit_reductions(Part *part, const Rows *rows, Substitution *s, const Expr *last, StepHook *bind, void *context) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    preload_row(part, rows, s, last, LOAD_ALL);
    for (int i = 0; i < k->reductions.count; i++) {
        const Reduction *reduction = &k->reductions.items[i];
        DType t = reduction->result->dtype;
        int width = rows->lanes_are_rows || part->gpu->keeps_rows ? rows->lanes.count : 1, depth = e->depth;
        const Expr *identity = expr_const(k->exprs, t, op_identity(reduction->combine, t));
        const Expr *counts = reduction->counts
                                 ? expr_binary(k->exprs, OP_AND, rows->inside, substitute(s, reduction->counts))
                                 : rows->inside;
        const Expr *term = expr_select(k->exprs, counts, substitute(s, reduction->term), identity);
        const char *totals = FORMAT("totals%d", i), *total = FORMAT("%s[%s]", totals, width > 1 ? "lane" : "0");
        emit_array(part, totals, t, 0, width, identity->value);
        bool banks = reduction->combine == OP_ADD && dtype_is_float(t) &&
                     rows->rounds * terms_in_a_round(rows, width) > MOST_PLAIN_TERMS;
        if (banks) emit_array(part, FORMAT("%s_banked", totals), t, 0, width, (Scalar){0});
        open_row_steps(part, rows, term);
        if (bind) bind(part, rows, context);
        if (part->gpu->before_lanes) part->gpu->before_lanes(part, &rows->lanes, term);
        open_lanes(part, &rows->lanes);
        emit_combine(part, reduction, total, emit_value(e, term));
        if (banks) bank_totals(part, rows, t, totals, width, depth);
        emit_close_to(e, depth);
        if (width > 1 && !rows->lanes_are_rows) total = combine_lanes(part, reduction, totals, width);
        combine_threads(part, rows, reduction, totals, width);
        emit_bind(e, reduction->result, total);
    }
}
