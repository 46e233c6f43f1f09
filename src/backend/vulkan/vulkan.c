/* Describes the device to the scheduler and the shared templates. */
#include "backend/vulkan/vulkan.h"

#include "backend/gpu/attention/attention.h"

extern const char embedded_vulkan_types[], embedded_vulkan_wide[], embedded_vulkan_math[];

enum {
    MOST_PARTS = 16,
    MANY_QUERIES = 32,
    MOST_STORED_KEYS = 512,
    MOST_IMAGES = 16, /* that every device lets a kernel read */
    MOST_STORED_SCORES = 4 << 20,
    LONGEST_PROLOGUE = 2048,
    MOST_PROLOGUE_WORK = 1 << 21,
    MOST_DEPTHWISE_CHANNELS = 384,
    DEPTHWISE_RESULTS_FOR_A_UNIT = 3072
};

/* Until the scores take too much memory, the products are quicker apart where shared memory is slow, or where fragments
 * can have them. */
static bool takes_attention(AttentionSizes sizes, const void *target) {
    const Gpu *gpu = &((const Vulkan *)target)->gpu;
    bool by_fragments =
        gpu->fragment.rows && sizes.dtype == DT_F16 && sizes.queries >= MANY_QUERIES && sizes.keys <= MOST_STORED_KEYS;
    bool is_small = sizes.groups * sizes.heads * sizes.queries * sizes.keys <= MOST_STORED_SCORES;
    return gpu_takes_attention(sizes, target) && !(is_small && (gpu->keeps_depth || by_fragments));
}

/* Every block along n repeats the prologue, which pays only while a launch costs more. */
static bool takes_prologue(const Node *matmul, const void *target) {
    const Node *a = matmul->sources[0];
    return matmul->dtype == DT_F16 && ((const Vulkan *)target)->gpu.fragment.rows &&
           a->shape.dims[2] <= LONGEST_PROLOGUE && a->count * ceil_div(matmul->shape.dims[2], 64) <= MOST_PROLOGUE_WORK;
}

/* It pays while a thread fetches the whole depth at once, and few blocks repeat that. */
static bool takes_depthwise(const Node *matmul, const Vulkan *vk) {
    const Node *a = matmul->sources[0];
    int64_t depth = a->shape.dims[2];
    return takes_prologue(matmul, vk) && depth % 8 == 0 && depth <= MOST_DEPTHWISE_CHANNELS &&
           matmul->shape.dims[2] <= 64 && a->count <= (int64_t)DEPTHWISE_RESULTS_FOR_A_UNIT * vk->gpu.units;
}

static const Node *adapt(Graph *g, const Node *node, const void *target) {
    const Vulkan *vk = target;
    const Node *in_bytes = vk->target.limits[VULKAN_DOT] ? contract_in_bytes(g, node) : node;
    if (in_bytes != node) return in_bytes;
    if (node->op == OP_MATMUL && takes_depthwise(node, vk)) node = absorb_depthwise(g, node);
    return gpu_adapt(g, node, target);
}

static Gpu gpu_for(Vulkan *vk) {
    const int64_t *limits = vk->target.limits;
    bool is_adreno = vulkan_is_adreno(&vk->target), uses_images = vk->images.longest_side;
    Gpu gpu = {.threads = (int)limits[VULKAN_GROUP],
               .warp = (int)min64(limits[VULKAN_SUBGROUP], limits[VULKAN_GROUP]),
               .units = (int)limits[VULKAN_UNITS],
               .least_lanes = uses_images ? TEXEL : (int)limits[VULKAN_STORES] / 16, /* so that halves fill a store */
               .most_sums = is_adreno || vk->target.kind == VULKAN_MALI ? 16 : 0,
               .keeps_sums = true,
               .has_thin_tiles = true,
               .keeps_depth = is_adreno,
               .images = &vk->images,
               .memory = &glsl_memory,
               .syntax = &glsl_syntax};
    if (!uses_images && limits[VULKAN_ROWS] && limits[VULKAN_COLUMNS] && limits[VULKAN_DEPTH])
        gpu.fragment = (Fragment){(int)limits[VULKAN_ROWS], (int)limits[VULKAN_COLUMNS], (int)limits[VULKAN_DEPTH]};
    return gpu;
}

static void configure(Program *p) {
    Vulkan *vk = NEW(p->job, Vulkan, 1);
    if (!vulkan_target_parse(p->options->name, &vk->target))
        job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is vulkan:gpu", p->options->name);
    const int64_t *limits = vk->target.limits;
    bool uses_images = p->options->images < 0 ? vulkan_is_adreno(&vk->target) : p->options->images;
    bool is_discrete = vk->target.kind == VULKAN_NVIDIA || vk->target.kind == VULKAN_RDNA3;
    vk->images = (Images){uses_images ? limits[VULKAN_IMAGE] : 0, MOST_IMAGES, glsl_read_texel, glsl_write_texel};
    vk->gpu = gpu_for(vk);
    p->traits = (Traits){.distant_input_bytes = is_discrete ? p->options->mapped_bytes : 0,
                         .argument_alignment = VULKAN_ALIGNMENT,
                         .most_operands = (int)limits[VULKAN_BUFFERS] - 2,
                         .packing = gpu_packed_layout,
                         .reads_bytes = limits[VULKAN_DOT],
                         .adapt = adapt,
                         .takes_prologue = takes_prologue,
                         .takes_attention = takes_attention,
                         .reads_transposed = gpu_reads_transposed,
                         .target = vk};
    p->prelude = job_format(p->job, "#version 450\n#define HAS_FP16 %d\n#define HAS_DOT %d\n%s\n%s\n%s",
                            (int)limits[VULKAN_FP16], (int)limits[VULKAN_DOT], embedded_vulkan_types,
                            embedded_vulkan_wide, embedded_vulkan_math);
    vulkan_find_compiler(p);
}

static Part *part_for(Program *p, const Kernel *k) {
    const Vulkan *vk = vulkan_of(p);
    if (!vk->target.limits[VULKAN_FP64] && kernel_uses_f64(k))
        refuse_kernel(p, k, "it computes in float64, which this Vulkan device does not have");
    Gpu *gpu = job_copy(p->job, &vk->gpu, sizeof *gpu);
    const Kernel *given = k;
    k = pad_with_sampler(p, vk->target.limits[VULKAN_DOT] ? in_words(k) : k, gpu);
    Part *part = gpu_best_part(p, k, gpu, vk->target.limits[VULKAN_SHARED]);
    part->kernel = given; /* for profiles */
    return part;
}

static void generate(Program *p, KernelList kernels) {
    Vulkan *vk = vulkan_of(p);
    if (kernels.count < p->kernels.count) vk->images.longest_side = 0; /* a user's kernels take buffers */
    launch_with_images(p, split_attention(p, kernels, &vk->gpu),
                       &(Launcher){part_for, vulkan_add_launch, MOST_PARTS, (int)vk->target.limits[VULKAN_BUFFERS]},
                       &vk->images);
}

const Backend vulkan_backend = {"vulkan", DEVICE_VULKAN, "comp", 0, configure, generate, vulkan_compile};
