#include "kernel/line.h"

#include "kernel/live.h"
#include <inttypes.h>

const Expr *line_operand(const LineWriter *w, int number, const Expr *position) {
    return expr_replace(w->e->exprs, w->line->operands[number], w->line->position.variable, position);
}

static const char *index_at(const LineWriter *w, const char *position) {
    const Expr *base;
    int64_t stride;
    index_split(w->e->exprs, w->kernel->index, w->line->position.variable, &base, &stride);
    return job_format(w->job, "%s + %s * %" PRId64, emit_value(w->e, base), position, stride);
}

const char *line_element(const LineWriter *w, const char *position) {
    return emit_element(w->e, w->kernel->target, index_at(w, position));
}

void line_set(const LineWriter *w, const char *position, const char *value) {
    emit_set_element(w->e, w->kernel->target, index_at(w, position), value);
}

static void open_line_loop(const LineWriter *w, const char *name, const Expr *counter, const char *end) {
    emit_open(w->e, "for (i32 %s = 0; %s < %s; %s++)", name, name, end, name);
    emit_bind(w->e, counter, name);
}

const char *line_length(const LineWriter *w) { return emit_value(w->e, live_count(w->e->exprs, w->line->position)); }

const char *line_wanted(const LineWriter *w) {
    Exprs *x = w->e->exprs;
    return emit_value(w->e, expr_binary(x, OP_MIN, w->line->operands[1], live_count(x, w->line->position)));
}

static void scan(const LineWriter *w) {
    DType t = dtype_widened(w->kernel->target.tensor->dtype);
    emit_line(w->e, "%s total = %s;", value_type(t), emit_literal(w->e, t, op_identity(w->line->combine, t)));
    open_line_loop(w, "i", w->first, line_length(w));
    const char *term = emit_value(w->e, line_operand(w, 0, w->first));
    emit_line(w->e, "total = %s;", emit_operation(w->e, w->line->combine, t, "total", term));
    line_set(w, "i", "total");
}

static void scatter(const LineWriter *w) {
    DType stored = w->kernel->target.tensor->dtype;
    open_line_loop(w, "i", w->line->step.variable, emit_value(w->e, live_count(w->e->exprs, w->line->step)));
    const char *index = emit_value(w->e, w->line->operands[0]), *update = emit_value(w->e, w->line->operands[1]);
    emit_line(w->e, "if (%s < 0 || %s >= %s) continue;", index, index, line_length(w));
    if (w->line->combine != OP_SELECT)
        update = emit_operation(w->e, w->line->combine, stored, line_element(w, index), update);
    line_set(w, index, update);
}

static const Expr *bits(Exprs *x, DType t, uint64_t value) { return expr_const(x, t, (Scalar){.u = value}); }

/* Both zeros get one key, and every NaN the highest. */
static const Expr *rising_key(Exprs *x, const Expr *value) {
    DType from = value->dtype, t = dtype_size(from) == 8 ? DT_U64 : DT_U32;
    uint64_t top = 1ULL << (8 * dtype_size(t) - 1);
    const Expr *sign = bits(x, t, top),
               *word = expr_convert(x, dtype_is_float(from) ? OP_BITCAST : OP_CAST, value, t, t);
    if (!dtype_is_float(from)) return dtype_is_signed(from) ? expr_binary(x, OP_XOR, word, sign) : word;
    const Expr *size = expr_binary(x, OP_AND, word, bits(x, t, top - 1));
    const Expr *key = expr_select(x, expr_binary(x, OP_EQ, word, size), expr_binary(x, OP_OR, word, sign),
                                  expr_binary(x, OP_SUB, sign, size));
    return expr_select(x, expr_binary(x, OP_EQ, value, value), key, bits(x, t, top | (top - 1)));
}

const Expr *line_key(const LineWriter *w, const Expr *position) {
    Exprs *x = w->e->exprs;
    const Expr *key = rising_key(x, line_operand(w, 0, position));
    if (w->line->descending) key = expr_unary(x, OP_NOT, key);
    return w->line->operands[2] ? expr_select(x, line_operand(w, 2, position), key, bits(x, DT_U32, UINT32_MAX)) : key;
}

