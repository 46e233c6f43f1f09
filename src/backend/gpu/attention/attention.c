/* Chooses attention's template, and has what the templates share. */
#include "backend/gpu/attention/attention.h"

#include <float.h>
#include <inttypes.h>

enum { MOST_FEATURES = 512 };

bool gpu_takes_attention(AttentionSizes sizes, UNUSED const void *target) {
    return max64(sizes.depth, sizes.columns) <= MOST_FEATURES;
}

/* A part's counters end with it, so the next attempt may have their numbers. */
Part *gpu_attention(Program *p, const Kernel *k, Gpu *gpu, int64_t room) {
    const Attention *a = k->attention;
    bool by_rows = a->split.extent > 1 || a->query.extent <= FEW_QUERIES || gpu->keeps_rows;
    for (int variables = k->exprs->variable_count;; gpu->threads /= 2) {
        Part *part = (by_rows ? attend_by_rows : attend_in_tiles)(p, k, gpu);
        k->exprs->variable_count = variables;
        if (part->shared_bytes <= room) return part;
        if (gpu->threads <= gpu->warp) refuse_kernel(p, k, "it needs more local memory than this device has");
    }
}

const Expr *take_digit(Exprs *x, const Expr **number, int64_t extent) {
    const Expr *digit = index_mod(x, *number, extent);
    *number = index_div(x, *number, extent);
    return digit;
}

const Expr *open_rolled(Part *part, const char *name, const Expr *count) {
    const char *end = emit_value(&part->emitter, count);
    emit_open(&part->emitter, "for (i32 %s = 0; %s < %s; %s++)", name, name, end, name);
    return emit_named_index(&part->emitter, name, max64(count->high, 1));
}

const Expr *open_unrolled(Part *part, const char *name, int64_t count) {
    emit_open(&part->emitter, "UNROLL for (i32 %s = 0; %s < %" PRId64 "; %s++)", name, name, count, name);
    return emit_named_index(&part->emitter, name, count);
}

const Expr *load_if(Substitution *s, const Expr *load, const Expr *inside) {
    return expr_load(s->exprs, load->buffer, substitute(s, load->sources[0]), inside);
}

Box box_create(Part *part, int64_t rows, int64_t features, Axis feature_axis) {
    Exprs *x = part->kernel->exprs;
    int64_t count = lanes_dividing(feature_axis.extent, 4), vectors = rows * features / count;
    Box box = {lanes_create(part, ceil_div(vectors, part->gpu->threads), count), .inside = expr_bool(x, true)};
    const Expr *vector = index_scale_add(x, box.lanes.step, part->gpu->threads, part->thread);
    box.row = keep_inside(x, vector, NULL, vectors, &box.inside);
    box.feature = index_scale_add(x, take_digit(x, &box.row, features / count), count, box.lanes.lane);
    return box;
}

void emit_box_copy(Part *part, const Box *box, const Expr *load, const char *array, int64_t pitch) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    preload(part, &box->lanes, &load, 1, LOAD_ALL, 0);
    open_steps(part, &box->lanes);
    const char *values = emit_lane_values(part, &box->lanes, load);
    const Expr *first = expr_replace(x, box->feature, box->lanes.lane, index_const(x, 0));
    const char *at = emit_value(e, index_scale_add(x, box->row, pitch, first));
    int depth = e->depth;
    if (!expr_is_int(box->inside, 1)) emit_open(e, "if (%s)", emit_value(e, box->inside));
    emit_line(e, "STORE_SHARED(f32, %d, %s, %s, %s);", box->lanes.count, array, at, values);
    emit_close_to(e, depth - 1);
}

const char *float_literal(Part *part, double value) {
    return emit_literal(&part->emitter, DT_F32, (Scalar){.f = value});
}

void emit_raise(Part *part, const char *top, const char *value) {
    const char *other = emit_temporary(&part->emitter, "f32", "%s", value);
    emit_line(&part->emitter, "%s = %s > %s ? %s : %s;", top, other, top, other, top);
}

void skip_dead_queries(Part *part, const Expr *group, const Expr *first_query) {
    Exprs *x = part->kernel->exprs;
    const Attention *a = part->kernel->attention;
    skip_block_unless(part, expr_binary(x, OP_AND, expr_binary(x, OP_LT, group, live_count(x, a->group)),
                                        expr_binary(x, OP_LT, first_query, live_count(x, a->query))));
}

void emit_start(Part *part, int64_t rows, int64_t columns) {
    emit_array(part, "tops", DT_F32, 0, rows, (Scalar){.f = -FLT_MAX});
    emit_array(part, "totals", DT_F32, 0, rows, (Scalar){0});
    emit_array(part, "sums", DT_F32, rows, columns, (Scalar){0});
    emit_line(&part->emitter, "WAIT();");
}

void emit_rescale(Part *part, const char *top, int64_t columns) {
    Emitter *e = &part->emitter;
    const char *largest = float_literal(part, FLT_MAX);
    const char *finite = emit_temporary(e, "f32", "%s < %s ? %s : %s", top, largest, top, largest);
    const char *scale = emit_temporary(e, "f32", "expf(tops[r] - %s)", finite);
    emit_line(e, "tops[r] = %s;", finite);
    emit_line(e, "totals[r] *= %s;", scale);
    emit_line(e, "UNROLL for (i32 c = 0; c < %" PRId64 "; c++) sums[r][c] *= %s;", columns, scale);
}

void emit_share(Part *part, const char *logit, Substitution *s, const Expr *is_live, const char *share) {
    Emitter *e = &part->emitter;
    const Attention *a = part->kernel->attention;
    const char *weight = emit_temporary(e, "f32", "expf(%s - tops[r])", logit);
    emit_line(e, "totals[r] += %s;", weight);
    emit_bind(e, a->weight, weight);
    const Expr *value = substitute(s, a->share);
    if (value != a->weight) value = expr_select(e->exprs, is_live, value, expr_const(e->exprs, DT_F32, (Scalar){0}));
    emit_line(e, "%s = %s;", share, emit_value(e, value));
}
