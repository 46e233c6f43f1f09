/* Fragments of 16 by 16 by 16. A lane holds HELD steps of the depth, of the row or column that is its number modulo 16,
 * and some sums of that column. Each 16 lanes hold other steps, but on RDNA3, where all hold all. */

#define FRAGMENT_SIDE 16
#if defined(__GFX11__)
#define MULTIPLY_ADD(a, b, sum) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, sum)
enum { HELD = 16, SUMS = 8, ROWS_BETWEEN_SUMS = 2, ROWS_BETWEEN_LANES = 1 };
#elif defined(__GFX12__)
#define MULTIPLY_ADD(a, b, sum) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, sum)
enum { HELD = 8, SUMS = 8, ROWS_BETWEEN_SUMS = 1, ROWS_BETWEEN_LANES = 8 };
#else
#define MULTIPLY_ADD(a, b, sum) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sum, 0, 0, 0)
enum { HELD = 4, SUMS = 4, ROWS_BETWEEN_SUMS = 1, ROWS_BETWEEN_LANES = 4 };
#endif

typedef _Float16 Operand __attribute__((vector_size(2 * HELD)));
typedef f32 Sums __attribute__((vector_size(4 * SUMS)));

INLINE Operand load_operand(const f16 *from, i32 stride, bool along_depth) {
    const i32 line = threadIdx.x % 16, first = threadIdx.x % WARP / 16 * HELD % 16;
    Pack<f16, HELD> held;
    if (along_depth)
        held = load_pack<f16, HELD>(from + line * stride + first, true);
    else
        UNROLL for (i32 i = 0; i < HELD; i++) held.lanes[i] = from[(first + i) * stride + line];
    return (Operand)held.lanes;
}

INLINE void store_sums(Sums sums, f32 *to, i32 stride) {
    to += threadIdx.x % WARP / 16 * ROWS_BETWEEN_LANES * stride + threadIdx.x % 16;
    UNROLL for (i32 i = 0; i < SUMS; i++) to[i * ROWS_BETWEEN_SUMS * stride] = sums[i];
}

#define LEFT_MATRIX Operand
#define RIGHT_MATRIX Operand
#define SUM_MATRIX Sums
#define ZERO_MATRIX Sums()
#define LOAD_LEFT(array, at, stride, by_columns) load_operand(array + (at), stride, !(by_columns))
#define LOAD_RIGHT(array, at, stride, by_columns) load_operand(array + (at), stride, by_columns)
#define MULTIPLY_MATRICES(sum, left, right) sum = MULTIPLY_ADD(left, right, sum)
#define STORE_MATRIX(sum, array, at, stride) store_sums(sum, array + (at), stride)
