/* Attention on sm_90a. A block stays on its multiprocessor and works through tiles of 64 rows for each of its GROUPS
 * warpgroups. Three more warps have the copy engine bring queries, keys and values.
 *
 * The tensor cores and the exponentials are about equally busy, so they must overlap. A warpgroup starts the scores of
 * one block of keys together with the sums of the block before, even if that ends another tile, and weighs the scores
 * while the sums run. The warpgroups take turns at starting. */

/* Stages of ROWS by 64 * BOXES elements. The filling warp and each reading warp count them for themselves. */
template <int STAGES, int ROWS, int BOXES> struct Ring {
    static constexpr u32 BOX_BYTES = 128 * ROWS, STAGE_BYTES = BOXES * BOX_BYTES, BYTES = STAGES * STAGE_BYTES;
    u32 data, barriers, count = 0;

    METHOD u32 start() const { return data + count % STAGES * STAGE_BYTES; }
    METHOD u32 full() const { return barriers + count % STAGES * 16; }
    METHOD u32 empty() const { return full() + 8; }

    METHOD void fill(const TensorMap &map, i32 row, i32 origin) {
        barrier_wait(empty(), count / STAGES % 2 ^ 1);
        if (is_elected()) {
            barrier_expect(full(), STAGE_BYTES);
            UNROLL for (i32 i = 0; i < BOXES; i++)
                copy_box<1>(start() + i * BOX_BYTES, map, 64 * i, row, origin, full());
        }
        count++;
    }

    METHOD void wait() const { barrier_wait(full(), count / STAGES % 2); }

    METHOD void release() {
        asm volatile(
            "{ .reg .pred one; elect.sync _|one, ~0; @one mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(empty())
            : "memory");
        count++;
    }
};

/* Where each operand's matrix starts, along its map's last axis. */
struct Origins {
    i32 queries, keys, values;
};

/* MATRICES of ROWS queries and ALL_KEYS keys. QUARTERS counts the depth in sixteens. With FOLDS, a block takes a tile
 * from the bottom and then its mirror image from the top, which under a causal mask is always the same work. */
template <class T, int MATRICES, int ROWS, int ALL_KEYS, int QUARTERS, int WIDTH, int GROUPS, int KEYS, int STAGES,
          int QUERY_STAGES, bool FOLDS>
struct AttentionPipeline {
    static constexpr i32 HEIGHT = 64 * GROUPS, DOWN = (ROWS + HEIGHT - 1) / HEIGHT, CHUNK_STRIDE = 36;
    static constexpr u32 SHARES = FOLDS ? (DOWN + 1) / 2 : DOWN;
    Ring<QUERY_STAGES, HEIGHT, (QUARTERS + 3) / 4> queries;
    Ring<STAGES, KEYS, (QUARTERS + 3) / 4> keys;
    Ring<STAGES, KEYS, (WIDTH + 63) / 64> values;
    Skipping skipping;

    struct Tile {
        u32 share;
        i32 row;
        METHOD bool exists() const { return share < MATRICES * SHARES; }
        METHOD i32 matrix() const { return share / SHARES; }
    };
    INLINE Tile first_of(u32 share) { return {share, i32(DOWN - 1 - share % SHARES) * HEIGHT}; }
    INLINE Tile after(Tile tile) {
        const i32 mirrored = (DOWN - 1) * HEIGHT - tile.row;
        return FOLDS && mirrored < tile.row ? Tile{tile.share, mirrored} : first_of(tile.share + gridDim.x);
    }

    template <class R> METHOD Visits visits_of(const R &rules, Tile tile) const {
        return find_visits<KEYS, HEIGHT>(rules, skipping.is_on(), tile.matrix(), tile.row, ROWS, ALL_KEYS);
    }

    template <class R, class Stages, class Origin>
    METHOD void fetch(const R &rules, Stages &ring, const TensorMap &map, Origin origin) {
        for (Tile tile = first_of(blockIdx.x); tile.exists(); tile = after(tile)) {
            const Visits visits = visits_of(rules, tile);
            _Pragma("unroll 1") for (i32 block = visits.first; block < visits.end; block++)
                ring.fill(map, block * KEYS, origin(tile.matrix()));
        }
    }

    METHOD void start_scores(f32 (&scores)[KEYS / 2], i32 warpgroup) {
        const u32 a = queries.start() + 64 * 128 * warpgroup, b = keys.start();
        wgmma_fence();
        wgmma<0, 0, 0>(T(), scores, describe<128>(a, 0), describe<128>(b, 0));
        UNROLL for (i32 i = 1; i < QUARTERS; i++)
            wgmma<0, 0>(T(), scores, describe<128>(a, i / 4 * queries.BOX_BYTES + i % 4 * 32),
                        describe<128>(b, i / 4 * keys.BOX_BYTES + i % 4 * 32));
        wgmma_commit();
    }

    METHOD void start_sums(f32 (&sums)[WIDTH / 2], const u32 (&weights)[KEYS / 16][4]) {
        values.wait();
        wgmma_fence();
        UNROLL for (i32 i = 0; i < KEYS / 16; i++)
            wgmma<1>(T(), sums, weights[i], describe<128>(values.start(), 16 * 128 * i, values.BOX_BYTES));
        wgmma_commit();
    }

