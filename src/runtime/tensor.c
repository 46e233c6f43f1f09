#include "runtime/tensor.h"

#include "base/dtype.h"
#include "device/cpu/host.h"
#include <inttypes.h>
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

static bool is_kept(int64_t value, DType type) {
    Scalar stored = scalar_cast(DT_I64, type, (Scalar){.i = value});
    return scalar_cast(type, DT_I64, stored).i == value && (value >= 0 || type != DT_U64) &&
           !(dtype_is_float(type) && (stored.f >= 0x1p63 || stored.f < -0x1p63));
}

sprat_status tensor_check_conversion(const sprat_tensor *tensor, sprat_dtype type, sprat_error *err) {
    if (tensor->dtype == type) return SPRAT_OK;
    DType to = dtype_holding(type);
    bool is_number = dtype_info[to].public_type == type && to != DT_BOOL;
    bool narrows =
        (tensor->dtype == SPRAT_FLOAT64 && dtype_is_float(to)) || (tensor->dtype == SPRAT_FLOAT32 && dtype_is_half(to));
    if (narrows) return SPRAT_OK;
    if (tensor->dtype != SPRAT_INT64 || !is_number)
        return error_set(err, SPRAT_INVALID, "expected type %s, got %s", sprat_dtype_name(type),
                         sprat_dtype_name(tensor->dtype));
    for (int64_t i = 0, count = shape_count(tensor_shape(tensor)); i < count; i++) {
        int64_t value = scalar_load(DT_I64, tensor->data, i).i;
        if (!is_kept(value, to))
            return error_set(err, SPRAT_INVALID,
                             "expected type %s, got int64 with the value %" PRId64 ", which does not fit",
                             sprat_dtype_name(type), value);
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
    for (int64_t i = from == DT_F32 && to == DT_F16 ? narrow_quickly(tensor->data, result, count) : 0; i < count; i++) {
        Scalar value = scalar_load(from, tensor->data, i);
        scalar_store(to, result, i, dtype_is_float(from) ? value : scalar_cast(from, to, value));
    }
}
