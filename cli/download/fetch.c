#include "download/fetch.h"
#include "download/http.h"
#include "download/hub.h"
#include "sprat/files.h"
#include "support/console.h"

#include <string.h>
#include <unistd.h>

enum { LONGEST_FILE_NAME = 200, HTTP_NOT_FOUND = 404 };

/* A folder on a server, whose files lie side by side in the cache too. */
typedef struct {
    Pool *pool;
    const char *url, *files, *tags;   /* each ends in a slash; `tags` has each file's ETag under its name */
    const char *file_url, *file_name; /* the one that was asked for */
    bool can_move, is_offline;
} Folder;

bool is_url(const char *source) {
    return has_prefix(source, "https://") || has_prefix(source, "http://") || has_prefix(source, "hf://");
}

/* Different texts give different names, so no URL can stand in for another. A long one spans several folders. */
static const char *file_name_for(Pool *pool, const char *text, size_t length) {
    const char *name = "";
    for (size_t i = 0, start = 0; i < length; i++) {
        name = pool_format(pool, "%s%s", name, percent_encode(pool, text + i, 1, i == 0 ? "_-" : "._-"));
        if (strlen(name) - start >= LONGEST_FILE_NAME) start = strlen(name = pool_format(pool, "%s+/+", name));
    }
    return name;
}

static bool locate(Pool *pool, const char *source, Folder *folder, sprat_error *err) {
    *folder = (Folder){.pool = pool, .file_url = source, .is_offline = has_prefix(source, "hf://") && hub_is_offline()};
    if (has_prefix(source, "hf://") &&
        !hub_resolve(pool, source + strlen("hf://"), &folder->file_url, &folder->can_move, err))
        return false;
    const char *url = folder->file_url, *name = (const char *)memrchr(url, '/', strcspn(url, "?#")) + 1;
    if (strlen(url) >= PATH_MAX) return FAIL(err, SPRAT_LIMIT, "the address is too long");
    if (!*name || name <= url + strlen("https://")) return FAIL(err, SPRAT_INVALID, "the address names no file");
    char cache[PATH_MAX];
    if (!cache_path("", cache, err)) return false;
    const char *place = file_name_for(pool, url, (size_t)(name - url));
    folder->url = pool_format(pool, "%.*s", (int)(name - url), url);
    folder->files = pool_format(pool, "%sdownloads/%s/", cache, place);
    folder->tags = pool_format(pool, "%stags/%s/", cache, place);
    folder->file_name = file_name_for(pool, name, strlen(name));
    return true;
}

static const char *path_in(const Folder *folder, const char *name) {
    return pool_format(folder->pool, "%s%s", folder->files, name);
}

/* The cached model's files of external data. Any that is outside its folder is left for the importer to refuse. */
static const char *const *external_files(const Folder *folder) {
    sprat_outline *outline;
    int count = 0, kept = 0;
    sprat_outline_read(path_in(folder, folder->file_name), &outline, NULL);
    while (outline && outline->external_files[count]) count++;
    const char **names = POOL_NEW(folder->pool, const char *, count + 1);
    for (int i = 0; i < count; i++) {
        const char *name = outline->external_files[i];
        if (*name && *name != '/' && !strstr(pool_format(folder->pool, "/%s/", name), "/../"))
            names[kept++] = pool_format(folder->pool, "%s", name);
    }
    sprat_outline_free(outline);
    return names;
}

static void remove_model(const Folder *folder) {
    for (const char *const *name = external_files(folder); *name; name++) unlink(path_in(folder, *name));
    unlink(path_in(folder, folder->file_name));
}

static bool download(const Folder *folder, const char *url, const char *name, sprat_error *err) {
    Pool *pool = folder->pool;
    const char *path = path_in(folder, name), *tag_path = pool_format(pool, "%s%s", folder->tags, name);
    bool is_kept = path_exists(path);
    if (is_kept && (!folder->can_move || folder->is_offline)) return true;
    if (folder->is_offline) return FAIL(err, SPRAT_IO, "it is not in the cache, and HF_HUB_OFFLINE is set");

    Request request = {url, hub_token(pool), hub_endpoint(pool), is_kept ? pool_read_text(pool, tag_path) : NULL,
                       folder->can_move};
    Response response = {0};
    Draft *file = pool_draft(pool), *tag = pool_draft(pool);
    if (!make_parents(path, err) || !draft_open(file, path, err) ||
        !http_get(pool, &request, file->stream, &response, err)) {
        if (file->stream && ferror(file->stream)) draft_close(file, err); /* a full disk says more than the transfer */
        if (!is_kept || response.code == HTTP_NOT_FOUND) return false;
        notice("using the cached %s: %s", name, err->message);
        return true;
    }
    if (response.is_unchanged) return true;
    if (name == folder->file_name) remove_model(folder); /* a new graph must never meet the old one's weights */
    unlink(tag_path);
    if (!draft_publish(file, err)) return false;
    if (!folder->can_move || !response.tag) return true;
    if (!make_parents(tag_path, err) || !draft_open(tag, tag_path, err)) return false;
    fputs(response.tag, tag->stream);
    return draft_publish(tag, err);
}

static bool download_model(const Folder *folder, sprat_error *err) {
    if (!download(folder, folder->file_url, folder->file_name, err)) return false;
    for (const char *const *name = external_files(folder); *name; name++) {
        const char *encoded = percent_encode(folder->pool, *name, strlen(*name), "/._-~");
        if (!download(folder, pool_format(folder->pool, "%s%s", folder->url, encoded), *name, err))
            return FAIL_IN(err, "external data '%s'", *name);
    }
    return true;
}

bool fetch(Pool *pool, const char *url, const char **path, sprat_error *err) {
    Pool own = {0};
    Folder folder;
    bool ok = locate(&own, url, &folder, err) && download_model(&folder, err);
    if (ok) *path = pool_format(pool, "%s", path_in(&folder, folder.file_name));
    pool_clear(&own);
    return ok || FAIL_IN(err, "%s", url);
}

void fetch_forget(Pool *pool, const char *url) {
    Folder folder;
    if (locate(pool, url, &folder, &(sprat_error){0})) remove_model(&folder);
}
