/* A SequenceProto is a list of tensors. An OptionalProto is a tensor, a sequence or nothing. */
#include "arrays/formats.h"
#include "arrays/message.h"

enum { NAME = 1, ELEMENT_TYPE = 2, TENSORS = 3, SEQUENCE = 5 };
enum { HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3 };

const char *element_name(Pool *pool, const Declared *declared, int index) {
    return declared->is_sequence ? pool_format(pool, "%s.%d", declared->name, index) : declared->name;
}

static bool is_whole(Span message) {
    for (WireField field; message.size;)
        if (!wire_read_field(&message, &field)) return false;
    return true;
}

bool container_parse(Pool *pool, Span file, const Declared *declared, Arrays *arrays, sprat_error *err) {
    Span list = declared->is_optional && declared->is_sequence ? wire_field(file, SEQUENCE) : file, tensor;
    if (!is_whole(file) || !is_whole(list))
        return FAIL(err, SPRAT_DAMAGED, "the file is cut off, or is no ONNX %s",
                    declared->is_optional ? "optional" : "sequence");
    for (int i = 0; wire_next_field(&list, TENSORS, &tensor); i++) {
        Array array;
        if (!pb_parse(pool, tensor, &array, err)) return false;
        array.name = element_name(pool, declared, i);
        arrays_push(pool, arrays, array);
    }
    return true;
}

void container_write(FILE *stream, const Declared *declared, Arrays elements) {
    Message inner;
    wire_write_string(stream, NAME, declared->name);
    if (declared->is_optional && declared->is_sequence) {
        wire_write_number(stream, ELEMENT_TYPE, HOLDS_SEQUENCE);
        container_write(message_begin(&inner), &(Declared){.name = "", .is_sequence = true}, elements);
        message_end(&inner, stream, SEQUENCE);
        return;
    }
    if (declared->is_sequence || elements.count > 0) wire_write_number(stream, ELEMENT_TYPE, HOLDS_TENSOR);
    for (int i = 0; i < elements.count; i++) {
        pb_write(message_begin(&inner), &elements.items[i]);
        message_end(&inner, stream, TENSORS);
    }
}
