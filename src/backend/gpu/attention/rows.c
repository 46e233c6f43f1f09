/* Attention for a few queries, where the time goes to reading the keys and values. A block has a few rows, each a query
 * of a head, and one split of the keys. First each thread scores a key. Then teams of threads, which lie along the
 * columns, take keys in turn. Each team has its own top, so they meet only at the end. */
#include "backend/gpu/attention/attention.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { MOST_ROWS = 4, LEAST_BLOCK_KEYS = 32, LOADS_IN_FLIGHT = 8 };

typedef struct {
    Part *part;
    const Attention *a;
    Exprs *x;
    int64_t height, block_keys;
    int64_t lanes, team_size, teams, vectors; /* each thread of a team has `vectors` of `lanes` columns */
    const Expr *group, *first_row, *split;
    const Expr *first_key, *end; /* of the block of keys, and of the split */
} RowBlock;

RowTiles row_tiles(const Attention *a) {
    int64_t rows = a->head.extent * a->query.extent, usual = a->query.live ? a->head.extent : rows;
    int64_t height = ceil_div(usual, ceil_div(usual, MOST_ROWS));
    return (RowTiles){height, ceil_div(rows, height)};
}

/* `inside` may be NULL. */
static Substitution at_row(const RowBlock *b, const Expr *row, const Expr **inside) {
    const Attention *a = b->a;
    Substitution s = {.exprs = b->x};
    row = keep_inside(b->x, index_add(b->x, b->first_row, row), NULL, a->head.extent * a->query.extent, inside);
    substitution_set(&s, a->group.variable, b->group);
    substitution_set(&s, a->head.variable, take_digit(b->x, &row, a->head.extent));
    substitution_set(&s, a->query.variable, row);
    substitution_set(&s, a->split.variable, b->split);
    return s;
}

static const Expr *key_in(const RowBlock *b, const Expr *slot, const Expr **is_live) {
    const Expr *key = index_add(b->x, b->first_key, slot);
    *is_live = expr_binary(b->x, OP_LT, key, b->end);
    return index_min(b->x, key, b->a->key.extent - 1);
}

static void emit_queries(const RowBlock *b) {
    Box box = box_create(b->part, b->height, b->a->depth.extent, b->a->depth);
    Substitution s = at_row(b, box.row, NULL);
    substitution_set(&s, b->a->depth.variable, box.feature);
    emit_box_copy(b->part, &box, substitute(&s, b->a->queries), "queries", b->a->depth.extent);
}

static void emit_scores(const RowBlock *b, const Expr *key, const Expr *is_live) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    const Attention *a = b->a;
    int64_t count = lanes_dividing(a->depth.extent, 4), vectors = a->depth.extent / count;
    Lanes lanes = lanes_create(part, lanes_dividing(vectors, 2LL * LOADS_IN_FLIGHT), count);
    emit_array(part, "scores", DT_F32, 0, b->height, (Scalar){0});
    int depth = e->depth;
    const Expr *stretch = open_rolled(part, "stretch", index_const(b->x, vectors / lanes.steps));
    const Expr *vector = index_scale_add(b->x, stretch, lanes.steps, lanes.step);
    Substitution s = at_row(b, index_const(b->x, 0), NULL);
    substitution_set(&s, a->key.variable, key);
    substitution_set(&s, a->depth.variable, index_scale_add(b->x, vector, count, lanes.lane));
    const Expr *load = load_if(&s, a->keys, is_live);
    preload(part, &lanes, &load, 1, LOAD_ALL, 0);
    open_steps(part, &lanes);
    const char *features = emit_lane_values(part, &lanes, load), *at = emit_value(e, vector);
    emit_open(e, "UNROLL for (i32 r = 0; r < %" PRId64 "; r++)", b->height);
    emit_line(e, "const PACK(f32, %d) query = LOAD_SHARED(f32, %d, queries, r * %" PRId64 " + %s * %d);", lanes.count,
              lanes.count, a->depth.extent, at, lanes.count);
    open_lanes(part, &lanes);
    emit_line(e, "scores[r] += LANE(query, lane) * %s[lane];", features);
    emit_close_to(e, depth);
}

