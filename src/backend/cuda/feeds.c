/* Finds the strides with which wgmma's templates read a contraction's operands, and packs its weights. */
#include "backend/cuda/wgmma.h"

#include "backend/cuda/layers.h"

enum { MOST_CORNER = 127 };

static bool is_plain_load(const Contraction *c, const Expr *load) {
    return load->op == OP_LOAD && load->buffer.tensor->dtype == c->dtype;
}

/* Whether index = *offset + the sum of each variable times its stride, with no stride below 0. */
static bool is_linear(Exprs *x, const Expr *index, const Axis *axes, int count, int64_t *strides, int64_t *offset) {
    for (int i = 0; i < count; i++)
        if (!index_split(x, index, axes[i].variable, &index, &strides[i]) || strides[i] < 0) return false;
    *offset = index->value.i;
    return index->op == OP_CONST;
}

static bool as_matrix(const Kernel *k, const Expr *load, Axis across, Feed *feed) {
    const Contraction *c = k->product;
    const Axis axes[] = {c->k, across, c->g};
    int64_t strides[3], offset;
    if (!is_plain_load(c, load) || expr_is_guarded(load) ||
        !is_linear(k->exprs, load->sources[0], axes, 3, strides, &offset))
        return false;
    int inner = strides[0] == 1 ? 0 : 1, outer = 1 - inner;
    int64_t size = dtype_size(c->dtype), piece = PIECE_BYTES / size;
    if (axes[outer].extent == 1) strides[outer] = round_up(axes[inner].extent, piece);
    if (offset || strides[inner] != 1 || strides[outer] < axes[inner].extent || (inner && size == 1) ||
        (load->buffer.base | strides[outer] | strides[2]) % piece)
        return false;
    *feed = (Feed){inner ? FEED_ACROSS_DEPTH : FEED_ALONG_DEPTH, load->buffer, .batched = strides[2] > 0};
    feed->map = (TileMap){.sizes = {(uint32_t)halves_in(c, axes[inner].extent), (uint32_t)axes[outer].extent,
                                    feed->batched ? (uint32_t)c->g.extent : 1},
                          .strides = {(uint64_t)(size * strides[outer]),
                                      (uint64_t)(size * (feed->batched ? strides[2] : strides[outer]))}};
    return true;
}

bool copy_engine_walks(const Window *w, const int64_t taps[2]) {
    for (int i = 0; i < 2; i++) {
        int64_t reach = (taps[i] - 1) * w->dilation[i];
        if (w->stride[i] > MOST_WINDOW_STRIDE || max64(w->pad_before[i], w->pad_after[i]) > MOST_CORNER ||
            reach - w->pad_after[i] > MOST_CORNER)
            return false;
    }
    return true;
}

/* A slab must not reach into the next group, whose infinities the weights' zeros would turn into NaN. */
static int64_t slab_for(const Contraction *c) {
    int64_t channels = halves_in(c, c->channels);
    if (c->g.extent > 1) return lanes_dividing(channels, BOX);
    if (channels <= BOX) return channels <= 16 ? 16 : round_up(channels, 32);
    return channels < 3LL * BOX && round_up(channels, 32) % BOX ? 32 : BOX;
}

static void walk_along(const Contraction *c, int axis, WindowMap *windows) {
    const Window *w = &c->window;
    windows->lower[1 - axis] = (int32_t)-w->pad_before[axis];
    windows->upper[1 - axis] = (int32_t)(w->pad_after[axis] - (c->taps[axis] - 1) * w->dilation[axis]);
    windows->steps[1 - axis] = (uint32_t)w->stride[axis];
}

/* The volume is a whole tensor, or a part of one. */
static bool as_windows_in_layers(const Kernel *k, const Layers *l, Feed *feed) {
    const Contraction *c = k->product;
    const Home *home = k->schedule->homes[l->volume->id];
    const Expr *load = c->a->op == OP_SELECT ? c->a->sources[1] : c->a;
    const int64_t *image = k->anchor->sources[0]->shape.dims;
    Shape shape = SHAPE(l->images, l->size, image[1], image[2], l->channels);
    if (!c->weights || !is_plain_load(c, load) || !dtype_is_half(c->dtype) || !home ||
        home->tensor != load->buffer.tensor ||
        (home->whole && (home->whole->whole || !shape_equal(home->shape, shape))) ||
        !copy_engine_walks_layers(k->anchor, l))
        return false;
    View view = home->whole ? home->view : view_identity(shape);
    uint64_t bytes[4], all = 2 * (uint64_t)view.offset;
    for (int i = 0; i < COUNT(bytes); i++) all |= bytes[i] = 2 * (uint64_t)view.strides[i];
    *feed = (Feed){FEED_WINDOWS,
                   {home->tensor, view.offset},
                   .map = {.sizes = {(uint32_t)l->channels, (uint32_t)image[2], (uint32_t)image[1]},
                           .strides = {bytes[3], bytes[2]}}};
    feed->map.windows = (WindowMap){(uint32_t)lanes_dividing(l->channels, BOX), (uint32_t)l->images, bytes[0]};
    feed->map.layers = (LayerMap){(uint32_t)l->size, (uint32_t)max64(l->stride, 1), (int32_t)-l->pad_before,
                                  (int32_t)last_corner(l), bytes[1]};
    for (int i = 0; i < 2; i++) walk_along(c, i, &feed->map.windows);
    return all % PIECE_BYTES == 0;
}

