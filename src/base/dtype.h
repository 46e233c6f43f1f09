/* The element types that primitives compute with, and single values of them. */
#pragma once

#include "base/common.h"
#include "sprat/types.h"

typedef enum { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT } DTypeKind;

/* name, short name, bytes, kind, public type */
#define DTYPES(X)                                  \
    X(BOOL, "bool", 1, KIND_BOOL, SPRAT_BOOL)      \
    X(I8, "i8", 1, KIND_SIGNED, SPRAT_INT8)        \
    X(I16, "i16", 2, KIND_SIGNED, SPRAT_INT16)     \
    X(I32, "i32", 4, KIND_SIGNED, SPRAT_INT32)     \
    X(I64, "i64", 8, KIND_SIGNED, SPRAT_INT64)     \
    X(U8, "u8", 1, KIND_UNSIGNED, SPRAT_UINT8)     \
    X(U16, "u16", 2, KIND_UNSIGNED, SPRAT_UINT16)  \
    X(U32, "u32", 4, KIND_UNSIGNED, SPRAT_UINT32)  \
    X(U64, "u64", 8, KIND_UNSIGNED, SPRAT_UINT64)  \
    X(F16, "f16", 2, KIND_FLOAT, SPRAT_FLOAT16)    \
    X(BF16, "bf16", 2, KIND_FLOAT, SPRAT_BFLOAT16) \
    X(F32, "f32", 4, KIND_FLOAT, SPRAT_FLOAT32)    \
    X(F64, "f64", 8, KIND_FLOAT, SPRAT_FLOAT64)

#define DTYPE_ENUM(name, ...) DT_##name,
typedef enum { DTYPES(DTYPE_ENUM) DT_COUNT } DType;

typedef struct {
    const char *short_name;
    int size;
    DTypeKind kind;
    sprat_dtype public_type;
} DTypeInfo;
extern const DTypeInfo dtype_info[DT_COUNT];

static inline int dtype_size(DType t) { return dtype_info[t].size; }
static inline bool dtype_is_float(DType t) { return dtype_info[t].kind == KIND_FLOAT; }
static inline bool dtype_is_signed(DType t) { return dtype_info[t].kind == KIND_SIGNED; }
static inline bool dtype_is_unsigned(DType t) { return dtype_info[t].kind == KIND_UNSIGNED; }
static inline bool dtype_is_int(DType t) { return dtype_is_signed(t) || dtype_is_unsigned(t); }
static inline bool dtype_is_narrow_int(DType t) { return dtype_is_int(t) && dtype_size(t) < 4; }
static inline bool dtype_is_half(DType t) { return t == DT_F16 || t == DT_BF16; }
static inline const char *dtype_name(DType t) { return sprat_dtype_name(dtype_info[t].public_type); }

/* Halves are only stored; arithmetic on them is float32. */
static inline DType dtype_widened(DType t) { return dtype_is_half(t) ? DT_F32 : t; }

/* The type that holds a public one. Narrow integers are their values in a byte; narrow floats are their bits. */
DType dtype_holding(sprat_dtype type);

/* `f` for floats; `i` for the rest, extended by the type's sign. */
typedef union {
    double f;
    int64_t i;
    uint64_t u;
} Scalar;

/* `data` need not be aligned. Storing rounds a float to nearest, ties to even, and wraps an integer. */
Scalar scalar_load(DType t, const void *data, int64_t index);
void scalar_store(DType t, void *data, int64_t index, Scalar value);

/* What storing and loading again would give. */
Scalar scalar_narrow(DType t, Scalar value);

/* Floats become integers by truncating and saturating, and NaN becomes 0. */
Scalar scalar_cast(DType from, DType to, Scalar value);

/* Infinities for floats. */
Scalar scalar_lowest(DType t);
Scalar scalar_highest(DType t);

float half_to_float(uint16_t bits);
uint16_t half_from_double(double value);
