/* Expressions in GLSL. A narrow integer is held in a word, extended by its sign, and a wide one in a pair of words. So
 * no device needs more than 32-bit integers. */
#include "backend/vulkan/vulkan.h"

#include <inttypes.h>
#include <math.h>

#undef FORMAT
#define FORMAT(...) job_format(e->exprs->job, __VA_ARGS__)

static bool is_wide(DType t) { return t == DT_I64 || t == DT_U64; }

static const char *literal(Emitter *e, DType t, Scalar value) {
    if (t == DT_BOOL) return value.i ? "true" : "false";
    if (dtype_size(t) == 8) {
        const char *words = FORMAT("u64(0x%xu, 0x%xu)", (uint32_t)value.u, (uint32_t)(value.u >> 32));
        return t == DT_F64 ? FORMAT("f64_from_bits(%s)", words) : words;
    }
    if (dtype_is_unsigned(t)) return FORMAT("%uu", (uint32_t)value.u);
    if (dtype_is_signed(t))
        return value.i == INT32_MIN ? "i32(0x80000000u)" : render_constant(e->exprs->job, DT_I32, value);
    if (isnormal((float)value.f) || value.f == 0) return render_constant(e->exprs->job, DT_F32, value);
    uint32_t bits;
    scalar_store(DT_F32, &bits, 0, value);
    return FORMAT("f32_from_bits(0x%xu)", bits);
}

/* Drops the bits that a narrow type has no room for. */
static const char *wrapped(Emitter *e, DType t, const char *word) {
    return dtype_size(t) < 4 ? FORMAT("bitfieldExtract(%s, 0, %d)", word, 8 * dtype_size(t)) : FORMAT("(%s)", word);
}

static const char *bool_operation(Emitter *e, Op op, const char *a, const char *b) {
    if (op == OP_NOT) return FORMAT("!%s", a);
    const char *sign = op == OP_AND || op == OP_MIN ? "&&" : op == OP_OR || op == OP_MAX ? "||" : "!=";
    return FORMAT("(%s %s %s)", a, op == OP_EQ ? "==" : sign, b);
}

static const char *float_operation(Emitter *e, Op op, DType t, const char *a, const char *b) {
    const char *suffix = t == DT_F64 ? "d" : "f";
    if (op == OP_ABS) return FORMAT("abs(%s)", a);
    if (op == OP_NEG) return FORMAT("(-%s)", a);
    if (op_is_math(op)) return FORMAT("%s%s(%s)", op_info[op].name, suffix, a);
    if (render_operator(op) && op != OP_DIV && op != OP_REM) return FORMAT("(%s %s %s)", a, render_operator(op), b);
    return FORMAT("%s%s(%s, %s)", op_info[op].name, suffix, a, b);
}

static const char *wide_operation(Emitter *e, Op op, DType t, const char *a, const char *b) {
    if (op == OP_NOT) return FORMAT("(~%s)", a);
    if (op == OP_NEG) return FORMAT("neg_u64(%s)", a);
    if (op == OP_AND || op == OP_OR || op == OP_XOR || op == OP_EQ)
        return FORMAT("(%s %s %s)", a, render_operator(op), b);
    bool ignores_sign = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_SHL;
    return FORMAT("%s_%s(%s, %s)", op_info[op].name, value_type(ignores_sign ? DT_U64 : t), a, b);
}

static const char *plain_operation(Emitter *e, Op op, DType t, const char *a, const char *b) {
    if (t == DT_BOOL) return bool_operation(e, op, a, b);
    if (dtype_is_float(t)) return float_operation(e, op, t, a, b);
    if (is_wide(t)) return wide_operation(e, op, t, a, b);
    if (op == OP_MIN || op == OP_MAX) return FORMAT("%s(%s, %s)", op_info[op].name, a, b);
    if (op == OP_REM) return FORMAT("remainder(%s, %s)", a, b);
    if (op == OP_NEG || op == OP_NOT) return wrapped(e, t, FORMAT("%s%s", render_operator(op), a));
    bool may_overflow = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_SHL;
    return wrapped(e, may_overflow ? t : DT_I32, FORMAT("%s %s %s", a, render_operator(op), b));
}

