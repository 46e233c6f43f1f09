/* Vectors of LANES elements. A v_bool lane is 0 or -1. Functions that take `n` touch only the first n lanes' memory. */

#define VECTOR_OF(T)                                                                                \
    typedef T v_##T __attribute__((vector_size(LANES * sizeof(T))));                                \
    typedef T unaligned_##T __attribute__((vector_size(LANES * sizeof(T)), aligned(1), may_alias)); \
    static __attribute__((noinline)) void copy_##T(T *to, const T *from, i32 n) {                   \
        for (i32 i = 0; i < n; i++) ((volatile T *)to)[i] = from[i];                                \
    }                                                                                               \
    INLINE v_##T splat_##T(T x) { return x - (v_##T){0}; }                                          \
    INLINE v_##T load_##T(const T *p, i32 n) {                                                      \
        if (__builtin_expect(n == LANES, 1)) return *(const unaligned_##T *)p;                      \
        v_##T x = {0};                                                                              \
        copy_##T((T *)&x, p, n);                                                                    \
        return x;                                                                                   \
    }                                                                                               \
    INLINE void store_##T(T *p, v_##T x, i32 n) {                                                   \
        if (__builtin_expect(n == LANES, 1)) {                                                      \
            *(unaligned_##T *)p = x;                                                                \
        } else {                                                                                    \
            v_##T part = x;                                                                         \
            copy_##T(p, (const T *)&part, n);                                                       \
        }                                                                                           \
    }                                                                                               \
    INLINE v_##T gather_##T(const T *p, v_i32 index, v_i32 wanted, i32 n) {                         \
        v_##T x = {0};                                                                              \
        for (i32 i = 0; i < n; i++)                                                                 \
            if (wanted[i]) x[i] = p[index[i]];                                                      \
        return x;                                                                                   \
    }                                                                                               \
    INLINE void scatter_##T(T *p, v_i32 index, v_##T x, i32 n) {                                    \
        for (i32 i = 0; i < n; i++) p[index[i]] = x[i];                                             \
    }
VECTOR_OF(i32)
VECTOR_OF(i8) VECTOR_OF(i16) VECTOR_OF(i64) VECTOR_OF(u8) VECTOR_OF(u16) VECTOR_OF(u32) VECTOR_OF(u64) VECTOR_OF(f32)
    VECTOR_OF(f64) typedef v_i32 v_bool;

#define convert __builtin_convertvector
#define splat_bool(x) splat_i32(-(i32)(x))

static const i32 counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define lane_numbers (*(const unaligned_i32 *)counting)

/* `Bits` is the signed vector as wide as a and b. */
#define blend(Bits, mask, a, b) \
    ((__typeof__(a))((convert(mask, Bits) & (Bits)(a)) | (~convert(mask, Bits) & (Bits)(b))))
INLINE v_f32 select_f32(v_bool mask, v_f32 a, v_f32 b) { return blend(v_i32, mask, a, b); }

/* `Result` is the type of a vector whose lane i is `lane`. */
#define each_lane(Result, lane)                          \
    ({                                                   \
        Result lanes;                                    \
        for (i32 i = 0; i < LANES; i++) lanes[i] = lane; \
        lanes;                                           \
    })

#if defined(__AVX512F__)
INLINE v_f32 v_f16_to_f32(v_u16 x) { return __builtin_ia32_vcvtph2ps512_mask((v_i16)x, (v_f32){0}, 0xffff, 4); }
INLINE v_u16 v_f32_to_f16(v_f32 x) { return (v_u16)__builtin_ia32_vcvtps2ph512_mask(x, 0, (v_i16){0}, 0xffff); }
#elif defined(__F16C__)
INLINE v_f32 v_f16_to_f32(v_u16 x) { return __builtin_ia32_vcvtph2ps256((v_i16)x); }
INLINE v_u16 v_f32_to_f16(v_f32 x) { return (v_u16)__builtin_ia32_vcvtps2ph256(x, 0); }
#else
INLINE v_f32 v_f16_to_f32(v_u16 x) { return each_lane(v_f32, f16_to_f32(x[i])); }
INLINE v_u16 v_f32_to_f16(v_f32 x) { return each_lane(v_u16, f32_to_f16(x[i])); }
#endif
INLINE v_f32 v_bf16_to_f32(v_u16 x) { return (v_f32)(convert(x, v_u32) << 16); }
INLINE v_u16 v_f32_to_bf16(v_f32 x) { return each_lane(v_u16, f32_to_bf16(x[i])); }

INLINE v_f32 v_abs(v_f32 x) { return (v_f32)((v_i32)x & 0x7fffffff); }
INLINE v_f32 with_sign_of(v_f32 magnitude, v_f32 x) { return (v_f32)((v_u32)magnitude | ((v_u32)x & 0x80000000u)); }

/* These keep a NaN in x. `limit` is not NaN. */
INLINE v_f32 at_most(v_f32 x, v_f32 limit) { return select_f32(limit < x, limit, x); }
INLINE v_f32 at_least(v_f32 x, v_f32 limit) { return select_f32(limit > x, limit, x); }

INLINE v_f32 v_min(v_f32 a, v_f32 b) { return select_f32((a < b) | (a != a), a, b); }
INLINE v_f32 v_max(v_f32 a, v_f32 b) { return select_f32((a > b) | (a != a), a, b); }

/* 2^n * e^r, with |r| <= ln 2 / 2. Scaling in two halves lets the result overflow and underflow by itself. */
INLINE v_f32 v_exp(v_f32 x) {
    x = at_most(at_least(x, splat_f32(-104.0f)), splat_f32(89.0f));
    const v_f32 shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const v_f32 r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const v_f32 series =
        ((((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * (r * r) + r + 1.0f;
    const v_i32 whole = (v_i32)shifted - 0x4b400000, half = whole >> 1;
    return series * (v_f32)((half + 127) << 23) * (v_f32)((whole - half + 127) << 23);
}

INLINE v_f32 v_tanh(v_f32 x) {
    const v_f32 s = x * x, near_zero = x + x * s * ((s * (-17.0f / 315) + 2.0f / 15) * s - 1.0f / 3);
    return select_f32(s < 0.04f, near_zero, with_sign_of(1.0f - 2.0f / (v_exp(2.0f * v_abs(x)) + 1.0f), x));
}
