/* Protocol Buffers' wire format. Whatever is malformed fails the job with SPRAT_DAMAGED. */
#pragma once

#include "base/job.h"

/* The part of a message that is still to be read. */
typedef struct {
    const uint8_t *at, *end;
} Wire;

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

typedef struct {
    uint64_t number;
    WireType type;
    uint64_t value; /* 0 for WIRE_BYTES */
    Wire bytes;     /* the encoded value, without its key or length */
} Field;

static inline size_t wire_size(Wire wire) { return (size_t)(wire.end - wire.at); }

/* False at the end of the message. */
bool wire_field(Job *job, Wire *message, Field *field);

/* Takes one number from a repeated field's bytes, which read alike whether or not the field is packed. */
uint64_t wire_number(Job *job, Wire *bytes, WireType type);

/* The contents of a string, bytes or message field. */
Wire wire_bytes(Job *job, const Field *field);

/* A zero byte becomes C0 80, so that names that differ after one stay different. */
const char *wire_string(Job *job, const Field *field);

float wire_float(uint64_t bits);
