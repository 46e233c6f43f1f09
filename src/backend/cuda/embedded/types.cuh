/* The start of every CUDA unit. It includes no header, so NVRTC alone is enough to compile it. */

#define INLINE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define LOCAL
#define __asm__ asm
#define BARRIER() __syncthreads()
#define BUFFER_BARRIER() __syncthreads()

/* Keeps the compiler from putting loads off until they are needed, which would wait for one after another. */
#define ISSUE_LOADS() __syncwarp()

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

INLINE u32 f32_bits(f32 x) { return __float_as_uint(x); }
INLINE f32 f32_from_bits(u32 x) { return __uint_as_float(x); }
INLINE u64 f64_bits(f64 x) { return __double_as_longlong(x); }
INLINE f64 f64_from_bits(u64 x) { return __longlong_as_double(x); }

INLINE f32 f16_to_f32(u16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}
INLINE f16 f32_to_f16(f32 x) {
    u16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return (f16)narrow;
}

#if __CUDA_ARCH__ >= 800
#define HAS_MIN_MAX_F32
INLINE f32 min_f32(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
INLINE f32 max_f32(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

/* From sm_90 on, a launch starts while the one before it runs, and fetches its weights until it must wait. */
#if __CUDA_ARCH__ >= 900
#define LET_NEXT_START() asm volatile("griddepcontrol.launch_dependents;")
#define WAIT() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define LET_NEXT_START()
#define WAIT()
#endif

template <class T> INLINE T SHUFFLE_XOR(T x, i32 mask) { return (T)__shfl_xor_sync(~0u, +x, mask); }
