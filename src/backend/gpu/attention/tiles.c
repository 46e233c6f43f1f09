/* Attention for many queries. A block has some queries of one head and a slab of the columns. Both products go through
 * shared memory a chunk at a time, so any size fits, and each thread has a few rows of both. */
#include "backend/gpu/attention/attention.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum {
    CHUNK = 16,
    PITCH = CHUNK + 4, /* neighbouring rows start in different banks */
    THREAD_KEYS = 4,
    HIDING_LOGIT = -5000 /* a block that is lower than this, but for its scores, is put off */
};

typedef struct {
    Part *part;
    const Attention *a;
    Exprs *x;
    int64_t across, down;         /* threads */
    int64_t rows, vectors;        /* of a thread; a vector is 4 columns */
    int64_t queries, keys, width; /* of the block */
    const Expr *group, *head, *first_query, *first_column, *last_query, *first_key;
    const Expr *thread_x, *thread_y;
} Tiles;

static Tiles plan_tiles(const Kernel *k, const Gpu *gpu) {
    const Attention *a = k->attention;
    Tiles t = {.a = a, .x = k->exprs, .across = min64(a->column.extent > 32 ? 16 : 8, gpu->threads)};
    t.down = gpu->threads / t.across;
    t.vectors = min64(ceil_div(a->column.extent, 4 * t.across), 2);
    t.width = 4 * t.across * t.vectors;
    t.keys = THREAD_KEYS * t.across;
    int64_t others = a->group.extent * a->head.extent * ceil_div(a->column.extent, t.width);
    t.rows = (gpu->most_sums ? gpu->most_sums : 32) / (4 * t.vectors);
    while (t.rows > 1 &&
           (t.rows * t.down >= 2 * a->query.extent || others * ceil_div(a->query.extent, t.rows * t.down) < gpu->units))
        t.rows /= 2;
    t.queries = t.rows * t.down;
    return t;
}

/* Rows past the last live query repeat it. */
static Substitution at_row(const Tiles *t, const Expr *row) {
    Substitution s = {.exprs = t->x};
    substitution_set(&s, t->a->group.variable, t->group);
    substitution_set(&s, t->a->head.variable, t->head);
    if (row)
        substitution_set(&s, t->a->query.variable,
                         expr_binary(t->x, OP_MIN, index_add(t->x, t->first_query, row), t->last_query));
    return s;
}

static const Expr *open_rows(const Tiles *t) {
    return index_scale_add(t->x, open_unrolled(t->part, "r", t->rows), t->down, t->thread_y);
}

/* Returns whether the key is live. */
static const Expr *place_key(const Tiles *t, Substitution *s, const Expr *slot) {
    const Expr *key = index_add(t->x, t->first_key, slot);
    substitution_set(s, t->a->key.variable, index_min(t->x, key, t->a->key.extent - 1));
    return expr_binary(t->x, OP_LT, key, live_count(t->x, t->a->key));
}

/* The load of a box that starts at this row and feature of the block's queries, keys or values. */
static const Expr *load_in_box(const Tiles *t, const Box *box, const Expr *load, const Expr *row, const Expr *feature) {
    const Attention *a = t->a;
    Axis features = load == a->values ? a->column : a->depth;
    row = index_add(t->x, row, box->row);
    Substitution s = at_row(t, load == a->queries ? row : NULL);
    const Expr *inside = load == a->queries ? expr_bool(t->x, true) : place_key(t, &s, row);
    feature = keep_inside(t->x, index_add(t->x, feature, box->feature), &box->lanes, features.extent, &inside);
    substitution_set(&s, features.variable, feature);
    return load_if(&s, load, inside);
}

static const Expr *times(const Tiles *t, const Expr *index, int64_t factor) {
    return index_mul(t->x, index, index_const(t->x, factor));
}

/* ---- The products ---- */

