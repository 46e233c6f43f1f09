/* Contractions whose groups are too narrow to fill a vector, as in a depthwise convolution. The lanes run across the
 * groups, and a tile is a strip of neighbouring pixels, which share most of their loads. */
#include "backend/cpu/quantised.h"

#include <math.h>

enum {
    MOST_SUMS = 14,
    MOST_TILE_VECTORS = 4,
    MOST_UNROLLED_TAPS = 11,
    MOST_FETCHED = 1024,
    LEAST_TALL_WINDOW = 5,
    LEAST_STAGED_WINDOW = 7,
    CROWDED_PITCH = 512, /* bytes */
    MOST_LINES = 10,
    MOST_STAGED_LINES = 16,
    WIDEST_PATCH = 20 /* pixels of the result */
};

/* An item is a band of lines by a few strips. Under a low window, that is one strip, and it does every panel. Under a
 * tall one, it does one panel, so that each line finds in the first-level cache what the line above it read. */
typedef struct {
    CpuRoutine *r;
    const Contraction *c;
    int pixels, vectors; /* of a tile */
    int64_t panels, lines, strips;

    /* Pixels that lie a power of two apart share a few sets of the cache, which cannot hold a large window; and a
     * channel with several results is shuffled at each load. Then the item's part of the image is first copied to a
     * patch in the workspace, with its padding. 0 if it is not. */
    int64_t patch_width;

    const Expr *panel, *first_pixel;
    const Node *packed;
    ByteWork *bytes; /* or NULL */
} Depthwise;

/* About how long a row of the window takes over a whole line. The last strip moves back to overlap the one before, and
 * so does the last vector. Seven sums keep the multipliers busy. */
static double estimate(const Depthwise *d, int pixels, int vectors, int64_t blocks) {
    const CpuTarget *target = d->r->target;
    const Contraction *c = d->c;
    int64_t reach = (pixels - 1) * c->window.stride[1] + 1, strips = ceil_div(c->width, pixels);
    int64_t weights = min64(min64(c->taps[1], reach), MOST_UNROLLED_TAPS); /* that are in use at once */
    if (pixels > 1 && pixels * vectors + weights >= target->registers) return INFINITY;
    double tile = (double)(max64(pixels * vectors, 7) * c->taps[1]) + (double)(vectors * (reach + 3 * c->taps[1])) / 4;
    bool splits_cache_lines = strips > 1 && vectors * target->lanes * 4 % CACHE_LINE;
    return tile * (double)(strips * ceil_div(blocks, vectors)) * (splits_cache_lines ? 1.08 : 1);
}

/* A patch is copied in whole lines of the cache. */
static void choose_tile(Depthwise *d, bool staged) {
    const CpuTarget *target = d->r->target;
    int64_t blocks = ceil_div(d->c->g.extent * d->c->n.extent, target->lanes);
    int fewest = staged ? (int)min64(CACHE_LINE / 4 / target->lanes, blocks) : 1;
    int64_t most = min64(target->accumulators * 5 / 6, MOST_SUMS); /* more are slower */
    double least = INFINITY;
    for (int vectors = fewest; vectors <= min64(blocks, MOST_TILE_VECTORS); vectors++)
        for (int pixels = 1; pixels * vectors <= most && pixels <= d->c->width; pixels++) {
            double cost = estimate(d, pixels, vectors, blocks);
            if (cost >= least) continue;
            least = cost;
            d->pixels = pixels;
            d->vectors = vectors;
        }
    d->panels = ceil_div(blocks, d->vectors);
}

