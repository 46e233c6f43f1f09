/* Building a plan's modules: from the stored binary if this very driver made it, or else from source. */
#include "device/opencl/state.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int build(const ClDevice *gpu, void *program) {
    const char *options =
        gpu->divides_exactly ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    return gpu->cl.clBuildProgram(program, 1, &gpu->id, options, NULL, NULL);
}

static void *build_from_binary(const ClDevice *gpu, Bytes stored) {
    size_t prefix = strlen(gpu->driver) + 1, size = stored.size - prefix;
    if (stored.size <= prefix || memcmp(stored.data, gpu->driver, prefix) != 0) return NULL;
    const unsigned char *binary = (const unsigned char *)stored.data + prefix;
    void *program = gpu->cl.clCreateProgramWithBinary(gpu->context, 1, &gpu->id, &size, &binary, NULL, &(int){0});
    if (!program || !build(gpu, program)) return program;
    gpu->cl.clReleaseProgram(program);
    return NULL;
}

/* Compilers write "file:LINE:COLUMN: error". Returns the start of the log's first such line, or of the log. */
static const char *first_error(const char *log, long *line) {
    const char *error = strstr(log, "error"), *start = error ? error : log;
    while (start > log && start[-1] != '\n') start--;
    for (const char *colon = start; (colon = strchr(colon, ':')) && !*line; colon++)
        *line = strtol(colon + 1, NULL, 10);
    return start;
}

/* The module's kernel that begins last before a line of its source, or else its first. A kernel begins with the
 * functions for its parts, which are called symbol_0 and so on. */
static const Launch *kernel_at_line(const Plan *plan, uint32_t module, long line) {
    const char *source = plan->modules[module].portable.data, *end = source, *latest = NULL;
    while (line-- > 0 && *end) end = strchrnul(end + 1, '\n');
    const Launch *found = NULL;
    for (const Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++) {
        if (launch->module != module) continue;
        const char *at = source;
        while (*launch->symbol && (at = strstr(at, launch->symbol)) && !strchr("(_", at[strlen(launch->symbol)])) at++;
        bool is_later = at && at <= end && (!latest || at > latest);
        if (is_later) latest = at;
        if (is_later || !found) found = launch;
    }
    return found;
}

