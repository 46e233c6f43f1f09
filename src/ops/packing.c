#include "ops/packing.h"

#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include <inttypes.h>

/* What each digit of a number is worth, and the radix. */
typedef struct {
    const Node *worths, *radix;
    int64_t count;
    int bits; /* of the largest number */
} Digits;

static Digits digits_of(Graph *g, int64_t radix, int64_t count) {
    uint64_t *worths = NEW(g->job, uint64_t, 64), span = 1;
    for (int i = 0; i < count; i++) {
        REQUIRE(g, radix >= 2 && radix <= 256 && span <= (1ULL << 63) / (uint64_t)radix,
                "cannot pack %" PRId64 " digits of radix %" PRId64, count, radix);
        worths[i] = span;
        span *= (uint64_t)radix;
    }
    int bits = 64 - __builtin_clzll(span - 1);
    return (Digits){node_const(g, DT_U64, SHAPE(count), worths), node_int(g, DT_U64, radix), count, bits};
}

/* Both work along the last axis, in uint64. */
static const Node *join_digits(Graph *g, const Node *x, Digits digits) {
    int last = x->shape.rank - 1;
    Size size = x->shape.dims[last], numbers = size_ceil_div(g, size, digits.count);
    x = ops_pad_axis(g, x, last, 0, size_sub(g, size_mul(g, numbers, digits.count), size), NULL);
    x = node_reshape(g, x, shape_insert(g, shape_with(x->shape, last, digits.count), last, numbers));
    return ops_squeeze(g, node_reduce(g, OP_ADD, mul(g, x, digits.worths), 2U << last), 2U << last);
}

static const Node *split_digits(Graph *g, const Node *x, Digits digits) {
    int rank = x->shape.rank;
    x = node_binary(g, OP_REM, divide(g, ops_unsqueeze(g, x, rank), digits.worths), digits.radix);
    return ops_merge_axes(g, x, rank - 1, rank + 1);
}

static Digits bits_of_word(Graph *g, DType word) {
    REQUIRE(g, word == DT_U8 || word == DT_U32, "words are %s, not uint8 or uint32", dtype_name(word));
    return digits_of(g, 2, (int64_t)8 * dtype_size(word));
}

const Node *ops_pack(Graph *g, const Node *codes, int axis, Packing packing, DType word) {
    int last = codes->shape.rank - 1;
    Digits group = digits_of(g, packing.radix, packing.group);
    const Node *numbers = join_digits(g, node_cast(g, ops_move_axis(g, codes, axis, last), DT_U64), group);
    const Node *words = join_digits(g, split_digits(g, numbers, digits_of(g, 2, group.bits)), bits_of_word(g, word));
    return ops_move_axis(g, node_cast(g, words, word), last, axis);
}

const Node *ops_unpack(Graph *g, const Node *words, int axis, Packing packing, int64_t count) {
    require_shape(g, SHAPE(count));
    int last = words->shape.rank - 1;
    Digits group = digits_of(g, packing.radix, packing.group), word = bits_of_word(g, words->dtype);
    int64_t used = ceil_div(count, group.count) * group.bits;
    REQUIRE(g, size_fixed(g, words->shape.dims[axis], "the number of words to unpack") == ceil_div(used, word.count),
            "axis %d of %s does not hold %" PRId64 " codes", axis, shape_text(words->shape).text, count);
    const Node *bits = split_digits(g, node_cast(g, ops_move_axis(g, words, axis, last), DT_U64), word);
    const Node *numbers = join_digits(g, node_slice(g, bits, last, 0, used, 1), digits_of(g, 2, group.bits));
    const Node *codes = node_slice(g, split_digits(g, numbers, group), last, 0, count, 1);
    return ops_move_axis(g, node_cast(g, codes, DT_U8), last, axis);
}
