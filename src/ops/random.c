#include "ops/random.h"

#include "ops/arithmetic.h"
#include "ops/reduction.h"
#include "ops/shaping.h"
#include <math.h>

static const Node *with_word(Graph *g, Op op, const Node *x, uint64_t word) {
    return node_binary(g, op, x, node_scalar(g, DT_U32, (Scalar){.u = word}));
}

/* A bijection: multiply by an odd number, and fold the high bits down. */
static const Node *scramble(Graph *g, const Node *x, uint64_t turn) {
    x = with_word(g, OP_MUL, x, hash_mix(0, turn) >> 32 | 1);
    return node_binary(g, OP_XOR, x, with_word(g, OP_SHR, x, 15));
}

/* Each round adds a key that is made from the seed and the counter, and scrambles. */
const Node *ops_random_uniform(Graph *g, Shape shape, Draw draw) {
    shape = shape_in_room(g, shape);
    const Node *x = node_cast(g, ops_count(g, size_span(g, shape, 0, shape.rank)), DT_U32);
    const Node *high = node_cast(g, node_binary(g, OP_SHR, draw.counter, like(g, draw.counter, 32)), DT_U32);
    const Node *key = node_cast(g, draw.counter, DT_U32);
    for (uint64_t turn = 1, seed = draw.seed; turn <= 4; turn++) {
        seed = hash_mix(hash_mix(seed, turn), turn);
        key = add(g, scramble(g, key, turn), high);
        x = scramble(g, add(g, x, with_word(g, OP_XOR, key, seed)), turn);
    }
    return node_reshape(g, times(g, node_cast(g, with_word(g, OP_SHR, x, 8), DT_F32), 0x1p-24), shape);
}

/* Box and Muller's method. */
const Node *ops_random_normal(Graph *g, Shape shape, Draw draw) {
    const Node *logarithm = node_unary(g, OP_LOG1P, node_unary(g, OP_NEG, ops_random_uniform(g, shape, draw)));
    const Node *angle = times(g, ops_random_uniform(g, shape, (Draw){~draw.seed, draw.counter}), 2 * M_PI);
    return mul(g, node_unary(g, OP_SQRT, times(g, logarithm, -2)), node_unary(g, OP_COS, angle));
}

const Node *ops_random_choice(Graph *g, const Node *logits, int64_t samples, Draw draw) {
    const Node *reached = node_scan(g, OP_ADD, ops_softmax(g, node_cast(g, logits, DT_F32), 1U << 1), 1);
    const Node *total = node_reduce(g, OP_MAX, reached, 1U << 1);
    const Node *draws = mul(g, ops_random_uniform(g, SHAPE(logits->shape.dims[0], samples), draw), total);
    const Node *passed = at_most(g, ops_unsqueeze(g, reached, 1), ops_unsqueeze(g, draws, 2));
    const Node *count = ops_at(g, node_reduce(g, OP_ADD, node_cast(g, passed, DT_I32), 1U << 2), 2, 0);
    return minimum(g, count, like_size(g, count, size_sub(g, logits->shape.dims[1], 1)));
}