/* Ties go by position. */
const Expr *line_sorts_before(const LineWriter *w) {
    Exprs *x = w->e->exprs;
    const Expr *a = line_key(w, w->first), *b = line_key(w, w->second);
    return expr_select(x, expr_binary(x, OP_EQ, a, b), expr_binary(x, OP_LT, w->first, w->second),
                       expr_binary(x, OP_LT, a, b));
}

/* Sets `before`. */
static void compare(const LineWriter *w, const char *first, const char *second) {
    emit_open(w->e, "%s", "");
    emit_line(w->e, "const i32 first = %s, second = %s;", first, second);
    emit_bind(w->e, w->first, "first");
    emit_bind(w->e, w->second, "second");
    emit_line(w->e, "before = %s;", emit_value(w->e, line_sorts_before(w)));
    emit_close(w->e);
}

/* Heapsort of the result's first `count` positions. Each position from `next` on first gets the chance to replace the
 * last of them. */
static void sort_heap(const LineWriter *w, const char *next) {
    Emitter *e = w->e;
    const char *top = line_element(w, "0"), *length = line_length(w);
    emit_open(e, "for (i32 unbuilt = count / 2, next = %s, end = count; end > 0;)", next);
    emit_line(e, "i32 hole = 0, moving = next;");
    emit_line(e, "bool before = %s;", emit_value(e, expr_bool(e->exprs, false)));
    emit_open(e, "if (unbuilt > 0)");
    emit_line(e, "hole = --unbuilt;");
    emit_line(e, "moving = %s;", line_element(w, "hole"));
    emit_close(e);
    emit_open(e, "else if (next < %s)", length);
    emit_line(e, "next++;");
    compare(w, "moving", top);
    emit_line(e, "if (!before) continue;");
    emit_close(e);
    emit_open(e, "else");
    emit_line(e, "end--;");
    emit_line(e, "moving = %s;", line_element(w, "end"));
    line_set(w, "end", top);
    emit_close(e);
    emit_open(e, "while (hole < end / 2)");
    emit_line(e, "i32 child = 2 * hole + 1;");
    emit_line(e, "before = %s;", emit_value(e, expr_bool(e->exprs, false)));
    emit_line(e, "if (child + 1 < end)");
    compare(w, line_element(w, "child"), line_element(w, "(child + 1)"));
    emit_line(e, "child += before ? 1 : 0;");
    compare(w, "moving", line_element(w, "child"));
    emit_line(e, "if (!before) break;");
    line_set(w, "hole", line_element(w, "child"));
    emit_line(e, "hole = child;");
    emit_close(e);
    line_set(w, "hole", "moving");
    emit_close(e);
}

static void sort(const LineWriter *w) {
    emit_line(w->e, "const i32 count = %s;", line_wanted(w));
    emit_open(w->e, "for (i32 i = 0; i < count; i++)");
    line_set(w, "i", "i");
    emit_close(w->e);
    sort_heap(w, "count");
}

/* Appends the positions at which a condition on `first` holds, until there are `most`. */
static void list_where(const LineWriter *w, const Expr *condition, const char *most) {
    emit_open(w->e, "for (i32 i = 0; i < %s && count < %s; i++)", line_length(w), most);
    emit_bind(w->e, w->first, "i");
    emit_line(w->e, "if (!%s) continue;", emit_value(w->e, condition));
    line_set(w, "count", "i");
    emit_line(w->e, "count++;");
    emit_close(w->e);
}

static void sort_bools(const LineWriter *w) {
    const Expr *is_true = line_operand(w, 0, w->first), *is_false = expr_unary(w->e->exprs, OP_NOT, is_true);
    emit_line(w->e, "i32 count = 0;");
    list_where(w, w->line->descending ? is_true : is_false, line_wanted(w));
    list_where(w, w->line->descending ? is_false : is_true, line_wanted(w));
}

Box line_box(const LineWriter *w, const Expr *position) {
    Box box = {.count = w->line->operands[8] ? 5 : 4};
    for (int i = 0; i < box.count; i++) box.numbers[i] = line_operand(w, 4 + i, position);
    return box;
}

