/* What part.h asks of a prelude, for the dialects that have C's casts and pointers. It follows the dialect's own
 * LOAD_PACK and STORE_PACK. */

#define CAST(T, x) ((T)(x))
#define EXACT_SUM(a, b) ((a) + (b))
#ifndef LOAD_SHARED
#define LOAD_SHARED(T, n, array, at) LOAD_PACK(T, n, array + (at), 1)
#define STORE_SHARED(T, n, array, at, values) STORE_PACK(T, n, array + (at), values)
#endif

#ifndef HAS_DOT_PRODUCTS
#if __CUDA_ARCH__ >= 610
#define DOT(name, A, B, signs)                                                  \
    INLINE i32 name(u32 a, u32 b, i32 sum) {                                    \
        __asm__("dp4a." signs " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); \
        return sum;                                                             \
    }
#else
#define DOT(name, A, B, signs)                                                        \
    INLINE i32 name(u32 a, u32 b, i32 sum) {                                          \
        UNROLL for (i32 at = 0; at < 32; at += 8) sum += (A)(a >> at) * (B)(b >> at); \
        return sum;                                                                   \
    }
#endif
DOT(dot_i8_i8, i8, i8, "s32.s32")
DOT(dot_u8_i8, u8, i8, "u32.s32")
#undef DOT
#endif
