/* Packs, for HIP and Metal, which are both C++. The dialect gives Lanes<T, N>::Type, which is indexed as N of T and
 * aligned to its size or 16 bytes, and the address spaces GLOBAL, LOCAL and PRIVATE. */

template <class T> struct Bits { typedef T Type; };
template <> struct Bits<f16> { typedef u16 Type; };
template <> struct Bits<bf16> { typedef u16 Type; };

template <class T, int N> struct __attribute__((may_alias)) Pack {
    typename Lanes<typename Bits<T>::Type, N>::Type lanes;
};

template <class T, class Value> INLINE T narrow(T, Value x) { return (T)x; }
INLINE f16 narrow(f16, f32 x) { return f32_to_f16(x); }
INLINE bf16 narrow(bf16, f32 x) { return f32_to_bf16(x); }

template <class T, int N, class Value> INLINE Pack<T, N> make_pack(const PRIVATE Value *values) {
    Pack<T, N> pack;
    UNROLL for (i32 i = 0; i < N; i++) pack.lanes[i] = narrow(T(), values[i]);
    return pack;
}

template <class T, int N> INLINE Pack<T, N> load_pack(const GLOBAL T *from, bool wanted) {
    Pack<T, N> pack = {};
    if (wanted) pack = *(const GLOBAL Pack<T, N> *)from;
    return pack;
}

template <class T, int N> INLINE T lane_of(const PRIVATE Pack<T, N> &pack, i32 i) { return (T)pack.lanes[i]; }

#define PACK(T, n) Pack<T, n>
#define LANE(pack, i) lane_of(pack, i)
#define LOAD_PACK(T, n, pointer, wanted) load_pack<T, n>(pointer, wanted)
#define STORE_PACK(T, n, pointer, values) *(GLOBAL Pack<T, n> *)(pointer) = make_pack<T, n>(values)
#define LOAD_SHARED(T, n, array, at) *(const LOCAL Pack<T, n> *)(array + (at))
#define STORE_SHARED(T, n, array, at, values) *(LOCAL Pack<T, n> *)(array + (at)) = make_pack<T, n>(values)

typedef Pack<f16, 8> HALVES;
#define NARROW_HALVES(values) make_pack<f16, 8>(values)
#define STORE_HALVES(array, at, halves) *(LOCAL HALVES *)(array + (at)) = halves
