#include "ops/sampling.h"

#include "graph/control.h"
#include "ops/indexing.h"
#include <math.h>

/* The pixels that one coordinate draws on. `inside` is false where they count as zero. */
typedef struct {
    Size size; /* of the axis */
    int count;
    struct {
        const Node *position, *weight, *inside;
    } taps[4];
} AxisTaps;

typedef struct {
    Interpolation interpolation;
    Border border;
    bool reflects_about_centres;
} Sampler;

/* Clamps to the positions of an axis. */
static const Node *within(Graph *g, const Node *at, Size size) { return clamp_size(g, at, 0, size_sub(g, size, 1)); }

static const Node *cubic_weight(Graph *g, const Node *distance, bool near) {
    const double a = -0.75;
    if (near) return plus(g, mul(g, plus(g, times(g, distance, a + 2), -(a + 3)), square(g, distance)), 1);
    return times(g, mul(g, plus(g, distance, -1), square(g, plus(g, distance, -2))), a);
}

static const Node *reflect(Graph *g, const Node *position, Size size, bool about_centres) {
    Size period = size_mul(g, size_sub(g, size, about_centres), 2);
    position = ops_mod(g, position, size_as(g, period, DT_I32));
    return minimum(g, position, sub(g, size_as(g, size_sub(g, period, !about_centres), DT_I32), position));
}

static AxisTaps taps_at(Graph *g, const Node *at, Size size, Sampler sampler) {
    static const int counts[] = {[INTERPOLATE_NEAREST] = 1, [INTERPOLATE_LINEAR] = 2, [INTERPOLATE_CUBIC] = 4};
    AxisTaps axis = {.size = size, .count = counts[sampler.interpolation]};
    at = clamp(g, at, -1e9, 1e9);
    const Node *whole = node_unary(g, axis.count == 1 ? OP_ROUND : OP_FLOOR, at), *fraction = sub(g, at, whole);
    for (int t = 0; t < axis.count; t++) {
        int offset = t - (axis.count == 4);
        const Node *distance = offset > 0 ? sub(g, like(g, at, offset), fraction) : plus(g, fraction, -offset);
        const Node *position = plus(g, node_cast(g, whole, DT_I32), offset);
        if (sampler.border == BORDER_REFLECT) position = reflect(g, position, size, sampler.reflects_about_centres);
        axis.taps[t].position = within(g, position, size);
        axis.taps[t].inside =
            sampler.border == BORDER_ZERO ? equal(g, position, axis.taps[t].position) : node_int(g, DT_BOOL, 1);
        axis.taps[t].weight = axis.count == 1   ? like(g, at, 1)
                              : axis.count == 2 ? (t ? fraction : sub(g, like(g, at, 1), fraction))
                                                : cubic_weight(g, distance, t == 1 || t == 2);
    }
    return axis;
}

/* Combines weight * pixel over every choice of one tap from each axis. `pixels` is [batch, pixels, channels], and the
 * taps broadcast to `places`, which is [batch, anything...]. The result is [batch, anything..., channels]. */
static const Node *blend(Graph *g, const Node *pixels, const AxisTaps *axes, int rank, Shape places, Op combine) {
    int corners = 1;
    for (int a = 0; a < rank; a++) corners *= axes[a].count;
    Shape shape = shape_insert(g, places, places.rank, pixels->shape.dims[2]);
    Size samples = size_span(g, shape, 0, shape.rank);
    if (size_varies(pixels->shape.dims[1]))
        pixels = node_check(g, pixels, size_max(g, size_less(g, 0, pixels->shape.dims[1]), size_equal(g, samples, 0)),
                            0, 0, "cannot sample an empty image");
    const Node *result = NULL;
    for (int corner = 0; corner < corners; corner++) {
        const Node *position = node_int(g, DT_I32, 0), *weight = like(g, pixels, 1), *inside = node_int(g, DT_BOOL, 1);
        for (int a = 0, rest = corner; a < rank; rest /= axes[a++].count) {
            int t = rest % axes[a].count;
            position = add(g, times_size(g, position, axes[a].size), axes[a].taps[t].position);
            weight = mul(g, weight, axes[a].taps[t].weight);
            inside = both(g, inside, axes[a].taps[t].inside);
        }
        position = ops_unsqueeze(g, ops_merge_axes(g, node_expand(g, position, places), 1, places.rank), 2);
        const Node *term = node_reshape(g, ops_gather_broadcast(g, pixels, position, 1), shape);
        term = mul(g, term, ops_unsqueeze(g, node_expand(g, weight, places), places.rank));
        term = or_zero(g, ops_unsqueeze(g, node_expand(g, inside, places), places.rank), term);
        result = result ? node_binary(g, combine, result, term) : term;
    }
    return result;
}

