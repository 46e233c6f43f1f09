#include "backend/cpu/vector.h"

#include "kernel/codes.h"
#include <math.h>

static bool varies(const CpuRoutine *r, const Expr *value) { return value->variables & r->emitter.varying; }

static const char *element_type(DType stored) { return dtype_is_half(stored) ? "u16" : memory_type(stored); }

const Expr *lanes_of_block(CpuRoutine *r, const Expr *block, int64_t extent) {
    Exprs *x = r->kernel->exprs;
    int64_t lanes = r->target->lanes, unit = min64(extent & -extent, lanes); /* every start is a multiple of this */
    r->active = (int)min64(extent, lanes);
    if (extent <= lanes) return extent == 1 ? index_const(x, 0) : r->lane;
    const Expr *units = index_scale_add(x, block, lanes / unit, index_const(x, 0));
    return index_scale_add(x, index_min(x, units, (extent - lanes) / unit), unit, r->lane);
}

/* With the constant added last, accesses that differ only in that share one register. */
const char *emit_address(CpuRoutine *r, Buffer buffer, bool written, const Expr *index) {
    Emitter *e = &r->emitter;
    int64_t offset = index->op == OP_SUM ? index->value.i : 0;
    const char *name = emit_buffer(e, buffer, written), *rest = emit_value(e, index_offset(e->exprs, index, -offset));
    return offset ? FORMAT("%s + %s + %" PRId64, name, rest, offset) : FORMAT("%s + %s", name, rest);
}

void bind_vector(CpuRoutine *r, const Expr *variable, const char *name) {
    r->emitter.varying |= variable->variables;
    emit_bind(&r->emitter, variable, name);
}

const char *emit_vector(CpuRoutine *r, const Expr *value) {
    const char *name = emit_value(&r->emitter, value);
    return varies(r, value) ? name : FORMAT("splat_%s(%s)", lane_type(value->dtype), name);
}

const char *render_vector_select(Job *job, DType t, const char *mask, const char *a, const char *b) {
    return job_format(job, "blend(v_i%d, %s, %s, %s)", dtype_size(t) == 8 ? 64 : 32, mask, a, b);
}

/* The instructions in math.h's version of a function, or 0 if it has none. */
static const int function_costs[OP_COUNT] = {
    [OP_ABS] = 1,  [OP_FLOOR] = 1,  [OP_CEIL] = 1,  [OP_ROUND] = 1,  [OP_SQRT] = 8,  [OP_EXP] = 14,
    [OP_LOG] = 24, [OP_EXPM1] = 24, [OP_ERF] = 20,  [OP_LOG1P] = 36, [OP_TANH] = 18, [OP_SIN] = 26,
    [OP_COS] = 28, [OP_ATAN] = 22,  [OP_ASIN] = 24, [OP_ACOS] = 28,  [OP_POW] = 80};

static bool reads_table(const Expr *e) {
    const Expr *index = e->op == OP_LOAD && !expr_is_guarded(e) ? e->sources[0] : NULL;
    return index && index->op == OP_CAST && index->sources[0]->dtype == DT_U8 && dtype_is_narrow_int(e->dtype) &&
           dtype_size(e->dtype) == 1 && e->buffer.tensor->count - e->buffer.base >= TABLE_BYTES;
}

int operation_cost(const CpuRoutine *r, const Expr *e) {
    if (reads_table(e)) return 10;
    if (function_costs[e->op]) return function_costs[e->op];
    if (op_is_math(e->op) || e->op == OP_REM) return 30 * r->target->lanes;
    return e->op == OP_DIV ? 4 : e->op != OP_VAR && e->op != OP_SUM;
}

int64_t vector_cost(const CpuRoutine *r, const Expr *value, uint64_t variables) {
    ExprList all = expr_reach(r->kernel->exprs, &value, 1);
    int64_t cost = 0;
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->variables & variables) cost += operation_cost(r, all.items[i]);
    return cost;
}

static const char *render_float_function(Job *job, Op op, DType t, const char *a, const char *b) {
    if (t == DT_F32 && function_costs[op] && op != OP_POW) return job_format(job, "v_%s(%s)", op_info[op].name, a);
    if (t == DT_F32 && (op == OP_MIN || op == OP_MAX || op == OP_ROUNDED_MUL || op == OP_POW))
        return job_format(job, "v_%s(%s, %s)", op_info[op].name, a, b);
    const char *lane = render_operation(job, op, t, job_format(job, "%s[i_]", a), job_format(job, "%s[i_]", b));
    return job_format(job, "each_lane(v_%s, %s)", value_type(t), lane);
}

static const char *render_comparison(Job *job, Op op, DType t, const char *a, const char *b) {
    if (dtype_is_int(t) && dtype_size(t) == 8)
        return job_format(job, "%s_%s(%s, %s)", op_info[op].name, value_type(t), a, b);
    return job_format(job, "%s %s %s", a, render_operator(op), b);
}

