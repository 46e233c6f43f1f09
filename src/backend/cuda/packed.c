#include "backend/cuda/packed.h"

#include "graph/evaluate.h"
#include "kernel/packed.h"

static bool has_half_scales(Graph *g, const PackedWeights *w) {
    const Node *scales = w->parts.scales;
    const void *values = node_values(g, scales);
    for (int64_t i = 0; scales->dtype != DT_F16 && i < scales->count; i++) {
        Scalar scale = scalar_load(scales->dtype, values, i);
        if (scalar_narrow(DT_F16, scale).f != scale.f) return false;
    }
    return true;
}

static const char *emit_load(Part *part, const Node *constant, const Expr *index, const Expr *inside) {
    Buffer buffer = {schedule_constant(part->program->schedule, constant)};
    return emit_value(&part->emitter, expr_load(part->kernel->exprs, buffer, index, inside));
}

const char *render_decoded_pack(Part *part, const Contraction *c, const Expr *n, const Expr *k) {
    const PackedWeights *w = c->packed;
    if (!w || c->dtype != DT_F16 || c->k.live || !w->stretch || !has_whole_zeros(w) ||
        !has_half_scales(part->program->schedule->graph, w))
        return NULL;
    Exprs *x = part->kernel->exprs;
    const int bits = w->parts.bits;
    const Expr *inside = index_below(x, k, w->depth), *block = packed_block_index(x, w, n, k);
    const char *first = emit_load(part, w->words, packed_word_index(x, w, n, k), inside);
    if (bits == 2) first = FORMAT("%s >> %s", first, emit_value(&part->emitter, index_mod(x, k, codes_in_word(w))));
    const Expr *later = packed_word_index(x, w, n, index_offset(x, k, 4));
    const char *second = bits == 8 ? emit_load(part, w->words, later, inside) : "0";
    const char *zero = w->zeros ? emit_load(part, w->zeros, block, inside) : FORMAT("%d", (int)w->zero);
    return FORMAT("decode_halves<%d>(%s, %s, %s, %s)", bits, first, second, zero,
                  emit_load(part, w->scales, block, inside));
}