/* Declares right[count][4], and loads pack n of it from `at`, which depends on n. */
static void emit_right(const Tiles *t, int64_t count, const char *at) {
    Emitter *e = &t->part->emitter;
    emit_line(e, "f32 right[%" PRId64 "][4];", count);
    emit_open(e, "UNROLL for (i32 n = 0; n < %" PRId64 "; n++)", count);
    emit_line(e, "const PACK(f32, 4) run = LOAD_SHARED(f32, 4, staged, %s);", at);
    emit_line(e, "UNROLL for (i32 lane = 0; lane < 4; lane++) right[n][lane] = LANE(run, lane);");
    emit_close(e);
}

static void emit_scores(const Tiles *t) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    const Attention *a = t->a;
    const Expr *zero = index_const(t->x, 0);
    int depth = e->depth;
    emit_array(part, "scores", DT_F32, t->rows, THREAD_KEYS, (Scalar){0});
    const Expr *feature =
        times(t, open_rolled(part, "chunk", index_const(t->x, ceil_div(a->depth.extent, CHUNK))), CHUNK);
    Box queries = box_create(part, t->queries, CHUNK, a->depth), keys = box_create(part, t->keys, CHUNK, a->depth);
    const Expr *query = load_in_box(t, &queries, a->queries, zero, feature),
               *key = load_in_box(t, &keys, a->keys, zero, feature);
    preload(part, &queries.lanes, &query, 1, LOAD_ALL, 0);
    preload(part, &keys.lanes, &key, 1, LOAD_ALL, 0);
    emit_line(e, "BARRIER();");
    emit_box_copy(part, &queries, query, "queries", PITCH);
    emit_box_copy(part, &keys, key, "staged", PITCH);
    emit_line(e, "BARRIER();");
    const char *x = emit_value(e, t->thread_x), *y = emit_value(e, t->thread_y);
    emit_open(e, "UNROLL for (i32 d = 0; d < %d; d += 4)", CHUNK);
    emit_right(t, THREAD_KEYS, FORMAT("(n * %" PRId64 " + %s) * %d + d", t->across, x, PITCH));
    emit_open(e, "UNROLL for (i32 r = 0; r < %" PRId64 "; r++)", t->rows);
    emit_line(e, "const PACK(f32, 4) left = LOAD_SHARED(f32, 4, queries, (r * %" PRId64 " + %s) * %d + d);", t->down, y,
              PITCH);
    emit_open(e, "UNROLL for (i32 lane = 0; lane < 4; lane++)");
    emit_line(e, "UNROLL for (i32 n = 0; n < %d; n++) scores[r][n] += LANE(left, lane) * right[n][lane];", THREAD_KEYS);
    emit_close_to(e, depth);
}

static void emit_sums(const Tiles *t) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    int depth = e->depth;
    int64_t keys = min64(CHUNK, t->keys);
    const Expr *slot = times(t, open_rolled(part, "chunk", index_const(t->x, t->keys / keys)), keys);
    Box values = box_create(part, keys, t->width, t->a->column);
    const Expr *value = load_in_box(t, &values, t->a->values, slot, t->first_column);
    preload(part, &values.lanes, &value, 1, LOAD_ALL, 0);
    emit_line(e, "BARRIER();");
    emit_box_copy(part, &values, value, "staged", t->width);
    emit_line(e, "BARRIER();");
    const char *x = emit_value(e, t->thread_x), *y = emit_value(e, t->thread_y), *first = emit_value(e, slot);
    emit_open(e, "UNROLL for (i32 d = 0; d < %" PRId64 "; d += 4)", keys);
    emit_right(t, 4 * t->vectors,
               FORMAT("(d + n %% 4) * %" PRId64 " + (n / 4 * %" PRId64 " + %s) * 4", t->width, t->across, x));
    emit_open(e, "UNROLL for (i32 r = 0; r < %" PRId64 "; r++)", t->rows);
    emit_line(e,
              "const PACK(f32, 4) left = LOAD_SHARED(f32, 4, shares, (r * %" PRId64 " + %s) * %" PRId64 " + %s + d);",
              t->down, y, t->keys + 4, first);
    emit_open(e, "UNROLL for (i32 n = 0; n < %" PRId64 "; n++)", 4 * t->vectors);
    emit_line(e, "UNROLL for (i32 c = 0; c < 4; c++) sums[r][n / 4 * 4 + c] += LANE(left, n %% 4) * right[n][c];");
    emit_close_to(e, depth);
}

