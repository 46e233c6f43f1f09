#include "kernel/codes.h"

#include <math.h>

static bool is_small_whole(double value) { return value == rint(value) && fabs(value) <= UINT16_MAX; }

const Expr *unless_nan(const Expr *value, double otherwise) {
    if (value->op != OP_SELECT || value->sources[2]->op != OP_CONST || value->sources[2]->value.f != otherwise)
        return NULL;
    const Expr *test = value->sources[0], *x = value->sources[1];
    return test->op == OP_EQ && test->sources[0] == x && test->sources[1] == x ? x : NULL;
}

Code code_of(const Expr *e) {
    const Code none = {0};
    if (e->op != OP_CAST || !dtype_is_narrow_int(e->dtype)) return none;
    const Expr *lowered = e->sources[0], *raised = has_float_constant(lowered, OP_MIN) ? lowered->sources[0] : NULL;
    const Expr *y = raised && has_float_constant(raised, OP_MAX) ? unless_nan(raised->sources[0], 0) : NULL;
    if (!y) return none;
    Code code = {.low = right_constant(raised), .high = right_constant(lowered)};
    if (has_float_constant(y, OP_SUB)) code.zero = -right_constant(y), y = y->sources[0];
    if (y->op != OP_ROUND || code.low > 0 || code.high < 0) return none;
    code.x = y->sources[0];
    return is_small_whole(code.zero) && is_small_whole(code.low) && is_small_whole(code.high) ? code : none;
}

Code code_under(const Expr *number, double *centre) {
    bool is_centred = has_float_constant(number, OP_SUB) && is_small_whole(right_constant(number));
    const Expr *cast = is_centred ? number->sources[0] : number;
    *centre = is_centred ? right_constant(number) : 0;
    return cast->op == OP_CAST && cast->via == DT_F32 ? code_of(cast->sources[0]) : (Code){0};
}
