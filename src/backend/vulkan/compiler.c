/* From GLSL to SPIR-V. That needs no GPU and no driver. */
#include "backend/vulkan/vulkan.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The library stays open, since glslang keeps its tables for the life of the process. */
void vulkan_find_compiler(Program *p) {
    Vulkan *vk = vulkan_of(p);
    void *library = dlopen("libsprat-glsl.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library || !(vk->compile = (GlslCompiler *)dlsym(library, "sprat_glsl_compile")))
        job_fail(p->job, SPRAT_UNAVAILABLE, "compiling for Vulkan needs sprat's shader compiler: %s", dlerror());
    const int64_t *limits = vk->target.limits;
    p->compiler = job_format(p->job, "glslang, fragments of %dx%dx%d", (int)limits[VULKAN_ROWS],
                             (int)limits[VULKAN_COLUMNS], (int)limits[VULKAN_DEPTH]);
}

void vulkan_compile(Job *job, const Program *p, Unit *unit) {
    const Vulkan *vk = vulkan_of(p);
    size_t size;
    bool succeeded;
    void *result = vk->compile(unit->source, &size, &succeeded);
    if (!result) job_fail(job, SPRAT_NO_MEMORY, "out of memory");
    job_defer(job, free, result);
    if (!succeeded) job_fail(job, SPRAT_DEVICE_FAILED, "glslang failed: %s", (const char *)result);
    Bytes code = {result, size};
    unit->module.binary = unit->is_custom ? code : spirv_amend(job, code, &vk->target);
}
