/* Operators that read an image between its pixels. */
#include "ops/sampling.h"
#include "onnx/operators/shared.h"

#include <math.h>

/* Looks through concatenations, since the scales of the batch and channels are constants beside those that vary. */
static const Node *element_of(Graph *g, const Node *x, int64_t index) {
    if (x->op == OP_CAST) return node_cast(g, element_of(g, x->sources[0], index), x->dtype);
    if (x->op == OP_CONCAT && x->shape.rank == 1) {
        const Node *const *part = x->sources;
        while (index >= (*part)->count) index -= (*part++)->count;
        return element_of(g, *part, index);
    }
    return fold_if_small(g, ops_at(g, ops_flatten(g, x), 0, index));
}

static NodeList constants_of(const Call *c, Floats values) {
    NodeList scalars = {0};
    for (int i = 0; i < values.count; i++) PUSH(c->g->job, scalars, node_float(c->g, DT_F64, values.items[i]));
    return scalars;
}

/* An input's elements as scalars. As with sizes, one whose value was offered is pinned to it. */
static NodeList input_scalars(const Call *c, int index) {
    const Node *x = input_or_null(c, index);
    if (!x || !size_fixed(c->g, x->count, "the length of a list of scales")) return (NodeList){0};
    bool offered = x->op == OP_INPUT && offered_value(c->im, x);
    if (offered || depends_on_settings(c->im, x)) return constants_of(c, known_floats(c, index));
    REQUIRE(c->g, x->count <= 2 * (int64_t)MAX_RANK, "input %d has shape %s, which is too long", index,
            shape_text(x->shape).text);
    NodeList scalars = {0};
    for (int64_t i = 0; i < x->count; i++) PUSH(c->g->job, scalars, element_of(c->g, x, i));
    return scalars;
}

/* Tools multiply in float32, where 0.7 times 10 is 7. */
static int64_t scaled(int64_t size, double scale) { return (int64_t)((float)size * (float)scale); }

/* The fraction that, rounded down, scales every size up to `most` in that way, if there is one. */
static bool as_fraction(double scale, int64_t most, int64_t *over, int64_t *under) {
    if (most > 1 << 22 || scale > 1 << 16) return false;
    *over = 0, *under = 1;
    for (int64_t n = 1; n <= most; n++)
        if (scaled(n, scale) * *under > *over * n) *over = scaled(n, scale), *under = n;
    for (int64_t n = 1; n <= most; n++)
        if (n * *over / *under != scaled(n, scale)) return false;
    return true;
}

static Size scaled_size(Graph *g, Size size, const Node *factor) {
    Bounds bounds = {0, SIZE_ENDLESS};
    Scalar value;
    if (node_is_uniform(factor, &value)) {
        double scale = scalar_cast(factor->dtype, DT_F64, value).f;
        REQUIRE(g, scale > 0 && scale < 1e9, "a scale is %g", scale);
        if (scale == floor(scale)) return size_mul(g, size, (int64_t)scale);
        if (!size_varies(size)) return size_number(scaled(size, scale));
        int64_t over, under, most = size_bounds(g, size).high;
        if (as_fraction(scale, most, &over, &under)) return size_div(g, size_mul(g, size, over), under);
        bounds.high = scaled(min64(most, INT32_MAX), scale);
    }
    return size_decided(g, node_cast(g, mul(g, size_as(g, size, DT_F32), node_cast(g, factor, DT_F32)), DT_I64),
                        bounds);
}

static Resize unchanged(Graph *g, const Node *x) {
    Resize resize = {0};
    const Node *one = size_node(g, 1);
    for (int i = 0; i < x->shape.rank; i++)
        resize.axes[i] =
            (ResizedAxis){.size = x->shape.dims[i], .over = one, .under = one, .start = size_node(g, 0), .end = one};
    return resize;
}

static void set_scales(const Call *c, Resize *resize, Ints axes, NodeList scales) {
    REQUIRE(c->g, scales.count == axes.count, "there are %d scales for %d axes", scales.count, axes.count);
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &resize->axes[axes.items[i]];
        axis->size = scaled_size(c->g, axis->size, scales.items[i]);
        axis->over = scales.items[i];
    }
}

