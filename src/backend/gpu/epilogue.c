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
    part_shared(part, "partials", t, splits * rows * stride);
    Epilogue ep = {rows, stride, lanes_create(part, ceil_div(used_rows * columns / lanes, threads), lanes),
                   .inside = expr_bool(x, true)};
    const Expr *vector = keep_inside(x, index_scale_add(x, ep.lanes.step, threads, part->thread), NULL,
                                     used_rows * columns / lanes, &ep.inside);
    ep.row = index_div(x, vector, columns / lanes);
    ep.column = index_scale_add(x, index_mod(x, vector, columns / lanes), lanes, ep.lanes.lane);
    return ep;
}

void epilogue_place(Part *part, Epilogue *ep, Substitution *s) {
    ep->index = substitute(s, part->kernel->index);
    ep->value = substitute(s, part->kernel->value);
}

void epilogue_preload(Part *part, const Epilogue *ep, Preload which) {
    if (ep->lanes.steps * ep->lanes.count <= MOST_PRELOADED_ELEMENTS)
        preload(part, &ep->lanes, &ep->value, 1, which, part->kernel->product->sum->variables);
}

void epilogue_finish(Part *part, const Epilogue *ep, int64_t splits) {
    Emitter *e = &part->emitter;
    Exprs *x = part->kernel->exprs;
    const Expr *sum = part->kernel->product->sum;
    const char *type = value_type(sum->dtype);
    emit_line(e, "BARRIER();");
    open_steps(part, &ep->lanes);
    preload(part, &ep->lanes, &ep->value, 1, LOAD_ALL, sum->variables);
    const Expr *start =
        index_scale_add(x, ep->row, ep->stride, expr_replace(x, ep->column, ep->lanes.lane, index_const(x, 0)));
    const char *offset = emit_value(e, start);
    emit_array(part, "total", sum->dtype, 0, ep->lanes.count, (Scalar){0});
    emit_open(e, "UNROLL for (i32 split = 0; split < %" PRId64 "; split++)", splits);
    emit_line(e, "const PACK(%s, %d) more = LOAD_SHARED(%s, %d, partials, split * %" PRId64 " + %s);", type,
              ep->lanes.count, type, ep->lanes.count, ep->rows * ep->stride, offset);
    emit_line(e, "UNROLL for (i32 lane = 0; lane < %d; lane++) total[lane] = %s;", ep->lanes.count,
              emit_operation(e, OP_ADD, sum->dtype, "total[lane]", "LANE(more, lane)"));
    emit_close(e);
    emit_bind(e, sum, "total[lane]");
    emit_lane_store(part, &ep->lanes, ep->index, ep->value, ep->inside);
    emit_close(e);
}
