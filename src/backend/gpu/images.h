/* Tensors in RGBA images. Element i is component i % 4 of texel i / 4, and texels fill the image row by row, so any
 * kernel can read one. The prelude defines f32x4, and component(texel, i). */
#pragma once

#include "backend/gpu/part.h"

enum { TEXEL = 4 }; /* elements */

/* A parameter that is an image has one of these as its base. */
enum { READ_IMAGE = -1, WRITTEN_IMAGE = -2 };
static inline bool is_image(Parameter parameter) { return parameter.buffer.base < 0; }

struct Images {
    int64_t longest_side; /* in texels; 0 if no tensor is to be an image */
    int most;             /* that one launch takes */

    /* Outside its image, a read gives zeros. A write of halves must round to nearest. */
    const char *(*read)(Part *part, const char *image, const char *column, const char *row);
    void (*write)(Part *part, const char *image, const char *column, const char *row, const char *texel);

    LIST(int64_t) widths; /* by tensor id, in texels; 0 if undecided, and negative for a buffer */
    bool changed;         /* since the kernels were last generated */
};

/* As launch_in_waves. Which tensors can be images shows only as kernels are written, so they are written again until
 * that is settled. */
void launch_with_images(Program *p, KernelList kernels, const Launcher *launcher, Images *images);

/* For Launcher.add_launch: turns back into buffers the images that one launch cannot use as it does. */
void check_images(Program *p, Images *images, ParameterList parameters);

int64_t image_width(const Images *images, const Tensor *tensor); /* 0 for a buffer */
void propose_weight_image(Part *part, const Tensor *tensor);

/* A copy of a convolution that reads its padding from outside its input's image, with no guard; or the kernel itself.
 * It sets gpu->padding. */
const Kernel *pad_with_sampler(Program *p, const Kernel *given, Gpu *gpu);

/* The name of the texel that holds element `index` of a load's buffer. */
const char *emit_texel(Part *part, const Expr *load, const Expr *index);
const char *render_image_element(Part *part, const Expr *load);
void emit_texel_store(Part *part, const Expr *index, const char *texel);