static void set_sizes(const Call *c, Resize *resize, Ints axes, Shape sizes) {
    Graph *g = c->g;
    enum {
        STRETCH,
        NOT_LARGER,
        NOT_SMALLER
    } policy = attr_choice(c, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller", STRETCH);
    REQUIRE(g, sizes.rank == axes.count, "there are %d sizes for %d axes", sizes.rank, axes.count);
    sizes = shape_in_room(g, sizes);
    Size over = 1, under = 1;
    for (int i = 0; policy != STRETCH && i < axes.count; i++) {
        Size size = resize->axes[axes.items[i]].size, from = size_max(g, size, 1);
        Size to = size_select(g, size_equal(g, size, 0), 1, sizes.dims[i]);
        Size own = size_mul(g, to, under), common = size_mul(g, over, from);
        Size wins = i == 0 ? 1 : policy == NOT_LARGER ? size_less(g, own, common) : size_less(g, common, own);
        over = size_select(g, wins, to, over);
        under = size_select(g, wins, from, under);
    }
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &resize->axes[axes.items[i]];
        Size size = sizes.dims[i];
        if (policy == STRETCH) {
            over = size, under = axis->size;
        } else {
            Size rounded =
                size_div(g, size_add(g, size_mul(g, size_mul(g, axis->size, over), 2), under), size_mul(g, under, 2));
            size = policy == NOT_LARGER ? size_min(g, rounded, size) : rounded;
        }
        axis->size = size, axis->over = size_node(g, over), axis->under = size_node(g, under);
    }
}

/* Upsample, and Resize at opset 10. */
static const Node *upsample(Call *c) {
    const Node *x = input_node(c, 0);
    Resize resize = unchanged(c->g, x);
    resize.interpolation =
        attr_choice(c, "mode", "nearest|linear|bilinear", 0) ? INTERPOLATE_LINEAR : INTERPOLATE_NEAREST;
    resize.map = MAP_ASYMMETRIC;
    set_scales(c, &resize, axes_or_all(c, (Ints){0}, x->shape.rank),
               has_input(c, 1) ? input_scalars(c, 1) : constants_of(c, attr_floats(c, "scales")));
    for (int i = 0; i < x->shape.rank; i++) resize.axes[i].nearest = NEAREST_FLOOR_UNLESS_SHRINKING;
    return ops_resize(c->g, x, &resize);
}

static const Node *resize(Call *c) {
    if (c->opset < 11) return upsample(c);
    const Node *x = input_node(c, 0);
    Resize r = unchanged(c->g, x);
    r.interpolation = (Interpolation)attr_choice(c, "mode", "nearest|linear|cubic", 0);
    r.map = (CoordinateMap)attr_choice(c, "coordinate_transformation_mode",
                                       "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
                                       "tf_half_pixel_for_nn|tf_crop_and_resize",
                                       0);
    r.cubic_coefficient = attr_float(c, "cubic_coeff_a", -0.75);
    r.outside = attr_float(c, "extrapolation_value", 0);
    r.antialias = attr_int(c, "antialias", 0);
    r.excludes_outside = attr_int(c, "exclude_outside", 0);

    Ints axes = axes_or_all(c, attr_ints(c, "axes"), x->shape.rank);
    if (has_input(c, 3) && input_node(c, 3)->count)
        set_sizes(c, &r, axes, input_as_shape(c, 3));
    else
        set_scales(c, &r, axes, input_scalars(c, 2));
    NodeList region = r.map == MAP_REGION ? input_scalars(c, 1) : (NodeList){0};
    REQUIRE(c->g, r.map != MAP_REGION || region.count == 2 * axes.count, "roi has %d values for %d axes", region.count,
            axes.count);
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &r.axes[axes.items[i]];
        axis->nearest =
            (NearestRule)attr_choice(c, "nearest_mode", "round_prefer_floor|round_prefer_ceil|floor|ceil", 0);
        if (!region.count) continue;
        axis->start = region.items[i];
        axis->end = region.items[axes.count + i];
    }
    return ops_resize(c->g, x, &r);
}

