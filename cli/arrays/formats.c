#include "arrays/formats.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool starts_with(Span file, const char *magic) {
    return file.size >= strlen(magic) && strncasecmp((const char *)file.data, magic, strlen(magic)) == 0;
}

static bool is_zip(Span file) { return starts_with(file, "PK\x03\x04") || starts_with(file, "PK\x05\x06"); }

/* What people have in place of the tensor that they meant. */
static const char *mistaken_kind(Span file) {
    if (starts_with(file, "version https://git-lfs")) return "a Git LFS pointer; `git lfs pull` fetches the real file";
    if (file.size > 1 && file.data[0] == 0x80 && file.data[1] >= 2 && file.data[1] <= 5)
        return "a Python pickle; save the array with numpy.save";
    if (starts_with(file, "\xef\xbb\xbf")) file = (Span){file.data + 3, file.size - 3}; /* UTF-8's byte order mark */
    while (file.size && strchr(" \t\r\n", file.data[0])) file = (Span){file.data + 1, file.size - 1};
    if (starts_with(file, "<!doctype") || starts_with(file, "<html")) return "an HTML page, not a tensor";
    return NULL;
}

bool arrays_parse(Pool *pool, Span file, Arrays *arrays, sprat_error *err) {
    if (file.size == 0) return FAIL(err, SPRAT_DAMAGED, "the file is empty");
    if (is_zip(file)) return npz_parse(pool, file, arrays, err);
    const char *mistake = mistaken_kind(file);
    if (mistake) return FAIL(err, SPRAT_DAMAGED, "this is %s", mistake);
    Array array;
    if (!(file.data[0] == 0x93 ? npy_parse : pb_parse)(pool, file, &array, err)) return false;
    arrays_push(pool, arrays, array);
    return true;
}

bool arrays_read(Pool *pool, const char *path, const Declared *declared, Arrays *arrays, sprat_error *err) {
    Span file;
    if (!read_whole_file(path, &file, err)) return false;
    int first = arrays->count;
    bool is_container = declared && (declared->is_sequence || declared->is_optional) && has_suffix(path, ".pb") &&
                        !is_zip(file) && !mistaken_kind(file);
    bool ok = is_container ? container_parse(pool, file, declared, arrays, err) : arrays_parse(pool, file, arrays, err);
    for (int i = first; declared && i < arrays->count; i++)
        arrays->items[i].name = element_name(pool, declared, i - first);
    free((void *)file.data);
    return ok || FAIL_IN(err, "%s", path);
}

bool arrays_read_numbered(Pool *pool, const char *folder, const char *kind, Declarations declarations, Arrays *arrays,
                          sprat_error *err) {
    if (!is_folder(folder)) return FAIL(err, SPRAT_IO, "%s: no such folder", folder);
    for (int i = 0;; i++) {
        const char *path = pool_format(pool, "%s/%s_%d.pb", folder, kind, i);
        if (!path_exists(path)) path = pool_format(pool, "%s/%s_%d.npy", folder, kind, i);
        if (!path_exists(path)) return true;
        if (!arrays_read(pool, path, i < declarations.count ? &declarations.items[i] : NULL, arrays, err)) return false;
    }
}
