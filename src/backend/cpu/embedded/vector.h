/* Vectors of LANES elements. A v_bool lane is 0 or -1. Functions that take `n`, a constant, touch only the first n
 * lanes' memory.
 *
 * Single instructions are written as asm where gcc and clang name their builtins differently. */

#define UNROLL _Pragma("GCC unroll 16")
#define ROLL _Pragma("GCC unroll 1")
#define BODY static __attribute__((noinline))
#define convert __builtin_convertvector
#if defined(__clang__) || __GNUC__ >= 12
#define shuffle __builtin_shufflevector
#else
#define as_wide_as(a, Bits, otherwise) __builtin_choose_expr(sizeof(a) == sizeof(Bits), (Bits){0}, otherwise)
#define BitsOf(a) __typeof__(as_wide_as(a, v_i8, as_wide_as(a, v_i16, as_wide_as(a, v_i32, (v_i64){0}))))
#define shuffle(a, b, ...) __builtin_shuffle(a, b, (BitsOf(a)){__VA_ARGS__})
#endif

/* Arm's extensions are named only where they are used, so that the compiler adds none of them elsewhere. clang wants
 * them named for the function, and the GNU assembler before the instruction. */
#if defined(__aarch64__) && defined(__clang__)
#define EXTENDED __attribute__((target(EXTENSIONS)))
#define WITH(extension)
#else
#define EXTENDED
#define WITH(extension) ".arch armv8.2-a+" #extension "\n"
#endif

#if LANES == 16 && defined(__AVX512F__)
#define AVX512 1
#elif LANES == 8 && defined(__AVX2__)
#define AVX2 1
#elif LANES == 4 && defined(__SSE2__)
#define SSE2 1
#elif LANES == 4 && defined(__aarch64__)
#define NEON 1
#endif

/* clang-format off */
#define VECTOR_OF(T)                                                                                \
    typedef T v_##T __attribute__((vector_size(LANES * sizeof(T))));                                \
    typedef T unaligned_##T __attribute__((vector_size(LANES * sizeof(T)), aligned(1), may_alias)); \
    INLINE v_##T splat_##T(T x) { return x - (v_##T){0}; }                                          \
    INLINE v_##T load_##T(const T *p) { return *(const unaligned_##T *)p; }                         \
    INLINE void store_##T(T *p, v_##T x, i32 n) {                                                   \
        if (n == LANES) *(unaligned_##T *)p = x;                                                    \
        else __builtin_memcpy(p, &x, n * sizeof(T));                                                \
    }                                                                                               \
    static __attribute__((noinline)) v_##T gather_##T(const T *p, v_i32 index, v_i32 wanted) {      \
        v_##T x = {0};                                                                              \
        for (i32 i = 0; i < LANES; i++)                                                             \
            if (wanted[i]) x[i] = p[index[i]];                                                      \
        return x;                                                                                   \
    }                                                                                               \
    INLINE void scatter_##T(T *p, v_i32 index, v_##T x, i32 n) {                                    \
        for (i32 i = 0; i < n; i++) p[index[i]] = x[i];                                             \
    }                                                                                               \
    INLINE void spread_##T(T *p, i64 stride, v_##T x, i32 n) {                                      \
        UNROLL for (i32 i = 0; i < n; i++) p[i * stride] = x[i];                                    \
    }
VECTOR_OF(i32) VECTOR_OF(i8) VECTOR_OF(i16) VECTOR_OF(i64) VECTOR_OF(f32)
VECTOR_OF(u32) VECTOR_OF(u8) VECTOR_OF(u16) VECTOR_OF(u64) VECTOR_OF(f64)
typedef v_i32 v_bool;
/* clang-format on */

#define splat_bool(x) splat_i32(-(i32)(x))

static const i32 counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define lane_numbers load_i32(counting)

/* `Bits` is the signed vector as wide as a and b. */
#define blend(Bits, mask, a, b) \
    ((__typeof__(a))((convert(mask, Bits) & (Bits)(a)) | (~convert(mask, Bits) & (Bits)(b))))
INLINE v_f32 select_f32(v_bool mask, v_f32 a, v_f32 b) { return blend(v_i32, mask, a, b); }

/* Comparisons of 64-bit integers, from the borrow of their difference. gcc compares a vector that fills two registers
 * one lane at a time. */
#define top_bits(x) (-(v_i64)((v_u64)(x) >> 63))
#define lt_i64(a, b) top_bits(((a) & ~(b)) | (~((a) ^ (b)) & ((a) - (b))))
#define lt_u64(a, b) top_bits((~(a) & (b)) | (~((a) ^ (b)) & ((a) - (b))))
#define le_i64(a, b) (~lt_i64(b, a))
#define le_u64(a, b) (~lt_u64(b, a))
#define eq_i64(a, b) (~top_bits(((a) - (b)) | ((b) - (a))))
#define eq_u64 eq_i64

