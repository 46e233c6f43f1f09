/* Every fourth thread of a warp needs the same words, and has loaded an eighth of them. */
template <class T, int N> INLINE Pack<T, 8 * N> join_shares(Pack<T, N> share) {
    Pack<T, 8 * N> whole;
    UNROLL for (i32 i = 0; i < 8 * N; i++) whole.quarters[i] =
        __shfl_sync(~0u, share.quarters[i % N], i / N * 4 + threadIdx.x % 4);
    return whole;
}

/* The end of a warpgroup's tile of BLOCKS of 64 rows by WIDTH. It is finished a span of 32 or 64 columns at a time, of
 * which a thread has half as many sums in each block, in runs of RUN columns.
 *
 * load(matrix, band, span) returns what finish(matrix, band, span, loaded, sums) needs from memory, and runs AHEAD
 * spans before it: at first before the tile is multiplied. An AHEAD of 0 keeps a long epilogue in a rolled loop, which
 * loads one span ahead. */
template <class S, int RUN, int AHEAD, class Load, class Finish> struct Spans {
    static constexpr i32 KEPT = AHEAD ? AHEAD : 1, SPAN = RUN > 8 ? 4 * RUN : 32, OWN = SPAN / 2, CHUNK_STRIDE = 40;
    Load load;
    Finish finish;

    /* wgmma gives each of four threads every fourth pair of columns, in two rows. This deals a warp's 16 rows out again
     * through its chunk of shared memory, so that runs follow each other from thread to thread. */
    INLINE void deal_out(S *chunks, S *own) {
        const i32 lane = threadIdx.x % 32;
        S *const chunk = chunks + threadIdx.x / 32 * 16 * CHUNK_STRIDE;
        __syncwarp();
        UNROLL for (i32 i = 0; i < 8; i++) {
            S *const pair = chunk + (lane / 4 + i / 4 * 8) * CHUNK_STRIDE + i % 4 * 8 + lane % 4 * 2;
            store_pack(pair, make_pack<S, 2, S>({own[2 * i], own[2 * i + 1]}));
        }
        __syncwarp();
        UNROLL for (i32 i = 0; i < 16; i += RUN) {
            const auto run = load_pack<S, RUN>(chunk + (i + lane * RUN / 32) * CHUNK_STRIDE + lane * RUN % 32, true);
            UNROLL for (i32 j = 0; j < RUN; j++) own[i + j] = run[j];
        }
    }

    /* multiply(sums) adds the tile's products to zeros. PACKED weights leave runs of 8 or 16 where they belong. */
    template <int BLOCKS, int WIDTH, bool PACKED, class Multiply>
    METHOD void around(S *chunks, i32 matrix, i32 band, u32 column, Multiply multiply) const {
        constexpr i32 SPANS = WIDTH / SPAN, ROW = OWN / 2;
        const i32 left = column / SPAN;
        decltype(load(0, 0, 0)) loaded[KEPT];
        UNROLL for (i32 span = 0; span < KEPT; span++) loaded[span] = load(matrix, band, left + span);
        S sums[BLOCKS][WIDTH / 2] = {};
        pin(sums);
        multiply(sums);
        pin(sums);
        _Pragma("unroll (AHEAD ? SPANS : 1)") for (i32 span = 0; span < SPANS; span++) {
            S own[OWN * BLOCKS];
            UNROLL for (i32 s = 0; s < SPANS; s++) {
                if (s != span) continue;
                UNROLL for (i32 i = 0; i < OWN * BLOCKS; i++) {
                    own[i] = sums[i / OWN][OWN * s + i % ROW / 2 * 4 + i / ROW % 2 * 2 + i % 2];
                }
                if (!AHEAD) pin(own); /* a branch, where choosing would take an instruction for each span */
            }
            if constexpr (RUN < 8 || !PACKED)
                UNROLL for (i32 block = 0; block < BLOCKS; block++) deal_out(chunks, own + 16 * block);
            const auto ready = loaded[span % KEPT];
            if (span + KEPT < SPANS) loaded[span % KEPT] = load(matrix, band, left + span + KEPT);
            finish(matrix, band, left + span, ready, own);
        }
    }
};
