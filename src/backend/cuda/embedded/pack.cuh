/* Neighbouring elements that move to and from memory in accesses of up to 16 bytes. */

template <int BYTES> struct Access { typedef uint4 Word; };
template <> struct Access<8> { typedef uint2 Word; };
template <> struct Access<4> { typedef u32 Word; };
template <> struct Access<2> { typedef u16 Word; };
template <> struct Access<1> { typedef u8 Word; };

template <class T, int N> union Pack {
    typedef typename Access<N * sizeof(T)>::Word Word;
    static constexpr int WORDS = N * sizeof(T) / sizeof(Word);
    Word words[WORDS];
    u32 quarters[(N * sizeof(T) + 3) / 4];
    T lanes[N];

    /* Narrow lanes are cut out of whole registers, so that a pack is not taken apart until it is used. */
    METHOD T operator[](i32 i) const {
        if constexpr (sizeof(T) == 1 && N >= 4)
            return (T)__byte_perm(quarters[i / 4], 0, 0x4440 + i % 4);
        else if constexpr (sizeof(T) == 2 && N >= 2)
            return (T)(u16)(quarters[i / 2] >> i % 2 * 16);
        else
            return lanes[i];
    }
};

template <class T, int N> INLINE Pack<T, N> load_pack(const T *from, bool wanted) {
    typedef Pack<T, N> P;
    P pack = {};
    UNROLL for (i32 i = 0; i < P::WORDS; i++) if (wanted) pack.words[i] = ((const typename P::Word *)from)[i];
    return pack;
}

template <class T, int N> INLINE Pack<T, 2 * N> join_packs(Pack<T, N> low, Pack<T, N> high) {
    constexpr i32 HALF = N * sizeof(T) / 4;
    Pack<T, 2 * N> pack;
    UNROLL for (i32 i = 0; i < HALF; i++) pack.quarters[i] = low.quarters[i],
                                          pack.quarters[HALF + i] = high.quarters[i];
    return pack;
}
template <class P> INLINE auto join_packs(P a, P b, P c, P d) { return join_packs(join_packs(a, b), join_packs(c, d)); }

template <class T, class Value> INLINE T narrow(Value x) { return (T)x; }
template <> __device__ __forceinline__ f16 narrow<f16, f32>(f32 x) { return f32_to_f16(x); }
template <> __device__ __forceinline__ bf16 narrow<bf16, f32>(f32 x) { return f32_to_bf16(x); }

template <class T, int N, class Value> INLINE Pack<T, N> make_pack(const Value (&values)[N]) {
    Pack<T, N> pack;
    if constexpr (sizeof(T) == 2 && N > 1) {
        UNROLL for (i32 i = 0; i < N; i += 2) asm("mov.b32 %0, {%1, %2};" : "=r"(pack.quarters[i / 2]) :
                                                  "h"((u16)narrow<T>(values[i])), "h"((u16)narrow<T>(values[i + 1])));
    } else if constexpr (sizeof(T) == 1 && N >= 4) {
        const auto pair = [&](i32 i) { return __byte_perm(values[i], values[i + 1], 0x40); };
        UNROLL for (i32 i = 0; i < N; i += 4) pack.quarters[i / 4] = __byte_perm(pair(i), pair(i + 2), 0x5410);
    } else {
        UNROLL for (i32 i = 0; i < N; i++) pack.lanes[i] = narrow<T>(values[i]);
    }
    return pack;
}

template <class T, int N> INLINE void store_pack(T *to, Pack<T, N> pack) {
    typedef Pack<T, N> P;
    UNROLL for (i32 i = 0; i < P::WORDS; i++)((typename P::Word *)to)[i] = pack.words[i];
}

#define PACK(T, n) Pack<T, n>
#define LANE(pack, i) pack[i]
#define LOAD_PACK(T, n, pointer, wanted) load_pack<T, n>(pointer, wanted)
#define STORE_PACK(T, n, pointer, values) store_pack<T, n>(pointer, make_pack<T, n>(values))
