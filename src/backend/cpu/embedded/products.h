/* What the contraction templates call. */

/* Left to themselves, compilers reorder a tile's multiplications until its sums no longer fit in the registers, and
 * gcc moves the sums about, or to the stack. So on x86 each sum is told the number of its register. Each lane of a pair
 * is two int16. */
#if AVX512 || AVX2
#if AVX512
#define REGISTER(number) "zmm" #number
#define VNNI_ENCODING ""
#else
#define REGISTER(number) "ymm" #number
#define VNNI_ENCODING "%{vex%} "
#endif
#define add_in_register(number, sum, a, b, text, ...)                                   \
    ({                                                                                  \
        const __typeof__(sum) left_ = a, right_ = b;                                    \
        register __typeof__(sum) total_ __asm__(REGISTER(number)) = sum;                \
        __asm__ volatile(text : "+v"(total_), ##__VA_ARGS__ : "v"(left_), "v"(right_)); \
        sum = total_;                                                                   \
    })
#define multiply_add_f32(number, sum, a, b) add_in_register(number, sum, a, b, "vfmadd231ps %2, %1, %0")

/* VNNI does this in one instruction, with the same result. No level of x86-64 promises it, so a tile's loop is written
 * twice, with a constant `with_vnni`. */
#define multiply_add_pairs(number, sum, a, b)                                                               \
    ({                                                                                                      \
        v_i32 products_;                                                                                    \
        if (with_vnni)                                                                                      \
            add_in_register(number, sum, a, b, VNNI_ENCODING "vpdpwssd %2, %1, %0");                        \
        else                                                                                                \
            add_in_register(number, sum, a, b, "vpmaddwd %3, %2, %1; vpaddd %1, %0, %0", "=&v"(products_)); \
    })

/* Remembered, since a virtual machine traps on each cpuid. */
static __attribute__((noinline)) bool has_vnni(void) {
    static u32 remembered; /* 2, plus the answer */
    u32 answer = __atomic_load_n(&remembered, __ATOMIC_RELAXED), a, b, c, d;
    if (answer) return answer & 1;
    __asm__ volatile("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(LANES == 16 ? 0 : 1));
    answer = 2 | ((LANES == 16 ? c >> 11 : a >> 4) & 1);
    __atomic_store_n(&remembered, answer, __ATOMIC_RELAXED);
    return answer & 1;
}
#elif NEON
#define multiply_add_f32(number, sum, a, b) __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b))
#else
#define multiply_add_f32(number, sum, a, b) ((sum) += (a) * (b))
#define multiply_add_pairs(number, sum, a, b) ((sum) += sse_instruction(v_i32, "pmaddwd", a, b))
#endif
typedef i32 pair __attribute__((aligned(2), may_alias));

INLINE void fetch(const void *p, i32 bytes) {
    UNROLL for (i32 at = 0; at < bytes; at += 64) __builtin_prefetch((const u8 *)p + at);
}

/* ---- Winograd's transforms, for a constant span of 4 or 6. winograd.c names the points. ---- */

/* Where a patch's corner is in an image, the image's size, and the elements between its rows and its pixels. */
typedef struct {
    const f32 *image;
    i64 y, x, height, width, row, pixel;
} Patch;

/* B': row i holds the coefficients of the product of (x - p) over the points p other than point i. */
INLINE void spread_line(i32 span, const v_f32 *d, v_f32 *to, i64 step) {
    if (span == 4) {
        to[0] = d[2] - d[0];
        to[step] = d[2] + d[1];
        to[2 * step] = d[2] - d[1];
        to[3 * step] = d[3] - d[1];
        return;
    }
    const v_f32 near_even = d[4] - 2.25f * d[2], near_odd = d[3] - 2.25f * d[1];
    const v_f32 far_even = d[4] - 0.5625f * d[2], far_odd = d[3] - 0.5625f * d[1];
    to[0] = d[4] - 2.8125f * d[2] + 1.265625f * d[0];
    to[step] = near_even + 0.75f * near_odd;
    to[2 * step] = near_even - 0.75f * near_odd;
    to[3 * step] = far_even + 1.5f * far_odd;
    to[4 * step] = far_even - 1.5f * far_odd;
    to[5 * step] = d[5] - 2.8125f * d[3] + 1.265625f * d[1];
}

/* A': row i holds each point to the power i. */
INLINE void collect_line(i32 span, const v_f32 *m, v_f32 *to, i64 step) {
    const v_f32 near_even = m[1] + m[2], near_odd = m[1] - m[2];
    if (span == 4) {
        to[0] = m[0] + near_even;
        to[step] = near_odd + m[3];
        return;
    }
    const v_f32 far_even = m[3] + m[4], far_odd = m[3] - m[4];
    to[0] = m[0] + near_even + far_even;
    to[step] = 0.75f * near_odd + 1.5f * far_odd;
    to[2 * step] = 0.5625f * near_even + 2.25f * far_even;
    to[3 * step] = m[5] + 0.421875f * near_odd + 3.375f * far_odd;
}

/* Writes each point's channels, `step` elements after the last point's. */
INLINE void transform_patch(i32 span, Patch patch, i32 channels, f32 *to, i64 step) {
    for (i32 block = 0; block < channels; block += LANES) {
        const i32 channel = block + LANES > channels ? channels - LANES : block;
        v_f32 turned[6][6], line[6], points[6];
        ROLL for (i32 y = 0; y < span; y++) {
            const f32 *const from = patch.image + (patch.y + y) * patch.row + patch.x * patch.pixel + channel;
            const u64 width = (u64)(patch.y + y) < patch.height ? patch.width : 0;
            UNROLL for (i32 x = 0; x < span; x++) line[x] =
                (u64)(patch.x + x) < width ? load_f32(from + x * patch.pixel) : (v_f32){0};
            spread_line(span, line, (v_f32 *)turned + y, 6);
        }
        ROLL for (i32 x = 0; x < span; x++) {
            spread_line(span, turned[x], points, 1);
            UNROLL for (i32 y = 0; y < span; y++) store_f32(to + (y * span + x) * step + channel, points[y], LANES);
        }
    }
}

INLINE void transform_products(i32 span, const v_f32 *products, v_f32 *results) {
    v_f32 turned[4][6];
    UNROLL for (i32 y = 0; y < span; y++) collect_line(span, products + y * span, (v_f32 *)turned + y, 6);
    UNROLL for (i32 x = 0; x < span - 2; x++) collect_line(span, turned[x], results + x, span - 2);
}
