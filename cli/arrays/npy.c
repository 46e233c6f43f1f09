/* A .npy file is a magic string, a version, a length, a Python dict of that length, and the elements. */
#include "arrays/formats.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[] = {
    [SPRAT_BOOL] = "b1",   [SPRAT_INT8] = "i1",    [SPRAT_INT16] = "i2",   [SPRAT_INT32] = "i4",
    [SPRAT_INT64] = "i8",  [SPRAT_UINT8] = "u1",   [SPRAT_UINT16] = "u2",  [SPRAT_UINT32] = "u4",
    [SPRAT_UINT64] = "u8", [SPRAT_FLOAT16] = "f2", [SPRAT_FLOAT32] = "f4", [SPRAT_FLOAT64] = "f8",
};

static const char *type_code(int dtype) { return dtype < COUNT(type_codes) ? type_codes[dtype] : NULL; }

typedef struct {
    bool is_big_endian, is_fortran;
} Order;

/* Where the value of a key starts in the dict, or "". */
static const char *find_value(const char *dict, const char *key) {
    const char *found = strstr(dict, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static bool parse_type(const char *descr, sprat_tensor *tensor, Order *order, sprat_error *err) {
    order->is_big_endian = *descr == '>';
    const char *code = descr + strspn(descr, "<>|=");
    int length = (int)strcspn(code, "'\"");
    for (int dtype = 0; dtype < COUNT(type_codes); dtype++) {
        if (!type_code(dtype) || length != 2 || memcmp(code, type_code(dtype), 2) != 0) continue;
        tensor->dtype = (sprat_dtype)dtype;
        return true;
    }
    if (*code == 'O') return FAIL(err, SPRAT_UNSUPPORTED, "the array holds pickled Python objects, not numbers");
    if (*code == '[') return FAIL(err, SPRAT_UNSUPPORTED, "the array holds records, not numbers");
    return FAIL(err, SPRAT_UNSUPPORTED, "NumPy type '%.*s' is no boolean, integer or float of 8 to 64 bits", length,
                code);
}

static bool parse_shape(const char *text, sprat_tensor *tensor, sprat_error *err) {
    if (*text != '(') return FAIL(err, SPRAT_DAMAGED, "the .npy header has no shape");
    for (text += 1 + strspn(text + 1, " "); isdigit((unsigned char)*text); text += strspn(text, "L, ")) {
        if (tensor->rank == SPRAT_MAX_RANK) return FAIL(err, SPRAT_LIMIT, "more than %d axes", SPRAT_MAX_RANK);
        char *end;
        tensor->dims[tensor->rank++] = strtoll(text, &end, 10);
        text = end;
    }
    if (*text != ')' || tensor_count(tensor) < 0) return FAIL(err, SPRAT_DAMAGED, "the .npy header has a bad shape");
    return true;
}

static bool parse_dict(const char *dict, sprat_tensor *tensor, Order *order, sprat_error *err) {
    const char *descr = find_value(dict, "descr"), *fortran = find_value(dict, "fortran_order");
    order->is_fortran = strncmp(fortran, "True", 4) == 0;
    if (!*descr || (!order->is_fortran && strncmp(fortran, "False", 5) != 0))
        return FAIL(err, SPRAT_DAMAGED, "the .npy header lacks the type or the order");
    return parse_type(descr, tensor, order, err) && parse_shape(find_value(dict, "shape"), tensor, err);
}

/* Where the element at a row-major index is in a column-major array. */
static int64_t fortran_index(const sprat_tensor *tensor, int64_t index) {
    int64_t result = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        result = result * tensor->dims[axis] + index % tensor->dims[axis];
        index /= tensor->dims[axis];
    }
    return result;
}

static void copy_elements(const sprat_tensor *tensor, const uint8_t *source, Order order) {
    size_t size = sprat_dtype_size(tensor->dtype);
    int64_t count = tensor_count(tensor);
    if (!order.is_big_endian && !order.is_fortran && tensor->dtype != SPRAT_BOOL) {
        memcpy(tensor->data, source, (size_t)count * size);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, source + (size_t)(order.is_fortran ? fortran_index(tensor, i) : i) * size, size);
        tensor_set_bits(tensor, i, order.is_big_endian ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits);
    }
}

bool npy_parse(Pool *pool, Span file, Array *array, sprat_error *err) {
    if (memcmp(file.data, magic, file.size < MAGIC_SIZE ? file.size : MAGIC_SIZE) != 0)
        return FAIL(err, SPRAT_DAMAGED, "this is no .npy file");
    if (file.size < MAGIC_SIZE + 6) return FAIL(err, SPRAT_DAMAGED, "the file is cut off in its header");
    int version = file.data[MAGIC_SIZE];
    if (version < 1 || version > 3) return FAIL(err, SPRAT_UNSUPPORTED, ".npy format %d is not 1, 2 or 3", version);
    size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size, length = 0;
    memcpy(&length, file.data + MAGIC_SIZE + 2, length_size);
    if (length > file.size - start) return FAIL(err, SPRAT_DAMAGED, "the file is cut off in its header");

    *array = (Array){.name = ""};
    sprat_tensor *tensor = &array->tensor;
    Order order;
    if (!parse_dict(pool_string(pool, (Span){file.data + start, length}), tensor, &order, err)) return false;
    size_t needed = (size_t)tensor_count(tensor) * sprat_dtype_size(tensor->dtype), left = file.size - start - length;
    if (left < needed)
        return FAIL(err, SPRAT_DAMAGED, "the file is cut off: %s needs %zu bytes, and %zu are there",
                    tensor_text(pool, tensor), needed, left);
    tensor_allocate(pool, tensor);
    copy_elements(tensor, file.data + start + length, order);
    return true;
}

void npy_write(FILE *stream, const Array *array) {
    const sprat_tensor *tensor = &array->tensor;
    sprat_dtype dtype = tensor->dtype;
    if (!type_code(dtype))
        dtype = type_is_float(dtype) ? SPRAT_FLOAT32 : type_is_unsigned(dtype) ? SPRAT_UINT8 : SPRAT_INT8;

    char dict[128 + 24 * SPRAT_MAX_RANK];
    int length = sprintf(dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                         sprat_dtype_size(dtype) == 1 ? '|' : '<', type_code(dtype));
    for (int axis = 0; axis < tensor->rank; axis++)
        length += sprintf(dict + length, "%" PRId64 ",", tensor->dims[axis]);
    length += sprintf(dict + length, ")}");
    while ((MAGIC_SIZE + 4 + length + 1) % HEADER_ALIGNMENT) dict[length++] = ' ';
    fprintf(stream, "%s%c%c%c%c%.*s\n", magic, 1, 0, (length + 1) % 256, (length + 1) / 256, length, dict);

    int64_t count = tensor_count(tensor);
    if (dtype == SPRAT_FLOAT32 && tensor->dtype != SPRAT_FLOAT32) {
        for (int64_t i = 0; i < count; i++) fwrite(&(float){(float)tensor_element(tensor, i)}, 4, 1, stream);
    } else if (count > 0) {
        fwrite(tensor->data, sprat_dtype_size(dtype), (size_t)count, stream);
    }
}