static void emit_logits(const RowBlock *b) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    int depth = e->depth;
    const Expr *turn = open_rolled(part, "turn", index_const(b->x, b->block_keys / part->gpu->threads)), *is_live;
    const Expr *slot = index_scale_add(b->x, turn, part->gpu->threads, part->thread), *key = key_in(b, slot, &is_live);
    emit_scores(b, key, is_live);
    Substitution s = at_row(b, open_unrolled(part, "r", b->height), NULL);
    substitution_set(&s, b->a->key.variable, key);
    emit_bind(e, b->a->score, "scores[r]");
    const Expr *hidden = expr_const(b->x, DT_F32, (Scalar){.f = -INFINITY});
    const char *logit = emit_value(e, expr_select(b->x, is_live, substitute(&s, b->a->logit), hidden));
    emit_line(e, "logits[r * %" PRId64 " + %s] = %s;", b->block_keys, emit_value(e, slot), logit);
    emit_close_to(e, depth);
}

/* Leaves shares[r][i] for the team's keys. */
static void emit_shares(const RowBlock *b, const Lanes *lanes, const Expr *slot) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    const Expr *is_live, *key = key_in(b, slot, &is_live);
    emit_line(e, "f32 shares[%" PRId64 "][%d];", b->height, lanes->steps);
    Substitution s = at_row(b, open_unrolled(part, "r", b->height), NULL);
    substitution_set(&s, b->a->key.variable, key);
    emit_line(e, "f32 top = tops[r];");
    open_steps(part, lanes);
    emit_line(e, "shares[r][i] = logits[r * %" PRId64 " + %s];", b->block_keys, emit_value(e, slot));
    emit_raise(part, "top", "shares[r][i]");
    emit_close(e);
    emit_rescale(part, "top", b->vectors * b->lanes);
    open_steps(part, lanes);
    emit_share(part, "shares[r][i]", &s, is_live, "shares[r][i]");
    emit_close(e);
    emit_close(e);
}

static const Expr *team_column(const RowBlock *b, const Expr *vector, const Expr *lane) {
    const Expr *place = index_mod(b->x, b->part->thread, b->team_size);
    return index_scale_add(b->x, index_scale_add(b->x, vector, b->team_size, place), b->lanes, lane);
}

static void emit_sums(const RowBlock *b) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    Exprs *x = b->x;
    int depth = e->depth;
    Lanes lanes = lanes_create(part, min64(b->block_keys / b->teams, LOADS_IN_FLIGHT), b->lanes);
    const Expr *left = index_min(x, index_scale_add(x, b->first_key, -1, b->end), b->block_keys);
    const Expr *turn = open_rolled(part, "turn", index_ceil_div(x, left, b->teams * lanes.steps)), *is_live;
    const Expr *slot = index_scale_add(x, index_scale_add(x, turn, lanes.steps, lanes.step), b->teams,
                                       index_div(x, part->thread, b->team_size));
    emit_shares(b, &lanes, slot);
    const Expr *column = team_column(b, open_unrolled(part, "v", b->vectors), lanes.lane);
    Substitution s = at_row(b, index_const(x, 0), NULL);
    substitution_set(&s, b->a->key.variable, key_in(b, slot, &is_live));
    substitution_set(&s, b->a->column.variable, keep_inside(x, column, &lanes, b->a->column.extent, NULL));
    const Expr *load = load_if(&s, b->a->values, is_live);
    preload(part, &lanes, &load, 1, LOAD_ALL, 0);
    open_steps(part, &lanes);
    open_lanes(part, &lanes);
    emit_line(e, "UNROLL for (i32 r = 0; r < %" PRId64 "; r++) sums[r][v * %d + lane] += shares[r][i] * %s;", b->height,
              lanes.count, emit_value(e, load));
    emit_close_to(e, depth);
}

/* A team's row in `teams` is its sums, its top and its total. */
static void emit_team_results(const RowBlock *b, int64_t pitch) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    const Expr *team = index_div(b->x, part->thread, b->team_size);
    const Expr *row = index_scale_add(b->x, open_unrolled(part, "r", b->height), b->teams, team);
    const char *start = emit_value(e, index_mul(b->x, row, index_const(b->x, pitch)));
    emit_open(e, "if (thread %% %" PRId64 " == 0)", b->team_size);
    emit_line(e, "teams[%s + %" PRId64 "] = tops[r];", start, pitch - 2);
    emit_line(e, "teams[%s + %" PRId64 "] = totals[r];", start, pitch - 1);
    emit_close(e);
    const Expr *own = open_unrolled(part, "c", b->vectors * b->lanes), *lane = take_digit(b->x, &own, b->lanes);
    emit_line(e, "teams[%s + %s] = sums[r][c];", start, emit_value(e, team_column(b, own, lane)));
    emit_close(e);
    emit_close(e);
}

