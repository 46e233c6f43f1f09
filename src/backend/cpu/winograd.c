/* Winograd's minimal filtering for 3x3 convolutions. A square of 2x2 or 4x4 results comes from a patch of the image
 * two pixels larger, with one product for each of the patch's points instead of nine for each result:
 *
 *     results = A' (sum over channels of (G weights G') * (B' patch B)) A
 *
 * Each point is a matrix product of [squares, channels] by [channels, columns], done with the usual tiles. */
#include "graph/evaluate.h"
#include "backend/cpu/tile.h"

#include <math.h>

enum {
    LEAST_CHANNELS = 16,
    MOST_SQUARES = 24, /* in a block */
    LEAST_BLOCKS = 24,
    BYTES_IN_A_CYCLE = 6 /* from memory */
};

typedef struct {
    const Contraction *c;
    int side, span, points; /* of a square, of a patch, and in a patch */
    int64_t across, down, squares;
    Tiling tiling;
    int64_t block_strips, blocks;
    int64_t point_size; /* elements from one point of a transformed strip to the next */
    double cycles;
} Winograd;

static Winograd plan_with_side(const CpuTarget *target, const Contraction *c, int side) {
    Winograd w = {c,
                  side,
                  side + 2,
                  (side + 2) * (side + 2),
                  .across = ceil_div(c->width, side),
                  .down = ceil_div(c->height, side)};
    w.squares = c->m.extent / (c->width * c->height) * w.across * w.down;
    w.tiling = best_tiling(target, w.squares, c->n.extent, MOST_WIDTH / 2);
    w.point_size = round_up(w.tiling.rows * c->channels, 32) + 16; /* an odd number of lines spreads over the cache */
    int64_t strip_bytes = w.points * w.point_size * 4;
    w.blocks = ceil_div(w.tiling.strips,
                        min64(clamp64(CACHE_BUDGET * 2 / strip_bytes, 3, 4), ceil_div(MOST_SQUARES, w.tiling.rows)));
    w.block_strips = ceil_div(w.tiling.strips, w.blocks);
    w.blocks = ceil_div(w.tiling.strips, w.block_strips);

    double products = tiling_cycles(&w.tiling) * (double)(w.points * (c->channels + 4));
    double fetching = (double)(w.points * c->channels * c->n.extent * 4) / BYTES_IN_A_CYCLE;
    double transforms = 4.0 * (double)(w.squares * w.points * (c->channels + c->n.extent)) / target->lanes;
    w.cycles = (products > fetching ? products : fetching) + transforms;
    return w;
}

/* G, for the points 0, 1, -1 and infinity, and for 0, 3/4, -3/4, 3/2, -3/2 and infinity. These lose fewer digits than
 * the usual 1 and 2 do. embedded/products.h has the other two matrices. */
static void filter_row(int side, int point, double row[3]) {
    static const double points[2][5] = {{0, 1, -1}, {0, 0.75, -0.75, 1.5, -1.5}};
    const double *p = points[side == 4];
    row[0] = row[1] = 0;
    row[2] = 1;
    if (point > side) return;
    double scale = 1;
    for (int other = 0; other <= side; other++)
        if (other != point) scale /= p[point] - p[other];
    for (int tap = 0; tap < 3; tap++) row[tap] = scale * pow(p[point], tap);
}

/* float32 [panels, points, channels, width]. */
static const Node *transform_weights(const CpuRoutine *r, const Winograd *w) {
    Graph *g = r->program->schedule->graph;
    int64_t key[] = {w->c->weights->id, w->side, w->tiling.width}, size = w->c->channels * w->tiling.width;
    const void **slot = table_slot(g->job, &cpu_of(r->program)->transformed, key, sizeof key);
    if (*slot) return *slot;
    const float *plain = node_values(g, node_cast(g, pack_panels(r, w->c->weights, w->tiling.width), DT_F32));
    float *values = job_borrow(g->job, (size_t)(w->tiling.panels * w->points * size) * sizeof *values), *to = values;
    for (int64_t panel = 0; panel < w->tiling.panels; panel++, plain += 9 * size)
        for (int point = 0; point < w->points; point++) {
            double down[3], across[3], factors[9];
            filter_row(w->side, point / w->span, down);
            filter_row(w->side, point % w->span, across);
            for (int tap = 0; tap < 9; tap++) factors[tap] = down[tap / 3] * across[tap % 3];
            for (int64_t i = 0; i < size; i++) {
                double sum = 0;
                for (int tap = 0; tap < 9; tap++) {
                    float weight;
                    __builtin_memcpy(&weight, plain + tap * size + i, sizeof weight);
                    sum += factors[tap] * weight;
                }
                *to++ = (float)sum;
            }
        }
    return *slot = node_const(g, DT_F32, SHAPE(to - values), values);
}

/* The image, seen through the kernel's left operand: its first pixel's index, and the steps from there. */
typedef struct {
    Buffer buffer;
    int64_t origin, image, row, pixel, channel;
    int64_t height, width;
} Image;

