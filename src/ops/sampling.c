#include "ops/sampling.h"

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

/* [regions, bins, pixels]: each pixel's share of each bin's mean. A bin may have any number of samples, but they are
 * over half a pixel apart, so only a few are near one pixel. */
static const Node *shares(Graph *g, Bins bins, Size size) {
    enum { NEAR_SAMPLES = 6 };
    const Node *count = node_unary(g, OP_CEIL, bins.size), *divisor = maximum(g, count, like(g, count, 1));
    const Node *step = divide(g, bins.size, divisor), *pixel = counting_along(g, size, 2, count->dtype), *total = NULL;
    const Node *first = node_unary(g, OP_FLOOR, plus(g, divide(g, sub(g, plus(g, pixel, -1), bins.start), step), -0.5));
    for (int k = 0; k < NEAR_SAMPLES; k++) {
        const Node *sample = plus(g, maximum(g, first, like(g, first, 0)), k);
        const Node *at = add(g, bins.start, mul(g, plus(g, sample, 0.5), step));
        const Node *distance = node_unary(g, OP_ABS, sub(g, within(g, at, size), pixel));
        const Node *share = maximum(g, sub(g, like(g, at, 1), distance), like(g, at, 0));
        total = accumulate(g, total, or_zero(g, both(g, less(g, sample, count), near_image(g, at, size)), share));
    }
    return divide(g, total, divisor);
}

static const Node *align_by_products(Graph *g, const Node *x, const Regions *regions, bool half_pixel) {
    const Node *wide = ops_to_float(g, x);
    const Size *in = x->shape.dims, count = regions->images->count;
    const Node *down = shares(g, bins_of(g, regions, 0, half_pixel, wide->dtype), in[2]);
    const Node *across = shares(g, bins_of(g, regions, 1, half_pixel, wide->dtype), in[3]);
    const Node *own_image = ops_one_hot(g, ops_along(g, regions->images, 3, 0), in[0], 2);
    down = ops_merge_axes(g, or_zero(g, own_image, ops_unsqueeze(g, down, 2)), 2, 4);
    const Node *rows = node_matmul(
        g, down,
        node_reshape(g, ops_move_axis(g, wide, 1, 3), SHAPE(size_mul(g, in[0], in[2]), size_mul(g, in[3], in[1]))));
    rows = node_reshape(g, rows, SHAPE(count, regions->bins[0], in[3], in[1]));
    return as_image(g, node_matmul(g, ops_unsqueeze(g, across, 1), rows), x->dtype);
}

const Node *ops_region_align(Graph *g, const Node *x, const Regions *given, Alignment alignment) {
    const Regions checked = checked_regions(g, x, *given), *regions = &checked;
    if (alignment.samples == 0) return align_by_products(g, x, regions, alignment.half_pixel);
    const Node *pixels = ops_unsqueeze(g, ops_merge_axes(g, pixels_of(g, x), 0, 2), 0);
    Shape places =
        SHAPE(1, regions->images->count, regions->bins[0], alignment.samples, regions->bins[1], alignment.samples);
    const Node *image = node_cast(g, ops_along(g, regions->images, 6, 1), pixels->dtype);
    AxisTaps axes[3] = {taps_at(g, image, x->shape.dims[0], (Sampler){INTERPOLATE_NEAREST, BORDER_EDGE, false})};
    for (int a = 0; a < 2; a++) {
        Size size = x->shape.dims[2 + a];
        Bins bins = bins_of(g, regions, a, alignment.half_pixel, pixels->dtype);
        const Node *sample = plus(g, counting_along(g, alignment.samples, 2, pixels->dtype), 0.5);
        const Node *at =
            add(g, bins.start, divide(g, mul(g, sample, bins.size), like(g, sample, (double)alignment.samples)));
        at = ops_unsqueeze(g, ops_unsqueeze(g, at, a ? 1 : 3), a ? 1 : 3);
        axes[1 + a] = taps_at(g, within(g, at, size), size, (Sampler){INTERPOLATE_LINEAR, BORDER_EDGE, false});
        axes[1 + a].taps[0].inside = axes[1 + a].taps[1].inside = near_image(g, at, size);
    }
    Op combine = alignment.maximum ? OP_MAX : OP_ADD;
    const uint32_t sample_axes = 1U << 3 | 1U << 5;
    const Node *y = ops_squeeze(g, node_reduce(g, combine, blend(g, pixels, axes, 3, places, combine), sample_axes),
                                sample_axes | 1);
    return as_image(g, alignment.maximum ? y : times(g, y, 1 / pow((double)alignment.samples, 2)), x->dtype);
}

static const Node *round_half_away(Graph *g, const Node *x) {
    return mul(g, ops_sign(g, x), node_unary(g, OP_FLOOR, plus(g, node_unary(g, OP_ABS, x), 0.5)));
}

/* bool [regions, bins, pixels] */
static const Node *in_bin(Graph *g, const Regions *regions, int axis, Size size) {
    const Node *start = round_half_away(g, edge_of(g, regions, axis, false, DT_F32));
    const Node *span = plus(g, sub(g, round_half_away(g, edge_of(g, regions, axis, true, DT_F32)), start), 1);
    const Node *step = divide(g, maximum(g, span, like(g, span, 1)), like(g, span, (double)regions->bins[axis]));
    const Node *bin = counting_along(g, regions->bins[axis], 1, DT_F32),
               *pixel = sub(g, counting_along(g, size, 2, DT_F32), start);
    return both(g, at_most(g, node_unary(g, OP_FLOOR, mul(g, bin, step)), pixel),
                less(g, pixel, mul(g, plus(g, bin, 1), step)));
}

const Node *ops_region_max_pool(Graph *g, const Node *x, const Regions *given) {
    const Regions checked = checked_regions(g, x, *given), *regions = &checked;
    const Node *y = ops_take(g, x, node_cast(g, regions->images, DT_I32), 0), *filled = node_int(g, DT_BOOL, 1);
    for (int axis = 1; axis >= 0; axis--) {
        /* Pools the last axis, and puts its bins first among the spatial ones. */
        const Node *mask = ops_unsqueeze(g, ops_unsqueeze(g, in_bin(g, regions, axis, y->shape.dims[3]), 2), 1);
        y = ops_at(g,
                   node_reduce(g, OP_MAX, node_select(g, mask, ops_unsqueeze(g, y, 2), like(g, y, -INFINITY)), 1U << 4),
                   4, 0);
        const Node *any = ops_at(g, node_reduce(g, OP_MAX, mask, 1U << 4), 4, 0);
        filled = both(g, filled, axis ? ops_transpose(g, any) : any);
    }
    return or_zero(g, filled, y);
}
