/* The numbers are those of the fields in onnx.proto. */
#include "arrays/outline.h"
#include "support/wire.h"

#include <string.h>

enum { DEEPEST_MESSAGE = 32, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };

static bool contains(Span name, const char *word) { return memmem(name.data, name.size, word, strlen(word)); }

static void survey_tensor(Span tensor, Outline *outline) {
    enum { DIMS = 1, DATA_TYPE = 2 };
    double count = 1;
    for (WireField field; wire_read_field(&tensor, &field);) {
        for (uint64_t n; field.number <= DATA_TYPE && wire_read_number(&field.bytes, WIRE_VARINT, &n);) {
            if (field.number == DIMS) count *= (double)n;
            outline->has_float16 |= field.number == DATA_TYPE && n == SPRAT_FLOAT16;
            outline->has_bfloat16 |= field.number == DATA_TYPE && n == SPRAT_BFLOAT16;
        }
    }
    outline->weights += count;
}

static bool survey(OnnxPart part, Span bytes, void *context) {
    Outline *outline = context;
    if (part == ONNX_TENSOR) survey_tensor(bytes, outline);
    if (part != ONNX_OPERATOR_NAME) return true;
    outline->is_spectrum |= contains(bytes, "DFT") || contains(bytes, "STFT");
    outline->is_quantised |= contains(bytes, "uantize") || contains(bytes, "QLinear") || contains(bytes, "Integer");
    return true;
}

static Declared read_declared(Pool *pool, Span value_info) {
    enum { NAME = 1, TYPE = 2, SEQUENCE = 4, OPTIONAL = 9, ELEMENT = 1 };
    Span type = wire_field(value_info, TYPE), optional = wire_field(type, OPTIONAL);
    if (optional.data) type = wire_field(optional, ELEMENT);
    return (Declared){pool_string(pool, wire_field(value_info, NAME)), wire_field(type, SEQUENCE).data, optional.data};
}

static Declarations read_declarations(Pool *pool, Span graph, int field, bool *has_containers) {
    int count = 0;
    for (Span rest = graph, value_info; wire_next_field(&rest, field, &value_info);) count++;
    Declarations list = {POOL_NEW(pool, Declared, count), 0};
    for (Span value_info; wire_next_field(&graph, field, &value_info); list.count++) {
        Declared *declared = &list.items[list.count];
        *declared = read_declared(pool, value_info);
        *has_containers |= declared->is_sequence || declared->is_optional;
    }
    return list;
}

static bool is_initializer(Span graph, const char *name) {
    enum { NAME = 8 };
    for (Span tensor; wire_next_field(&graph, GRAPH_INITIALIZER, &tensor);)
        if (span_is(wire_field(tensor, NAME), name)) return true;
    return false;
}

Outline outline_parse(Pool *pool, Span file) {
    Span graph = wire_field(file, MODEL_GRAPH);
    Outline outline = {.is_onnx = wire_field(graph, GRAPH_OUTPUT).data};
    if (!outline.is_onnx) return outline;
    wire_walk_model(file, DEEPEST_MESSAGE, survey, &outline);
    Declarations inputs = read_declarations(pool, graph, GRAPH_INPUT, &outline.has_containers);
    Declarations outputs = read_declarations(pool, graph, GRAPH_OUTPUT, &outline.has_containers);
    if (!outline.has_containers) return outline;
    outline.outputs = outputs;
    outline.inputs.items = inputs.items;
    for (int i = 0; i < inputs.count; i++)
        if (!is_initializer(graph, inputs.items[i].name)) inputs.items[outline.inputs.count++] = inputs.items[i];
    return outline;
}

Outline outline_read(Pool *pool, const char *path) {
    Span file;
    if (!map_file(path, &file)) return (Outline){0};
    Outline outline = outline_parse(pool, file);
    unmap_file(file);
    return outline;
}
