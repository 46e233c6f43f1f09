/* HIP's runtime, made to look like CUDA's driver. */
#pragma once

#include "base/error.h"
#include "device/hip/api.h"

typedef struct {
    HipRuntime own;
    Cuda as_cuda;
} HipLibrary;

sprat_status hip_library(const HipLibrary **library, sprat_error *err);

/* HIP's contexts are deprecated, so ours only names a device. */
static inline void *hip_context(int device) { return (void *)(intptr_t)(device + 1); }
