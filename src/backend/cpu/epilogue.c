/* An exponential in the middle of a long epilogue makes a chain of some eighty cycles, and the processor looks too
 * little ahead to overlap enough of those. So such an epilogue goes over the whole tile in several short passes, which
 * hand their results on through arrays: up to each function, the function itself, and the rest. */
#include "backend/cpu/epilogue.h"

enum { MOST_UNROLLED_VECTORS = 4, LEAST_FUNCTION_COST = 14, LEAST_ARGUMENT_COST = 4 };

typedef struct {
    CpuRoutine *r;
    Placement at;
    ExprList all;  /* of the epilogue, sources first */
    ExprList kept; /* kept.items[i] is in the array kept<i> */
    int64_t cost;  /* of the passes so far */
    Axis loops[2]; /* over rows and vectors */
} Passes;

static Substitution substitution_at(CpuRoutine *r, const Expr *group, const Expr *row, const Expr *block) {
    const Contraction *c = r->kernel->product;
    Exprs *x = r->kernel->exprs;
    const Expr *column = lanes_of_block(r, block, c->n.extent * (group ? 1 : c->g.extent));
    Substitution s = {.exprs = x};
    substitution_set(&s, c->m.variable, row);
    substitution_set(&s, c->g.variable, group ? group : index_div(x, column, c->n.extent));
    substitution_set(&s, c->n.variable, group ? column : index_mod(x, column, c->n.extent));
    return s;
}

void emit_store_at(CpuRoutine *r, Substitution *s) {
    const Kernel *k = r->kernel;
    if (k->wanted) emit_open(&r->emitter, "if (%s)", emit_value(&r->emitter, substitute(s, k->wanted)));
    emit_vector_store(r, k->target, substitute(s, k->index), substitute(s, k->value));
    if (k->wanted) emit_close(&r->emitter);
}

void emit_result(CpuRoutine *r, const char *sum, const Expr *group, const Expr *row, const Expr *block) {
    Substitution s = substitution_at(r, group, row, block);
    emit_open(&r->emitter, "%s", "");
    bind_vector(r, r->kernel->product->sum, sum);
    emit_store_at(r, &s);
    emit_close(&r->emitter);
}

static bool contains(ExprList list, const Expr *e) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == e) return true;
    return false;
}

/* Adds to `kept` what a pass that computes `goal` has to hand on, and declares the arrays. */
static void keep_for_later(Passes *p, const Expr *goal) {
    CpuRoutine *r = p->r;
    const Expr *sum = r->kernel->product->sum;
    ExprList done = expr_reach(r->kernel->exprs, &goal, 1);
    for (int i = 0; i < p->all.count; i++) {
        const Expr *reader = p->all.items[i];
        for (int s = 0; s < reader->count && !contains(done, reader); s++) {
            const Expr *e = reader->sources[s];
            if (!expr_depends(e, sum) || !contains(done, e) || contains(p->kept, e)) continue;
            emit_line(&r->emitter, "v_%s kept%d[%d][%d];", lane_type(e->dtype), p->kept.count, p->at.rows,
                      p->at.vectors);
            PUSH(r->program->job, p->kept, e);
        }
    }
}

/* One vector's part in a pass that begins with the first `known` of the kept values. */
static void emit_turn(Passes *p, const Expr *row, const Expr *vector, int known) {
    CpuRoutine *r = p->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    Substitution s =
        substitution_at(r, p->at.group, index_add(x, p->at.first_row, row), index_add(x, p->at.first_block, vector));
    const char *place = FORMAT("[%s][%s]", emit_value(e, row), emit_value(e, vector));
    emit_open(e, "%s", "");
    if (!known) bind_vector(r, r->kernel->product->sum, FORMAT("sums%s", place));
    for (int i = 0; i < known; i++) emit_bind(e, substitute(&s, p->kept.items[i]), FORMAT("kept%d%s", i, place));
    for (int i = known; i < p->kept.count; i++)
        emit_line(e, "kept%d%s = %s;", i, place, emit_vector(r, substitute(&s, p->kept.items[i])));
    if (known == p->kept.count) emit_store_at(r, &s);
    emit_close(e);
}

static int64_t cost_to_reach(const Passes *p, const Expr *goal) {
    return vector_cost(p->r, goal ? goal : p->r->kernel->value, p->r->kernel->product->sum->variables) - p->cost;
}

/* A pass with no goal stores the results. The first pass reads registers, so it is written out, and must be cheap. */
static void emit_pass(Passes *p, const Expr *goal) {
    Emitter *e = &p->r->emitter;
    int64_t cost = cost_to_reach(p, goal);
    bool is_cheap = cost <= MOST_UNROLLED_COST;
    if (!p->kept.count && !is_cheap) emit_pass(p, p->r->kernel->product->sum);
    int known = p->kept.count, depth = e->depth;
    if (goal) keep_for_later(p, goal);
    if (goal && p->kept.count == known) return;
    p->cost += max64(cost, 0);
    for (int i = 0; !known && i < p->at.rows * p->at.vectors; i++)
        emit_turn(p, index_const(e->exprs, i / p->at.vectors), index_const(e->exprs, i % p->at.vectors), 0);
    if (!known) return;
    for (int i = 0; i < 2; i++) {
        int extent = i ? p->at.vectors : p->at.rows;
        if (!p->loops[i].extent) p->loops[i] = (Axis){index_variable(e->exprs, extent), extent};
        if (extent > 1) emit_line(e, is_cheap || (i && extent <= MOST_UNROLLED_VECTORS) ? "UNROLL" : "ROLL");
        emit_axis_loops(e, &p->loops[i], 1, i ? "vector" : "row");
    }
    emit_turn(p, p->loops[0].variable, p->loops[1].variable, known);
    emit_close_to(e, depth);
}

void emit_tile_results(CpuRoutine *r, Placement at) {
    const Kernel *k = r->kernel;
    Passes p = {r, at, .all = expr_reach(k->exprs, &k->value, 1)};
    for (int i = 0; i < p.all.count; i++) {
        const Expr *function = p.all.items[i];
        if (!expr_depends(function, k->product->sum) || operation_cost(r, function) < LEAST_FUNCTION_COST) continue;
        const Expr *argument = exponent_of_two(function) ? exponent_of_two(function) : function->sources[0];
        if (cost_to_reach(&p, argument) >= LEAST_ARGUMENT_COST) emit_pass(&p, argument);
        emit_pass(&p, function);
    }
    emit_pass(&p, NULL);
}
