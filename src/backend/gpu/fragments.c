/* float16 contractions by a warp's matrix instructions. A block takes the depth a chunk at a time: its threads fetch
 * the next chunk of both operands into registers while its warps multiply this one out of shared memory. Warps share
 * out the block's rows and columns and, when the result is small, each chunk's depth. */
#include "backend/gpu/attention/attention.h"

#include "backend/candidates.h"
#include "kernel/live.h"
#include "kernel/operate.h"
#include <inttypes.h>
#include <math.h>

enum {
    PIECE = 8,         /* halves that move as one */
    MOST_SUMS = 128,   /* in a thread's registers */
    MOST_FETCHED = 16, /* pieces, likewise */
    MANY_LOADS = 8,    /* for an element of `a`, which then costs more than its products */
    LONGEST_CHUNK = 1024,
    PARTIAL_PADDING = 4
};

typedef struct {
    int64_t rows, columns;                   /* a warp's fragments */
    int64_t warp_rows, warp_columns, splits; /* the block's warps */
    int64_t chunk;
    int64_t few_rows; /* if not 0, the block fills only these rows of its one fragment, so that more blocks share `a` */
    int64_t stages;   /* chunks that shared memory holds; two need half the barriers */
    int64_t round_rows, round_columns; /* the fragments that each warp hands to the epilogue at a time */
} Tile;

/* How the operands lie in memory, and so in their stages. */
typedef struct {
    bool a_along_depth, b_along_depth;
    int a_loads; /* for each of its elements */
} Layout;

static int64_t height_of(const Tile *t, const Gpu *gpu) { return t->warp_rows * t->rows * gpu->fragment.rows; }
static int64_t filled_rows(const Tile *t, const Gpu *gpu) { return t->few_rows ? t->few_rows : height_of(t, gpu); }
static int64_t width_of(const Tile *t, const Gpu *gpu) { return t->warp_columns * t->columns * gpu->fragment.columns; }
static int64_t threads_of(const Tile *t, const Gpu *gpu) {
    return t->warp_rows * t->warp_columns * t->splits * gpu->warp;
}

/* An odd number of pieces, so that neighbouring lines start in different banks. */
static int64_t pitch_of(int64_t length) { return (length / PIECE | 1) * PIECE; }

static int64_t stage_size(int64_t side, int64_t chunk, bool along_depth) {
    return along_depth ? side * pitch_of(chunk) : chunk * pitch_of(side);
}

static int64_t round_height(const Tile *t, const Gpu *gpu) { return t->warp_rows * t->round_rows * gpu->fragment.rows; }
static int64_t round_width(const Tile *t, const Gpu *gpu) {
    return t->warp_columns * t->round_columns * gpu->fragment.columns;
}

static int64_t rounds_of(const Tile *t) { return t->rows / t->round_rows * t->columns / t->round_columns; }

static int64_t shared_bytes(const Tile *t, const Gpu *gpu, Layout layout) {
    int64_t halves = stage_size(height_of(t, gpu), t->chunk, layout.a_along_depth) +
                     stage_size(width_of(t, gpu), t->chunk, layout.b_along_depth);
    return 2 * t->stages * halves + 4 * t->splits * round_height(t, gpu) * (round_width(t, gpu) + PARTIAL_PADDING);
}

/* ---- Choosing the tile ---- */

static int64_t blocks_of(const Tile *t, const Contraction *c, const Gpu *gpu) {
    return c->g.extent * ceil_div(c->m.extent, filled_rows(t, gpu)) * ceil_div(c->n.extent, width_of(t, gpu));
}

static int64_t fetched_pieces(const Tile *t, const Contraction *c, const Gpu *gpu) {
    int64_t each = PIECE * threads_of(t, gpu);
    return ceil_div(min64(filled_rows(t, gpu), c->m.extent) * t->chunk, each) +
           ceil_div(width_of(t, gpu) * t->chunk, each);
}

static int64_t sums_of(const Tile *t, const Gpu *gpu) {
    return t->rows * t->columns * gpu->fragment.rows * gpu->fragment.columns / gpu->warp;
}

