#include "artifact/vulkan_target.h"

// clang-format off
static const TargetKind kinds[] = {
    /*                                        units group shared    buffers image  subgroup stores fp16 fp64 dot matrices */
    [VULKAN_GPU]       = {"vulkan:gpu",       {16,  128,  16 << 10, 24,     4096,  1,       32,    0,   0,   0}},
    [VULKAN_NVIDIA]    = {"vulkan:nvidia",    {80,  256,  48 << 10, 128,    16384, 32,      8,     1,   1,   1,  16, 16, 16}},
    [VULKAN_RDNA3]     = {"vulkan:rdna3",     {48,  256,  64 << 10, 128,    16384, 32,      8,     1,   1,   1,  16, 16, 16}},
    [VULKAN_INTEL]     = {"vulkan:intel",     {6,   256,  64 << 10, 64,     16384, 8,       8,     1,   0,   1}},
    [VULKAN_MALI]      = {"vulkan:mali",      {8,   128,  32 << 10, 32,     4096,  16,      8,     1,   0,   0}},
    [VULKAN_ADRENO630] = {"vulkan:adreno630", {2,   128,  32 << 10, 32,     16384, 64,      32,    1,   0,   0}},
    [VULKAN_ADRENO740] = {"vulkan:adreno740", {6,   128,  32 << 10, 32,     16384, 64,      16,    1,   0,   1}},
    [VULKAN_SOFTWARE]  = {"vulkan:software",  {2,   64,   32 << 10, 31,     16384, 8,       8,     1,   1,   1}},
};
// clang-format on

static const LimitRange ranges[VULKAN_LIMIT_COUNT] = {
    [VULKAN_UNITS] = {",units=", 1, 4096},
    [VULKAN_GROUP] = {",group=", 32, 256},
    [VULKAN_SHARED] = {",shared=", 4096, 64 << 10},
    [VULKAN_BUFFERS] = {",buffers=", 4, 128},
    [VULKAN_IMAGE] = {",image=", 0, 16384},
    [VULKAN_SUBGROUP] = {",subgroup=", 1, 128},
    [VULKAN_STORES] = {",stores=", 8, 32},
    [VULKAN_FP16] = {",fp16=", 0, 1},
    [VULKAN_FP64] = {",fp64=", 0, 1},
    [VULKAN_DOT] = {",dot=", 0, 1},
    [VULKAN_ROWS] = {",rows=", 0, 64},
    [VULKAN_COLUMNS] = {",columns=", 0, 64},
    [VULKAN_DEPTH] = {",depth=", 0, 64},
};

static const TargetFamily family = {kinds, ranges, COUNT(kinds), VULKAN_LIMIT_COUNT};

bool vulkan_target_parse(const char *name, VulkanTarget *target) {
    static const VulkanLimit powers_of_two[] = {VULKAN_GROUP, VULKAN_SUBGROUP, VULKAN_STORES,
                                                VULKAN_ROWS,  VULKAN_COLUMNS,  VULKAN_DEPTH};
    bool is_valid = limits_parse(&family, name, target);
    for (int i = 0; is_valid && i < COUNT(powers_of_two); i++)
        is_valid = !(target->limits[powers_of_two[i]] & (target->limits[powers_of_two[i]] - 1));
    return is_valid;
}

void vulkan_target_name(VulkanTarget reported, char *name, size_t size) {
    const int64_t *usual = kinds[reported.kind].usual;
    int64_t *limits = reported.limits;
    if (!limits[VULKAN_UNITS]) limits[VULKAN_UNITS] = usual[VULKAN_UNITS];
    for (VulkanLimit i = VULKAN_GROUP; reported.kind != VULKAN_GPU && i <= VULKAN_IMAGE; i++)
        limits[i] = min64(limits[i], usual[i]);
    while (limits[VULKAN_GROUP] & (limits[VULKAN_GROUP] - 1)) limits[VULKAN_GROUP]--;
    VulkanTarget target = limits_trim(&family, reported);
    limits_name(&family, &target, name, size);
}
