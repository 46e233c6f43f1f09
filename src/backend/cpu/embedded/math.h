/* float32 functions of vectors. Each is within a few units in the last place, and treats NaN and infinity as C does.
 * The polynomials are minimax fits of the relative error over the range that each comment gives. */

#define INFINITE f32_from_bits(0x7f800000u)

INLINE v_f32 v_abs(v_f32 x) { return (v_f32)((v_i32)x & 0x7fffffff); }
INLINE v_f32 with_sign_of(v_f32 magnitude, v_f32 x) { return (v_f32)((v_u32)magnitude | ((v_u32)x & 0x80000000u)); }

/* at_most and at_least keep a NaN in x. On x86 they ignore one in `limit`. */
#if AVX512 || AVX2
INLINE v_f32 at_most(v_f32 x, v_f32 limit) { return instruction(v_f32, "vminps %1, %2, %0", x, limit); }
INLINE v_f32 at_least(v_f32 x, v_f32 limit) { return instruction(v_f32, "vmaxps %1, %2, %0", x, limit); }
INLINE v_f32 v_sqrt(v_f32 x) { return instruction(v_f32, "vsqrtps %1, %0", x, x); }
#elif SSE2
INLINE v_f32 at_most(v_f32 x, v_f32 limit) { return sse_instruction(v_f32, "minps", limit, x); }
INLINE v_f32 at_least(v_f32 x, v_f32 limit) { return sse_instruction(v_f32, "maxps", limit, x); }
INLINE v_f32 v_sqrt(v_f32 x) { return sse_instruction(v_f32, "sqrtps", x, x); }
#elif NEON
INLINE v_f32 at_most(v_f32 x, v_f32 limit) { return instruction(v_f32, "fmin %0.4s, %1.4s, %2.4s", x, limit); }
INLINE v_f32 at_least(v_f32 x, v_f32 limit) { return instruction(v_f32, "fmax %0.4s, %1.4s, %2.4s", x, limit); }
INLINE v_f32 v_sqrt(v_f32 x) { return instruction(v_f32, "fsqrt %0.4s, %1.4s", x, x); }
#else
INLINE v_f32 at_most(v_f32 x, v_f32 limit) { return select_f32(limit < x, limit, x); }
INLINE v_f32 at_least(v_f32 x, v_f32 limit) { return select_f32(limit > x, limit, x); }
INLINE v_f32 v_sqrt(v_f32 x) { return each_lane(v_f32, sqrtf(x[i_])); }
#endif

#if AVX512 || AVX2 || SSE2 || NEON
INLINE v_f32 v_rounded_mul(v_f32 a, v_f32 b) {
    v_f32 product = a * b;
    __asm__("" : "+" IN_REGISTER(product));
    return product;
}
#else
INLINE v_f32 v_rounded_mul(v_f32 a, v_f32 b) { return each_lane(v_f32, rounded_mul_f32(a[i_], b[i_])); }
#endif

/* at_least_for_nan gives the limit for NaN. */
#if NEON
#define v_min at_most
#define v_max at_least
INLINE v_f32 at_least_for_nan(v_f32 x, v_f32 limit) { return select_f32(x > limit, x, limit); }
#else
INLINE v_f32 at_least_for_nan(v_f32 x, v_f32 limit) { return at_least(limit, x); }
INLINE v_f32 v_min(v_f32 a, v_f32 b) { return (v_f32)((v_i32)at_most(a, b) | (b != b)); } /* all ones is a NaN */
INLINE v_f32 v_max(v_f32 a, v_f32 b) { return (v_f32)((v_i32)at_least(a, b) | (b != b)); }
#endif

#if AVX512 || AVX2
INLINE v_i32 v_min_i32(v_i32 a, v_i32 b) { return instruction(v_i32, "vpminsd %1, %2, %0", a, b); }
INLINE v_i32 v_max_i32(v_i32 a, v_i32 b) { return instruction(v_i32, "vpmaxsd %1, %2, %0", a, b); }
#else
INLINE v_i32 v_min_i32(v_i32 a, v_i32 b) { return blend(v_i32, a < b, a, b); }
INLINE v_i32 v_max_i32(v_i32 a, v_i32 b) { return blend(v_i32, a > b, a, b); }
#endif

INLINE v_f32 within(v_f32 x, f32 low, f32 high) { return at_most(at_least(x, splat_f32(low)), splat_f32(high)); }

#if AVX512
#define rounded(x, x86_mode, arm_mode) instruction(v_f32, "vrndscaleps $" x86_mode ", %1, %0", x, x)
#elif AVX2
#define rounded(x, x86_mode, arm_mode) instruction(v_f32, "vroundps $" x86_mode ", %1, %0", x, x)
#elif NEON
#define rounded(x, x86_mode, arm_mode) instruction(v_f32, "frint" arm_mode " %0.4s, %1.4s", x, x)
#endif
#ifdef rounded
INLINE v_f32 v_rint(v_f32 x) { return rounded(x, "8", "n"); }
INLINE v_f32 v_floor(v_f32 x) { return rounded(x, "9", "m"); }
INLINE v_f32 v_ceil(v_f32 x) { return rounded(x, "10", "p"); }
#else
INLINE v_f32 v_rint(v_f32 x) {
    return select_f32(v_abs(x) < 0x1p23f, with_sign_of(v_abs(x) + 0x1p23f - 0x1p23f, x), x);
}
INLINE v_f32 v_floor(v_f32 x) { return select_f32(v_rint(x) > x, v_rint(x) - 1.0f, v_rint(x)); }
INLINE v_f32 v_ceil(v_f32 x) { return -v_floor(-x); }
#endif

