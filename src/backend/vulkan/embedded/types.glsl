/* The start of every shader: what gpu/part.h asks of a prelude. An extension that goes unused asks nothing of the
 * device. */
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define i8 int
#define i16 int
#define i32 int
#define i64 uvec2
#define u8 uint
#define u16 uint
#define u32 uint
#define u64 uvec2
#define f32 float
#define f64 double
#define f32x4 vec4

#define UNROLL [[unroll]]
#define BARRIER() barrier()
#define BUFFER_BARRIER() memoryBarrierBuffer(), barrier()
#define WAIT()
#define SHUFFLE_XOR(value, mask) subgroupShuffleXor(value, u32(mask))
#define CAST(T, x) T(x)
#define EXACT_SUM exact_sum

#define PACK(T, n) T[n]
#define LANE(pack, i) pack[i]
#define LOAD_SHARED(T, n, array, at) T[n](RUN_OF_##n(array, (at)))
#define RUN_OF_1(array, at) array[at]
#define RUN_OF_2(array, at) array[at], array[at + 1]
#define RUN_OF_4(array, at) RUN_OF_2(array, at), RUN_OF_2(array, at + 2)
#define RUN_OF_8(array, at) RUN_OF_4(array, at), RUN_OF_4(array, at + 4)
#define STORE_SHARED(T, n, array, at, values) \
    UNROLL for (i32 stored = 0; stored < n; stored++) array[(at) + stored] = values[stored]

/* Other threads may be setting the rest of the word. */
#define WORD_OF(index, size) (u32(index) / (4 / size))
#define BIT_IN_WORD(index, size) (u32(index) % (4 / size) * (8 * size))
#define SET_IN_WORD(word, bit, size, bits)                     \
    {                                                          \
        const u32 placed = (bits) << bit;                      \
        atomicAnd(word, ~(((1u << 8 * size) - 1u) << bit));    \
        atomicOr(word, placed);                                \
    }

#define f32_bits floatBitsToUint
#define f32_from_bits uintBitsToFloat

f32 f16_to_f32(u32 bits) { return unpackHalf2x16(bits).x; }

#if HAS_FP16
u32 two_halves(f32 low, f32 high) { return packFloat2x16(f16vec2(low, high)); }
#else
/* packHalf2x16 may round in any way. */
u32 half_bits(f32 x) {
    const u32 bits = f32_bits(x), size = bits & 0x7fffffffu;
    const u32 normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
    const u32 finite = size < 0x38800000u ? u32(roundEven(min(abs(x), 1.0) * 16777216.0)) : min(normal, 0x7c00u);
    return (bits >> 16 & 0x8000u) | (size > 0x7f800000u ? 0x7e00u : finite);
}
u32 two_halves(f32 low, f32 high) { return half_bits(low) | half_bits(high) << 16; }
#endif

/* NVIDIA's compiler drops a narrowing that is widened again. It cannot see through a 1 that it does not know. */
#define UNKNOWN_ONE gl_NumWorkGroups.z
u32 f32_to_f16(f32 x) { return two_halves(x, 0.0) * UNKNOWN_ONE; }

f32 bf16_to_f32(u32 bits) { return f32_from_bits(bits << 16); }
u32 f32_to_bf16(f32 x) {
    const u32 bits = f32_bits(x);
    return ((bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

/* GLSL's % is undefined below zero. */
i32 remainder(i32 a, i32 b) { return a - a / b * b; }
u32 remainder(u32 a, u32 b) { return a % b; }

#if HAS_DOT
#define DOT(opcode) spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = opcode)
DOT(4450) i32 signed_dot(u32 a, u32 b, spirv_literal i32 format);
DOT(4452) i32 mixed_dot(u32 with_signs, u32 without, spirv_literal i32 format);
i32 dot_i8_i8(u32 a, u32 b, i32 sum) { return sum + signed_dot(a, b, 0); }
i32 dot_u8_i8(u32 a, u32 b, i32 sum) { return sum + mixed_dot(b, a, 0); }
#endif

/* Images. The sampler counts in texels, and gives zeros outside. A store may round halves towards zero. */
#define READ_TEXEL(image, column, row) textureLod(image, vec2(column, row) + 0.5, 0.0)
#define TEXEL_OF(values, at) vec4(RUN_OF_4(values, at))
f32 component(vec4 texel, i32 i) { return i < 2 ? (i == 0 ? texel.x : texel.y) : (i == 2 ? texel.z : texel.w); }
vec4 nearest_halves(vec4 x) {
    const uvec2 bits = uvec2(two_halves(x.x, x.y), two_halves(x.z, x.w)) * UNKNOWN_ONE;
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

/* ---- For math.glsl, in float32 ---- */

#define T f32
#define F(name) name##f
#define TERMS(for_floats, for_doubles) for_floats
#define SMALLEST_NORMAL 1.17549435e-38

f32 power_of_twof(i32 n) { return f32_from_bits(u32(n + 127) << 23); }
i32 exponent_of(f32 x) { return i32(f32_bits(x) >> 23 & 0xffu) - 127; }
f32 mantissa_of(f32 x) { return f32_from_bits(f32_bits(x) & 0x7fffffu | 0x3f800000u); }
f32 upper_half(f32 x) { return f32_from_bits(f32_bits(x) & 0xfffff000u); }
bool has_sign(f32 x) { return floatBitsToInt(x) < 0; }
f32 with_sign(f32 size, f32 x) { return f32_from_bits(f32_bits(size) & 0x7fffffffu | f32_bits(x) & 0x80000000u); }

/* x / 2 pi, in 96 bits of a turn. These words are 1 / 2 pi, after enough zeros for the lowest exponent. */
#define TURN_BITS 0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau
uvec3 turns_of(u32 digits, uvec4 words, i32 shift) {
    const uvec3 window = words.xyz << shift | words.yzw >> 1 >> 31 - shift;
    uvec3 high, low;
    umulExtended(uvec3(digits), window, high, low);
    u32 carry;
    const u32 middle = uaddCarry(low.y, high.z, carry);
    return uvec3(low.x + high.y + carry, middle, low.z);
}
uvec3 turns_of(f32 x) {
    const u32 table[] = u32[](TURN_BITS);
    const i32 at = exponent_of(x) - 23 + 64, i = at >> 5;
    return turns_of(f32_bits(x) & 0x7fffffu | 0x800000u, uvec4(RUN_OF_4(table, i)), at & 31);
}
