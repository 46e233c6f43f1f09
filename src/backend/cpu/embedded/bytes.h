/* Exact products of bytes. A lane holds a quad, which is four of them, and gains the sum of their four products.
 * Weights are signed. Codes are signed on Arm and unsigned on x86, as their instructions want. */

typedef i32 quad __attribute__((aligned(1), may_alias));

/* Each way of doing that is a macro WAY(number, sum, codes, weights), where `number` is as for multiply_add_f32:
 *
 *   add_by_dot      one instruction: VNNI, or Arm's sdot
 *   add_by_pairs    through int16 sums of two products, for weights under which those cannot overflow
 *   add_by_halves   for any weights, on any processor */

/* What to add to a stored code, and so to its zero point, to give it that signedness. */
#if NEON
#define code_shift(is_signed) (128 * ((is_signed)-1))
#else
#define code_shift(is_signed) (128 * (is_signed))
#endif
#define shifted_codes(is_signed, x) (code_shift(is_signed) ? (x) ^ (i32)0x80808080u : (x))

#if AVX512 || AVX2
/* No level of x86-64 promises VNNI, so a loop is written twice. Remembered, since a virtual machine traps on cpuid. */
static __attribute__((noinline)) bool has_vnni(void) {
    static u32 remembered; /* 2, plus the answer */
    u32 answer = __atomic_load_n(&remembered, __ATOMIC_RELAXED), a, b, c, d;
    if (answer) return answer & 1;
    __asm__ volatile("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(LANES == 16 ? 0 : 1));
    answer = 2 | ((LANES == 16 ? c >> 11 : a >> 4) & 1);
    __atomic_store_n(&remembered, answer, __ATOMIC_RELAXED);
    return answer & 1;
}

#if AVX512
#define VNNI(name) name " %2, %1, %0"
#else
#define VNNI(name) "%{vex%} " name " %2, %1, %0"
#endif
#define add_by_dot(number, sum, a, b) add_in_register(number, sum, a, b, VNNI("vpdpbusd"))

#define add_vector(number, sum, x) add_in_register(number, sum, x, x, "vpaddd %1, %0, %0")

static const i32 short_ones[LANES] = {[0 ... LANES - 1] = 0x10001}; /* in memory, as a tile has no register to spare */
#define add_by_pairs(number, sum, a, b)                                              \
    ({                                                                               \
        v_i32 pairs_;                                                                \
        __asm__ volatile("vpmaddubsw %2, %1, %0; vpmaddwd %3, %0, %0"                \
                         : "=v"(pairs_)                                              \
                         : "v"(a), "v"(b), "m"(*(const unaligned_i32 *)short_ones)); \
        add_vector(number, sum, pairs_);                                             \
    })
#define add_shorts(number, sum, a, b)                                               \
    ({                                                                              \
        v_i32 products_;                                                            \
        __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(products_) : "v"(a), "v"(b)); \
        add_vector(number, sum, products_);                                         \
    })
#elif SSE2
#define add_shorts(number, sum, a, b) ((sum) += sse_instruction(v_i32, "pmaddwd", a, b))
#endif

