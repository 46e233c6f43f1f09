/* Resampling images, converting camera frames, and choosing among a detector's boxes. */
#include "sprat/vision.h"

#include "ops/arithmetic.h"
#include "ops/sampling.h"
#include "ops/selection.h"
#include "ops/shaping.h"
#include "tensor/value.h"
#include <inttypes.h>

/* ---- Resampling ---- */

static Resize resize_with(Graph *g, sprat_filter filter, bool align_corners) {
    static const Resize filters[] = {
        [SPRAT_NEAREST] = {INTERPOLATE_NEAREST, MAP_ASYMMETRIC},
        [SPRAT_LINEAR] = {INTERPOLATE_LINEAR, MAP_HALF_PIXEL},
        [SPRAT_CUBIC] = {INTERPOLATE_CUBIC, MAP_HALF_PIXEL, .cubic_coefficient = -0.75},
        [SPRAT_NEAREST_EXACT] = {INTERPOLATE_NEAREST, MAP_PIXEL_CENTRE},
        [SPRAT_LINEAR_ANTIALIASED] = {INTERPOLATE_LINEAR, MAP_HALF_PIXEL, .antialias = true, .excludes_outside = true},
        [SPRAT_CUBIC_ANTIALIASED] = {INTERPOLATE_CUBIC, MAP_HALF_PIXEL, .cubic_coefficient = -0.5, .antialias = true,
                                     .excludes_outside = true},
    };
    REQUIRE(g, (unsigned)filter < COUNT(filters), "%d is no filter", (int)filter);
    Resize resize = filters[filter];
    if (align_corners) {
        REQUIRE(g, filter == SPRAT_LINEAR || filter == SPRAT_CUBIC,
                "only the plain linear and cubic filters can align corners");
        resize.map = MAP_ALIGN_CORNERS;
    }
    return resize;
}

static const Node *interpolate(Graph *g, const Node *x, Shape sizes, sprat_value *const *scales, Resize resize) {
    REQUIRE(g, sizes.rank && x->shape.rank == sizes.rank + 2, "shape %s is not [batch, channels] and %d spatial axes",
            shape_text(x->shape).text, sizes.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size own = x->shape.dims[axis], size = axis < 2 ? own : sizes.dims[axis - 2];
        x = node_check(g, x, size_at_most(g, 0, size), size, 0, "a size is {1}");
        ResizedAxis *to = &resize.axes[axis];
        *to = (ResizedAxis){.size = size_max(g, size, 0), .start = size_node(g, 0), .end = size_node(g, 1)};
        const Node *scale = axis >= 2 && scales ? node_cast_value(g, scales[axis - 2], DT_F64) : NULL;
        to->over = scale ? node_reshape(g, scale, SCALAR_SHAPE) : size_node(g, to->size);
        to->under = size_node(g, scale ? 1 : own);
        to->nearest = NEAREST_FLOOR;
    }
    return ops_resize(g, x, &resize);
}

sprat_value *sprat_interpolate(sprat_value *x, sprat_ints sizes, sprat_filter filter, bool align_corners) {
    ENTER(GRAPH_OF(x));
    Resize resize = resize_with(g, filter, align_corners);
    return value_wrap(g, interpolate(g, node_of(g, x), shape_of_ints(g, sizes), NULL, resize));
}

sprat_value *sprat_interpolate_by(sprat_value *x, sprat_value *const *sizes, sprat_value *const *scales, int count,
                                  sprat_filter filter, bool align_corners) {
    ENTER_AS("interpolate", x ? x->graph : graph_among(sizes, count));
    Resize resize = resize_with(g, filter, align_corners);
    return value_wrap(g, interpolate(g, node_of(g, x), shape_of_values(g, sizes, count), scales, resize));
}

sprat_value *sprat_grid_sample(sprat_value *x, sprat_value *grid, sprat_filter filter, sprat_border border,
                               bool align_corners) {
    ENTER(GRAPH_OF(x, grid));
    static const Border borders[] = {
        [SPRAT_FILL] = BORDER_ZERO, [SPRAT_EDGE] = BORDER_EDGE, [SPRAT_REFLECT] = BORDER_REFLECT};
    REQUIRE(g, (unsigned)filter <= SPRAT_CUBIC, "the filter must be nearest, linear or cubic");
    REQUIRE(g, (unsigned)border < COUNT(borders), "the border must be zeros, the edge or a reflection");
    Interpolation interpolation = resize_with(g, filter, false).interpolation;
    return value_wrap(
        g, ops_grid_sample(g, node_of(g, x), floats_of(g, grid), interpolation, borders[border], align_corners));
}

