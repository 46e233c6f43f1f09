/* C's math functions, for the type T. GLSL's own are missing for float64, and for float32 may be wrong in the fourth
 * digit or undefined at the edges. F(exp) is expf or expd. */

#define INFINITE T(f32_from_bits(0x7f800000u))
#define NOT_A_NUMBER T(f32_from_bits(0x7fc00000u))
#define LN_2 T(0.69314718055994530942lf)
#define PI T(3.14159265358979323846lf)

T F(floor)(T x) { return floor(x); }
T F(ceil)(T x) { return ceil(x); }

/* Unlike min and max, these keep a NaN. */
T F(min)(T a, T b) { return a < b || a != a ? a : b; }
T F(max)(T a, T b) { return a > b || a != a ? a : b; }

T exact_sum(T a, T b) {
    precise T sum = a + b;
    return sum;
}
T F(rounded_mul)(T a, T b) {
    precise T product = a * b;
    return product;
}

T F(rint)(T x) {
#if TERMS(1, 0)
    return roundEven(x);
#else /* for which Mesa 22's roundEven is wrong */
    const T whole = 4503599627370496.0lf;
    return abs(x) < whole ? with_sign(exact_sum(exact_sum(abs(x), whole), -whole), x) : x;
#endif
}

/* Of a value that fits. */
u64 widen(T x) {
    const T size = floor(abs(x)), high = floor(size * T(1.0lf / 4294967296.0lf));
    return negated_if(x < 0.0, u64(size - high * 4294967296.0, high));
}

/* a - b * c, where they nearly cancel. Halves have exact products, whether or not the device fuses. */
T residue(T a, T b, T c) {
    const T b_high = upper_half(b), c_high = upper_half(c);
    precise T b_low = b - b_high, c_low = c - c_high;
    precise T rest = fma(-b_low, c_low, fma(-b_low, c_high, fma(-b_high, c_low, fma(-b_high, c_high, a))));
    return rest;
}

/* A device may be two places off in a quotient or a root, and 6 / 3 must not come out below 2. There is no correction
 * near the ends of the range, nor any branch, so that what lanes have in common is worked out once. */
T corrected(T rough, T a, T other, T inverse) {
    const T correction = residue(a, rough, other) * inverse, better = exact_sum(rough, correction);
    const bool is_large = abs(a) >= SMALLEST_NORMAL * TERMS(3e14, 1e32), is_small = abs(correction) < abs(rough) * 1e-6;
    return is_large && is_small ? better : rough;
}
T F(div)(T a, T b) {
    const T scale = abs(b) > 1e30 ? 1.0 / 1024 : 1.0; /* or its reciprocal may be flushed */
    const T top = F(rounded_mul)(a, scale), bottom = F(rounded_mul)(b, scale), inverse = 1.0 / bottom;
    return corrected(TERMS(F(rounded_mul)(top, inverse), top / bottom), top, bottom, inverse);
}
T F(sqrt)(T x) {
    const T root = sqrt(x), better = corrected(root, x, root, 0.5 / root), invalid = NOT_A_NUMBER;
    return x < 0.0 ? invalid : better;
}

/* Long division, in which every step is exact. */
T F(rem)(T a, T b) {
    const T divisor = abs(b);
    T rest = abs(a);
    if (!(rest < INFINITE && divisor >= SMALLEST_NORMAL)) return NOT_A_NUMBER;
    while (rest >= divisor) {
        const T aligned = mantissa_of(divisor) * F(power_of_two)(exponent_of(rest));
        rest = exact_sum(rest, aligned <= rest ? -aligned : -0.5 * aligned);
    }
    return with_sign(rest, a);
}

/* ---- Exponentials and logarithms ---- */

/* For |x| <= ln 2 / 2. */
T expm1_series(T x) {
    T sum = 1.0;
    UNROLL for (i32 n = TERMS(7, 13); n > 1; n--) sum = 1.0 + sum * (x * (T(1.0) / T(n)));
    return x * sum;
}