/* `Result` is the type of a vector whose lane i_ is `lane`. A macro's own names end in _, so that they hide none of a
 * kernel's. */
#define each_lane(Result, lane)                               \
    ({                                                        \
        Result lanes_;                                        \
        for (i32 i_ = 0; i_ < LANES; i_++) lanes_[i_] = lane; \
        lanes_;                                               \
    })

/* The result of one instruction, whose operands are %1 and %2. */
#ifdef __aarch64__
#define IN_REGISTER "w"
#else
#define IN_REGISTER "v"
#endif
#define instruction(Result, text, a, b)                                            \
    ({                                                                             \
        Result result_;                                                            \
        __asm__(text : "=" IN_REGISTER(result_) : IN_REGISTER(a), IN_REGISTER(b)); \
        result_;                                                                   \
    })

/* The same for SSE, which overwrites its first operand. */
#define sse_instruction(Result, name, a, b)               \
    ({                                                    \
        Result result_ = a;                               \
        __asm__(name " %1, %0" : "+x"(result_) : "x"(b)); \
        result_;                                          \
    })

/* ---- Loads that leave some lanes' memory alone, and give those lanes 0 ---- */

#if AVX512
INLINE v_f32 load_where(const f32 *p, v_bool wanted) {
    return __builtin_ia32_loadups512_mask(p, (v_f32){0}, __builtin_ia32_cvtd2mask512(wanted));
}
INLINE v_f32 gather_where(const f32 *p, v_i32 index, v_bool wanted) {
    return __builtin_ia32_gathersiv16sf((v_f32){0}, p, index, __builtin_ia32_cvtd2mask512(wanted), 4);
}
#elif AVX2
INLINE v_f32 load_where(const f32 *p, v_bool wanted) { return __builtin_ia32_maskloadps256((const v_f32 *)p, wanted); }
INLINE v_f32 gather_where(const f32 *p, v_i32 index, v_bool wanted) {
#ifdef __clang__
    return __builtin_ia32_gatherd_ps256((v_f32){0}, p, index, (v_f32)wanted, 4);
#else
    return __builtin_ia32_gathersiv8sf((v_f32){0}, p, index, (v_f32)wanted, 4);
#endif
}
#else
#define gather_where gather_f32
#endif

#if AVX512
INLINE bool every_lane(v_bool x) { return __builtin_ia32_cvtd2mask512(x) == 0xffff; }
#elif AVX2
INLINE bool every_lane(v_bool x) { return __builtin_ia32_movmskps256((v_f32)x) == 0xff; }
#else
INLINE bool every_lane(v_bool x) {
    i32 all = -1;
    UNROLL for (i32 i = 0; i < LANES; i++) all &= x[i];
    return all;
}
INLINE v_f32 load_where(const f32 *p, v_bool wanted) {
    return every_lane(wanted) ? load_f32(p) : gather_f32(p, lane_numbers, wanted);
}
#endif

/* ---- Conversions ---- */

#if AVX512
INLINE v_f32 v_f16_to_f32(v_u16 x) { return __builtin_ia32_vcvtph2ps512_mask((v_i16)x, (v_f32){0}, 0xffff, 4); }
INLINE v_u16 v_f32_to_f16(v_f32 x) { return (v_u16)__builtin_ia32_vcvtps2ph512_mask(x, 0, (v_i16){0}, 0xffff); }
#elif AVX2
#ifdef __clang__
INLINE v_f32 v_f16_to_f32(v_u16 x) { return convert((__fp16 __attribute__((vector_size(16))))x, v_f32); }
#else
INLINE v_f32 v_f16_to_f32(v_u16 x) { return __builtin_ia32_vcvtph2ps256((v_i16)x); }
#endif
INLINE v_u16 v_f32_to_f16(v_f32 x) { return (v_u16)__builtin_ia32_vcvtps2ph256(x, 0); }
#elif NEON
INLINE v_f32 v_f16_to_f32(v_u16 x) { return instruction(v_f32, "fcvtl %0.4s, %1.4h", x, x); }
INLINE v_u16 v_f32_to_f16(v_f32 x) { return instruction(v_u16, "fcvtn %0.4h, %1.4s", x, x); }
#else
INLINE v_f32 v_f16_to_f32(v_u16 x) {
    const v_i32 bits = convert(x, v_i32), rest = bits & 0x7fff;
    const v_i32 normal = (rest << 13) + (112 << 23) + ((rest >= 0x7c00) & 112 << 23);
    const v_f32 size = select_f32(rest < 0x400, convert(rest, v_f32) * 0x1p-24f, (v_f32)normal);
    return (v_f32)((v_i32)size | (bits & 0x8000) << 16);
}
INLINE v_u16 v_f32_to_f16(v_f32 x) { return each_lane(v_u16, f32_to_f16(x[i_])); }
#endif

