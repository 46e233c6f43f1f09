/* Line kernels. A thread takes a whole line if there are many. A detector has a few long ones, which threads share. */
#include "kernel/line.h"

#include "backend/gpu/part.h"
#include "kernel/live.h"

enum {
    MOST_SHARED_LINES = 4096,
    LEAST_SHARED_SCAN = 512,
    MOST_RANKED_ELEMENTS = 4 << 20 /* past this, ranking's extra comparisons cost more than its threads gain */
};

static int length_of(const Kernel *k) { return (int)k->line->position.extent; }

static const char *live_length(const LineWriter *w) {
    return emit_value(w->e, live_count(w->e->exprs, w->line->position));
}

/* Opens a block that one thread runs for each live point of some axes, and returns the point's position. */
static const Expr *open_item(Part *part, AxisList axes) {
    Emitter *e = &part->emitter;
    int64_t count = axes_points(axes);
    emit_line(e, "WAIT();");
    emit_line(e, "const i32 item = block * %d + thread;", part->gpu->threads);
    emit_open(e, "if (item < %d)", (int)count);
    const Expr *item = emit_named_index(e, "item", count);
    if (axes_vary(axes)) emit_open(e, "if (%s)", emit_value(e, position_is_live(e->exprs, axes, item)));
    return item;
}

static void open_positions(const LineWriter *w, const Expr *position, const char *name, const char *from,
                           const char *end, int step) {
    emit_open(w->e, "for (i32 %s = %s; %s < %s; %s += %d)", name, from, name, end, name, step);
    emit_bind(w->e, position, name);
}

/* Each element counts those that sort before it, which is its place. */
static void sort_by_rank(Part *part) {
    Emitter *e = &part->emitter;
    int length = length_of(part->kernel);
    AxisList elements = {0};
    for (int i = 0; i < part->kernel->outer.count; i++) PUSH(e->exprs->job, elements, part->kernel->outer.items[i]);
    PUSH(e->exprs->job, elements, part->kernel->line->position);
    const Expr *item = open_item(part, elements);
    LineWriter w = line_begin(e, part->kernel, index_div(e->exprs, item, length));
    const char *own = emit_value(e, index_mod(e->exprs, item, length));
    emit_bind(e, w.second, own);
    emit_value(e, line_operand(&w, 0, w.second));
    emit_line(e, "i32 rank = 0;");
    open_positions(&w, w.first, "other", "0", live_length(&w), 1);
    emit_line(e, "rank += %s ? 1 : 0;", emit_value(e, line_sorts_before(&w)));
    emit_close(e);
    line_set(&w, "rank", own);
}

static void open_running_total(const LineWriter *w, DType t) {
    open_positions(w, w->first, "i", "start", "end", 1);
    const char *term = emit_value(w->e, line_operand(w, 0, w->first));
    emit_line(w->e, "total = %s;", emit_operation(w->e, w->line->combine, t, "total", term));
}

/* Each thread totals a stretch, and then runs through it again from the total of the stretches before. */
static void scan_together(Part *part, const LineWriter *w) {
    Emitter *e = w->e;
    DType t = dtype_widened(w->kernel->target.tensor->dtype);
    int length = length_of(w->kernel), stretch = (int)ceil_div(length, part->gpu->threads);
    const char *identity = emit_literal(w->e, t, op_identity(w->line->combine, t));
    part_shared(part, "totals", t, part->gpu->threads);
    if (w->line->position.live) {
        const char *share = emit_value(e, index_ceil_div(e->exprs, w->line->position.live, part->gpu->threads));
        emit_line(e, "const i32 start = thread * %s, end = min(start + %s, %s);", share, share, live_length(w));
    } else {
        emit_line(e, "const i32 start = thread * %d, end = start < %d ? start + %d : %d;", stretch, length - stretch,
                  stretch, length);
    }
    emit_line(e, "%s total = %s;", value_type(t), identity);
    open_running_total(w, t);
    emit_close(e);
    emit_line(e, "totals[thread] = total;");
    emit_line(e, "BARRIER();");
    emit_line(e, "total = %s;", identity);
    emit_line(e, "for (i32 i = 0; i < thread; i++) total = %s;",
              emit_operation(w->e, w->line->combine, t, "total", "totals[i]"));
    open_running_total(w, t);
    line_set(w, "i", "total");
}

/* All threads step through the boxes together, and share the striking out of those that a kept one overlaps. */
static void suppress_together(Part *part, const LineWriter *w) {
    Emitter *e = w->e;
    int threads = part->gpu->threads;
    part_shared(part, "ends", DT_I32, threads);
    const char *no = emit_value(e, expr_bool(e->exprs, false));
    emit_line(e, "i32 end = 0, next = 0, room = %s;", emit_value(e, w->line->operands[6]));
    open_positions(w, w->first, "i", "thread", live_length(w), threads);
    const char *eligible = emit_value(e, line_operand(w, 4, w->first));
    line_set(w, "i", eligible);
    emit_line(e, "if (%s) end = i + 1;", eligible);
    emit_close(e);
    emit_line(e, "ends[thread] = end;");
    emit_line(e, "BUFFER_BARRIER();");
    emit_line(e, "for (i32 i = 0; i < %d; i++) end = ends[i] > end ? ends[i] : end;", threads);
    emit_open(e, "for (; next < end && room > 0; next++)");
    emit_bind(e, w->first, "next");
    emit_line(e, "if (!%s) continue;", line_element(w, "next"));
    emit_line(e, "room--;");
    open_positions(w, w->second, "j", "next + 1 + thread", "end", threads);
    emit_open(e, "if (%s)", emit_value(e, line_overlaps(w)));
    line_set(w, "j", no);
    emit_close(e);
    emit_close(e);
    emit_line(e, "BUFFER_BARRIER();");
    emit_close(e);
    open_positions(w, w->second, "i", "next + thread", "end", threads);
    line_set(w, "i", no);
}

Part *gpu_line(Program *p, const Kernel *k, const Gpu *gpu) {
    int64_t lines = axes_points(k->outer), elements = lines * length_of(k);
    Op op = k->line->op;
    bool shares = !gpu->keeps_rows && lines <= MOST_SHARED_LINES;
    bool ranks = !gpu->keeps_rows && op == OP_SORT && elements <= MOST_RANKED_ELEMENTS;
    bool together = shares && (op == OP_SUPPRESS || (op == OP_SCAN && length_of(k) >= LEAST_SHARED_SCAN));
    Part *part = part_begin(p, k, gpu, together ? lines : ceil_div(ranks ? elements : lines, gpu->threads));
    if (together) {
        skip_block_unless(part, position_is_live(k->exprs, k->outer, part->block));
        emit_line(&part->emitter, "WAIT();");
        LineWriter w = line_begin(&part->emitter, k, part->block);
        (op == OP_SCAN ? scan_together : suppress_together)(part, &w);
    } else if (ranks) {
        sort_by_rank(part);
    } else {
        emit_line_work(&part->emitter, k, open_item(part, k->outer));
    }
    emit_close_to(&part->emitter, 1);
    return part;
}
