#include "arrays/read.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

typedef struct {
    Pool *pool;
    Arrays *arrays;
} Keeper;

static void keep(void *context, const char *name, const sprat_tensor *tensor, const char *unusable) {
    const Keeper *keeper = context;
    Array array = {.name = pool_format(keeper->pool, "%s", name)};
    if (tensor) {
        array.tensor = *tensor;
        tensor_allocate(keeper->pool, &array.tensor);
        memcpy(array.tensor.data, tensor->data, sprat_tensor_bytes(tensor));
    } else {
        array.unusable = pool_format(keeper->pool, "%s", unusable);
    }
    arrays_push(keeper->pool, keeper->arrays, array);
}

static bool damaged(sprat_error *err) { return FAIL(err, SPRAT_DAMAGED, "the .npz archive is cut off or damaged"); }

static bool read_member(zip_t *zip, const zip_stat_t *member, Keeper *keeper, sprat_error *err) {
    if (has_suffix(member->name, ".pkl"))
        return FAIL(err, SPRAT_DAMAGED, "this is a PyTorch file; save the tensor with numpy.save");
    if (!has_suffix(member->name, ".npy")) return FAIL(err, SPRAT_DAMAGED, "this member is no .npy file");
    zip_file_t *file = zip_fopen_index(zip, member->index, 0);
    if (!file) return FAIL(err, SPRAT_DAMAGED, "%s", zip_strerror(zip));
    char *contents = or_exit(malloc(member->size + 1));
    int first = keeper->arrays->count;
    bool ok = (zip_fread(file, contents, member->size) == (zip_int64_t)member->size &&
               zip_fread(file, contents + member->size, 1) == 0) ||
              damaged(err); /* the checksum is compared at the end */
    ok = ok && !sprat_read_tensors(contents, member->size, 0, keep, keeper, err);
    for (int i = first; i < keeper->arrays->count; i++)
        keeper->arrays->items[i].name = pool_format(keeper->pool, "%.*s", (int)strlen(member->name) - 4, member->name);
    free(contents);
    zip_fclose(file);
    return ok;
}

/* A ZIP archive of .npy files. Members that overlap or lie could make a small one fill any amount of memory. */
static bool read_npz(Span file, Keeper *keeper, sprat_error *err) {
    enum { MOST_DEFLATE_RATIO = 1032 };
    zip_source_t *source = or_exit(zip_source_buffer_create(file.data, file.size, 0, NULL));
    zip_t *zip = zip_open_from_source(source, ZIP_RDONLY, NULL);
    if (!zip) return zip_source_free(source), damaged(err);
    bool ok = true;
    zip_stat_t member;
    for (uint64_t i = 0, room = MOST_DEFLATE_RATIO * file.size; ok && !zip_stat_index(zip, i, 0, &member); i++) {
        ok = member.size <= room ? read_member(zip, &member, keeper, err) || FAIL_IN(err, "%s", member.name)
                                 : damaged(err);
        room -= member.size;
    }
    zip_discard(zip);
    return ok;
}

bool arrays_parse(Pool *pool, Span file, int container, Arrays *arrays, sprat_error *err) {
    Keeper keeper = {pool, arrays};
    bool is_zip = file.size >= 4 && (!memcmp(file.data, "PK\3\4", 4) || !memcmp(file.data, "PK\5\6", 4));
    return is_zip ? read_npz(file, &keeper, err)
                  : !sprat_read_tensors(file.data, file.size, container, keep, &keeper, err);
}

const char *element_name(Pool *pool, const sprat_declared *declared, int index) {
    const char *name = declared->port->name;
    return declared->container & SPRAT_SEQUENCE ? pool_format(pool, "%s.%d", name, index) : name;
}

bool arrays_read(Pool *pool, const char *path, const sprat_declared *declared, Arrays *arrays, sprat_error *err) {
    Span file;
    if (!read_whole_file(path, &file, err)) return false;
    int first = arrays->count, container = declared ? declared->container : 0;
    bool ok = arrays_parse(pool, file, container, arrays, err);
    free((void *)file.data);
    for (int i = first; declared && i < arrays->count; i++)
        arrays->items[i].name = element_name(pool, declared, i - first);
    return ok || FAIL_IN(err, "%s", path);
}

bool arrays_read_numbered(Pool *pool, const char *folder, const char *kind, const sprat_declared *const *declared,
                          Arrays *arrays, sprat_error *err) {
    if (!is_folder(folder)) return FAIL(err, SPRAT_IO, "%s: no such folder", folder);
    for (int i = 0;; i++) {
        const char *path = pool_format(pool, "%s/%s_%d.pb", folder, kind, i);
        if (!path_exists(path)) path = pool_format(pool, "%s/%s_%d.npy", folder, kind, i);
        if (!path_exists(path)) return true;
        int first = arrays->count;
        if (!arrays_read(pool, path, declared && *declared ? *declared++ : NULL, arrays, err)) return false;
        for (int j = first; j < arrays->count; j++)
            if (!array_is_usable(&arrays->items[j], err)) return FAIL_IN(err, "%s", path);
    }
}
