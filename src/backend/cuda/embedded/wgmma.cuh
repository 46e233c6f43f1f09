/* Large matmuls on sm_90a. A block stays on its multiprocessor and works through tiles. One thread keeps the copy
 * engine filling a ring of stages, while one or two warpgroups multiply from it. In a cluster of two, the blocks take
 * tiles one above the other, and each fetches half of the right operand for both.
 *
 * Everything in shared memory is a box: 64 rows of 128 swizzled bytes, which run along the depth or across it. */

struct __align__(64) TensorMap {
    u64 opaque[16];
};

constexpr u32 BOX_BYTES = 64 * 128;

INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            barrier),
        "r"(parity)
        : "memory");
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

template <int CLUSTER> INLINE void cluster_barrier() {
    if (CLUSTER == 1)
        BARRIER();
    else
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

#define COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
template <bool ALONG_DEPTH, int BLOCKS>
INLINE void copy_box(u32 to, const TensorMap &map, i32 across, i32 depth, i32 matrix, u32 barrier) {
    const i32 x = ALONG_DEPTH ? depth : across, y = ALONG_DEPTH ? across : depth;
    if (BLOCKS == 1)
        asm volatile(COPY_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(matrix),
                     "r"(barrier)
                     : "memory");
    else
        asm volatile(COPY_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map), "r"(x),
                     "r"(y), "r"(matrix), "r"(barrier), "h"((u16)3)
                     : "memory");
}

/* Sixteen of a box's 64 steps of depth. Eight rows are 1024 bytes apart, and boxes follow each other. */
template <bool ALONG_DEPTH> INLINE u64 describe(u32 box, i32 quarter) {
    const u64 start = (box + quarter * (ALONG_DEPTH ? 32 : 2048)) % (1 << 18) / 16;
    return start | u64(ALONG_DEPTH ? 1 : BOX_BYTES / 16) << 16 | u64(1024 / 16) << 32 | 1ull << 62;
}

#define TEN(tens)                                                                                          \
    ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" #tens \
    "7, %" #tens "8, %" #tens "9"
#define FIRST_30 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define NAMES_64 FIRST_30 ", %30, %31}, %32, %33, 1, 1, 1, %34, %35;"
#define NAMES_128 FIRST_60 ", %60, %61, %62, %63}, %64, %65, 1, 1, 1, %66, %67;"
#define NAMES_256                                \
    FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) \
        TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, 1, 1, 1, %130, %131;"
