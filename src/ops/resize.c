#include "ops/resize.h"

#include "graph/evaluate.h"
#include "ops/indexing.h"
#include <inttypes.h>
#include <math.h>

/* Above this, a matrix product beats a gather for each tap. */
enum { MOST_GATHERED_TAPS = 16 };

enum { LARGEST_TABLE = 256 << 20 }; /* bytes */

/* One axis of one resize. */
typedef struct {
    Graph *g;
    const Resize *resize;
    ResizedAxis to;
    int axis;
    Size size;  /* of the input */
    DType real; /* of its tables: float64, unless the device has to compute them */
} Line;

static const Node *real(const Line *line, const Node *x) { return node_cast(line->g, x, line->real); }
static const Node *last_of(const Line *line, Size size) {
    return size_as(line->g, size_sub(line->g, size, 1), line->real);
}

/* NaN unless it is the same at every step. */
static double number_in(Graph *g, const Node *x) {
    return x->constant ? scalar_load(DT_F64, node_values(g, node_cast(g, x, DT_F64)), 0).f : NAN;
}

static double fixed_scale(const Line *line) {
    Graph *g = line->g;
    Size over, under, times;
    if (node_is_size(g, line->to.over, &over) && node_is_size(g, line->to.under, &under) &&
        size_divides(g, over, under, &times) && !size_varies(times))
        return (double)times;
    return number_in(g, line->to.over) / number_in(g, line->to.under);
}

/* Dividing last keeps a place that is whole exact. */
static const Node *unscaled(const Line *line, const Node *x) {
    return divide(line->g, mul(line->g, x, real(line, line->to.under)), real(line, line->to.over));
}

static const Node *centring_shift(const Line *line) {
    Graph *g = line->g;
    const Node *size = size_as(g, line->size, line->real);
    const Node *spare = sub(g, size, unscaled(line, size_as(g, line->to.size, line->real)));
    return or_zero(g, at_most(g, times(g, size, 1e-6), node_unary(g, OP_ABS, spare)), times(g, spare, 0.5));
}

/* Where in the input each output position falls. */
static const Node *sources_of(const Line *line) {
    Graph *g = line->g;
    const Node *x = real(line, ops_count(g, line->to.size)), *centre = unscaled(line, plus(g, x, 0.5));
    const Node *several = size_as(g, size_less(g, 1, line->to.size), DT_BOOL), *last = last_of(line, line->to.size);
    switch (line->resize->map) {
    case MAP_HALF_PIXEL: return plus(g, centre, -0.5);
    case MAP_HALF_PIXEL_SYMMETRIC: return add(g, plus(g, centre, -0.5), centring_shift(line));
    case MAP_HALF_PIXEL_OR_FIRST: return or_zero(g, several, plus(g, centre, -0.5));
    case MAP_ALIGN_CORNERS: return or_zero(g, several, divide(g, mul(g, x, last_of(line, line->size)), last));
    case MAP_ASYMMETRIC: return unscaled(line, x);
    case MAP_PIXEL_CENTRE:
        return node_select(g, equal(g, real(line, line->to.over), real(line, line->to.under)), x, centre);
    default: break;
    }
    const Node *start = real(line, line->to.start), *span = sub(g, real(line, line->to.end), start);
    const Node *fraction = node_select(g, several, divide(g, x, last), like(g, x, 0.5));
    return mul(g, add(g, start, mul(g, fraction, span)), last_of(line, line->size));
}

/* Scales are float32, so a place that is meant to be whole, or half way, is only so at that precision. */
static const Node *rounded_sources_of(const Line *line) {
    Graph *g = line->g;
    if (line->real == DT_F32) return sources_of(line);
    double shift = line->resize->map <= MAP_HALF_PIXEL_OR_FIRST ? 0.5 : 0;
    return plus(g, real(line, node_cast(g, plus(g, sources_of(line), shift), DT_F32)), -shift);
}

static const Node *inside(const Line *line, const Node *at) {
    return minimum(line->g, maximum(line->g, at, like(line->g, at, 0)), last_of(line, line->size));
}

static void require_table(Graph *g, Size rows, Size columns, size_t size) {
    int64_t limit = min64(g->limits.constant_bytes, LARGEST_TABLE);
    if (!size_varies(rows) && !size_varies(columns) && (double)rows * (double)columns * (double)size > (double)limit)
        job_fail(g->job, SPRAT_LIMIT,
                 "resize: a table of %" PRId64 " by %" PRId64 " is past the limit of %" PRId64 " bytes", rows, columns,
                 limit);
}

static const Node *read_at(const Line *line, const Node *x, const Node *positions) {
    if (positions->constant) return ops_take(line->g, x, positions, line->axis);
    return ops_gather_broadcast(line->g, x, ops_along(line->g, positions, x->shape.rank, line->axis), line->axis);
}

