/* What the contraction templates call. */

/* Left to themselves, compilers reorder a tile's multiplications until its sums no longer fit in the registers, and
 * gcc moves the sums about, or to the stack. So on x86 each sum is told the number of its register. */
#if AVX512 || AVX2
#if AVX512
#define REGISTER(number) "zmm" #number
#else
#define REGISTER(number) "ymm" #number
#endif
#define add_in_register(number, sum, a, b, text)                         \
    ({                                                                   \
        const __typeof__(sum) left_ = a, right_ = b;                     \
        register __typeof__(sum) total_ __asm__(REGISTER(number)) = sum; \
        __asm__ volatile(text : "+v"(total_) : "v"(left_), "v"(right_)); \
        sum = total_;                                                    \
    })
#define multiply_add_f32(number, sum, a, b) add_in_register(number, sum, a, b, "vfmadd231ps %2, %1, %0")
#elif NEON
#define multiply_add_f32(number, sum, a, b) __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b))

/* Arm multiplies by any lane of a register, so one load serves a row for four steps. */
#define multiply_add_lane(sum, a, lane, b) \
    __asm__ volatile("fmla %0.4s, %2.4s, %1.s[" #lane "]" : "+w"(sum) : "w"(a), "w"(b))

/* The same with eight halves in `sum` and in b. Only the first sixteen registers can hold a. */
#define multiply_add_half_lane(sum, a, lane, b) \
    __asm__ volatile(WITH(fp16) "fmla %0.8h, %2.8h, %1.h[" #lane "]" : "+w"(sum) : "x"(a), "w"(b))
INLINE v_i32 as_halves(v_f32 x) { return instruction(v_i32, "fcvtn %0.4h, %1.4s", x, x); }
INLINE void add_halves_to(v_f32 *sums, v_i32 halves) {
    sums[0] += instruction(v_f32, "fcvtl %0.4s, %1.4h", halves, halves);
    sums[1] += instruction(v_f32, "fcvtl2 %0.4s, %1.8h", halves, halves);
}
#else
#define multiply_add_f32(number, sum, a, b) ((sum) += (a) * (b))
#endif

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

/* Writes each point's channels, `step` elements after the last point's. Returns parts of the patch's energy, which is
 * the sum of its squares, each times its channel's gain. */
INLINE v_f32 transform_patch(i32 span, Patch patch, i32 channels, const f32 *gains, f32 *to, i64 step) {
    v_f32 energy = {0};
    for (i32 block = 0; block < channels; block += LANES) {
        const i32 channel = block + LANES > channels ? channels - LANES : block;
        v_f32 turned[6][6], line[6], points[6];
        ROLL for (i32 y = 0; y < span; y++) {
            const f32 *const from = patch.image + (patch.y + y) * patch.row + patch.x * patch.pixel + channel;
            const u64 width = (u64)(patch.y + y) < patch.height ? patch.width : 0;
            UNROLL for (i32 x = 0; x < span; x++) line[x] =
                (u64)(patch.x + x) < width ? load_f32(from + x * patch.pixel) : (v_f32){0};
            spread_line(span, line, (v_f32 *)turned + y, 6);
            v_f32 squares = line[0] * line[0];
            UNROLL for (i32 x = 1; x < span; x++) squares += line[x] * line[x];
            energy += squares * load_f32(gains + channel);
        }
        ROLL for (i32 x = 0; x < span; x++) {
            spread_line(span, turned[x], points, 1);
            UNROLL for (i32 y = 0; y < span; y++) store_f32(to + (y * span + x) * step + channel, points[y], LANES);
        }
    }
    return energy;
}

INLINE void transform_products(i32 span, const v_f32 *products, v_f32 *results) {
    v_f32 turned[4][6];
    UNROLL for (i32 y = 0; y < span; y++) collect_line(span, products + y * span, (v_f32 *)turned + y, 6);
    UNROLL for (i32 x = 0; x < span - 2; x++) collect_line(span, turned[x], results + x, span - 2);
}

/* ---- Patches that Winograd would get wrong ---- */

INLINE f32 sum_of_lanes(v_f32 x) {
    f32 lanes[LANES];
    store_f32(lanes, x, LANES);
    UNROLL for (i32 half = LANES / 2; half; half /= 2) UNROLL for (i32 i = 0; i < half; i++) lanes[i] +=
        lanes[i + half];
    return lanes[0];
}

INLINE i64 inside(i64 at, i64 size) { return at < 0 ? 0 : at < size ? at : size - 1; }

/* Winograd's error in each result is in proportion to the whole patch, and not to that result's own 3x3 window. So a
 * patch is wild if it is not finite, or if its energy dwarfs some window's. Every window holds one of the four middle
 * pixels, or the image's nearest to it. `gains` says how much each channel's energy counts. */
INLINE bool is_wild(i32 span, Patch patch, i32 channels, const f32 *gains, v_f32 energy) {
    const f32 *middle[4];
    v_f32 energies[4] = {0};
    UNROLL for (i32 i = 0; i < 4; i++) middle[i] = patch.image +
                                                   inside(patch.y + span / 2 - i / 2, patch.height) * patch.row +
                                                   inside(patch.x + span / 2 - i % 2, patch.width) * patch.pixel;
    ROLL for (i32 block = 0; block < channels; block += LANES) {
        const i32 channel = block + LANES > channels ? channels - LANES : block;
        UNROLL for (i32 i = 0; i < 4; i++) {
            const v_f32 x = load_f32(middle[i] + channel);
            energies[i] += x * x * load_f32(gains + channel);
        }
    }
    const f32 most_ratio = 16; /* of the patch's typical value to a middle pixel's */
    const f32 least = sum_of_lanes(energy) * (1 / (most_ratio * most_ratio * span * span));
    bool is_tame = least < INFINITE;
    UNROLL for (i32 i = 0; i < 4; i++) is_tame &= sum_of_lanes(energies[i]) >= least;
    return !is_tame;
}

/* A square's results as plain sums, two rows at a time. The weights are [taps, channels, width]. */
INLINE void convolve_directly(i32 side, Patch patch, i32 channels, const f32 *zeros, const f32 *weights, i32 width,
                              v_f32 *results) {
    ROLL for (i32 top = 0; top < side; top += 2) {
        v_f32 sums[8] = {0};
        ROLL for (i32 tap = 0; tap < 9; tap++) {
            const f32 *pixels[8];
            UNROLL for (i32 i = 0; i < 2 * side; i++) {
                const i64 y = patch.y + top + i / side + tap / 3, x = patch.x + i % side + tap % 3;
                const bool is_inside = (u64)y < patch.height && (u64)x < patch.width;
                pixels[i] = is_inside ? patch.image + y * patch.row + x * patch.pixel : zeros;
            }
            ROLL for (i64 channel = 0; channel < channels; channel++) {
                const v_f32 weight = load_f32(weights + (tap * channels + channel) * width);
                UNROLL for (i32 i = 0; i < 2 * side; i++) sums[i] += pixels[i][channel] * weight;
            }
        }
        UNROLL for (i32 i = 0; i < 2 * side; i++) results[top * side + i] = sums[i];
    }
}

/* Seldom called, so a unit compiles each once. */
#define DIRECT_SIDE(side)                                                                                     \
    BODY void convolve_directly##side(const Patch *patch, i32 channels, const f32 *zeros, const f32 *weights, \
                                      i32 width, v_f32 *results) {                                            \
        convolve_directly(side, *patch, channels, zeros, weights, width, results);                            \
    }
DIRECT_SIDE(2)
DIRECT_SIDE(4)
