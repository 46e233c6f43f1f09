/* Winograd's transforms in whole numbers, for the points 0, 1, -1 and infinity, and with a span of 6 for 2 and -2 too.
 * Patches and weights fit int16, so a lane holds two channels. Their products wrap, which does no harm: the transform
 * of those is a multiple of the result, and winograd.c sees to it that this multiple fits. */
#if AVX512 || AVX2

#define widened_bytes(name, p)                                                 \
    ({                                                                         \
        shorts x_;                                                             \
        __asm__(name " %1, %0" : "=v"(x_) : "m"(*(const unaligned_i16 *)(p))); \
        x_;                                                                    \
    })

typedef struct {
    const u8 *image;
    i64 y, x, height, width, row, pixel;
} BytePatch;

INLINE void spread_shorts(i32 span, const shorts *d, shorts *to, i64 step) {
    if (span == 4) {
        to[0] = d[0] - d[2];
        to[step] = d[1] + d[2];
        to[2 * step] = d[2] - d[1];
        to[3 * step] = d[3] - d[1];
        return;
    }
    const shorts near_even = d[4] - (d[2] << 2), near_odd = d[3] - (d[1] << 2);
    const shorts far_even = d[4] - d[2], odd = d[3] - d[1];
    to[0] = ((d[0] - d[2]) << 2) + far_even;
    to[step] = near_even + near_odd;
    to[2 * step] = near_even - near_odd;
    to[3 * step] = far_even + (odd + odd);
    to[4 * step] = far_even - (odd + odd);
    to[5 * step] = d[5] - d[3] - (odd << 2);
}

/* Writes each point's channels, less the zero point, `step` lanes after the last point's. */
INLINE void transform_codes(i32 span, BytePatch patch, i32 channels, i16 zero, i32 *to, i64 step) {
    ROLL for (i32 block = 0; block < channels; block += 2 * LANES) {
        const i32 channel = block + 2 * LANES > channels ? channels - 2 * LANES : block;
        shorts turned[6][6], line[6], points[6];
        ROLL for (i32 y = 0; y < span; y++) {
            const u8 *const from = patch.image + (patch.y + y) * patch.row + patch.x * patch.pixel + channel;
            const u64 width = (u64)(patch.y + y) < patch.height ? patch.width : 0;
            UNROLL for (i32 x = 0; x < span; x++) line[x] =
                (u64)(patch.x + x) < width ? widened_bytes("vpmovzxbw", from + x * patch.pixel) - zero : (shorts){0};
            spread_shorts(span, line, (shorts *)turned + y, 6);
        }
        ROLL for (i32 x = 0; x < span; x++) {
            spread_shorts(span, turned[x], points, 1);
            UNROLL for (i32 y = 0; y < span; y++)
                store_i32(to + (y * span + x) * step + channel / 2, (v_i32)points[y], LANES);
        }
    }
}

/* G, without the factor of each row, which collect_sums makes up for. */
INLINE void spread_taps(i32 span, const shorts *g, shorts *to, i64 step) {
    const shorts near = g[0] + g[2], far = g[0] + (g[2] << 2), twice = g[1] + g[1];
    to[0] = g[0];
    to[step] = near + g[1];
    to[2 * step] = near - g[1];
    if (span == 6) to[3 * step] = far + twice, to[4 * step] = far - twice;
    to[(span - 1) * step] = g[2];
}

/* From [count, 9 taps] vectors of bytes to [points, count] of int16, with `step` vectors from point to point. */
INLINE void transform_bytes(i32 span, const i8 *from, i64 count, shorts *to, i64 step) {
    ROLL for (i64 i = 0; i < count; i++, from += 9 * 2 * LANES) {
        shorts turned[6][3], line[3];
        UNROLL for (i32 x = 0; x < 3; x++) {
            UNROLL for (i32 y = 0; y < 3; y++) line[y] = widened_bytes("vpmovsxbw", from + (3 * y + x) * 2 * LANES);
            spread_taps(span, line, (shorts *)turned + x, 3);
        }
        UNROLL for (i32 y = 0; y < span; y++) spread_taps(span, turned[y], to + y * span * step + i, step);
    }
}

/* A', times 2 for a span of 4, and times 24 for one of 6. */
INLINE void collect_sums(i32 span, const v_i32 *m, v_i32 *to, i64 step) {
    const v_i32 near_even = m[1] + m[2], near_odd = m[1] - m[2];
    if (span == 4) {
        to[0] = m[0] + m[0] + near_even;
        to[step] = near_odd + m[3] + m[3];
        return;
    }
    const v_i32 far_even = m[3] + m[4], far_odd = m[3] - m[4], twice = m[0] + m[0];
    to[0] = twice + far_even + ((m[0] - near_even) << 2);
    to[step] = (far_odd - near_odd - near_odd) << 1;
    to[2 * step] = (far_even - near_even) << 2;
    to[3 * step] = ((m[5] + m[5] + m[5] + far_odd) << 3) - (near_odd << 2);
}

/* 24 * 24 is 9 * 64, and 9 has an inverse. */
INLINE void transform_sums(i32 span, const v_i32 *products, v_i32 *results) {
    const i32 ninth = 0x38e38e39;
    v_i32 turned[4][6], line[4];
    UNROLL for (i32 y = 0; y < span; y++) collect_sums(span, products + y * span, (v_i32 *)turned + y, 6);
    UNROLL for (i32 x = 0; x < span - 2; x++) {
        collect_sums(span, turned[x], line, 1);
        UNROLL for (i32 y = 0; y < span - 2; y++) results[y * (span - 2) + x] =
            span == 4 ? line[y] >> 2 : line[y] * ninth >> 6;
    }
}

/* Each span's transforms are compiled once in a unit. */
#define EXACT_SPAN(span)                                                                                 \
    BODY void transform_codes##span(const BytePatch *patch, i32 channels, i16 zero, i32 *to, i64 step) { \
        transform_codes(span, *patch, channels, zero, to, step);                                         \
    }                                                                                                    \
    BODY void transform_bytes##span(const i8 *from, i64 count, shorts *to, i64 step) {                   \
        transform_bytes(span, from, count, to, step);                                                    \
    }                                                                                                    \
    BODY void transform_sums##span(const v_i32 *products, v_i32 *results) { transform_sums(span, products, results); }
EXACT_SPAN(4)
EXACT_SPAN(6)

/* One point's products, which go `step` vectors apart. */
INLINE void multiply_point(bool vnni, i32 rows, i32 vectors, const i32 *patches, Stream p, v_i32 *products, i64 step) {
    const i32 *const end = patches + p.depth;
    v_i32 totals[24];
    UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) totals[i] = (v_i32){0};
    do {
        multiply_step(vnni ? ADDS_WITH_VNNI : ADDS_WIDE, rows, vectors, patches, p, totals), next_step(p, patches);
    } while (patches < end);
    UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++, products += step) {
        *products = totals[i];
        __asm__("" : "+r"(products)); /* or each address would take a register */
    }
}

#define POINT_TILE(rows, vectors)                                                                                 \
    BODY void multiply_point_##rows##x##vectors(bool vnni, const i32 *patches, const i32 *panel, const u8 *ahead, \
                                                i64 share, i64 depth, v_i32 *products, i64 step) {                \
        const Stream p = {panel, ahead, share, depth};                                                            \
        if (vnni)                                                                                                 \
            multiply_point(1, rows, vectors, patches, p, products, step);                                         \
        else                                                                                                      \
            multiply_point(0, rows, vectors, patches, p, products, step);                                         \
    }
#endif
