/* A session, and the path of a step. sprat.Model holds a lock around every call. */
#include "core.h"

/* Below this size, copying a result costs less than pointing the kernels at a new buffer. */
enum { SMALLEST_OUTPUT_IN_PLACE = 16384 };

typedef struct {
    PyObject *name;
    sprat_dtype dtype;
    bool is_state;
    void *own_buffer; /* of an input: the session's, once the caller has asked for it */

    /* During a step. */
    View view;
    PyObject *array; /* what is being read or written, if not the session's own buffer */
    bool is_callers;
} Port;

typedef struct {
    PyObject base;
    PyObject *model, *place;
    PyObject *make_output; /* during a step, or NULL: gives the buffer for a type and a shape */
    sprat_session *session;
    const sprat_plan *only_plan; /* if no input can choose another */
    Port *inputs, *outputs;      /* one allocation */
    int input_count, output_count;
} Session;

static bool succeeded(sprat_status status, const sprat_error *err) { return status == SPRAT_OK || raise_error(err); }

static bool call_without_gil(sprat_status (*call)(sprat_session *, sprat_error *), const Session *self) {
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = call(self->session, &err);
    PyEval_RestoreThread(thread);
    return succeeded(status, &err);
}

/* ---- Making and freeing ---- */

static const sprat_plan *find_only_plan(const sprat_model *model) {
    const sprat_plan *plan = sprat_model_plan(model, 0);
    const sprat_port *port;
    for (int i = 0; plan && (port = sprat_model_input(model, i)); i++) {
        if (port->rank < 0 || plan->inputs[i].data) return NULL;
        for (int axis = 0; axis < port->rank; axis++)
            if (port->dims[axis] < 0) return NULL;
    }
    return plan;
}

static bool list_ports(Session *self, const sprat_model *model) {
    int inputs = sprat_model_input_count(model), outputs = sprat_model_output_count(model);
    self->inputs = PyMem_Calloc((size_t)inputs + (size_t)outputs, sizeof(Port));
    if (!self->inputs) return PyErr_NoMemory();
    self->outputs = self->inputs + inputs;
    self->input_count = inputs;
    self->output_count = outputs;
    for (int i = 0; i < inputs + outputs; i++) {
        const sprat_port *port = i < inputs ? sprat_model_input(model, i) : sprat_model_output(model, i - inputs);
        self->inputs[i] = (Port){.name = text_object(port->name), .dtype = port->dtype, .is_state = port->state >= 0};
        if (!self->inputs[i].name) return false;
        PyUnicode_InternInPlace(&self->inputs[i].name);
    }
    return true;
}