static bool find_image(Exprs *x, const Contraction *c, Image *image) {
    if (c->a->op != OP_LOAD || c->a->buffer.tensor->dtype != DT_F32) return false;
    const int64_t extents[] = {c->m.extent / (c->width * c->height), c->height, c->width, 3, 3, c->channels};
    const Expr *digits[6];
    for (int i = 0; i < 6; i++) digits[i] = index_variable(x, extents[i]);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->m.variable, index_sum(x, digits, (int64_t[]){c->height * c->width, c->width, 1}, 3, 0));
    substitution_set(&s, c->k.variable, index_sum(x, digits + 3, (int64_t[]){3 * c->channels, c->channels, 1}, 3, 0));
    const Expr *rest = substitute(&s, c->a->sources[0]);
    int64_t steps[6];
    for (int i = 0; i < 6; i++)
        if (!index_split(x, rest, digits[i], &rest, &steps[i])) return false;
    const Window *w = &c->window;
    *image = (Image){c->a->buffer,
                     rest->value.i + w->pad_before[0] * steps[3] + w->pad_before[1] * steps[4],
                     steps[0],
                     steps[3],
                     steps[4],
                     steps[5],
                     c->height + 2 - w->pad_before[0] - w->pad_after[0],
                     c->width + 2 - w->pad_before[1] - w->pad_after[1]};
    return rest->op == OP_CONST && image->channel == 1;
}

/* Opens the block for one `slot` of a `strip`, and names `image`, `top` and `left` for its square's corner. */
static void open_square(CpuRoutine *r, const Winograd *w) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    emit_open(e, "if (slot < %d || strip < %" PRId64 ")", t->rows - 1, t->tall);
    emit_line(e, "const u32 square = strip * %d + (strip < %" PRId64 " ? strip : %" PRId64 ") + slot;", t->rows - 1,
              t->tall, t->tall);
    emit_line(e,
              "const i32 image = square / %" PRId64 ", top = square / %" PRId64 " %% %" PRId64
              " * %d, left = square %% %" PRId64 " * %d;",
              w->across * w->down, w->across, w->down, w->side, w->across, w->side);
}

/* Transforms a square's patch into its row of [points, rows, channels] at `patches`. */
static void emit_patch(CpuRoutine *r, const Winograd *w, const Image *image, const char *patches) {
    Emitter *e = &r->emitter;
    int depth = e->depth;
    open_square(r, w);
    emit_line(e, "const i32 y = top - %" PRId64 ", x = left - %" PRId64 ";", w->c->window.pad_before[0],
              w->c->window.pad_before[1]);
    emit_line(e,
              "const Patch patch = {%s + %" PRId64 " + image * %" PRId64 ", y, x, %" PRId64 ", %" PRId64 ", %" PRId64
              ", %" PRId64 "};",
              emit_buffer(e, image->buffer, false), image->origin, image->image, image->height, image->width,
              image->row, image->pixel);
    emit_line(e, "transform_patch(%d, patch, %" PRId64 ", %s + slot * %" PRId64 ", %" PRId64 ");", w->span,
              w->c->channels, patches, w->c->channels, w->point_size);
    emit_close_to(e, depth);
}

static void open_strips(CpuRoutine *r, const Winograd *w) {
    emit_line(&r->emitter, "ROLL");
    emit_open(&r->emitter,
              "for (i32 turn = 0, strip = first_strip; turn < %" PRId64 " && strip < %" PRId64 "; turn++, strip++)",
              w->block_strips, w->tiling.strips);
}

static void open_slots(CpuRoutine *r, const Winograd *w) {
    open_strips(r, w);
    emit_open(&r->emitter, "ROLL for (i32 slot = 0; slot < %d; slot++)", w->tiling.rows);
}

/* Leaves a block's products with one panel in `products`, as [strips, rows, vectors, points]. */
static void emit_products(CpuRoutine *r, const Winograd *w, const Expr *panel) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    int64_t size = w->c->channels * t->width;
    int depth = e->depth;
    const Expr *number = index_scale_add(e->exprs, panel, w->points, emit_rolled(r, "point", w->points));
    const char *weights = emit_address(r, (Buffer){schedule_constant(r->program->schedule, transform_weights(r, w)), 0},
                                       false, index_scale_add(e->exprs, number, size, index_const(e->exprs, 0)));
    open_strips(r, w);
    emit_line(e, "const f32 *panel_at = %s, *const a = patches + (turn * %d + point) * %" PRId64 ";", weights,
              w->points, w->point_size);
    emit_ahead(r, size * 4, (int)w->block_strips, "turn");
    for (int thin = 0; thin <= (t->tall < t->strips); thin++) {
        int rows = t->rows - thin;
        emit_open(e, "%s", thin ? "else" : FORMAT("if (strip < %" PRId64 ")", t->tall));
        for (int row = 0; row < rows; row++)
            emit_line(e, "const f32 *const a%d = a + %" PRId64 ";", row, row * w->c->channels);
        emit_sums(r, DT_F32, rows, t->vectors);
        emit_run(r, t, (Run){rows, w->c->channels, DT_F32, t->width, (int)w->block_strips});
        for (int i = 0; i < rows * t->vectors; i++)
            emit_line(e, "products[(turn * %d + %d) * %d + point] = sums[%d][%d];", t->rows * t->vectors, i,
                      w->points + 1, i / t->vectors, i % t->vectors);
        emit_close(e);
    }
    emit_close_to(e, depth);
}