/* gcc widens in halves, or lane by lane. */
#if (AVX512 || AVX2) && !defined(__clang__)
#if AVX2
#define bytes_in_register(x) ((i64 __attribute__((vector_size(16)))){(i64)(x)})
#else
#define bytes_in_register(x) (x)
#endif
#define v_u8_to_i32(x) instruction(v_i32, "vpmovzxbd %1, %0", bytes_in_register(x), bytes_in_register(x))
#define v_i8_to_i32(x) instruction(v_i32, "vpmovsxbd %1, %0", bytes_in_register(x), bytes_in_register(x))
#define v_u16_to_i32(x) instruction(v_i32, "vpmovzxwd %1, %0", x, x)
#define v_i16_to_i32(x) instruction(v_i32, "vpmovsxwd %1, %0", x, x)
#elif NEON
#define widened_twice(name, x) \
    instruction(v_i32, name " %0.8h, %1.8b; " name " %0.4s, %0.4h", REINTERPRET(__typeof__(x), f32, x), 0.0f)
INLINE v_i32 v_u8_to_i32(v_u8 x) { return widened_twice("uxtl", x); }
INLINE v_i32 v_i8_to_i32(v_i8 x) { return widened_twice("sxtl", x); }
#define v_u16_to_i32(x) instruction(v_i32, "uxtl %0.4s, %1.4h", x, x)
#define v_i16_to_i32(x) instruction(v_i32, "sxtl %0.4s, %1.4h", x, x)
#else
#define v_u8_to_i32(x) convert(convert(x, v_u16), v_i32)
#define v_i8_to_i32(x) convert(convert(x, v_i16), v_i32)
#define v_u16_to_i32(x) convert(x, v_i32)
#define v_i16_to_i32(x) convert(x, v_i32)
#endif

/* These keep each lane's low bits. */
#define v_i32_to_i16(x) ((v_i16)v_i32_to_u16(x))
#define v_i32_to_i8(x) ((v_i8)v_i32_to_u8(x))
#if AVX2
typedef char bytes __attribute__((vector_size(32)));
INLINE v_u8 v_i32_to_u8(v_i32 x) {
    x = (v_i32)__builtin_ia32_pshufb256((bytes)x, (bytes)splat_i32(0x0c080400));
    x = shuffle(x, x, 0, 4, 0, 4, 0, 4, 0, 4);
    return REINTERPRET(v_i32, v_u8, x);
}
INLINE v_u16 v_i32_to_u16(v_i32 x) {
    const v_i32 low_halves = {0x05040100, 0x0d0c0908, 0, 0, 0x05040100, 0x0d0c0908};
    x = instruction(v_i32, "vpermq $8, %1, %0", __builtin_ia32_pshufb256((bytes)x, (bytes)low_halves), x);
    return REINTERPRET(v_i32, v_u16, x);
}
#elif AVX512 /* gcc narrows lane by lane too */
INLINE v_u8 v_i32_to_u8(v_i32 x) { return instruction(v_u8, "vpmovdb %1, %0", x, x); }
INLINE v_u16 v_i32_to_u16(v_i32 x) { return instruction(v_u16, "vpmovdw %1, %0", x, x); }
#elif NEON
INLINE v_u8 v_i32_to_u8(v_i32 x) {
    return REINTERPRET(f32, v_u8, instruction(f32, "tbl %0.8b, {%1.16b}, %2.8b", x, splat_i32(0x0c080400)));
}
INLINE v_u16 v_i32_to_u16(v_i32 x) { return instruction(v_u16, "xtn %0.4h, %1.4s", x, x); }
#elif SSE2
INLINE v_u8 v_i32_to_u8(v_i32 x) {
    x = sse_instruction(v_i32, "packssdw", x & 0xff, x);
    return (v_u8)sse_instruction(v_i32, "packuswb", x, x)[0];
}
#define v_i32_to_u16(x) convert(x, v_u16)
#else
#define v_i32_to_u16(x) convert(x, v_u16)
#define v_i32_to_u8(x) convert(x, v_u8)
#endif

/* Integers narrower than 32 bits are computed in 32-bit lanes, and brought back into range by these. */
#define wrap_u8(x) ((x)&0xff)
#define wrap_u16(x) ((x)&0xffff)
#define wrap_i8(x) ((x) << 24 >> 24)
#define wrap_i16(x) ((x) << 16 >> 16)

INLINE v_f32 v_bf16_to_f32(v_u16 x) { return (v_f32)(v_u16_to_i32(x) << 16); }
INLINE v_u16 v_f32_to_bf16(v_f32 x) { return each_lane(v_u16, f32_to_bf16(x[i_])); }
