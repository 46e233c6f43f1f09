/* Products with packed weights, for backend/cpu/packed.c. A panel is two vectors wide. A lane of a word holds a few
 * steps of one column, such that a shift and a mask leave four neighbouring ones in its bytes.
 *
 * The rows are prepared first, as [strip][stretch of the depth][row]: each is the stretch's floats, or a Rounded. */

typedef enum { NO_VALUES, AS_U8, AS_F16, AS_BF16, AS_F32 } Stored;

/* Always a constant, so that each use of these functions becomes plain loops. */
typedef struct {
    i32 bits, stretch, block;
    Stored scales, zeros;
    f32 zero;    /* where there are no `zeros` */
    bool rounds; /* the rows, to bytes */
    i32 height;  /* of a strip */
    bool has_sdot;
} Packing;

typedef struct {
    const v_u32 *words;
    const u8 *scales, *zeros;
    i32 stretches;
} Panel;

typedef struct {
    f32 scale, total; /* of the bytes */
    i32 start;        /* for a sum of products with codes, which takes off a zero point that is whole */
    i32 quads[];
} __attribute__((may_alias)) Rounded;

enum { MOST_HEIGHT = 12, SLAB = 128, WORDS_AHEAD = 3072, SCALES_AHEAD = 768 };

INLINE i32 prepared_bytes(Packing f) { return f.rounds ? sizeof(Rounded) + f.stretch : 4 * f.stretch; }
INLINE i32 stretch_vectors(Packing f) { return 2 * f.stretch * f.bits / 32; }
INLINE i32 stored_bytes(Stored kind) { return kind == AS_U8 ? 1 : kind == AS_F32 ? 4 : 2; }
INLINE bool has_whole_zero(Packing f) { return !f.zeros && f.zero >= 0 && f.zero <= 255 && f.zero == (i32)f.zero; }

INLINE const u8 *values_of_block(Packing f, Stored kind, const u8 *values, u32 stretch) {
    return values + stretch / (f.block / f.stretch) * (u64)(2 * LANES * stored_bytes(kind));
}

INLINE v_f32 block_values(Packing f, Stored kind, const u8 *values, i32 stretch, i32 vector) {
    const void *const at = values_of_block(f, kind, values, stretch) + vector * LANES * stored_bytes(kind);
    if (kind == AS_U8) return convert(v_u8_to_i32(load_u8(at)), v_f32);
    return kind == AS_F32 ? load_f32(at) : kind == AS_F16 ? v_f16_to_f32(load_u16(at)) : v_bf16_to_f32(load_u16(at));
}

INLINE v_f32 zeros_of(Packing f, Panel p, i32 stretch, i32 vector) {
    return f.zeros ? block_values(f, f.zeros, p.zeros, stretch, vector) : splat_f32(f.zero);
}

/* Panels lie one after another, so this runs on into the next. */
INLINE const v_u32 *stretch_words(Packing f, Panel p, i32 stretch) {
    const v_u32 *const words = p.words + (i64)stretch * stretch_vectors(f);
    fetch((const u8 *)words + WORDS_AHEAD, stretch_vectors(f) * sizeof *words);
    fetch(values_of_block(f, f.scales, p.scales, stretch) + SCALES_AHEAD, 2 * LANES * stored_bytes(f.scales));
    return words;
}

/* ---- Floats ---- */

/* Step k of a stretch, less its zero. Under the exponent that makes its lowest bit worth 1, a code needs no shift of
 * its own and no conversion. */
INLINE v_f32 centred_code(Packing f, const v_u32 *words, i32 k, i32 vector, v_f32 zero) {
    const i32 within = k % (32 / f.bits), bit = within % 4 * 8 + within / 4 * f.bits, low = bit % 16;
    const v_u32 word = words[k / (32 / f.bits) * 2 + vector] >> (bit - low);
    const v_f32 raised = (v_f32)((word & ((1u << f.bits) - 1) << low) | (150u - low) << 23);
    const f32 base = 1 << (23 - low);
    return has_whole_zero(f) || f.zeros == AS_U8 ? raised - (base + zero) : raised - base - zero;
}

