#include "base/file_kind.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const void *data;
    size_t size;
} Span;

static bool starts_with(Span bytes, const char *start) {
    return bytes.size >= strlen(start) && strncasecmp(bytes.data, start, strlen(start)) == 0;
}

bool file_is_lfs_pointer(const void *file, size_t size) {
    return starts_with((Span){file, size}, "version https://git-lfs");
}

bool file_is_gzip(const void *file, size_t size) { return starts_with((Span){file, size}, "\x1f\x8b"); }

const char *file_other_kind(const void *file, size_t size) {
    Span bytes = {file, size};
    const uint8_t *data = bytes.data;
    if (bytes.size == 0) return "empty";
    if (file_is_lfs_pointer(file, size)) return LFS_POINTER;
    if (starts_with(bytes, "PK\3\4")) return "a zip archive, such as a PyTorch checkpoint; export the model to ONNX";
    if (bytes.size > 2 && data[0] == 0x80 && data[1] >= 2 && data[1] <= 5)
        return "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX";
    if (file_is_gzip(file, size)) return GZIPPED;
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
    Span text = {data + skipped, bytes.size - skipped};
    if (starts_with(text, "<!doctype") || starts_with(text, "<html") || starts_with(text, "<?xml"))
        return "an HTML or XML page, not a model; download the raw file";
    return starts_with(text, "{\"") ? "JSON text, not a model" : NULL;
}
