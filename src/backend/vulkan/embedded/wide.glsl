/* 64-bit integers, as a low word and a high one. Few GPUs have more than that, and many do not offer even that. */

u64 widen(u32 a) { return u64(a, 0u); }
u64 widen(i32 a) { return u64(a, a >> 31); }
bool is_negative(i64 a) { return i32(a.y) < 0; }

u64 add_u64(u64 a, u64 b) {
    const u32 low = a.x + b.x;
    return u64(low, a.y + b.y + u32(low < a.x));
}
u64 sub_u64(u64 a, u64 b) { return u64(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
u64 neg_u64(u64 a) { return sub_u64(u64(0u), a); }
u64 negated_if(bool negates, u64 a) { return negates ? neg_u64(a) : a; }
u64 size_of(i64 a) { return negated_if(is_negative(a), a); }

u64 mul_u64(u64 a, u64 b) {
    u32 high, low;
    umulExtended(a.x, b.x, high, low);
    return u64(low, high + a.x * b.y + a.y * b.x);
}

bool lt_u64(u64 a, u64 b) { return a.y == b.y ? a.x < b.x : a.y < b.y; }
bool lt_i64(i64 a, i64 b) { return lt_u64(a ^ u64(0u, 0x80000000u), b ^ u64(0u, 0x80000000u)); }
bool le_u64(u64 a, u64 b) { return !lt_u64(b, a); }
bool le_i64(i64 a, i64 b) { return !lt_i64(b, a); }
u64 min_u64(u64 a, u64 b) { return lt_u64(a, b) ? a : b; }
u64 max_u64(u64 a, u64 b) { return lt_u64(a, b) ? b : a; }
i64 min_i64(i64 a, i64 b) { return lt_i64(a, b) ? a : b; }
i64 max_i64(i64 a, i64 b) { return lt_i64(a, b) ? b : a; }

/* By less than 64. */
u64 shl_u64(u64 a, u64 by) {
    const u32 n = by.x & 31u;
    return by.x < 32u ? u64(a.x << n, a.y << n | a.x >> 1 >> 31u - n) : u64(0u, a.x << n);
}
u64 shr_u64(u64 a, u64 by) {
    const u32 n = by.x & 31u;
    return by.x < 32u ? u64(a.x >> n | a.y << 1 << 31u - n, a.y >> n) : u64(a.y >> n, 0u);
}
i64 shr_i64(i64 a, i64 by) {
    const u32 signs = u32(i32(a.y) >> 31);
    return shr_u64(a ^ signs, by) ^ signs;
}

/* The quotient, and then the remainder. */
uvec4 divided(u64 a, u64 b) {
    if ((a.y | b.y) == 0u) return uvec4(a.x / b.x, 0u, a.x % b.x, 0u);
    u64 quotient = u64(0u);
    [[dont_unroll]] for (i32 bit = 63; bit >= 0; bit--) {
        const u64 by = u64(bit, 0u);
        const bool fits = le_u64(b, shr_u64(a, by));
        if (fits) a = sub_u64(a, shl_u64(b, by));
        quotient |= shl_u64(u64(fits, 0u), by);
    }
    return uvec4(quotient, a);
}
u64 div_u64(u64 a, u64 b) { return divided(a, b).xy; }
u64 rem_u64(u64 a, u64 b) { return divided(a, b).zw; }
i64 div_i64(i64 a, i64 b) { return negated_if(is_negative(a ^ b), div_u64(size_of(a), size_of(b))); }
i64 rem_i64(i64 a, i64 b) { return negated_if(is_negative(a), rem_u64(size_of(a), size_of(b))); }

/* The bits that are shifted out still break a tie. */
f32 u64_to_f32(u64 a) {
    const u64 by = u64(findMSB(a.y) + 1, 0u), top = shr_u64(a, by);
    return f32(top.x | u32(shl_u64(top, by) != a)) * power_of_twof(i32(by.x));
}
f32 i64_to_f32(i64 a) { return u64_to_f32(size_of(a)) * (is_negative(a) ? -1.0 : 1.0); }