/* 2^(n - 1) * 2e^r, with |r| <= ln 2 / 2. The sum's low bits are the first factor's exponent field, so the product
 * overflows by itself, and is 0 where it would be denormal or nearly so. */
INLINE v_f32 v_exp(v_f32 x) {
    x = within(x, -87.5f, 89.0f);
    const v_f32 shifted = x * 1.44269504f + (0x1.8p23f + 126), n = shifted - (0x1.8p23f + 126);
    const v_f32 r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const v_f32 twice =
        ((((r * 0.0165806543f + 0.0837960244f) * r + 0.333352744f) * r + 0.999982954f) * r + 1.9999994f) * r + 2.0f;
    return twice * (v_f32)((v_u32)shifted << 23);
}

/* The same polynomial, in powers of two. */
INLINE v_f32 v_exp2(v_f32 x) {
    x = within(x, -126.25f, 128.25f);
    const v_f32 shifted = x + (0x1.8p23f + 126), r = x - (shifted - (0x1.8p23f + 126));
    const v_f32 twice =
        ((((r * 0.00265294942f + 0.0193430636f) * r + 0.111014682f) * r + 0.480444824f) * r + 1.38629395f) * r + 2.0f;
    return twice * (v_f32)((v_u32)shifted << 23);
}

/* The polynomial holds for |x| <= ln 2 / 2. */
INLINE v_f32 v_expm1(v_f32 x) {
    const v_f32 ratio =
        ((((x * 0.00138825376f + 0.00836652517f) * x + 0.0416672006f) * x + 0.166665435f) * x + 0.49999997f) * x + 1.0f;
    return select_f32(v_abs(x) < 0.3466f, x * ratio, v_exp(x) - 1.0f);
}

/* n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between the square roots of 1/2 and 2. */
INLINE v_f32 v_log(v_f32 x) {
    const v_i32 n = ((v_i32)x - 0x3f3504f3) >> 23;
    const v_f32 m = (v_f32)((v_i32)x - (n << 23)), z = (m - 1.0f) / (m + 1.0f), s = z * z;
    const v_f32 y =
        (z + z) * (((s * 0.149357513f + 0.199887767f) * s + 0.33333388f) * s + 1.0f) + convert(n, v_f32) * 0.693147181f;
    const v_f32 edge = select_f32(x == 0.0f, splat_f32(-INFINITE), (v_f32)((v_i32)x | (x < 0.0f)));
    return select_f32((x > 0.0f) & (x < INFINITE), y, edge);
}

/* The quotient makes up for what the sum rounded away. */
INLINE v_f32 v_log1p(v_f32 x) {
    const v_f32 sum = x + 1.0f;
    return select_f32((sum == 1.0f) | (x == INFINITE), x, v_log(sum) * (x / (sum - 1.0f)));
}

/* Fitted up to 8.7. The quotient is past 1 at the clamp, so large arguments give exactly 1. */
INLINE v_f32 v_tanh(v_f32 x) {
    x = within(x, -9.4f, 9.4f);
    const v_f32 s = x * x;
    const v_f32 p = (((s * 1.39617136e-08f + 2.10435064e-05f) * s + 0.00352192344f) * s + 0.134032026f) * s + 1.0f;
    const v_f32 q = (((s * 8.023747e-07f + 0.000332873198f) * s + 0.0259771682f) * s + 0.467365265f) * s + 1.0f;
    return within(x * p / q, -1.0f, 1.0f);
}

/* Fitted up to 3.9, and likewise. */
INLINE v_f32 v_erf(v_f32 x) {
    x = within(x, -4.1f, 4.1f);
    const v_f32 s = x * x;
    const v_f32 p =
        (((s * 2.07036214e-06f + 0.00028456343f) * s + 0.00371664832f) * s + 0.0526020229f) * s + 0.189162388f;
    const v_f32 q = (((s * 3.82838844e-05f + 0.0011520735f) * s + 0.014871194f) * s + 0.113610886f) * s + 0.500973761f;
    return within(x * (p * s + 1.12837923f) / (q * s + 1.0f), -1.0f, 1.0f);
}

/* Where a fast function has lanes that it cannot do, the C library does those. */
#define BY_LIBRARY(name, lane)                                                                          \
    static __attribute__((unused, noinline)) v_f32 name(v_f32 x, v_f32 y, v_f32 fast, v_bool is_done) { \
        return each_lane(v_f32, is_done[i_] ? fast[i_] : lane);                                         \
    }
