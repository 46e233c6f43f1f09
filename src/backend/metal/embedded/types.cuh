/* The start of every Metal unit. It is version 2.4 of the language, compiled without fast math. */
#include <metal_stdlib>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define GLOBAL device
#define LOCAL threadgroup
#define PRIVATE thread
#define BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
#define BUFFER_BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device)
#define WAIT()
#define WARP 32
#define NO_F64

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
enum f16 : u16 {};
enum bf16 : u16 {};

template <class T, int N> struct Lanes {
    typedef T Type[N] __attribute__((aligned(N * sizeof(T) < 16 ? N * sizeof(T) : 16)));
};

INLINE u32 f32_bits(f32 x) { return as_type<u32>(x); }
INLINE f32 f32_from_bits(u32 x) { return as_type<f32>(x); }
INLINE f32 f16_to_f32(u16 x) { return as_type<half>(x); }
INLINE f16 f32_to_f16(f32 x) { return (f16)as_type<u16>((half)x); }

/* Metal shuffles no bool, and nothing of 64 bits. */
template <class T> INLINE T shuffled(T x, u16 mask) { return (T)metal::simd_shuffle_xor(+x, mask); }
INLINE u64 shuffled(u64 x, u16 mask) { return shuffled((u32)x, mask) | (u64)shuffled((u32)(x >> 32), mask) << 32; }
INLINE i64 shuffled(i64 x, u16 mask) { return (i64)shuffled((u64)x, mask); }
template <class T> INLINE T SHUFFLE_XOR(T x, i32 mask) { return shuffled(x, (u16)mask); }

#define FRAGMENT_SIDE 8
#define LEFT_MATRIX metal::simdgroup_half8x8
#define RIGHT_MATRIX metal::simdgroup_half8x8
#define SUM_MATRIX metal::simdgroup_float8x8
#define ZERO_MATRIX metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f)
#define LOAD_LEFT(array, at, stride, by_columns) load_operand(array + (at), stride, by_columns)
#define LOAD_RIGHT LOAD_LEFT
#define MULTIPLY_MATRICES(sum, left, right) metal::simdgroup_multiply_accumulate(sum, left, right, sum)
#define STORE_MATRIX(sum, array, at, stride) metal::simdgroup_store(sum, array + (at), stride)

INLINE LEFT_MATRIX load_operand(const LOCAL f16 *from, i32 stride, bool by_columns) {
    LEFT_MATRIX operand;
    metal::simdgroup_load(operand, (const LOCAL half *)from, stride, ulong2(0, 0), by_columns);
    return operand;
}

/* What an entry point takes after its buffers. */
#define PLACE                                                                           \
    LOCAL char *shared [[threadgroup(0)]], uint block [[threadgroup_position_in_grid]], \
        uint thread [[thread_position_in_threadgroup]]

#define SELF_TEST_ENTRY(name, body)                                                           \
    kernel void name(const GLOBAL f32 *x [[buffer(0)]], GLOBAL f32 *y [[buffer(1)]], PLACE) { \
        body(x, y, block, thread, shared);                                                    \
    }
