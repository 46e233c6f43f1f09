/* Between Python's objects and the types of the tensor API. */
#include "tensor_types.h"

#include <limits.h>
#include <stdio.h>

/* Keeps a new reference until the call ends. */
static PyObject *keep(Call *call, PyObject *object) {
    if (object && !call->kept) call->kept = PyList_New(0);
    bool is_kept = object && call->kept && PyList_Append(call->kept, object) == 0;
    Py_XDECREF(object);
    return is_kept ? object : NULL;
}

static PyObject *item_of(PyObject *tuple, Py_ssize_t index) {
    return tuple && !PyErr_Occurred() ? PyTuple_GetItem(tuple, index) : NULL;
}

static PyObject *next_argument(Call *call) { return item_of(call->arguments, call->taken++); }

static PyObject *as_tuple(Call *call, PyObject *sequence) {
    return sequence ? keep(call, PySequence_Tuple(sequence)) : NULL;
}

/* Zeroed memory with an element for each item. */
static void *room_for(Call *call, PyObject *tuple, size_t element_size) {
    size_t size = tuple ? ((size_t)PyTuple_Size(tuple) + 1) * element_size : 0;
    PyObject *bytes = tuple ? keep(call, PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size)) : NULL;
    return bytes ? memset(PyByteArray_AsString(bytes), 0, size) : NULL;
}

static void *as_handle(PyObject *object, const char *type) {
    return !object || object == Py_None ? NULL : PyCapsule_GetPointer(object, type);
}

static int64_t as_integer(PyObject *object, int64_t most) {
    int overflow = 0;
    int64_t number = object ? PyLong_AsLongLongAndOverflow(object, &overflow) : 0;
    if (overflow) return overflow * most;
    return number < -most ? -most : number > most ? most : number;
}

static Name as_name(Call *call, PyObject *object) {
    PyObject *bytes;
    if (!object || object == Py_None || !PyUnicode_FSConverter(object, (void *)&bytes)) return NULL;
    return keep(call, bytes) ? PyBytes_AsString(bytes) : NULL;
}

static Ints as_ints(Call *call, PyObject *sequence) {
    PyObject *tuple = as_tuple(call, sequence);
    Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
    Ints ints = {0};
    if (count > SPRAT_MAX_RANK) {
        sprat_error err = {.status = SPRAT_LIMIT};
        snprintf(err.message, sizeof err.message, "a tensor has %zd axes; the limit is %d", count, SPRAT_MAX_RANK);
        raise_error(&err);
        return ints;
    }
    for (; ints.count < count; ints.count++) ints.at[ints.count] = as_integer(item_of(tuple, ints.count), INT64_MAX);
    return ints;
}

Graph read_Graph(Call *call) { return as_handle(next_argument(call), "sprat_graph"); }
Value read_Value(Call *call) { return as_handle(next_argument(call), "sprat_value"); }
Dict read_Dict(Call *call) { return as_handle(next_argument(call), "sprat_dict"); }
Loop read_Loop(Call *call) { return as_handle(next_argument(call), "sprat_loop"); }
Int read_Int(Call *call) { return (int)as_integer(next_argument(call), INT_MAX); }
Int64 read_Int64(Call *call) { return as_integer(next_argument(call), INT64_MAX); }
Name read_Name(Call *call) { return as_name(call, next_argument(call)); }
Ints read_Ints(Call *call) { return as_ints(call, next_argument(call)); }

Bool read_Bool(Call *call) {
    PyObject *object = next_argument(call);
    return object && PyObject_IsTrue(object) > 0;
}

Double read_Double(Call *call) {
    PyObject *object = next_argument(call), *number = object ? keep(call, PyNumber_Float(object)) : NULL;
    return number ? PyFloat_AsDouble(number) : 0;
}

Type read_Type(Call *call) {
    Name name = read_Name(call);
    for (Type type = SPRAT_FLOAT32; name && type <= SPRAT_BFLOAT16; type++)
        if (sprat_dtype_name(type) && strcmp(sprat_dtype_name(type), name) == 0) return type;
    return 0;
}

static int read_choice(Call *call, const char *const *names, size_t count) {
    Name name = read_Name(call);
    for (size_t i = 0; name && i < count; i++)
        if (strcmp(names[i], name) == 0) return (int)i;
    return -1; /* which the function refuses */
}

#define CHOICES(T, ...)                                                   \
    T read_##T(Call *call) {                                              \
        static const char *const names[] = {__VA_ARGS__};                 \
        return (T)read_choice(call, names, sizeof names / sizeof *names); \
    }
/* clang-format off */
CHOICES(Border, [SPRAT_FILL] = "fill", [SPRAT_EDGE] = "edge", [SPRAT_REFLECT] = "reflect", [SPRAT_WRAP] = "wrap")
CHOICES(Cell, [SPRAT_RNN_TANH] = "tanh", [SPRAT_RNN_RELU] = "relu", [SPRAT_GRU] = "gru", [SPRAT_LSTM] = "lstm")
CHOICES(Colours, [SPRAT_BT601] = "bt601", [SPRAT_BT709] = "bt709", [SPRAT_BT601_FULL_RANGE] = "bt601 full",
        [SPRAT_BT709_FULL_RANGE] = "bt709 full")
