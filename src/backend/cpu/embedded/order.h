/* Picking and sorting positions, for line.c. */

/* A bit for each lane that is set. */
INLINE u32 lane_bits(v_bool x) {
#if AVX512
    return __builtin_ia32_cvtd2mask512(x);
#elif AVX2
    return __builtin_ia32_movmskps256((v_f32)x);
#elif SSE2
    return __builtin_ia32_movmskps((v_f32)x);
#else
    u32 bits = 0;
    UNROLL for (i32 i = 0; i < LANES; i++) bits |= x[i] & 1u << i;
    return bits;
#endif
}

/* Lists `start + lane` for the lanes that are set, and returns their number. It may write a whole vector. */
INLINE i32 list_lanes(i32 *list, i32 start, v_bool x) {
#if AVX512
    store_i32(list, __builtin_ia32_compresssi512_mask(lane_numbers + start, (v_i32){0}, lane_bits(x)), LANES);
    return __builtin_popcount(lane_bits(x));
#elif AVX2
    store_i32(list, v_u8_to_i32(load_u8((const u8 *)&clear_bits[lane_bits(x) ^ 0xff])) + start, LANES);
    return __builtin_popcount(lane_bits(x));
#else
    i32 count = 0;
    UNROLL for (i32 i = 0; i < LANES; i++) list[count] = start + i, count -= x[i];
    return count;
#endif
}

/* The nth lowest lane, from 1. */
INLINE u32 ranked_lane(v_u32 x, i32 n) {
    v_i32 ranks = {0};
    UNROLL for (i32 i = 0; i < LANES; i++) ranks -= (x[i] < x) | ((x[i] == x) & (i <= lane_numbers));
    return x[__builtin_ctz(lane_bits(ranks == n))];
}

/* sort_by_T is stable. It inserts a few items one by one, which is quick if most are in order already, and deals more
 * by each byte in which their keys differ. */
/* clang-format off */
#define SORT_BY(T)                                                                                        \
    typedef struct { T key; i32 position; } keyed_##T;                                                    \
    static __attribute__((unused, noinline)) void deal_by_##T(keyed_##T *items, keyed_##T *spare, i32 n) { \
        i32 starts[sizeof(T)][256] = {{0}};                                                               \
        for (i32 i = 0; i < n; i++)                                                                       \
            UNROLL for (u32 byte = 0; byte < sizeof(T); byte++) starts[byte][(u8)(items[i].key >> 8 * byte)]++; \
        keyed_##T *from = items, *to = spare;                                                             \
        ROLL for (u32 byte = 0; byte < sizeof(T); byte++) {                                               \
            i32 *const start = starts[byte];                                                              \
            if (start[(u8)(from->key >> 8 * byte)] == n) continue;                                        \
            for (i32 digit = 0, total = 0; digit < 256; digit++) start[digit] = (total += start[digit]) - start[digit]; \
            for (i32 i = 0; i < n; i++) to[start[(u8)(from[i].key >> 8 * byte)]++] = from[i];             \
            keyed_##T *const dealt = to;                                                                  \
            to = from, from = dealt;                                                                      \
        }                                                                                                 \
        if (from != items) __builtin_memcpy(items, from, n * sizeof *items);                              \
    }                                                                                                     \
    INLINE void sort_by_##T(keyed_##T *items, keyed_##T *spare, i32 n) {                                  \
        if (n > 64) deal_by_##T(items, spare, n);                                                         \
        for (i32 i = 1, j; n <= 64 && i < n; i++) {                                                       \
            const keyed_##T moving = items[i];                                                            \
            for (j = i; j > 0 && moving.key < items[j - 1].key; j--) items[j] = items[j - 1];             \
            items[j] = moving;                                                                            \
        }                                                                                                 \
    }
SORT_BY(u32) SORT_BY(u64)
    /* clang-format on */