INLINE void row_of_floats(Packing f, Panel p, const f32 *row, v_f32 *results) {
    v_f32 sums[2] = {0};
    ROLL for (i32 s = 0; s < p.stretches; s++, row += f.height * f.stretch) {
        const v_u32 *const words = stretch_words(f, p, s);
        const v_f32 zeros[] = {zeros_of(f, p, s, 0), zeros_of(f, p, s, 1)};
        v_f32 parts[2][2] = {0};
        ROLL for (i32 half = 0; half < f.stretch; half += 16) UNROLL for (i32 k = 0; k < 16; k++)
            UNROLL for (i32 v = 0; v < 2; v++) parts[v][k % 2] +=
            row[half + k] * centred_code(f, words + half * f.bits / 16, k, v, zeros[v]);
        UNROLL for (i32 v = 0; v < 2; v++) sums[v] +=
            (parts[v][0] + parts[v][1]) * block_values(f, f.scales, p.scales, s, v);
    }
    results[0] = sums[0], results[1] = sums[1];
}

INLINE void decode_stretch(Packing f, Panel p, i32 s, v_f32 *to) {
    const v_u32 *const words = stretch_words(f, p, s);
    ROLL for (i32 v = 0; v < 2; v++) {
        const v_f32 zero = zeros_of(f, p, s, v), scale = block_values(f, f.scales, p.scales, s, v);
        ROLL for (i32 half = 0; half < f.stretch; half += 16) UNROLL for (i32 k = 0; k < 16; k++)
            to[2 * (half + k) + v] = centred_code(f, words + half * f.bits / 16 + v, k, 0, zero) * scale;
    }
}

INLINE void tile_of_floats(Packing f, i32 rows, const f32 *strip, const v_f32 *slab, i32 stretches, bool is_first,
                           v_f32 *results) {
    v_f32 sums[2 * MOST_HEIGHT];
    UNROLL for (i32 r = 0; r < rows; r++) UNROLL for (i32 v = 0; v < 2; v++) sums[2 * r + v] = (v_f32){0};
    ROLL for (i32 s = 0; s < stretches; s++, strip += f.height * f.stretch)
        _Pragma("GCC unroll 2") for (i32 k = 0; k < f.stretch; k++, slab += 2) UNROLL for (i32 r = 0; r < rows; r++)
            UNROLL for (i32 v = 0; v < 2; v++) sums[2 * r + v] += strip[r * f.stretch + k] * slab[v];
    UNROLL for (i32 r = 0; r < rows; r++) UNROLL for (i32 v = 0; v < 2; v++) results[2 * r + v] =
        is_first ? sums[2 * r + v] : results[2 * r + v] + sums[2 * r + v];
}

/* More rows than two share the cost of decoding a slab of the panel. */
INLINE void multiply_floats(Packing f, Panel p, const f32 *prepared, i32 rows, v_f32 *results) {
    if (rows <= 2) {
        ROLL for (i32 r = 0; r < rows; r++) row_of_floats(f, p, prepared + r * f.stretch, results + 2 * r);
        return;
    }
    v_f32 slab[2 * SLAB];
    for (i32 first = 0; f.height > 2 && first < p.stretches; first += SLAB / f.stretch) {
        const i32 count = p.stretches - first < SLAB / f.stretch ? p.stretches - first : SLAB / f.stretch;
        ROLL for (i32 s = 0; s < count; s++) decode_stretch(f, p, first + s, slab + 2 * s * f.stretch);
        ROLL for (i32 r = 0; r < rows; r += f.height) {
            const f32 *const strip = prepared + ((i64)r * p.stretches + first * f.height) * f.stretch;
            if (f.height > 4 && rows - r <= 4)
                tile_of_floats(f, 4, strip, slab, count, !first, results + 2 * r);
            else
                tile_of_floats(f, f.height, strip, slab, count, !first, results + 2 * r);
        }
    }
}

/* ---- Bytes ---- */

#if AVX512 || AVX2 || NEON

#if LANES == 16
#define swapped(x, d)                                                                                               \
    shuffle(x, x, d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d, 8 ^ d, 9 ^ d, 10 ^ d, 11 ^ d, 12 ^ d, 13 ^ d, \
            14 ^ d, 15 ^ d)
#define across_lanes(x, f) \
    (x = f(x, swapped(x, 8)), x = f(x, swapped(x, 4)), x = f(x, swapped(x, 2)), f(x, swapped(x, 1)))
