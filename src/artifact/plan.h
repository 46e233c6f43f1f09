/* A plan is one function compiled for one target: code, weights, and the launches that make a step. The compiler
 * fills one in, the artifact stores it, and a device replays it. */
#pragma once

#include "artifact/steering.h"

/* The one list of back ends, in the order that "auto" tries them: kind, name, and number in an artifact. Each defines
 * <name>_device for the runtime, and <name>_backend and <name>_driver for the compiler. */
#define BACK_ENDS(X)     \
    X(CUDA, cuda, 1)     \
    X(HIP, hip, 4)       \
    X(METAL, metal, 5)   \
    X(VULKAN, vulkan, 3) \
    X(OPENCL, opencl, 2) \
    X(CPU, cpu, 0)

#define DEVICE_KIND(kind, name, number) DEVICE_##kind = (number),
typedef enum { BACK_ENDS(DEVICE_KIND) DEVICE_PIPELINE = 255 } DeviceKind;

typedef struct {
    const void *data;
    uint64_t size;
} Bytes;

/*            CPU               CUDA                     Vulkan                 OpenCL
 * binary     a shared object   a cubin                  SPIR-V of one kernel   the building driver's binary, or nothing
 * portable   nothing           PTX, with a closing NUL  nothing                source, with a closing NUL
 *
 * HIP's binary is a code object, and Metal has only source. The plans of both end with a module that no launch uses:
 * see device/self_test.h. */
typedef struct {
    Bytes binary, portable;
} Module;

/* The scratch, and each piece of the weights, is aligned to PLAN_ALIGNMENT; weights are shared between sessions.
 * Kernels never write an input or read an output, except an output that is their own result or a state that is
 * updated in place. They touch nothing outside an argument's bytes, nor past the true elements of a port whose size
 * varies. On the CPU an input or output needs only its element's alignment, and elsewhere
 * PORT_ALIGNMENT. */
typedef enum { SPACE_WEIGHTS, SPACE_SCRATCH, SPACE_INPUT, SPACE_OUTPUT } Space;
enum { PLAN_ALIGNMENT = 256, PORT_ALIGNMENT = 16 };

/* CUDA: makes a TileMap one of images, [image, y, x, channel], for the copy engine's im2col mode. A box is then
 * `box_channels` of each of `box_rows` windows' corners, swizzled over that width. 0 channels means plain boxes. */
typedef struct {
    uint32_t box_channels, images;
    uint64_t image_stride;      /* in bytes */
    int32_t lower[2], upper[2]; /* along x and y: from the first pixel to the first corner, and the last to the last */
    uint32_t steps[2];
} WindowMap;
_Static_assert(sizeof(WindowMap) == 40, "it is stored as it is");

/* CUDA: gives those images a third axis, [image, layer, y, x, channel], unless `count` is 0. */
typedef struct {
    uint32_t count, step;
    int32_t lower, upper;
    uint64_t stride;
} LayerMap;
_Static_assert(sizeof(LayerMap) == 24, "it is stored as it is");

/* CUDA: has a kernel take, in place of a pointer, a tensor map of 16-bit elements. The copy engine fetches boxes of
 * 64 by `box_rows` of them, with the 128-byte swizzle. A `box_rows` of 0 means a plain pointer. */
typedef struct TileMap {
    uint32_t box_rows, sizes[3]; /* innermost first */
    uint64_t strides[2];         /* in bytes, of the outer two */
    WindowMap windows;
    LayerMap layers;
} TileMap;

/* A pointer that a kernel takes. Outputs are numbered as the function's, followed by the true shape (int64 [rank])
 * of each output that is sized at run time, in order. */
typedef struct {
    Space space;
    uint32_t port; /* for an input or output */
    uint64_t offset, size;
    TileMap map;

    /* If not 0, these bytes are an RGBA image of halves or floats, whichever fills `size`. Images are in the
     * weights or the scratch, after all that is not an image. */
    uint32_t image_width, image_height;
} Argument;

enum { METAL_BUFFERS = 31 };

/* On Vulkan, argument i is binding i of set 0, and on Metal buffer i.
 *
 * On OpenCL, a kernel takes the weights and the scratch, and then for each argument: an image; the cl_mem of a port,
 * whose `offset` is 0; or else `offset` in these units, as a uint. */
enum { OPENCL_FIXED_ARGUMENTS = 2, OPENCL_OFFSET_UNIT = 16 };

/* On the CPU, grid[0] counts tasks, which may run in any order on any threads with the same result. `workspace` is
 * the calling thread's own, has Launch.local_bytes, and is aligned to 64 bytes. Unless first_task is 0, its first
 * int32 is either 0, or all of it is as this thread's last call left it during the same launch. */
typedef void CpuKernel(void *const *arguments, int32_t first_task, int32_t end_task, void *workspace);

typedef struct {
    const char *symbol;
    uint32_t module;
    uint32_t grid[3], block[3]; /* grid counts blocks, on OpenCL too */
    uint32_t local_bytes;       /* a workspace, dynamic shared memory, or what an OpenCL kernel declares */
    bool starts_early;          /* CUDA: waits for the launch before it by itself (programmatic dependent launch) */
    uint32_t argument_count;
    const Argument *arguments;

    /* For profiles. */
    const char *summary; /* "matmul 10x512x1536" */
    const char *origins; /* the model's nodes in it, a line each */
    uint64_t flops, bytes;
    uint32_t image_reads; /* places in the source */

    /* CUDA: if not 0, the blocks come in clusters of this size and share out the work however many they are. The device
     * lowers grid[0] to one block a multiprocessor, but not below LEAST_PERSISTENT_BLOCKS. */
    uint32_t persistent_cluster;
} Launch;
enum { LEAST_PERSISTENT_BLOCKS = 8 };

/* A stretch of the weights, which plans that have the same bytes share. Pieces are listed by their offsets, but may lie
 * anywhere in memory, so an argument stays within one. */
typedef struct {
    uint64_t offset;
    Bytes bytes;
} WeightPiece;

typedef struct {
    DeviceKind device;
    const char *target; /* what it needs: "cpu:x86-64-v3", "cuda:sm_90", "opencl:gpu" */
    uint32_t module_count, launch_count, weight_piece_count;
    const Module *modules;
    const Launch *launches; /* run in order */
    const WeightPiece *weight_pieces;
    uint64_t weight_bytes, scratch_bytes;
    Steering steering;
    const struct PipelinePlan
        *pipeline; /* on several devices: the stages, which have all the code and weights; else NULL */
} Plan;

/* Whether the host has more to do than enqueue every launch. */
static inline bool plan_is_steered(const Plan *plan) {
    return plan->steering.formula_count || plan->steering.block_count || plan->steering.report_words;
}

/* A plan with no blocks is taken to have one, of all its launches. */
static inline uint32_t plan_block_count(const Plan *plan) {
    return plan->steering.block_count ? plan->steering.block_count : 1;
}

static inline Block plan_block(const Plan *plan, uint32_t index) {
    return plan->steering.block_count ? plan->steering.blocks[index] : (Block){BLOCK_LAUNCHES, 0, plan->launch_count};
}

/* The piece that holds all of an argument in the weights, or NULL. */
static inline const WeightPiece *plan_piece_of(const Plan *plan, const Argument *argument) {
    uint32_t low = 0, high = plan->weight_piece_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (plan->weight_pieces[middle].offset <= argument->offset)
            low = middle + 1;
        else
            high = middle;
    }
    const WeightPiece *piece = low ? &plan->weight_pieces[low - 1] : NULL;
    return piece && argument->offset + argument->size <= piece->offset + piece->bytes.size ? piece : NULL;
}