/* NVIDIA's compiler drops a negation when it merges two minimums or maximums. It finds none to merge if it cannot tell
 * that what is compared is what is chosen. */
static const char *operation(Emitter *e, Op op, DType t, const char *a, const char *b) {
    if (t != DT_I32 || !op_is_ordering(op)) return plain_operation(e, op, t, a, b);
    return FORMAT("(%s)", render_ordering(e->exprs->job, op, a, FORMAT("%s * i32(UNKNOWN_ONE)", a), b));
}

/* False for most indices, which can so be compared plainly. */
static bool may_be_negation(const Expr *value) {
    if (value->op == OP_CONST || value->op == OP_LOAD || value->low >= 0) return false;
    bool may = value->op != OP_SUM;
    for (int s = 0; !may && s < value->count; s++) may = value->scales[s] < 0 || may_be_negation(value->sources[s]);
    return may;
}

static const char *cast(Emitter *e, DType from, DType to, const char *a) {
    if (from == DT_BOOL)
        return FORMAT("%s ? %s : %s", a, literal(e, to, scalar_cast(DT_I32, to, (Scalar){.i = 1})),
                      literal(e, to, (Scalar){0}));
    if (to == DT_BOOL) return FORMAT("%s != %s", a, literal(e, from, (Scalar){0}));
    if (is_wide(to)) return is_wide(from) ? a : FORMAT("widen(%s)", a);
    if (is_wide(from) && dtype_is_float(to)) return FORMAT("%s_to_%s(%s)", value_type(from), value_type(to), a);
    return wrapped(e, to, FORMAT("%s(%s%s)", value_type(to), a, is_wide(from) ? ".x" : ""));
}

static const char *conversion(Emitter *e, const Expr *value, const char *a) {
    Job *job = e->exprs->job;
    DType from = value->sources[0]->dtype, to = value->dtype, via = value->via;
    if (value->op == OP_CAST)
        return dtype_is_half(via) ? render_loaded(job, via, render_stored(job, via, a)) : cast(e, from, to, a);
    if (dtype_is_half(via)) return to == DT_F32 ? render_loaded(job, via, a) : render_stored(job, via, a);
    if (dtype_is_float(from) && from == to) return a;
    return dtype_is_float(to) ? FORMAT("%s_from_bits(%s(%s))", value_type(to), to == DT_F32 ? "u32" : "u64", a)
                              : FORMAT("%s(%s_bits(%s))", value_type(to), value_type(from), a);
}

/* Whether a quotient's last places can show: in what the kernel stores, or by crossing a step on the way there. */
static bool shows_last_places(const Kernel *k) {
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++) {
        const Expr *each = all.items[i];
        bool is_step = each->op == OP_FLOOR || each->op == OP_CEIL || each->op == OP_ROUND || each->op == OP_REM;
        if (each->count && dtype_is_float(each->sources[0]->dtype) && (is_step || !dtype_is_float(each->dtype)))
            return true;
    }
    return k->target.tensor->dtype != DT_F16;
}

static const char *expression(Emitter *e, const Expr *value) {
    if (value->op == OP_SELECT) return NULL;
    const char *a = emit_value(e, value->sources[0]), *b = value->count > 1 ? emit_value(e, value->sources[1]) : "";
    if (value->op == OP_QUOTIENT || value->op == OP_MODULO)
        return FORMAT("i32(u32(%s) %c %" PRId64 "u)", a, value->op == OP_MODULO ? '%' : '/', value->value.i);
    if (value->op == OP_CAST || value->op == OP_BITCAST) return conversion(e, value, a);
    bool may_be_rough = (value->op == OP_DIV || value->op == OP_SQRT) && value->dtype == DT_F32 &&
                        !shows_last_places(((const Part *)e->dialect)->kernel);
    if (may_be_rough) return value->op == OP_DIV ? FORMAT("%s / %s", a, b) : FORMAT("sqrt(%s)", a);
    bool is_plain = !may_be_negation(value->sources[0]) && !may_be_negation(value->sources[value->count - 1]);
    return (is_plain ? plain_operation : operation)(e, value->op, value->sources[0]->dtype, a, b);
}

const Syntax glsl_syntax = {expression, literal, operation, glsl_element, glsl_set_element};