const char *render_vector_operation(Job *job, Op op, DType t, const char *a, const char *b) {
    if (t == DT_BOOL && (op == OP_MIN || op == OP_MAX)) op = op == OP_MIN ? OP_AND : OP_OR;
    const char *symbol = render_operator(op);
    if (op_is_comparison(op)) return job_format(job, "convert(%s, v_bool)", render_comparison(job, op, t, a, b));
    if (dtype_is_float(t) && (!symbol || op == OP_REM)) return render_float_function(job, op, t, a, b);
    if ((op == OP_MIN || op == OP_MAX) && (t == DT_I32 || dtype_is_narrow_int(t)))
        return job_format(job, "v_%s_i32(%s, %s)", op_info[op].name, a, b);
    if (op == OP_MIN || op == OP_MAX)
        return render_vector_select(job, t,
                                    render_comparison(job, OP_LT, t, op == OP_MIN ? a : b, op == OP_MIN ? b : a), a, b);
    const char *result =
        op_info[op].arity == 1 ? job_format(job, "%s%s", symbol, a) : job_format(job, "%s %s %s", a, symbol, b);
    return dtype_is_narrow_int(t) ? job_format(job, "wrap_%s(%s)", value_type(t), result) : result;
}

static const char *widen(const CpuRoutine *r, DType stored, const char *elements) {
    if (stored == DT_BOOL) return FORMAT("v_u8_to_i32(%s) != 0", elements);
    if (dtype_is_narrow_int(stored)) return FORMAT("v_%s_to_i32(%s)", value_type(stored), elements);
    return dtype_is_half(stored) ? FORMAT("v_%s_to_f32(%s)", value_type(stored), elements) : elements;
}

static const char *narrow(const CpuRoutine *r, DType stored, const char *vector) {
    if (stored == DT_BOOL) return FORMAT("v_i32_to_u8(-%s)", vector);
    if (dtype_is_narrow_int(stored)) return FORMAT("v_i32_to_%s(%s)", value_type(stored), vector);
    return dtype_is_half(stored) ? FORMAT("v_f32_to_%s(%s)", value_type(stored), vector) : vector;
}

const char *render_vector_at(const CpuRoutine *r, DType stored, const char *pointer) {
    return widen(r, stored, FORMAT("load_%s(%s)", element_type(stored), pointer));
}

const char *render_shuffle(const CpuRoutine *r, const char *a, const char *b, const int64_t *order) {
    Text text = {.job = r->program->job};
    for (int i = 0; i < r->target->lanes; i++) text_printf(&text, ", %" PRId64, order[i]);
    return FORMAT("shuffle(%s, %s%s)", a, b, text_string(&text));
}

/* An index whose lanes lie at known distances from a start that they share. */
typedef struct {
    const Expr *start;           /* NULL if the distances are not known */
    int64_t offsets[MOST_LANES]; /* the least is 0 */
    int64_t span;                /* the greatest, plus 1 */
    bool even;                   /* offsets[i] is i * offsets[1] */
} Pattern;

static Pattern pattern_of(const CpuRoutine *r, const Expr *index) {
    Exprs *x = r->kernel->exprs;
    const Expr *first = expr_replace(x, index, r->lane, index_const(x, 0));
    Pattern pattern = {.even = true};
    int64_t least = 0, most = 0, step;
    if (varies(r, first)) return pattern;
    const bool is_linear = index_split(x, index, r->lane, &(const Expr *){NULL}, &step); /* which is quick to tell */
    for (int i = 1; i < r->active; i++) {
        const Expr *distance =
            is_linear ? NULL : index_scale_add(x, first, -1, expr_replace(x, index, r->lane, index_const(x, i)));
        if (distance && distance->op != OP_CONST) return pattern;
        pattern.offsets[i] = distance ? distance->value.i : i * step;
        pattern.even &= pattern.offsets[i] == i * pattern.offsets[1];
        least = min64(least, pattern.offsets[i]);
        most = max64(most, pattern.offsets[i]);
    }
    for (int i = 0; i < r->active; i++) pattern.offsets[i] -= least;
    pattern.even &= least == 0;
    pattern.start = index_offset(x, first, least);
    pattern.span = most - least + 1;
    return pattern;
}

static bool is_contiguous(const CpuRoutine *r, const Pattern *pattern) {
    return pattern->start && pattern->even && pattern->span == r->active;
}

int vector_access_cost(const CpuRoutine *r, const Expr *index, bool written) {
    Pattern pattern = pattern_of(r, index);
    if (!pattern.start) return 3 * r->target->lanes;
    if (pattern.span == 1 || is_contiguous(r, &pattern)) return 1;
    return written ? 2 * r->active : pattern.span <= 2 * r->target->lanes ? 4 : r->active;
}

