#include "backend/cpu/attention/attention.h"
#include "backend/cpu/chain.h"
#include "backend/cpu/tile.h"

#include "kernel/bytes.h"
#include "kernel/verify.h"
#include <string.h>

extern const char embedded_cpu_types[], embedded_cpu_vector[], embedded_cpu_math[], embedded_cpu_products[],
    embedded_cpu_bytes[], embedded_cpu_shared[], embedded_cpu_exact[], embedded_cpu_amx[], embedded_cpu_steps[],
    embedded_cpu_tamed[], embedded_cpu_order[], embedded_cpu_chain[], embedded_cpu_attention[];

static const CpuTarget targets[] = {
    {"cpu:x86-64", "x86_64", "-march=x86-64", 4, 16, 10, false},
    {"cpu:x86-64-v3", "x86_64", "-march=x86-64-v3", 8, 16, 12, true},
    {"cpu:x86-64-v4", "x86_64", "-march=x86-64-v4", 16, 32, 24, true},
    {"cpu:x86-64-v4+amx", "x86_64", "-march=x86-64-v4", 16, 32, 24, true, X86_AMX},
    {"cpu:aarch64", "aarch64", "-march=armv8-a", 4, 32, 20, false},
    {"cpu:aarch64+dotprod", "aarch64", "-march=armv8-a", 4, 32, 20, false, ARM_DOTPROD | ARM_FP16},
    {"cpu:aarch64+i8mm", "aarch64", "-march=armv8-a", 4, 32, 20, false, ARM_DOTPROD | ARM_FP16 | ARM_I8MM},
};

bool use_extension(Program *p, Extension extension) {
    const CpuTarget *target = cpu_of(p)->target;
    if (target->extensions & extension) p->needs = target->name;
    return target->extensions & extension;
}

/* A left operand is read down its columns only while the cache holds it, as a piece of a weight's gradient is. */
static bool reads_transposed(const Node *matmul, int operand, const void *target) {
    (void)target;
    const Node *a = matmul->sources[0];
    return operand == 1 || (dtype_is_float(a->dtype) && !matmul->sources[1]->constant && !matmul->counted &&
                            a->count / a->shape.dims[0] * 4 <= 4 * CACHE_BUDGET);
}

static void configure(Program *p) {
    Cpu *cpu = NEW(p->job, Cpu, 1);
    for (int i = 0; i < COUNT(targets); i++)
        if (!strcmp(targets[i].name, p->options->name)) cpu->target = &targets[i];
    if (!cpu->target) job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'", p->options->name);
    p->needs = job_format(p->job, "%.*s", (int)strcspn(p->needs, "+"), p->needs);
    cpu_find_compiler(p, cpu);
    p->traits = (Traits){.widens_halves = true,
                         .reads_transposed = reads_transposed,
                         .reads_bytes = true,
                         .rereads_outputs = true,
                         .stores_wanted_rows = true,
                         .argument_alignment = 1,
                         .packing = cpu_packed_layout(cpu->target),
                         .adapt = cpu_adapt,
                         .takes_attention = cpu_takes_attention,
                         .target = cpu};
    const char *const parts[] = {embedded_cpu_types,    embedded_common_scalar, embedded_cpu_vector, embedded_cpu_math,
                                 embedded_cpu_products, embedded_cpu_bytes,     embedded_cpu_shared, embedded_cpu_exact,
                                 embedded_cpu_steps,    embedded_cpu_tamed,     embedded_cpu_order,  embedded_cpu_chain,
                                 embedded_cpu_attention};
    p->prelude = job_format(p->job, "#define LANES %d\n", cpu->target->lanes);
    if (cpu->target->extensions & ARM_DOTPROD)
        p->prelude = job_format(p->job, "%s#define EXTENSIONS \"dotprod,fullfp16%s\"\n", p->prelude,
                                cpu->target->extensions & ARM_I8MM ? ",i8mm" : "");
    for (int i = 0; i < COUNT(parts); i++) p->prelude = job_format(p->job, "%s\n%s", p->prelude, parts[i]);
    if (cpu->target->extensions & X86_AMX) p->prelude = job_format(p->job, "%s\n%s", p->prelude, embedded_cpu_amx);
}

static CpuRoutine *routine_of(Program *p, Kernel *k) {
    note_zeros(p, k);
    tabulate_codes(k, cpu_of(p)->target);
    cheapen_arithmetic(k);
    round_codes_by_adding(k);
    if (k->product) fold_column_scales(k);
    kernel_verify(k, "cheapening");
    if (k->attention) return cpu_attention(p, k);
    if (k->kind != KERNEL_CONTRACT) return (k->kind == KERNEL_MAP ? cpu_map : cpu_line)(p, k);
    if (byte_operands(k).codes) k->manner = "bytes";
    CpuRoutine *r = cpu_packed(p, k);
    if (!r && !k->wanted) r = cpu_depthwise(p, k);
    if (!r) r = cpu_amx(p, k);
    if (!r) r = cpu_winograd(p, k);
    if (!r) r = cpu_sparse(p, k);
    return r ? r : cpu_dense(p, k);
}

static void generate(Program *p, KernelList kernels) {
    Chain *chain = chain_create(p);
    for (int i = 0; i < kernels.count; i++) {
        if (!chain_may_take(chain, kernels.items[i])) chain_launch(chain);
        chain_add(chain, routine_of(p, kernels.items[i]));
    }
    chain_launch(chain);
}

const Backend cpu_backend = {"cpu", DEVICE_CPU, "c", 96 << 10, configure, generate, cpu_compile};
