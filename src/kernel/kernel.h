/* A kernel says what to compute at each point of a few axes, and nothing about the order. A target picks the loops,
 * tiles and lanes, and substitutes its own counters for the axes' variables. Expressions are safe to evaluate only
 * where every variable is within its extent.
 *
 * Where a size varies, the extent is its largest, and only the first `live` positions of the axis matter. A target
 * skips as many of the others as suits it, since computing them does no harm, with these exceptions: a kernel that has
 * `wanted`; a contraction's k; attention's key; and the axis of a sort or of a scatter's steps. kernel/live.h has
 * helpers. */
#pragma once

#include "kernel/index.h"

/* The variable of an axis of extent 1 is the constant 0. */
typedef struct {
    const Expr *variable;
    int64_t extent;
    const Expr *live; /* from 0 to the extent, and the same at every point; or NULL for all */
} Axis;
typedef LIST(Axis) AxisList;

/* `result` stands for `term` combined over a row. Later reductions, and what follows, may use it. */
typedef struct {
    Op combine;
    const Expr *term, *result;
    const Expr *counts; /* whether the term at a point is one of them; or NULL for always */
} Reduction;

/* sum(g, m, n) is the total over k of a(g, m, k) * b(g, k, n).
 *
 * In a convolution g is the group, m counts (image, y, x) of the result, and k counts (tap y, tap x, channel).
 * Substituting such digits for m and k takes the divisions out of `a` again. A matmul looks like one row of pixels
 * under one tap. Unless the target takes prologues, `a` is a LOAD, guarded where there is padding, or a constant. */
typedef struct {
    Axis g, m, n, k;
    const Expr *a, *b, *sum;
    DType dtype;         /* of the operands in the graph */
    const Node *weights; /* b's values as [g, k, n] when they are constant, for the target to pack; else NULL */
    const struct PackedWeights *packed; /* or NULL; what `b` decodes, in place of `weights` */
    int64_t height, width, taps[2], channels;
    Window window;
    const Expr *ends[2]; /* the window's, which are in the guard of `a` too */

    /* Empty unless some are dead: g and m as digits, outermost first, which have no variables. Past a live k, `a` and
     * `b` may be anything, NaN too. */
    AxisList groups, rows;
} Contraction;

/* For each (group, head, query), in one pass over the keys:
 *
 *   score(key)  = the total over depth of queries * keys
 *   weight(key) = exp(logit(key) - top)
 *   total       = the total over key of weight
 *   sum(column) = the total over key of share * values
 *
 * and then the store, whose value divides `sum` by `total`, to which a sink adds exp(sink - top). `share` is linear in
 * `weight`, and usually is `weight`, so a target may raise `top` as it goes and scale what it has gathered. `top` is
 * the largest logit that is not NaN, kept within +-FLT_MAX. With that, masked rows, NaN and infinities need no more
 * care. Logits may be as low as -FLT_MAX, so top is taken off before any scaling by log2(e).
 *
 * `queries`, `keys` and `values` are LOADs with no guard. They are contiguous along depth or column, unless they lie in
 * a concatenation that cuts their rows. Past a live key they may be anything, NaN too, and so may `logit` and `share`.
 * kernel/attention.h says which blocks of keys may be skipped. */
typedef struct {
    Axis group, head; /* the heads of a group share its keys and values */
    Axis query, key;
    Axis depth, column;
    DType dtype;                              /* of the three operands in the graph; all else is float32 */
    const Expr *queries;                      /* of group, head, query and depth */
    const Expr *keys, *values;                /* of group, key, and depth or column */
    const Expr *score, *weight, *total, *sum; /* variables */
    const Expr *top;                          /* another, which only the store may use */
    const Expr *logit, *share;                /* of group, head, query, key, and `score` or `weight` */

    /* A target may split the keys. The kernel then stores each split's `sum` as it is, its top at `top_index`, and its
     * total after that. */
    Axis split;
    const Expr *top_index; /* NULL unless there are several */
} Attention;

/* Ordered work on each line of a tensor, done in place in the kernel's buffer. graph.h says what each does.
 *   SCAN       operands[0] is the element at `position`
 *   SORT       the same, and [1] is how many are wanted
 *   SCATTER    operands[0] and [1] are the index and the update at `step`
 *   SUPPRESS   as SORT, of the scores; [2] is whether one passes, [3] the overlap, [4] to [7] are the box, and
 *              [8] its kind, if it has one */
typedef struct {
    Op op, combine;
    bool descending;
    Axis position, step;
    const Expr *operands[9];
} Line;

typedef enum {
    KERNEL_MAP,      /* for each point of `outer`: the reductions over `inner`, then the store */
    KERNEL_CONTRACT, /* the store for each (g, m, n) of `product`; reductions run over k, for `a` to use */
    KERNEL_ATTEND,   /* the store for each (group, head, query, column) of `attention` */
    KERNEL_LINE,     /* `line` for each point of `outer` */
    KERNEL_CUSTOM    /* a user's: it has only `anchor` and `arguments`, and no back end sees it */
} KernelKind;

typedef struct {
    KernelKind kind;
    Exprs *exprs;
    Schedule *schedule;
    const Node *anchor;    /* the contraction or line operation, if it came from a graph; or NULL */
    AxisList outer, inner; /* outermost first; none has extent 1 */
    LIST(Reduction) reductions;
    Contraction *product;
    Contraction *scores; /* or NULL; shares g and m with `product`, its n is product's k, and `a` uses its sum */
    Contraction *twin;   /* or NULL; `product` with another `b`, which only a target adds, and whose sum `value` uses */
    Attention *attention;
    Line *line;
    LIST(const Tensor *) arguments; /* the operands, then the result */

    /* target[index] = value. A map stores at each point of `inner` too if `stores_inner`. */
    Buffer target;
    const Expr *index, *value;
    bool stores_inner;
    bool overwrites; /* what an earlier kernel may have written or read */

    /* A map with no reductions that has this is exact: it may load and store only at live points, and at none unless
     * this holds. In a matmul it is of g and m, and says which rows may be stored. */
    const Expr *wanted;

    const char *origins; /* the model's nodes, a line each */
    const char *manner;  /* a word that the target puts before the summary, or NULL */
} Kernel;
typedef LIST(Kernel *) KernelList;

/* A kernel for each of the schedule's groups, in order. */
KernelList kernels_lower(Schedule *schedule);
Kernel *kernel_lower(Schedule *schedule, const Group *group);

/* Reads a constant that the target made, such as packed weights. */
const Expr *kernel_load_constant(const Kernel *k, const Node *constant, const Expr *index);

/* Every expression in the kernel, sources first. */
ExprList kernel_expressions(const Kernel *k);
void kernel_substitute(Kernel *k, Substitution *s);

int64_t axes_points(AxisList axes);

/* Has `s` replace each axis's variable with its digit of `flat`. */
void axes_from_flat(Substitution *s, const Axis *axes, int count, const Expr *flat);

/* For profiles. */
const char *kernel_summary(const Kernel *k);
int64_t kernel_flops(const Kernel *k);
int64_t kernel_bytes(const Kernel *k);