static const Node *nearest_positions(const Line *line) {
    Graph *g = line->g;
    NearestRule rule = line->to.nearest;
    require_table(g, line->to.size, 1, sizeof(int32_t));
    const Node *at = plus(g, rounded_sources_of(line),
                          rule == NEAREST_HALF_DOWN ? -0.5
                          : rule == NEAREST_HALF_UP ? 0.5
                                                    : 0);
    const Node *up = rule == NEAREST_FLOOR_UNLESS_SHRINKING
                         ? less(g, real(line, line->to.over), real(line, line->to.under))
                         : node_int(g, DT_BOOL, rule == NEAREST_HALF_DOWN || rule == NEAREST_CEIL);
    at = node_select(g, up, node_unary(g, OP_CEIL, at), node_unary(g, OP_FLOOR, at));
    return node_cast(g, inside(line, at), DT_I32);
}

/* How many times in a row each element is copied, or 0 if it is not that simple. */
static int64_t plain_copies(Line line) {
    Graph *g = line.g;
    Size copies;
    if (!size_divides(g, line.to.size, line.size, &copies) || size_varies(copies)) return 0;
    if (size_varies(line.size)) {
        /* Unless the map stretches to the ends, every element fares as one of three does. */
        if (fixed_scale(&line) != (double)copies || line.resize->map == MAP_ALIGN_CORNERS ||
            line.resize->map == MAP_REGION)
            return 0;
        line.size = 3, line.real = DT_F64;
        line.to.size = 3 * copies, line.to.over = size_node(g, copies), line.to.under = size_node(g, 1);
    }
    const Node *positions = nearest_positions(&line);
    if (!positions->constant) return 0;
    const void *values = node_values(g, positions);
    for (int64_t i = 0; i < line.to.size; i++)
        if (scalar_load(DT_I32, values, i).i != i / copies) return 0;
    return copies;
}

static const Node *resize_nearest(const Line *line, const Node *x) {
    int64_t copies = plain_copies(*line);
    return copies ? ops_repeat(line->g, x, line->axis, copies) : read_at(line, x, nearest_positions(line));
}

static const Node *filter(Graph *g, const Resize *resize, const Node *distance) {
    const Node *d = node_unary(g, OP_ABS, distance), *one = like(g, d, 1);
    if (resize->interpolation == INTERPOLATE_LINEAR) return maximum(g, sub(g, one, d), like(g, d, 0));
    double a = resize->cubic_coefficient;
    const Node *near = plus(g, mul(g, plus(g, times(g, d, a + 2), -(a + 3)), square(g, d)), 1);
    const Node *far = times(g, mul(g, sub(g, d, one), square(g, plus(g, d, -2))), a);
    return node_select(g, less(g, d, one), near, or_zero(g, less(g, d, like(g, d, 2)), far));
}

/* Enough taps on each side. */
static Size filter_radius(const Line *line) {
    Graph *g = line->g;
    int64_t plain = line->resize->interpolation == INTERPOLATE_LINEAR ? 1 : 2;
    double scale = line->resize->antialias ? fixed_scale(line) : 1;
    if (!isnan(scale)) return (int64_t)fmin(ceil((double)plain / fmin(scale, 1)), INT32_MAX);
    /* Rounding the output's size adds at most a half to it. */
    Size halves = size_max(g, size_sub(g, size_mul(g, line->to.size, 2), 1), 1);
    return size_max(g, size_add(g, size_div(g, size_mul(g, line->size, 2 * plain), halves), 1), plain);
}

/* Both tables are [taps, outputs]. */
typedef struct {
    const Node *positions, *weights;
} Filter;

static Filter make_filter(const Line *line, DType t) {
    Graph *g = line->g;
    Size radius = filter_radius(line), taps = size_mul(g, radius, 2);
    require_table(g, taps, line->to.size, sizeof(int32_t));
    require_table(g, taps, line->to.size, sizeof(double));
    const Node *centre = sources_of(line);
    const Node *offsets = sub(g, real(line, ops_along(g, ops_count(g, taps), 2, 0)), last_of(line, radius));
    const Node *at = add(g, node_unary(g, OP_FLOOR, centre), offsets), *distance = sub(g, at, centre);
    if (line->resize->antialias)
        distance = divide(g, distance, maximum(g, unscaled(line, like(g, at, 1)), like(g, at, 1)));
    const Node *weights = filter(g, line->resize, distance);
    if (line->resize->excludes_outside) weights = or_zero(g, equal(g, at, inside(line, at)), weights);

    /* An infinity that a tap of no weight read would turn the sum to NaN. */
    at = node_select(g, equal(g, weights, like(g, at, 0)), node_unary(g, OP_FLOOR, plus(g, centre, 0.5)), at);
    if (line->resize->antialias || line->resize->excludes_outside) {
        const Node *total = node_reduce(g, OP_ADD, weights, 1);
        weights = divide(g, weights, node_select(g, equal(g, total, like(g, at, 0)), like(g, at, 1), total));
    }
    return (Filter){node_cast(g, inside(line, at), DT_I32), node_cast(g, weights, t)};
}

