/* The Vulkan back end: each launch becomes a GLSL compute shader, which glslang turns into SPIR-V. */
#pragma once

#include "artifact/vulkan_target.h"
#include "backend/gpu/images.h"
#include "backend/vulkan/module/glsl.h"

typedef struct {
    Gpu gpu; /* first, as gpu_adapt takes it */
    VulkanTarget target;
    Images images;
    GlslCompiler *compile;
} Vulkan;

static inline Vulkan *vulkan_of(const Program *p) { return (Vulkan *)p->traits.target; }

/* syntax.c */
extern const Syntax glsl_syntax;

/* memory.c. A part reaches parameter 3 in pieces of 16 bytes as the array p3_16, and so on. */
extern const Memory glsl_memory;
const char *glsl_element(Emitter *e, Buffer buffer, const char *index);
void glsl_set_element(Emitter *e, Buffer buffer, const char *index, const char *value);
const char *glsl_read_texel(Part *part, const char *image, const char *column, const char *row);
void glsl_write_texel(Part *part, const char *image, const char *column, const char *row, const char *texel);
const char *glsl_piece_type(unsigned bytes);

/* shader.c: for Launcher.add_launch. */
void vulkan_add_launch(Program *p, PartList parts);

/* compiler.c */
void vulkan_find_compiler(Program *p);
void vulkan_compile(Job *job, const Program *p, Unit *unit);

/* spirv.c: says in one of our modules what GLSL cannot. */
Bytes spirv_amend(Job *job, Bytes module, const VulkanTarget *target);