#elif LANES == 8
#define swapped(x, d) shuffle(x, x, d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d)
#define across_lanes(x, f) (x = f(x, swapped(x, 4)), x = f(x, swapped(x, 2)), f(x, swapped(x, 1)))
#else
#define swapped(x, d) shuffle(x, x, d, 1 ^ d, 2 ^ d, 3 ^ d)
#define across_lanes(x, f) (x = f(x, swapped(x, 2)), f(x, swapped(x, 1)))
#endif

INLINE v_i32 sum_i32(v_i32 a, v_i32 b) { return a + b; }
#if NEON
INLINE v_i32 greater_i32(v_i32 a, v_i32 b) { return instruction(v_i32, "smax %0.4s, %1.4s, %2.4s", a, b); }
#define has_byte_dots() 1
#define CENTRE(f) ((f).bits == 8 ? 128 : 0) /* Arm multiplies signed bytes by signed ones */
#else
INLINE v_i32 greater_i32(v_i32 a, v_i32 b) { return instruction(v_i32, "vpmaxsd %2, %1, %0", a, b); }
#define has_byte_dots has_vnni
#define CENTRE(f) 0
#endif

/* Sizes compare as their bits do, which makes NaN the greatest. So the scale of a stretch that is not finite is not. */
INLINE void round_stretch(Packing f, const f32 *from, Rounded *to) {
    v_i32 sizes = {0}, totals = {0};
    UNROLL for (i32 i = 0; i < f.stretch; i += LANES) sizes =
        greater_i32(sizes, (v_i32)load_f32(from + i) & 0x7fffffff);
    const f32 scale = f32_from_bits(across_lanes(sizes, greater_i32)[0]) * (1.0f / 127);
    const f32 factor = scale > 0x1p-126f ? 1 / scale : 0;
    UNROLL for (i32 i = 0; i < f.stretch; i += LANES) {
        const v_i32 whole = (v_i32)(load_f32(from + i) * factor + 0x1.8p23f) - 0x4b400000;
        store_u8((u8 *)to->quads + i, v_i32_to_u8(whole), LANES);
        totals += whole;
    }
    const i32 total = across_lanes(totals, sum_i32)[0];
    to->scale = scale;
    to->total = (f32)total;
    to->start = (CENTRE(f) - (has_whole_zero(f) ? (i32)f.zero : 0)) * total;
}

/* Each lane of `sum` gains the products of its four bytes; or without such an instruction, each half those of two. */
INLINE v_i32 add_products(Packing f, bool has_dots, v_i32 sum, v_u32 codes, v_i32 bytes) {
#if NEON
    if (f.has_sdot)
        add_by_dot(0, sum, codes, bytes);
    else
        add_by_pairs(0, sum, (v_i32)codes, bytes);
#else
    v_i32 pairs;
    if (has_dots)
        __asm__ volatile(VNNI("vpdpbusd") : "+v"(sum) : "v"(codes), "v"(bytes));
    else
        __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(codes), "v"(bytes));
#endif
    return sum;
}

/* Adds a stretch's products with the bits of each code that `mask` has, once they are shifted `down`. */
INLINE void add_stretch(Packing f, i32 rows, bool has_dots, const v_u32 *words, const u8 *strip, i32 down, u32 mask,
                        v_i32 (*dots)[2]) {
    UNROLL for (i32 q = 0; q < f.stretch / 4; q++) {
        v_u32 codes[2];
        UNROLL for (i32 v = 0; v < 2; v++) {
            codes[v] = words[q * f.bits / 8 * 2 + v] >> (q * f.bits % 8 + down) & mask * 0x01010101u;
            codes[v] ^= CENTRE(f) * 0x01010101u;
        }
        UNROLL for (i32 r = 0; r < rows; r++) {
            const v_i32 bytes = splat_i32(((const Rounded *)(strip + r * prepared_bytes(f)))->quads[q]);
            UNROLL for (i32 v = 0; v < 2; v++) dots[r][v] = add_products(f, has_dots, dots[r][v], codes[v], bytes);
        }
    }
}

