/* Describes the device to the scheduler, and joins the kernels of each wave into one launch. */
#include "backend/cuda/cuda.h"

#include "backend/cuda/attention.h"
#include "backend/cuda/layers.h"
#include "backend/cuda/packed.h"
#include "backend/gpu/attention/attention.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

extern const char embedded_cuda_types[], embedded_cuda_pack[], embedded_cuda_quicker[], embedded_cuda_mma[],
    embedded_cuda_wgmma[], embedded_cuda_spans[], embedded_cuda_pipeline[], embedded_cuda_resident[];

enum {
    MOST_PARTS = 16,
    MOST_PARAMETERS = 480, /* a launch takes 4 KB of them */
    MOST_STAGED_BYTES = 4096,
    MOST_PROLOGUE_WORK = 1 << 23,
    MOST_KEYS = 512,
    WGMMA_UNIT_BYTES = 12 << 10,   /* a template of 2 KB takes NVRTC over half a second */
    MOST_SMALL_ATTENTION = 5000000 /* products */
};

bool has_tensor_cores_for(const Cuda *cuda, DType t) {
    return t == DT_F16 ? cuda->architecture >= 75
                       : cuda->architecture >= 80 && (t == DT_BF16 || (t == DT_F32 && cuda->tf32));
}

static bool reads_transposed(const Node *matmul, int operand, const void *target) {
    if (operand == 1) return true;
    if (is_large_matmul(target, matmul)) return has_wgmma_for(target, matmul->dtype);
    return matmul->dtype == DT_F32 && !matmul->sources[1]->constant; /* a warp's loads still fill whole sectors */
}

/* Every block along n repeats the prologue, which pays only while a launch costs more. */
bool is_worth_staging(DType t, int64_t rows, int64_t columns, int64_t depth) {
    return depth * dtype_size(t) <= MOST_STAGED_BYTES && rows * depth * ceil_div(columns, 64) <= MOST_PROLOGUE_WORK;
}

static bool takes_prologue(const Node *matmul, const void *target) {
    const Node *a = matmul->sources[0];
    return has_tensor_cores_for(target, matmul->dtype) && !is_large_matmul(target, matmul) &&
           is_worth_staging(a->dtype, a->shape.dims[0] * a->shape.dims[1], matmul->shape.dims[2], a->shape.dims[2]);
}

static bool takes_scores(const Node *matmul, const Node *scores, const void *target) {
    (void)target;
    return scores->dtype == matmul->dtype && !scores->sources[1]->constant && !matmul->sources[1]->constant &&
           scores->shape.dims[2] <= MOST_KEYS && matmul->shape.dims[2] <= 128;
}

/* A small one stays a matmul's prologue, which shares its launch with other kernels. */
static bool takes_attention(AttentionSizes s, const void *target) {
    int64_t scores = s.groups * s.heads * s.queries * s.keys;
    bool is_small = s.keys <= MOST_KEYS && s.columns <= 128 && scores * (s.depth + s.columns) <= MOST_SMALL_ATTENTION;
    if (tensor_cores_attend(target, s.dtype, s.depth)) return !is_small;
    return gpu_takes_attention(s, target) && !(is_small && has_tensor_cores_for(target, s.dtype));
}

/* A target names no particular card, so this is a common one of each architecture. */
static int usual_multiprocessors(int architecture) {
    return architecture == 87 ? 16 : architecture < 80 ? 40 : architecture == 80 ? 108 : architecture < 90 ? 80 : 132;
}

void cuda_require(Program *p, const char *embedded) {
    Cuda *cuda = (Cuda *)cuda_of(p);
    for (int i = 0; i < cuda->required.count; i++)
        if (cuda->required.items[i] == embedded) return;
    PUSH(p->job, cuda->required, embedded);
    p->prelude = job_format(p->job, "%s\n%s", p->prelude, embedded);
}

void cuda_require_wgmma(Program *p) {
    Cuda *cuda = (Cuda *)cuda_of(p);
    if (cuda->uses_wgmma) return;
    cuda->uses_wgmma = true;
    p->needs = "cuda:sm_90a";
    p->unit_bytes = WGMMA_UNIT_BYTES;
    p->prelude = job_format(p->job, "%s\n%s\n%s\n%s\n%s", p->prelude, embedded_cuda_wgmma, embedded_cuda_spans,
                            embedded_cuda_pipeline, embedded_cuda_resident);
    p->compiler = job_format(p->job, "%s wgmma", p->compiler); /* a user's unit has the same source either way */
}

