/* Winograd's minimal filtering for 3x3 convolutions. A square of 2x2 or 4x4 results comes from a patch of the image
 * two pixels larger, with one product for each of the patch's points instead of nine for each result:
 *
 *     results = A' (sum over channels of (G weights G') * (B' patch B)) A
 *
 * Each point is a matrix product of [squares, channels] by [channels, columns], done with the usual tiles.
 *
 * The transforms mix a patch's pixels, so an outlier or a NaN would spoil results that do not depend on it. A patch
 * with such values is marked as wild, and its square is computed again from the plain weights.
 *
 * Bytes go through int16, exactly (embedded/exact.h). Their weights are transformed a panel at a time as they are used.
 */
#include "backend/cpu/quantised.h"
#include "graph/evaluate.h"

#include <math.h>
#include <stdlib.h>

enum {
    LEAST_CHANNELS = 16,
    MOST_SQUARES = 24,       /* in a block */
    MOST_EXACT_SQUARES = 54, /* which share the transform of the weights */
    LEAST_BLOCKS = 24,
    USUAL_SIDE = 28,
    BYTES_MADE_IN_A_CYCLE = 16 /* of transformed weights */
};

typedef struct {
    const Contraction *c;
    ByteOperands bytes;     /* with no codes for floats */
    int side, span, points; /* of a square, of a patch, and in a patch */
    int64_t across, down, squares;
    int64_t depth; /* of each point's product, in lanes */
    Tiling tiling;
    int64_t block_strips, blocks;
    int64_t most_joined; /* blocks that a thread does in one pass, if it has all of their panels */
    int64_t point_size;  /* elements from one point of a transformed strip to the next */
    double cycles;
    const LiveImages *live; /* NULL unless the image varies; then every strip is tall, and the last may be part full */
} Winograd;

