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

void wire_write_number(FILE *stream, int field, uint64_t value);
void wire_write_string(FILE *stream, int field, const char *text);

/* The caller then writes `size` bytes. */
void wire_begin_bytes(FILE *stream, int field, uint64_t size);
