#include "kernel/emit.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT(...) job_format(e->exprs->job, __VA_ARGS__)

Emitter emitter_create(Exprs *exprs, int depth) {
    return (Emitter){.exprs = exprs, .text.job = exprs->job, .depth = depth};
}

static void start_line(Emitter *e) { text_printf(&e->text, "%*s", 4 * e->depth, ""); }

#define APPEND_FORMATTED(e, format)                  \
    do {                                             \
        va_list arguments;                           \
        va_start(arguments, format);                 \
        text_vprintf(&(e)->text, format, arguments); \
        va_end(arguments);                           \
    } while (0)

void emit_line(Emitter *e, const char *format, ...) {
    start_line(e);
    APPEND_FORMATTED(e, format);
    text_append(&e->text, "\n");
}

void emit_open(Emitter *e, const char *format, ...) {
    start_line(e);
    size_t before = e->text.size;
    APPEND_FORMATTED(e, format);
    text_append(&e->text, e->text.size > before ? " {\n" : "{\n");
    e->depth++;
    PUSH(e->exprs->job, e->named, -1);
}

void emit_close(Emitter *e) {
    for (int id; (id = e->named.items[--e->named.count]) >= 0;) e->names.items[id] = NULL;
    e->depth--;
    emit_line(e, "}");
}

void emit_close_to(Emitter *e, int depth) {
    while (e->depth > depth) emit_close(e);
}

const char *emit_temporary(Emitter *e, const char *type, const char *format, ...) {
    const char *name = FORMAT("t%d", e->temporaries++);
    start_line(e);
    text_printf(&e->text, "const %s %s = ", type, name);
    APPEND_FORMATTED(e, format);
    text_append(&e->text, ";\n");
    return name;
}

void emit_bind(Emitter *e, const Expr *value, const char *name) {
    if (value->op == OP_CONST) return;
    while (e->names.count <= value->id) PUSH(e->exprs->job, e->names, NULL);
    e->names.items[value->id] = name;
    PUSH(e->exprs->job, e->named, value->id);
}

const Expr *emit_named_index(Emitter *e, const char *name, int64_t extent) {
    const Expr *index = index_variable(e->exprs, extent);
    emit_bind(e, index, name);
    return index;
}

static void open_loop(Emitter *e, const char *name, int64_t extent, const Expr *live) {
    if (live)
        emit_open(e, "for (i32 %s = 0; %s < %s; %s++)", name, name, emit_value(e, live), name);
    else if (extent == 1)
        emit_open(e, "%s", "");
    else
        emit_open(e, "for (i32 %s = 0; %s < %" PRId64 "; %s++)", name, name, extent, name);
}

const Expr *emit_loop(Emitter *e, const char *name, int64_t extent) {
    open_loop(e, name, extent, NULL);
    return emit_named_index(e, name, extent);
}

void emit_axis_loop(Emitter *e, const char *name, Axis axis) {
    open_loop(e, name, axis.extent, axis.live);
    emit_bind(e, axis.variable, name);
}

void emit_axis_loops(Emitter *e, const Axis *axes, int count, const char *prefix) {
    for (int i = 0; i < count; i++) emit_axis_loop(e, FORMAT("%s%d", prefix, i), axes[i]);
}

const char *emit_buffer(Emitter *e, Buffer buffer, bool written) {
    int i = 0;
    for (; i < e->parameters.count; i++)
        if (e->parameters.items[i].buffer.tensor == buffer.tensor && e->parameters.items[i].buffer.base == buffer.base)
            break;
    if (i == e->parameters.count) PUSH(e->exprs->job, e->parameters, (Parameter){.buffer = buffer});
    e->parameters.items[i].written |= written;
    return FORMAT("p%d", i);
}

static const char *render_float(Job *job, DType t, double value) {
    if (!isfinite(value))
        return job_format(job, "(%s)f32_from_bits(%s)", value_type(t),
                          isnan(value) ? "0x7fc00000u"
                          : value > 0  ? "0x7f800000u"
                                       : "0xff800000u");
    char *digits = job_format(job, "%.*g", t == DT_F32 ? 9 : 17, value), *to = digits;
    for (const char *from = digits; *from; from++) { /* the host's locale may spell the point in any way */
        if (strchr("0123456789+-e", *from))
            *to++ = *from;
        else if (to == digits || to[-1] != '.')
            *to++ = '.';
    }
    *to = 0;
    return job_format(job, signbit(value) ? "(%s%s%s)" : "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0",
                      t == DT_F32 ? "f" : "");
}