/* Shuffles the lanes that lie in each further vector into those that came before. The last moves back. */
static const char *render_shuffled(const CpuRoutine *r, const char *type, const char *pointer, const char *first,
                                   Pattern pattern) {
    int64_t lanes = r->target->lanes, order[MOST_LANES];
    const char *so_far = first;
    for (int64_t next = lanes; next == lanes || next < pattern.span; next += lanes) {
        int64_t start = min64(next, pattern.span - lanes);
        for (int i = 0; i < lanes; i++) {
            int64_t offset = pattern.offsets[i];
            order[i] = offset >= next && offset < next + lanes ? lanes + offset - start
                       : next == lanes && offset < lanes       ? offset
                                                               : i;
        }
        so_far = render_shuffle(r, so_far,
                                start > 0 ? FORMAT("load_%s(%s + %" PRId64 ")", type, pointer, start) : first, order);
    }
    return so_far;
}

/* Reads nothing before the first element of the pattern, or after the last. */
static const char *render_pattern(const CpuRoutine *r, DType stored, const char *pointer, Pattern pattern) {
    const char *type = element_type(stored);
    int64_t lanes = r->target->lanes;
    const char *low = FORMAT("load_%s(%s)", type, pointer);
    if (pattern.span < lanes && stored == DT_F32 && lanes > 4)
        low = FORMAT("load_where(%s, lane_numbers < %" PRId64 ")", pointer, pattern.span);
    else if (pattern.span < lanes ||
             pattern.span > (lanes > 4 && dtype_size(stored) < 8 && r->active == lanes ? 3 : 2) * lanes)
        low = NULL;
    if (low) return is_contiguous(r, &pattern) ? low : render_shuffled(r, type, pointer, low, pattern);
    Text elements = {.job = r->program->job};
    for (int i = 0; i < r->active; i++)
        text_printf(&elements, "%s(%s)[%" PRId64 "]", i ? ", " : "", pointer, pattern.offsets[i]);
    return FORMAT("((v_%s){%s})", type, text_string(&elements));
}

static bool is_look_up(const CpuRoutine *r, const Expr *e) { return reads_table(e) && varies(r, e); }

/* A vector whose lanes are right only in as many bits as the value's type has, which saves wrapping a narrow one. */
static const char *emit_low_bits(CpuRoutine *r, const Expr *value) {
    Emitter *e = &r->emitter;
    if (!dtype_is_narrow_int(value->dtype) || !varies(r, value) || emit_is_named(e, value))
        return emit_vector(r, value);
    if (is_look_up(r, value))
        return emit_temporary(e, "v_i32", "look_up((const u8 *)%s, %s)", emit_buffer(e, value->buffer, false),
                              emit_low_bits(r, value->sources[0]->sources[0]));
    DType from = value->count ? value->sources[0]->dtype : value->dtype;
    if (value->op == OP_CAST &&
        (from == DT_I32 || (dtype_is_narrow_int(from) && dtype_size(from) >= dtype_size(value->dtype))))
        return emit_low_bits(r, value->sources[0]);
    if (value->op != OP_ADD && value->op != OP_SUB) return emit_vector(r, value);
    const char *a = emit_vector(r, value->sources[0]), *b = emit_vector(r, value->sources[1]);
    return emit_temporary(e, "v_i32", "%s %s %s", a, render_operator(value->op), b);
}

static const char *render_load(CpuRoutine *r, const Expr *load) {
    Emitter *e = &r->emitter;
    DType stored = load->buffer.tensor->dtype;
    const char *type = element_type(stored), *zero = FORMAT("(v_%s){0}", type);
    const Expr *index = load->sources[0], *guard = load->sources[1];
    Pattern pattern = pattern_of(r, index);
    const char *start = pattern.start ? emit_address(r, load->buffer, false, pattern.start) : NULL;
    const char *whole = start ? render_pattern(r, stored, start, pattern) : NULL;
    if (start && !varies(r, guard))
        return widen(r, stored,
                     expr_is_guarded(load) ? FORMAT("%s ? %s : %s", emit_value(e, guard), whole, zero) : whole);

    const char *wanted = emit_vector(r, guard);
    if (r->active < r->target->lanes)
        wanted = emit_temporary(e, "v_bool", "%s & (lane_numbers < %d)", wanted, r->active);
    if (stored == DT_F32 && is_contiguous(r, &pattern)) return FORMAT("load_where(%s, %s)", start, wanted);
    const char *some = FORMAT("gather_%s(%s, %s, %s)", stored == DT_F32 ? "where" : type,
                              emit_buffer(e, load->buffer, false), emit_vector(r, index), wanted);
    if (!start) return widen(r, stored, some);
    return widen(r, stored,
                 FORMAT("every_lane(%s) ? %s : every_lane(~%s) ? %s : %s", wanted, whole, wanted, zero, some));
}