static void configure(Program *p) {
    static const char prefix[] = "cuda:sm_";
    const char *name = p->options->name;
    char *end = NULL;
    long architecture = strncmp(name, prefix, strlen(prefix)) ? 0 : strtol(name + strlen(prefix), &end, 10);
    if (architecture < 50 || architecture > 999 || (*end && strcmp(name, "cuda:sm_90a") != 0))
        job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is cuda:sm_90", name);
    Cuda *cuda = NEW(p->job, Cuda, 1);
    *cuda = (Cuda){(int)architecture,
                   {.threads = 256,
                    .warp = 32,
                    .units = usual_multiprocessors((int)architecture),
                    .starts_early = architecture >= 90,
                    .keeps_sums = true,
                    .loads_ahead = true,
                    .render_quicker = render_quicker},
                   .shared_bytes = (architecture < 75 ? 48 : 64) << 10,
                   .tf32 = p->options->tf32,
                   .is_nested = p->options->is_nested};
    cuda_find_compiler(p, cuda);
    p->traits = (Traits){.distant_input_bytes = p->options->mapped_bytes,
                         .reads_transposed = reads_transposed,
                         .argument_alignment = 16,
                         .most_operands = MOST_PARAMETERS,
                         .reads_bytes = has_byte_cores(cuda),
                         .packing = gpu_packed_layout,
                         .adapt = cuda_adapt,
                         .target = cuda,
                         .takes_prologue = takes_prologue,
                         .takes_scores = takes_scores,
                         .takes_attention = takes_attention,
                         .stored_for = volume_under};
    p->prelude = job_format(p->job, "%s\n%s\n%s\n%s\n%s\n%s\n%s", embedded_cuda_types, embedded_common_scalar,
                            embedded_cuda_quicker, embedded_cuda_pack, embedded_gpu_pointers, embedded_cuda_mma,
                            embedded_cuda_packed);
}

bool suits_tensor_cores(const Cuda *cuda, const Kernel *k) {
    const Contraction *c = k->product;
    bool narrow_groups = c->g.extent > 1 && c->channels * c->n.extent < 32 && !is_staged(k);
    return multiplies_bytes(c) || (has_tensor_cores_for(cuda, c->dtype) && !narrow_groups);
}

/* Packed fragments cannot be cut off at a live depth. */
static const Kernel *with_weights_unpacked(const Kernel *given) {
    Kernel *k = job_copy(given->exprs->job, given, sizeof *k);
    k->product = job_copy(k->exprs->job, k->product, sizeof *k->product);
    k->product->weights = NULL;
    return k;
}

static Part *part_for(Program *p, const Kernel *k) {
    const Cuda *cuda = cuda_of(p);
    const Contraction *c = k->product;
    if (!c || !suits_tensor_cores(cuda, k))
        return (k->attention ? gpu_attention : gpu_part)(p, k, job_copy(p->job, &cuda->gpu, sizeof cuda->gpu),
                                                         cuda->shared_bytes);
    if (c->k.live && c->weights) return part_for(p, with_weights_unpacked(k));
    bool large = is_large(cuda, c->dtype, c->g.extent, c->m.extent, c->n.extent, c->k.extent, has_weights(c));
    return large ? cuda_large(p, k) : cuda_mma(p, k);
}

static const char *parameter_type(Program *p, Parameter parameter) {
    if (parameter.map) return "const TensorMap &";
    return job_format(p->job, "%s%s *", parameter.written ? "" : "const ", memory_type(parameter.buffer.tensor->dtype));
}

Joined cuda_join(Program *p, PartList parts, const char *block) {
    return join_parts(p, parts, parameter_type, block, "threadIdx.x");
}

void cuda_add_entry(Program *p, Joined joined, int count, int resident) {
    Text source = {.job = p->job};
    uint32_t cluster = joined.launch.persistent_cluster;
    text_printf(&source, "%sextern \"C\" __global__ void __launch_bounds__(%u, %d) %s$(", joined.functions,
                joined.launch.block[0], resident,
                cluster > 1 ? job_format(p->job, "__cluster_dims__(%u) ", cluster) : "");
    for (int i = 0; i < joined.parameters.count; i++) {
        Parameter parameter = joined.parameters.items[i];
        text_printf(&source, "%s%sp%d", i ? ", " : "",
                    parameter.map ? "const __grid_constant__ TensorMap " : parameter_type(p, parameter), i);
    }
    text_printf(&source, ") {\n    extern __shared__ __align__(16) char shared[];\n    LET_NEXT_START();\n%s}\n",
                joined.calls);
    joined.launch.starts_early = cuda_of(p)->architecture >= 90;
    program_add(p, joined.kernels, count, text_string(&source), joined.parameters, joined.launch);
}

static void add_launch(Program *p, PartList parts) {
    Joined joined = cuda_join(p, parts, "blockIdx.x");
    int own_threads = parts.items[0]->own_threads;
    if (own_threads) joined.launch.block[0] = (uint32_t)own_threads;
    cuda_add_entry(p, joined, parts.count, own_threads ? 1 : 2);
}

void cuda_launch_alone(Program *p, const Kernel *k) { add_launch(p, (PartList){(const Part *[]){part_for(p, k)}, 1}); }

/* Weights are expanded just before they are needed, so that one matrix's scratch serves them all. */
static bool launch_apart(Program *p, KernelList *wave, int index) {
    const Kernel *expansion = expand_for_wgmma(p, &wave->items[index]);
    if (expansion) cuda_launch_alone(p, expansion);
    return cuda_launch_attention(p, wave->items[index]) || cuda_launch_wgmma(p, wave, index);
}

static void generate(Program *p, KernelList kernels) {
    if (kernels.count == p->kernels.count) kernels = absorb_into_products(p, kernels);
    kernels = split_attention(p, kernels, &cuda_of(p)->gpu);
    for (int i = 0; i < kernels.count; i++) kernels.items[i] = with_byte_operands(cuda_of(p), kernels.items[i]);
    launch_in_waves(p, kernels, &(Launcher){part_for, add_launch, MOST_PARTS, MOST_PARAMETERS, launch_apart});
}

const Backend cuda_backend = {"cuda", DEVICE_CUDA, "cu", 40 << 10, configure, generate, cuda_compile};
