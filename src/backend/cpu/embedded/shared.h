/* The steps of integer tiles that a model's layers share, as functions that take their depth as they run. A copy in
 * each kernel would take most of the time to compile. declare_tile in quantised.c asks for each shape. */
#if AVX512 || AVX2

/* Given a number, clang unrolls a function's loop before it knows the count, and leaves the totals in memory. */
#ifdef __clang__
#define UNROLL_TILE _Pragma("clang loop unroll(full)")
#else
#define UNROLL_TILE _Pragma("GCC unroll 24")
#endif

typedef struct {
    const i32 *panel;
    const u8 *ahead; /* is fetched, `share` bytes for each step */
    i64 share, depth;
} Stream;

typedef enum {
    SETS_SHORTS, /* these three multiply bytes, and the first two keep int16 totals */
    ADDS_SHORTS,
    ADDS_PAIRS,
    ADDS_WITH_VNNI, /* the rest multiply int16 */
    ADDS_WIDE,
    ADDS_EVEN, /* by half of the weights' bytes */
    ADDS_ODD
} Product;

/* The longer side is loaded a piece at a time, so that only the shorter needs registers throughout. */
INLINE void multiply_step(Product product, i32 rows, i32 vectors, const i32 *codes, Stream p, v_i32 *totals) {
    v_i32 x[12], weights[8], products;
    UNROLL_TILE for (i32 i = 0; i < rows * vectors; i++) {
        const i32 row = rows >= vectors ? i / vectors : i % rows, v = rows >= vectors ? i % vectors : i / rows;
        v_i32 *const total = totals + row * vectors + v;
        if (!row) weights[v] = load_i32(p.panel + v * LANES);
        if (!row && product >= ADDS_EVEN) weights[v] = half_of_weights(product == ADDS_ODD, weights[v]);
        if (!v) x[row] = splat_i32(codes[row * p.depth]);
        if (product == SETS_SHORTS)
            __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(*total) : "v"(x[row]), "v"(weights[v]));
        else if (product == ADDS_SHORTS)
            __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                             : "+v"(*total), "=v"(products)
                             : "v"(x[row]), "v"(weights[v]));
        else if (product == ADDS_PAIRS)
            __asm__ volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                             : "+v"(*total), "=v"(products)
                             : "v"(x[row]), "v"(weights[v]), "m"(*(const unaligned_i32 *)short_ones));
        else if (product == ADDS_WITH_VNNI)
            __asm__ volatile(VNNI("vpdpwssd") : "+v"(*total) : "v"(x[row]), "v"(weights[v]));
        else
            __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                             : "+v"(*total), "=v"(products)
                             : "v"(x[row]), "v"(weights[v]));
    }
}

#define next_step(p, codes) (__builtin_prefetch(p.ahead, 0, 2), p.ahead += p.share, p.panel += vectors * LANES, codes++)
#endif
