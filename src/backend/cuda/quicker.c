/* Expressions that embedded/quicker.cuh computes in fewer instructions. A large contraction waits for its epilogue. */
#include "backend/cuda/cuda.h"

#include "kernel/codes.h"
#include <math.h>

/* What a code rounds is top / scale. */
typedef struct {
    const Expr *top;
    double scale;
} Quotient;

static Quotient quotient_in(Code c) {
    bool divides = has_float_constant(c.x, OP_DIV) && right_constant(c.x) > 0x1p-60 && right_constant(c.x) < 0x1p60;
    return divides ? (Quotient){c.x->sources[0], right_constant(c.x)} : (Quotient){c.x, 1};
}

static bool is_byte_code(Code c) { return c.x && c.high - c.low <= UINT8_MAX; }

static const char *number(Emitter *e, double value) { return emit_literal(e, DT_F32, (Scalar){.f = (float)value}); }

static const char *render_quotient(Emitter *e, const char *x, double scale) {
    return scale == 1
               ? x
               : job_format(e->exprs->job, "divide_finite(%s, %s, %s)", x, number(e, scale), number(e, 1 / scale));
}

/* Whether the top is a multiple of a byte contraction's sum, and the scale has too many digits to make true ties. Then
 * the rounding of the multiple has already decided which way a near tie goes, and so may one more. */
static bool has_no_ties(const Emitter *e, Quotient q) {
    const Contraction *product = ((const Part *)e->dialect)->kernel->product;
    int exponent = 0;
    double digits = ldexp(frexp(q.scale, &exponent), 20);
    if (!product || !sums_bytes(product) || !expr_depends(q.top, product->sum) || digits == rint(digits)) return false;
    ExprList all = expr_reach(e->exprs, &q.top, 1);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_ROUND) return false;
    return true;
}

/* A float that is the code plus ROUNDING_OFFSET, less `odd`. */
typedef struct {
    const char *source;
    int odd; /* adding an odd zero point before rounding would turn ties the wrong way */
} Rounded;

static Rounded render_rounded(Emitter *e, Code c) {
    Job *job = e->exprs->job;
    Quotient q = quotient_in(c);
    const char *x = emit_value(e, q.top);
    if (c.low < 0) x = job_format(job, "%s == %s ? %s : %s", x, x, x, number(e, -c.zero * q.scale));
    double range = c.high - c.low;
    if (range > 0 && has_no_ties(e, q))
        return (Rounded){job_format(job, "fmaf(__saturatef(fmaf(%s, %s, %s)), %s, %s)", x,
                                    number(e, 1 / (q.scale * range)), number(e, (c.zero - c.low) / range),
                                    number(e, range), number(e, ROUNDING_OFFSET + c.low))};
    x = job_format(job, "fminf(fmaxf(%s, %s), %s)", x, number(e, (c.low - c.zero) * q.scale),
                   number(e, (c.high - c.zero) * q.scale));
    int odd = (int)c.zero & 1;
    return (Rounded){
        job_format(job, "__fadd_rn(%s, %s)", render_quotient(e, x, q.scale), number(e, ROUNDING_OFFSET + c.zero - odd)),
        odd};
}

/* A bound on the size of what is made of bytes and constants; infinite for anything else. */
static double largest(const Expr *e, int depth) {
    if (e->op == OP_CONST) return fabs(e->value.f);
    if (e->op == OP_CAST) return dtype_size(e->sources[0]->dtype) == 1 ? UINT8_MAX : INFINITY;
    bool is_product = e->op == OP_MUL || e->op == OP_ROUNDED_MUL;
    if (!depth || (!is_product && e->op != OP_ADD && e->op != OP_SUB && e->op != OP_MAX)) return INFINITY;
    double a = largest(e->sources[0], depth - 1), b = largest(e->sources[1], depth - 1);
    double bound = is_product ? a * b : a + b;
    return bound < 0x1p60 ? bound : INFINITY;
}

static const char *render_byte(Emitter *e, DType t, Code c) {
    enum { MOST_DEPTH = 5 };
    Job *job = e->exprs->job;
    Quotient q = quotient_in(c);
    if (c.zero == 0 && c.low == 0 && c.high == UINT8_MAX && isfinite(largest(q.top, MOST_DEPTH)))
        return job_format(job, "nearest_u8(%s)", render_quotient(e, emit_value(e, q.top), q.scale));
    Rounded rounded = render_rounded(e, c);
    return job_format(job, "(%s)(f32_bits(%s) + %d)", value_type(t), rounded.source, rounded.odd);
}

