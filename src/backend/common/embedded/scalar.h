/* Scalar helpers for every target. The target's own prelude comes first, with INLINE, the short type names, the C
 * math functions, f32_bits, f32_from_bits, their f64 twins, f16_to_f32 and f32_to_f16. */

INLINE f32 bf16_to_f32(bf16 x) { return f32_from_bits((u32)x << 16); }

INLINE bf16 f32_to_bf16(f32 x) {
    const u32 bits = f32_bits(x);
    return (bf16)((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

/* NVIDIA's assembler negates a 16-bit integer without wrapping it, so narrow arithmetic must not reach it as such. */
#if defined(__CUDA_ARCH__) || defined(__NV_CL_C_VERSION)
INLINE u32 in_32_bits(u32 x) {
    u32 same;
    __asm__("mov.b32 %0, %1;" : "=r"(same) : "r"(x));
    return same;
}

/* It also drops a negation when it merges two minimums or maximums, on sm_90 and later. It finds none to merge if each
 * comparison has one side through these. A move would not hide 32 bits from it, and 64 may otherwise be narrowed. */
INLINE i32 opaque_i32(i32 x) {
    i32 same;
    __asm__("prmt.b32 %0, %1, 0, 0x3210;" : "=r"(same) : "r"(x));
    return same;
}
INLINE i64 opaque_i64(i64 x) {
    i64 same;
    __asm__("mov.b64 %0, %1;" : "=l"(same) : "l"(x));
    return same;
}
#else
#define in_32_bits(x) (x)
#define opaque_i32(x) (x)
#define opaque_i64(x) (x)
#endif

/* A product that is not fused into a sum. NVIDIA's assembler fuses any whose rounding is not spelled out. */
#if defined(__CUDA_ARCH__) || defined(__NV_CL_C_VERSION)
#define ROUNDED_MUL(T, changed, read)                                \
    INLINE T rounded_mul_##T(T a, T b) {                             \
        __asm__("mul.rn." #T " %0, %0, %1;" : changed(a) : read(b)); \
        return a;                                                    \
    }
#elif defined(__HIP__)
#define ROUNDED_MUL(T, changed, read) \
    INLINE T rounded_mul_##T(T a, T b) { _Pragma("clang fp contract(off)") return a * b; }
#elif defined(__OPENCL_VERSION__)
#define ROUNDED_MUL(T, changed, read) \
    INLINE T rounded_mul_##T(T a, T b) { _Pragma("OPENCL FP_CONTRACT OFF") return a * b; }
#else
#define ROUNDED_MUL(T, changed, read)     \
    INLINE T rounded_mul_##T(T a, T b) {  \
        const volatile T product = a * b; \
        return product;                   \
    }
#endif
ROUNDED_MUL(f32, "+f", "f")
#ifndef NO_F64
ROUNDED_MUL(f64, "+d", "d")
#endif

/* Unlike fmin and fmax, these keep a NaN. */
#ifndef HAS_MIN_MAX_F32
INLINE f32 min_f32(f32 a, f32 b) { return a < b || a != a ? a : b; }
INLINE f32 max_f32(f32 a, f32 b) { return a > b || a != a ? a : b; }
#endif
#ifndef NO_F64
INLINE f64 min_f64(f64 a, f64 b) { return a < b || a != a ? a : b; }
INLINE f64 max_f64(f64 a, f64 b) { return a > b || a != a ? a : b; }
#endif