static void emit_results(const RowBlock *b, int64_t pitch) {
    Part *part = b->part;
    Emitter *e = &part->emitter;
    Exprs *x = b->x;
    const Attention *a = b->a;
    int64_t points = b->height * a->column.extent;
    const Expr *turn = open_rolled(part, "turn", index_const(x, ceil_div(points, part->gpu->threads)));
    const Expr *inside = expr_bool(x, true);
    const Expr *row = keep_inside(x, index_scale_add(x, turn, part->gpu->threads, part->thread), NULL, points, &inside);
    const Expr *column = take_digit(x, &row, a->column.extent);
    const char *first = emit_value(e, index_mul(x, row, index_const(x, b->teams * pitch))),
               *own = emit_value(e, column);
    const char *each =
        FORMAT("for (i32 at = %s; at < %s + %" PRId64 "; at += %" PRId64 ")", first, first, b->teams * pitch, pitch);
    emit_line(e, "f32 top = %s, sum = 0.0f, total = 0.0f;", float_literal(part, -FLT_MAX));
    emit_open(e, "%s", each);
    emit_raise(part, "top", FORMAT("teams[at + %" PRId64 "]", pitch - 2));
    emit_close(e);
    emit_open(e, "%s", each);
    emit_line(e, "const f32 scale = expf(teams[at + %" PRId64 "] - top);", pitch - 2);
    emit_line(e, "sum += teams[at + %s] * scale;", own);
    emit_line(e, "total += teams[at + %" PRId64 "] * scale;", pitch - 1);
    emit_close(e);
    emit_bind(e, a->sum, "sum");
    emit_bind(e, a->total, "total");
    emit_bind(e, a->top, "top");
    Substitution s = at_row(b, row, &inside);
    substitution_set(&s, a->column.variable, column);
    Lanes single = lanes_create(part, 1, 1);
    emit_lane_store(part, &single, substitute(&s, part->kernel->index), substitute(&s, part->kernel->value), inside);
    if (!a->top_index) return;
    emit_open(e, "if (%s)", emit_value(e, expr_binary(x, OP_AND, inside, index_below(x, column, 1))));
    const Expr *at = substitute(&s, a->top_index);
    emit_set_element(e, part->kernel->target, emit_value(e, at), "top");
    emit_set_element(e, part->kernel->target, emit_value(e, index_offset(x, at, 1)), "total");
}

Part *attend_by_rows(Program *p, const Kernel *k, const Gpu *gpu) {
    const Attention *a = k->attention;
    Exprs *x = k->exprs;
    RowTiles tiles = row_tiles(a);
    Part *part = part_begin(p, k, gpu, a->group.extent * a->split.extent * tiles.count);
    Emitter *e = &part->emitter;
    RowBlock b = {part, a, x, tiles.height, max64(gpu->threads, LEAST_BLOCK_KEYS), lanes_dividing(a->column.extent, 4),
                  1};
    while (b.team_size < min64(gpu->threads, a->column.extent / b.lanes)) b.team_size *= 2;
    b.teams = gpu->threads / b.team_size;
    b.vectors = ceil_div(a->column.extent / b.lanes, b.team_size);
    int64_t pitch = b.vectors * b.team_size * b.lanes + 2;

    const Expr *number = part->block;
    b.split = take_digit(x, &number, a->split.extent);
    b.group = take_digit(x, &number, a->group.extent);
    b.first_row = index_mul(x, number, index_const(x, b.height));
    skip_dead_queries(part, b.group, index_div(x, b.first_row, a->head.extent));
    part_shared(part, "queries", DT_F32, b.height * a->depth.extent);
    part_shared(part, "logits", DT_F32, b.height * b.block_keys);
    part_shared(part, "teams", DT_F32, b.height * b.teams * pitch);
    emit_start(part, b.height, b.vectors * b.lanes);
    emit_queries(&b);

    KeySpan span = keys_of_split(k, b.split, LEAST_BLOCK_KEYS);
    const Expr *keys = expr_binary(x, OP_MAX, index_scale_add(x, span.first, -1, span.end), index_const(x, 0));
    b.end = span.end;
    b.first_key = index_scale_add(x, open_rolled(part, "key_block", index_ceil_div(x, keys, b.block_keys)),
                                  b.block_keys, span.first);
    emit_line(e, "BARRIER();");
    emit_logits(&b);
    emit_line(e, "BARRIER();");
    emit_sums(&b);
    emit_close(e);
    emit_team_results(&b, pitch);
    emit_line(e, "BARRIER();");
    emit_results(&b, pitch);
    emit_close_to(e, 1);
    return part;
}
