#include "ops/packing.h"

#include "graph/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/narrow.h"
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

/* ---- Constant codes ---- */

/* Element i is code view.offset + i * view.strides[0] + ... of the stream. */
typedef struct {
    const uint8_t *stream;
    int bits;
    View view;
} Codes;

static Codes find_codes(Graph *g, const Node *codes) {
    View view = codes->op == OP_VIEW ? codes->as.view : view_identity(codes->shape);
    const Node *elements = codes->op == OP_VIEW ? codes->sources[0] : codes, *bytes = elements;
    while (bytes->source_count) bytes = bytes->sources[0];
    for (int bits = 2; bits < 8 && bytes->op == OP_CONST && bytes->dtype == codes->dtype; bits *= 2) {
        int last = bytes->shape.rank - 1; /* which unpacking added */
        if (last < 1 || bytes->shape.dims[last] != 1 || bytes->count * 8 / bits != elements->count) continue;
        if (ops_flatten(g, ops_unpack_bits(g, ops_squeeze(g, bytes, 1U << last), bits)) == ops_flatten(g, elements))
            return (Codes){bytes->as.data, bits, view};
    }
    return (Codes){node_values(g, elements), 8, view};
}

const Node *ops_unpacked_now(Graph *g, const Node *codes) {
    Codes from = find_codes(g, codes);
    if (from.bits == 8) return codes;
    const Node *elements = codes->op == OP_VIEW ? codes->sources[0] : codes;
    uint8_t *values = NEW(g->job, uint8_t, elements->count);
    const int sign = dtype_is_signed(codes->dtype) ? 1 << (from.bits - 1) : 0;
    for (int64_t i = 0; i < elements->count; i++)
        values[i] = (uint8_t)((code_at(from.stream, from.bits, i) ^ sign) - sign);
    return node_view(g, node_const(g, codes->dtype, elements->shape, values), codes->shape, from.view);
}

/* Lines go in groups, since their codes may be neighbours in the stream. */
static const uint8_t *repack(Graph *g, Codes from, const Packed *p, int64_t pitch, int flip) {
    enum { LINES_AT_ONCE = 64 };
    uint8_t *bytes = NEW(g->job, uint8_t, p->lines * pitch);
    const int64_t *strides = from.view.strides, together = strides[1] == 1 ? 1 : LINES_AT_ONCE;
    for (int64_t first = 0; first < p->lines; first += together)
        for (int64_t i = 0; i < p->length; i++)
            for (int64_t line = first; line < min64(first + together, p->lines); line++) {
                int code = code_at(from.stream, p->bits, from.view.offset + line * strides[0] + i * strides[1]);
                bytes[line * pitch + i * p->bits / 8] |= (uint8_t)((code ^ flip) << i * p->bits % 8);
            }
    return bytes;
}

/* As bytes where they can be. */
static const Node *raised_zeros(Graph *g, const Node *zeros, int by) {
    Scalar uniform;
    if (node_is_uniform(zeros, &uniform)) zeros = node_scalar(g, zeros->dtype, uniform);
    uint8_t *bytes = NEW(g->job, uint8_t, zeros->count);
    const void *values = node_values(g, dtype_is_int(zeros->dtype) ? ops_unpacked_now(g, zeros) : zeros);
    for (int64_t i = 0; i < zeros->count; i++) {
        double zero = scalar_cast(zeros->dtype, DT_F64, scalar_load(zeros->dtype, values, i)).f + by;
        if (!(zero >= 0 && zero <= UINT8_MAX && zero == (int)zero)) return plus(g, node_cast(g, zeros, DT_F32), by);
        bytes[i] = (uint8_t)zero;
    }
    return node_const(g, DT_U8, zeros->shape, bytes);
}

Packed ops_packed_matrix(Graph *g, const Node *codes, int64_t block, const Node *scales, const Node *zeros) {
    Codes from = find_codes(g, codes);
    Packed p = {codes->shape.dims[0], codes->shape.dims[1], block, from.bits, .scales = scales};
    const int flip = dtype_is_signed(codes->dtype) ? 1 << (p.bits - 1) : 0;
    const int64_t pitch = ceil_div(p.length * p.bits, 8);
    bool is_ready =
        !flip && !from.view.offset && from.view.strides[1] == 1 && from.view.strides[0] * p.bits == 8 * pitch;
    p.codes = node_const(g, DT_U8, SHAPE(p.lines, pitch), is_ready ? from.stream : repack(g, from, &p, pitch, flip));
    p.zeros = raised_zeros(g, zeros, flip);
    return p;
}

