/* Attention for many queries. Each lane has a query, so the softmax never looks across a vector, and keys and values
 * are broadcast as they lie. An item is a few panels of queries, which take turns on each block of keys. */
#include "backend/cpu/attention/attention.h"

#include <math.h>

enum { MOST_PANEL_VECTORS = 4, MOST_ITEM_QUERIES = 384, ENOUGH_ITEMS = 32, MOST_TILES = 4 };

typedef struct {
    CpuRoutine *r;
    const Attention *a;
    Exprs *x;
    int vectors, width, height;    /* of a panel, in vectors and in queries; and of a tile */
    int key_pitch, value_pitch;    /* in vectors */
    int64_t query_size, sums_size; /* of a panel, in vectors */
    int64_t most_panels;           /* in an item */
    bool skips;

    const Expr *panel, *row, *vector; /* counters */
    const Expr *panels, *first_panel; /* the item's, among its group's */
    const Expr *first_vector;         /* of the panel, along the queries */
    const Expr *first_key, *keys;     /* the block */

    /* Loads of a mask or a bias that has a value for each query and key, and what reads their transposed copies. */
    ExprList tiles, tile_values;
} Panels;

static int tile_height(const CpuTarget *target, int vectors) { return 8 * vectors <= target->accumulators ? 8 : 4; }

int panel_vectors(const CpuTarget *target, int64_t queries) {
    int best = 1;
    double least = INFINITY;
    for (int vectors = 1; vectors <= MOST_PANEL_VECTORS && 4 * vectors <= target->accumulators; vectors++) {
        double loads = 1.0 / vectors + 1.0 / tile_height(target, vectors); /* for each multiplication */
        double cost = (double)round_up(queries, (int64_t)vectors * target->lanes) * (1 + loads * loads / 10);
        if (cost < least) least = cost, best = vectors;
    }
    return best;
}

/* Rows that are an even number of cache lines long would crowd into a few of the cache's sets. */
static int pitch_of(const CpuRoutine *r, Axis features) {
    int line = CACHE_LINE / 4 / r->target->lanes;
    return (int)(ceil_div(features.extent, CACHE_LINE / 4) | 1) * line;
}

static const Expr *first_query(const Panels *p) {
    return index_mul(p->x, p->first_vector, index_const(p->x, p->r->target->lanes));
}

/* The heads of a group take turns, so that an item's queries lie close together. */
static void open_panels(Panels *p) {
    open_counted(p->r, "panel", p->panel, p->panels);
    const Expr *number = index_add(p->x, p->first_panel, p->panel);
    emit_position(p->r, p->a->head, index_mod(p->x, number, p->a->head.extent));
    const Expr *along =
        index_min(p->x, index_div(p->x, number, p->a->head.extent), (p->a->query.extent - 1) / p->width);
    p->first_vector = index_mul(p->x, along, index_const(p->x, p->vectors));
}

static const Expr *queries_in_panel(const Panels *p) {
    return index_min(p->x, index_scale_add(p->x, first_query(p), -1, live_count(p->x, p->a->query)), p->width);
}

static void open_queries(Panels *p) {
    open_counted(p->r, "row", p->row, queries_in_panel(p));
    emit_position(p->r, p->a->query, index_add(p->x, first_query(p), p->row));
}

/* Transposes `count` vectors of each query's value into a panel. Queries past the last live one get zeros. */
static void emit_transposed(Panels *p, const char *to, const Expr *value, Axis axis, const Expr *first, int count) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    open_queries(p);
    emit_row_copy(r, FORMAT("rows + row * %d", count), value, axis, first, count);
    emit_close(e);
    const char *filled = emit_value(e, queries_in_panel(p));
    emit_line(e, "fill(rows + %s * %d, (%d - %s) * %d, 0);", filled, count, p->width, filled, count);
    emit_line(e, "transpose(%s, %d, rows, %d, %d, %d);", to, p->vectors, count, p->vectors, count);
}

static void emit_start(Panels *p, double query_scale) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    open_panels(p);
    const char *queries = FORMAT("queries + panel * %" PRId64, p->query_size);
    emit_transposed(p, queries, scaled_queries(r->kernel, query_scale), p->a->depth, index_const(p->x, 0),
                    vectors_in(r, p->a->depth));
    if (p->skips)
        emit_line(e, "query_limits[panel] = largest_in(%s, %" PRId64 ", 1, 1) * %" PRId64 ";", queries, p->query_size,
                  p->a->depth.extent + 1);
    emit_line(e, "fill(sums + panel * %" PRId64 ", %" PRId64 ", 0);", p->sums_size, p->sums_size);
    emit_line(e, "fill(tops + panel * %d, %d, -LARGEST_FLOAT);", p->vectors, p->vectors);
    emit_line(e, "fill(totals + panel * %d, %d, 0);", p->vectors, p->vectors);
    emit_close(e);
}