static double cycles(const Tile *t, const Contraction *c, const Gpu *gpu, Layout layout) {
    int64_t height = height_of(t, gpu), width = width_of(t, gpu), threads = threads_of(t, gpu);
    int64_t blocks = blocks_of(t, c, gpu), rows = min64(filled_rows(t, gpu), c->m.extent);
    int64_t fetched = fetched_pieces(t, c, gpu),
            registers = sums_of(t, gpu) + 4 * (fetched + t->rows + t->columns) + 32;
    double each_unit = (double)ceil_div(blocks, gpu->units), chunks = (double)ceil_div(c->k.extent, t->chunk);
    double resident = (double)clamp64(65536 / (registers * threads), 1, 4);

    /* What the blocks on one multiprocessor compete for, in each chunk. */
    double from_cache = (double)((rows + width) * t->chunk) / 24;
    double staging = (double)((height * (1 + t->warp_columns) + width * (1 + t->warp_rows)) * t->chunk) / 64;
    double products = (double)(height * width * t->chunk) / 1200;
    double issued = (double)(fetched * threads * (c->taps[0] * c->taps[1] > 1 ? 24 : 8)) / 128;
    double busy = chunks * (fmax(fmax(from_cache, staging), products) + 0.25 * (staging + products) + issued) +
                  (double)(height * width * (t->splits + 4)) / 32;
    if (c->a->op != OP_LOAD) busy += (double)(rows * c->k.extent) / 5;
    double waited = chunks * (t->stages > 1 ? 350 : 400) + 150 * (double)rounds_of(t) + 700;
    if (layout.a_loads >= MANY_LOADS) {
        busy += chunks * (double)(rows * t->chunk * layout.a_loads) / 48;
        waited += chunks * 500 * (double)ceil_div(rows * t->chunk, PIECE * threads);
    }
    return each_unit * busy + ceil(each_unit / resident) * waited;
}

/* Fills in the largest round that there is room for. */
static bool fits(Tile *t, const Gpu *gpu, Layout layout, int64_t room) {
    t->round_rows = t->rows;
    t->round_columns = t->columns;
    while (shared_bytes(t, gpu, layout) > room && t->round_rows * t->round_columns > 1)
        *(t->round_rows > 1 ? &t->round_rows : &t->round_columns) /= 2;
    return shared_bytes(t, gpu, layout) <= room;
}

/* Parts share a launch only if their blocks are of one size, so only one that fills the device may halve it. */
static bool is_sensible(const Tile *t, const Contraction *c, const Gpu *gpu) {
    Fragment f = gpu->fragment;
    int64_t threads = threads_of(t, gpu);
    if (threads != gpu->threads && (2 * threads != gpu->threads || blocks_of(t, c, gpu) < gpu->units)) return false;
    if (f.most_held && sums_of(t, gpu) + 4 * fetched_pieces(t, c, gpu) > f.most_held) return false;
    bool is_least = t->rows * t->columns == 1 && t->warp_rows == 1 && t->chunk == t->splits * f.depth;
    bool is_oversized = height_of(t, gpu) >= 2 * round_up(c->m.extent, f.rows) ||
                        width_of(t, gpu) >= 2 * round_up(c->n.extent, f.columns) ||
                        t->chunk >= 2 * round_up(c->k.extent, f.depth);
    return (is_least || !is_oversized) && sums_of(t, gpu) <= MOST_SUMS && fetched_pieces(t, c, gpu) <= MOST_FETCHED;
}

