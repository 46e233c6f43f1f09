/* Drivers that stand in for libcuda.so.1 and libOpenCL.so.1. Their memory is the host's, their kernels are those of
 * support/sample.h and support/steered.h, and they count what a test wants to know. Each exports its settings under the
 * name `fake`. */
#pragma once

#include "base/common.h"
#include "support/steered_kernels.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
    /* Set by the test. */
    int fail_at;           /* the call, counting from 1, that fails; 0 for none */
    const char *fail_call; /* a function that always fails */
    int failure;           /* with this result */
    int version;           /* of the driver */
    int device_count;      /* CUDA */
    int architecture;      /* CUDA */
    int units;             /* CUDA */
    bool refuses_binaries;
    const char *platforms; /* OpenCL: a letter for each, "c" with a CPU, "g" a GPU, "a" an Adreno, "-" with no device */
    const char *extensions; /* OpenCL */
    struct {
        unsigned what;
        uint64_t value;
    } differs;              /* OpenCL: one number about the device or its kernels that is not the usual one */
    uint64_t address_shift; /* CUDA: from an address to the one that kernels must use */

    /* Counted by the driver. */
    int calls, live_objects, misuses;
    int recordings, replays, patches, kernels, early_kernels, copies, source_builds, arguments_set, blocking_waits,
        images;
    unsigned widest_grid;
    size_t copied_bytes;
    void *last_stream;
} Fake;

#ifdef FAKE_DRIVER
Fake fake;

static inline int fake_result(const char *call) {
    bool fails = ++fake.calls == fake.fail_at || (fake.fail_call && !strcmp(fake.fail_call, call));
    return fails ? fake.failure : 0;
}

/* Opens a function that can fail. Those that free something cannot. */
#define MAY_FAIL()                                      \
    do {                                                \
        if (fake_result(__func__)) return fake.failure; \
    } while (0)

static inline void *fake_new(size_t size) {
    fake.live_objects++;
    return calloc(1, size);
}

static inline int fake_delete(void *object) {
    fake.live_objects--;
    fake.misuses += !object;
    free(object);
    return 0;
}

#define STEERED_NAME(name, ...) #name,
static const char *const fake_kernels[] = {"scale", "add_head", "shift", STEERED_KERNELS(STEERED_NAME)};

static inline int fake_find_kernel(const char *name) {
    for (int i = 0; i < COUNT(fake_kernels); i++)
        if (!strcmp(fake_kernels[i], name)) return i;
    return -1;
}

static inline void fake_run_kernel(int kernel, size_t threads, float *const p[3]) {
#define STEERED_CASE(name, Type, ...)             \
    if (!strcmp(fake_kernels[kernel], #name)) {   \
        UNUSED const long *f = (long *)p[0];      \
        UNUSED const float *a = p[1];             \
        __auto_type b = (__typeof__(Type) *)p[2]; \
        __VA_ARGS__                               \
        return;                                   \
    }
    STEERED_KERNELS(STEERED_CASE)
    for (size_t i = 0; i < threads; i++)
        p[2][i] = kernel == 0 ? p[0][i] * p[1][i] : kernel == 1 ? p[0][i] + p[1][0] : i < 3 ? p[0][i + 1] : p[1][0];
}
#endif
