/* Convolutions of few channels on sm_90a, such as a network's first. The copy engine takes as long over a short row as
 * over a full one, and brings every tap from L2 again. So here the threads load their windows straight into wgmma's
 * registers, mostly from L1, and all the weights stay in shared memory. Each of a block's TEAMS warpgroups works
 * through tiles by itself.
 *
 * The depth is cut into pieces of 8 channels of one tap. Four threads load four pieces of a row, as in mma.cuh, and the
 * weights' depth is in the order to match. */

/* An axis of the image, with the distance between its pixels. */
template <class Window, int SIZE, int PITCH_> struct ImageAxis : Window {
    static constexpr i32 PITCH = PITCH_;
    static constexpr bool PADDED =
        Window::PAD || (Window::POSITIONS - 1) * Window::STRIDE + (Window::TAPS - 1) * Window::DILATION >= SIZE;
    INLINE bool has(i32 position) { return !PADDED || u32(position) < SIZE; }
};

template <int PIXELS, int CHANNELS, int IMAGE_PITCH, class Y, class X> struct Image {
    static constexpr u32 TAP_PIECES = (CHANNELS + 7) / 8, PIECES = Y::TAPS * X::TAPS * TAP_PIECES,
                         LOADS = (PIECES + 3) / 4;

    INLINE void load(uint4 (&row)[LOADS], const u16 *images, u32 pixel) {
        pixel = min(pixel, PIXELS - 1);
        const u32 line = pixel / X::POSITIONS;
        const i32 x = pixel % X::POSITIONS * X::STRIDE - X::PAD, y = line % Y::POSITIONS * Y::STRIDE - Y::PAD;
        const u16 *const corner = images + (i32(line / Y::POSITIONS) * IMAGE_PITCH + y * Y::PITCH + x * X::PITCH);
        UNROLL for (u32 i = 0; i < LOADS; i++) {
            const u32 piece = 4 * i + threadIdx.x % 4, tap = TAP_PIECES % 4 ? piece / TAP_PIECES : 4 * i / TAP_PIECES;
            const i32 right = tap % X::TAPS * X::DILATION, down = tap / X::TAPS * Y::DILATION;
            const bool wanted = piece < PIECES && X::has(x + right) && Y::has(y + down);
            row[i] = load_pack<u16, 8>(corner + (down * Y::PITCH + right * X::PITCH) + channel_of(i), wanted).words[0];
        }
    }

    INLINE u32 channel_of(u32 load) {
        return 8 *
               (TAP_PIECES % 4 ? (4 * load + threadIdx.x % 4) % TAP_PIECES : 4 * load % TAP_PIECES + threadIdx.x % 4);
    }

    /* What lies past the last channel may be infinite, which the weights' zeros would turn into NaN. */
    INLINE u32 within_channels(u32 pair, u32 load, u32 number) {
        const i32 left = CHANNELS - i32(channel_of(load) + 2 * number);
        return CHANNELS % 8 == 0 || CHANNELS % 8 >= 2 * number + 2 ? pair
                                                                   : pair & (left > 1   ? ~0u
                                                                             : left > 0 ? 0xffffu
                                                                                        : 0);
    }
};

template <class T, class A, int BLOCKS, int WIDTH, int TEAMS, int TILES, int SIBLINGS> struct Resident {
    static constexpr u32 STEPS = (A::LOADS + 1) / 2, STEP_BYTES = 128 * WIDTH;
    uint4 rows[2 * BLOCKS][A::LOADS];

    METHOD void load(const T *images, u32 tile) {
        const u32 first = 64 * BLOCKS * tile + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        UNROLL for (i32 r = 0; r < 2 * BLOCKS; r++)
            A::load(rows[r], (const u16 *)images, first + r / 2 * 64 + r % 2 * 8);
    }

    /* A fragment interleaves two rows. Were those plain moves, the assembler would wait for the loads to make them. */
    METHOD void multiply(Sum<T> (&sums)[BLOCKS][WIDTH / 2], u32 weights) {
        UNROLL for (u32 i = 0; i < A::LOADS; i++) UNROLL for (i32 block = 0; block < BLOCKS; block++) {
            u32 fragments[2][4];
            UNROLL for (u32 j = 0; j < 8; j++) {
                const uint4 piece = rows[2 * block + j % 2][i];
                const u32 pairs[] = {piece.x, piece.y, piece.z, piece.w},
                          pair = A::within_channels(pairs[j / 2], i, j / 2);
                asm volatile("prmt.b32 %0, %1, 0, 0x3210;" : "=r"(fragments[j / 4][j % 4]) : "r"(pair));
            }
            wgmma_fence();
            UNROLL for (u32 half = 0; half < 2; half++) {
                wgmma(T(), sums[block], fragments[half],
                      describe<128>(weights, i / 2 * STEP_BYTES + i % 2 * 64 + half * 32));
            }
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    }

    /* A block takes tiles that follow each other, since they share pixels. */
    template <class Epilogue> METHOD void run(char *shared, const T *images, const TensorMap &b, Epilogue spans) {
        const u32 arrived = __shfl_sync(~0u, (u32)__cvta_generic_to_shared(shared), 0),
                  weights = (arrived + 1024) / 1024 * 1024;
        Sum<T> *const chunks = (Sum<T> *)(shared + (weights - arrived) + STEPS * STEP_BYTES);
        if (threadIdx.x == 0) {
            barrier_create(arrived, 1);
            barrier_expect(arrived, STEPS * STEP_BYTES);
            for (u32 step = 0; step < STEPS; step++) copy_box<1>(weights + step * STEP_BYTES, b, 0, 0, step, arrived);
        }
        BARRIER();
        const u32 block = own_cluster<1, SIBLINGS>(), blocks = own_clusters<1, SIBLINGS>();
        const u32 start = TILES / blocks * block + min(block, TILES % blocks),
                  end = start + TILES / blocks + (block < TILES % blocks);
        u32 tile = start + __shfl_sync(~0u, threadIdx.x / 128, 0);
        WAIT();
        load(images, tile);
        barrier_wait(arrived, 0);
        for (; tile < end; tile += TEAMS) {
            spans.template around<BLOCKS, WIDTH, true>(chunks, 0, tile, 0, [&](Sum<T>(&sums)[BLOCKS][WIDTH / 2]) {
                multiply(sums, weights);
                load(images,
                     tile + TEAMS < end ? tile + TEAMS : tile); /* always, or the old rows would keep their registers */
            });
        }
    }
};
