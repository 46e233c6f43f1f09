/* Attention's gradient keeps no scores. It goes over blocks of queries, and works out each block's scores again. */
#include "gradient/rules.h"

#include "graph/control.h"
#include "ops/attention.h"

enum { BLOCK = 128, QUERY_AXIS = 2, MOST_MASK_STEPS = 256 };
enum { QUERIES, KEYS, VALUES, BIAS, MASK, OPERANDS };

typedef struct {
    Graph *g;
    const Node *const *operands;
    bool is_wanted[OPERANDS];
    AttentionOptions options;
} Backward;

/* Counted from the end, since a mask or a bias may have fewer axes. -1 if all the queries share it. */
static int query_axis_of(const Node *x, int operand) {
    int axis = x->shape.rank - 2;
    return operand != KEYS && operand != VALUES && axis >= 0 && x->shape.dims[axis] != 1 ? axis : -1;
}

/* What arithmetic makes of positions, as a causal mask is, is made for these rows alone and never stored whole. */
static const Node *rows_made(Graph *g, const Node *x, int axis, Size start, Size count, int budget) {
    if (op_is_elementwise(x->op) && budget) {
        const Node *sources[3];
        for (int i = 0; i < x->source_count; i++)
            sources[i] = rows_made(g, x->sources[i], axis, start, count, (budget - 1) / x->source_count);
        return node_with_sources(g, x, sources);
    }
    Shape shape = shape_with(x->shape, axis, count);
    for (int i = 0; x->op == OP_VIEW && i < x->shape.rank; i++)
        if (!x->as.view.strides[i]) x = node_slice(g, x, i, 0, 1, 1);
    return node_expand(g, x->shape.dims[axis] == 1 ? x : ops_stretch(g, x, axis, start, count, 1), shape);
}

static const Node *rows_of(const Backward *b, int operand, Size start, Size count) {
    const Node *x = b->operands[operand];
    int axis = query_axis_of(x, operand);
    return axis < 0 ? x : rows_made(b->g, x, axis, start, count, operand >= BIAS ? MOST_MASK_STEPS : 0);
}

/* Their softmax would be NaN, which a cotangent of zero does not cancel. */
static const Node *let_blind_queries_see(Graph *g, AttentionOptions *options, const Node *dy) {
    const Node *sees = ops_sees_a_key(g, *options);
    if (options->bias) options->bias = or_zero(g, sees, options->bias);
    if (options->mask) options->mask = either(g, options->mask, invert(g, sees));
    options->zero_if_blind = false;
    return or_zero(g, sees, dy);
}

/* The cotangents of one block's operands. */
static const Node **pull_block(const Backward *b, const Node **operands, const Node *dy) {
    Graph *g = b->g;
    NodeList ends = {0};
    for (int i = 0; i < MASK; i++)
        if (b->is_wanted[i]) PUSH(g->job, ends, operands[i] = node_watched(g, operands[i]));
    AttentionOptions options = b->options;
    options.bias = options.bias ? operands[BIAS] : NULL;
    options.mask = options.mask ? operands[MASK] : NULL;
    if (options.zero_if_blind) dy = let_blind_queries_see(g, &options, dy);
    const Node *output = ops_attention(g, operands[QUERIES], operands[KEYS], operands[VALUES], options).output;
    const Node **found = pull_to(g, (Shares){&(Share){output->sources[0], dy}, 1, 1}, ends);
    const Node **shares = NEW(g->job, const Node *, MASK);
    for (int i = 0; i < MASK; i++)
        if (b->is_wanted[i]) shares[i] = *found++;
    return shares;
}

/* The last block moves back to end with the queries, and leaves out the rows that the one before has done. */
static void pull_in_blocks(const Backward *b, const Node *dy, const Node **totals) {
    Graph *g = b->g;
    Size queries = dy->shape.dims[QUERY_AXIS], count = size_min(g, queries, BLOCK);
    Loop *loop = loop_open(g, size_ceil_div(g, queries, BLOCK), NULL);
    Size first = size_mul(g, loop_trip(loop), BLOCK), start = size_min(g, first, size_sub(g, queries, count));
    const Node *operands[OPERANDS], *rows = ops_stretch(g, dy, QUERY_AXIS, start, count, 1);
    for (int i = 0; i < OPERANDS; i++) operands[i] = rows_of(b, i, start, count);
    if (size_mod(g, queries, BLOCK) != 0) {
        const Node *places = ops_positions(g, rows->shape, QUERY_AXIS);
        rows = unless(g, less(g, places, like_size(g, places, size_sub(g, first, start))), rows);
    }
    const Node **shares = pull_block(b, operands, rows), *nexts[MASK], *results[MASK];
    int carried = 0;
    for (int i = 0; i < MASK; i++) {
        if (!shares[i]) continue;
        const Node *total = loop_carry(loop, widen(g, zeros_like(g, b->operands[i])), NULL);
        int axis = query_axis_of(total, i);
        Size starts[MAX_RANK] = {0};
        if (axis >= 0) starts[axis] = start;
        const Node *sum = add(g, axis < 0 ? total : ops_stretch(g, total, axis, start, count, 1), widen(g, shares[i]));
        nexts[carried++] = node_update(g, total, sum, starts);
    }
    loop_close(loop, nexts, NULL, results);
    for (int i = MASK - 1; i >= 0; i--)
        if (shares[i]) totals[i] = node_narrow(g, results[--carried], b->operands[i]->dtype);
}

Shares pull_attention(Graph *g, const Sweep *sweep, const Node *y, const Node *dy) {
    Backward b = {g, y->sources + 1, .options = attention_of_mark(y)};
    const Node *operands[OPERANDS], **totals = NEW(g->job, const Node *, MASK);
    for (int i = 0; i < OPERANDS; i++) b.is_wanted[i] = sweep_wants(sweep, operands[i] = b.operands[i]);
    if (size_bounds(g, y->shape.dims[QUERY_AXIS]).high <= BLOCK)
        totals = pull_block(&b, operands, dy);
    else
        pull_in_blocks(&b, dy, totals);
    Shares shares = {0};
    for (int i = 0; i < MASK; i++) PUSH(g->job, shares, (Share){b.operands[i], totals[i]});
    return shares;
}
