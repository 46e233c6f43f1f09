/* A file is a little-endian 64-bit length, that much JSON, and then the data. The JSON is of one form:
 *
 *     {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {"key": "value"}}
 *
 * No key may be repeated, and each byte of the data belongs to exactly one tensor. */
#include "tensor/safetensors.h"

#include "base/file_kind.h"
#include "ops/arithmetic.h"
#include "runtime/model.h"
#include "tensor/json.h"
#include <inttypes.h>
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
    JsonReader json; /* the data follows its end */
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

static void require_new(const Reader *r, const char *key, bool is_new) {
    if (!is_new) job_fail(r->job, SPRAT_DAMAGED, "in %s, '%.300s' is listed twice", r->json.subject, key);
}

static const char *read_new_key(Reader *r, Table *seen) {
    const char *key = json_read_key(&r->json);
    const void **slot = table_slot(r->job, seen, key, strlen(key));
    require_new(r, key, !*slot);
    return *slot = key;
}

/* Keeps as many as a shape holds, and returns how many there are. */
static int64_t read_counts(JsonReader *json, Shape *list) {
    int64_t count = 0;
    for (list->rank = 0; json_has_item(json, "[]", count); count++) {
        int64_t number = json_read_count(json);
        if (list->rank < MAX_RANK) list->dims[list->rank++] = number;
    }
    return count;
}

static Listed read_tensor(Reader *r, const char *name) {
    Listed tensor = {.name = name, .shape.rank = -1};
    Shape offsets = {.rank = -1};
    for (int64_t i = 0; json_has_item(&r->json, "{}", i); i++) {
        const char *key = json_read_key(&r->json);
        if (!strcmp(key, "dtype")) {
            require_new(r, key, !tensor.type);
            tensor.type = json_read_string(&r->json);
        } else if (!strcmp(key, "shape")) {
            require_new(r, key, tensor.shape.rank < 0);
            tensor.has_too_many_axes = read_counts(&r->json, &tensor.shape) > MAX_RANK;
        } else if (!strcmp(key, "data_offsets")) {
            require_new(r, key, offsets.rank < 0);
            read_counts(&r->json, &offsets);
        } else {
            json_skip(&r->json);
        }
    }
    if (!tensor.type || tensor.shape.rank < 0 || offsets.rank != 2)
        DAMAGED(r, name, "lacks a dtype, a shape or two data offsets");
    tensor.first = offsets.dims[0];
    tensor.end = offsets.dims[1];
    return tensor;
}

static void read_metadata(Reader *r) {
    if (json_accept(&r->json, "null")) return;
    Table seen = {0};
    for (int64_t i = 0; json_has_item(&r->json, "{}", i); i++) {
        const char *key = read_new_key(r, &seen);
        PUSH(r->job, r->dict->metadata, (FunctionMetadata){key, json_read_string(&r->json)});
    }
}

static void read_header(Reader *r) {
    const char *file = r->json.subject;
    Table seen = {0};
    for (int64_t i = 0; json_has_item(&r->json, "{}", i); i++) {
        const char *key = read_new_key(r, &seen);
        if (!strcmp(key, "__metadata__")) {
            read_metadata(r);
            continue;
        }
        r->json.subject = subject(r, key);
        PUSH(r->job, r->tensors, read_tensor(r, key));
        r->json.subject = file;
    }
    json_finish(&r->json);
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
    const Node *node = node_const(g, stored, tensor->shape, r->json.end + tensor->first);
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
    r.json = (JsonReader){r.job, .start = file, .at = header, .end = file + size, .subject = subject(&r, NULL)};
    uint64_t header_size = scalar_load(DT_U64, bytes, 0).u;
    bool fits = header_size <= size - LENGTH_SIZE;
    if (json_peek(&r.json) != '{' || (!fits && header_size > LARGEST_HEADER)) refuse_other_kind(&r, bytes, size);
    if (!fits) DAMAGED(&r, NULL, "ends inside its header: the file is cut off");
    if (header_size > LARGEST_HEADER)
        job_fail(r.job, SPRAT_LIMIT, "the header of '%s' is past the limit of %d bytes", dict->source, LARGEST_HEADER);
    r.json.at = header;
    r.json.end = header + header_size;
    r.data_size = file + size - r.json.end;
    read_header(&r);
    for (int i = 0; i < r.tensors.count; i++) dict_add(dict, make_entry(&r, &r.tensors.items[i]));
    require_each_byte_once(&r);
}

sprat_dict *sprat_load_safetensors(sprat_graph *graph, const char *path) {
    ENTER(graph_in(graph));
    sprat_dict *dict = dict_create(g, name_from(g, path));
    Bytes file = map_for_job(g->job, path);
    safetensors_read(dict, file.data, file.size);
    return dict;
}
