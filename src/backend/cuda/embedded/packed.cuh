/* Eight neighbouring codes as float16 weights. A word holds its even codes in its low half and its odd ones in its high
 * half, so one mask takes out a pair. Under the exponent of 1024, a code's lowest bit is worth 1. */
template <int BITS> INLINE Pack<f16, 8> decode_halves(u32 first, u32 second, u32 zero, f32 scale) {
    const u32 centre = 0x64006400 + zero * 0x10001, scales = (u16)f32_to_f16(scale) * 0x10001u;
    Pack<f16, 8> pack;
    UNROLL for (i32 i = 0; i < 4; i++) {
        const u32 word = (i * BITS < 16 ? first : second) >> i * BITS % 16;
        asm("{ .reg .b32 t; lop3.b32 t, %1, %2, 0x64006400, 0xea; sub.f16x2 t, t, %3; mul.f16x2 %0, t, %4; }"
            : "=r"(pack.quarters[i])
            : "r"(word), "n"(((1 << BITS) - 1) * 0x10001), "r"(centre), "r"(scales));
    }
    return pack;
}

/* The assembler would put off decoding until after WAIT(). An instruction that does nothing, under a condition on every
 * fragment, makes it do that while the launch before still runs. */
template <int STEPS, int COLUMNS> INLINE void finish_decoding(const uint4 (&fragments)[STEPS][COLUMNS][2]) {
#if __CUDA_ARCH__ >= 900
    u32 mixed = 0;
    UNROLL for (i32 i = 0; i < STEPS * COLUMNS * 2; i++) {
        const uint4 f = fragments[i / 2 / COLUMNS][i / 2 % COLUMNS][i % 2];
        mixed ^= f.x ^ f.y ^ f.z ^ f.w;
    }
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0x5bd1e995; @p nanosleep.u32 0; }" ::"r"(mixed));
#endif
}
