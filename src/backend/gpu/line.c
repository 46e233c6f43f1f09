/* Line kernels. A thread takes a whole line if there are many. A detector has a few long ones, which threads share.
 * Nothing is atomic, so results are the same on every run. */
#include "backend/gpu/line.h"

enum {
    MOST_SHARED_LINES = 4096,
    LEAST_SHARED_SCAN = 512,
    LEAST_STRETCH = 16, /* of a scan that several blocks share, for each thread */
    LEAST_SHARED_STEPS = 128
};

static LineWriter open_line(Part *part) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    const Expr *line = emit_named_index(e, "line", axes_points(k->outer));
    if (axes_vary(k->outer)) emit_open(e, "if (%s)", emit_value(e, position_is_live(e->exprs, k->outer, line)));
    return line_begin(e, k, line);
}

Part *part_of_items(Program *p, const Kernel *k, const Gpu *gpu, int64_t count, bool across_lines, LineWriter *w) {
    int64_t lines = axes_points(k->outer);
    if (lines * count > INT32_MAX - gpu->threads) refuse_kernel(p, k, "its lines have too many elements");
    Part *part = part_begin(p, k, gpu, ceil_div(lines * count, gpu->threads));
    Emitter *e = &part->emitter;
    int inner = (int)(across_lines ? lines : count);
    emit_line(e, "WAIT();");
    emit_line(e, "const i32 number = block * %d + thread;", gpu->threads);
    emit_open(e, "if (number < %d)", (int)(lines * count));
    emit_line(e, "const i32 %s = number / %d, %s = number %% %d;", across_lines ? "item" : "line", inner,
              across_lines ? "line" : "item", inner);
    *w = open_line(part);
    return part;
}

Part *part_of_chunks(Program *p, const Kernel *k, const Gpu *gpu, int64_t count, LineWriter *w) {
    Part *part = part_begin(p, k, gpu, axes_points(k->outer) * count);
    emit_line(&part->emitter, "WAIT();");
    emit_line(&part->emitter, "const i32 line = block / %d, chunk = block %% %d;", (int)count, (int)count);
    *w = open_line(part);
    return part;
}

void open_positions(const LineWriter *w, const Expr *position, const char *name, const char *from, const char *end,
                    int step) {
    emit_open(w->e, "for (i32 %s = %s; %s < %s; %s += %d)", name, from, name, end, name, step);
    emit_bind(w->e, position, name);
}

Buffer line_scratch(const Kernel *k, DType t, int64_t count) {
    return (Buffer){schedule_scratch(k->schedule, t, count)};
}

/* ---- Scans. A sort of bools is one too: it counts those that go first. ---- */

typedef struct {
    Op combine;
    DType dtype;
    int chunks;    /* blocks that share a line */
    Buffer totals; /* of each of them, if there are several */
} Scan;

static const Expr *goes_first(const LineWriter *w) {
    const Expr *flag = line_operand(w, 0, w->first);
    return w->line->descending ? flag : expr_unary(w->e->exprs, OP_NOT, flag);
}

static void open_running_total(const LineWriter *w, const Scan *scan) {
    open_positions(w, w->first, "i", "start", "end", 1);
    const Expr *term = w->line->op == OP_SCAN ? line_operand(w, 0, w->first)
                                              : expr_convert(w->e->exprs, OP_CAST, goes_first(w), DT_I32, DT_I32);
    emit_line(w->e, "total = %s;", emit_operation(w->e, scan->combine, scan->dtype, "total", emit_value(w->e, term)));
}

/* Declares `name` as the total of the line's first chunks, and then of this block's first threads. */
static void emit_total(const LineWriter *w, const Scan *scan, const char *name, const char *chunks,
                       const char *threads) {
    Emitter *e = w->e;
    emit_line(e, "%s = %s;", name, emit_literal(e, scan->dtype, op_identity(scan->combine, scan->dtype)));
    const char *ends[] = {scan->chunks > 1 ? chunks : NULL, threads};
    for (int i = 0; i < COUNT(ends); i++) {
        if (!ends[i]) continue;
        const char *term =
            i ? "totals[j]" : emit_element(e, scan->totals, job_format(w->job, "line * %d + j", scan->chunks));
        emit_line(e, "for (i32 j = 0; j < %s; j++) %s = %s;", ends[i], name,
                  emit_operation(e, scan->combine, scan->dtype, name, term));
    }
}

/* Each thread totals a stretch of its block's chunk. */
static Part *total_stretches(Program *p, const Kernel *k, const Gpu *gpu, const Scan *scan, LineWriter *w) {
    Part *part = part_of_chunks(p, k, gpu, scan->chunks, w);
    Emitter *e = w->e;
    part_shared(part, "totals", scan->dtype, gpu->threads);
    const Expr *length = live_count(e->exprs, k->line->position);
    const char *share = emit_value(e, index_ceil_div(e->exprs, length, (int64_t)scan->chunks * gpu->threads));
    emit_line(e, "const i32 start = (chunk * %d + thread) * %s, end = min(start + %s, %s);", gpu->threads, share, share,
              line_length(w));
    emit_line(e, "%s total = %s;", value_type(scan->dtype),
              emit_literal(e, scan->dtype, op_identity(scan->combine, scan->dtype)));
    open_running_total(w, scan);
    emit_close(e);
    emit_line(e, "totals[thread] = total;");
    emit_line(e, "BARRIER();");
    return part;
}

