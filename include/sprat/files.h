/* Reading files without compiling anything: what an ONNX model says of itself, and tensors. This is in libsprat only.
 */
#ifndef SPRAT_FILES_H
#define SPRAT_FILES_H

#include "sprat/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What holds the tensors of an input or output. An optional sequence has both bits, and a plain tensor neither. */
enum { SPRAT_SEQUENCE = 1, SPRAT_OPTIONAL = 2 };

/* An input or output as the file declares it. To a model, a sequence is the ports "name.0", "name.1" and so on. */
typedef struct {
    const sprat_port *port;
    int container;
} sprat_declared;

/* Each list ends in NULL. Both structs may gain fields at their end. */
typedef struct {
    const char *producer, *domain, *description, *graph_name, *graph_description;
    int64_t version;
    const sprat_declared *const *inputs, *const *outputs;
    const sprat_declared *const *defaulted_inputs; /* those that have an initializer, and so are not in `inputs` */
    const char *const *operators;                  /* each once, those of subgraphs and functions too */
    const char *const *external_files;             /* each once, as the model spells it: check it before using it */
    double weights;                                /* the elements of all of its tensors */
    uint64_t weight_types;                         /* bit N is set if a tensor has the sprat_dtype N */
} sprat_outline;

/* External data is listed, but not opened. An artifact, like any file that is no ONNX model, gives SPRAT_DAMAGED. */
SPRAT_API sprat_status sprat_outline_read(const char *path, sprat_outline **outline, sprat_error *err);
SPRAT_API sprat_status sprat_outline_read_memory(const void *data, size_t size, sprat_outline **outline,
                                                 sprat_error *err);
SPRAT_API void sprat_outline_free(sprat_outline *outline);

/* `name` is "" if the file gives none. For an array that no tensor can hold, such as one of strings, `tensor` is NULL
 * and `unusable` says why. All three last until the function returns, and the elements may be unaligned. */
typedef void sprat_tensor_function(void *context, const char *name, const sprat_tensor *tensor, const char *unusable);

/* Calls visit for each tensor of a .npy, safetensors or ONNX .pb file; the contents tell which. Only `container`
 * can tell that a .pb file is a sequence or an optional. */
SPRAT_API sprat_status sprat_read_tensors(const void *data, size_t size, int container, sprat_tensor_function *visit,
                                          void *context, sprat_error *err);

#ifdef __cplusplus
}
#endif

#endif