T F(exp)(T x) {
#if TERMS(1, 0)
    return x != x ? x : exp(x); /* SwiftShader's gives infinity */
#else
    const T within = clamp(x, -800.0, 800.0), n = F(rint)(within * 1.4426950408889634074lf);
    precise T r = within - n * 0.693147180369123816490lf - n * 1.90821492927058770002e-10lf;
    precise T result = (1.0 + expm1_series(r)) * F(power_of_two)(i32(n) >> 1) * F(power_of_two)(i32(n) + 1 >> 1);
    return x != x ? x : result;
#endif
}

T F(expm1)(T x) {
    const T near = expm1_series(x), far = F(exp)(x) - 1.0;
    return abs(x) < 0.3466 ? near : far;
}

/* x + x^3 / 3 + x^5 / 5 and so on. With -x^2 as `square`, the signs alternate. */
T odd_series(T x, T square, const i32 terms) {
    T sum = 0.0;
    UNROLL for (i32 n = terms - 1; n >= 0; n--) sum = sum * square + T(1.0) / T(2 * n + 1);
    return x * sum;
}

/* For 1 + x between the square roots of 1/2 and 2. */
T log1p_series(T x) {
    const T z = x / (2.0 + x);
    return odd_series(z + z, z * z, TERMS(5, 11));
}

T F(log)(T x) {
    const bool is_tiny = x < SMALLEST_NORMAL;
    const T normal = is_tiny ? x * 18446744073709551616.0 : x, m = mantissa_of(normal);
    const bool is_high = m > 1.41421356;
    const i32 n = exponent_of(normal) + i32(is_high) - (is_tiny ? 64 : 0);
    const T result = log1p_series((is_high ? 0.5 * m : m) - 1.0) + T(n) * LN_2;
    return normal > 0.0 ? (x < INFINITE ? result : x) : normal == 0.0 ? -INFINITE : NOT_A_NUMBER;
}

T F(log1p)(T x) { return abs(x) < 0.29 ? log1p_series(x) : F(log)(1.0 + x); }

/* Small whole powers are exact wherever the result can be. */
T F(pow)(T x, T y) {
    const T size = abs(x), times = abs(y);
    const bool is_whole = floor(y) == y, is_odd = is_whole && floor(0.5 * y) != 0.5 * y;
    bool is_done = is_whole && times < 64.0;
    T result = 1.0;
    if (is_done) {
        T power = size;
        UNROLL for (i32 bit = 1; bit < 64; bit *= 2) {
            result *= (i32(times) & bit) != 0 ? power : 1.0;
            power *= power;
        }
        is_done = y >= 0.0 || result >= SMALLEST_NORMAL;
        if (y < 0.0) result = F(div)(T(1.0), result);
    }
    if (!is_done && size != 1.0) result = y == 0.5 ? F(sqrt)(size) : F(exp)(y * F(log)(size));
    if (x < 0.0 && !is_whole && size < INFINITE) return NOT_A_NUMBER;
    return is_odd ? with_sign(result, x) : result;
}

T F(erf)(T x) {
#if TERMS(1, 0)
    const T within = clamp(x, -4.1, 4.1), s = within * within;
    const T p = (((s * 2.07036214e-06 + 0.00028456343) * s + 0.00371664832) * s + 0.0526020229) * s + 0.189162388;
    const T q = (((s * 3.82838844e-05 + 0.0011520735) * s + 0.014871194) * s + 0.113610886) * s + 0.500973761;
    const T result = clamp(within * (p * s + 1.12837923) / (q * s + 1.0), -1.0, 1.0);
    return x != x ? x : result;
#else
    if (!(abs(x) < 6.0)) return x != x ? x : with_sign(T(1.0), x);
    T sum = 1.0;
    for (T term = 1.0, n = 3.0; term > 1e-17 * sum; n += 2.0) sum += term *= 2.0 * x * x / n;
    return clamp(1.1283791670955125739lf * x * sum * F(exp)(-x * x), -1.0, 1.0);
#endif
}

/* ---- Hyperbolic functions ---- */

