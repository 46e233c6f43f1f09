/* A .pb file is one ONNX TensorProto. */
#include "arrays/formats.h"
#include "support/wire.h"

#include <inttypes.h>
#include <string.h>

enum {
    DIMS = 1,
    DATA_TYPE = 2,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13
};

static bool damaged(sprat_error *err) {
    return FAIL(err, SPRAT_DAMAGED, "the file is cut off, or is no .npy, .npz or ONNX tensor file");
}

/* Elements narrower than a byte share one, the first in its low bits. A unit is that byte, or else one element. */
static int elements_per_unit(sprat_dtype dtype) { return type_bits(dtype) < 8 ? 8 / type_bits(dtype) : 1; }

static int64_t unit_count(const sprat_tensor *tensor) {
    int per_unit = elements_per_unit(tensor->dtype);
    return (tensor_count(tensor) + per_unit - 1) / per_unit;
}

static void store_unit(const sprat_tensor *tensor, int64_t unit, uint64_t bits) {
    int per_unit = elements_per_unit(tensor->dtype);
    for (int i = 0; i < per_unit && unit * per_unit + i < tensor_count(tensor); i++)
        tensor_set_bits(tensor, unit * per_unit + i, bits >> i * type_bits(tensor->dtype));
}

static bool read_dims(Span list, sprat_tensor *tensor, sprat_error *err) {
    for (uint64_t size; list.size;) {
        if (!wire_read_number(&list, WIRE_VARINT, &size)) return damaged(err);
        if (tensor->rank == SPRAT_MAX_RANK) return FAIL(err, SPRAT_LIMIT, "more than %d axes", SPRAT_MAX_RANK);
        tensor->dims[tensor->rank++] = (int64_t)size;
    }
    return true;
}

static bool read_header(Pool *pool, Span file, Array *array, Span *raw, sprat_error *err) {
    uint64_t dtype = 0;
    for (WireField field; file.size;) {
        if (!wire_read_field(&file, &field)) return damaged(err);
        if (field.number == DIMS && !read_dims(field.bytes, &array->tensor, err)) return false;
        if (field.number == DATA_TYPE && !wire_read_number(&field.bytes, field.type, &dtype)) return damaged(err);
        if (field.number == NAME) array->name = pool_string(pool, field.bytes);
        if (field.number == RAW_DATA) *raw = field.bytes;
        if (field.number == EXTERNAL_DATA) return FAIL(err, SPRAT_UNSUPPORTED, "the elements are in another file");
    }
    if (dtype == 0 || dtype > UINT8_MAX || tensor_count(&array->tensor) < 0) return damaged(err);
    array->tensor.dtype = (sprat_dtype)dtype;
    if (sprat_dtype_size(array->tensor.dtype)) return true;
    return FAIL(err, SPRAT_UNSUPPORTED, "ONNX type %d is no boolean, integer or real float", (int)dtype);
}

static bool read_raw(Pool *pool, Span raw, sprat_tensor *tensor, sprat_error *err) {
    size_t needed = (size_t)unit_count(tensor) * sprat_dtype_size(tensor->dtype);
    if (raw.size != needed)
        return FAIL(err, SPRAT_DAMAGED, "%s needs %zu bytes, and the file has %zu", tensor_text(pool, tensor), needed,
                    raw.size);
    tensor_allocate(pool, tensor);
    if (type_bits(tensor->dtype) < 8 || tensor->dtype == SPRAT_BOOL)
        for (size_t i = 0; i < raw.size; i++) store_unit(tensor, (int64_t)i, raw.data[i]);
    else
        memcpy(tensor->data, raw.data, raw.size);
    return true;
}

static WireField typed_field(sprat_dtype dtype) {
    switch (dtype) {
    case SPRAT_FLOAT32: return (WireField){.number = FLOAT_DATA, .type = WIRE_FIXED32};
    case SPRAT_FLOAT64: return (WireField){.number = DOUBLE_DATA, .type = WIRE_FIXED64};
    case SPRAT_INT64: return (WireField){.number = INT64_DATA, .type = WIRE_VARINT};
    case SPRAT_UINT32:
    case SPRAT_UINT64: return (WireField){.number = UINT64_DATA, .type = WIRE_VARINT};
    default: return (WireField){.number = INT32_DATA, .type = WIRE_VARINT}; /* narrow floats as their bits */
    }
}

static bool read_typed(Pool *pool, Span file, sprat_tensor *tensor, sprat_error *err) {
    WireField wanted = typed_field(tensor->dtype);
    int64_t needed = unit_count(tensor), found = 0;
    bool may_be_complete = (uint64_t)needed <= file.size;
    if (may_be_complete) tensor_allocate(pool, tensor);
    for (WireField field; wire_read_field(&file, &field);) {
        for (uint64_t bits; field.number == wanted.number && field.bytes.size; found++) {
            if (!wire_read_number(&field.bytes, wanted.type, &bits)) return damaged(err);
            if (may_be_complete) store_unit(tensor, found, bits);
        }
    }
    if (found == needed) return true;
    return FAIL(err, SPRAT_DAMAGED, "%s needs %" PRId64 " values, and the file has %" PRId64, tensor_text(pool, tensor),
                needed, found);
}

bool pb_parse(Pool *pool, Span file, Array *array, sprat_error *err) {
    *array = (Array){.name = ""};
    Span raw = {0};
    if (!read_header(pool, file, array, &raw, err)) return false;
    return raw.size ? read_raw(pool, raw, &array->tensor, err) : read_typed(pool, file, &array->tensor, err);
}

static void write_packed(FILE *stream, const sprat_tensor *tensor) {
    int bits = type_bits(tensor->dtype), per_unit = elements_per_unit(tensor->dtype);
    int64_t count = tensor_count(tensor);
    const uint8_t *elements = tensor->data;
    for (int64_t first = 0; first < count; first += per_unit) {
        int unit = 0;
        for (int i = 0; i < per_unit && first + i < count; i++) unit |= elements[first + i] % (1 << bits) << i * bits;
        fputc(unit, stream);
    }
}

void pb_write(FILE *stream, const Array *array) {
    const sprat_tensor *tensor = &array->tensor;
    for (int axis = 0; axis < tensor->rank; axis++) wire_write_number(stream, DIMS, (uint64_t)tensor->dims[axis]);
    wire_write_number(stream, DATA_TYPE, tensor->dtype);
    wire_write_string(stream, NAME, array->name);
    size_t size = (size_t)unit_count(tensor) * sprat_dtype_size(tensor->dtype);
    wire_begin_bytes(stream, RAW_DATA, size);
    if (type_bits(tensor->dtype) < 8)
        write_packed(stream, tensor);
    else if (size > 0)
        fwrite(tensor->data, 1, size, stream);
}
