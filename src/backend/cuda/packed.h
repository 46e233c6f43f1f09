/* Packed weights as fragments for the tensor cores, around embedded/packed.cuh. */
#pragma once

#include "backend/cuda/cuda.h"

extern const char embedded_cuda_packed[];

/* Source for the pack of a product's eight weights from depth `k` on, in column `n`. NULL unless they are packed, and
 * float16 arithmetic decodes them exactly. */
const char *render_decoded_pack(Part *part, const Contraction *c, const Expr *n, const Expr *k);

/* wgmma takes its operands straight from memory, and is worth a launch that expands the weights first if there are many
 * rows. Returns that launch's kernel, and changes *product into one that reads its result; or NULL. */
Kernel *expand_for_wgmma(Program *p, Kernel **product);