static Winograd plan_with_side(CpuTarget target, const Contraction *c, ByteOperands bytes, int side,
                               bool for_any_size) {
    Winograd w = {c,
                  bytes,
                  side,
                  side + 2,
                  (side + 2) * (side + 2),
                  .across = ceil_div(c->width, side),
                  .down = ceil_div(c->height, side),
                  .depth = c->channels / (bytes.codes ? 2 : 1)};
    if (bytes.codes) target.registers--; /* for the products, on their way to the sums */
    w.squares = c->m.extent / (c->width * c->height) * w.across * w.down;
    w.tiling = best_tiling(&target, w.squares, c->n.extent, MOST_WIDTH / 2);
    if (for_any_size)
        w.tiling =
            tiling_for_any_rows(best_tiling(&target, MANY_ROWS, c->n.extent, MOST_WIDTH / 2), w.squares, c->rows.count);
    w.tiling.type = c->sum->dtype;
    w.point_size = round_up(w.tiling.rows * w.depth, 32) + 16; /* an odd number of lines spreads over the cache */
    int64_t strip_bytes = w.points * w.point_size * 4;
    int64_t fitting =
        bytes.codes ? max64(CACHE_BUDGET / strip_bytes, 5) : clamp64(CACHE_BUDGET * 2 / strip_bytes, 3, 4);
    w.blocks = ceil_div(w.tiling.strips,
                        min64(fitting, ceil_div(bytes.codes ? MOST_EXACT_SQUARES : MOST_SQUARES, w.tiling.rows)));
    w.block_strips = ceil_div(w.tiling.strips, w.blocks);
    w.blocks = ceil_div(w.tiling.strips, w.block_strips);

    /* Each pass reads all the weights, and a server's core gets little from beyond its own large cache. */
    double weight_bytes = (double)(w.points * w.depth * c->n.extent * 4);
    bool is_far = target.lanes == MOST_LANES && !bytes.codes && weight_bytes > SERVER_BUDGET;
    w.most_joined = is_far ? clamp64(SERVER_BUDGET / (w.block_strips * strip_bytes), 1, w.blocks) : 1;

    double products = tiling_cycles(&w.tiling) * (double)(w.points * (w.depth + 4));
    double transforms = 4.0 * (double)(w.squares * w.points * (w.depth + c->n.extent)) / target.lanes;
    double fetching = weight_bytes / (target.lanes == MOST_LANES ? 3 : 6); /* a server's core gets less from memory */
    double making = (double)w.blocks * weight_bytes / BYTES_MADE_IN_A_CYCLE;
    w.cycles = (bytes.codes ? products + making : fmax(products, fetching)) + transforms;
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

/* float32 [panels, taps, channels, width]. */
static const Node *plain_weights(const CpuRoutine *r, const Winograd *w) {
    return node_cast(r->program->schedule->graph, pack_panels(r, w->c->weights, w->tiling.width), DT_F32);
}

/* float32 [panels, points, channels, width]. */
static const Node *transform_weights(const CpuRoutine *r, const Winograd *w) {
    Graph *g = r->program->schedule->graph;
    int64_t key[] = {w->c->weights->id, w->side, w->tiling.width}, size = w->c->channels * w->tiling.width;
    const void **slot = table_slot(g->job, &cpu_of(r->program)->transformed, key, sizeof key);
    if (*slot) return *slot;
    const float *plain = node_values(g, plain_weights(r, w));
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

/* int8 [panels, pairs of channels, vectors, taps, lanes, 2]. */
static const Node *paired_weights(const CpuRoutine *r, const Winograd *w) {
    Graph *g = r->program->schedule->graph;
    Shape shape = SHAPE(w->tiling.panels, 9, w->depth, 2, w->tiling.vectors, r->target->lanes);
    return node_permute(g, node_reshape(g, pack_panels(r, w->bytes.weights, w->tiling.width), shape),
                        (int[]){0, 2, 4, 1, 5, 3});
}

/* For each channel, the square of its largest weight, as a part of the largest channel's. */
static const Node *channel_gains(Graph *g, const Contraction *c) {
    const Node *weights = node_reshape(g, node_cast(g, c->weights, DT_F32), SHAPE(9, c->channels, c->n.extent));
    const Node *largest = node_reduce(g, OP_MAX, node_unary(g, OP_ABS, weights), 1 | 4);
    const Node *parts =
        node_binary(g, OP_DIV, largest, node_expand(g, node_reduce(g, OP_MAX, largest, 2), largest->shape));
    return node_binary(g, OP_MUL, parts, parts);
}

static const char *emit_constant(CpuRoutine *r, const Node *constant) {
    return emit_buffer(&r->emitter, (Buffer){schedule_constant(r->program->schedule, constant), 0}, false);
}

/* The image, seen through the kernel's left operand: its first pixel's index, and the steps from there. */
typedef struct {
    Buffer buffer;
    int64_t origin, image, row, pixel, channel;
    int64_t height, width;
} Image;

static bool find_image(Exprs *x, const Contraction *c, const Expr *load, Image *image) {
    if (load->op != OP_LOAD || load->buffer.tensor->dtype != load->dtype) return false;
    const int64_t extents[] = {c->m.extent / (c->width * c->height), c->height, c->width, 3, 3, c->channels};
    const Expr *digits[6];
    for (int i = 0; i < 6; i++) digits[i] = index_variable(x, extents[i]);
    Substitution s = {.exprs = x};
    substitution_set(&s, c->m.variable, index_sum(x, digits, (int64_t[]){c->height * c->width, c->width, 1}, 3, 0));
    substitution_set(&s, c->k.variable, index_sum(x, digits + 3, (int64_t[]){3 * c->channels, c->channels, 1}, 3, 0));
    const Expr *rest = substitute(&s, load->sources[0]);
    int64_t steps[6];
    for (int i = 0; i < 6; i++)
        if (!index_split(x, rest, digits[i], &rest, &steps[i])) return false;
    const Window *w = &c->window;
    *image = (Image){load->buffer,
                     rest->value.i + w->pad_before[0] * steps[3] + w->pad_before[1] * steps[4],
                     steps[0],
                     steps[3],
                     steps[4],
                     steps[5],
                     c->height + 2 - w->pad_before[0] - w->pad_after[0],
                     c->width + 2 - w->pad_before[1] - w->pad_after[1]};
    return rest->op == OP_CONST && image->channel == 1;
}

static const Expr *squares_along(Exprs *x, const Winograd *w, Axis axis) {
    return index_ceil_div(x, live_count(x, axis), w->side);
}

static const Expr *live_squares(Exprs *x, const Winograd *w) {
    if (!w->live) return index_const(x, w->squares);
    return index_mul(x, index_mul(x, live_points(x, w->live->images), squares_along(x, w, w->live->height)),
                     squares_along(x, w, w->live->width));
}

static const Expr *live_strips(Exprs *x, const Winograd *w) {
    return w->live ? index_ceil_div(x, live_squares(x, w), w->tiling.rows) : index_const(x, w->tiling.strips);
}

static void open_live_square(CpuRoutine *r, const Winograd *w) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    emit_line(e, "const i32 square = strip * %d + slot;", w->tiling.rows);
    emit_open(e, "if (square < %s)", emit_value(e, live_squares(x, w)));
    const Expr *square = emit_named_index(e, "square", w->squares);
    const Expr *across = squares_along(x, w, w->live->width), *down = squares_along(x, w, w->live->height);
    const Expr *line = index_div_by(x, square, across);
    const char *image = emit_value(e, live_position(x, w->live->images, index_div_by(x, line, down)));
    const char *top = emit_value(e, index_mod_by(x, line, down)),
               *left = emit_value(e, index_mod_by(x, square, across));
    emit_line(e, "const i32 image = %s, top = %s * %d, left = %s * %d;", image, top, w->side, left, w->side);
}

/* Opens the block for one `slot` of a `strip`, and names `image`, `top` and `left` for its square's corner. */
static void open_square(CpuRoutine *r, const Winograd *w) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    if (w->live) {
        open_live_square(r, w);
        return;
    }
    emit_open(e, "if (slot < %d || strip < %" PRId64 ")", t->rows - 1, t->tall);
    emit_line(e, "const u32 square = strip * %d + (strip < %" PRId64 " ? strip : %" PRId64 ") + slot;", t->rows - 1,
              t->tall, t->tall);
    emit_line(e,
              "const i32 image = square / %" PRId64 ", top = square / %" PRId64 " %% %" PRId64
              " * %d, left = square %% %" PRId64 " * %d;",
              w->across * w->down, w->across, w->down, w->side, w->across, w->side);
}

