/* Lists the steps of a depth at which an operand is not zero, eight at a time. */
#if AVX512 || AVX2

typedef i32 eight_bits __attribute__((vector_size(32), aligned(1), may_alias));
typedef f32 eight_floats __attribute__((vector_size(32)));
#define bits_of_eight(p) (*(const eight_bits *)(p))

/* The positions of the clear bits of each byte, lowest first, a byte each. */
#define CLEAR0(above) (above) << 8, (above)
#define CLEAR1(above) CLEAR0((above) << 8 | 1), CLEAR0(above)
#define CLEAR2(above) CLEAR1((above) << 8 | 2), CLEAR1(above)
#define CLEAR3(above) CLEAR2((above) << 8 | 3), CLEAR2(above)
#define CLEAR4(above) CLEAR3((above) << 8 | 4), CLEAR3(above)
#define CLEAR5(above) CLEAR4((above) << 8 | 5), CLEAR4(above)
#define CLEAR6(above) CLEAR5((above) << 8 | 6), CLEAR5(above)
static const u64 clear_bits[256] = {CLEAR6(7ull), CLEAR6(0ull)};

/* Writes eight bytes, of which the first are the steps from `first` on whose bits are not all 0. Returns their end. */
INLINE u8 *list_steps(u8 *list, u64 first, eight_bits bits) {
    const u32 zeros = __builtin_ia32_movmskps256((eight_floats)(bits == 0));
    const u64 steps = clear_bits[zeros] + first * 0x0101010101010101ull;
    __builtin_memcpy(list, &steps, 8);
    return list + 8 - __builtin_popcount(zeros);
}
#endif
