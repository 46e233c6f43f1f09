#include "support/wire.h"

#include <string.h>

static bool skip(Span *rest, uint64_t size) {
    if (size > rest->size) return false;
    *rest = (Span){rest->data + size, rest->size - size};
    return true;
}

bool wire_read_number(Span *rest, WireType type, uint64_t *value) {
    const uint8_t *start = rest->data;
    *value = 0;
    if (type == WIRE_FIXED32 || type == WIRE_FIXED64) {
        if (!skip(rest, type == WIRE_FIXED32 ? 4 : 8)) return false;
        memcpy(value, start, (size_t)(rest->data - start));
        return true;
    }
    for (int i = 0; type == WIRE_VARINT && i < 10 && skip(rest, 1); i++) {
        *value |= (uint64_t)(start[i] & 0x7f) << 7 * i;
        if (start[i] < 0x80) return true;
    }
    return false;
}

bool wire_read_field(Span *rest, WireField *field) {
    uint64_t key, value;
    if (!wire_read_number(rest, WIRE_VARINT, &key) || key >> 3 == 0) return false;
    *field = (WireField){.number = key >> 3, .type = (WireType)(key & 7)};
    if (field->type == WIRE_BYTES && !wire_read_number(rest, WIRE_VARINT, &value)) return false;
    const uint8_t *start = rest->data;
    if (!(field->type == WIRE_BYTES ? skip(rest, value) : wire_read_number(rest, field->type, &value))) return false;
    field->bytes = (Span){start, (size_t)(rest->data - start)};
    return true;
}

bool wire_next_field(Span *rest, int number, Span *bytes) {
    for (WireField field; wire_read_field(rest, &field);) {
        if (field.number != (uint64_t)number) continue;
        *bytes = field.bytes;
        return true;
    }
    return false;
}

Span wire_field(Span message, int number) {
    Span bytes = {0};
    wire_next_field(&message, number, &bytes);
    return bytes;
}

static void write_varint(FILE *stream, uint64_t value) {
    for (; value >= 0x80; value >>= 7) fputc((int)(value & 0x7f) | 0x80, stream);
    fputc((int)value, stream);
}

void wire_write_number(FILE *stream, int field, uint64_t value) {
    write_varint(stream, (uint64_t)field << 3 | WIRE_VARINT);
    write_varint(stream, value);
}

void wire_begin_bytes(FILE *stream, int field, uint64_t size) {
    write_varint(stream, (uint64_t)field << 3 | WIRE_BYTES);
    write_varint(stream, size);
}

void wire_write_string(FILE *stream, int field, const char *text) {
    wire_begin_bytes(stream, field, strlen(text));
    fputs(text, stream);
}

/* The numbers are those of the fields in onnx.proto. */
static const struct {
    OnnxPart parent;
    uint64_t field;
    OnnxPart child;
} nesting[] = {
    {ONNX_MODEL, MODEL_GRAPH, ONNX_GRAPH},
    {ONNX_MODEL, 25, ONNX_FUNCTION},
    {ONNX_FUNCTION, 7, ONNX_NODE},
    {ONNX_GRAPH, 1, ONNX_NODE},
    {ONNX_GRAPH, GRAPH_INITIALIZER, ONNX_TENSOR},
    {ONNX_GRAPH, 15, ONNX_SPARSE_TENSOR},
    {ONNX_NODE, 4, ONNX_OPERATOR_NAME},
    {ONNX_NODE, 5, ONNX_ATTRIBUTE},
    {ONNX_ATTRIBUTE, 5, ONNX_TENSOR},
    {ONNX_ATTRIBUTE, 6, ONNX_GRAPH},
    {ONNX_ATTRIBUTE, 22, ONNX_SPARSE_TENSOR},
    {ONNX_SPARSE_TENSOR, 1, ONNX_SPARSE_PART},
    {ONNX_SPARSE_TENSOR, 2, ONNX_SPARSE_PART},
};

static bool walk(Span message, OnnxPart part, int depth, OnnxVisitor *visit, void *context) {
    if (part >= ONNX_TENSOR) return visit(part, message, context);
    for (WireField field; depth > 0 && wire_read_field(&message, &field);)
        for (int i = 0; i < COUNT(nesting); i++)
            if (nesting[i].parent == part && nesting[i].field == field.number &&
                !walk(field.bytes, nesting[i].child, depth - 1, visit, context))
                return false;
    return true;
}

bool wire_walk_model(Span model, int depth, OnnxVisitor *visit, void *context) {
    return walk(model, ONNX_MODEL, depth, visit, context);
}
