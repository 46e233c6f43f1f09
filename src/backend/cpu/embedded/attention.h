/* What the attention templates call. Sizes are constants, but for counts of keys. */

#define LARGEST_FLOAT 0x1.fffffep127f

/* The lanes of the first or second halves of a and b, in turn. */
#if LANES == 16
#define zip_low(a, b) shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
#define zip_high(a, b) shuffle(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
#elif LANES == 8
#define zip_low(a, b) shuffle(a, b, 0, 8, 1, 9, 2, 10, 3, 11)
#define zip_high(a, b) shuffle(a, b, 4, 12, 5, 13, 6, 14, 7, 15)
#else
#define zip_low(a, b) shuffle(a, b, 0, 4, 1, 5)
#define zip_high(a, b) shuffle(a, b, 2, 6, 3, 7)
#endif

/* `from` has down * LANES rows of `across` vectors. Pitches are in vectors. */
static __attribute__((noinline)) void transpose(v_f32 *to, i32 to_pitch, const v_f32 *from, i32 from_pitch, i32 down,
                                                i32 across) {
    for (i32 y = 0; y < down; y++)
        for (i32 x = 0; x < across; x++) {
            v_f32 rows[LANES], next[LANES];
            UNROLL for (i32 i = 0; i < LANES; i++) rows[i] = from[(y * LANES + i) * from_pitch + x];
            UNROLL for (i32 round = 0; round < __builtin_ctz(LANES); round++) {
                UNROLL for (i32 i = 0; i < LANES / 2; i++) {
                    next[2 * i] = zip_low(rows[i], rows[i + LANES / 2]);
                    next[2 * i + 1] = zip_high(rows[i], rows[i + LANES / 2]);
                }
                UNROLL for (i32 i = 0; i < LANES; i++) rows[i] = next[i];
            }
            UNROLL for (i32 i = 0; i < LANES; i++) to[(x * LANES + i) * to_pitch + y] = rows[i];
        }
}

INLINE void fill(v_f32 *to, i32 count, f32 value) {
    for (i32 i = 0; i < count; i++) {
        to[i] = splat_f32(value);
        __asm__ volatile(""); /* or this becomes a call to memset */
    }
}

/* Passes over a NaN in x. */
#if NEON
INLINE v_f32 raised(v_f32 top, v_f32 x) { return select_f32(x > top, x, top); }
#else
#define raised at_least
#endif

/* The largest size of any element, which is NaN if one is. */
INLINE f32 largest_in(const v_f32 *rows, i32 count, i32 pitch, i32 vectors) {
    v_i32 most = {0};
    for (i32 row = 0; row < count; row++)
        UNROLL for (i32 v = 0; v < vectors; v++) most = v_max_i32(most, (v_i32)v_abs(rows[row * pitch + v]));
    UNROLL for (i32 n = LANES; n > 1; n /= 2) most = v_max_i32(zip_low(most, most), zip_high(most, most));
    return ((v_f32)most)[0];
}

/* Replaces each of `count` logits, 8 at most, by exp(logit - top), with v_exp2's polynomial. They take the tops in
 * turn. A logit is above its top only if it is infinite, and then gives NaN. Each step is taken for all of them before
 * the next, since a core does not look far enough ahead to overlap chains this long by itself. */
INLINE void weigh(v_f32 *logits, i32 count, const v_f32 *tops, i32 top_count) {
    v_f32 x[8], shifted[8], twice[8];
#define EACH UNROLL for (i32 i = 0; i < count; i++)
    EACH x[i] = at_least(logits[i] - tops[i % top_count], splat_f32(-87.5f));
    EACH shifted[i] = x[i] * 1.44269504f + (0x1.8p23f + 126);
    EACH x[i] = x[i] * 1.44269504f - (shifted[i] - (0x1.8p23f + 126));
    EACH twice[i] = x[i] * 0.00265294942f + 0.0193430636f;
    EACH twice[i] = twice[i] * x[i] + 0.111014682f;
    EACH twice[i] = twice[i] * x[i] + 0.480444824f;
    EACH twice[i] = twice[i] * x[i] + 1.38629395f;
    EACH twice[i] = twice[i] * x[i] + 2.0f;
    EACH logits[i] = twice[i] * (v_f32)((v_u32)shifted[i] << 23);
#undef EACH
}

INLINE v_f32 weight_of(v_f32 logit, v_f32 top) { return weigh(&logit, 1, &top, 1), logit; }

/* Element (row, step) of the left operand of a product is at[row * down + step * along]. */
typedef struct {
    const f32 *at;
    i64 down, along;
} Scalars;