static void choose_shapes(Depthwise *d) {
    const Contraction *c = d->c;
    const Window *w = &c->window;
    bool is_plain = !d->bytes && c->channels == 1 && w->dilation[0] * w->dilation[1] == 1 &&
                    w->stride[0] <= c->taps[0] && w->stride[1] <= c->taps[1] && c->taps[1] <= MOST_UNROLLED_TAPS;
    bool is_slow_to_read = c->g.extent * 4 % CROWDED_PITCH == 0 || c->n.extent > 1;
    bool staged = is_plain && is_slow_to_read && c->taps[0] >= LEAST_STAGED_WINDOW &&
                  c->taps[0] <= MOST_UNROLLED_TAPS && c->height > 1;
    choose_tile(d, staged);
    bool shares_rows = c->taps[0] >= LEAST_TALL_WINDOW * w->stride[0] && w->dilation[0] == 1;
    int64_t most_lines = staged ? MOST_STAGED_LINES : shares_rows ? MOST_LINES : 1;
    d->lines = ceil_div(c->height, ceil_div(c->height, most_lines));
    d->strips = 1;
    if (!staged) return;
    for (int64_t strips = 2; strips * d->pixels <= min64(c->width, WIDEST_PATCH / w->stride[1]); strips++)
        if (ceil_div(c->width, d->pixels) % strips == 0) d->strips = strips;
    d->patch_width = (d->strips * d->pixels - 1) * w->stride[1] + c->taps[1];
}

static const Expr *operand_at(const Depthwise *d, const Expr *operand, int64_t pixel, int vector, const Expr *step) {
    Exprs *x = d->r->kernel->exprs;
    const Contraction *c = d->c;
    const Expr *block = index_scale_add(x, d->panel, d->vectors, index_const(x, vector));
    const Expr *column = lanes_of_block(d->r, block, c->g.extent * c->n.extent);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, index_div(x, column, c->n.extent));
    substitution_set(&s, c->n.variable, index_mod(x, column, c->n.extent));
    substitution_set(&s, c->m.variable, index_offset(x, d->first_pixel, pixel));
    substitution_set(&s, c->k.variable, step);
    return substitute(&s, operand);
}

static const Expr *weight_at(const Depthwise *d, int vector, const Expr *step) {
    if (!d->packed) return operand_at(d, d->c->b, 0, vector, step);
    Exprs *x = d->r->kernel->exprs;
    const Expr *terms[] = {d->panel, step, d->r->lane};
    int64_t lanes = d->r->target->lanes, width = d->vectors * lanes;
    return kernel_load_constant(d->r->kernel, d->packed,
                                index_sum(x, terms, (int64_t[]){d->c->k.extent * width, width, 1}, 3, vector * lanes));
}

/* Taps [0, taps) from `step` on, in the order of the pixels that they read, so that each is loaded once. */
static void emit_taps(const Depthwise *d, int vector, const Expr *step, int64_t taps) {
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
        const char *weight = emit_vector(r, weight_at(d, vector, at));
        const char *seen = d->patch_width ? FORMAT("seen[%" PRId64 "][%d]", nearest, vector)
                                          : emit_vector(r, operand_at(d, d->c->a, pixel, vector, at));
        emit_multiply_add(r, pixel, vector, seen, weight);
    }
}

/* The loop over panels jumps from pixel to pixel, which the processor's own prefetching does not follow. So each panel
 * fetches a part of what the next strip will be the first to touch. */