static Part *total_chunks(Program *p, const Kernel *k, const Gpu *gpu, const Scan *scan) {
    LineWriter w;
    Part *part = total_stretches(p, k, gpu, scan, &w);
    emit_open(w.e, "if (thread == 0)");
    emit_total(&w, scan, "total", NULL, FORMAT("%d", gpu->threads));
    emit_set_element(w.e, scan->totals, "block", "total");
    emit_close_to(w.e, 1);
    return part;
}

/* Each thread runs through its stretch again, from the total of all before it. */
static Part *scan_together(Program *p, const Kernel *k, const Gpu *gpu) {
    bool sorts = k->line->op == OP_SORT;
    int64_t lines = axes_points(k->outer), chunks = k->line->position.extent / LEAST_STRETCH / gpu->threads;
    Scan scan = {sorts ? OP_ADD : k->line->combine, dtype_widened(k->target.tensor->dtype),
                 (int)max64(min64(chunks, 2 * gpu->units / lines), 1)};
    if (scan.chunks > 1) scan.totals = line_scratch(k, scan.dtype, lines * scan.chunks);
    LineWriter w;
    Part *part = total_stretches(p, k, gpu, &scan, &w);
    emit_total(&w, &scan, "total", "chunk", "thread");
    if (sorts) {
        emit_line(w.e, "i32 ahead;");
        emit_total(&w, &scan, "ahead", FORMAT("%d", scan.chunks), scan.chunks > 1 ? NULL : FORMAT("%d", gpu->threads));
    }
    open_running_total(&w, &scan);
    if (sorts) {
        emit_line(w.e, "const i32 rank = %s ? total - 1 : ahead + i - total;", emit_value(w.e, goes_first(&w)));
        emit_open(w.e, "if (rank < %s)", line_wanted(&w));
    }
    line_set(&w, sorts ? "rank" : "i", sorts ? "i" : "total");
    emit_close_to(w.e, 1);
    if (scan.chunks > 1) part->preparation = total_chunks(p, k, gpu, &scan);
    return part;
}

/* ---- Work that sorts first ---- */

/* A kernel that sorts the whole of an axis by the first operand, once for all the lines that share it. */
static const Kernel *sorting_of(const Kernel *k, Axis along) {
    Exprs *x = k->exprs;
    Kernel *sort = job_copy(x->job, k, sizeof *k);
    const Expr *const *operands = k->line->operands, *line = index_const(x, 0);
    sort->line = NEW(x->job, Line, 1);
    *sort->line = (Line){OP_SORT,
                         .descending = k->line->descending,
                         along,
                         {index_const(x, 0), 1},
                         {operands[0], index_const(x, along.extent), operands[2]}};
    sort->outer = (AxisList){0};
    for (int i = 0; i < k->outer.count; i++) {
        Axis axis = k->outer.items[i];
        if (!expr_depends(operands[0], axis.variable)) continue;
        PUSH(x->job, sort->outer, axis);
        line = index_scale_add(x, line, axis.extent, axis.variable);
    }
    sort->target = line_scratch(k, DT_I32, axes_points(sort->outer) * along.extent);
    sort->index = index_scale_add(x, line, along.extent, along.variable);
    return sort;
}

/* Binds `position` to the one that a sorting put in this place. */
static const char *emit_sorted(const LineWriter *w, const Kernel *sort, const Expr *position, const char *place) {
    LineWriter sorted = {w->e, w->job, sort, sort->line};
    const char *name = emit_temporary(w->e, "i32", "%s", line_element(&sorted, place));
    emit_bind(w->e, position, name);
    return name;
}

/* The index of the update that a sorting put in this place. */
static const char *emit_sorted_index(const LineWriter *w, const Kernel *sort, const Expr *step, const char *place) {
    emit_sorted(w, sort, step, place);
    return emit_value(w->e, expr_replace(w->e->exprs, w->line->operands[0], w->line->step.variable, step));
}

/* Sorted by their indices, the updates of one element lie together and in order, and one thread makes them all. Where
 * each replaces the one before, it makes only the last. */