static void add_chunks(Program *p, Candidates *candidates, Tile t, const Kernel *k, const Gpu *gpu, Layout layout,
                       int64_t room) {
    const Contraction *c = k->product;
    for (int64_t steps = 1; (t.chunk = steps * t.splits * gpu->fragment.depth) <= LONGEST_CHUNK && steps <= 8; steps++)
        for (t.stages = 1; t.stages <= (t.chunk < c->k.extent ? 2 : 1); t.stages++) {
            bool is_round = !(steps & (steps - 1)) || c->k.extent % t.chunk == 0 || layout.a_loads >= MANY_LOADS;
            if (k->reductions.count && height_of(&t, gpu) > threads_of(&t, gpu)) continue;
            if (!is_round || !is_sensible(&t, c, gpu) || !fits(&t, gpu, layout, room)) continue;
            candidates_add(p, candidates, &t, sizeof t, cycles(&t, c, gpu, layout),
                           "fragments %dx%d warps %dx%d splits %d chunk %d stages %d%s", (int)t.rows, (int)t.columns,
                           (int)t.warp_rows, (int)t.warp_columns, (int)t.splits, (int)t.chunk, (int)t.stages,
                           t.few_rows ? job_format(p->job, " rows %d", (int)t.few_rows) : "");
        }
}

static void add_fillings(Program *p, Candidates *candidates, Tile t, const Kernel *k, const Gpu *gpu, Layout layout,
                         int64_t room) {
    add_chunks(p, candidates, t, k, gpu, layout, room);
    if (layout.a_loads < MANY_LOADS || k->reductions.count || t.rows * t.warp_rows > 1) return;
    for (t.few_rows = 2; t.few_rows < gpu->fragment.rows; t.few_rows *= 2)
        add_chunks(p, candidates, t, k, gpu, layout, room);
}

static Tile choose_tile(Program *p, const Kernel *k, const Gpu *gpu, Layout layout, int64_t room) {
    Candidates candidates = {0};
    int64_t warps = gpu->threads / gpu->warp;
    Tile t = {0};
    for (t.splits = 1; t.splits <= warps; t.splits *= 2)
        for (t.warp_rows = 1; t.warp_rows * t.splits <= warps; t.warp_rows *= 2)
            for (t.warp_columns = 1; t.warp_columns * t.warp_rows * t.splits <= warps; t.warp_columns *= 2)
                for (t.rows = 1; t.rows <= 4; t.rows *= 2)
                    for (t.columns = 1; t.columns <= 4; t.columns *= 2)
                        add_fillings(p, &candidates, t, k, gpu, layout, room);
    return *(const Tile *)candidates_choose(p, k, &candidates);
}

/* ---- Operands ---- */

/* The block's share of one operand, on its way from memory through `name`_fetched to the shared array `name`. */
typedef struct {
    const char *name;
    const Expr *value;
    Axis side, depth; /* m or n, and k */
    const Expr *first;
    int64_t extent; /* of the block along `side` */
    bool along_depth;
    int64_t pitch, size; /* of a stage */
    Lanes lanes;
    const Expr *line, *place, *inside; /* a piece's line of the stage, and its lanes' places in that */
} Operand;

typedef struct {
    Part *part;
    Tile tile;
    const Expr *group, *warp_row, *warp_column, *split;
    Operand a, b;
} Product;

static bool steps_by_one(Exprs *x, const Expr *operand, Axis axis) {
    const Expr *base;
    int64_t stride;
    return operand->op == OP_LOAD && axis.extent > 1 &&
           index_split(x, operand->sources[0], axis.variable, &base, &stride) && stride == 1;
}

/* Constant weights lie as [group, column, depth], in whole pieces. That suits every tile. */
static void pack_weights(const Kernel *k, Operand *b) {
    Graph *g = k->schedule->graph;
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    int64_t depth = round_up(c->k.extent, PIECE);
    const Node *packed = node_pad(g, node_permute(g, c->weights, (int[]){0, 2, 1}), (int64_t[3]){0},
                                  (int64_t[3]){[2] = depth - c->k.extent}, (Scalar){0});
    b->depth = (Axis){index_variable(x, depth), depth, c->k.live};
    const Expr *column = index_scale_add(x, c->g.variable, c->n.extent, c->n.variable);
    b->value = kernel_load_constant(k, packed, index_scale_add(x, column, depth, b->depth.variable));
}

