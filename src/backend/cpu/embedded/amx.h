/* Intel's matrix registers. 0 to 3 hold 16 x 16 sums each, 4 and 5 hold 16 rows of the left operand, and 6 and 7 hold
 * 16 columns of the weights, in which each lane is four bytes of the depth. A slice is the bytes of the depth that one
 * instruction takes. */

/* The shapes belong to the thread, and any other library may have changed them. */
INLINE void take_matrices(i32 slice) {
    const struct {
        u8 palette, reserved[15];
        u16 row_bytes[16];
        u8 rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, slice, slice, 64, 64}, {16, 16, 16, 16, 16, 16, slice / 4, slice / 4}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

#define release_matrices() __asm__ volatile("tilerelease")
#define clear_matrix(m) __asm__ volatile("tilezero %%tmm" #m : :)
#define load_matrix(m, p, pitch) \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #m : : "r"(p), "r"((i64)(pitch)) : "memory")
#define store_matrix(m, p) __asm__ volatile("tilestored %%tmm" #m ", (%0,%1)" : : "r"(p), "r"(64LL) : "memory")
#define multiply_matrices(name, sums, a, b) __asm__ volatile(name " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define v_f32_to_nearest_bf16(x) instruction(v_u16, "vcvtneps2bf16 %1, %0", x, x)

typedef struct {
    enum { OF_UNSIGNED_CODES, OF_SIGNED_CODES, OF_BF16 } kind;
    i32 slice, slices;
    i32 pitch;   /* bytes between rows of the left operand */
    i32 fetches; /* lines of the cache to fetch ahead with each slice */
} MatrixWork;

#define add_matrix_product(kind, sums, a, b)            \
    ({                                                  \
        if (kind == OF_BF16)                            \
            multiply_matrices("tdpbf16ps", sums, a, b); \
        else if (kind == OF_SIGNED_CODES)               \
            multiply_matrices("tdpbssd", sums, a, b);   \
        else                                            \
            multiply_matrices("tdpbusd", sums, a, b);   \
    })

/* 16 rows, or 32 if `tall`, by 16 columns, or 32 if `wide`. The sums are [2][32] vectors. */
INLINE void multiply_in_matrices(MatrixWork w, bool tall, bool wide, const u8 *a, const u8 *b, const u8 *ahead,
                                 u8 *sums) {
    clear_matrix(0);
    if (wide) clear_matrix(2);
    if (tall) clear_matrix(1);
    if (tall && wide) clear_matrix(3);
    ROLL for (i32 i = 0; i < w.slices; i++, a += w.slice, b += 16 * w.slice, ahead += 64 * w.fetches) {
        load_matrix(4, a, w.pitch);
        load_matrix(6, b, 64);
        add_matrix_product(w.kind, 0, 4, 6);
        if (wide) {
            load_matrix(7, b + 16LL * w.slice * w.slices, 64);
            add_matrix_product(w.kind, 2, 4, 7);
        }
        if (tall) {
            load_matrix(5, a + 16LL * w.pitch, w.pitch);
            add_matrix_product(w.kind, 1, 5, 6);
            if (wide) add_matrix_product(w.kind, 3, 5, 7);
        }
        _Pragma("GCC unroll 32") for (i32 line = 0; line < w.fetches; line++)
            __builtin_prefetch(ahead + 64 * line, 0, 2);
    }
    store_matrix(0, sums);
    if (wide) store_matrix(2, sums + 2048);
    if (tall) store_matrix(1, sums + 1024);
    if (tall && wide) store_matrix(3, sums + 3072);
}

/* For a constant count. Compilers would call the C library for a long run, or use a string instruction. */
INLINE void copy_run(u8 *to, const void *from, i32 count) {
    if (count < 64) return (void)__builtin_memcpy(to, from, count);
    _Pragma("GCC unroll 4") for (i32 i = 0; i < count; i += 64) {
        const i32 at = count % 64 && i + 64 > count ? count - 64 : i;
        v_i32 x = load_i32((const i32 *)((const u8 *)from + at));
        __asm__("" : "+v"(x));
        store_i32((i32 *)(to + at), x, LANES);
    }
}
