/* The start of every CPU unit. It includes no header: that is quicker, and lets any compiler cross-compile it. */

#define INLINE static inline __attribute__((always_inline))

typedef _Bool bool;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16, f16, bf16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define DECLARE(name) \
    f32 name##f(f32); \
    f64 name(f64);
DECLARE(sqrt)
DECLARE(exp)
DECLARE(expm1)
DECLARE(log)
DECLARE(log1p)
DECLARE(erf)
DECLARE(sin)
DECLARE(cos)
DECLARE(tan)
DECLARE(asin)
DECLARE(acos)
DECLARE(atan)
DECLARE(sinh)
DECLARE(cosh)
DECLARE(tanh)
DECLARE(asinh)
DECLARE(acosh)
DECLARE(atanh)
DECLARE(floor)
DECLARE(ceil)
DECLARE(rint)
DECLARE(fabs)
f32 powf(f32, f32), fmodf(f32, f32);
f64 pow(f64, f64), fmod(f64, f64);

#define REINTERPRET(From, To, x) \
    ((union {                    \
         From from;              \
         To to;                  \
     }){x}                       \
         .to)
INLINE u32 f32_bits(f32 x) { return REINTERPRET(f32, u32, x); }
INLINE f32 f32_from_bits(u32 x) { return REINTERPRET(u32, f32, x); }
INLINE u64 f64_bits(f64 x) { return REINTERPRET(f64, u64, x); }
INLINE f64 f64_from_bits(u64 x) { return REINTERPRET(u64, f64, x); }

#if defined(__F16C__) && !defined(__clang__)
typedef i16 x8_i16 __attribute__((vector_size(16)));
typedef f32 x4_f32 __attribute__((vector_size(16)));
INLINE f32 f16_to_f32(f16 x) { return __builtin_ia32_vcvtph2ps((x8_i16){(i16)x})[0]; }
INLINE f16 f32_to_f16(f32 x) { return (f16)__builtin_ia32_vcvtps2ph((x4_f32){x}, 0)[0]; }
#elif defined(__F16C__) || defined(__aarch64__)
INLINE f32 f16_to_f32(f16 x) { return REINTERPRET(f16, __fp16, x); }
INLINE f16 f32_to_f16(f32 x) { return REINTERPRET(__fp16, f16, (__fp16)x); }
#else
/* Neither passes through a float32 denormal, which a step flushes to zero. */
INLINE f32 f16_to_f32(f16 x) {
    const u32 rest = x & 0x7fffu;
    const u32 bits =
        rest < 0x400 ? f32_bits((f32)rest * 0x1p-24f) : (rest << 13) + ((rest < 0x7c00 ? 112u : 224u) << 23);
    return f32_from_bits(bits | (x & 0x8000u) << 16);
}
INLINE f16 f32_to_f16(f32 x) {
    const u32 rest = f32_bits(x) & 0x7fffffffu, sign = f32_bits(x) >> 16 & 0x8000;
    if (rest >= 143u << 23) return (f16)(sign | (x != x ? 0x7e00 : 0x7c00));
    if (rest < 113u << 23) return (f16)(sign | (f32_bits(f32_from_bits(rest) + 0.5f) & 0x7ff));
    return (f16)(sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}
#endif