/* The stage has room for `staged` along the operand's side. */
static void plan_operand(Product *product, Operand *o, int64_t staged) {
    Part *part = product->part;
    Exprs *x = part->kernel->exprs;
    int64_t chunk = product->tile.chunk, length = o->along_depth ? chunk : o->extent;
    int64_t lines = o->along_depth ? min64(o->extent, o->side.extent) : chunk, pieces = lines * length / PIECE;
    o->pitch = pitch_of(length);
    o->size = stage_size(staged, chunk, o->along_depth);
    o->lanes = lanes_create(part, ceil_div(pieces, part->gpu->threads), PIECE);
    o->inside = expr_bool(x, true);
    const Expr *piece =
        keep_inside(x, index_scale_add(x, o->lanes.step, part->gpu->threads, part->thread), NULL, pieces, &o->inside);
    o->line = index_div(x, piece, length / PIECE);
    o->place = index_scale_add(x, index_mod(x, piece, length / PIECE), PIECE, o->lanes.lane);
    part_shared(part, o->name, DT_F16, product->tile.stages * o->size);
    emit_line(&part->emitter, "HALVES %s_fetched[%d];", o->name, o->lanes.steps);
}

/* Past the depth an operand is zeros. Past its side it may be anything, as those sums are not stored. */
static const Expr *value_in_chunk(const Product *product, const Operand *o, const Expr *number) {
    Exprs *x = product->part->kernel->exprs;
    const Expr *wanted = expr_bool(x, true), *zero = expr_const(x, DT_F32, (Scalar){0});
    const Expr *k = index_scale_add(x, number, product->tile.chunk, o->along_depth ? o->place : o->line);
    const Expr *side = index_add(x, o->first, o->along_depth ? o->line : o->place);
    k = keep_inside(x, k, o->depth.extent % PIECE ? NULL : &o->lanes, o->depth.extent, &wanted);
    if (o->depth.live) wanted = expr_binary(x, OP_AND, wanted, expr_binary(x, OP_LT, k, o->depth.live));
    Substitution s = {.exprs = x};
    substitution_set(&s, product->part->kernel->product->g.variable, product->group);
    substitution_set(&s, o->depth.variable, k);
    substitution_set(&s, o->side.variable,
                     keep_inside(x, side, o->side.extent % PIECE ? NULL : &o->lanes, o->side.extent, NULL));
    const Expr *value = substitute(&s, o->value);
    if (value->op != OP_LOAD) return expr_select(x, wanted, value, zero);
    return expr_load(x, value->buffer, value->sources[0], expr_binary(x, OP_AND, value->sources[1], wanted));
}

static void fetch_operand(const Product *product, const Operand *o, const Expr *number) {
    Part *part = product->part;
    const Expr *value = value_in_chunk(product, o, number), *start;
    open_steps(part, &o->lanes);
    for (int i = 0; o == &product->a && i < part->kernel->reductions.count; i++)
        emit_bind(&part->emitter, part->kernel->reductions.items[i].result,
                  FORMAT("of_row%d[%s]", i, emit_value(&part->emitter, o->line)));
    bool as_it_is =
        value->op == OP_LOAD && value->buffer.tensor->dtype == DT_F16 && loads_a_pack(part, &o->lanes, value, &start);
    if (!as_it_is) preload(part, &o->lanes, &value, 1, LOAD_ALL, 0);
    const char *halves = !as_it_is           ? FORMAT("NARROW_HALVES(%s)", emit_lane_values(part, &o->lanes, value))
                         : part->gpu->memory ? part->gpu->memory->load_halves(part, value, start)
                                             : render_pack_load(part, &o->lanes, value);
    emit_line(&part->emitter, "%s_fetched[i] = %s;", o->name, halves);
    emit_close(&part->emitter);
}

static void stage_operand(Part *part, const Operand *o, const Expr *stage) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    int depth = e->depth;
    const Expr *at = index_scale_add(x, o->line, o->pitch, expr_replace(x, o->place, o->lanes.lane, index_const(x, 0)));
    open_steps(part, &o->lanes);
    if (!expr_is_int(o->inside, 1)) emit_open(e, "if (%s)", emit_value(e, o->inside));
    emit_line(e, "STORE_HALVES(%s, %s, %s_fetched[i]);", o->name, emit_value(e, index_scale_add(x, stage, o->size, at)),
              o->name);
    emit_close_to(e, depth);
}

