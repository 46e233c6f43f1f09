/* The CUDA back end: kernels become CUDA C++, and NVRTC makes machine code and PTX of that. */
#pragma once

#include "backend/gpu/part.h"

typedef struct {
    int architecture; /* 90 for sm_90 */
    Gpu gpu;
    int64_t shared_bytes; /* the most that a block may use */
    bool tf32, uses_wgmma;
    bool is_nested;              /* with other plans, which read the same weights only if all keep to mma */
    LIST(const char *) required; /* embedded files that have been added to the prelude */
    const struct Nvrtc *nvrtc;
} Cuda;

static inline const Cuda *cuda_of(const Program *p) { return p->traits.target; }

/* Opens NVRTC, and checks that it knows the architecture. */
void cuda_find_compiler(Program *p, Cuda *cuda);
void cuda_compile(Job *job, const Program *p, Unit *unit);

bool has_tensor_cores_for(const Cuda *cuda, DType t);

bool suits_tensor_cores(const Cuda *cuda, const Kernel *k);

/* Whether each block of a matmul may compute its rows of the left operand for itself. */
bool is_worth_staging(DType t, int64_t rows, int64_t columns, int64_t depth);

/* ---- absorb.c ---- */

/* For all of a step's kernels. Returns those that are left. */
KernelList absorb_into_products(Program *p, KernelList kernels);

/* ---- bytes.c ---- */

enum { PIECE_BYTES = 16 }; /* the least that any template loads of an operand */
static inline bool has_byte_cores(const Cuda *cuda) { return cuda->architecture >= 75; }

/* If a kernel multiplies bytes, then a copy whose operands are its codes and int8 weights: as they are for the tensor
 * cores, and for narrow groups in words of four. */
Kernel *with_byte_operands(const Cuda *cuda, Kernel *given);
static inline bool sums_bytes(const Contraction *c) { return dtype_size(c->dtype) == 1 && c->sum->dtype == DT_I32; }
static inline bool multiplies_bytes(const Contraction *c) { return sums_bytes(c) && c->a->dtype != DT_U32; }

/* ---- quicker.c ---- */

const char *render_quicker(Emitter *e, const Expr *value);

/* Roughly, for an elementwise operation. */
int64_t instructions_for(const Expr *e);

/* ---- Launches and templates ---- */

/* `block` is source for the number that picks a part. The entry point has `count` kernels, and room for `resident`
 * blocks on a multiprocessor. */
Joined cuda_join(Program *p, PartList parts, const char *block);
void cuda_add_entry(Program *p, Joined joined, int count, int resident);

/* A launch for this kernel alone. */
void cuda_launch_alone(Program *p, const Kernel *k);

/* Adds an embedded file to the prelude, unless it is there. */
void cuda_require(Program *p, const char *embedded);

/* Adds embedded/wgmma.cuh and its templates to the prelude, and narrows the plan to sm_90a. */
void cuda_require_wgmma(Program *p);

static inline bool has_weights(const Contraction *c) { return c->weights || c->packed; }

/* Whether a block computes its rows of the left operand into shared memory first. */
static inline bool is_staged(const Kernel *k) { return k->reductions.count || k->scores; }

/* A contraction on tensor cores, built for latency. */
Part *cuda_mma(Program *p, const Kernel *k);

/* Contractions built for throughput. The first is a Launcher's launch_apart, for those that suit wgmma; the others go
 * through shared memory to mma. */
bool cuda_launch_wgmma(Program *p, KernelList *wave, int index);
Part *cuda_large(Program *p, const Kernel *k);
bool is_large(const Cuda *cuda, DType t, int64_t batch, int64_t rows, int64_t columns, int64_t depth,
              bool has_constant_b);
bool is_large_matmul(const Cuda *cuda, const Node *node);
const Node *cuda_adapt(Graph *g, const Node *node, const void *target);
static inline bool has_wgmma(const Cuda *cuda) { return cuda->architecture == 90 && !cuda->is_nested; }
static inline bool has_wgmma_for(const Cuda *cuda, DType t) { return has_wgmma(cuda) && dtype_is_half(t); }

/* Warps cover a block's tile as [splits of the depth][rows][columns]. */
typedef struct {
    int64_t rows, columns; /* of a warp's tile, in units of 8 and 16 */
    int64_t warp_rows, warp_columns, splits;
    int64_t steps, ahead; /* a warp's steps, and how many of them are loading at once */
    bool is_thin;         /* the block has only 8 columns */
} MmaTile;

static inline int64_t tile_height(const MmaTile *t) { return 8 * t->rows * t->warp_rows; }
static inline int64_t tile_width(const MmaTile *t) { return t->is_thin ? 8 : 16 * t->columns * t->warp_columns; }
static inline int64_t sums_stride(const MmaTile *t) { return round_up(tile_width(t), 16) + 4; }
static inline int64_t step_depth(DType t) { return 64 / dtype_size(t); }

/* A stage's rows, which share the block's threads evenly. */
static inline int64_t staged_rows(const MmaTile *t, const Contraction *c) {
    return c->m.extent > 4 ? tile_height(t) : c->m.extent + (c->m.extent == 3);
}

/* A small input is read in place from host memory, where each block's reads queue on the bus. */
bool reads_from_afar(const Kernel *k, const Expr *value);

/* As is_staged, or else because that is the quickest way to load a few rows. */
bool mma_stages(const Kernel *k);

MmaTile choose_mma_tile(Program *p, const Kernel *k);
MmaTile scores_tile(const Kernel *k, const MmaTile *product);
