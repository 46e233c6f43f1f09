/* The end of a contraction. Partial sums are added in a fixed order, so splitting the depth keeps results repeatable.
 */
#include "backend/gpu/part.h"

#include <inttypes.h>

enum { MOST_LANES = 8, MOST_PRELOADED_ELEMENTS = 16 };

Epilogue epilogue_begin(Part *part, int64_t splits, int64_t rows, int64_t columns, int64_t stride, int64_t run) {
    Exprs *x = part->kernel->exprs;
    DType t = part->kernel->product->sum->dtype;
    int64_t threads = part->gpu->threads, used_rows = min64(rows, part->kernel->product->m.extent);
    int64_t wanted = clamp64(used_rows * columns / threads, max64(part->gpu->least_lanes, 1), MOST_LANES);
    int64_t lanes = lanes_dividing(run, lanes_dividing(columns, wanted));
    part_shared(part, "partials", t, (part->kernel->twin ? 2 : 1) * splits * rows * stride);
    Epilogue ep = {rows, stride, lanes_create(part, ceil_div(used_rows * columns / lanes, threads), lanes),
                   .inside = expr_bool(x, true)};
    const Expr *vector = keep_inside(x, index_scale_add(x, ep.lanes.step, threads, part->thread), NULL,
                                     used_rows * columns / lanes, &ep.inside);
    ep.row = index_div(x, vector, columns / lanes);
    ep.column = index_scale_add(x, index_mod(x, vector, columns / lanes), lanes, ep.lanes.lane);
    return ep;
}

void epilogue_place(Part *part, Epilogue *ep, Substitution *s) {
    const Kernel *k = part->kernel;
    ep->later = k->product->sum->variables | (k->twin ? k->twin->sum->variables : 0);
    for (int i = 0; i < k->reductions.count; i++) ep->later |= k->reductions.items[i].result->variables;
    ep->index = substitute(s, k->index);
    ep->value = substitute(s, k->value);
}

void epilogue_preload(Part *part, const Epilogue *ep, Preload which) {
    if (ep->lanes.steps * ep->lanes.count <= MOST_PRELOADED_ELEMENTS)
        preload(part, &ep->lanes, &ep->value, 1, which, ep->later);
}

/* Binds `sum` to the total of its partial sums, which start at `offset`. */
static void add_splits(Part *part, const Epilogue *ep, int64_t splits, const Expr *sum, const char *name,
                       const Expr *offset) {
    Emitter *e = &part->emitter;
    const char *type = value_type(sum->dtype), *first = emit_value(e, offset), *total = FORMAT("%s[lane]", name);
    emit_array(part, name, sum->dtype, 0, ep->lanes.count, (Scalar){0});
    emit_open(e, "UNROLL for (i32 split = 0; split < %" PRId64 "; split++)", splits);
    emit_line(e, "const PACK(%s, %d) more = %s(%s, %d, partials, split * %" PRId64 " + %s);", type, ep->lanes.count,
              ep->has_fragments ? "LOAD_SUMS" : "LOAD_SHARED", type, ep->lanes.count, ep->rows * ep->stride, first);
    emit_line(e, "UNROLL for (i32 lane = 0; lane < %d; lane++) %s = %s;", ep->lanes.count, total,
              emit_operation(e, OP_ADD, sum->dtype, total, "LANE(more, lane)"));
    emit_close(e);
    emit_bind(e, sum, total);
}

void epilogue_finish(Part *part, const Epilogue *ep, int64_t splits) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    Exprs *x = k->exprs;
    emit_line(e, "BARRIER();");
    open_steps(part, &ep->lanes);
    preload(part, &ep->lanes, &ep->value, 1, LOAD_ALL, ep->later);
    const Expr *start =
        index_scale_add(x, ep->row, ep->stride, expr_replace(x, ep->column, ep->lanes.lane, index_const(x, 0)));
    add_splits(part, ep, splits, k->product->sum, "total", start);
    if (k->twin)
        add_splits(part, ep, splits, k->twin->sum, "twin_total",
                   index_offset(x, start, splits * ep->rows * ep->stride));
    for (int i = 0; i < k->reductions.count; i++)
        if (expr_depends(ep->value, k->reductions.items[i].result))
            emit_bind(e, k->reductions.items[i].result, FORMAT("of_row%d[%s]", i, emit_value(e, ep->row)));
    emit_lane_store(part, &ep->lanes, ep->index, ep->value, ep->inside);
    emit_close(e);
}
