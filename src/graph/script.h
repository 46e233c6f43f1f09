/* What the scheduler takes: a graph of fixed shapes, and statements that say where its results go and when. Whatever
 * varies at run time is in variables, which are tensors that statements store to. */
#pragma once

#include "graph/function.h"
#include "graph/live.h"

typedef enum {
    STATEMENT_NONE,
    STORE_OUTPUT,   /* `node` goes to port `index` */
    STORE_REPORT,   /* to the report, from word `index` on */
    STORE_VARIABLE, /* to variable `index` */
    STORE_IN_PLACE, /* it is an ASSEMBLE or a SCATTER in place, on that variable or, for -1, on an input */
    OPEN_IF,        /* these govern the statements up to their CLOSE, as the blocks of artifact/steering.h do */
    OPEN_UNLESS,
    OPEN_WHILE,
    OPEN_REPEAT,
    OPEN_WHEN, /* a repeat of at most once */
    CLOSE
} StatementKind;

typedef struct {
    StatementKind kind;
    int index;
    const Node *node;
} Statement;

static inline bool statement_opens(const Statement *s) { return s->kind >= OPEN_IF && s->kind < CLOSE; }

typedef struct {
    DType dtype;
    int64_t count;
    const Node *given; /* or NULL; the input that it is, in which the host gives sizes */
} Variable;

typedef struct {
    Graph *graph;
    LIST(Statement) statements;
    LIST(Variable) variables;
    LIST(FunctionState) states;
    int report_port, report_words;
} Script;

/* outputs[i] goes to port i. */
Script script_of_outputs(Graph *g, const Node *const *outputs, int count);

/* Reads a variable from element `offset` on. Its values before and after a store are different versions, so that what
 * is computed from them is not taken to be the same. `low` and `high` bound a scalar that kernels use as a size. */
typedef struct {
    int64_t index, offset, version, low, high;
} VariableRead;
const Node *node_variable(Graph *g, VariableRead read, DType t, Shape shape);

/* A copy of a box of elements, from one flattened tensor to another. The nodes are int64 scalars: constants, or
 * variables. */
typedef struct {
    int64_t extent;
    const Node *size, *from_stride, *to_stride;
} PieceAxis;

typedef struct {
    LIST(PieceAxis) axes;
    const Node *from_offset, *to_offset;
    const Node *wanted; /* if this is 0, nothing is copied */
} Piece;

/* Piece i comes from source i, and they are copied in order. Unlike other nodes, this touches no element outside the
 * true sizes, which is why ports, whose elements are dense, are read and written with it.
 *
 * In place, the first source has no piece: it is a variable, a state or another such node, and its memory is the
 * result's. */
typedef struct {
    bool in_place;
    const Piece *pieces;
} Assembly;

const Node *node_assemble(Graph *g, Assembly assembly, NodeList sources, DType t, Shape shape, const Live *live);

/* Whether it is such a node, or a SCATTER that works in the same way. */
bool node_is_in_place(const Node *node);

/* Whether the kernel of a piece must find its source in memory, as it reads at places that vary. */
bool piece_reads_anywhere(const Piece *piece);

/* Whether a piece's box is the whole of its source, as that lies. */
bool piece_reads_in_order(const Piece *piece, const Node *source);

/* How many neighbours it always copies together. */
int64_t piece_run(const Piece *piece);

/* The variables that a node reads other than through its sources: itself, or the sizes that it goes by. */
NodeList variables_of(Graph *g, const Node *node);
