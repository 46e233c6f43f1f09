/* Every tensor here has a row for each block. `b` is the blocks' bytes. */
#include "ops/gguf.h"

#include "ops/indexing.h"
#include "ops/narrow.h"
#include <inttypes.h>
#include <string.h>

static const Node *columns(Graph *g, const Node *b, int at, int count) { return node_slice(g, b, 1, at, count, 1); }

/* Fields of `bits` bits. Each run of `run` bytes gives its lowest fields first, then the next lowest, and so on. */
static const Node *fields(Graph *g, const Node *b, int at, int count, int bits, int run) {
    const Node *runs = ops_unsqueeze(g, ops_split_axis(g, columns(g, b, at, count), 1, count / run), 2);
    const Node *shifts = node_cast(g, ops_along(g, times(g, ops_count(g, 8 / bits), bits), 2, 0), DT_U8);
    const Node *low = ops_keep_low_bits(g, node_binary(g, OP_SHR, runs, shifts), bits);
    return node_cast(g, ops_merge_axes(g, low, 1, 4), DT_F32);
}

/* Fields whose high bits are stored apart from their `bits` low ones. */
static const Node *joined(Graph *g, const Node *low, int bits, const Node *high) {
    return add(g, low, times(g, high, 1 << bits));
}

static const Node *signed_bytes(Graph *g, const Node *b, int at, int count) {
    return node_cast(g, node_cast(g, columns(g, b, at, count), DT_I8), DT_F32);
}

static const Node *float_at(Graph *g, const Node *b, int at, DType t) {
    DType whole = t == DT_F16 ? DT_U16 : DT_U32;
    const Node *bits = NULL;
    for (int i = 0; i < dtype_size(t); i++)
        bits = accumulate(g, bits, times(g, node_cast(g, columns(g, b, at + i, 1), whole), 1 << 8 * i));
    return widen(g, node_bitcast(g, bits, t));
}

static const Node *by_half(Graph *g, const Node *b, int at, const Node *x) {
    return mul(g, float_at(g, b, at, DT_F16), x);
}

/* A value for each of a block's equal parts, repeated to the length of x. */
static const Node *over(Graph *g, const Node *parts, const Node *x) {
    return ops_repeat(g, parts, 1, x->shape.dims[1] / parts->shape.dims[1]);
}

static const Node *scaled(Graph *g, const Node *scales, const Node *x) { return mul(g, over(g, scales, x), x); }

static const Node *uneven_levels(Graph *g, const Node *codes) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return ops_take(g, node_const(g, DT_F32, SHAPE(16), levels), node_cast(g, codes, DT_I32), 0);
}

static const Node *nibbles(Graph *g, const Node *b, int at) { return fields(g, b, at, 16, 4, 16); }
static const Node *five_bits(Graph *g, const Node *b, int at) {
    return joined(g, nibbles(g, b, at + 4), 4, fields(g, b, at, 4, 1, 1));
}

static const Node *q1_0(Graph *g, const Node *b) {
    return by_half(g, b, 0, plus(g, times(g, fields(g, b, 2, 16, 1, 1), 2), -1));
}
static const Node *q2_0(Graph *g, const Node *b) { return by_half(g, b, 0, plus(g, fields(g, b, 2, 16, 2, 1), -1)); }
static const Node *q4_0(Graph *g, const Node *b) { return by_half(g, b, 0, plus(g, nibbles(g, b, 2), -8)); }
static const Node *q4_1(Graph *g, const Node *b) {
    return add(g, by_half(g, b, 0, nibbles(g, b, 4)), float_at(g, b, 2, DT_F16));
}
static const Node *q5_0(Graph *g, const Node *b) { return by_half(g, b, 0, plus(g, five_bits(g, b, 2), -16)); }
static const Node *q5_1(Graph *g, const Node *b) {
    return add(g, by_half(g, b, 0, five_bits(g, b, 4)), float_at(g, b, 2, DT_F16));
}
static const Node *q8_0(Graph *g, const Node *b) { return by_half(g, b, 0, signed_bytes(g, b, 2, 32)); }
static const Node *q8_1(Graph *g, const Node *b) { return by_half(g, b, 0, signed_bytes(g, b, 4, 32)); }
static const Node *q8_k(Graph *g, const Node *b) {
    return mul(g, float_at(g, b, 0, DT_F32), signed_bytes(g, b, 4, 256));
}

