/* A user's kernel is a unit of its own, and one launch. */
#include "graph/custom.h"

#include "backend/program.h"
#include <string.h>

static const CustomVersion *version_for(const Program *p, const CustomKernel *kernel) {
    for (int i = 0; i < kernel->count; i++)
        if (!strcmp(kernel->items[i].device, p->backend->prefix)) return &kernel->items[i];
    job_fail(p->job, SPRAT_UNSUPPORTED, "custom kernel '%s' has no version for %s", kernel->items[0].entry,
             p->backend->prefix);
}

/* Takes the arguments that plan.h describes, and calls the user's kernel with plain pointers. */
static const char *opencl_entry(const Program *p, const Kernel *k, const char *entry) {
    Text signature = {.job = p->job}, call = signature;
    for (int i = 0; i < k->arguments.count; i++) {
        TensorKind kind = k->arguments.items[i]->kind;
        bool is_port = kind == TENSOR_INPUT || kind == TENSOR_OUTPUT;
        text_printf(&signature, ", %sa%d", is_port ? "global char *" : "uint ", i);
        const char *base = is_port ? "" : kind == TENSOR_CONSTANT ? "weights + " : "scratch + ";
        text_printf(&call, "%s(global void *)(%sa%d)", i ? ", " : "", base, i);
    }
    return job_format(p->job,
                      "kernel void sprat_%s(global uint4 *weights, global uint4 *scratch%s) {\n    %s(%s);\n}\n", entry,
                      text_string(&signature), entry, text_string(&call));
}

/* The driver would read as many arguments as the kernel declares, whatever it is given. */
static const char *cuda_signature_check(const Program *p, const Kernel *k, const char *entry) {
    return job_format(p->job,
                      "template <class F> constexpr int sprat_pointers = 0;\n"
                      "template <class... T> constexpr int sprat_pointers<void(T *...)> = sizeof...(T);\n"
                      "static_assert(sprat_pointers<decltype(%s)> == %d, \"%s must take %d pointers\");\n",
                      entry, k->arguments.count, entry, k->arguments.count);
}

/* A shader starts at main, and its workgroup's size is settled when it is loaded. */
const char *custom_ending(const Program *p, const char *entry) {
    if (p->backend->device != DEVICE_VULKAN) return "";
    return job_format(p->job, "\nlayout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;\n%s",
                      strcmp(entry, "main") ? job_format(p->job, "void main() { %s(); }\n", entry) : "");
}

static int unit_with(Program *p, const char *source) {
    for (int i = 0; i < p->units.count; i++)
        if (!strcmp(p->units.items[i].source, source)) return i;
    PUSH(p->job, p->units, (Unit){.source = source, .is_custom = true});
    return p->units.count - 1;
}

void program_add_custom(Program *p, const Kernel *k) {
    const CustomVersion *version = version_for(p, k->anchor->as.data);
    Routine *routine = NEW(p->job, Routine, 1);
    *routine = (Routine){.symbol = version->entry};
    const char *ending = "";
    if (p->backend->device == DEVICE_CUDA || p->backend->device == DEVICE_HIP)
        ending = cuda_signature_check(p, k, version->entry);
    if (p->backend->device == DEVICE_OPENCL) {
        ending = opencl_entry(p, k, version->entry);
        routine->symbol = job_format(p->job, "sprat_%s", version->entry);
    }
    if (p->backend->device == DEVICE_VULKAN) /* each size of workgroup is a module of its own */
        ending = job_format(p->job, "%s/* %u %u %u */\n", custom_ending(p, version->entry), version->block[0],
                            version->block[1], version->block[2]);
    routine->unit = unit_with(p, job_format(p->job, "%s\n%s", version->source, ending));

    Call call = {.routine = routine};
    call.launch = (Launch){.local_bytes = version->local_bytes,
                           .summary = job_format(p->job, "custom %s", version->entry),
                           .origins = k->origins};
    memcpy(call.launch.grid, version->grid, sizeof call.launch.grid);
    memcpy(call.launch.block, version->block, sizeof call.launch.block);
    for (int i = 0; i < k->arguments.count; i++) {
        const Tensor *tensor = k->arguments.items[i];
        PUSH(p->job, call.parameters, (Parameter){.buffer.tensor = tensor, .written = i == k->arguments.count - 1});
        call.launch.bytes += (uint64_t)(tensor->count * dtype_size(tensor->dtype));
    }
    PUSH(p->job, p->calls, call);
}
