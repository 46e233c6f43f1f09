/* Large contractions on sm_90a. A block stays on its multiprocessor and works through tiles. One thread keeps the copy
 * engine filling a ring of stages, and one or two warpgroups multiply from it. Two either share each tile, or take
 * turns as teams, so that one finishes its tile while the other multiplies. In a cluster of two, the blocks take tiles
 * one above the other, and each fetches half of the right operand for both.
 *
 * A stage holds one step, which is four quarters of 16 along the depth. Each kind of operand below has ROWS in a tile,
 * and says how to copy the first quarters of a step, how many bytes that brings, and where wgmma finds a quarter of
 * a block of 64 rows. */

/* Its rows in memory run along the depth, in boxes of BOX_ROWS, or else across it, in boxes of 64 by 64. */
template <int ROWS, int CLUSTER, bool ALONG_DEPTH, bool BATCHED, int BOX_ROWS> struct Matrix {
    static constexpr bool ACROSS = !ALONG_DEPTH, PACKED = false;
    INLINE u32 bytes(i32) { return 128 * (ALONG_DEPTH ? CLUSTER * BOX_ROWS : ROWS); }

    INLINE void copy(u32 to, const TensorMap &map, i32 matrix, i32 first, i32 step, i32, u32 barrier) {
        UNROLL for (i32 share = 0; share < (ALONG_DEPTH ? 1 : ROWS / 64); share += CLUSTER) {
            const i32 row = (share + blockIdx.x % CLUSTER) * BOX_ROWS, across = first + row, depth = 64 * step;
            copy_box<CLUSTER>(to + 128 * row, map, ALONG_DEPTH ? depth : across, ALONG_DEPTH ? across : depth,
                              BATCHED * matrix, barrier);
        }
    }

    INLINE u64 quarter(u32 start, i32 row, i32 block, i32 number) {
        return describe<128>(start + 128 * row, 128 * 64 * block + number * (ALONG_DEPTH ? 32 : 2048),
                             ALONG_DEPTH ? 16 : 64 * 128);
    }
};

/* Constants, as [matrix, step, row, 64]. For runs of 8 or 16, their rows are in the order that leaves a thread with
 * those. */
template <int ROWS, int CLUSTER, int STEPS> struct Weights : Matrix<ROWS, CLUSTER, true, true, ROWS / CLUSTER> {
    static constexpr bool PACKED = true;

    INLINE void copy(u32 to, const TensorMap &map, i32 matrix, i32 first, i32 step, i32, u32 barrier) {
        const i32 row = blockIdx.x % CLUSTER * (ROWS / CLUSTER);
        copy_box<CLUSTER>(to + 128 * row, map, 0, first + row, matrix * STEPS + step, barrier);
    }
};

/* How a convolution's window moves along one axis. */
template <int POSITIONS_, int TAPS_, int STRIDE_, int DILATION_, int PAD_> struct Slide {
    static constexpr u32 POSITIONS = POSITIONS_, TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_, PAD = PAD_;
};

/* A convolution's windows. The depth is cut into slabs of SLAB channels of one tap; the copy engine gives zeros for
 * padding, and for channels past the last. With taps along Z, the CHANNELS are those of each such tap in turn. */
template <int ROWS, int CHANNELS, int SLAB, class Y, class X, class Z = Slide<1, 1, 1, 1, 0>> struct Windows {
    static constexpr bool ACROSS = false;
    static constexpr u32 SLAB_BYTES = 2 * SLAB * ROWS, TAP_SLABS = (CHANNELS + SLAB - 1) / SLAB;
    INLINE u32 bytes(i32 quarters) { return 32 * ROWS * quarters; }

    INLINE void copy(u32 to, const TensorMap &map, i32 group, u32 first, i32 step, i32 quarters, u32 barrier) {
        const u32 line = first / X::POSITIONS, layer = line / Y::POSITIONS;
        const i32 x = first % X::POSITIONS * X::STRIDE - X::PAD, y = line % Y::POSITIONS * Y::STRIDE - Y::PAD;
        UNROLL for (i32 i = 0; i < 64 / SLAB; i++) {
            const u32 slab = step * (64 / SLAB) + i, tap = slab / TAP_SLABS;
            const u32 channel = slab % TAP_SLABS * SLAB, right = tap % X::TAPS * X::DILATION,
                      down = tap / X::TAPS * Y::DILATION;
            if (i * SLAB >= 16 * quarters) continue;
            if constexpr (Z::TAPS == 1)
                copy_windows(to + i * SLAB_BYTES, map, group * CHANNELS + channel, x, y, layer, right, down, barrier);
            else
                copy_windows(to + i * SLAB_BYTES, map, channel % (CHANNELS / Z::TAPS), x, y,
                             layer % Z::POSITIONS * Z::STRIDE - Z::PAD, layer / Z::POSITIONS, right, down,
                             channel / (CHANNELS / Z::TAPS) * Z::DILATION, barrier);
        }
    }

    INLINE u64 quarter(u32 start, i32 row, i32 block, i32 number) {
        return describe<2 * SLAB>(start + 2 * SLAB * row,
                                  16 * number / SLAB * SLAB_BYTES + 2 * (SLAB * 64 * block + 16 * number % SLAB));
    }
};

