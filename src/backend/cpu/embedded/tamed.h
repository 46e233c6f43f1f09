/* Exact products of bytes without VNNI. vpmaddubsw adds two products in int16, which is safe while their codes add up
 * to no more than 32,767 over the largest weight. A network's codes crowd around their mean, so a strip is copied as
 *
 *     code = base + tamed + excess
 *
 * where the tamed codes keep to that limit. If they are small enough, they keep to it over two or four steps, whose
 * products then all add up in int16. The few quads with an excess are listed, and multiplied apart. A strip with too
 * many of those is split into int16 instead. Whichever is chosen, the sums are the same. */
#if AVX512 || AVX2

/* What holds for all of a layer's strips, and the way to tame them that the latest sample suggests. */
typedef struct {
    i32 quads, run; /* in a row, and in each of its runs */
    i32 shift, zero, limit;
    i32 base, steps, strips_to_sample;
} Tamer;

typedef struct {
    i32 row, step, even, odd; /* the last two are its codes, as pairs of int16 */
} Excess;

/* Three arrays follow it, each with room for the strip's quads and a vector more. */
typedef struct __attribute__((aligned(64))) {
    i64 tag; /* says which rows it holds */
    i32 rows, quads, room, listed;
    i32 offset; /* its base, less the zero point */
    i32 steps; /* that add up in int16; or 0 if it is split, and the first two arrays have the odd and the even codes */
} TamedStrip;

#define tamed_of(strip) ((i32 *)((strip) + 1))
#define codes_of(strip) (tamed_of(strip) + (strip)->room)
#define excess_of(strip) ((Excess *)(codes_of(strip) + (strip)->room))

typedef u8 eight_quads __attribute__((vector_size(32)));
typedef i16 sixteen_pairs __attribute__((vector_size(32)));
typedef i64 four_sums __attribute__((vector_size(32)));
#define quads_at(p) ((eight_quads)bits_of_eight(p))
#define set_quads(p, x) (*(eight_bits *)(p) = (eight_bits)(x))
#define eight_of(byte) ((u8)(byte) + (eight_quads){0})
#define less_or_zero(a, b) instruction(eight_quads, "vpsubusb %2, %1, %0", a, b)

/* Lays the runs end to end. */
INLINE void gather_codes(const Tamer *t, const void *const *runs, i32 count, i32 *to) {
    const i32 run = t->run, whole = run & -8;
    const eight_bits is_inside = bits_of_eight(counting) < run - whole;
    const eight_quads shift = eight_of(t->shift);
    for (i32 *const end = to + count; to < end; to += run) {
        const quad *const from = *runs++;
        ROLL for (i64 at = 0; at < whole; at += 8) set_quads(to + at, quads_at(from + at) ^ shift);
        if (whole < run)
            set_quads(to + whole,
                      (eight_quads)__builtin_ia32_maskloadps256((const eight_floats *)(from + whole), is_inside) ^
                          shift);
    }
}

/* For 2 * steps codes that spread evenly, this much under their mean leaves as many too low as too high. */
INLINE i32 base_for(const Tamer *t, i32 mean, i32 steps) {
    const i32 margin = t->limit * (steps == 1 ? 75 : steps == 2 ? 43 : 24) >> 8;
    return mean > margin ? mean - margin : 0;
}

/* Chooses the most steps at which few codes like these would have an excess. */
INLINE void sample_codes(Tamer *t, const i32 *codes, i32 count) {
    four_sums totals = {0}, distances = {0};
    ROLL for (i64 at = 0; at < count; at += 8) {
        totals += instruction(four_sums, "vpsadbw %2, %1, %0", quads_at(codes + at), eight_of(0));
        distances += instruction(four_sums, "vpsadbw %2, %1, %0", quads_at(codes + at), eight_of(t->zero));
    }
    const f32 each = 1.0f / (4 * (count + 7 & -8));
    const f32 mean = (totals[0] + totals[1] + totals[2] + totals[3]) * each;
    const f32 reach = 3.6f * (distances[0] + distances[1] + distances[2] + distances[3]) * each;
    for (t->steps = 4;; t->steps /= 2) {
        t->base = base_for(t, mean, t->steps);
        const f32 most = 2 * t->steps * (mean - t->base) + (t->steps == 4 ? 2.83f : 2) * reach;
        if (t->steps == 1 || (most <= t->limit && t->quads % t->steps == 0)) break;
    }
    t->strips_to_sample = 16;
}

/* Returns the number of quads with an excess, whose positions are at `list`. */
INLINE i32 tame_codes(const Tamer *t, i32 steps, const i32 *codes, i32 count, i32 *tamed, i32 *list) {
    const i32 share = t->limit / (2 * steps);
    const i16 limit = t->limit;
    const eight_quads base = eight_of(t->base), most = eight_of(share < 255 ? share : 255);
    i64 listed = 0;
    ROLL for (i32 at = 0; at < count; at += 8) {
        const eight_quads given = quads_at(codes + at), raised = less_or_zero(given, base);
        sixteen_pairs sums = instruction(sixteen_pairs, "vpmaddubsw %2, %1, %0", raised, eight_of(1));
        if (steps > 1) sums += instruction(sixteen_pairs, "vpshufd $0xb1, %1, %0", sums, sums);
        if (steps > 2) sums += instruction(sixteen_pairs, "vpshufd $0x4e, %1, %0", sums, sums);
        const eight_quads kept = raised - (less_or_zero(raised, most) & (eight_quads)(sums > limit));
        const u32 plain = __builtin_ia32_movmskps256((eight_floats)((eight_bits)(kept + base) == (eight_bits)given));
        eight_bits places;
        __asm__("vpmovzxbd %1, %0" : "=v"(places) : "m"(clear_bits[plain]));
        set_quads(tamed + at, kept);
        set_quads(list + listed, places + at);
        listed += __builtin_popcount(plain ^ 0xff);
    }
    while (listed && list[listed - 1] >= count) listed--;
    return listed;
}