/* A stretch's products with four bits of each code fit 16 bits, so codes of eight take two passes. */
INLINE void add_stretch_in_halves(Packing f, i32 rows, const v_u32 *words, const u8 *strip, v_i32 (*dots)[2]) {
#if !NEON
    UNROLL for (i32 down = 0; down < f.bits; down += 4) {
        v_i32 halves[MOST_HEIGHT][2];
        UNROLL for (i32 i = 0; i < 2 * rows; i++) halves[i / 2][i % 2] = (v_i32){0};
        add_stretch(f, rows, 0, words, strip, down, f.bits == 2 ? 3 : 15, halves);
        UNROLL for (i32 i = 0; i < 2 * rows; i++) dots[i / 2][i % 2] +=
            instruction(v_i32, "vpmaddwd %2, %1, %0", halves[i / 2][i % 2], splat_i32(0x10001 << down));
    }
#endif
}

INLINE void tile_of_bytes(Packing f, i32 rows, bool has_dots, Panel p, const u8 *strip, v_f32 *results) {
    v_f32 sums[MOST_HEIGHT][2];
    UNROLL for (i32 i = 0; i < 2 * rows; i++) sums[i / 2][i % 2] = (v_f32){0};
    ROLL for (i32 s = 0; s < p.stretches; s++, strip += f.height * prepared_bytes(f)) {
        const v_u32 *const words = stretch_words(f, p, s);
        v_i32 dots[MOST_HEIGHT][2];
        UNROLL for (i32 i = 0; i < 2 * rows; i++) dots[i / 2][i % 2] =
            splat_i32(((const Rounded *)(strip + i / 2 * prepared_bytes(f)))->start);
        if (has_dots)
            add_stretch(f, rows, 1, words, strip, 0, (1 << f.bits) - 1, dots);
        else
            add_stretch_in_halves(f, rows, words, strip, dots);
        UNROLL for (i32 v = 0; v < 2; v++) {
            const v_f32 scale = block_values(f, f.scales, p.scales, s, v), zero = zeros_of(f, p, s, v);
            UNROLL for (i32 r = 0; r < rows; r++) {
                const Rounded *const row = (const Rounded *)(strip + r * prepared_bytes(f));
                const v_f32 dot = convert(dots[r][v], v_f32);
                sums[r][v] += (has_whole_zero(f) ? dot : dot - zero * row->total) * (scale * row->scale);
            }
        }
    }
    UNROLL for (i32 i = 0; i < 2 * rows; i++) results[i] = sums[i / 2][i % 2];
}

INLINE void multiply_bytes(Packing f, bool has_dots, Panel p, const u8 *prepared, i32 rows, v_f32 *results) {
    const i32 half = (f.height + 1) / 2;
    ROLL for (i32 r = 0; r < rows; r += f.height) {
        const u8 *const strip = prepared + (i64)r * p.stretches * prepared_bytes(f);
        if (f.height == 1 || rows - r == 1)
            tile_of_bytes(f, 1, has_dots, p, strip, results + 2 * r);
        else if (half > 1 && rows - r <= half)
            tile_of_bytes(f, half, has_dots, p, strip, results + 2 * r);
        else
            tile_of_bytes(f, f.height, has_dots, p, strip, results + 2 * r);
    }
}
#else
#define round_stretch(...) (void)0
#define multiply_bytes(...) (void)0
#define has_byte_dots() 0
#endif

/* ---- Either ---- */

INLINE void prepare_row(Packing f, const f32 *row, i32 stretches, i32 number, u8 *prepared) {
    prepared += ((i64)(number / f.height) * stretches * f.height + number % f.height) * prepared_bytes(f);
    ROLL for (i32 s = 0; s < stretches; s++, row += f.stretch, prepared += f.height * prepared_bytes(f)) if (f.rounds)
        round_stretch(f, row, (Rounded *)prepared);
    else __builtin_memcpy(prepared, row, 4 * f.stretch);
}

/* Fills results[row][2] for the rows from `first` on, which starts a strip, and perhaps for the rest of the last. */
INLINE void multiply_packed(Packing f, Panel p, const u8 *prepared, i32 first, i32 rows, v_f32 *results) {
    prepared += (i64)first * p.stretches * prepared_bytes(f);
    if (!f.rounds)
        multiply_floats(f, p, (const f32 *)prepared, rows, results);
    else if (has_byte_dots())
        multiply_bytes(f, 1, p, prepared, rows, results);
    else
        multiply_bytes(f, 0, p, prepared, rows, results);
}
