/* The tensor API is not on a step's path, so sprat._graph calls it through ctypes, by these addresses. */
#include "core.h"
#include "sprat/tensor.h"

/* A signature has a letter for the result and then for each parameter; sprat._graph says what they mean. */
/* clang-format off */
#define FUNCTIONS(X) \
    X(graph_create, "p") X(graph_free, "-p") X(graph_check, "ipp") X(input, "ppstI") X(output, "-psp") \
    X(state, "ppsp") X(assign, "ppp") X(constant, "ppp") X(full, "pptId") X(arange, "ppl") \
    X(random_uniform, "ppI") X(random_normal, "ppI") X(dtype_of, "ip") X(shape_of, "Ip") X(elements_of, "pp") \
    X(cast, "ppt") X(bitcast, "ppt") X(neg, "pp") X(abs, "pp") X(sign, "pp") X(not, "pp") X(floor, "pp") \
    X(ceil, "pp") X(round, "pp") X(sqrt, "pp") X(exp, "pp") X(log, "pp") X(sin, "pp") X(cos, "pp") X(tanh, "pp") \
    X(erf, "pp") X(relu, "pp") X(sigmoid, "pp") X(silu, "pp") X(softplus, "pp") X(gelu, "pp") X(gelu_tanh, "pp") \
    X(add, "ppp") X(sub, "ppp") X(mul, "ppp") X(div, "ppp") X(mod, "ppp") X(pow, "ppp") X(minimum, "ppp") \
    X(maximum, "ppp") X(and, "ppp") X(or, "ppp") X(xor, "ppp") X(shift_left, "ppp") X(shift_right, "ppp") \
    X(equal, "ppp") X(less, "ppp") X(less_equal, "ppp") X(where, "pppp") X(reshape, "ppI") X(permute, "ppI") \
    X(transpose, "ppii") X(unsqueeze, "ppi") X(expand, "ppI") X(pad, "ppilld") X(concat, "pPii") \
    X(slice, "ppilll") X(at, "ppil") X(take, "ppip") X(gather, "ppip") X(scatter, "ppipp") X(scatter_add, "ppipp") \
    X(sum, "ppIb") X(product, "ppIb") X(mean, "ppIb") X(min, "ppIb") X(max, "ppIb") X(argmin, "ppib") \
    X(argmax, "ppib") X(argsort, "ppib") X(cumsum, "ppi") X(matmul, "ppp") X(einsum, "psPi") X(linear, "pppp") \
    X(conv, "ppppWl") X(conv_transpose, "ppppWl") X(max_pool, "ppW") X(average_pool, "ppWb") X(softmax, "ppi") \
    X(log_softmax, "ppi") X(layer_norm, "ppppd") X(rms_norm, "pppd") X(group_norm, "ppppld") \
    X(batch_norm, "ppppppd") X(attention, "pppppbd") X(load_safetensors, "pps") X(call_onnx, "ppsNi") X(get, "pps") \
    X(dict_name, "spi") X(input_ranged, "ppstAi") X(state_ranged, "ppspA") X(graph_set_room, "-pl") X(size, "ppi") \
    X(range_of, "ap") X(arange_by, "pp") X(reshape_by, "ppPi") X(expand_by, "ppPi") \
    X(slice_by, "ppippl") X(with_slice, "ppPPip") X(branch, "-pPPip") X(loop_begin, "pppp") X(loop_trip, "pp") \
    X(loop_carry, "pppI") X(loop_end, "-ppPip")
/* clang-format on */

PyObject *graph_functions(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
#define ENTRY(name, signature) {#name, (void *)sprat_##name, signature},
    static const struct {
        const char *name;
        void *address;
        const char *signature;
    } table[] = {FUNCTIONS(ENTRY)};
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < sizeof table / sizeof *table; i++)
        list_take(&list,
                  Py_BuildValue("(sNs)", table[i].name, PyLong_FromVoidPtr(table[i].address), table[i].signature));
    return list;
}

PyObject *graph_compile(PyObject *module, PyObject *arguments) {
    (void)module;
    unsigned long long address;
    PyObject *pairs;
    sprat_options *options = PyArg_ParseTuple(arguments, "KO", &address, &pairs) ? options_from(pairs) : NULL;
    if (!options) return NULL;
    sprat_model *model;
    sprat_error err;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_graph_compile((sprat_graph *)(uintptr_t)address, options, &model, &err);
    PyEval_RestoreThread(thread);
    sprat_options_free(options);
    return status == SPRAT_OK ? model_capsule(model, Py_None) : raise_error(&err);
}
