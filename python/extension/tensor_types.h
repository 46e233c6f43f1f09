/* The types of tensor_functions.h. For a parameter of type T, read_T takes a call's next argument. For a result,
 * from_T makes an object. */
#pragma once

#include "core.h"
#include "sprat/training.h"
#include "sprat/vision.h"

typedef sprat_graph *Graph;
typedef sprat_value *Value; /* a handle is a capsule that is named after its type, or None */
typedef const sprat_value *ConstValue;
typedef sprat_dict *Dict;
typedef const sprat_dict *ConstDict;
typedef sprat_loop *Loop;
typedef bool Bool;
typedef int Int; /* integers saturate */
typedef int64_t Int64;
typedef double Double;
typedef const char *Name; /* a string, bytes or a path */
typedef sprat_dtype Type; /* its name */
typedef sprat_ints Ints;
typedef sprat_window Window;            /* four sequences of integers */
typedef sprat_range Range;              /* (least, most) */
typedef const sprat_range *Ranges;      /* a sequence of (least, most, name or None) */
typedef sprat_value *const *Values;     /* a sequence, or None */
typedef const sprat_named *NamedValues; /* a sequence of (name, value) */
typedef sprat_value **Results;          /* a list, whose items are replaced */
typedef const sprat_tensor *Array;
typedef const void *Address;

/* Each of these is a string. */
typedef sprat_border Border;
typedef sprat_cell Cell;
typedef sprat_colours Colours;
typedef sprat_combination Combination;
typedef sprat_filter Filter;
typedef sprat_pooling Pooling;

/* After a failure an exception is set, and reading gives zeros. */
typedef struct {
    PyObject *arguments;
    Py_ssize_t taken;
    PyObject *kept; /* a list of what the C arguments point into */
    View array;
    bool has_array;
    PyObject *result_list;
    Results results;
} Call;

/* Whether all the arguments were read, and the function may be called. */
bool call_is_ready(Call *call);

/* Hands back any results, frees what the call holds, and gives `result`, which may be NULL. */
PyObject *call_end(Call *call, PyObject *result);

Graph read_Graph(Call *call);
Value read_Value(Call *call);
Dict read_Dict(Call *call);
Loop read_Loop(Call *call);
#define read_ConstValue read_Value
#define read_ConstDict read_Dict
Bool read_Bool(Call *call);
Int read_Int(Call *call);
Int64 read_Int64(Call *call);
Double read_Double(Call *call);
Name read_Name(Call *call);
Type read_Type(Call *call);
Ints read_Ints(Call *call);
Window read_Window(Call *call);
Ranges read_Ranges(Call *call);
Values read_Values(Call *call);
NamedValues read_NamedValues(Call *call);
Results read_Results(Call *call);
Array read_Array(Call *call);
Border read_Border(Call *call);
Cell read_Cell(Call *call);
Colours read_Colours(Call *call);
Combination read_Combination(Call *call);
Filter read_Filter(Call *call);
Pooling read_Pooling(Call *call);

PyObject *from_Value(Value value);
PyObject *from_Dict(Dict dict);
PyObject *from_Loop(Loop loop);
PyObject *from_Name(Name name);
PyObject *from_Type(Type type);
PyObject *from_Ints(Ints ints); /* None stands for SPRAT_VARIES */
PyObject *from_Range(Range range);
PyObject *from_Address(Address address);