/* Where the fragment at this place along the operand's side, and at this depth, starts. */
static const char *emit_fragment_start(Part *part, const Operand *o, const Expr *stage, const Expr *side, int64_t unit,
                                       const Expr *step) {
    int64_t depth = part->gpu->fragment.depth;
    const int64_t scales[] = {o->size, unit * (o->along_depth ? o->pitch : 1), depth * (o->along_depth ? 1 : o->pitch)};
    return emit_value(&part->emitter,
                      index_sum(part->kernel->exprs, (const Expr *[]){stage, side, step}, scales, 3, 0));
}

/* What the left operand needs of each of the block's rows, such as a layer norm's mean and variance. */
static void reduce_rows(const Product *product) {
    Part *part = product->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Kernel *k = part->kernel;
    const Contraction *c = k->product;
    int64_t threads = part->gpu->threads;
    while (threads > 1 && part->gpu->threads / threads < min64(product->a.extent, c->m.extent)) threads /= 2;
    int64_t lanes = lanes_dividing(c->k.extent, clamp64(c->k.extent / threads, 1, PIECE));
    Rows rows = rows_create(part, (Axis){.extent = c->k.extent}, threads, 1, lanes, false);
    const Expr *row = index_div(x, part->thread, threads);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, product->group);
    substitution_set(&s, c->m.variable, index_min(x, index_add(x, product->a.first, row), c->m.extent - 1));
    substitution_set(&s, c->k.variable, rows.element);
    for (int i = 0; i < k->reductions.count; i++)
        part_shared(part, FORMAT("of_row%d", i), k->reductions.items[i].result->dtype, part->gpu->threads / threads);
    emit_open(e, "%s", "");
    emit_reductions(part, &rows, &s, NULL, NULL, NULL);
    emit_open(e, "if (thread %% %d == 0)", (int)threads);
    for (int i = 0; i < k->reductions.count; i++)
        emit_line(e, "of_row%d[%s] = %s;", i, emit_value(e, row), emit_value(e, k->reductions.items[i].result));
    emit_close(e);
    emit_close(e);
    emit_line(e, "BARRIER();");
}

/* ---- The product ---- */

static void multiply_chunk(const Product *product, const Expr *stage) {
    Part *part = product->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Tile *t = &product->tile;
    Fragment f = part->gpu->fragment;
    int depth = e->depth;
    const Expr *step =
        index_scale_add(x, open_unrolled(part, "turn", t->chunk / f.depth / t->splits), t->splits, product->split);
    emit_line(e, "RIGHT_MATRIX right[%d];", (int)t->columns);
    const Expr *column = index_scale_add(x, product->warp_column, t->columns, open_unrolled(part, "c", t->columns));
    emit_line(e, "right[c] = LOAD_RIGHT(%s, %s, %d, %d);", product->b.name,
              emit_fragment_start(part, &product->b, stage, column, f.columns, step), (int)product->b.pitch,
              product->b.along_depth);
    emit_close(e);
    const Expr *row = index_scale_add(x, product->warp_row, t->rows, open_unrolled(part, "r", t->rows));
    emit_line(e, "const LEFT_MATRIX left = LOAD_LEFT(%s, %s, %d, %d);", product->a.name,
              emit_fragment_start(part, &product->a, stage, row, f.rows, step), (int)product->a.pitch,
              !product->a.along_depth);
    emit_line(e, "UNROLL for (i32 c = 0; c < %d; c++) MULTIPLY_MATRICES(sums[r][c], left, right[c]);", (int)t->columns);
    emit_close_to(e, depth);
}