static const Node *pixels_of(Graph *g, const Node *x) {
    REQUIRE(g, x->shape.rank > 2 && x->shape.rank <= 2 + MAX_SPATIAL_RANK, "cannot sample shape %s",
            shape_text(x->shape).text);
    return ops_move_axis(g, ops_merge_axes(g, ops_to_float(g, x), 2, x->shape.rank), 1, 2);
}

static const Node *as_image(Graph *g, const Node *y, DType t) {
    return ops_move_axis(g, ops_from_float(g, y, t), y->shape.rank - 1, 1);
}

const Node *ops_grid_sample(Graph *g, const Node *x, const Node *grid, Interpolation interpolation, Border border,
                            bool align_corners) {
    const Node *pixels = pixels_of(g, x);
    int rank = x->shape.rank - 2;
    Shape expected = shape_with(shape_with(grid->shape, 0, x->shape.dims[0]), rank + 1, rank);
    REQUIRE(g, grid->shape.rank == rank + 2 && shapes_may_match(g, grid->shape, expected),
            "a grid of shape %s does not fit an input of shape %s", shape_text(grid->shape).text,
            shape_text(x->shape).text);
    grid = node_assume(g, grid, expected);
    AxisTaps axes[MAX_SPATIAL_RANK];
    for (int a = 0; a < rank; a++) {
        Size size = x->shape.dims[2 + a];
        const Node *shifted = plus(g, node_cast(g, ops_at(g, grid, rank + 1, rank - 1 - a), pixels->dtype), 1);
        const Node *half = times(g, size_as(g, size_sub(g, size, align_corners), shifted->dtype), 0.5);
        const Node *at = plus(g, mul(g, shifted, half), align_corners ? 0 : -0.5);
        axes[a] = taps_at(g, at, size, (Sampler){interpolation, border, align_corners});
    }
    return as_image(g, blend(g, pixels, axes, rank, shape_remove(grid->shape, rank + 1), OP_ADD), x->dtype);
}

const Node *ops_affine_grid(Graph *g, const Node *matrices, Shape sizes, bool align_corners) {
    int rank = sizes.rank;
    Shape expected = SHAPE(matrices->shape.dims[0], rank, rank + 1);
    REQUIRE(g, shapes_may_match(g, matrices->shape, expected), "matrices of shape %s do not fit a grid of %s",
            shape_text(matrices->shape).text, shape_text(sizes).text);
    const Node *columns = widen(g, node_assume(g, matrices, expected)), *grid = NULL;
    for (int a = 0; a < rank; a++) columns = ops_unsqueeze(g, columns, 1);
    for (int a = rank - 1; a >= 0; a--) {
        Size size = sizes.dims[a];
        const Node *steps = sub(g, times(g, ops_count(g, size), 2), size_as(g, size_sub(g, size, 1), DT_I32));
        const Node *at = divide(g, node_cast(g, steps, columns->dtype),
                                size_as(g, size_max(g, size_sub(g, size, align_corners), 1), columns->dtype));
        at = ops_along(g, at, rank + 2, 1 + a);
        grid = accumulate(g, grid, mul(g, at, ops_at(g, columns, rank + 2, rank - 1 - a)));
    }
    return node_cast(g, accumulate(g, grid, ops_at(g, columns, rank + 2, rank)), matrices->dtype);
}

/* Where each tap of each window would be on one axis, as [taps, positions]. */
static const Node *regular_places(Graph *g, const Sliding *sliding, Shape positions, int axis) {
    Shape taps = {.rank = sliding->rank};
    for (int a = 0; a < taps.rank; a++) taps.dims[a] = sliding->axes[a].taps;
    Slide s = sliding->axes[axis];
    const Node *tap = times(g, ops_flatten(g, node_iota(g, taps, axis)), (double)s.dilation);
    const Node *start =
        sub(g, times(g, ops_flatten(g, node_iota(g, positions, axis)), (double)s.stride), size_as(g, s.before, DT_I32));
    return add(g, ops_unsqueeze(g, tap, 1), start);
}

