/* The instructions of sm_90a that pipeline.cuh and resident.cuh are made of: barriers in shared memory, the copy
 * engine, and wgmma. */

struct __align__(64) TensorMap {
    u64 opaque[16];
};

INLINE void barrier_create(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(barrier),
                 "r"(arrivals)
                 : "memory");
}

INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            barrier),
        "r"(parity)
        : "memory");
}

INLINE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

template <int CLUSTER> INLINE void barrier_arrive(u32 barrier, u32 block) {
    if (CLUSTER == 1)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
    else
        asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 "
                     "_, [there]; }" ::"r"(barrier),
                     "r"(block)
                     : "memory");
}

INLINE void cluster_barrier() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

/* True in one thread of a warp. The assembler knows that, and keeps the thread's work in uniform registers. */
INLINE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    return elected;
}

/* SIBLINGS kernels share a launch, whose clusters are dealt out to them in turn. These count one kernel's own. */
template <int CLUSTER, int SIBLINGS> INLINE u32 own_cluster() { return blockIdx.x / CLUSTER / SIBLINGS; }
template <int CLUSTER, int SIBLINGS> INLINE u32 own_clusters() {
    return (gridDim.x / CLUSTER + SIBLINGS - 1 - blockIdx.x / CLUSTER % SIBLINGS) / SIBLINGS;
}

INLINE void prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

/* To the same place in each of the cluster's blocks. */
#define COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
template <int CLUSTER> INLINE void copy_box(u32 to, const TensorMap &map, i32 x, i32 y, i32 z, u32 barrier) {
    if (CLUSTER == 1)
        asm volatile(COPY_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z),
                     "r"(barrier)
                     : "memory");
    else
        asm volatile(COPY_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map), "r"(x),
                     "r"(y), "r"(z), "r"(barrier), "h"((u16)3)
                     : "memory");
}

/* The pixel at (right, down) in each of a run of windows, of which the first has its corner at (x, y). */
INLINE void copy_windows(u32 to, const TensorMap &map, i32 channel, i32 x, i32 y, i32 image, u16 right, u16 down,
                         u32 barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(right), "h"(down)
                 : "memory");
}

/* The same in three dimensions. */
INLINE void copy_windows(u32 to, const TensorMap &map, i32 channel, i32 x, i32 y, i32 z, i32 image, u16 right, u16 down,
                         u16 back, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
                 "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier), "h"(right), "h"(down),
                 "h"(back)
                 : "memory");
}

/* An operand at start + offset, in rows of ROW_BYTES that are swizzled over that width. If they run across the depth,
 * then `leap` is the distance to the next 64 of them. */
