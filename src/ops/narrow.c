#include "ops/narrow.h"

#include "ops/indexing.h"
#include <math.h>

IntegerRange integer_range(sprat_dtype type) {
    double count = ldexp(1, type_bits(type)), low = dtype_is_signed(dtype_holding(type)) ? -count / 2 : 0;
    return (IntegerRange){low, low + count - 1};
}

const Node *ops_decode(Graph *g, const Node *x, sprat_dtype type) {
    if (!type_is_narrow_float(type)) return x;
    float *values = NEW(g->job, float, 256);
    for (int code = 0; code < 256; code++) values[code] = (float)narrow_float_value(type, code);
    const Node *codes = ops_flatten(g, node_cast(g, x, DT_I32));
    return node_reshape(g, node_gather(g, node_const(g, DT_F32, SHAPE(256), values), codes, 0), x->shape);
}

static const Node *word(Graph *g, int value) { return node_int(g, DT_I32, value); }
static const Node *exponent_field(Graph *g, const Node *bits) { return node_binary(g, OP_SHR, bits, word(g, 23)); }

/* Scaling by a power of two puts the format's last place at 1, where rounding to a whole number does the work. */
static const Node *encode_float(Graph *g, const Node *x, const NarrowFormat *f, bool saturate) {
    const Node *size = minimum(g, node_unary(g, OP_ABS, x), like(g, x, 0x1p30));
    int lowest = 128 - f->bias;
    const Node *exponent = maximum(g, exponent_field(g, node_bitcast(g, size, DT_I32)), word(g, lowest));
    const Node *scale = node_binary(g, OP_SHL, sub(g, word(g, 254 + f->fraction_bits), exponent), word(g, 23));
    const Node *places = node_cast(g, node_unary(g, OP_ROUND, mul(g, size, node_bitcast(g, scale, DT_F32))), DT_I32);
    const Node *code = add(g, times(g, plus(g, exponent, -lowest), 1 << f->fraction_bits), places);
    code = node_select(g, less(g, word(g, f->largest), code), word(g, saturate ? f->largest : f->infinity), code);
    code = node_select(g, is_nan(g, x), word(g, f->nan), code);

    const Node *negative = is_negative(g, node_bitcast(g, x, DT_I32));
    if (!has_negative_zero(f)) negative = both(g, negative, less(g, word(g, 0), code));
    return node_select(g, negative, node_binary(g, OP_OR, code, word(g, f->sign)), code);
}

static const Node *encode_power(Graph *g, const Node *x, Narrowing narrowing) {
    static const int nudges[] = {[POWER_UP] = (1 << 23) - 1, [POWER_DOWN] = 0, [POWER_NEAREST] = 1 << 22};
    enum { SMALLEST = 1 << 22, INFINITY_BITS = 0x7f800000 };
    const Node *bits = node_binary(g, OP_AND, node_bitcast(g, x, DT_I32), word(g, INT32_MAX));
    const Node *code = exponent_field(g, plus(g, minimum(g, bits, word(g, INFINITY_BITS)), nudges[narrowing.power]));
    code = or_zero(g, less(g, word(g, SMALLEST), bits), code);
    if (narrowing.saturate) return node_select(g, is_nan(g, x), word(g, 0xff), minimum(g, code, word(g, 0xfe)));
    return node_select(g, less(g, bits, word(g, SMALLEST)), word(g, 0xff), code);
}

const Node *ops_encode(Graph *g, const Node *x, sprat_dtype type, Narrowing narrowing) {
    DType holder = dtype_holding(type);
    if (!type_is_narrow(type)) return node_cast(g, x, holder);
    if (type == SPRAT_FLOAT8_E8M0) return node_cast(g, encode_power(g, node_cast(g, x, DT_F32), narrowing), holder);
    if (narrow_format(type))
        return node_cast(g, encode_float(g, node_cast(g, x, DT_F32), narrow_format(type), narrowing.saturate), holder);
    return ops_keep_low_bits(g, node_cast(g, node_cast(g, x, DT_I32), holder), type_bits(type));
}

const Node *ops_keep_low_bits(Graph *g, const Node *bytes, int bits) {
    if (bits == 8) return bytes;
    const Node *unused = like(g, bytes, 8 - bits);
    return node_binary(g, OP_SHR, node_binary(g, OP_SHL, bytes, unused), unused);
}

const Node *ops_unpack_bits(Graph *g, const Node *bytes, int bits) {
    if (bits == 8) return bytes;
    int rank = bytes->shape.rank;
    const Node *shifts = node_cast(g, times(g, ops_count(g, 8 / bits), bits), bytes->dtype);
    const Node *shifted = node_binary(g, OP_SHR, ops_unsqueeze(g, bytes, rank), shifts);
    return ops_merge_axes(g, ops_keep_low_bits(g, shifted, bits), rank - 1, rank + 1);
}