sprat_value *sprat_affine_grid(sprat_value *matrices, sprat_value *const *sizes, int rank, bool align_corners) {
    ENTER(matrices ? matrices->graph : graph_among(sizes, rank));
    REQUIRE(g, rank >= 1 && rank <= MAX_SPATIAL_RANK, "a grid cannot have %d spatial axes", rank);
    return value_wrap(g, ops_affine_grid(g, floats_of(g, matrices), shape_of_values(g, sizes, rank), align_corners));
}

/* ---- Letterboxes ---- */

/* Where an image lands. Each list is (vertical, horizontal). */
typedef struct {
    Size original[2], scaled[2], before[2], after[2];
} Letterbox;

static Letterbox letterbox_of(Graph *g, const Node *image, int64_t height, int64_t width) {
    REQUIRE(g, image->shape.rank == 4 && image->shape.dims[2] && image->shape.dims[3],
            "shape %s is not [batch, channels, height, width] with some pixels", shape_text(image->shape).text);
    REQUIRE(g, min64(height, width) > 0 && max64(height, width) < 1 << 16, "the size cannot be %" PRId64 " by %" PRId64,
            height, width);
    const int64_t room[2] = {height, width};
    Letterbox box = {.original = {image->shape.dims[2], image->shape.dims[3]}};
    for (int i = 0; i < 2; i++) {
        Size other = size_max(g, box.original[1 - i], 1);
        Size twice = size_mul(g, box.original[i], 2 * room[1 - i]);
        Size if_other_fills = size_div(g, size_add(g, twice, other), size_mul(g, other, 2)); /* rounded to nearest */
        box.scaled[i] = size_clamp(g, if_other_fills, 1, room[i]);
        Size spare = size_sub(g, room[i], box.scaled[i]);
        box.before[i] = size_div(g, spare, 2);
        box.after[i] = size_sub(g, spare, box.before[i]);
    }
    return box;
}

sprat_value *sprat_letterbox(sprat_value *image, int64_t height, int64_t width, double fill) {
    ENTER(GRAPH_OF(image));
    Letterbox box = letterbox_of(g, node_of(g, image), height, width);
    const Node *x =
        interpolate(g, image->node, SHAPE(box.scaled[0], box.scaled[1]), NULL, resize_with(g, SPRAT_LINEAR, false));
    const Size before[] = {0, 0, box.before[0], box.before[1]}, after[] = {0, 0, box.after[0], box.after[1]};
    x = ops_pad(g, x, before, after, PAD_CONSTANT, number_node(g, x->dtype, fill));
    return value_wrap(g, node_assume(g, x, shape_with(shape_with(x->shape, 2, height), 3, width)));
}

/* (horizontal, vertical) twice, as a box has them. */
static const Node *for_each_side(Graph *g, const Size *pair, DType t) {
    return node_cast(g, node_of_sizes(g, (Size[]){pair[1], pair[0], pair[1], pair[0]}, 4), t);
}

sprat_value *sprat_unletterbox(sprat_value *boxes, sprat_value *image, int64_t height, int64_t width) {
    ENTER(GRAPH_OF(boxes, image));
    const Node *x = widen(g, floats_of(g, boxes));
    REQUIRE(g, x->shape.rank && x->shape.dims[x->shape.rank - 1] == 4, "boxes of shape %s do not have four sides",
            shape_text(x->shape).text);
    Letterbox box = letterbox_of(g, node_of(g, image), height, width);
    const Node *whole = for_each_side(g, box.original, x->dtype);
    x = sub(g, x, for_each_side(g, box.before, x->dtype));
    x = mul(g, x, divide(g, whole, for_each_side(g, box.scaled, x->dtype)));
    return value_wrap(g, node_cast(g, minimum(g, maximum(g, x, like(g, x, 0)), whole), boxes->node->dtype));
}

/* ---- NV12 ---- */

/* U or V, about 0, for each pixel of the luma. */
static const Node *chroma_part(Graph *g, const Node *chroma, int part, Shape luma) {
    const int rows = luma.rank - 2, columns = luma.rank - 1;
    const Node *x = ops_stretch(g, chroma, columns, part, size_ceil_div(g, luma.dims[columns], 2), 2);
    for (int axis = rows; axis <= columns; axis++)
        x = ops_stretch(g, ops_repeat(g, x, axis, 2), axis, 0, luma.dims[axis], 1);
    return plus(g, node_cast(g, x, DT_F32), -128);
}

/* A plane, once for each colour. Done first, this lets all the arithmetic be one kernel that stores only bytes. */
static const Node *for_each_colour(Graph *g, const Node *plane) {
    const int axis = plane->shape.rank - 2;
    return node_expand(g, ops_unsqueeze(g, plane, axis), shape_insert(g, plane->shape, axis, 3));
}