/* Dead pixels must read as zeros even where no live result depends on them, as the transforms mix them in. */
static const char *emit_image_end(CpuRoutine *r, const Winograd *w, int axis, int64_t size) {
    Exprs *x = r->kernel->exprs;
    const Expr *end = w->c->ends[axis] ? w->c->ends[axis] : index_const(x, size);
    const Expr *wanted = !w->live ? NULL : axis ? w->live->width.live : w->live->height.live;
    if (wanted) end = expr_binary(x, OP_MIN, end, index_offset(x, wanted, 2 - w->c->window.pad_before[axis]));
    return emit_value(&r->emitter, end);
}

/* Names the open square's `patch`. */
static void declare_patch(CpuRoutine *r, const Winograd *w, const Image *image) {
    Emitter *e = &r->emitter;
    emit_line(e, "const i32 y = top - %" PRId64 ", x = left - %" PRId64 ";", w->c->window.pad_before[0],
              w->c->window.pad_before[1]);
    const char *height = emit_image_end(r, w, 0, image->height), *width = emit_image_end(r, w, 1, image->width);
    emit_line(e,
              "const %sPatch patch = {%s + %" PRId64 " + image * %" PRId64 ", y, x, %s, %s, %" PRId64 ", %" PRId64 "};",
              w->bytes.codes ? "Byte" : "", emit_buffer(e, image->buffer, false), image->origin, image->image, height,
              width, image->row, image->pixel);
}

/* Whether the open square is wild. That is kept in the gap after its strip's first point. */
static const char *render_wildness(const CpuRoutine *r, const Winograd *w, const char *patches) {
    return FORMAT("(%s)[%" PRId64 " + slot]", patches, w->tiling.rows * w->c->channels);
}

/* Transforms a square's patch into its row of [points, rows, channels] at `patches`. */
static void emit_patch(CpuRoutine *r, const Winograd *w, const Image *image, const char *patches) {
    Emitter *e = &r->emitter;
    int depth = e->depth;
    open_square(r, w);
    declare_patch(r, w, image);
    if (w->bytes.codes) {
        emit_line(e, "transform_codes%d(&patch, %" PRId64 ", %s, %s + slot * %" PRId64 ", %" PRId64 ");", w->span,
                  w->c->channels, emit_value(e, w->bytes.zero), patches, w->depth, w->point_size);
        emit_close_to(e, depth);
        return;
    }
    const char *patch = FORMAT("%d, patch, %" PRId64 ", %s", w->span, w->c->channels,
                               emit_constant(r, channel_gains(r->program->schedule->graph, w->c)));
    emit_line(e, "const v_f32 energy = transform_patch(%s, %s + slot * %" PRId64 ", %" PRId64 ");", patch, patches,
              w->c->channels, w->point_size);
    emit_line(e, "%s = is_wild(%s, energy);", render_wildness(r, w, patches), patch);
    emit_close_to(e, depth);
}