const char *render_constant(Job *job, DType t, Scalar value) {
    if (dtype_is_float(t)) return render_float(job, dtype_widened(t), value.f);
    if ((t == DT_I32 || t == DT_BOOL) && value.i > INT32_MIN)
        return job_format(job, value.i < 0 ? "(%" PRId64 ")" : "%" PRId64, value.i);
    return job_format(job, "(%s)0x%" PRIx64 "u", value_type(t), dtype_size(t) == 8 ? value.u : (uint32_t)value.u);
}

const char *render_operator(Op op) {
    static const char *const operators[OP_COUNT] = {
        [OP_NEG] = "-",  [OP_NOT] = "~",  [OP_ADD] = "+", [OP_SUB] = "-", [OP_MUL] = "*",
        [OP_DIV] = "/",  [OP_REM] = "%",  [OP_AND] = "&", [OP_OR] = "|",  [OP_XOR] = "^",
        [OP_SHL] = "<<", [OP_SHR] = ">>", [OP_EQ] = "==", [OP_LT] = "<",  [OP_LE] = "<="};
    return operators[op];
}

static const char *render_float_operation(Job *job, Op op, DType t, const char *a, const char *b) {
    const char *suffix = t == DT_F32 ? "f" : "";
    if (op_is_math(op) || op == OP_ABS)
        return job_format(job, "%s%s(%s)", op == OP_ABS ? "fabs" : op_info[op].name, suffix, a);
    if (op == OP_POW || op == OP_REM)
        return job_format(job, "%s%s(%s, %s)", op == OP_POW ? "pow" : "fmod", suffix, a, b);
    if (op == OP_MIN || op == OP_MAX || op == OP_ROUNDED_MUL)
        return job_format(job, "%s_%s(%s, %s)", op_info[op].name, value_type(t), a, b);
    return op == OP_NEG ? job_format(job, "-%s", a) : job_format(job, "%s %s %s", a, render_operator(op), b);
}

const char *render_ordering(Job *job, Op op, const char *a, const char *compared, const char *b) {
    if (op == OP_LT || op == OP_LE) return job_format(job, "%s %s %s", compared, render_operator(op), b);
    return job_format(job, "%s %s %s ? %s : %s", compared, op == OP_MIN ? "<" : ">", b, a, b);
}

const char *render_operation(Job *job, Op op, DType t, const char *a, const char *b) {
    if (dtype_is_float(t)) return render_float_operation(job, op, dtype_widened(t), a, b);
    const char *wide = dtype_size(t) == 8 ? "u64" : "u32", *type = value_type(t);
    if (op_is_ordering(op))
        return render_ordering(job, op, a, t == DT_I32 || t == DT_I64 ? job_format(job, "opaque_%s(%s)", type, a) : a,
                               b);
    if (op == OP_NOT) return t == DT_BOOL ? job_format(job, "!%s", a) : job_format(job, "(%s)~%s", type, a);
    const char *result = job_format(job, "(%s)%s", type, dtype_size(t) < 4 ? "in_32_bits" : "");
    if (op == OP_NEG) return job_format(job, "%s(0 - (%s)%s)", result, wide, a);
    if (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_SHL) /* only unsigned arithmetic wraps */
        return job_format(job, "%s((%s)%s %s (%s)%s)", result, wide, a, render_operator(op), wide, b);
    return job_format(job, "%s %s %s", a, render_operator(op), b);
}

const char *render_loaded(Job *job, DType stored, const char *element) {
    if (stored == DT_BOOL) return job_format(job, "(%s != 0)", element);
    return dtype_is_half(stored) ? job_format(job, "%s_to_f32(%s)", value_type(stored), element) : element;
}

const char *render_stored(Job *job, DType stored, const char *value) {
    return dtype_is_half(stored) ? job_format(job, "f32_to_%s(%s)", value_type(stored), value) : value;
}

const char *emit_operation(Emitter *e, Op op, DType t, const char *a, const char *b) {
    return e->syntax ? e->syntax->operation(e, op, t, a, b) : render_operation(e->exprs->job, op, t, a, b);
}

const char *emit_literal(Emitter *e, DType t, Scalar value) {
    return e->syntax ? e->syntax->literal(e, t, value) : render_constant(e->exprs->job, t, value);
}