static const char *render_conversion(CpuRoutine *r, const Expr *value, const char *a) {
    DType from = value->sources[0]->dtype, to = value->dtype, via = value->via;
    if (value->op == OP_BITCAST && dtype_is_half(via))
        return to == DT_F32 ? widen(r, via, narrow(r, DT_U16, a)) : widen(r, DT_U16, narrow(r, via, a));
    if (value->op == OP_BITCAST) return FORMAT("(v_%s)%s", lane_type(to), a);
    if (dtype_is_half(via)) return widen(r, via, narrow(r, via, a));
    const char *converted = FORMAT("convert(%s%s, v_%s)", from == DT_BOOL ? "-" : "", a, lane_type(to));
    bool fits =
        !dtype_is_int(from) || (dtype_size(from) < dtype_size(to) && (dtype_is_unsigned(from) || dtype_is_signed(to)));
    return dtype_is_narrow_int(to) && !fits ? FORMAT("wrap_%s(%s)", value_type(to), converted) : converted;
}

static const char *render_sum(CpuRoutine *r, const Expr *sum) {
    Text text = {.job = r->program->job};
    for (int s = 0; s < sum->count; s++)
        text_printf(&text, "%s * %" PRId64 " + ", emit_value(&r->emitter, sum->sources[s]), sum->scales[s]);
    text_printf(&text, "%" PRId64, sum->value.i);
    return text_string(&text);
}

/* max(x == x ? x : c, c) begins every cast of a float to a narrow unsigned integer. Returns x, or NULL. */
static const Expr *raised_from_nan(const Expr *value) {
    return has_float_constant(value, OP_MAX) ? unless_nan(value->sources[0], right_constant(value)) : NULL;
}

static const char *render(CpuRoutine *r, const Expr *value) {
    Job *job = r->program->job;
    if (value->op == OP_VAR) job_fail(job, SPRAT_UNSUPPORTED, "a kernel uses a vector outside its loop");
    if (is_look_up(r, value)) return FORMAT("wrap_%s(%s)", value_type(value->dtype), emit_low_bits(r, value));
    if (value->op == OP_LOAD) return render_load(r, value);
    if (value->op == OP_SUM) return render_sum(r, value);
    if (raised_from_nan(value))
        return FORMAT("at_least_for_nan(%s, %s)", emit_vector(r, raised_from_nan(value)),
                      emit_vector(r, value->sources[1]));
    if (exponent_of_two(value)) return FORMAT("v_exp2(%s)", emit_vector(r, exponent_of_two(value)));
    const Expr *last = value->sources[value->count - 1];
    const char *a = emit_vector(r, value->sources[0]), *b = value->count > 1 ? emit_vector(r, value->sources[1]) : "";
    switch (value->op) {
    case OP_QUOTIENT:
    case OP_MODULO:
        return FORMAT("(v_i32)((v_u32)%s %c %" PRId64 "u)", a, value->op == OP_MODULO ? '%' : '/', value->value.i);
    case OP_SELECT: return render_vector_select(job, value->dtype, a, b, emit_vector(r, last));
    case OP_CAST:
    case OP_BITCAST: return render_conversion(r, value, a);
    default: break;
    }
    if ((value->op == OP_MIN || value->op == OP_MAX) && value->dtype == DT_F32 && last->op == OP_CONST &&
        !isnan(last->value.f))
        return FORMAT("%s(%s, %s)", value->op == OP_MIN ? "at_most" : "at_least", a, b);
    return render_vector_operation(job, value->op, last->dtype, a, b);
}

const char *render_vector(Emitter *e, const Expr *value) {
    CpuRoutine *r = e->dialect;
    return emit_temporary(e, FORMAT("v_%s", lane_type(value->dtype)), "%s", render(r, value));
}

void emit_vector_store(CpuRoutine *r, Buffer buffer, const Expr *index, const Expr *value) {
    Emitter *e = &r->emitter;
    DType stored = buffer.tensor->dtype;
    const char *elements = narrow(r, stored, emit_low_bits(r, value)), *name = emit_buffer(e, buffer, true);
    const char *type = element_type(stored);
    Pattern pattern = pattern_of(r, index);
    if (is_contiguous(r, &pattern))
        emit_line(e, "store_%s(%s, %s, %d);", type, emit_address(r, buffer, true, pattern.start), elements, r->active);
    else if (pattern.start && pattern.even)
        emit_line(e, "spread_%s(%s, %" PRId64 ", %s, %d);", type, emit_address(r, buffer, true, pattern.start),
                  pattern.offsets[1], elements, r->active);
    else
        emit_line(e, "scatter_%s(%s, %s, %s, %d);", type, name, emit_vector(r, index), elements, r->active);
}
