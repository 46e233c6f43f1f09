/* Scans, sorts, scatters and suppression: work along one line, in order, the same on every target. */
#include "kernel/emit.h"

#include <inttypes.h>

typedef struct {
    Emitter *e;
    Job *job;
    const Kernel *kernel;
    const Line *line;
    const Expr *first, *second; /* two positions on the line, which the source names as it goes */
} Writer;

static const Expr *at(const Writer *w, const Expr *e, const Expr *position) {
    return expr_replace(w->e->exprs, e, w->line->position.variable, position);
}

/* The result's element at a position, as an lvalue. */
static const char *element(const Writer *w, const char *position) {
    const Expr *base;
    int64_t stride;
    index_split(w->e->exprs, w->kernel->index, w->line->position.variable, &base, &stride);
    const char *buffer = emit_buffer(w->e, w->kernel->target, true);
    return job_format(w->job, "%s[%s + %s * %" PRId64 "]", buffer, emit_value(w->e, base), position, stride);
}

static void open_line_loop(const Writer *w, const char *name, const Expr *counter, const char *end) {
    emit_open(w->e, "for (i32 %s = 0; %s < %s; %s++)", name, name, end, name);
    emit_bind(w->e, counter, name);
}

static const char *length(const Writer *w) { return job_format(w->job, "%" PRId64, w->line->position.extent); }

static void scan(const Writer *w) {
    DType stored = w->kernel->target.tensor->dtype, t = dtype_widened(stored);
    emit_line(w->e, "%s total = %s;", value_type(t), render_constant(w->job, t, op_identity(w->line->combine, t)));
    open_line_loop(w, "i", w->first, length(w));
    const char *term = emit_value(w->e, at(w, w->line->operands[0], w->first));
    emit_line(w->e, "total = %s;", render_operation(w->job, w->line->combine, t, "total", term));
    emit_line(w->e, "%s = %s;", element(w, "i"), render_stored(w->job, stored, "total"));
}

static void scatter(const Writer *w) {
    DType stored = w->kernel->target.tensor->dtype;
    open_line_loop(w, "i", w->line->step.variable, job_format(w->job, "%" PRId64, w->line->step.extent));
    const char *index = emit_value(w->e, w->line->operands[0]), *update = emit_value(w->e, w->line->operands[1]);
    emit_line(w->e, "if (%s < 0 || %s >= %s) continue;", index, index, length(w));
    const char *target = element(w, index);
    if (w->line->combine != OP_SELECT)
        update = render_operation(w->job, w->line->combine, stored, render_loaded(w->job, stored, target), update);
    emit_line(w->e, "%s = %s;", target, render_stored(w->job, stored, update));
}

/* Sets `before` to whether position `first` sorts ahead of position `second`. Ties go by position. */
static void compare(const Writer *w, const char *first, const char *second) {
    Exprs *x = w->e->exprs;
    emit_open(w->e, "%s", "");
    emit_line(w->e, "const i32 first = %s, second = %s;", first, second);
    emit_bind(w->e, w->first, "first");
    emit_bind(w->e, w->second, "second");
    const Expr *a = at(w, w->line->operands[0], w->line->descending ? w->second : w->first);
    const Expr *b = at(w, w->line->operands[0], w->line->descending ? w->first : w->second);
    const Expr *a_is_nan = expr_unary(x, OP_NOT, expr_binary(x, OP_EQ, a, a)),
               *b_is_nan = expr_unary(x, OP_NOT, expr_binary(x, OP_EQ, b, b));
    const Expr *tie = expr_binary(x, OP_OR, expr_binary(x, OP_EQ, a, b), expr_binary(x, OP_AND, a_is_nan, b_is_nan));
    const char *less = emit_value(w->e, expr_binary(x, OP_OR, expr_binary(x, OP_LT, a, b), b_is_nan));
    emit_line(w->e, "before = %s ? first < second : %s;", emit_value(w->e, tie), less);
    emit_close(w->e);
}

/* Heapsort, which needs no memory besides the result. */
static void sort(const Writer *w) {
    Emitter *e = w->e;
    const char *top = element(w, "0");
    emit_line(e, "for (i32 i = 0; i < %s; i++) %s = i;", length(w), element(w, "i"));
    emit_open(e, "for (i32 unbuilt = %s / 2, end = %s; end > 1;)", length(w), length(w));
    emit_line(e, "i32 hole = unbuilt > 0 ? --unbuilt : -1;");
    emit_line(e, "const i32 from = hole < 0 ? --end : hole, moving = %s;", element(w, "from"));
    emit_line(e, "if (hole < 0) %s = %s, hole = 0;", element(w, "end"), top);
    emit_open(e, "while (hole < end / 2)");
    emit_line(e, "i32 child = 2 * hole + 1;");
    emit_line(e, "bool before = 0;");
    emit_line(e, "if (child + 1 < end)");
    compare(w, element(w, "child"), element(w, "(child + 1)"));
    emit_line(e, "child += before;");
    compare(w, "moving", element(w, "child"));
    emit_line(e, "if (!before) break;");
    emit_line(e, "%s = %s;", element(w, "hole"), element(w, "child"));
    emit_line(e, "hole = child;");
    emit_close(e);
    emit_line(e, "%s = moving;", element(w, "hole"));
}

static const Expr *overlaps(const Writer *w) {
    Exprs *x = w->e->exprs;
    const Expr *shared[2], *sides[2][2], *zero = expr_const(x, DT_F32, (Scalar){0});
    for (int axis = 0; axis < 2; axis++) {
        const Expr *low[2], *high[2];
        for (int box = 0; box < 2; box++) {
            low[box] = at(w, w->line->operands[axis], box ? w->second : w->first);
            high[box] = at(w, w->line->operands[axis + 2], box ? w->second : w->first);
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
static void suppress(const Writer *w) {
    Emitter *e = w->e;
    open_line_loop(w, "i", w->first, length(w));
    const char *eligible = emit_value(e, at(w, w->line->operands[4], w->first));
    emit_line(e, "%s = %s;", element(w, "i"), eligible);
    emit_close(e);
    emit_line(e, "i32 room = %s;", emit_value(e, w->line->operands[6]));
    open_line_loop(w, "i", w->first, length(w));
    const char *kept = element(w, "i");
    emit_line(e, "if (room <= 0) %s = 0;", kept);
    emit_line(e, "if (!%s) continue;", kept);
    emit_line(e, "room--;");
    emit_open(e, "for (i32 j = i + 1; j < %s; j++)", length(w));
    emit_bind(e, w->second, "j");
    emit_line(e, "if (!%s) continue;", element(w, "j"));
    const char *struck = emit_value(e, overlaps(w));
    emit_line(e, "%s = !%s;", element(w, "j"), struck);
}

void emit_line_work(Emitter *e, const Kernel *k, const Expr *line_number) {
    Substitution s = {.exprs = e->exprs};
    axes_from_flat(&s, k->outer.items, k->outer.count, line_number);
    for (int i = 0; i < k->outer.count; i++)
        emit_bind(e, k->outer.items[i].variable, emit_value(e, substitute(&s, k->outer.items[i].variable)));
    int64_t extent = k->line->position.extent;
    Writer w = {e, e->exprs->job, k, k->line, index_variable(e->exprs, extent), index_variable(e->exprs, extent)};
    int depth = e->depth;
    Op op = k->line->op;
    (op == OP_SCAN ? scan : op == OP_SCATTER ? scatter : op == OP_SORT ? sort : suppress)(&w);
    emit_close_to(e, depth);
}
