/* HIP's own functions, and the AMD compiler's for each architecture. */
#ifdef __GFX9__
#define EMULATED_WARP 64
#else
#define EMULATED_WARP 32
#endif
#include "language.cuh"

template <class T> T __shfl_xor(T x, int mask) { return emulator::from_lane(x, running.lane ^ mask); }

namespace emulator {

template <Layout layout, int HELD, int SUMS> struct Multiply {
    typedef _Float16 Operand __attribute__((vector_size(2 * HELD)));
    typedef float Sums __attribute__((vector_size(4 * SUMS)));
    static Sums add(Operand a, Operand b, Sums sums) {
        emulator_multiply({layout, 16, 16, 16, OF_F16, OF_F16}, &a, &b, &sums);
        return sums;
    }
};

inline int byte_at(int word, int at, bool is_signed) {
    return is_signed ? (signed char)(word >> at) : word >> at & 255;
}

inline int dot(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamps) {
    if (clamps) emulator_fault("a dot product that clamps is not emulated");
    for (int at = 0; at < 32; at += 8) sum += byte_at(a, at, a_is_signed) * byte_at(b, at, b_is_signed);
    return sum;
}

} // namespace emulator

#if defined(__GFX11__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 emulator::Multiply<RDNA3_WMMA, 16, 8>::add
#define __builtin_amdgcn_sudot4 emulator::dot
#elif defined(__GFX12__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 emulator::Multiply<RDNA4_WMMA, 8, 8>::add
#define __builtin_amdgcn_sudot4 emulator::dot
#else
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, ...) emulator::Multiply<CDNA_MFMA, 4, 4>::add(a, b, sums)
#define __builtin_amdgcn_sdot4(a, b, sum, clamps) emulator::dot(true, a, true, b, sum, clamps)
#endif
