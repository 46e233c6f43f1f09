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

static const char *length(const LineWriter *w) { return emit_value(w->e, live_count(w->e->exprs, w->line->position)); }

static void scan(const LineWriter *w) {
    DType t = dtype_widened(w->kernel->target.tensor->dtype);
    emit_line(w->e, "%s total = %s;", value_type(t), emit_literal(w->e, t, op_identity(w->line->combine, t)));
    open_line_loop(w, "i", w->first, length(w));
    const char *term = emit_value(w->e, line_operand(w, 0, w->first));
    emit_line(w->e, "total = %s;", emit_operation(w->e, w->line->combine, t, "total", term));
    line_set(w, "i", "total");
}

static void scatter(const LineWriter *w) {
    DType stored = w->kernel->target.tensor->dtype;
    open_line_loop(w, "i", w->line->step.variable, emit_value(w->e, live_count(w->e->exprs, w->line->step)));
    const char *index = emit_value(w->e, w->line->operands[0]), *update = emit_value(w->e, w->line->operands[1]);
    emit_line(w->e, "if (%s < 0 || %s >= %s) continue;", index, index, length(w));
    if (w->line->combine != OP_SELECT)
        update = emit_operation(w->e, w->line->combine, stored, line_element(w, index), update);
    line_set(w, index, update);
}

/* Ties go by position. */
const Expr *line_sorts_before(const LineWriter *w) {
    Exprs *x = w->e->exprs;
    const Expr *a = line_operand(w, 0, w->line->descending ? w->second : w->first);
    const Expr *b = line_operand(w, 0, w->line->descending ? w->first : w->second);
    const Expr *a_is_nan = expr_unary(x, OP_NOT, expr_binary(x, OP_EQ, a, a)),
               *b_is_nan = expr_unary(x, OP_NOT, expr_binary(x, OP_EQ, b, b));
    const Expr *tie = expr_binary(x, OP_OR, expr_binary(x, OP_EQ, a, b), expr_binary(x, OP_AND, a_is_nan, b_is_nan));
    return expr_select(x, tie, expr_binary(x, OP_LT, w->first, w->second),
                       expr_binary(x, OP_OR, expr_binary(x, OP_LT, a, b), b_is_nan));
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

/* Heapsort, which needs no memory besides the result. */
static void sort(const LineWriter *w) {
    Emitter *e = w->e;
    const char *top = line_element(w, "0");
    emit_open(e, "for (i32 i = 0; i < %s; i++)", length(w));
    line_set(w, "i", "i");
    emit_close(e);
    emit_open(e, "for (i32 unbuilt = %s / 2, end = %s; end > 1;)", length(w), length(w));
    emit_line(e, "i32 hole = unbuilt > 0 ? --unbuilt : -1;");
    emit_line(e, "const i32 from = hole < 0 ? --end : hole, moving = %s;", line_element(w, "from"));
    emit_open(e, "if (hole < 0)");
    line_set(w, "end", top);
    emit_line(e, "hole = 0;");
    emit_close(e);
    emit_open(e, "while (hole < end / 2)");
    emit_line(e, "i32 child = 2 * hole + 1;");
    emit_line(e, "bool before = %s;", emit_value(e, expr_bool(e->exprs, false)));
    emit_line(e, "if (child + 1 < end)");
    compare(w, line_element(w, "child"), line_element(w, "(child + 1)"));
    emit_line(e, "child += before ? 1 : 0;");
    compare(w, "moving", line_element(w, "child"));
    emit_line(e, "if (!before) break;");
    line_set(w, "hole", line_element(w, "child"));
    emit_line(e, "hole = child;");
    emit_close(e);
    line_set(w, "hole", "moving");
}

const Expr *line_overlaps(const LineWriter *w) {
    Exprs *x = w->e->exprs;
    const Expr *shared[2], *sides[2][2], *zero = expr_const(x, DT_F32, (Scalar){0});
    for (int axis = 0; axis < 2; axis++) {
        const Expr *low[2], *high[2];
        for (int box = 0; box < 2; box++) {
            low[box] = line_operand(w, axis, box ? w->second : w->first);
            high[box] = line_operand(w, axis + 2, box ? w->second : w->first);
            sides[box][axis] = expr_binary(x, OP_SUB, high[box], low[box]);
        }
        shared[axis] =
            expr_binary(x, OP_SUB, expr_binary(x, OP_MIN, high[0], high[1]), expr_binary(x, OP_MAX, low[0], low[1]));
    }
    const Expr *both = expr_binary(x, OP_MUL, shared[0], shared[1]);
    const Expr *areas = expr_binary(x, OP_ADD, expr_binary(x, OP_MUL, sides[0][0], sides[0][1]),
                                    expr_binary(x, OP_MUL, sides[1][0], sides[1][1]));
    const Expr *ratio = expr_binary(x, OP_DIV, both, expr_binary(x, OP_SUB, areas, both));
    const Expr *meet =
        expr_binary(x, OP_AND, expr_binary(x, OP_LT, zero, shared[0]), expr_binary(x, OP_LT, zero, shared[1]));
    return expr_binary(x, OP_AND, meet, expr_binary(x, OP_LT, w->line->operands[5], ratio));
}

/* Each kept box strikes out the later ones, so the time is the line's length times the boxes kept. */
static void suppress(const LineWriter *w) {
    Emitter *e = w->e;
    open_line_loop(w, "i", w->first, length(w));
    const char *eligible = emit_value(e, line_operand(w, 4, w->first));
    line_set(w, "i", eligible);
    emit_close(e);
    emit_line(e, "i32 room = %s;", emit_value(e, w->line->operands[6]));
    open_line_loop(w, "i", w->first, length(w));
    emit_open(e, "if (room <= 0)");
    line_set(w, "i", emit_value(e, expr_bool(e->exprs, false)));
    emit_close(e);
    emit_line(e, "if (!%s) continue;", line_element(w, "i"));
    emit_line(e, "room--;");
    emit_open(e, "for (i32 j = i + 1; j < %s; j++)", length(w));
    emit_bind(e, w->second, "j");
    emit_line(e, "if (!%s) continue;", line_element(w, "j"));
    line_set(w, "j", emit_value(e, expr_unary(e->exprs, OP_NOT, line_overlaps(w))));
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

void emit_line_work(Emitter *e, const Kernel *k, const Expr *line_number) {
    LineWriter w = line_begin(e, k, line_number);
    int depth = e->depth;
    Op op = k->line->op;
    (op == OP_SCAN ? scan : op == OP_SCATTER ? scatter : op == OP_SORT ? sort : suppress)(&w);
    emit_close_to(e, depth);
}
