/* The HIP back end: the shared templates become HIP C++, and hiprtc makes a code object of that. */
#pragma once

#include "backend/gpu/part.h"

typedef struct {
    Gpu gpu; /* first, as gpu_adapt takes it */
    const char *architecture;
    const struct Hiprtc *hiprtc;
} Hip;

static inline const Hip *hip_of(const Program *p) { return p->traits.target; }

void hip_find_compiler(Program *p, Hip *hip);
void hip_compile(Job *job, const Program *p, Unit *unit);
