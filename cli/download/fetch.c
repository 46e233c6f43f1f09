#include "download/fetch.h"
#include "download/http.h"
#include "download/hub.h"
#include "sprat/files.h"
#include "support/console.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_FILE_NAME = 200, HTTP_NOT_FOUND = 404 };

/* A folder on a server, whose files lie side by side in the cache too. */
typedef struct {
    Job *job;
    const char *url, *files, *tags;   /* each ends in a slash; `tags` has each file's ETag under its name */
    const char *file_url, *file_name; /* the one that was asked for */
    const char *external;             /* the file of its data that is on its way, or NULL */
    bool can_move, is_offline;
} Folder;

bool is_url(const char *source) {
    return has_prefix(source, "https://") || has_prefix(source, "http://") || has_prefix(source, "hf://");
}

/* Different texts give different names, so no URL can stand in for another. A long one spans several folders. */
static const char *file_name_for(Job *job, const char *text, size_t length) {
    const char *name = "";
    for (size_t i = 0, start = 0; i < length; i++) {
        name = job_format(job, "%s%s", name, percent_encode(job, text + i, 1, i == 0 ? "_-" : "._-"));
        if (strlen(name) - start >= LONGEST_FILE_NAME) start = strlen(name = job_format(job, "%s+/+", name));
    }
    return name;
}

static void locate(void *context) {
    Folder *folder = context;
    Job *job = folder->job;
    if (has_prefix(folder->file_url, "hf://")) {
        folder->is_offline = hub_is_offline();
        folder->file_url = hub_resolve(job, folder->file_url + strlen("hf://"), &folder->can_move);
    }
    const char *url = folder->file_url, *name = (const char *)memrchr(url, '/', strcspn(url, "?#")) + 1;
    if (strlen(url) >= PATH_MAX) job_fail(job, SPRAT_LIMIT, "the address is too long");
    if (!*name || name <= url + strlen("https://")) job_fail(job, SPRAT_INVALID, "the address names no file");
    const char *cache = cache_path(job, "");
    const char *place = file_name_for(job, url, (size_t)(name - url));
    folder->url = job_format(job, "%.*s", (int)(name - url), url);
    folder->files = job_format(job, "%sdownloads/%s/", cache, place);
    folder->tags = job_format(job, "%stags/%s/", cache, place);
    folder->file_name = file_name_for(job, name, strlen(name));
}

static const char *path_in(const Folder *folder, const char *name) {
    return job_format(folder->job, "%s%s", folder->files, name);
}

/* The cached model's files of external data. Any that is outside its folder is left for the importer to refuse. */
static const char *const *external_files(const Folder *folder) {
    sprat_outline *outline;
    int count = 0, kept = 0;
    sprat_outline_read(path_in(folder, folder->file_name), &outline, NULL);
    while (outline && outline->external_files[count]) count++;
    const char **names = NEW(folder->job, const char *, count + 1);
    for (int i = 0; i < count; i++) {
        const char *name = outline->external_files[i];
        if (*name && *name != '/' && !strstr(job_format(folder->job, "/%s/", name), "/../"))
            names[kept++] = job_format(folder->job, "%s", name);
    }
    sprat_outline_free(outline);
    return names;
}

static void remove_model(const Folder *folder) {
    for (const char *const *name = external_files(folder); *name; name++) unlink(path_in(folder, *name));
    unlink(path_in(folder, folder->file_name));
}

static void download(const Folder *folder, const char *url, const char *name) {
    Job *job = folder->job;
    const char *path = path_in(folder, name), *tag_path = job_format(job, "%s%s", folder->tags, name);
    bool is_kept = path_exists(path);
    if (is_kept && (!folder->can_move || folder->is_offline)) return;
    if (folder->is_offline) job_fail(job, SPRAT_IO, "it is not in the cache, and HF_HUB_OFFLINE is set");
    if (is_kept && access(folder->files, W_OK) != 0) return; /* a newer file could not be kept */

    Request request = {url, hub_token(job), hub_endpoint(job), is_kept ? read_text(job, tag_path) : NULL,
                       folder->can_move};
    Response response;
    sprat_error err;
    make_parents(job, path);
    Draft *file = draft_open(job, path);
    if (http_get(job, &request, file->stream, &response, &err)) {
        if (!is_kept) draft_close(job, file); /* a full disk says more than the transfer */
        if (!is_kept || response.code == HTTP_NOT_FOUND) job_raise(job, &err);
        notice("using the cached %s: %s", name, err.message);
        return;
    }
    if (response.is_unchanged) return;
    if (name == folder->file_name) remove_model(folder); /* a new graph must never meet the old one's weights */
    unlink(tag_path);
    draft_publish(job, file);
    if (folder->can_move && response.tag) write_text(job, tag_path, response.tag);
}

static void download_model(void *context) {
    Folder *folder = context;
    locate(folder);
    download(folder, folder->file_url, folder->file_name);
    for (const char *const *name = external_files(folder); (folder->external = *name); name++) {
        const char *encoded = percent_encode(folder->job, *name, strlen(*name), "/._-~");
        download(folder, job_format(folder->job, "%s%s", folder->url, encoded), *name);
    }
}

const char *fetch(Job *job, const char *url) {
    Folder folder = {.job = job, .file_url = url};
    sprat_error err;
    if (job_try(job, download_model, &folder, &err))
        fail_in(job, folder.external ? job_format(job, "%s: external data '%s'", url, folder.external) : url, &err);
    return path_in(&folder, folder.file_name);
}

void fetch_forget(Job *job, const char *url) {
    Folder folder = {.job = job, .file_url = url};
    if (job_try(job, locate, &folder, NULL) == SPRAT_OK) remove_model(&folder);
}
