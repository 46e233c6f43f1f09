/* Describes the device to the scheduler and the shared templates, and writes each launch's entry point. */
#include "backend/hip/hip.h"

#include "artifact/amd.h"
#include "backend/gpu/attention/attention.h"

extern const char embedded_hip_types[], embedded_hip_matrices[];

enum {
    MOST_PARTS = 8,
    MOST_PARAMETERS = 480, /* a launch takes 4 KB of them */
    MOST_HELD = 96,        /* of 256 registers, which RDNA3's wide operands share */
    SHARED_BYTES = 64 << 10
};

static void configure(Program *p) {
    const AmdGpu *amd = amd_gpu_of(p->options->name);
    if (!amd) job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is hip:gfx1100", p->options->name);
    Hip *hip = NEW(p->job, Hip, 1);
    *hip = (Hip){{.threads = 256,
                  .warp = amd->wave,
                  .units = amd->units,
                  .keeps_sums = true,
                  .fragment = {16, 16, 16, MOST_HELD}},
                 amd->name};
    hip_find_compiler(p, hip);
    p->traits = (Traits){.distant_input_bytes = p->options->mapped_bytes,
                         .argument_alignment = 16,
                         .most_operands = MOST_PARAMETERS,
                         .packing = gpu_packed_layout,
                         .adapt = gpu_adapt,
                         .takes_attention = gpu_takes_attention,
                         .reads_transposed = gpu_reads_transposed,
                         .target = hip};
    p->prelude = job_format(p->job, "#define WARP %d\n%s\n%s\n%s\n%s\n%s", amd->wave, embedded_hip_types,
                            embedded_common_scalar, embedded_gpu_packs, embedded_gpu_pointers, embedded_hip_matrices);
    p->self_test = embedded_gpu_self_test;
    p->binary_extension = "hsaco";
}

static Part *part_for(Program *p, const Kernel *k) {
    return gpu_best_part(p, k, job_copy(p->job, &hip_of(p)->gpu, sizeof(Gpu)), SHARED_BYTES);
}

static const char *parameter_type(Program *p, Parameter parameter) {
    return job_format(p->job, "%s%s *", parameter.written ? "" : "const ", memory_type(parameter.buffer.tensor->dtype));
}

static void add_launch(Program *p, PartList parts) {
    Joined joined = join_parts(p, parts, parameter_type, "blockIdx.x", "threadIdx.x");
    Text source = {.job = p->job};
    text_printf(&source, "%sextern \"C\" __global__ void __launch_bounds__(%u) $(", joined.functions,
                joined.launch.block[0]);
    for (int i = 0; i < joined.parameters.count; i++)
        text_printf(&source, "%s%sp%d", i ? ", " : "", parameter_type(p, joined.parameters.items[i]), i);
    text_printf(&source, ") {\n%s}\n", joined.calls);
    program_add(p, joined.kernels, parts.count, text_string(&source), joined.parameters, joined.launch);
}

static void generate(Program *p, KernelList kernels) {
    launch_in_waves(p, split_attention(p, kernels, &hip_of(p)->gpu),
                    &(Launcher){part_for, add_launch, MOST_PARTS, MOST_PARAMETERS});
}

const Backend hip_backend = {"hip", DEVICE_HIP, "hip", 80 << 10, configure, generate, hip_compile};
