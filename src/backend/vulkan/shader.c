/* Joins parts into one shader. A GLSL function takes no buffer and no shared array, so those are the shader's, and
 * macros give each part its own names for them. */
#include "backend/vulkan/vulkan.h"

#include <inttypes.h>
#include <string.h>

extern const char embedded_vulkan_doubles[], embedded_vulkan_math[], embedded_vulkan_matrices[];

typedef struct {
    Program *p;
    ParameterList bindings;
    LIST(SharedArray) arrays;      /* parts share those of one name and type */
    bool is_coherent;              /* threads read what others in their block wrote to a buffer */
    Text functions, choice, calls; /* `choice` adds up to the number of a block's part */
    int count;
    int64_t blocks;
} Joining;

static int binding_for(Joining *j, Parameter parameter) {
    int i = 0;
    while (i < j->bindings.count && (j->bindings.items[i].buffer.tensor != parameter.buffer.tensor ||
                                     j->bindings.items[i].buffer.base != parameter.buffer.base))
        i++;
    if (i == j->bindings.count) PUSH(j->p->job, j->bindings, parameter);
    j->bindings.items[i].written |= parameter.written;
    j->bindings.items[i].accesses |= parameter.accesses;
    return i;
}

static int array_for(Joining *j, SharedArray array) {
    int i = 0;
    while (i < j->arrays.count &&
           (j->arrays.items[i].dtype != array.dtype || j->arrays.items[i].takes_fragments != array.takes_fragments ||
            strcmp(j->arrays.items[i].name, array.name) != 0))
        i++;
    if (i == j->arrays.count) PUSH(j->p->job, j->arrays, array);
    j->arrays.items[i].count = max64(j->arrays.items[i].count, array.count);
    return i;
}

static void rename_for_part(Joining *j, Text *ending, const char *own, const char *shaders) {
    text_printf(&j->functions, "#define %s %s\n", own, shaders);
    text_printf(ending, "#undef %s\n", own);
}

static void add_function(Joining *j, const char *body, int64_t blocks) {
    text_printf(&j->functions, "void part%d(const i32 block, const i32 thread) {\n%s}\n", j->count, body);
    if (j->count) text_printf(&j->choice, " + i32(block >= %" PRId64 ")", j->blocks);
    text_printf(&j->calls, "    case %d: part%d(block - %" PRId64 ", thread); break;\n", j->count, j->count, j->blocks);
    j->count++;
    j->blocks += blocks;
}

static void add_part(Joining *j, const Part *part) {
    Text ending = {.job = j->p->job};
    for (int i = 0; i < part->emitter.parameters.count; i++) {
        Parameter parameter = part->emitter.parameters.items[i];
        int binding = binding_for(j, parameter);
        if (is_image(parameter)) rename_for_part(j, &ending, FORMAT("p%d", i), FORMAT("image%d", binding));
        for (unsigned bytes = 1; bytes <= parameter.accesses; bytes *= 2)
            if (parameter.accesses & bytes)
                rename_for_part(j, &ending, FORMAT("p%d_%u", i, bytes), FORMAT("buffer%d_%u", binding, bytes));
    }
    for (const SharedArray *array = part->shared.items; array && array < part->shared.items + part->shared.count;
         array++)
        rename_for_part(j, &ending, array->name, FORMAT("shared%d", array_for(j, *array)));
    add_function(j, text_string(&part->emitter.text), part->blocks);
    text_append(&j->functions, text_string(&ending));
    j->is_coherent |= part->kernel->line && part->kernel->line->op == OP_SUPPRESS;
}

/* Returns their bytes. Those that fragments reach must start on 16 bytes, which only a vector type promises. Nothing
 * else is narrower than a word. */
static int64_t declare_arrays(const Joining *j, Text *source) {
    int64_t bytes = 0;
    for (int i = 0; i < j->arrays.count; i++) {
        SharedArray array = j->arrays.items[i];
        bool has_halves = array.dtype == DT_F16;
        const char *vector = has_halves ? "HALVES" : array.takes_fragments ? "f32x4" : NULL;
        int64_t size = round_up(array.count * (has_halves ? 2 : max64(dtype_size(array.dtype), 4)), 16);
        text_printf(source, "shared %s shared%d[%" PRId64 "];\n", vector ? vector : value_type(array.dtype), i,
                    vector ? size / 16 : array.count);
        bytes += size;
    }
    return bytes;
}

