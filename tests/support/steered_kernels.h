/* The kernels of steered.h, once for every device and for the fake drivers. Each runs on one thread, and takes the
 * formulas `f` and two buffers. */
#pragma once

/* The formulas. */
enum { F_N, F_PAST, F_ONE, F_NEXT, F_STEP, F_THIRTEEN, F_UNLUCKY, F_OLD_ROW, F_NEW_ROW, F_COUNT };

/* name, type of the second buffer, body */
#define STEERED_KERNELS(X)                                                         \
    X(begin, float, for (long i = 0; i < f[0]; i++) b[i] = a[i] + f[4];)           \
    X(twice, float, for (long i = 0; i < f[0]; i++) b[i] = 2 * b[i];)              \
    X(bump, float, for (long i = 0; i < f[0]; i++) b[i] = b[i] + 1;)               \
    X(look, long, b[0] = a[0] < 100; b[1] = a[0] <= 0; b[2] = (long)a[0];)         \
    X(                                                                             \
        append, float, for (long r = 0; r < 2; r++) {                              \
            for (long i = 0; i < f[1]; i++) b[r * f[8] + i] = a[r * f[7] + i] + 1; \
            b[r * f[8] + f[1]] = 100 * r;                                          \
        })
