/* Writes the lambdas through which embedded/attention.cuh knows a kernel's masks, logits and epilogue. */
#include "backend/cuda/attention.h"

#include "backend/cuda/operands.h"
#include "kernel/attention.h"
#include "kernel/live.h"
#include <float.h>
#include <math.h>

enum { WARP_ROWS = 16, RUN = 8 };

static const Expr *number(Exprs *x, double value) { return expr_const(x, DT_F32, (Scalar){.f = value}); }

void place_row(Substitution *s, const Attention *a, const AttentionTile *t, const Expr *matrix, const Expr *row,
               const Expr **inside) {
    row = keep_inside(s->exprs, row, NULL, t->rows, inside);
    if (t->joins_heads) {
        axes_from_flat(s, &a->group, 1, matrix);
        axes_from_flat(s, (Axis[]){a->query, a->head}, 2, row);
    } else {
        axes_from_flat(s, (Axis[]){a->group, a->head}, 2, matrix);
        axes_from_flat(s, &a->query, 1, row);
    }
}

typedef struct {
    Part *part;
    const AttentionTile *tile;
    const Expr *matrix, *row;
    int64_t keys; /* with those that fill the last block */
} Writer;

static void open_rule(const Writer *w, const char *name, const char *more_parameters) {
    Emitter *e = &w->part->emitter;
    emit_open(e, "const auto %s = [&](i32 matrix, i32 row, %s)", name, more_parameters);
    emit_bind(e, w->matrix, "matrix");
    emit_bind(e, w->row, "row");
}

static void close_rule(const Writer *w, const Expr *result) {
    Substitution s = {.exprs = w->part->kernel->exprs};
    place_row(&s, w->part->kernel->attention, w->tile, w->matrix, w->row, NULL);
    emit_line(&w->part->emitter, "return %s;", emit_value(&w->part->emitter, substitute(&s, result)));
    close_lambda(&w->part->emitter);
}

static Range range_from(Exprs *x, const Expr *first, int64_t count, int64_t extent) {
    return (Range){index_min(x, first, extent - 1), index_min(x, index_offset(x, first, count - 1), extent - 1)};
}

static AttentionBlock block_from(const Writer *w, int64_t rows, const Expr *key, int64_t keys) {
    Exprs *x = w->part->kernel->exprs;
    const Attention *a = w->part->kernel->attention;
    Range range = range_from(x, w->row, rows, w->tile->rows);
    int64_t heads = w->tile->rows / a->query.extent;
    return (AttentionBlock){{index_div(x, range.low, heads), index_div(x, range.high, heads)},
                            range_from(x, key, keys, a->key.extent)};
}

/* The first of a block of keys. */
static const Expr *named_key(const Writer *w, int64_t block) {
    Part *part = w->part;
    const Expr *which = emit_named_index(&part->emitter, FORMAT("i32(u32(key) / %d)", (int)block), w->keys / block);
    return index_scale_add(part->kernel->exprs, which, block, index_const(part->kernel->exprs, 0));
}

/* A score beyond its type's range would have overflowed in the graph as written. */
static void emit_ceiling(const Writer *w) {
    const Kernel *k = w->part->kernel;
    const AttentionTile *t = w->tile;
    open_rule(w, "ceiling", "i32 key");
    const Expr *limit = number(k->exprs, k->attention->dtype == DT_F16 ? 65504 : FLT_MAX);
    close_rule(w, t->skips ? attention_ceiling(k, block_from(w, t->height, named_key(w, t->keys), t->keys), limit)
                           : limit);
}

/* The constant that makes `logit` of the score, or 0 if it is no such product. */
static double factor_of(const Expr *logit, const Expr *score) {
    if (logit == score) return 1;
    for (int i = 0; i < 2 && logit->count == 2; i++) {
        const Expr *constant = logit->sources[i];
        if (constant->op != OP_CONST) continue;
        double factor = factor_of(logit->sources[1 - i], score);
        if (logit->op == OP_MUL || logit->op == OP_ROUNDED_MUL) return factor * constant->value.f;
        if (logit->op == OP_DIV && i == 1) return factor / constant->value.f;
    }
    return 0;
}

/* Returns the factor. */
static double emit_is_plain(const Writer *w) {
    const Kernel *k = w->part->kernel;
    Exprs *x = k->exprs;
    const Attention *a = k->attention;
    open_rule(w, "is_plain", "i32 key");
    int64_t keys = w->tile->keys / w->tile->splits;
    const Expr *key = named_key(w, keys);
    Unmasked unmasked = attention_unmasked(k, block_from(w, WARP_ROWS, key, keys));
    double factor = factor_of(unmasked.logit, a->score);
    bool can_be = factor > 0x1p-60 && factor < 0x1p60 &&
                  !(w->tile->joins_heads && expr_depends(unmasked.holds, a->head.variable));
    const Expr *is_whole = expr_binary(x, OP_LT, index_offset(x, key, keys - 1), live_count(x, a->key));
    close_rule(w, can_be ? expr_binary(x, OP_AND, unmasked.holds, is_whole) : expr_bool(x, false));
    return can_be ? factor : 1;
}