/* ---- The softmax ---- */

static void emit_combination(Part *part, Op op, const char *own, const char *other) {
    if (op == OP_MAX)
        emit_raise(part, own, other);
    else
        emit_line(&part->emitter, "%s += %s;", own, other);
}

/* Leaves the threads of each row with the same maximum or sum in name[r]. */
static void combine_across(const Tiles *t, Op op, const char *name) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    const char *own = FORMAT("%s[r]", name), *each = FORMAT("UNROLL for (i32 r = 0; r < %" PRId64 "; r++)", t->rows);
    int threads = part->gpu->threads;
    if (part->gpu->warp >= t->across) {
        emit_open(e, "%s", each);
        for (int mask = 1; mask < t->across; mask *= 2)
            emit_combination(part, op, own, FORMAT("SHUFFLE_XOR(%s, %d)", own, mask));
        emit_close(e);
        return;
    }
    emit_line(e, "%s exchange[r * %d + thread] = %s;", each, threads, own);
    emit_line(e, "BARRIER();");
    emit_open(e, "%s", each);
    const char *first =
        emit_temporary(e, "i32", "r * %d + %s", threads, emit_value(e, times(t, t->thread_y, t->across)));
    emit_line(e, "%s = exchange[%s];", own, first);
    emit_open(e, "UNROLL for (i32 other = 1; other < %" PRId64 "; other++)", t->across);
    emit_combination(part, op, own, FORMAT("exchange[%s + other]", first));
    emit_close(e);
    emit_close(e);
}

static const Expr *open_keys(const Tiles *t) {
    return index_scale_add(t->x, open_unrolled(t->part, "n", THREAD_KEYS), t->across, t->thread_x);
}

static void emit_shares(const Tiles *t) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    int depth = e->depth;
    emit_line(e, "f32 raised[%" PRId64 "];", t->rows);
    Substitution s = at_row(t, open_rows(t));
    emit_line(e, "raised[r] = tops[r];");
    const Expr *is_live = place_key(t, &s, open_keys(t)), *hidden = expr_const(t->x, DT_F32, (Scalar){.f = -INFINITY});
    emit_bind(e, t->a->score, "scores[r][n]");
    emit_line(e, "scores[r][n] = %s;", emit_value(e, expr_select(t->x, is_live, substitute(&s, t->a->logit), hidden)));
    emit_raise(part, "raised[r]", "scores[r][n]");
    emit_close_to(e, depth);
    combine_across(t, OP_MAX, "raised");

    const Expr *row = open_rows(t);
    s = at_row(t, row);
    emit_rescale(part, "raised[r]", 4 * t->vectors);
    const Expr *slot = open_keys(t);
    is_live = place_key(t, &s, slot);
    emit_share(part, "scores[r][n]", &s, is_live,
               FORMAT("shares[%s]", emit_value(e, index_scale_add(t->x, row, t->keys + 4, slot))));
    emit_close_to(e, depth);
}

/* ---- Skipping ---- */

static void open_key_blocks(Tiles *t) {
    const Expr *blocks = index_ceil_div(t->x, live_count(t->x, t->a->key), t->keys);
    t->first_key = times(t, open_rolled(t->part, "key_block", blocks), t->keys);
}

static const Expr *ceiling_of_block(const Tiles *t, const Expr *score_limit) {
    Exprs *x = t->x;
    const Expr *last = index_below_extent(x, index_offset(x, live_count(x, t->a->key), -1), t->a->key.extent);
    AttentionBlock block = {{expr_binary(x, OP_MIN, t->first_query, t->last_query),
                             expr_binary(x, OP_MIN, index_offset(x, t->first_query, t->queries - 1), t->last_query)},
                            {t->first_key, expr_binary(x, OP_MIN, index_offset(x, t->first_key, t->keys - 1), last)}};
    Substitution s = at_row(t, NULL);
    return substitute(&s, attention_ceiling(t->part->kernel, block, score_limit));
}