static void emit_squares(CpuRoutine *r, const Winograd *w, const Expr *panel) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = w->c;
    const Tiling *t = &w->tiling;
    int depth = e->depth;
    open_slots(r, w);
    open_square(r, w);
    const Expr *v = emit_rolled(r, "v", t->vectors), *block = index_scale_add(x, panel, t->vectors, v);
    emit_line(e, "v_f32 results[%d][%d];", w->side, w->side);
    emit_line(e, "transform_products(%d, products + ((turn * %d + slot) * %d + %s) * %d, results[0]);", w->span,
              t->rows, t->vectors, emit_value(e, v), w->points + 1);
    emit_open(e, "for (i32 y = top; y < top + %d && y < %" PRId64 "; y++)", w->side, c->height);
    bool is_cheap = vector_cost(r, r->kernel->value, c->sum->variables) <= MOST_UNROLLED_COST;
    emit_open(e, "%s for (i32 i = 0; i < %d; i++)", is_cheap ? "UNROLL" : "ROLL", w->side);
    emit_line(e, "const i32 x = left + i;");
    if (c->width % w->side) emit_line(e, "if (x >= %" PRId64 ") break;", c->width);
    const Expr *digits[] = {emit_named_index(e, "image", c->m.extent / (c->width * c->height)),
                            emit_named_index(e, "y", c->height), emit_named_index(e, "x", c->width)};
    emit_result(r, "results[y - top][i]", index_const(x, 0),
                index_sum(x, digits, (int64_t[]){c->height * c->width, c->width, 1}, 3, 0), block);
    emit_close_to(e, depth);
}

static bool suits(const Contraction *c) {
    const Window *w = &c->window;
    bool plain =
        w->stride[0] * w->stride[1] * w->dilation[0] * w->dilation[1] == 1 && c->taps[0] == 3 && c->taps[1] == 3;
    return plain && c->weights && c->sum->dtype == DT_F32 && c->g.extent == 1 && c->channels >= LEAST_CHANNELS;
}

CpuRoutine *cpu_winograd(Program *p, const Kernel *k) {
    const CpuTarget *target = cpu_of(p)->target;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    Image image;
    if (!suits(c) || !find_image(x, c, &image)) return NULL;
    Winograd small = plan_with_side(target, c, 2), large = plan_with_side(target, c, 4);
    const Winograd *w = small.cycles < large.cycles ? &small : &large;
    const Tiling *t = &w->tiling, direct = best_tiling(target, c->m.extent, c->n.extent, MOST_WIDTH);
    if (w->cycles > 0.8 * tiling_cycles(&direct) * (double)c->k.extent) return NULL;

    if (are_whole_numbers(p->schedule->graph, c->weights)) return NULL;

    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    int64_t strip_size = w->points * w->point_size;
    int64_t panel_cost = w->block_strips * w->points * c->channels * t->rows * t->vectors;
    emit_workspace(r, "v_f32", 4 * target->lanes, "products", w->block_strips * t->rows * t->vectors * (w->points + 1));
    const Expr *panel;
    if (w->blocks >= LEAST_BLOCKS) { /* each thread transforms the patches that it multiplies */
        emit_workspace(r, "f32", 4, "patches", w->block_strips * strip_size);
        open_items(r, w->blocks, t->panels * panel_cost);
        emit_line(e, "const i32 first_strip = item * %" PRId64 ";", w->block_strips);
        int depth = e->depth;
        open_slots(r, w);
        emit_patch(r, w, &image, FORMAT("patches + turn * %" PRId64, strip_size));
        emit_close_to(e, depth);
        panel = emit_loop(e, "panel", t->panels);
    } else { /* threads share the panels out, so a launch before theirs transforms every patch */
        Buffer patches = {schedule_scratch(p->schedule, DT_F32, t->strips * strip_size), 0};
        CpuRoutine *first = routine_begin(p, k);
        first->summary = FORMAT("patches for %s", kernel_summary(k));
        open_items(first, t->strips * t->rows, 8 * w->points * c->channels / target->lanes);
        emit_line(&first->emitter, "const i32 strip = item / %d, slot = item %% %d;", t->rows, t->rows);
        emit_patch(first, w, &image,
                   FORMAT("%s + strip * %" PRId64, emit_buffer(&first->emitter, patches, true), strip_size));
        r->preparation = first;
        panel = index_mod(x, open_items(r, w->blocks * t->panels, panel_cost), t->panels);
        emit_line(e, "const i32 first_strip = item / %" PRId64 " * %" PRId64 ";", t->panels, w->block_strips);
        emit_line(e, "const f32 *const patches = %s + first_strip * %" PRId64 ";", emit_buffer(e, patches, false),
                  strip_size);
    }
    emit_products(r, w, panel);
    emit_squares(r, w, panel);
    return r;
}