Packed ops_packed_transpose(Graph *g, const Node *packed) {
    const Packed from = packed_parts(packed);
    Packed p = from;
    p.lines = from.length, p.length = from.lines;
    p.block = max64(from.lines_together, 1), p.lines_together = from.block;
    const int64_t pitch = ceil_div(p.length * p.bits, 8);
    const Codes codes = {from.codes->as.data, p.bits, {0, {1, from.codes->shape.dims[1] * 8 / p.bits}}};
    p.codes = node_const(g, DT_U8, SHAPE(p.lines, pitch), repack(g, codes, &p, pitch, 0));
    p.scales = ops_transpose(g, p.scales);
    if (p.zeros->shape.rank) p.zeros = ops_transpose(g, p.zeros);
    return p;
}

/* Element i of a line comes from code starts[line] + places[i] of the parts' stream. */
static const Node *rearranged(Graph *g, const Packed *p, const int64_t *starts, const int32_t *places) {
    const int64_t pitch = ceil_div(p->length * p->bits, 8);
    const uint8_t *stream = node_values(g, p->codes);
    uint8_t *bytes = NEW(g->job, uint8_t, p->lines * pitch);
    for (int64_t line = 0; line < p->lines; line++)
        for (int64_t i = 0; i < p->length; i++)
            bytes[line * pitch + i * p->bits / 8] |=
                (uint8_t)(code_at(stream, p->bits, starts[line] + places[i]) << i * p->bits % 8);
    return node_const(g, DT_U8, SHAPE(p->lines, pitch), bytes);
}

const Node *ops_reorder_codes(Graph *g, Packed p, const int32_t *order) {
    REQUIRE(g, p.codes->dtype == DT_U8 && p.codes->shape.dims[1] * 8 >= p.length * p.bits,
            "%s does not hold the codes of %s", shape_text(p.codes->shape).text,
            shape_text(SHAPE(p.lines, p.length)).text);
    int64_t *starts = NEW(g->job, int64_t, p.lines);
    for (int64_t line = 0; line < p.lines; line++) starts[line] = line * p.codes->shape.dims[1] * 8 / p.bits;
    return rearranged(g, &p, starts, order);
}

/* ---- Codes that were prepacked for CUDA ---- */

enum { PREPACKED_TILE = 64 };

/* A thread of a warp finds its pairs of codes together, and within a word the even codes come before the odd. */
static int64_t prepacked_place(const Packed *p, int64_t lines_together, int64_t line, int64_t i) {
    const int64_t group = 128 / p->bits, word = 32 / p->bits;
    i = i / group * group + i % 8 / 2 * word + i % group / 8 * 2 + i % 2;
    i = i / word * word + i % 2 * word / 2 + i % word / 2;
    if (lines_together == 1) return line * p->length + i;
    const int64_t tile = line / lines_together * (p->length / PREPACKED_TILE) + i / PREPACKED_TILE;
    return (tile * lines_together + line % lines_together) * PREPACKED_TILE + i % PREPACKED_TILE;
}

const Node *ops_undo_prepacking(Graph *g, Packed p, bool interleaves) {
    const int64_t together = interleaves ? 16 / p.bits : 1, pitch = p.length * p.bits / 8;
    REQUIRE(g,
            p.codes->dtype == DT_U8 && p.codes->count == p.lines * pitch && p.lines % together == 0 &&
                p.length % (interleaves ? PREPACKED_TILE : 128 / p.bits) == 0,
            "%s cannot be the prepacked codes of %s", shape_text(p.codes->shape).text,
            shape_text(SHAPE(p.lines, p.length)).text);
    int64_t *starts = NEW(g->job, int64_t, p.lines);
    int32_t *places = NEW(g->job, int32_t, p.length);
    for (int64_t line = 0; line < p.lines; line++) starts[line] = prepacked_place(&p, together, line, 0);
    for (int64_t i = 0; i < p.length; i++) places[i] = (int32_t)prepacked_place(&p, together, 0, i);
    return rearranged(g, &p, starts, places);
}
