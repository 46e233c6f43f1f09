/* A schedule says which nodes are stored, where, and which nodes each kernel computes. */
#pragma once

#include "schedule/attention.h"
#include "schedule/rewrite.h"

typedef enum { TENSOR_SCRATCH, TENSOR_CONSTANT, TENSOR_INPUT, TENSOR_OUTPUT } TensorKind;

/* A stretch of memory. */
typedef struct {
    TensorKind kind;
    DType dtype;
    int64_t count;
    int id, port;
    const Node *constant;
    bool holds_sizes; /* an input in the device's own memory, which no kernel writes */
    bool is_state;    /* a port that is in the device's own memory too */
} Tensor;

/* Where a stored node's elements go: all of a tensor, or a part of a concatenation's home. */
typedef struct Home {
    const Tensor *tensor;
    const struct Home *whole; /* NULL for all of the tensor */
    Shape shape;
    View view;        /* from this part into the whole */
    int axis;         /* along which it lies beside the other parts */
    bool overwritten; /* it changes after it is first written */
} Home;

/* How a kernel comes to read a node. Equal accesses are one pointer, and read the same element at the same time. */
typedef enum {
    REACH_ALIGNED,  /* one to one with the kernel's results */
    REACH_ONCE,     /* no element twice */
    REACH_ROW,      /* once for each row that the kernel reduces */
    REACH_PROLOGUE, /* as the left operand of the kernel's matmul */
    REACH_REPEATED
} Reach;

typedef struct Access {
    struct Group *group;
    Reach reach;
    const struct Access *parent;
    const Node *view; /* between the parent and here; reshapes keep the access as it is */
    bool is_index;    /* of a gather, and so cheaper to compute again than to store */
} Access;

/* What a reduction runs over, with neighbouring axes of one kind joined and axes of size 1 dropped. */
typedef struct {
    Shape shape;
    uint32_t reduced;
} Domain;

/* The nodes of one kernel. */
typedef struct Group {
    const Node *root;
    const Home *home;
    bool copies;            /* the root may be stored elsewhere, and is then read, not computed */
    const Piece *piece;     /* or NULL; only this much of the root goes to the home */
    const Access *in_order; /* or NULL; how the piece reads the root, if a matmul that is read so may be the anchor */
    int statement;          /* of the script, at or just before which it runs */

    const Node *anchor;          /* a contraction, attention, a line operation or a custom kernel, or NULL */
    const Node *scores;          /* a matmul inside the anchor's left operand, as in attention, or NULL */
    const Access *anchor_access; /* leads from the anchor to the root */
    NodeList computed;           /* for an attention's formulas */

    NodeList reductions; /* last first; all over `domain` */
    Domain domain;
    const Access *each_element, *each_row;

    const Tensor **operands; /* of a custom kernel; NULL for one that is read from an input */

    NodeList members; /* last first */
    bool only_reshapes, dropped;
} Group;

/* How a target lays out packed weights, as [panel of `lanes` lines][run of words][line][word]. A word is cut into
 * `fields` equal parts, which take its codes in turn, each from its lowest bit up. */
typedef struct {
    int lanes, run, fields;
} PackedLayout;

/* A table that is gathered from where a product's weights lie. Element (i, j) is at lines[i] + elements[j]. */
typedef struct {
    const Tensor *tensor;
    const Node *lines, *elements; /* int32 */
} TiedTable;

/* What a target's kernels can do. */
typedef struct {
    bool widens_halves;          /* keep intermediate halves as float32 */
    int64_t distant_input_bytes; /* ports up to this size may be in host memory, to be reached once and in order */
    int argument_alignment;      /* bytes; a kernel that reads part of a tensor gets a pointer this well aligned */
    int most_operands;           /* tensors that one kernel may read; 0 for any number */
    bool rereads_outputs;        /* so a scan or a scatter may work in one */
    bool stores_wanted_rows;     /* a matmul may have Kernel.wanted */
    bool reads_bytes;            /* a contraction's left operand may be codes less a zero point; see bytes.h */
    PackedLayout packing;        /* or zeros, to have packed weights expanded */
    Adapter *adapt;
    const void *target;

    /* Whether this matmul's kernel may compute its left operand, row reductions included; and whether it may also
     * compute `scores`, a matmul of that operand's shape. NULL means never. */
    bool (*takes_prologue)(const Node *matmul, const void *target);
    bool (*takes_scores)(const Node *matmul, const Node *scores, const void *target);

    AttentionFilter *takes_attention; /* or NULL for never */

    /* Whether a matmul's operand (0 or 1) may be contiguous along either axis. NULL means only along the last. */
    bool (*reads_transposed)(const Node *matmul, int operand, const void *target);

    /* May be NULL. What to store for a convolution's image, if the target reads it through views and pads; or NULL. */
    const Node *(*stored_for)(const Node *image);
} Traits;

typedef struct {
    Graph *graph;
    const Traits *traits;
    LIST(Group *) groups; /* in an order that can run */
    LIST(const Tensor *) tensors;
    const Home **homes;    /* by node id; NULL unless stored */
    const Tensor **inputs; /* by node id: where an input is, or what a custom kernel writes */
    const Tensor **variables;
    Table constants, packings;
    Table tied_tables; /* by the table's id */
    Script script;
} Schedule;

Schedule *schedule_create(Script script, const Traits *traits);

const Tensor *schedule_scratch(Schedule *s, DType t, int64_t count);
const Tensor *schedule_variable(Schedule *s, Variable variable);
const Tensor *schedule_constant(Schedule *s, const Node *constant);
const Tensor *schedule_port(Schedule *s, TensorKind kind, int port, const Node *node);

/* Whether it is a port that may be in host memory. */
bool may_be_distant(const Schedule *s, const Tensor *t);

static inline const Node *without_reshapes(const Node *node) {
    while (node->op == OP_VIEW && view_is_reshape(node)) node = node->sources[0];
    return node;
}

/* Whether a matmul's operand lies in memory column by column, as the left one of a weight's gradient does. */
static inline bool lies_by_columns(const Node *x) { return x->op == OP_VIEW && x->as.view.strides[2] > 1; }

static inline bool op_is_contraction(Op op) { return op == OP_MATMUL || op == OP_CONV; }
static inline bool op_is_line(Op op) { return op == OP_SCATTER || op == OP_SCAN || op == OP_SORT || op == OP_SUPPRESS; }
