#include "ops/resize.h"

#include "ops/indexing.h"
#include <inttypes.h>
#include <math.h>

/* Above this, a matrix product beats a gather for each tap. */
enum { MOST_GATHERED_TAPS = 16 };

enum { LARGEST_TABLE = 256 << 20 }; /* bytes */

/* One axis of one resize. */
typedef struct {
    const Resize *resize;
    ResizedAxis to;
    int axis;
    int64_t size; /* of the input */
} Line;

static double source_of(const Line *line, int64_t position) {
    double x = (double)position, size = (double)line->size, scale = line->to.scale, length = scale * size;
    if (fabs(length - (double)line->to.size) < 1e-6 * length) length = (double)line->to.size;
    double half_pixel = (x + 0.5) / scale - 0.5, last = (double)line->to.size - 1, fraction = last > 0 ? x / last : 0.5;
    switch (line->resize->map) {
    case MAP_HALF_PIXEL: return half_pixel;
    case MAP_HALF_PIXEL_SYMMETRIC: return half_pixel + size / 2 * (1 - (double)line->to.size / length);
    case MAP_HALF_PIXEL_OR_FIRST: return line->to.size > 1 ? half_pixel : 0;
    case MAP_ALIGN_CORNERS: return last > 0 ? x * (size - 1) / last : 0;
    case MAP_ASYMMETRIC: return x / scale;
    case MAP_PIXEL_CENTRE: return (x + 0.5) / scale;
    default: return (line->to.start + fraction * (line->to.end - line->to.start)) * (size - 1);
    }
}

/* Scales are float32, so a place that is meant to be whole, or half way, is only so at that precision. */
static double rounded_source_of(const Line *line, int64_t position) {
    double shift = line->resize->map <= MAP_HALF_PIXEL_OR_FIRST ? 0.5 : 0;
    return (double)(float)(source_of(line, position) + shift) - shift;
}

static int32_t inside(const Line *line, double position) {
    return (int32_t)fmin(fmax(position, 0), (double)line->size - 1);
}

static void *new_table(Graph *g, int64_t rows, int64_t columns, size_t size) {
    int64_t limit = min64(g->limits.constant_bytes, LARGEST_TABLE);
    if ((double)rows * (double)columns * (double)size > (double)limit)
        job_fail(g->job, SPRAT_LIMIT,
                 "resize: a table of %" PRId64 " by %" PRId64 " is past the limit of %" PRId64 " bytes", rows, columns,
                 limit);
    return job_alloc(g->job, (size_t)(rows * columns), size);
}

static const Node *resize_nearest(Graph *g, const Node *x, const Line *line) {
    int64_t count = line->to.size, copies = count / line->size;
    int32_t *positions = new_table(g, count, 1, sizeof *positions);
    bool repeats = count % line->size == 0;
    for (int64_t i = 0; i < count; i++) {
        double at = rounded_source_of(line, i);
        const double by_rule[] = {ceil(at - 0.5), floor(at + 0.5), floor(at), ceil(at)};
        positions[i] = inside(line, by_rule[line->to.nearest]);
        repeats = repeats && positions[i] == i / copies;
    }
    if (repeats) return ops_repeat(g, x, line->axis, copies);
    return ops_take(g, x, node_const(g, DT_I32, SHAPE(count), positions), line->axis);
}