static void multiply_chunks(const Product *product) {
    Part *part = product->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Tile *t = &product->tile;
    Axis k = part->kernel->product->k;
    int64_t most = ceil_div(k.extent, t->chunk);
    const Expr *count = index_ceil_div(x, live_count(x, k), t->chunk), *number = open_rolled(part, "chunk", count);
    const Expr *stage = index_mod(x, number, t->stages), *next = index_offset(x, number, 1);
    if (t->stages == 1 && most > 1) emit_line(e, "BARRIER();");
    stage_operand(part, &product->b, stage);
    stage_operand(part, &product->a, stage);
    emit_line(e, "BARRIER();");
    if (most > 1) {
        emit_open(e, "if (%s)", emit_value(e, expr_binary(x, OP_LT, next, count)));
        const char *name = emit_value(e, next);
        next = emit_named_index(e, name, most);
        fetch_operand(product, &product->b, next);
        fetch_operand(product, &product->a, next);
        emit_close(e);
    }
    multiply_chunk(product, stage);
    emit_close(e);
}

/* ---- The epilogue, in rounds ---- */

/* From a place among the `each` that every warp hands over in a round, to one in the block. */
static const Expr *place_in_block(Exprs *x, const Expr *place, int64_t each, int64_t rounds, const Expr *round) {
    if (rounds == 1) return place;
    return index_scale_add(x, index_scale_add(x, index_div(x, place, each), rounds, round), each,
                           index_mod(x, place, each));
}

static Epilogue plan_epilogue(const Product *product, const Expr *round) {
    Part *part = product->part;
    Exprs *x = part->kernel->exprs;
    const Contraction *c = part->kernel->product;
    const Tile *t = &product->tile;
    Fragment f = part->gpu->fragment;
    int64_t width = round_width(t, part->gpu), across = t->columns / t->round_columns;
    Epilogue ep =
        epilogue_begin(part, t->splits, round_height(t, part->gpu), width, width + PARTIAL_PADDING, c->n.extent);
    ep.has_fragments = part->shared.items[part->shared.count - 1].takes_fragments = part->gpu->syntax;
    const Expr *row =
        place_in_block(x, ep.row, t->round_rows * f.rows, t->rows / t->round_rows, index_div(x, round, across));
    const Expr *column =
        place_in_block(x, ep.column, t->round_columns * f.columns, across, index_mod(x, round, across));
    if (t->few_rows) ep.inside = expr_binary(x, OP_AND, ep.inside, index_below(x, row, t->few_rows));
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, product->group);
    substitution_set(&s, c->m.variable,
                     keep_inside(x, index_add(x, product->a.first, row), NULL, c->m.extent, &ep.inside));
    substitution_set(&s, c->n.variable,
                     keep_inside(x, index_add(x, product->b.first, column), &ep.lanes, c->n.extent, &ep.inside));
    epilogue_place(part, &ep, &s);
    return ep;
}

/* The loop over rounds stays rolled, so that the epilogue is compiled once. */
static void finish(const Product *product, const Epilogue *ep, const Expr *round) {
    Part *part = product->part;
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Tile *t = &product->tile;
    Fragment f = part->gpu->fragment;
    emit_open(e, "for (i32 handed = 0; handed <= %d; handed++)", (int)round->high);
    emit_bind(e, round, "handed");
    if (round->high) emit_line(e, "BARRIER();");
    const Expr *r = open_unrolled(part, "r", t->rows), *c = open_unrolled(part, "c", t->columns);
    const Expr *own = index_scale_add(x, index_div(x, r, t->round_rows), t->columns / t->round_columns,
                                      index_div(x, c, t->round_columns));
    const Expr *terms[] = {
        product->split, index_scale_add(x, product->warp_row, t->round_rows, index_mod(x, r, t->round_rows)),
        index_scale_add(x, product->warp_column, t->round_columns, index_mod(x, c, t->round_columns))};
    const char *at =
        emit_value(e, index_sum(x, terms, (int64_t[]){ep->rows * ep->stride, f.rows * ep->stride, f.columns}, 3, 0));
    emit_line(e, "if (handed == %s) STORE_MATRIX(sums[r][c], partials, %s, %d);", emit_value(e, own), at,
              (int)ep->stride);
    emit_close(e);
    emit_close(e);
    epilogue_finish(part, ep, t->splits);
    emit_close(e);
}

