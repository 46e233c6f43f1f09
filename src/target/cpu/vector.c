/* Renders the expressions that differ between lanes, with the helpers of embedded/vector.h. */
#include "target/cpu/cpu.h"

#include <inttypes.h>
#include <math.h>

#define FORMAT(...) job_format(r->program->job, __VA_ARGS__)

static bool varies(const CpuRoutine *r, const Expr *value) { return value->variables & r->emitter.varying; }

static const char *element_type(DType stored) { return dtype_is_half(stored) ? "u16" : memory_type(stored); }

void bind_vector(CpuRoutine *r, const Expr *variable, const char *name) {
    r->emitter.varying |= variable->variables;
    emit_bind(&r->emitter, variable, name);
}

const char *emit_vector(CpuRoutine *r, const Expr *value) {
    const char *name = emit_value(&r->emitter, value);
    return varies(r, value) ? name : FORMAT("splat_%s(%s)", value_type(value->dtype), name);
}

const char *render_vector_select(Job *job, DType t, const char *mask, const char *a, const char *b) {
    return job_format(job, "blend(v_i%d, %s, %s, %s)", t == DT_BOOL ? 32 : 8 * dtype_size(t), mask, a, b);
}

static const char *render_float_function(Job *job, Op op, DType t, const char *a, const char *b) {
    if (t == DT_F32 && (op == OP_EXP || op == OP_TANH || op == OP_ABS))
        return job_format(job, "v_%s(%s)", op_info[op].name, a);
    if (t == DT_F32 && (op == OP_MIN || op == OP_MAX)) return job_format(job, "v_%s(%s, %s)", op_info[op].name, a, b);
    const char *lane = render_operation(job, op, t, job_format(job, "%s[i]", a), job_format(job, "%s[i]", b));
    return job_format(job, "each_lane(v_%s, %s)", value_type(t), lane);
}

const char *render_vector_operation(Job *job, Op op, DType t, const char *a, const char *b) {
    if (t == DT_BOOL && (op == OP_MIN || op == OP_MAX)) op = op == OP_MIN ? OP_AND : OP_OR;
    const char *symbol = render_operator(op);
    if (op_is_comparison(op)) return job_format(job, "convert(%s %s %s, v_bool)", a, symbol, b);
    if (dtype_is_float(t) && (!symbol || op == OP_REM)) return render_float_function(job, op, t, a, b);
    if (op == OP_MIN || op == OP_MAX)
        return render_vector_select(job, t, job_format(job, "%s %s %s", a, op == OP_MIN ? "<" : ">", b), a, b);
    return op_info[op].arity == 1 ? job_format(job, "%s%s", symbol, a) : job_format(job, "%s %s %s", a, symbol, b);
}

static const char *widen(const CpuRoutine *r, DType stored, const char *elements) {
    if (stored == DT_BOOL) return FORMAT("convert(%s, v_i32) != 0", elements);
    return dtype_is_half(stored) ? FORMAT("v_%s_to_f32(%s)", value_type(stored), elements) : elements;
}

static const char *narrow(const CpuRoutine *r, DType stored, const char *vector) {
    if (stored == DT_BOOL) return FORMAT("convert(-%s, v_u8)", vector);
    return dtype_is_half(stored) ? FORMAT("v_f32_to_%s(%s)", value_type(stored), vector) : vector;
}

/* Whether the lanes' elements lie side by side, from *start. */
static bool is_contiguous(const CpuRoutine *r, const Expr *index, const Expr **start) {
    int64_t stride;
    return index_split(r->kernel->exprs, index, r->lane, start, &stride) && stride == 1 && !varies(r, *start);
}

static const char *render_load(CpuRoutine *r, const Expr *load) {
    Emitter *e = &r->emitter;
    DType stored = load->buffer.tensor->dtype;
    const char *type = element_type(stored), *buffer = emit_buffer(e, load->buffer, false);
    const Expr *start, *guard = load->sources[1];
    if (varies(r, guard) || !is_contiguous(r, load->sources[0], &start)) {
        const char *index = emit_vector(r, load->sources[0]);
        return widen(r, stored,
                     FORMAT("gather_%s(%s, %s, %s, %s)", type, buffer, index, emit_vector(r, guard), r->active));
    }
    const char *elements = FORMAT("load_%s(%s + %s, %s)", type, buffer, emit_value(e, start), r->active);
    return widen(r, stored,
                 expr_is_guarded(load) ? FORMAT("%s ? %s : (v_%s){0}", emit_value(e, guard), elements, type)
                                       : elements);
}

static const char *render_conversion(CpuRoutine *r, const Expr *value, const char *a) {
    const char *type = value_type(value->dtype);
    if (value->op == OP_BITCAST && dtype_is_half(value->via))
        return (value->dtype == DT_F32 ? widen : narrow)(r, value->via, a);
    if (value->op == OP_BITCAST) return FORMAT("(v_%s)%s", type, a);
    if (dtype_is_half(value->via)) return widen(r, value->via, narrow(r, value->via, a));
    DType from = value->sources[0]->dtype;
    if (from == DT_BOOL) a = FORMAT("-%s", a);
    if (dtype_is_float(from) != dtype_is_float(value->dtype) && min64(dtype_size(from), dtype_size(value->dtype)) < 4)
        a = FORMAT("convert(%s, v_i32)", a); /* compilers do the two steps well, and the one step lane by lane */
    return FORMAT("convert(%s, v_%s)", a, type);
}

static const char *render_sum(CpuRoutine *r, const Expr *sum) {
    Text text = {.job = r->program->job};
    for (int s = 0; s < sum->count; s++)
        text_printf(&text, "%s * %" PRId64 " + ", emit_value(&r->emitter, sum->sources[s]), sum->scales[s]);
    text_printf(&text, "%" PRId64, sum->value.i);
    return text_string(&text);
}

static const char *render(CpuRoutine *r, const Expr *value) {
    Job *job = r->program->job;
    if (value->op == OP_VAR) job_fail(job, SPRAT_UNSUPPORTED, "a kernel uses a vector outside its loop");
    if (value->op == OP_LOAD) return render_load(r, value);
    if (value->op == OP_SUM) return render_sum(r, value);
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
    return emit_temporary(e, FORMAT("v_%s", value_type(value->dtype)), "%s", render(r, value));
}

void emit_vector_store(CpuRoutine *r, Buffer buffer, const Expr *index, const Expr *value) {
    Emitter *e = &r->emitter;
    DType stored = buffer.tensor->dtype;
    const char *elements = narrow(r, stored, emit_vector(r, value)), *name = emit_buffer(e, buffer, true);
    const Expr *start;
    if (is_contiguous(r, index, &start))
        emit_line(e, "store_%s(%s + %s, %s, %s);", element_type(stored), name, emit_value(e, start), elements,
                  r->active);
    else
        emit_line(e, "scatter_%s(%s, %s, %s, %s);", element_type(stored), name, emit_vector(r, index), elements,
                  r->active);
}
