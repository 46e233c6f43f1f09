#include "core.h"

#include <stdio.h>

/* The start of an ndarray, which is part of NumPy's binary interface in versions 1 and 2. Reading it costs far less
 * than the buffer protocol, which builds and compares a format string for each array. */
typedef struct {
    PyObject base;
    void *data;
    int rank;
    Py_ssize_t *dims, *strides;
    PyObject *owner, *dtype;
    int flags;
} NumPyArray;
enum { C_CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400, TYPE_SLOTS = 64 };

static struct { PyObject *array_type, *empty, *dtypes[TYPE_SLOTS]; } numpy;

bool arrays_start(void) {
    PyObject *module = PyImport_ImportModule("numpy");
    numpy.array_type = module ? PyObject_GetAttrString(module, "ndarray") : NULL;
    numpy.empty = numpy.array_type ? PyObject_GetAttrString(module, "empty") : NULL;
    Py_XDECREF(module);
    return numpy.empty;
}

static PyObject *numpy_dtype(sprat_dtype dtype) {
    PyObject **slot = &numpy.dtypes[dtype % TYPE_SLOTS];
    if (!*slot) *slot = call_hook("numpy_dtype", "(i)", (int)dtype);
    return *slot;
}

static bool take_array(View *view, PyObject *object, sprat_dtype expected, bool writable) {
    if ((PyObject *)Py_TYPE(object) != numpy.array_type || !expected || expected >= SPRAT_BFLOAT16) return false;
    const NumPyArray *array = (const NumPyArray *)object;
    int needed = C_CONTIGUOUS | ALIGNED | (writable ? WRITEABLE : 0);
    if (array->dtype != numpy_dtype(expected) || (array->flags & needed) != needed || array->rank > SPRAT_MAX_RANK)
        return false;
    view->owner = Py_NewRef(object);
    view->tensor = (sprat_tensor){.dtype = expected, .rank = array->rank, .data = array->data};
    for (int axis = 0; axis < array->rank; axis++) view->tensor.dims[axis] = array->dims[axis];
    return true;
}

/* The type that a buffer's format names, or 0. */
static sprat_dtype buffer_type(const Py_buffer *buffer) {
    static const sprat_dtype signed_types[9] = {
        [1] = SPRAT_INT8, [2] = SPRAT_INT16, [4] = SPRAT_INT32, [8] = SPRAT_INT64};
    static const sprat_dtype unsigned_types[9] = {
        [1] = SPRAT_UINT8, [2] = SPRAT_UINT16, [4] = SPRAT_UINT32, [8] = SPRAT_UINT64};
    const char *format = buffer->format ? buffer->format : "B";
    if (!format[0] || format[1] || buffer->itemsize > 8) return 0;
    switch (format[0]) {
    case '?': return SPRAT_BOOL;
    case 'e': return SPRAT_FLOAT16;
    case 'f': return SPRAT_FLOAT32;
    case 'd': return SPRAT_FLOAT64;
    default: break;
    }
    if (strchr("bhilq", format[0])) return signed_types[buffer->itemsize];
    return strchr("BHILQ", format[0]) ? unsigned_types[buffer->itemsize] : 0;
}

static bool take_buffer(View *view, PyObject *object, bool writable) {
    Py_buffer *buffer = &view->buffer;
    if (!PyObject_CheckBuffer(object)) return false;
    if (PyObject_GetBuffer(object, buffer, writable ? PyBUF_RECORDS : PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return false;
    }
    sprat_dtype dtype = buffer_type(buffer);
    if (!dtype || buffer->ndim > SPRAT_MAX_RANK || !PyBuffer_IsContiguous(buffer, 'C') ||
        (uintptr_t)buffer->buf % (size_t)buffer->itemsize) {
        PyBuffer_Release(buffer);
        return false;
    }
    view->tensor = (sprat_tensor){.dtype = dtype, .rank = buffer->ndim, .data = buffer->buf};
    for (int axis = 0; axis < buffer->ndim; axis++) view->tensor.dims[axis] = buffer->shape[axis];
    return true;
}

static bool take_description(View *view, PyObject *object, sprat_dtype expected, bool writable, PyObject *place) {
    view->owner = call_hook("describe", "(ONOi)", object, PyBool_FromLong(writable), place, expected);
    PyObject *owner, *shape;
    int dtype, on_device;
    unsigned long long address;
    if (!view->owner ||
        !PyArg_ParseTuple(view->owner, "OiO!Kp", &owner, &dtype, &PyTuple_Type, &shape, &address, &on_device))
        return false;
    if (PyTuple_Size(shape) > SPRAT_MAX_RANK) {
        sprat_error err = {.status = SPRAT_INVALID};
        snprintf(err.message, sizeof err.message, "an array has more than %d axes", SPRAT_MAX_RANK);
        return raise_error(&err);
    }
    view->tensor = (sprat_tensor){.dtype = (sprat_dtype)dtype,
                                  .rank = (int)PyTuple_Size(shape),
                                  .data = (void *)(uintptr_t)address,
                                  .memory = on_device ? SPRAT_DEVICE : SPRAT_HOST};
    for (int axis = 0; axis < view->tensor.rank; axis++)
        view->tensor.dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

bool view_acquire(View *view, PyObject *object, sprat_dtype expected, bool writable, PyObject *place) {
    view->owner = view->buffer.obj = NULL;
    if (take_array(view, object, expected, writable)) return true;
    if (PyErr_Occurred()) return false;
    if (take_buffer(view, object, writable) || take_description(view, object, expected, writable, place)) return true;
    view_release(view);
    return false;
}

void view_release(View *view) {
    PyBuffer_Release(&view->buffer);
    Py_CLEAR(view->owner);
    view->tensor.data = NULL;
}

PyObject *array_create(const sprat_tensor *like, void **data) {
    PyObject *dtype = numpy_dtype(like->dtype), *shape = dtype ? shape_object(like->rank, like->dims) : NULL;
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(numpy.empty, shape, dtype, NULL) : NULL;
    Py_XDECREF(shape);
    if (array) *data = ((NumPyArray *)array)->data;
    return array;
}

PyObject *array_copy(const sprat_tensor *tensor) {
    void *data;
    PyObject *array = array_create(tensor, &data);
    size_t size = sprat_tensor_bytes(tensor);
    if (array && size) memcpy(data, tensor->data, size);
    return array;
}
