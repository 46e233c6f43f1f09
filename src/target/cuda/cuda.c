/* Describes the device to the scheduler, and joins the kernels of each wave into one launch. */
#include "target/cuda/cuda.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

extern const char embedded_cuda_types[], embedded_cuda_pack[], embedded_cuda_mma[];

enum {
    MAPPED_INPUT_BYTES = 1 << 20, /* the runtime's default for reading an input in host memory */
    MOST_PARTS = 16,
    MOST_PARAMETERS = 480, /* a launch takes 4 KB of them */
    MOST_STAGED_BYTES = 4096,
    MOST_PROLOGUE_WORK = 1 << 23,
    MOST_KEYS = 512
};

bool has_tensor_cores_for(const Cuda *cuda, DType t) {
    return t == DT_F16 ? cuda->architecture >= 75
                       : cuda->architecture >= 80 && (t == DT_BF16 || (t == DT_F32 && cuda->tf32));
}

/* Every block along n repeats the prologue, which pays only while a launch costs more. */
static bool takes_prologue(const Node *matmul, const void *target) {
    const Node *a = matmul->sources[0];
    return has_tensor_cores_for(target, matmul->dtype) &&
           a->shape.dims[2] * dtype_size(a->dtype) <= MOST_STAGED_BYTES &&
           a->count * ceil_div(matmul->shape.dims[2], 64) <= MOST_PROLOGUE_WORK;
}

static bool takes_scores(const Node *matmul, const Node *scores, const void *target) {
    (void)target;
    return scores->dtype == matmul->dtype && !scores->sources[1]->constant && !matmul->sources[1]->constant &&
           scores->shape.dims[2] <= MOST_KEYS && matmul->shape.dims[2] <= 128;
}

/* A fragment is 16 bytes of one pixel, so a first layer's three channels are padded to fill one. */
static const Node *adapt(Graph *g, const Node *node, const void *target) {
    if (node->op != OP_CONV || !has_tensor_cores_for(target, node->dtype) || node->sources[1]->shape.dims[0] > 1)
        return node;
    int64_t channels = node->sources[0]->shape.dims[3],
            missing = round_up(channels, step_depth(node->dtype) / 4) - channels;
    const int64_t none[5] = {0}, after[5] = {[3] = missing};
    return node_conv(g, node_pad(g, node->sources[0], none, after, (Scalar){0}),
                     node_pad(g, node->sources[1], none, after, (Scalar){0}), node->as.window);
}

/* A target names no particular card, so this is a common one of each architecture. */
static int usual_multiprocessors(int architecture) {
    return architecture == 87 ? 16 : architecture < 80 ? 40 : architecture == 80 ? 108 : architecture < 90 ? 80 : 132;
}

static void configure(Program *p) {
    static const char prefix[] = "cuda:sm_";
    const char *name = p->options->name;
    char *end = NULL;
    long architecture = strncmp(name, prefix, strlen(prefix)) ? 0 : strtol(name + strlen(prefix), &end, 10);
    if (architecture < 50 || architecture > 999 || *end)
        job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is cuda:sm_90", name);
    Cuda *cuda = NEW(p->job, Cuda, 1);
    *cuda = (Cuda){(int)architecture,
                   {.threads = 256, .warp = 32, .units = usual_multiprocessors((int)architecture)},
                   .shared_bytes = (architecture < 75 ? 48 : 64) << 10,
                   .tf32 = p->options->tf32};
    cuda_find_compiler(p, cuda);
    p->traits = (Traits){.distant_input_bytes = MAPPED_INPUT_BYTES,
                         .reads_b_transposed = true,
                         .argument_alignment = 16,
                         .adapt = adapt,
                         .target = cuda,
                         .takes_prologue = takes_prologue,
                         .takes_scores = takes_scores};
    p->prelude = job_format(p->job, "%s\n%s\n%s\n%s", embedded_cuda_types, embedded_common_scalar, embedded_cuda_pack,
                            embedded_cuda_mma);
}