/* ---- The whole ---- */

bool suits_fragments(const Kernel *k, const Gpu *gpu) {
    const Contraction *c = k->product;
    if (!c || !gpu->fragment.rows || c->dtype != DT_F16 || c->sum->dtype != DT_F32) return false;
    return c->g.extent == 1 || k->reductions.count || c->channels * c->n.extent >= 32;
}

/* Blocks that run together take a few rows of tiles, column by column, and so share both operands in the cache. */
static void place_block(Product *product, int64_t down, int64_t across) {
    Part *part = product->part;
    Exprs *x = part->kernel->exprs;
    const Contraction *c = part->kernel->product;
    int64_t band = lanes_dividing(down, 8);
    const Expr *number = part->block, *within = take_digit(x, &number, band), *zero = index_const(x, 0);
    product->b.first = index_scale_add(x, take_digit(x, &number, across), product->b.extent, zero);
    const Expr *row = index_scale_add(x, take_digit(x, &number, down / band), band, within);
    product->a.first = index_scale_add(x, row, product->a.extent, zero);
    product->group = number;
    product->split = index_div(x, part->thread, part->gpu->warp);
    product->warp_column = take_digit(x, &product->split, product->tile.warp_columns);
    product->warp_row = take_digit(x, &product->split, product->tile.warp_rows);
    if (!kernel_varies(part->kernel)) return;
    const Expr *is_live = expr_binary(x, OP_AND, run_is_live(x, c->rows, row, product->a.extent),
                                      expr_binary(x, OP_LT, product->b.first, live_count(x, c->n)));
    skip_block_unless(part, expr_binary(x, OP_AND, position_is_live(x, c->groups, product->group), is_live));
}

Part *gpu_multiply_fragments(Program *p, const Kernel *k, Gpu *gpu, int64_t room) {
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    Product product = {.a = {"left_stage", without_final_rounding(c->a, DT_F16), c->m, c->k},
                       .b = {"right_stage", c->b, c->n, c->k}};
    if (c->weights) pack_weights(k, &product.b);
    product.a.along_depth = !steps_by_one(x, product.a.value, c->m);
    product.b.along_depth = !steps_by_one(x, product.b.value, c->n);
    room -= 16LL * gpu->threads * k->reductions.count;
    Tile t = product.tile = choose_tile(
        p, k, gpu,
        (Layout){product.a.along_depth, product.b.along_depth, count_loads(expr_reach(x, &product.a.value, 1))}, room);
    gpu->threads = (int)threads_of(&t, gpu);
    product.a.extent = filled_rows(&t, gpu);
    product.b.extent = width_of(&t, gpu);
    int64_t down = ceil_div(c->m.extent, product.a.extent), across = ceil_div(c->n.extent, product.b.extent);
    Part *part = product.part = part_begin(p, k, gpu, c->g.extent * down * across);
    place_block(&product, down, across);
    plan_operand(&product, &product.a, height_of(&t, gpu));
    plan_operand(&product, &product.b, width_of(&t, gpu));
    const Expr *round = index_variable(x, rounds_of(&t));
    Epilogue ep = plan_epilogue(&product, round);

    emit_line(&part->emitter, "SUM_MATRIX sums[%d][%d];", (int)t.rows, (int)t.columns);
    emit_line(&part->emitter,
              "UNROLL for (i32 r = 0; r < %d; r++) UNROLL for (i32 c = 0; c < %d; c++) sums[r][c] = ZERO_MATRIX;",
              (int)t.rows, (int)t.columns);
    emit_line(&part->emitter, "WAIT();");
    fetch_operand(&product, &product.b, index_const(x, 0));
    if (!round->high) epilogue_preload(part, &ep, LOAD_ALL);
    if (k->reductions.count) reduce_rows(&product);
    fetch_operand(&product, &product.a, index_const(x, 0));
    multiply_chunks(&product);
    finish(&product, &ep, round);
    return part;
}
