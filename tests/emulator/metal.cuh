/* What kernels use of <metal_stdlib>. As C++ it runs them. As C++ for OpenCL, which has address spaces too, it only
 * declares, so that clang can check them. */
// clang-format off
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, ulong;

#ifdef __OPENCL_CPP_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define device __global
#define threadgroup __local
#define thread __private
#define kernel
#define BODY(...) ;
#else
#define EMULATED_WARP 32
#include "entry.cuh"
typedef _Float16 half;
#define device
#define threadgroup
#define thread
#define constant const
#define kernel EMULATED_KERNEL
#define BODY(...) { __VA_ARGS__; }
#endif

struct ulong2 {
    ulong x, y;
    ulong2(ulong x, ulong y) : x(x), y(y) {}
};
struct uint3 {
    uint x, y, z;
};

template <class T, class From> T as_type(From x) { return __builtin_bit_cast(T, x); }

namespace metal {

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
inline mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
inline void threadgroup_barrier(mem_flags) BODY(emulator_barrier(false))

#define SHUFFLE_OF(T) inline T simd_shuffle_xor(T x, uint16_t mask) BODY(return emulator::from_lane(x, running.lane ^ mask))
SHUFFLE_OF(int) SHUFFLE_OF(uint) SHUFFLE_OF(float)

namespace precise {
#define UNARY(name) inline float name(float x) BODY(return __builtin_##name##f(x))
UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
inline float pow(float x, float y) BODY(return __builtin_powf(x, y))
inline float fmod(float x, float y) BODY(return __builtin_fmodf(x, y))
} // namespace precise

/* Apple leaves open which lane holds what. Here lane 4 * r + q has columns 2 * q and 2 * q + 1 of row r. */
template <class T> struct Matrix { T held[2]; };
typedef Matrix<half> simdgroup_half8x8;
typedef Matrix<float> simdgroup_float8x8;

inline ulong held_at(int i, ulong stride, ulong2 origin, bool transposed) BODY(
    const ulong row = running.lane / 4, column = running.lane % 4 * 2 + i;
    return (origin.y + (transposed ? column : row)) * stride + origin.x + (transposed ? row : column))

template <class T, int, int> Matrix<T> make_filled_simdgroup_matrix(T x) BODY(return {x, x})

inline void simdgroup_load(thread simdgroup_half8x8 &m, const threadgroup half *from, ulong stride, ulong2 origin, bool transposed) BODY(
    for (int i = 0; i < 2; i++) m.held[i] = from[held_at(i, stride, origin, transposed)])

inline void simdgroup_store(simdgroup_float8x8 m, threadgroup float *to, ulong stride) BODY(
    for (int i = 0; i < 2; i++) to[held_at(i, stride, {0, 0}, false)] = m.held[i])

inline void simdgroup_multiply_accumulate(thread simdgroup_float8x8 &d, simdgroup_half8x8 a, simdgroup_half8x8 b, simdgroup_float8x8 c) BODY(
    emulator_multiply({APPLE_SIMDGROUP, 8, 8, 8, OF_F16, OF_F16}, &a, &b, &c);
    d = c)

} // namespace metal

#undef UNARY
#undef SHUFFLE_OF
#undef BODY