static void emit_fetches(const Depthwise *d) {
    CpuRoutine *r = d->r;
    Exprs *x = r->kernel->exprs;
    const Contraction *c = d->c;
    int64_t size = d->pixels * c->window.stride[1] * c->g.extent * c->channels, share = ceil_div(size, d->panels);
    for (int64_t ky = max64(c->taps[0] - c->window.stride[0], 0); ky < c->taps[0]; ky++) {
        const Expr *load = operand_at(d, d->bytes ? d->bytes->operands.codes : c->a, 0, 0,
                                      index_const(x, (ky * c->taps[1] + c->taps[1] - 1) * c->channels));
        if (load->op != OP_LOAD || share > MOST_FETCHED) continue;
        const Expr *start = expr_replace(x, load->sources[0], r->lane, index_const(x, 0));
        if (d->panels > 1) start = expr_replace(x, start, d->panel, index_const(x, 0));
        emit_fetch(r, load->buffer, false, index_scale_add(x, d->panel, share, index_offset(x, start, size)), share);
    }
    emit_result_fetch(r, index_offset(x, d->first_pixel, d->pixels), d->pixels, d->panel, d->panels);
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

static void emit_tile_sums(const Depthwise *d, const Expr *strip) {
    Emitter *e = &d->r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = d->c;
    emit_sums(d->r, c->sum->dtype, d->pixels, d->vectors);
    int depth = e->depth;
    bool unrolled = c->taps[1] <= MOST_UNROLLED_TAPS;
    const Expr *ky = emit_loop(e, "ky", c->taps[0]);
    const Expr *middle = index_scale_add(x, ky, c->taps[1] * c->channels, index_const(x, c->taps[1] / 2 * c->channels));
    const Expr *load = operand_at(d, c->a, 0, 0, middle);
    if (load->op == OP_LOAD) skip_padding(e, load->sources[1], ky);
    if (d->patch_width)
        emit_line(e,
                  "const Pixel *const seen = patch + ((y - top) * %" PRId64 " + ky) * %" PRId64 " + %s * %" PRId64 ";",
                  c->window.stride[0], d->patch_width, emit_value(e, strip), d->pixels * c->window.stride[1]);
    const Expr *tap = index_scale_add(x, ky, c->taps[1], emit_loop(e, "kx", unrolled ? 1 : c->taps[1]));
    const Expr *step = index_scale_add(x, tap, c->channels, emit_loop(e, "channel", c->channels));
    for (int v = 0; v < d->vectors; v++) emit_taps(d, v, step, unrolled ? c->taps[1] : 1);
    emit_close_to(e, depth);
}

static void emit_tile(const Depthwise *d, const Expr *strip) {
    Exprs *x = d->r->kernel->exprs;
    Placement at = {d->pixels, d->vectors, d->first_pixel, index_mul(x, d->panel, index_const(x, d->vectors)), NULL};
    if (d->bytes)
        emit_stacked_sums(d->bytes, at, d->panel);
    else
        emit_tile_sums(d, strip);
    emit_tile_results(d->r, at);
}

/* Adds to the patch the rows that the line at `first_pixel` is the first to read. */
static void emit_staging(const Depthwise *d) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    const Contraction *c = d->c;
    const int64_t *stride = c->window.stride;
    emit_open(e, "ROLL for (i32 new_row = y == top ? 0 : %" PRId64 "; new_row < %" PRId64 "; new_row++)",
              c->taps[0] - stride[0], c->taps[0]);
    emit_line(e, "Pixel *const copy = patch + ((y - top) * %" PRId64 " + new_row) * %" PRId64 ";", stride[0],
              d->patch_width);
    const Expr *row = emit_named_index(e, "new_row", c->taps[0]);
    for (int64_t i = 0; i < d->patch_width; i++) {
        int64_t pixel = min64(i / stride[1], d->strips * d->pixels - 1);
        const Expr *step = index_scale_add(e->exprs, row, c->taps[1], index_const(e->exprs, i - pixel * stride[1]));
        for (int v = 0; v < d->vectors; v++)
            emit_line(e, "copy[%" PRId64 "][%d] = %s;", i, v, emit_vector(r, operand_at(d, c->a, pixel, v, step)));
    }
    emit_close(e);
}

typedef struct {
    const Expr *image, *top, *bottom;
} Band;

static Band band_at(const Depthwise *d, const LiveImages *live, const Expr *band, const Expr *down) {
    Exprs *x = d->r->kernel->exprs;
    const Expr *top = index_scale_add(x, index_mod_by(x, band, down), d->lines, index_const(x, 0));
    return (Band){live_position(x, live->images, index_div_by(x, band, down)), top,
                  expr_binary(x, OP_MIN, index_offset(x, top, d->lines), live_count(x, live->height))};
}

