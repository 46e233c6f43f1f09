/* Attention for a few queries, as in decoding, where the time goes to reading the keys and values. Lanes run along the
 * features. An item is a tile of rows, each a query of a head, and one split of the keys; a second launch joins the
 * splits. They depend only on the number of keys, so any number of threads gives the same bits. */
#include "backend/cpu/attention/attention.h"

enum { MOST_TILE_ROWS = 4, MOST_TILE_VECTORS = 8, ENOUGH_ITEMS = 48, MOST_SPLITS = 16, LEAST_SPLIT_BLOCKS = 2 };

typedef struct {
    const Kernel *k;
    const Attention *a;
    Exprs *x;
    int tile_rows, partial_size; /* the second in vectors */
    int64_t most_tiles, most_splits;
    const Expr *groups, *rows, *tiles, *splits;
    const Expr *split_blocks;
    Buffer partials; /* [groups, tiles, splits, rows of a tile] */
} Splits;

/* Where a block of keys or values is, and the floats from one to the next. */
typedef struct {
    const char *pointer;
    int64_t step;
} Operand;

static Splits plan_splits(Program *p, const Kernel *k, const Expr *wanted, int64_t most_queries) {
    const Attention *a = k->attention;
    Exprs *x = k->exprs;
    int lanes = cpu_of(p)->target->lanes;
    int64_t usual_rows = a->head.extent * (a->query.live ? 1 : most_queries);
    int64_t usual_tiles = ceil_div(usual_rows, MOST_TILE_ROWS);
    Splits s = {k, a, x, (int)ceil_div(usual_rows, usual_tiles), (int)ceil_div(a->column.extent, lanes) + 2};
    s.most_tiles = ceil_div(a->head.extent * most_queries, s.tile_rows);
    s.most_splits = clamp64(ENOUGH_ITEMS / ((a->group.live ? 1 : a->group.extent) * usual_tiles), 1,
                            min64(MOST_SPLITS, ceil_div(a->key.extent, (int64_t)LEAST_SPLIT_BLOCKS * KEY_BLOCK)));
    const Expr *blocks = index_ceil_div(x, live_count(x, a->key), KEY_BLOCK);
    s.split_blocks =
        expr_binary(x, OP_MAX, index_ceil_div(x, blocks, s.most_splits), index_const(x, LEAST_SPLIT_BLOCKS));
    const Expr *before_last =
        index_div_by(x, expr_binary(x, OP_MAX, index_offset(x, blocks, -1), index_const(x, 0)), s.split_blocks);
    s.splits = index_min(x, index_offset(x, before_last, 1), s.most_splits);
    s.groups = expr_select(x, wanted, live_count(x, a->group), index_const(x, 0));
    s.rows = index_mul(x, index_min(x, live_count(x, a->query), most_queries), index_const(x, a->head.extent));
    s.tiles = index_ceil_div(x, s.rows, s.tile_rows);
    s.partials.tensor = schedule_scratch(
        p->schedule, DT_F32, a->group.extent * s.most_tiles * s.most_splits * s.tile_rows * s.partial_size * lanes);
    return s;
}

/* Source for the address of the first row's partial result. */
static const char *emit_partials(CpuRoutine *r, const Splits *s, const Expr *tile, const Expr *split, bool written) {
    const Expr *item =
        index_scale_add(s->x, index_scale_add(s->x, s->a->group.variable, s->most_tiles, tile), s->most_splits, split);
    return FORMAT("(v_f32 *)%s + (i64)%s * %d", emit_buffer(&r->emitter, s->partials, written),
                  emit_value(&r->emitter, item), s->tile_rows * s->partial_size);
}

static void emit_row_position(CpuRoutine *r, const Splits *s, const Expr *row) {
    emit_position(r, s->a->head, index_mod(s->x, row, s->a->head.extent));
    emit_position(r, s->a->query, index_div(s->x, row, s->a->head.extent));
}

static void open_rows(CpuRoutine *r, const Splits *s, const Expr *tile, const Expr *row) {
    open_counted(r, "row", row, index_min(s->x, index_scale_add(s->x, tile, -s->tile_rows, s->rows), s->tile_rows));
    emit_row_position(r, s, index_scale_add(s->x, tile, s->tile_rows, row));
}

/* Whole vectors of float32 are read where they lie, and anything else from a copy. */
static Operand emit_operand(CpuRoutine *r, const Splits *s, const char *name, const Expr *load, Axis features,
                            const Expr *first, const Expr *count) {
    const Expr *start = NULL;
    int64_t step = 0;
    if (lies_in_rows(s->k, load, features, &start, &step) && load->buffer.tensor->dtype == DT_F32 &&
        features.extent % r->target->lanes == 0)
        return (Operand){emit_address(r, load->buffer, false, index_scale_add(s->x, first, step, start)), step};
    int pitch = vectors_in(r, features);
    emit_buffer_of_vectors(r, name, (int64_t)KEY_BLOCK * pitch);
    emit_block_copy(r, name, pitch, load, features, first, count);
    return (Operand){FORMAT("(f32 *)%s", name), (int64_t)pitch * r->target->lanes};
}

/* Replaces each of a row's values, which `variable` stands for, by the formula. */
static void emit_formula(CpuRoutine *r, const Splits *s, const Expr *formula, const Expr *variable, const Expr *first,
                         const Expr *count) {
    if (formula == variable) return;
    int lanes = r->target->lanes;
    const Expr *vector = index_variable(s->x, KEY_BLOCK / lanes);
    open_counted(r, "v", vector, index_ceil_div(s->x, count, lanes));
    bind_vector(r, variable, emit_temporary(&r->emitter, "v_f32", "own[v]"));
    formula = along_lanes(r, formula, s->a->key, index_add(s->x, index_div(s->x, first, lanes), vector));
    emit_line(&r->emitter, "own[v] = %s;", emit_vector(r, formula));
    emit_close(&r->emitter);
}

