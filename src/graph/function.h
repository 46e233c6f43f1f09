/* A graph with named inputs and outputs: what the importer and the tensor API hand to the compiler. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const char *name;
    sprat_dtype type; /* node->dtype holds it */
    const Node *node; /* input i is node_input(i) */

    /* Only for an input that the graph was specialised for: the value that it must have. */
    const void *pinned;

    const char *const *dim_names; /* the model's for each axis, where it has one; or NULL */
} FunctionPort;

/* After each step, an output becomes an input of the next. It starts as `initial`, or as zeros if that is NULL. */
typedef struct {
    int output, input;
    const void *initial;
    bool keeps_past; /* it must not be updated in place */
} FunctionState;

typedef struct {
    const char *key, *value;
} FunctionMetadata;

typedef struct Function {
    Graph *graph;
    LIST(FunctionPort) inputs, outputs;
    LIST(FunctionState) states;
    LIST(FunctionMetadata) metadata;
    LIST(FunctionPort) cuts;           /* the last tensor of each stage but the last, on several devices */
    const struct Function *with_moves; /* the same with its MARK_MOVED nodes, if it has any; else NULL */
    int model_node_count;              /* before it became primitives, for reports */
    const struct Listing *listing;     /* or NULL; kernels that are compiled in place of the graph */
    const struct Fitting *fitting;     /* NULL until it is first compiled */

    /* May be NULL. Makes the function again in the same job, for inputs no larger than these. */
    const struct Function *(*narrowed)(const struct Function *function, const Shape *largest);
    const void *source; /* for that */
} Function;

/* NULL unless the node is a state's input. */
static inline const FunctionState *function_state_of(const Function *function, const Node *node) {
    for (int i = 0; node->op == OP_INPUT && i < function->states.count; i++)
        if (function->states.items[i].input == node->as.input) return &function->states.items[i];
    return NULL;
}
