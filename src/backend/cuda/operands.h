/* The lambdas through which embedded/mma.cuh reads a contraction's operands. */
#pragma once

#include "backend/cuda/cuda.h"

/* One contraction within a block, and this warp's place in it. */
typedef struct {
    const char *name;
    const Contraction *c;
    MmaTile tile;
    const Expr *group, *first_row, *first_column; /* of the block */
    const Expr *warp_row, *warp_column, *split;   /* within the block */
} Product;

/* Begins a part whose blocks each take `height` by `width` of the result, and sets the block's place in `p`. */
Part *begin_tiled_part(Program *program, const Kernel *k, Product *p, int64_t height, int64_t width);

static inline int64_t padded_depth(const Product *p) {
    return p->tile.splits * p->tile.steps * step_depth(p->c->dtype);
}
static inline int64_t pack_lanes(const Product *p) { return step_depth(p->c->dtype) / 4; }

/* Rows in `staged` are 64 bytes longer than a multiple of 128, which keeps a quarter warp on different banks. */
static inline int64_t staged_stride(const Product *p) {
    return round_up(padded_depth(p), 2 * step_depth(p->c->dtype)) + step_depth(p->c->dtype);
}

/* Declares <name>_a and <name>_b. A `staged` left operand is read from the shared array of that name. */
void emit_loaders(Part *part, const Product *p, bool staged);

/* What follows the loaders in a call of mma.cuh: nothing, or how many of a warp's steps may be live. */
const char *live_steps_argument(Part *part, const Product *p);

/* Source for a lane's 16 bytes of an operand at a step, with zeros past the live depth, or unless it is `wanted`. `s`
 * places the operand's other axes. */
const char *emit_operand(Part *part, const Product *p, const Expr *operand, Substitution *s, const Expr *step,
                         const Expr *wanted);
void close_loader(Part *part, const char *pack);

void close_lambda(Emitter *e);