static bool is_one_plus_erf(const Expr *e) {
    return has_float_constant(e, OP_ADD) && right_constant(e) == 1 && e->sources[0]->op == OP_ERF;
}

static bool has_word(const Expr *e, Op op, uint64_t word) {
    return e->op == op && e->dtype == DT_U32 && e->sources[1]->op == OP_CONST && e->sources[1]->value.u == word;
}

/* NULL unless it is a word made of the same byte of four others. */
static const char *render_same_bytes(Emitter *e, const Expr *rest) {
    const Expr *shifts[4];
    for (int i = 0; i < COUNT(shifts); i++) {
        bool is_last = i == COUNT(shifts) - 1;
        if (!is_last && (rest->op != OP_OR || !has_word(rest->sources[0], OP_SHL, 8))) return NULL;
        const Expr *byte = is_last ? rest : rest->sources[1];
        if (!has_word(byte, OP_AND, UINT8_MAX) || byte->sources[0]->op != OP_SHR) return NULL;
        shifts[i] = byte->sources[0];
        if (shifts[i]->sources[1] != shifts[0]->sources[1]) return NULL;
        rest = rest->sources[0]->sources[0];
    }
    const Expr *bits = shifts[0]->sources[1];
    if (bits->op != OP_CAST || bits->sources[0]->dtype != DT_I32 || !index_is_multiple(bits->sources[0], 8) ||
        bits->sources[0]->low < 0 || bits->sources[0]->high > 24)
        return NULL;
    const char *arguments = emit_value(e, bits);
    for (int i = 0; i < COUNT(shifts); i++)
        arguments = job_format(e->exprs->job, "%s, %s", arguments, emit_value(e, shifts[i]->sources[0]));
    return job_format(e->exprs->job, "same_bytes(%s)", arguments);
}

/* A quotient by 1 + exp(y), as in a sigmoid. */
static bool is_logistic(const Expr *e) {
    const Expr *divisor = e->op == OP_DIV ? e->sources[1] : e;
    return divisor != e && has_float_constant(divisor, OP_ADD) && right_constant(divisor) == 1 &&
           divisor->sources[0]->op == OP_EXP;
}

static bool stores_halves(const Emitter *e) {
    return dtype_is_half(((const Part *)e->dialect)->kernel->target.tensor->dtype);
}

const char *render_quicker(Emitter *e, const Expr *value) {
    Job *job = e->exprs->job;
    if (is_one_plus_erf(value))
        return job_format(job, "one_plus_erf(%s)", emit_value(e, value->sources[0]->sources[0]));
    if (is_logistic(value) && stores_halves(e)) {
        const char *top = emit_value(e, value->sources[0]);
        return job_format(job, "%s * over_one_plus_exp(%s)", top,
                          emit_value(e, value->sources[1]->sources[0]->sources[0]));
    }
    if (has_float_constant(value, OP_DIV) && right_constant(value) > 0x1p-20 && right_constant(value) < 0x1p20 &&
        stores_halves(e))
        return job_format(job, "divide_quickly(%s, %s, %s)", emit_value(e, value->sources[0]),
                          number(e, right_constant(value)), number(e, 1 / right_constant(value)));
    if (value->op == OP_OR) return render_same_bytes(e, value);
    if (is_byte_code(code_of(value))) return render_byte(e, value->dtype, code_of(value));

    /* A code that turns back into a number need not leave its float. */
    double centre;
    Code code = code_under(value, &centre);
    if (!is_byte_code(code)) return NULL;
    Rounded rounded = render_rounded(e, code);
    return job_format(job, "%s - %s", rounded.source, number(e, ROUNDING_OFFSET - rounded.odd + centre));
}

int64_t instructions_for(const Expr *e) {
    if (e->op == OP_ERF) return 12;
    if (is_logistic(e)) return -14; /* its exponential is counted too */
    if (e->op == OP_DIV) return e->sources[1]->op == OP_CONST ? 3 : 10;
    if (e->op == OP_ROUND) return -5; /* it mostly makes a code, and the steps that follow it then vanish */
    return op_is_math(e->op) || e->op == OP_POW || e->op == OP_REM ? 20 : 1;
}
