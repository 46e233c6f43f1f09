/* sprat._core: the C API for Python. A function that returns false or NULL has set an exception. Whatever is not on a
 * step's path is left to the Python modules, which this one calls through sprat._hooks. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "sprat/compiler.h"
#include "sprat/files.h"
#include <stdbool.h>
#include <string.h>

/* Calls a function of sprat._hooks. `format` builds the tuple of its arguments. */
PyObject *call_hook(const char *name, const char *format, ...);

/* Returns NULL. */
PyObject *raise_error(const sprat_error *err);

/* Names may hold any bytes. NULL gives None. */
PyObject *text_object(const char *text);
PyObject *shape_object(int rank, const int64_t *dims);

/* Appends a new reference, and gives it up. After a failure *list is NULL. */
void list_take(PyObject **list, PyObject *item);

/* ---- arrays.c ---- */

/* A Python object's elements, held until view_release. */
typedef struct {
    sprat_tensor tensor;
    Py_buffer buffer;
    PyObject *owner;
} View;

bool arrays_start(void);

/* Dense buffers are taken as they are, and anything else through a hook, which may copy unless `writable`.
 * `place` is the sprat._arrays.Place whose device memory is acceptable, or None. `expected` is the likely
 * type, or 0; a sprat.Tensor of another is read from the host. */
bool view_acquire(View *view, PyObject *object, sprat_dtype expected, bool writable, PyObject *place);
void view_release(View *view);

/* A new NumPy array with the type and shape of `like`, and where its elements are. */
PyObject *array_create(const sprat_tensor *like, void **data);
PyObject *array_copy(const sprat_tensor *tensor);

/* ---- dlpack.c ---- */

PyObject *read_dlpack(PyObject *module, PyObject *capsule);
PyObject *make_dlpack(PyObject *module, PyObject *arguments);

/* ---- model.c: a model is a capsule ---- */

sprat_model *model_of(PyObject *capsule);
PyObject *model_open(PyObject *module, PyObject *arguments);
PyObject *model_capsule(sprat_model *model, PyObject *source); /* takes the model, and keeps `source` alive */
PyObject *model_describe(PyObject *module, PyObject *capsule);
PyObject *model_outline(PyObject *module, PyObject *arguments);
PyObject *model_save(PyObject *module, PyObject *arguments);
PyObject *model_verify(PyObject *module, PyObject *arguments);

/* From a list of (key, value), where a value is a string, an address, or (input, array) for "pin" and "constant". */
sprat_options *options_from(PyObject *pairs);

/* ---- patience.c ---- */

/* A sprat_progress_function. On a terminal it says, once in a process, that a compilation is taking a while. */
void patience_on_progress(void *context, const char *stage, int done, int total);
void patience_end(void);

/* ---- graph.c ---- */

bool graph_add_module(PyObject *parent);

/* ---- session.c ---- */

extern PyType_Spec session_spec;
