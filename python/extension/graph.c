/* The tensor API. Each line of tensor_functions.h becomes a function of the module sprat._core.tensor. */
#include "tensor_types.h"

/* EACH(F, A, B, C) is F(A, 3) F(B, 2) F(C, 1). */
#define EACH_1(F, T) F(T, 1)
#define EACH_2(F, T, ...) F(T, 2) EACH_1(F, __VA_ARGS__)
#define EACH_3(F, T, ...) F(T, 3) EACH_2(F, __VA_ARGS__)
#define EACH_4(F, T, ...) F(T, 4) EACH_3(F, __VA_ARGS__)
#define EACH_5(F, T, ...) F(T, 5) EACH_4(F, __VA_ARGS__)
#define EACH_6(F, T, ...) F(T, 6) EACH_5(F, __VA_ARGS__)
#define EACH_7(F, T, ...) F(T, 7) EACH_6(F, __VA_ARGS__)
#define EACH_8(F, T, ...) F(T, 8) EACH_7(F, __VA_ARGS__)
#define NINTH(a, b, c, d, e, f, g, h, i, ...) i
#define EACH(F, ...) \
    NINTH(__VA_ARGS__, EACH_8, EACH_7, EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, )(F, __VA_ARGS__)

#define READ(T, n) T argument_##n = read_##T(&call);
#define PASS(T, n) , argument_##n
#define WITHOUT_FIRST(first, ...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)

/* `take` goes before the call, and `give` makes the result. Other threads run meanwhile, since a call may read a file.
 */
#define WRAP(Result, name, take, give, ...)                                                     \
    _Static_assert(__builtin_types_compatible_p(__typeof__(sprat_##name), Result(__VA_ARGS__)), \
                   "sprat_" #name " has other types in its header");                            \
    static PyObject *call_##name(PyObject *module, PyObject *arguments) {                       \
        (void)module;                                                                           \
        Call call = {.arguments = arguments};                                                   \
        EACH(READ, __VA_ARGS__)                                                                 \
        if (!call_is_ready(&call)) return call_end(&call, NULL);                                \
        PyThreadState *thread = PyEval_SaveThread();                                            \
        take sprat_##name(APPLY(WITHOUT_FIRST, EACH(PASS, __VA_ARGS__)));                       \
        PyEval_RestoreThread(thread);                                                           \
        return call_end(&call, give);                                                           \
    }
#define FUNCTION(Result, name, ...) WRAP(Result, name, Result result =, from_##Result(result), __VA_ARGS__)
#define PROCEDURE(name, ...) WRAP(void, name, , Py_NewRef(Py_None), __VA_ARGS__)
#include "tensor_functions.h"
#undef FUNCTION
#undef PROCEDURE

static Graph graph_of(PyObject *capsule) { return PyCapsule_GetPointer(capsule, "sprat_graph"); }
static void free_graph(PyObject *capsule) { sprat_graph_free(graph_of(capsule)); }

static PyObject *graph_create(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    Graph graph = sprat_graph_create();
    sprat_error err;
    if (sprat_graph_check(graph, &err) != SPRAT_OK) return raise_error(&err);
    PyObject *capsule = PyCapsule_New(graph, "sprat_graph", free_graph);
    if (!capsule) sprat_graph_free(graph);
    return capsule;
}

static PyObject *graph_check(PyObject *module, PyObject *capsule) {
    (void)module;
    Graph graph = graph_of(capsule);
    if (!graph) return NULL;
    sprat_error err;
    return sprat_graph_check(graph, &err) == SPRAT_OK ? Py_NewRef(Py_None) : raise_error(&err);
}

static PyObject *graph_compile(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *pairs;
    Graph graph = PyArg_ParseTuple(arguments, "OO", &capsule, &pairs) ? graph_of(capsule) : NULL;
    sprat_options *options = graph ? options_from(pairs) : NULL;
    if (!options) return NULL;
    sprat_model *model;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_graph_compile(graph, options, &model, &err);
    PyEval_RestoreThread(thread);
    sprat_options_free(options);
    return status == SPRAT_OK ? model_capsule(model, Py_None) : raise_error(&err);
}

bool graph_add_module(PyObject *parent) {
#define PROCEDURE(name, ...) {#name, call_##name, METH_VARARGS, NULL},
#define FUNCTION(Result, name, ...) PROCEDURE(name, )
    static PyMethodDef functions[] = {
        {"graph_create", graph_create, METH_NOARGS, NULL},
        {"graph_check", graph_check, METH_O, NULL},
        {"graph_compile", graph_compile, METH_VARARGS, NULL},
#include "tensor_functions.h"
        {0},
    };
    PyObject *module = PyModule_New("sprat._core.tensor");
    bool is_added =
        module && PyModule_AddFunctions(module, functions) == 0 && PyModule_AddObjectRef(parent, "tensor", module) == 0;
    Py_XDECREF(module);
    return is_added;
}
