#include "onnx/wire.h"

#include <string.h>

static _Noreturn void malformed(Job *job) { job_fail(job, SPRAT_DAMAGED, "the file is corrupt, or not an ONNX model"); }

static const uint8_t *take(Job *job, Wire *wire, uint64_t size) {
    if (size > wire_size(*wire))
        job_fail(job, SPRAT_DAMAGED, "the file is cut off or corrupt: a field needs %llu bytes, and %zu are left",
                 (unsigned long long)size, wire_size(*wire));
    wire->at += size;
    return wire->at - size;
}

uint64_t wire_number(Job *job, Wire *bytes, WireType type) {
    uint64_t value = 0;
    if (type != WIRE_VARINT) {
        size_t size = type == WIRE_FIXED32 ? 4 : 8;
        memcpy(&value, take(job, bytes, size), size);
        return value;
    }
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = *take(job, bytes, 1);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
    malformed(job);
}

bool wire_field(Job *job, Wire *message, Field *field) {
    if (message->at == message->end) return false;
    uint64_t key = wire_number(job, message, WIRE_VARINT);
    *field = (Field){.number = key >> 3, .type = (WireType)(key & 7), .bytes.at = message->at};
    if (field->number == 0) malformed(job);
    switch (field->type) {
    case WIRE_BYTES: field->bytes.at = take(job, message, wire_number(job, message, WIRE_VARINT)); break;
    case WIRE_VARINT:
    case WIRE_FIXED32:
    case WIRE_FIXED64: field->value = wire_number(job, message, field->type); break;
    default: malformed(job);
    }
    field->bytes.end = message->at;
    return true;
}

Wire wire_bytes(Job *job, const Field *field) {
    if (field->type != WIRE_BYTES) malformed(job);
    return field->bytes;
}

const char *wire_string(Job *job, const Field *field) {
    Wire bytes = wire_bytes(job, field);
    size_t size = wire_size(bytes);
    char *text = job_alloc(job, size + 1, memchr(bytes.at, 0, size) ? 2 : 1), *end = text;
    for (; bytes.at < bytes.end; bytes.at++) {
        if (!*bytes.at) *end++ = '\xc0';
        *end++ = *bytes.at ? (char)*bytes.at : '\x80';
    }
    return text;
}

float wire_float(uint64_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}
