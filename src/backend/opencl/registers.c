/* Contractions for a CPU's OpenCL driver, which runs work-items as loops and pays dearly for barriers. One item keeps
 * a few rows by a few vectors of sums in registers for the whole depth. */
#include "backend/opencl/opencl.h"

#include "backend/candidates.h"
#include "kernel/live.h"
#include <inttypes.h>

enum { LANES = 8, MOST_SUMS = 12, MOST_UNROLLED_TAPS = 7 };

typedef struct {
    Axis across, other; /* the lanes run along `across`: n, or g when the groups are too narrow to fill them */
    int64_t rows, vectors, panels;
} Tile;

static Tile choose_tile(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    bool across_groups = c->n.extent < LANES / 2 && c->g.extent > c->n.extent;
    Tile tile = {across_groups ? c->g : c->n, across_groups ? c->n : c->g, 1, 1, 1};
    int64_t blocks = ceil_div(tile.across.extent, LANES);
    Candidates candidates = {0};
    for (tile.vectors = 1; tile.vectors <= min64(blocks, across_groups ? 1 : 8); tile.vectors++)
        for (tile.rows = 1; tile.rows <= min64(min64(c->m.extent, 8), MOST_SUMS / tile.vectors); tile.rows++) {
            tile.panels = ceil_div(blocks, tile.vectors);

            /* A step is bound by its products, by its loads, or by the latency of a sum. Rows that stay on one line
             * of pixels share their guards and addresses, and an even split of the columns needs no clamps. */
            int64_t step = max64(max64(tile.rows * tile.vectors, 8), tile.rows + 2 * tile.vectors);
            double cost = (double)(tile.panels * ceil_div(c->m.extent, tile.rows)) * ((double)step + 0.5);
            if (c->taps[0] * c->taps[1] > 1 && c->width % tile.rows) cost *= across_groups ? 2 : 1.2;
            if (blocks % tile.vectors) cost *= c->weights ? 1.1 : 2;
            candidates_add(p, &candidates, &tile, sizeof tile, cost, "rows %d vectors %d", (int)tile.rows,
                           (int)tile.vectors);
        }
    return *(const Tile *)candidates_choose(p, k, &candidates);
}

/* Constant weights lie as [other, panel, k, the panel's lanes], so that a tile reads them in one stream. */
static const Expr *load_packed(const Kernel *k, const Tile *tile, const Expr *index) {
    Graph *g = k->schedule->graph;
    const Contraction *c = k->product;
    int64_t width = tile->vectors * LANES;
    const int64_t none[3] = {0}, after[3] = {[2] = tile->panels * width - tile->across.extent};
    const Node *w = tile->across.variable == c->n.variable ? c->weights : node_permute(g, c->weights, (int[]){2, 1, 0});
    w = node_reshape(g, node_pad(g, w, none, after, (Scalar){0}),
                     SHAPE(tile->other.extent, c->k.extent, tile->panels, width));
    return kernel_load_constant(k, node_permute(g, w, (int[]){0, 2, 1, 3}), index);
}

/* Names an operand's lanes as one vector. */
static const char *emit_operand(Part *part, const Lanes *lanes, const Expr *value, Table *names) {
    Emitter *e = &part->emitter;
    const void **name = table_slot(part->program->job, names, &value->id, sizeof value->id);
    if (*name) return *name;
    const char *type = FORMAT("%sx%d", value_type(value->dtype), LANES), *vector;
    const Expr *start;
    int64_t stride;
    if (!expr_depends(value, lanes->lane))
        vector = FORMAT("(%s)(%s)", type, emit_value(e, value));
    else if (value->op == OP_LOAD && !expr_depends(value->sources[1], lanes->lane) &&
             index_split(e->exprs, value->sources[0], lanes->lane, &start, &stride) && stride == 1)
        vector = render_vector_load(part, value, start, LANES);
    else
        vector = FORMAT("vload%d(0, %s)", LANES, emit_lane_values(part, lanes, value));
    return *name = emit_temporary(e, type, "%s", vector);
}

/* Which tile a work-item has. `panel` counts through `other` too. */
typedef struct {
    const Expr *panel, *strip;
} Place;

static Substitution place_element(const Kernel *k, const Tile *tile, Place place, const Expr *row, const Expr *column,
                                  const Lanes *lanes, const Expr **inside) {
    Exprs *x = k->exprs;
    const Axis *m = &k->product->m;
    Substitution s = {.exprs = x};
    column = index_scale_add(x, index_mod(x, place.panel, tile->panels), tile->vectors * LANES, column);
    substitution_set(&s, tile->across.variable, keep_inside(x, column, lanes, tile->across.extent, inside));
    substitution_set(&s, tile->other.variable, index_div(x, place.panel, tile->panels));
    substitution_set(&s, m->variable,
                     keep_inside(x, index_scale_add(x, place.strip, tile->rows, row), NULL, m->extent, inside));
    return s;
}

