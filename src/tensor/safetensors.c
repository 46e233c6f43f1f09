/* A file is a little-endian 64-bit length, that much JSON, and then the data. The JSON is of one form,
 *
 *     {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {"key": "value"}}
 *
 * so it is read as it goes by, with exact integers, and libsprat needs no JSON library. */
#include "tensor/safetensors.h"

#include "ops/arithmetic.h"
#include "runtime/model.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[DT_COUNT] = {
    [DT_BOOL] = "BOOL", [DT_I8] = "I8",   [DT_I16] = "I16", [DT_I32] = "I32", [DT_I64] = "I64",
    [DT_U8] = "U8",     [DT_U16] = "U16", [DT_U32] = "U32", [DT_U64] = "U64", [DT_F16] = "F16",
    [DT_BF16] = "BF16", [DT_F32] = "F32", [DT_F64] = "F64"};

typedef struct {
    sprat_dict *dict;
    Job *job;
    const char *start, *at, *end; /* the data follows `end` */
    int64_t data_size;
    const char *tensor; /* that is being read, or NULL */
} Reader;

static _Noreturn void damaged(const Reader *r, const char *fault) {
    if (r->tensor) job_fail(r->job, SPRAT_DAMAGED, "tensor '%.300s' of '%s' %s", r->tensor, r->dict->source, fault);
    job_fail(r->job, SPRAT_DAMAGED, "'%s' %s", r->dict->source, fault);
}

static _Noreturn void unexpected(const Reader *r, const char *wanted) {
    damaged(r, job_format(r->job, "has a damaged header: %s was expected at byte %td", wanted, r->at - r->start));
}

/* ---- JSON ---- */

/* The next character that is not a space; 0 at the end. */
static char peek(Reader *r) {
    while (r->at < r->end && (*r->at == ' ' || *r->at == '\n' || *r->at == '\r' || *r->at == '\t')) r->at++;
    return r->at < r->end ? *r->at : 0;
}

static bool accept(Reader *r, char c) {
    if (peek(r) != c) return false;
    r->at++;
    return true;
}

static void expect(Reader *r, char c) {
    if (!accept(r, c)) unexpected(r, job_format(r->job, "'%c'", c));
}

/* Whether item `index` of a list follows. `brackets` is "[]" or "{}". */
static bool has_item(Reader *r, const char *brackets, int64_t index) {
    if (index == 0) expect(r, brackets[0]);
    if (accept(r, brackets[1])) return false;
    if (index > 0) expect(r, ',');
    return true;
}

/* After a backslash. */
static uint32_t read_code_unit(Reader *r) {
    char digits[5] = {0};
    if (r->end - r->at >= 5 && *r->at == 'u') memcpy(digits, r->at + 1, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4) unexpected(r, "an escape");
    r->at += 5;
    return (uint32_t)strtoul(digits, NULL, 16);
}

static uint32_t read_escape(Reader *r) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *r->at, sizeof letters - 1);
    if (letter) {
        r->at++;
        return (uint32_t)meanings[letter - letters];
    }
    uint32_t code = read_code_unit(r);
    if (code >> 10 == 0xd800 >> 10 && r->at < r->end && *r->at++ == '\\') {
        uint32_t low = read_code_unit(r);
        if (low >> 10 == 0xdc00 >> 10) return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (!code || code >> 11 == 0xd800 >> 11) unexpected(r, "a character");
    return code;
}

static char *put_utf8(char *out, uint32_t code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)((more ? 0xff80U >> more : 0) | code >> 6 * more);
    while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

static const char *read_string(Reader *r) {
    expect(r, '"');
    ptrdiff_t length = 0, left = r->end - r->at;
    while (length < left && r->at[length] != '"') length += r->at[length] == '\\' ? 2 : 1;
    if (length >= left) unexpected(r, "a string that ends");
    const char *last = r->at + length;
    char *string = NEW(r->job, char, length + 1), *out = string; /* no escape is shorter than what it means */
    while (r->at < last) {
        char c = *r->at++;
        if (!c) unexpected(r, "a character");
        if (c == '\\')
            out = put_utf8(out, read_escape(r));
        else
            *out++ = c;
    }
    expect(r, '"');
    return string;
}

static const char *read_key(Reader *r) {
    const char *key = read_string(r);
    expect(r, ':');
    return key;
}

static int64_t read_count(Reader *r) {
    if (!isdigit((unsigned char)peek(r))) unexpected(r, "a number that is not negative");
    int64_t count = 0;
    for (; r->at < r->end && isdigit((unsigned char)*r->at); r->at++)
        if (__builtin_mul_overflow(count, 10, &count) || __builtin_add_overflow(count, *r->at - '0', &count))
            unexpected(r, "a smaller number");
    return count;
}

