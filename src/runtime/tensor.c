#include "runtime/tensor.h"

#include "base/dtype.h"
#include "device/cpu/host.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

Shape tensor_shape(const sprat_tensor *tensor) {
    Shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, (size_t)shape.rank * sizeof *shape.dims);
    return shape;
}

sprat_tensor tensor_of(sprat_dtype type, Shape shape, const void *data) {
    sprat_tensor tensor = {.dtype = type, .rank = shape.rank, .data = (void *)data};
    memcpy(tensor.dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    return tensor;
}

/* -1 if the shape is impossible. */
static int64_t checked_bytes(const sprat_tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > MAX_RANK) return -1;
    int64_t count = shape_count(tensor_shape(tensor));
    return count < 0 || count > INT64_MAX / 8 ? -1 : count * (int64_t)sprat_dtype_size(tensor->dtype);
}

size_t sprat_tensor_bytes(const sprat_tensor *tensor) { return tensor ? (size_t)max64(checked_bytes(tensor), 0) : 0; }

sprat_status tensor_check(const sprat_tensor *tensor, bool must_be_on_host, sprat_error *err) {
    if (!tensor) return error_set(err, SPRAT_INVALID, "the tensor is NULL");
    if (!sprat_dtype_name(tensor->dtype))
        return error_set(err, SPRAT_INVALID, "there is no element type %d", tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return error_set(err, SPRAT_INVALID, "a rank of %d is not between 0 and %d", tensor->rank, MAX_RANK);
    int64_t bytes = checked_bytes(tensor);
    if (bytes < 0)
        return error_set(err, SPRAT_INVALID, "the shape %s is impossible", shape_text(tensor_shape(tensor)).text);
    if (bytes && !tensor->data) return error_set(err, SPRAT_INVALID, "the tensor's data is NULL");
    if (tensor->memory != SPRAT_HOST && (must_be_on_host || tensor->memory != SPRAT_DEVICE))
        return error_set(err, SPRAT_INVALID, "the tensor must be in host memory");
    return SPRAT_OK;
}

/* Whether the elements are the numbers that their holding type says. Those of the narrow floats are only bits. */
static bool is_plain(sprat_dtype type) { return dtype_info[dtype_holding(type)].public_type == type; }

static bool is_narrow_int(sprat_dtype type) {
    return type == SPRAT_INT4 || type == SPRAT_UINT4 || type == SPRAT_INT2 || type == SPRAT_UINT2;
}

static bool is_negative(DType type, Scalar value) {
    return dtype_is_float(type) ? value.f < 0 : dtype_is_signed(type) && value.i < 0;
}

/* Casts to an integer saturate, so one that overflowed on its way out could come back right. */
static bool is_kept(Scalar value, DType from, DType to) {
    Scalar stored = scalar_cast(from, to, value), back = scalar_cast(to, from, stored);
    if (dtype_is_float(from)) return back.f == value.f || value.f != value.f;
    if (dtype_is_float(to) && (isinf(stored.f) || stored.f >= ldexp(1, 8 * dtype_size(from) - dtype_is_signed(from))))
        return false;
    return back.i == value.i && is_negative(to, stored) == is_negative(from, value);
}

static bool keeps_every_value(DType from, DType to) {
    if (from == DT_BOOL) return true;
    return dtype_size(to) > dtype_size(from) && !(dtype_is_signed(from) && dtype_is_unsigned(to));
}

sprat_status tensor_check_conversion(const sprat_tensor *tensor, sprat_dtype type, sprat_error *err) {
    if (tensor->dtype == type) return SPRAT_OK;
    DType from = dtype_holding(tensor->dtype), to = dtype_holding(type);
    bool are_numbers = (is_plain(tensor->dtype) || is_narrow_int(tensor->dtype)) && is_plain(type);
    if (!are_numbers || (dtype_is_float(from) && !dtype_is_float(to)))
        return error_set(err, SPRAT_INVALID, "expected type %s, got %s", sprat_dtype_name(type),
                         sprat_dtype_name(tensor->dtype));
    if (from == DT_F32 || from == DT_F64 || keeps_every_value(from, to)) return SPRAT_OK;
    for (int64_t i = 0, count = shape_count(tensor_shape(tensor)); i < count; i++) {
        Scalar value = scalar_load(from, tensor->data, i);
        if (is_kept(value, from, to)) continue;
        char digits[32];
        if (dtype_is_float(from))
            snprintf(digits, sizeof digits, "%g", value.f);
        else
            snprintf(digits, sizeof digits, from == DT_U64 ? "%" PRIu64 : "%" PRId64, value.i);
        return error_set(err, SPRAT_INVALID, "expected type %s, got %s with the value %s, which does not fit",
                         sprat_dtype_name(type), sprat_dtype_name(tensor->dtype), digits);
    }
    return SPRAT_OK;
}

/* float32 to float16 is on the path of every step for some callers. This returns how many elements it did. */
#if defined(__x86_64__)
#include <immintrin.h>
__attribute__((target("avx,f16c"))) static int64_t narrow_with_f16c(const char *from, char *to, int64_t count) {
    for (int64_t i = 0; i + 8 <= count; i += 8) {
        __m256 floats;
        memcpy(&floats, from + 4 * i, sizeof floats);
        __m128i halves = _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
        memcpy(to + 2 * i, &halves, sizeof halves);
    }
    return count / 8 * 8;
}

static int64_t narrow_quickly(const char *from, char *to, int64_t count) {
    return host_rank("cpu:x86-64-v3") ? narrow_with_f16c(from, to, count) : 0;
}
#else
static int64_t narrow_quickly(const char *from, char *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + 4 * i, sizeof value);
        ((__fp16 *)to)[i] = (__fp16)value;
    }
    return count;
}
#endif

void tensor_convert(const sprat_tensor *tensor, sprat_dtype type, void *result) {
    DType from = dtype_holding(tensor->dtype), to = dtype_holding(type);
    int64_t count = shape_count(tensor_shape(tensor));
    if (from == to) {
        if (count) memmove(result, tensor->data, (size_t)(count * dtype_size(to)));
        return;
    }
    if (from == DT_U8 && to == DT_F32) { /* a camera's frame */
        for (int64_t i = 0; i < count; i++) ((float *)result)[i] = ((const uint8_t *)tensor->data)[i];
        return;
    }
    for (int64_t i = from == DT_F32 && to == DT_F16 ? narrow_quickly(tensor->data, result, count) : 0; i < count; i++) {
        Scalar value = scalar_load(from, tensor->data, i);
        scalar_store(to, result, i, dtype_is_float(from) ? value : scalar_cast(from, to, value));
    }
}