template <int ROW_BYTES> INLINE u64 describe(u32 start, u32 offset, u32 leap = 16) {
    constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    return u32(start % (1 << 18) / 16 + (offset / 16 + (leap / 16 << 16))) | u64(8 * ROW_BYTES / 16) << 32 |
           SWIZZLE << 62;
}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* No use of the sums moves past this. */
INLINE void pin(f32 &sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void pin(i32 &sum) { asm volatile("" : "+r"(sum)::"memory"); }
template <class Sums, int COUNT> INLINE void pin(Sums (&sums)[COUNT]) {
    UNROLL for (i32 i = 0; i < COUNT; i++) pin(sums[i]);
}

#define TEN(tens)                                                                                          \
    ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" #tens \
    "7, %" #tens "8, %" #tens "9"
#define FIRST_10 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9"
#define FIRST_30 FIRST_10 TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define FIRST_90 FIRST_60 TEN(6) TEN(7) TEN(8)
#define NAMES_32 FIRST_10 ", %10, %11, %12, %13, %14, %15"
#define NAMES_64 FIRST_30 ", %30, %31"
#define NAMES_96 FIRST_30 TEN(3) ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_128 FIRST_60 ", %60, %61, %62, %63"
#define NAMES_192 FIRST_90 ", %90, %91, %92, %93, %94, %95"
#define NAMES_256 FIRST_90 TEN(9) TEN(10) TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_8(as, i) as(d[i]), as(d[i + 1]), as(d[i + 2]), as(d[i + 3])
#define SUMS_32(as, i) SUMS_8(as, i), SUMS_8(as, i + 4), SUMS_8(as, i + 8), SUMS_8(as, i + 12)
#define SUMS_64(as, i) SUMS_32(as, i), SUMS_32(as, i + 16)
#define SUMS_96(as, i) SUMS_64(as, i), SUMS_32(as, i + 32)
#define SUMS_128(as, i) SUMS_64(as, i), SUMS_64(as, i + 32)
#define SUMS_192(as, i) SUMS_128(as, i), SUMS_64(as, i + 64)
#define SUMS_256(as, i) SUMS_128(as, i), SUMS_128(as, i + 64)
#define WGMMA_OF(T, width) "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." #T "." #T " {" NAMES_##width "}, "

/* The left operand is in shared memory, or in four registers. i0 to i5 number the operands after the sums. */
#define WGMMA(T, width, i0, i1, i2, i3, i4, i5)                                                                  \
    template <int A_ACROSS, int B_ACROSS, int ADDS = 1> INLINE void wgmma(T, f32(&d)[width / 2], u64 a, u64 b) { \
        asm volatile(WGMMA_OF(T, width) "%" #i0 ", %" #i1 ", %" #i4 ", 1, 1, %" #i2 ", %" #i3 ";"                \
                     : SUMS_##width("+f", 0)                                                                     \
                     : "l"(a), "l"(b), "n"(A_ACROSS), "n"(B_ACROSS), "n"(ADDS));                                 \
    }                                                                                                            \
    template <int B_ACROSS = 0> INLINE void wgmma(T, f32(&d)[width / 2], const u32(&a)[4], u64 b) {              \
        asm volatile(WGMMA_OF(T, width) "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", 1, 1, 1, %" #i5 ";" \
                     : SUMS_##width("+f", 0)                                                                     \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(B_ACROSS));                       \
    }

/* Codes by signed weights. Both run along the depth. */
#define BYTE_WGMMA_OF(codes, width) \
    "wgmma.mma_async.sync.aligned.m64n" #width "k32.s32." #codes ".s8 {" NAMES_##width "}, "
#define BYTE_WGMMA(T, codes, width, i0, i1, i2, i3, i4)                                                              \
    template <int, int> INLINE void wgmma(T, i32(&d)[width / 2], u64 a, u64 b) {                                     \
        asm volatile(BYTE_WGMMA_OF(codes, width) "%" #i0 ", %" #i1 ", 1;" : SUMS_##width("+r", 0) : "l"(a), "l"(b)); \
    }                                                                                                                \
    template <int = 0> INLINE void wgmma(T, i32(&d)[width / 2], const u32(&a)[4], u64 b) {                           \
        asm volatile(BYTE_WGMMA_OF(codes, width) "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", 1;"            \
                     : SUMS_##width("+r", 0)                                                                         \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                          \
    }
#define WGMMAS(width, i0, i1, i2, i3, i4, i5)     \
    WGMMA(f16, width, i0, i1, i2, i3, i4, i5)     \
    WGMMA(bf16, width, i0, i1, i2, i3, i4, i5)    \
    BYTE_WGMMA(u8, u8, width, i0, i1, i2, i3, i4) \
    BYTE_WGMMA(i8, s8, width, i0, i1, i2, i3, i4)
WGMMAS(32, 16, 17, 18, 19, 20, 21)
WGMMAS(64, 32, 33, 34, 35, 36, 37)
WGMMAS(96, 48, 49, 50, 51, 52, 53)
WGMMAS(128, 64, 65, 66, 67, 68, 69)
WGMMAS(192, 96, 97, 98, 99, 100, 101)
WGMMAS(256, 128, 129, 130, 131, 132, 133)