static Part *part_for(Program *p, const Kernel *k) {
    const Cuda *cuda = cuda_of(p);
    if (k->kind != KERNEL_CONTRACT) return (k->line ? gpu_line : gpu_map)(p, k, &cuda->gpu);
    const Contraction *c = k->product;
    bool narrow_groups = c->g.extent > 1 && c->channels * c->n.extent < 32 && !k->reductions.count && !k->scores;
    return has_tensor_cores_for(cuda, c->dtype) && !narrow_groups ? cuda_mma(p, k) : gpu_contract(p, k, &cuda->gpu);
}

static void print_parameters(Text *text, ParameterList parameters, int first) {
    for (int i = 0; i < parameters.count; i++)
        text_printf(text, "%s%s%s *p%d", first + i ? ", " : "", parameters.items[i].written ? "" : "const ",
                    memory_type(parameters.items[i].buffer.tensor->dtype), first + i);
}

typedef LIST(const Part *) PartList;

/* Each part takes its own range of the grid. */
static void add_launch(Program *p, PartList parts) {
    const Cuda *cuda = cuda_of(p);
    Text source = {.job = p->job}, signature = source, calls = source;
    const Kernel **kernels = NEW(p->job, const Kernel *, parts.count);
    ParameterList all = {0};
    Launch launch = {
        .grid = {0, 1, 1}, .block = {(uint32_t)cuda->gpu.threads, 1, 1}, .starts_early = cuda->architecture >= 90};
    for (int i = 0; i < parts.count; i++) {
        const Part *part = parts.items[i];
        ParameterList own = part->emitter.parameters;
        kernels[i] = part->kernel;
        text_printf(&source, "INLINE void $_%d(", i);
        print_parameters(&source, own, 0);
        text_printf(&source, ", i32 block, i32 thread, char *shared) {\n%s}\n", text_string(&part->emitter.text));
        print_parameters(&signature, own, all.count);
        text_append(&calls, "    ");
        if (i + 1 < parts.count) text_printf(&calls, "if (blockIdx.x < %" PRId64 ") ", launch.grid[0] + part->blocks);
        text_printf(&calls, "return $_%d(", i);
        for (int j = 0; j < own.count; j++) {
            text_printf(&calls, "p%d, ", all.count);
            PUSH(p->job, all, own.items[j]);
        }
        text_printf(&calls, "blockIdx.x - %u, threadIdx.x, shared);\n", launch.grid[0]);
        launch.grid[0] += (uint32_t)part->blocks;
        launch.local_bytes = (uint32_t)max64(launch.local_bytes, part->shared_bytes);
    }
    text_printf(&source, "extern \"C\" __global__ void __launch_bounds__(%d, 2) $(%s) {\n", cuda->gpu.threads,
                text_string(&signature));
    text_printf(&source, "    extern __shared__ __align__(16) char shared[];\n    LET_NEXT_START();\n%s}\n",
                text_string(&calls));
    program_add(p, kernels, parts.count, text_string(&source), all, launch);
}

static void generate(Program *p, KernelList kernels) {
    WaveList waves = group_into_waves(p, kernels);
    for (int w = 0; w < waves.count; w++) {
        PartList parts = {0};
        int parameters = 0;
        for (int i = 0; i < waves.items[w].count; i++) {
            const Part *part = part_for(p, waves.items[w].items[i]);
            int more = part->emitter.parameters.count;
            if (parts.count == MOST_PARTS || (parts.count && parameters + more > MOST_PARAMETERS)) {
                add_launch(p, parts);
                parts.count = parameters = 0;
            }
            PUSH(p->job, parts, part);
            parameters += more;
        }
        add_launch(p, parts);
    }
}

const Backend cuda_backend = {"cuda", DEVICE_CUDA, "cu", 40 << 10, configure, generate, cuda_compile};