static const char *emit_is_put_off(const Tiles *t) {
    const Expr *ceiling = ceiling_of_block(t, expr_const(t->x, DT_F32, (Scalar){0}));
    return emit_value(&t->part->emitter,
                      expr_binary(t->x, OP_LT, ceiling, expr_const(t->x, DT_F32, (Scalar){.f = HIDING_LOGIT})));
}

/* Raises `largest` to the size of each element, or to NaN. */
static void emit_scan(const Tiles *t, const Expr *operand, int64_t rows) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    int depth = e->depth, variables = t->x->variable_count;
    bool is_values = operand == t->a->values;
    Axis features = is_values ? t->a->column : t->a->depth;
    int64_t chunk = is_values ? t->width : 4 * t->across;
    const Expr *first = open_rolled(part, "chunk", index_const(t->x, is_values ? 1 : ceil_div(features.extent, chunk)));
    Box box = box_create(part, rows, chunk, features);
    const Expr *load =
        load_in_box(t, &box, operand, index_const(t->x, 0), is_values ? t->first_column : times(t, first, chunk));
    preload(part, &box.lanes, &load, 1, LOAD_ALL, 0);
    open_steps(part, &box.lanes);
    open_lanes(part, &box.lanes);
    emit_line(e, "largest = %s;",
              emit_operation(e, OP_MAX, DT_F32, "largest", emit_value(e, expr_unary(t->x, OP_ABS, load))));
    emit_close_to(e, depth);
    t->x->variable_count = variables;
}

/* Sets `passes` to 2 unless the blocks that were put off are sure to add nothing. */
static void emit_check(Tiles *t) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    int threads = part->gpu->threads, depth = e->depth;
    emit_scan(t, t->a->queries, t->queries);
    emit_line(e, "f32 least_top_negated = %s;", float_literal(part, -FLT_MAX));
    emit_open(e, "UNROLL for (i32 r = 0; r < %" PRId64 "; r++)", t->rows);
    emit_raise(part, "least_top_negated", "-tops[r]");
    emit_close(e);
    emit_line(e, "BARRIER();");
    emit_line(e, "shares[thread] = largest;");
    emit_line(e, "shares[thread + %d] = least_top_negated;", threads);
    emit_line(e, "BARRIER();");
    emit_open(e, "for (i32 other = 0; other < %d; other += 4)", threads);
    emit_line(e, "const PACK(f32, 4) sizes = LOAD_SHARED(f32, 4, shares, other);");
    emit_line(e, "UNROLL for (i32 lane = 0; lane < 4; lane++) largest = %s;",
              emit_operation(e, OP_MAX, DT_F32, "largest", "LANE(sizes, lane)"));
    emit_close(e);
    emit_open(e, "for (i32 other = 0; other < %d; other += %" PRId64 ")", threads, t->across);
    emit_raise(part, "least_top_negated", FORMAT("shares[other + %d]", threads));
    emit_close(e);
    const Expr *limit = expr_variable(t->x, DT_F32);
    emit_bind(e, limit,
              emit_temporary(e, "f32", "largest * largest * %s", float_literal(part, (double)t->a->depth.extent + 1)));
    open_key_blocks(t);
    const char *is_put_off = emit_is_put_off(t), *ceiling = emit_value(e, ceiling_of_block(t, limit));
    emit_line(e, "if (%s && !(largest <= %s && %s + %s < -least_top_negated)) passes = 2;", is_put_off,
              float_literal(part, FLT_MAX), ceiling, float_literal(part, VANISHING_GAP));
    emit_close_to(e, depth);
}

static void emit_block(const Tiles *t) {
    emit_scores(t);
    emit_shares(t);
    emit_sums(t);
}