#define SUMS_8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 4), SUMS_8(i + 8), SUMS_8(i + 12)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 16)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 32)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 64)
#define WGMMA(T, width)                                                                                 \
    template <int A_ACROSS, int B_ACROSS> INLINE void wgmma(T, f32(&d)[width / 2], u64 a, u64 b) {      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." #T "." #T " {" NAMES_##width \
                     : SUMS_##width(0)                                                                  \
                     : "l"(a), "l"(b), "n"(A_ACROSS), "n"(B_ACROSS));                                   \
    }
WGMMA(f16, 64)
WGMMA(f16, 128)
WGMMA(f16, 256)
WGMMA(bf16, 64)
WGMMA(bf16, 128)
WGMMA(bf16, 256)

/* An operand: whether its rows run along the depth, whether it has a matrix for each of the batch, and its boxes'
   rows. */
template <bool ALONG, bool MANY, int ROWS> struct Operand {
    static constexpr bool ALONG_DEPTH = ALONG, BATCHED = MANY;
    static constexpr u32 BYTES = 128 * ROWS;
};

/* The result is BATCH by DOWN by ACROSS tiles of 64 * GROUPS by WIDTH; DOWN counts clusters. */
template <class T, class A, class B, int GROUPS, int WIDTH, int STAGES, int CLUSTER, int BATCH, int DOWN, int ACROSS,
          int STEPS>
struct Pipeline {
    static constexpr u32 STAGE_BYTES = (GROUPS + WIDTH / 64) * BOX_BYTES, CHUNK = 16 * 40, BAND = 16 / CLUSTER;
    u32 ring, full, empty, stage = 0, parity = 0;

    METHOD void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    /* Tiles go down a band of rows before they go across, so those in flight share their operands in L2. */
    template <class Work> METHOD void each_tile(Work work) {
        for (u32 tile = blockIdx.x / CLUSTER; tile < BATCH * DOWN * ACROSS; tile += gridDim.x / CLUSTER) {
            const u32 within = tile % (DOWN * ACROSS), top = within / (BAND * ACROSS) * BAND;
            const u32 height = min(BAND, DOWN - top), place = within - top * ACROSS;
            work(tile / (DOWN * ACROSS), ((top + place % height) * CLUSTER + blockIdx.x % CLUSTER) * 64 * GROUPS,
                 place / height * WIDTH);
        }
    }

    METHOD void fetch(const TensorMap &a, const TensorMap &b, i32 matrix, i32 row, i32 column) {
        for (i32 depth = 0; depth < 64 * STEPS; depth += 64, advance()) {
            const u32 boxes = ring + stage * STAGE_BYTES, arrived = full + 8 * stage;
            barrier_wait(empty + 8 * stage, parity ^ 1);
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrived),
                         "r"(GROUPS * A::BYTES + WIDTH / 64 * B::BYTES)
                         : "memory");
            UNROLL for (i32 i = 0; i < GROUPS; i++) copy_box<A::ALONG_DEPTH, 1>(boxes + i * BOX_BYTES, a, row + 64 * i,
                                                                                depth, A::BATCHED * matrix, arrived);
            UNROLL for (i32 share = 0; share < WIDTH / 64; share += CLUSTER) {
                const i32 i = share + blockIdx.x % CLUSTER;
                copy_box<B::ALONG_DEPTH, CLUSTER>(boxes + (GROUPS + i) * BOX_BYTES, b, column + 64 * i, depth,
                                                  B::BATCHED * matrix, arrived);
            }
        }
    }

    METHOD void release(u32 used) {
        if (threadIdx.x % 128 < CLUSTER) barrier_arrive<CLUSTER>(empty + 8 * used, threadIdx.x % 128);
    }

    METHOD void multiply(f32 (&sums)[WIDTH / 2], i32 group) {
        u32 previous = 0;
        for (i32 step = 0; step < STEPS; step++, previous = stage, advance()) {
            const u32 boxes = ring + stage * STAGE_BYTES;
            barrier_wait(full + 8 * stage, parity);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            UNROLL for (i32 quarter = 0; quarter < 4; quarter++) wgmma<!A::ALONG_DEPTH, !B::ALONG_DEPTH>(
                T(), sums, describe<A::ALONG_DEPTH>(boxes + group * BOX_BYTES, quarter),
                describe<B::ALONG_DEPTH>(boxes + GROUPS * BOX_BYTES, quarter));
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0) release(previous);
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        release(previous);
        UNROLL for (f32 &sum : sums) asm volatile("" : "+f"(sum)::"memory"); /* reads stay after the wait */
    }

    /* finish(matrix, row / 16, column / 32, chunk) takes the sums, 16 by 32 at a time. */
    template <class Finish> METHOD void run(char *shared, const TensorMap &a, const TensorMap &b, Finish finish) {
        const i32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
        f32 *const chunk = (f32 *)shared + warp * CHUNK;
        full = (u32)__cvta_generic_to_shared(shared) + 4 * GROUPS * CHUNK * sizeof(f32);
        empty = full + 8 * STAGES;
        ring = (empty + 8 * STAGES + 1023) / 1024 * 1024;
        if (threadIdx.x < 2 * STAGES)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
                             full + 8 * threadIdx.x),
                         "r"(threadIdx.x < STAGES ? 1 : GROUPS * CLUSTER)
                         : "memory");
        cluster_barrier<CLUSTER>();
        WAIT();
        if (warp == 4 * GROUPS) {
            if (lane == 0) each_tile([&](i32 matrix, i32 row, i32 column) { fetch(a, b, matrix, row, column); });
            __syncwarp();
        } else {
            each_tile([&](i32 matrix, i32 row, i32 column) {
                f32 sums[WIDTH / 2] = {};
                multiply(sums, warp / 4);
                _Pragma("unroll 1") for (i32 part = 0; part < WIDTH / 32; part++) {
                    UNROLL for (i32 p = 0; p < WIDTH / 32; p++) if (p == part) UNROLL for (i32 i = 0; i < 8; i++) *
                        (float2 *)&chunk[(lane / 4 + i % 2 * 8) * 40 + i / 2 * 8 + lane % 4 * 2] = {
                        sums[16 * p + 2 * i], sums[16 * p + 2 * i + 1]};
                    __syncwarp();
                    finish(matrix, row / 16 + warp, column / 32 + part, chunk);
                    __syncwarp();
                }
            });
        }
        if (CLUSTER > 1) cluster_barrier<CLUSTER>(); /* the other block may still signal this one */
    }
};
