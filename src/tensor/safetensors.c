/* A file is a little-endian 64-bit length, that much JSON, and then the data. The JSON is of one form:
 *
 *     {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {"key": "value"}}
 *
 * No key may be repeated, and each byte of the data belongs to exactly one tensor. */
#include "tensor/safetensors.h"

#include "base/file_kind.h"
#include "base/text.h"
#include "ops/arithmetic.h"
#include "runtime/model.h"
#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_SIZE = 8, LARGEST_HEADER = 100000000 }; /* both are the format's */

static const char *const type_names[DT_COUNT] = {
    [DT_BOOL] = "BOOL", [DT_I8] = "I8",   [DT_I16] = "I16", [DT_I32] = "I32", [DT_I64] = "I64",
    [DT_U8] = "U8",     [DT_U16] = "U16", [DT_U32] = "U32", [DT_U64] = "U64", [DT_F16] = "F16",
    [DT_BF16] = "BF16", [DT_F32] = "F32", [DT_F64] = "F64"};

/* A tensor as the header lists it. */
typedef struct {
    const char *name, *type;
    Shape shape;
    bool has_too_many_axes;
    int64_t first, end;
} Listed;

typedef struct {
    sprat_dict *dict;
    Job *job;
    const char *data;
    int64_t data_size;
    LIST(Listed) tensors;
} Reader;

/* `name` is NULL for a fault of the whole file. */
static const char *subject(const Reader *r, const char *name) {
    return name ? job_format(r->job, "tensor '%.300s' of '%s'", name, r->dict->source)
                : job_format(r->job, "'%s'", r->dict->source);
}

#define DAMAGED(r, name, ...) \
    job_fail((r)->job, SPRAT_DAMAGED, "%s %s", subject(r, name), job_format((r)->job, __VA_ARGS__))

/* ---- The header ---- */

static void release_json(void *json) { json_decref(json); }

/* A C string cannot hold \u0000, so that becomes U+FFFD. */
static const char *copy_string(Job *job, const json_t *string) {
    Text text = {.job = job};
    const char *start = json_string_value(string), *end = start + json_string_length(string);
    for (const char *part = start; part <= end; part += strlen(part) + 1)
        text_printf(&text, "%s%s", part > start ? "\xef\xbf\xbd" : "", part);
    return text_string(&text);
}

/* Keeps as many as a shape holds. */
static Shape read_counts(const Reader *r, const char *name, const json_t *list) {
    Shape counts = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            DAMAGED(r, name, "has a size or an offset that is negative, or no whole number");
        if (counts.rank < MAX_RANK) counts.dims[counts.rank++] = json_integer_value(number);
    }
    return counts;
}

static Listed read_tensor(const Reader *r, const char *name, const json_t *fields) {
    const json_t *type = json_object_get(fields, "dtype"), *shape = json_object_get(fields, "shape");
    Shape offsets = read_counts(r, name, json_object_get(fields, "data_offsets"));
    if (!json_is_string(type) || !json_is_array(shape) || offsets.rank != 2)
        DAMAGED(r, name, "lacks a dtype, a shape or two data offsets");
    return (Listed){.name = job_format(r->job, "%s", name),
                    .type = copy_string(r->job, type),
                    .shape = read_counts(r, name, shape),
                    .has_too_many_axes = json_array_size(shape) > MAX_RANK,
                    .first = offsets.dims[0],
                    .end = offsets.dims[1]};
}

static void read_metadata(Reader *r, json_t *metadata) {
    if (!json_is_object(metadata) && !json_is_null(metadata)) DAMAGED(r, NULL, "has metadata that is no object");
    const char *key;
    const json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value)) DAMAGED(r, NULL, "has metadata '%.300s' that is no string", key);
        PUSH(r->job, r->dict->metadata, (FunctionMetadata){job_format(r->job, "%s", key), copy_string(r->job, value)});
    }
}

static void read_header(Reader *r, const char *text, size_t size) {
    json_error_t fault;
    json_t *header = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault), *value;
    if (!header) DAMAGED(r, NULL, "has a damaged header: %s, at byte %d", fault.text, LENGTH_SIZE + fault.position);
    job_defer(r->job, release_json, header);
    const char *key;
    json_object_foreach (header, key, value) {
        if (!strcmp(key, "__metadata__"))
            read_metadata(r, value);
        else
            PUSH(r->job, r->tensors, read_tensor(r, key, value));
    }
}

/* ---- The data ---- */

static bool is_within_limit(Shape shape) {
    double bound = 1;
    for (int i = 0; i < shape.rank; i++) bound *= (double)max64(shape.dims[i], 1);
    return bound <= INT32_MAX;
}

