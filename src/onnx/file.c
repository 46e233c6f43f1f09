/* Finds and maps a model's files, and names the kinds of file that get mistaken for models. */
#include "base/file.h"
#include "base/file_kind.h"
#include "onnx/model.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

static void unmap(void *file) { file_unmap(file); }

static OnnxBytes map(Job *job, const char *path) {
    MappedFile *file = NEW(job, MappedFile, 1);
    job_defer(job, unmap, file);
    sprat_error err;
    if (file_map(path, file, &err)) job_raise(job, &err);
    return (OnnxBytes){file->size ? file->data : "", file->size};
}

static const OnnxModel *recognise(Job *job, OnnxBytes bytes, OnnxFolders folders) {
    const char *kind = file_other_kind(bytes.data, bytes.size);
    if (kind) job_fail(job, SPRAT_DAMAGED, "the file is %s", kind);
    return onnx_decode(job, bytes, folders);
}

static const char *folder_of(Job *job, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? job_format(job, "%.*s", (int)(slash - path) + 1, path) : ".";
}

const OnnxModel *onnx_open(Job *job, const char *path) {
    OnnxBytes bytes = map(job, path);
    char real[PATH_MAX];
    return recognise(job, bytes,
                     (OnnxFolders){folder_of(job, path), realpath(path, real) ? folder_of(job, real) : NULL});
}

const OnnxModel *onnx_parse(Job *job, const void *bytes, size_t size, const char *folder) {
    return recognise(job, (OnnxBytes){bytes, size}, (OnnxFolders){folder, NULL});
}

static bool is_inside(const char *real_path, const char *folder) {
    char real[PATH_MAX];
    if (!folder || !realpath(folder, real)) return false;
    size_t length = strlen(real);
    return strncmp(real_path, real, length) == 0 && (length == 1 || real_path[length] == '/');
}

OnnxBytes onnx_map_external(Job *job, OnnxFolders folders, const char *location) {
    if (!folders.named)
        job_fail(job, SPRAT_INVALID, "the model keeps weights in '%s', but was not read from a folder", location);
    char real[PATH_MAX];
    bool climbs = location[0] == '/' || strstr(job_format(job, "/%s/", location), "/../");
    if (!climbs && !realpath(job_format(job, "%s/%s", folders.named, location), real))
        job_fail(job, SPRAT_IO, "the model's external data '%s' is missing: %s", location, strerror(errno));
    if (climbs || (!is_inside(real, folders.named) && !is_inside(real, folders.real)))
        job_fail(job, SPRAT_INVALID, "external data '%s' is outside the model's folder", location);
    OnnxBytes bytes = map(job, real);
    if (file_is_lfs_pointer(bytes.data, bytes.size))
        job_fail(job, SPRAT_DAMAGED, "external data '%s' is %s", location, LFS_POINTER);
    return bytes;
}