const Node *ops_deformable_conv(Graph *g, const Node *x, const DeformableConv *conv) {
    const Sliding *sliding = &conv->sliding;
    require_sliding(g, x->shape, sliding);
    const int rank = sliding->rank;
    Shape positions = {.rank = rank};
    for (int a = 0; a < rank; a++) positions.dims[a] = sliding_positions(g, sliding, a, &x);
    const Node *pixels = pixels_of(g, ops_merge_axes(g, ops_split_axis(g, x, 1, conv->offset_groups), 0, 2));
    const Node *weights = ops_merge_axes(g, node_cast(g, conv->weights, pixels->dtype), 2, rank + 2);
    Shape places = SHAPE(pixels->shape.dims[0], weights->shape.dims[2], size_span(g, positions, 0, rank));
    const Node *offsets = node_reshape(g, node_cast(g, conv->offsets, pixels->dtype), shape_insert(g, places, 2, rank));
    AxisTaps axes[MAX_SPATIAL_RANK];
    for (int a = 0; a < rank; a++) {
        const Node *at =
            add(g, node_cast(g, regular_places(g, sliding, positions, a), pixels->dtype), ops_at(g, offsets, 2, a));
        axes[a] = taps_at(g, at, x->shape.dims[2 + a], (Sampler){INTERPOLATE_LINEAR, BORDER_ZERO, false});
    }
    const Node *samples = blend(g, pixels, axes, rank, places, OP_ADD);
    if (conv->mask)
        samples =
            mul(g, samples, node_reshape(g, node_cast(g, conv->mask, pixels->dtype), shape_insert(g, places, 3, 1)));

    /* What is left is an ordinary convolution whose one window covers the taps. */
    samples = node_reshape(g, ops_move_axis(g, samples, 3, 1),
                           SHAPE(x->shape.dims[0], x->shape.dims[1], places.dims[1], places.dims[2]));
    Sliding column = {2, {{places.dims[1], 1, 1, 0, 0}, {1, 1, 1, 0, 0}}, false};
    const Node *y = ops_conv(g, samples, ops_unsqueeze(g, weights, 3), widen(g, conv->bias), conv->groups, column);
    Shape shape = shape_insert(g, shape_insert(g, positions, 0, y->shape.dims[1]), 0, y->shape.dims[0]);
    return node_cast(g, node_reshape(g, y, shape), x->dtype);
}

/* ---- Regions ---- */

static Regions checked_regions(Graph *g, const Node *x, Regions regions) {
    Shape expected = SHAPE(regions.images->count, 4);
    REQUIRE(g, x->shape.rank == 4 && shapes_may_match(g, regions.boxes->shape, expected),
            "regions %s and their images %s do not fit an input of shape %s", shape_text(regions.boxes->shape).text,
            shape_text(regions.images->shape).text, shape_text(x->shape).text);
    Size count = size_plainer(regions.boxes->shape.dims[0], regions.images->count);
    regions.boxes = node_assume(g, regions.boxes, SHAPE(count, 4));
    regions.images = node_assume(g, ops_flatten(g, regions.images), SHAPE(count));
    return regions;
}

/* In pixels, as [regions, 1, 1]. Axis 0 is the height. */
static const Node *edge_of(Graph *g, const Regions *regions, int axis, bool far, DType t) {
    const Node *edge = node_cast(g, ops_at(g, regions->boxes, 1, 1 - axis + 2 * far), t);
    return ops_along(g, times(g, edge, regions->scale), 3, 0);
}

static const Node *counting_along(Graph *g, Size count, int axis, DType t) {
    return node_cast(g, ops_along(g, ops_count(g, count), 3, axis), t);
}

typedef struct {
    const Node *start, *size; /* [regions, bins, 1] and [regions, 1, 1] */
} Bins;

static Bins bins_of(Graph *g, const Regions *regions, int axis, bool half_pixel, DType t) {
    const Node *start = edge_of(g, regions, axis, false, t), *size = sub(g, edge_of(g, regions, axis, true, t), start);
    size =
        divide(g, half_pixel ? size : maximum(g, size, like(g, size, 1)), like(g, size, (double)regions->bins[axis]));
    return (Bins){
        add(g, plus(g, start, half_pixel ? -0.5 : 0), mul(g, counting_along(g, regions->bins[axis], 1, t), size)),
        size};
}

/* A sample within a pixel of the image reads its edge. One further out is zero. */
static const Node *near_image(Graph *g, const Node *at, Size size) { return equal(g, at, clamp_size(g, at, -1, size)); }

/* A loop over the samples of every bin at once, a square of them at each trip, for as long as the largest bin has more.
 * So its cost follows the regions, and not the image. */
typedef struct {
    Loop *loop;
    const Node *samples[2]; /* this trip's, along each axis, as int32 [1, 1, side] */
} Tour;

