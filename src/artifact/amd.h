/* The AMD GPUs that HIP has targets for. A target is "hip:" and one of these names. */
#pragma once

#include "base/common.h"
#include <string.h>

typedef struct {
    const char *name;
    int wave;  /* its threads */
    int units; /* of a common card */
} AmdGpu;

/* NULL if there is no such target. */
static inline const AmdGpu *amd_gpu_of(const char *target) {
    static const AmdGpu gpus[] = {{"gfx1100", 32, 96}, {"gfx1101", 32, 60}, {"gfx1102", 32, 32},
                                  {"gfx1103", 32, 12}, {"gfx1150", 32, 16}, {"gfx1151", 32, 40},
                                  {"gfx1200", 32, 32}, {"gfx1201", 32, 64}, {"gfx942", 64, 304}};
    for (int i = 0; !strncmp(target, "hip:", 4) && i < COUNT(gpus); i++)
        if (!strcmp(target + 4, gpus[i].name)) return &gpus[i];
    return NULL;
}