static bool as_windows(const Kernel *k, Feed *feed) {
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    const Window *w = &c->window;
    if (!k->anchor || k->anchor->op != OP_CONV || !c->weights || !is_plain_load(c, c->a)) return false;
    enum { IMAGE, Y, X, TAP_Y, TAP_X, CHANNEL, GROUP, AXES };
    const int64_t *image = k->anchor->sources[0]->shape.dims;
    const int64_t extents[] = {image[0], c->height, c->width, c->taps[0], c->taps[1], c->channels};
    Axis axes[AXES] = {[GROUP] = c->g};
    const Expr *flat[] = {index_const(x, 0), index_const(x, 0)};
    for (int i = 0; i < GROUP; i++) {
        axes[i] = (Axis){index_variable(x, extents[i]), extents[i]};
        flat[i / 3] = index_scale_add(x, flat[i / 3], extents[i], axes[i].variable);
    }
    Substitution s = {.exprs = x};
    substitution_set(&s, c->m.variable, flat[0]);
    substitution_set(&s, c->k.variable, flat[1]);
    int64_t strides[AXES], start;
    if (!is_linear(x, substitute(&s, c->a->sources[0]), axes, AXES, strides, &start) || strides[CHANNEL] != 1 ||
        (c->g.extent > 1 && strides[GROUP] != c->channels))
        return false;

    /* An axis along which nothing moves may have any stride. */
    int64_t size = dtype_size(c->dtype), piece = PIECE_BYTES / size;
    *feed = (Feed){FEED_WINDOWS, c->a->buffer,
                   .map.sizes = {(uint32_t)halves_in(c, image[3]), (uint32_t)image[2], (uint32_t)image[1]}};
    WindowMap *windows = &feed->map.windows;
    *windows = (WindowMap){(uint32_t)slab_for(c), (uint32_t)image[0],
                           (uint64_t)(size * (image[0] > 1 ? strides[IMAGE] : piece))};
    for (int i = 0; i < 2; i++) {
        int64_t pitch = c->taps[i] > 1       ? strides[TAP_Y + i] / w->dilation[i]
                        : extents[Y + i] > 1 ? strides[Y + i] / w->stride[i]
                                             : piece;
        bool agrees = (c->taps[i] == 1 || strides[TAP_Y + i] == pitch * w->dilation[i]) &&
                      (extents[Y + i] == 1 || strides[Y + i] == pitch * w->stride[i]);
        if (!agrees || !pitch || pitch % piece) return false;
        start += pitch * w->pad_before[i];
        feed->map.strides[1 - i] = (uint64_t)(size * pitch);
        walk_along(c, i, windows);
    }
    feed->buffer.base += start;
    return feed->buffer.base >= 0 && feed->buffer.base % piece == 0 && windows->image_stride &&
           windows->image_stride % 16 == 0;
}

bool find_feeds(const Kernel *k, bool resident, Feeds *feeds) {
    const Contraction *c = k->product;
    *feeds = (Feeds){k, .b.kind = FEED_WEIGHTS, .depth = halves_in(c, c->k.extent)};
    feeds->tap_depth = feeds->channels = halves_in(c, c->channels);
    if (is_staged(k) || c->k.live || c->ends[0] || c->ends[1]) return false; /* a map's sizes are fixed */
    if (!c->weights && !as_matrix(k, c->b, c->n, &feeds->b)) return false;
    if (as_matrix(k, c->a, c->m, &feeds->a)) return !resident;
    Layers layers;
    if (k->anchor && k->anchor->op == OP_CONV && has_layers(k->anchor->sources[0], &layers))
        return !resident && as_windows_in_layers(k, &layers, &feeds->a);
    if (!as_windows(k, &feeds->a)) return false;
    feeds->tap_depth = round_up(feeds->channels, resident ? 8 : slab_for(c));
    feeds->depth = round_up(c->taps[0] * c->taps[1] * feeds->tap_depth, resident ? 32 : 16);
    if (!resident) return slab_for(c) >= 16 && copy_engine_walks(&c->window, c->taps);
    feeds->a.kind = FEED_IMAGE;
    return c->g.extent == 1 &&
           (feeds->channels % 8 == 0 || feeds->a.buffer.tensor->count % 8 == 0); /* a piece is read whole */
}

/* [matrix, step, column, 64 of the depth]. wgmma deals pairs to four threads in turn, so where a thread is to have runs
 * of 8, of the columns or of the depth, they lie in the order that makes its pairs neighbours. */