/* `counts` says how many samples each bin has along each axis, which is at most `most`. */
static Tour open_tour(Graph *g, const Node *const *counts, const Size *most, int side) {
    Size squares[2];
    for (int a = 0; a < 2; a++) {
        const Node *all = ops_flatten(g, node_cast(g, counts[a], DT_I32));
        const Node *largest = node_reshape(g, node_reduce(g, OP_MAX, all, 1), SCALAR_SHAPE);
        Bounds bounds = {1, max64(size_bounds(g, most[a]).high, 1)};
        squares[a] = size_ceil_div(g, size_decided(g, node_cast(g, largest, DT_I64), bounds), side);
    }
    Tour tour = {loop_open(g, size_mul(g, squares[0], squares[1]), NULL)};
    for (int a = 0; a < 2; a++) {
        Size square = (a ? size_mod : size_div)(g, loop_trip(tour.loop), squares[1]);
        tour.samples[a] = plus_size(g, counting_along(g, side, 2, DT_I32), size_mul(g, square, side));
    }
    return tour;
}

/* Combines what each trip found. */
static const Node *close_tour(Graph *g, Tour tour, Op combine, const Node *found) {
    const Node *first = node_expand(g, node_scalar(g, found->dtype, op_identity(combine, found->dtype)), found->shape);
    const Node *next = node_binary(g, combine, loop_carry(tour.loop, first, NULL), found), *total;
    loop_close(tour.loop, &next, NULL, &total);
    return total;
}

/* From [regions, bins, samples] along one axis, ready to meet the other's. */
static const Node *spread_samples(Graph *g, const Node *samples, int axis) {
    return ops_unsqueeze(g, ops_unsqueeze(g, samples, axis ? 1 : 3), axis ? 1 : 3);
}

/* Combines each bin's samples, as [regions, bins..., channels]. axes[1] and axes[2] have them, as spread_samples gives
 * them; this fills in axes[0]. */
static const Node *combine_samples(Graph *g, const Node *x, const Regions *regions, AxisTaps *axes, int64_t side,
                                   Op combine) {
    const Node *pixels = ops_unsqueeze(g, ops_merge_axes(g, pixels_of(g, x), 0, 2), 0);
    Shape places = SHAPE(1, regions->images->count, regions->bins[0], side, regions->bins[1], side);
    const Node *image = node_cast(g, ops_along(g, regions->images, 6, 1), pixels->dtype);
    axes[0] = taps_at(g, image, x->shape.dims[0], (Sampler){INTERPOLATE_NEAREST, BORDER_EDGE, false});
    const uint32_t sample_axes = 1U << 3 | 1U << 5;
    return ops_squeeze(g, node_reduce(g, combine, blend(g, pixels, axes, 3, places, combine), sample_axes),
                       sample_axes | 1);
}

/* The taps of these samples, out of `count` in each bin. */
static AxisTaps taps_in_bins(Graph *g, Bins bins, const Node *samples, const Node *count, int axis, Size size) {
    const Node *at = add(g, bins.start, divide(g, mul(g, plus(g, samples, 0.5), bins.size), count));
    const Node *counts = spread_samples(g, both(g, near_image(g, at, size), less(g, samples, count)), axis);
    AxisTaps taps = taps_at(g, spread_samples(g, within(g, at, size), axis), size,
                            (Sampler){INTERPOLATE_LINEAR, BORDER_EDGE, false});
    taps.taps[0].inside = taps.taps[1].inside = counts;
    return taps;
}

/* A bin may have any number of samples, but they are over half a pixel apart, and only those near the image count. */
static const Node *mean_of_bins(Graph *g, const Node *x, const Regions *regions, const Bins *bins) {
    enum { SIDE = 2 };
    const Node *counts[2], *firsts[2], *near[2], *all = like(g, bins->size, 1);
    Size most[2];
    for (int a = 0; a < 2; a++) {
        const Node *count = counts[a] = node_unary(g, OP_CEIL, bins[a].size), *start = bins[a].start;
        const Node *density = divide(g, count, bins[a].size), *zero = like(g, count, 0);
        const Node *low = mul(g, sub(g, like(g, start, -1), start), density),
                   *high = mul(g, sub(g, like_size(g, start, x->shape.dims[2 + a]), start), density);
        firsts[a] = maximum(g, node_unary(g, OP_FLOOR, plus(g, low, -1)), zero);
        near[a] = or_zero(g, less(g, zero, count), sub(g, minimum(g, plus(g, high, 2), count), firsts[a]));
        most[a] = size_add(g, size_mul(g, x->shape.dims[2 + a], 2), 6);
        all = mul(g, all, maximum(g, count, like(g, count, 1)));
    }
    Tour tour = open_tour(g, near, most, SIDE);
    AxisTaps axes[3];
    for (int a = 0; a < 2; a++) {
        const Node *samples = add(g, firsts[a], node_cast(g, tour.samples[a], all->dtype));
        axes[1 + a] = taps_in_bins(g, bins[a], samples, counts[a], a, x->shape.dims[2 + a]);
    }
    const Node *sums = close_tour(g, tour, OP_ADD, combine_samples(g, x, regions, axes, SIDE, OP_ADD));
    return divide(g, sums, ops_unsqueeze(g, all, 3));
}

