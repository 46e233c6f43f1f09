/* The Metal back end. The shared templates become Metal source, which the system compiles when it loads the plan. */
#include "backend/gpu/attention/attention.h"

#include <string.h>

extern const char embedded_metal_types[], embedded_metal_math[];

enum { MOST_PARTS = 8, SHARED_BYTES = 32 << 10 };

/* Metal does not say how many cores a GPU has. They range from 7 to 80. */
static const Gpu apple7 = {.threads = 256, .warp = 32, .units = 16, .keeps_sums = true, .fragment = {8, 8, 8}};

static void configure(Program *p) {
    if (strcmp(p->options->name, "metal:apple7") != 0)
        job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is metal:apple7", p->options->name);
    p->traits = (Traits){.argument_alignment = 16,
                         .most_operands = METAL_BUFFERS - 2,
                         .packing = gpu_packed_layout,
                         .adapt = gpu_adapt,
                         .takes_attention = gpu_takes_attention,
                         .reads_transposed = gpu_reads_transposed,
                         .target = &apple7};

    /* To Metal, `thread` is an address space, which only the prelude needs. */
    p->prelude = job_format(p->job, "%s\n%s\n%s\n%s\n%s\n#define thread thread_number\n", embedded_metal_types,
                            embedded_metal_math, embedded_common_scalar, embedded_gpu_packs, embedded_gpu_pointers);
    p->self_test = embedded_gpu_self_test;
}

static Part *part_for(Program *p, const Kernel *k) {
    if (kernel_uses_f64(k)) refuse_kernel(p, k, "it computes in float64, which Metal does not have");
    return gpu_best_part(p, k, job_copy(p->job, &apple7, sizeof apple7), SHARED_BYTES);
}

static const char *parameter_type(Program *p, Parameter parameter) {
    return job_format(p->job, "%sGLOBAL %s *", parameter.written ? "" : "const ",
                      memory_type(parameter.buffer.tensor->dtype));
}

static void add_launch(Program *p, PartList parts) {
    Joined joined = join_parts(p, parts, parameter_type, "block", "thread");
    if (joined.parameters.count > METAL_BUFFERS)
        refuse_kernel(p, joined.kernels[0], "its kernel takes more tensors than Metal can pass to one");
    Text source = {.job = p->job}, pointers = source;
    text_printf(&source, "%skernel void $(", joined.functions);
    for (int i = 0; i < joined.parameters.count; i++) {
        Parameter parameter = joined.parameters.items[i];
        const char *type = parameter_type(p, parameter);
        text_printf(&source, "%sGLOBAL char *bytes%d [[buffer(%d)]], ", parameter.written ? "" : "const ", i, i);
        text_printf(&pointers, "    %sp%d = (%s)bytes%d;\n", type, i, type, i);
    }
    text_printf(&source, "PLACE) {\n%s%s}\n", text_string(&pointers), joined.calls);
    program_add(p, joined.kernels, parts.count, text_string(&source), joined.parameters, joined.launch);
}

static void generate(Program *p, KernelList kernels) {
    launch_in_waves(p, split_attention(p, kernels, &apple7),
                    &(Launcher){part_for, add_launch, MOST_PARTS, METAL_BUFFERS});
}

const Backend metal_backend = {"metal", DEVICE_METAL, "metal", INT32_MAX, configure, generate, keep_source};
