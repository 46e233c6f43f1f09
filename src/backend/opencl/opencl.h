/* The OpenCL back end: kernels become OpenCL C 1.2, which the device's driver builds. plan.h says how a kernel takes
 * its arguments. */
#pragma once

#include "artifact/opencl_target.h"
#include "backend/gpu/images.h"

typedef struct {
    Gpu gpu; /* first, as gpu_adapt takes it */
    OpenclTarget target;
    Images images;
    bool runs_as_loops; /* on a CPU: kernels have no barrier, and a work-group is one item that loops over threads */
} Opencl;

static inline Opencl *opencl_of(const Program *p) { return (Opencl *)p->traits.target; }

/* memory.c */
extern const Memory opencl_memory;
const char *opencl_read_texel(Part *part, const char *image, const char *column, const char *row);
void opencl_write_texel(Part *part, const char *image, const char *column, const char *row, const char *texel);
const char *render_vector_load(Part *part, const Expr *load, const Expr *start, int count);

/* For a CPU: registers.c and vector_math.c. */
void opencl_vector_math(Part *part, const Lanes *lanes, const Expr *value);
Part *opencl_contract_in_registers(Program *p, const Kernel *k, const Gpu *gpu);
