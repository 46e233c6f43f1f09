/* The types narrower than 16 bits. They live in bytes: integers as their values, and floats as their bits. */
#pragma once

#include "base/dtype.h"

/* Codes leave out the sign. A format without NaN or infinity has its largest code in their place. */
typedef struct {
    sprat_dtype type;
    int fraction_bits, bias;
    int sign, largest, infinity, nan;
} NarrowFormat;

/* NULL unless the type is a narrow float with a sign. */
const NarrowFormat *narrow_format(sprat_dtype type);

/* The "unsigned zero" formats spend the code of -0 on NaN. */
static inline bool has_negative_zero(const NarrowFormat *f) { return f->nan != 0x80; }

static inline bool type_is_narrow(sprat_dtype type) { return dtype_info[dtype_holding(type)].public_type != type; }
bool type_is_narrow_float(sprat_dtype type);

/* The bits that one element takes in an ONNX file. */
int type_bits(sprat_dtype type);

double narrow_float_value(sprat_dtype type, int code);
