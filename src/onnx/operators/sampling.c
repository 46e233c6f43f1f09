/* Operators that read an image between its pixels. */
#include "onnx/operators/shared.h"
#include "ops/resize.h"

#include <math.h>

/* Tools multiply in float32, where 0.7 times 10 is 7. */
static int64_t scaled_size(const Call *c, int64_t size, double scale) {
    REQUIRE(c->g, scale > 0 && scale < 1e9, "a scale is %g", scale);
    return (int64_t)(scale == floor(scale) ? (double)size * scale : (float)size * (float)scale);
}

static Resize unchanged(const Node *x) {
    Resize resize = {0};
    for (int i = 0; i < x->shape.rank; i++)
        resize.axes[i] = (ResizedAxis){.size = x->shape.dims[i], .scale = 1, .end = 1};
    return resize;
}

static void set_scales(const Call *c, Resize *resize, Ints axes, Floats scales) {
    REQUIRE(c->g, scales.count == axes.count, "there are %d scales for %d axes", scales.count, axes.count);
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &resize->axes[axes.items[i]];
        axis->size = scaled_size(c, axis->size, scales.items[i]);
        axis->scale = scales.items[i];
    }
}

static void set_sizes(const Call *c, Resize *resize, Ints axes, Shape sizes) {
    enum {
        STRETCH,
        NOT_LARGER,
        NOT_SMALLER
    } policy = attr_choice(c, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller", STRETCH);
    REQUIRE(c->g, sizes.rank == axes.count, "there are %d sizes for %d axes", sizes.rank, axes.count);
    double common = NAN;
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &resize->axes[axes.items[i]];
        axis->scale = axis->size ? (double)sizes.dims[i] / (double)axis->size : 1;
        common = policy == NOT_LARGER ? fmin(common, axis->scale) : fmax(common, axis->scale);
    }
    for (int i = 0; i < axes.count; i++) {
        ResizedAxis *axis = &resize->axes[axes.items[i]];
        axis->size = policy == STRETCH ? sizes.dims[i] : (int64_t)((double)axis->size * common + 0.5);
        if (policy != STRETCH) axis->scale = common;
    }
}

/* Upsample, and Resize at opset 10. */
static const Node *upsample(Call *c) {
    const Node *x = input_node(c, 0);
    Resize resize = unchanged(x);
    resize.interpolation =
        attr_choice(c, "mode", "nearest|linear|bilinear", 0) ? INTERPOLATE_LINEAR : INTERPOLATE_NEAREST;
    resize.map = MAP_ASYMMETRIC;
    set_scales(c, &resize, axes_or_all(c, (Ints){0}, x->shape.rank),
               has_input(c, 1) ? known_floats(c, 1) : attr_floats(c, "scales"));
    for (int i = 0; i < x->shape.rank; i++)
        resize.axes[i].nearest = resize.axes[i].scale < 1 ? NEAREST_CEIL : NEAREST_FLOOR;
    return ops_resize(c->g, x, &resize);
}

static const Node *resize(Call *c) {
    if (c->opset < 11) return upsample(c);
    const Node *x = input_node(c, 0);
    Resize r = unchanged(x);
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
        set_sizes(c, &r, axes, shape_from(c, known_ints(c, 3)));
    else
        set_scales(c, &r, axes, known_floats(c, 2));
    Floats region = r.map == MAP_REGION ? known_floats(c, 1) : (Floats){0};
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

const Operator onnx_sampling_operators[] = {
    {"Resize", resize, .note = "Integer images are rounded to nearest."},
    {"Upsample", upsample, .oldest_opset = 7},
    {0},
};
