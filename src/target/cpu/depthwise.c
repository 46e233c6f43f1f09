/* Contractions whose groups are too narrow to fill a vector, as in a depthwise convolution. The lanes run across the
 * groups, and a tile is a strip of neighbouring pixels, which share most of their loads. */
#include "target/cpu/tile.h"

enum { MOST_UNROLLED_TAPS = 11, MOST_FETCHED = 512 };

typedef struct {
    CpuRoutine *r;
    const Contraction *c;
    int pixels; /* in a strip */
    const Expr *first_pixel, *block;
    const Node *packed;
} Depthwise;

/* The last strip of a row moves back to overlap the one before, so the best length repeats the least work. */
static int choose_pixels(const CpuTarget *target, const Contraction *c) {
    int64_t most = clamp64(target->registers - min64(c->taps[1], MOST_UNROLLED_TAPS) - 1, 4, 8), best = 1,
            least = INT64_MAX;
    if (target->registers > 16) most = 14;
    for (int64_t pixels = 1; pixels <= min64(most, c->width); pixels++) {
        int64_t cost = ceil_div(c->width, pixels) * (max64(pixels, 7) + 2);
        if (cost >= least) continue;
        least = cost;
        best = pixels;
    }
    return (int)best;
}

static const Expr *operand_at(const Depthwise *d, const Expr *operand, int pixel, const Expr *step) {
    Exprs *x = d->r->kernel->exprs;
    const Contraction *c = d->c;
    const Expr *column = lanes_of_block(d->r, d->block, c->g.extent * c->n.extent);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, index_div(x, column, c->n.extent));
    substitution_set(&s, c->n.variable, index_mod(x, column, c->n.extent));
    substitution_set(&s, c->m.variable, index_offset(x, d->first_pixel, pixel));
    substitution_set(&s, c->k.variable, step);
    return substitute(&s, operand);
}

static const Expr *weight_at(const Depthwise *d, const Expr *step) {
    if (!d->packed) return operand_at(d, d->c->b, 0, step);
    Exprs *x = d->r->kernel->exprs;
    const Expr *vector = index_scale_add(x, d->block, d->c->k.extent, step);
    return kernel_load_constant(d->r->kernel, d->packed, index_scale_add(x, vector, d->r->target->lanes, d->r->lane));
}

/* Taps [0, taps) from `step` on, in the order of the pixels that they read, so that each is loaded once. */
static void emit_taps(const Depthwise *d, const Expr *step, int64_t taps) {
    CpuRoutine *r = d->r;
    const Window *w = &d->c->window;
    int next[MOST_UNROLLED_TAPS] = {0}; /* each tap's next pixel */
    for (int64_t done = 0; done < taps * d->pixels; done++) {
        int64_t tap = 0, nearest = INT64_MAX;
        for (int64_t i = 0; i < taps; i++) {
            int64_t position = next[i] * w->stride[1] + i * w->dilation[1];
            if (next[i] == d->pixels || position >= nearest) continue;
            nearest = position;
            tap = i;
        }
        int pixel = next[tap]++;
        const Expr *at = index_offset(r->kernel->exprs, step, tap * d->c->channels);
        const char *weight = emit_vector(r, weight_at(d, at));
        emit_multiply_add(r, false, pixel, 0, emit_vector(r, operand_at(d, d->c->a, pixel, at)), weight);
    }
}

/* The loop over blocks jumps from pixel to pixel, which the processor's own prefetching does not follow. So each block
 * fetches a part of what the next strip will be the first to touch. */
