/* A graph of primitives over tensors whose ranks are known. Sizes may vary at run time, as size.h describes.
 *
 * Nodes are immutable and interned, so equal means the same pointer. The functions that make them check their
 * operands and fail the graph's job with a message that shows both sides. Axes are counted from 0, never negative. */
#pragma once

#include "base/file.h"
#include "base/shape.h"
#include "base/table.h"
#include "graph/op.h"

/* Element (i, j, ...) of a view is element offset + i * strides[0] + j * strides[1] + ... of its flattened source. */
typedef struct {
    int64_t offset, strides[MAX_RANK];
} View;

typedef struct Node Node;

/* How a convolution's window moves over [height, width]. */
typedef struct {
    int64_t stride[2], dilation[2], pad_before[2], pad_after[2];
    const Node *ends[2]; /* in a fitted graph: a scalar that says where the padding starts, if that varies; or NULL */
} Window;

/* One step along an axis of a result moves `step` along each of these axes of its source. With none, it repeats. */
typedef struct {
    int32_t step;
    uint32_t axes;
} Stride;

/* How gradients pass through a MARK; see mark.h. */
typedef enum {
    MARK_DETACHED,
    MARK_VARIABLE,
    MARK_LIKE,
    MARK_MOVED,      /* see node_moved */
    MARK_ACTIVATION, /* an Activation */
    MARK_ATTENTION,  /* see attention_of_mark */
    MARK_SOFTMAX,    /* from here on, `number` has a bit for each axis that is reduced */
    MARK_LOG_SOFTMAX,
    MARK_LOG_SUM_EXP,
    MARK_NORM,
    MARK_FIRST_MAXIMUM,
    MARK_STANDARDISED /* `alpha` is epsilon, and `beta` whether it is centred */
} MarkKind;

typedef struct {
    int64_t kind, number;
    double alpha, beta;
} Mark;

/* Made of 64-bit fields only, so that it has no padding and compares as bytes. */
typedef union {
    View view;
    Window window;
    Mark mark;
    int64_t input;
    int64_t is_loose; /* CAST: see node_narrow */
    const void *data; /* a CONST's elements, a CHECK's message, a CustomKernel or an Assembly */
    Stride along[MAX_RANK];
    struct {
        int64_t low, high;
        int64_t input, axis; /* DIMENSION */
        int64_t is_room;     /* BOUND: a larger value fails the step */
    } size;
    struct {
        int64_t index, count, loop, depth; /* see control.h */
    } control;
    struct {
        int64_t index, offset, version; /* see script.h */
        int64_t low, high;              /* of a size */
    } variable;
    struct {
        int64_t kind, replaced; /* see schedule/attention.h */
    } hole;
    struct {
        int64_t bits, block, allows_rounding, lines_together, float_type; /* see packed.h */
    } packed;
    struct {
        Scalar fill;
        int64_t before[MAX_RANK];
    } pad;
    struct {
        int64_t combine; /* an Op: REDUCE, SCAN and SCATTER */
        int64_t axes;    /* a bit for each axis: REDUCE */
        int64_t axis;    /* CONCAT, GATHER, SCATTER, SCAN and SORT */
        int64_t descending;
        int64_t in_place; /* SCATTER, in a fitted graph: as an Assembly's in script.h */
    };
} Attributes;

typedef struct Live Live;
struct Node {
    Op op;
    DType dtype;
    Shape shape;
    Size count; /* elements */
    Attributes as;
    int source_count;
    const Node *const *sources;
    int id;             /* larger than its sources' */
    bool constant;      /* depends on no input; evaluated only when someone needs the values */
    const char *origin; /* the model's node that first asked for it */
    uint64_t loops;     /* a bit for the depth of each enclosing loop whose trip it depends on */

    /* Only in a fitted graph, and NULL for all: the elements that matter, and those of the source that count towards
     * them. See live.h. */
    const Live *live, *counted;
};
typedef LIST(const Node *) NodeList;

typedef struct {
    int64_t nodes;          /* primitives in one graph */
    int64_t tensor_bytes;   /* of any tensor that is stored */
    int64_t constant_bytes; /* computed while folding one constant */
} GraphLimits;

typedef struct {
    Job *job;
    const char *origin; /* given to the nodes made from now on */
    GraphLimits limits;
    NodeList nodes; /* by id */
    Table interned, small_data, folded, sizes, lives;
    int64_t room;               /* for a size that nothing bounds; 0 to refuse one */
    int loop_count, loop_depth; /* opened so far, and open now */
    int variable_count;         /* see mark.h */
    bool varies;                /* it has to be fitted before it is scheduled */
    LIST(MappedFile) files;     /* that constants lie in; their pages are given back as folding makes copies */
    size_t newly_folded;        /* bytes, since that was last done */

    /* Unless NULL, the evaluator shows it each node that depends on an input, with its true shape, and goes on with the
     * values it leaves. */
    void (*amend)(void *context, const Node *node, void *values);
    void *amend_context;
} Graph;

Graph *graph_create(Job *job);

/* An empty graph in the same job, with the same limits, room and files. */
Graph *graph_create_like(const Graph *other);

/* Fails the job with SPRAT_INVALID and this message unless the condition holds. */
#define REQUIRE(g, condition, ...) ((condition) ? (void)0 : job_fail((g)->job, SPRAT_INVALID, __VA_ARGS__))

/* The nodes that `roots` depend on, and the roots, sources first. A node depends on the sizes in its
 * shape too. The walk stops at nodes that `is_leaf` (which may be NULL) accepts. */
NodeList graph_reach(Graph *g, const Node *const *roots, int count, bool (*is_leaf)(Graph *, const Node *));