const char *emit_element(Emitter *e, Buffer buffer, const char *index) {
    if (e->syntax) return e->syntax->element(e, buffer, index);
    return render_loaded(e->exprs->job, buffer.tensor->dtype, FORMAT("%s[%s]", emit_buffer(e, buffer, false), index));
}

void emit_set_element(Emitter *e, Buffer buffer, const char *index, const char *value) {
    if (e->syntax)
        e->syntax->set_element(e, buffer, index, value);
    else
        emit_line(e, "%s[%s] = %s;", emit_buffer(e, buffer, true), index,
                  render_stored(e->exprs->job, buffer.tensor->dtype, value));
}

static const char *render_conversion(Emitter *e, const Expr *value, const char *a) {
    Job *job = e->exprs->job;
    DType from = value->sources[0]->dtype, to = value->dtype, via = value->via;
    if (value->op == OP_CAST)
        return dtype_is_half(via) ? render_loaded(job, via, render_stored(job, via, a))
                                  : FORMAT("(%s)%s", value_type(to), a);
    if (dtype_is_half(via))
        return to == DT_F32 ? render_loaded(job, via, FORMAT("(%s)%s", value_type(via), a))
                            : render_stored(job, via, a);
    return dtype_is_float(to) ? FORMAT("%s_from_bits(%s)", value_type(to), a)
                              : FORMAT("(%s)%s_bits(%s)", value_type(to), value_type(from), a);
}

static const char *render_sum(Emitter *e, const Expr *sum) {
    Text text = {.job = e->exprs->job};
    for (int s = 0; s < sum->count; s++) {
        int64_t scale = sum->scales[s];
        text_printf(&text, "%s%s", scale < 0 ? (s ? " - " : "-") : (s ? " + " : ""), emit_value(e, sum->sources[s]));
        if (llabs(scale) != 1) text_printf(&text, " * %lld", llabs(scale));
    }
    if (sum->value.i) text_printf(&text, " %c %lld", sum->value.i < 0 ? '-' : '+', llabs(sum->value.i));
    return text_string(&text);
}

static const char *render_scalar(Emitter *e, const Expr *value) {
    Job *job = e->exprs->job;
    if (value->op == OP_VAR) job_fail(job, SPRAT_UNSUPPORTED, "a kernel uses a variable outside its loop");
    if (value->op == OP_SUM) return render_sum(e, value);
    const char *special = value->op == OP_LOAD && e->render_load ? e->render_load(e, value) : NULL;
    if (!special && e->render_quicker) special = e->render_quicker(e, value);
    if (!special && e->syntax) special = e->syntax->value(e, value);
    if (special) return special;
    const char *a = emit_value(e, value->sources[0]), *b = value->count > 1 ? emit_value(e, value->sources[1]) : "";
    if (op_is_ordering(value->op) && dtype_is_int(value->sources[0]->dtype) &&
        (value->sources[0]->op == OP_CONST || value->sources[1]->op == OP_CONST))
        return render_ordering(job, value->op, a, a, b); /* the compiler should see the bounds of an index */
    switch (value->op) {
    case OP_QUOTIENT:
    case OP_MODULO:
        return FORMAT("(i32)((u32)%s %c %" PRId64 "u)", a, value->op == OP_MODULO ? '%' : '/', value->value.i);
    case OP_LOAD: {
        const char *loaded = emit_element(e, value->buffer, a);
        return expr_is_guarded(value) ? FORMAT("%s ? %s : 0", b, loaded) : loaded;
    }
    case OP_SELECT: return FORMAT("%s ? %s : %s", a, b, emit_value(e, value->sources[2]));
    case OP_CAST:
    case OP_BITCAST: return render_conversion(e, value, a);
    default: return render_operation(job, value->op, value->sources[0]->dtype, a, b);
    }
}

const char *emit_value(Emitter *e, const Expr *value) {
    if (value->op == OP_CONST) return emit_literal(e, value->dtype, value->value);
    if (emit_is_named(e, value)) return e->names.items[value->id];
    const char *name = value->variables & e->varying
                           ? e->render_varying(e, value)
                           : emit_temporary(e, value_type(value->dtype), "%s", render_scalar(e, value));
    emit_bind(e, value, name);
    return name;
}

void emit_store(Emitter *e, Buffer buffer, const Expr *index, const Expr *value) {
    const char *stored = emit_value(e, value);
    emit_set_element(e, buffer, emit_value(e, index), stored);
}
