#include "base/dtype.h"

#include <math.h>
#include <string.h>

#define DTYPE_INFO(name, ...) [DT_##name] = {__VA_ARGS__},
const DTypeInfo dtype_info[DT_COUNT] = {DTYPES(DTYPE_INFO)};

static const struct {
    const char *name;
    DType holder;
} public_types[] = {
    [SPRAT_FLOAT32] = {"float32", DT_F32},
    [SPRAT_UINT8] = {"uint8", DT_U8},
    [SPRAT_INT8] = {"int8", DT_I8},
    [SPRAT_UINT16] = {"uint16", DT_U16},
    [SPRAT_INT16] = {"int16", DT_I16},
    [SPRAT_INT32] = {"int32", DT_I32},
    [SPRAT_INT64] = {"int64", DT_I64},
    [SPRAT_BOOL] = {"bool", DT_BOOL},
    [SPRAT_FLOAT16] = {"float16", DT_F16},
    [SPRAT_FLOAT64] = {"float64", DT_F64},
    [SPRAT_UINT32] = {"uint32", DT_U32},
    [SPRAT_UINT64] = {"uint64", DT_U64},
    [SPRAT_BFLOAT16] = {"bfloat16", DT_BF16},
    [SPRAT_FLOAT8_E4M3FN] = {"float8e4m3fn", DT_U8},
    [SPRAT_FLOAT8_E4M3FNUZ] = {"float8e4m3fnuz", DT_U8},
    [SPRAT_FLOAT8_E5M2] = {"float8e5m2", DT_U8},
    [SPRAT_FLOAT8_E5M2FNUZ] = {"float8e5m2fnuz", DT_U8},
    [SPRAT_UINT4] = {"uint4", DT_U8},
    [SPRAT_INT4] = {"int4", DT_I8},
    [SPRAT_FLOAT4_E2M1] = {"float4e2m1", DT_U8},
    [SPRAT_FLOAT8_E8M0] = {"float8e8m0", DT_U8},
    [SPRAT_UINT2] = {"uint2", DT_U8},
    [SPRAT_INT2] = {"int2", DT_I8},
};

const char *sprat_dtype_name(sprat_dtype dtype) {
    return (unsigned)dtype < (unsigned)COUNT(public_types) ? public_types[dtype].name : NULL;
}

size_t sprat_dtype_size(sprat_dtype dtype) {
    return sprat_dtype_name(dtype) ? (size_t)dtype_size(public_types[dtype].holder) : 0;
}

DType dtype_holding(sprat_dtype type) { return sprat_dtype_name(type) ? public_types[type].holder : DT_U8; }

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float half_to_float(uint16_t bits) {
    uint32_t rest = bits & 0x7fffU;
    float magnitude = rest >= 0x7c00   ? float_from_bits(0x7f800000U | rest << 13)
                      : rest >= 0x0400 ? float_from_bits((rest << 13) + (112U << 23))
                                       : (float)rest * 0x1p-24F;
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Rounds once, straight from double, to a 16-bit float with this many fraction bits. */
static uint16_t round_to_16_bits(double value, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t sign = bits >> 48 & 0x8000, infinity = 0x7fffU >> fraction_bits << fraction_bits;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + (1 << (14 - fraction_bits)) - 1;
    int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 54) return (uint16_t)sign;
    uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    uint64_t magnitude = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

uint16_t half_from_double(double value) { return round_to_16_bits(value, 10); }

#define UNALIGNED(Type)                         \
    struct __attribute__((packed, may_alias)) { \
        Type value;                             \
    }
#define READ(Type) (((const UNALIGNED(Type) *)data)[index].value)
#define WRITE(Type) (((UNALIGNED(Type) *)data)[index].value)

Scalar scalar_load(DType t, const void *data, int64_t index) {
    switch (t) {
    case DT_BOOL: return (Scalar){.i = READ(uint8_t) != 0};
    case DT_I8: return (Scalar){.i = READ(int8_t)};
    case DT_I16: return (Scalar){.i = READ(int16_t)};
    case DT_I32: return (Scalar){.i = READ(int32_t)};
    case DT_U8: return (Scalar){.i = READ(uint8_t)};
    case DT_U16: return (Scalar){.i = READ(uint16_t)};
    case DT_U32: return (Scalar){.i = READ(uint32_t)};
    case DT_F16: return (Scalar){.f = half_to_float(READ(uint16_t))};
    case DT_BF16: return (Scalar){.f = float_from_bits((uint32_t)READ(uint16_t) << 16)};
    case DT_F32: return (Scalar){.f = READ(float)};
    default: return (Scalar){.u = READ(uint64_t)};
    }
}

void scalar_store(DType t, void *data, int64_t index, Scalar value) {
    switch (t) {
    case DT_BOOL: WRITE(uint8_t) = value.u != 0; break;
    case DT_I8:
    case DT_U8: WRITE(uint8_t) = (uint8_t)value.u; break;
    case DT_I16:
    case DT_U16: WRITE(uint16_t) = (uint16_t)value.u; break;
    case DT_I32:
    case DT_U32: WRITE(uint32_t) = (uint32_t)value.u; break;
    case DT_F16: WRITE(uint16_t) = round_to_16_bits(value.f, 10); break;
    case DT_BF16: WRITE(uint16_t) = round_to_16_bits(value.f, 7); break;
    case DT_F32: WRITE(float) = (float)value.f; break;
    default: WRITE(uint64_t) = value.u; break;
    }
}

Scalar scalar_narrow(DType t, Scalar value) {
    uint64_t stored = 0;
    scalar_store(t, &stored, 0, value);
    return scalar_load(t, &stored, 0);
}

Scalar scalar_lowest(DType t) {
    if (dtype_is_float(t)) return (Scalar){.f = -INFINITY};
    return (Scalar){.u = dtype_is_signed(t) ? ~scalar_highest(t).u : 0};
}

Scalar scalar_highest(DType t) {
    if (dtype_is_float(t)) return (Scalar){.f = INFINITY};
    return (Scalar){.u = t == DT_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype_size(t) + dtype_is_signed(t))};
}

static Scalar saturate(DType to, double value) {
    if (isnan(value)) return (Scalar){.i = 0};
    if (value <= (double)scalar_lowest(to).i) return scalar_lowest(to);
    if (value >= (double)scalar_highest(to).u) return scalar_highest(to);
    return to == DT_U64 ? (Scalar){.u = (uint64_t)value} : (Scalar){.i = (int64_t)value};
}

Scalar scalar_cast(DType from, DType to, Scalar value) {
    if (to == DT_BOOL) return (Scalar){.i = dtype_is_float(from) ? value.f != 0 : value.i != 0};
    if (dtype_is_float(from) && !dtype_is_float(to)) return saturate(to, value.f);
    if (!dtype_is_float(from) && dtype_is_float(to)) value.f = from == DT_U64 ? (double)value.u : (double)value.i;
    return scalar_narrow(to, value);
}
