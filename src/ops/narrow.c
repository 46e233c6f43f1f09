#include "ops/narrow.h"

#include "ops/indexing.h"
#include <math.h>

/* Codes leave out the sign. A format without NaN or infinity has its largest code in their place. */
typedef struct {
    sprat_dtype type;
    int fraction_bits, bias;
    int sign, largest, infinity, nan;
} Format;

static const Format formats[] = {
    {SPRAT_FLOAT8_E4M3FN, 3, 7, 0x80, 0x7e, 0x7f, 0x7f}, {SPRAT_FLOAT8_E4M3FNUZ, 3, 8, 0x80, 0x7f, 0x80, 0x80},
    {SPRAT_FLOAT8_E5M2, 2, 15, 0x80, 0x7b, 0x7c, 0x7e},  {SPRAT_FLOAT8_E5M2FNUZ, 2, 16, 0x80, 0x7f, 0x80, 0x80},
    {SPRAT_FLOAT4_E2M1, 1, 1, 0x8, 0x7, 0x7, 0x8},
};

static const Format *format_of(sprat_dtype type) {
    for (int i = 0; i < COUNT(formats); i++)
        if (formats[i].type == type) return &formats[i];
    return NULL;
}

/* The "unsigned zero" formats spend the code of -0 on NaN. */
static bool has_negative_zero(const Format *f) { return f->nan != 0x80; }

bool type_is_narrow_float(sprat_dtype type) { return format_of(type) || type == SPRAT_FLOAT8_E8M0; }

int type_bits(sprat_dtype type) {
    if (type == SPRAT_INT4 || type == SPRAT_UINT4 || type == SPRAT_FLOAT4_E2M1) return 4;
    return type == SPRAT_INT2 || type == SPRAT_UINT2 ? 2 : 8 * (int)sprat_dtype_size(type);
}

IntegerRange integer_range(sprat_dtype type) {
    double count = ldexp(1, type_bits(type)), low = dtype_is_signed(dtype_holding(type)) ? -count / 2 : 0;
    return (IntegerRange){low, low + count - 1};
}

static double value_of_code(const Format *f, int code) {
    if (!f) return code == 0xff ? NAN : ldexp(1, code - 127);
    int rest = code & (f->sign - 1), exponent = rest >> f->fraction_bits, unit = 1 << f->fraction_bits;
    double size = ldexp(rest % unit + (exponent ? unit : 0), (exponent ? exponent : 1) - f->bias - f->fraction_bits);
    if (rest > f->largest) size = rest == f->infinity && rest != f->nan ? INFINITY : NAN;
    if (code == f->nan && !has_negative_zero(f)) return NAN;
    return code & f->sign ? -size : size;
}

const Node *ops_decode(Graph *g, const Node *x, sprat_dtype type) {
    if (!type_is_narrow_float(type)) return x;
    float *values = NEW(g->job, float, 256);
    for (int code = 0; code < 256; code++) values[code] = (float)value_of_code(format_of(type), code);
    const Node *codes = ops_flatten(g, node_cast(g, x, DT_I32));
    return node_reshape(g, node_gather(g, node_const(g, DT_F32, SHAPE(256), values), codes, 0), x->shape);
}

static const Node *word(Graph *g, int value) { return node_int(g, DT_I32, value); }
static const Node *exponent_field(Graph *g, const Node *bits) { return node_binary(g, OP_SHR, bits, word(g, 23)); }

/* Scaling by a power of two puts the format's last place at 1, where rounding to a whole number does the work. */
static const Node *encode_float(Graph *g, const Node *x, const Format *f, bool saturate) {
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
    if (format_of(type))
        return node_cast(g, encode_float(g, node_cast(g, x, DT_F32), format_of(type), narrowing.saturate), holder);
    return ops_keep_low_bits(g, node_cast(g, node_cast(g, x, DT_I32), holder), type_bits(type));
}

const Node *ops_keep_low_bits(Graph *g, const Node *bytes, int bits) {
    if (bits == 8) return bytes;
    const Node *unused = like(g, bytes, 8 - bits);
    return node_binary(g, OP_SHR, node_binary(g, OP_SHL, bytes, unused), unused);
}

const Node *ops_unpack_bits(Graph *g, const Node *bytes, int bits) {
    int rank = bytes->shape.rank;
    const Node *shifts = node_cast(g, times(g, ops_count(g, 8 / bits), bits), bytes->dtype);
    const Node *shifted = node_binary(g, OP_SHR, ops_unsqueeze(g, bytes, rank), shifts);
    return ops_merge_axes(g, ops_keep_low_bits(g, shifted, bits), rank - 1, rank + 1);
}