static void open_strips(CpuRoutine *r, const Winograd *w) {
    Emitter *e = &r->emitter;
    const char *strips = emit_value(e, live_strips(e->exprs, w));
    emit_line(e, "ROLL");
    emit_open(e, "for (i32 turn = 0, strip = first_strip; turn < turns && strip < %s; turn++, strip++)", strips);
}

static void open_slots(CpuRoutine *r, const Winograd *w) {
    open_strips(r, w);
    emit_open(&r->emitter, "ROLL for (i32 slot = 0; slot < %d; slot++)", w->tiling.rows);
}

/* Vectors from one point of the weights to the next, so that the points spread over the cache. */
static int64_t spaced_out(int64_t vectors) { return round_up(vectors, 4) + 2; }

/* Opens the loop over the points, and returns where the panel's weights for each are. */
static const char *open_points(CpuRoutine *r, const Winograd *w, const Expr *panel) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    int64_t size = w->depth * w->tiling.width, count = w->depth * w->tiling.vectors;
    if (w->bytes.codes) {
        emit_line(e, "const i8 *const plain = %s + %s * %" PRId64 ";", emit_constant(r, paired_weights(r, w)),
                  emit_value(e, panel), 18 * size);
        emit_line(e, "transform_bytes%d(plain, %" PRId64 ", (shorts *)weights, %" PRId64 ");", w->span, count,
                  spaced_out(count));
        emit_line(e, "const u8 *ahead = (const u8 *)plain + %" PRId64 ";", 18 * size);
        return FORMAT("(const void *)(weights + %s * %" PRId64 ")", emit_value(e, emit_rolled(r, "point", w->points)),
                      spaced_out(count));
    }
    const Expr *number = index_scale_add(x, panel, w->points, emit_rolled(r, "point", w->points));
    return emit_address(r, (Buffer){schedule_constant(r->program->schedule, transform_weights(r, w)), 0}, false,
                        index_scale_add(x, number, size, index_const(x, 0)));
}

/* Every tile of the block fetches a share of the next panel's bytes, which are so much smaller than what it reads. */
static void emit_exact_tile(CpuRoutine *r, const Winograd *w, int rows, const char *products) {
    const Tiling *t = &w->tiling;
    int64_t share = ceil_div(18 * t->width, w->block_strips * w->points);
    declare_tile(r, "POINT_TILE", rows, t->vectors);
    emit_line(&r->emitter, "multiply_point_%dx%d(vnni, a, panel_at, ahead, %" PRId64 ", %" PRId64 ", %s, %d);", rows,
              t->vectors, share, w->depth, products, w->points + 1);
    emit_line(&r->emitter, "ahead += %" PRId64 ";", share * w->depth);
}

static void emit_float_tile(CpuRoutine *r, const Winograd *w, int rows, const char *products) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    for (int row = 0; row < rows; row++) emit_line(e, "const f32 *const a%d = a + %" PRId64 ";", row, row * w->depth);
    emit_sums(r, t->type, rows, t->vectors);
    emit_run(r, t, (Run){rows, w->depth, t->type, t->width, (int)w->block_strips});
    for (int i = 0; i < rows * t->vectors; i++)
        emit_line(e, "%s[%d] = sums[%d][%d];", products, i * (w->points + 1), i / t->vectors, i % t->vectors);
}

/* Leaves a block's products with one panel in `products`, as [strips, rows, vectors, points]. */
static void emit_products(CpuRoutine *r, const Winograd *w, const Expr *panel) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    const char *type = value_type(t->type);
    int depth = e->depth;
    const char *weights = open_points(r, w, panel);
    open_strips(r, w);
    emit_line(e, "const %s *panel_at = %s, *const a = patches + (turn * %d + point) * %" PRId64 ";", type, weights,
              w->points, w->point_size);
    if (!w->bytes.codes) emit_ahead(r, w->depth * t->width * 4, (int)w->block_strips, "turn");
    const char *products =
        emit_temporary(e, "__auto_type", "products + turn * %d + point", t->rows * t->vectors * (w->points + 1));
    for (int thin = 0; thin <= (t->tall < t->strips); thin++) {
        emit_open(e, "%s", thin ? "else" : FORMAT("if (strip < %" PRId64 ")", t->tall));
        (w->bytes.codes ? emit_exact_tile : emit_float_tile)(r, w, t->rows - thin, products);
        emit_close(e);
    }
    emit_close_to(e, depth);
}