/* GROUPS warpgroups share a tile, and each has BLOCKS of 64 rows by WIDTH. */
template <int GROUPS_, int BLOCKS_, int WIDTH_, int TEAMS_, int CLUSTER_, int STAGES_> struct Tiling {
    static constexpr u32 GROUPS = GROUPS_, BLOCKS = BLOCKS_, WIDTH = WIDTH_, TEAMS = TEAMS_, CLUSTER = CLUSTER_,
                         STAGES = STAGES_;
};

/* The result is BATCH by DOWN by ACROSS tiles; DOWN counts clusters. */
template <class T, class A, class B, class Tile, int BATCH, int DOWN, int ACROSS, int QUARTERS, int SIBLINGS>
struct Pipeline {
    static constexpr u32 GROUPS = Tile::GROUPS, BLOCKS = Tile::BLOCKS, WIDTH = Tile::WIDTH, TEAMS = Tile::TEAMS,
                         CLUSTER = Tile::CLUSTER, STAGES = Tile::STAGES;
    static constexpr u32 HEIGHT = 64 * GROUPS * BLOCKS, STAGE_BYTES = 128 * (HEIGHT + WIDTH);
    static constexpr u32 STEPS = (QUARTERS + 3) / 4, TILES = BATCH * DOWN * ACROSS, BAND = 16 / CLUSTER;
    typedef Sum<T> Sums[BLOCKS][WIDTH / 2];
    struct Place {
        i32 matrix, row, column;
    };
    u32 ring, full, empty, stage = 0, parity = 0;

    template <u32 COUNT = 1> METHOD void advance() {
        stage += COUNT % STAGES, parity ^= COUNT / STAGES % 2;
        if (stage >= STAGES) stage -= STAGES, parity ^= 1;
    }

    INLINE u32 first_tile() { return own_cluster<CLUSTER, SIBLINGS>(); }
    INLINE u32 tile_stride() { return own_clusters<CLUSTER, SIBLINGS>(); }
    INLINE i32 quarters_in(u32 step) { return step + 1 < STEPS ? 4 : QUARTERS - 4 * (STEPS - 1); }

    /* Tiles go down a band of rows before they go across, so those in flight share their operands in L2. */
    INLINE Place place_of(u32 tile) {
        const u32 within = tile % (DOWN * ACROSS), top = within / (BAND * ACROSS) * BAND, place = within - top * ACROSS;
        const u32 height = top + BAND <= DOWN ? BAND : DOWN % BAND;
        const u32 across = top + BAND <= DOWN ? place / BAND : place / (DOWN % BAND ? DOWN % BAND : 1);
        return {i32(tile / (DOWN * ACROSS)),
                i32(((top + place - across * height) * CLUSTER + blockIdx.x % CLUSTER) * HEIGHT), i32(across * WIDTH)};
    }

    METHOD void start_stage(const TensorMap &b, Place at, u32 step, u32 into) {
        barrier_expect(full + 8 * into, A::bytes(quarters_in(step)) + B::bytes(4));
        B::copy(ring + into * STAGE_BYTES + 128 * HEIGHT, b, at.matrix, at.column, step, 4, full + 8 * into);
    }