    /* The four threads of a row trade pairs of sums for runs of eight, through their warp's chunk of shared memory. */
    template <class R>
    METHOD bool finish(const R &rules, f32 *chunk, i32 matrix, i32 row, Softmax softmax, const f32 (&sums)[WIDTH / 2]) {
        const i32 lane = threadIdx.x % 32;
        softmax.close();
        chunk += lane / 4 * CHUNK_STRIDE;
        UNROLL for (i32 span = 0; span < WIDTH / 32; span++) {
            __syncwarp();
            UNROLL for (i32 i = 0; i < 8; i++) {
                *(float2 *)(chunk + i % 2 * 8 * CHUNK_STRIDE + i / 2 * 8 +
                            lane % 4 * 2) = {sums[16 * span + 2 * i], sums[16 * span + 2 * i + 1]};
            }
            __syncwarp();
            UNROLL for (i32 half = 0; half < 2; half++)
                rules.finish(matrix, row + 8 * half + lane / 4, 32 * span + lane % 4 * 8,
                             load_pack<f32, 8>(chunk + half * 8 * CHUNK_STRIDE + lane % 4 * 8, true).lanes,
                             softmax.top[half], softmax.total[half]);
        }
        __syncwarp();
        return skipping.is_on() && softmax.is_in_doubt(sums, row, ROWS);
    }

    template <class R> METHOD void work(const R &rules, i32 warp, f32 *chunk) {
        const i32 warpgroup = warp / 4;
        f32 scores[KEYS / 2], sums[WIDTH / 2] = {};
        u32 weights[KEYS / 16][4];
        Softmax softmax;
        Tile tile = first_of(blockIdx.x);
        Visits left = visits_of(rules, tile);
        bool in_doubt = false;
        const auto weigh = [&] {
            pin(scores);
            keys.release();
            if (left.first + 1 == left.end) queries.release();
            softmax.weigh(scores, rules, tile.matrix(), tile.row + 16 * warp, KEYS * left.first++);
            pin(scores);
        };
        const auto narrow_weights = [&] {
            UNROLL for (i32 i = 0; i < KEYS / 4; i++) weights[i / 4][i % 4] =
                narrow_pair(T(), scores[2 * i], scores[2 * i + 1]);
        };
        const auto pass_turn = [&] {
            if (GROUPS > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warpgroup + 1) % GROUPS) : "memory");
        };

        if (warpgroup == GROUPS - 1) pass_turn();
        queries.wait(), keys.wait();
        start_scores(scores, warpgroup);
        wgmma_wait<0>();
        weigh();
        narrow_weights();
        for (;;) {
            const Tile before = tile;
            const bool ends = left.first == left.end;
            if (ends) {
                if (!after(tile).exists()) break;
                tile = after(tile);
                left = visits_of(rules, tile);
                queries.wait();
            }
            keys.wait();
            if (GROUPS > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
            pin(sums);
            start_scores(scores, warpgroup);
            start_sums(sums, weights);
            pass_turn();
            const Softmax ended = softmax;
            if (ends) softmax = {};
            wgmma_wait<1>();
            weigh();

            /* Nothing reads this. Without it the assembler moves the wait above the exponentials. */
            ((volatile f32 *)chunk)[threadIdx.x % 32] = softmax.total[0] + softmax.total[1];
            wgmma_wait<0>();
            pin(sums);
            values.release();
            narrow_weights();
            if (ends) {
                in_doubt |= finish(rules, chunk, before.matrix(), before.row + 16 * warp, ended, sums);
                UNROLL for (i32 i = 0; i < WIDTH / 2; i++) sums[i] = 0;
            } else {
                softmax.rescale(sums);
            }
        }
        pin(sums);
        start_sums(sums, weights);
        wgmma_wait<0>();
        pin(sums);
        in_doubt |= finish(rules, chunk, tile.matrix(), tile.row + 16 * warp, softmax, sums);
        skipping.note(4 * GROUPS * blockIdx.x + warp, in_doubt);
    }

    /* origins(matrix) gives its Origins. */
    template <class R, class O>
    METHOD void run(char *shared, const TensorMap &q, const TensorMap &k, const TensorMap &v, O origins, const R &rules,
                    Skipping how) {
        constexpr u32 BARRIERS = 2 * (QUERY_STAGES + 2 * STAGES);
        const i32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
        const u32 base = __shfl_sync(~0u, (u32)__cvta_generic_to_shared(shared), 0);
        queries = {(base + 8 * BARRIERS + 1023) / 1024 * 1024, base};
        keys = {queries.data + queries.BYTES, base + 16 * QUERY_STAGES};
        values = {keys.data + keys.BYTES, keys.barriers + 16 * STAGES};
        skipping = how;
        if (threadIdx.x == 128 * GROUPS) prefetch_map(q), prefetch_map(k), prefetch_map(v);
        if (threadIdx.x < BARRIERS) barrier_create(base + 8 * threadIdx.x, threadIdx.x % 2 ? 4 * GROUPS : 1);
        BARRIER();
        WAIT();
        if (skipping.has_nothing_to_do(4 * GROUPS * gridDim.x)) return;

        if (warp >= 4 * GROUPS) {
            if (GROUPS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS > 2 ? 32 : 40));
            if (warp % 4 == 0)
                for (Tile tile = first_of(blockIdx.x); tile.exists(); tile = after(tile))
                    queries.fill(q, tile.row, origins(tile.matrix()).queries);
            if (warp % 4 == 1) fetch(rules, keys, k, [&](i32 matrix) { return origins(matrix).keys; });
            if (warp % 4 == 2) fetch(rules, values, v, [&](i32 matrix) { return origins(matrix).values; });
        } else {
            if (GROUPS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS > 2 ? 160 : 232));
            work(rules, warp, (f32 *)(shared + (values.data + values.BYTES - base)) + warp * 16 * CHUNK_STRIDE);
        }
    }
};
