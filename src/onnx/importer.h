/* The state of one import, and the values that pass between a model's nodes. */
#pragma once

#include "onnx/model.h"

enum { NEWEST_OPSET = 29 };

typedef enum {
    VALUE_TENSOR,
    VALUE_SEQUENCE,
    VALUE_NOTHING, /* an empty optional; a full one is just its content */
    VALUE_EITHER,  /* one of two that are not alike, by a condition that only the run time decides */
    VALUE_OMITTED  /* only inside a Scope: a function's input that its caller left out */
} ValueKind;

typedef struct Value Value;
typedef LIST(const Value *) Values;

struct Value {
    ValueKind kind;
    sprat_dtype type;
    const Node *node;

    /* Unless NULL, `node` checks a guess at the rank, and this has the same elements whatever the rank turns out to be.
     */
    const Node *elements;

    /* A sequence is the first `length` items of a list, which longer sequences may share. */
    Values *list;
    int length;

    const Value *sides[2]; /* of a VALUE_EITHER: if `node` is false, and if it is true */
};

/* The names in force inside one graph. */
typedef struct Scope Scope;
struct Scope {
    const OnnxGraph *graph;
    Scope *outer;
    Table values;
    int opset;
    const OnnxAttributes *arguments; /* of the call to the function that this is inside, then its defaults */
};

typedef struct {
    Job *job;
    Graph *g;
    const OnnxModel *model;
    const OnnxOptions *options;
    OnnxLimits limits;
    Function *function;
    LIST(const void *) offered; /* for each of the function's inputs, a value to specialise on, or NULL */
    Table operators;            /* by name */
    Table tensors;              /* OnnxTensor to Value */
    Table specialised;          /* node to the constant that it is for the offered values */
    Table draws;                /* OnnxNode to the seed that it last drew from */
    const Node *trips;          /* an int64 that tells one trip of the open loops from another; or NULL outside all */
    int64_t inner_trips;        /* the most that any nest of loops in the present body is certain to make */
    NodeList measured;          /* tensors whose varying shapes were read, in the graphs that are open */
    int depth;
    int64_t visits;
} Importer;

/* ---- import.c ---- */

/* Whether x is a state, or one with parts of it overwritten. */
bool node_is_state(const Importer *im, const Node *x);

/* ---- walk.c ---- */

extern const Value value_nothing;
const Value *value_sequence(Importer *im, Values items);
const Value *value_typed(Importer *im, const Node *node, sprat_dtype type);
const Value *value_of(Importer *im, const Node *node);
const Value *value_of_guessed_rank(Importer *im, const Node *node, const Node *elements, sprat_dtype type);
const Value *value_of_tensor(Importer *im, const OnnxTensor *tensor);

/* NULL for an input that was left out. Fails if the name is unknown. */
const Value *scope_lookup(Importer *im, Scope *scope, const char *name);
void scope_bind(Importer *im, Scope *scope, const char *name, const Value *value);

/* Counts a node or a loop's trip against the limit on nodes. */
void count_visit(Importer *im);

/* job_try, which after a failure leaves the importer as it found it. */
sprat_status import_try(Importer *im, void (*body)(void *context), void *context, sprat_error *err);

void import_node(Importer *im, Scope *scope, const OnnxNode *node);

/* A shape is right only if the checks behind it hold, and nothing may need the tensor itself. This puts those of
 * `measured`, from `first` on, before one of the graph's outputs. */
void keep_checks_behind_shapes(Importer *im, Scope *scope, int first);

/* Imports the nodes of a subgraph or function, given its inputs, and returns its outputs. */
Values import_graph(Importer *im, Scope scope, Values inputs);

/* ---- specialise.c ---- */

/* Small constants are computed at once, so that a long chain of them is not walked again at each use. */
const Node *fold_if_small(Graph *g, const Node *node);

/* The constant that a node is. If it follows from small inputs by a small computation, pins them to their offered
 * values; otherwise fails as unpinned. */
const Node *specialise(Importer *im, const Node *node);

/* The value that the caller offered for an INPUT node, or NULL. */
const void *offered_value(const Importer *im, const Node *input);

/* Whether a node depends only on offered inputs that look like settings: a few integers or booleans. */
bool depends_on_settings(Importer *im, const Node *node);

/* Whether it would, if they were offered. */
bool could_depend_on_settings(Importer *im, const Node *node);

/* A constant if the node depends on settings, or is itself a small input that was offered. Otherwise the node. */
const Node *pin_if_setting(Importer *im, const Node *node);
