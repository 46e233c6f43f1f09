/* Compiling a user's source, and launching it. */
#include "custom/custom.h"

#include "compile/build.h"
#include <stdlib.h>
#include <string.h>

bool is_identifier(const char *name) {
    static const char digits_then_letters[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return name && *name > '9' && !name[strspn(name, digits_then_letters)];
}

sprat_status geometry_settle(sprat_geometry *geometry, DeviceKind kind, sprat_error *err) {
    for (int i = 0; i < 3; i++) {
        geometry->grid[i] += !geometry->grid[i];
        geometry->block[i] += !geometry->block[i];
        if (geometry->grid[i] > INT32_MAX || geometry->block[i] > INT32_MAX || geometry->local_bytes > INT32_MAX)
            return error_set(err, SPRAT_INVALID, "a size in the geometry is above %d", INT32_MAX);
        if (kind == DEVICE_CPU && (geometry->block[i] > 1 || (i && geometry->grid[i] > 1)))
            return error_set(err, SPRAT_INVALID, "a CPU kernel has only grid[0] tasks, and no block");
    }
    if (kind == DEVICE_OPENCL && geometry->local_bytes)
        return error_set(err, SPRAT_INVALID, "an OpenCL kernel declares its local memory itself");
    if (kind == DEVICE_VULKAN && geometry->local_bytes)
        return error_set(err, SPRAT_INVALID, "a Vulkan kernel declares its shared memory itself");
    return SPRAT_OK;
}

typedef struct {
    sprat_program *program;
    const char *source, *entry;
} Compilation;

static void compile_and_load(void *context) {
    const Compilation *c = context;
    sprat_program *p = c->program;
    Device *device = p->owner->device;
    TargetOptions options = target_options(p->job, p->owner->options, device->facts.target);
    Module module = target_compile_source(p->job, &options, c->source, c->entry);
    p->launch = (Launch){
        .symbol = job_format(p->job, "%s", c->entry), .grid = {1, 1, 1}, .block = {1, 1, 1}, .summary = "custom"};
    p->plan = (Plan){.device = device->ops->kind,
                     .target = device->facts.target,
                     .module_count = 1,
                     .launch_count = 1,
                     .modules = job_copy(p->job, &module, sizeof module),
                     .launches = &p->launch};
    sprat_error err;
    sprat_status status = device->ops->load(device, &p->plan, &p->code, &err);
    if (status == SPRAT_DAMAGED) job_fail(p->job, SPRAT_INVALID, "%s", err.message); /* it is no file's fault */
    if (status != SPRAT_OK) job_raise(p->job, &err);
}

sprat_status sprat_program_compile(sprat_device *device, const char *source, const char *entry, sprat_program **program,
                                   sprat_error *err) {
    if (program) *program = NULL;
    if (!device || !source || !program)
        return error_set(err, SPRAT_INVALID, "the device, the source or the place for the program is NULL");
    if (!is_identifier(entry)) return error_set(err, SPRAT_INVALID, "the entry is no identifier");
    sprat_program *p = calloc(1, sizeof *p);
    if (!p) return out_of_memory(err);
    *p = (sprat_program){.owner = device, .job = job_create()};
    device->references++;
    sprat_status status =
        p->job ? job_try(p->job, compile_and_load, &(Compilation){p, source, entry}, err) : out_of_memory(err);
    if (status == SPRAT_OK)
        *program = p;
    else
        sprat_program_free(p);
    return status;
}

void sprat_program_free(sprat_program *program) {
    if (!program) return;
    program->owner->device->ops->unload(program->owner->device, program->code);
    job_destroy(program->job);
    sprat_device_free(program->owner);
    free(program);
}

static sprat_status launch(sprat_program *program, sprat_geometry geometry, const sprat_argument *arguments, int count,
                           double *microseconds, sprat_error *err) {
    TRY(geometry_settle(&geometry, program->plan.device, err));
    for (int i = 0; i < count; i++) {
        const sprat_argument *a = &arguments[i];
        if (a->buffer ? a->data != NULL : !a->data || !a->size)
            return error_set(err, SPRAT_INVALID, "argument %d must be either a buffer, or data and its size", i);
        if (a->buffer && a->buffer->owner != program->owner)
            return error_set(err, SPRAT_INVALID, "argument %d belongs to another sprat_device", i);
    }
    memcpy(program->launch.grid, geometry.grid, sizeof geometry.grid);
    memcpy(program->launch.block, geometry.block, sizeof geometry.block);
    program->launch.local_bytes = geometry.local_bytes;
    return program->owner->driver->launch(program, arguments, count, microseconds, err);
}

sprat_status sprat_program_launch(sprat_program *program, const sprat_geometry *geometry,
                                  const sprat_argument *arguments, int count, double *microseconds, sprat_error *err) {
    if (!program || !geometry || count < 0 || (count && !arguments))
        return error_set(err, SPRAT_INVALID, "the program, the geometry or the arguments are NULL");
    sprat_status status = launch(program, *geometry, arguments, count, microseconds ? microseconds : &(double){0}, err);
    return status ? error_prefix(err, status, "kernel %s", program->launch.symbol) : status;
}
