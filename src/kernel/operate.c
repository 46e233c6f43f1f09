#include "kernel/operate.h"

#include <math.h>

static const Expr *number(Exprs *x, DType t, int64_t value) {
    return expr_const(x, t, scalar_cast(DT_I64, t, (Scalar){.i = value}));
}

static const Expr *equals(Exprs *x, const Expr *a, int64_t value) {
    return expr_binary(x, OP_EQ, a, number(x, a->dtype, value));
}

static const Expr *divide(Exprs *x, Op op, const Expr *a, const Expr *b) {
    DType t = a->dtype;
    const Expr *by_zero = equals(x, b, 0), *negates = dtype_is_signed(t) ? equals(x, b, -1) : expr_bool(x, false);
    const Expr *safe = expr_select(x, expr_binary(x, OP_OR, by_zero, negates), number(x, t, 1), b);
    const Expr *result = expr_binary(x, op, a, safe);
    if (op == OP_REM) return result;
    return expr_select(x, by_zero, number(x, t, 0), expr_select(x, negates, expr_unary(x, OP_NEG, a), result));
}

static const Expr *shift(Exprs *x, Op op, const Expr *a, const Expr *b) {
    DType t = a->dtype;
    const Expr *last = number(x, t, 8 * dtype_size(t) - 1), *amount = expr_binary(x, OP_AND, b, last);
    const Expr *emptied = op == OP_SHR && dtype_is_signed(t) ? expr_binary(x, OP_SHR, a, last) : number(x, t, 0);
    return expr_select(x, expr_binary(x, OP_EQ, amount, b), expr_binary(x, op, a, amount), emptied);
}

static const Expr *saturate(Exprs *x, const Expr *a, DType t) {
    const Expr *lowest = expr_const(x, a->dtype, (Scalar){.f = (double)scalar_lowest(t).i});
    if (dtype_size(t) < 4) { /* both ends are exact in any float */
        const Expr *highest = expr_const(x, a->dtype, (Scalar){.f = (double)scalar_highest(t).i});
        a = expr_select(x, expr_binary(x, OP_EQ, a, a), a, number(x, a->dtype, 0));
        return expr_convert(x, OP_CAST, expr_binary(x, OP_MIN, expr_binary(x, OP_MAX, a, lowest), highest), t, t);
    }
    const Expr *past_highest = expr_const(x, a->dtype, (Scalar){.f = ldexp(1, 8 * dtype_size(t) - dtype_is_signed(t))});
    const Expr *fits = expr_binary(x, OP_LT, a, past_highest); /* false for NaN, which so becomes 0 */
    const Expr *safe = expr_binary(x, OP_MAX, expr_select(x, fits, a, number(x, a->dtype, 0)), lowest);
    return expr_select(x, expr_binary(x, OP_LE, past_highest, a), expr_const(x, t, scalar_highest(t)),
                       expr_convert(x, OP_CAST, safe, t, t));
}

const Expr *as_stored(Exprs *x, const Expr *a, DType t) {
    bool exact =
        a->op == OP_LOAD ? a->buffer.tensor->dtype == t : a->op == OP_CONST || (a->op == OP_CAST && a->via == t);
    return dtype_is_half(t) && !exact ? expr_convert(x, OP_CAST, a, DT_F32, t) : a;
}

static const Expr *cast(Exprs *x, const Expr *a, DType from, DType to) {
    if (!dtype_is_float(to)) a = as_stored(x, a, from);
    if (to == DT_BOOL) return expr_unary(x, OP_NOT, equals(x, a, 0));
    if (dtype_is_float(from) && dtype_is_int(to)) return saturate(x, a, to);
    if (dtype_is_half(to) && dtype_size(from) == 1) to = DT_F32; /* either half holds every byte exactly */
    if (dtype_is_half(to)) return expr_convert(x, OP_CAST, expr_convert(x, OP_CAST, a, DT_F32, DT_F32), DT_F32, to);
    return expr_convert(x, OP_CAST, a, to, to);
}

static const Expr *bitcast(Exprs *x, const Expr *a, DType from, DType to) {
    if (dtype_is_half(from)) a = expr_convert(x, OP_BITCAST, a, DT_U16, from);
    if (!dtype_is_half(to))
        return expr_convert(x, dtype_is_float(a->dtype) || dtype_is_float(to) ? OP_BITCAST : OP_CAST, a, to, to);
    return expr_convert(x, OP_BITCAST, expr_convert(x, OP_CAST, a, DT_U16, DT_U16), DT_F32, to);
}

/* Dividing by a power of two is exactly multiplying by its inverse, which is much cheaper. */
static const Expr *divide_floats(Exprs *x, const Expr *a, const Expr *b) {
    int exponent = 0;
    if (b->op == OP_CONST && fabs(frexp(b->value.f, &exponent)) == 0.5 && exponent > -100 && exponent < 100)
        return expr_binary(x, OP_MUL, a, expr_const(x, b->dtype, (Scalar){.f = 1 / b->value.f}));
    return expr_binary(x, OP_DIV, a, b);
}

const Expr *operate(Exprs *x, const Node *node, const Expr *const *operands) {
    Op op = node->op;
    DType t = node->sources[0]->dtype;
    const Expr *a = operands[0], *b = operands[node->source_count > 1];
    if (op == OP_SELECT) return expr_select(x, a, b, operands[2]);
    if (op == OP_CAST) return node->as.is_loose ? a : cast(x, a, t, node->dtype);
    if (op == OP_BITCAST) return bitcast(x, a, t, node->dtype);
    if (op_is_comparison(op) || op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND || op == OP_REM) {
        a = as_stored(x, a, t);
        b = as_stored(x, b, t);
    }
    if (op == OP_SHL || op == OP_SHR) return shift(x, op, a, b);
    if ((op == OP_DIV || op == OP_REM) && dtype_is_int(t)) return divide(x, op, a, b);
    if (op == OP_DIV) return divide_floats(x, a, b);
    if (op == OP_ABS && dtype_is_int(t))
        return dtype_is_signed(t) ? expr_binary(x, OP_MAX, a, expr_unary(x, OP_NEG, a)) : a;
    if (op == OP_POW && b->op == OP_CONST && b->value.f == 3)
        return expr_binary(x, OP_MUL, expr_binary(x, OP_MUL, a, a), a);
    return node->source_count == 1 ? expr_unary(x, op, a) : expr_binary(x, op, a, b);
}

const Expr *without_final_rounding(const Expr *value, DType t) {
    return value->op == OP_CAST && dtype_is_half(t) && value->via == t ? value->sources[0] : value;
}