/* ---- Formulas ---- */

static void find_tiles(Panels *p) {
    ExprList all = expr_reach(p->x, (const Expr *[]){p->a->logit, p->a->share}, 2);
    for (int i = 0; i < all.count && p->tiles.count < MOST_TILES; i++) {
        const Expr *e = all.items[i];
        if (e->op != OP_LOAD || (e->dtype != DT_F32 && e->dtype != DT_BOOL)) continue;
        if (!expr_depends(e, p->a->query.variable) || !expr_depends(e, p->a->key.variable)) continue;
        PUSH(p->x->job, p->tiles, e);
        PUSH(p->x->job, p->tile_values, expr_variable(p->x, e->dtype));
    }
}

static void emit_tile_copies(Panels *p) {
    CpuRoutine *r = p->r;
    for (int i = 0; i < p->tiles.count; i++)
        emit_transposed(p, FORMAT("tile%d", i), expr_convert(p->x, OP_CAST, p->tiles.items[i], DT_F32, DT_F32),
                        p->a->key, index_div(p->x, p->first_key, r->target->lanes), KEY_BLOCK / r->target->lanes);
}

static void open_vectors(Panels *p) {
    emit_open(&p->r->emitter, "UNROLL for (i32 v = 0; v < %d; v++)", p->vectors);
    emit_bind(&p->r->emitter, p->vector, "v");
}

/* Opens loops over the block's keys and the panel's vectors. */
static void open_points(Panels *p) {
    CpuRoutine *r = p->r;
    open_counted(r, "row", p->row, p->keys);
    emit_position(r, p->a->key, index_add(p->x, p->first_key, p->row));
    open_vectors(p);
    for (int i = 0; i < p->tiles.count; i++) {
        const char *value = FORMAT("tile%d[row * %d + v]", i, p->vectors);
        bind_vector(r, p->tile_values.items[i],
                    p->tiles.items[i]->dtype == DT_BOOL ? FORMAT("(%s != 0)", value) : value);
    }
}

static const char *emit_for_vector(Panels *p, const Expr *value) {
    Substitution s = {.exprs = p->x};
    for (int i = 0; i < p->tiles.count; i++) substitution_set(&s, p->tiles.items[i], p->tile_values.items[i]);
    return emit_vector(
        p->r, along_lanes(p->r, substitute(&s, value), p->a->query, index_add(p->x, p->first_vector, p->vector)));
}

/* Replaces each of the block's values, which `variable` stands for, by the formula. */
static void emit_formula(Panels *p, const Expr *formula, const Expr *variable) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    int depth = e->depth;
    if (formula == variable) return;
    open_points(p);
    bind_vector(r, variable, emit_temporary(e, "v_f32", "block[row * %d + v]", p->vectors));
    emit_line(e, "block[row * %d + v] = %s;", p->vectors, emit_for_vector(p, formula));
    emit_close_to(e, depth);
}

static Range keys_of_block(const Panels *p) {
    return (Range){p->first_key, index_offset(p->x, index_add(p->x, p->first_key, p->keys), -1)};
}

static void emit_logits(Panels *p) {
    Emitter *e = &p->r->emitter;
    const Expr *last_query = index_offset(p->x, index_add(p->x, first_query(p), queries_in_panel(p)), -1);
    Unmasked unmasked =
        attention_unmasked(p->r->kernel, (AttentionBlock){{first_query(p), last_query}, keys_of_block(p)});
    emit_open(e, "if (%s)", emit_value(e, unmasked.holds));
    emit_formula(p, unmasked.logit, p->a->score);
    emit_close(e);
    if (expr_is_int(unmasked.holds, 1)) return;
    emit_open(e, "else");
    emit_formula(p, p->a->logit, p->a->score);
    emit_close(e);
}

/* ---- Skipping ---- */

static bool loads_along_keys(const Panels *p) {
    ExprList all = expr_reach(p->x, &p->a->logit, 1);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD && expr_depends(all.items[i], p->a->key.variable)) return true;
    return false;
}

/* Goes on to the next panel if this one's weights would all be 0. Positions can show that for the whole block at once;
 * a mask in memory is looked at point by point, up to the first that is seen. */
static void emit_skip(Panels *p, const Expr *score_limit, bool by_points) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    const Expr *query = p->a->query.variable, *key = p->a->key.variable;
    AttentionBlock block = {{query, query}, by_points ? (Range){key, key} : keys_of_block(p)};
    emit_open(e, "if (values_are_finite)");
    int depth = e->depth;
    (by_points ? open_points : open_vectors)(p);
    const char *ceiling = emit_for_vector(p, attention_ceiling(r->kernel, block, score_limit));
    emit_line(e, "if (!every_lane((%s + %d.0f < top[v]) | (lane_numbers + v * LANES >= %s))) goto seen%d;", ceiling,
              VANISHING_GAP, emit_value(e, queries_in_panel(p)), by_points);
    emit_close_to(e, depth);
    emit_line(e, "continue;");
    emit_close(e);
    emit_line(e, "seen%d:;", by_points);
}