/* One that we cannot use is an error only for a caller who asks for it. */
static DictEntry make_entry(const Reader *r, const Listed *tensor) {
    const char *name = tensor->name;
    int64_t size = tensor->end - tensor->first;
    if (size < 0 || tensor->end > r->data_size)
        DAMAGED(r, name, "is at bytes %" PRId64 " to %" PRId64 " of data that has %" PRId64 "%s", tensor->first,
                tensor->end, r->data_size, size < 0 ? "" : ": the file is cut off");
    DType t = 0;
    while (t < DT_COUNT && strcmp(type_names[t], tensor->type) != 0) t++;
    if (t == DT_COUNT)
        return (DictEntry){name, NULL, job_format(r->job, "is %.40s, which a value cannot be", tensor->type)};
    if (tensor->has_too_many_axes)
        return (DictEntry){name, NULL, job_format(r->job, "has more than %d axes", MAX_RANK)};
    if (size % dtype_size(t) || size / dtype_size(t) != shape_count(tensor->shape))
        DAMAGED(r, name, "is %s %s, but has %" PRId64 " bytes", dtype_name(t), shape_text(tensor->shape).text, size);
    if (!is_within_limit(tensor->shape)) return (DictEntry){name, NULL, "is past the limit of 2147483647 elements"};
    Graph *g = r->dict->graph;
    DType stored = t == DT_BOOL ? DT_U8 : t; /* a byte may be above 1 */
    const Node *node = node_const(g, stored, tensor->shape, r->data + tensor->first);
    return (DictEntry){name, value_wrap(g, node_cast(g, node, t)), NULL};
}

static int by_place(const void *left, const void *right) {
    const Listed *a = left, *b = right;
    int64_t difference = a->first != b->first ? a->first - b->first : a->end - b->end;
    return (difference > 0) - (difference < 0);
}

/* A wrong offset would otherwise give a tensor its neighbour's numbers. */
static void require_each_byte_once(Reader *r) {
    if (r->tensors.count) qsort(r->tensors.items, (size_t)r->tensors.count, sizeof(Listed), by_place);
    int64_t covered = 0;
    for (int i = 0; i < r->tensors.count; i++) {
        const Listed *tensor = &r->tensors.items[i];
        if (tensor->first < covered) DAMAGED(r, tensor->name, "overlaps tensor '%.300s'", tensor[-1].name);
        if (tensor->first > covered)
            DAMAGED(r, tensor->name, "follows %" PRId64 " bytes that belong to no tensor", tensor->first - covered);
        covered = tensor->end;
    }
    if (covered < r->data_size)
        DAMAGED(r, NULL, "ends with %" PRId64 " bytes that belong to no tensor", r->data_size - covered);
}

/* The words for other kinds of file go on to advise someone who wanted a model, so only their start is used. */
static _Noreturn void refuse_other_kind(const Reader *r, const void *bytes, size_t size) {
    if (file_is_lfs_pointer(bytes, size)) DAMAGED(r, NULL, "is " LFS_POINTER);
    const char *kind = file_other_kind(bytes, size);
    if (!kind) DAMAGED(r, NULL, "is %snot a safetensors file", size <= LENGTH_SIZE ? "cut off, or is " : "");
    const char *advice = strstr(kind, ", not ");
    if (!advice) advice = strchrnul(kind, ';');
    DAMAGED(r, NULL, "is %.*s, not a safetensors file", (int)(advice - kind), kind);
}

void safetensors_read(sprat_dict *dict, const void *bytes, size_t size) {
    Reader r = {.dict = dict, .job = dict->graph->job};
    if (size <= LENGTH_SIZE) refuse_other_kind(&r, bytes, size);
    const char *file = bytes, *header = file + LENGTH_SIZE;
    uint64_t header_size = scalar_load(DT_U64, bytes, 0).u;
    bool fits = header_size <= size - LENGTH_SIZE;
    const char *first = header;
    while (first < file + size - 1 && isspace((unsigned char)*first)) first++;
    if (*first != '{' || (!fits && header_size > LARGEST_HEADER)) refuse_other_kind(&r, bytes, size);
    if (!fits) DAMAGED(&r, NULL, "ends inside its header: the file is cut off");
    if (header_size > LARGEST_HEADER)
        job_fail(r.job, SPRAT_LIMIT, "the header of '%s' is past the limit of %d bytes", dict->source, LARGEST_HEADER);
    r.data = header + header_size;
    r.data_size = file + size - r.data;
    read_header(&r, header, header_size);
    for (int i = 0; i < r.tensors.count; i++) dict_add(dict, make_entry(&r, &r.tensors.items[i]));
    require_each_byte_once(&r);
}

sprat_dict *sprat_load_safetensors(sprat_graph *graph, const char *path) {
    ENTER(graph_in(graph));
    sprat_dict *dict = dict_create(g, name_from(g, path));
    Bytes file = map_for_job(g->job, path, FILE_COPIED);
    safetensors_read(dict, file.data, file.size);
    return dict;
}
