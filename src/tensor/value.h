/* What the files of the tensor API share. */
#pragma once

#include "graph/function.h"
#include "graph/size.h"
#include "sprat/tensor.h"
#include <stdatomic.h>

typedef struct {
    int input;
    const sprat_value *present;
    const void *initial;
} GraphState;

struct sprat_graph {
    Graph graph;           /* first, so that a Graph leads back here */
    atomic_int references; /* the caller's, and one for each function that points into it */
    Function function;     /* without the states and their outputs */
    LIST(GraphState) states;
    Table input_names, output_names;
    Table axis_names; /* to a Size */
    sprat_loop *loop; /* the innermost that has not ended */

    const char *operation; /* under way */
    jmp_buf escape;
    sprat_error error;
};

struct sprat_loop {
    Graph *graph;
    struct Loop *loop;
    sprat_loop *outer;
    int depth;
    bool has_ended;
    LIST(const sprat_value *) carried;
};

struct sprat_value {
    Graph *graph;
    const Node *node;
    const sprat_loop *loop; /* the innermost whose trip it depends on */
    const Node *state;      /* the input, if it is a state */
    bool is_parameter;      /* a state that is a variable again whenever it is assigned to */
    bool shows_most;        /* sprat_shape_of gives the most that each size can be */
    bool is_number;         /* `number` is still to be given a type */
    double number;
};

static inline sprat_graph *owner_of(Graph *g) { return (sprat_graph *)g; }
static inline Graph *graph_in(sprat_graph *graph) { return (Graph *)graph; }

/* The graph of the first value that is not NULL. */
Graph *graph_among(sprat_value *const *values, int count);
#define GRAPH_OF(...) graph_among((sprat_value *[]){__VA_ARGS__}, COUNT(((sprat_value *[]){__VA_ARGS__})))

/* Starts a public function, and declares `g`. If the graph has an error, or once its job fails, the function returns
 * NULL. It must call no other function that starts this way. */
#define ENTER(graph) ENTER_AS(__func__ + sizeof "sprat", graph)
#define ENTER_AS(name, graph)                          \
    Graph *const g = operation_begin((graph), (name)); \
    if (!g) return NULL;                               \
    if (setjmp(owner_of(g)->escape)) return operation_fail(g)
Graph *operation_begin(Graph *g, const char *name);
void *operation_fail(Graph *g);

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wclobbered" /* after the jump only `g` is read, which never changes */
#endif

sprat_value *value_wrap(Graph *g, const Node *node);
sprat_value **values_wrap(Graph *g, const Node *const *nodes, int count);
void values_give(sprat_value **results, sprat_value *const *made, int count); /* `made` is NULL after an error */

/* These check what a caller gave. A number takes the type of `beside`. */
const Node *node_of(Graph *g, const sprat_value *x);
const Node *node_beside(Graph *g, const sprat_value *x, const sprat_value *beside);
const Node *node_or_null(Graph *g, const sprat_value *x);
const Node *node_cast_value(Graph *g, const sprat_value *x, DType t); /* a number is rounded only once */
const Node *floats_of(Graph *g, const sprat_value *x);
const Node **nodes_of(Graph *g, sprat_value *const *values, int count);
const Node *number_node(Graph *g, DType t, double number);
DType dtype_from(Graph *g, sprat_dtype type);
Shape shape_of_ints(Graph *g, sprat_ints ints);
int64_t number_from(Graph *g, int64_t number); /* saturates, so that it is no handle */
Size size_from(Graph *g, const sprat_value *x);
Shape shape_of_values(Graph *g, sprat_value *const *sizes, int rank);
int axis_from(Graph *g, Shape shape, int64_t axis);
uint32_t axes_from(Graph *g, Shape shape, sprat_ints axes); /* a bit for each */
const char *name_from(Graph *g, const char *name);          /* a copy */
Op combination_from(Graph *g, sprat_combination how);

/* Repeats x along the axes where it has one element or none, as c[p:p + 1] does, and the shape may have more. */
const Node *node_stretch(Graph *g, const Node *x, Shape towards);
