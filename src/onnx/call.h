/* One use of an operator: what its handler reads, and how the operators are listed. */
#pragma once

#include "graph/size.h"
#include "onnx/importer.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"

typedef struct Operator Operator;

typedef struct {
    Importer *im;
    Graph *g;
    Scope *scope;
    const OnnxNode *node;
    const Operator *op;
    int opset;
    OnnxAttributes attributes; /* with a function's references replaced */
    Values inputs;             /* NULL where one is left out */
    const Value **outputs;     /* one for each of the node's */
} Call;

typedef enum {
    MOVES = 1,     /* takes the types narrower than 16 bits too, and its first output has its first input's */
    ANY_TYPE = 2,  /* takes those types, and says which it gives */
    ANY_VALUE = 4, /* takes sequences and optionals, of any type */
    CONTRACTS = 8  /* runs in float16 when the model is narrowed */
} OperatorFlags;

struct Operator {
    const char *name;
    const Node *(*handler)(Call *c); /* returns the first output, or NULL after setting it */
    int variant;                     /* tells a shared handler which operator this is */
    int flags;
    int oldest_opset;       /* if it meant something else before that */
    const char *note;       /* for docs/operators.md */
    const char *attributes; /* all that any opset gives it, between spaces */
};

/* Each list of operators ends with an entry that has no name. */
typedef struct {
    const char *title;
    const Operator *operators;
} OperatorFamily;

/* name, title in docs/operators.md */
#define OPERATOR_FAMILIES(X)                                   \
    X(elementwise, "Elementwise")                              \
    X(constant, "Constants and random numbers")                \
    X(movement, "Shapes and movement")                         \
    X(indexing, "Indexing and selection")                      \
    X(reduction, "Reductions and normalisation")               \
    X(product, "Matrix products")                              \
    X(attention, "Attention")                                  \
    X(window, "Convolution and pooling")                       \
    X(sampling, "Resizing and sampling")                       \
    X(recurrent, "Recurrent layers")                           \
    X(signal, "Signals")                                       \
    X(quantised, "Casts and quantisation")                     \
    X(packed, "Packed weights")                                \
    X(features, "Features for classical models")               \
    X(predictors, "Linear models and support vector machines") \
    X(trees, "Decision trees")                                 \
    X(control, "Control flow")                                 \
    X(sequence, "Sequences and optionals")                     \
    X(fused, "What optimisers leave behind")                   \
    X(decoder, "Decoders' attention")                          \
    X(gated, "Gates and recurrences of hybrid decoders")       \
    X(experts, "Mixtures of experts")                          \
    X(retired, "Experimental operators that old converters wrote")
#define DECLARE_FAMILY(name, title) extern const Operator onnx_##name##_operators[];
OPERATOR_FAMILIES(DECLARE_FAMILY)
extern const OperatorFamily onnx_families[];

/* What a user can do about an operator that we lack, starting with "; ". May be empty. */
const char *advice_on_operators(const char *unsupported);

#define REFUSE(c, ...) job_fail((c)->g->job, SPRAT_UNSUPPORTED, __VA_ARGS__)

/* ---- Inputs. One that is required and missing fails the job. ---- */

bool has_input(const Call *c, int index);
const Value *input_value(const Call *c, int index);
const Node *input_node(const Call *c, int index);
const Node *input_or_null(const Call *c, int index);
static inline void require_input(const Call *c, int index) { input_node(c, index); }

/* A tensor of exactly this rank, or of at least it. */
const Node *input_of_rank(const Call *c, int index, int rank);
const Node *input_from_rank(const Call *c, int index, int rank);

/* An input of one element as a scalar, whatever its rank. */
const Node *input_scalar(const Call *c, int index);

/* The elements of an input that must be known now. The lists are empty if it is left out. */
Ints known_ints(const Call *c, int index);
Floats known_floats(const Call *c, int index);
int64_t known_int(const Call *c, int index, int64_t otherwise);
double known_float(const Call *c, int index, double otherwise);

/* The elements of an integer input as Sizes, which may vary. A setting whose value was offered is pinned to it, and so
 * gives numbers. The list is empty if the input is left out. */
Ints input_sizes(const Call *c, int index);
Shape input_as_shape(const Call *c, int index);
Size input_size(const Call *c, int index, Size otherwise);

/* Sizes as a shape. x gets the check that none turns out negative. */
Shape checked_shape(Graph *g, const Node **x, Ints sizes);

/* For a list that was an attribute in older opsets and is an input in newer ones. */
Ints ints_either_way(const Call *c, int index, const char *name);
Ints sizes_either_way(const Call *c, int index, const char *name);

/* The same for sizes that the operator clamps, and that therefore need no room. */
Ints input_limits(const Call *c, int index, const char *name);

/* ---- Attributes ---- */

/* Warns of each attribute that no opset gives the operator, unless `warned` shows that this was done before. */
void warn_of_unknown_attributes(Importer *im, const Operator *op, const OnnxNode *node, Table *warned);

const OnnxAttribute *attr_find(const Call *c, const char *name);
const OnnxAttribute *attr_required(const Call *c, const char *name);
int64_t attr_int(const Call *c, const char *name, int64_t otherwise);
double attr_float(const Call *c, const char *name, double otherwise);
const char *attr_string(const Call *c, const char *name, const char *otherwise);
Ints attr_ints(const Call *c, const char *name);
Floats attr_floats(const Call *c, const char *name);
Names attr_strings(const Call *c, const char *name);
const OnnxTensor *attr_tensor(const Call *c, const char *name);
const OnnxGraph *attr_graph(const Call *c, const char *name);
sprat_dtype attr_type(const Call *c, const char *name, sprat_dtype otherwise);

/* The position of a string attribute's value among `choices`, as in "constant|reflect|edge". */
int attr_choice(const Call *c, const char *name, const char *choices, int otherwise);

/* An integer from 1 to INT32_MAX. */
int64_t attr_count(const Call *c, const char *name, int64_t otherwise);

/* ---- Axes, which may count from the end ---- */

int axis_within(const Call *c, int64_t axis, int rank);
int attr_axis(const Call *c, int64_t otherwise, int rank);
uint32_t axes_mask(const Call *c, Ints axes, int rank);

/* `axes` without repeats and counted from the start, or all of them if it is empty. */
Ints axes_or_all(const Call *c, Ints axes, int rank);

/* ---- Outputs. Setting one that the node does not have does nothing. ---- */

bool wants_output(const Call *c, int index);
void set_output(Call *c, int index, const Node *node);
void set_output_value(Call *c, int index, const Value *value);

/* Runs the operator's handler, and sets the output that it returns. */
void call_handler(Call *c);
