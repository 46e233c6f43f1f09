/* A warp's tile of a matmul on tensor cores, fed straight from global memory.
 *
 * A step covers 64 bytes of depth. Lane 4 * r + q holds bytes [16 * q, 16 * q + 16) of row r of each operand. That is
 * not the order of k that mma expects, but a sum does not care as long as both operands agree, and it makes each
 * fragment one 16-byte load. The weights take mma's 16-row side and the activations its 8-column side, so a batch of
 * one wastes little, and weights packed in fragment order need no moves. */

template <class T> struct SumOf { typedef f32 Type; };
template <> struct SumOf<u8> { typedef i32 Type; };
template <> struct SumOf<i8> { typedef i32 Type; };
template <class T> using Sum = typename SumOf<T>::Type;

#define MMA_OPERANDS(sum) : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3]) : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(x0), "r"(x1)
#define MMA(shape, type) "mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "

#if __CUDA_ARCH__ >= 800
INLINE void mma(f16, f32 (&d)[4], uint4 w, u32 x0, u32 x1) {
    asm(MMA("m16n8k16", "f16") "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" MMA_OPERANDS("+f"));
}
INLINE void mma(bf16, f32 (&d)[4], uint4 w, u32 x0, u32 x1) {
    asm(MMA("m16n8k16", "bf16") "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" MMA_OPERANDS("+f"));
}
INLINE u32 to_tf32(u32 x) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(f32_from_bits(x)));
    return x;
}
INLINE void mma(f32, f32 (&d)[4], uint4 w, u32 x0, u32 x1) {
    w = {to_tf32(w.x), to_tf32(w.y), to_tf32(w.z), to_tf32(w.w)};
    x0 = to_tf32(x0), x1 = to_tf32(x1);
    asm(MMA("m16n8k8", "tf32") "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" MMA_OPERANDS("+f"));
}
#define BYTE_PRODUCTS(codes)                          \
    "mma.sync.aligned.m16n8k32.row.col.s32.s8." codes \
    ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#elif __CUDA_ARCH__ >= 750
INLINE void mma(f16, f32 (&d)[4], uint4 w, u32 x0, u32 x1) {
    asm(MMA("m16n8k8", "f16") "{%4, %5}, {%8}, {%0, %1, %2, %3};" MMA(
        "m16n8k8", "f16") "{%6, %7}, {%9}, {%0, %1, %2, %3};" MMA_OPERANDS("+f"));
}
#define QUARTER(codes, sums, w, x) \
    "mma.sync.aligned.m8n8k16.row.col.s32.s8." codes ".s32 " sums ", {" w "}, {" x "}, " sums ";"
#define BYTE_PRODUCTS(codes)               \
    QUARTER(codes, "{%0, %1}", "%4", "%8") \
    QUARTER(codes, "{%2, %3}", "%5", "%8") QUARTER(codes, "{%0, %1}", "%6", "%9") QUARTER(codes, "{%2, %3}", "%7", "%9")
#endif

/* The type is that of the codes. Weights are signed. */
#ifdef BYTE_PRODUCTS
INLINE void mma(u8, i32 (&d)[4], uint4 w, u32 x0, u32 x1) { asm(BYTE_PRODUCTS("u8") MMA_OPERANDS("+r")); }
INLINE void mma(i8, i32 (&d)[4], uint4 w, u32 x0, u32 x1) { asm(BYTE_PRODUCTS("s8") MMA_OPERANDS("+r")); }
#endif

/* A fragment with zeros from lane `count` on. */
template <class T, int N> INLINE Pack<T, N> first_lanes(Pack<T, N> pack, i32 count) {
    UNROLL for (i32 i = 0; i < 4; i++) pack.quarters[i] &= count >= (i + 1) * N / 4 ? ~0u
                                                           : count > i * N / 4      ? 0xffff
                                                                                    : 0;
    return pack;
}

/* 8 * ROWS by 16 * COLUMNS sums over STEPS steps, with the loads of AHEAD steps in flight.
 * load_a(step, row) gives a lane's 16 bytes. load_b(step, column, half) does too: of the upper or lower 8 columns, or
 * if PACKED, the fragment for the first or second half of the step.
 *
 * A THIN tile is PACKED, with 8 columns and only a half 0. Its fragment has the step's second half where the lower
 * columns would be, so each of two mma gives half of the sums, and as many that mean nothing. */