/* Leaves vector `v` of the open square's sums in `results`. */
static void emit_square_sums(CpuRoutine *r, const Winograd *w, const Image *image, const Expr *panel, const Expr *v) {
    Emitter *e = &r->emitter;
    const Tiling *t = &w->tiling;
    int64_t channels = w->c->channels;
    const char *products =
        FORMAT("products + ((turn * %d + slot) * %d + %s) * %d", t->rows, t->vectors, emit_value(e, v), w->points + 1);
    emit_line(e, "v_%s results[%d][%d];", value_type(t->type), w->side, w->side);
    if (w->bytes.codes) {
        emit_line(e, "transform_sums%d(%s, results[0]);", w->span, products);
        return;
    }
    emit_open(e, "if (__builtin_expect(%s != 0, 0))",
              render_wildness(r, w, FORMAT("patches + turn * %" PRId64, w->points * w->point_size)));
    declare_patch(r, w, image);
    emit_line(e, "static const f32 zeros[%" PRId64 "];", channels);
    const char *start = emit_value(e, index_sum(e->exprs, (const Expr *[]){panel, v},
                                                (int64_t[]){9 * channels * t->width, r->target->lanes}, 2, 0));
    emit_line(e, "convolve_directly%d(&patch, %" PRId64 ", zeros, %s + %s, %" PRId64 ", results[0]);", w->side,
              channels, emit_constant(r, plain_weights(r, w)), start, t->width);
    emit_close(e);
    emit_line(e, "else transform_products(%d, %s, results[0]);", w->span, products);
}

static void emit_squares(CpuRoutine *r, const Winograd *w, const Image *image, const Expr *panel) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = w->c;
    const Tiling *t = &w->tiling;
    int depth = e->depth;
    open_slots(r, w);
    open_square(r, w);
    const Expr *v = emit_rolled(r, "v", t->vectors), *block = index_scale_add(x, panel, t->vectors, v);
    emit_square_sums(r, w, image, panel, v);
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

/* Each thread transforms the patches that it multiplies, which is quicker than fetching them from another core. Where
 * blocks are few, threads share out the panels too, and `held` says which strips' patches a thread has already. */
static const Expr *open_panel(CpuRoutine *r, const Winograd *w, const Image *image) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &w->tiling;
    int64_t parts = w->blocks >= LEAST_BLOCKS / (w->bytes.codes ? 3 : 1) && !w->live ? 1 : t->panels;
    int64_t cost = t->panels / parts * w->block_strips * w->points * w->depth * t->rows * t->vectors;
    emit_line(e, "if (!first) held[0] = 0;");
    open_live_items(r, index_mul(x, index_ceil_div(x, live_strips(x, w), w->block_strips), index_const(x, parts)),
                    cost);
    emit_line(e, "const i32 parts = %" PRId64 ", part = item %% parts, most = %" PRId64 ";", parts, w->most_joined);
    emit_line(e, "const i32 whole = part ? 0 : (end - item) / parts, joined = whole < most ? whole : most;");
    emit_line(e,
              "const i32 first_strip = item / parts * %" PRId64 ", turns = (most > 1 && joined ? joined : 1) * %" PRId64
              ";",
              w->block_strips, w->block_strips);
    emit_line(e, "if (joined) item += joined * parts - 1;");
    int depth = e->depth;
    emit_open(e, "if (held[0] != first_strip + 1 || held[1] < turns)");
    emit_line(e, "held[0] = first_strip + 1, held[1] = turns;");
    open_slots(r, w);
    emit_patch(r, w, image, FORMAT("patches + turn * %" PRId64, w->points * w->point_size));
    emit_close_to(e, depth);
    emit_open(e, "ROLL for (i32 panel = part; panel < (joined ? %" PRId64 " : part + 1); panel++)", t->panels);
    return emit_named_index(e, "panel", t->panels);
}

static bool suits(const CpuTarget *target, const Contraction *c, ByteOperands bytes) {
    const Window *w = &c->window;
    bool plain =
        w->stride[0] * w->stride[1] * w->dilation[0] * w->dilation[1] == 1 && c->taps[0] == 3 && c->taps[1] == 3;
    for (int i = 0; i < 2; i++) plain &= max64(w->pad_before[i], w->pad_after[i]) < 3; /* each window meets the image */
    bool has_type = bytes.codes ? target->has_avx2 && bytes.codes->dtype == DT_U8 && c->channels >= 2 * target->lanes &&
                                      c->channels % 2 == 0
                                : c->sum->dtype == DT_F32;
    return plain && c->weights && has_type && c->g.extent == 1 && c->channels >= LEAST_CHANNELS;
}