/* The same operation on other sources of the same shapes. */
const Node *node_with_sources(Graph *g, const Node *node, const Node *const *sources);

/* ---- Leaves ---- */

const Node *node_input(Graph *g, int index, DType t, Shape shape);

/* Large data is not copied, and must outlive the graph. It need not be aligned. */
const Node *node_const(Graph *g, DType t, Shape shape, const void *data);
const Node *node_scalar(Graph *g, DType t, Scalar value);
const Node *node_float(Graph *g, DType t, double value); /* a scalar of any type, cast from `value` */
const Node *node_int(Graph *g, DType t, int64_t value);
const Node *node_full(Graph *g, DType t, Shape shape, Scalar value);

/* int32: each element is its position along `axis`. */
const Node *node_iota(Graph *g, Shape shape, int axis);

/* int64: how many steps have run since the session began or was reset. */
const Node *node_step(Graph *g);

/* Whether every element is plainly one value, without evaluating anything large. */
bool node_is_uniform(const Node *node, Scalar *value);

/* ---- Elementwise. Operands broadcast as in NumPy, and must have one type. A size that varies does not broadcast: it
 * must turn out equal to the one that it meets. ---- */

const Node *node_unary(Graph *g, Op op, const Node *x);
const Node *node_binary(Graph *g, Op op, const Node *a, const Node *b);
const Node *node_select(Graph *g, const Node *condition, const Node *if_true, const Node *if_false);
const Node *node_cast(Graph *g, const Node *x, DType t);

/* The cast with which an operation that worked in float32 returns to a half. Like any arithmetic on halves, and unlike
 * the model's own casts, it need not round until its result is stored. */
const Node *node_narrow(Graph *g, const Node *x, DType t);

const Node *node_bitcast(Graph *g, const Node *x, DType t);
Shape shape_broadcast(Graph *g, const char *operation, Shape a, Shape b);

/* ---- Movement ---- */

/* Only for shapes that are fixed. The others here take any, and make views where they can. */
const Node *node_view(Graph *g, const Node *x, Shape shape, View view);

/* The first element is x's at `starts`, one for each of its axes or NULL for zeros, and `along` has one for each axis
 * of the result. The caller sees to it that this stays inside x. */
const Node *node_arrange(Graph *g, const Node *x, Shape shape, const Stride *along, const Size *starts);

const Node *node_reshape(Graph *g, const Node *x, Shape shape);
const Node *node_permute(Graph *g, const Node *x, const int *order); /* axis i of the result is x's order[i] */
const Node *node_expand(Graph *g, const Node *x, Shape shape);
const Node *node_slice(Graph *g, const Node *x, int axis, Size start, Size count, int64_t step);
const Node *node_pad(Graph *g, const Node *x, const Size *before, const Size *after, Scalar fill);
const Node *node_concat(Graph *g, const Node *const *parts, int count, int axis);

/* x, with `part` written over it from `starts` on. The caller sees to it that the part lies inside. */
const Node *node_update(Graph *g, const Node *x, const Node *part, const Size *starts);

/* The view that shows a tensor of this shape as it is. */
View view_identity(Shape shape);

/* Whether a VIEW keeps its source's elements in their order, and whether it shows each exactly once. */
bool view_is_reshape(const Node *view);
bool view_is_dense(const Node *view);

/* result[i, j, k] = x[i, indices[i, j, k], k] for axis 1. `indices` is int32 and has x's sizes on the other axes.
 * An index out of range is clamped, and an axis that turns out empty gives no particular values. */
const Node *node_gather(Graph *g, const Node *x, const Node *indices, int axis);

/* ---- Reductions and contractions. Sums of halves are at least float32 until the result is stored. ---- */

/* `combine` is ADD, MUL, MIN or MAX. Reduced axes stay, with size 1. */
const Node *node_reduce(Graph *g, Op combine, const Node *x, uint32_t axes);

/* [..., M, K] by [..., K, N]. The leading axes broadcast. */
const Node *node_matmul(Graph *g, const Node *a, const Node *b);

/* Channels last: x is [batch, height, width, groups * in], weights are [groups, rows, columns, in, out], and the
 * result is [batch, height', width', groups * out]. Padding is zero. */
const Node *node_conv(Graph *g, const Node *x, const Node *weights, Window window);

/* ---- Work that goes along one axis in order ---- */

/* x, then result[i, indices[i, j, k], k] = combine(that, updates[i, j, k]) for each j in order, for axis 1.
 * `combine` is ADD, MUL, MIN, MAX, or SELECT to replace. An update out of range is dropped. */
const Node *node_scatter(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates, int axis);

/* Running ADD, MUL, MIN or MAX that includes the element itself. */
const Node *node_scan(Graph *g, Op combine, const Node *x, int axis);

/* The int32 positions that sort x. Equal elements keep their order, and NaN is the largest value. Only the first
 * `wanted` of each line are worked out, and the rest hold anything. */
const Node *node_sort(Graph *g, const Node *x, int axis, bool descending, Size wanted);

/* Greedy non-maximum suppression, in float32. `scores` is [batch, classes, n], and `boxes` is [batch, n, 4], as
 * (low y, low x, high y, high x). The scalar `lowest` rules out scores up to it, or none if it is NaN; a NaN score is
 * always out. The other boxes are taken best first, and each is kept unless its intersection over union with a kept one
 * exceeds the scalar `overlap`. The result is int32 [batch, classes, n]. The first `wanted` of each line are the kept
 * positions and then -1s, and the rest hold anything. A box may have a fifth number, its kind, and then only meets its
 * own. */
const Node *node_suppress(Graph *g, const Node *scores, Size wanted, const Node *boxes, const Node *lowest,
                          const Node *overlap);
