/* Describes the device to the scheduler, and writes each launch's entry point. */
#include "backend/opencl/opencl.h"

#include "backend/gpu/attention/attention.h"
#include <inttypes.h>
#include <string.h>

extern const char embedded_opencl_types[];

enum {
    MOST_PARTS = 8, /* every device lets a kernel write this many images */
    MOST_LOOPED_SCORES = 16 << 20,
    HANDLE_BYTES = 8,
    OFFSET_BYTES = 4
};

static int most_arguments(const Opencl *cl) {
    return (int)cl->target.limits[LIMIT_ARGUMENTS] / HANDLE_BYTES - OPENCL_FIXED_ARGUMENTS;
}

/* OpenCL's math functions have one name for every type. */
static const char *math_names(Program *p) {
    Text text = {.job = p->job};
    text_append(&text, "#define fabsf fabs\n#define fmodf fmod\n#define powf pow\n");
    for (Op op = 0; op_is_math(op); op++) text_printf(&text, "#define %sf %s\n", op_info[op].name, op_info[op].name);
    return text_string(&text);
}

/* As loops, the products are quicker apart, until the scores take too much memory. */
static bool takes_attention(AttentionSizes sizes, const void *target) {
    int64_t scores = sizes.groups * sizes.heads * sizes.queries * sizes.keys;
    return gpu_takes_attention(sizes, target) &&
           (!((const Opencl *)target)->runs_as_loops || scores > MOST_LOOPED_SCORES);
}

static void configure(Program *p) {
    Opencl *cl = NEW(p->job, Opencl, 1);
    if (!opencl_target_parse(p->options->name, &cl->target))
        job_fail(p->job, SPRAT_UNSUPPORTED, "there is no target '%s'; one is opencl:gpu", p->options->name);
    const int64_t *limits = cl->target.limits;
    bool uses_images =
        limits[LIMIT_IMAGE] && (p->options->images < 0 ? cl->target.kind == OPENCL_ADRENO : p->options->images);
    cl->images = (Images){uses_images ? limits[LIMIT_IMAGE] : 0, (int)limits[LIMIT_IMAGES], opencl_read_texel,
                          opencl_write_texel};
    cl->runs_as_loops = cl->target.kind == OPENCL_CPU && !uses_images;
    cl->gpu = (Gpu){.threads = 1,
                    .warp = 1,
                    .units = (int)limits[LIMIT_UNITS],
                    .least_lanes = uses_images ? 4 : 1,
                    .most_sums = cl->target.kind == OPENCL_ADRENO ? 16 : 0,
                    .keeps_rows = cl->runs_as_loops,
                    .memory = &opencl_memory,
                    .images = &cl->images,
                    .before_lanes = cl->runs_as_loops ? opencl_vector_math : NULL};
    while (2 * (int64_t)cl->gpu.threads <= limits[LIMIT_GROUP]) cl->gpu.threads *= 2;
    p->traits = (Traits){.widens_halves = cl->runs_as_loops,
                         .argument_alignment = OPENCL_OFFSET_UNIT,
                         .most_operands = most_arguments(cl) - 2,
                         .packing = gpu_packed_layout,
                         .adapt = gpu_adapt,
                         .takes_attention = takes_attention,
                         .target = cl};
    p->prelude = job_format(p->job, "%s\n%s\n%s\n%s", embedded_opencl_types, math_names(p), embedded_common_scalar,
                            embedded_gpu_pointers);
}

static Part *part_for(Program *p, const Kernel *k) {
    const Opencl *cl = opencl_of(p);
    if (!cl->target.limits[LIMIT_FP64] && kernel_uses_f64(k))
        refuse_kernel(p, k, "it computes in float64, which this OpenCL device does not have");
    Gpu *gpu = job_copy(p->job, &cl->gpu, sizeof *gpu);
    k = pad_with_sampler(p, k, gpu);
    if (cl->runs_as_loops && (k->product || k->attention || k->reductions.count)) gpu->threads = 1;
    if (cl->runs_as_loops && k->product) return opencl_contract_in_registers(p, k, gpu);
    return (k->attention ? gpu_attention : gpu_part)(p, k, gpu, cl->target.limits[LIMIT_LOCAL]);
}

static const char *pointer_type(Program *p, Parameter parameter) {
    return job_format(p->job, "%sglobal %s *", parameter.written ? "" : "const ",
                      memory_type(parameter.buffer.tensor->dtype));
}

static const char *parameter_type(Program *p, Parameter parameter) {
    if (is_image(parameter)) return parameter.written ? "write_only image2d_t " : "read_only image2d_t ";
    return pointer_type(p, parameter);
}

/* An entry point's arguments, and the lines that make its parts' parameters of them. */
typedef struct {
    Text signature, pointers;
    ParameterList arguments;
    int64_t bytes;
} Entry;

