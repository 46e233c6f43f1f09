#include "kernel/packed.h"

#include "base/narrow.h"
#include "graph/evaluate.h"
#include <string.h>

/* The bit at which code i of a word starts. */
static int shift_of(const PackedWeights *w, int i) {
    return i % w->layout.fields * (32 / w->layout.fields) + i / w->layout.fields * w->parts.bits;
}

static const Node *arrange_words(Graph *g, const PackedWeights *w) {
    const Packed *p = &w->parts;
    const int64_t lanes = w->layout.lanes, run = w->layout.run, runs = w->depth / codes_in_word(w) / run;
    uint32_t moved[4][256] = {0}; /* what each byte of the model's order adds to a word */
    for (int i = 0; i < codes_in_word(w) * 256; i++) {
        int code = i / 256, bit = code * p->bits;
        moved[bit / 8][i % 256] |= (uint32_t)code_at(&(uint8_t){(uint8_t)i}, p->bits, bit % 8 / p->bits)
                                   << shift_of(w, code);
    }
    Shape shape = SHAPE(w->panels, runs, lanes, run);
    uint32_t *words = NEW(g->job, uint32_t, shape_count(shape));
    const int64_t bytes = ceil_div(p->length * p->bits, 8);
    for (int64_t line = 0; line < p->lines; line++) {
        const uint8_t *from = packed_line(p, line);
        uint32_t *to = words + (line / lanes * runs * lanes + line % lanes) * run;
        for (int64_t at = 0, place = 0; at < bytes; at += 4) {
            uint8_t tail[4] = {0};
            const uint8_t *four = at + 4 <= bytes ? from + at : memcpy(tail, from + at, (size_t)(bytes - at));
            to[place] = moved[0][four[0]] | moved[1][four[1]] | moved[2][four[2]] | moved[3][four[3]];
            if (++place == run) place = 0, to += lanes * run;
        }
    }
    graph_release_files(g, (size_t)(p->lines * bytes));
    return node_const(g, DT_U32, shape, words);
}

static const Node *arrange_blocks(Graph *g, const PackedWeights *w, const Node *values) {
    if (values->dtype != DT_U8 && !dtype_is_half(values->dtype))
        values = narrowed_without_loss(g, node_cast(g, values, DT_F32));
    const int64_t lanes = w->layout.lanes, *dims = values->shape.dims;
    if (w->parts.lines_together)
        return node_pad(g, values, (int64_t[]){0, 0}, (int64_t[]){0, w->blocks - dims[1]}, (Scalar){0});
    values = node_pad(g, values, (int64_t[]){0, 0}, (int64_t[]){w->panels * lanes - dims[0], w->blocks - dims[1]},
                      (Scalar){0});
    return node_permute(g, node_reshape(g, values, SHAPE(w->panels, lanes, w->blocks)), (int[]){0, 2, 1});
}

static PackedWeights arrange(Schedule *s, Packed p) {
    Graph *g = s->graph;
    const PackedLayout layout = s->traits->packing;
    PackedWeights w = {p, layout, ceil_div(p.lines, layout.lanes)};
    bool is_one_block = p.block == p.length;
    w.stretch = is_one_block || p.block % LONG_STRETCH == 0 ? LONG_STRETCH
                : p.block % SHORT_STRETCH                   ? 0
                                                            : SHORT_STRETCH;
    if (p.lines_together || p.float_type) w.stretch = 0;
    w.depth = round_up(round_up(p.length, max64(w.stretch, 1)), (int64_t)layout.run * codes_in_word(&w));
    if (is_one_block) w.parts.block = w.depth;
    w.blocks = ceil_div(w.depth, w.parts.block);
    const int64_t key[] = {p.codes->id, p.length, p.bits, w.depth};
    const void **words = table_slot(g->job, &s->packings, key, sizeof key); /* whatever the scales and zeros are */
    w.words = *words = *words ? *words : arrange_words(g, &w);
    w.scales = arrange_blocks(g, &w, p.scales);
    if (p.zeros->shape.rank)
        w.zeros = arrange_blocks(g, &w, p.zeros);
    else
        w.zero = (float)scalar_cast(p.zeros->dtype, DT_F32, scalar_load(p.zeros->dtype, p.zeros->as.data, 0)).f;
    return w;
}

