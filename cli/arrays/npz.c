/* A .npz file is a ZIP archive of .npy files, stored or deflated. Offsets are those of the ZIP specification. */
#include "arrays/formats.h"

#include <string.h>
#ifdef HAVE_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

enum { LOCAL_SIZE = 30, ENTRY_SIZE = 46, END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56 };
enum { STORED = 0, DEFLATED = 8, ZIP64_EXTRA = 1, MOST_DEFLATE_RATIO = 1032 };

typedef struct {
    const char *name;
    uint64_t method, checksum, size, packed_size, offset;
} Member;

static uint64_t number(const uint8_t *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

/* NULL unless `size` bytes are there and start with the signature. */
static const uint8_t *record(Span file, uint64_t offset, uint64_t size, const char *signature) {
    if (offset > file.size || size > file.size - offset) return NULL;
    return memcmp(file.data + offset, signature, strlen(signature)) == 0 ? file.data + offset : NULL;
}

static bool damaged(sprat_error *err) { return FAIL(err, SPRAT_DAMAGED, "the .npz archive is cut off or damaged"); }

static bool find_directory(Span file, uint64_t *offset, uint64_t *count) {
    const uint8_t *end = NULL;
    size_t at = file.size;
    while (!end && at > 0) end = record(file, --at, END_SIZE, "PK\x05\x06");
    if (!end) return false;
    const uint8_t *locator = record(file, at - LOCATOR_SIZE, LOCATOR_SIZE, "PK\x06\x07");
    const uint8_t *end64 = locator ? record(file, number(locator + 8, 8), END64_SIZE, "PK\x06\x06") : NULL;
    *count = end64 ? number(end64 + 32, 8) : number(end + 10, 2);
    *offset = end64 ? number(end64 + 48, 8) : number(end + 16, 4);
    return true;
}

/* Numbers too large for the entry follow, in this order, in an extra field. */
static void read_large_numbers(Span extra, Member *member) {
    for (uint64_t at = 0, end; at + 4 <= extra.size; at = end) {
        end = at + 4 + number(extra.data + at + 2, 2);
        if (number(extra.data + at, 2) != ZIP64_EXTRA || end > extra.size) continue;
        uint64_t *fields[] = {&member->size, &member->packed_size, &member->offset};
        at += 4;
        for (int i = 0; i < COUNT(fields) && at + 8 <= end; i++) {
            if (*fields[i] != UINT32_MAX) continue;
            *fields[i] = number(extra.data + at, 8);
            at += 8;
        }
    }
}

static bool read_entry(Pool *pool, Span file, uint64_t *offset, Member *member) {
    const uint8_t *entry = record(file, *offset, ENTRY_SIZE, "PK\x01\x02");
    if (!entry) return false;
    uint64_t name_size = number(entry + 28, 2), extra_size = number(entry + 30, 2);
    if (!record(file, *offset + ENTRY_SIZE, name_size + extra_size, "")) return false;
    *member = (Member){.name = pool_string(pool, (Span){entry + ENTRY_SIZE, name_size}),
                       .method = number(entry + 10, 2),
                       .checksum = number(entry + 16, 4),
                       .packed_size = number(entry + 20, 4),
                       .size = number(entry + 24, 4),
                       .offset = number(entry + 42, 4)};
    read_large_numbers((Span){entry + ENTRY_SIZE + name_size, extra_size}, member);
    *offset += ENTRY_SIZE + name_size + extra_size + number(entry + 32, 2);
    return true;
}

#ifdef HAVE_ZLIB
static uInt chunk(size_t size) { return size < UINT_MAX ? (uInt)size : UINT_MAX; }

static bool inflate_member(Pool *pool, const Member *member, Span *contents, sprat_error *err) {
    if (member->size / MOST_DEFLATE_RATIO > contents->size) return damaged(err);
    uint8_t *inflated = pool_alloc(pool, member->size, 1);
    z_stream stream = {.next_in = contents->data, .next_out = inflated};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) {
        stream.avail_in = chunk(contents->size - stream.total_in);
        stream.avail_out = chunk(member->size - stream.total_out);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    *contents = (Span){inflated, member->size};
    return (result == Z_STREAM_END && stream.total_out == member->size) || damaged(err);
}
#else
static bool inflate_member(Pool *pool, const Member *member, Span *contents, sprat_error *err) {
    (void)pool, (void)member, (void)contents;
    return FAIL(err, SPRAT_UNSUPPORTED, "it is compressed, and this sprat was built without zlib; use numpy.savez");
}
#endif

static uint32_t checksum(Span contents) {
    uint32_t table[256], sum = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320U;
    }
    for (size_t i = 0; i < contents.size; i++) sum = sum >> 8 ^ table[(sum ^ contents.data[i]) & 0xff];
    return ~sum;
}

static bool read_member(Pool *pool, Span file, const Member *member, Array *array, sprat_error *err) {
    const uint8_t *local = record(file, member->offset, LOCAL_SIZE, "PK\x03\x04");
    if (!local) return damaged(err);
    uint64_t start = member->offset + LOCAL_SIZE + number(local + 26, 2) + number(local + 28, 2);
    Span contents = {record(file, start, member->packed_size, ""), member->packed_size};
    if (!contents.data) return damaged(err);
    if (member->method == DEFLATED) {
        if (!inflate_member(pool, member, &contents, err)) return false;
    } else if (member->method != STORED) {
        return FAIL(err, SPRAT_UNSUPPORTED, "ZIP compression method %d is not one of NumPy's", (int)member->method);
    }
    if (checksum(contents) != member->checksum) return damaged(err);
    if (!npy_parse(pool, contents, array, err)) return false;
    array->name = pool_format(pool, "%.*s", (int)(strlen(member->name) - strlen(".npy")), member->name);
    return true;
}

bool npz_parse(Pool *pool, Span file, Arrays *arrays, sprat_error *err) {
    uint64_t offset, count, packed_total = 0;
    if (!find_directory(file, &offset, &count)) return damaged(err);
    for (uint64_t i = 0; i < count; i++) {
        Member member;
        if (!read_entry(pool, file, &offset, &member)) return damaged(err);
        if (has_suffix(member.name, ".pkl"))
            return FAIL(err, SPRAT_DAMAGED, "this is a PyTorch file; save the tensor with numpy.save");
        if (!has_suffix(member.name, ".npy"))
            return FAIL(err, SPRAT_DAMAGED, "the archive's member '%s' is no .npy file", member.name);

        /* Members that overlap could make a small file fill any amount of memory. */
        if (member.packed_size > file.size - packed_total) return damaged(err);
        packed_total += member.packed_size;
        Array array;
        if (!read_member(pool, file, &member, &array, err)) return FAIL_IN(err, "%s", member.name);
        arrays_push(pool, arrays, array);
    }
    return true;
}
