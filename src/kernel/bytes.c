#include "kernel/bytes.h"

#include "schedule/bytes.h"

ByteOperands byte_operands(const Kernel *k) {
    const Contraction *c = k->product;
    Exprs *x = k->exprs;
    const ByteOperands none = {0};
    if (!c || c->dtype != DT_I32 || !c->weights || c->k.live) return none;
    bool is_padded = c->a->op == OP_SELECT && expr_is_int(c->a->sources[2], 0);
    const Expr *number = is_padded ? c->a->sources[1] : c->a;
    const Expr *cast = number->op == OP_SUB ? number->sources[0] : number;
    const Expr *zero = number->op == OP_SUB ? number->sources[1] : index_const(x, 0);
    const Expr *load = cast->op == OP_CAST ? cast->sources[0] : cast;
    if (load->op != OP_LOAD || (load->dtype != DT_I8 && load->dtype != DT_U8) || zero->variables) return none;

    /* Padding is read as the zero point, which must so be a code. Under any other guard the code is 0. */
    bool zero_is_code = zero->op == OP_CAST
                            ? zero->sources[0]->dtype == load->dtype
                            : zero->low >= scalar_lowest(load->dtype).i && zero->high <= scalar_highest(load->dtype).i;
    const Expr *inside = is_padded ? c->a->sources[0] : expr_bool(x, true);
    if (!zero_is_code || (expr_is_guarded(load) && load->sources[1] != inside)) return none;
    const Node *weights = bytes_under(k->schedule->graph, c->weights, DT_I8);
    return weights ? (ByteOperands){expr_load(x, load->buffer, load->sources[0], inside), zero, weights} : none;
}