static bool start(Session *self, PyObject *pairs) {
    sprat_model *model = model_of(self->model);
    sprat_options *options = model && list_ports(self, model) ? options_from(pairs) : NULL;
    if (!options) return false;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_session_create(model, options, &self->session, &err);
    PyEval_RestoreThread(thread);
    sprat_options_free(options);
    self->only_plan = find_only_plan(model);
    return succeeded(status, &err);
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *model, *pairs, *place;
    if (!PyArg_ParseTuple(arguments, "OOO", &model, &pairs, &place)) return NULL;
    Session *self = (Session *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->model = Py_NewRef(model);
    self->place = Py_NewRef(place);
    if (start(self, pairs)) return &self->base;
    Py_DECREF(&self->base);
    return NULL;
}

static void session_dealloc(Session *self) {
    PyTypeObject *type = Py_TYPE(&self->base);
    sprat_session_free(self->session);
    for (int i = 0; i < self->input_count + self->output_count; i++) Py_XDECREF(self->inputs[i].name);
    PyMem_Free(self->inputs);
    Py_DECREF(self->model);
    Py_DECREF(self->place);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

/* ---- A step ---- */

static bool overlaps_an_output(const Session *self, const sprat_tensor *tensor) {
    for (int i = 0; i < self->output_count; i++) {
        const sprat_tensor *output = &self->outputs[i].view.tensor;
        if (!self->outputs[i].is_callers || output == tensor) continue;
        uintptr_t a = (uintptr_t)tensor->data, b = (uintptr_t)output->data;
        if (a < b + sprat_tensor_bytes(output) && b < a + sprat_tensor_bytes(tensor)) return true;
    }
    return false;
}

static bool take_callers_outputs(Session *self, PyObject *buffers) {
    for (int i = 0; PyDict_Size(buffers) > 0 && i < self->output_count; i++) {
        Port *port = &self->outputs[i];
        PyObject *buffer = PyDict_GetItem(buffers, port->name);
        if (!buffer) continue;
        if (!view_acquire(&port->view, buffer, port->dtype, true, self->place)) return false;
        port->array = Py_NewRef(buffer);
        port->is_callers = true;
        if (overlaps_an_output(self, &port->view.tensor))
            return PyErr_Format(PyExc_ValueError, "the buffer of output %R overlaps another output's", port->name);
    }
    return true;
}

static bool is_own_buffer(const Session *self, int index, const sprat_tensor *tensor) {
    if (!tensor->data || tensor->data != self->inputs[index].own_buffer) return false;
    const sprat_tensor *own = &self->only_plan->inputs[index];
    return tensor->dtype == own->dtype && tensor->rank == own->rank &&
           memcmp(tensor->dims, own->dims, (size_t)own->rank * sizeof *own->dims) == 0;
}

static bool give_input(Session *self, int index, PyObject *array) {
    Port *port = &self->inputs[index];
    sprat_tensor *tensor = &port->view.tensor;
    sprat_error err;
    if (!view_acquire(&port->view, array, port->is_state ? 0 : port->dtype, false, self->place)) return false;
    if (is_own_buffer(self, index, tensor))
        return succeeded(sprat_session_input(self->session, index, SPRAT_HOST, tensor, &err), &err);
    bool must_copy = port->is_state || (tensor->dtype != port->dtype && tensor->memory == SPRAT_HOST) ||
                     overlaps_an_output(self, tensor);
    return succeeded(
        (must_copy ? sprat_session_set_input : sprat_session_bind_input)(self->session, index, tensor, &err), &err);
}

/* Raises the error for names that are not the model's inputs. */
static bool refuse_names(const Session *self, PyObject *arrays) {
    Py_XDECREF(call_hook("refuse_inputs", "(OO)", self->model, arrays));
    return false;
}

/* Every input but a state is given again on each step, so the session never reads an array that has gone. */
static bool give_inputs(Session *self, PyObject *arrays) {
    Py_ssize_t known = 0;
    for (int i = 0; i < self->input_count; i++) {
        Port *port = &self->inputs[i];
        port->array = Py_XNewRef(PyDict_GetItem(arrays, port->name));
        if (!port->array && !port->is_state) return refuse_names(self, arrays);
        known += port->array != NULL;
    }
    if (known != PyDict_Size(arrays)) return refuse_names(self, arrays);
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i].array && !give_input(self, i, self->inputs[i].array)) return false;
    return true;
}

/* Makes the array for an output that is large, and whose shape is known before the step. */
static bool create_output(Session *self, const sprat_plan *plan, int index) {
    Port *port = &self->outputs[index];
    bool can_bind = plan && !port->is_state && port->dtype; /* a file need not declare the type */
    if (!can_bind || plan->sized_by_data[index]) return true;
    sprat_tensor next = plan->outputs[index];
    sprat_error err;
    if (!self->only_plan && sprat_session_output(self->session, index, &next, &err)) return raise_error(&err);
    if (self->make_output && next.rank) {
        port->array = PyObject_CallFunction(self->make_output, "(iN)", next.dtype, shape_object(next.rank, next.dims));
        return port->array && view_acquire(&port->view, port->array, port->dtype, true, self->place);
    }
    if (sprat_tensor_bytes(&next) < SMALLEST_OUTPUT_IN_PLACE) return true;
    port->view.tensor = next;
    return (port->array = array_create(&next, &port->view.tensor.data));
}

static bool place_outputs(Session *self) {
    const sprat_plan *plan = self->only_plan;
    if (!plan) {
        if (!call_without_gil(sprat_session_prepare, self)) return false;
        plan = sprat_session_plan(self->session);
    }
    for (int i = 0; i < self->output_count; i++)
        if (!self->outputs[i].is_callers && !create_output(self, plan, i)) return false;
    sprat_error err;
    for (int i = 0; i < self->output_count; i++)
        if (self->outputs[i].array && sprat_session_bind_output(self->session, i, &self->outputs[i].view.tensor, &err))
            return raise_error(&err);
    return true;
}

static PyObject *result_of(const Session *self, int index) {
    const Port *port = &self->outputs[index];
    const sprat_tensor *room = &port->view.tensor;
    sprat_tensor result;
    sprat_error err;
    if (sprat_session_output(self->session, index, &result, &err)) return raise_error(&err);
    if (port->array && result.rank == room->rank &&
        memcmp(result.dims, room->dims, (size_t)result.rank * sizeof *result.dims) == 0)
        return Py_NewRef(port->array);
    if (!port->is_callers) return array_copy(&result);
    return call_hook("leading_part", "(ON)", port->array, shape_object(result.rank, result.dims));
}