T F(tanh)(T x) {
#if TERMS(1, 0)
    const T s = x * x, near = x * (1.0 + s * (-1.0 / 3 + s * (2.0 / 15 - s * (17.0 / 315))));
    const T far = 1.0 - 2.0 / (exp(2.0 * x) + 1.0);
    return s >= 0.0625 ? far : near;
#else
    const T e = F(expm1)(2.0 * abs(x)), ratio = e / (e + 2.0);
    return with_sign(abs(x) > 19.0 ? 1.0 : ratio, x);
#endif
}

/* Half of exp(x) may be finite where all of it is not. */
T F(cosh)(T x) {
    const T root = F(exp)(0.5 * abs(x));
    return F(rounded_mul)(0.5 * root, root) + 0.5 * F(exp)(-abs(x));
}

T F(sinh)(T x) {
    const T e = F(expm1)(abs(x));
    return with_sign(abs(x) > 20.0 ? F(cosh)(x) : 0.5 * (e + e / (e + 1.0)), x);
}

T F(asinh)(T x) {
    const T a = abs(x);
    return with_sign(a > 1e9 ? F(log)(a) + LN_2 : F(log1p)(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

T F(acosh)(T x) {
    const T t = x - 1.0;
    return x < 1.0 ? NOT_A_NUMBER : x > 1e9 ? F(log)(x) + LN_2 : F(log1p)(t + sqrt(t * (t + 2.0)));
}

T F(atanh)(T x) {
    const T a = abs(x);
    return a > 1.0 ? NOT_A_NUMBER : with_sign(a == 1.0 ? INFINITE : 0.5 * F(log1p)((a + a) / (1.0 - a)), x);
}

/* ---- Trigonometric functions ---- */

/* The sine of x and this many quarter turns more, for an x that is not negative. */
T sine_of(T x, u32 quarters) {
    T r = x;
    if (x > 0.785) {
        const uvec3 turns = turns_of(min(x, F(power_of_two)(TERMS(127, 1023)) * (T(2.0) - TERMS(1e-7, 2e-16lf))));
        const u32 nearest = turns.x + 0x20000000u >> 30;
        const T unit = T(1.0lf / 4294967296.0lf);
        r = (T(i32(turns.x - (nearest << 30))) + (T(turns.y) + T(turns.z) * unit) * unit) * (2.0 * PI * unit);
        quarters += nearest;
    }
    T sine = 1.0, cosine = 1.0;
    UNROLL for (i32 n = TERMS(10, 18); n > 0; n -= 2) {
        sine = 1.0 - sine * (r * r * (T(1.0) / T(n * (n + 1))));
        cosine = 1.0 - cosine * (r * r * (T(1.0) / T(n * (n - 1))));
    }
    const T size = (quarters & 1u) != 0u ? cosine : r * sine;
    return x < INFINITE ? ((quarters & 2u) != 0u ? -size : size) : NOT_A_NUMBER;
}

T F(sin)(T x) { return sine_of(abs(x), has_sign(x) ? 2u : 0u); }
T F(cos)(T x) { return sine_of(abs(x), 1u); }
T F(tan)(T x) { return F(sin)(x) / F(cos)(x); }

/* The angle of a point with no negative coordinate, from the nearest eighth of a turn. */
T angle_of(T y, T x) {
    const bool is_steep = y > 2.41421356 * x, is_flat = y <= 0.41421356 * x;
    const T t = (is_steep ? -x : is_flat ? y : y - x) / (is_steep ? y : is_flat ? x : y + x);
    return (is_steep ? 0.5 * PI : is_flat ? 0.0 : 0.25 * PI) + odd_series(t, -t * t, TERMS(9, 21));
}

T F(atan)(T x) { return with_sign(angle_of(abs(x), T(1.0)), x); }
T F(asin)(T x) { return abs(x) > 1.0 ? NOT_A_NUMBER : with_sign(angle_of(abs(x), sqrt((1.0 - x) * (1.0 + x))), x); }
T F(acos)(T x) { return abs(x) > 1.0 ? NOT_A_NUMBER : 2.0 * angle_of(sqrt(1.0 - x), sqrt(1.0 + x)); }
