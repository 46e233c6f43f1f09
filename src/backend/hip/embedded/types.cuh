/* The start of every HIP unit, after WARP. hiprtc declares the rest by itself. */

#define INLINE static __device__ inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define GLOBAL
#define LOCAL
#define PRIVATE
#define BARRIER() __syncthreads()
#define BUFFER_BARRIER() __syncthreads()
#define WAIT()

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
enum f16 : u16 {};
enum bf16 : u16 {};

template <class T, int N> struct Lanes {
    typedef T Type __attribute__((vector_size(N * sizeof(T)), aligned(N * sizeof(T) < 16 ? N * sizeof(T) : 16)));
};

INLINE u32 f32_bits(f32 x) { return __builtin_bit_cast(u32, x); }
INLINE f32 f32_from_bits(u32 x) { return __builtin_bit_cast(f32, x); }
INLINE u64 f64_bits(f64 x) { return __builtin_bit_cast(u64, x); }
INLINE f64 f64_from_bits(u64 x) { return __builtin_bit_cast(f64, x); }
INLINE f32 f16_to_f32(u16 x) { return __builtin_bit_cast(_Float16, x); }
INLINE f16 f32_to_f16(f32 x) { return __builtin_bit_cast(f16, (_Float16)x); }

template <class T> INLINE T SHUFFLE_XOR(T x, i32 mask) { return (T)__shfl_xor(+x, mask); }

#define HAS_DOT_PRODUCTS
#ifdef __GFX9__
/* It has no product of mixed signs, so the unsigned bytes are moved down by 128. */
INLINE i32 dot_i8_i8(u32 a, u32 b, i32 sum) { return __builtin_amdgcn_sdot4(a, b, sum, false); }
INLINE i32 dot_u8_i8(u32 a, u32 b, i32 sum) {
    return (u32)dot_i8_i8(a ^ 0x80808080, b, sum) - (u32)dot_i8_i8(0x80808080, b, 0);
}
#else
INLINE i32 dot_i8_i8(u32 a, u32 b, i32 sum) { return __builtin_amdgcn_sudot4(true, a, true, b, sum, false); }
INLINE i32 dot_u8_i8(u32 a, u32 b, i32 sum) { return __builtin_amdgcn_sudot4(false, a, true, b, sum, false); }
#endif

#define SELF_TEST_ENTRY(name, body)                                                \
    extern "C" __global__ void __launch_bounds__(256) name(const f32 *x, f32 *y) { \
        body(x, y, blockIdx.x, threadIdx.x, shared);                               \
    }

extern __shared__ __attribute__((aligned(16))) char shared[];
