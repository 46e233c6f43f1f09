#include "backend/cuda/packed.h"

#include "graph/evaluate.h"
#include "kernel/live.h"
#include "kernel/packed.h"

enum { LEAST_EXPANDED_ROWS = 256, PACK_LANES = 8 };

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

/* A warp reads whole words of a panel's lines, and writes whole sectors of each line. */
static Kernel *expanding(const Kernel *product, Buffer target) {
    Exprs *x = product->exprs;
    const PackedWeights *w = product->product->packed;
    const int64_t extents[] = {w->panels, w->depth / PACK_LANES, w->layout.lanes, PACK_LANES};
    Kernel k = {KERNEL_MAP, x, product->schedule, .target = target, .origins = product->origins, .manner = "expanding"};
    const Expr *digits[COUNT(extents)];
    for (int i = 0; i < COUNT(extents); i++) {
        digits[i] = index_variable(x, extents[i]);
        if (extents[i] > 1) PUSH(x->job, k.outer, (Axis){digits[i], extents[i]});
    }
    const Expr *line = index_scale_add(x, digits[0], w->layout.lanes, digits[2]);
    const Expr *place = index_scale_add(x, digits[1], PACK_LANES, digits[3]);
    k.index = index_scale_add(x, line, w->depth, place);
    k.value = packed_element(k.schedule, x, w, line, place, NULL);
    return job_copy(x->job, &k, sizeof k);
}

Kernel *expand_for_wgmma(Program *p, Kernel **product) {
    const Kernel *given = *product;
    const Contraction *c = given->product;
    if (!c || !c->packed || !c->packed->stretch || c->m.extent < LEAST_EXPANDED_ROWS || kernel_varies(given) ||
        is_staged(given) || !has_wgmma_for(cuda_of(p), c->dtype) ||
        !is_large(cuda_of(p), c->dtype, 1, c->m.extent, c->n.extent, c->k.extent, true))
        return NULL;
    const PackedWeights *w = c->packed;
    Buffer expanded = {schedule_scratch(p->schedule, c->dtype, w->panels * w->layout.lanes * w->depth)};
    Kernel *k = *product = job_copy(p->job, given, sizeof *k);
    k->product = job_copy(p->job, c, sizeof *c);
    k->product->packed = NULL;
    k->product->b =
        expr_load(k->exprs, expanded, index_scale_add(k->exprs, c->n.variable, w->depth, c->k.variable), NULL);
    return expanding(given, expanded);
}
