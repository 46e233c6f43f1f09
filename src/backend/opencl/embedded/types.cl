/* The start of every OpenCL unit. It is OpenCL C 1.2, and needs no extension: halves are only loaded and stored. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define LOCAL local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define BUFFER_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define WAIT()

/* A pack is n values that move as one vector. `shared` is aligned, and so is each pack in it. */
#define PACK(T, n) pack_##T##x##n
#define LANE(pack, i) pack.lanes[i]
#define LOAD_PACK(T, n, pointer, wanted) \
    { vload##n(0, pointer) }
#define STORE_PACK(T, n, pointer, values) vstore##n(vload##n(0, values), 0, pointer)
#define vload1(offset, pointer) (pointer)[offset]
#define vstore1(value, offset, pointer) (pointer)[offset] = (value)

#define VECTOR(T, n, Vector) \
    typedef Vector T##x##n;  \
    typedef union {          \
        Vector vector;       \
        T lanes[n];          \
    } PACK(T, n)
#define TYPE(T, C)      \
    typedef C T;        \
    VECTOR(T, 1, C);    \
    VECTOR(T, 2, C##2); \
    VECTOR(T, 4, C##4); \
    VECTOR(T, 8, C##8)

TYPE(i8, char);
TYPE(i16, short);
TYPE(i32, int);
TYPE(u8, uchar);
TYPE(u16, ushort);
TYPE(u32, uint);
TYPE(f32, float);
typedef ushort f16;
typedef ushort bf16;

#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
TYPE(i64, long);
TYPE(u64, ulong);
#endif

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
TYPE(f64, double);
#define f64_bits as_ulong
#define f64_from_bits(x) as_double((u64)(x))
#else
#define NO_F64
#endif

#define f32_bits as_uint
#define f32_from_bits(x) as_float((u32)(x))

INLINE f32 f16_to_f32(f16 x) { return vload_half(0, (const private half *)&x); }

INLINE f16 f32_to_f16(f32 x) {
    f16 narrow;
    vstore_half_rte(x, 0, (private half *)&narrow);
    return narrow;
}

/* Outside an image, this sampler gives zeros. */
#ifdef __IMAGE_SUPPORT__
constant sampler_t clamped = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#endif

INLINE f32 component(f32x4 texel, i32 i) { return i < 2 ? (i == 0 ? texel.x : texel.y) : (i == 2 ? texel.z : texel.w); }

/* write_imagef may round a half towards zero, as NVIDIA's does, and that bias adds up through a network. */
INLINE f32x4 nearest_halves(f32x4 x) {
    ushort4 narrow;
    vstore_half4_rte(x, 0, (private half *)&narrow);
    return vload_half4(0, (const private half *)&narrow);
}
