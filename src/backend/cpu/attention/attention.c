/* Chooses between attention's templates, at run time if the number of queries varies. */
#include "backend/cpu/attention/attention.h"

#include <math.h>

enum { MOST_FEATURES = 512 }; /* loops along them are unrolled */

bool cpu_takes_attention(AttentionSizes sizes, UNUSED const void *target) {
    return max64(sizes.depth, sizes.columns) <= MOST_FEATURES;
}

void emit_buffer_of_vectors(CpuRoutine *r, const char *name, int64_t count) {
    emit_workspace(r, "v_f32", 4LL * r->target->lanes, name, count);
}

void open_counted(CpuRoutine *r, const char *name, const Expr *counter, const Expr *count) {
    const char *end = emit_value(&r->emitter, count);
    emit_open(&r->emitter, "ROLL for (i32 %s = 0; %s < %s; %s++)", name, name, end, name);
    emit_bind(&r->emitter, counter, name);
}

void emit_position(CpuRoutine *r, Axis axis, const Expr *position) {
    if (axis.extent > 1) emit_bind(&r->emitter, axis.variable, emit_value(&r->emitter, position));
}

const Expr *along_lanes(CpuRoutine *r, const Expr *value, Axis axis, const Expr *vector) {
    Exprs *x = r->kernel->exprs;
    const Expr *position = index_scale_add(x, vector, r->target->lanes, r->lane);
    const Expr *inside = index_below(x, position, axis.extent);
    ExprList all = expr_reach(x, &value, 1);
    Substitution s = {.exprs = x};
    substitution_set(&s, axis.variable, position);
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        if (e->op != OP_LOAD || !expr_depends(e, axis.variable)) continue;
        const Expr *guard = expr_binary(x, OP_AND, substitute(&s, e->sources[1]), inside);
        substitution_set(&s, e, expr_load(x, e->buffer, substitute(&s, e->sources[0]), guard));
    }
    return substitute(&s, value);
}

bool lies_in_rows(const Kernel *k, const Expr *load, Axis features, const Expr **start, int64_t *step) {
    int64_t along = 0;
    return load->op == OP_LOAD && index_split(k->exprs, load->sources[0], features.variable, start, &along) &&
           along == 1 && index_split(k->exprs, *start, k->attention->key.variable, start, step);
}

void emit_row_copy(CpuRoutine *r, const char *to, const Expr *value, Axis axis, const Expr *first, int count) {
    Emitter *e = &r->emitter;
    const Expr *part = emit_unrolled(r, "part", count);
    const char *vector = emit_vector(r, along_lanes(r, value, axis, index_add(e->exprs, first, part)));
    if (axis.extent == 1) vector = FORMAT("select_f32(lane_numbers < 1, %s, splat_f32(0))", vector);
    emit_line(e, "(%s)[%s] = %s;", to, emit_value(e, part), vector);
    emit_close(e);
}

void emit_block_copy(CpuRoutine *r, const char *to, int pitch, const Expr *value, Axis features, const Expr *first,
                     const Expr *count) {
    Exprs *x = r->kernel->exprs;
    const Expr *row = index_variable(x, KEY_BLOCK);
    open_counted(r, "row", row, count);
    emit_position(r, r->kernel->attention->key, index_add(x, first, row));
    emit_row_copy(r, FORMAT("%s + row * %d", to, pitch), value, features, index_const(x, 0), vectors_in(r, features));
    emit_close(&r->emitter);
}

const Expr *scaled_queries(const Kernel *k, double query_scale) {
    const Expr *queries = k->attention->queries, *scale = expr_const(k->exprs, DT_F32, (Scalar){.f = query_scale});
    return query_scale == 1 ? queries : expr_binary(k->exprs, OP_MUL, queries, scale);
}

void emit_results(CpuRoutine *r, const char *sums, const char *total, const char *top) {
    Emitter *e = &r->emitter;
    const Kernel *k = r->kernel;
    const Attention *a = k->attention;
    emit_bind(e, a->total, emit_temporary(e, "f32", "%s", total));
    emit_bind(e, a->top, top);
    const Expr *column = lanes_of_block(r, emit_unrolled(r, "part", vectors_in(r, a->column)), a->column.extent);
    const char *first = emit_value(e, expr_replace(e->exprs, column, r->lane, index_const(e->exprs, 0)));
    bind_vector(r, a->sum, emit_temporary(e, "v_f32", "load_f32((const f32 *)(%s) + %s)", sums, first));
    if (a->column.extent == 1) r->active = 1;
    emit_vector_store(r, k->target, expr_replace(e->exprs, k->index, a->column.variable, column),
                      expr_replace(e->exprs, k->value, a->column.variable, column));
    emit_close(e);
    r->active = r->target->lanes;
}

/* If all that the logit does with the score is to scale it down first, the queries can take that factor instead. */
static double take_scale_from_logit(Kernel *k) {
    Attention *a = k->attention;
    ExprList all = expr_reach(k->exprs, &a->logit, 1);
    const Expr *scaled = NULL;
    for (int i = 0; i < all.count; i++)
        for (int s = 0; s < all.items[i]->count; s++) {
            if (all.items[i]->sources[s] != a->score) continue;
            if (scaled) return 1;
            scaled = all.items[i];
        }
    if (!scaled || (scaled->op != OP_MUL && scaled->op != OP_ROUNDED_MUL) || scaled->sources[1]->op != OP_CONST)
        return 1;
    double scale = scaled->sources[1]->value.f;
    if (!(fabs(scale) > 0x1p-12 && fabs(scale) <= 1)) return 1;
    a->logit = expr_replace(k->exprs, a->logit, scaled, a->score);
    return scale;
}

CpuRoutine *cpu_attention(Program *p, Kernel *k) {
    Exprs *x = k->exprs;
    const CpuTarget *target = cpu_of(p)->target;
    Axis queries = k->attention->query;
    double scale = take_scale_from_logit(k);
    int64_t few = (queries.live ? panel_vectors(target, queries.extent) : 1) * target->lanes / 2;
    const Expr *are_few = expr_binary(x, OP_LE, live_count(x, queries), index_const(x, few));
    CpuRoutine *splits =
        expr_is_int(are_few, 0) ? NULL : attend_in_splits(p, k, scale, are_few, min64(few, queries.extent));
    if (expr_is_int(are_few, 1)) return splits;
    CpuRoutine *panels = attend_in_panels(p, k, scale, expr_unary(x, OP_NOT, are_few));
    if (splits) splits->summary = job_format(p->job, "few queries of %s", kernel_summary(k));
    panels->preparation = splits;
    return panels;
}
