#include "core.h"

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

static bool take_description(View *view, PyObject *object, bool writable, PyObject *place) {
    view->owner = call_hook("describe", "(ONO)", object, PyBool_FromLong(writable), place);
    PyObject *owner, *shape;
    int dtype, on_device;
    unsigned long long address;
    if (!view->owner ||
        !PyArg_ParseTuple(view->owner, "OiO!Kp", &owner, &dtype, &PyTuple_Type, &shape, &address, &on_device))
        return false;
    if (PyTuple_Size(shape) > SPRAT_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "an array has more than %d axes", SPRAT_MAX_RANK);
        return false;
    }
    view->tensor = (sprat_tensor){.dtype = (sprat_dtype)dtype,
                                  .rank = (int)PyTuple_Size(shape),
                                  .data = (void *)(uintptr_t)address,
                                  .memory = on_device ? SPRAT_DEVICE : SPRAT_HOST};
    for (int axis = 0; axis < view->tensor.rank; axis++)
        view->tensor.dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

bool view_acquire(View *view, PyObject *object, bool writable, PyObject *place) {
    view->owner = view->buffer.obj = NULL;
    if (take_buffer(view, object, writable) || take_description(view, object, writable, place)) return true;
    view_release(view);
    return false;
}

void view_release(View *view) {
    PyBuffer_Release(&view->buffer);
    Py_CLEAR(view->owner);
    view->tensor.data = NULL;
}

PyObject *array_create(const sprat_tensor *like, void **data) {
    static PyObject *empty, *dtypes[UINT8_MAX + 1];
    PyObject **dtype = &dtypes[(uint8_t)like->dtype];
    if (!empty) empty = call_hook("array_maker", "()");
    if (empty && !*dtype) *dtype = call_hook("numpy_dtype", "(i)", (int)like->dtype);
    PyObject *shape = empty && *dtype ? shape_object(like->rank, like->dims) : NULL;
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(empty, shape, *dtype, NULL) : NULL;
    Py_XDECREF(shape);
    Py_buffer buffer;
    if (!array || PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    *data = buffer.buf;
    PyBuffer_Release(&buffer);
    return array;
}

PyObject *array_copy(const sprat_tensor *tensor) {
    void *data;
    PyObject *array = array_create(tensor, &data);
    size_t size = sprat_tensor_bytes(tensor);
    if (array && size) memcpy(data, tensor->data, size);
    return array;
}

/* DLPack's layout. Distributions still ship a header from before version 1, so it is declared here. */
typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    uint32_t major, minor;
    void *manager_context, *deleter;
    uint64_t flags;
    DLTensor tensor;
} DLManagedTensorVersioned;

/* The capsule is not renamed, so it goes on owning the tensor. */
PyObject *read_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    const DLTensor *tensor;
    unsigned long long flags = 0;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack version %u is not 1", managed->major);
        tensor = &managed->tensor;
        flags = managed->flags;
    } else {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
        if (!tensor) return NULL;
    }
    return Py_BuildValue("(K(ii)(iii)NNK)", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         tensor->device_type, tensor->device_id, tensor->code, tensor->bits, tensor->lanes,
                         shape_object(tensor->ndim, tensor->shape),
                         shape_object(tensor->strides ? tensor->ndim : -1, tensor->strides), flags);
}