template <class T, int ROWS, int COLUMNS, int STEPS, int AHEAD, bool PACKED, bool THIN = false> struct WarpTile {
    uint4 a[AHEAD][ROWS], b[AHEAD][COLUMNS][2];

    /* Each mma waits for the last one into the same sums, so a small tile has several sets that take turns. */
    static constexpr i32 SETS = ROWS * COLUMNS > 2 || (STEPS < 2 && !THIN) ? 1 : ROWS *COLUMNS > 1 || AHEAD < 4 ? 2 : 4;
    Sum<T> sums[SETS][ROWS][COLUMNS][4] = {};

    template <class A> METHOD void fetch_a(i32 slot, i32 step, A load_a) {
        UNROLL for (i32 r = 0; r < ROWS; r++) a[slot][r] = load_a(step, r);
    }
    template <class B> METHOD void fetch_b(i32 slot, i32 step, B load_b) {
        UNROLL for (i32 c = 0; c < 2 * COLUMNS; c++) b[slot][c / 2][c % 2] =
            THIN && c ? uint4{} : load_b(step, c / 2, c % 2);
    }
    template <class B> METHOD void start_b(B load_b) { UNROLL for (i32 s = 0; s < AHEAD; s++) fetch_b(s, s, load_b); }

    METHOD void multiply(i32 slot) {
        UNROLL for (i32 half = 0; half < 2; half++) UNROLL for (i32 c = 0; c < COLUMNS; c++) {
            const uint4 low = b[slot][c][0], high = b[slot][c][1];
            const uint4 w = PACKED ? b[slot][c][half && !THIN]
                            : half ? uint4{low.z, high.z, low.w, high.w}
                                   : uint4{low.x, high.x, low.y, high.y};
            UNROLL for (i32 r = 0; r < ROWS; r++)
                mma(T(), sums[(2 * slot + half) % SETS][r][c], w, half ? a[slot][r].z : a[slot][r].x,
                    half ? a[slot][r].w : a[slot][r].y);
        }
    }

    /* After start_b. The loaders give zeros from step `live` on. */
    template <class A, class B> METHOD void run(A load_a, B load_b, i32 live = STEPS) {
        constexpr i32 REFILLS = STEPS - AHEAD, LOOPED = REFILLS / AHEAD * AHEAD;
        UNROLL for (i32 s = 0; s < AHEAD; s++) fetch_a(s, s, load_a);
        ISSUE_LOADS();
        const i32 looped = min(LOOPED, live - AHEAD);
        _Pragma("unroll 1") for (i32 first = 0; first < looped; first += AHEAD) UNROLL for (i32 s = 0; s < AHEAD; s++) {
            multiply(s);
            fetch_b(s, first + s + AHEAD, load_b);
            fetch_a(s, first + s + AHEAD, load_a);
        }
        UNROLL for (i32 step = LOOPED; step < STEPS; step++) {
            multiply(step % AHEAD);
            if (step < REFILLS)
                fetch_b(step % AHEAD, step + AHEAD, load_b), fetch_a(step % AHEAD, step + AHEAD, load_a);
        }
    }

    METHOD Sum<T> total(i32 r, i32 c, i32 i) const {
        Sum<T> sum = sums[0][r][c][i];
        UNROLL for (i32 set = 1; set < SETS; set++) sum += sums[set][r][c][THIN ? i + set % 2 * 2 : i];
        return sum;
    }

    /* A stride of 4 modulo 16 keeps the lanes on different banks. */
    METHOD void store(Sum<T> *tile, i32 stride, i32 first_row = 0, i32 rows = ROWS) const {
        tile += threadIdx.x % 4 * 2 * stride + threadIdx.x % 32 / 4;
        UNROLL for (i32 r = 0; r < rows; r++) UNROLL for (i32 c = 0; c < COLUMNS; c++)
            UNROLL for (i32 i = 0; i < (THIN ? 2 : 4); i++) tile[(8 * r + i % 2) * stride + 16 * c + 8 * (i / 2)] =
                total(first_row + r, c, i);
    }
};

/* A block's 128 by 128 tile, for work large enough to be bound by loads. Each of the eight warps fetches 16 rows and
 * 16 columns for all, two steps at a time, into one half of shared memory while the warps multiply from the other.
 * finish(row / 16, column / 32, chunk) takes the sums, 16 by 32 at a time. */
template <class T, int STEPS, bool PACKED, class A, class B, class Finish>
INLINE void block_tile(char *shared, A load_a, B load_b, Finish finish, i32 live = STEPS) {
    typedef uint4 Stage[2][2][16][32]; /* step, operand, fragment, lane */
    Stage *const stages = (Stage *)shared;
    const i32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = warp / 4 * 8, column = warp % 4 * 2;
    WarpTile<T, 8, 2, 1, 1, PACKED> tile;
    uint4 next[2][2][2];
    const auto fetch = [&](i32 step) {
        UNROLL for (i32 i = 0; i < 4; i++) next[i / 2][0][i % 2] = load_a(step + i / 2, i % 2),
                                                              next[i / 2][1][i % 2] = load_b(step + i / 2, 0, i % 2);
    };
    fetch(0);
    for (i32 step = 0; step < live; step += 2) {
        Stage &stage = stages[step / 2 % 2];
        UNROLL for (i32 i = 0; i < 8; i++) stage[i / 4][i / 2 % 2][2 * warp + i % 2][lane] =
            next[i / 4][i / 2 % 2][i % 2];
        BARRIER();
        if (step + 2 < live) fetch(step + 2);
        UNROLL for (i32 s = 0; s < 2; s++) {
            tile.fetch_a(0, s, [&](i32, i32 r) { return stage[s][0][row + r][lane]; });
            tile.fetch_b(0, s, [&](i32, i32 c, i32 half) { return stage[s][1][2 * (column + c) + half][lane]; });
            tile.multiply(0);
        }
    }
    BARRIER();
    Sum<T> *const chunk = (Sum<T> *)shared + warp * 16 * 36;
    _Pragma("unroll 1") for (i32 part = 0; part < 4; part++) {
        UNROLL for (i32 p = 0; p < 4; p++) if (p == part) tile.store(chunk, 36, 2 * p, 2);
        __syncwarp();
        finish(row / 2 + part, column / 2, chunk);
        __syncwarp();
    }
}