static const Node *filter_by_matrix(const Line *line, const Node *x, Filter f) {
    Graph *g = line->g;
    require_table(g, line->size, line->to.size, sizeof(double));
    const Node *zeros = node_full(g, x->dtype, SHAPE(line->size, line->to.size), (Scalar){0});
    const Node *rows = ops_unsqueeze(g, ops_move_axis(g, x, line->axis, x->shape.rank - 1), 0);
    const Node *y = node_matmul(g, rows, node_scatter(g, OP_ADD, zeros, f.positions, f.weights, 0));
    return ops_move_axis(g, ops_at(g, y, 0, 0), x->shape.rank - 1, line->axis);
}

static const Node *resize_filtered(const Line *line, const Node *x) {
    Graph *g = line->g;
    Filter f = make_filter(line, x->dtype);
    Size taps = f.weights->shape.dims[0];
    if (size_varies(taps) || taps > MOST_GATHERED_TAPS) return filter_by_matrix(line, x, f);
    const Node *sum = NULL;
    for (int64_t t = 0; t < taps; t++) {
        const Node *weights = ops_along(g, ops_at(g, f.weights, 0, t), x->shape.rank, line->axis);
        sum = accumulate(g, sum, mul(g, read_at(line, x, ops_at(g, f.positions, 0, t)), weights));
    }
    return sum;
}

static const Node *fill_outside(const Line *line, const Node *x) {
    Graph *g = line->g;
    const Node *at = rounded_sources_of(line);
    const Node *outside = either(g, is_negative(g, at), less(g, last_of(line, line->size), at));
    return node_select(g, ops_along(g, outside, x->shape.rank, line->axis), like(g, x, line->resize->outside), x);
}

static bool changes_nothing(const Line *line) {
    bool whole = line->resize->map != MAP_REGION ||
                 (number_in(line->g, line->to.start) == 0 && number_in(line->g, line->to.end) == 1);
    return whole && line->to.size == line->size && fixed_scale(line) == 1;
}

static Line line_of(Graph *g, const Node *x, const Resize *resize, int axis) {
    ResizedAxis to = resize->axes[axis];
    to.size = size_in_room(g, to.size);
    bool fixed = !size_varies(to.size) && !size_varies(x->shape.dims[axis]) && to.over->constant &&
                 to.under->constant && to.start->constant && to.end->constant;
    return (Line){g, resize, to, axis, x->shape.dims[axis], fixed || x->dtype == DT_F64 ? DT_F64 : DT_F32};
}

const Node *ops_resize(Graph *g, const Node *x, const Resize *resize) {
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = resize->axes[i].size;
    shape = shape_in_room(g, shape);
    Size is_empty = size_equal(g, size_span(g, shape, 0, shape.rank), 0);
    if (is_empty == 1) return node_full(g, x->dtype, shape, (Scalar){0});
    REQUIRE(g, x->count || is_empty, "resize: cannot make %s from %s", shape_text(shape).text,
            shape_text(x->shape).text);

    /* Shrinking first leaves less to do, and the last axis, which is the dearest to gather along, meets the least. */
    LIST(Line) lines = {0};
    for (int growing = 0; growing < 2; growing++)
        for (int turn = 0; turn < shape.rank; turn++) {
            Line line = line_of(g, x, resize, growing ? shape.rank - 1 - turn : turn);
            bool grows = size_bounds(g, line.to.size).high > size_bounds(g, line.size).high;
            if (grows != growing || changes_nothing(&line)) continue;
            x = node_check(g, x, size_max(g, is_empty, size_less(g, 0, line.size)), line.to.size, line.size,
                           "resize: cannot make {1} elements from {2}");
            PUSH(g->job, lines, line);
        }
    bool nearest = resize->interpolation == INTERPOLATE_NEAREST;
    const Node *y = nearest || !lines.count ? x : ops_to_float(g, x);
    for (int i = 0; i < lines.count; i++) y = (nearest ? resize_nearest : resize_filtered)(&lines.items[i], y);
    for (int i = 0; resize->map == MAP_REGION && i < lines.count; i++) y = fill_outside(&lines.items[i], y);
    return y->dtype == x->dtype ? y : ops_from_float(g, y, x->dtype);
}