const PackedWeights *packed_weights(Schedule *s, const Node *node) {
    if (!s->traits->packing.lanes || node->dtype == DT_F64) return NULL;
    Job *job = s->graph->job;
    Packed p = packed_parts(node);
    const int64_t key[] = {p.codes->id, p.scales->id, p.zeros->id,      p.length,
                           p.block,     p.bits,       p.lines_together, p.float_type};
    const void **slot = table_slot(job, &s->packings, key, sizeof key);
    if (!*slot) {
        PackedWeights arranged = arrange(s, p);
        *slot = job_copy(job, &arranged, sizeof arranged);
    }
    PackedWeights *w = job_copy(job, *slot, sizeof *w);
    w->parts.allows_rounding = p.allows_rounding;
    return w;
}

const Expr *packed_word_index(Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i) {
    const int64_t lanes = w->layout.lanes, run = w->layout.run;
    const Expr *word = index_div(x, i, codes_in_word(w));
    const Expr *digits[] = {index_div(x, line, lanes), index_div(x, word, run), index_mod(x, line, lanes),
                            index_mod(x, word, run)};
    return index_sum(x, digits, (int64_t[]){w->words->count / w->panels, lanes * run, run, 1}, COUNT(digits), 0);
}

const Expr *packed_block_index(Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i) {
    const int64_t lanes = w->layout.lanes, together = w->parts.lines_together;
    if (together) return index_scale_add(x, index_div(x, line, together), w->blocks, index_div(x, i, w->parts.block));
    const Expr *digits[] = {index_div(x, line, lanes), index_div(x, i, w->parts.block), index_mod(x, line, lanes)};
    return index_sum(x, digits, (int64_t[]){w->blocks * lanes, lanes, 1}, COUNT(digits), 0);
}

static const Expr *as_type(Exprs *x, const Expr *value, DType t) { return expr_convert(x, OP_CAST, value, t, t); }

/* Under the exponent of 2^23 a code is a float already, and GPUs are slow to convert. */
static const Expr *less_zero(Exprs *x, const PackedWeights *w, const Expr *code, const Expr *zero) {
    const Expr *bits = expr_binary(x, OP_OR, code, expr_const(x, DT_U32, (Scalar){.u = 0x4b000000}));
    const Expr *raised = expr_convert(x, OP_BITCAST, bits, DT_F32, DT_F32);
    const Expr *base = expr_const(x, DT_F32, (Scalar){.f = 0x1p23});
    return has_whole_zeros(w) ? expr_binary(x, OP_SUB, raised, expr_binary(x, OP_ADD, zero, base))
                              : expr_binary(x, OP_SUB, as_type(x, as_type(x, code, DT_I32), DT_F32), zero);
}

static const Expr *as_narrow_float(Schedule *s, Exprs *x, const Packed *p, const Expr *code) {
    float values[1 << 8];
    const int count = 1 << p->bits;
    for (int i = 0; i < count; i++) values[i] = (float)narrow_float_value(p->float_type, i);
    const Node *table =
        node_const(s->graph, DT_F32, SHAPE(count), job_copy(x->job, values, (size_t)count * sizeof *values));
    return expr_load(x, (Buffer){schedule_constant(s, table)}, index_below_extent(x, as_type(x, code, DT_I32), count),
                     NULL);
}

const Expr *packed_element(Schedule *s, Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i,
                           const Expr *guard) {
    const int fields = w->layout.fields, bits = w->parts.bits;
    const Expr *within = index_mod(x, i, codes_in_word(w)), *block = packed_block_index(x, w, line, i);
    const Expr *shift = index_sum(x, (const Expr *[]){index_mod(x, within, fields), index_div(x, within, fields)},
                                  (int64_t[]){32 / fields, bits}, 2, 0);
    const Expr *word = expr_load(x, (Buffer){schedule_constant(s, w->words)}, packed_word_index(x, w, line, i), guard);
    const Expr *code = expr_binary(x, OP_AND, expr_binary(x, OP_SHR, word, as_type(x, shift, DT_U32)),
                                   expr_const(x, DT_U32, (Scalar){.u = (1U << bits) - 1}));
    const Expr *zero = w->zeros
                           ? as_type(x, expr_load(x, (Buffer){schedule_constant(s, w->zeros)}, block, guard), DT_F32)
                           : expr_const(x, DT_F32, (Scalar){.f = w->zero});
    const Expr *steps = w->parts.float_type ? expr_binary(x, OP_SUB, as_narrow_float(s, x, &w->parts, code), zero)
                                            : less_zero(x, w, code, zero);
    return expr_binary(x, OP_MUL, steps, expr_load(x, (Buffer){schedule_constant(s, w->scales)}, block, guard));
}