static void declare_binding(const Joining *j, int number, Text *source) {
    Parameter parameter = j->bindings.items[number];
    if (is_image(parameter) && parameter.written)
        text_printf(source, "layout(binding = %d, rgba%df) uniform writeonly image2D image%d;\n", number,
                    8 * dtype_size(parameter.buffer.tensor->dtype), number);
    else if (is_image(parameter))
        text_printf(source, "layout(binding = %d) uniform sampler2D image%d;\n", number, number);
    const char *qualifier = !parameter.written ? "readonly restrict " : j->is_coherent ? "coherent " : "";
    for (unsigned bytes = 1; bytes <= parameter.accesses; bytes *= 2)
        if (parameter.accesses & bytes)
            text_printf(source, "layout(binding = %d) %sbuffer Buffer%d_%u { %s buffer%d_%u[]; };\n", number, qualifier,
                        number, bytes, glsl_piece_type(bytes), number, bytes);
}

/* What only some shaders need of the prelude. */
static void add_extras(const Joining *j, PartList parts, Text *source) {
    bool has_doubles = false, has_matrices = false;
    for (int i = 0; i < parts.count; i++) has_doubles |= kernel_uses_f64(parts.items[i]->kernel);
    for (int i = 0; i < j->arrays.count; i++) has_matrices |= j->arrays.items[i].dtype == DT_F16;
    if (has_doubles) text_printf(source, "%s\n%s\n", embedded_vulkan_doubles, embedded_vulkan_math);
    if (has_matrices) text_printf(source, "%s\n", embedded_vulkan_matrices);
}

/* A grid that is too long for one axis is folded. A chain of ifs would miss the instruction cache at each of them. */
static void add_main(const Joining *j, Launch *launch, Text *source) {
    launch->grid[1] = (uint32_t)max64(ceil_div(j->blocks, VULKAN_LONGEST_GRID), 1);
    launch->grid[0] = (uint32_t)ceil_div(j->blocks, launch->grid[1]);
    text_printf(source, "layout(local_size_x = %u) in;\nvoid main() {\n", launch->block[0]);
    text_append(source, "    const i32 thread = i32(gl_LocalInvocationID.x), block = i32(gl_WorkGroupID.x");
    if (launch->grid[1] > 1)
        text_printf(source, " + gl_WorkGroupID.y * %u);\n    if (block >= %" PRId64 ") return;\n", launch->grid[0],
                    j->blocks);
    else
        text_append(source, ");\n");
    text_printf(source, "    switch (0%s) {\n%s    }\n}\n", text_string(&j->choice), text_string(&j->calls));
}

static ParameterList arguments_of(const Joining *j) {
    for (Parameter *each = j->bindings.items; each && each < j->bindings.items + j->bindings.count; each++) {
        if (!is_image(*each)) continue;
        each->buffer.base = 0;
        each->image_width = image_width(&vulkan_of(j->p)->images, each->buffer.tensor);
    }
    return j->bindings;
}

void vulkan_add_launch(Program *p, PartList parts) {
    Vulkan *vk = vulkan_of(p);
    Text source = {.job = p->job};
    Joining j = {p, .functions = source, .choice = source, .calls = source};
    const Kernel **kernels = NEW(p->job, const Kernel *, parts.count);
    Launch launch = {.grid = {1, 1, 1}, .block = {(uint32_t)parts.items[0]->gpu->threads, 1, 1}};
    for (int i = 0; i < parts.count; i++) {
        add_part(&j, parts.items[i]);
        kernels[i] = parts.items[i]->kernel;
        launch.image_reads += (uint32_t)parts.items[i]->image_reads;
    }
    add_extras(&j, parts, &source);
    launch.local_bytes = (uint32_t)declare_arrays(&j, &source);
    if (parts.count > 1 && launch.local_bytes > vk->target.limits[VULKAN_SHARED]) {
        int first = parts.count / 2;
        vulkan_add_launch(p, (PartList){.items = parts.items, .count = first});
        vulkan_add_launch(p, (PartList){.items = parts.items + first, .count = parts.count - first});
        return;
    }
    check_images(p, &vk->images, j.bindings);
    int buffers = 0;
    for (int i = 0; i < j.bindings.count; i++) {
        declare_binding(&j, i, &source);
        buffers += !is_image(j.bindings.items[i]);
    }
    if (buffers > vk->target.limits[VULKAN_BUFFERS])
        refuse_kernel(p, kernels[0], "its kernel takes more tensors than this Vulkan device can pass to one");
    text_append(&source, text_string(&j.functions));
    add_main(&j, &launch, &source);
    program_add(p, kernels, parts.count, text_string(&source), arguments_of(&j), launch);
}
