#include "glsl.h"

#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void start(void) { glslang_initialize_process(); }

static void *copy_of(const void *data, size_t size) {
    void *copy = malloc(size);
    return copy ? memcpy(copy, data, size) : NULL;
}

/* Returns NULL, or what went wrong. The driver does the optimising. */
static const char *translate(const glslang_input_t *input, glslang_shader_t *shader, glslang_program_t *program) {
    if (!glslang_shader_preprocess(shader, input) || !glslang_shader_parse(shader, input))
        return glslang_shader_get_info_log(shader);
    glslang_program_add_shader(program, shader);
    if (!glslang_program_link(program, (int)input->messages)) return glslang_program_get_info_log(program);
    glslang_program_SPIRV_generate_with_options(program, input->stage,
                                                &(glslang_spv_options_t){.disable_optimizer = true});
    return NULL;
}

void *sprat_glsl_compile(const char *source, size_t *size, bool *succeeded) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    const glslang_input_t input = {.language = GLSLANG_SOURCE_GLSL,
                                   .stage = GLSLANG_STAGE_COMPUTE,
                                   .client = GLSLANG_CLIENT_VULKAN,
                                   .client_version = GLSLANG_TARGET_VULKAN_1_2,
                                   .target_language = GLSLANG_TARGET_SPV,
                                   .target_language_version = GLSLANG_TARGET_SPV_1_5,
                                   .code = source,
                                   .default_version = 450,
                                   .default_profile = GLSLANG_NO_PROFILE,
                                   .messages = GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT |
                                               GLSLANG_MSG_SUPPRESS_WARNINGS_BIT,
                                   .resource = glslang_default_resource()};
    glslang_shader_t *shader = glslang_shader_create(&input);
    glslang_program_t *program = glslang_program_create();
    const char *message = translate(&input, shader, program);
    *succeeded = !message;
    *size = message ? strlen(message) + 1 : glslang_program_SPIRV_get_size(program) * sizeof(unsigned);
    void *result = copy_of(message ? (const void *)message : glslang_program_SPIRV_get_ptr(program), *size);
    glslang_program_delete(program);
    glslang_shader_delete(shader);
    return result;
}
