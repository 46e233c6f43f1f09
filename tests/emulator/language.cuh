/* What CUDA and HIP both add to C++. It includes no library's header, which would take longer than most kernels. */
#pragma once

#include "entry.cuh"

#define __device__
#define __host__
#define __global__ EMULATED_KERNEL
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static /* one block runs at a time */
#define threadIdx running.thread
#define blockIdx running.block
#define blockDim running.threads
#define gridDim running.blocks

#define VECTORS_OF(name, T)                 \
    struct alignas(2 * sizeof(T)) name##2 { \
        T x, y;                             \
    };                                      \
    struct alignas(4 * sizeof(T)) name##4 { \
        T x, y, z, w;                       \
    };
VECTORS_OF(int, int)
VECTORS_OF(uint, unsigned)
VECTORS_OF(float, float)

#define UNARY(name)                  \
    extern "C" float name##f(float); \
    extern "C" double name(double);
#define BINARY(name)                        \
    extern "C" float name##f(float, float); \
    extern "C" double name(double, double);
// clang-format off
UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(erf) UNARY(fabs)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign) BINARY(atan2)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
// clang-format on
#undef UNARY
#undef BINARY

template <class A, class B> inline auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> inline auto max(A a, B b) { return b > a || a != a ? b : a; }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++) {
        const unsigned choice = choices >> 4 * i & 7;
        result |= ((choice < 4 ? low : high) >> choice % 4 * 8 & 0xff) << 8 * i;
    }
    return result;
}

inline void __builtin_assume(bool holds) {
    if (!holds) emulator_fault("what the compiler may assume is false");
}

inline void __syncthreads() { emulator_barrier(false); }
inline int __syncthreads_or(int vote) { return emulator_barrier(vote); }
