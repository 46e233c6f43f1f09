/* CUDA's own functions, and PTX. compile.py turns each instruction of an asm statement into a call of the function
 * that has its name, and one that is missing here is a fault when it is reached. */
#define EMULATED_WARP 32
#include "language.cuh"

template <class T> T __shfl_xor_sync(unsigned, T x, int mask) { return emulator::from_lane(x, running.lane ^ mask); }
template <class T> T __shfl_sync(unsigned, T x, int lane) { return emulator::from_lane(x, lane & 31); }
inline unsigned __ballot_sync(unsigned, int vote) { return emulator_ballot(vote); }
inline int __any_sync(unsigned, int vote) { return emulator_ballot(vote) != 0; }
inline void __syncwarp() { emulator_ballot(false); }

namespace ptx {

typedef unsigned short b16;
typedef unsigned b32;
typedef unsigned long long b64;
typedef float f32;
typedef double f64;

/* A list in braces. */
struct Pair {
    b16 low, high;
};
struct Words {
    void *items[4];
    int count;
    template <class... T> Words(T &...registers) : items{(void *)&registers...}, count(sizeof...(T)) {}
    void read(b32 *to, int expected) const {
        if (count != expected) emulator_fault("an instruction is given too many or too few registers");
        for (int i = 0; i < count; i++) to[i] = *(b32 *)items[i];
    }
};

inline _Float16 half_of(b16 bits) { return __builtin_bit_cast(_Float16, bits); }
inline b16 bits_of(_Float16 x) { return __builtin_bit_cast(b16, x); }

inline void mov_b32(b32 &d, b32 a) { d = a; }
inline void mov_b32(b32 &d, Pair a) { d = a.low | (b32)a.high << 16; }
inline void mov_b64(b64 &d, b64 a) { d = a; }
inline void prmt_b32(b32 &d, b32 a, b32 b, b32 choices) { d = __byte_perm(a, b, choices); }

inline void lop3_b32(b32 &d, b32 a, b32 b, b32 c, int table) {
    d = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) d |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
}

inline void cvt_f32_f16(f32 &d, b16 a) { d = half_of(a); }
inline void cvt_rn_f16_f32(b16 &d, f32 a) { d = bits_of((_Float16)a); }
inline void cvt_rna_tf32_f32(b32 &d, f32 a) { d = a != a ? 0x7fffe000 : (__float_as_uint(a) + 0x1000) & ~0x1fffu; }

inline void cvt_rni_sat_u8_f32(b32 &d, f32 a) { d = a != a ? 0 : (int)min(max(rintf(a), 0), 255); }

inline b32 to_bf16(f32 x) {
    const b32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline void cvt_rn_bf16x2_f32(b32 &d, f32 high, f32 low) { d = to_bf16(high) << 16 | to_bf16(low); }

inline void mul_rn_f32(f32 &d, f32 a, f32 b) { d = a * b; }
inline void mul_rn_f64(f64 &d, f64 a, f64 b) { d = a * b; }
inline void min_NaN_f32(f32 &d, f32 a, f32 b) { d = a != a || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
inline void max_NaN_f32(f32 &d, f32 a, f32 b) { d = a != a || a > b || (a == b && __builtin_signbit(b)) ? a : b; }
inline void ex2_approx_ftz_f32(f32 &d, f32 a) { d = a < -126 ? 0 : exp2f(a); }
inline void rcp_approx_ftz_f32(f32 &d, f32 a) { d = fabsf(a) > 0x1p126f ? 0 / a : 1 / a; }

#define ON_HALVES(name, op)                                                                \
    inline void name##_f16x2(b32 &d, b32 a, b32 b) {                                       \
        mov_b32(d, {bits_of((_Float16)((f64)half_of(a) op(f64) half_of(b))),               \
                    bits_of((_Float16)((f64)half_of(a >> 16) op(f64) half_of(b >> 16)))}); \
    }
ON_HALVES(add, +)
ON_HALVES(sub, -)
ON_HALVES(mul, *)
#undef ON_HALVES

inline void dp4a_s32_s32(b32 &d, b32 a, b32 b, b32 c) { d = emulator::dot_of_bytes<signed char, signed char>(a, b, c); }
inline void dp4a_u32_s32(b32 &d, b32 a, b32 b, b32 c) {
    d = emulator::dot_of_bytes<unsigned char, signed char>(a, b, c);
}

/* Launches run one after another. */
inline void griddepcontrol_launch_dependents() {}
inline void griddepcontrol_wait() {}

/* Lane 4 * r + q has columns 2 * q and 2 * q + 1 of row r. */
inline void movmatrix_sync_aligned_m8n8_trans_b16(b32 &d, b32 a) {
    const int row = running.lane / 4, first = running.lane % 4 * 8 + row / 2;
    mov_b32(d, {b16(emulator::from_lane(a, first) >> row % 2 * 16),
                b16(emulator::from_lane(a, first + 4) >> row % 2 * 16)});
}

inline void mma(const MatrixForm &form, int bytes, const Words &d, const Words &a, const Words &b, const Words &c) {
    b32 left[4], right[2], sums[4];
    a.read(left, form.rows * form.depth * bytes / 128);
    b.read(right, form.columns * form.depth * bytes / 128);
    c.read(sums, d.count);
    emulator_multiply(form, left, right, sums);
    for (int i = 0; i < d.count; i++) *(b32 *)d.items[i] = sums[i];
}

#define DEFINE_MMA(M, K, types, left, right, bytes)                                                   \
    inline void mma_sync_aligned_m##M##n8k##K##_row_col_##types(Words d, Words a, Words b, Words c) { \
        mma({NVIDIA_MMA, M, 8, K, left, right}, bytes, d, a, b, c);                                   \
    }
DEFINE_MMA(16, 8, f32_f16_f16_f32, OF_F16, OF_F16, 2)
DEFINE_MMA(16, 16, f32_f16_f16_f32, OF_F16, OF_F16, 2)
DEFINE_MMA(16, 16, f32_bf16_bf16_f32, OF_BF16, OF_BF16, 2)
DEFINE_MMA(16, 8, f32_tf32_tf32_f32, OF_TF32, OF_TF32, 4)
DEFINE_MMA(8, 16, s32_s8_s8_s32, OF_I8, OF_I8, 1)
DEFINE_MMA(8, 16, s32_s8_u8_s32, OF_I8, OF_U8, 1)
DEFINE_MMA(16, 32, s32_s8_s8_s32, OF_I8, OF_I8, 1)
DEFINE_MMA(16, 32, s32_s8_u8_s32, OF_I8, OF_U8, 1)
#undef DEFINE_MMA

} // namespace ptx