/* Hidden blocks are only scanned, for how large their keys and values are. A second pass, which is rare, does them. */
static void emit_skipping_passes(Tiles *t) {
    Emitter *e = &t->part->emitter;
    emit_line(e, "f32 largest = 0.0f;");
    emit_line(e, "i32 passes = 1;");
    emit_open(e, "for (i32 pass = 0; pass < passes; pass++)");
    open_key_blocks(t);
    emit_open(e, "if (%s == (pass > 0))", emit_is_put_off(t));
    emit_block(t);
    emit_close(e);
    emit_open(e, "else if (pass == 0)");
    emit_scan(t, t->a->keys, t->keys);
    emit_scan(t, t->a->values, t->keys);
    emit_close(e);
    emit_close(e);
    emit_open(e, "if (pass == 0)");
    emit_check(t);
}

/* ---- The whole ---- */

static void emit_results(const Tiles *t) {
    Part *part = t->part;
    Emitter *e = &part->emitter;
    Exprs *x = t->x;
    const Attention *a = t->a;
    combine_across(t, OP_ADD, "totals");
    int64_t count = lanes_dividing(a->column.extent, 4);
    Lanes lanes = lanes_create(part, 4 * t->vectors / count, count);
    const Expr *row = open_rows(t), *own = index_scale_add(x, lanes.step, count, lanes.lane),
               *within = take_digit(x, &own, 4);
    const Expr *inside = expr_binary(x, OP_LE, index_add(x, t->first_query, row), t->last_query);
    const Expr *column = index_scale_add(x, index_scale_add(x, own, t->across, t->thread_x), 4, within);
    Substitution s = at_row(t, row);
    substitution_set(&s, a->column.variable,
                     keep_inside(x, index_add(x, t->first_column, column), &lanes, a->column.extent, &inside));
    const Expr *value = substitute(&s, part->kernel->value);
    emit_bind(e, a->total, "totals[r]");
    emit_bind(e, a->top, "tops[r]");
    open_steps(part, &lanes);
    preload(part, &lanes, &value, 1, LOAD_ALL, a->sum->variables);
    emit_bind(e, a->sum, FORMAT("sums[r][i * %d + lane]", lanes.count));
    emit_lane_store(part, &lanes, substitute(&s, part->kernel->index), value, inside);
}

Part *attend_in_tiles(Program *p, const Kernel *k, const Gpu *gpu) {
    const Attention *a = k->attention;
    Exprs *x = k->exprs;
    Tiles t = plan_tiles(k, gpu);
    int64_t slabs = ceil_div(a->column.extent, t.width), tiles = ceil_div(a->query.extent, t.queries);
    Part *part = t.part = part_begin(p, k, gpu, a->group.extent * a->head.extent * slabs * tiles);
    const Expr *number = part->block;
    t.first_column = times(&t, take_digit(x, &number, slabs), t.width);
    t.head = take_digit(x, &number, a->head.extent);
    t.group = take_digit(x, &number, a->group.extent);
    /* The last queries see the most under a causal mask, so they start first. */
    t.first_query = index_scale_add(x, number, -t.queries, index_const(x, (tiles - 1) * t.queries));
    t.last_query = index_below_extent(x, index_offset(x, live_count(x, a->query), -1), a->query.extent);
    t.thread_y = part->thread;
    t.thread_x = take_digit(x, &t.thread_y, t.across);
    skip_dead_queries(part, t.group, t.first_query);

    part_shared(part, "queries", DT_F32, t.queries * PITCH);
    part_shared(part, "staged", DT_F32, max64(t.keys * PITCH, CHUNK * t.width));
    part_shared(part, "shares", DT_F32, t.queries * (t.keys + 4));
    if (gpu->warp < t.across) part_shared(part, "exchange", DT_F32, t.rows * gpu->threads);
    emit_start(part, t.rows, 4 * t.vectors);
    if (attention_is_masked_by_position(k) && a->key.extent > 2 * t.keys && gpu->threads >= 4) {
        emit_skipping_passes(&t);
    } else {
        open_key_blocks(&t);
        emit_block(&t);
    }
    emit_close_to(&part->emitter, 1);
    emit_results(&t);
    emit_close_to(&part->emitter, 1);
    return part;
}