static const Expr *shared_side(Exprs *x, Box a, Box b, int axis) {
    return expr_binary(x, OP_SUB, expr_binary(x, OP_MIN, a.numbers[axis + 2], b.numbers[axis + 2]),
                       expr_binary(x, OP_MAX, a.numbers[axis], b.numbers[axis]));
}

static const Expr *area_of(Exprs *x, Box box) {
    return expr_binary(x, OP_ROUNDED_MUL, expr_binary(x, OP_SUB, box.numbers[2], box.numbers[0]),
                       expr_binary(x, OP_SUB, box.numbers[3], box.numbers[1]));
}

const Expr *boxes_meet(const LineWriter *w, Box a, Box b) {
    Exprs *x = w->e->exprs;
    const Expr *zero = expr_const(x, DT_F32, (Scalar){0});
    const Expr *meet = expr_binary(x, OP_AND, expr_binary(x, OP_LT, zero, shared_side(x, a, b, 0)),
                                   expr_binary(x, OP_LT, zero, shared_side(x, a, b, 1)));
    return a.count > 4 ? expr_binary(x, OP_AND, meet, expr_binary(x, OP_EQ, a.numbers[4], b.numbers[4])) : meet;
}

/* No product is fused, so that every target decides a near tie alike. */
const Expr *boxes_overlap(const LineWriter *w, Box a, Box b) {
    Exprs *x = w->e->exprs;
    const Expr *both = expr_binary(x, OP_ROUNDED_MUL, shared_side(x, a, b, 0), shared_side(x, a, b, 1));
    const Expr *either = expr_binary(x, OP_SUB, expr_binary(x, OP_ADD, area_of(x, a), area_of(x, b)), both);
    const Expr *exceeds = expr_binary(x, OP_LT, w->line->operands[3], expr_binary(x, OP_DIV, both, either));
    return expr_binary(x, OP_AND, boxes_meet(w, a, b), exceeds);
}

/* The boxes that pass are sorted in the result, and the kept ones move to its front. */
static void suppress(const LineWriter *w) {
    Emitter *e = w->e;
    emit_line(e, "const i32 wanted = %s;", line_wanted(w));
    emit_line(e, "i32 count = 0, kept = 0;");
    list_where(w, line_operand(w, 2, w->first), line_length(w));
    sort_heap(w, line_length(w));
    emit_open(e, "for (i32 i = 0; i < count && kept < wanted; i++)");
    emit_bind(e, w->first, emit_temporary(e, "i32", "%s", line_element(w, "i")));
    emit_line(e, "i32 j = 0;");
    emit_open(e, "for (; j < kept; j++)");
    emit_bind(e, w->second, emit_temporary(e, "i32", "%s", line_element(w, "j")));
    emit_line(e, "if (%s) break;", emit_value(e, boxes_overlap(w, line_box(w, w->first), line_box(w, w->second))));
    emit_close(e);
    emit_line(e, "if (j < kept) continue;");
    line_set(w, "kept", emit_value(e, w->first));
    emit_line(e, "kept++;");
    emit_close(e);
    emit_open(e, "for (; kept < wanted; kept++)");
    line_set(w, "kept", "-1");
}

LineWriter line_begin(Emitter *e, const Kernel *k, const Expr *line_number) {
    Substitution s = {.exprs = e->exprs};
    axes_from_flat(&s, k->outer.items, k->outer.count, line_number);
    for (int i = 0; i < k->outer.count; i++)
        emit_bind(e, k->outer.items[i].variable, emit_value(e, substitute(&s, k->outer.items[i].variable)));
    int64_t extent = k->line->position.extent;
    return (LineWriter){
        e, e->exprs->job, k, k->line, index_variable(e->exprs, extent), index_variable(e->exprs, extent)};
}

void emit_line_work(const LineWriter *w) {
    int depth = w->e->depth;
    switch (w->line->op) {
    case OP_SCAN: scan(w); break;
    case OP_SCATTER: scatter(w); break;
    case OP_SORT: (w->line->operands[0]->dtype == DT_BOOL ? sort_bools : sort)(w); break;
    default: suppress(w); break;
    }
    emit_close_to(w->e, depth);
}
