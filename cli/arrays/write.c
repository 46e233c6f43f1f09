#include "arrays/write.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are written as they lie in memory");

void npy_write(FILE *stream, const Array *array) {
    enum { PREAMBLE_SIZE = 10, HEADER_ALIGNMENT = 64 };
    const sprat_tensor *tensor = &array->tensor;
    bool is_float = type_is_float(tensor->dtype), widens = is_float && tensor->dtype >= SPRAT_BFLOAT16;
    size_t size = widens ? sizeof(float) : sprat_dtype_size(tensor->dtype);
    const char *kind = is_float ? "f" : tensor->dtype == SPRAT_BOOL ? "b" : type_is_unsigned(tensor->dtype) ? "u" : "i";

    char dict[128 + 24 * SPRAT_MAX_RANK];
    int length =
        sprintf(dict, "{'descr': '%c%s%zu', 'fortran_order': False, 'shape': (", size > 1 ? '<' : '|', kind, size);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += sprintf(dict + length, "%" PRId64 ",", tensor->dims[axis]);
    length += sprintf(dict + length, ")}");
    while ((PREAMBLE_SIZE + length + 1) % HEADER_ALIGNMENT) dict[length++] = ' ';
    fprintf(stream, "\x93NUMPY%c%c%c%c%.*s\n", 1, 0, (length + 1) % 256, (length + 1) / 256, length, dict);

    int64_t count = tensor_count(tensor);
    for (int64_t i = 0; widens && i < count; i++) fwrite(&(float){(float)tensor_element(tensor, i)}, size, 1, stream);
    if (!widens && count > 0) fwrite(tensor->data, size, (size_t)count, stream);
}

/* ---- Protocol Buffers. The numbers are those of the fields in onnx.proto. ---- */

static void write_varint(FILE *stream, uint64_t value) {
    for (; value >= 0x80; value >>= 7) fputc((int)(value & 0x7f) | 0x80, stream);
    fputc((int)value, stream);
}

static void write_number(FILE *stream, uint64_t field, uint64_t value) {
    write_varint(stream, field << 3);
    write_varint(stream, value);
}

static void write_bytes(FILE *stream, uint64_t field, const void *data, size_t size) {
    write_varint(stream, field << 3 | 2);
    write_varint(stream, size);
    if (size) fwrite(data, 1, size, stream);
}

void pb_write(FILE *stream, const Array *array) {
    enum { DIMS = 1, DATA_TYPE = 2, NAME = 8, RAW_DATA = 9 };
    const sprat_tensor *tensor = &array->tensor;
    for (int axis = 0; axis < tensor->rank; axis++) write_number(stream, DIMS, (uint64_t)tensor->dims[axis]);
    write_number(stream, DATA_TYPE, tensor->dtype);
    write_bytes(stream, NAME, array->name, strlen(array->name));

    /* Elements narrower than a byte share one, the first in its low bits. */
    size_t bits = (size_t)type_bits(tensor->dtype), count = (size_t)tensor_count(tensor), size = (count * bits + 7) / 8;
    uint8_t *packed = bits < 8 ? or_exit(calloc(size + 1, 1)) : NULL;
    for (size_t i = 0; packed && i < count; i++)
        packed[i * bits / 8] |= ((const uint8_t *)tensor->data)[i] % (1U << bits) << i * bits % 8;
    write_bytes(stream, RAW_DATA, packed ? packed : tensor->data, size);
    free(packed);
}

/* A SequenceProto is a list of tensors. An OptionalProto is a tensor, a sequence or nothing. */
void container_write(FILE *stream, const char *name, int container, Arrays elements) {
    enum { NAME = 1, ELEMENT_TYPE = 2, TENSORS = 3, SEQUENCE = 5, HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3 };
    bool holds_sequence = container == (SPRAT_SEQUENCE | SPRAT_OPTIONAL);
    write_bytes(stream, NAME, name, strlen(name));
    if (container & SPRAT_SEQUENCE || elements.count > 0)
        write_number(stream, ELEMENT_TYPE, holds_sequence ? HOLDS_SEQUENCE : HOLDS_TENSOR);
    for (int i = 0; i < (holds_sequence ? 1 : elements.count); i++) {
        char *data;
        size_t size;
        FILE *inner = or_exit(open_memstream(&data, &size));
        if (holds_sequence)
            container_write(inner, "", SPRAT_SEQUENCE, elements);
        else
            pb_write(inner, &elements.items[i]);
        bool failed = ferror(inner) | fclose(inner);
        write_bytes(stream, holds_sequence ? SEQUENCE : TENSORS, or_exit(failed ? NULL : data), size);
        free(data);
    }
}