static Feed packed_weights(const Feeds *feeds, int64_t run) {
    const Kernel *k = feeds->kernel;
    const Contraction *c = k->product;
    Graph *g = k->schedule->graph;
    int64_t in_half = 2 / dtype_size(c->dtype), tap_depth = in_half * feeds->tap_depth, step = in_half * BOX;
    int64_t taps = c->k.extent / c->channels, depth = taps * tap_depth;
    int64_t steps = ceil_div(feeds->depth, BOX), columns = round_up(c->n.extent, span_for(run)), batch = c->g.extent;
    const int64_t none[4] = {0};
    const Node *w = node_pad(g, node_reshape(g, c->weights, SHAPE(batch, taps, c->channels, c->n.extent)), none,
                             (int64_t[]){0, 0, tap_depth - c->channels, columns - c->n.extent}, (Scalar){0});
    w = node_pad(g, node_reshape(g, w, SHAPE(batch, depth, columns)), none, (int64_t[]){0, step * steps - depth, 0},
                 (Scalar){0});
    if (is_resident(feeds))
        w = node_permute(g, node_reshape(g, w, SHAPE(2 * steps, 4, 4, 2 * in_half * columns)), (int[]){0, 2, 1, 3});
    if (run < 8) run = 2; /* as wgmma leaves them */
    w = node_permute(g, node_reshape(g, w, SHAPE(batch * steps, step, columns / (4 * run), 4, run / 2, 2)),
                     (int[]){0, 2, 4, 3, 5, 1});
    return (Feed){FEED_WEIGHTS,
                  {schedule_constant(k->schedule, w), 0},
                  .map = {.sizes = {BOX, (uint32_t)columns, (uint32_t)(batch * steps)},
                          .strides = {2ULL * BOX, 2ULL * BOX * (uint64_t)columns}}};
}

static const char *slide_type(Part *part, const Contraction *c, int axis) {
    const Window *w = &c->window;
    return FORMAT("Slide<%d, %d, %d, %d, %d>", (int)(axis ? c->width : c->height), (int)c->taps[axis],
                  (int)w->stride[axis], (int)w->dilation[axis], (int)w->pad_before[axis]);
}

/* Nothing in two dimensions. */
static const char *layers_argument(Part *part) {
    Layers l;
    if (!has_layers(part->kernel->anchor->sources[0], &l)) return "";
    return FORMAT(", Slide<%d, %d, %d, %d, %d>", (int)l.positions, (int)l.taps, (int)l.stride, (int)l.dilation,
                  (int)l.pad_before);
}

static const char *emit_image(Part *part, const Feed *feed) {
    const Contraction *c = part->kernel->product;
    const TileMap *map = &feed->map;
    const char *axes[2];
    for (int i = 0; i < 2; i++)
        axes[i] =
            FORMAT("ImageAxis<%s, %u, %d>", slide_type(part, c, i), map->sizes[2 - i], (int)(map->strides[1 - i] / 2));
    PUSH(part->program->job, part->emitter.parameters, (Parameter){.buffer = feed->buffer});
    return FORMAT("Image<%d, %d, %d, %s, %s>", (int)c->m.extent, (int)halves_in(c, c->channels),
                  (int)(map->windows.image_stride / 2), axes[0], axes[1]);
}

const char *emit_feed(Part *part, const Feeds *feeds, Feed feed, int64_t rows, int64_t cluster, int64_t run) {
    Job *job = part->program->job;
    const Contraction *c = part->kernel->product;
    if (feed.kind == FEED_IMAGE) return emit_image(part, &feed);
    if (feed.kind == FEED_WEIGHTS) feed = packed_weights(feeds, run);
    feed.map.box_rows = (uint32_t)(feed.kind == FEED_ACROSS_DEPTH ? BOX : rows / cluster);
    if (feed.kind == FEED_ALONG_DEPTH)
        feed.map.box_rows = (uint32_t)min64(feed.map.box_rows, round_up(feed.map.sizes[1], 8));
    PUSH(job, part->emitter.parameters, (Parameter){feed.buffer, .map = job_copy(job, &feed.map, sizeof feed.map)});
    if (feed.kind == FEED_WEIGHTS)
        return FORMAT("Weights<%d, %d, %d>", (int)rows, (int)cluster, (int)ceil_div(feeds->depth, BOX));
    if (feed.kind == FEED_WINDOWS)
        return FORMAT("Windows<%d, %d, %u, %s, %s%s>", (int)rows, (int)feeds->channels, feed.map.windows.box_channels,
                      slide_type(part, c, 0), slide_type(part, c, 1), layers_argument(part));
    return FORMAT("Matrix<%d, %d, %d, %d, %u>", (int)rows, (int)cluster, feed.kind == FEED_ALONG_DEPTH, feed.batched,
                  feed.map.box_rows);
}
