#include "core.h"

PyObject *call_hook(const char *name, const char *format, ...) {
    static PyObject *hooks;
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    if (arguments && !hooks) hooks = PyImport_ImportModule("sprat._hooks");
    PyObject *function = arguments && hooks ? PyObject_GetAttrString(hooks, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}

PyObject *raise_error(const sprat_error *err) {
    patience_end();
    PyObject *error = call_hook("make_error", "(iy)", (int)err->status, err->message);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *text_object(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape") : Py_NewRef(Py_None);
}

PyObject *shape_object(int rank, const int64_t *dims) {
    if (rank < 0) return Py_NewRef(Py_None);
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++) {
        PyObject *size = PyLong_FromLongLong(dims[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0) Py_CLEAR(shape);
    }
    return shape;
}

void list_take(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) < 0)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static void add_device(void *context, const sprat_device_info *device) {
    PyObject **list = context;
    if (!*list) return;
    list_take(list,
              Py_BuildValue("(NNNNNiK)", text_object(device->name), text_object(device->missing),
                            text_object(device->description), text_object(device->target),
                            text_object(device->abilities), device->units, (unsigned long long)device->memory_bytes));
}

static PyObject *list_devices(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    PyObject *list = PyList_New(0);
    sprat_devices_visit(add_device, &list);
    return list;
}

/* _core.pyi has the signatures. */
static PyMethodDef functions[] = {
    {"open", model_open, METH_VARARGS, NULL},
    {"describe", model_describe, METH_O, NULL},
    {"save", model_save, METH_VARARGS, NULL},
    {"devices", list_devices, METH_NOARGS, NULL},
    {"outline", model_outline, METH_VARARGS, NULL},
    {"read_dlpack", read_dlpack, METH_O, NULL},
    {"make_dlpack", make_dlpack, METH_VARARGS, NULL},
    {"verify", model_verify, METH_VARARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sprat._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition), *session = module ? PyType_FromSpec(&session_spec) : NULL;
    if (!session || !arrays_start() || !graph_add_module(module) ||
        PyModule_AddObjectRef(module, "Session", session) < 0 ||
        PyModule_AddStringConstant(module, "version", sprat_version()) < 0)
        Py_CLEAR(module);
    Py_XDECREF(session);
    return module;
}
