#include "base/narrow.h"

#include <math.h>

static const NarrowFormat formats[] = {
    {SPRAT_FLOAT8_E4M3FN, 3, 7, 0x80, 0x7e, 0x7f, 0x7f}, {SPRAT_FLOAT8_E4M3FNUZ, 3, 8, 0x80, 0x7f, 0x80, 0x80},
    {SPRAT_FLOAT8_E5M2, 2, 15, 0x80, 0x7b, 0x7c, 0x7e},  {SPRAT_FLOAT8_E5M2FNUZ, 2, 16, 0x80, 0x7f, 0x80, 0x80},
    {SPRAT_FLOAT4_E2M1, 1, 1, 0x8, 0x7, 0x7, 0x8},
};

const NarrowFormat *narrow_format(sprat_dtype type) {
    for (int i = 0; i < COUNT(formats); i++)
        if (formats[i].type == type) return &formats[i];
    return NULL;
}

bool type_is_narrow_float(sprat_dtype type) { return narrow_format(type) || type == SPRAT_FLOAT8_E8M0; }

int type_bits(sprat_dtype type) {
    if (type == SPRAT_INT4 || type == SPRAT_UINT4 || type == SPRAT_FLOAT4_E2M1) return 4;
    return type == SPRAT_INT2 || type == SPRAT_UINT2 ? 2 : 8 * (int)sprat_dtype_size(type);
}

double narrow_float_value(sprat_dtype type, int code) {
    const NarrowFormat *f = narrow_format(type);
    if (!f) return code == 0xff ? NAN : ldexp(1, code - 127);
    int rest = code & (f->sign - 1), exponent = rest >> f->fraction_bits, unit = 1 << f->fraction_bits;
    double size = ldexp(rest % unit + (exponent ? unit : 0), (exponent ? exponent : 1) - f->bias - f->fraction_bits);
    if (rest > f->largest) size = rest == f->infinity && rest != f->nan ? INFINITY : NAN;
    if (code == f->nan && !has_negative_zero(f)) return NAN;
    return code & f->sign ? -size : size;
}