CHOICES(Combination, [SPRAT_REPLACE] = "replace", [SPRAT_SUM] = "sum", [SPRAT_PRODUCT] = "product",
        [SPRAT_MINIMUM] = "minimum", [SPRAT_MAXIMUM] = "maximum")
CHOICES(Filter, [SPRAT_NEAREST] = "nearest", [SPRAT_LINEAR] = "linear", [SPRAT_CUBIC] = "cubic",
        [SPRAT_NEAREST_EXACT] = "nearest exact", [SPRAT_LINEAR_ANTIALIASED] = "linear antialiased",
        [SPRAT_CUBIC_ANTIALIASED] = "cubic antialiased")
CHOICES(Pooling, [SPRAT_POOL_MAX] = "max", [SPRAT_POOL_POSITION] = "position", [SPRAT_POOL_MEAN] = "mean",
        [SPRAT_POOL_PADDED_MEAN] = "padded mean")
/* clang-format on */

Window read_Window(Call *call) {
    PyObject *lists = as_tuple(call, next_argument(call));
    Window window;
    window.size = as_ints(call, item_of(lists, 0));
    window.stride = as_ints(call, item_of(lists, 1));
    window.padding = as_ints(call, item_of(lists, 2));
    window.dilation = as_ints(call, item_of(lists, 3));
    return window;
}

Ranges read_Ranges(Call *call) {
    PyObject *axes = as_tuple(call, next_argument(call));
    sprat_range *ranges = room_for(call, axes, sizeof *ranges);
    for (Py_ssize_t i = 0; ranges && i < PyTuple_Size(axes); i++) {
        PyObject *axis = as_tuple(call, item_of(axes, i));
        ranges[i].least = as_integer(item_of(axis, 0), INT64_MAX);
        ranges[i].most = as_integer(item_of(axis, 1), INT64_MAX);
        ranges[i].name = as_name(call, item_of(axis, 2));
    }
    return ranges;
}

Values read_Values(Call *call) {
    PyObject *given = next_argument(call), *items = given == Py_None ? NULL : as_tuple(call, given);
    Value *values = (Value *)room_for(call, items, sizeof(Value));
    for (Py_ssize_t i = 0; values && i < PyTuple_Size(items); i++)
        values[i] = as_handle(item_of(items, i), "sprat_value");
    return values;
}

NamedValues read_NamedValues(Call *call) {
    PyObject *pairs = as_tuple(call, next_argument(call));
    sprat_named *named = room_for(call, pairs, sizeof *named);
    for (Py_ssize_t i = 0; named && i < PyTuple_Size(pairs); i++) {
        PyObject *pair = as_tuple(call, item_of(pairs, i));
        named[i].name = as_name(call, item_of(pair, 0));
        named[i].value = as_handle(item_of(pair, 1), "sprat_value");
    }
    return named;
}

Results read_Results(Call *call) {
    call->result_list = next_argument(call);
    return call->results = (Results)room_for(call, as_tuple(call, call->result_list), sizeof(Value));
}

Array read_Array(Call *call) {
    PyObject *object = next_argument(call);
    call->has_array = object && view_acquire(&call->array, object, 0, false, Py_None);
    return &call->array.tensor;
}

bool call_is_ready(Call *call) {
    if (!PyErr_Occurred() && call->taken < PyTuple_Size(call->arguments))
        PyErr_Format(PyExc_TypeError, "the function takes %zd arguments", call->taken);
    return !PyErr_Occurred();
}

PyObject *call_end(Call *call, PyObject *result) {
    for (Py_ssize_t i = 0; result && call->results && call->results[i]; i++) {
        PyObject *value = from_Value(call->results[i]);
        if (!value || PyList_SetItem(call->result_list, i, value) < 0) Py_CLEAR(result);
    }
    if (call->has_array) view_release(&call->array);
    Py_XDECREF(call->kept);
    return result;
}

static PyObject *from_handle(void *handle, const char *type) {
    return handle ? PyCapsule_New(handle, type, NULL) : Py_NewRef(Py_None);
}

PyObject *from_Value(Value value) { return from_handle(value, "sprat_value"); }
PyObject *from_Dict(Dict dict) { return from_handle(dict, "sprat_dict"); }
PyObject *from_Loop(Loop loop) { return from_handle(loop, "sprat_loop"); }
PyObject *from_Name(Name name) { return name ? PyUnicode_DecodeFSDefault(name) : Py_NewRef(Py_None); }
PyObject *from_Type(Type type) { return text_object(sprat_dtype_name(type)); }
PyObject *from_Range(Range range) { return Py_BuildValue("(LL)", (long long)range.least, (long long)range.most); }
PyObject *from_Address(Address address) { return PyLong_FromVoidPtr((void *)address); }

PyObject *from_Ints(Ints ints) {
    PyObject *shape = shape_object(ints.count, ints.at);
    for (int i = 0; shape && i < ints.count; i++)
        if (ints.at[i] == SPRAT_VARIES && PyTuple_SetItem(shape, i, Py_NewRef(Py_None)) < 0) Py_CLEAR(shape);
    return shape;
}