static void emit_block(CpuRoutine *r, const Splits *s, const Expr *tile, const Expr *row, const Expr *first) {
    Emitter *e = &r->emitter;
    const Attention *a = s->a;
    const Expr *count = index_min(s->x, index_scale_add(s->x, first, -1, live_count(s->x, a->key)), KEY_BLOCK);
    const char *counted = emit_value(e, count);
    int depth = vectors_in(r, a->depth), columns = vectors_in(r, a->column);
    Operand keys = emit_operand(r, s, "keys", a->keys, a->depth, first, count);
    open_rows(r, s, tile, row);
    emit_line(e, "v_f32 *const own = block + row * %d;", KEY_BLOCK / r->target->lanes);
    emit_line(e, "score_keys(own, queries + row * %d, %d, %s, %" PRId64 ", %s);", depth, depth, keys.pointer, keys.step,
              counted);
    emit_formula(r, s, a->logit, a->score, first, count);
    emit_line(e, "weigh_keys(own, %s, partials + row * %d, %d);", counted, s->partial_size, columns);
    emit_formula(r, s, a->share, a->weight, first, count);
    emit_close(e);
    Operand values = emit_operand(r, s, "values", a->values, a->column, first, count);
    int64_t most = min64(MOST_TILE_VECTORS, (r->target->registers - 1) / (s->tile_rows + 1));
    emit_line(e, "add_values(partials, %d, %d, %" PRId64 ", (Scalars){(f32 *)block, %d, 1}, %s, %" PRId64 ", %s);",
              s->tile_rows, columns, ceil_div(columns, ceil_div(columns, most)), KEY_BLOCK, values.pointer, values.step,
              counted);
}

static CpuRoutine *partial_routine(Program *p, const Splits *s, double query_scale) {
    CpuRoutine *r = routine_begin(p, s->k);
    Emitter *e = &r->emitter;
    const Attention *a = s->a;
    Exprs *x = s->x;
    int depth = vectors_in(r, a->depth);
    int64_t most_blocks = ceil_div(a->key.extent, KEY_BLOCK);
    r->summary = FORMAT("splits of %s", kernel_summary(s->k));
    const Expr *item = open_live_items(r, index_mul(x, index_mul(x, s->groups, s->splits), s->tiles),
                                       a->key.extent / s->most_splits * (s->tile_rows + 2) * (depth + s->partial_size));
    const Expr *tile = index_below_extent(x, index_mod_by(x, item, s->tiles), s->most_tiles);
    const Expr *above = index_div_by(x, item, s->tiles), *row = index_variable(x, s->tile_rows);
    const Expr *split = index_below_extent(x, index_mod_by(x, above, s->splits), s->most_splits);
    emit_position(r, a->group, index_div_by(x, above, s->splits));
    emit_buffer_of_vectors(r, "block", s->tile_rows * KEY_BLOCK / r->target->lanes);
    emit_buffer_of_vectors(r, "queries", (int64_t)s->tile_rows * depth);
    emit_line(e, "v_f32 *const partials = %s;", emit_partials(r, s, tile, split, true));
    open_rows(r, s, tile, row);
    emit_row_copy(r, FORMAT("queries + row * %d", depth), scaled_queries(s->k, query_scale), a->depth,
                  index_const(x, 0), depth);
    emit_line(e, "start_partial(partials + row * %d, %d);", s->partial_size, s->partial_size - 2);
    emit_close(e);

    const Expr *first_block = index_mul(x, split, s->split_blocks), *turn = index_variable(x, most_blocks);
    const Expr *left = index_scale_add(x, first_block, -1, index_ceil_div(x, live_count(x, a->key), KEY_BLOCK));
    open_counted(r, "turn", turn, expr_binary(x, OP_MIN, left, s->split_blocks));
    const Expr *block = index_below_extent(x, index_add(x, first_block, turn), most_blocks);
    emit_block(r, s, tile, row, index_mul(x, block, index_const(x, KEY_BLOCK)));
    return r;
}

CpuRoutine *attend_in_splits(Program *p, const Kernel *k, double query_scale, const Expr *wanted,
                             int64_t most_queries) {
    Splits s = plan_splits(p, k, wanted, most_queries);
    CpuRoutine *r = routine_begin(p, k);
    Exprs *x = s.x;
    r->preparation = partial_routine(p, &s, query_scale);
    const Expr *item = open_live_items(r, index_mul(x, s.groups, s.rows), 2LL * s.partial_size);
    const Expr *row = index_below_extent(x, index_mod_by(x, item, s.rows), s.most_tiles * s.tile_rows);
    emit_position(r, s.a->group, index_div_by(x, item, s.rows));
    emit_row_position(r, &s, row);
    emit_buffer_of_vectors(r, "sums", s.partial_size);
    const char *partials = emit_partials(r, &s, index_div(x, row, s.tile_rows), index_const(x, 0), false);
    const char *within = emit_value(&r->emitter, index_mod(x, row, s.tile_rows));
    emit_results(r, "sums",
                 FORMAT("join_partials(sums, %d, %s + %s * %d, %d, %s)", s.partial_size - 2, partials, within,
                        s.partial_size, s.tile_rows * s.partial_size, emit_value(&r->emitter, s.splits)),
                 FORMAT("sums[%d][0]", s.partial_size - 2));
    return r;
}