const Node *ops_region_align(Graph *g, const Node *x, const Regions *given, Alignment alignment) {
    const Regions checked = checked_regions(g, x, *given), *regions = &checked;
    DType t = ops_to_float(g, x)->dtype;
    Bins bins[2];
    for (int a = 0; a < 2; a++) bins[a] = bins_of(g, regions, a, alignment.half_pixel, t);
    if (alignment.samples == 0) return as_image(g, mean_of_bins(g, x, regions, bins), x->dtype);
    AxisTaps axes[3];
    for (int a = 0; a < 2; a++)
        axes[1 + a] = taps_in_bins(g, bins[a], counting_along(g, alignment.samples, 2, t),
                                   node_int(g, t, alignment.samples), a, x->shape.dims[2 + a]);
    const Node *y = combine_samples(g, x, regions, axes, alignment.samples, alignment.maximum ? OP_MAX : OP_ADD);
    return as_image(g, alignment.maximum ? y : times(g, y, 1 / pow((double)alignment.samples, 2)), x->dtype);
}

static const Node *round_half_away(Graph *g, const Node *x) {
    return mul(g, ops_sign(g, x), node_unary(g, OP_FLOOR, plus(g, node_unary(g, OP_ABS, x), 0.5)));
}

/* Whole pixels, within the image. Here `size` too is [regions, bins, 1]. */
static Bins whole_bins(Graph *g, const Regions *regions, int axis, Size size) {
    const Node *start = round_half_away(g, edge_of(g, regions, axis, false, DT_F32));
    const Node *span = plus(g, sub(g, round_half_away(g, edge_of(g, regions, axis, true, DT_F32)), start), 1);
    const Node *step = divide(g, maximum(g, span, like(g, span, 1)), like(g, span, (double)regions->bins[axis]));
    const Node *bin = counting_along(g, regions->bins[axis], 1, DT_F32);
    const Node *first = clamp_size(g, add(g, start, node_unary(g, OP_FLOOR, mul(g, bin, step))), 0, size),
               *end = clamp_size(g, add(g, start, node_unary(g, OP_CEIL, mul(g, plus(g, bin, 1), step))), 0, size);
    return (Bins){first, sub(g, end, first)};
}

/* A bin that has run out of pixels takes its last again. */
const Node *ops_region_max_pool(Graph *g, const Node *x, const Regions *given) {
    enum { SIDE = 3 };
    const Regions checked = checked_regions(g, x, *given), *regions = &checked;
    const Size *sizes = x->shape.dims + 2;
    const Bins bins[] = {whole_bins(g, regions, 0, sizes[0]), whole_bins(g, regions, 1, sizes[1])};
    Tour tour = open_tour(g, (const Node *[]){bins[0].size, bins[1].size}, sizes, SIDE);
    AxisTaps axes[3];
    const Node *filled = node_int(g, DT_BOOL, 1);
    for (int a = 0; a < 2; a++) {
        const Node *sample = minimum(g, node_cast(g, tour.samples[a], DT_F32), plus(g, bins[a].size, -1));
        const Node *at = node_cast(g, add(g, bins[a].start, sample), ops_to_float(g, x)->dtype);
        axes[1 + a] =
            taps_at(g, spread_samples(g, at, a), sizes[a], (Sampler){INTERPOLATE_NEAREST, BORDER_EDGE, false});
        filled = both(g, filled, ops_unsqueeze(g, less(g, like(g, sample, 0), bins[a].size), 2 - a));
    }
    const Node *y = close_tour(g, tour, OP_MAX, combine_samples(g, x, regions, axes, SIDE, OP_MAX));
    return as_image(g, or_zero(g, filled, y), x->dtype);
}