/* ---- Blocks of keys ---- */

/* A large finite mask hides a block only from rows that have seen a key. A query mostly sees itself, so the pass starts
 * with the block where the item's first would be if the queries were the last of the keys. */
static void open_blocks(Panels *p) {
    Exprs *x = p->x;
    const Expr *keys = live_count(x, p->a->key), *blocks = index_ceil_div(x, keys, KEY_BLOCK);
    int64_t most = ceil_div(p->a->key.extent, KEY_BLOCK);
    const Expr *block = index_variable(x, most);
    open_counted(p->r, "turn", block, blocks);
    if (p->skips) {
        const Expr *terms[] = {index_div(x, p->first_panel, p->a->head.extent), keys, live_count(x, p->a->query)};
        const Expr *own =
            index_below_extent(x, index_sum(x, terms, (int64_t[]){p->width, 1, -1}, 3, 0), p->a->key.extent);
        block = index_below_extent(x, index_mod_by(x, index_add(x, block, index_div(x, own, KEY_BLOCK)), blocks), most);
    }
    p->first_key = index_mul(x, block, index_const(x, KEY_BLOCK));
    p->keys = index_min(x, index_scale_add(x, p->first_key, -1, keys), KEY_BLOCK);
}

/* Declares what the `tiles` of each panel are to fetch of the next block, between them. */
static void emit_ahead(Panels *p, const char *name, const Expr *value, Axis features, int64_t tiles) {
    ExprList all = expr_reach(p->x, &value, 1);
    for (int i = 0; i < all.count; i++) {
        const Expr *load = all.items[i], *start = NULL;
        int64_t step = 0;
        if (!lies_in_rows(p->r->kernel, load, features, &start, &step)) continue;
        int64_t size = dtype_size(load->buffer.tensor->dtype);
        const Expr *next = index_offset(p->x, p->first_key, KEY_BLOCK);
        const Expr *rows = index_min(p->x, index_scale_add(p->x, next, -1, live_count(p->x, p->a->key)), KEY_BLOCK);
        emit_line(&p->r->emitter, "Ahead %s = {(const u8 *)(%s), %" PRId64 ", %" PRId64 ", %s, %" PRId64 "};", name,
                  emit_address(p->r, load->buffer, false, index_scale_add(p->x, next, step, start)), step * size,
                  features.extent * size, emit_value(&p->r->emitter, rows),
                  ceil_div(KEY_BLOCK, tiles * p->most_panels));
        return;
    }
    emit_line(&p->r->emitter, "Ahead %s = {0};", name);
}

static void emit_block(Panels *p) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    const Attention *a = p->a;
    const char *keys = emit_value(e, p->keys);
    emit_block_copy(r, "keys", p->key_pitch, a->keys, a->depth, p->first_key, p->keys);
    emit_block_copy(r, "values", p->value_pitch, a->values, a->column, p->first_key, p->keys);
    if (p->skips) {
        emit_line(e, "const f32 key_limit = largest_in(keys, %s, %d, %d);", keys, p->key_pitch,
                  vectors_in(r, a->depth));
        emit_line(e, "const bool values_are_finite = largest_in(values, %s, %d, %d) < INFINITE;", keys, p->value_pitch,
                  vectors_in(r, a->column));
    }
    emit_ahead(p, "next_keys", a->keys, a->depth, KEY_BLOCK / p->height);
    emit_ahead(p, "next_values", a->values, a->column, ceil_div(a->column.extent, p->height));
    open_panels(p);
    emit_line(e, "v_f32 *const top = tops + panel * %d, scales[%d];", p->vectors, p->vectors);
    const Expr *score_limit = expr_variable(p->x, DT_F32);
    if (p->skips) emit_bind(e, score_limit, emit_temporary(e, "f32", "query_limits[panel] * key_limit"));
    if (p->skips && attention_is_masked_by_position(r->kernel)) emit_skip(p, score_limit, false);
    emit_tile_copies(p);
    if (p->skips && loads_along_keys(p)) emit_skip(p, score_limit, true);
    emit_line(e,
              "multiply_panel(block, %s, %d, %d, (Scalars){(f32 *)keys, %d * LANES, 1}, queries + panel * %" PRId64
              ", %" PRId64 ", 0, 0, &next_keys);",
              keys, p->height, p->vectors, p->key_pitch, p->query_size, a->depth.extent);
    emit_logits(p);
    emit_line(e, "weigh_panel(block, %s, %d, top, totals + panel * %d, scales);", keys, p->vectors, p->vectors);
    emit_formula(p, a->share, a->weight);
    emit_line(e,
              "multiply_panel(sums + panel * %" PRId64 ", %" PRId64
              ", %d, %d, (Scalars){(f32 *)values, 1, %d * LANES}, block, %s, 1, scales, &next_values);",
              p->sums_size, a->column.extent, p->height, p->vectors, p->value_pitch, keys);
    emit_close(e);
}