static const Node *q2_k(Graph *g, const Node *b) {
    const Node *pairs = nibbles(g, b, 0), *x = fields(g, b, 16, 64, 2, 32);
    return sub(g, scaled(g, by_half(g, b, 80, columns(g, pairs, 0, 16)), x),
               over(g, by_half(g, b, 82, columns(g, pairs, 16, 16)), x));
}

static const Node *q3_k(Graph *g, const Node *b) {
    const Node *scales = plus(g, joined(g, fields(g, b, 96, 8, 4, 8), 4, fields(g, b, 104, 4, 2, 4)), -32);
    const Node *x = plus(g, joined(g, fields(g, b, 32, 64, 2, 32), 2, fields(g, b, 0, 32, 1, 32)), -4);
    return scaled(g, by_half(g, b, 108, scales), x);
}

/* Eight scales (`which` is 0) or minima (1) of 6 bits. The last four keep their top bits in the bytes of the first. */
static const Node *six_bit_factors(Graph *g, const Node *b, int which) {
    const Node *first = node_cast(g, ops_keep_low_bits(g, columns(g, b, 4 + 4 * which, 4), 6), DT_F32);
    const Node *low = columns(g, fields(g, b, 12, 4, 4, 4), 4 * which, 4);
    const Node *high = columns(g, fields(g, b, 4 + 4 * which, 4, 2, 4), 12, 4);
    return by_half(g, b, 2 * which, CONCAT(g, 1, first, joined(g, low, 4, high)));
}

static const Node *scaled_less_minima(Graph *g, const Node *b, const Node *x) {
    return sub(g, scaled(g, six_bit_factors(g, b, 0), x), over(g, six_bit_factors(g, b, 1), x));
}

static const Node *q4_k(Graph *g, const Node *b) { return scaled_less_minima(g, b, fields(g, b, 16, 128, 4, 32)); }
static const Node *q5_k(Graph *g, const Node *b) {
    return scaled_less_minima(g, b, joined(g, fields(g, b, 48, 128, 4, 32), 4, fields(g, b, 16, 32, 1, 32)));
}

static const Node *q6_k(Graph *g, const Node *b) {
    const Node *x = plus(g, joined(g, fields(g, b, 0, 128, 4, 64), 4, fields(g, b, 128, 64, 2, 32)), -32);
    return scaled(g, by_half(g, b, 208, signed_bytes(g, b, 192, 16)), x);
}

static const Node *iq4_nl(Graph *g, const Node *b) { return by_half(g, b, 0, uneven_levels(g, nibbles(g, b, 2))); }
static const Node *iq4_xs(Graph *g, const Node *b) {
    const Node *scales = plus(g, joined(g, fields(g, b, 4, 4, 4, 1), 4, fields(g, b, 2, 2, 2, 1)), -32);
    return scaled(g, by_half(g, b, 0, scales), uneven_levels(g, fields(g, b, 8, 128, 4, 16)));
}

/* A byte is a fraction of 256, whose first digits in base 3 are the codes. */
static const Node *trits(Graph *g, const Node *b, int at, int count, int digits) {
    static const uint8_t powers[] = {1, 3, 9, 27, 81};
    const Node *rest =
        mul(g, ops_unsqueeze(g, columns(g, b, at, count), 1), node_const(g, DT_U8, SHAPE(digits, 1), powers));
    return ops_merge_axes(g, node_unary(g, OP_FLOOR, times(g, node_cast(g, rest, DT_F32), 3.0 / 256)), 1, 3);
}