static const Node *times_by_colour(Graph *g, const Node *x, double red, double green, double blue) {
    const Node *factors[] = {like(g, x, red), like(g, x, green), like(g, x, blue)};
    return mul(g, x, ops_along(g, ops_stack(g, factors, 3, 0), 3, 0));
}

static const Node *to_rgb(Graph *g, const Node *luma, const Node *chroma, sprat_colours colours) {
    const bool is_709 = colours == SPRAT_BT709 || colours == SPRAT_BT709_FULL_RANGE;
    const bool is_full = colours >= SPRAT_BT601_FULL_RANGE;
    const double red = is_709 ? 0.2126 : 0.299, blue = is_709 ? 0.0722 : 0.114; /* their shares of the luma */
    const double green = 1 - red - blue, stretch = is_full ? 2 : 2 * 255.0 / 224;
    const double bluer = stretch * (1 - blue), redder = stretch * (1 - red);
    luma = for_each_colour(g, luma), chroma = for_each_colour(g, chroma);
    const Node *y = times(g, plus(g, node_cast(g, luma, DT_F32), is_full ? 0 : -16), is_full ? 1 : 255.0 / 219);
    const Node *u = times_by_colour(g, chroma_part(g, chroma, 0, luma->shape), 0, -bluer * blue / green, bluer);
    const Node *v = times_by_colour(g, chroma_part(g, chroma, 1, luma->shape), redder, -redder * red / green, 0);
    return ops_from_float(g, add(g, add(g, y, u), v), DT_U8);
}

sprat_value *sprat_nv12_to_rgb(sprat_value *luma, sprat_value *chroma, sprat_colours colours) {
    ENTER(GRAPH_OF(luma, chroma));
    const Node *y = node_of(g, luma), *uv = node_or_null(g, chroma);
    REQUIRE(g, (unsigned)colours <= SPRAT_BT709_FULL_RANGE, "%d is no set of colours", (int)colours);
    REQUIRE(g, y->dtype == DT_U8 && y->shape.rank >= 2 && (!uv || uv->dtype == DT_U8),
            "the planes must be uint8 [..., rows, columns]");
    const int rows = y->shape.rank - 2, columns = rows + 1;
    if (!uv) {
        Size all = y->shape.dims[rows], third = size_div(g, all, 3), height = size_mul(g, third, 2);
        y = node_check(g, y, size_equal(g, size_mod(g, all, 3), 0), all, 0,
                       "nv12_to_rgb: {1} rows are not two thirds luma and one third chroma");
        uv = ops_stretch(g, y, rows, height, third, 1);
        y = ops_stretch(g, y, rows, 0, height, 1);
    }
    Shape needed = shape_with(y->shape, rows, size_ceil_div(g, y->shape.dims[rows], 2));
    needed.dims[columns] = size_mul(g, size_ceil_div(g, y->shape.dims[columns], 2), 2);
    REQUIRE(g, shapes_may_match(g, uv->shape, needed), "luma of shape %s needs chroma of shape %s, not %s",
            shape_text(y->shape).text, shape_text(needed).text, shape_text(uv->shape).text);
    return value_wrap(g, to_rgb(g, y, node_assume(g, uv, needed), colours));
}

/* ---- Boxes ---- */

static const Node *threshold_of(Graph *g, const sprat_value *x) {
    return node_reshape(g, node_cast_value(g, x, DT_F32), SCALAR_SHAPE);
}

sprat_value *sprat_nms(sprat_value *boxes, sprat_value *scores, sprat_value *overlap, sprat_value *classes,
                       sprat_value *lowest_score, sprat_value *limit) {
    ENTER(GRAPH_OF(boxes, scores, overlap));
    const Node *corners = node_cast(g, node_of(g, boxes), DT_F32), *merits = node_of(g, scores);
    REQUIRE(g, merits->shape.rank == 1 && shapes_may_match(g, corners->shape, SHAPE(merits->count, 4)),
            "boxes %s and scores %s are not [n, 4] and [n]", shape_text(corners->shape).text,
            shape_text(merits->shape).text);
    const Node *kinds = node_or_null(g, classes);
    if (kinds) {
        REQUIRE(g, dtype_is_int(kinds->dtype) && shapes_may_match(g, kinds->shape, merits->shape),
                "the classes are %s %s, not an integer for each box", dtype_name(kinds->dtype),
                shape_text(kinds->shape).text);
    }
    Suppression options = {.limit = size_node(g, limit ? size_from(g, limit) : merits->count),
                           .overlap = threshold_of(g, overlap),
                           .lowest_score = lowest_score ? threshold_of(g, lowest_score) : NULL,
                           .kinds = kinds ? ops_along(g, node_assume(g, kinds, merits->shape), 3, 1) : NULL};
    return value_wrap(g, ops_suppress_boxes(g, ops_unsqueeze(g, corners, 0), ops_along(g, merits, 3, 2), options));
}
