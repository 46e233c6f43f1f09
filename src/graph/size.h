/* Sizes that are known only at run time.
 *
 * A Size is a number or, if size_varies, a handle for an int64 scalar of the graph. A Shape's dims and a node's count
 * are Sizes. C's operators mean nothing on a handle, except that equal handles are equal sizes; it compares as larger
 * than any real size. The functions here take both kinds, and give a number whenever the answer is certain.
 *
 * Sizes are kept as polynomials over a few atoms, so (n + 2) - 2 is the handle of n. Each has bounds, and the upper one
 * is the room that a plan gives it. */
#pragma once

#include "graph/graph.h"

/* Numbers saturate here, which stands for "no bound". */
#define SIZE_ENDLESS ((int64_t)1 << 40)

typedef struct {
    int64_t low, high;
} Bounds;

/* For a number from outside, such as a slice's end of INT64_MAX. */
static inline Size size_number(int64_t value) { return clamp64(value, -SIZE_ENDLESS, SIZE_ENDLESS); }

/* An input's size on one axis, which the caller chooses at each step. */
Size size_given(Graph *g, int input, int axis, Bounds range);

/* The value of an int64 scalar that the data decides, clamped to the bounds. */
Size size_decided(Graph *g, const Node *x, Bounds bounds);

/* The size itself if it has an upper bound. Otherwise it gets the graph's room, and a step that outgrows that fails.
 * The functions that make nodes do this to their shapes. */
Size size_in_room(Graph *g, Size a);
Size size_within_room(Graph *g, Size a, int64_t room);
int64_t graph_room(Graph *g); /* fails with SPRAT_UNPINNED if it has none */
static inline bool bounds_need_room(Bounds b) { return b.high >= 1 << 30; }

Bounds size_bounds(const Graph *g, Size a);

/* Whether the inputs' shapes alone decide it, so that the host knows it before a step. */
bool size_is_given(const Graph *g, Size a);

/* As an int64 scalar, and as a scalar of any type. */
const Node *size_node(Graph *g, Size a);
const Node *size_as(Graph *g, Size a, DType t);

/* Whether a node is what size_node gave, and if so for which size. */
bool node_is_size(const Graph *g, const Node *x, Size *size);

Size size_add(Graph *g, Size a, Size b);
Size size_sub(Graph *g, Size a, Size b);
Size size_mul(Graph *g, Size a, Size b);
Size size_min(Graph *g, Size a, Size b);
Size size_max(Graph *g, Size a, Size b);
Size size_clamp(Graph *g, Size a, Size low, Size high);

/* These round down, up and down. They need a `b` above 0 and, if it varies, an `a` that is not negative. */
Size size_div(Graph *g, Size a, Size b);
Size size_ceil_div(Graph *g, Size a, Size b);
Size size_mod(Graph *g, Size a, Size b);

/* Whether a is plainly b times something, whatever the atoms turn out to be. */
bool size_divides(Graph *g, Size a, Size b, Size *quotient);

/* Conditions are sizes that are 0 or 1, so size_mul is "and" and size_max is "or". Compare one with 1 to ask whether it
 * certainly holds, and with 0 whether it certainly does not; REQUIRE_SIZES leaves the rest to run time. */
Size size_less(Graph *g, Size a, Size b);
Size size_at_most(Graph *g, Size a, Size b);
Size size_equal(Graph *g, Size a, Size b);
Size size_select(Graph *g, Size condition, Size if_true, Size if_false);

/* The product of the sizes of axes [first, end). */
Size size_span(Graph *g, Shape shape, int first, int end);

/* The number, where only one will do. A size that varies fails with SPRAT_UNPINNED, saying that `what` must be fixed.
 */
int64_t size_fixed(Graph *g, Size a, const char *what);

/* If a node of another graph is a size, makes its copy one. `copies` goes by that graph's ids, and keeps their order.
 */
void size_copy(Graph *g, const Graph *from, const Node *node, const Node *const *copies);

/* ---- Between tensors and sizes, in elements.c. The tensor's own shape is fixed. ---- */

/* Element `index` of an integer or bool tensor. It is traced back through the arithmetic that models do on shapes;
 * what is left is decided by the data, within the bounds that its operations prove. */
Size size_of_element(Graph *g, const Node *x, int64_t index);

/* An int64 vector. */
const Node *node_of_sizes(Graph *g, const Size *sizes, int count);

/* A small tensor that holds only sizes, made again from them, so that it is a constant if they are numbers. Any other
 * node is returned as it is. */
const Node *node_settle(Graph *g, const Node *x);

/* ---- Checks, in checks.c ---- */

/* x, on a condition. One that is certain to be false fails now; one that is uncertain fails the step that breaks it,
 * if that step needs the result. In the message, "{1}" and "{2}" stand for two sizes. */
const Node *node_check(Graph *g, const Node *x, Size condition, Size first, Size second, const char *message);
#define REQUIRE_SIZES(g, x, test, a, b, message) ((x) = node_check(g, x, test(g, a, b), a, b, message))

/* x, on the condition that another tensor's check has. */
const Node *node_check_like(Graph *g, const Node *x, const Node *check);

/* x with a shape of the same rank, whose sizes must turn out equal to its own. */
const Node *node_assume(Graph *g, const Node *x, Shape shape);

/* Whether two shapes can turn out equal. */
bool shapes_may_match(Graph *g, Shape a, Shape b);

/* The plainer of two sizes that must turn out equal: a number, or else the older. */
static inline Size size_plainer(Size a, Size b) { return min64(a, b); }

#define ROOM_MESSAGE "the data needs room for {1}, and there is room for {2}; compile with a larger --room"

/* The message with its sizes filled in. */
const char *check_message(Job *job, const char *message, int64_t first, int64_t second);