#if NEON
#define add_by_dot(number, sum, a, b) \
    __asm__ volatile(WITH(dotprod) "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#define add_quad_of_lane(sum, a, lane, b) \
    __asm__ volatile(WITH(dotprod) "sdot %0.4s, %2.16b, %1.4b[" #lane "]" : "+w"(sum) : "w"(a), "w"(b))

/* Two rows of eight codes by two columns of eight weights. The sums are row by row. */
#define add_octets(sums, rows, columns) \
    __asm__ volatile(WITH(i8mm) "smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns))
#define low_halves(a, b) instruction(v_i32, "zip1 %0.2d, %1.2d, %2.2d", a, b)
#define high_halves(a, b) instruction(v_i32, "zip2 %0.2d, %1.2d, %2.2d", a, b)

typedef struct {
    v_i32 low, high; /* of int16 */
} Products;
INLINE Products begin_pairs(v_i32 a, v_i32 b) {
    Products p; /* to Apple's assembler a semicolon would start a comment */
    __asm__ volatile("smull %0.8h, %2.8b, %3.8b\nsmull2 %1.8h, %2.16b, %3.16b"
                     : "=&w"(p.low), "=w"(p.high)
                     : "w"(a), "w"(b));
    return p;
}
#define join_pairs(p) ({ __asm__ volatile("addp %0.8h, %0.8h, %1.8h" : "+w"(p.low) : "w"(p.high)); })
#define end_pairs(sum, p) ({ __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(p.low)); })
#define add_by_pairs(number, sum, a, b)  \
    ({                                   \
        Products p_ = begin_pairs(a, b); \
        join_pairs(p_);                  \
        end_pairs(sum, p_);              \
    })
#define widened_pairs(x) instruction(v_i32, "saddlp %0.4s, %1.8h", x, x)
#define add_by_halves(number, sum, a, b)                                                                      \
    ({                                                                                                        \
        const Products p_ = begin_pairs(a, b);                                                                \
        sum += instruction(v_i32, "addp %0.4s, %1.4s, %2.4s", widened_pairs(p_.low), widened_pairs(p_.high)); \
    })

/* The first `count` quads at p, and anything after them. */
INLINE v_i32 load_quads(const void *p, i32 count) {
    v_i32 x;
    if (count == 4) return load_i32(p);
    if (count == 1) __asm__("ldr %s0, %1" : "=w"(x) : "m"(*(const quad *)p));
    if (count > 1) __asm__("ldr %d0, %1" : "=w"(x) : "m"(*(const i64 __attribute__((aligned(1), may_alias)) *)p));
    if (count == 3) x[2] = ((const quad *)p)[2];
    return x;
}

/* Lane i gets byte `at` + i of each row, lowest first. Where there is no row, it gets anything. */
INLINE v_i32 stack_rows(i32 count, const u8 *const *rows, i64 at) {
    v_i32 pairs[2];
    UNROLL for (i32 i = 0; i < count; i++) {
        const v_i32 row = load_quads(rows[i] + at, 1);
        if (i % 2 || i + 1 == count)
            pairs[i / 2] = instruction(v_i32, "zip1 %0.8b, %1.8b, %2.8b", i % 2 ? pairs[i / 2] : row, row);
        else
            pairs[i / 2] = row;
    }
    return instruction(v_i32, "zip1 %0.8h, %1.8h, %2.8h", pairs[0], pairs[count > 2]);
}
#else
typedef i16 shorts __attribute__((vector_size(4 * LANES)));
typedef u16 unsigned_shorts __attribute__((vector_size(4 * LANES)));

/* The even bytes (half 0) or the odd ones, as int16. */
#define half_of_codes(half, x) ((half) ? (v_i32)((unsigned_shorts)(x) >> 8) : (x)&0x00ff00ff)
#define half_of_weights(half, x) ((v_i32)((shorts)(x) << ((half) ? 0 : 8) >> 8))
#define add_by_halves(number, sum, a, b)                                  \
    (add_shorts(number, sum, half_of_codes(0, a), half_of_weights(0, b)), \
     add_shorts(number, sum, half_of_codes(1, a), half_of_weights(1, b)))

#if SSE2
INLINE v_i32 stack_rows(i32 count, const u8 *const *rows, i64 at) {
    v_i32 x[4] = {0};
    UNROLL for (i32 i = 0; i < count; i++) x[i] = (v_i32){*(const quad *)(rows[i] + at)};
    const v_i32 high = sse_instruction(v_i32, "punpcklbw", x[2], x[3]);
    return sse_instruction(v_i32, "punpcklwd", sse_instruction(v_i32, "punpcklbw", x[0], x[1]), high);
}
#else
/* A load that repeats costs no shuffle, and puts each byte within reach of its lane. */
INLINE v_i32 row_at_place(const u8 *p, i32 place) {
    v_i32 x;
    __asm__(
#if AVX512
        "vbroadcasti32x4 %1, %0"
#else
        "vpbroadcastq %1, %0"
#endif
        : "=v"(x)
        : "m"(*(const unaligned_u8 *)p));
    const v_i32 order = ~splat_i32(0xffu << 8 * place) | lane_numbers << 8 * place;
    __asm__("vpshufb %1, %0, %0" : "+v"(x) : "vm"(order));
    return x;
}
INLINE v_i32 stack_rows(i32 count, const u8 *const *rows, i64 at) {
    v_i32 x = {0};
    UNROLL for (i32 i = 0; i < count; i++) x |= row_at_place(rows[i] + at, i);
    return x;
}

/* half_of_codes of that. */
INLINE v_i32 stack_half(i32 half, i32 count, const u8 *const *rows, i64 at) {
    const v_i32 low = row_at_place(rows[half] + at, 0);
    return half + 2 < count ? low | row_at_place(rows[half + 2] + at, 2) : low;
}
#endif
#endif

/* Each lane's byte of a table of 256, after which three more may be read. Only the low bytes of lanes count. */
INLINE v_i32 look_up(const u8 *table, v_i32 index) {
#if AVX512
    const i32 *const quads = (const i32 *)table;
    v_i32 low = (v_i32)((v_u32)index >> 2), high = low;
    __asm__("vpermi2d %2, %1, %0" : "+v"(low) : "v"(load_i32(quads)), "v"(load_i32(quads + 16)));
    __asm__("vpermi2d %2, %1, %0" : "+v"(high) : "v"(load_i32(quads + 32)), "v"(load_i32(quads + 48)));
    const u16 is_high = __builtin_ia32_cvtd2mask512(index << 24);
    __asm__("vmovdqa32 %1, %0%{%2%}" : "+v"(low) : "v"(high), "Yk"(is_high));
    return instruction(v_i32, "vprorvd %2, %1, %0", low, index << 3);
#elif AVX2
    v_i32 found = {0}, wanted = ~found;
    __asm__("vpgatherdd %1, (%2,%3), %0"
            : "+&x"(found), "+&x"(wanted)
            : "r"(table), "x"(index & 0xff), "m"(*(const u8(*)[260])table));
    return found;
#else
    return each_lane(v_i32, table[(u8)index[i_]]);
#endif
}
