/* Arithmetic in fewer instructions than the library's. */

INLINE f32 power_of_two(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Its relative error is under 1e-7 times (3 + |x|), which a half cannot show. */
INLINE f32 over_one_plus_exp(f32 x) {
    f32 y = 1 + power_of_two(x * 1.44269504f);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
    return y;
}

/* The correctly rounded quotient, if nothing overflows or underflows. */
INLINE f32 divide_finite(f32 x, f32 divisor, f32 inverse) {
    const f32 near = __fmul_rn(x, inverse);
    return fmaf(fmaf(-near, divisor, x), inverse, near);
}

/* The same for zeros and infinities too. Only what is far too small for a half may be a place out. */
INLINE f32 divide_quickly(f32 x, f32 divisor, f32 inverse) {
    const f32 quotient = divide_finite(x, divisor, inverse);
    return fabsf(quotient) > 0 ? quotient : __fmul_rn(x, inverse);
}

INLINE u8 nearest_u8(f32 x) {
    u32 code;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
    __builtin_assume(code < 256);
    return code;
}

/* The byte at this shift in each of four words. All four shifts together take eight instructions. */
INLINE u32 same_bytes(u32 shift, u32 a, u32 b, u32 c, u32 d) {
    const u32 pairs = shift & 16 ? 0x7362 : 0x5140;
    return __byte_perm(__byte_perm(a, b, pairs), __byte_perm(c, d, pairs), shift & 8 ? 0x7632 : 0x5410);
}

/* The heart of GELU, to within 2e-7. The polynomial is log2 erfc |x|, and goes on falling past the range of its fit. */
INLINE f32 one_plus_erf(f32 x) {
    constexpr f32 TERMS[] = {-1.94480945e-5f, 2.32669176e-4f, -8.14159517e-4f, -1.83363643e-3f,
                             2.91234665e-2f,  -0.148845121f,  -0.918348014f,   -1.62791276f};
    f32 sum = TERMS[0];
    UNROLL for (i32 i = 1; i < 8; i++) sum = fmaf(sum, fabsf(x), TERMS[i]);
    const f32 tail = power_of_two(sum * fabsf(x));
    return x < 0 ? tail : 2 - tail;
}
