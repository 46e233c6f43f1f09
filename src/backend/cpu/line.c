/* Line kernels. A thread takes whole lines. Sorts look at a vector of elements at a time, and order only those that may
 * be wanted. Scans and scatters of lines that lie side by side go through them together. */
#include "kernel/line.h"

#include "backend/cpu/vector.h"

enum {
    FEW_WANTED = 32,       /* these are kept in order as they come */
    LEAST_BATCH = 256,     /* candidates that repay a sort by bytes */
    MOST_PREVIEWED = 4096, /* elements of a line that is worth reading twice */
    LEAST_SIDE_BY_SIDE = 4,
    COLUMNS_IN_AN_ITEM = 1024
};

/* The positions of the vector that begins at `start`, a multiple of the lanes. */
static const Expr *lanes_from_start(CpuRoutine *r, int64_t extent) {
    int lanes = r->target->lanes;
    const Expr *start = emit_named_index(&r->emitter, "start", max64(extent - lanes + 1, 1));
    return index_add(r->kernel->exprs, start, r->lane);
}

/* Sorting bools only parts them. Whole vectors are listed while there is room for one. */
static void part_in_two(CpuRoutine *r, const LineWriter *w, const Expr *base) {
    Emitter *e = w->e;
    int64_t extent = w->line->position.extent;
    const char *length = line_length(w), *list = emit_address(r, w->kernel->target, true, base);
    emit_open(e, "for (i32 pass = 0, count = 0; count < wanted; pass++)");
    emit_line(e, "const bool sought = %s;", w->line->descending ? "!pass" : "pass");
    emit_line(e, "i32 start = 0;");
    if (extent >= r->target->lanes) {
        emit_open(e, "for (; start + LANES <= %s && count < wanted && count + LANES <= %s; start += LANES)", length,
                  length);
        const char *flags = emit_vector(r, line_operand(w, 0, lanes_from_start(r, extent)));
        emit_line(e, "count += list_lanes(%s + count, start, %s == splat_bool(sought));", list, flags);
        emit_close(e);
    }
    emit_open(e, "for (; start < %s && count < wanted; start++)", length);
    emit_bind(e, w->first, "start");
    const char *flag = emit_value(e, line_operand(w, 0, w->first));
    emit_line(e, "if (%s == sought) (%s)[count++] = start;", flag, list);
}

/* Opens a loop over the line's vectors, and adds to `items` the elements for which `passes`, of w->first, holds. */
static void open_collection(CpuRoutine *r, const LineWriter *w, const Expr *passes, int64_t most) {
    Emitter *e = w->e;
    const Expr *key = line_key(w, w->first);
    const char *type = FORMAT("keyed_%s", value_type(key->dtype)), *length = line_length(w);
    emit_workspace(r, type, 2LL * dtype_size(key->dtype), "items", most + 1);
    emit_workspace(r, type, 2LL * dtype_size(key->dtype), "spare", most);
    emit_line(e, "i32 count = 0;");
    emit_open(e, "for (i32 start = 0; start < %s; start += LANES)", length);
    emit_line(e, "u32 hopeful = 0;");
    if (w->line->position.extent >= r->target->lanes) {
        emit_open(e, "for (; start + LANES <= %s; start += LANES)", length);
        const Expr *lanes = lanes_from_start(r, w->line->position.extent);
        const char *each = emit_vector(r, expr_replace(e->exprs, passes, w->first, lanes));
        emit_line(e, "if ((hopeful = lane_bits(%s))) break;", each);
        emit_close(e);
    }
    emit_line(e, "if (!hopeful) hopeful = (1u << (%s - start)) - 1;", length);
    emit_open(e, "for (; hopeful; hopeful &= hopeful - 1)");
    emit_line(e, "const i32 at = start + __builtin_ctz(hopeful);");
    emit_bind(e, w->first, "at");
    emit_line(e, "items[count] = (%s){%s, at};", type, emit_value(e, key));
    emit_line(e, "count += %s;", emit_value(e, passes));
    emit_close(e);
}

/* In a line that fits a vector, each element counts those that sort before it. */
static void sort_by_rank(CpuRoutine *r, const LineWriter *w) {
    Emitter *e = w->e;
    const Expr *lanes = lanes_of_block(r, NULL, w->line->position.extent);
    emit_value(e, line_key(w, lanes));
    emit_line(e, "v_i32 ranks = {0};");
    emit_axis_loop(e, "i", (Axis){w->first, w->line->position.extent, w->line->position.live});
    emit_line(e, "ranks -= %s;", emit_vector(r, expr_replace(e->exprs, line_sorts_before(w), w->second, lanes)));
    emit_close(e);
    emit_open(e, "for (i32 i = 0; i < %s; i++)", line_length(w));
    line_set(w, "ranks[i]", "i");
}

