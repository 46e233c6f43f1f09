/* C's math functions. Metal lacks the last three. */

#define PRECISE(name) \
    INLINE f32 name##f(f32 x) { return metal::precise::name(x); }
// clang-format off
PRECISE(sqrt) PRECISE(exp) PRECISE(log) PRECISE(fabs) PRECISE(floor) PRECISE(ceil) PRECISE(rint)
PRECISE(sin) PRECISE(cos) PRECISE(tan) PRECISE(asin) PRECISE(acos) PRECISE(atan)
PRECISE(sinh) PRECISE(cosh) PRECISE(tanh) PRECISE(asinh) PRECISE(acosh) PRECISE(atanh)
#undef PRECISE
INLINE f32 powf(f32 x, f32 y) { return metal::precise::pow(x, y); }
// clang-format on
INLINE f32 fmodf(f32 x, f32 y) { return metal::precise::fmod(x, y); }

/* For the templates' indices. */
INLINE i32 min(i32 a, i32 b) { return a < b ? a : b; }
INLINE i32 max(i32 a, i32 b) { return a > b ? a : b; }

INLINE f32 expm1f(f32 x) {
    f32 series = 1;
    UNROLL for (i32 n = 7; n > 1; n--) series = 1 + series * (x * (1.0f / n));
    return fabsf(x) < 0.3466f ? x * series : expf(x) - 1;
}

INLINE f32 log1pf(f32 x) {
    const f32 z = x / (2 + x);
    f32 series = 0;
    UNROLL for (i32 n = 9; n > 0; n -= 2) series = series * (z * z) + 1.0f / n;
    return fabsf(x) < 0.29f ? 2 * z * series : logf(1 + x);
}

INLINE f32 within(f32 x, f32 most) { return x > most ? most : x < -most ? -most : x; }

INLINE f32 erff(f32 x) {
    const f32 near = within(x, 4.1f), s = near * near;
    const f32 p =
        (((s * 2.07036214e-06f + 0.00028456343f) * s + 0.00371664832f) * s + 0.0526020229f) * s + 0.189162388f;
    const f32 q = (((s * 3.82838844e-05f + 0.0011520735f) * s + 0.014871194f) * s + 0.113610886f) * s + 0.500973761f;
    return within(near * (p * s + 1.12837923f) / (q * s + 1), 1);
}
