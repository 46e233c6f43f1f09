/* Contractions as register tiles: a few rows by a few vectors of sums stay in registers for the whole depth. */
#include "target/cpu/cpu.h"

#include <inttypes.h>

typedef struct {
    Axis across; /* what the lanes run along: n, or g when the groups are too narrow to fill them */
    Axis other;
    int rows, vectors;
    int64_t panels;
} Tile;

static Tile choose_tile(const CpuRoutine *r, const Contraction *c) {
    bool across_groups = c->n.extent < r->target->lanes / 2 && c->g.extent > c->n.extent;
    Tile tile = {across_groups ? c->g : c->n, across_groups ? c->n : c->g, (int)min64(c->m.extent, 6), 1, 1};
    int64_t blocks = ceil_div(tile.across.extent, r->target->lanes);
    tile.vectors = across_groups ? 1 : (int)min64(r->target->registers / 8, blocks);
    while (blocks % tile.vectors) tile.vectors--;
    tile.panels = blocks / tile.vectors;
    return tile;
}

/* Constant weights as [other, panel, k, the panel's lanes], so that a tile reads them in one stream. */
static const Node *pack_weights(Graph *g, const Contraction *c, const Tile *tile, int64_t width) {
    const Node *w = tile->across.variable == c->n.variable ? c->weights : node_permute(g, c->weights, (int[]){2, 1, 0});
    w = node_pad(g, w, (int64_t[]){0, 0, 0}, (int64_t[]){0, 0, tile->panels * width - tile->across.extent},
                 (Scalar){0});
    return node_permute(g, node_reshape(g, w, SHAPE(tile->other.extent, c->k.extent, tile->panels, width)),
                        (int[]){0, 2, 1, 3});
}

void cpu_contract(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    Tile tile = choose_tile(r, c);
    int64_t lanes = r->target->lanes, strips = ceil_div(c->m.extent, tile.rows), tasks;
    const Expr *item =
        open_items(r, tile.other.extent * tile.panels * strips, c->k.extent * tile.rows * tile.vectors, &tasks);
    const Expr *strip = index_mod(x, item, strips), *all_panels = index_div(x, item, strips);
    const Expr *panel = index_mod(x, all_panels, tile.panels), *other = index_div(x, all_panels, tile.panels);

    emit_line(e, "v_%s sums[%d][%d] = {0};", value_type(c->sum->dtype), tile.rows, tile.vectors);
    int depth = e->depth;
    const Expr *step = emit_loop(e, "ky", c->taps[0]);
    step = index_scale_add(x, step, c->taps[1], emit_loop(e, "kx", c->taps[1]));
    step = index_scale_add(x, step, c->channels, emit_loop(e, "channel", c->channels));
    for (int v = 0; v < tile.vectors; v++) {
        const Expr *across =
            lanes_of_block(r, index_scale_add(x, panel, tile.vectors, index_const(x, v)), tile.across.extent);
        for (int row = 0; row < tile.rows; row++) {
            Substitution s = {.exprs = x};
            substitution_set(&s, tile.across.variable, across);
            substitution_set(&s, tile.other.variable, other);
            substitution_set(&s, c->k.variable, step);
            substitution_set(&s, c->m.variable,
                             index_min(x, index_scale_add(x, strip, tile.rows, index_const(x, row)), c->m.extent - 1));
            const Expr *b = substitute(&s, c->b);
            if (c->weights) {
                const Expr *vector = index_scale_add(x, index_scale_add(x, all_panels, c->k.extent, step), tile.vectors,
                                                     index_const(x, v));
                b = kernel_load_constant(k, pack_weights(p->schedule->graph, c, &tile, tile.vectors * lanes),
                                         index_scale_add(x, vector, lanes, r->lane));
            }
            const char *left = emit_vector(r, substitute(&s, c->a));
            emit_line(e, "sums[%d][%d] += %s * %s;", row, v, left, emit_vector(r, b));
        }
    }
    emit_close_to(e, depth);

    Substitution s = {.exprs = x};
    const Expr *m = index_scale_add(x, strip, tile.rows, emit_loop(e, "row", tile.rows));
    if (c->m.extent % tile.rows) emit_line(e, "if (%s >= %" PRId64 ") break;", emit_value(e, m), c->m.extent);
    const Expr *block = index_scale_add(x, panel, tile.vectors, emit_loop(e, "v", tile.vectors));
    substitution_set(&s, c->m.variable, m);
    substitution_set(&s, tile.other.variable, other);
    substitution_set(&s, tile.across.variable, lanes_of_block(r, block, tile.across.extent));
    bind_vector(r, c->sum,
                job_format(p->job, "sums[%s][%s]", tile.rows > 1 ? "row" : "0", tile.vectors > 1 ? "v" : "0"));
    emit_vector_store(r, k->target, substitute(&s, k->index), substitute(&s, k->value));
    routine_end(r, tasks, 0);
}