static void emit_step(Part *part, const Tile *tile, Place place, const Expr *step, const Lanes *lanes, Table *names) {
    const Kernel *k = part->kernel;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t v = 0; v < tile->vectors; v++) {
            const Expr *column = index_offset(x, lanes->lane, v * LANES);
            Substitution s = place_element(k, tile, place, index_const(x, row), column,
                                           tile->across.extent % LANES ? NULL : lanes, NULL);
            substitution_set(&s, c->k.variable, step);
            const Expr *packed =
                index_scale_add(x, index_scale_add(x, place.panel, c->k.extent, step), tile->vectors * LANES, column);
            const char *b =
                emit_operand(part, lanes, c->weights ? load_packed(k, tile, packed) : substitute(&s, c->b), names);
            const char *a = emit_operand(part, lanes, substitute(&s, c->a), names);
            emit_line(&part->emitter, "sum%" PRId64 " += %s * %s;", row * tile->vectors + v, a, b);
        }
}

/* A depthwise row of taps is unrolled, so that neighbouring pixels share their loads. */
static void emit_depth(Part *part, const Tile *tile, Place place) {
    Emitter *e = &part->emitter;
    const Contraction *c = part->kernel->product;
    Lanes lanes = lanes_create(part, 1, LANES);
    int depth = e->depth;
    int64_t unrolled = c->channels == 1 && c->taps[1] <= MOST_UNROLLED_TAPS ? c->taps[1] : 1;
    const Expr *step = emit_loop(e, "ky", c->taps[0]);
    step = index_scale_add(e->exprs, step, c->taps[1], emit_loop(e, "kx", c->taps[1] / unrolled));
    Axis channel = {index_variable(e->exprs, c->channels), c->channels, c->k.live};
    emit_axis_loop(e, "channel", channel);
    step = index_scale_add(e->exprs, step, c->channels, channel.variable);
    Table names = {0};
    for (int64_t tap = 0; tap < unrolled; tap++)
        emit_step(part, tile, place, index_offset(e->exprs, step, tap), &lanes, &names);
    emit_close_to(e, depth);
}

/* The sums go through memory, so that the epilogue is a loop and is compiled once. */
static void emit_epilogue(Part *part, const Tile *tile, Place place) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    Exprs *x = k->exprs;
    int64_t width = tile->vectors * LANES;
    emit_line(e, "%s sums[%" PRId64 "];", value_type(k->product->sum->dtype), tile->rows * width);
    for (int64_t i = 0; i < tile->rows * tile->vectors; i++)
        emit_line(e, "vstore%d(sum%" PRId64 ", %" PRId64 ", sums);", LANES, i, i);
    Lanes lanes = lanes_create(part, 1, lanes_dividing(tile->across.extent, LANES));
    const Expr *row = emit_loop(e, "row", tile->rows), *inside = expr_bool(x, true);
    const Expr *run = emit_loop(e, "run", min64(width, tile->across.extent) / lanes.count);
    Substitution s =
        place_element(k, tile, place, row, index_scale_add(x, run, lanes.count, lanes.lane), &lanes, &inside);
    const char *first = emit_value(e, index_sum(x, (const Expr *[]){row, run}, (int64_t[]){width, lanes.count}, 2, 0));
    emit_bind(e, k->product->sum, FORMAT("sums[%s + lane]", first));
    const Expr *value = substitute(&s, k->value);
    preload(part, &lanes, &value, 1, LOAD_ALL, k->product->sum->variables);
    emit_lane_store(part, &lanes, substitute(&s, k->index), value, inside);
    emit_close_to(e, 1);
}

static const Expr *tile_is_live(const Kernel *k, const Tile *tile, Place place) {
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    const Expr *is_live = run_is_live(x, c->rows, place.strip, tile->rows);
    if (tile->across.variable != c->n.variable) return is_live;
    is_live = expr_binary(x, OP_AND, is_live, position_is_live(x, c->groups, index_div(x, place.panel, tile->panels)));
    const Expr *panels = live_count(x, in_units_of(x, c->n, tile->vectors * LANES));
    return expr_binary(x, OP_AND, is_live, expr_binary(x, OP_LT, index_mod(x, place.panel, tile->panels), panels));
}

Part *opencl_contract_in_registers(Program *p, const Kernel *k, const Gpu *gpu) {
    Exprs *x = k->exprs;
    Tile tile = choose_tile(p, k);
    int64_t strips = ceil_div(k->product->m.extent, tile.rows);
    Part *part = part_begin(p, k, gpu, tile.other.extent * tile.panels * strips);
    Place place = {index_div(x, part->block, strips), index_mod(x, part->block, strips)};
    if (kernel_varies(k)) skip_block_unless(part, tile_is_live(k, &tile, place));
    for (int64_t i = 0; i < tile.rows * tile.vectors; i++)
        emit_line(&part->emitter, "%sx%d sum%" PRId64 " = 0;", value_type(k->product->sum->dtype), LANES, i);
    emit_depth(part, &tile, place);
    emit_epilogue(part, &tile, place);
    return part;
}