/* The best keys of `wanted` lanes are as many elements, so the worst of them is a bar that few others pass. */
static void emit_first_bar(CpuRoutine *r, const LineWriter *w) {
    Emitter *e = w->e;
    emit_line(e, "v_u32 best = ~(v_u32){0};");
    emit_open(e, "for (i32 start = 0; start + LANES <= %s; start += LANES)", line_length(w));
    const char *keys = emit_vector(r, line_key(w, lanes_from_start(r, w->line->position.extent)));
    emit_line(e, "best = %s;", render_vector_operation(w->job, OP_MIN, DT_U32, "best", keys));
    emit_close(e);
    emit_line(e, "bar = ranked_lane(best, wanted);");
}

/* Whenever enough candidates have gathered, the last that is still wanted sets the bar for those to come. */
static void sort(CpuRoutine *r, const LineWriter *w) {
    Emitter *e = w->e;
    const Expr *key = line_key(w, w->first), *bar = expr_variable(e->exprs, key->dtype);
    const char *type = value_type(key->dtype);
    int64_t extent = w->line->position.extent, wanted = w->line->operands[1]->high;
    emit_line(e, "if (!wanted) continue;");
    emit_line(e, "const i64 enough = wanted < %d ? wanted + 1 : 3 * (i64)wanted + %d;", FEW_WANTED, LEAST_BATCH);
    emit_line(e, "%s bar = -1;", type);
    emit_bind(e, bar, "bar");
    if (key->dtype == DT_U32 && wanted <= r->target->lanes && extent <= MOST_PREVIEWED) emit_first_bar(r, w);
    open_collection(r, w, expr_binary(e->exprs, OP_LE, key, bar), min64(extent, 3 * wanted + LEAST_BATCH + MOST_LANES));
    emit_line(e, "if (count < enough) continue;");
    emit_line(e, "sort_by_%s(items, spare, count);", type);
    emit_line(e, "count = wanted;");
    emit_line(e, "if (!items[count - 1].key) break;");
    emit_line(e, "bar = items[count - 1].key - 1;");
    emit_close(e);
    emit_line(e, "sort_by_%s(items, spare, count);", type);
    emit_open(e, "for (i32 i = 0; i < wanted; i++)");
    line_set(w, "i", "items[i].position");
}

/* Each candidate meets the kept boxes a vector at a time. The lanes past the last are empty boxes, which meet none. */
static void suppress(CpuRoutine *r, const LineWriter *w) {
    Emitter *e = w->e;
    Box box = line_box(w, w->first), others = box;
    open_collection(r, w, line_operand(w, 2, w->first), w->line->position.extent);
    emit_close(e);
    emit_line(e, "sort_by_u32(items, spare, count);");
    emit_workspace(r, "v_f32", 4LL * r->target->lanes, "boxes",
                   box.count * ceil_div(w->line->operands[1]->high, r->target->lanes));
    emit_line(e, "i32 kept = 0;");
    emit_open(e, "for (i32 i = 0; i < count && kept < wanted; i++)");
    emit_line(e, "const i32 at = items[i].position;");
    emit_bind(e, w->first, "at");
    for (int i = 0; i < box.count; i++) emit_value(e, box.numbers[i]);
    emit_line(e, "i32 start = 0;");
    emit_open(e, "for (const v_f32 *others = boxes; start < kept; start += LANES, others += %d)", box.count);
    for (int i = 0; i < box.count; i++)
        bind_vector(r, others.numbers[i] = expr_variable(e->exprs, DT_F32), FORMAT("others[%d]", i));
    emit_line(e, "if (!lane_bits(%s)) continue;", emit_vector(r, boxes_meet(w, box, others)));
    emit_line(e, "if (lane_bits(%s)) break;", emit_vector(r, boxes_overlap(w, box, others)));
    emit_close(e);
    emit_line(e, "if (start < kept) continue;");
    emit_line(e, "v_f32 *const last = boxes + kept / LANES * %d;", box.count);
    emit_line(e, "for (i32 j = 0; j < %d && kept %% LANES == 0; j++) last[j] = (v_f32){0};", box.count);
    for (int i = 0; i < box.count; i++) emit_line(e, "last[%d][kept %% LANES] = %s;", i, emit_value(e, box.numbers[i]));
    line_set(w, "kept", "at");
    emit_line(e, "kept++;");
    emit_close(e);
    emit_open(e, "for (; kept < wanted; kept++)");
    line_set(w, "kept", "-1");
}

static bool has_stride_one(const Kernel *k, Axis axis, const Expr **base) {
    int64_t stride;
    return index_split(k->exprs, k->index, axis.variable, base, &stride) && stride == 1;
}

