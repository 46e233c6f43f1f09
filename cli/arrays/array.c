#include "arrays/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read and written as their low bytes");

typedef enum {
    IEEE,      /* the top exponent is infinity or NaN */
    ONES_NAN,  /* no infinity; all ones is NaN */
    MINUS_NAN, /* no infinity; negative zero is NaN */
    FINITE
} Specials;

typedef struct {
    int exponent_bits, fraction_bits, bias;
    Specials specials;
} FloatFormat;

static const FloatFormat narrow_floats[] = {
    [SPRAT_FLOAT16] = {5, 10, 15, IEEE},         [SPRAT_BFLOAT16] = {8, 7, 127, IEEE},
    [SPRAT_FLOAT8_E4M3FN] = {4, 3, 7, ONES_NAN}, [SPRAT_FLOAT8_E4M3FNUZ] = {4, 3, 8, MINUS_NAN},
    [SPRAT_FLOAT8_E5M2] = {5, 2, 15, IEEE},      [SPRAT_FLOAT8_E5M2FNUZ] = {5, 2, 16, MINUS_NAN},
    [SPRAT_FLOAT4_E2M1] = {2, 1, 1, FINITE},     [SPRAT_FLOAT8_E8M0] = {8, 0, 127, ONES_NAN},
};

static double decode_float(FloatFormat format, uint64_t bits) {
    uint64_t sign = 1U << (format.exponent_bits + format.fraction_bits), one = 1U << format.fraction_bits;
    uint64_t magnitude = bits & (sign - 1), fraction = magnitude % one;
    int exponent = (int)(magnitude / one);
    if (format.specials == ONES_NAN && magnitude == sign - 1) return NAN;
    if (format.specials == MINUS_NAN && bits == sign) return NAN;
    double value;
    if (format.specials == IEEE && exponent == (1 << format.exponent_bits) - 1)
        value = fraction ? NAN : INFINITY;
    else if (exponent == 0 && format.fraction_bits > 0)
        value = ldexp((double)fraction, 1 - format.bias - format.fraction_bits);
    else
        value = ldexp((double)(one + fraction), exponent - format.bias - format.fraction_bits);
    return bits & sign ? -value : value;
}

bool type_is_float(sprat_dtype dtype) {
    return dtype == SPRAT_FLOAT32 || dtype == SPRAT_FLOAT64 ||
           ((int)dtype < COUNT(narrow_floats) && narrow_floats[dtype].exponent_bits > 0);
}

bool type_is_unsigned(sprat_dtype dtype) { return dtype == SPRAT_BOOL || sprat_dtype_name(dtype)[0] == 'u'; }

int type_bits(sprat_dtype dtype) {
    if (dtype == SPRAT_INT2 || dtype == SPRAT_UINT2) return 2;
    if (dtype == SPRAT_INT4 || dtype == SPRAT_UINT4 || dtype == SPRAT_FLOAT4_E2M1) return 4;
    return 8 * (int)sprat_dtype_size(dtype);
}

void arrays_push(Pool *pool, Arrays *arrays, Array array) {
    bool is_full = (arrays->count & (arrays->count - 1)) == 0; /* capacities are powers of two */
    if (is_full) {
        Array *items = POOL_NEW(pool, Array, arrays->count ? 2 * arrays->count : 1);
        if (arrays->count) memcpy(items, arrays->items, (size_t)arrays->count * sizeof *items);
        arrays->items = items;
    }
    arrays->items[arrays->count++] = array;
}

int64_t tensor_count(const sprat_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] < 0 || __builtin_mul_overflow(count, tensor->dims[axis], &count)) return -1;
    return count <= INT64_MAX / 128 ? count : -1;
}

void tensor_allocate(Pool *pool, sprat_tensor *tensor) {
    tensor->data = pool_alloc(pool, (size_t)tensor_count(tensor), sprat_dtype_size(tensor->dtype));
}

static uint64_t element_bits(const sprat_tensor *tensor, int64_t index) {
    size_t size = sprat_dtype_size(tensor->dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + (size_t)index * size, size);
    return bits;
}

int64_t tensor_integer(const sprat_tensor *tensor, int64_t index) {
    uint64_t bits = element_bits(tensor, index);
    if (type_is_unsigned(tensor->dtype)) return (int64_t)bits;
    uint64_t sign = (uint64_t)1 << (8 * sprat_dtype_size(tensor->dtype) - 1);
    return (int64_t)((bits ^ sign) - sign);
}

double tensor_element(const sprat_tensor *tensor, int64_t index) {
    if (tensor->dtype == SPRAT_FLOAT32) return ((const float *)tensor->data)[index];
    if (tensor->dtype == SPRAT_FLOAT64) return ((const double *)tensor->data)[index];
    if (type_is_float(tensor->dtype)) return decode_float(narrow_floats[tensor->dtype], element_bits(tensor, index));
    if (type_is_unsigned(tensor->dtype)) return (double)element_bits(tensor, index);
    return (double)tensor_integer(tensor, index);
}

const char *element_text(Pool *pool, const sprat_tensor *tensor, int64_t index) {
    if (type_is_float(tensor->dtype)) return pool_format(pool, "%.7g", tensor_element(tensor, index));
    if (type_is_unsigned(tensor->dtype)) return pool_format(pool, "%" PRIu64, (uint64_t)tensor_integer(tensor, index));
    return pool_format(pool, "%" PRId64, tensor_integer(tensor, index));
}

const char *port_text(Pool *pool, const sprat_port *port) {
    const char *sizes = port->rank < 0 ? "..." : "";
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis] ? port->dim_names[axis] : "?";
        const char *size = port->dims[axis] < 0 ? name : pool_format(pool, "%" PRId64, port->dims[axis]);
        sizes = pool_format(pool, "%s%s%s", sizes, axis ? ", " : "", size);
    }
    const char *type = sprat_dtype_name(port->dtype);
    return pool_format(pool, "%s[%s]", type ? type : "?", sizes);
}

const char *tensor_text(Pool *pool, const sprat_tensor *tensor) {
    sprat_port port = {.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(port.dims, tensor->dims, sizeof port.dims);
    return port_text(pool, &port);
}

bool array_is_usable(const Array *array, sprat_error *err) {
    if (!array->unusable) return true;
    if (!*array->name) return FAIL(err, SPRAT_UNSUPPORTED, "the array %s", array->unusable);
    return FAIL(err, SPRAT_UNSUPPORTED, "array '%s' %s", array->name, array->unusable);
}

const Array *arrays_choose(const Arrays *arrays, const char *name, sprat_error *err) {
    char names[sizeof err->message] = "";
    for (int i = 0; i < arrays->count; i++) {
        if (arrays->count == 1 || strcmp(arrays->items[i].name, name) == 0)
            return array_is_usable(&arrays->items[i], err) ? &arrays->items[i] : NULL;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s'%s'", i ? ", " : "", arrays->items[i].name);
    }
    failure_set(err, SPRAT_INVALID, "no array is named '%s'; the file has %s", name, *names ? names : "none");
    return NULL;
}