static const Node *tq1_0(Graph *g, const Node *b) {
    return by_half(g, b, 52,
                   plus(g, CONCAT(g, 1, trits(g, b, 0, 32, 5), trits(g, b, 32, 16, 5), trits(g, b, 48, 4, 4)), -1));
}
static const Node *tq2_0(Graph *g, const Node *b) { return by_half(g, b, 64, plus(g, fields(g, b, 0, 64, 2, 32), -1)); }

/* Unlike a float8e8m0, the highest exponent is a number here. */
static const Node *mxfp4(Graph *g, const Node *b) {
    const Node *exponent = columns(g, b, 0, 1), *lower = minimum(g, exponent, like(g, exponent, 254));
    const Node *x = ops_decode(g, nibbles(g, b, 1), SPRAT_FLOAT4_E2M1);
    return mul(g, ops_decode(g, lower, SPRAT_FLOAT8_E8M0),
               node_select(g, equal(g, exponent, lower), x, times(g, x, 2)));
}

/* The scales are float8e4m3fn without a sign. The code of NaN is 0 here, or 480 if the unused bit is set. */
static const Node *nvfp4(Graph *g, const Node *b) {
    const Node *codes = columns(g, b, 0, 4), *scales = node_unary(g, OP_ABS, ops_decode(g, codes, SPRAT_FLOAT8_E4M3FN));
    scales = node_select(g, is_nan(g, scales), or_zero(g, equal(g, codes, like(g, codes, 255)), like(g, scales, 480)),
                         scales);
    return scaled(g, scales, ops_decode(g, fields(g, b, 4, 32, 4, 8), SPRAT_FLOAT4_E2M1));
}

#define FORMAT(name, elements, bytes) \
    { #name, name, elements, bytes }
static const struct {
    const char *name;
    const Node *(*decode)(Graph *g, const Node *b);
    int elements, bytes;
} formats[] = {
    FORMAT(q1_0, 128, 18),  FORMAT(q2_0, 64, 18),   FORMAT(q4_0, 32, 18),   FORMAT(q4_1, 32, 20),
    FORMAT(q5_0, 32, 22),   FORMAT(q5_1, 32, 24),   FORMAT(q8_0, 32, 34),   FORMAT(q8_1, 32, 36),
    FORMAT(q2_k, 256, 84),  FORMAT(q3_k, 256, 110), FORMAT(q4_k, 256, 144), FORMAT(q5_k, 256, 176),
    FORMAT(q6_k, 256, 210), FORMAT(q8_k, 256, 292), FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136),
    FORMAT(tq1_0, 256, 54), FORMAT(tq2_0, 256, 66), FORMAT(mxfp4, 32, 17),  FORMAT(nvfp4, 64, 36),
};

const Node *ops_decode_gguf(Graph *g, const Node *bytes, const char *format, Shape shape) {
    for (int i = 0; i < COUNT(formats); i++) {
        if (strcmp(formats[i].name, format) != 0) continue;
        int64_t blocks = shape_count(shape) / formats[i].elements;
        REQUIRE(g, shape.rank > 0 && shape.dims[shape.rank - 1] % formats[i].elements == 0,
                "the rows of shape %s are not whole blocks of %d", shape_text(shape).text, formats[i].elements);
        REQUIRE(g,
                bytes->dtype == DT_U8 &&
                    size_fixed(g, bytes->count, "the number of packed bytes") == blocks * formats[i].bytes,
                "shape %s needs %" PRId64 " bytes of %s, but the input is %s %s", shape_text(shape).text,
                blocks * formats[i].bytes, format, dtype_name(bytes->dtype), shape_text(bytes->shape).text);
        return node_reshape(g, formats[i].decode(g, node_reshape(g, bytes, SHAPE(blocks, formats[i].bytes))), shape);
    }
    job_fail(g->job, SPRAT_UNSUPPORTED, "the GGUF format '%s' is not supported", format);
}