static sprat_status report_build(const ClDevice *gpu, const Plan *plan, uint32_t module, void *program, int result,
                                 sprat_error *err) {
    size_t size = 0;
    gpu->cl.clGetProgramBuildInfo(program, gpu->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (!log) return out_of_memory(err);
    gpu->cl.clGetProgramBuildInfo(program, gpu->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    long line = 0;
    const char *reason = first_error(log, &line);
    const Launch *launch = kernel_at_line(plan, module, line);
    error_set(err, SPRAT_DEVICE_FAILED, "%s cannot build kernel %s (%s), with OpenCL error %d: %s",
              gpu->device.facts.description, launch ? launch->symbol : "?", launch ? launch->summary : "", result,
              reason);
    free(log);
    return SPRAT_DEVICE_FAILED;
}

static sprat_status build_module(const ClDevice *gpu, const Plan *plan, uint32_t module, void **program,
                                 sprat_error *err) {
    const OpenCl *cl = &gpu->cl;
    if ((*program = build_from_binary(gpu, plan->modules[module].binary))) return SPRAT_OK;
    const char *source = plan->modules[module].portable.data;
    if (!source) return error_set(err, SPRAT_DAMAGED, "the plan has a module with no source");
    TRY(CL_MAKE(*program, clCreateProgramWithSource, gpu->context, 1, &source, NULL));
    int result = build(gpu, *program);
    return result ? report_build(gpu, plan, module, *program, result, err) : SPRAT_OK;
}

/* ---- What would otherwise fail only in a session, too late to take another device ---- */

static double group_size(const Launch *launch) {
    return (double)launch->block[0] * launch->block[1] * launch->block[2];
}

static sprat_status check_launch(const ClDevice *gpu, const Launch *launch, sprat_error *err) {
    static const char *const needs[] = {[LIMIT_GROUP] = "items in a work-group",
                                        [LIMIT_LOCAL] = "bytes of local memory",
                                        [LIMIT_ARGUMENTS] = "bytes of arguments",
                                        [LIMIT_IMAGE] = "texels on a side of an image",
                                        [LIMIT_IMAGES] = "images"};
    double wanted[COUNT(needs)] = {[LIMIT_GROUP] = group_size(launch),
                                   [LIMIT_LOCAL] = launch->local_bytes,
                                   [LIMIT_ARGUMENTS] = OPENCL_FIXED_ARGUMENTS * gpu->pointer_bytes};
    for (uint32_t i = 0; i < launch->argument_count; i++) {
        const Argument *a = &launch->arguments[i];
        bool is_port = a->space >= SPACE_INPUT;
        wanted[LIMIT_ARGUMENTS] += is_port || a->image_width ? gpu->pointer_bytes : (int)sizeof(uint32_t);
        wanted[LIMIT_IMAGES] += a->image_width > 0;
        wanted[LIMIT_IMAGE] = fmax(wanted[LIMIT_IMAGE], fmax(a->image_width, a->image_height));
        if (a->offset % OPENCL_OFFSET_UNIT || a->offset / OPENCL_OFFSET_UNIT > (is_port ? 0 : UINT32_MAX))
            return error_set(err, SPRAT_UNSUPPORTED, "kernel %s has an argument at an offset that it cannot take",
                             launch->symbol);
    }
    for (int i = 0; i < COUNT(needs); i++)
        if (wanted[i] > (double)gpu->reported.limits[i])
            return error_set(err, SPRAT_UNAVAILABLE, "kernel %s (%s) needs %.0f %s, and the device allows %" PRId64,
                             launch->symbol, launch->summary, wanted[i], needs[i], gpu->reported.limits[i]);
    return SPRAT_OK;
}

/* A kernel that takes many registers gets a smaller work-group than the device's largest. */
static sprat_status check_built_kernel(const ClDevice *gpu, const Launch *launch, void *program, sprat_error *err) {
    enum { LARGEST_BELIEVED = 255 }; /* NVIDIA's driver says 256 of kernels that it runs with 1024 */
    const OpenCl *cl = &gpu->cl;
    if (group_size(launch) <= 1) return SPRAT_OK;
    void *kernel = NULL;
    size_t allowed = 0;
    TRY(CL_MAKE(kernel, clCreateKernel, program, launch->symbol));
    sprat_status status =
        CL(clGetKernelWorkGroupInfo, kernel, gpu->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof allowed, &allowed, NULL);
    cl->clReleaseKernel(kernel);
    if (status != SPRAT_OK || allowed > LARGEST_BELIEVED || group_size(launch) <= (double)allowed) return status;
    return error_set(err, SPRAT_UNAVAILABLE,
                     "it needs %.0f items in a work-group, and the device allows it %zu: compile for %s,group=%zu",
                     group_size(launch), allowed, gpu->device.facts.target, allowed);
}

static sprat_status check_scratch(const ClDevice *gpu, const Plan *plan, sprat_error *err) {
    uint64_t size = plan_buffer_bytes(plan, SPACE_SCRATCH);
    if (size <= gpu->largest_buffer) return SPRAT_OK;
    void *trial = NULL;
    TRY(cl_create_buffer(gpu, CL_MEM_READ_WRITE, (Bytes){NULL, size}, &trial, err));
    gpu->cl.clReleaseMemObject(trial);
    return SPRAT_OK;
}

sprat_status opencl_load(Device *device, const Plan *plan, void **result, sprat_error *err) {
    if (cl_is_forked()) return cl_refuse_fork(err);
    const ClDevice *gpu = (const ClDevice *)device;
    ClCode *code = *result = calloc(1, sizeof *code);
    if (!code || !(code->programs = calloc(plan->module_count + 1, sizeof *code->programs))) return out_of_memory(err);
    code->plan = plan;
    for (uint32_t i = 0; i < plan->launch_count; i++) TRY(check_launch(gpu, &plan->launches[i], err));
    TRY(check_scratch(gpu, plan, err));
    for (uint32_t i = 0; i < plan->module_count; i++) TRY(build_module(gpu, plan, i, &code->programs[i], err));
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        TRY(name_kernel(launch, check_built_kernel(gpu, launch, code->programs[launch->module], err), err));
    }
    return images_create(gpu, plan, SPACE_WEIGHTS, &code->weight_images, err);
}

void opencl_unload(Device *device, void *handle) {
    ClCode *code = handle;
    if (!code || cl_is_forked()) return;
    for (int i = 0; code->programs && code->programs[i]; i++)
        ((ClDevice *)device)->cl.clReleaseProgram(code->programs[i]);
    images_release((ClDevice *)device, &code->weight_images);
    free(code->programs);
    free(code);
}

/* The binary only saves time, so there is none, and no error, if the driver will not give one. */
sprat_status opencl_built_binary(Device *device, void *handle, uint32_t module, Bytes *binary, sprat_error *err) {
    if (cl_is_forked()) return cl_refuse_fork(err);
    const ClDevice *gpu = (const ClDevice *)device;
    const OpenCl *cl = &gpu->cl;
    void *program = ((ClCode *)handle)->programs[module];
    unsigned devices = 0;
    size_t size = 0, prefix = strlen(gpu->driver) + 1;
    if (cl->clGetProgramInfo(program, CL_PROGRAM_NUM_DEVICES, sizeof devices, &devices, NULL) || devices != 1 ||
        cl->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size)
        return SPRAT_OK;
    char *stored = malloc(prefix + size);
    if (!stored) return out_of_memory(err);
    char *rest = mempcpy(stored, gpu->driver, prefix);
    if (cl->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof rest, &rest, NULL))
        free(stored);
    else
        *binary = (Bytes){stored, prefix + size};
    return SPRAT_OK;
}