    /* The first weights come while the launch before this one is still running. */
    METHOD void fetch(const TensorMap &a, const TensorMap &b) {
        u32 started = !B::PACKED ? 0 : STEPS < STAGES ? STEPS : STAGES;
        _Pragma("unroll 1") for (u32 step = 0; step < started; step++)
            start_stage(b, place_of(first_tile()), step, step);
        WAIT();
        for (u32 tile = first_tile(); tile < TILES; tile += tile_stride(), started = 0) {
            const Place at = place_of(tile);
            _Pragma("unroll 1") for (u32 step = 0; step < STEPS; step++, advance()) {
                if (step >= started) barrier_wait(empty + 8 * stage, parity ^ 1), start_stage(b, at, step, stage);
                A::copy(ring + stage * STAGE_BYTES, a, at.matrix, at.row, step, quarters_in(step), full + 8 * stage);
            }
        }

        /* A block must stay until its partner has sent it every release. */
        if (CLUSTER > 1)
            for (u32 i = 0; i < STAGES; i++, advance()) barrier_wait(empty + 8 * stage, parity ^ 1);
    }

    template <int COUNT> METHOD void multiply_step(Sums &sums, i32 row) {
        const u32 start = ring + stage * STAGE_BYTES;
        barrier_wait(full + 8 * stage, parity);
        wgmma_fence();
        UNROLL for (i32 i = 0; i < COUNT; i++) UNROLL for (i32 block = 0; block < BLOCKS; block++)
            wgmma<A::ACROSS, B::ACROSS>(T(), sums[block], A::quarter(start, row, block, i),
                                        B::quarter(start + 128 * HEIGHT, 0, 0, i));
        wgmma_commit();
    }

    /* Waits until at most PENDING steps are under way, and gives back the stage before the present one. */
    template <int PENDING> METHOD void release() {
        wgmma_wait<PENDING>();
        if (threadIdx.x % 128 < CLUSTER)
            barrier_arrive<CLUSTER>(empty + 8 * (stage ? stage - 1 : STAGES - 1), threadIdx.x % 128);
    }

    template <class Then> METHOD void multiply(Sums &sums, i32 row, Then when_issued) {
        _Pragma("unroll 1") for (u32 step = 0; step + 1 < STEPS; step++, advance()) {
            multiply_step<4>(sums, row);
            if (step > 0) release<1>();
        }
        multiply_step<QUARTERS - 4 * (STEPS - 1)>(sums, row);
        when_issued();
        if (STEPS > 1) release<1>();
        advance();
        release<0>();
    }

    template <class Epilogue> METHOD void work(i32 warpgroup, Sum<T> *chunks, Epilogue spans) {
        const i32 team = warpgroup / GROUPS, row = warpgroup % GROUPS * 64 * BLOCKS;
        if (team) advance<STEPS>();
        WAIT();
        for (u32 tile = first_tile() + team * tile_stride(); tile < TILES; tile += TEAMS * tile_stride()) {
            const Place at = place_of(tile);
            const i32 band = u32(at.row + row) / (64 * BLOCKS);
            spans.template around<BLOCKS, WIDTH, B::PACKED>(chunks, at.matrix, band, at.column, [&](Sums &sums) {
                if (TEAMS > 1 && tile != first_tile()) asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");
                multiply(sums, row, [&] {
                    if (TEAMS > 1 && tile + tile_stride() < TILES)
                        asm volatile("bar.arrive %0, 256;" ::"r"(2 - team) : "memory");
                });
            });
            advance<(TEAMS - 1) * STEPS>();
        }
    }

    template <class Epilogue> METHOD void run(char *shared, const TensorMap &a, const TensorMap &b, Epilogue spans) {
        constexpr u32 WORKERS = GROUPS * TEAMS;
        const i32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warpgroup = warp / 4;
        full = __shfl_sync(~0u, (u32)__cvta_generic_to_shared(shared), 0); /* or every step would work it out again */
        empty = full + 8 * STAGES;
        ring = (empty + 8 * STAGES + 1023) / 1024 * 1024;
        if (threadIdx.x == 128 * WORKERS) prefetch_map(a), prefetch_map(b);
        if (threadIdx.x < 2 * STAGES)
            barrier_create(full + 8 * threadIdx.x, threadIdx.x < STAGES ? 1 : GROUPS * CLUSTER);
        CLUSTER > 1 ? cluster_barrier() : BARRIER();

        /* Two workers need the registers of the fetching thread's warpgroup. */
        if (warpgroup == WORKERS) {
            if (WORKERS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
            if (warp == 4 * WORKERS && is_elected()) fetch(a, b);
        } else {
            if (WORKERS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
            work(warpgroup, (Sum<T> *)(shared + (ring - full) + STAGES * STAGE_BYTES), spans);
        }
    }
};