static Part *scatter_together(Program *p, const Kernel *k, const Gpu *gpu) {
    const Line *line = k->line;
    const Kernel *sort = sorting_of(k, line->step);
    LineWriter w;
    Part *part = part_of_items(p, k, gpu, line->step.extent, true, &w);
    Emitter *e = w.e;
    DType t = k->target.tensor->dtype;
    bool replaces = line->combine == OP_SELECT;
    const Expr *other = index_variable(e->exprs, line->step.extent);
    emit_line(e, "const i32 steps = %s, beside = item %c 1;", emit_value(e, live_count(e->exprs, line->step)),
              replaces ? '+' : '-');
    emit_open(e, "if (item < steps)");
    const char *index = emit_sorted_index(&w, sort, line->step.variable, "item");
    emit_line(e, "bool leads = %s >= 0 && %s < %d;", index, index, (int)line->position.extent);
    emit_open(e, "if (beside >= 0 && beside < steps)");
    emit_line(e, "leads = leads && %s != %s;", emit_sorted_index(&w, sort, other, "beside"), index);
    emit_close(e);
    emit_open(e, "if (leads)");
    const Expr *update = line->operands[1];
    if (!replaces) {
        emit_open(e, "for (i32 i = item; i < steps; i++)");
        emit_line(e, "if (%s != %s) break;", emit_sorted_index(&w, sort, other, "i"), index);
        update = expr_replace(e->exprs, update, line->step.variable, other);
    }
    const char *value = emit_value(e, update);
    line_set(&w, index, replaces ? value : emit_operation(e, line->combine, t, line_element(&w, index), value));
    emit_close_to(e, 1);
    part->preparation = gpu_sort(p, sort, gpu);
    return part;
}

/* A block takes the boxes best first, one for each thread. Each meets those kept in earlier rounds, and then the
 * survivors take turns to strike out the later ones. */
static Part *suppress_together(Program *p, const Kernel *k, const Gpu *gpu) {
    const Kernel *sort = sorting_of(k, k->line->position);
    LineWriter w;
    Part *part = part_of_chunks(p, k, gpu, 1, &w);
    Emitter *e = w.e;
    const Expr *overlap = boxes_overlap(&w, line_box(&w, w.first), line_box(&w, w.second));
    const char *length = line_length(&w);
    part_shared(part, "survivors", DT_I32, gpu->threads);
    emit_line(e, "const i32 wanted = %s;", line_wanted(&w));
    emit_line(e, "i32 kept = 0;");
    emit_open(e, "for (i32 start = 0; start < %s && kept < wanted; start += %d)", length, gpu->threads);
    emit_open(e, "%s", "");
    emit_sorted(&w, sort, w.second, "start");
    emit_line(e, "if (!%s) break;", emit_value(e, line_operand(&w, 2, w.second)));
    emit_close(e);
    const char *own = emit_sorted(&w, sort, w.first, FORMAT("min(start + thread, %s - 1)", length));
    emit_line(e, "bool survives = start + thread < %s && %s;", length, emit_value(e, line_operand(&w, 2, w.first)));
    const Box box = line_box(&w, w.first);
    for (int i = 0; i < box.count; i++) emit_value(e, box.numbers[i]);
    emit_open(e, "for (i32 i = 0; i < kept && survives; i++)");
    emit_bind(e, w.second, emit_temporary(e, "i32", "%s", line_element(&w, "i")));
    emit_line(e, "survives = !%s;", emit_value(e, overlap));
    emit_close(e);
    emit_line(e, "survivors[thread] = survives ? %s : -1;", own);
    emit_line(e, "BARRIER();");

    emit_open(e, "for (i32 turn = 0; turn < %d && kept < wanted; turn++)", gpu->threads);
    emit_line(e, "const i32 best = survivors[turn];");
    emit_line(e, "if (best < 0) continue;");
    emit_bind(e, w.second, "best");
    emit_line(e, "if (thread > turn && %s) survivors[thread] = -1;", emit_value(e, overlap));
    emit_open(e, "if (thread == turn)");
    line_set(&w, "kept", "best");
    emit_close(e);
    emit_line(e, "kept++;");
    emit_line(e, "BARRIER();");
    emit_close(e);
    emit_line(e, "BUFFER_BARRIER();");
    emit_close(e);
    open_positions(&w, w.second, "i", "kept + thread", "wanted", gpu->threads);
    line_set(&w, "i", "-1");
    emit_close_to(e, 1);
    part->preparation = gpu_sort(p, sort, gpu);
    return part;
}

Part *gpu_line(Program *p, const Kernel *k, const Gpu *gpu) {
    const Line *line = k->line;
    bool shares = !gpu->keeps_rows && axes_points(k->outer) <= MOST_SHARED_LINES;
    bool scans = line->op == OP_SCAN || (line->op == OP_SORT && line->operands[0]->dtype == DT_BOOL);
    if (shares && scans && line->position.extent >= LEAST_SHARED_SCAN) return scan_together(p, k, gpu);
    if (shares && line->op == OP_SCATTER && line->step.extent >= LEAST_SHARED_STEPS) return scatter_together(p, k, gpu);
    if (shares && line->op == OP_SUPPRESS) return suppress_together(p, k, gpu);
    if (!gpu->keeps_rows && line->op == OP_SORT) return gpu_sort(p, k, gpu);
    LineWriter w;
    Part *part = part_of_items(p, k, gpu, 1, true, &w);
    emit_line_work(&w);
    emit_close_to(w.e, 1);
    return part;
}
