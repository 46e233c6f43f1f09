/* The kinds and limits in a Vulkan target's name. */
#pragma once

#include "artifact/limits.h"

typedef enum {
    VULKAN_GPU,
    VULKAN_NVIDIA,
    VULKAN_RDNA3,
    VULKAN_INTEL,
    VULKAN_MALI,
    VULKAN_ADRENO630,
    VULKAN_ADRENO740,
    VULKAN_SOFTWARE
} VulkanKind;

typedef enum {
    VULKAN_UNITS,    /* multiprocessors to fill */
    VULKAN_GROUP,    /* threads in a workgroup */
    VULKAN_SHARED,   /* bytes of shared memory */
    VULKAN_BUFFERS,  /* that one kernel takes */
    VULKAN_IMAGE,    /* texels on either side of an image */
    VULKAN_SUBGROUP, /* threads that can shuffle; 1 for none */
    VULKAN_STORES,   /* bits of the narrowest element that a buffer can have: 8, 16 or 32 */
    VULKAN_FP16,     /* 1 or 0: a float16 type that rounds to nearest */
    VULKAN_FP64,     /* 1 or 0 */
    VULKAN_DOT,      /* 1 or 0: dot products of packed bytes */
    VULKAN_ROWS,     /* these three are a cooperative matrix product's, from float16 to float32; 0 for none */
    VULKAN_COLUMNS,
    VULKAN_DEPTH,
    VULKAN_LIMIT_COUNT
} VulkanLimit;

typedef LimitedTarget VulkanTarget;

/* Every device allows a kernel's buffers to start at any multiple of this. */
enum { VULKAN_ALIGNMENT = 256, VULKAN_LONGEST_GRID = 65535 };

static inline bool vulkan_is_adreno(const VulkanTarget *target) {
    return target->kind == VULKAN_ADRENO630 || target->kind == VULKAN_ADRENO740;
}

bool vulkan_target_parse(const char *name, VulkanTarget *target);

/* The target for a device with these limits. Units of 0 are unknown. */
void vulkan_target_name(VulkanTarget reported, char *name, size_t size);