/* Opens the loops of an item, down to one line, and sets `panel` and `first_pixel`. */
static void open_line(Depthwise *d, int64_t tile_cost) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = d->c;
    LiveImages live = live_images(x, c);
    int64_t span = d->strips * d->pixels, shares = d->lines > 1 ? d->panels : 1;
    const Expr *zero = index_const(x, 0), *height = live_count(x, live.height);
    const Expr *across = index_ceil_div(x, live_count(x, live.width), span),
               *down = index_ceil_div(x, height, d->lines);
    const Expr *bands = index_mul(x, live_points(x, live.images), down);
    const Expr *item = open_live_items(r, index_mul(x, index_mul(x, bands, index_const(x, shares)), across),
                                       tile_cost * d->lines * d->strips * d->panels / shares);
    const Expr *left = index_min(x, index_scale_add(x, index_mod_by(x, item, across), span, zero), c->width - span);
    const Expr *band = index_div(x, index_div_by(x, item, across), shares);
    Band at = band_at(d, &live, band, down);
    if (kernel_varies(r->kernel)) emit_value(e, left), emit_value(e, at.image), emit_value(e, at.top);
    if (d->lines == 1) {
        d->first_pixel = index_scale_add(x, index_scale_add(x, at.image, c->height, at.top), c->width, left);
        r->sweep = (Sweep){c->m, c->width, {item, r->items}, d->first_pixel, index_offset(x, d->first_pixel, span)};
        d->panel = emit_loop(e, "panel", d->panels);
        emit_fetches(d);
        return;
    }
    Axis each = {index_variable(x, bands->high), bands->high};
    Band any = band_at(d, &live, each.variable, down);
    r->sweep = (Sweep){c->m, c->width, each,
                       index_scale_add(x, index_scale_add(x, any.image, c->height, any.top), c->width, zero),
                       index_scale_add(x, index_scale_add(x, any.image, c->height, any.bottom), c->width, zero)};
    d->panel = index_mod(x, index_div_by(x, item, across), shares);
    emit_line(e, "const i32 top = %s;", emit_value(e, at.top));
    emit_open(e, "ROLL for (i32 y = top; y < %s; y++)", emit_value(e, at.bottom));
    const Expr *line = index_scale_add(x, at.image, c->height, emit_named_index(e, "y", c->height));
    d->first_pixel = index_scale_add(x, line, c->width, left);
}

CpuRoutine *cpu_depthwise(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    int64_t lanes = cpu_of(p)->target->lanes, columns = c->g.extent * c->n.extent;
    bool shares_vectors = c->n.extent < lanes && lanes % c->n.extent == 0 && c->g.extent > 1;
    if (!shares_vectors || c->channels * 2 > lanes || c->k.live) return NULL;

    CpuRoutine *r = routine_begin(p, k);
    Depthwise d = {.r = r, .c = c, .pixels = 1, .vectors = 1, .bytes = stacked_work(r)};
    choose_shapes(&d);
    if (c->weights && !d.bytes) {
        Graph *g = p->schedule->graph;
        const Node *by_step =
            node_reshape(g, node_permute(g, c->weights, (int[]){1, 0, 2}), SHAPE(1, c->k.extent, columns));
        d.packed = pack_panels(r, node_cast(g, by_step, c->sum->dtype), d.vectors * lanes);
    }
    if (d.patch_width) {
        emit_line(&r->emitter, "typedef v_%s Pixel[%d];", value_type(c->sum->dtype), d.vectors);
        emit_workspace(r, "Pixel", d.vectors * lanes * dtype_size(c->sum->dtype), "patch",
                       ((d.lines - 1) * c->window.stride[0] + c->taps[0]) * d.patch_width);
    }
    open_line(&d, d.vectors * d.pixels * (c->k.extent + 4 + vector_cost(r, k->value, c->sum->variables)));
    if (d.patch_width) emit_staging(&d);
    const Expr *strip = emit_rolled(r, "strip", d.strips);
    d.first_pixel = index_scale_add(k->exprs, strip, d.pixels, d.first_pixel);
    emit_tile(&d, strip);
    return r;
}
