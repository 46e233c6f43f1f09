/* Protocol Buffers' encoding, as far as ONNX needs it. A read advances `rest`, and is false on bad data. */
#pragma once

#include "support/files.h"

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

/* `bytes` holds the encoding of a number too, so that one number reads like a packed list of them. */
typedef struct {
    uint64_t number;
    WireType type;
    Span bytes;
} WireField;

bool wire_read_field(Span *rest, WireField *field);
bool wire_next_field(Span *rest, int number, Span *bytes);
bool wire_read_number(Span *rest, WireType type, uint64_t *value);

/* The first field of this number, or else a span with no data. */
Span wire_field(Span message, int number);

enum { MODEL_GRAPH = 7, GRAPH_INITIALIZER = 5 };

/* The last three are what a walk finds. A sparse tensor's values and indices are tensors too. */
typedef enum {
    ONNX_MODEL,
    ONNX_FUNCTION,
    ONNX_GRAPH,
    ONNX_NODE,
    ONNX_ATTRIBUTE,
    ONNX_SPARSE_TENSOR,
    ONNX_TENSOR,
    ONNX_SPARSE_PART,
    ONNX_OPERATOR_NAME
} OnnxPart;
typedef bool OnnxVisitor(OnnxPart part, Span bytes, void *context);

/* Visits a model's tensors and operator names, down to `depth` messages, until a visit gives false. */
bool wire_walk_model(Span model, int depth, OnnxVisitor *visit, void *context);

void wire_write_number(FILE *stream, int field, uint64_t value);
void wire_write_string(FILE *stream, int field, const char *text);

/* The caller then writes `size` bytes. */
void wire_begin_bytes(FILE *stream, int field, uint64_t size);
