/* What the files of fitting share. */
#pragma once

#include "fit/fit.h"
#include "graph/control.h"

/* `size` true positions, then dead ones up to `room`. */
typedef struct {
    Size size;
    int64_t room;
} Run;

/* How an axis lies in memory. It is usually one run, but merging [batch, tokens] leaves dead rows after each batch
 * entry, and so two. An axis of fixed size is always one. */
enum { MOST_RUNS = 4 };
typedef struct {
    int64_t count;
    Run runs[MOST_RUNS]; /* outermost first */
} Spread;

typedef struct {
    int rank;
    Spread axes[MAX_RANK];
} Layout;

/* A tensor of the function, as a node whose sizes are the rooms of its layout. */
typedef struct {
    const Node *node;
    const Layout *layout;
    const Node *dense; /* or NULL: a node that has the true elements with no gaps, as a port does */
} Fitted;

typedef struct {
    Graph *g;
    Job *job;
    Script script;
    LIST(Formula) formulas;
    LIST(Check) checks;
    Table formula_of; /* by a formula's fields, and by the id of a size's node */

    /* By node id, and forgotten when the arm or the body that they were made in ends. */
    Table fitted, scalars, checked;
    LIST(const void **) learned;

    Table in_place; /* the function's nodes that update a state or a carried value where it lies */
    Table readers;  /* how many each of its nodes has */
    Size reached;   /* whether this point of the script runs, if the host can tell; else -1 */
    int versions;
    bool needs_room; /* so a step may be run again with more, and must find its states as they were */
} Fitter;

/* ---- script.c: sizes, checks and statements ---- */

enum { FORMULAS_VARIABLE = 0 }; /* the formulas' values */

uint32_t formula_add(Fitter *f, FormulaKind kind, int64_t a, int64_t b, int64_t c);
uint32_t formula_of(Fitter *f, Size given);

/* A size as a constant or a variable, for kernels to go by. */
const Node *scalar_of(Fitter *f, Size size);

int add_statement(Fitter *f, StatementKind kind, int index, const Node *node);
int add_variable(Fitter *f, DType t, int64_t count);
int add_report_words(Fitter *f, int count);
const Node *stored_scalar(Fitter *f, const Node *value, Bounds bounds);

/* Fails the step unless `holds`. */
void add_check(Fitter *f, const char *message, Size holds, Size first, Size second);
void add_reported_check(Fitter *f, CheckKind kind, const char *message, const Node *const failed_first_second[3]);

/* Stores a value in one of the tables that an arm or a body forgets. */
void learn(Fitter *f, Table *table, const Node *key, const void *value);
void forget_since(Fitter *f, int learned_count);

/* ---- layout.c ---- */

Spread spread_of_one(Size size, int64_t room);
int64_t spread_room(const Spread *spread);

/* Each axis is one run, with room for its size's upper bound. */
Layout plain_layout(Fitter *f, Shape shape);
Layout layout_copy(const Layout *layout); /* a Fitted keeps only the axes that it has */
Shape layout_rooms(Fitter *f, const Layout *layout);

/* For Node.live, and for Node.counted along the axes in the mask. */
const Live *layout_live(Fitter *f, const Layout *layout);
const Live *layout_counted(Fitter *f, const Layout *layout, uint32_t axes);

Fitted fitted_as(Fitter *f, const Node *node, const Layout *layout);
bool fitted_repeats(Fitted x, int axis);

/* The same tensor in another layout; and with one run on each axis of the mask. */
Fitted convert(Fitter *f, Fitted x, const Layout *layout);
Fitted compact(Fitter *f, Fitted x, uint32_t axes);

/* Where a layout's elements are in some flattened tensor. An axis's stride is that of its innermost run. */
typedef struct {
    Size offset, strides[MAX_RANK];
    bool is_dense; /* an outer run steps over the size of an inner one, not over its room */
} Placement;
Placement placement_of(Fitter *f, const Layout *layout, bool is_dense);

Piece piece_between(Fitter *f, const Layout *layout, const Placement *from, const Placement *to, Size wanted);

/* Adds x, which has `layout` or can be converted to it, to an assembly. */
typedef struct {
    NodeList sources;
    LIST(Piece) pieces;
} Pieces;
void add_piece(Fitter *f, Pieces *pieces, Fitted x, const Layout *layout, const Placement *to, Size wanted);
Fitted assemble(Fitter *f, Pieces pieces, bool in_place, DType t, const Layout *layout);

/* The true elements with no gaps; and the same elements in a layout of any shape. */
const Node *pack(Fitter *f, Fitted x, Shape largest);
Fitted unpack(Fitter *f, Fitted x, const Layout *layout);

/* ---- Each kind of node, whose sources have been fitted ---- */

/* nodes.c. Fits whatever has not been, here in the script. */
void fit_all(Fitter *f, const Node *const *roots, int count);
Fitted fitted(Fitter *f, const Node *node);
Size size_in(Fitter *f, const Node *scalar);

/* movement.c */
Fitted fit_reshape(Fitter *f, const Node *node);
Fitted fit_arrange(Fitter *f, const Node *node);
Fitted fit_pad(Fitter *f, const Node *node);
Fitted fit_concat(Fitter *f, const Node *node);
Fitted fit_update(Fitter *f, const Node *node);

/* Takes each axis, but those in the mask, from the newest of the nodes that does not merely repeat along it. */
Layout common_layout(Fitter *f, const Node *const *nodes, int count, uint32_t own_axes);

/* Notes the nodes that lead from `value` to `next`, if they can all work in its memory. */
bool plan_in_place(Fitter *f, const Node *value, const Node *next);
bool is_in_place(const Fitter *f, const Node *node);

/* control.c. These return the results, which are variables. */
const Fitted *fit_branch(Fitter *f, const Node *branch);
const Fitted *fit_loop(Fitter *f, const Node *node);