BY_LIBRARY(other_sines, y[i_] ? cosf(x[i_]) : sinf(x[i_]))
BY_LIBRARY(other_powers, powf(x[i_], y[i_]))

/* x is within a quarter turn of n pi, or for a cosine of (n - 1/2) pi. The first part of pi has 33 bits, so float64
 * holds its multiples exactly. */
INLINE v_f32 sine(v_f32 x, bool is_cosine) {
    const v_f32 shifted = (x * 0.318309886f + (is_cosine ? 0.5f : 0)) + 0x1.8p23f;
    const v_f64 n = convert(shifted - 0x1.8p23f - (is_cosine ? 0.5f : 0), v_f64);
    const v_f32 r = convert(convert(x, v_f64) - n * 0x1.921fb544p1 - n * 0x1.0b4611a626331p-33, v_f32), s = r * r;
    const v_f32 ratio =
        ((((s * -2.37220365e-08f + 2.75154491e-06f) * s - 0.000198406652f) * s + 0.00833332948f) * s - 0.166666666f) *
            s +
        1.0f;
    const v_f32 y = (v_f32)((v_u32)(r * ratio) ^ (v_u32)shifted << 31);
    const v_bool is_near = v_abs(x) < 0x1p17f;
    return every_lane(is_near) ? y : other_sines(x, splat_f32(is_cosine), y, is_near);
}
INLINE v_f32 v_sin(v_f32 x) { return sine(x, 0); }
INLINE v_f32 v_cos(v_f32 x) { return sine(x, 1); }

/* Fitted up to 1. */
INLINE v_f32 v_atan(v_f32 x) {
    const v_bool is_steep = v_abs(x) > 1.0f;
    const v_f32 z = select_f32(is_steep, 1.0f / v_abs(x), v_abs(x)), s = z * z;
    const v_f32 high = ((s * 0.00292068665f - 0.0163679069f) * s + 0.0432118285f) * s - 0.0755221173f;
    const v_f32 y = z + z * s * ((((high * s + 0.106660035f) * s - 0.14211055f) * s + 0.199937728f) * s - 0.333331527f);
    return with_sign_of(select_f32(is_steep, 1.57079633f - y, y), x);
}

/* asin |x| up to 1/2, where it is fitted, and past that half of acos |x|. */
INLINE v_f32 small_arc(v_f32 x, v_bool is_large) {
    const v_f32 s = select_f32(is_large, 0.5f - 0.5f * v_abs(x), x * x), z = select_f32(is_large, v_sqrt(s), v_abs(x));
    return z +
           z * s * ((((s * 0.0421663364f + 0.0241794993f) * s + 0.0454703788f) * s + 0.0749529762f) * s + 0.166667525f);
}

INLINE v_f32 v_asin(v_f32 x) {
    const v_bool is_large = v_abs(x) > 0.5f;
    const v_f32 arc = small_arc(x, is_large);
    return with_sign_of(select_f32(is_large, 1.57079633f - 2.0f * arc, arc), x);
}

INLINE v_f32 v_acos(v_f32 x) {
    const v_bool is_large = v_abs(x) > 0.5f;
    const v_f32 arc = small_arc(x, is_large);
    return select_f32(is_large, select_f32(x < 0.0f, 3.14159265f - 2.0f * arc, 2.0f * arc),
                      1.57079633f - with_sign_of(arc, x));
}

/* 2^(y log2 x), by the series of atanh and exp. They run in float64, so a power that float32 holds comes out exactly.
 */
static __attribute__((unused, noinline)) v_f32 v_pow(v_f32 x, v_f32 y) {
    const v_i32 n = ((v_i32)x - 0x3f3504f3) >> 23;
    const v_f64 m = convert((v_f32)((v_i32)x - (n << 23)), v_f64), z = (m - 1.0) / (m + 1.0), s = z * z;
    const v_f64 atanh = z * (((((s * (1.0 / 11) + 1.0 / 9) * s + 1.0 / 7) * s + 1.0 / 5) * s + 1.0 / 3) * s + 1.0);
    const v_f64 exponent = (atanh * (2 * 1.4426950408889634) + convert(convert(n, v_f32), v_f64)) * convert(y, v_f64);
    const v_f32 shifted = convert(exponent, v_f32) + (0x1.8p23f + 127), whole = shifted - (0x1.8p23f + 127);
    const v_f64 r = (exponent - convert(whole, v_f64)) * 0.6931471805599453;
    const v_f64 high = (((r * (1.0 / 40320) + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120) * r + 1.0 / 24;
    const v_f32 fraction = convert((((high * r + 1.0 / 6) * r + 0.5) * r + 1.0) * r + 1.0, v_f32);
    const v_bool is_zero = ((v_i32)x == 0) & (y > 0.0f);
    const v_bool is_done = is_zero | ((x >= 0x1p-126f) & (x < INFINITE) & (v_abs(whole) < 126.0f));
    const v_f32 power = (v_f32)((v_i32)(fraction * (v_f32)((v_u32)shifted << 23)) & ~is_zero);
    return every_lane(is_done) ? power : other_powers(x, y, power, is_done);
}