static void emit_finish(Panels *p) {
    CpuRoutine *r = p->r;
    int vectors = vectors_in(r, p->a->column);
    open_panels(p);
    emit_line(&r->emitter, "transpose(rows, %d, sums + panel * %" PRId64 ", %d, %d, %d);", vectors, p->sums_size,
              p->vectors, vectors, p->vectors);
    open_queries(p);
    emit_results(r, FORMAT("rows + row * %d", vectors), FORMAT("((f32 *)totals)[panel * %d + row]", p->width),
                 FORMAT("((f32 *)tops)[panel * %d + row]", p->width));
}

static void emit_buffers(const Panels *p) {
    CpuRoutine *r = p->r;
    int64_t panels = p->most_panels, block = (int64_t)KEY_BLOCK * p->vectors;
    emit_buffer_of_vectors(r, "block", block);
    emit_buffer_of_vectors(r, "keys", (int64_t)KEY_BLOCK * p->key_pitch);
    emit_buffer_of_vectors(r, "values", (int64_t)KEY_BLOCK * p->value_pitch);
    emit_buffer_of_vectors(r, "queries", panels * p->query_size);
    emit_buffer_of_vectors(r, "sums", panels * p->sums_size);
    emit_buffer_of_vectors(r, "tops", panels * p->vectors);
    emit_buffer_of_vectors(r, "totals", panels * p->vectors);
    emit_buffer_of_vectors(r, "rows", max64(block, max64(p->query_size, p->sums_size)));
    for (int i = 0; i < p->tiles.count; i++) emit_buffer_of_vectors(r, FORMAT("tile%d", i), block);
    if (p->skips) emit_workspace(r, "f32", 4, "query_limits", panels);
}

/* Returns the most panels in an item. */
static int64_t open_panel_items(Panels *p, const Expr *wanted) {
    Exprs *x = p->x;
    const Attention *a = p->a;
    int64_t most = a->head.extent * ceil_div(a->query.extent, p->width);
    int64_t together = clamp64(a->group.extent * most / ENOUGH_ITEMS, 1, min64(most, MOST_ITEM_QUERIES / p->width));
    const Expr *panels =
        index_mul(x, index_ceil_div(x, live_count(x, a->query), p->width), index_const(x, a->head.extent));
    const Expr *each = index_ceil_div(x, panels, together), *all = index_mul(x, each, live_count(x, a->group));
    int64_t cost = together * p->vectors * a->key.extent * (a->depth.extent + a->column.extent);
    const Expr *item = open_live_items(p->r, expr_select(x, wanted, all, index_const(x, 0)), cost);
    emit_position(p->r, a->group, index_div_by(x, item, each));
    p->first_panel = index_mul(x, index_below_extent(x, index_mod_by(x, item, each), most), index_const(x, together));
    p->panels = index_min(x, index_scale_add(x, p->first_panel, -1, panels), together);
    return together;
}

CpuRoutine *attend_in_panels(Program *program, const Kernel *k, double query_scale, const Expr *wanted) {
    CpuRoutine *r = routine_begin(program, k);
    const Attention *a = k->attention;
    Panels p = {r, a, k->exprs, panel_vectors(r->target, a->query.extent)};
    p.width = p.vectors * r->target->lanes;
    p.height = tile_height(r->target, p.vectors);
    p.key_pitch = pitch_of(r, a->depth);
    p.value_pitch = pitch_of(r, a->column);
    p.query_size = (int64_t)vectors_in(r, a->depth) * p.width;
    p.sums_size = round_up(a->column.extent, max64(r->target->lanes, p.height)) * p.vectors;
    p.skips = attention_is_masked(k) && a->key.extent > KEY_BLOCK;
    find_tiles(&p);
    p.most_panels = open_panel_items(&p, wanted);
    p.panel = index_variable(p.x, p.most_panels);
    p.row = index_variable(p.x, max64(KEY_BLOCK, p.width));
    p.vector = index_variable(p.x, p.vectors);
    emit_buffers(&p);
    emit_start(&p, query_scale);
    open_blocks(&p);
    emit_block(&p);
    emit_close(&r->emitter);
    emit_finish(&p);
    return r;
}