static PyObject *gather_results(const Session *self) {
    PyObject *results = PyDict_New();
    for (int i = 0; results && i < self->output_count; i++) {
        if (self->outputs[i].is_state) continue;
        PyObject *result = result_of(self, i);
        if (!result || PyDict_SetItem(results, self->outputs[i].name, result) < 0) Py_CLEAR(results);
        Py_XDECREF(result);
    }
    return results;
}

static void end_step(Session *self) {
    for (int i = 0; i < self->input_count; i++) {
        view_release(&self->inputs[i].view);
        Py_CLEAR(self->inputs[i].array);
    }
    for (int i = 0; i < self->output_count; i++) {
        Port *port = &self->outputs[i];
        if (!port->array) continue;
        sprat_session_bind_output(self->session, i, NULL, NULL);
        view_release(&port->view);
        Py_CLEAR(port->array);
        port->is_callers = false;
    }
}

static PyObject *session_run(Session *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count < 2 || count > 3 || !PyDict_Check(arguments[0]) || !PyDict_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "run takes a dict of inputs and a dict of output buffers");
    self->make_output = count == 3 && arguments[2] != Py_None ? arguments[2] : NULL;
    bool ok = take_callers_outputs(self, arguments[1]) && give_inputs(self, arguments[0]) && place_outputs(self) &&
              call_without_gil(sprat_session_run, self);
    PyObject *results = ok ? gather_results(self) : NULL;
    end_step(self);
    return results;
}

/* ---- Between steps ---- */

static PyObject *session_reset(Session *self, PyObject *nothing) {
    (void)nothing;
    return call_without_gil(sprat_session_reset, self) ? Py_NewRef(Py_None) : NULL;
}

/* The arrays of the last step may be gone, so the inputs go back to the session's own buffers. */
static PyObject *session_arm(Session *self, PyObject *arguments) {
    long long patience_us;
    sprat_error err;
    if (!PyArg_ParseTuple(arguments, "L", &patience_us)) return NULL;
    for (int i = 0; i < self->input_count; i++)
        if (!self->inputs[i].is_state && sprat_session_input(self->session, i, SPRAT_HOST, &(sprat_tensor){0}, &err))
            return raise_error(&err);
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_session_arm(self->session, patience_us, &err);
    PyEval_RestoreThread(thread);
    return succeeded(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_get_state(Session *self, PyObject *arguments) {
    int index;
    sprat_tensor tensor;
    sprat_error err;
    if (!PyArg_ParseTuple(arguments, "i", &index)) return NULL;
    return sprat_session_input(self->session, index, SPRAT_HOST, &tensor, &err) ? raise_error(&err)
                                                                                : array_copy(&tensor);
}

static PyObject *session_set_state(Session *self, PyObject *arguments) {
    int index;
    PyObject *array;
    View view;
    sprat_error err;
    if (!PyArg_ParseTuple(arguments, "iO", &index, &array) || !view_acquire(&view, array, 0, false, Py_None))
        return NULL;
    sprat_status status = sprat_session_set_input(self->session, index, &view.tensor, &err);
    view_release(&view);
    return status == SPRAT_OK ? Py_NewRef(Py_None) : raise_error(&err);
}

static PyObject *session_input_buffer(Session *self, PyObject *arguments) {
    int index;
    sprat_tensor tensor;
    sprat_error err;
    if (!PyArg_ParseTuple(arguments, "i", &index)) return NULL;
    if (!self->only_plan) /* another shape would move the buffer from under its array */
        return PyErr_Format(PyExc_ValueError, "only a model compiled for one set of shapes has lasting input buffers");
    if (sprat_session_input(self->session, index, SPRAT_HOST, &tensor, &err)) return raise_error(&err);
    self->inputs[index].own_buffer = tensor.data;
    return Py_BuildValue("(Nn)", PyLong_FromVoidPtr(tensor.data), (Py_ssize_t)sprat_tensor_bytes(&tensor));
}

#define METHOD(name, flags) \
    { #name, (PyCFunction)(void (*)(void))session_##name, flags, NULL }
static PyMethodDef methods[] = {METHOD(run, METH_FASTCALL),
                                METHOD(reset, METH_NOARGS),
                                METHOD(get_state, METH_VARARGS),
                                METHOD(set_state, METH_VARARGS),
                                METHOD(input_buffer, METH_VARARGS),
                                METHOD(arm, METH_VARARGS),
                                {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, session_new}, {Py_tp_dealloc, session_dealloc}, {Py_tp_methods, methods}, {0}};
PyType_Spec session_spec = {"sprat._core.Session", sizeof(Session), 0, Py_TPFLAGS_DEFAULT, slots};
