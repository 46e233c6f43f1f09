/* Tries each thing that the templates ask of a prelude. device/self_test.c launches it, and knows the answers. A block
 * has 256 threads and 4 KB of shared memory, `x` has a small integer for each thread, and `y` a row for each check. */

INLINE void try_matrices(const GLOBAL f32 *x, GLOBAL f32 *y, bool by_columns, i32 thread, LOCAL char *shared) {
    LOCAL f16 *const left = (LOCAL f16 *)shared, *const right = left + 256;
    LOCAL f32 *const product = (LOCAL f32 *)(right + 256);
    BARRIER();
    if (thread < 64) {
        f32 values[8];
        UNROLL for (i32 i = 0; i < 8; i++) values[i] = x[thread < 32 ? 8 * thread + i : 511 - 8 * thread - i];
        STORE_HALVES(left, 8 * thread, NARROW_HALVES(values));
    }
    BARRIER();
    const i32 warp = thread / WARP, across = 16 / FRAGMENT_SIDE, down = by_columns ? 1 : 16, along = 16 / down;
    const i32 row = warp / across * FRAGMENT_SIDE, column = warp % across * FRAGMENT_SIDE;
    if (row < 16) {
        SUM_MATRIX sum = ZERO_MATRIX;
        for (i32 k = 0; k < 16; k += FRAGMENT_SIDE) {
            const LEFT_MATRIX a = LOAD_LEFT(left, row * down + k * along, 16, by_columns);
            const RIGHT_MATRIX b = LOAD_RIGHT(right, k * down + column * along, 16, by_columns);
            MULTIPLY_MATRICES(sum, a, b);
        }
        STORE_MATRIX(sum, product, 16 * row + column, 16);
    }
    BARRIER();
    y[thread] = product[thread];
}

INLINE void try_all(const GLOBAL f32 *x, GLOBAL f32 *y, i32, i32 thread, LOCAL char *shared) {
    const f32 own = x[thread], zero = own + 100 - (100 + own), infinity = 1 / zero, nan = infinity * zero;
    LOCAL f32 *const all = (LOCAL f32 *)shared;
    all[thread] = own;
    BARRIER();
    const PACK(f32, 4) run = LOAD_SHARED(f32, 4, all, 252 - thread / 4 * 4);
    y[thread] = LANE(run, 3);

    f32 word = x[thread ^ (WARP - 1)];
    i64 pair = (i64)word * 0x100000001;
    for (i32 mask = 1; mask < WARP; mask *= 2) word = SHUFFLE_XOR(word, mask), pair = SHUFFLE_XOR(pair, mask);
    y[256 + thread] = word + (f32)(pair / 0x100000001);

    y[2 * 256 + thread] = f16_to_f32(f32_to_f16(2100 + own)) - 2100;
    y[3 * 256 + thread] = own < -4  ? max_f32(own, nan)
                          : own < 0 ? expf(-infinity)
                          : own < 4 ? tanhf(infinity)
                                    : infinity;
    y[4 * 256 + thread] = expf(own / 8) + logf(own + 9) + sinf(own) + erff(own / 4) + powf(own / 8, zero + 3) / 2;
    y[5 * 256 + thread] = (rounded_mul_f32(1 + own / 8192, 1 - own / 8192) - 1) * (1 << 26);
    const u32 bytes = (u32)thread * 0x01030507u, others = (u32)(i32)own * 0x0b0d1113u;
    y[6 * 256 + thread] = (f32)dot_u8_i8(bytes, others, dot_i8_i8(others, others, thread));
    try_matrices(x, y + 7 * 256, false, thread, shared);
    try_matrices(x, y + 8 * 256, true, thread, shared);
}

INLINE void hand_over(const GLOBAL f32 *x, GLOBAL f32 *y, i32 block, i32 thread, LOCAL char *) {
    y[256 * block + thread] = x[256 * block + thread];
}

SELF_TEST_ENTRY(self_test, try_all)
SELF_TEST_ENTRY(self_test_result, hand_over)