static const Node *grid_sample(Call *c) {
    static const Interpolation modes[] = {INTERPOLATE_LINEAR, INTERPOLATE_LINEAR, INTERPOLATE_NEAREST,
                                          INTERPOLATE_CUBIC, INTERPOLATE_CUBIC};
    return ops_grid_sample(c->g, input_node(c, 0), input_node(c, 1),
                           modes[attr_choice(c, "mode", "linear|bilinear|nearest|cubic|bicubic", 0)],
                           (Border)attr_choice(c, "padding_mode", "zeros|border|reflection", 0),
                           attr_int(c, "align_corners", 0));
}

static const Node *affine_grid(Call *c) {
    Shape image = input_as_shape(c, 1);
    REQUIRE(c->g, image.rank > 2, "size %s has no spatial axes", shape_text(image).text);
    return ops_affine_grid(c->g, input_node(c, 0), shape_remove(shape_remove(image, 0), 0),
                           attr_int(c, "align_corners", 0));
}

static const Node *deformable_conv(Call *c) {
    const Node *x = input_node(c, 0), *weights = input_node(c, 1);
    DeformableConv conv = {.weights = weights,
                           .offsets = input_node(c, 2),
                           .bias = input_or_null(c, 3),
                           .mask = input_or_null(c, 4),
                           .groups = attr_count(c, "group", 1),
                           .offset_groups = attr_count(c, "offset_group", 1),
                           .sliding = read_conv_sliding(c, x, weights)};
    return ops_deformable_conv(c->g, x, &conv);
}

static const Node *region_align(Call *c) {
    Regions regions = {input_node(c, 1),
                       input_node(c, 2),
                       attr_float(c, "spatial_scale", 1),
                       {attr_count(c, "output_height", 1), attr_count(c, "output_width", 1)}};
    Alignment alignment = {
        .samples = max64(attr_int(c, "sampling_ratio", 0), 0),
        .half_pixel = attr_choice(c, "coordinate_transformation_mode", "output_half_pixel|half_pixel", c->opset >= 16),
        .maximum = attr_choice(c, "mode", "avg|max", 0)};
    if (alignment.maximum && !alignment.samples) REFUSE(c, "mode 'max' needs a sampling_ratio");
    return ops_region_align(c->g, input_node(c, 0), &regions, alignment);
}

static const Node *region_max_pool(Call *c) {
    const Node *rows = input_of_rank(c, 1, 2);
    Shape bins = shape_from(c->g, attr_ints(c, "pooled_shape"));
    REQUIRE(c->g, bins.rank == 2, "pooled_shape %s is not a height and a width", shape_text(bins).text);
    Regions regions = {node_slice(c->g, rows, 1, 1, 4, 1),
                       ops_at(c->g, rows, 1, 0),
                       attr_float(c, "spatial_scale", 1),
                       {bins.dims[0], bins.dims[1]}};
    return ops_region_max_pool(c->g, input_node(c, 0), &regions);
}

const Operator onnx_sampling_operators[] = {
    {"AffineGrid", .handler = affine_grid, .attributes = "align_corners"},
    {"DeformConv", .handler = deformable_conv, .attributes = "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", .handler = grid_sample, .attributes = "align_corners mode padding_mode"},
    {"MaxRoiPool", .handler = region_max_pool, .attributes = "pooled_shape spatial_scale"},
    {"Resize", resize, .note = "Integer images are rounded to nearest.",
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
                   "keep_aspect_ratio_policy mode nearest_mode"},
    {"RoiAlign", region_align, .note = "Mode `max` is refused without a `sampling_ratio`.",
     .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"Upsample", upsample, .oldest_opset = 7, .attributes = "mode scales"},
    {"com.microsoft.GridSample", .handler = grid_sample, .attributes = "align_corners mode padding_mode"},
    {0},
};