static Shape read_counts(Reader *r) {
    Shape list = {0};
    for (; has_item(r, "[]", list.rank); list.rank++) {
        if (list.rank == MAX_RANK) damaged(r, job_format(r->job, "has more than %d axes", MAX_RANK));
        list.dims[list.rank] = read_count(r);
    }
    return list;
}

/* Passes over the value of a key that means nothing to us. */
static void skip_value(Reader *r) {
    for (int64_t depth = 0;;) {
        char c = peek(r);
        if (!c) unexpected(r, "a value");
        if (depth == 0 && strchr(",]}", c)) return;
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        if (c == '"')
            read_string(r);
        else
            r->at++;
    }
}

/* ---- The header ---- */

static bool is_within_limit(Shape shape) {
    double bound = 1;
    for (int i = 0; i < shape.rank; i++) bound *= (double)max64(shape.dims[i], 1);
    return bound <= INT32_MAX;
}

/* One that we cannot use is an error only for a caller who asks for it. */
static DictEntry make_entry(const Reader *r, const char *type, Shape shape, int64_t first, int64_t end) {
    if (first > end || end > r->data_size)
        damaged(r, job_format(r->job, "is at bytes %" PRId64 " to %" PRId64 " of data that has %" PRId64, first, end,
                              r->data_size));
    DType t = 0;
    while (t < DT_COUNT && strcmp(type_names[t], type) != 0) t++;
    if (t == DT_COUNT)
        return (DictEntry){r->tensor, NULL, job_format(r->job, "is %.40s, which a value cannot be", type)};
    if ((end - first) % dtype_size(t) || (end - first) / dtype_size(t) != shape_count(shape))
        damaged(r, job_format(r->job, "is %s %s, but has %" PRId64 " bytes", dtype_name(t), shape_text(shape).text,
                              end - first));
    if (!is_within_limit(shape)) return (DictEntry){r->tensor, NULL, "is past the limit of 2147483647 elements"};
    Graph *g = r->dict->graph;
    const Node *node = node_const(g, t == DT_BOOL ? DT_U8 : t, shape, r->end + first); /* a byte may be above 1 */
    return (DictEntry){r->tensor, value_wrap(g, node_cast(g, node, t)), NULL};
}

static void read_tensor(Reader *r) {
    if (table_get(&r->dict->by_name, r->tensor, strlen(r->tensor))) damaged(r, "is listed twice");
    const char *type = NULL;
    Shape shape = {.rank = -1}, offsets = {0};
    for (int64_t i = 0; has_item(r, "{}", i); i++) {
        const char *key = read_key(r);
        if (!strcmp(key, "dtype"))
            type = read_string(r);
        else if (!strcmp(key, "shape"))
            shape = read_counts(r);
        else if (!strcmp(key, "data_offsets"))
            offsets = read_counts(r);
        else
            skip_value(r);
    }
    if (!type || shape.rank < 0 || offsets.rank != 2) damaged(r, "lacks a dtype, a shape or two data offsets");
    dict_add(r->dict, make_entry(r, type, shape, offsets.dims[0], offsets.dims[1]));
}

static void read_metadata(Reader *r) {
    if (peek(r) == 'n') { /* null */
        skip_value(r);
        return;
    }
    for (int64_t i = 0; has_item(r, "{}", i); i++) {
        const char *key = read_key(r);
        PUSH(r->job, r->dict->metadata, (FunctionMetadata){key, read_string(r)});
    }
}

void safetensors_read(sprat_dict *dict, const void *bytes, size_t size) {
    Reader r = {.dict = dict, .job = dict->graph->job, .start = bytes};
    if (size <= sizeof(uint64_t) || r.start[sizeof(uint64_t)] != '{') damaged(&r, "is not a safetensors file");
    uint64_t header_size = scalar_load(DT_U64, bytes, 0).u;
    if (header_size > size - sizeof header_size) damaged(&r, "ends inside its header");
    r.at = r.start + sizeof header_size;
    r.end = r.at + header_size;
    r.data_size = (int64_t)(size - sizeof header_size - header_size);
    for (int64_t i = 0; has_item(&r, "{}", i); i++, r.tensor = NULL) {
        const char *key = read_key(&r);
        r.tensor = strcmp(key, "__metadata__") ? key : NULL;
        (r.tensor ? read_tensor : read_metadata)(&r);
    }
    if (peek(&r)) unexpected(&r, "its end");
}

sprat_dict *sprat_load_safetensors(sprat_graph *graph, const char *path) {
    ENTER(graph_in(graph));
    sprat_dict *dict = dict_create(g, name_from(g, path));
    Bytes file = map_for_job(g->job, path);
    safetensors_read(dict, file.data, file.size);
    return dict;
}
