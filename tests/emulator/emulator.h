/* Runs GPU kernels on the host, for tests. compile.py turns their source into a shared object, a fake driver loads and
 * launches that, and its threads call back here to wait for each other. The driver includes this as C, and kernels as
 * C++. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- For drivers ---- */

typedef struct {
    void (*run)(void **parameters);
    int warp, parameter_count;
    const size_t *parameter_sizes;
} EmulatedKernel;

typedef struct {
    unsigned x, y, z;
} Extents;

/* NULL unless the image is one of compile.py's. */
void *emulator_load(const void *image);
void emulator_unload(void *module);
const EmulatedKernel *emulator_find(void *module, const char *name);

/* Memory that is full of NaN, is aligned to 16 bytes, and ends where a page faults. */
void *emulator_allocate(size_t size);
void emulator_free(void *memory);

/* Zeros, with such a page on either side. They stay. */
void *emulator_reserve(size_t size);

/* False if the kernel did what a GPU leaves undefined. It has then said what, on stderr. */
bool emulator_launch(const EmulatedKernel *kernel, Extents grid, Extents block, size_t shared_bytes, void **parameters);

/* ---- For kernels ---- */

typedef struct {
    Extents thread, block, threads, blocks;
    int lane, warp;
    char *shared;
} Running;
extern Running running;

__attribute__((noreturn)) void emulator_fault(const char *what);

/* Returns whether any of the block's threads voted. */
bool emulator_barrier(bool vote);

/* Waits for the whole warp, which must have come with the same instruction. That then runs once, for all lanes. */
typedef void WarpInstruction(void *const *operands, int lanes);
void emulator_in_warp(WarpInstruction *instruction, void *operands);

/* The `value` of another lane. */
unsigned long long emulator_shuffle(unsigned long long value, int lane);
unsigned long long emulator_ballot(bool vote);

/* Which lane holds which element. */
typedef enum { NVIDIA_MMA, RDNA3_WMMA, RDNA4_WMMA, CDNA_MFMA, APPLE_SIMDGROUP } Layout;
typedef enum { OF_F16, OF_BF16, OF_TF32, OF_I8, OF_U8 } Element;

typedef struct {
    Layout layout;
    int rows, columns, depth;
    Element left, right;
} MatrixForm;

/* sums += left * right. Each points to this lane's registers. The sums are float32, or for bytes int32. */
void emulator_multiply(MatrixForm form, const void *left, const void *right, void *sums);

#ifdef __cplusplus
}
#endif