/* An Excess takes four times the room of its position, so the last comes first. */
INLINE void describe_excess(TamedStrip *strip, u32 quads, u32 base) {
    const i32 *const list = codes_of(strip) + strip->room;
    for (i32 i = strip->listed; i--;) {
        const u32 at = list[i], code = codes_of(strip)[at], tamed = tamed_of(strip)[at];
        i32 halves[2];
        UNROLL for (i32 half = 0; half < 2; half++) {
            const u32 kept = (tamed >> 8 * half & 0xff00ff) + base * 0x10001;
            halves[half] = ((code >> 8 * half & 0xff00ff | 0x80008000) - kept) ^ 0x80008000;
        }
        excess_of(strip)[i] = (Excess){at / quads, at % quads, halves[0], halves[1]};
    }
}

BODY void tame_strip(Tamer *t, TamedStrip *strip, const void *const *runs) {
    const i32 count = strip->rows * t->quads;
    i32 *const tamed = tamed_of(strip), *const codes = codes_of(strip), *const list = codes + strip->room;
    gather_codes(t, runs, count, codes);
    set_quads(codes + count, eight_of(t->zero));
    if (!t->strips_to_sample--) sample_codes(t, codes, count);
    strip->quads = t->quads;
    strip->offset = t->base - t->zero;
    strip->steps = t->steps;
    strip->listed = t->steps == 0   ? count
                    : t->steps == 1 ? tame_codes(t, 1, codes, count, tamed, list)
                    : t->steps == 2 ? tame_codes(t, 2, codes, count, tamed, list)
                                    : tame_codes(t, 4, codes, count, tamed, list);
    if (strip->listed * 7 <= count) return describe_excess(strip, t->quads, t->base);
    if (t->steps > 1) t->strips_to_sample = 0;
    if (strip->listed * 3 > count) t->steps = 0; /* as for an image's pixels, whose next strips will do no better */
    strip->offset = -t->zero;
    strip->steps = strip->listed = 0;
    ROLL for (i64 at = 0; at < count; at += LANES) {
        store_i32(tamed + at, half_of_codes(1, load_i32(codes + at)), LANES);
        store_i32(codes + at, half_of_codes(0, load_i32(codes + at)), LANES);
    }
}

#define whole_products(a, b) instruction(v_i32, "vpmaddwd %2, %1, %0", a, b)

/* Sets sums[rows][vectors]. `columns` has the total of each one's weights. */
INLINE void multiply_tamed(i32 rows, i32 vectors, const TamedStrip *strip, Stream p, const i32 *columns, v_i32 *sums) {
    const i32 *codes = tamed_of(strip), *const end = codes + p.depth, *const panel = p.panel;
    const i64 steps = strip->steps, room = strip->room;
    v_i32 totals[24];
    UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) totals[i] =
        load_i32(columns + i % vectors * LANES) * strip->offset;
    if (steps > 1) {
        UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) sums[i] = totals[i];
        do {
            const i32 *const stop = codes + steps;
            multiply_step(SETS_SHORTS, rows, vectors, codes, p, totals), next_step(p, codes);
            do {
                multiply_step(ADDS_SHORTS, rows, vectors, codes, p, totals), next_step(p, codes);
                __asm__("" : "+r"(codes), "+r"(p.panel), "+r"(p.ahead), "+r"(sums)); /* or gcc derives them anew */
            } while (codes < stop);
            UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) {
                __asm__ volatile("vpmaddwd %2, %0, %0; vpaddd %1, %0, %0; vmovups %0, %1"
                                 : "+v"(totals[i]), "+m"(sums[i])
                                 : "v"(load_i32(short_ones)));
            }
        } while (codes < end);
    } else {
        if (steps) {
            do {
                multiply_step(ADDS_PAIRS, rows, vectors, codes, p, totals), next_step(p, codes);
            } while (codes < end);
        } else {
            do {
                multiply_step(ADDS_EVEN, rows, vectors, codes + room, p, totals);
                __asm__ volatile("" : "+r"(p.panel)); /* no register keeps the weights for the second half */
                multiply_step(ADDS_ODD, rows, vectors, codes, p, totals), next_step(p, codes);
            } while (codes < end);
        }
        UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) sums[i] = totals[i];
    }
    ROLL for (const Excess *e = excess_of(strip), *const last = e + strip->listed; e < last; e++) {
        const v_i32 even = splat_i32(e->even), odd = splat_i32(e->odd);
        const i32 *const from = panel + (i64)e->step * vectors * LANES;
        v_i32 *const to = sums + (i64)e->row * vectors;
        UNROLL for (i32 v = 0; v < vectors; v++) {
            const v_i32 weights = load_i32(from + v * LANES);
            to[v] +=
                whole_products(even, half_of_weights(0, weights)) + whole_products(odd, half_of_weights(1, weights));
        }
    }
}

#define TAMED_TILE(rows, vectors)                                                                                      \
    BODY void multiply_tamed_##rows##x##vectors(const TamedStrip *strip, const i32 *panel, const u8 *ahead, i64 share, \
                                                const i32 *columns, v_i32 *sums) {                                     \
        multiply_tamed(rows, vectors, strip, (Stream){panel, ahead, share, strip->quads}, columns, sums);              \
    }
#endif
