#include "backend/cpu/vector.h"

#include <string.h>

enum {
    TASK_COST = 8 << 10, /* vector operations that are worth handing to another thread */
    LEAST_SHARED_TASKS = 3,
    MOST_LIVE_TASKS = 96,
    WORKSPACE_ALIGNMENT = 64
};

CpuRoutine *routine_begin(Program *p, const Kernel *k) {
    CpuRoutine *r = NEW(p->job, CpuRoutine, 1);
    const CpuTarget *target = cpu_of(p)->target;
    *r = (CpuRoutine){.emitter = emitter_create(k->exprs, 1),
                      .program = p,
                      .kernel = k,
                      .target = target,
                      .lane = index_variable(k->exprs, target->lanes),
                      .active = target->lanes};
    r->emitter.render_varying = render_vector;
    r->emitter.dialect = r;
    bind_vector(r, r->lane, "lane_numbers");
    return r;
}

const Expr *open_items(CpuRoutine *r, int64_t count, int64_t cost) {
    r->items = count;
    r->item_cost = max64(cost, 1);
    emit_open(&r->emitter, "for (i32 item = first; item < end; item++)");
    return emit_named_index(&r->emitter, "item", count);
}

/* A launch has a fixed number of tasks, so they share out whatever is live. */
const Expr *open_live_items(CpuRoutine *r, const Expr *count, int64_t cost) {
    if (count->op == OP_CONST) return open_items(r, count->value.i, cost);
    Emitter *e = &r->emitter;
    int64_t together = ceil_div(TASK_COST, max64(cost, 1)), most = max64(count->high, 2);
    int64_t tasks = most < LEAST_SHARED_TASKS * together ? 1 : min64(ceil_div(most, together), MOST_LIVE_TASKS);
    const char *items = emit_value(e, count), *shares = emit_value(e, index_ceil_div(e->exprs, count, together));
    for (int i = 0; i < 2; i++)
        emit_line(e, "%s = (i32)((i64)%s * %s / %" PRId64 " * %" PRId64 ");", i ? "end" : "first", i ? "end" : "first",
                  shares, tasks, together);
    emit_line(e, "if (end > %s) end = %s;", items, items);
    const Expr *item = open_items(r, most, TASK_COST);
    r->items = tasks;
    return item;
}

const Expr *emit_live_loop(CpuRoutine *r, const char *name, const Expr *count) {
    if (count->op == OP_CONST) return emit_rolled(r, name, count->value.i);
    Axis axis = {index_variable(r->kernel->exprs, max64(count->high, 2)), count->high, count};
    emit_value(&r->emitter, count);
    emit_line(&r->emitter, "ROLL");
    emit_axis_loops(&r->emitter, &axis, 1, name);
    return axis.variable;
}

const Expr *emit_rolled(CpuRoutine *r, const char *name, int64_t extent) {
    if (extent > 1) emit_line(&r->emitter, "ROLL");
    return emit_loop(&r->emitter, name, extent);
}

const Expr *emit_unrolled(CpuRoutine *r, const char *name, int64_t extent) {
    if (extent > 1) emit_line(&r->emitter, "UNROLL");
    return emit_loop(&r->emitter, name, extent);
}

void emit_workspace(CpuRoutine *r, const char *type, int64_t element_bytes, const char *name, int64_t count) {
    emit_line(&r->emitter, "%s *const %s = (%s *)(workspace + %" PRId64 ");", type, name, type, r->workspace_bytes);
    r->workspace_bytes += round_up(count * element_bytes, WORKSPACE_ALIGNMENT);
    if (r->workspace_bytes > INT32_MAX)
        job_fail(r->program->job, SPRAT_LIMIT, "%s needs more than 2 GB on each thread", kernel_summary(r->kernel));
}

Sweep sweep_of_axis(Exprs *x, Axis axis) {
    return (Sweep){axis, 1, axis, axis.variable, index_offset(x, axis.variable, 1)};
}

/* The body is a function of its own, since compilers trust `restrict` only on parameters. */
void routine_write(CpuRoutine *r, Text *source, const char *name) {
    Emitter *e = &r->emitter;
    emit_close_to(e, 1);
    text_printf(source, "%sBODY void %s(", strchr(r->program->needs, '+') ? "EXTENDED " : "", name);
    for (int i = 0; i < e->parameters.count; i++) {
        Parameter parameter = e->parameters.items[i];
        text_printf(source, "%s%s *restrict p%d, ", parameter.written ? "" : "const ",
                    memory_type(parameter.buffer.tensor->dtype), i);
    }
    text_append(source, "i32 first, i32 end, u8 *restrict workspace) {\n");
    for (int i = 0; r->fetches && i < e->parameters.count; i++) {
        const Tensor *tensor = e->parameters.items[i].buffer.tensor;
        text_printf(source, "    const bool p%d_is_near = %d;\n", i,
                    tensor == r->windows[0] || tensor == r->windows[1]);
    }
    text_printf(source, "%s}\n", text_string(&e->text));
}

void routine_launch(CpuRoutine *r) {
    if (r->preparation) routine_launch(r->preparation);
    int64_t per_task = ceil_div(TASK_COST, r->item_cost);
    if (r->items * r->item_cost < (int64_t)LEAST_SHARED_TASKS * TASK_COST) per_task = r->items;
    int64_t tasks = ceil_div(r->items, per_task);
    Text source = {.job = r->program->job};
    routine_write(r, &source, "$_body");
    text_append(&source, "void $(void *const *p, i32 first, i32 end, void *workspace) {\n    $_body(");
    for (int i = 0; i < r->emitter.parameters.count; i++) text_printf(&source, "p[%d], ", i);
    text_printf(&source, "first * %" PRId64 ", end < %" PRId64 " ? end * %" PRId64 " : %" PRId64 ", workspace);\n}\n",
                per_task, tasks, per_task, r->items);
    Launch launch = {.grid = {(uint32_t)tasks, 1, 1}, .block = {1, 1, 1}, .local_bytes = (uint32_t)r->workspace_bytes};
    launch.summary = r->summary;
    launch.origins = r->kernel->origins;
    program_add(r->program, &r->kernel, r->summary ? 0 : 1, text_string(&source), r->emitter.parameters, launch);
}
