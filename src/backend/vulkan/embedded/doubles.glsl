/* float64, and what math.glsl needs to be read again for it. */

#undef T
#undef F
#undef TERMS
#undef SMALLEST_NORMAL
#define T f64
#define F(name) name##d
#define TERMS(for_floats, for_doubles) for_doubles
#define SMALLEST_NORMAL f64_from_bits(u64(0u, 0x100000u))

#define f64_bits unpackDouble2x32
#define f64_from_bits packDouble2x32

f64 u64_to_f64(u64 a) { return f64(a.y) * 4294967296.0lf + f64(a.x); }
f64 i64_to_f64(i64 a) { return f64(i32(a.y)) * 4294967296.0lf + f64(a.x); }

f64 power_of_twod(i32 n) { return f64_from_bits(u64(0u, (n + 1023) << 20)); }
i32 exponent_of(f64 x) { return i32(f64_bits(x).y >> 20 & 0x7ffu) - 1023; }
f64 mantissa_of(f64 x) { return f64_from_bits(f64_bits(x) & u64(~0u, 0xfffffu) | u64(0u, 0x3ff00000u)); }
f64 upper_half(f64 x) { return f64_from_bits(f64_bits(x) & u64(0xf8000000u, ~0u)); }
bool has_sign(f64 x) { return is_negative(f64_bits(x)); }
f64 with_sign(f64 size, f64 x) {
    return f64_from_bits(f64_bits(size) & u64(~0u, 0x7fffffffu) | f64_bits(x) & u64(0u, 0x80000000u));
}

uvec3 turns_of(f64 x) {
    const u32 table[] = u32[](
        TURN_BITS, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u, 0x3f877ac7u, 0x2c4a69cfu,
        0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu, 0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu,
        0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u, 0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu,
        0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du, 0xe294a4bau, 0x9afed7ecu);
    const i32 at = min(exponent_of(x), 1023) - 52 + 64, i = at >> 5;
    const u64 digits = f64_bits(x);
    const uvec3 low = turns_of(digits.x, uvec4(RUN_OF_4(table, i)), at & 31),
                high = turns_of(digits.y & 0xfffffu | 0x100000u, uvec4(RUN_OF_4(table, i + 1)), at & 31);
    const u64 top = add_u64(add_u64(low.yx, high.yx), u64(low.z + high.z < low.z, 0u));
    return uvec3(top.yx, low.z + high.z);
}
