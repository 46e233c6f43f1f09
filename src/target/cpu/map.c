/* Elementwise work, reductions and line kernels. The lanes run along whichever axis is most nearly contiguous. */
#include "target/cpu/cpu.h"

#include <inttypes.h>

enum { BLOCKS_IN_AN_ITEM = 256 };

static int64_t cost_of_access(Exprs *x, const Expr *index, const Expr *variable, int lanes) {
    const Expr *base;
    int64_t stride;
    return index_split(x, index, variable, &base, &stride) && (stride == 0 || stride == 1) ? 1 : 2 * lanes;
}

static double cost_with_lanes_on(const CpuRoutine *r, ExprList all, Axis axis) {
    const Kernel *k = r->kernel;
    int lanes = r->target->lanes;
    double cost = (double)cost_of_access(k->exprs, k->index, axis.variable, lanes) /
                  (double)(k->stores_inner ? 1 : axes_points(k->inner));
    for (int i = 0; i < all.count; i++)
        cost += all.items[i]->op == OP_LOAD
                    ? (double)cost_of_access(k->exprs, all.items[i]->sources[0], axis.variable, lanes)
                    : 0.25;
    if (axis.extent % lanes) cost += (double)lanes / (double)ceil_div(axis.extent, lanes); /* the last vector is slow */
    return cost * (double)ceil_div(axis.extent, lanes) / (double)axis.extent;
}

/* A kernel's axes, with the one that the lanes run along taken out. */
typedef struct {
    AxisList outer, inner;
    Axis lanes;
    bool lanes_are_inner;
} Loops;

static Loops choose_loops(const CpuRoutine *r, ExprList all) {
    const Kernel *k = r->kernel;
    Loops loops = {.lanes = {index_const(k->exprs, 0), 1}};
    const AxisList lists[] = {k->outer, k->inner};
    double best = 0;
    for (int inner = 0; inner < 2; inner++)
        for (int i = 0; i < lists[inner].count; i++) {
            double cost = cost_with_lanes_on(r, all, lists[inner].items[i]);
            if (best > 0 && cost > best) continue;
            best = cost;
            loops = (Loops){.lanes = lists[inner].items[i], .lanes_are_inner = inner};
        }
    for (int inner = 0; inner < 2; inner++)
        for (int i = 0; i < lists[inner].count; i++)
            if (lists[inner].items[i].variable != loops.lanes.variable)
                PUSH(k->exprs->job, *(inner ? &loops.inner : &loops.outer), lists[inner].items[i]);
    return loops;
}

/* Opens the loops over one row. Lanes that run along the row need a loop of their own. */
static Substitution open_row(CpuRoutine *r, const Loops *loops) {
    Substitution s = {.exprs = r->kernel->exprs};
    emit_open(&r->emitter, "%s", "");
    emit_axis_loops(&r->emitter, loops->inner.items, loops->inner.count, "r");
    if (loops->lanes_are_inner) {
        const Expr *block = emit_loop(&r->emitter, "block", ceil_div(loops->lanes.extent, r->target->lanes));
        substitution_set(&s, loops->lanes.variable, lanes_of_block(r, block, loops->lanes.extent));
    }
    return s;
}

static void emit_reduction(CpuRoutine *r, const Loops *loops, int number, const Expr *term) {
    Emitter *e = &r->emitter;
    Job *job = r->program->job;
    const Reduction *reduction = &r->kernel->reductions.items[number];
    DType t = reduction->result->dtype;
    const char *type = value_type(t), *totals = job_format(job, "totals%d", number),
               *total = job_format(job, "total%d", number);
    const char *start =
        job_format(job, "splat_%s(%s)", type, render_constant(job, t, op_identity(reduction->combine, t)));
    emit_line(e, "v_%s %s = %s;", type, totals, start);
    int depth = e->depth;
    Substitution s = open_row(r, loops);
    const char *terms = emit_vector(r, substitute(&s, term));
    if (loops->lanes_are_inner && loops->lanes.extent % r->target->lanes)
        terms =
            emit_temporary(e, job_format(job, "v_%s", type), "%s",
                           render_vector_select(job, t, job_format(job, "lane_numbers < %s", r->active), terms, start));
    emit_line(e, "%s = %s;", totals, render_vector_operation(job, reduction->combine, t, totals, terms));
    emit_close_to(e, depth);
    if (!loops->lanes_are_inner) {
        bind_vector(r, reduction->result, totals);
        return;
    }
    emit_line(e, "%s %s = %s[0];", type, total, totals);
    emit_line(e, "for (i32 i = 1; i < LANES; i++) %s = %s;", total,
              render_operation(job, reduction->combine, t, total, job_format(job, "(%s)%s[i]", type, totals)));
    emit_bind(e, reduction->result, total);
}

void cpu_map(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    ExprList all = kernel_expressions(k);
    Loops loops = choose_loops(r, all);

    /* An item is one point of the other outer axes, and a run of vectors if the lanes are on an outer axis too. */
    int64_t blocks = loops.lanes_are_inner ? 1 : ceil_div(loops.lanes.extent, r->target->lanes),
            row = axes_points(k->inner);
    int64_t runs = ceil_div(blocks, ceil_div(BLOCKS_IN_AN_ITEM, row)), run = ceil_div(blocks, runs), tasks;
    int64_t cost = run * (loops.lanes_are_inner ? ceil_div(row, r->target->lanes) : row) * all.count;
    const Expr *item = open_items(r, axes_points(loops.outer) * runs, cost, &tasks);
    Substitution s = {.exprs = x};
    axes_from_flat(&s, loops.outer.items, loops.outer.count, index_div(x, item, runs));
    if (!loops.lanes_are_inner) {
        const Expr *start = index_scale_add(x, index_mod(x, item, runs), run, index_const(x, 0));
        const char *from = emit_value(e, start), *to = emit_value(e, index_min(x, index_offset(x, start, run), blocks));
        emit_open(e, "for (i32 block = %s; block < %s; block++)", from, to);
        substitution_set(&s, loops.lanes.variable,
                         lanes_of_block(r, emit_named_index(e, "block", blocks), loops.lanes.extent));
    }
    for (int i = 0; i < k->reductions.count; i++)
        emit_reduction(r, &loops, i, substitute(&s, k->reductions.items[i].term));

    const Expr *index = substitute(&s, k->index), *value = substitute(&s, k->value);
    s = k->stores_inner ? open_row(r, &loops) : (Substitution){.exprs = x};
    if (loops.lanes_are_inner && !k->stores_inner)
        emit_store(e, k->target, index, value);
    else
        emit_vector_store(r, k->target, substitute(&s, index), substitute(&s, value));
    routine_end(r, tasks, 0);
}

void cpu_line(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    int64_t tasks;
    const Expr *item =
        open_items(r, axes_points(k->outer), 16 * (k->line->position.extent + k->line->step.extent), &tasks);
    emit_line_work(&r->emitter, k, item);
    routine_end(r, tasks, 0);
}
