/* A CPU's compiler makes vectors of the arithmetic in a loop over lanes, but not of its calls to math functions. */
#include "backend/opencl/opencl.h"

void opencl_vector_math(Part *part, const Lanes *lanes, const Expr *value) {
    Emitter *e = &part->emitter;
    Job *job = part->program->job;
    const Contraction *product = part->kernel->product;
    uint64_t varying = lanes->lane->variables | (product ? product->sum->variables : 0);
    ExprList all = expr_reach(e->exprs, &value, 1);
    for (int i = 0; lanes->count > 1 && i < all.count; i++) {
        const Expr *call = all.items[i];
        if (!op_is_math(call->op) || !(call->variables & varying) || emit_is_named(e, call)) continue;
        const char *operands = emit_lane_values(part, lanes, call->sources[0]);
        const char *pack = emit_temporary(e, job_format(job, "PACK(%s, %d)", value_type(call->dtype), lanes->count),
                                          "{%s(vload%d(0, %s))}", op_info[call->op].name, lanes->count, operands);
        emit_bind(e, call, job_format(job, "LANE(%s, lane)", pack));
    }
}
