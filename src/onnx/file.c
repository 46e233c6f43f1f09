/* Finds and maps a model's files, and names the kinds of file that get mistaken for models. */
#include "base/file.h"
#include "base/file_kind.h"
#include "onnx/model.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

static OnnxBytes map(Job *job, const char *path, FileHold hold) {
    MappedFile file = file_for_job(job, path, hold);
    return (OnnxBytes){file.size ? file.data : "", file.size};
}

static const OnnxModel *recognise(Job *job, OnnxBytes bytes, OnnxFolders folders) {
    const char *kind = file_other_kind(bytes.data, bytes.size);
    if (kind) job_fail(job, SPRAT_DAMAGED, "the file is %s", kind);
    return onnx_decode(job, bytes, folders);
}

/* Ends in a slash. */
static const char *folder_of(Job *job, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? job_format(job, "%.*s", (int)(slash - path) + 1, path) : "./";
}

static void add_folder(Job *job, OnnxFolders *folders, const char *folder) {
    char real[PATH_MAX];
    if (realpath(folder, real)) PUSH(job, folders->paths, job_format(job, "%s%s", real, real[1] ? "/" : ""));
}

const OnnxModel *onnx_open(Job *job, const char *path, FileHold hold) {
    OnnxBytes bytes = map(job, path, hold);
    OnnxFolders folders = {.hold = hold};
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX] = "";
        add_folder(job, &folders, folder_of(job, path));
        if (readlink(path, target, sizeof target - 1) < 0) break;
        path = job_format(job, "%s%s", *target == '/' ? "" : folder_of(job, path), target);
    }
    return recognise(job, bytes, folders);
}

const OnnxModel *onnx_parse(Job *job, const void *bytes, size_t size, const char *folder) {
    OnnxFolders folders = {.hold = FILE_COPIED};
    if (folder) add_folder(job, &folders, folder);
    return recognise(job, (OnnxBytes){bytes, size}, folders);
}

/* huggingface_hub keeps the large files of all the models in CACHE as CACHE/blobs/XX/HASH. */
static bool is_in_shared_store(Job *job, const char *real, const char *model_folder) {
    const char *folder = folder_of(job, real);
    size_t length = strlen(folder), tail = strlen("/blobs/XX/");
    return length > tail && !strncmp(folder + length - tail, "/blobs/", strlen("/blobs/")) &&
           !strncmp(folder, model_folder, length - tail + 1);
}

static bool is_allowed(Job *job, OnnxFolders folders, const char *real) {
    for (int i = 0; i < folders.paths.count; i++) {
        const char *folder = folders.paths.items[i];
        if (!strncmp(real, folder, strlen(folder)) || is_in_shared_store(job, real, folder)) return true;
    }
    return false;
}

static const char *find_external(Job *job, OnnxFolders folders, const char *location) {
    char real[PATH_MAX];
    for (int i = 0; i < folders.paths.count; i++) {
        const char *path = job_format(job, "%s%s", folders.paths.items[i], location);
        if (realpath(path, real)) return job_format(job, "%s", real);
        if (errno != ENOENT) break;
    }
    int cause = errno;
    if (!access(job_format(job, "%s%s.gz", folders.paths.items[0], location), F_OK))
        job_fail(job, SPRAT_IO, "the model's external data '%s' is compressed with gzip, as '%s.gz'; unpack it",
                 location, location);
    job_fail(job, SPRAT_IO, "the model's external data '%s' is missing: %s", location, strerror(cause));
}

OnnxBytes onnx_map_external(Job *job, OnnxFolders folders, const char *location) {
    if (!folders.paths.count)
        job_fail(job, SPRAT_INVALID, "the model keeps weights in '%s', but was not read from a folder", location);
    bool climbs = location[0] == '/' || strstr(job_format(job, "/%s/", location), "/../");
    const char *real = climbs ? NULL : find_external(job, folders, location);
    if (!real || !is_allowed(job, folders, real))
        job_fail(job, SPRAT_INVALID, "external data '%s' is outside the model's folder", location);
    OnnxBytes bytes = map(job, real, folders.hold);
    if (file_is_lfs_pointer(bytes.data, bytes.size))
        job_fail(job, SPRAT_DAMAGED, "external data '%s' is %s", location, LFS_POINTER);
    return bytes;
}
