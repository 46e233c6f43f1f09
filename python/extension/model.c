#include "core.h"

static const char capsule_name[] = "sprat_model";

static void on_log(void *context, const char *message) {
    (void)context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = call_hook("log", "(y)", message);
    if (!result) PyErr_WriteUnraisable(NULL);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

static bool set_array(sprat_options *options, const char *key, PyObject *value) {
    const char *input;
    PyObject *array;
    View view;
    sprat_error err;
    if (!PyArg_ParseTuple(value, "yO", &input, &array) || !view_acquire(&view, array, 0, false, Py_None)) return false;
    bool is_pin = strcmp(key, "pin") == 0;
    sprat_status status = (is_pin ? sprat_options_pin : sprat_options_set_constant)(options, input, &view.tensor, &err);
    view_release(&view);
    return status == SPRAT_OK || raise_error(&err);
}

static bool set_option(sprat_options *options, PyObject *pair) {
    const char *key;
    PyObject *value;
    sprat_error err;
    if (!pair || !PyArg_ParseTuple(pair, "sO", &key, &value)) return false;
    if (PyTuple_Check(value)) return set_array(options, key, value);
    if (PyLong_Check(value)) {
        void *pointer = PyLong_AsVoidPtr(value);
        return !PyErr_Occurred() && (!sprat_options_set_pointer(options, key, pointer, &err) || raise_error(&err));
    }
    char *text;
    return PyBytes_AsStringAndSize(value, &text, NULL) == 0 &&
           (!sprat_options_set(options, key, text, &err) || raise_error(&err));
}

sprat_options *options_from(PyObject *pairs) {
    sprat_options *options = sprat_options_create();
    if (!options) return (void *)PyErr_NoMemory();
    sprat_options_set_log(options, on_log, NULL);
    sprat_options_set_progress(options, patience_on_progress, NULL);
    Py_ssize_t count = PyList_Size(pairs);
    bool ok = count >= 0;
    for (Py_ssize_t i = 0; ok && i < count; i++) ok = set_option(options, PyList_GetItem(pairs, i));
    if (ok) return options;
    sprat_options_free(options);
    return NULL;
}

sprat_model *model_of(PyObject *capsule) { return PyCapsule_GetPointer(capsule, capsule_name); }

/* The capsule's context is the bytes that the model may point into. */
static void model_destroy(PyObject *capsule) {
    sprat_model_free(model_of(capsule));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

PyObject *model_capsule(sprat_model *model, PyObject *source) {
    PyObject *capsule = PyCapsule_New(model, capsule_name, model_destroy);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(source));
    else
        sprat_model_free(model);
    return capsule;
}

PyObject *model_open(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *source, *pairs;
    int is_path;
    char *bytes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "SpO", &source, &is_path, &pairs) ||
        PyBytes_AsStringAndSize(source, &bytes, is_path ? NULL : &size) < 0)
        return NULL;
    sprat_options *options = options_from(pairs);
    if (!options) return NULL;

    sprat_model *model;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = is_path ? sprat_model_open(bytes, options, &model, &err)
                                  : sprat_model_open_memory(bytes, (size_t)size, options, &model, &err);
    PyEval_RestoreThread(thread);
    sprat_options_free(options);
    return status == SPRAT_OK ? model_capsule(model, source) : raise_error(&err);
}

PyObject *model_save(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule;
    const char *path;
    const sprat_model *model = PyArg_ParseTuple(arguments, "Oy", &capsule, &path) ? model_of(capsule) : NULL;
    if (!model) return NULL;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_model_save(model, path, &err);
    PyEval_RestoreThread(thread);
    return status == SPRAT_OK ? Py_NewRef(Py_None) : raise_error(&err);
}

PyObject *model_verify(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *pairs;
    const char *path;
    double tolerance, error;
    sprat_model *model =
        PyArg_ParseTuple(arguments, "OyOd", &capsule, &path, &pairs, &tolerance) ? model_of(capsule) : NULL;
    sprat_options *options = model ? options_from(pairs) : NULL;
    if (!options) return NULL;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_verify(model, path, options, tolerance, &error, &err);
    PyEval_RestoreThread(thread);
    sprat_options_free(options);
    return status == SPRAT_OK ? PyFloat_FromDouble(error) : raise_error(&err);
}

static PyObject *describe_port(const sprat_port *port) {
    PyObject *names = PyList_New(0);
    for (int axis = 0; names && axis < port->rank; axis++) list_take(&names, text_object(port->dim_names[axis]));
    return Py_BuildValue("(NzNNi)", text_object(port->name), sprat_dtype_name(port->dtype),
                         shape_object(port->rank, port->dims), names, port->state);
}

static PyObject *describe_ports(const sprat_model *model, const sprat_port *(*port_at)(const sprat_model *, int)) {
    PyObject *ports = PyList_New(0);
    for (int i = 0; ports && port_at(model, i); i++) list_take(&ports, describe_port(port_at(model, i)));
    return ports;
}

static PyObject *describe_metadata(const sprat_model *model) {
    PyObject *pairs = PyList_New(0);
    const char *key;
    for (int i = 0; pairs && (key = sprat_model_metadata_key(model, i)); i++)
        list_take(&pairs, Py_BuildValue("(NN)", text_object(key), text_object(sprat_model_metadata(model, key))));
    return pairs;
}

static PyObject *describe_plans(const sprat_model *model) {
    PyObject *plans = PyList_New(0);
    const sprat_plan *plan;
    for (int i = 0; plans && (plan = sprat_model_plan(model, i)); i++)
        list_take(&plans,
                  Py_BuildValue("(NiiiKK)", text_object(plan->target), plan->variant, plan->nodes, plan->kernels,
                                (unsigned long long)plan->weight_bytes, (unsigned long long)plan->scratch_bytes));
    return plans;
}

PyObject *model_describe(PyObject *module, PyObject *capsule) {
    (void)module;
    const sprat_model *model = model_of(capsule);
    if (!model) return NULL;
    return Py_BuildValue("{sssssNsNsNsN}", "device", sprat_model_device(model), "target", sprat_model_target(model),
                         "inputs", describe_ports(model, sprat_model_input), "outputs",
                         describe_ports(model, sprat_model_output), "metadata", describe_metadata(model), "plans",
                         describe_plans(model));
}

static PyObject *describe_declared(const sprat_declared *const *declared) {
    PyObject *list = PyList_New(0);
    for (; list && *declared; declared++)
        list_take(&list, Py_BuildValue("(Ni)", describe_port((*declared)->port), (*declared)->container));
    return list;
}

PyObject *model_outline(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *bytes;
    Py_ssize_t size;
    int is_path;
    if (!PyArg_ParseTuple(arguments, "y#p", &bytes, &size, &is_path)) return NULL;
    sprat_outline *o;
    sprat_error err;
    if (is_path ? sprat_outline_read(bytes, &o, &err) : sprat_outline_read_memory(bytes, (size_t)size, &o, &err))
        return raise_error(&err);
    PyObject *result = Py_BuildValue(
        "((NNNNNL)NNN)", text_object(o->producer), text_object(o->domain), text_object(o->description),
        text_object(o->graph_name), text_object(o->graph_description), (long long)o->version,
        describe_declared(o->inputs), describe_declared(o->outputs), describe_declared(o->defaulted_inputs));
    sprat_outline_free(o);
    return result;
}