static void add_argument(Program *p, Entry *entry, Parameter argument, const char *declaration, int64_t bytes) {
    text_printf(&entry->signature, ", %s", declaration);
    entry->bytes = round_up(entry->bytes, bytes) + bytes;
    PUSH(p->job, entry->arguments, argument);
}

/* A port is passed once, however many parts of it the launch uses. */
static int port_argument(Program *p, Entry *entry, Parameter parameter) {
    int i = 0;
    while (i < entry->arguments.count && entry->arguments.items[i].buffer.tensor != parameter.buffer.tensor) i++;
    if (i == entry->arguments.count)
        add_argument(p, entry, (Parameter){.buffer.tensor = parameter.buffer.tensor},
                     job_format(p->job, "global char *port%d", i), HANDLE_BYTES);
    entry->arguments.items[i].written |= parameter.written;
    return i;
}

static void add_parameter(Program *p, Entry *entry, Parameter parameter, int number) {
    const Tensor *tensor = parameter.buffer.tensor;
    if (is_image(parameter)) {
        Parameter image = {.buffer.tensor = tensor,
                           .written = parameter.written,
                           .image_width = image_width(&opencl_of(p)->images, tensor)};
        add_argument(p, entry, image, job_format(p->job, "%sp%d", parameter_type(p, parameter), number), HANDLE_BYTES);
        return;
    }
    const char *type = pointer_type(p, parameter);
    text_printf(&entry->pointers, "    %sp%d = (%s)", type, number, type);
    if (tensor->kind == TENSOR_INPUT || tensor->kind == TENSOR_OUTPUT) {
        text_printf(&entry->pointers, "port%d + %" PRId64 ";\n", port_argument(p, entry, parameter),
                    parameter.buffer.base);
    } else {
        add_argument(p, entry, parameter, job_format(p->job, "u32 offset%d", number), OFFSET_BYTES);
        text_printf(&entry->pointers, "(%s + offset%d);\n", tensor->kind == TENSOR_CONSTANT ? "weights" : "scratch",
                    number);
    }
}

static void add_launch(Program *p, PartList parts) {
    Opencl *cl = opencl_of(p);
    Joined joined = join_parts(p, parts, parameter_type, "block", "thread");
    check_images(p, &cl->images, joined.parameters);
    Text source = {.job = p->job};
    Entry entry = {source, source, .bytes = (int64_t)OPENCL_FIXED_ARGUMENTS * HANDLE_BYTES};
    for (int i = 0; i < joined.parameters.count; i++) add_parameter(p, &entry, joined.parameters.items[i], i);
    if (entry.bytes > cl->target.limits[LIMIT_ARGUMENTS])
        refuse_kernel(p, joined.kernels[0], "its kernel takes more tensors than this OpenCL device can pass to one");

    bool needs_f64 = false;
    for (int i = 0; i < parts.count; i++) needs_f64 |= kernel_uses_f64(joined.kernels[i]);
    if (needs_f64)
        text_append(&source, "#ifdef NO_F64\n#error $() needs float64, which this device does not have\n#endif\n");
    Launch *launch = &joined.launch;
    uint32_t threads = launch->block[0];
    if (cl->runs_as_loops) launch->block[0] = 1;
    text_printf(&source,
                "%skernel __attribute__((reqd_work_group_size(%u, 1, 1)))\n"
                "void $(const global uint4 *restrict weights, global uint4 *scratch%s) {\n%s",
                joined.functions, launch->block[0], text_string(&entry.signature), text_string(&entry.pointers));
    if (launch->local_bytes) text_printf(&source, "    local uint4 room[%u];\n", launch->local_bytes / 16);
    text_printf(&source, "    local char *shared = %s;\n    const i32 block = get_group_id(0);\n",
                launch->local_bytes ? "(local char *)room" : "0");
    if (cl->runs_as_loops)
        text_printf(&source, "    for (i32 thread = 0; thread < %u; thread++)\n%s}\n", threads, joined.calls);
    else
        text_printf(&source, "    const i32 thread = get_local_id(0);\n%s}\n", joined.calls);
    program_add(p, joined.kernels, parts.count, text_string(&source), entry.arguments, *launch);
}

static void generate(Program *p, KernelList kernels) {
    Opencl *cl = opencl_of(p);
    if (kernels.count < p->kernels.count) cl->images.longest_side = 0; /* a user's kernels take buffers */
    launch_with_images(p, split_attention(p, kernels, &cl->gpu),
                       &(Launcher){part_for, add_launch, MOST_PARTS, most_arguments(cl)}, &cl->images);
}

/* A driver takes long to start on each unit, and builds one at a time. */
const Backend opencl_backend = {"opencl", DEVICE_OPENCL, "cl", INT32_MAX, configure, generate, keep_source};
