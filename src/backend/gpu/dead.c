/* A grid is fixed at the largest sizes. These keep its blocks and threads from the work that is dead. */
#include "backend/gpu/part.h"

#include "kernel/live.h"

void load_given_sizes(Part *part) {
    ExprList all = kernel_expressions(part->kernel);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD && all.items[i]->buffer.tensor->holds_sizes && !all.items[i]->variables)
            emit_value(&part->emitter, all.items[i]);
}

/* A small grid runs all at once, so its dead blocks cost less than a load that its live ones would wait for. */
bool is_worth_knowing(const Part *part, const Expr *size) {
    return size && (part->blocks > part->gpu->units || (part->gpu->starts_early && is_known_early(part, size)));
}

const Expr *any_is_live(Exprs *x, AxisList digits, const Expr *first, const Expr *last) {
    const Expr *any = expr_bool(x, true);
    for (int i = digits.count - 1; i >= 0; i--) {
        Axis digit = digits.items[i];
        const Expr *start = index_mod(x, first, digit.extent);
        first = index_div(x, first, digit.extent);
        last = index_div(x, last, digit.extent);
        if (!digit.live) continue;
        const Expr *wraps = i == 0 || first == last ? expr_bool(x, false) : expr_binary(x, OP_LT, first, last);
        any = expr_binary(x, OP_AND, any, expr_binary(x, OP_OR, expr_binary(x, OP_LT, start, digit.live), wraps));
    }
    return any;
}

const Expr *run_is_live(Exprs *x, AxisList digits, const Expr *number, int64_t length) {
    const Expr *first = index_scale_add(x, number, length, index_const(x, 0));
    return any_is_live(x, digits, first, index_offset(x, first, length - 1));
}

Axis in_units_of(Exprs *x, Axis axis, int64_t unit) {
    return (Axis){axis.variable, ceil_div(axis.extent, unit), axis.live ? index_ceil_div(x, axis.live, unit) : NULL};
}

/* Block 0 stays, since a launch must not end before the one that it follows. */
void skip_block_unless(Part *part, const Expr *is_live) {
    Exprs *x = part->kernel->exprs;
    const Expr *stays = expr_binary(x, OP_OR, index_below(x, part->block, 1), is_live);
    if (stays->op == OP_CONST || !is_worth_knowing(part, stays)) return;
    if (!is_known_early(part, stays)) emit_line(&part->emitter, "WAIT();");
    emit_line(&part->emitter, "if (!%s) return;", emit_value(&part->emitter, stays));
}

const Expr *keep_live(Part *part, const Expr *position, const Lanes *lanes, Axis axis, const Expr **inside) {
    Exprs *x = part->kernel->exprs;
    if (!is_worth_knowing(part, axis.live) || !is_known_early(part, axis.live))
        return keep_inside(x, position, lanes, axis.extent, inside);
    int64_t count = lanes && expr_depends(position, lanes->lane) ? lanes->count : 1;
    const Expr *vector = index_div(x, position, count), *vectors = index_ceil_div(x, axis.live, count);
    if (inside) *inside = expr_binary(x, OP_AND, *inside, expr_binary(x, OP_LT, vector, vectors));
    const Expr *last = index_below_extent(x, index_offset(x, vectors, -1), axis.extent / count);
    return index_scale_add(x, expr_binary(x, OP_MIN, vector, last), count, index_mod(x, position, count));
}

const Expr *zero_past_depth(Exprs *x, const Contraction *c, const Expr *operand) {
    if (!c->k.live) return operand;
    return expr_select(x, expr_binary(x, OP_LT, c->k.variable, c->k.live), operand,
                       expr_const(x, operand->dtype, (Scalar){0}));
}
