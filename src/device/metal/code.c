/* From source to pipelines. The system keeps what it has compiled, so only a model's first load is slow. */
#include "device/metal/state.h"
#include <stdlib.h>
#include <string.h>

static Id string_of(const char *text) {
    Id type = objc.objc_getClass("NSString");
    return SEND(type, string_of, text);
}

static sprat_status compile(Id gpu, const Module *module, Id *library, sprat_error *err) {
    AUTORELEASE();
    Id source = module->portable.size ? string_of(module->portable.data) : NULL, failure = NULL;
    if (!source) return error_set(err, SPRAT_DAMAGED, "the plan has a module with no source");
    Id type = objc.objc_getClass("MTLCompileOptions"), options = SEND(type, make);
    if (!options) return out_of_memory(err);
    SEND(options, set_fast_math, false);
    SEND(options, set_language, METAL_LANGUAGE_2_4);
    *library = SEND(gpu, new_library, source, options, &failure);
    metal_release(options);
    return *library ? SPRAT_OK : metal_fail(failure, "Metal could not compile the kernels", err);
}

static sprat_status make_pipeline(Id gpu, Id library, const char *symbol, Id *pipeline, sprat_error *err) {
    AUTORELEASE();
    Id name = string_of(symbol), function = name ? SEND(library, new_function, name) : NULL, failure = NULL;
    if (!function) return error_set(err, SPRAT_DAMAGED, "the source has no such kernel");
    *pipeline = SEND(gpu, new_pipeline, function, &failure);
    metal_release(function);
    return *pipeline ? SPRAT_OK : metal_fail(failure, "Metal could not make its pipeline", err);
}

/* Metal ends the process on a launch that breaks its limits. */
sprat_status metal_check_launch(Id pipeline, const Launch *launch, sprat_error *err) {
    double threads = (double)launch->block[0] * launch->block[1] * launch->block[2];
    size_t most = SEND(pipeline, most_threads);
    if (threads < 1 || threads > (double)most)
        return error_set(err, SPRAT_UNSUPPORTED, "it has %.0f threads in a block, and may have %zu", threads, most);
    if (launch->local_bytes + SEND(pipeline, declared_shared_bytes) > METAL_SHARED_BYTES)
        return error_set(err, SPRAT_UNSUPPORTED, "it needs more than %d bytes of shared memory", METAL_SHARED_BYTES);
    if (launch->argument_count > METAL_BUFFERS)
        return error_set(err, SPRAT_UNSUPPORTED, "it has more than %d arguments", METAL_BUFFERS);
    return SPRAT_OK;
}

static sprat_status load_launch(Id gpu, const MetalCode *code, uint32_t index, sprat_error *err) {
    const Launch *launch = &code->plan->launches[index];
    Id *pipeline = &code->pipelines[index];
    for (const Launch *earlier = code->plan->launches; earlier < launch && !*pipeline; earlier++)
        if (earlier->module == launch->module && !strcmp(earlier->symbol, launch->symbol))
            *pipeline = SEND(code->pipelines[earlier - code->plan->launches], retain);
    if (!*pipeline) TRY(make_pipeline(gpu, code->libraries[launch->module], launch->symbol, pipeline, err));
    return metal_check_launch(*pipeline, launch, err);
}

sprat_status metal_load(Device *device, const Plan *plan, void **result, sprat_error *err) {
    MetalCode *code = *result = calloc(1, sizeof *code);
    if (!code) return out_of_memory(err);
    *code = (MetalCode){plan, calloc(plan->module_count + 1, sizeof(Id)), calloc(plan->launch_count + 1, sizeof(Id))};
    if (!code->libraries || !code->pipelines) return out_of_memory(err);
    Id gpu = ((MetalDevice *)device)->handle;
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        Id *library = &code->libraries[launch->module];
        if (!*library) TRY(compile(gpu, &plan->modules[launch->module], library, err));
        TRY(name_kernel(launch, load_launch(gpu, code, i, err), err));
    }
    return SPRAT_OK;
}

void metal_unload(UNUSED Device *device, void *handle) {
    MetalCode *code = handle;
    if (!code) return;
    for (uint32_t i = 0; code->pipelines && i < code->plan->launch_count; i++) metal_release(code->pipelines[i]);
    for (uint32_t i = 0; code->libraries && i < code->plan->module_count; i++) metal_release(code->libraries[i]);
    free(code->pipelines);
    free(code->libraries);
    free(code);
}
