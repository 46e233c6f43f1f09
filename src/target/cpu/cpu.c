#include "target/cpu/cpu.h"

#include <inttypes.h>
#include <string.h>

extern const char embedded_cpu_types[], embedded_cpu_vector[];

enum {
    TASK_COST = 16 << 10, /* simple operations that are worth handing to another thread */
    LEAST_SHARED_TASKS = 3
};

static const CpuTarget targets[] = {
    {"cpu:x86-64", "x86_64", "-march=x86-64", 4, 16},
    {"cpu:x86-64-v3", "x86_64", "-march=x86-64-v3", 8, 16},
    {"cpu:x86-64-v4", "x86_64", "-march=x86-64-v4", 16, 32},
    {"cpu:aarch64", "aarch64", "-march=armv8-a", 4, 32},
};

static void configure(Program *p) {
    Cpu *cpu = NEW(p->job, Cpu, 1);
    for (int i = 0; i < COUNT(targets); i++)
        if (!strcmp(targets[i].name, p->options->name)) cpu->target = &targets[i];
    if (!cpu->target) job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'", p->options->name);
    cpu_find_compiler(p, cpu);
    p->traits = (Traits){.widens_halves = true, .argument_alignment = 1, .target = cpu};
    p->prelude = job_format(p->job, "#define LANES %d\n%s\n%s\n%s", cpu->target->lanes, embedded_cpu_types,
                            embedded_common_scalar, embedded_cpu_vector);
}

static void generate(Program *p, KernelList kernels) {
    for (int i = 0; i < kernels.count; i++) {
        const Kernel *k = kernels.items[i];
        (k->kind == KERNEL_MAP ? cpu_map : k->kind == KERNEL_LINE ? cpu_line : cpu_contract)(p, k);
    }
}

const Backend cpu_backend = {"cpu", DEVICE_CPU, "c", 48 << 10, configure, generate, cpu_compile};

CpuRoutine *routine_begin(Program *p, const Kernel *k) {
    CpuRoutine *r = NEW(p->job, CpuRoutine, 1);
    const CpuTarget *target = ((const Cpu *)p->traits.target)->target;
    *r = (CpuRoutine){emitter_create(k->exprs, 1), p, k, target, index_variable(k->exprs, target->lanes), "LANES"};
    r->emitter.render_varying = render_vector;
    r->emitter.dialect = r;
    bind_vector(r, r->lane, "lane_numbers");
    return r;
}

/* The body is a function of its own, since compilers trust `restrict` only on parameters. */
void routine_end(CpuRoutine *r, int64_t tasks, int64_t workspace_bytes) {
    Emitter *e = &r->emitter;
    emit_close_to(e, 1);
    Text source = {.job = r->program->job}, call = source;
    text_append(&source, "INLINE void $_body(");
    for (int i = 0; i < e->parameters.count; i++) {
        Parameter parameter = e->parameters.items[i];
        text_printf(&source, "%s%s *restrict p%d, ", parameter.written ? "" : "const ",
                    memory_type(parameter.buffer.tensor->dtype), i);
        text_printf(&call, "p[%d], ", i);
    }
    text_printf(&source, "i32 first, i32 end, void *restrict workspace) {\n%s}\n", text_string(&e->text));
    text_printf(&source,
                "void $(void *const *p, i32 first, i32 end, void *workspace) { $_body(%sfirst, end, workspace); }\n",
                text_string(&call));
    Launch launch = {.grid = {(uint32_t)tasks, 1, 1}, .block = {1, 1, 1}, .local_bytes = (uint32_t)workspace_bytes};
    program_add(r->program, &r->kernel, 1, text_string(&source), e->parameters, launch);
}

const Expr *open_items(CpuRoutine *r, int64_t count, int64_t cost, int64_t *tasks) {
    int64_t per_task = ceil_div(TASK_COST, max64(cost, 1));
    if (count * cost < (int64_t)LEAST_SHARED_TASKS * TASK_COST) per_task = count;
    *tasks = ceil_div(count, per_task);
    emit_line(&r->emitter, "const i32 end_item = end < %" PRId64 " ? end * %" PRId64 " : %" PRId64 ";", *tasks,
              per_task, count);
    emit_open(&r->emitter, "for (i32 item = first * %" PRId64 "; item < end_item; item++)", per_task);
    return emit_named_index(&r->emitter, "item", count);
}

const Expr *lanes_of_block(CpuRoutine *r, const Expr *block, int64_t extent) {
    Exprs *x = r->kernel->exprs;
    int64_t lanes = r->target->lanes;
    const Expr *left = index_scale_add(x, block, -lanes, index_const(x, extent));
    r->active = left->low >= lanes ? "LANES" : emit_value(&r->emitter, index_min(x, left, lanes));
    return index_scale_add(x, block, lanes, r->lane);
}