/* Replaces two neighbouring keys' `given` with `formula`, or with `otherwise` past the last key. */
static void emit_pair_rule(const Writer *w, const char *name, const Expr *given, const Expr *formula,
                           double otherwise) {
    Part *part = w->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Attention *a = part->kernel->attention;
    open_rule(w, name, "i32 key, f32 *pair");
    Lanes lanes = lanes_create(part, 1, 2);
    const Expr *key = index_add(x, named_key(w, 2), lanes.lane);
    Substitution s = {.exprs = x};
    place_row(&s, a, w->tile, w->matrix, w->row, NULL);
    axes_from_flat(&s, &a->key, 1, keep_inside(x, key, a->key.extent % 2 ? NULL : &lanes, a->key.extent, NULL));
    const Expr *value = expr_select(x, expr_binary(x, OP_LT, key, live_count(x, a->key)), substitute(&s, formula),
                                    number(x, otherwise));
    preload(part, &lanes, &value, 1, LOAD_ALL, given->variables);
    open_lanes(part, &lanes);
    emit_bind(e, given, "pair[lane]");
    emit_line(e, "pair[lane] = %s;", emit_value(e, value));
    emit_close(e);
    close_lambda(e);
}

static const char *sharing_of(Exprs *x, const Attention *a) {
    const Expr *is_finite = expr_binary(x, OP_LT, a->weight, number(x, INFINITY));
    if (a->share == a->weight) return "NO_WEIGHTS";
    return a->share == expr_select(x, is_finite, a->weight, number(x, 0)) ? "WEIGHTS_NOT_FINITE" : "ANY_WEIGHTS";
}

static void emit_finish(const Writer *w, const Expr *left, const Expr *share) {
    Part *part = w->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Kernel *k = part->kernel;
    const Attention *a = k->attention;
    open_rule(w, "finish", "i32 column, const f32 *sums, f32 top, f32 total");
    int64_t count = lanes_dividing(a->column.extent, RUN);
    Lanes lanes = lanes_create(part, RUN / count, count);
    const Expr *run = emit_named_index(e, "(column >> 3)", w->tile->width / RUN), *inside = expr_bool(x, true);
    const Expr *column =
        index_sum(x, (const Expr *[]){left, run, lanes.step, lanes.lane}, (int64_t[]){1, RUN, count, 1}, 4, 0);
    Substitution s = {.exprs = x};
    place_row(&s, a, w->tile, w->matrix, w->row, &inside);
    const Expr *leads = expr_binary(x, OP_AND, inside, index_below(x, index_add(x, left, run), 1));
    axes_from_flat(&s, &a->column, 1, keep_inside(x, column, &lanes, a->column.extent, &inside));
    emit_bind(e, a->total, "total");
    emit_bind(e, a->top, "top");
    if (a->top_index) {
        substitution_set(&s, a->split.variable, share);
        const char *target = emit_buffer(e, k->target, true), *at = emit_value(e, substitute(&s, a->top_index));
        emit_line(e, "if (%s) %s[%s] = top, %s[%s + 1] = total;", emit_value(e, leads), target, at, target, at);
    }
    const Expr *value = substitute(&s, k->value);
    preload(part, &lanes, &value, 1, LOAD_ALL, a->sum->variables);
    open_steps(part, &lanes);
    emit_bind(e, a->sum, FORMAT("sums[i * %d + lane]", lanes.count));
    emit_lane_store(part, &lanes, substitute(&s, k->index), value, inside);
    emit_close(e);
    close_lambda(e);
}

void emit_rules(Part *part, const AttentionTile *t, const Expr *left, const Expr *share) {
    Exprs *x = part->kernel->exprs;
    const Attention *a = part->kernel->attention;
    const Writer w = {part, t, index_variable(x, t->matrices), index_variable(x, tiles_down(t) * t->height),
                      round_up(a->key.extent, t->keys)};
    emit_ceiling(&w);
    double factor = emit_is_plain(&w);
    emit_pair_rule(&w, "logits", a->score, a->logit, -INFINITY);
    emit_pair_rule(&w, "shares", a->weight, a->share, 0);
    emit_finish(&w, left, share);
    emit_line(&part->emitter, "const auto rules = make_rules(%s, %s, ceiling, is_plain, logits, shares, finish);",
              emit_value(&part->emitter, number(x, (float)factor)), sharing_of(x, a));
}
