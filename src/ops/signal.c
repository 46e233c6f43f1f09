#include "ops/signal.h"

#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include <inttypes.h>
#include <math.h>

/* Up to this length a transform is one matrix product. A longer one is split into two shorter ones. */
enum { LONGEST_DIRECT = 512 };

typedef struct {
    const Node *real, *imaginary; /* `imaginary` may be NULL */
} Complex;

static const Node *counting(Graph *g, Size count, DType t) { return node_cast(g, ops_count(g, count), t); }

/* exp(sign * 2 pi i * row * column / n) */
static Complex roots_of_unity(Graph *g, int64_t rows, int64_t columns, int64_t n, double sign, DType t) {
    const Node *turns = mul(g, ops_unsqueeze(g, counting(g, rows, DT_I64), 1), counting(g, columns, DT_I64));
    turns = node_cast(g, node_binary(g, OP_REM, turns, node_int(g, DT_I64, n)), DT_F64);
    const Node *angle = times(g, turns, sign * 2 * M_PI / (double)n);
    /* sin(pi) must be exactly 0, or a real signal's highest frequency gets a phase of pi or -pi by chance. */
    const Node *is_half_turn = equal(g, turns, like(g, turns, (double)n / 2));
    const Node *sine = or_zero(g, invert(g, is_half_turn), node_unary(g, OP_SIN, angle));
    return (Complex){node_cast(g, node_unary(g, OP_COS, angle), t), node_cast(g, sine, t)};
}

static Complex product(Graph *g, const Node *(*by)(Graph *, const Node *, const Node *), Complex a, Complex b) {
    Complex y = {by(g, a.real, b.real), by(g, a.real, b.imaginary)};
    if (!a.imaginary) return y;
    return (Complex){sub(g, y.real, by(g, a.imaginary, b.imaginary)), add(g, y.imaginary, by(g, a.imaginary, b.real))};
}

/* Reads x as [rows, first, second], swaps the last two axes, and gives it a new shape. */
static Complex regroup(Graph *g, Complex x, Shape from, Shape to) {
    x.real = node_reshape(g, ops_transpose(g, node_reshape(g, x.real, from)), to);
    if (x.imaginary) x.imaginary = node_reshape(g, ops_transpose(g, node_reshape(g, x.imaginary, from)), to);
    return x;
}

/* The first `kept` frequencies along the last axis, by Cooley and Tukey's method. */
static Complex transform(Graph *g, Complex x, int64_t kept, double sign) {
    Shape shape = x.real->shape;
    int last = shape.rank - 1;
    int64_t n = shape.dims[last], a = (int64_t)sqrt((double)n);
    Size rows = size_span(g, shape, 0, last);
    while (n % a) a--;
    if (n <= LONGEST_DIRECT || a == 1)
        return product(g, node_matmul, x, roots_of_unity(g, n, kept, n, sign, x.real->dtype));
    int64_t b = n / a;
    x = transform(g, regroup(g, x, SHAPE(rows, a, b), SHAPE(rows, b, a)), a, sign);
    x = product(g, mul, x, roots_of_unity(g, b, a, n, sign, x.real->dtype));
    x = transform(g, regroup(g, x, SHAPE(rows, b, a), SHAPE(rows, a, b)), b, sign);
    x = regroup(g, x, SHAPE(rows, a, b), shape);
    return (Complex){node_slice(g, x.real, last, 0, kept, 1), node_slice(g, x.imaginary, last, 0, kept, 1)};
}

/* One part of x as [rows, length]. With `mirror`, the upper half is the lower one reflected, times that sign. */
static const Node *rows_of(Graph *g, const Node *x, int part, int64_t length, double mirror) {
    int last = x->shape.rank - 1;
    x = ops_merge_axes(g, ops_at(g, x, last, part), 0, last - 1);
    int64_t given = mirror != 0 ? length / 2 + 1 : length;
    x = ops_pad_axis(g, x, 1, 0, size_sub(g, given, x->shape.dims[1]), NULL);
    return CONCAT(g, 1, x, times(g, node_slice(g, x, 1, length - given, length - given, -1), mirror));
}

