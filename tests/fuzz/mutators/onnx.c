/* Changes one field of an ONNX model and mends the lengths around it. Most changes to raw bytes only break the wire
 * format, and so never reach an operator. */
#include "onnx/call.h"

#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

typedef enum { LEAF, MODEL, OPSET, GRAPH, NODE, ATTRIBUTE, TENSOR, PAIR, PORT, TYPE, TENSOR_TYPE, DIMS, DIM } Kind;

/* The messages inside others, by the field numbers of onnx.proto. */
static const Kind kinds[DIM + 1][14] = {
    [MODEL] = {[7] = GRAPH, [8] = OPSET},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = PORT},
    [NODE] = {[5] = ATTRIBUTE},
    [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH},
    [TENSOR] = {[13] = PAIR},
    [PORT] = {[2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE},
    [TENSOR_TYPE] = {[2] = DIMS},
    [DIMS] = {[1] = DIM},
};
enum { NODE_INPUT = 1, NODE_OPERATOR = 4, TENSOR_RAW_DATA = 9 };

typedef LIST(uint8_t) Bytes;

typedef struct {
    Job *job;
    unsigned seed;
    Wire model;
    Bytes result;
} Mutation;

static int below(Mutation *m, int limit) { return rand_r(&m->seed) % limit; }

static int64_t any_number(Mutation *m) {
    static const int64_t extremes[] = {255, 1 << 24, INT32_MAX, 1LL << 31, INT32_MIN, 1LL << 62, INT64_MAX, INT64_MIN};
    int kind = below(m, 8);
    return kind == 0 ? extremes[below(m, COUNT(extremes))] : kind == 1 ? below(m, 28) : below(m, 8) - 2;
}

static const char *any_operator(Mutation *m) {
    const char *name = "";
    int seen = 0;
    for (const OperatorFamily *family = onnx_families; family->title; family++)
        for (const Operator *op = family->operators; op->name; op++)
            if (below(m, ++seen) == 0) name = op->name;
    return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
}

static void put(Mutation *m, Bytes *out, Wire bytes) {
    for (; bytes.at < bytes.end; bytes.at++) PUSH(m->job, *out, *bytes.at);
}

static void put_varint(Mutation *m, Bytes *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) PUSH(m->job, *out, (uint8_t)(value | 0x80));
    PUSH(m->job, *out, (uint8_t)value);
}

static void put_field(Mutation *m, Bytes *out, const Field *field) {
    put_varint(m, out, field->number << 3 | field->type);
    if (field->type == WIRE_BYTES) put_varint(m, out, wire_size(field->bytes));
    put(m, out, field->bytes);
}

static Wire wire_of(const void *data, size_t size) { return (Wire){data, size ? (const uint8_t *)data + size : data}; }

static Wire changed_value(Mutation *m, Kind parent, const Field *field) {
    if (field->type == WIRE_VARINT) {
        Bytes number = {0};
        put_varint(m, &number, (uint64_t)any_number(m));
        return wire_of(number.items, (size_t)number.count);
    }
    if (parent == NODE && field->number == NODE_OPERATOR) {
        const char *name = any_operator(m);
        return wire_of(name, strlen(name));
    }
    if (parent == NODE && field->number == NODE_INPUT) return wire_of("", 0);
    size_t size = wire_size(field->bytes), room = size + 16;
    uint8_t *value = memcpy(job_alloc(m->job, room, 1), field->bytes.at, size);
    if (parent == TENSOR && field->number == TENSOR_RAW_DATA && size >= sizeof(int64_t)) {
        memcpy(value + sizeof(int64_t) * below(m, (int)(size / sizeof(int64_t))), &(int64_t){any_number(m)}, 8);
        return wire_of(value, size);
    }
    size_t new_size = LLVMFuzzerMutate(value, size, room);
    return wire_of(value, field->type == WIRE_BYTES ? new_size : size);
}

static Kind kind_of(Kind parent, const Field *field) {
    return field->type == WIRE_BYTES && field->number < COUNT(kinds[0]) ? kinds[parent][field->number] : LEAF;
}

static Bytes changed_message(Mutation *m, Kind kind, Wire message) {
    LIST(Field) fields = {0};
    for (Field field; wire_field(m->job, &message, &field);) PUSH(m->job, fields, field);
    Bytes out = {0};
    if (!fields.count) return out;
    int chosen = below(m, fields.count);
    for (int tries = kind == NODE || kind == ATTRIBUTE || kind == TENSOR ? 0 : 8;
         tries && !kind_of(kind, &fields.items[chosen]); tries--)
        chosen = below(m, fields.count);

    Field *field = &fields.items[chosen], other = fields.items[below(m, fields.count)];
    enum { DROP, REPEAT, SWAP } action = below(m, kind == MODEL || kind == GRAPH || kind == PORT ? 100 : 10);
    if (action == SWAP) {
        if (other.type == field->type) field->bytes = other.bytes;
    } else if (action > SWAP && kind_of(kind, field)) {
        Bytes inner = changed_message(m, kind_of(kind, field), field->bytes);
        field->bytes = wire_of(inner.items, (size_t)inner.count);
    } else if (action > SWAP) {
        field->bytes = changed_value(m, kind, field);
    }
    for (int i = 0; i < fields.count; i++) {
        if (i != chosen || action != DROP) put_field(m, &out, &fields.items[i]);
        if (i == chosen && action == REPEAT) put_field(m, &out, field);
    }
    return out;
}

static void mutate(void *context) {
    Mutation *m = context;
    m->result = changed_message(m, MODEL, m->model);
}

/* One change in eight is still to raw bytes, for the sake of the decoder. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    Mutation m = {.job = job_create(), .seed = seed, .model = wire_of(data, size)};
    bool changed = m.job && below(&m, 8) && job_try(m.job, mutate, &m, NULL) == SPRAT_OK && m.result.count &&
                   (size_t)m.result.count <= room;
    if (changed) memcpy(data, m.result.items, (size_t)m.result.count);
    job_destroy(m.job);
    return changed ? (size_t)m.result.count : LLVMFuzzerMutate(data, size, room);
}