/* A filter whose weights have one sign makes sums of one sign from squares or counts, and Winograd's may not be. */
static bool has_filter_of_one_sign(Graph *g, const Node *weights) {
    const void *least = node_values(g, node_reduce(g, OP_MIN, weights, 2));
    const void *most = node_values(g, node_reduce(g, OP_MAX, weights, 2));
    for (int64_t i = 0; i < weights->shape.dims[2]; i++)
        if ((scalar_load(weights->dtype, least, i).f < 0) != (scalar_load(weights->dtype, most, i).f > 0)) return true;
    return false;
}

/* The most that a sum of codes can be, either way, whatever their zero point. */
static int64_t largest_sum(Graph *g, const Node *weights) {
    const int8_t *values = node_values(g, weights);
    int64_t columns = weights->shape.dims[2], *totals = NEW(g->job, int64_t, 2 * columns), largest = 0;
    for (int64_t i = 0; i < weights->count; i += columns)
        for (int64_t n = 0; n < columns; n++) totals[2 * n + (values[i + n] < 0)] += abs(values[i + n]);
    for (int64_t i = 0; i < 2 * columns; i++) largest = max64(largest, totals[i]);
    return UINT8_MAX * largest;
}

/* 2 or 4, or 0 where the direct way is about as quick. Plans that share their weights must all choose alike. */
static int choose_side(const Program *p, const Contraction *c, ByteOperands bytes, bool for_any_size) {
    const CpuTarget *target = cpu_of(p)->target;
    Graph *g = p->schedule->graph;
    Contraction usual = *c;
    if (for_any_size) usual.m.extent = (usual.height = USUAL_SIDE) * (usual.width = USUAL_SIDE), usual.rows.count = 0;
    double small = plan_with_side(*target, &usual, bytes, 2, false).cycles,
           large = plan_with_side(*target, &usual, bytes, 4, false).cycles;
    int64_t largest = bytes.codes ? largest_sum(g, bytes.weights) : 0;
    if (4 * largest > INT32_MAX) small = INFINITY;
    if (64 * largest > INT32_MAX) large = INFINITY;
    const Tiling direct = best_tiling(target, usual.m.extent, c->n.extent, MOST_WIDTH);
    int at_once = !bytes.codes ? 1 : target->lanes == MOST_LANES ? 4 : 2; /* AVX-512 has VNNI, as a rule */
    double steps = (double)c->k.extent / at_once;
    if (fmin(small, large) > 0.8 * tiling_cycles(&direct) * steps) return 0;
    if (!bytes.codes &&
        (are_whole_numbers(g, c->weights) || !are_finite(g, c->weights) || has_filter_of_one_sign(g, c->weights)))
        return 0;
    return small < large ? 2 : 4;
}

CpuRoutine *cpu_winograd(Program *p, const Kernel *k) {
    const CpuTarget *target = cpu_of(p)->target;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    ByteOperands bytes = byte_operands(k);
    Image image;
    if (p->options->no_winograd || !suits(target, c, bytes) ||
        !find_image(x, c, bytes.codes ? bytes.codes : c->a, &image))
        return NULL;
    bool for_any_size = p->options->shares_weights || kernel_varies(k);
    int side = choose_side(p, c, bytes, for_any_size);
    if (!side) return NULL;
    Winograd chosen = plan_with_side(*target, c, bytes, side, for_any_size), *w = &chosen;
    LiveImages live = live_images(x, c);
    if (c->rows.count) w->live = &live;
    const Tiling *t = &w->tiling;
    const char *type = value_type(t->type);

    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    emit_workspace(r, "i32", 4, "held", 2); /* comes first, where the runtime clears it */
    if (bytes.codes) {
        emit_line(e, "const bool vnni = has_vnni();");
        emit_workspace(r, "v_i32", 4 * target->lanes, "weights", w->points * spaced_out(w->depth * t->vectors));
    }
    emit_workspace(r, FORMAT("v_%s", type), 4 * target->lanes, "products",
                   w->most_joined * w->block_strips * t->rows * t->vectors * (w->points + 1));
    emit_workspace(r, type, 4, "patches", w->most_joined * w->block_strips * w->points * w->point_size);
    const Expr *panel = open_panel(r, w, &image);
    emit_products(r, w, panel);
    emit_squares(r, w, &image, panel);
    return r;
}
