/* libsprat-glsl: Khronos's glslang behind one function. Distributions ship glslang as C++ archives, which are large and
 * slow to load, so they are kept in a library of their own that only compiling for Vulkan opens. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Compiles a compute shader for Vulkan 1.2, on any thread. Gives SPIR-V, or on failure a message with its closing NUL.
 * The caller frees it. It is NULL when memory has run out. */
typedef void *GlslCompiler(const char *source, size_t *size, bool *succeeded);
__attribute__((visibility("default"))) GlslCompiler sprat_glsl_compile;