/* One step of a scan or a scatter, as a store that depends on the result so far. It is made only if `inside`. */
typedef struct {
    const Expr *index, *value, *inside;
} Advance;

static Advance advance_of(const Kernel *k) {
    Exprs *x = k->exprs;
    const Line *line = k->line;
    const Expr *position = line->position.variable;
    if (line->op == OP_SCAN) {
        DType t = k->target.tensor->dtype;
        const Expr *follows = expr_binary(x, OP_LT, index_const(x, 0), position);
        const Expr *previous =
            expr_load(x, k->target, expr_replace(x, k->index, position, index_offset(x, position, -1)), follows);
        previous = expr_select(x, follows, previous, expr_const(x, t, op_identity(line->combine, t)));
        return (Advance){k->index, expr_binary(x, line->combine, previous, line->operands[0]), expr_bool(x, true)};
    }
    const Expr *place = index_below_extent(x, line->operands[0], line->position.extent);
    Advance a = {expr_replace(x, k->index, position, place), line->operands[1],
                 expr_binary(x, OP_EQ, place, line->operands[0])};
    if (line->combine != OP_SELECT)
        a.value = expr_binary(x, line->combine, expr_load(x, k->target, a.index, NULL), a.value);
    return a;
}

/* No vector moves back to overlap another, as an update must be made once. */
static void advance_side_by_side(CpuRoutine *r, AxisList others, Axis columns) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Kernel *k = r->kernel;
    Axis along = k->line->op == OP_SCAN ? k->line->position : k->line->step;
    const Expr *runs = index_ceil_div(x, live_count(x, columns), COLUMNS_IN_AN_ITEM);
    const Expr *item = open_live_items(r, index_mul(x, live_points(x, others), runs),
                                       along.extent * ceil_div(min64(columns.extent, COLUMNS_IN_AN_ITEM), 2));
    const Expr **coordinates = NEW(x->job, const Expr *, others.count);
    live_coordinates(x, others, index_div_by(x, item, runs), coordinates);
    for (int i = 0; i < others.count; i++) emit_bind(e, others.items[i].variable, emit_value(e, coordinates[i]));
    const Expr *from = index_mul(x, index_mod_by(x, item, runs), index_const(x, COLUMNS_IN_AN_ITEM));
    const char *to =
        emit_value(e, expr_binary(x, OP_MIN, index_offset(x, from, COLUMNS_IN_AN_ITEM), live_count(x, columns)));
    emit_axis_loop(e, "i", along);
    emit_line(e, "i32 start = %s;", emit_value(e, from));
    Advance a = advance_of(k);
    if (!expr_depends(a.inside, columns.variable) && columns.extent >= r->target->lanes) {
        emit_line(e, "if (!%s) continue;", emit_value(e, a.inside));
        emit_open(e, "for (; start + LANES <= %s; start += LANES)", to);
        Substitution s = {.exprs = x};
        substitution_set(&s, columns.variable, lanes_from_start(r, columns.extent));
        emit_vector_store(r, k->target, substitute(&s, a.index), substitute(&s, a.value));
        emit_close(e);
    }
    emit_open(e, "for (; start < %s; start++)", to);
    emit_bind(e, columns.variable, "start");
    emit_line(e, "if (!%s) continue;", emit_value(e, a.inside));
    emit_store(e, k->target, a.index, a.value);
}

CpuRoutine *cpu_line(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    const Line *line = k->line;
    const Expr *base;
    bool orders = line->op == OP_SORT || line->op == OP_SUPPRESS;
    if (!orders && k->outer.count && !dtype_is_half(k->target.tensor->dtype)) {
        AxisList others = k->outer;
        Axis columns = others.items[--others.count];
        if (columns.extent >= LEAST_SIDE_BY_SIDE && has_stride_one(k, columns, &base)) {
            advance_side_by_side(r, others, columns);
            return r;
        }
    }
    const Expr *item =
        open_live_items(r, live_points(k->exprs, k->outer), 4 * (line->position.extent + line->step.extent));
    LineWriter w = line_begin(&r->emitter, k, live_position(k->exprs, k->outer, item));
    if (!orders) {
        emit_line_work(&w);
        return r;
    }
    emit_line(w.e, "const i32 wanted = %s;", line_wanted(&w));
    if (line->op == OP_SUPPRESS)
        suppress(r, &w);
    else if (line->operands[0]->dtype == DT_BOOL && has_stride_one(k, line->position, &base))
        part_in_two(r, &w, base);
    else
        (line->position.extent <= r->target->lanes ? sort_by_rank : sort)(r, &w);
    return r;
}
