/* The OpenCL back end: kernels become OpenCL C 1.2, which the device's driver builds. plan.h says how a kernel takes
 * its arguments. */
#pragma once

#include "artifact/opencl_target.h"
#include "backend/gpu/part.h"

typedef struct {
    OpenclTarget target;
    Gpu gpu;
    bool uses_images;
    bool runs_as_loops; /* on a CPU: kernels have no barrier, and a work-group is one item that loops over threads */

    LIST(int64_t) image_widths; /* by tensor id, in texels; 0 if undecided, and negative for a buffer */
    bool images_changed;        /* since the kernels were last generated */
} Opencl;

static inline Opencl *opencl_of(const Program *p) { return (Opencl *)p->traits.target; }

/* The device as one kernel sees it. Every part's `gpu` is the start of one. */
typedef struct {
    Gpu gpu;
    int64_t padded_width, left, top; /* in texels, of the convolution's input with its padding */
} KernelSetting;

enum { TEXEL = 4 }; /* elements */

/* memory.c */
extern const Memory opencl_memory;
const char *render_vector_load(Part *part, const Expr *load, const Expr *start, int count);

/* For a CPU: registers.c and vector_math.c. */
void opencl_vector_math(Part *part, const Lanes *lanes, const Expr *value);
Part *opencl_contract_in_registers(Program *p, const Kernel *k, const Gpu *gpu);

/* images.c. A parameter that is an image has one of these as its base. */
enum { READ_IMAGE = -1, WRITTEN_IMAGE = -2 };

int64_t image_width(const Program *p, const Tensor *tensor); /* 0 for a buffer */
void propose_operand_images(Program *p, KernelList kernels);
void propose_weight_image(Part *part, const Tensor *tensor);

/* Turns back into buffers the images that one launch cannot use as it does. */
void check_images(Program *p, ParameterList parameters);

/* Has a convolution read its padding from outside its input's image, with no guard. */
void pad_with_sampler(Program *p, Kernel *k, KernelSetting *setting);

/* The name of the texel that holds element `index` of a load's buffer. */
const char *emit_texel(Part *part, const Expr *load, const Expr *index);
void emit_texel_store(Part *part, const Expr *index, const char *texel);