/* Sum n of a tile is a variable with a register of its own, as multiply_add_f32 needs. Those past the tile fall away.
 */
/* clang-format off */
#if AVX512 || NEON
#define EACH_SUM(X)                                                                                     \
    X(0, 31) X(1, 30) X(2, 29) X(3, 28) X(4, 27) X(5, 26) X(6, 25) X(7, 24) X(8, 23) X(9, 22) X(10, 21) \
    X(11, 20) X(12, 19) X(13, 18) X(14, 17) X(15, 16) X(16, 15) X(17, 14) X(18, 13) X(19, 12) X(20, 11) \
    X(21, 10) X(22, 9) X(23, 8)
#else
#define EACH_SUM(X) \
    X(0, 15) X(1, 14) X(2, 13) X(3, 12) X(4, 11) X(5, 10) X(6, 9) X(7, 8) X(8, 7) X(9, 6) X(10, 5) X(11, 4)
#endif
/* clang-format on */
#define DECLARE_SUM(n, number) v_f32 sum##n = {0};
#define ADD_TO_SUM(n, number)                                                  \
    if (n < rows * vectors) {                                                  \
        if (n % vectors == 0) a = splat_f32(left.at[n / vectors * left.down]); \
        multiply_add_f32(number, sum##n, a, b[n % vectors]);                   \
    }
#define STORE_SUM(n, number)                                        \
    if (n < rows * vectors) {                                       \
        v_f32 *const to = sums + n / vectors * pitch + n % vectors; \
        *to = adds ? *to * scales[n % vectors] + sum##n : sum##n;   \
    }

/* sums = left * right, or if it `adds`, sums * scales + left * right. */
INLINE void multiply_tile(v_f32 *sums, i32 pitch, i32 rows, i32 vectors, Scalars left, const f32 *right, i64 right_step,
                          i32 steps, bool adds, const v_f32 *scales) {
    EACH_SUM(DECLARE_SUM)
    _Pragma("GCC unroll 2") do {
        v_f32 a, b[8];
        UNROLL for (i32 v = 0; v < vectors; v++) b[v] = load_f32(right + v * LANES);
        EACH_SUM(ADD_TO_SUM)
        left.at += left.along, right += right_step;
    }
    while (--steps > 0)
        ;
    EACH_SUM(STORE_SUM)
}

/* ---- A query in each lane. A panel has a row of `vectors` for each feature, key or column. ---- */

/* Rows of the next block of keys or values. Heads lie side by side, so the rows are too far apart for the processor to
 * fetch ahead by itself. */
typedef struct {
    const u8 *at;
    i64 step;
    i32 bytes, rows, rows_at_once;
} Ahead;

INLINE void fetch_ahead(Ahead *ahead) {
    ROLL for (i32 n = 0; n < ahead->rows_at_once && ahead->rows > 0; n++, ahead->rows--, ahead->at += ahead->step)
        UNROLL for (i32 at = 0; at < ahead->bytes; at += 64) __builtin_prefetch(ahead->at + at, 0, 2);
}

/* The same for a whole panel, in tiles of this height. Both have room for `rows` rounded up to that. */
INLINE void multiply_panel(v_f32 *sums, i32 rows, i32 height, i32 vectors, Scalars left, const v_f32 *right, i32 steps,
                           bool adds, const v_f32 *scales, Ahead *ahead) {
    ROLL for (i32 row = 0; row < rows; row += height, left.at += height * left.down) {
        fetch_ahead(ahead);
        multiply_tile(sums + row * vectors, vectors, height, vectors, left, (const f32 *)right, vectors * LANES, steps,
                      adds, scales);
    }
}

/* Turns logits into weights, two keys at a time, and gives the scales for what was summed under the old tops. */
INLINE void weigh_panel(v_f32 *logits, i32 keys, i32 vectors, v_f32 *tops, v_f32 *totals, v_f32 *scales) {
    const i32 pair = 2 * vectors;
    v_f32 top[8], total[4];
    if (keys % 2) fill(logits + keys * vectors, vectors, -INFINITE);
    UNROLL for (i32 v = 0; v < pair; v++) top[v] = tops[v % vectors];
    ROLL for (i32 key = 0; key < keys; key += 2) UNROLL for (i32 v = 0; v < pair; v++) top[v] =
        raised(top[v], logits[key * vectors + v]);
    UNROLL for (i32 v = 0; v < vectors; v++) {
        top[v] = at_most(raised(top[v], top[vectors + v]), splat_f32(LARGEST_FLOAT));
        scales[v] = weight_of(tops[v], top[v]);
        tops[v] = top[v];
        total[v] = (v_f32){0};
    }
    ROLL for (i32 key = 0; key < keys; key += 2, logits += pair) {
        weigh(logits, pair, top, vectors);
        UNROLL for (i32 v = 0; v < pair; v++) total[v % vectors] += logits[v];
    }
    UNROLL for (i32 v = 0; v < vectors; v++) totals[v] = totals[v] * scales[v] + total[v];
}

/* ---- A feature or a key in each lane. A query's partial result is its sums, then its top, then its totals. ---- */

/* Lane i is the sum of the lanes of parts[i]. */
INLINE v_f32 sum_each(v_f32 *parts) {
    UNROLL for (i32 round = 1; round <= __builtin_ctz(LANES); round++) UNROLL for (i32 i = 0; i < LANES >> round; i++) {
        const v_f32 a = parts[i], b = parts[i + (LANES >> round)];
        parts[i] = zip_low(a, b) + zip_high(a, b);
    }
    return parts[0];
}

/* Lanes past the last key repeat it. */
INLINE void score_keys(v_f32 *scores, const v_f32 *query, i32 vectors, const f32 *keys, i64 step, i32 count) {
    ROLL for (; count > 0; count -= LANES) {
        v_f32 parts[LANES];
        UNROLL for (i32 i = 0; i < LANES; i++) {
            parts[i] = query[0] * load_f32(keys);
            UNROLL for (i32 v = 1; v < vectors; v++) parts[i] += query[v] * load_f32(keys + v * LANES);
            keys += i + 1 < count ? step : 0;
        }
        *scores++ = sum_each(parts);
    }
}

INLINE void start_partial(v_f32 *partial, i32 vectors) {
    fill(partial, vectors + 2, 0);
    partial[vectors] = splat_f32(-LARGEST_FLOAT);
}

/* Turns logits into weights, and scales what was summed under the old top. */
INLINE void weigh_keys(v_f32 *logits, i32 count, v_f32 *partial, i32 vectors) {
    const i32 last = (count - 1) / LANES;
    logits[last] = select_f32(lane_numbers < count - last * LANES, logits[last], splat_f32(-INFINITE));
    v_f32 top = partial[vectors], total = {0};
    for (i32 i = 0; i <= last; i++) top = raised(top, logits[i]);
    UNROLL for (i32 n = LANES; n > 1; n /= 2) top = raised(zip_low(top, top), zip_high(top, top));
    top = at_most(top, splat_f32(LARGEST_FLOAT));
    const v_f32 scale = weight_of(partial[vectors], top);
    for (i32 i = 0; i <= last; i++) total += logits[i] = weight_of(logits[i], top);
    for (i32 v = 0; v < vectors; v++) partial[v] *= scale;
    partial[vectors] = top;
    partial[vectors + 1] = partial[vectors + 1] * scale + total;
}

/* Adds to the partial results of `rows` queries, `width` vectors at a time. */
INLINE void add_values(v_f32 *partials, i32 rows, i32 vectors, i32 width, Scalars shares, const f32 *values, i64 step,
                       i32 count) {
    v_f32 ones[8];
    UNROLL for (i32 v = 0; v < 8; v++) ones[v] = splat_f32(1);
    const i32 whole = vectors / width * width;
    ROLL for (i32 v = 0; v < whole; v += width)
        multiply_tile(partials + v, vectors + 2, rows, width, shares, values + v * LANES, step, count, 1, ones);
    if (whole < vectors)
        multiply_tile(partials + whole, vectors + 2, rows, vectors - whole, shares, values + whole * LANES, step, count,
                      1, ones);
}

/* Joins one query's partial results, which lie `step` apart. Its top follows the sums, and its total is returned. */
INLINE f32 join_partials(v_f32 *sums, i32 vectors, const v_f32 *partial, i64 step, i32 count) {
    v_f32 top = partial[vectors], total = {0};
    for (i32 i = 1; i < count; i++) top = raised(top, partial[i * step + vectors]);
    fill(sums, vectors, 0);
    sums[vectors] = top;
    for (i32 i = 0; i < count; i++, partial += step) {
        const v_f32 scale = weight_of(partial[vectors], top);
        for (i32 v = 0; v < vectors; v++) sums[v] += partial[v] * scale;
        total += partial[vectors + 1] * scale;
    }
    UNROLL for (i32 n = LANES; n > 1; n /= 2) total = zip_low(total, total) + zip_high(total, total);
    return total[0];
}
