#include "ops/weights.h"

#include "graph/evaluate.h"
#include <math.h>
#include <string.h>

enum { NIBBLE_BLOCK = 32, BYTE_BLOCK = 64, LINES_AT_ONCE = 16, LANES = 4 };

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Whole __attribute__((vector_size(4 * LANES)));

/* Where a matrix's elements lie. It has no padding, so it serves as a key. */
typedef struct {
    const char *data;
    int64_t dtype, lines, length, strides[2], bits;
} Matrix;

static Matrix matrix_of(Graph *g, const Node *lines) {
    View view = lines->op == OP_VIEW ? lines->as.view : view_identity(lines->shape);
    const char *data = node_values(g, lines->op == OP_VIEW ? lines->sources[0] : lines);
    return (Matrix){data + view.offset * dtype_size(lines->dtype),
                    lines->dtype,
                    lines->shape.dims[0],
                    lines->shape.dims[1],
                    {view.strides[0], view.strides[1]}};
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float element(const Matrix *m, int64_t line, int64_t i) {
    int64_t at = line * m->strides[0] + i * m->strides[1];
    uint32_t word;
    uint16_t half;
    if (m->dtype == DT_F64) return (float)scalar_load(DT_F64, m->data, at).f;
    if (m->dtype == DT_F32) return float_of(*(uint32_t *)memcpy(&word, m->data + 4 * at, 4));
    memcpy(&half, m->data + 2 * at, 2);
    if (m->dtype == DT_BF16) return float_of((uint32_t)half << 16);
    return (half & 0x7c00) == 0x7c00 ? NAN : float_of((half & 0x8000U) << 16 | (half & 0x7fffU) << 13) * 0x1p112F;
}

bool ops_same_weights(Graph *g, const Node *a, const Node *b) {
    if (a == b || !shape_equal(a->shape, b->shape)) return a == b;
    const Matrix m = matrix_of(g, a), other = matrix_of(g, b);
    for (int64_t first = 0; first < m.lines; first += LINES_AT_ONCE)
        for (int64_t i = 0; i < m.length; i++)
            for (int64_t line = first; line < min64(first + LINES_AT_ONCE, m.lines); line++)
                if (element(&m, line, i) != element(&other, line, i)) return false;
    return true;
}

/* ---- One block ---- */

static inline Floats where(Whole mask, Floats a, Floats b) { return (Floats)((mask & (Whole)a) | (~mask & (Whole)b)); }

/* The nearest whole numbers from -half to half - 1. */
static inline Floats levels_of(Floats x, float half) {
    const Floats low = (Floats){0} - half, high = -1 - low;
    x = where(x > low, x, low);
    return where(x < high, x, high) + 0x1.8p23F - 0x1.8p23F;
}

/* The value of greatest size goes near the lowest level, which has no opposite. With few levels it pays to try several
 * places for it, one in each lane, and for each to take the scale with the least squared error. */
static float best_scale(const float *values, int count, float extreme, float half) {
    static const Floats places[] = {{1.075F, 1.05F, 1.025F, 1}, {0.975F, 0.95F, 0.9F, 0.875F}};
    if (half > 8) return extreme / -(half - 0.5F);
    float best = 0, scale = 0;
    for (int p = 0; p < COUNT(places); p++) {
        Floats products = {0}, squares = {0};
        for (int i = 0; i < count; i++) {
            float value = values[i] / extreme;
            Floats levels = levels_of(places[p] * -half * value, half);
            products += levels * value;
            squares += levels * levels;
        }
        for (int lane = 0; lane < LANES; lane++) {
            float fitted = products[lane] / squares[lane];
            if (fitted * products[lane] > best) best = fitted * products[lane], scale = fitted;
        }
    }
    return scale * extreme;
}

/* Returns false if a value is not finite. */
static bool quantise_block(const float *values, int count, int bits, uint8_t *codes, uint16_t *stored_scale) {
    const float half = (float)(1 << (bits - 1));
    float extreme = 0, poison = 0;
    for (int i = 0; i < count; i++) {
        if (fabsf(values[i]) > fabsf(extreme)) extreme = values[i];
        poison += values[i] * 0;
    }
    if (poison != 0) return false;
    scalar_store(DT_BF16, stored_scale, 0, (Scalar){.f = extreme == 0 ? 0 : best_scale(values, count, extreme, half)});
    const float scale = float_of((uint32_t)*stored_scale << 16), factor = isnormal(scale) ? 1 / scale : 0;
    for (int i = 0; i < count; i += LANES) {
        Whole c = __builtin_convertvector(levels_of(*(const Floats *)(values + i) * factor, half) + half, Whole);
        for (int lane = 0; lane < LANES; lane++) codes[(i + lane) * bits / 8] |= (uint8_t)(c[lane] << lane * bits % 8);
    }
    return true;
}

/* ---- The whole matrix ---- */

typedef struct {
    uint8_t *codes;
    uint16_t *scales; /* bfloat16, which has the range of any weights */
    int64_t block, blocks, pitch;
    bool is_finite;
} Result;

static Result quantise(Graph *g, const Matrix *m) {
    Result r = {.block = m->bits == 4 ? NIBBLE_BLOCK : BYTE_BLOCK, .is_finite = true};
    r.blocks = ceil_div(m->length, r.block);
    const int64_t padded = r.blocks * r.block;
    r.pitch = padded * m->bits / 8;
    r.codes = NEW(g->job, uint8_t, m->lines * r.pitch);
    r.scales = NEW(g->job, uint16_t, m->lines * r.blocks);
    float *values = job_borrow(g->job, (size_t)(LINES_AT_ONCE * padded) * sizeof *values);
    for (int64_t first = 0; r.is_finite && first < m->lines; first += LINES_AT_ONCE) {
        int64_t count = min64(LINES_AT_ONCE, m->lines - first);
        for (int64_t i = 0; i < m->length; i++)
            for (int64_t line = 0; line < count; line++) values[line * padded + i] = element(m, first + line, i);
        for (int64_t b = 0; b < count * r.blocks; b++)
            r.is_finite &=
                quantise_block(values + b * r.block, (int)r.block, (int)m->bits,
                               r.codes + first * r.pitch + b * r.block * m->bits / 8, r.scales + first * r.blocks + b);
    }
    job_return(g->job, values);
    graph_release_files(g, (size_t)(m->lines * m->length * dtype_size((DType)m->dtype)));
    return r;
}

const Node *ops_quantise_weights(Graph *g, DType t, const Node *lines, int bits, Table *done) {
    Matrix m = matrix_of(g, lines);
    m.bits = bits;
    const void **slot = table_slot(g->job, done, &m, sizeof m);
    if (!*slot) {
        Result made = quantise(g, &m);
        *slot = job_copy(g->job, &made, sizeof made);
    }
    const Result *r = *slot;
    if (!r->is_finite) return NULL;
    return node_packed(g, t,
                       (Packed){m.lines, m.length, r->block, bits,
                                node_const(g, DT_U8, SHAPE(m.lines, r->pitch), r->codes),
                                node_const(g, DT_BF16, SHAPE(m.lines, r->blocks), r->scales),
                                node_int(g, DT_U8, 1 << (bits - 1)), .allows_rounding = true});
}
