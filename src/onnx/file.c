/* Finds and maps a model's files, and names the kinds of file that get mistaken for models. */
#include "base/file.h"
#include "onnx/model.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

static void unmap(void *file) { file_unmap(file); }

static OnnxBytes map(Job *job, const char *path) {
    MappedFile *file = NEW(job, MappedFile, 1);
    job_defer(job, unmap, file);
    sprat_error err;
    if (file_map(path, file, &err)) job_raise(job, &err);
    return (OnnxBytes){file->size ? file->data : "", file->size};
}

static bool starts_with(OnnxBytes bytes, const char *start) {
    return bytes.size >= strlen(start) && strncasecmp(bytes.data, start, strlen(start)) == 0;
}

static const char *const lfs_start = "version https://git-lfs", *const lfs_advice =
                                                                    "a Git LFS pointer; fetch it with 'git lfs pull'";

static const char *other_kind(OnnxBytes bytes) {
    const uint8_t *data = bytes.data;
    if (bytes.size == 0) return "empty";
    if (starts_with(bytes, lfs_start)) return lfs_advice;
    if (starts_with(bytes, "PK\3\4")) return "a zip archive, such as a PyTorch checkpoint; export the model to ONNX";
    if (bytes.size > 2 && data[0] == 0x80 && data[1] >= 2 && data[1] <= 5)
        return "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX";
    if (starts_with(bytes, "\x1f\x8b")) return "compressed with gzip; unpack it";
    if (starts_with(bytes, "GGUF")) return "a GGUF model, not an ONNX one";
    if (starts_with(bytes, "\x89HDF")) return "an HDF5 file, such as a Keras model; export the model to ONNX";
    if (starts_with(bytes, "\x93NUMPY")) return "a NumPy array, not a model";
    if (bytes.size > 10) {
        if (!memcmp(data + 4, "TFL3", 4)) return "a TensorFlow Lite model, not an ONNX one";
        if (!memcmp(data + 4, "ORTM", 4)) return "in ONNX Runtime's own format; use the .onnx file that it came from";
        if (!memcmp(data + 4, "\0\0\0\0{\"", 6)) return "a safetensors file, which has weights but no graph";
    }
    size_t skipped = starts_with(bytes, "\xef\xbb\xbf") ? 3 : 0;
    while (skipped < bytes.size && isspace(data[skipped])) skipped++;
    OnnxBytes text = {data + skipped, bytes.size - skipped};
    if (starts_with(text, "<!doctype") || starts_with(text, "<html") || starts_with(text, "<?xml"))
        return "an HTML or XML page, not a model; download the raw file";
    return starts_with(text, "{\"") ? "JSON text, not a model" : NULL;
}

static const OnnxModel *recognise(Job *job, OnnxBytes bytes, OnnxFolders folders) {
    const char *kind = other_kind(bytes);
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
    if (starts_with(bytes, lfs_start)) job_fail(job, SPRAT_DAMAGED, "external data '%s' is %s", location, lfs_advice);
    return bytes;
}
