#include "graph/op.h"

#include <math.h>

#define MATH_INFO(op, name) [OP_##op] = {#name, 1, ON_FLOAT},
#define ARITHMETIC_INFO(op, name, arity, accepts) [OP_##op] = {#name, arity, accepts},
#define STRUCTURAL_INFO(op, name) [OP_##op] = {#name, 0, ON_ANY},
const OpInfo op_info[OP_COUNT] = {MATH_OPS(MATH_INFO) ARITHMETIC_OPS(ARITHMETIC_INFO) STRUCTURAL_OPS(STRUCTURAL_INFO)};

#define MATH_CASE(op, name) \
    case OP_##op: return name(a);

static double apply_float(Op op, double a, double b) {
    switch (op) {
        MATH_OPS(MATH_CASE)
    case OP_NEG: return -a;
    case OP_ABS: return fabs(a);
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_REM: return fmod(a, b);
    case OP_POW: return pow(a, b);
    case OP_MIN: return a < b || isnan(a) ? a : b;
    default: return a > b || isnan(a) ? a : b;
    }
}

static bool less(DType t, Scalar a, Scalar b) {
    return dtype_is_float(t) ? a.f < b.f : dtype_is_signed(t) ? a.i < b.i : a.u < b.u;
}

static uint64_t divide(Op op, DType t, Scalar a, Scalar b) {
    if (b.u == 0) return 0;
    if (!dtype_is_signed(t)) return op == OP_DIV ? a.u / b.u : a.u % b.u;
    if (b.i == -1) return op == OP_DIV ? -a.u : 0;
    return (uint64_t)(op == OP_DIV ? a.i / b.i : a.i % b.i);
}

static uint64_t apply_int(Op op, DType t, Scalar a, Scalar b) {
    bool negative = dtype_is_signed(t) && a.i < 0, shifts_out = b.u >= 8U * (unsigned)dtype_size(t);
    switch (op) {
    case OP_NEG: return -a.u;
    case OP_ABS: return negative ? -a.u : a.u;
    case OP_NOT: return t == DT_BOOL ? !a.u : ~a.u;
    case OP_ADD: return a.u + b.u;
    case OP_SUB: return a.u - b.u;
    case OP_MUL: return a.u * b.u;
    case OP_MIN: return less(t, a, b) ? a.u : b.u;
    case OP_MAX: return less(t, a, b) ? b.u : a.u;
    case OP_AND: return a.u & b.u;
    case OP_OR: return a.u | b.u;
    case OP_XOR: return a.u ^ b.u;
    case OP_SHL: return shifts_out ? 0 : a.u << b.u;
    case OP_SHR: return negative ? ~(shifts_out ? 0 : ~a.u >> b.u) : shifts_out ? 0 : a.u >> b.u;
    default: return divide(op, t, a, b);
    }
}

Scalar op_apply(Op op, DType operand, DType result, const Scalar *operands) {
    Scalar a = operands[0], b = operands[op_info[op].arity > 1];
    if (op == OP_SELECT) return a.i ? b : operands[2];
    if (op == OP_CAST) return scalar_cast(operand, result, a);
    if (op == OP_BITCAST) {
        uint64_t bits = 0;
        scalar_store(operand, &bits, 0, a);
        return scalar_load(result, &bits, 0);
    }
    if (op_is_comparison(op)) {
        bool equal = dtype_is_float(operand) ? a.f == b.f : a.u == b.u;
        return (Scalar){.i = (op != OP_LT && equal) || (op != OP_EQ && less(operand, a, b))};
    }
    if (dtype_is_float(operand)) return (Scalar){.f = apply_float(op, a.f, b.f)};
    return (Scalar){.u = apply_int(op, operand, a, b)};
}

Scalar op_identity(Op combine, DType t) {
    if (combine == OP_MIN) return scalar_highest(t);
    if (combine == OP_MAX) return scalar_lowest(t);
    return scalar_cast(DT_I32, t, (Scalar){.i = combine == OP_MUL});
}