static double filter(const Resize *resize, double distance) {
    double d = fabs(distance), a = resize->cubic_coefficient;
    if (resize->interpolation == INTERPOLATE_LINEAR) return fmax(1 - d, 0);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

/* Both tables are [taps, outputs]. */
typedef struct {
    int64_t taps;
    int32_t *positions;
    double *weights;
} Filter;

static Filter make_filter(Graph *g, const Line *line) {
    const Resize *resize = line->resize;
    double narrowing = resize->antialias ? fmin(line->to.scale, 1) : 1;
    int64_t radius = (int64_t)fmin(ceil((resize->interpolation == INTERPOLATE_LINEAR ? 1 : 2) / narrowing), INT32_MAX);
    int64_t count = line->to.size, taps = 2 * radius;
    Filter f = {taps, new_table(g, taps, count, sizeof(int32_t)), new_table(g, taps, count, sizeof(double))};
    for (int64_t i = 0; i < count; i++) {
        double centre = source_of(line, i), total = 0;
        for (int64_t t = 0; t < taps; t++) {
            double at = floor(centre) + (double)(t + 1 - radius);
            bool counts = !resize->excludes_outside || at == inside(line, at);
            double weight = counts ? filter(resize, (at - centre) * narrowing) : 0;
            /* An infinity that a tap of no weight read would turn the sum to NaN. */
            f.positions[t * count + i] = inside(line, weight == 0 ? round(centre) : at);
            total += f.weights[t * count + i] = weight;
        }
        for (int64_t t = 0; t < taps && total != 0; t++) f.weights[t * count + i] /= total;
    }
    return f;
}

static const Node *weights_node(Graph *g, const double *weights, Shape shape, DType t) {
    return node_cast(g, node_const(g, DT_F64, shape, weights), t);
}

static const Node *filter_by_matrix(Graph *g, const Node *x, const Line *line, Filter f) {
    int64_t count = line->to.size;
    double *matrix = new_table(g, line->size, count, sizeof *matrix);
    for (int64_t i = 0; i < f.taps * count; i++) matrix[f.positions[i] * count + i % count] += f.weights[i];
    const Node *rows = ops_unsqueeze(g, ops_move_axis(g, x, line->axis, x->shape.rank - 1), 0);
    const Node *y = node_matmul(g, rows, weights_node(g, matrix, SHAPE(line->size, count), x->dtype));
    return ops_move_axis(g, ops_at(g, y, 0, 0), x->shape.rank - 1, line->axis);
}

static const Node *resize_filtered(Graph *g, const Node *x, const Line *line) {
    Filter f = make_filter(g, line);
    if (f.taps > MOST_GATHERED_TAPS) return filter_by_matrix(g, x, line, f);
    int64_t count = line->to.size;
    const Node *sum = NULL;
    for (int64_t t = 0; t < f.taps; t++) {
        const Node *tap = ops_take(g, x, node_const(g, DT_I32, SHAPE(count), f.positions + t * count), line->axis);
        const Node *weights = weights_node(g, f.weights + t * count, SHAPE(count), x->dtype);
        sum = accumulate(g, sum, mul(g, tap, ops_along(g, weights, x->shape.rank, line->axis)));
    }
    return sum;
}

static const Node *fill_outside(Graph *g, const Node *x, const Line *line) {
    bool *outside = new_table(g, line->to.size, 1, sizeof *outside);
    for (int64_t i = 0; i < line->to.size; i++)
        outside[i] = rounded_source_of(line, i) < 0 || rounded_source_of(line, i) > (double)line->size - 1;
    const Node *mask = ops_along(g, node_const(g, DT_BOOL, SHAPE(line->to.size), outside), x->shape.rank, line->axis);
    return node_select(g, mask, like(g, x, line->resize->outside), x);
}

static bool changes_nothing(const Line *line) {
    bool whole = line->resize->map != MAP_REGION || (line->to.start == 0 && line->to.end == 1);
    return whole && line->to.size == line->size && line->to.scale == 1;
}

const Node *ops_resize(Graph *g, const Node *x, const Resize *resize) {
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = resize->axes[i].size;
    require_shape(g, shape);
    if (shape_count(shape) == 0) return node_const(g, x->dtype, shape, NULL);
    REQUIRE(g, x->count > 0, "resize: cannot make %s from %s", shape_text(shape).text, shape_text(x->shape).text);

    /* Shrinking first leaves less to do. */
    LIST(Line) lines = {0};
    for (int growing = 0; growing < 2; growing++)
        for (int axis = shape.rank - 1; axis >= 0; axis--) {
            Line line = {resize, resize->axes[axis], axis, x->shape.dims[axis]};
            if ((line.to.size > line.size) == growing && !changes_nothing(&line)) PUSH(g->job, lines, line);
        }
    bool nearest = resize->interpolation == INTERPOLATE_NEAREST;
    const Node *y = nearest || !lines.count ? x : ops_to_float(g, x);
    for (int i = 0; i < lines.count; i++) y = (nearest ? resize_nearest : resize_filtered)(g, y, &lines.items[i]);
    for (int i = 0; resize->map == MAP_REGION && i < lines.count; i++) y = fill_outside(g, y, &lines.items[i]);
    return y->dtype == x->dtype ? y : ops_from_float(g, y, x->dtype);
}
