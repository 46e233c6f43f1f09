/* Taking DLPack capsules, and making them. */
#include "core.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

/* What DLPack 1 puts around a tensor. The header that distributions ship is from before it. */
typedef struct {
    uint32_t major, minor;
    void *manager_context;
    void (*deleter)(DLManagedTensor *self);
    uint64_t flags;
    DLTensor tensor;
} VersionedTensor;

/* The capsule is not renamed, so it goes on owning the tensor. Its destructor calls the producer's deleter, with the
 * GIL, when the caller drops it: after the step, or at once if the tensor is refused. */
PyObject *read_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    const DLTensor *tensor;
    unsigned long long flags = 0;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const VersionedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack version %u is not 1", managed->major);
        tensor = &managed->tensor;
        flags = managed->flags;
    } else {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
        if (!tensor) return NULL;
    }
    if (tensor->ndim < 0) return PyErr_Format(PyExc_BufferError, "a DLPack tensor has %d axes", tensor->ndim);
    return Py_BuildValue("(K(ii)(iii)NNK)", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         (int)tensor->device.device_type, tensor->device.device_id, tensor->dtype.code,
                         tensor->dtype.bits, tensor->dtype.lanes, shape_object(tensor->ndim, tensor->shape),
                         shape_object(tensor->strides ? tensor->ndim : -1, tensor->strides), flags);
}

/* A consumer gives the deleter back the pointer that it was handed, which is the start of this. */
typedef struct {
    union {
        DLManagedTensor plain;
        VersionedTensor versioned;
    };
    PyObject *owner;
    int64_t shape[SPRAT_MAX_RANK], strides[SPRAT_MAX_RANK];
} Loan;

static void end_loan(DLManagedTensor *lent) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(((Loan *)lent)->owner);
        PyGILState_Release(state);
    }
    free(lent);
}

/* A consumer renames the capsule that it takes. */
static void end_loan_unless_taken(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name && !strncmp(name, "dltensor", strlen("dltensor"))) end_loan(PyCapsule_GetPointer(capsule, name));
}

PyObject *make_dlpack(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner, *shape;
    unsigned long long address;
    int device_type, is_versioned;
    DLTensor tensor = {.dtype.lanes = 1};
    if (!PyArg_ParseTuple(arguments, "OK(ii)(bb)O!p", &owner, &address, &device_type, &tensor.device.device_id,
                          &tensor.dtype.code, &tensor.dtype.bits, &PyTuple_Type, &shape, &is_versioned))
        return NULL;
    if (PyTuple_Size(shape) > SPRAT_MAX_RANK) return PyErr_Format(PyExc_BufferError, "a tensor has too many axes");
    Loan *loan = calloc(1, sizeof *loan);
    if (!loan) return PyErr_NoMemory();
    tensor.data = (void *)(uintptr_t)address;
    tensor.device.device_type = (DLDeviceType)device_type;
    tensor.ndim = (int)PyTuple_Size(shape);
    tensor.shape = loan->shape;
    tensor.strides = loan->strides;
    for (int64_t axis = tensor.ndim - 1, stride = 1; axis >= 0; stride *= loan->shape[axis--]) {
        loan->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        loan->strides[axis] = stride;
    }
    if (is_versioned)
        loan->versioned = (VersionedTensor){.major = 1, .deleter = end_loan, .tensor = tensor};
    else
        loan->plain = (DLManagedTensor){.dl_tensor = tensor, .deleter = end_loan};
    loan->owner = Py_NewRef(owner);
    PyObject *capsule = PyCapsule_New(loan, is_versioned ? "dltensor_versioned" : "dltensor", end_loan_unless_taken);
    if (!capsule) end_loan(&loan->plain);
    return capsule;
}