const Node *ops_fourier(Graph *g, const Node *x, int axis, int64_t length, bool inverse, bool one_sided) {
    int last = x->shape.rank - 1;
    int64_t part_count = last < 0 ? 0 : size_fixed(g, x->shape.dims[last], "whether the data is real or complex");
    REQUIRE(g, axis >= 0 && axis < last && (part_count == 1 || part_count == 2) && dtype_is_float(x->dtype),
            "cannot transform axis %d of %s %s", axis, dtype_name(x->dtype), shape_text(x->shape).text);
    size_fixed(g, length, "the length of a transform");
    REQUIRE(g, length > 0 && length <= INT32_MAX, "a transform cannot have length %" PRId64, length);
    const Node *moved = ops_move_axis(g, widen(g, x), axis, last - 1);
    bool to_real = inverse && one_sided;
    int64_t kept = one_sided && !inverse ? length / 2 + 1 : length;
    Complex y = {rows_of(g, moved, 0, length, to_real), NULL};
    if (part_count == 2) y.imaginary = rows_of(g, moved, 1, length, -to_real);
    y = transform(g, y, kept, inverse ? 1 : -1);
    const Node *parts = ops_stack(g, (const Node *[]){y.real, y.imaginary}, to_real ? 1 : 2, 2);
    parts = node_reshape(g, parts, shape_with(shape_with(moved->shape, last - 1, kept), last, to_real ? 1 : 2));
    return node_cast(g, ops_move_axis(g, times(g, parts, inverse ? 1 / (double)length : 1), last - 1, axis), x->dtype);
}

const Node *ops_frames(Graph *g, const Node *x, int64_t length, int64_t step) {
    const Size *in = x->shape.dims;
    size_fixed(g, length, "the length of a frame");
    REQUIRE(g,
            x->shape.rank == 3 && length > 0 && size_at_most(g, size_number(length), in[1]) && step > 0 &&
                step <= INT32_MAX,
            "cannot cut %s into frames of %" PRId64 " at every %" PRId64, shape_text(x->shape).text, length, step);
    REQUIRE_SIZES(g, x, size_at_most, length, in[1], "a frame of {1} does not fit a signal of {2}");
    const Stride along[] = {{1, 1U << 0}, {(int32_t)step, 1U << 1}, {1, 1U << 1}, {1, 1U << 2}};
    return node_arrange(g, x, SHAPE(in[0], size_div(g, size_add(g, in[1], step - length), step), length, in[2]), along,
                        NULL);
}

const Node *ops_cosine_window(Graph *g, Size size, Size period, const double terms[3]) {
    const Node *angle = divide(g, times(g, counting(g, size, DT_F64), 2 * M_PI), size_as(g, period, DT_F64));
    const Node *first = times(g, node_unary(g, OP_COS, angle), -terms[1]);
    return plus(g, add(g, first, times(g, node_unary(g, OP_COS, times(g, angle, 2)), terms[2])), terms[0]);
}

const Node *ops_mel_filters(Graph *g, int64_t bands, int64_t length, double sample_rate, double low_hertz,
                            double high_hertz) {
    require_shape(g, SHAPE(bands));
    require_shape(g, SHAPE(length));
    /* Mels are a multiple of log(1 + hertz / 700), and the multiple cancels. */
    double low = log1p(low_hertz / 700), step = (log1p(high_hertz / 700) - low) / ((double)bands + 2);
    const Node *hertz =
        times(g, node_unary(g, OP_EXPM1, plus(g, times(g, counting(g, bands + 2, DT_F64), step), low)), 700);
    const Node *corners = node_unary(g, OP_FLOOR, times(g, hertz, ((double)length + 1) / sample_rate));
    const Node *left = node_slice(g, corners, 0, 0, bands, 1), *top = node_slice(g, corners, 0, 1, bands, 1);
    const Node *right = node_slice(g, corners, 0, 2, bands, 1),
               *bin = ops_unsqueeze(g, counting(g, length / 2 + 1, DT_F64), 1);
    const Node *foot = node_select(g, less(g, bin, top), left, right);
    const Node *slope = divide(g, sub(g, bin, foot), sub(g, top, foot));
    return node_select(g, equal(g, bin, top), like(g, bin, 1),
                       or_zero(g, both(g, less(g, left, bin), less(g, bin, right)), slope));
}