static void emit_fetches(const Depthwise *d, int64_t blocks) {
    CpuRoutine *r = d->r;
    Exprs *x = r->kernel->exprs;
    const Contraction *c = d->c;
    int64_t size = d->pixels * c->window.stride[1] * c->g.extent * c->channels, share = ceil_div(size, blocks);
    for (int64_t ky = max64(c->taps[0] - c->window.stride[0], 0); ky < c->taps[0]; ky++) {
        const Expr *load = operand_at(d, c->a, 0, index_const(x, (ky * c->taps[1] + c->taps[1] - 1) * c->channels));
        if (load->op != OP_LOAD || share > MOST_FETCHED) continue;
        const Expr *start = expr_replace(x, load->sources[0], r->lane, index_const(x, 0));
        if (blocks > 1) start = expr_replace(x, start, d->block, index_const(x, 0));
        emit_fetch(r, load->buffer, false, index_scale_add(x, d->block, share, index_offset(x, start, size)), share);
    }
    emit_result_fetch(r, index_offset(x, d->first_pixel, d->pixels), d->pixels, d->block, blocks);
}

/* Leaves out a row of the window that is all padding: the parts of a guard that depend on the row end its turn. */
static void skip_padding(Emitter *e, const Expr *guard, const Expr *ky) {
    if (guard->op == OP_AND) {
        skip_padding(e, guard->sources[0], ky);
        skip_padding(e, guard->sources[1], ky);
    } else if (expr_depends(guard, ky) && !(guard->variables & e->varying)) {
        emit_line(e, "if (!%s) continue;", emit_value(e, guard));
    }
}

static void emit_strip(const Depthwise *d) {
    Emitter *e = &d->r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = d->c;
    emit_sums(d->r, c->sum->dtype, d->pixels, 1);
    int depth = e->depth;
    bool unrolled = c->taps[1] <= MOST_UNROLLED_TAPS;
    const Expr *tap = emit_loop(e, "ky", c->taps[0]);
    const Expr *middle =
        index_scale_add(x, tap, c->taps[1] * c->channels, index_const(x, c->taps[1] / 2 * c->channels));
    const Expr *load = operand_at(d, c->a, 0, middle);
    if (load->op == OP_LOAD) skip_padding(e, load->sources[1], tap);
    tap = index_scale_add(x, tap, c->taps[1], emit_loop(e, "kx", unrolled ? 1 : c->taps[1]));
    emit_taps(d, index_scale_add(x, tap, c->channels, emit_loop(e, "channel", c->channels)), unrolled ? c->taps[1] : 1);
    emit_close_to(e, depth);
    emit_tile_results(d->r, (Placement){d->pixels, 1, d->first_pixel, d->block, NULL});
}

CpuRoutine *cpu_depthwise(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    int64_t lanes = cpu_of(p)->target->lanes, columns = c->g.extent * c->n.extent;
    bool shares_vectors = c->n.extent < lanes && lanes % c->n.extent == 0 && c->g.extent > 1;
    if (!shares_vectors || c->channels * 2 > lanes) return NULL;

    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    Depthwise d = {.r = r, .c = c, .pixels = choose_pixels(r->target, c)};
    if (c->weights) {
        Graph *g = p->schedule->graph;
        const Node *by_step =
            node_reshape(g, node_permute(g, c->weights, (int[]){1, 0, 2}), SHAPE(1, c->k.extent, columns));

        d.packed = pack_panels(r, node_cast(g, by_step, c->sum->dtype), lanes);
    }
    int64_t strips = ceil_div(c->width, d.pixels), blocks = ceil_div(columns, lanes);
    int64_t cost = blocks * d.pixels * (c->k.extent + 4 + vector_cost(r, k->value, c->sum->variables));
    const Expr *item = open_items(r, c->m.extent / c->width * strips, cost);
    const Expr *start = index_scale_add(x, index_mod(x, item, strips), d.pixels, index_const(x, 0));
    d.first_pixel = index_scale_add(x, index_div(x, item, strips), c->width, index_min(x, start, c->width - d.pixels));
    r->sweep = (Sweep){c->m, c->width, {item, r->items}, d.first_pixel, index_offset(x, d.first_pixel, d.pixels)};
    d.block = emit_loop(e, "block", blocks);
    emit_fetches(&d, blocks);
    emit_strip(&d);
    return r;
}
